-- Merges hardswish, which is `x * clamp(x / 6 + 0.5, 0, 1)`, into the convolution before it. It is so little work that
-- a pass of its own would spend its time on memory.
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

---@param rewriting tenon.Rewriting
---@param convolution tenon.Node
local function merge(rewriting, convolution)
  local image = convolution.results[1]
  local product = rewriting.readers[image] == 2 and rewriting.last_reader[image]
  if not (product and product.overload.role == "multiplication" and product.arguments[1] == image) then return end
  local scaled, offset, alpha =
    table.unpack(rewriting:made_by(clamped_to_unit(rewriting, product.arguments[2]), "addition"), 1, 3)
  local source, slope = table.unpack(rewriting:made_by(scaled, "multiplication"), 1, 2)
  if not (source == image and slope.number == 1 / 6 and offset.number == 0.5 and alpha == 1) then return end
  local schema = convolution.overload.schema
  local node = convolution:with_arguments(table.move(convolution.arguments, 1, #schema.arguments, 1, {}))
  local position = schemas.position(schema, "hardswish")
  if node.arguments[position] then return end
  node.arguments[position], node.folded = true, (node.folded and node.folded .. ", " or "") .. "hardswish"
  rewriting:replace(product, node)
end

---@param graph tenon.Graph
---@return tenon.Graph
return function(graph) return Rewriting.for_each(graph, "convolution", { float32 = true }, merge) end
