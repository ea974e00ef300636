-- A linear layer in any of the precisions. Its input and its result are always float32.
local quantise = require("llama.quantise")
local tn = require("tenon")

local et_vk = tn.ops.et_vk

---@class llama.Format How the weights are kept.
---@field precision? "float32"|"bfloat16"|"int4" "float32" by default.
---@field group_size? integer How many 4-bit weights share a scale and a zero: 32 by default.
---@field activations? "float32"|"int8" What 4-bit weights are multiplied by: "float32" by default.

---@class llama.Linear
---@field weight tenon.Tensor
---@field group_size? integer This and the rest are for 4-bit weights.
---@field rounds_input? boolean
---@field scales_and_zeros? tenon.Tensor

local linear = {}

local INNER_K_TILES, ROUNDED_INPUT = 2, { activation_dtype = "int8" }

--- Weights become 4-bit only when they are first applied, so that the rounding can suit those inputs.
---@param weight tenon.Tensor `[out, in]`
---@param format llama.Format
---@return llama.Linear
function linear.new(weight, format)
  -- A copy lies in huge pages, which are read faster than a file's.
  if format.precision ~= "int4" then
    return { weight = weight:to(format.precision == "bfloat16" and "bfloat16" or "float32", { copy = true }) }
  end
  return { weight = weight, group_size = format.group_size or 32, rounds_input = format.activations == "int8" }
end

--- Rounds a layer's weights to 4 bits, to suit inputs like `x`.
---@param layer llama.Linear
---@param x tenon.Tensor
---@param map_again (fun(): tenon.Tensor)? For a weight that is too large to read through one mapping.
function linear.fit(layer, x, map_again)
  -- The first token of a text has huge activations, unlike any other's.
  local codes, scales_and_zeros = quantise.to_int4(layer.weight, x["1:"], layer.group_size, map_again)
  layer.weight, layer.scales_and_zeros = et_vk.prepack(codes), et_vk.prepack(scales_and_zeros)
  codes:free()
  scales_and_zeros:free()
end

---@param layer llama.Linear
---@param x tenon.Tensor
---@return tenon.Tensor
function linear.apply(layer, x)
  if not layer.group_size then return tn.linear(x:type_as(layer.weight), layer.weight):float() end
  if not layer.scales_and_zeros then linear.fit(layer, x) end
  if layer.rounds_input then
    return tn.ops.tenon.int4_matmul(x, layer.weight, layer.group_size, layer.scales_and_zeros, ROUNDED_INPUT)
  end
  return et_vk.linear_weight_int4(x, layer.weight, layer.group_size, layer.scales_and_zeros, INNER_K_TILES)
end

return linear
