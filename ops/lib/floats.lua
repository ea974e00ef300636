-- What the composites that work in floating point share.
local core = require("tenon.core")
local support = require("ops.lib.support")

local floats = {}

--- The largest finite value of each real float dtype.
floats.LARGEST = {
  float64 = 0x1.fffffffffffffp1023,
  float32 = 0x1.fffffep127,
  bfloat16 = 0x1.fep127,
  float16 = 65504,
  float8_e5m2 = 57344,
  float8_e5m2fnuz = 57344,
  float8_e4m3fn = 448,
  float8_e4m3fnuz = 240,
}

--- Raises unless the dtype is a real float.
---@param dtype string
function floats.check(dtype)
  support.check(support.kind(dtype) == "float", "this needs real floats, not %s; convert with :float()", dtype)
end

--- `x` in its working dtype. Raises unless it is a real float.
---@param x tenon.Tensor
---@return tenon.Tensor
function floats.widen(x)
  floats.check(x.dtype)
  return support.widen(x)
end

--- The dtype that the operands are promoted to, and then each of them in its working dtype.
---@param ... tenon.Tensor
---@return string dtype
---@return tenon.Tensor ...
function floats.promote(...)
  local dtype = core.result_type(...)
  local working = support.working_dtype(dtype)
  return dtype, table.unpack(support.map({ ... }, function(x) return x:to(working) end))
end

--- The dtype of the parts of a complex dtype. Any other is itself.
---@param dtype string
---@return string
function floats.real_dtype(dtype) return ({ complex64 = "float32", complex128 = "float64" })[dtype] or dtype end

--- How many elements of `x` a reduction over `dims` combines. The dims count from 0.
---@param x tenon.Tensor
---@param dims integer[]
---@return integer
function floats.count(x, dims)
  return support.product(support.map(dims, function(dim) return x:size(dim) end))
end

--- The mean over `dims`, which it keeps, for callers that see to an overflow of its sum themselves.
---@param x tenon.Tensor In its working dtype.
---@param dims integer[]
---@return tenon.Tensor
function floats.quick_mean(x, dims) return x:sum(dims, true) / floats.count(x, dims) end

--- `x` less its mean over `dims`, and that mean. Far from 0 a mean is rounded by more than the elements differ, so what
--- is left of it after a first pass is taken away in a second.
---@param x tenon.Tensor
---@param dims integer[]
---@return tenon.Tensor deviations
---@return tenon.Tensor mean
function floats.centre(x, dims)
  local estimate = floats.quick_mean(x:detach(), dims)
  local near_zero = x - estimate
  local rest = floats.quick_mean(near_zero, dims)
  return near_zero - rest, estimate + rest:nan_to_num()
end

local LONGEST_FUSED_ROW = 1 << 16

--- Whether `dims` make rows that are short and dense, which fusion takes in one pass.
---@param x tenon.Tensor
---@param dims integer[]
---@return boolean
function floats.are_fusable_rows(x, dims)
  local length = 1
  for dim = x.ndim - 1, x.ndim - #dims, -1 do
    if x:size(dim) > 1 and x:stride(dim) ~= length then return false end
    length = length * x:size(dim)
  end
  return math.min(x.ndim, table.unpack(dims)) == x.ndim - #dims and length <= LONGEST_FUSED_ROW
end

--- For each slice over `dims`, a power of 2 that brings its largest magnitude, or `least` if that is larger, near to 1.
--- Squares of the scaled elements then neither overflow nor underflow.
---@param x tenon.Tensor In its working dtype.
---@param dims integer[]
---@param least number?
---@return tenon.Tensor|number
function floats.scale_for(x, dims, least)
  if x:numel() == 0 then return 1 end
  local largest = x:detach():abs():amax(dims, true):clamp_min(least or 0)
  local limit = largest.dtype == "float64" and 1022 or 126
  return largest:log2():floor():clamp(-limit, limit):neg():exp2()
end

--- The sums over `dims`, which it keeps, of a normalisation's cotangent and of its products with the standardised input.
--- Where the dims make rows, fusion does not store the products.
--- The deviations are negated, or they would be merged with the caller's and stored, which is slower than subtracting.
---@param cotangent tenon.Tensor
---@param x tenon.Tensor
---@param mean tenon.Tensor?
---@param rstd tenon.Tensor
---@param dims integer[]
---@return tenon.Tensor
---@return tenon.Tensor
function floats.cotangent_sums(cotangent, x, mean, rstd, dims)
  local products = cotangent * ((mean and mean - x or -x) * -rstd)
  return cotangent:sum(dims, true), products:sum(dims, true)
end

--- `x * weight + bias`, where either may be absent.
---@param x tenon.Tensor
---@param weight tenon.Tensor?
---@param bias tenon.Tensor?
---@return tenon.Tensor
function floats.affine(x, weight, bias)
  if weight then x = x * floats.widen(weight) end
  return bias and x + floats.widen(bias) or x
end

--- An argument that must have the shape `wanted` unless it is absent, reshaped to `shape` if that is given.
---@generic T: tenon.Tensor?
---@param name string
---@param x T
---@param wanted integer[]
---@param shape integer[]?
---@return T
function floats.shaped(name, x, wanted, shape)
  if not x then return x end
  support.check(support.same_sizes(x.shape, wanted), "%s must have the shape %s, not %s", name, wanted, x.shape)
  return shape and x:reshape(shape) or x
end

return floats
