-- The tails of the normal distribution, for Lua numbers.
local fits = require("ops.lib.special.fits")
local scalars = require("ops.lib.special.scalars")

local normal = {}

--- `exp(x ^ 2) * erfc(x)`, for `x` from 0.
---@param x number
---@return number
function normal.scaled_tail(x) return fits.erfcx(4 / (x + 4)) / (x + 0.5) end

---@param x number
---@return number
function normal.erfcx(x)
  local tail = normal.scaled_tail(x < 0 and -x or x)
  return x < 0 and 2 * math.exp(x * x) - tail or tail
end

local ROOT_HALF = math.sqrt(0.5)

---@param x number
---@return number
function normal.log_ndtr(x)
  local tail, exponent = normal.scaled_tail((x < 0 and -x or x) * ROOT_HALF) / 2, x * -0.5 * x
  return x < 0 and math.log(tail) + exponent or scalars.log1p(-tail * math.exp(exponent))
end

---@param p number
---@return number
function normal.ndtri(p)
  local q = p - 0.5
  if q * q <= 0.1875 then return q * fits.ndtri_centre(q * q) end
  local tail = q < 0 and p or 1 - p
  if tail <= 0 then return tail == 0 and q * math.huge or 0 / 0 end
  local r = math.sqrt(-math.log(tail))
  return (q < 0 and -r or r) * fits.ndtri_tail(math.sqrt(r))
end

return normal
