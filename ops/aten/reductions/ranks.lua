-- Statistics of order: the k-th element, the most frequent, and quantiles.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local lines = require("ops.lib.lines")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local function on_matrix(...) return samples.call(samples.real, { 3, 5 }, ...) end

--- Gives the body of an op that picks an element along a dim, from `find(x, dim, length)`, which gives its position.
local function picking(find)
  return function(x, dim, keepdim)
    dim = support.wrap_dim(dim, x.ndim)
    local length = x.shape[dim + 1] or 1
    check(length > 0, "dim %d of %s is empty, so there is no element to pick", dim, x.shape)
    local positions = find(x.ndim > 0 and x:detach() or x:detach():unsqueeze(0), dim, length)
    if x.ndim == 0 then return x, positions:squeeze(0) end
    local values = x:gather(dim, positions)
    if keepdim then return values, positions end
    return values:squeeze(dim), positions:squeeze(dim)
  end
end

local WITH_INDICES = " -> (Tensor values, Tensor indices)"

aten:op("kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False)" .. WITH_INDICES, function(given, k, ...)
  return picking(function(x, dim, length)
    check(k >= 1 and k <= length, "k must be from 1 to the size of the dim, %d, not %d", length, k)
    return prims.argsort(x, dim, false, k - 1, 1)
  end)(given, ...)
end, {
  doc = "The `k`th smallest element along a dim, counted from 1, and its position.",
  examples = on_matrix(2),
  out = "values",
})

local find_longest_run = tn.kernel(function(sorted, order, positions)
  for i in tn.parallel(#sorted) do
    for j in tn.parallel(sorted:size(2)) do
      local length, longest, last = 1, 1, 0
      for k = 1, sorted:size(1) - 1 do
        length = sorted:get(i, k, j) == sorted:get(i, k - 1, j) and length + 1 or 1
        if length > longest then
          longest, last = length, k
        end
      end
      positions:set(i, 0, j, order:get(i, last, j))
    end
  end
end)

aten:op(
  "mode(Tensor self, int dim=-1, bool keepdim=False)" .. WITH_INDICES,
  picking(function(x, dim)
    local sorted, order = x:sort(dim)
    local positions = order:new_empty(lines.resized(x, dim, 1))
    find_longest_run(lines.of(sorted, dim), lines.of(order, dim), lines.of(positions, dim))
    return positions
  end),
  {
    doc = "The most frequent element along a dim, or the smallest of several, and the last place where it occurs.",
    examples = function() return { { samples.integers(3, 2, 7) }, { samples.real(3, 2), 0, true } } end,
    out = "values",
  }
)

-- Each NaN becomes the smallest or the largest value, so many of each that the median stays in the middle.
local spread_missing = tn.kernel(function(x, keys)
  for i in tn.parallel(#x) do
    for j in tn.parallel(x:size(2)) do
      local length, present = x:size(1), 0
      for k = 0, length - 1 do
        if x:get(i, k, j) == x:get(i, k, j) then present = present + 1 end
      end
      local low = (length - 1) // 2 - (present - 1) // 2
      for k = 0, length - 1 do
        local value = x:get(i, k, j)
        if value ~= value then
          value, low = low > 0 and -math.huge or math.huge, low - 1
        end
        keys:set(i, k, j, value)
      end
    end
  end
end)

-- Where the median is infinite, the position that was found may be that of a NaN.
local avoid_missing = tn.kernel(function(x, keys, positions)
  for i in tn.parallel(#x) do
    for j in tn.parallel(x:size(2)) do
      local found = positions:get(i, 0, j)
      for k = 0, x:get(i, found, j) == keys:get(i, found, j) and -1 or x:size(1) - 1 do
        if x:get(i, k, j) == keys:get(i, found, j) then positions:set(i, 0, j, k) end
      end
    end
  end
end)

local median_of_present = picking(function(x, dim, length)
  if not x:is_floating_point() then return prims.argsort(x, dim, false, (length - 1) // 2, 1) end
  local keys = x:new_empty(x.shape, { dtype = support.working_dtype(x.dtype) })
  spread_missing(lines.of(x, dim), lines.of(keys, dim))
  local positions = prims.argsort(keys, dim, false, (length - 1) // 2, 1):contiguous()
  avoid_missing(lines.of(x, dim), lines.of(keys, dim), lines.of(positions, dim))
  return positions
end)

aten:op(
  "nanmedian(Tensor self) -> Tensor",
  function(x) return x:numel() == 0 and x:median() or (median_of_present(x:flatten(), 0, false)) end,
  {
    vjp = function(cotangent, middle, x)
      local is_middle = x:eq(middle) | (x:ne(x) & middle:ne(middle))
      return aten.where(is_middle, cotangent / is_middle:sum(), 0)
    end,
    doc = "The `median` of the elements that are not NaN.",
    examples = samples.unary,
    inplace = false,
  }
)
aten:op("nanmedian.dim(Tensor self, int dim, bool keepdim=False)" .. WITH_INDICES, median_of_present, {
  examples = on_matrix(1),
  out = "dim_values",
})

local find_ranks = tn.kernel(function(q, counts, ranks)
  for i in tn.parallel(#ranks) do
    for j = 0, #q - 1 do
      tn.check(q:get(j) >= 0 and q:get(j) <= 1, "q must be from 0 to 1, not %s", q:get(j))
      ranks:set(i, j, q:get(j) * math.max(counts:get(i) - 1, 0))
    end
  end
end)

local ROUNDINGS = { lower = "floor", higher = "ceil", nearest = "round" }

local function quantiles(x, q, dim, keepdim, interpolation, skips_nan)
  floats.check(x.dtype)
  check(x:numel() > 0, "an empty tensor has no quantiles")
  check(q.ndim <= 1 and not q:is_complex(), "q must be a real number or a vector, not %s of %s", q.shape, q.dtype)
  local is_known = ROUNDINGS[interpolation] or interpolation == "linear" or interpolation == "midpoint"
  check(is_known, "interpolation must be 'linear', 'lower', 'higher', 'midpoint' or 'nearest', not '%s'", interpolation)
  local dims = support.reduced_dims(x, { dim })
  local rows = support.widen(x):movedim(dims, support.range(-#dims, 0))
  local shape = support.sub(rows.shape, 1, x.ndim - #dims)
  local sorted = rows:reshape({ -1, floats.count(x, dims) }):sort()
  local ranks = sorted:new_empty(
    { #sorted, q:numel() },
    { dtype = sorted:size(1) > 1 << 24 and "float64" or sorted.dtype }
  )
  local counts = sorted:eq(sorted):sum(1)
  find_ranks(q:to(ranks.dtype):to(ranks.device):flatten(), counts, ranks)
  if not skips_nan then ranks = aten.where(counts:lt(sorted:size(1)):unsqueeze(1), sorted:size(1) - 1, ranks) end
  local function at(rounding) return sorted:gather(1, aten[rounding](ranks):long()) end
  local result = at(ROUNDINGS[interpolation] or "floor")
  if not ROUNDINGS[interpolation] then
    result = result:lerp(at("ceil"), interpolation == "linear" and ranks:frac():to(sorted.dtype) or 0.5)
  end
  for _, reduced in ipairs(keepdim and dims or {}) do
    table.insert(shape, reduced + 1, 1)
  end
  return result:t():reshape(support.concat(q.shape, shape)):to(x.dtype)
end

for name, doc in pairs({
  quantile = "The values below which the shares `q` of the elements lie, of all or along a dim. NaN if any element is.",
  nanquantile = "The `quantile` of the elements that are not NaN.",
}) do
  local rest = 'int? dim=None, bool keepdim=False, *, str interpolation="linear") -> Tensor'
  aten:op(
    name .. "(Tensor self, Tensor q, " .. rest,
    function(x, q, dim, keepdim, interpolation)
      return quantiles(x, q, dim, keepdim, interpolation, name == "nanquantile")
    end,
    {
      doc = doc,
      examples = function() return { { samples.real(3, 5), core.tensor({ 0.3, 0.9 }, "float64"), 1 } } end,
      inplace = false,
    }
  )
  aten:op(name .. ".scalar(Tensor self, float q, " .. rest, nil, {
    same_as = "default",
    examples = on_matrix(0.4),
    inplace = false,
  })
end
