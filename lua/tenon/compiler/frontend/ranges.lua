-- The least and the greatest result of an integer op, given those of its operands. A result that may wrap around can
-- be any integer. Ranges show which integers are exact as doubles, and which checks cannot fail.

---@class tenon.Range
---@field low integer
---@field high integer

local ranges = {}

local LEAST, MOST = math.mininteger, math.maxinteger
local min, max = math.min, math.max

--- Products below this size, worked out in floats, show that the integers have not wrapped around.
local SAFE = 2.0 ^ 62

---@param x tenon.Range
---@return number
local function magnitude(x) return max(-(x.low + 0.0), x.high + 0.0) end

--- Whether a double holds every integer of the range, and rounds no other integer into it.
---@param x tenon.Range
---@return boolean
function ranges.is_small(x) return x.low > -(1 << 53) and x.high < 1 << 53 end

---@param x tenon.Range
---@return boolean
function ranges.has_zero(x) return x.low <= 0 and x.high >= 0 end

---@type table<string, fun(x: tenon.Range, y: tenon.Range): integer?, integer?>
local RULES = {}

function RULES.add(x, y)
  local low, high = x.low + y.low, x.high + y.high
  if (low < x.low) == (y.low < 0) and (high < x.high) == (y.high < 0) then return low, high end
end

function RULES.sub(x, y)
  local low, high = x.low - y.high, x.high - y.low
  if (low < x.low) == (y.high > 0) and (high < x.high) == (y.low > 0) then return low, high end
end

function RULES.mul(x, y)
  if magnitude(x) * magnitude(y) >= SAFE then return end
  local a, b, c, d = x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high
  return min(a, b, c, d), max(a, b, c, d)
end

function RULES.neg(x)
  if x.low > LEAST then return -x.high, -x.low end
end

function RULES.abs(x)
  if x.low > LEAST then return max(x.low, -x.high, 0), max(-x.low, x.high) end
end

function RULES.floor_div(x, y)
  if y.low < 0 then return end
  local least = max(y.low, 1)
  return min(x.low // least, 0), max(x.high // least, 0)
end

function RULES.mod(_, y) return y.low < 0 and y.low + 1 or 0, y.high > 0 and y.high - 1 or 0 end

function RULES.fmod(x) return min(x.low, 0), max(x.high, 0) end

RULES["and"] = function(x, y)
  if x.low >= 0 or y.low >= 0 then return 0, min(x.low >= 0 and x.high or MOST, y.low >= 0 and y.high or MOST) end
end

RULES["or"] = function(x, y)
  if x.low < 0 or y.low < 0 then return end
  local ones = 0
  while ones < x.high or ones < y.high do
    ones = ones << 1 | 1
  end
  return 0, ones
end

RULES.xor = RULES["or"]

RULES["not"] = function(x) return ~x.high, ~x.low end

function RULES.shift_left(x, y)
  if y.low >= 0 and y.high < 62 then return RULES.mul(x, { low = 1 << y.low, high = 1 << y.high }) end
end

function RULES.shift_right(x, y)
  if y.low >= 0 and x.low >= 0 then return 0, x.high >> y.low end
  if y.low > 0 then return 0, -1 >> y.low end
end

---@param op string
---@param x tenon.Range
---@param y tenon.Range?
---@return integer low
---@return integer high
---@return boolean may_wrap
function ranges.of(op, x, y)
  local low, high = RULES[op](x, y or x)
  return low or LEAST, high or MOST, not low
end

--- What `lt`, `le` or `eq` gives for all integers of two ranges, or nil if that depends on which they are.
---@param op string
---@param x tenon.Range
---@param y tenon.Range
---@return boolean?
function ranges.compare(op, x, y)
  if x.high < y.low then return op ~= "eq" end
  if x.low > y.high or (op == "lt" and x.low == y.high) then return false end
  return op == "le" and x.high == y.low or nil
end

return ranges
