-- Between values and how often they occur: histograms, one-hot rows, repetition and distinct values.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local selection = require("ops.lib.selection")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, concat, sub = support.check, support.concat, support.sub

local LARGEST_SIZE = core.limits.extent

local function small_integers(...) return samples.integers(3, ...) end

--- The length of the shortest table that the indices fit. They may not be negative.
local function extent_of(indices, name)
  if indices:numel() == 0 then return 0 end
  -- Without its sign a negative index is the largest, so one pass finds either.
  local extremes = indices.dtype == "int64" and indices:view("uint64"):amax():view("int64")
    or aten.stack({ indices:amin(), indices:amax() })
  return prims.within(extremes, 0, LARGEST_SIZE, name):amax():item() + 1
end

aten:op("one_hot(Tensor self, int num_classes=-1) -> Tensor", function(x, count)
  check(count >= -1, "num_classes must be a count, or -1 to infer it, not %d", count)
  check(count ~= -1 or x:numel() > 0, "an empty tensor does not tell the number of classes; give num_classes")
  if count == -1 then count = extent_of(x, "a class") end
  local classes = prims.within(x, 0, count - 1, "a class")
  return classes:new_zeros(concat(x.shape, count)):scatter_(-1, classes:unsqueeze(-1), 1)
end, {
  doc = "For each class, a row of int64 zeros with a 1 at that position. Recording it needs `num_classes`.",
  examples = samples.call(small_integers, { 2, 3 }, 4),
  inplace = false,
})

aten:op("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", function(x, weights, least)
  check(x.ndim == 1, "the tensor must be a vector, not %s", x.shape)
  check(least >= 0, "minlength cannot be negative, but is %d", least)
  check(support.kind(x) == "integer", "the values to count must be integers, not %s", x.dtype)
  local bins = x:long()
  local counts = bins:new_zeros({ math.max(extent_of(bins, "a value to count"), least) })
  if not weights then return counts:scatter_add_(0, bins, 1) end
  check(
    support.same_sizes(weights.shape, x.shape),
    "the weights must have the shape %s, not %s",
    x.shape,
    weights.shape
  )
  if #x == 0 then return counts end -- int64, as in PyTorch
  return counts
    :double()
    :scatter_add_(0, bins, weights:double())
    :to(weights.dtype == "float32" and "float32" or "float64")
end, {
  doc = "How often each integer from 0 occurs, or the sum of the `weights` where it does.",
  examples = function() return { { small_integers(6) }, { small_integers(6), samples.real(6), 5 } } end,
  value_dependent = true,
  inplace = false,
})

prims:op("repeat_positions(Tensor repeats, int total) -> Tensor", "repeat_positions", {
  batch = function(_, repeats, total)
    local count, length = #repeats, repeats:size(1)
    local sums = prims.within(repeats:sum(1, true), total, total, "the sum of the repeats")
    local starts = aten.arange(count, { device = repeats.device }):unsqueeze(1) * length + (sums - total)
    return prims.repeat_positions(repeats:flatten(), count * total):view({ count, total }) - starts
  end,
  examples = function() return { { core.tensor({ 2, 0, 3 }, "int64"), 5 } } end,
  inplace = false,
})

local function repeat_positions(repeats, total)
  check(repeats.ndim == 1, "the repeats must be a vector, not %s", repeats.shape)
  repeats = prims.within(repeats, 0, math.maxinteger // (#repeats + 1), "a number of repeats")
  return prims.repeat_positions(repeats, total or repeats:sum():item())
end

local function flat_unless(x, dim)
  if not dim then return x:flatten(), 0 end
  check(x.ndim > 0, "a 0-d tensor has no dim to repeat along; leave `dim` out")
  return x, support.wrap_dim(dim, x.ndim)
end

local OUTPUT_SIZE = "*, SymInt? output_size=None) -> Tensor"

aten:op(
  "repeat_interleave.Tensor(Tensor repeats, " .. OUTPUT_SIZE,
  function(repeats, total) return repeat_positions(repeats, total):to(repeats.dtype == "int32" and "int32" or "int64") end,
  {
    doc = "Repeats each slice along `dim`, or each position, in place. Recording tensor repeats needs `output_size`.",
    examples = samples.call(small_integers, { 5 }),
    value_dependent = true,
    inplace = false,
  }
)

aten:op(
  "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, " .. OUTPUT_SIZE,
  function(x, repeats, dim, total)
    x, dim = flat_unless(x, dim)
    local size = x:size(dim)
    local fits = repeats.ndim <= 1 and (repeats:numel() == 1 or repeats:numel() == size)
    check(fits, "there must be 1 or %d repeats in a vector, not %s", size, repeats.shape)
    return selection.read(x, selection.slices(x, dim, repeat_positions(repeats:expand({ size }), total)))
  end,
  {
    examples = function() return { { samples.real(2, 4), small_integers(4), 1 } } end,
    value_dependent = true,
    inplace = false,
  }
)

aten:op(
  "repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, " .. OUTPUT_SIZE,
  function(x, repeats, dim, total)
    check(repeats >= 0, "a number of repeats must be at least 0, not %d", repeats)
    x, dim = flat_unless(x, dim)
    local shape = x.shape
    local copies = x:unsqueeze(dim + 1):expand(concat(sub(shape, 1, dim + 1), repeats, sub(shape, dim + 2)))
    local size = shape[dim + 1] * repeats
    check(not total or total == size, "output_size must be %d, not %s", size, total)
    return copies:flatten(dim, dim + 1)
  end,
  { examples = samples.call(samples.real, { 2, 3 }, 2, 1), inplace = false }
)

--- Sorts a vector. Gives the order, and for each sorted element whether it differs from the one before.
local function sort_into_runs(x)
  local sorted, order = x:sort()
  local differs = sorted:slice(0, 1):ne(sorted:slice(0, 0, -1))
  return order, aten.cat({ differs:new_ones({ math.min(#x, 1) }), differs })
end

--- For each element, the number of distinct values below it.
local function ranks_from(order, starts_run) return order:empty_like():scatter_(0, order, starts_run:cumsum(0) - 1) end

local function ranks(x) return ranks_from(sort_into_runs(x:flatten())):view(x.shape) end

--- Gives where each distinct value of a vector first occurs, in ascending order, then the inverse and the counts.
local function distinct(x, with_inverse, with_counts)
  local order, starts_run = sort_into_runs(x)
  local starts = starts_run:nonzero():flatten()
  local counts = with_counts and aten.cat({ starts, starts:new_full({ 1 }, #x) }):slice(0, 1) - starts
  local inverse = with_inverse and ranks_from(order, starts_run)
  return order:gather(0, starts), inverse or order:new_empty({ 0 }), counts or order:new_empty({ 0 })
end

local function unique(x, _, with_inverse, with_counts)
  local flat = x:flatten()
  local positions, inverse, counts = distinct(flat, with_inverse, with_counts)
  return flat:gather(0, positions), with_inverse and inverse:view(x.shape) or inverse, counts
end

--- An integer for each row of a matrix, ordered as the rows are by their first difference. Each round merges the ranks
--- of neighbouring columns, so all of them together cost twice the first.
local function row_keys(rows)
  local keys = rows:size(1) > 0 and rows or rows:new_zeros({ #rows, 1 })
  check(keys:numel() < 1 << 31, "%d elements are too many; the limit is 2^31", keys:numel())
  while keys:size(1) > 1 do
    keys = ranks(keys)
    if keys:size(1) % 2 == 1 then keys = aten.cat({ keys, keys:new_zeros({ #keys, 1 }) }, 1) end
    keys = keys:slice(1, 0, nil, 2) * keys:numel() + keys:slice(1, 1, nil, 2)
  end
  return keys:flatten()
end

local function unique_slices(x, dim, with_inverse, with_counts)
  check(x.ndim > 0, "a 0-d tensor has no slices; leave `dim` out")
  local rows = x:movedim(dim, 0):unsqueeze(-1):flatten(1)
  local positions, inverse, counts = distinct(row_keys(rows), with_inverse, with_counts)
  return x:index_select(dim, positions), inverse, counts
end

local UNIQUE_OPTIONS = "bool sorted=True, bool return_inverse=False, bool return_counts=False"
local UNIQUE_RESULTS = ") -> (Tensor, Tensor, Tensor)"

aten:op(
  "unique(Tensor self, " .. UNIQUE_OPTIONS .. ", int? dim=None" .. UNIQUE_RESULTS,
  function(x, _, with_inverse, with_counts, dim)
    if dim then return unique_slices(x, dim, with_inverse, with_counts) end
    return unique(x, true, with_inverse, with_counts)
  end,
  {
    doc = "The distinct values or slices, sorted; where each of `self` went; their counts. Those not asked for are empty.",
    examples = samples.call(small_integers, { 2, 4 }, true, true, true),
    value_dependent = true,
  }
)

aten:op("_unique2(Tensor self, " .. UNIQUE_OPTIONS .. UNIQUE_RESULTS, unique, {
  doc = "`unique` without a dim.",
  examples = samples.call(small_integers, { 6 }, true, true, true),
  value_dependent = true,
})

aten:op(
  "unique_dim(Tensor self, int dim, " .. UNIQUE_OPTIONS .. UNIQUE_RESULTS,
  function(x, dim) return unique_slices(x, dim, true, true) end,
  {
    doc = "`unique` along a dim. As in PyTorch on the CPU, it always gives the inverse and the counts.",
    examples = samples.call(small_integers, { 6, 3 }, 0),
    value_dependent = true,
  }
)
