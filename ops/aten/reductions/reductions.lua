-- Sums, products and extremes over dims.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

--- Defines a primitive that reduces `dims`, which count from 0, and keeps them with size 1.
local function reduction(name, primitive, options)
  function options.batch(_, x, dims, dtype)
    return prims[name](x, support.map(dims, function(dim) return dim + 1 end), dtype)
  end
  options.role, options.reduction = "reduction", name
  options.examples = samples.call(samples.real, { 2, 3, 2 }, { 0, 2 }, "float64")
  prims:op(name .. "(Tensor self, int[] dims, ScalarType dtype) -> Tensor", primitive, options)
end

reduction("sum", "reduce_sum", {
  vjp = function(cotangent, _, x) return cotangent:expand(x.shape) end,
  jvp = function(tangents, _, _, dims, dtype) return prims.sum(tangents[1], dims, dtype) end,
})

local function products_before(x, dim)
  return aten.cat({ x:slice(dim, 0, 1):ones_like(), x:slice(dim, 0, -1) }, dim):cumprod(dim)
end

reduction("prod", "reduce_product", {
  -- Each element gets the product of the others. Nothing is divided, so derivatives of every order are right at zeros.
  vjp = function(cotangent, _, x, dims, dtype)
    local gradient, factors = cotangent, support.conj(x:to(support.working_dtype(dtype)))
    for _, dim in ipairs(dims) do
      gradient = gradient * products_before(factors, dim) * products_before(factors:flip({ dim }), dim):flip({ dim })
      factors = prims.prod(factors, { dim }, factors.dtype)
    end
    return gradient
  end,
})

--- The elements that equal the extreme share its gradient evenly.
local function extreme_vjp(cotangent, extreme, x, dims)
  local is_extreme = x:eq(extreme) | x:ne(x)
  return aten.where(is_extreme, cotangent / prims.sum(is_extreme, dims, "int64"), 0)
end

reduction("amax", "reduce_max", { vjp = extreme_vjp })
reduction("amin", "reduce_min", { vjp = extreme_vjp })

local function reduce(primitive, x, dims, keepdim, dtype)
  dims = support.reduced_dims(x, dims)
  local result = primitive(x, dims, dtype)
  return keepdim and result or aten.squeeze.dims(result, dims)
end

--- Integers accumulate in 64 bits. With a dtype, the elements are converted first.
local function accumulate(primitive, x, dims, keepdim, dtype)
  if dtype and dtype ~= support.working_dtype(dtype) then x = x:to(dtype) end
  dtype = dtype or (support.is_inexact(x) or x.dtype == "uint64") and x.dtype or "int64"
  return reduce(primitive, x, dims, keepdim, dtype)
end

local function along(dims) return samples.call(samples.real, { 2, 3, 2 }, dims) end

aten:op(
  "sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
  function(x, dtype) return accumulate(prims.sum, x, nil, false, dtype) end,
  { doc = "The sum of all elements, or over some dims.", examples = samples.unary_complex }
)
aten:op(
  "sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
  function(...) return accumulate(prims.sum, ...) end,
  { examples = along({ 0, -1 }), out = "IntList_out" }
)

aten:op(
  "prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
  function(x, dtype) return accumulate(prims.prod, x, nil, false, dtype) end,
  { doc = "The product of all elements, or along a dim.", examples = samples.unary_complex }
)
aten:op(
  "prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
  function(x, dim, ...) return accumulate(prims.prod, x, { dim }, ...) end,
  { examples = along(1), out = "int_out" }
)

local function plain_mean(x, dims, dtype) return prims.sum(x, dims, dtype) / floats.count(x, dims) end

--- Where the sum overflows, a second one of smaller terms takes its place. Fusion computes both in one pass.
local function mean_of_two_sums(x, dims)
  local wide, count = support.widen(x), floats.count(x, dims)
  local scale = 2.0 ^ -math.ceil(math.log(count, 2) + 1)
  local estimate = plain_mean(wide, dims, wide.dtype)
  return aten.where(estimate:abs():lt(math.huge), estimate, prims.sum(wide * scale, dims, wide.dtype) / (count * scale))
end

-- Takes the plain mean, and redoes those whose sums overflowed.
prims:op("repair_mean(Tensor self, int[] dims, Tensor mean) -> Tensor", "repair_mean", {
  composite = mean_of_two_sums,
  examples = function()
    local x = samples.real(2, 3)
    return { { x, { 1 }, x:new_full({ 2, 1 }, 0 / 0) } }
  end,
  inplace = false,
})

local function repaired_mean(x, dims)
  return prims.repair_mean(x, dims, plain_mean(x, dims, support.working_dtype(x.dtype)))
end

prims:op("mean(Tensor self, int[] dims) -> Tensor", repaired_mean, {
  lower = function(x, dims) return (floats.are_fusable_rows(x, dims) and mean_of_two_sums or repaired_mean)(x, dims) end,
  vjp = function(cotangent, _, x, dims) return (cotangent / floats.count(x, dims)):expand(x.shape) end,
  jvp = function(tangents, _, _, dims) return prims.mean(tangents[1], dims) end,
  batch = function(_, x, dims)
    return prims.mean(x, support.map(dims, function(dim) return dim + 1 end))
  end,
  examples = along({ 0, 2 }),
  inplace = false,
})

-- Sums of the other real dtypes cannot overflow their working dtype.
local CAN_OVERFLOW = { bfloat16 = true, float32 = true, float64 = true }

local function mean(x, dims, keepdim, dtype)
  dtype = dtype or x.dtype
  support.check(support.is_inexact(dtype), "the mean needs a float or complex dtype, not %s", dtype)
  dims = support.reduced_dims(x, dims)
  local working = support.working_dtype(dtype)
  local can_overflow = CAN_OVERFLOW[x.dtype] and working == support.working_dtype(x.dtype) and floats.count(x, dims) > 1
  local result = can_overflow and prims.mean(x, dims) or plain_mean(x, dims, working)
  return (keepdim and result or aten.squeeze.dims(result, dims)):to(dtype)
end

aten:op(
  "mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
  function(x, dtype) return mean(x, nil, false, dtype) end,
  {
    doc = "The mean of all elements, or over some dims.",
    examples = samples.unary,
    out = "dtype_out",
  }
)
aten:op("mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor", mean, {
  examples = along({ 1 }),
  out = "out",
})

for name, extreme in pairs({ amax = "largest", amin = "smallest" }) do
  aten:op(
    name .. "(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
    function(x, dims, keepdim) return reduce(prims[name], x, dims, keepdim, x.dtype) end,
    { doc = "The " .. extreme .. " element over some dims, or over all.", examples = along({ 0, 1 }) }
  )
end
