-- Circular and hyperbolic functions, and their inverses.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

--- Defines a function of one argument, whose examples lie from `low` to `high`.
local function analytic(name, doc, low, high, derivative)
  elementwise(aten, name .. "(Tensor self) -> Tensor", name, {
    derivative,
    doc = doc,
    examples = function() return { { samples.between(low, high, 2, 3) }, { samples.complex(3) } } end,
  })
end

analytic("sin", "The sine of an angle in radians.", -2, 2, function(change, _, x) return change * x:cos() end)
analytic("cos", "The cosine of an angle in radians.", -2, 2, function(change, _, x) return -change * x:sin() end)
analytic("tan", "The tangent of an angle in radians.", -1, 1, function(change, y) return change * (1 + y * y) end)

local function asin_change(change, _, x) return change / prims.one_minus_square(x):sqrt() end

analytic("asin", "The inverse sine.", -0.8, 0.8, asin_change)
analytic("acos", "The inverse cosine.", -0.8, 0.8, function(change, ...) return asin_change(-change, ...) end)
analytic("atan", "The inverse tangent.", -2, 2, function(change, _, x)
  if x:is_complex() then return change / (1 + x * x) end
  local length = support.widen(x):hypot(1)
  return change / length / length
end)

analytic("sinh", "The hyperbolic sine.", -2, 2, function(change, _, x) return change * x:cosh() end)
analytic("cosh", "The hyperbolic cosine.", -2, 2, function(change, _, x) return change * x:sinh() end)
analytic(
  "tanh",
  "The hyperbolic tangent.",
  -2,
  2,
  function(change, y, x) return x:is_complex() and change * (1 - y * y) or prims.tanh_change(change, x) end
)

analytic(
  "asinh",
  "The inverse of `sinh`.",
  -2,
  2,
  function(change, _, x) return change / (x:is_complex() and (1 + x * x):sqrt() or support.widen(x):hypot(1)) end
)
analytic(
  "atanh",
  "The inverse of `tanh`.",
  -0.8,
  0.8,
  function(change, _, x) return change / prims.one_minus_square(x) end
)
analytic("acosh", "The inverse of `cosh`.", 1.2, 3, function(change, _, x)
  -- Taking the roots apart avoids overflow, and picks the right branch for complex numbers.
  x = support.widen(x)
  return change / ((x + 1):sqrt() * (x - 1):sqrt())
end)

--- `side / (x ^ 2 + y ^ 2)`, and 0 at the origin and at infinity. Either coordinate may be an integer.
local function turn(side, angle, y, x)
  local dtype = support.working_dtype(angle.dtype)
  local length = x:to(dtype):hypot(y:to(dtype))
  local is_flat = length:eq(0) | length:eq(math.huge)
  length = aten.where(is_flat, 1, length)
  return aten.where(is_flat, 0, side:to(dtype)) / length / length
end

elementwise(aten, "atan2(Tensor self, Tensor other) -> Tensor", "atan2", {
  function(change, angle, y, x) return change * turn(x, angle, y, x) end,
  function(change, angle, y, x) return -change * turn(y, angle, y, x) end,
  doc = "The angle of the point (`other`, `self`), from -pi to pi.",
  examples = samples.binary,
})

aten:op(
  "angle(Tensor self) -> Tensor",
  function(x) return x:is_complex() and x:imag():atan2(x:real()) or aten.atan2(0, x) end,
  {
    doc = "The argument of a complex number. For a real one it is 0 or pi.",
    examples = samples.unary_complex,
  }
)
