-- Lua's arithmetic and comparisons, on values that are integers, floats, or either.
local ranges = require("tenon.compiler.frontend.ranges")
local values = require("tenon.compiler.frontend.values")

local numbers = {}

local LIMIT = 2.0 ^ 63 -- the least float above every integer
local NUMBER = { is_integer = true, is_float = true }
local ZERO = values.integer(0)

--- Adding less than this to a float beyond the integers leaves it there, since such floats are 1024 or more apart.
local NUDGE = 512

--- Gives the value as a number. It fails at run time where the value is nil or a boolean.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@param need string
---@return tenon.LuaValue
function numbers.expect(b, value, need)
  if value.is_integer == true or value.is_float == true then return value end
  if value.is_tensor then
    values.refuse(b, "%s in a kernel, not a tensor; read an element with x:get(i), or use ops outside the kernel", need)
  elseif value.is_string or value.is_object then
    values.refuse(b, "%s in a kernel, not a string, a table or a function; work it out before the call", need)
  end
  return values.expect(b, value, NUMBER, need) or ZERO
end

--- The number as a float, as Lua converts it.
---@param b tenon.ir.Builder
---@param x tenon.LuaValue
---@return tenon.ir.Operand
function numbers.as_float(b, x) return x.is_float and x.number or b:convert("float64", x.integer) end

local as_float = numbers.as_float

--- Whether `as_float` loses nothing.
---@param x tenon.LuaValue
---@return boolean
function numbers.is_exact(x) return not x.is_integer or x.is_exact or ranges.is_small(x) end

---@param x tenon.LuaValue
---@return tenon.LuaValue
function numbers.integer_case(x)
  local integer = values.integer(x.integer, x.low, x.high)
  integer.is_exact = x.is_exact
  return integer
end

---@param x tenon.LuaValue
---@return tenon.LuaValue
function numbers.float_case(x) return values.float(x.real or x.number) end

--- A number that is `integer` where the flag holds, and otherwise the float `real`.
---@param b tenon.ir.Builder
---@param flag tenon.ir.Operand
---@param integer tenon.LuaValue
---@param real tenon.ir.Operand
---@param number tenon.ir.Operand? Either of them as a float, if that is at hand.
---@return tenon.LuaValue
function numbers.either(b, flag, integer, real, number)
  if flag == true then return integer end
  if flag == false then return values.float(real) end
  local result = values.integer(integer.integer, integer.low, integer.high)
  result.is_integer, result.is_float, result.real = flag, b:op("not", flag), real
  result.number = number or b:fold("select", flag, as_float(b, integer), real)
  return result
end

--- A float as an integer, and whether the two are equal.
---@param b tenon.ir.Builder
---@param float tenon.ir.Operand
---@return tenon.ir.Operand integer
---@return tenon.ir.Operand is_whole
function numbers.truncate(b, float)
  local integer = b:convert("int64", float)
  return integer, b:fold("and", b:fold("eq", b:convert("float64", integer), float), b:fold("lt", float, LIMIT))
end

--- Any value as an integer, and whether it is a number that equals that integer.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@return tenon.LuaValue integer
---@return tenon.ir.Operand is_whole
function numbers.to_integer(b, value)
  local is_integer = value.is_integer or false
  if not value.is_float or value.is_huge then return is_integer and numbers.integer_case(value) or ZERO, is_integer end
  local integer, is_whole = numbers.truncate(b, value.real or value.number)
  return values.integer(is_integer and b:fold("select", is_integer, value.integer, integer) or integer),
    b:fold("or", is_integer, b:fold("and", value.is_float, is_whole))
end

--- Gives the value as an integer. It fails at run time where no integer equals it.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@param need string Such as "an index must be an integer".
---@return tenon.LuaValue
function numbers.expect_integer(b, value, need)
  local x = numbers.expect(b, value, need)
  if not x.is_float then return x end
  local float, format = x.real or x.number, values.escape(need) .. ", not the number %s"
  if x.is_huge and x.is_integer then
    b:fail_if(x.is_float, format, float)
    return numbers.integer_case(x)
  end
  local function convert()
    local integer, is_whole = numbers.truncate(b, float)
    b:fail_if(b:fold("not", is_whole), format, float)
    return integer
  end
  if not x.is_integer then return values.integer(convert()) end
  local result = b:op("move", x.integer)
  b:branch(x.is_float, function() b:assign(result, "move", convert()) end)
  return values.integer(result)
end

--- Whether an op on floats gives just the float of its result on integers, if that does not wrap around. Both round the
--- same exact result, but a product of floats may be -0.0.
---@param op string
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return boolean
local function floats_agree(op, x, y)
  if not (numbers.is_exact(x) and numbers.is_exact(y)) then return false end
  if op == "mul" then return x == y or not (ranges.has_zero(x) and y.low < 0 or ranges.has_zero(y) and x.low < 0) end
  return op == "add" or op == "sub"
end

local BY_ZERO = {
  floor_div = "attempt to divide by zero",
  mod = "attempt to perform 'n%%0'",
  fmod = "bad argument #2 to 'fmod' (zero)",
}

--- An op that gives an integer for two integers, and otherwise a float.
---@param b tenon.ir.Builder
---@param op "add"|"sub"|"mul"|"floor_div"|"mod"|"fmod"
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.LuaValue
function numbers.arithmetic(b, op, x, y)
  if not (x.is_integer and y.is_integer) then return values.float(b:fold(op, as_float(b, x), as_float(b, y))) end
  local flag = b:fold("and", x.is_integer, y.is_integer)
  if BY_ZERO[op] and ranges.has_zero(y) then b:fail_if(b:fold("and", flag, b:fold("eq", y.integer, 0)), BY_ZERO[op]) end
  local low, high, may_wrap = ranges.of(op, x, y)
  local is_fraction = op == "sub" and (y.unrounded == x or x.unrounded == y)
  local integer = is_fraction and ZERO or values.integer(b:fold(op, x.integer, y.integer), low, high)
  if flag == true then return integer end
  -- Beside an integer, the other operand matters to `real` only where it is a float.
  local agrees = is_fraction or not may_wrap and floats_agree(op, x, y)
  local left = not (agrees or y.is_float) and x.real or as_float(b, x)
  local right = not (agrees or x.is_float) and y.real or as_float(b, y)
  local real = BY_ZERO[op] and b:op("move", 0.0) or b:fold(op, left, right)
  -- A float's remainder is slow, and seldom needed where it may be an integer's.
  if BY_ZERO[op] then b:branch(flag, nil, function() b:assign(real, op, left, right) end) end
  local result = numbers.either(b, flag, integer, real, agrees and real or nil)
  if op == "add" or op == "sub" then
    result.is_huge = x.is_huge and not y.is_float and y.low > -NUDGE and y.high < NUDGE
  end
  return result
end

--- `/` or `^`, which work on floats.
---@param b tenon.ir.Builder
---@param op "div"|"pow"
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.LuaValue
function numbers.float_arithmetic(b, op, x, y)
  local left, right = as_float(b, x), as_float(b, y)
  if op == "pow" and right == 2 then return values.float(b:fold("mul", left, left)) end -- as Lua does
  return values.float(b:fold(op, left, right))
end

---@param b tenon.ir.Builder
---@param op "neg"|"abs"
---@param x tenon.LuaValue
---@return tenon.LuaValue
function numbers.unary(b, op, x)
  if not x.is_integer then return values.float(b:fold(op, x.number)) end
  local integer = values.integer(b:fold(op, x.integer), ranges.of(op, x))
  if not x.is_float then return integer end
  local agrees = ranges.is_small(x) and (op == "abs" or not ranges.has_zero(x))
  local real = b:fold(op, agrees and x.number or x.real or x.number)
  return numbers.either(b, x.is_integer, integer, real, agrees and real or nil)
end

--- Whether rounding another number to a float cannot change how it compares with this one.
---@param x tenon.LuaValue
---@return boolean
local function is_clear_of_rounding(x)
  if not x.is_float then return ranges.is_small(x) end
  return not x.is_integer and math.type(x.number) ~= nil and math.abs(x.number --[[@as number]]) < 2.0 ^ 53
end

--- An integer as the nearest float, and the exact rest.
---@param b tenon.ir.Builder
---@param integer tenon.ir.Operand
---@return tenon.ir.Operand nearest
---@return tenon.ir.Operand rest
local function split(b, integer)
  local nearest = b:convert("float64", integer)
  local high, low =
    b:convert("float64", b:fold("and", integer, ~2047)), b:convert("float64", b:fold("and", integer, 2047))
  return nearest, b:fold("add", b:fold("sub", high, nearest), low)
end

--- Compares two numbers by their true values, as Lua does.
---@param b tenon.ir.Builder
---@param op "lt"|"le"|"eq"
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.ir.Operand
function numbers.compare(b, op, x, y)
  if not (x.is_float or y.is_float) then
    local known = ranges.compare(op, x, y)
    if known ~= nil then return known end
    return b:fold(op, x.integer, y.integer)
  end
  local is_x_exact, is_y_exact = numbers.is_exact(x), numbers.is_exact(y)
  if (is_x_exact and is_y_exact) or is_clear_of_rounding(x) or is_clear_of_rounding(y) then
    return b:fold(op, as_float(b, x), as_float(b, y))
  end
  local compare = numbers.compare
  if x.is_float and not is_x_exact then
    local as_integer = compare(b, op, numbers.integer_case(x), y)
    return b:fold("select", x.is_integer, as_integer, compare(b, op, numbers.float_case(x), y))
  elseif y.is_float and not is_y_exact then
    local as_integer = compare(b, op, x, numbers.integer_case(y))
    return b:fold("select", y.is_integer, as_integer, compare(b, op, x, numbers.float_case(y)))
  end
  -- The float less `nearest` is exact wherever the two are close enough for the rest to matter.
  local nearest, rest = split(b, is_x_exact and y.integer or x.integer)
  if is_x_exact then return b:fold(op, b:fold("sub", x.number, nearest), rest) end
  return b:fold(op, rest, b:fold("sub", y.number, nearest))
end

return numbers
