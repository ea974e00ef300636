-- The ops that the benchmarks define, as a user would write them. bench/fused.py has the same code for the peers.
local tn = require("tenon")
local lib = tn.Library("bench")

local FUSE = { fuse = true }

lib:op("twice(Tensor x) -> Tensor", function(x) return x + x end)

lib:op("swiglu(Tensor gate, Tensor up) -> Tensor", function(gate, up) return gate * gate:sigmoid() * up end, FUSE)

lib:op(
  "gelu(Tensor x) -> Tensor",
  function(x) return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x * x * x)):tanh()) end,
  FUSE
)

lib:op("adam(Tensor p, Tensor g, Tensor m, Tensor v) -> (Tensor, Tensor, Tensor)", function(p, g, m, v)
  m = 0.9 * m + 0.1 * g
  v = 0.999 * v + 0.001 * g * g
  return p - 0.01 * m / (v:sqrt() + 1e-8), m, v
end, FUSE)

lib:op(
  "rms_norm(Tensor x, Tensor weight) -> Tensor",
  function(x, weight) return x * ((x * x):mean(-1, true) + 1e-6):rsqrt() * weight end,
  FUSE
)

lib:op("softmax(Tensor x) -> Tensor", function(x)
  local e = (x - x:amax(-1, true)):exp()
  return e / e:sum(-1, true)
end, FUSE)

lib:op("rotary(Tensor x, Tensor cos, Tensor sin) -> Tensor", function(x, cos, sin)
  local even, odd = x["..., ::2"], x["..., 1::2"]
  return tn.stack({ even * cos - odd * sin, even * sin + odd * cos }, -1):flatten(-2)
end, FUSE)
