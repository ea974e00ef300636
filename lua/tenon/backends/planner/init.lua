-- The `cpu` backend: turns a straight graph into a plan. It gives every value a buffer view in a buffer, and only when
-- something needs it there. Views share their base's buffer, and a write reuses a buffer that has died.
local analysis = require("tenon.backends.planner.analysis")
local assemble = require("tenon.backends.planner.assembly")
local core = require("tenon.core")
local fold_epilogues = require("tenon.graph.passes.epilogues")
local fusion = require("tenon.backends.planner.fusion")
local Group = require("tenon.backends.planner.group")
local tree = require("tenon.util.tree")
local strided = require("tenon.tensor.strided")

---@class tenon.Buffer
---@field readers table<tenon.Group, boolean>
---@field writers table<tenon.Group, boolean>
---@field bytes? integer For a temporary.
---@field input? integer
---@field constant? tenon.Tensor
---@field output? integer
---@field is_in? tenon.Buffer The input that a temporary turned out to fit in.
---@field start? integer In the arena.

---@class tenon.PrimitiveStep
---@field node tenon.Node
---@field arguments any[] With buffer views for tensors.
---@field results tenon.BufferView[]

---@class tenon.Planner
---@field nodes tenon.Node[]
---@field facts tenon.Analysis
---@field views table<tenon.Value, tenon.BufferView>
---@field group_of table<tenon.Value, tenon.Group>
---@field open tenon.Group[]
---@field steps (tenon.Group|tenon.PrimitiveStep)[]
---@field position integer Of the node at hand.
local Planner = {}
Planner.__index = Planner

local BufferView = {}

---@param geometry tenon.StridedView
---@param buffer tenon.Buffer
---@param offset integer?
---@return tenon.BufferView
local function new_view(geometry, buffer, offset)
  local view = { buffer = buffer, shape = geometry.shape, strides = geometry.strides, dtype = geometry.dtype }
  view.offset = (offset or 0) + geometry.offset
  return setmetatable(view, BufferView)
end

---@param fields table
---@return tenon.Buffer
local function new_buffer(fields)
  fields.readers, fields.writers = {}, {}
  return fields
end

---@param meta tenon.Tensor
---@return tenon.BufferView
local function temporary(meta)
  local _, low, high = core.locate(meta)
  return new_view(strided.whole(meta), new_buffer({ bytes = high - low }), -low)
end

---@param tensor tenon.Tensor
---@param fields table
---@return tenon.BufferView
local function given_view(tensor, fields)
  local view = new_view(strided.whole(tensor), new_buffer(fields))
  view.is_weak = core.is_weak(tensor)
  return view
end

---@param group tenon.Group
function Planner:forget(group)
  for i = #self.open, 1, -1 do
    if self.open[i] == group then table.remove(self.open, i) end
  end
end

---@param group tenon.Group
function Planner:close(group)
  if group.is_closed then return end
  self:forget(group)
  group.is_closed, self.steps[#self.steps + 1] = true, group
end

--- Closes, in the order in which they were opened, the groups of a set that `keep` does not spare.
---@param groups table<tenon.Group, boolean>
---@param keep (fun(group: tenon.Group): boolean)?
function Planner:close_among(groups, keep)
  if not next(groups) then return end
  for _, group in ipairs(table.move(self.open, 1, #self.open, 1, {})) do
    if groups[group] and not (keep and keep(group)) then self:close(group) end
  end
end

--- Gives the group that stays open. If the two cannot be merged, one is closed: the fuller, if they have one shape.
---@param group tenon.Group
---@param other tenon.Group
---@return tenon.Group
function Planner:merge(group, other)
  if not group:absorb(other) then
    local swaps = #group.members > #other.members and strided.same_shape(group.shape, other.shape) and not group.reduced
    self:close(swaps and group or other)
    return swaps and other or group
  end
  self:forget(other)
  for _, member in ipairs(other.members) do
    self.group_of[member.node.results[1]] = group
  end
  return group
end

---@param value tenon.Value
---@return tenon.Group?
function Planner:open_group_of(value)
  local group = self.group_of[value]
  return group and not group.is_closed and group or nil
end

--- If a value is a strided view, gives its base's value and both geometries.
---@param value tenon.Value
---@return tenon.Value?
---@return tenon.StridedView base
---@return tenon.StridedView geometry
function Planner:geometry_of(value)
  local node = self.facts.maker[value]
  if node and node.overload.structural == "view" then
    return node.arguments[1], strided.from_arguments(table.unpack(node.arguments, 1, 6))
  end ---@diagnostic disable-line: missing-return
end

--- Where a strided view of `base` is, when the base is at `view`. Nil if strides cannot say.
---@param view tenon.BufferView
---@param base tenon.StridedView
---@param geometry tenon.StridedView
---@return tenon.BufferView?
local function within(view, base, geometry)
  local found = strided.compose(base, geometry, view.strides)
  return found and new_view(found, view.buffer, view.offset)
end

--- Makes sure that the steps so far put a value in memory, and gives its buffer view.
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
    view = temporary(value.meta)
    group.stores[#group.stores + 1] = { value = value, view = view }
  elseif value.constant then
    view = given_view(value.constant, { constant = value.constant })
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
  local base_view = inverse
    and within(
      view,
      { shape = geometry.shape, strides = geometry.strides, offset = 0, dtype = geometry.dtype },
      inverse
    )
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
  if group then
    group.stores[#group.stores + 1], view.buffer.writers[group] = { value = source, view = target }, true
    return
  end
  local copy = Group.new(view.shape)
  copy:load(value, self:view_of(value))
  copy.stores[1] = { value = value, view = view }
  self:close(copy)
end

---@param value tenon.Value
---@param meta tenon.Tensor How to lay it out.
---@return tenon.BufferView
function Planner:copy_of(value, meta)
  local view = temporary(meta)
  self:store(value, view)
  self:close_among(view.buffer.writers)
  return view
end

--- The buffer view of a node's first argument, if the node may write there: nothing needs the old elements afterwards.
---@param node tenon.Node
---@param position integer
---@return tenon.BufferView?
function Planner:reusable_view(node, position)
  local facts, root = self.facts, self.facts.root[node.arguments[1]]
  for i, operand in ipairs(node:inputs()) do
    if i > 1 and facts.root[operand] == root then return nil end
  end
  local view = self:view_of(node.arguments[1])
  local is_ours = view.buffer.bytes ~= nil or (view.buffer.input ~= nil and facts.becomes[node.results[1]] ~= nil)
  return is_ours and facts.last_use[root] == position and not core.overlaps_itself(strided.meta(view)) and view or nil
end

--- Likewise for an update of a view, whose result the next node writes back to the same strided view.
---@param node tenon.Node
---@return tenon.BufferView?
function Planner:reusable_slice(node)
  local scatter, base_value, _, geometry = self.nodes[self.position + 1], self:geometry_of(node.arguments[1])
  if not (scatter and scatter.overload.structural == "scatter" and scatter.arguments[1] == base_value) then
    return nil
  end
  local base, written = strided.from_arguments(scatter.arguments[1], table.unpack(scatter.arguments, 3, 7))
  if scatter.arguments[2] ~= node.results[1] or self.facts.readers[node.results[1]] > 1 then return nil end
  for i, operand in ipairs(node:inputs()) do
    if i > 1 and self.facts.root[operand] == self.facts.root[base_value] then return nil end
  end
  local view = strided.same(geometry, written) and self:reusable_view(scatter, self.position + 1)
  return view and within(view, base, written) or nil
end

---@param node tenon.Node
function Planner:scatter(node)
  local source, result = node.arguments[2], node.results[1]
  local base, geometry = strided.from_arguments(node.arguments[1], table.unpack(node.arguments, 3, 7))
  local view = self:reusable_view(node, self.position)
  local target = view and within(view, base, geometry)
  if not (view and target) then
    view = self:copy_of(node.arguments[1], result.meta)
    target = within(view, base, geometry) --[[@as tenon.BufferView]]
  end
  self.views[result] = view
  local made = self.views[source]
  if made and made.buffer == target.buffer and strided.same(made, target) then return end
  -- Whatever reads the old elements runs first. The writer itself may read those that it writes.
  local writer, _, written = self:writer_for(source, target)
  self:close_among(view.buffer.readers, function(group)
    for _, load in pairs(group.loads) do
      if load.buffer == view.buffer and not strided.same(load, written) then return false end
    end
    return group == writer
  end)
  self:store(source, target)
  self:close_among(view.buffer.writers)
end

--- Has the parts computed straight into their slices. Gives false if none of them could be.
---@param node tenon.Node
---@return boolean
function Planner:concatenate(node)
  local parts, result = node.arguments[1], node.results[1]
  local view, d = temporary(result.meta), node.arguments[2] % #result.shape + 1
  local offset, is_useful = 0, false
  local slices = tree.map(parts, function(part)
    local slice =
      new_view({ shape = part.shape, strides = view.strides, dtype = view.dtype, offset = offset }, view.buffer)
    offset = offset + part.shape[d] * view.strides[d] * core.dtypes[view.dtype].size
    is_useful = is_useful or self:writer_for(part, slice) ~= nil
    return slice
  end)
  for i, part in ipairs(is_useful and parts or {}) do
    self:store(part, slices[i])
  end
  self.views[result] = is_useful and view or nil
  return is_useful
end

--- A filled tensor is one element, repeated.
---@param node tenon.Node
function Planner:fill(node)
  local result = node.results[1]
  local element = core.invoke(node.overload.op, {}, result.dtype, false, node.arguments[4])
  local everywhere = {
    shape = result.shape,
    strides = tree.map(result.shape, function() return 0 end),
    offset = 0,
    dtype = result.dtype,
  }
  self.views[result] = new_view(everywhere, new_buffer({ constant = element }))
end

---@param node tenon.Node
function Planner:primitive(node)
  local op = node.overload
  local reused = op.traits.updates_first
    and op.traits.any_target
    and (self:reusable_view(node, self.position) or self:reusable_slice(node))
  local arguments = tree.map_tensors(
    op.schema.arguments,
    node.arguments,
    function(value) return self:view_of(value) end
  )
  -- The operands' real strides may differ from the recorded ones, and a primitive chooses its results' by them.
  local metas = tree.map_tensors(
    op.schema.arguments,
    arguments,
    function(view) return core.meta(view.dtype, view.shape, view.strides, 0, view.is_weak) end
  )
  local results = tree.map({ core.infer(op.op, table.unpack(metas, 1, metas.n)) }, temporary)
  if reused and reused.dtype == results[1].dtype and strided.same_shape(reused.shape, results[1].shape) then
    self:close_among(reused.buffer.readers)
    results[1] = reused
  end
  for i, view in ipairs(results) do
    self.views[node.results[i]] = view
  end
  self.steps[#self.steps + 1] = { node = node, arguments = arguments, results = results }
end

---@param node tenon.Node
function Planner:add(node)
  local op = node.overload
  if op.structural == "view" or self.facts.same_as[node.results[1]] then return end
  if op.structural == "scatter" then return self:scatter(node) end
  if op.primitive == "full" then return self:fill(node) end
  if not (op.primitive == "concatenate" and self:concatenate(node) or fusion.join(self, node)) then
    self:primitive(node)
  end
end

--- Whether a buffer view is the whole of a temporary that has no other purpose yet.
---@param view tenon.BufferView
---@return boolean
local function is_spare(view)
  local buffer = view.buffer
  local is_free = buffer.bytes == strided.bytes(view) and not buffer.output and not buffer.is_in and view.offset == 0
  return is_free and not core.overlaps_itself(strided.meta(view))
end

---@param value tenon.Value
---@param index integer
---@return tenon.Tensor meta
function Planner:output(value, index)
  local view = self:view_of(value)
  if not is_spare(view) then view = self:copy_of(value, core.dense_like(strided.meta(view))) end
  view.buffer.output = index
  local meta = strided.meta(view)
  return value.meta:is_read_only() and strided.same(strided.whole(value.meta), view) and value.meta or meta
end

--- Whether the one program that makes a temporary could write it over an input instead.
---@param made tenon.BufferView
---@param input tenon.BufferView
---@return boolean
function Planner:can_overwrite(made, input)
  local writer
  for _, step in ipairs(self.steps) do
    local reads, writes = assemble.operands_of(step)
    for _, view in ipairs(writes) do
      if view.buffer == input.buffer then return false end
      if view.buffer == made.buffer then
        if writer or step.node or not strided.same(view, made) then return false end
        writer = step
      end
    end
    for _, view in ipairs(writer and reads or {}) do
      if view.buffer == input.buffer and not (step == writer and strided.same(view, input)) then return false end
    end
  end
  return writer ~= nil and not (#writer.members == 1 and fusion.is_reduction(writer.members[1].node))
end

---@param updates table[]
function Planner:update_inputs(updates)
  local copies = {}
  for _, update in ipairs(updates) do
    local made, input = self:view_of(update.value), self.views[update.input]
    if is_spare(made) and strided.same(made, input) and self:can_overwrite(made, input) then
      made.buffer.is_in = input.buffer
    elseif made.buffer ~= input.buffer then
      copies[#copies + 1] = update
    end
  end
  for _, update in ipairs(copies) do
    self:store(update.value, self.views[update.input])
  end
end

---@param graph tenon.Graph
---@return userdata plan
return function(graph)
  local nodes = fold_epilogues(graph)
  local planner = setmetatable(
    { nodes = nodes, facts = analysis.of(graph, nodes), views = {}, group_of = {}, open = {}, steps = {} },
    Planner
  )
  for i, input in ipairs(graph.inputs) do
    planner.views[input] = given_view(input.meta, { input = i })
  end
  for position, node in ipairs(nodes) do
    planner.position = position
    planner:add(node)
  end
  local outputs = tree.map(graph.outputs, function(value, i) return planner:output(value, i) end)
  for _, update in ipairs(graph.updates) do
    planner:view_of(update.value)
  end
  while planner.open[1] do
    planner:close(planner.open[1])
  end
  planner:update_inputs(graph.updates)
  return assemble.plan(planner.steps, tree.map(graph.inputs, function(input) return input.meta end), outputs)
end
