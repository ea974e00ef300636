-- The tails and the quantiles of the normal distribution.
local bundled = require("tenon.registry.bundled")
local normal = require("ops.lib.special.normal")
local samples = require("ops.lib.samples")
local scalars = require("ops.lib.special.scalars")

local aten = bundled.aten

aten:op("special_erfcx(Tensor self) -> Tensor", scalars.unary(normal.erfcx), {
  promote_int = true,
  doc = "`exp(self ^ 2) * erfc(self)`, which does not underflow.",
  examples = samples.unary,
})

aten:op("special_log_ndtr(Tensor self) -> Tensor", scalars.unary(normal.log_ndtr), {
  promote_int = true,
  doc = "The logarithm of `special_ndtr`, accurate in both tails.",
  examples = samples.unary,
})

aten:op("special_ndtri(Tensor self) -> Tensor", scalars.unary(normal.ndtri), {
  promote_int = true,
  doc = "The inverse of `special_ndtr`.",
  examples = function() return { { samples.between(0.01, 0.99, 2, 6) } } end,
})
