-- Which device each part of a graph runs on.
local core = require("tenon.core")

local placing = {}

--- Whether a node is a primitive or a view, and so a step of a plan on any device.
---@param node tenon.Node
---@return boolean
function placing.is_straight(node) return node.overload.primitive ~= nil or node.overload.structural ~= nil end

--- The device of the first of some values that is not on the CPU, or else "cpu".
---@param values tenon.Value[]
---@return string
local function device_among(values)
  for _, value in ipairs(values) do
    local device = core.device_of(value.meta)
    if device ~= "cpu" then return device end
  end
  return "cpu"
end

---@param graph tenon.Graph
---@return boolean
function placing.uses_device(graph)
  if device_among(graph.inputs) ~= "cpu" then return true end
  for _, node in ipairs(graph.nodes) do
    if device_among(node:outputs()) ~= "cpu" then return true end
    for _, subgraph in ipairs(node.overload.subgraph_positions and node:subgraphs() or {}) do
      if placing.uses_device(subgraph) then return true end
    end
  end
  return false
end

--- In a graph that uses a device, a plan takes only primitives, and only those whose results are on one device.
---@param node tenon.Node
---@return string|false
function placing.device_of_straight(node) return placing.is_straight(node) and device_among(node:outputs()) end

--- The device on which one plan could run the whole of a graph that uses one, if there is such.
---@param graph tenon.Graph
---@return string?
function placing.sole_device(graph)
  local device = graph.nodes[1] and placing.device_of_straight(graph.nodes[1])
  for _, node in ipairs(graph.nodes) do
    if placing.device_of_straight(node) ~= device then return nil end
  end
  for _, value in ipairs(graph:without_updates().outputs) do
    if core.device_of(value.meta) ~= device then return nil end
  end
  return device or nil
end

return placing
