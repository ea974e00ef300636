-- What the normalisations share.
local floats = require("ops.floats")
local support = require("ops.support")

local normalizing = {}

--- `x` with mean 0 and variance 1 over `dims`; then its mean, and the reciprocal of its standard deviation.
---@param x tenon.Tensor
---@param dims integer[]
---@param eps number Is added to the variance.
---@return tenon.Tensor standard
---@return tenon.Tensor mean
---@return tenon.Tensor rstd
function normalizing.standardize(x, dims, eps)
  local deviations, mean = floats.centre(floats.widen(x), dims)
  local rstd = ((deviations * deviations):mean(dims, true) + eps):rsqrt()
  return deviations * rstd, mean, rstd
end

--- The gradient of the input of `standardize`, from that of its first result.
---@param cotangent tenon.Tensor
---@param standard tenon.Tensor
---@param rstd tenon.Tensor
---@param dims integer[]
---@return tenon.Tensor
function normalizing.standardize_backward(cotangent, standard, rstd, dims)
  return (cotangent - cotangent:mean(dims, true) - standard * (cotangent * standard):mean(dims, true)) * rstd
end

--- `x * weight + bias`, where either may be absent.
---@param x tenon.Tensor
---@param weight tenon.Tensor?
---@param bias tenon.Tensor?
---@return tenon.Tensor
function normalizing.affine(x, weight, bias)
  if weight then x = x * floats.widen(weight) end
  return bias and x + floats.widen(bias) or x
end

--- A parameter that may be absent and must have the shape `wanted`, reshaped to `shape` if that is given.
---@param name string
---@param x tenon.Tensor?
---@param wanted integer[]
---@param shape integer[]?
---@return tenon.Tensor?
function normalizing.parameter(name, x, wanted, shape)
  if not x then return nil end
  support.check(support.same_sizes(x.shape, wanted), "%s must have the shape %s, not %s", name, wanted, x.shape)
  return shape and x:reshape(shape) or x
end

return normalizing
