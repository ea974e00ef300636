-- Rounds weights to 4 bits, in the form that `et_vk.linear_weight_int4` takes.
--
-- Each group of neighbours in a row gets 16 evenly spaced levels. A few inputs of a language model's layers are always
-- far larger than the rest, so the levels are fitted to suit the weights that those inputs multiply.
local tn = require("tenon")

local quantise = {}

local REFITS, BLOCK_ROWS, LEAST_ENERGY = 2, 192, 0.01
local MAPPED_ROWS = 40 * BLOCK_ROWS

-- These matter only to a group whose weights are all alike.
local SMALLEST_SCALE, SMALLEST_VARIANCE = 2 ^ -20, 1e-6

local function nearest_codes(groups, scale, zero) return ((groups - zero) / scale):round():clamp(-8, 7) end

--- The line `code * scale + zero` with the least squared error, when each weight counts by its share.
local function fitted_line(groups, codes, shares)
  local function mean(x) return (x * shares):sum(-1, true) end
  local mean_code, mean_weight = mean(codes), mean(groups)
  local offsets = codes - mean_code
  local scale = mean(offsets * (groups - mean_weight)) / mean(offsets * offsets):clamp_min(SMALLEST_VARIANCE)
  return scale:clamp_min(SMALLEST_SCALE), mean_weight - scale * mean_code
end

local round_block = tn.jit(function(rows, shares)
  local groups = rows:unflatten(1, shares.shape):float()
  local low = groups:amin(-1, true)
  local scale = ((groups:amax(-1, true) - low) / 15):clamp_min(SMALLEST_SCALE)
  local zero = low + 8 * scale
  for _ = 1, REFITS do
    scale, zero = fitted_line(groups, nearest_codes(groups, scale, zero), shares)
  end
  scale, zero = scale:half(), zero:half()
  local codes = (nearest_codes(groups, scale, zero) + 8):flatten(1)
  return (codes[":, 0::2"] * 16 + codes[":, 1::2"]):byte(), tn.cat({ scale, zero }, -1):transpose(0, 1)
end)

---@param weight tenon.Tensor `[out, in]`
---@param inputs tenon.Tensor `[count, in]`, such as it will be applied to.
---@param group_size integer
---@param map_again (fun(): tenon.Tensor)? Maps the weight afresh, so that the rows that are done can leave memory.
---@return tenon.Tensor codes uint8 `[out, in / 2]`
---@return tenon.Tensor scales_and_zeros `[in / group_size, out, 2]`
function quantise.to_int4(weight, inputs, group_size, map_again)
  if weight:size(1) % group_size ~= 0 then
    local message = "int4 needs rows whose length is a multiple of %d, not %d; choose another group size or precision"
    error(message:format(group_size, weight:size(1)), 0)
  end
  local energy = (inputs * inputs):mean(0):view(-1, group_size):clamp_min(1e-20)
  -- No weight counts for nothing, since the sample may have missed its input.
  energy = energy + energy:mean(-1, true) * LEAST_ENERGY
  local shares = energy / energy:sum(-1, true)
  local codes = tn.empty({ #weight, weight:size(1) // 2 }, { dtype = "uint8" })
  local scales_and_zeros = tn.empty({ #shares, #weight, 2 }, { dtype = "float16" })
  for first = 0, #weight - 1, BLOCK_ROWS do
    if map_again and first % MAPPED_ROWS == 0 then
      weight = map_again()
      collectgarbage()
    end
    local count = math.min(BLOCK_ROWS, #weight - first)
    local block_codes, block_pairs = round_block(weight:narrow(0, first, count), shares)
    codes:narrow(0, first, count):copy_(block_codes)
    scales_and_zeros:narrow(1, first, count):copy_(block_pairs)
  end
  return codes, scales_and_zeros
end

return quantise
