-- What the planner needs to know about a graph before it starts: which values are views of which, and when each dies.
local core = require("tenon.core")
local strided = require("tenon.tensor.strided")

---@class tenon.Analysis
---@field maker table<tenon.Value, tenon.Node>
---@field same_as table<tenon.Value, tenon.Value> Copies that need not be made, since values never change.
---@field root table<tenon.Value, tenon.Value> The value whose memory a view shows.
---@field last_use table<tenon.Value, number> By root: the position of the last node that reads it or a view of it.
---@field readers table<tenon.Value, number> By root: how many reads there are.
---@field becomes table<tenon.Value, tenon.Value> For the steps by which an input gets its final value: that input.

local analysis = {}

--- Whether a node gives its first argument with some elements changed, so that it may change them in buffer view.
---@param node tenon.Node?
---@return boolean
function analysis.updates_first(node)
  return node ~= nil and (node.overload.structural == "scatter" or node.overload.traits.updates_first)
end

---@param node tenon.Node
---@return boolean
local function is_plain_copy(node)
  local source, result = node.arguments[1], node.results[1]
  return node.overload.primitive == "convert"
    and not core.is_weak(source.meta)
    and source.dtype == result.dtype
    and strided.same_strides(source.shape, source.meta:stride(), result.meta:stride())
end

---@param graph tenon.Graph
---@param nodes tenon.Node[]
---@return tenon.Analysis
function analysis.of(graph, nodes)
  local maker, same_as, becomes, last_use, readers = {}, {}, {}, {}, {}
  local root = setmetatable({}, { __index = function(_, value) return value end })
  for _, node in ipairs(nodes) do
    for _, value in ipairs(node:outputs()) do
      maker[value] = node
    end
  end
  for _, update in ipairs(graph.updates) do
    local value, steps = update.value, {}
    while analysis.updates_first(maker[value]) do
      steps[#steps + 1], value = value, maker[value].arguments[1]
    end
    for _, step in ipairs(value == update.input and steps or {}) do
      becomes[step] = update.input
    end
    becomes[update.input] = update.input
  end
  for position, node in ipairs(nodes) do
    local source, result = node.arguments[1], node.results[1]
    -- The memory of an input that is updated does change.
    if is_plain_copy(node) and not becomes[root[source]] then same_as[result] = same_as[source] or source end
    if same_as[result] or node.overload.structural == "view" then
      root[result] = root[source]
    else
      for _, value in ipairs(node:inputs()) do
        last_use[root[value]], readers[root[value]] = position, (readers[root[value]] or 0) + 1
      end
    end
  end
  for _, value in ipairs(graph:without_updates().outputs) do
    last_use[root[value]], readers[root[value]] = math.huge, math.huge
  end
  return { maker = maker, same_as = same_as, root = root, last_use = last_use, readers = readers, becomes = becomes }
end

return analysis
