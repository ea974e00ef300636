-- The `cpu` backend: turns a straight graph into a plan. It gives every value a place in a buffer, and only when
-- something needs it there. A view is another place in the same buffer, and a write reuses a buffer that has died.
local analysis = require("tenon.backends.planner.analysis")
local assemble = require("tenon.backends.planner.assembly")
local core = require("tenon.core")
local fold_epilogues = require("tenon.graph.passes.epilogues")
local fusion = require("tenon.backends.planner.fusion")
local Group = require("tenon.backends.planner.group")
local tree = require("tenon.util.tree")
local windows = require("tenon.tensor.strided")

---@class tenon.Buffer
---@field readers table<tenon.Group, boolean>
---@field writers table<tenon.Group, boolean>
---@field bytes? integer For a temporary.
---@field input? integer
---@field constant? tenon.Tensor
---@field output? integer
---@field is_in? tenon.Buffer The input that a temporary turned out to fit in.
---@field start? integer In the arena.

---@class tenon.KernelStep
---@field node tenon.Node
---@field arguments any[] With places for tensors.
---@field results tenon.Place[]

---@class tenon.Planner
---@field nodes tenon.Node[]
---@field facts tenon.Analysis
---@field places table<tenon.Value, tenon.Place>
---@field group_of table<tenon.Value, tenon.Group>
---@field open tenon.Group[]
---@field steps (tenon.Group|tenon.KernelStep)[]
---@field position integer Of the node at hand.
local Planner = {}
Planner.__index = Planner

local Place = {}

---@param window tenon.Window
---@param buffer tenon.Buffer
---@param offset integer?
---@return tenon.Place
local function new_place(window, buffer, offset)
  local place = { buffer = buffer, shape = window.shape, strides = window.strides, dtype = window.dtype }
  place.offset = (offset or 0) + window.offset
  return setmetatable(place, Place)
end

---@param fields table
---@return tenon.Buffer
local function new_buffer(fields)
  fields.readers, fields.writers = {}, {}
  return fields
end

---@param meta tenon.Tensor
---@return tenon.Place
local function temporary(meta)
  local _, low, high = core.locate(meta)
  return new_place(windows.whole(meta), new_buffer({ bytes = high - low }), -low)
end

---@param tensor tenon.Tensor
---@param fields table
---@return tenon.Place
local function given_place(tensor, fields)
  local place = new_place(windows.whole(tensor), new_buffer(fields))
  place.is_weak = core.is_weak(tensor)
  return place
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
    local swaps = #group.members > #other.members and windows.same_shape(group.shape, other.shape) and not group.reduced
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

--- If a value is a window, gives its base's value and both geometries.
---@param value tenon.Value
---@return tenon.Value?
---@return tenon.Window base
---@return tenon.Window window
function Planner:window_of(value)
  local node = self.facts.maker[value]
  if node and node.overload.structural == "window" then
    return node.arguments[1], windows.from_arguments(table.unpack(node.arguments, 1, 6))
  end ---@diagnostic disable-line: missing-return
end

--- Where a window of `base` is, when the base is at `place`. Nil if strides cannot say.
---@param place tenon.Place
---@param base tenon.Window
---@param window tenon.Window
---@return tenon.Place?
local function within(place, base, window)
  local found = windows.compose(base, window, place.strides)
  return found and new_place(found, place.buffer, place.offset)
end

--- Makes sure that the steps so far put a value in memory, and gives its place.
---@param value tenon.Value
---@return tenon.Place
function Planner:place_of(value)
  value = self.facts.same_as[value] or value
  local group = self.group_of[value]
  local place = self.places[value] ---@type tenon.Place?
  if place then
    self:close_among(place.buffer.writers)
  elseif group then
    self:close(group)
    place = temporary(value.meta)
    group.stores[#group.stores + 1] = { value = value, place = place }
  elseif value.constant then
    place = given_place(value.constant, { constant = value.constant })
  else
    local base_value, base, window = self:window_of(value)
    ---@cast base_value tenon.Value
    place = within(self:place_of(base_value), base, window)
      or within(self:copy_of(base_value, windows.meta(base)), base, window)
  end
  self.places[value] = place
  return place --[[@as tenon.Place]]
end

--- The open group that can compute a value straight into `place`, if any, with the value and the place as it has them.
---@param value tenon.Value
---@param place tenon.Place
---@return tenon.Group?
---@return tenon.Value
---@return tenon.Place
function Planner:writer_for(value, place)
  value = self.facts.same_as[value] or value
  local base_value, base, window = self:window_of(value)
  local inverse = base_value and base.dtype == window.dtype and windows.inverse(base, window)
  local base_place = inverse
    and within(place, { shape = window.shape, strides = window.strides, offset = 0, dtype = window.dtype }, inverse)
  if base_value and base_place then return self:writer_for(base_value, base_place) end
  local group = self:open_group_of(value)
  local fits = group
    and windows.same_shape(value.shape, group.shape)
    and group:has_room(0, 1)
    and group:can_fold(group.reduced, { place })
  return fits and group or nil, value, place
end

--- Has a value written to `place`, perhaps by a group that is still open.
---@param value tenon.Value
---@param place tenon.Place
function Planner:store(value, place)
  local group, source, target = self:writer_for(value, place)
  if group then
    group.stores[#group.stores + 1], place.buffer.writers[group] = { value = source, place = target }, true
    return
  end
  local copy = Group.new(place.shape)
  copy:load(value, self:place_of(value))
  copy.stores[1] = { value = value, place = place }
  self:close(copy)
end

---@param value tenon.Value
---@param meta tenon.Tensor How to lay it out.
---@return tenon.Place
function Planner:copy_of(value, meta)
  local place = temporary(meta)
  self:store(value, place)
  self:close_among(place.buffer.writers)
  return place
end

--- The place of a node's first argument, if the node may write there: nothing needs the old elements afterwards.
---@param node tenon.Node
---@param position integer
---@return tenon.Place?
function Planner:reusable_place(node, position)
  local facts, root = self.facts, self.facts.root[node.arguments[1]]
  for i, operand in ipairs(node:inputs()) do
    if i > 1 and facts.root[operand] == root then return nil end
  end
  local place = self:place_of(node.arguments[1])
  local is_ours = place.buffer.bytes ~= nil or (place.buffer.input ~= nil and facts.becomes[node.results[1]] ~= nil)
  return is_ours and facts.last_use[root] == position and not core.overlaps_itself(windows.meta(place)) and place or nil
end

--- Likewise for an update of a view, whose result the next node writes back to the same window.
---@param node tenon.Node
---@return tenon.Place?
function Planner:reusable_window(node)
  local put, base_value, _, window = self.nodes[self.position + 1], self:window_of(node.arguments[1])
  if not (put and put.overload.structural == "put" and put.arguments[1] == base_value) then return nil end
  local base, written = windows.from_arguments(put.arguments[1], table.unpack(put.arguments, 3, 7))
  if put.arguments[2] ~= node.results[1] or self.facts.readers[node.results[1]] > 1 then return nil end
  for i, operand in ipairs(node:inputs()) do
    if i > 1 and self.facts.root[operand] == self.facts.root[base_value] then return nil end
  end
  local place = windows.same(window, written) and self:reusable_place(put, self.position + 1)
  return place and within(place, base, written) or nil
end

---@param node tenon.Node
function Planner:put(node)
  local source, result = node.arguments[2], node.results[1]
  local base, window = windows.from_arguments(node.arguments[1], table.unpack(node.arguments, 3, 7))
  local place = self:reusable_place(node, self.position)
  local target = place and within(place, base, window)
  if not (place and target) then
    place = self:copy_of(node.arguments[1], result.meta)
    target = within(place, base, window) --[[@as tenon.Place]]
  end
  self.places[result] = place
  local made = self.places[source]
  if made and made.buffer == target.buffer and windows.same(made, target) then return end
  -- Whatever reads the old elements runs first. The writer itself may read those that it writes.
  local writer, _, written = self:writer_for(source, target)
  self:close_among(place.buffer.readers, function(group)
    for _, load in pairs(group.loads) do
      if load.buffer == place.buffer and not windows.same(load, written) then return false end
    end
    return group == writer
  end)
  self:store(source, target)
  self:close_among(place.buffer.writers)
end

--- Has the parts computed straight into their slices. Gives false if none of them could be.
---@param node tenon.Node
---@return boolean
function Planner:concatenate(node)
  local parts, result = node.arguments[1], node.results[1]
  local place, d = temporary(result.meta), node.arguments[2] % #result.shape + 1
  local offset, is_useful = 0, false
  local slices = tree.map(parts, function(part)
    local slice =
      new_place({ shape = part.shape, strides = place.strides, dtype = place.dtype, offset = offset }, place.buffer)
    offset = offset + part.shape[d] * place.strides[d] * core.dtypes[place.dtype].size
    is_useful = is_useful or self:writer_for(part, slice) ~= nil
    return slice
  end)
  for i, part in ipairs(is_useful and parts or {}) do
    self:store(part, slices[i])
  end
  self.places[result] = is_useful and place or nil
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
  self.places[result] = new_place(everywhere, new_buffer({ constant = element }))
end

---@param node tenon.Node
function Planner:kernel(node)
  local op = node.overload
  local reused = op.traits.updates_first
    and op.traits.any_target
    and (self:reusable_place(node, self.position) or self:reusable_window(node))
  local arguments = tree.map_tensors(
    op.schema.arguments,
    node.arguments,
    function(value) return self:place_of(value) end
  )
  -- The operands' real strides may differ from the recorded ones, and a kernel chooses its results' by them.
  local metas = tree.map_tensors(
    op.schema.arguments,
    arguments,
    function(place) return core.meta(place.dtype, place.shape, place.strides, 0, place.is_weak) end
  )
  local results = tree.map({ core.infer(op.op, table.unpack(metas, 1, metas.n)) }, temporary)
  if reused and reused.dtype == results[1].dtype and windows.same_shape(reused.shape, results[1].shape) then
    self:close_among(reused.buffer.readers)
    results[1] = reused
  end
  for i, place in ipairs(results) do
    self.places[node.results[i]] = place
  end
  self.steps[#self.steps + 1] = { node = node, arguments = arguments, results = results }
end

---@param node tenon.Node
function Planner:add(node)
  local op = node.overload
  if op.structural == "window" or self.facts.same_as[node.results[1]] then return end
  if op.structural == "put" then return self:put(node) end
  if op.kernel == "full" then return self:fill(node) end
  if not (op.kernel == "concatenate" and self:concatenate(node) or fusion.join(self, node)) then self:kernel(node) end
end

--- Whether a place is the whole of a temporary that has no other purpose yet.
---@param place tenon.Place
---@return boolean
local function is_spare(place)
  local buffer = place.buffer
  local is_free = buffer.bytes == windows.bytes(place) and not buffer.output and not buffer.is_in and place.offset == 0
  return is_free and not core.overlaps_itself(windows.meta(place))
end

---@param value tenon.Value
---@param index integer
---@return tenon.Tensor meta
function Planner:output(value, index)
  local place = self:place_of(value)
  if not is_spare(place) then place = self:copy_of(value, core.dense_like(windows.meta(place))) end
  place.buffer.output = index
  local meta = windows.meta(place)
  return value.meta:is_read_only() and windows.same(windows.whole(value.meta), place) and value.meta or meta
end

--- Whether the one program that makes a temporary could write it over an input instead.
---@param made tenon.Place
---@param input tenon.Place
---@return boolean
function Planner:can_overwrite(made, input)
  local writer
  for _, step in ipairs(self.steps) do
    local reads, writes = assemble.operands_of(step)
    for _, place in ipairs(writes) do
      if place.buffer == input.buffer then return false end
      if place.buffer == made.buffer then
        if writer or step.node or not windows.same(place, made) then return false end
        writer = step
      end
    end
    for _, place in ipairs(writer and reads or {}) do
      if place.buffer == input.buffer and not (step == writer and windows.same(place, input)) then return false end
    end
  end
  return writer ~= nil and not (#writer.members == 1 and fusion.is_reduction(writer.members[1].node))
end

---@param updates table[]
function Planner:update_inputs(updates)
  local copies = {}
  for _, update in ipairs(updates) do
    local made, input = self:place_of(update.value), self.places[update.input]
    if is_spare(made) and windows.same(made, input) and self:can_overwrite(made, input) then
      made.buffer.is_in = input.buffer
    elseif made.buffer ~= input.buffer then
      copies[#copies + 1] = update
    end
  end
  for _, update in ipairs(copies) do
    self:store(update.value, self.places[update.input])
  end
end

---@param graph tenon.Graph
---@return userdata plan
return function(graph)
  local nodes = fold_epilogues(graph)
  local planner = setmetatable(
    { nodes = nodes, facts = analysis.of(graph, nodes), places = {}, group_of = {}, open = {}, steps = {} },
    Planner
  )
  for i, input in ipairs(graph.inputs) do
    planner.places[input] = given_place(input.meta, { input = i })
  end
  for position, node in ipairs(nodes) do
    planner.position = position
    planner:add(node)
  end
  local outputs = tree.map(graph.outputs, function(value, i) return planner:output(value, i) end)
  for _, update in ipairs(graph.updates) do
    planner:place_of(update.value)
  end
  while planner.open[1] do
    planner:close(planner.open[1])
  end
  planner:update_inputs(graph.updates)
  return assemble.plan(planner.steps, tree.map(graph.inputs, function(input) return input.meta end), outputs)
end
