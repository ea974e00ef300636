-- Extremes, sorting and searching. NaN counts as the largest value, and of equal ones the first comes first. The
-- primitives give only positions; values are gathered from those, which also gives them their gradients.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local function on_matrix(...) return samples.call(samples.real, { 3, 5 }, ...) end

--- Declares a primitive that gives positions along the dim that is its second argument.
local function positions_along(name, arguments, ...)
  prims:op(name .. "(Tensor self, int dim" .. arguments .. ") -> Tensor", name, {
    batch = function(_, x, dim, ...)
      if x.ndim == 1 then return prims[name](x:unsqueeze(1), 1, ...):squeeze(1) end
      return prims[name](x, dim < 0 and dim or dim + 1, ...)
    end,
    examples = on_matrix(1, ...),
    inplace = false,
  })
end

positions_along("argmax", "")
positions_along("argmin", "")
positions_along("argsort", ", bool descending, int first, int count", true, 1, 3)

local function length_along(x, dim) return x.shape[support.wrap_dim(dim, x.ndim) + 1] or 1 end

local function values_and_positions(x, dim, positions, keepdim)
  local values = x:gather(dim, positions)
  if keepdim then return values, positions end
  return values:squeeze(dim), positions:squeeze(dim)
end

local WITH_INDICES = " -> (Tensor values, Tensor indices)"

for name, extreme in pairs({ max = "largest", min = "smallest" }) do
  local find, reduce, pairwise = "arg" .. name, "a" .. name, name .. "imum"

  aten:op(find .. "(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", function(x, dim, keepdim)
    local positions = dim and prims[find](x, dim) or prims[find](x:flatten(), 0)
    if dim then return keepdim and positions or positions:squeeze(dim) end
    return positions:view(keepdim and support.map(x.shape, function() return 1 end) or {})
  end, {
    doc = "The position of the first " .. extreme .. " element along a dim, or in the flattened tensor.",
    examples = on_matrix(1),
    inplace = false,
  })

  aten:op(name .. "(Tensor self) -> Tensor", function(x) return aten[reduce](x) end, {
    doc = "The " .. extreme .. " element: of all, along a dim with its position, or of each pair with `other`.",
    examples = samples.unary,
    out = "unary_out",
    inplace = false,
  })
  aten:op(
    name .. ".dim(Tensor self, int dim, bool keepdim=False)" .. WITH_INDICES,
    function(x, dim, keepdim) return values_and_positions(x, dim, prims[find](x, dim), keepdim) end,
    { examples = on_matrix(0), out = "dim_" .. name }
  )
  aten:op(name .. ".other(Tensor self, Tensor other) -> Tensor", function(...) return aten[pairwise](...) end, {
    examples = samples.binary,
    out = "out",
  })
end

local function argsort(x, dim, descending) return prims.argsort(x, dim, descending, 0, length_along(x, dim)) end
local function sort(x, dim, descending) return values_and_positions(x, dim, argsort(x, dim, descending), true) end

aten:op("sort(Tensor self, int dim=-1, bool descending=False)" .. WITH_INDICES, sort, {
  doc = "The elements in order along a dim, and where each came from. The sort is always stable.",
  examples = on_matrix(0, true),
  out = "values",
})
aten:op(
  "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)" .. WITH_INDICES,
  function(x, _, ...) return sort(x, ...) end,
  { examples = on_matrix({ stable = true }), out = "values_stable" }
)

aten:op("argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor", argsort, {
  doc = "The indices that `sort` gives.",
  examples = on_matrix(),
  inplace = false,
})
aten:op(
  "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor",
  function(x, _, ...) return argsort(x, ...) end,
  { examples = on_matrix({ stable = true }), inplace = false }
)

aten:op(
  "topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)" .. WITH_INDICES,
  function(x, k, dim, largest)
    local length = length_along(x, dim)
    check(k >= 0 and k <= length, "k must be from 0 to the size of the dim, %d, not %d", length, k)
    return values_and_positions(x, dim, prims.argsort(x, dim, largest, 0, x.ndim > 0 and k or 1), true)
  end,
  {
    doc = "The `k` largest or smallest elements along a dim, in order, and their positions.",
    examples = on_matrix(2),
    out = "values",
  }
)

local function median(x, dim, keepdim)
  local length = length_along(x, dim)
  check(length > 0, "dim %d of %s is empty, so it has no median", dim, x.shape)
  local positions = prims.argsort(x, dim, false, (length - 1) // 2, 1)
  if support.kind(x) == "float" then
    local largest, first_largest = x:max(dim, true)
    positions = aten.where(largest:ne(largest), first_largest, positions)
  end
  return values_and_positions(x, dim, positions, keepdim)
end

aten:op("median(Tensor self) -> Tensor", function(x)
  if x:numel() == 0 and support.kind(x) == "float" then return x:new_full({}, 0 / 0) end
  return (median(x:flatten(), 0, false))
end, {
  vjp = function(cotangent, middle, x)
    local is_middle = x:eq(middle) | x:ne(x)
    return aten.where(is_middle, cotangent / is_middle:sum(), 0)
  end,
  doc = "The middle element, or the lower of two: of all, or along a dim with its position. NaN if any is.",
  examples = samples.unary,
  inplace = false,
})
aten:op("median.dim(Tensor self, int dim, bool keepdim=False)" .. WITH_INDICES, median, {
  examples = on_matrix(1),
  out = "dim_values",
})

local function sorted_samples(...) return (samples.real(...):sort()) end

prims:op("search(Tensor sorted, Tensor values, bool right) -> Tensor", "search", {
  batch = function(batched, sorted, values, right)
    if batched[1] then return prims.search(sorted, support.with_batch(values, batched[2], #sorted), right) end
    local dim = sorted.ndim - 1
    return prims.search(sorted, values:movedim(0, dim), right):movedim(dim, 0)
  end,
  examples = function() return { { sorted_samples(2, 5), samples.real(2, 3), true } } end,
  inplace = false,
})

local function searchsorted(sorted, values, out_int32, right, side, sorter)
  check(side == nil or side == "left" or side == "right", "side must be 'left' or 'right', not '%s'", side)
  check(not (right and side == "left"), "side is 'left', but right is true; give only one")
  local fits = sorted.ndim == 1 or sorted.ndim == values.ndim
  check(fits, "the sequences %s must be a vector, or have as many dims as the values %s", sorted.shape, values.shape)
  if sorter then
    check(
      support.same_sizes(sorter.shape, sorted.shape),
      "the sorter must have the shape %s, not %s",
      sorted.shape,
      sorter.shape
    )
    sorted = sorted:gather(-1, sorter)
  end
  local dtype = core.result_type(sorted, values)
  -- Integers compare by their true values, which the dtype of the sequence may not hold.
  if support.kind(dtype) == "integer" then
    dtype = dtype == "uint64" and dtype or core.promote_types(dtype, values.dtype)
  end
  return prims.search(sorted:to(dtype), values:to(dtype), right or side == "right"):to(out_int32 and "int32" or "int64")
end

local SEARCH_OPTIONS = "*, bool out_int32=False, bool right=False, str? side=None, Tensor? sorter=None) -> Tensor"

aten:op("searchsorted.Tensor(Tensor sorted_sequence, Tensor self, " .. SEARCH_OPTIONS, searchsorted, {
  doc = "Where each value would go in a sorted sequence: before equal elements, or with `right` after them.",
  examples = function() return { { sorted_samples(5), samples.real(2, 3) } } end,
  inplace = false,
})
aten:op("searchsorted.Scalar(Tensor sorted_sequence, Scalar self, " .. SEARCH_OPTIONS, nil, {
  same_as = "Tensor",
  examples = samples.call(sorted_samples, { 5 }, 0.25, { right = true }),
  inplace = false,
})
