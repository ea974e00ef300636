-- `math.min`, `math.max` and the rounding of floats to integers. Each may give an integer or a float, and each keeps what
-- bounds it can, so that an index which is clamped and rounded stays plain arithmetic.
local numbers = require("tenon.compiler.frontend.numbers")
local values = require("tenon.compiler.frontend.values")

local rounding = {}

local LIMIT, EXACT_LIMIT = 2.0 ^ 63, 2.0 ^ 53
local LAST_WHOLE = math.maxinteger - 1023 -- the greatest integer that a double holds
local as_float = numbers.as_float

--- The least and the most that a number may be, and whether it is sure not to be NaN.
---@param x tenon.LuaValue
---@return number least
---@return number most
---@return boolean is_ordered
local function bounds_of(x)
  if not x.is_float then return x.low, x.high, true end
  local number = x.number
  if type(number) == "number" and number == number then return number, number, true end
  return x.least or -math.huge, x.most or math.huge, false
end

--- Sets the bounds of `math[op](x, y)`, which is `x` wherever either is NaN.
---@param result tenon.LuaValue
---@param op "min"|"max"
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.LuaValue
local function with_bounds(result, op, x, y)
  local x_least, x_most = bounds_of(x)
  local y_least, y_most, is_ordered = bounds_of(y)
  result.least = (op == "min" or is_ordered) and math[op](x_least, y_least) or x_least
  result.most = (op == "max" or is_ordered) and math[op](x_most, y_most) or x_most
  return result
end

--- `math.min` or `math.max`, which give one of their operands as it is.
---@param b tenon.ir.Builder
---@param op "min"|"max"
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.LuaValue
function rounding.extreme(b, op, x, y)
  if not (x.is_integer or y.is_integer) then
    return with_bounds(values.float(b:fold(op, x.number, y.number)), op, x, y)
  end
  if not (x.is_float or y.is_float) then
    return values.integer(b:fold(op, x.integer, y.integer), math[op](x.low, y.low), math[op](x.high, y.high))
  end
  local takes_y = numbers.compare(b, "lt", op == "min" and y or x, op == "min" and x or y)
  if type(takes_y) == "boolean" then return takes_y and y or x end
  local first, second = x.is_integer and x or y, y.is_integer and y or x
  local low, high = math.min(first.low, second.low), math.max(first.high, second.high)
  local bound = not x.is_float and x or not y.is_float and y
  if bound and op == "max" then low = bound.low end
  if bound and op == "min" then high = bound.high end
  local integer = values.integer(b:fold("select", takes_y, second.integer, first.integer), low, high)
  local is_exact = numbers.is_exact(x) and numbers.is_exact(y)
  local left, right = as_float(b, x), as_float(b, y)
  local number = is_exact and b:fold(op, left, right) or b:fold("select", takes_y, right, left)
  local flag = b:fold("select", takes_y, y.is_integer or false, x.is_integer or false)
  local result = numbers.either(b, flag, integer, bound and (bound == x and y or x).real or number, number)
  result.is_exact, result.is_huge = is_exact, (x.is_huge or not x.is_float) and (y.is_huge or not y.is_float)
  return with_bounds(result, op, x, y)
end

--- What Lua's `math` makes of a whole float: an integer if it fits one.
---@param b tenon.ir.Builder
---@param x tenon.LuaValue The number that was rounded.
---@param whole tenon.ir.Operand
---@return tenon.LuaValue
function rounding.rounded(b, x, whole)
  local least, most = bounds_of(x)
  local operand, is_exact = b:convert("int64", whole), numbers.is_exact(x)
  local flag, integer
  if -EXACT_LIMIT < least and least <= most and most < EXACT_LIMIT then
    flag, integer = b:fold("eq", whole, whole), values.integer(operand, math.floor(least), math.ceil(most))
  else
    flag = b:fold("and", b:fold("le", -LIMIT, whole), b:fold("lt", whole, LIMIT))
    if not is_exact then
      flag, operand = b:fold("or", x.is_integer, flag), b:fold("select", x.is_integer, x.integer, operand)
    end
    integer = values.integer(operand, math.mininteger, is_exact and LAST_WHOLE or math.maxinteger)
  end
  if type(flag) == "table" then flag.is_likely = true end
  -- Adding 0.0 makes -0.0 the float of the integer 0.
  local result = numbers.either(b, flag, integer, whole, b:fold("add", whole, 0.0))
  result.is_exact, result.is_huge, result.unrounded = is_exact, true, x
  return result
end

return rounding
