-- Ops of every shape of schema, for the tests of tenon.torch and tenon.jax.
local tn = require("tenon")

local lib = tn.Library("spec")

lib:op(
  "swiglu(Tensor gate, Tensor up) -> Tensor",
  function(gate, up) return gate * gate:sigmoid() * up end,
  { fuse = true }
)

lib:op("scale.Tensor(Tensor x, Tensor by) -> Tensor", function(x, by) return x * x * by end)
lib:op("scale.Scalar(Tensor x, Scalar by=2) -> Tensor", function(x, by) return x * x * by end)

lib:op(
  'affine(Tensor x, Tensor? weight=None, int[] dims=[], *, Tensor? bias=None, str mode="sin", ScalarType? dtype=None) -> Tensor',
  function(x, weight, dims, bias, mode, dtype)
    local y = tn[mode](weight and x * weight or x):flip(dims)
    return (bias and y + bias or y):to(dtype or y.dtype)
  end
)

lib:op(
  "products(Tensor[] factors, Tensor by) -> Tensor[]",
  function(factors, by) return { factors[1] * factors[2] * by, factors[2]:exp() } end
)

lib:op("largest(Tensor x, int dim) -> (Tensor values, Tensor indices)", function(x, dim) return (x * x):max(dim) end)

lib:op("turned(Tensor x) -> Tensor", function(x) return (x * x):slice(0, nil, nil, -1):t() end)

lib:op("frozen(Tensor x) -> Tensor", function(x) return (x * x):frozen() end)

lib:op("twice(Tensor x) -> (Tensor, Tensor)", function(x)
  local y = x:sin()
  return y, y
end)

lib:op(
  "rows(Tensor x, SymInt count) -> Tensor",
  function(x, count) return (x * x):repeat_interleave(count + #x % 2, 0) end
)

lib:op("running(Tensor x) -> Tensor", function(x)
  local y, total = x:empty_like(), 0
  for i = 0, #x - 1 do
    total = total + x:get(i)
    y:set(i, total)
  end
  return y
end, {
  key = "CPU",
  meta = function(x) return x:empty_like() end,
  vjp = function(cotangent) return cotangent:flip(0):cumsum(0):flip(0) end,
})

lib:op(
  "step(Tensor(a!) weight, Tensor gradient, float rate) -> ()",
  function(weight, gradient, rate) weight:sub_(gradient * weight * rate) end
)

lib:op("noisy(Tensor x) -> Tensor", function(x) return x * x:rand_like() end)

lib:op("count(Tensor x) -> int", function(x) return x:numel() end)

lib:op("first(Tensor(a) x) -> Tensor(a)", function(x) return x[0] end)

lib:op("scribble(Tensor x) -> Tensor", function(x) return x:zero_() + 1 end)
