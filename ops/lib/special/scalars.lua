-- Functions of Lua numbers that the kernels of special functions share, and the way from such a function to an op.
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local support = require("ops.lib.support")
local tn = require("tenon")

local scalars = {}

--- `log(1 + x)` for a finite `x` above -1. The last term restores what rounding the sum has lost.
---@param x number
---@return number
function scalars.log1p(x)
  local sum = 1 + x
  return math.log(sum) + (x - (sum - 1)) / sum
end

--- `exp(x) - 1`, likewise.
---@param x number
---@return number
function scalars.expm1(x)
  local power = math.exp(x)
  if math.abs(x) > 1 then return power - 1 end
  return (power - 1) + (x - math.log(power)) * power
end

--- Gives the body of an op that applies `f` to each element, in float64. `f` never gets NaN.
---@param f fun(x: number): number
---@return fun(x: tenon.Tensor): tenon.Tensor
function scalars.unary(f)
  local map = tn.kernel(function(x, y)
    for i in tn.parallel(#x) do
      local value = x:get(i)
      y:set(i, value == value and f(value) or value)
    end
  end)
  return function(x)
    floats.check(x.dtype)
    local result = x:new_empty(x.shape)
    map(x:flatten(), result:flatten())
    return result
  end
end

--- Likewise for two tensors that broadcast. Integers become the default dtype.
---@param f fun(x: number, y: number): number
---@return fun(x: tenon.Tensor, y: tenon.Tensor): tenon.Tensor
function scalars.binary(f)
  local map = tn.kernel(function(x, y, z)
    for i in tn.parallel(#x) do
      local first, second = x:get(i), y:get(i)
      z:set(i, first == first and second == second and f(first, second) or first + second)
    end
  end)
  return function(x, y)
    local dtype = core.result_type(x, y)
    if not support.is_inexact(dtype) then dtype = core.get_default_dtype() end
    floats.check(dtype)
    local model = x.ndim >= y.ndim and x or y
    local result = model:new_empty(support.broadcast_shapes(x.shape, y.shape), { dtype = dtype })
    local function operand(values)
      local wanted = core.is_weak(values) and "float64" or support.working_dtype(dtype)
      return values:to(wanted):to(result.device):expand(result.shape):flatten()
    end
    map(operand(x), operand(y), result:flatten())
    return result
  end
end

return scalars
