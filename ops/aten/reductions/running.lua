-- Running extremes and running sums of exponentials, and reductions of segments.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local lines = require("ops.lib.lines")
local samples = require("ops.lib.samples")
local scalars = require("ops.lib.special.scalars")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten = bundled.aten
local check = support.check

--- Most elements fall short of the extreme so far, which takes one comparison to see. NaN beats all.
local function tracking(falls_short)
  return tn.kernel(function(x, values, indices)
    for i in tn.parallel(#x) do
      for j in tn.parallel(x:size(2)) do
        local best, place = x:get(i, 0, j), 0
        for k = 0, x:size(1) - 1 do
          local value = x:get(i, k, j)
          if not falls_short(value, best) and (best == best or value ~= value) then
            best, place = value, k
          end
          values:set(i, k, j, best)
          indices:set(i, k, j, place)
        end
      end
    end
  end)
end

local TRACKERS = {
  largest = tracking(function(value, best) return value < best end),
  smallest = tracking(function(value, best) return value > best end),
}

for name, extreme in pairs({ cummax = "largest", cummin = "smallest" }) do
  aten:op(name .. "(Tensor self, int dim) -> (Tensor values, Tensor indices)", function(given, dim)
    check(not given:is_complex(), "complex numbers have no order")
    dim = support.wrap_dim(dim, given.ndim)
    -- Lua's comparisons take neither booleans nor integers above 2^63.
    local x = given.dtype == "bool" and given:byte() or given
    if x.dtype == "uint64" then x = x:view("int64") ~ math.mininteger end
    local values, indices = x:new_empty(x.shape), x:new_empty(x.shape, { dtype = "int64" })
    if x:numel() > 0 then TRACKERS[extreme](lines.of(x, dim), lines.of(values, dim), lines.of(indices, dim)) end
    return x.dtype == given.dtype and values or given:gather(dim, indices), indices
  end, {
    doc = ("The %s element so far along a dim, and the last place where it occurs."):format(extreme),
    examples = samples.call(samples.real, { 2, 4, 2 }, 1),
  })
end

-- The sum so far is `exp(largest) * (1 + rest)`.
local sum_exponentials = tn.kernel(function(x, y)
  for i in tn.parallel(#x) do
    for j in tn.parallel(x:size(2)) do
      local largest, rest = -math.huge, 0.0
      for k = 0, x:size(1) - 1 do
        local value = x:get(i, k, j)
        if value > largest then
          largest, rest = value, (1 + rest) * math.exp(largest - value)
        elseif value ~= largest or math.abs(value) < math.huge then
          rest = rest + math.exp(value - largest)
        end
        y:set(i, k, j, largest + (rest < 1 and scalars.log1p(rest) or math.log(1 + rest)))
      end
    end
  end
end)

aten:op("logcumsumexp(Tensor self, int dim) -> Tensor", function(x, dim)
  floats.check(x.dtype)
  dim = support.wrap_dim(dim, x.ndim)
  local result = x:new_empty(x.shape)
  if x:numel() > 0 then sum_exponentials(lines.of(x, dim), lines.of(result, dim)) end
  return result
end, {
  doc = "The running `logsumexp` along a dim.",
  examples = samples.call(samples.real, { 2, 4, 2 }, 1),
})

local function folding(combine)
  return tn.kernel(function(x, offsets, y, start, is_mean, empty, must_cover)
    for i in tn.parallel(#x) do
      local length, total = x:size(1), offsets:get(i, -1)
      tn.check(total == length or not must_cover, "the lengths add up to %d, but the axis has %d", total, length)
      for segment in tn.parallel(y:size(1)) do
        local first, stop = offsets:get(i, segment), offsets:get(i, segment + 1)
        tn.check(
          first >= 0 and first <= stop and stop <= length,
          "no segment of %d runs from %d to %d",
          length,
          first,
          stop
        )
        for j = 0, x:size(2) - 1 do
          local result = start
          for k = first, stop - 1 do
            result = combine(result, x:get(i, k, j))
          end
          y:set(i, segment, j, first == stop and empty or is_mean and result / (stop - first) or result)
        end
      end
    end
  end)
end

local add = folding(function(a, b) return a + b end)

local SEGMENT_REDUCTIONS = {
  sum = { start = 0.0, kernel = add },
  mean = { start = 0.0, kernel = add },
  prod = { start = 1.0, kernel = folding(function(a, b) return a * b end) },
  max = { start = -math.huge, kernel = folding(function(a, b) return (b > a or b ~= b) and b or a end) },
  min = { start = math.huge, kernel = folding(function(a, b) return (b < a or b ~= b) and b or a end) },
}

aten:op(
  "segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, Tensor? offsets=None, "
    .. "int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor",
  function(x, reduce, lengths, indices, offsets, axis, is_unsafe, initial)
    floats.check(x.dtype)
    local reduction = SEGMENT_REDUCTIONS[reduce]
    check(reduction, "reduce must be 'sum', 'mean', 'prod', 'max' or 'min', not '%s'", reduce)
    check(not indices and (lengths or offsets), "give lengths or offsets; for indices, use index_reduce")
    check(initial == nil or type(initial) == "number", "initial must be a real number")
    axis = support.wrap_dim(axis, x.ndim)
    local bounds, leading = offsets or lengths, support.sub(x.shape, 1, axis)
    local fits = x.ndim > 0
      and bounds.ndim == axis + 1
      and support.same_sizes(support.sub(bounds.shape, 1, axis), leading)
    check(fits, "segments of %s do not fit dim %d of %s", bounds.shape, axis, x.shape)
    check(support.kind(bounds) == "integer", "lengths and offsets must be integers, not %s", bounds.dtype)
    bounds = offsets and offsets:long() or lengths:long():cumsum(-1):constant_pad_nd({ 1, 0 })
    check(bounds:size(-1) > 0, "there must be at least one offset")
    local result = x:new_empty(lines.resized(x, axis, bounds:size(-1) - 1))
    if result:numel() == 0 then return result end
    local start, is_mean = (initial or reduction.start) + 0.0, reduce == "mean"
    reduction.kernel(
      lines.of(x, axis),
      bounds:reshape({ -1, bounds:size(-1) }),
      lines.of(result, axis),
      start,
      is_mean,
      is_mean and not initial and 0 / 0 or start,
      not (offsets or is_unsafe)
    )
    return result
  end,
  {
    doc = 'The "sum", "mean", "prod", "max" or "min" of consecutive segments of an axis, given by `lengths` or `offsets`.',
    examples = function()
      return {
        { samples.real(5, 2), "max", { lengths = core.tensor({ 2, 3 }, "int64") } },
        { samples.real(1, 4), "mean", { offsets = core.tensor({ { 0, 1, 1, 4 } }, "int64"), axis = 1, initial = 1 } },
      }
    end,
    inplace = false,
  }
)

local fold_bits = tn.kernel(function(rows, hashes)
  for i in tn.parallel(#rows) do
    local hash = 0
    for j = 0, rows:size(1) - 1 do
      hash = hash ~ rows:get(i, j)
    end
    hashes:set(i, hash)
  end
end)

aten:op(
  "hash_tensor(Tensor self, int[1] dim=[], *, bool keepdim=False, int mode=0) -> Tensor",
  function(x, dims, keepdim, mode)
    check(mode == 0, "mode must be 0 (exclusive or), not %d", mode)
    check(not x:is_complex(), "this operation is not defined for %s", x.dtype)
    dims = support.reduced_dims(x, dims)
    local bits = x:is_floating_point() and x:detach():double():view("int64") or x:long()
    local moved = bits:movedim(dims, support.range(-#dims, 0))
    local hashes = bits:new_empty(support.sub(moved.shape, 1, x.ndim - #dims))
    fold_bits(moved:reshape({ hashes:numel(), floats.count(x, dims) }), hashes:flatten())
    table.sort(dims)
    for _, dim in ipairs(keepdim and dims or {}) do
      hashes = hashes:unsqueeze(dim)
    end
    return hashes:view("uint64")
  end,
  {
    doc = "The exclusive or of the elements' bits as 64-bit floats or integers, of all or over some dims.",
    examples = samples.call(samples.real, { 2, 3 }, 1),
    inplace = false,
  }
)
