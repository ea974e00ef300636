-- Softmax and its logarithm. The largest element is taken out first, so that no exponential overflows.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local function below_largest(x, dim)
  support.wrap_dim(dim, x.ndim)
  x = floats.widen(x)
  return x:numel() == 0 and x or x - x:amax(dim, true)
end

--- `log(sum(exp(scores)))` where the largest score is 0. Its 1 is kept out of the sum, which would lose the small terms.
local function log_total(scores, dims)
  local weights = scores:exp()
  if weights:is_complex() then return weights:sum(dims, true):log() end
  local ones = weights:detach():clamp_max(1):floor()
  return ((weights - ones):sum(dims, true) + (ones:sum(dims, true) - 1)):log1p()
end

local function along_each_dim(...)
  local rest = { ... }
  return function()
    return { { samples.real(2, 3), -1, table.unpack(rest) }, { samples.real(2, 3, 2), 1, table.unpack(rest) } }
  end
end

local function backward_examples() return { { samples.real(2, 3), samples.real(2, 3), -1, "float64" } } end

aten:op("_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", function(x, dim, half_to_float)
  local weights = below_largest(x, dim):exp()
  return (weights * weights:sum(dim, true):reciprocal()):to(half_to_float and weights.dtype or x.dtype)
end, {
  vjp = function(cotangent, result, x, dim) return aten._softmax_backward_data(cotangent, result, dim, x.dtype) end,
  jvp = function(tangents, result, _, dim) return aten._softmax_backward_data(tangents[1], result, dim, result.dtype) end,
  fuse = true,
  doc = "`softmax`, whose result for 16-bit floats stays in float32 if `half_to_float`.",
  examples = along_each_dim(false),
})

aten:op("_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", function(x, dim, half_to_float)
  local scores = below_largest(x, dim)
  return (scores - log_total(scores, dim)):to(half_to_float and scores.dtype or x.dtype)
end, {
  vjp = function(cotangent, result, x, dim) return aten._log_softmax_backward_data(cotangent, result, dim, x.dtype) end,
  jvp = function(tangents, result, _, dim) return tangents[1] - (tangents[1] * result:exp()):sum(dim, true) end,
  fuse = true,
  doc = "`log_softmax`, whose result for 16-bit floats stays in float32 if `half_to_float`.",
  examples = along_each_dim(false),
})

local BACKWARD = "_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor"

aten:op("_softmax" .. BACKWARD, function(cotangent, result, dim, dtype)
  cotangent, result = floats.widen(cotangent), floats.widen(result)
  return (result * (cotangent - (cotangent * result):sum(dim, true))):to(dtype)
end, { fuse = true, doc = "The gradient of `softmax`, from its result.", examples = backward_examples })

aten:op("_log_softmax" .. BACKWARD, function(cotangent, result, dim, dtype)
  cotangent, result = floats.widen(cotangent), floats.widen(result)
  local total = cotangent:sum(dim, true)
  -- A chance near 1 has lost the digits that its complement needs, which a short series for expm1 has.
  local is_near_one = result:abs():lt(result.dtype == "float64" and 2 ^ -17 or 2 ^ -8)
  local near = aten.where(is_near_one, result, 0)
  local excess = aten.where(is_near_one, near * (1 + near * (1 / 2 + near * (1 / 6))), result:exp())
  return (aten.where(is_near_one, cotangent - total, cotangent) - excess * total):to(dtype)
end, { fuse = true, doc = "The gradient of `log_softmax`, from its result.", examples = backward_examples })

aten:op(
  "softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
  function(x, dim, dtype) return aten._softmax(dtype and x:to(dtype) or x, dim, false) end,
  { doc = "`exp(self)`, scaled to sum to 1 along a dim.", examples = along_each_dim() }
)

aten:op("_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", function(x, dim, dtype)
  local is_masked = x:eq(-math.huge):all(dim, true)
  return aten.where(is_masked, 0, aten.where(is_masked, 0, x):softmax(dim, dtype))
end, {
  fuse = true,
  doc = "`softmax`, but 0 where every score is minus infinity.",
  examples = along_each_dim(),
  inplace = false,
})

aten:op(
  "log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
  function(x, dim, dtype) return aten._log_softmax(dtype and x:to(dtype) or x, dim, false) end,
  { doc = "The logarithm of `softmax`, accurate where that would underflow.", examples = along_each_dim() }
)

-- Each element's share of `sum(exp(self))`. Where the largest is infinite, those that equal it share evenly.
prims:op("exponential_shares(Tensor self, int[] dims) -> Tensor", function(x, dims)
  x = support.widen(x)
  local parts = x:is_complex() and x:real() or x
  local largest = parts:detach():amax(dims, true)
  local weights = aten.where(parts:eq(largest) & largest:isinf(), 0, x - largest):exp()
  return weights / weights:sum(dims, true)
end, { fuse = true, examples = samples.call(samples.real, { 2, 3 }, { 1 }), inplace = false })

local function logsumexp_vjp(cotangent, _, x, dims)
  if x:numel() == 0 then return nil end
  dims = support.reduced_dims(x, dims)
  local kept = x.shape
  for _, dim in ipairs(dims) do
    kept[dim + 1] = 1
  end
  return cotangent:reshape(kept) * support.conj(prims.exponential_shares(x, dims))
end

aten:op("logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", function(x, dims, keepdim)
  dims = support.reduced_dims(x, dims)
  local wide, shift = support.widen(x), 0
  if x:numel() > 0 then
    local largest = (wide:is_complex() and wide:real() or wide):amax(dims, true)
    shift = aten.where(largest:abs():eq(math.huge), 0, largest)
  end
  local result = (log_total(wide - shift, dims) + shift):to(x.dtype)
  return keepdim and result or aten.squeeze.dims(result, dims)
end, {
  vjp = logsumexp_vjp,
  fuse = true,
  promote_int = true,
  doc = "`log(sum(exp(self)))` over some dims, without overflow on the way.",
  examples = along_each_dim(),
  inplace = false,
})
