-- Sums, products and extremes over dims.
local bundled = require("tenon.registry.bundled")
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

local function mean(x, dims, keepdim, dtype)
  dtype = dtype or x.dtype
  support.check(support.is_inexact(dtype), "the mean needs a float or complex dtype, not %s", dtype)
  local count = support.product(support.map(support.reduced_dims(x, dims), function(dim) return x:size(dim) end))
  return (reduce(prims.sum, x, dims, keepdim, support.working_dtype(dtype)) / count):to(dtype)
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
