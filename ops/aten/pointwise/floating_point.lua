-- The parts of floats, their neighbours, and their special values.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

local function check_real(x) check(not x:is_complex(), "this operation is not defined for %s", x.dtype) end

aten:op("signbit(Tensor self) -> Tensor", function(x)
  check_real(x)
  return (x:is_floating_point() and aten.copysign(1, x) or x):lt(0)
end, { fuse = true, doc = "Where the sign bit is set, as it is in -0.", examples = samples.unary, inplace = false })

for name, infinity in pairs({ isposinf = math.huge, isneginf = -math.huge }) do
  aten:op(name .. "(Tensor self) -> Tensor", function(x)
    check_real(x)
    return x:is_floating_point() and support.widen(x):eq(infinity) or x:zeros_like({ dtype = "bool" })
  end, { doc = ("Where `self` is %s."):format(infinity), examples = samples.unary, inplace = false })
end

for name, wins in pairs({ fmax = "ge", fmin = "le" }) do
  aten:op(
    name .. "(Tensor self, Tensor other) -> Tensor",
    function(x, other) return aten.where(aten[wins](x, other) | other:ne(other), x, other) end,
    {
      fuse = true,
      doc = ("`%simum`, which passes over NaN unless both are."):format(name:sub(2)),
      examples = samples.binary,
    }
  )
end

local FORMATS = {
  float32 = { bits = "int32", fraction = 23, bias = 127 },
  float64 = { bits = "int64", fraction = 52, bias = 1023 },
}

--- `x * 2 ^ exponent` for whole exponents. It takes three steps, since the power alone may be out of range.
local function scaled_by_power(x, exponent)
  local reach = 3 * (FORMATS[floats.real_dtype(x.dtype)].bias - 1)
  exponent = exponent:to(floats.real_dtype(x.dtype)):clamp(-reach, reach)
  local third = (exponent / 3):trunc()
  return x * third:exp2() * third:exp2() * (exponent - 2 * third):exp2()
end

aten:op("ldexp.Tensor(Tensor self, Tensor other) -> Tensor", function(x, exponent)
  if not support.is_inexact(exponent) then
    return scaled_by_power(x:to(support.working_dtype(x.dtype)), exponent):to(x.dtype)
  end
  local dtype, factor, power = floats.promote(x, exponent)
  return (factor * power:exp2()):to(dtype)
end, { fuse = true, promote_int = true, doc = "`self * 2 ^ other`.", examples = samples.binary })

aten:op("frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", function(x)
  local wide = floats.widen(x):to(support.working_dtype(x.dtype))
  local format, size = FORMATS[wide.dtype], wide:detach():abs()
  -- A subnormal number shows its exponent once it has been scaled up.
  local is_small = size:lt(1)
  local biased = aten.where(is_small, size * 2.0 ^ 64, size):view(format.bits) >> format.fraction
  local exponent = aten.where(is_small, biased - 64, biased) - (format.bias - 1)
  exponent = aten.where(size:gt(0) & size:lt(math.huge), exponent, 0)
  return scaled_by_power(wide, -exponent):to(x.dtype), exponent:int()
end, {
  fuse = true,
  doc = "A mantissa whose size is from 0.5 up to 1, and an exponent, from which `ldexp` gives `self`.",
  examples = samples.unary,
})

aten:op("nextafter(Tensor self, Tensor other) -> Tensor", function(from, to)
  local dtype = core.result_type(from, to)
  floats.check(dtype)
  local size = core.dtypes[dtype].size
  check(size > 1, "this operation is not defined for %s", dtype)
  from, to = from:to(dtype), to:to(dtype)
  -- Floats of one sign are in the order of their bits. All but the last step is in floats, which fuse into one pass.
  local rises, falls, bits = from:lt(to), from:gt(to), "int" .. 8 * size
  local start = aten.where(from:eq(0), from:copysign(to), from)
  local shrinks = rises & from:lt(0) | falls & from:gt(0)
  local step = (rises | falls):to(dtype) - shrinks:to(dtype) * 2
  return (aten.where(to:eq(to), start, to):view(bits) + step:to(bits)):view(dtype)
end, {
  vjp = function(cotangent, _, from, to) return aten.where(from:eq(to), 0, cotangent) end,
  fuse = true,
  doc = "The float next to `self` in the direction of `other`.",
  examples = samples.binary,
})
