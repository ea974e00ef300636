-- How many times an integer `for` runs. Its variable never wraps around, so the count may need all 64 bits.
local numbers = require("tenon.compiler.frontend.numbers")
local ranges = require("tenon.compiler.frontend.ranges")
local values = require("tenon.compiler.frontend.values")

local LEAST, MOST, LIMIT = math.mininteger, math.maxinteger, 2.0 ^ 63

--- A limit as an integer, rounded towards the start and clipped, and whether it is too far off for the loop to run.
--- As in Lua, NaN counts as below every integer.
---@param b tenon.ir.Builder
---@param limit tenon.LuaValue
---@param is_rising tenon.ir.Operand
---@return tenon.LuaValue
---@return tenon.ir.Operand is_skipped
local function clip(b, limit, is_rising)
  if not limit.is_float then return limit, false end
  local float = limit.real or limit.number
  local is_below = b:fold("not", b:fold("le", -LIMIT, float))
  local rounded = b:convert("int64", b:fold("select", is_rising, b:fold("floor", float), b:fold("ceil", float)))
  local clipped = b:fold("select", is_below, LEAST, rounded)
  local is_skipped = b:fold("and", limit.is_float, b:fold("select", is_rising, is_below, b:fold("le", LIMIT, float)))
  return values.integer(limit.is_integer and b:fold("select", limit.is_integer, limit.integer, clipped) or clipped),
    is_skipped
end

--- Divides two integers that are taken as unsigned. The divisor is at most 2^63.
---@param b tenon.ir.Builder
---@param dividend tenon.ir.Operand
---@param divisor tenon.ir.Operand
---@return tenon.ir.Operand
local function unsigned_quotient(b, dividend, divisor)
  if divisor == 1 then return dividend end
  local half = b:fold("floor_div", b:fold("shift_right", dividend, 1), divisor)
  local nearly = b:fold("select", b:fold("lt", divisor, 0), 0, b:fold("shift_left", half, 1))
  local rest = b:fold("sub", dividend, b:fold("mul", nearly, divisor))
  local is_short = b:fold("le", b:fold("xor", divisor, LEAST), b:fold("xor", rest, LEAST))
  return b:fold("add", nearly, b:fold("select", is_short, 1, 0))
end

--- Gives the count, which is 0 or less if the loop does not run, and the range of the loop's variable. A count that
--- does not fit is cut to the greatest integer, since no loop gets that far.
---@param b tenon.ir.Builder
---@param from tenon.LuaValue
---@param limit tenon.LuaValue
---@param step tenon.LuaValue
---@return tenon.ir.Operand count
---@return integer low
---@return integer high
return function(b, from, limit, step)
  local is_rising = numbers.compare(b, "lt", values.integer(0), step)
  local last, is_skipped = clip(b, limit, is_rising)
  local least, most =
    b:fold("select", is_rising, from.integer, last.integer), b:fold("select", is_rising, last.integer, from.integer)
  local span, stride = b:fold("sub", most, least), is_rising == true and step.integer or b:fold("abs", step.integer)
  local count
  if ranges.is_small(from) and ranges.is_small(last) and step.low > LEAST then
    count = b:fold("add", b:fold("floor_div", span, stride), 1)
  elseif is_rising == true and stride == 1 and from.integer == 1 then
    count = last.integer
  else
    local whole = b:fold("add", unsigned_quotient(b, span, stride), 1)
    count = b:fold("select", b:fold("lt", most, least), 0, b:fold("select", b:fold("le", whole, 0), MOST, whole))
  end
  local low = is_rising == true and from.low or math.min(from.low, last.low)
  local high = is_rising == false and from.high or math.max(from.high, last.high)
  return b:fold("select", is_skipped, 0, count), low, high
end
