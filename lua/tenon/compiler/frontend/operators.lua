-- Lua's operators, on values of any kind.
local numbers = require("tenon.compiler.frontend.numbers")
local ranges = require("tenon.compiler.frontend.ranges")
local values = require("tenon.compiler.frontend.values")

local operators = {}

local NUMBER = { is_integer = true, is_float = true }

---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@return tenon.LuaValue
function operators.operand(b, value) return numbers.expect(b, value, "arithmetic needs a number") end

---@param b tenon.ir.Builder
---@param op string
---@param left tenon.LuaValue
---@param right tenon.LuaValue? None for `not`.
---@return tenon.LuaValue
function operators.bitwise(b, op, left, right)
  local need = "a bitwise operator needs a number that has an integer representation"
  local x = numbers.expect_integer(b, left, need)
  if not right then return values.integer(b:fold(op, x.integer), ranges.of(op, x)) end
  local y = numbers.expect_integer(b, right, need)
  -- Lua compiles `x << 3` as `x >> -3`.
  if op == "shift_right" and y.low == y.high and y.low < 0 then
    op, y = "shift_left", values.integer(-math.max(y.low, -64))
  end
  return values.integer(b:fold(op, x.integer, y.integer), ranges.of(op, x, y))
end

--- The binary operators, by the names of their instructions.
---@type table<string, fun(b: tenon.ir.Builder, x: tenon.LuaValue, y: tenon.LuaValue): tenon.LuaValue>
operators.BINARY = {}

for name, op in pairs({
  ADD = "add",
  SUB = "sub",
  MUL = "mul",
  IDIV = "floor_div",
  MOD = "mod",
  DIV = "div",
  POW = "pow",
}) do
  local apply, operand =
    (op == "div" or op == "pow") and numbers.float_arithmetic or numbers.arithmetic, operators.operand
  operators.BINARY[name] = function(b, x, y) return apply(b, op, operand(b, x), operand(b, y)) end
end

for name, op in pairs({ BAND = "and", BOR = "or", BXOR = "xor", SHL = "shift_left", SHR = "shift_right" }) do
  operators.BINARY[name] = function(b, x, y) return operators.bitwise(b, op, x, y) end
end

--- Compares numbers. Where only their ranges decide, the answer is kept from the translator, so that which branches it
--- checks does not depend on how much it can prove.
---@param b tenon.ir.Builder
---@param op "lt"|"le"|"eq"
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.ir.Operand
local function compare(b, op, x, y)
  local result = numbers.compare(b, op, x, y)
  local is_by_range = type(result) == "boolean" and (x.low ~= x.high or y.low ~= y.high)
  return is_by_range and b:op("move", result) or result
end

--- `<` or `<=`
---@param b tenon.ir.Builder
---@param op "lt"|"le"
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.ir.Operand
function operators.order(b, op, x, y)
  local need = "a comparison needs a number"
  return compare(b, op, numbers.expect(b, x, need), numbers.expect(b, y, need))
end

---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@param number tenon.LuaValue? The value, narrowed to its numbers.
---@return tenon.ir.Operand
local function is_number(b, value, number)
  return number == value or b:fold("or", value.is_integer or false, value.is_float or false)
end

--- `==`
---@param b tenon.ir.Builder
---@param x tenon.LuaValue
---@param y tenon.LuaValue
---@return tenon.ir.Operand
function operators.equal(b, x, y)
  if (x.is_tensor and y.is_tensor) or (x.is_object and y.is_object) then
    values.refuse(b, "a kernel cannot compare two tensors, tables or functions; pass the answer as a boolean")
  end
  local result = false ---@type tenon.ir.Operand
  local function allow(is_x, is_y, is_equal)
    result = b:fold("or", result, b:fold("and", b:fold("and", is_x, is_y), is_equal))
  end
  if x.is_nil and y.is_nil then allow(x.is_nil, y.is_nil, true) end
  if x.is_boolean and y.is_boolean then allow(x.is_boolean, y.is_boolean, b:fold("eq", x.truth, y.truth)) end
  if x.is_string and y.is_string then allow(x.is_string, y.is_string, b:fold("eq", x.text, y.text)) end
  local left, right = values.narrow(x, NUMBER), values.narrow(y, NUMBER)
  if left and right then allow(is_number(b, x, left), is_number(b, y, right), compare(b, "eq", left, right)) end
  return result
end

return operators
