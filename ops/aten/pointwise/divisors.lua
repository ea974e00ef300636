-- Common divisors and multiples of integers.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten = bundled.aten

local euclid = tn.kernel(function(x, y, divisors)
  for i in tn.parallel(#x) do
    local a, b = x:get(i), y:get(i)
    while b ~= 0 do
      a, b = b, math.fmod(a, b)
    end
    divisors:set(i, math.abs(a))
  end
end)

local function pairs_of_integers() return { { samples.integers(30, 2, 3) - 9, samples.integers(25, 3) } } end

aten:op("gcd(Tensor self, Tensor other) -> Tensor", function(x, y)
  local dtype, shape = core.result_type(x, y), support.broadcast_shapes(x.shape, y.shape)
  support.check(support.kind(dtype) == "integer" and dtype ~= "uint64", "this operation is not defined for %s", dtype)
  local divisors = (x.ndim >= y.ndim and x or y):new_empty(shape, { dtype = "int64" })
  local function operand(values) return values:to(dtype):to(divisors.device):expand(shape):flatten() end
  euclid(operand(x), operand(y), divisors:flatten())
  return divisors:to(dtype)
end, { doc = "The greatest common divisor of integers.", examples = pairs_of_integers })

aten:op("lcm(Tensor self, Tensor other) -> Tensor", function(x, y)
  local divisors = x:gcd(y)
  return (x:long() // aten.where(divisors:eq(0), 1, divisors):long() * y:long()):abs():to(divisors.dtype)
end, { doc = "The least common multiple of integers.", examples = pairs_of_integers })
