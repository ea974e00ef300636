-- A linear layer in any of the precisions. Its input and its result are always float32.
local quantise = require("llama.quantise")
local tn = require("tenon")

local et_vk = tn.ops.et_vk

---@alias llama.Precision "float32"|"bfloat16"|"int4"

---@class llama.Linear
---@field weight tenon.Tensor
---@field scales_and_zeros? tenon.Tensor With 4-bit weights.
---@field rounds_input? boolean To int8, which only 4-bit weights can gain from.
---@field awaits_sample? boolean The weights become 4-bit when first applied, to suit those inputs.

local linear = {}

local INNER_K_TILES, ROUNDED_INPUT = 2, { activation_dtype = "int8" }

---@param weight tenon.Tensor `[out, in]`
---@param precision llama.Precision
---@param rounds_input boolean?
---@return llama.Linear
function linear.new(weight, precision, rounds_input)
  if precision == "int4" then return { weight = weight, rounds_input = rounds_input, awaits_sample = true } end
  return { weight = et_vk.prepack(weight:to(precision)) }
end

---@param layer llama.Linear
---@param x tenon.Tensor
---@return tenon.Tensor
function linear.apply(layer, x)
  if layer.awaits_sample then
    -- The first token of a text has huge activations, unlike any other's.
    local codes, scales_and_zeros = quantise.to_int4(layer.weight, x["1:"])
    layer.weight, layer.scales_and_zeros = et_vk.prepack(codes), et_vk.prepack(scales_and_zeros)
    layer.awaits_sample = nil
  end
  local weight, scales_and_zeros, group_size = layer.weight, layer.scales_and_zeros, quantise.GROUP_SIZE
  if not scales_and_zeros then return tn.linear(x:type_as(weight), weight):float() end
  if layer.rounds_input then return tn.ops.tenon.int4_matmul(x, weight, group_size, scales_and_zeros, ROUNDED_INPUT) end
  return et_vk.linear_weight_int4(x, weight, group_size, scales_and_zeros, INNER_K_TILES)
end

return linear
