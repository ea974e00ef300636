-- Random bits for kernels on a device: the same Philox4x32-10 streams as src/kernels/random/random.c gives.
local core = require("tenon.core")

local philox = {}

local LOW <const> = 0xFFFFFFFF
local BEYOND_ANY_TENSOR = core.limits.extent

--- The two words of a block of the stream that a key names.
---@param key tenon.Tensor The seed and the number of the draw.
---@param number integer
---@return integer
---@return integer
function philox.block(key, number)
  local seed, draw = key:get(0), key:get(1)
  local a, b, c, d = number & LOW, number >> 32, draw & LOW, draw >> 32
  for round = 0, 9 do
    local first, second = a * 0xD2511F53, c * 0xCD9E8D57
    a, b = (second >> 32 ~ b ~ seed + round * 0x9E3779B9) & LOW, second & LOW
    c, d = (first >> 32 ~ d ~ (seed >> 32) + round * 0xBB67AE85) & LOW, first & LOW
  end
  return a | b << 32, c | d << 32
end

---@param key tenon.Tensor
---@param position integer
---@return integer
function philox.word(key, position)
  local even, odd = philox.block(key, position >> 1)
  return position & 1 == 0 and even or odd
end

--- The high word of an unsigned product.
---@param x integer
---@param y integer
---@return integer
local function high_product(x, y)
  local middle = (x >> 32) * (y & LOW) + ((x & LOW) * (y & LOW) >> 32)
  return (x >> 32) * (y >> 32) + (middle >> 32) + ((x & LOW) * (y >> 32) + (middle & LOW) >> 32)
end

--- 2^64 modulo an unsigned range.
---@param range integer
---@return integer
local function excess(range)
  local rest = range < 0 and -range or -range - (-range >> 1) // range * 2 * range
  return math.ult(rest, range) and rest or rest - range
end

--- An integer below an unsigned range. The few words that would favour some results are replaced.
---@param key tenon.Tensor
---@param position integer
---@param range integer
---@return integer
function philox.below(key, position, range)
  local word, attempt = philox.word(key, position), 1
  while attempt < 64 and math.ult(word * range, range) and math.ult(word * range, excess(range)) do
    word, attempt = philox.block(key, attempt * BEYOND_ANY_TENSOR + position), attempt + 1
  end
  return high_product(word, range)
end

return philox
