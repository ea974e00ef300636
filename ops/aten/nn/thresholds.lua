-- Activations that are made of straight pieces or of other activations.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

local function on_matrix(...) return samples.call(samples.real, { 2, 3 }, ...) end

aten:op(
  "threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
  function(x, threshold, value) return aten.where(x:le(threshold), x:new_full({}, value), x) end,
  {
    fuse = true,
    recompute = true,
    doc = "`self`, or `value` where it is not above `threshold`.",
    examples = on_matrix(0.5, -1),
  }
)

aten:op("hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", function(x, limit)
  floats.check(x.dtype)
  return aten.where(x:abs():le(limit), 0, x)
end, { fuse = true, recompute = true, doc = "`self`, or 0 where it is within `lambd` of 0.", examples = on_matrix() })

aten:op("softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", function(x, limit)
  check(type(limit) == "number" and limit >= 0, "lambd must be a number from 0, not %s", limit)
  local wide = floats.widen(x)
  return aten.where(wide:abs():le(limit), 0, wide - wide:sign() * limit):to(x.dtype)
end, { fuse = true, recompute = true, doc = "`self`, moved `lambd` towards 0 and no further.", examples = on_matrix() })

-- With these, the result has mean 0 and variance 1 for a standard normal input.
local SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

aten:op("selu(Tensor self) -> Tensor", function(x) return x:elu(SELU_ALPHA, SELU_SCALE) end, {
  doc = "The `elu` that keeps a mean of 0 and a variance of 1.",
  examples = on_matrix(),
})

aten:op("celu(Tensor self, Scalar alpha=1.) -> Tensor", function(x, alpha)
  check(type(alpha) == "number" and alpha ~= 0, "alpha must be a real number other than 0, not %s", alpha)
  return x:elu(alpha, 1, 1 / alpha)
end, { doc = "The `elu` whose slope is continuous at any `alpha`.", examples = on_matrix(1.5) })

aten:op("prelu(Tensor self, Tensor weight) -> Tensor", function(x, weight)
  floats.check(x.dtype)
  local channels = x.shape[2] or 1
  local fits = weight.ndim <= 1 and (weight:numel() == 1 or weight:numel() == channels)
  check(fits, "the weight must hold 1 or %d slopes, but its shape is %s", channels, weight.shape)
  local slopes = weight:reshape(support.map(x.shape, function(_, i) return i == 2 and weight:numel() or 1 end))
  return aten.where(x:gt(0), x, x * slopes:to(x.dtype))
end, {
  fuse = true,
  recompute = true,
  doc = "`leaky_relu` with a slope for each channel of dim 1, or one for all.",
  examples = function() return { { samples.real(2, 3, 2), samples.real(3) } } end,
})

aten:op("softsign(Tensor input) -> Tensor", function(x)
  local wide = support.widen(x)
  return (wide / (wide:abs() + 1)):to(x.dtype)
end, { fuse = true, recompute = true, promote_int = true, doc = "`input / (1 + abs(input))`.", examples = on_matrix() })

aten:op("tanhshrink(Tensor input) -> Tensor", function(x)
  local wide = support.widen(x)
  return (wide - wide:tanh()):to(x.dtype)
end, { fuse = true, recompute = true, promote_int = true, doc = "`input - tanh(input)`.", examples = on_matrix() })

aten:op("softmin(Tensor input, int dim) -> Tensor", function(x, dim) return x:neg():softmax(dim) end, {
  doc = "`softmax` of `-input`.",
  examples = on_matrix(1),
})

local RANDOM_SLOPES =
  "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, Generator? generator=None"

--- The result, and in training the slopes that were drawn.
local function with_random_slopes(x, lower, upper, training, generator)
  local are_bounds = type(lower) == "number" and type(upper) == "number" and lower <= upper
  check(are_bounds, "lower and upper must be real numbers in that order, not %s and %s", lower, upper)
  if not training then return x:leaky_relu((lower + upper) / 2) end
  local slopes = aten.where(x:le(0), x:detach():uniform(lower, upper, { generator = generator }), 1)
  return x * slopes, slopes
end

aten:op("rrelu(Tensor self, " .. RANDOM_SLOPES .. ") -> Tensor", function(...) return (with_random_slopes(...)) end, {
  nondeterministic = true,
  doc = "`leaky_relu` with a slope from `lower` to `upper`: a random one in training, and otherwise their mean.",
  examples = on_matrix(0.1, 0.4, true),
})

aten:op("rrelu_with_noise(Tensor self, Tensor(b!) noise, " .. RANDOM_SLOPES .. ") -> Tensor", function(x, noise, ...)
  local result, slopes = with_random_slopes(x, ...)
  if slopes then floats.shaped("noise", noise, x.shape):copy_(slopes) end
  return result
end, {
  nondeterministic = true,
  doc = "`rrelu`, which in training writes its slopes to `noise`.",
  examples = function() return { { samples.real(2, 3), samples.real(2, 3), 0.1, 0.4, true } } end,
  inplace = false,
  out = false,
})
