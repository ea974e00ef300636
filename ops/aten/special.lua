-- Error functions and gamma functions.
local bundled = require("tenon.bundled")
local elementwise = require("ops.elementwise")
local samples = require("ops.samples")

local aten = bundled.aten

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
