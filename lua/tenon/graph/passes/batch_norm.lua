-- Merges batch norm into the convolution before it, and likewise any other shifting and scaling of its channels. The
-- convolution applies them as it stores its sums. Its weight stays as it is, so that is held once and may change.
local graphs = require("tenon.graph")
local Rewriting = require("tenon.graph.passes.rewriting")
local schemas = require("tenon.registry.schema")

-- A convolution computes `(sums + bias) * scale + shift`.
local BIAS, SCALE, SHIFT = 1, 2, 3
local PARTS = { "bias", "scale", "shift" }
local CHANNELS = 2

--- Returns the dim of `operand` that meets the channels of `image`, if it has one value for each channel and no more.
---@param operand tenon.Value
---@param image tenon.Value
---@return integer?
local function channel_dim(operand, image)
  local dim, channels = CHANNELS - #image.shape + #operand.shape, image.shape[CHANNELS]
  local fits = #operand.shape <= #image.shape and operand.shape[dim] == channels and operand.meta:numel() == channels
  return fits and operand.dtype == image.dtype and dim or nil
end

--- If a node adds, subtracts or multiplies by one value for each channel of `image`, returns that operand.
---@param node tenon.Node
---@param image tenon.Value
---@return tenon.Value?
local function channel_operand(node, image)
  local role, first, second, alpha = node.overload.role, table.unpack(node.arguments, 1, 3)
  local is_sum = alpha == 1 and (role == "addition" or (role == "subtraction" and first == image))
  local other = first == image and second or first
  return (is_sum or role == "multiplication") and channel_dim(other, image) and other or nil
end

--- Returns the part of the epilogue that a node can join, when the parts up to `filled` are in use.
---@param node tenon.Node
---@param filled integer
---@return integer?
local function part_for(node, filled)
  if node.overload.role == "multiplication" then return filled < SCALE and SCALE or nil end
  return filled <= BIAS and BIAS or filled < SHIFT and SHIFT or nil
end

---@param rewriting tenon.Rewriting
---@param convolution tenon.Node
local function merge(rewriting, convolution)
  local op, last, filled, merged = convolution.overload, convolution, 0, {}
  local arguments = table.move(convolution.arguments, 1, #op.schema.arguments, 1, {})
  local function position(name) return schemas.position(op.schema, name) end
  for _, name in ipairs({ "scale", "shift", "addend", "low", "high", "gate" }) do
    if arguments[position(name)] then return end
  end
  while true do
    local image = last.results[1]
    local node = rewriting:sole_reader(image)
    local operand = node and channel_operand(node, image)
    local part = operand and part_for(node --[[@as tenon.Node]], filled)
    if not (node and operand and part) then break end
    local channels, at = { image.shape[CHANNELS] }, position(PARTS[part])
    local values = rewriting:add_view(operand, channels, { operand.meta:stride(channel_dim(operand, image) - 1) })
    if arguments[at] or node.overload.role == "subtraction" then
      values = rewriting:add(node.overload, { arguments[at] or graphs.number(-0.0), values, 1 }, values.meta)
    end
    arguments[at], last, filled, merged[#merged + 1] = values, node, part, node.op:match("[^:]*$")
  end
  if last == convolution then return end
  local node = graphs.node(op, arguments, convolution.metadata)
  node.folded = table.concat(merged, ", ")
  rewriting:replace(last, node)
end

---@param graph tenon.Graph
---@return tenon.Graph
return function(graph) return Rewriting.for_each(graph, "convolution", { float32 = true }, merge) end
