-- Merges an activation of the form `x * gate(x)`, which hardswish, SiLU and GELU have, into the convolution before it.
-- A pass of its own would spend much of its time on memory.
local Rewriting = require("tenon.graph.passes.rewriting")
local schemas = require("tenon.registry.schema")

--- Returns the value that a node clamps to the range from 0 to 1 to make `gate`.
---@param rewriting tenon.Rewriting
---@param gate tenon.Value
---@return tenon.Value?
local function clamped_to_unit(rewriting, gate)
  local node = rewriting.readers[gate] == 1 and rewriting.maker[gate]
  local bounds = node and node.overload.traits.elementwise and node.overload.definition.options.bounds
  if not (node and bounds) then return nil end
  local low, high = bounds(table.unpack(node.arguments, 1, #node.overload.schema.arguments))
  return low == 0 and high == 1 and node.arguments[1] or nil
end

--- Returns the name by which a convolution knows the function that makes `gate` from `image`, if it knows one.
---@param rewriting tenon.Rewriting
---@param gate tenon.Value
---@param image tenon.Value
---@return string?
local function gate_name(rewriting, gate, image)
  if rewriting:made_by(gate, "gate")[1] == image then return rewriting.maker[gate].overload.primitive end
  local scaled, offset, alpha = table.unpack(rewriting:made_by(clamped_to_unit(rewriting, gate), "addition"), 1, 3)
  local source, slope = table.unpack(rewriting:made_by(scaled, "multiplication"), 1, 2)
  return source == image and slope.number == 1 / 6 and offset.number == 0.5 and alpha == 1 and "hardsigmoid" or nil
end

---@param rewriting tenon.Rewriting
---@param convolution tenon.Node
local function merge(rewriting, convolution)
  local image, schema = convolution.results[1], convolution.overload.schema
  local product = rewriting.readers[image] == 2 and rewriting.last_reader[image]
  local position = assert(schemas.position(schema, "gate"))
  if not (product and product.overload.role == "multiplication") or convolution.arguments[position] then return end
  local first, second = product.arguments[1], product.arguments[2]
  local name = (first == image or second == image) and gate_name(rewriting, first == image and second or first, image)
  if not name then return end
  local node = convolution:with_arguments(table.move(convolution.arguments, 1, #schema.arguments, 1, {}))
  node.arguments[position], node.folded = name, (node.folded and node.folded .. ", " or "") .. name .. ", mul"
  rewriting:replace(product, node)
end

---@param graph tenon.Graph
---@return tenon.Graph
return function(graph) return Rewriting.for_each(graph, "convolution", { float32 = true }, merge) end
