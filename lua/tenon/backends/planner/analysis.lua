-- What the planner needs to know about a graph before it starts: which values are views of which, and when each dies.
local core = require("tenon.core")
local strided = require("tenon.tensor.strided")

---@class tenon.Analysis
---@field maker table<tenon.Value, tenon.Node>
---@field overwrites table<tenon.Value, tenon.Value> For a result that is an operand with some changes: that operand.
---@field same_as table<tenon.Value, tenon.Value> Copies that need not be made, since values never change.
---@field is_detached table<tenon.Value, boolean> Views that are copied, so that their base can be changed in place.
---@field root table<tenon.Value, tenon.Value> The value whose memory a view shows.
---@field last_use table<tenon.Value, number> By root: the position of the last node that reads it or a view of it.
---@field readers table<tenon.Value, number> By root: how many reads there are.
---@field becomes table<tenon.Value, tenon.Value> For the steps by which an input gets its final value: that input.

local analysis = {}

---@param node tenon.Node
---@return boolean
local function is_plain_copy(node)
  local source, result = node.arguments[1], node.results[1]
  return node.overload.role == "cast"
    and not core.is_weak(source.meta)
    and source.dtype == result.dtype
    and strided.same_strides(source.shape, source.meta:stride(), result.meta:stride())
end

--- Adds the results that a node can compute in the memory of an operand.
---@param node tenon.Node
---@param overwrites table<tenon.Value, tenon.Value>
local function note_overwrites(node, overwrites)
  local op = node.overload
  if op.structural == "scatter" or op.traits.updates_first then
    overwrites[node.results[1]] = node.arguments[1]
  elseif op.step and op.step.overwrites then
    local inputs, outputs = node:inputs(), node:outputs()
    for output, input in pairs(op.step.overwrites(node)) do
      overwrites[outputs[output]] = inputs[input]
    end
  end
end

--- For each value, the position of the last node that reads it, directly or through views and plain copies.
---@param nodes tenon.Node[]
---@param inputs_of tenon.Value[][] By position.
---@param is_alias table<tenon.Node, boolean>
---@param outputs tenon.Value[]
---@return table<tenon.Value, number>
local function reaches(nodes, inputs_of, is_alias, outputs)
  local reach = {}
  for _, value in ipairs(outputs) do
    reach[value] = math.huge
  end
  for position = #nodes, 1, -1 do
    local node = nodes[position]
    local last = is_alias[node] and reach[node.results[1]] or position
    for _, value in ipairs(inputs_of[position]) do
      reach[value] = math.max(reach[value] or 0, last)
    end
  end
  return reach
end

--- A small view that is still needed when its base is updated would force a copy of the whole base. A loop that
--- writes one row at a time would then take quadratic time, so the view is copied instead.
---@param nodes tenon.Node[]
---@param reach table<tenon.Value, number>
---@param updated_at table<tenon.Value, integer>
---@return table<tenon.Value, boolean>
local function detached_views(nodes, reach, updated_at)
  local is_detached = {}
  for _, node in ipairs(nodes) do
    local base, view = node.arguments[1], node.results[1]
    if node.overload.structural == "view" and updated_at[base] and (reach[view] or 0) >= updated_at[base] then
      is_detached[view] = 2 * view.meta:numel() <= base.meta:numel() or nil
    end
  end
  return is_detached
end

---@param graph tenon.Graph
---@param nodes tenon.Node[]
---@return tenon.Analysis
function analysis.of(graph, nodes)
  local maker, overwrites, updated_at, inputs_of, is_alias = {}, {}, {}, {}, {}
  for position, node in ipairs(nodes) do
    inputs_of[position], is_alias[node] = node:inputs(), node.overload.structural == "view" or is_plain_copy(node)
    note_overwrites(node, overwrites)
    for _, value in ipairs(node:outputs()) do
      maker[value] = node
      if overwrites[value] then updated_at[overwrites[value]] = position end
    end
  end
  local becomes = {}
  for _, update in ipairs(graph.updates) do
    local value, steps = update.value, {}
    while overwrites[value] do
      steps[#steps + 1], value = value, overwrites[value]
    end
    for _, step in ipairs(value == update.input and steps or {}) do
      becomes[step] = update.input
    end
    becomes[update.input] = update.input
  end
  local outputs = graph:without_updates().outputs
  local is_detached = next(updated_at)
      and detached_views(nodes, reaches(nodes, inputs_of, is_alias, outputs), updated_at)
    or {}
  local same_as, last_use, readers = {}, {}, {}
  local root = setmetatable({}, { __index = function(_, value) return value end })
  for position, node in ipairs(nodes) do
    local source, result, is_view = node.arguments[1], node.results[1], node.overload.structural == "view"
    -- The memory of an input that is updated does change.
    if is_alias[node] and not is_view and not becomes[root[source]] then same_as[result] = same_as[source] or source end
    if same_as[result] or (is_view and not is_detached[result]) then
      root[result] = root[source]
    else
      for _, value in ipairs(inputs_of[position]) do
        last_use[root[value]], readers[root[value]] = position, (readers[root[value]] or 0) + 1
      end
    end
  end
  for _, value in ipairs(outputs) do
    last_use[root[value]], readers[root[value]] = math.huge, math.huge
  end
  return {
    maker = maker,
    overwrites = overwrites,
    same_as = same_as,
    is_detached = is_detached,
    root = root,
    last_use = last_use,
    readers = readers,
    becomes = becomes,
  }
end

return analysis
