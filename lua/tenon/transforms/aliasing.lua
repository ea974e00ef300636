-- Tensors that come into a transform may share memory, and a write to one must then show in the others.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local windows = require("tenon.tensor.strided")

local aliasing = {}

--- Gives the memory that a tensor lies in, and where: an address, or else an offset into a base of an outer transform.
---@param tensor tenon.Tensor
---@return any memory
---@return integer start
local function whereabouts(tensor)
  local trace = core.trace_of(tensor)
  if not trace then
    if tensor.device == "meta" then return tensor, 0 end
    return "host", (select(4, core.locate(tensor)))
  end
  local offset, external = trace.window and trace.window.offset or 0, trace.base.external
  if not (external and windows.same(windows.whole(external), windows.whole(trace.base.model))) then
    return trace.base, offset
  end
  local memory, start = whereabouts(external)
  return memory, start + offset
end

--- If the two may share memory, gives both as windows of a flat buffer that covers them, and that buffer.
---@param a tenon.Tensor
---@param b tenon.Tensor
---@return tenon.Window? first
---@return tenon.Window second
---@return tenon.Window buffer
local function common_ground(a, b)
  local memory_a, start_a = whereabouts(a)
  local memory_b, start_b = whereabouts(b)
  local _, low_a, high_a = core.locate(a)
  local _, low_b, high_b = core.locate(b)
  local is_apart = high_a == 0
    or high_b == 0
    or start_a + high_a <= start_b + low_b
    or start_b + high_b <= start_a + low_a
  if not rawequal(memory_a, memory_b) or is_apart then
    return ---@diagnostic disable-line: missing-return-value
  end
  local low, high = math.min(start_a + low_a, start_b + low_b), math.max(start_a + high_a, start_b + high_b)
  local first, second = windows.whole(a), windows.whole(b)
  first.offset, second.offset = start_a - low, start_b - low
  return first,
    second,
    { shape = { (high - low) // a:element_size() }, strides = { 1 }, offset = 0, dtype = first.dtype }
end

---@param a tenon.Tensor
---@param b tenon.Tensor
---@return boolean
function aliasing.may_overlap(a, b) return common_ground(a, b) ~= nil end

--- Gives `stale` the elements that it shares with `written`.
---@param level tenon.Level
---@param written tenon.Base
---@param stale tenon.Base
local function refresh(level, written, stale)
  local source, target, buffer = common_ground(written.external, stale.external)
  if not source then return end
  level.has_aliases = true
  local is_same_view = windows.same(source, target)
  local is_plain = not (written.box.is_batched or stale.box.is_batched or core.overlaps_itself(stale.external))
  if is_same_view and written.model.ndim == stale.model.ndim then
    stale.box = written.box
  elseif
    is_plain
    and source.dtype == target.dtype
    and (source.offset - target.offset) % written.external:element_size() == 0
  then
    local box = level:unwrap(require("tenon").zeros(buffer.shape, { dtype = buffer.dtype }))
    box = level:write_window(box, stale.box, buffer, target)
    stale.box = level:read_window(level:write_window(box, written.box, buffer, source), buffer, target)
  else
    errors.raise(
      "inside %s, cannot write to a tensor that overlaps another of its inputs; clone one of them",
      level.name
    )
  end
end

--- Call after a write to a tensor from outside.
---@param level tenon.Level
---@param written tenon.Base
function aliasing.spread(level, written)
  for _, other in ipairs(level.externals) do
    if other ~= written then refresh(level, written, other) end
  end
  level.has_writes = true
end

--- Call on first meeting a tensor from outside.
---@param level tenon.Level
---@param base tenon.Base
function aliasing.catch_up(level, base)
  for _, other in ipairs(level.has_writes and level.externals or {}) do
    if other.is_written then refresh(level, other, base) end
  end
end

return aliasing
