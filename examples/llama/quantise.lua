-- Rounds weights to 4 bits, in the form that `et_vk.linear_weight_int4` takes.
local tn = require("tenon")

local quantise = {}

--- How many neighbours in a row share a scale and a zero.
quantise.GROUP_SIZE = 32

---@param weight tenon.Tensor `[out, in]`
---@return tenon.Tensor codes uint8 `[out, in / 2]`
---@return tenon.Tensor scales_and_zeros `[in / GROUP_SIZE, out, 2]`
function quantise.to_int4(weight)
  local groups = weight:float():view(#weight, -1, quantise.GROUP_SIZE)
  local low, high = groups:amin(-1, true), groups:amax(-1, true)
  local scale = ((high - low) / 15):clamp_min(1e-7):half()
  local zero = (low + 8 * scale:float()):half()
  local codes = (((groups - zero) / scale):round() + 8):clamp(0, 15):byte():flatten(1)
  return codes[":, 0::2"] << 4 | codes[":, 1::2"], tn.cat({ scale, zero }, -1):transpose(0, 1):contiguous()
end

return quantise
