-- Exponentials, logarithms, and the logistic function.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local LN_2, LN_10 = math.log(2), math.log(10)

local function positive_and_complex() return { { samples.positive(2, 3) }, { samples.complex(3) } } end

elementwise(aten, "exp(Tensor self) -> Tensor", "exp", {
  role = "exponential",
  function(change, result) return change * result end,
  doc = "e to the power of `self`.",
  examples = samples.unary_complex,
})

elementwise(aten, "exp2(Tensor self) -> Tensor", "exp2", {
  function(change, result) return change * result * LN_2 end,
  doc = "2 to the power of `self`.",
  examples = samples.unary_complex,
})

elementwise(aten, "expm1(Tensor self) -> Tensor", "expm1", {
  function(change, _, x) return change * x:exp() end,
  doc = "`exp(self) - 1`, accurate near 0.",
  examples = samples.unary_complex,
})

elementwise(aten, "log(Tensor self) -> Tensor", "log", {
  function(change, _, x) return change / x end,
  doc = "The natural logarithm.",
  examples = positive_and_complex,
})

elementwise(aten, "log2(Tensor self) -> Tensor", "log2", {
  function(change, _, x) return change / (x * LN_2) end,
  doc = "The logarithm to base 2.",
  examples = positive_and_complex,
})

elementwise(aten, "log10(Tensor self) -> Tensor", "log10", {
  function(change, _, x) return change / (x * LN_10) end,
  doc = "The logarithm to base 10.",
  examples = positive_and_complex,
})

elementwise(aten, "log1p(Tensor self) -> Tensor", "log1p", {
  function(change, _, x) return change / (x + 1) end,
  doc = "`log(1 + self)`, accurate near 0.",
  examples = positive_and_complex,
})

elementwise(aten, "sigmoid(Tensor self) -> Tensor", "sigmoid", {
  role = "gate",
  function(change, result, x)
    return x:is_complex() and change * (result * x:neg():sigmoid()) or prims.sigmoid_change(change, x)
  end,
  doc = "The logistic function, `1 / (1 + exp(-self))`.",
  examples = samples.unary_complex,
})

local function logit_slope(change, _, x, eps)
  local low, p = eps and eps >= 0 and eps, support.widen(x)
  local is_inside = x:ge(low or 0) & x:le(1 - (low or 0))
  -- Infinite odds are flat, and so are their derivatives.
  return change / aten.where(is_inside, p * (1 - p), low and math.huge or 0 / 0)
end

aten:op("logit(Tensor self, float? eps=None) -> Tensor", function(x, eps)
  local p = support.widen(x)
  if eps and eps >= 0 then p = aten.where(p:lt(eps), eps, p:clamp_max(1 - eps)) end
  -- Near even odds, the logarithm needs the digits that rounding the odds has lost.
  local q, lead = 1 - p, 2 * p - 1
  local odds = p / q
  return (odds:log() + aten.where(lead:abs():lt(0.25), 2 * (lead - (odds - 1) * q), 0)):to(x.dtype)
end, {
  vjp = logit_slope,
  fuse = true,
  promote_int = true,
  doc = "The inverse of `sigmoid`. With `eps`, `self` is first kept that far from 0 and 1.",
  examples = function() return { { samples.between(0.1, 0.9, 2, 3) }, { samples.between(0, 1, 6), 0.25 } } end,
})

--- `a - b`, but 0 for equal infinities.
local function gap(a, b) return aten.where(a:eq(b) & a:isinf(), 0, a - b) end

aten:op("logaddexp(Tensor self, Tensor other) -> Tensor", function(x, other)
  local dtype, a, b = floats.promote(x, other)
  if support.kind(dtype) == "complex" then
    local is_larger = a:real():ge(b:real())
    local larger, smaller = aten.where(is_larger, a, b), aten.where(is_larger, b, a)
    return larger + gap(smaller, larger):exp():log1p()
  end
  floats.check(dtype)
  return (a:maximum(b) + gap(a, b):abs():neg():exp():log1p()):to(dtype)
end, {
  vjp = function(cotangent, _, x, other)
    local lead = support.conj(gap(select(2, floats.promote(x, other))))
    return cotangent * lead:sigmoid(), cotangent * lead:neg():sigmoid()
  end,
  fuse = true,
  doc = "`log(exp(self) + exp(other))`, without overflow on the way.",
  examples = samples.binary_complex,
})
