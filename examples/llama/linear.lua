-- A linear layer in any of the precisions. Its input and its result are always float32.
local quantise = require("llama.quantise")
local tn = require("tenon")

local et_vk = tn.ops.et_vk

---@alias llama.Precision "float32"|"bfloat16"|"int4"

---@class llama.Linear
---@field weight tenon.Tensor
---@field scales_and_zeros? tenon.Tensor With 4-bit weights.

local linear = {}

local INNER_K_TILES = 2

---@param weight tenon.Tensor `[out, in]`
---@param precision llama.Precision
---@return llama.Linear
function linear.new(weight, precision)
  if precision ~= "int4" then return { weight = et_vk.prepack(weight:to(precision)) } end
  local codes, scales_and_zeros = quantise.to_int4(weight)
  return { weight = et_vk.prepack(codes), scales_and_zeros = et_vk.prepack(scales_and_zeros) }
end

---@param layer llama.Linear
---@param x tenon.Tensor
---@return tenon.Tensor
function linear.apply(layer, x)
  if not layer.scales_and_zeros then return tn.linear(x:type_as(layer.weight), layer.weight):float() end
  return et_vk.linear_weight_int4(x, layer.weight, quantise.GROUP_SIZE, layer.scales_and_zeros, INNER_K_TILES)
end

return linear
