-- Error functions and gamma functions.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local ERF_SLOPE_AT_0 = 2 / math.sqrt(math.pi)

elementwise(aten, "erf(Tensor self) -> Tensor", "erf", {
  function(change, _, x) return change * (ERF_SLOPE_AT_0 * (-x * x):exp()) end,
  doc = "The error function.",
  examples = samples.unary,
})

elementwise(aten, "erfc(Tensor self) -> Tensor", "erfc", {
  function(change, _, x) return change * (-ERF_SLOPE_AT_0 * (-x * x):exp()) end,
  doc = "`1 - erf(self)`, accurate where that is small.",
  examples = samples.unary,
})

elementwise(aten, "erfinv(Tensor self) -> Tensor", "erfinv", {
  function(change, result) return change * ((result * result):exp() / ERF_SLOPE_AT_0) end,
  doc = "The inverse of `erf`.",
  examples = function() return { { samples.between(-0.9, 0.9, 2, 3) } } end,
})

elementwise(aten, "special_ndtr(Tensor self) -> Tensor", "ndtr", {
  role = "gate",
  function(change, _, x) return change * ((x * x * -0.5):exp() * (2 * math.pi) ^ -0.5) end,
  doc = "The chance that a standard normal value is below `self`.",
  examples = samples.unary,
})

local function between_poles() return samples.real(2, 3):floor() + samples.between(0.3, 0.7, 2, 3) end

elementwise(aten, "lgamma(Tensor self) -> Tensor", "lgamma", {
  function(change, _, x) return change * x:digamma() end,
  doc = "The logarithm of the gamma function's absolute value.",
  examples = function() return { { between_poles() } } end,
})

elementwise(aten, "digamma(Tensor self) -> Tensor", "digamma", {
  function(change, _, x) return change * prims.polygamma(x, 1) end,
  doc = "The derivative of `lgamma`.",
  examples = function() return { { between_poles() } } end,
})

elementwise(prims, "polygamma(Tensor self, Scalar n) -> Tensor", "polygamma", {
  function(change, _, x, n) return change * prims.polygamma(x, n + 1) end,
  examples = function() return { { between_poles(), 1 } } end,
})

aten:op("polygamma(int n, Tensor self) -> Tensor", function(n, x)
  support.check(n >= 0, "n cannot be negative, but is %d", n)
  return n == 0 and x:digamma() or prims.polygamma(x, n)
end, {
  doc = "The `n`th derivative of `digamma`.",
  examples = function() return { { 0, between_poles() }, { 2, between_poles() } } end,
  inplace = "self",
})
