-- Turns a graph into a schedule. A value gets memory only when a step needs it there. Views share their base's buffer,
-- and an update reuses the buffer of an operand that nothing reads afterwards.
local analysis = require("tenon.backends.planner.analysis")
local buffers = require("tenon.backends.planner.buffers")
local core = require("tenon.core")
local fold_epilogues = require("tenon.graph.passes.epilogues")
local fusion = require("tenon.backends.planner.fusion")
local Group = require("tenon.backends.planner.group")
local placement = require("tenon.backends.planner.placement")
local schedules = require("tenon.backends.planner.schedule")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")
local updates = require("tenon.backends.planner.updates")

local within = buffers.within

---@class tenon.StepKind How an engine op becomes one step. It is the `step` of the op's record.
---@field overwrites? fun(node: tenon.Node): table<integer, integer> For each of `node:outputs()` that starts as a copy of one of `node:inputs()`, the position of that input.
---@field is_branch? boolean It is that of `cond`.
---@field plan fun(planner: tenon.Planner, node: tenon.Node): table Returns the step's `reads`, `writes` and other fields.
---@field assemble fun(step: tenon.Step, plan: userdata, assembler: tenon.Assembler) Adds the step to a CPU plan.

---@class tenon.Planner
---@field nodes tenon.Node[]
---@field facts tenon.Analysis
---@field views table<tenon.Value, tenon.BufferView>
---@field group_of table<tenon.Value, tenon.Group>
---@field groups tenon.Group[] In the order in which they were opened.
---@field loaders table<tenon.Value, tenon.Group[]> The groups that read each value. Some may be closed.
---@field destinations table<tenon.Node, tenon.Destination>
---@field steps (tenon.Group|tenon.Step)[] A closed group can still gain stores, so it becomes a step at the end.
---@field position integer Of the node that is being planned.
local Planner = {}
Planner.__index = Planner

---@param step tenon.Group|tenon.Step
function Planner:append(step) self.steps[#self.steps + 1] = step end

---@param group tenon.Group
function Planner:close(group)
  if group.is_closed then return end
  group.is_closed = true
  self:append(group)
end

local function was_opened_first(a, b) return a.number < b.number end

--- Closes the groups of a set in the order in which they were opened, but for those that `keep` accepts.
---@param groups table<tenon.Group, boolean>
---@param keep (fun(group: tenon.Group): boolean)?
function Planner:close_among(groups, keep)
  if not next(groups) then return end
  local closing = {}
  for group in pairs(groups) do
    if group.is_closed or not (keep and keep(group)) then
      closing[#closing + 1], groups[group] = not group.is_closed and group or nil, nil
    end
  end
  table.sort(closing, was_opened_first)
  for _, group in ipairs(closing) do
    self:close(group)
  end
end

--- Merges two open groups, and returns the result. If they cannot be merged, it closes one and returns the other. Of
--- two that have the same shape, it closes the fuller.
---@param group tenon.Group
---@param other tenon.Group
---@return tenon.Group
function Planner:merge(group, other)
  if not group:absorb(other) then
    local swaps = #group.members > #other.members and strided.same_shape(group.shape, other.shape) and not group.reduced
    self:close(swaps and group or other)
    return swaps and other or group
  end
  other.is_closed = true
  for _, member in ipairs(other.members) do
    self.group_of[member.node.results[1]] = group
  end
  for value in pairs(other.loads) do
    table.insert(self.loaders[value], group)
  end
  return group
end

---@param value tenon.Value
---@return tenon.Group?
function Planner:open_group_of(value)
  local group = self.group_of[value]
  return group and not group.is_closed and group or nil
end

--- If a value is a strided view of another, returns that base and the geometries of both.
---@param value tenon.Value
---@return tenon.Value?
---@return tenon.StridedView base
---@return tenon.StridedView geometry
function Planner:geometry_of(value)
  local node = self.facts.maker[value]
  if node and node.overload.structural == "view" and not (self.facts.is_detached[value] and self.views[value]) then
    return node.arguments[1], strided.from_arguments(table.unpack(node.arguments, 1, 6))
  end ---@diagnostic disable-line: missing-return
end

--- Makes sure that the steps so far put a value in memory, and returns where.
---@param value tenon.Value
---@return tenon.BufferView
function Planner:view_of(value)
  value = self.facts.same_as[value] or value
  local group = self.group_of[value]
  local view = self.views[value] ---@type tenon.BufferView?
  if view then
    self:close_among(view.buffer.writers)
  elseif group then
    self:close(group)
    view = buffers.temporary(value.meta)
    group.stores[#group.stores + 1] = { value = value, view = view }
  elseif value.constant then
    view = buffers.given(value.constant, { constant = value.constant })
  else
    local base_value, base, geometry = self:geometry_of(value)
    ---@cast base_value tenon.Value
    view = within(self:view_of(base_value), base, geometry)
      or within(self:copy_of(base_value, strided.meta(base)), base, geometry)
  end
  self.views[value] = view
  return view --[[@as tenon.BufferView]]
end

--- Returns the unfinished fusion group that can write `value` directly to `view`, or nil. If `value` is an invertible
--- view, the other two results are its base and the base's destination.
---@param value tenon.Value
---@param view tenon.BufferView
---@return tenon.Group?
---@return tenon.Value
---@return tenon.BufferView
function Planner:writer_for(value, view)
  value = self.facts.same_as[value] or value
  local base_value, base, geometry = self:geometry_of(value)
  local inverse = base_value and base.dtype == geometry.dtype and strided.inverse(base, geometry)
  local whole = inverse and { shape = geometry.shape, strides = geometry.strides, offset = 0, dtype = geometry.dtype }
  local base_view = whole and inverse and within(view, whole, inverse)
  if base_value and base_view then return self:writer_for(base_value, base_view) end
  local group = self:open_group_of(value)
  local fits = group
    and strided.same_shape(value.shape, group.shape)
    and group:has_room(0, 1)
    and group:can_fold(group.reduced, { view })
  return fits and group or nil, value, view
end

--- Has a value written to `view`, perhaps by a group that is still open.
---@param value tenon.Value
---@param view tenon.BufferView
function Planner:store(value, view)
  local group, source, target = self:writer_for(value, view)
  if not group then return self:close(Group.copying(value, self:view_of(value), view)) end
  group.stores[#group.stores + 1], view.buffer.writers[group] = { value = source, view = target }, true
end

--- Has a value written to a new temporary that is laid out like `meta`, and returns that.
---@param value tenon.Value
---@param meta tenon.Tensor
---@return tenon.BufferView
function Planner:copy_of(value, meta)
  local view = buffers.temporary(meta)
  self:store(value, view)
  self:close_among(view.buffer.writers)
  return view
end

--- Returns the memory of the operand that `result` is an update of, or nil if something still needs the old elements.
---@param result tenon.Value
---@param position integer Of the node that makes it.
---@return tenon.BufferView?
function Planner:reusable_view(result, position)
  local facts, operand, uses = self.facts, self.facts.overwrites[result], 0
  local root = facts.root[operand]
  if facts.last_use[root] ~= position then return nil end
  for _, input in ipairs(facts.maker[result]:inputs()) do
    uses = uses + (facts.root[input] == root and 1 or 0)
  end
  if uses > 1 then return nil end
  local view = self:view_of(operand)
  local is_ours = view.buffer.bytes ~= nil or (view.buffer.input ~= nil and facts.becomes[result] ~= nil)
  return is_ours and not core.overlaps_itself(strided.meta(view)) and view or nil
end

--- For step kinds: returns a value's memory if it has the strides of `meta`, and else a copy that has.
---@param value tenon.Value
---@param meta tenon.Tensor
---@return tenon.BufferView
function Planner:operand(value, meta)
  local view = self:view_of(value)
  return strided.same_strides(view.shape, view.strides, meta:stride()) and view or self:copy_of(value, meta)
end

--- For step kinds: gives a result memory with the strides of `meta`. If the kind's `overwrites` names an operand for
--- it, that memory holds the operand's elements when the step begins.
---@param value tenon.Value
---@param meta tenon.Tensor
---@return tenon.BufferView
function Planner:result(value, meta)
  local operand = self.facts.overwrites[value]
  local view = operand and self:reusable_view(value, self.position)
  if view and strided.same_strides(view.shape, view.strides, meta:stride()) then
    self:close_among(view.buffer.readers)
  else
    view = operand and self:copy_of(operand, meta) or buffers.temporary(meta)
  end
  self.views[value] = view
  return view
end

---@param node tenon.Node
function Planner:add(node)
  local op, result = node.overload, node.results[1]
  if op.step then
    local step = op.step.plan(self, node)
    step.kind, step.node = "engine", node
    self:append(step)
  elseif self.facts.is_detached[result] then
    self.views[result] = self:copy_of(result, core.dense_like(result.meta))
  elseif op.structural == "scatter" then
    placement.scatter(self, node)
  elseif op.role == "fill" then
    placement.fill(self, node)
  elseif op.structural ~= "view" and not self.facts.same_as[result] then
    local is_placed = op.role == "concatenation" and placement.concatenate(self, node)
      or op.role == "cast" and placement.copy(self, node)
      or fusion.join(self, node)
    if not is_placed then placement.primitive(self, node) end
  end
end

--- Plans a graph whose nodes are all primitives, views, or engine ops with a `step`.
---@param graph tenon.Graph
---@return tenon.Schedule
function Planner.schedule(graph)
  local nodes = fold_epilogues(graph)
  local planner = setmetatable({ nodes = nodes, facts = analysis.of(graph, nodes), steps = {} }, Planner)
  planner.views, planner.group_of, planner.groups, planner.loaders, planner.destinations = {}, {}, {}, {}, {}
  for i, input in ipairs(graph.inputs) do
    planner.views[input] = buffers.given(input.meta, { input = i })
  end
  for position, node in ipairs(nodes) do
    planner.position = position
    planner:add(node)
  end
  local outputs = tree.map(graph.outputs, function(value, i) return updates.output(planner, value, i) end)
  local sources, steps = updates.gather(planner, graph.updates), {}
  for _, group in ipairs(planner.groups) do
    planner:close(group)
  end
  for _, step in ipairs(planner.steps) do
    if step.kind then
      steps[#steps + 1] = step
    elseif step.stores[1] then
      steps[#steps + 1] = schedules.step_for(step --[[@as tenon.Group]])
    end
  end
  for _, copy in ipairs(updates.place(planner, steps, graph.updates, sources)) do
    steps[#steps + 1] = schedules.step_for(Group.copying(copy.value, copy.source, copy.target))
  end
  return schedules.new(steps, tree.map(graph.inputs, function(input) return input.meta end), outputs)
end

return Planner.schedule
