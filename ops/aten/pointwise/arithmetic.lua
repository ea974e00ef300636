-- Sums, products, quotients, signs and the parts of complex numbers.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local function unchanged(change) return change end

elementwise(aten, "add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", "add", {
  role = "addition",
  unchanged,
  function(change, _, _, _, alpha) return alpha == 1 and change or change * alpha end,
  doc = "`self + alpha * other`.",
  examples = samples.binary_complex,
  out = "out",
})
aten:op("add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", nil, {
  same_as = "Tensor",
  examples = samples.with_scalar,
})

elementwise(aten, "sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", "sub", {
  role = "subtraction",
  unchanged,
  function(change, _, _, _, alpha) return alpha == 1 and -change or -(change * alpha) end,
  doc = "`self - alpha * other`.",
  examples = samples.binary_complex,
  out = "out",
})
aten:op("sub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", nil, {
  same_as = "Tensor",
  examples = samples.with_scalar,
})

local function rsub(x, other, alpha) return aten.sub.Tensor(other, x, { alpha = alpha }) end

aten:op("rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", rsub, {
  doc = "`other - alpha * self`.",
  examples = samples.binary_complex,
})
aten:op("rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", rsub, { examples = samples.with_scalar })

elementwise(aten, "mul.Tensor(Tensor self, Tensor other) -> Tensor", "mul", {
  role = "multiplication",
  function(change, _, _, other) return change * other end,
  function(change, _, x) return change * x end,
  doc = "`self * other`.",
  examples = samples.binary_complex,
  out = "out",
})
aten:op("mul.Scalar(Tensor self, Scalar other) -> Tensor", nil, { same_as = "Tensor", examples = samples.with_scalar })

elementwise(aten, "div.Tensor(Tensor self, Tensor other) -> Tensor", "div", {
  role = "true_division",
  function(change, _, _, other) return change / other end,
  function(change, quotient, _, other) return -change * (quotient / other) end,
  doc = '`self / other`, or with `rounding_mode` "trunc" or "floor" that quotient rounded to a whole number.',
  examples = samples.binary_complex,
  out = "out",
})
aten:op("div.Scalar(Tensor self, Scalar other) -> Tensor", nil, { same_as = "Tensor", examples = samples.with_scalar })

aten:op("div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor", function(x, other, mode)
  if mode == "trunc" then return prims.trunc_divide(x, other) end
  if mode == "floor" then return x // other end
  support.check(mode == nil, "rounding_mode must be None, 'trunc' or 'floor', not '%s'", mode)
  return x / other
end, { out = "out_mode", examples = samples.call(samples.real, { 4 }, 0.75, { rounding_mode = "trunc" }) })
aten:op("div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor", nil, {
  same_as = "Tensor_mode",
  examples = samples.call(samples.real, { 4 }, 0.75, { rounding_mode = "floor" }),
})

elementwise(prims, "trunc_divide(Tensor self, Tensor other) -> Tensor", "trunc_divide", {
  role = "division",
  examples = samples.binary,
})

elementwise(aten, "floor_divide(Tensor self, Tensor other) -> Tensor", "floor_divide", {
  role = "division",
  doc = "`self // other`: the quotient, rounded down.",
  examples = samples.binary,
})
aten:op("floor_divide.Scalar(Tensor self, Scalar other) -> Tensor", nil, {
  same_as = "default",
  examples = samples.with_scalar,
})

elementwise(aten, "remainder.Tensor(Tensor self, Tensor other) -> Tensor", "remainder", {
  role = "division",
  unchanged,
  function(change, _, x, other) return -change * (x // other) end,
  doc = "`self % other`, which has the sign of `other`.",
  examples = samples.binary,
})
aten:op(
  "remainder.Scalar(Tensor self, Scalar other) -> Tensor",
  nil,
  { same_as = "Tensor", examples = samples.with_scalar }
)
aten:op("remainder.Scalar_Tensor(Scalar self, Tensor other) -> Tensor", nil, {
  same_as = "Tensor",
  examples = function() return { { 3.3, samples.positive(3) } } end,
})

elementwise(aten, "fmod.Tensor(Tensor self, Tensor other) -> Tensor", "fmod", {
  role = "division",
  unchanged,
  function(change, rest, x, other) return change * ((rest - x) / other):round() end,
  doc = "The remainder that has the sign of `self`.",
  examples = samples.binary,
})
aten:op("fmod.Scalar(Tensor self, Scalar other) -> Tensor", nil, { same_as = "Tensor", examples = samples.with_scalar })

elementwise(aten, "neg(Tensor self) -> Tensor", "neg", {
  function(change) return -change end,
  doc = "`-self`.",
  examples = samples.unary_complex,
})

elementwise(aten, "sign(Tensor self) -> Tensor", "sign", { doc = "-1, 0 or 1, by the sign.", examples = samples.unary })

elementwise(aten, "copysign.Tensor(Tensor self, Tensor other) -> Tensor", "copysign", {
  function(change, result, x) return change * (x:sign() * result:sign()) end,
  doc = "The size of `self` with the sign of `other`.",
  examples = function() return { { samples.real(2, 3), samples.real(3) } } end,
})
aten:op(
  "copysign.Scalar(Tensor self, Scalar other) -> Tensor",
  nil,
  { same_as = "Tensor", examples = samples.with_scalar }
)

local function direction(x, size) return x:is_complex() and x / aten.where(size:eq(0), 1, size) or x:sign() end

elementwise(aten, "abs(Tensor self) -> Tensor", "abs", {
  vjp = function(cotangent, size, x) return cotangent * direction(x, size) end,
  jvp = function(tangents, size, x) return tangents[1] * support.conj(direction(x, size)) end,
  doc = "The absolute value, which is real.",
  examples = samples.unary_complex,
})

elementwise(aten, "conj_physical(Tensor self) -> Tensor", "conj", {
  vjp = function(cotangent) return cotangent:conj_physical() end,
  jvp = function(tangents) return tangents[1]:conj_physical() end,
  doc = "The complex conjugate.",
  examples = samples.unary_complex,
})

elementwise(aten, "complex(Tensor real, Tensor imag) -> Tensor", "make_complex", {
  vjp = function(cotangent) return cotangent:real(), cotangent:imag() end,
  doc = "Complex numbers from their real and imaginary parts.",
  examples = samples.binary,
  inplace = false,
})
