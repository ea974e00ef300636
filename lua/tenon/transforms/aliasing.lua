-- Tensors that come into a transform may share memory, and a write to one must then show in the others.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local strided = require("tenon.tensor.strided")
local views = require("tenon.transforms.views")

local aten = namespaces.table("aten")

local aliasing = {}

--- Gives the memory that a tensor lies in, and where: an address, or else an offset into a base of an outer transform.
---@param tensor tenon.Tensor
---@return any memory
---@return integer start
function aliasing.whereabouts(tensor)
  local trace = core.trace_of(tensor)
  if not trace then
    if tensor.device == "meta" then return tensor, 0 end
    return "host", (select(4, core.locate(tensor)))
  end
  local offset, external = trace.view and trace.view.offset or 0, trace.base.external
  if not (external and strided.same(strided.whole(external), strided.whole(trace.base.abstract))) then
    return trace.base, offset
  end
  local memory, start = aliasing.whereabouts(external)
  return memory, start + offset
end

--- If the two may share memory, gives both as strided views of a flat buffer that covers them, and that buffer.
---@param a tenon.Tensor
---@param b tenon.Tensor
---@return tenon.StridedView? first
---@return tenon.StridedView second
---@return tenon.StridedView buffer
function aliasing.common_ground(a, b)
  local memory_a, start_a = aliasing.whereabouts(a)
  local memory_b, start_b = aliasing.whereabouts(b)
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
  local first, second = strided.whole(a), strided.whole(b)
  first.offset, second.offset = start_a - low, start_b - low
  return first,
    second,
    { shape = { (high - low) // a:element_size() }, strides = { 1 }, offset = 0, dtype = first.dtype }
end

---@param a tenon.Tensor
---@param b tenon.Tensor
---@return boolean
function aliasing.may_overlap(a, b) return aliasing.common_ground(a, b) ~= nil end

--- Whether two tensors may share memory though `may_overlap` cannot see it, as examples of two overlapping batches do.
---@param a tenon.Tensor
---@param b tenon.Tensor
---@return boolean
function aliasing.may_overlap_unseen(a, b)
  local first, second = aliasing.whereabouts(a), aliasing.whereabouts(b)
  local outer_a, outer_b = type(first) == "table" and first.external, type(second) == "table" and second.external
  if rawequal(first, second) or not (outer_a or outer_b) then return false end
  return aliasing.may_overlap(outer_a or a, outer_b or b) or aliasing.may_overlap_unseen(outer_a or a, outer_b or b)
end

--- Gives `stale` the elements that it shares with `written`.
---@param interpreter tenon.TracingInterpreter
---@param written tenon.Base
---@param stale tenon.Base
local function refresh(interpreter, written, stale)
  local source, target, buffer = aliasing.common_ground(written.external, stale.external)
  if not source then return end
  interpreter.has_aliases, written.owned, stale.owned = true, nil, nil
  local is_same_view = strided.same(source, target)
  local is_plain = not (written.traced.is_batched or stale.traced.is_batched or core.overlaps_itself(stale.external))
  if is_same_view and written.abstract.ndim == stale.abstract.ndim then
    stale.traced = written.traced
  elseif
    is_plain
    and source.dtype == target.dtype
    and (source.offset - target.offset) % written.external:element_size() == 0
  then
    local traced =
      interpreter:unwrap(aten.zeros(buffer.shape, { dtype = buffer.dtype, device = stale.external.device }))
    traced = views.write(interpreter, traced, stale.traced, buffer, target)
    traced = views.write(interpreter, traced, written.traced, buffer, source)
    stale.traced = views.read(interpreter, traced, buffer, target)
  else
    errors.raise(
      "inside %s, cannot write to a tensor that overlaps another of its inputs; clone one of them",
      interpreter.name
    )
  end
end

---@alias tenon.Cluster { low: integer, high: integer, bases: tenon.Base[] } Tensors whose spans of memory overlap.

--- Adds a base to the interpreter's index of memory, which keeps a write from visiting every other tensor.
---@param clusters_in table<any, tenon.Cluster[]> For each memory, its clusters in order.
---@param base tenon.Base
local function index(clusters_in, base)
  local memory, start = aliasing.whereabouts(base.external)
  local _, low, high = core.locate(base.external)
  local cluster, clusters = { low = start + low, high = start + high, bases = { base } }, clusters_in[memory] or {}
  clusters_in[memory], base.cluster = clusters, cluster
  local first, last = 1, #clusters + 1
  while first < last do
    local middle = (first + last) // 2
    if clusters[middle].high <= cluster.low then
      first = middle + 1
    else
      last = middle
    end
  end
  while clusters[first] and clusters[first].low < cluster.high do
    local merged = table.remove(clusters, first)
    merged.low, merged.high = math.min(merged.low, cluster.low), math.max(merged.high, cluster.high)
    for _, member in ipairs(cluster.bases) do
      merged.bases[#merged.bases + 1], member.cluster = member, merged
    end
    cluster = merged
  end
  table.insert(clusters, first, cluster)
end

--- Call after a write to a tensor from outside.
---@param interpreter tenon.TracingInterpreter
---@param written tenon.Base
function aliasing.propagate_write(interpreter, written)
  if not interpreter.clusters_in then
    interpreter.clusters_in = {}
    for _, base in ipairs(interpreter.externals) do
      index(interpreter.clusters_in, base)
    end
  end
  for _, other in ipairs(written.cluster.bases) do
    if other ~= written then refresh(interpreter, written, other) end
  end
end

--- Call on first meeting a tensor from outside.
---@param interpreter tenon.TracingInterpreter
---@param base tenon.Base
function aliasing.catch_up(interpreter, base)
  if not interpreter.clusters_in then return end
  index(interpreter.clusters_in, base)
  for _, other in ipairs(base.cluster.bases) do
    if other.is_written then refresh(interpreter, other, base) end
  end
end

return aliasing
