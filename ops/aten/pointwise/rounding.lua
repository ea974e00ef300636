-- Rounding to whole numbers and to decimals.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")

local aten = bundled.aten

for name, doc in pairs({
  floor = "Rounds down to a whole number.",
  ceil = "Rounds up to a whole number.",
  trunc = "Rounds toward 0 to a whole number.",
  round = "Rounds to the nearest whole number, or to `decimals` places. A tie goes to the even side.",
}) do
  elementwise(aten, name .. "(Tensor self) -> Tensor", name, { doc = doc, examples = samples.unary })
end

aten:op("round.decimals(Tensor self, *, int decimals) -> Tensor", function(x, decimals)
  if decimals == 0 then return x:round() end
  local wide, scale = floats.widen(x), 10.0 ^ math.abs(decimals + 0.0)
  local scaled = decimals < 0 and wide / scale or wide * scale
  local whole = scaled:round()
  if decimals < 0 then return aten.where(whole:eq(0), whole, whole * scale):to(x.dtype) end
  -- What overflows on being scaled has no digits that far down.
  return aten.where(scaled:isfinite(), whole / scale, wide:detach()):to(x.dtype)
end, { fuse = true, examples = samples.call(samples.real, { 4 }, { decimals = 1 }) })

aten:op("frac(Tensor self) -> Tensor", function(x)
  floats.check(x.dtype)
  return x - x:trunc()
end, { fuse = true, doc = "The part after the point, with the sign of `self`.", examples = samples.unary })
