-- Powers and roots.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local elementwise = require("ops.lib.elementwise")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local function positive_and_complex() return { { samples.positive(2, 3) }, { samples.complex(3) } } end

elementwise(aten, "reciprocal(Tensor self) -> Tensor", "reciprocal", {
  role = "reciprocal",
  function(change, result) return -change * result * result end,
  doc = "`1 / self`.",
  examples = positive_and_complex,
})

elementwise(aten, "sqrt(Tensor self) -> Tensor", "sqrt", {
  function(change, root) return change / (2 * root) end,
  doc = "The square root.",
  examples = positive_and_complex,
})

elementwise(aten, "rsqrt(Tensor self) -> Tensor", "rsqrt", {
  function(change, result) return -0.5 * change * result ^ 3 end,
  doc = "`1 / sqrt(self)`.",
  examples = positive_and_complex,
})

elementwise(prims, "cube(Tensor self) -> Tensor", "cube", {
  function(change, _, x) return change * (3 * x * x) end,
  examples = samples.unary,
})

--- `side / length`: 0 at the origin, as for `abs`, and the sign of a side that is infinite.
local function share_of(length, side)
  side = side:to(length.dtype)
  local is_infinite = side:isinf()
  return aten.where(is_infinite, side:sign(), side)
    / aten.where(is_infinite, 1, aten.where(length:eq(0), math.huge, length))
end

elementwise(aten, "hypot(Tensor self, Tensor other) -> Tensor", "hypot", {
  function(change, length, x) return change * share_of(length, x) end,
  function(change, length, _, other) return change * share_of(length, other) end,
  doc = "`sqrt(self ^ 2 + other ^ 2)`, without overflow on the way.",
  examples = samples.binary,
})

--- An operand of `pow` may be an integer or a number, whose own arithmetic would be narrower than the result's.
local function as_precise_as(result, operand) return operand:to(support.working_dtype(result.dtype)) end

elementwise(aten, "pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", "pow", {
  function(change, result, base, exponent)
    exponent = as_precise_as(result, exponent)
    return change * (exponent * base ^ aten.where(exponent:eq(0), 0, exponent - 1))
  end,
  function(change, result, base, exponent)
    local is_flat = base:eq(0) & (exponent:is_complex() and exponent:real() or exponent):ge(0)
    return change * (result * aten.where(is_flat, 1, as_precise_as(result, base)):log())
  end,
  doc = "`self ^ exponent`.",
  examples = function()
    return { { samples.positive(2, 3), samples.real(3) }, { samples.complex(3), samples.complex(3) } }
  end,
})

local CHEAP_POWERS = {
  [0] = function(x) return x:ones_like() end,
  [1] = function(x) return x end,
  [2] = function(x) return x * x end,
  [3] = function(x) return x:is_complex() and x * x * x or prims.cube(x) end,
  [0.5] = function(x) return x:sqrt() end,
  [-0.5] = function(x) return x:rsqrt() end,
  [-1] = function(x) return x:reciprocal() end,
  [-2] = function(x) return support.widen(x):reciprocal():square():to(x.dtype) end,
}

aten:op("pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor", function(x, exponent)
  local dtype = core.result_type(x, exponent)
  local is_fraction = math.type(exponent) == "integer" and exponent < 0 and not support.is_inexact(dtype)
  support.check(not is_fraction, "integers have no negative powers; convert them with :float()")
  local power = CHEAP_POWERS[exponent == true and 1 or exponent or 0]
  return power and power(x:to(dtype)) or aten.pow.Tensor_Tensor(x, exponent)
end, {
  examples = function()
    return support.map(
      { 0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7 },
      function(power) return { samples.positive(3), power } end
    )
  end,
})

aten:op("pow.Scalar(Scalar self, Tensor exponent) -> Tensor", nil, {
  same_as = "Tensor_Tensor",
  examples = function() return { { 1.5, samples.real(2, 3) } } end,
})

aten:op("square(Tensor self) -> Tensor", function(x) return x ^ 2 end, {
  doc = "`self * self`.",
  examples = samples.unary_complex,
})
