-- Declares an op and its gradient, and takes its kernel from plugin.c.
local tn = require("tenon")

tn.Library("dsp"):define("soft_clip(Tensor x, float drive=1) -> Tensor", {
  vjp = function(cotangent, y, _, drive) return cotangent * drive * (1 - y:abs()) ^ 2 end,
})
tn.load_library(arg[1] or "./plugin.so")

local dsp, x = tn.ops.dsp, tn.tensor({ -3.0, 0.0, 1.0 })
print(dsp.soft_clip(x))
print(tn.grad(function(input) return dsp.soft_clip(input):sum() end)(x))
print(dsp.soft_clip_(x, { drive = 3 }))
