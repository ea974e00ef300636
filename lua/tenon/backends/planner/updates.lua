-- The end of planning: gives each output a buffer of its own, and writes the new values of the inputs that change.
local core = require("tenon.core")
local fusion = require("tenon.backends.planner.fusion")
local strided = require("tenon.tensor.strided")

local updates = {}

--- Whether a view is the whole of a temporary that has no other purpose yet.
---@param view tenon.BufferView
---@return boolean
local function is_spare(view)
  local buffer = view.buffer
  local is_free = buffer.bytes == strided.bytes(view) and not buffer.output and not buffer.is_in and view.offset == 0
  return is_free and not core.overlaps_itself(strided.meta(view))
end

--- Puts a value in the buffer of an output, and returns a meta tensor with that buffer's layout.
---@param planner tenon.Planner
---@param value tenon.Value
---@param index integer
---@return tenon.Tensor
function updates.output(planner, value, index)
  local view, layout = planner:view_of(value), core.dense_like(value.meta)
  if not (is_spare(view) and strided.same_strides(view.shape, view.strides, layout:stride())) then
    view = planner:copy_of(value, layout)
  end
  view.buffer.output = index
  local meta = strided.meta(view)
  return value.meta:is_read_only() and strided.same(strided.whole(value.meta), view) and value.meta or meta
end

---@alias tenon.Access { position: integer, view: tenon.BufferView, writes: boolean }

---@param steps tenon.Step[]
---@return table<tenon.Buffer, tenon.Access[]>
local function accesses_by_buffer(steps)
  local accesses = {}
  for position, step in ipairs(steps) do
    for _, views in ipairs({ step.reads, step.writes }) do
      for _, view in ipairs(views) do
        accesses[view.buffer] = accesses[view.buffer] or {}
        table.insert(accesses[view.buffer], { position = position, view = view, writes = views == step.writes })
      end
    end
  end
  return accesses
end

--- Whether the one program that makes a temporary could write it over an input instead.
---@param steps tenon.Step[]
---@param accesses table<tenon.Buffer, tenon.Access[]>
---@param made tenon.BufferView
---@param input tenon.BufferView
---@return boolean
local function can_overwrite(steps, accesses, made, input)
  local written_at
  for _, access in ipairs(accesses[made.buffer] or {}) do
    if access.writes and (written_at or not strided.same(access.view, made)) then return false end
    written_at = access.writes and access.position or written_at
  end
  local group = written_at and steps[written_at].group
  if not group or (#group.members == 1 and fusion.is_reduction(group.members[1].node)) then return false end
  for _, access in ipairs(accesses[input.buffer] or {}) do
    if access.writes or access.position > written_at then return false end
    if access.position == written_at and not strided.same(access.view, input) then return false end
  end
  return true
end

--- Returns where each update's value lies. One that lies in an input which is still to change is copied out first, as
--- when a loop swaps two tensors of its carry.
---@param planner tenon.Planner
---@param list tenon.Update[]
---@return tenon.BufferView[]
function updates.gather(planner, list)
  local sources, will_change = {}, {}
  for i, update in ipairs(list) do
    local source, input = planner:view_of(update.value), planner.views[update.input]
    sources[i], will_change[input.buffer] = source, source.buffer ~= input.buffer or not strided.same(source, input)
  end
  for i, update in ipairs(list) do
    if will_change[sources[i].buffer] then sources[i] = planner:copy_of(update.value, update.input.meta) end
  end
  return sources
end

--- Makes the inputs end up with their new values, and returns the copies that this takes, as pairs of views.
---@param planner tenon.Planner
---@param steps tenon.Step[] All the others.
---@param list tenon.Update[]
---@param sources tenon.BufferView[]
---@return { value: tenon.Value, source: tenon.BufferView, target: tenon.BufferView }[]
function updates.place(planner, steps, list, sources)
  local accesses, copies = list[1] and accesses_by_buffer(steps), {}
  for i, update in ipairs(list) do
    local made, input = sources[i], planner.views[update.input]
    if is_spare(made) and strided.same(made, input) and can_overwrite(steps, accesses, made, input) then
      made.buffer.is_in = input.buffer
    elseif made.buffer ~= input.buffer then
      copies[#copies + 1] = { value = update.value, source = made, target = input }
    end
  end
  return copies
end

return updates
