-- The effect that plugin.c runs: a resonant low-pass filter. Change this file while a host is playing.
local tn = require("tenon")
local lib = tn.Library("effect")

-- A second-order filter in transposed direct form II. `state` carries it from one block to the next.
local filter = tn.kernel(function(x, coefficients, state, y)
  local b0, b1, b2 = coefficients:get(0), coefficients:get(1), coefficients:get(2)
  local a1, a2 = coefficients:get(3), coefficients:get(4)
  local z1, z2 = state:get(0), state:get(1)
  for i = 0, #x - 1 do
    local input = x:get(i)
    local output = b0 * input + z1
    z1 = b1 * input - a1 * output + z2
    z2 = b2 * input - a2 * output
    y:set(i, output)
  end
  state:set(0, z1)
  state:set(1, z2)
end)

lib:op("biquad(Tensor x, Tensor coefficients, Tensor(a!) state) -> Tensor", function(x, coefficients, state)
  local y = x:empty_like()
  filter(x, coefficients, state, y)
  return y
end)

-- A host may send any control value, so both are kept to where the filter is stable.
local design = tn.kernel(function(cutoff, resonance, rate, coefficients)
  local angle = 2 * math.pi * math.min(0.49, math.max(1e-4, cutoff:get() / rate))
  local cosine, damping = math.cos(angle), math.sin(angle) / (2 * math.max(0.1, resonance:get()))
  local scale = 1 / (1 + damping)
  coefficients:set(0, scale * (1 - cosine) / 2)
  coefficients:set(1, scale * (1 - cosine))
  coefficients:set(2, scale * (1 - cosine) / 2)
  coefficients:set(3, scale * -2 * cosine)
  coefficients:set(4, scale * (1 - damping))
end)

lib:op("low_pass(Tensor cutoff, Tensor resonance, float rate) -> Tensor", function(cutoff, resonance, rate)
  local coefficients = cutoff:new_empty({ 5 }, { dtype = "float64" })
  design(cutoff, resonance, rate, coefficients)
  return coefficients
end)

local effect = tn.ops.effect

-- The plug-in calls this for each block. `state` is 16 doubles that start as zeros and outlast each edit.
lib:op(
  "process(Tensor block, Tensor cutoff, Tensor resonance, Tensor(a!) state, float rate) -> Tensor",
  function(block, cutoff, resonance, state, rate)
    return effect.biquad(block, effect.low_pass(cutoff, resonance, rate), state)
  end
)
