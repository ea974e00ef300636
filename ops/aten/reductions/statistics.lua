-- Variances, norms and counts.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local SHORTEST_ROW, LONGEST_ROW = 128, 2048

-- The root of a sum of squares, whose gradient at 0 is taken to be 0.
elementwise(prims, "length(Tensor squares) -> Tensor", "sqrt", {
  function(change, root) return change / aten.where(root:eq(0), math.huge, 2 * root) end,
  examples = samples.call(samples.positive, { 3 }),
})

local function squared_size(x) return x:is_complex() and x:real():square() + x:imag():square() or x * x end

--- A large, dense `x` as a matrix, if its size has a divisor that suits. Fusion never splits a row, so only then can a
--- sum over all of `x` take in the steps before it.
local function as_rows(x)
  local count = x:numel()
  if count < 4 * LONGEST_ROW or not x:is_contiguous() then return nil end
  for length = LONGEST_ROW, SHORTEST_ROW, -1 do
    if count % length == 0 then return x:view(count // length, length) end
  end
end

--- The sum of `term(x)` over `dims`, which it keeps.
local function sum_of(term, x, dims)
  local rows = #dims == x.ndim and as_rows(x)
  if not rows then return term(x):sum(dims, true) end
  return term(rows):sum(1, true):sum():view(support.map(dims, function() return 1 end))
end

local function finish(result, dtype, dims, keepdim)
  result = result:to(dtype)
  return keepdim and result or aten.squeeze.dims(result, dims)
end

local function check_inexact(dtype)
  check(support.is_inexact(dtype), "this needs a float or complex tensor, not %s; convert it with :float()", dtype)
end

prims:op(
  "sum_deviations(Tensor self, int[] dims, Tensor estimate, Tensor? rest, bool squares) -> Tensor",
  "sum_deviations",
  {
    composite = function(x, dims, estimate, rest, squares)
      local deviations = support.widen(x) - estimate
      if rest then deviations = deviations - rest end
      return prims.sum(squares and deviations * deviations or deviations, dims, deviations.dtype)
    end,
    examples = function()
      local x, estimate = samples.real(2, 3, 2), samples.real(1, 3, 1)
      return { { x, { 0, 2 }, estimate, estimate:cos(), true }, table.pack(x, { 0, 2 }, estimate, nil, false) }
    end,
  }
)

--- The sum of the squared deviations from the mean, and the mean. Neither way stores the deviations of real floats.
local function squares_and_mean(x, dims)
  if x:is_complex() or floats.are_fusable_rows(x, dims) then
    local deviations, mean = floats.centre(support.widen(x), dims)
    return squared_size(deviations):sum(dims, true), mean
  end
  local count = floats.count(x, dims)
  local estimate = prims.sum(x:detach(), dims, support.working_dtype(x.dtype)) / count
  local rest = prims.sum_deviations(x, dims, estimate, nil, false) / count
  return prims.sum_deviations(x, dims, estimate, rest, true), estimate + rest:nan_to_num()
end

--- The variance, or if `is_root` its root, and the mean, from sums that may overflow.
local function plain_spread(x, dims, freedom, is_root)
  local squares, mean = squares_and_mean(x, dims)
  return is_root and prims.length(squares / freedom) or squares / freedom, mean
end

local function scaled_spread(x, dims, freedom, is_root)
  x = support.widen(x)
  local scale = floats.scale_for(x, dims)
  local measure, mean = plain_spread(x * scale, dims, freedom, is_root)
  return is_root and measure / scale or measure / scale / scale, mean / scale
end

--- `x / length`, and 0 where the length is.
local function over_length(x, length) return x / aten.where(length:eq(0), math.huge, length) end

prims:op(
  "spread_backward(Tensor self, int[] dims, Tensor measure, Tensor mean, Tensor of_measure, Tensor of_mean, "
    .. "float freedom, bool is_root) -> Tensor",
  function(x, dims, measure, mean, of_measure, of_mean, freedom, is_root)
    local deviations, count = support.widen(x) - mean, floats.count(x, dims)
    local slopes = is_root and over_length(deviations, measure) or deviations * 2
    -- The mean was rounded, by more than the elements may differ.
    return (slopes - slopes:sum(dims, true) / count) * (of_measure / freedom) + of_mean / count
  end,
  {
    fuse = true,
    examples = function()
      local real = samples.real
      return { { real(2, 3), { 1 }, samples.positive(2, 1), real(2, 1), real(2, 1), real(2, 1), 2, true } }
    end,
    inplace = false,
  }
)

-- `repair_spread` and `repair_norm` take the results of plain sums, and redo those that overflowed or underflowed.
prims:op(
  "repair_spread(Tensor self, int[] dims, Tensor measure, Tensor mean, float freedom, bool is_root) -> (Tensor, Tensor)",
  "repair_spread",
  {
    composite = function(x, dims, _, _, ...) return scaled_spread(x, dims, ...) end,
    vjp = function(cotangents, results, x, dims, _, _, ...)
      return prims.spread_backward(x, dims, results[1], results[2], cotangents[1], cotangents[2], ...)
    end,
    examples = function()
      local x = samples.real(2, 3)
      local unknown = x:new_full({ 2, 1 }, 0 / 0)
      return { { x, { 1 }, unknown, unknown:clone(), 2, true }, { x, { 1 }, unknown, unknown:clone(), 3, false } }
    end,
  }
)

local function spread_and_mean(x, dims, ...)
  if x:is_complex() then return scaled_spread(x, dims, ...) end
  local measure, mean = plain_spread(x:detach(), dims, ...)
  return prims.repair_spread(x, dims, measure, mean, ...)
end

local function along(...) return samples.call(samples.real, { 2, 3, 2 }, ...) end

--- Defines the three overloads of a measure of spread, which is the variance or its root.
local function spread(name, is_root, with_mean, doc)
  local results = with_mean and " -> (Tensor, Tensor)" or " -> Tensor"
  local function corrected(x, dims, unbiased, keepdim)
    return aten[name].correction(x, dims, { correction = unbiased and 1 or 0, keepdim = keepdim })
  end
  -- This overload comes first so that `x:var(0)` reduces dim 0.
  aten:op(name .. ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)" .. results, corrected, {
    doc = doc,
    examples = along({ 0, 2 }, false),
    inplace = false,
    out = "out",
  })
  aten:op(
    name .. "(Tensor self, bool unbiased=True)" .. results,
    function(x, unbiased) return corrected(x, nil, unbiased, false) end,
    { examples = samples.unary_complex, inplace = false, out = "default_out" }
  )
  aten:op(
    name .. ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)" .. results,
    function(x, dims, correction, keepdim)
      check_inexact(x.dtype)
      check(correction == nil or type(correction) == "number", "the correction must be a real number")
      dims = support.reduced_dims(x, dims)
      local freedom = math.max(floats.count(x, dims) - (correction or 1) * 1.0, 0)
      local measure, mean = spread_and_mean(x, dims, freedom, is_root)
      measure = finish(measure, floats.real_dtype(x.dtype), dims, keepdim)
      if with_mean then return measure, finish(mean, x.dtype, dims, keepdim) end
      return measure
    end,
    { fuse = true, examples = along(1, { correction = 0.5, keepdim = true }), inplace = false }
  )
end

spread("var", false, false, "The variance of all elements, or over some dims. By default it divides by `n - 1`.")
spread("std", true, false, "The standard deviation: the square root of `var`.")
spread("var_mean", false, true, "`var` and `mean` together.")
spread("std_mean", true, true, "`std` and `mean` together.")

local function count_nonzero(x, dims) return x:bool():sum(dims) end

aten:op("count_nonzero(Tensor self, int? dim=None) -> Tensor", function(x, dim) return count_nonzero(x, { dim }) end, {
  fuse = true,
  doc = "How many elements are not 0, of all or over some dims.",
  examples = samples.call(samples.mask, { 2, 3 }, 1),
  inplace = false,
})
aten:op("count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor", count_nonzero, {
  fuse = true,
  examples = samples.call(samples.mask, { 2, 3, 2 }, { 0, 2 }),
  inplace = false,
})

--- `size ^ order`, with no gradient where the size is 0 and the slope may be infinite.
local function power_of_size(size, order)
  local is_zero = size:eq(0)
  return aten.where(is_zero, 0.0 ^ order, aten.where(is_zero, 1, size) ^ order)
end

local function plain_norm(x, dims, order)
  if order == 2 then return prims.length(sum_of(squared_size, x, dims)) end
  return power_of_size(power_of_size(x:abs(), order):sum(dims, true), 1 / order)
end

--- Divides by the element whose power is the largest, so that no order is too high.
local function scaled_norm(x, dims, order)
  if x:numel() == 0 then return plain_norm(x, dims, order) end
  local sizes = x:detach():abs()
  local unit = order > 0 and sizes:amax(dims, true) or sizes:amin(dims, true)
  unit = aten.where(unit:gt(0) & unit:lt(math.huge), unit, 1)
  return plain_norm(x / unit, dims, order) * unit
end

prims:op(
  "norm_backward(Tensor self, Tensor norm, Tensor cotangent, float order) -> Tensor",
  function(x, norm, cotangent, order)
    local shares = over_length(x, norm)
    if order == 2 then return shares * cotangent end
    return shares:sign() * aten.where(shares:eq(0), 1, shares:abs()) ^ (order - 1) * cotangent
  end,
  {
    fuse = true,
    examples = function() return { { samples.real(2, 3), samples.positive(2, 1), samples.real(2, 1), 1.5 } } end,
    inplace = false,
  }
)

prims:op("repair_norm(Tensor self, int[] dims, Tensor norm, float order) -> Tensor", "repair_norm", {
  composite = function(x, dims, _, order) return scaled_norm(support.widen(x), dims, order) end,
  vjp = function(cotangent, norm, x, _, _, order) return prims.norm_backward(x, norm, cotangent, order) end,
  examples = function()
    local x = samples.real(2, 3)
    return { { x, { 1 }, x:new_full({ 2, 1 }, 0 / 0), 2 }, { x, { 0 }, x:new_full({ 1, 3 }, 0 / 0), -1.5 } }
  end,
  inplace = false,
})

--- `x` may be a narrow float, which is then never stored widened.
local function norm(x, order, dims)
  local wide = support.widen(x)
  if order == 0 then return wide:ne(0):sum(dims, true) end
  if floats.count(x, dims) == 1 then return wide:abs() end
  if order == 1 then return sum_of(aten.abs, wide, dims) end
  if order == math.huge then return wide:abs():amax(dims, true) end
  if order == -math.huge then return wide:abs():amin(dims, true) end
  if x:is_complex() then return scaled_norm(x, dims, order) end
  return prims.repair_norm(x, dims, plain_norm(wide:detach(), dims, order), order)
end

aten:op(
  "linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
    .. "ScalarType? dtype=None) -> Tensor",
  function(x, order, dims, keepdim, dtype)
    dtype = dtype or x.dtype
    check_inexact(x.dtype)
    check(support.kind(dtype) == support.kind(x), "the norm of %s cannot be computed in %s", x.dtype, dtype)
    check(type(order) == "number", "ord must be a real number")
    dims = support.reduced_dims(x, dims)
    local is_defined = floats.count(x, dims) > 0 or order >= 0 and order < math.huge
    check(is_defined, "the norm of order %s needs at least one element, but the shape is %s", order, x.shape)
    return finish(norm(x:to(dtype), order, dims), floats.real_dtype(dtype), dims, keepdim)
  end,
  {
    fuse = true,
    doc = "`sum(abs(self) ^ ord) ^ (1 / ord)`, of all elements or over some dims. An `ord` of 0 counts non-zeros.",
    examples = function()
      local calls = support.map(
        { 2, 1, 0, math.huge, -1.5 },
        function(order) return { samples.real(2, 3), order, 1 } end
      )
      return support.concat(calls, { { samples.complex(3) } })
    end,
    inplace = false,
  }
)

aten:op("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor", function(x1, x2, dim, eps)
  check(eps >= 0, "eps cannot be negative, but is %s", eps)
  local dtype, a, b = floats.promote(x1, x2)
  floats.check(dtype)
  local shape = support.broadcast_shapes(a.shape, b.shape)
  local function direction(x)
    x = x:expand(shape)
    local length = norm(x, 2, support.reduced_dims(x, { dim }))
    return x / aten.where(length:eq(math.huge), 0 / 0, length:clamp_min(eps))
  end
  return (direction(a) * direction(b)):sum(dim):to(dtype)
end, {
  fuse = true,
  doc = "The cosine of the angle between vectors along a dim. A length below `eps` counts as `eps`.",
  examples = samples.binary,
  inplace = false,
})
