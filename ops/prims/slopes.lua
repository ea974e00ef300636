-- Factors of derivatives whose plain formulas cancel. Each has its own rule, so that higher derivatives do not either.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local prims = bundled.prims

--- Defines `name(change, x)`, which is `change` times the slope of `rate * sigmoid(rate * x)`, for real `x`.
local function logistic_change(name, rate)
  prims:op(name .. "(Tensor change, Tensor self) -> Tensor", function(change, x)
    local decay = (support.widen(x):abs() * -rate):exp()
    local root = decay * (1 / rate) + 1 / rate
    return change * decay / (root * root)
  end, {
    vjp = function(cotangent, result, _, x)
      return function() return prims[name](cotangent, x) end, function()
        return cotangent * result * (x * (rate / 2)):tanh() * -rate
      end
    end,
    fuse = true,
    examples = samples.binary,
    inplace = false,
  })
end

logistic_change("sigmoid_change", 1)
logistic_change("tanh_change", 2)

prims:op("one_minus_square(Tensor self) -> Tensor", function(x)
  x = support.widen(x)
  return (1 - x) * (1 + x)
end, {
  vjp = function(cotangent, _, x) return cotangent * support.conj(x) * -2 end,
  jvp = function(tangents, _, x) return tangents[1] * x * -2 end,
  fuse = true,
  examples = samples.unary_complex,
  inplace = false,
})
