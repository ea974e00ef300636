-- Works out an arithmetic statement at compile time, where its operands allow. Every rule keeps the result's bits.
local folding = {}

local math_type = math.type

---@param value any
---@return boolean
local function is_integer(value) return math_type(value) == "integer" end

--- Whether two operands are the same variable or the same constant. Unlike `==`, it tells 0, 0.0 and -0.0 apart.
---@param a tenon.ir.Operand?
---@param b tenon.ir.Operand?
---@return boolean
function folding.is_same(a, b) return a == b and math_type(a) == math_type(b) and (a ~= 0 or 1 / a == 1 / b) end

---@param divide fun(a: number, b: number): number
---@return fun(a: number, b: number): number
local function giving_zero(divide)
  return function(a, b) return is_integer(b) and b == 0 and 0 or divide(a, b) end
end

--- What each op gives for constants.
---@type table<string, function>
folding.EVALUATE = {
  add = function(a, b) return a + b end,
  sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end,
  div = function(a, b) return a / b end,
  pow = function(a, b) return a ^ b end,
  neg = function(a) return -a end,
  abs = math.abs,
  floor_div = giving_zero(function(a, b) return a // b end),
  mod = giving_zero(function(a, b) return a % b end),
  fmod = giving_zero(math.fmod),
  min = math.min,
  max = math.max,
  ["and"] = function(a, b) return is_integer(a) and a & b or (a and b) end,
  ["or"] = function(a, b) return is_integer(a) and a | b or (a or b) end,
  xor = function(a, b) return is_integer(a) and a ~ b or a ~= b end,
  ["not"] = function(a) return is_integer(a) and ~a or not a end,
  shift_left = function(a, b) return a << b end,
  shift_right = function(a, b) return a >> b end,
  eq = function(a, b) return a == b end,
  ne = function(a, b) return a ~= b end,
  lt = function(a, b) return a < b end,
  le = function(a, b) return a <= b end,
  floor = function(a) return a // 1 end,
  ceil = function(a) return -(-a // 1) end,
  sqrt = math.sqrt,
}

--- A rule for an op that gives the other operand where one is `neutral`, and `absorbing` where one is that.
---@param neutral tenon.ir.Operand
---@param absorbing tenon.ir.Operand?
---@return fun(a: tenon.ir.Operand, b: tenon.ir.Operand): tenon.ir.Operand?
local function symmetric(neutral, absorbing)
  return function(a, b)
    if type(a) ~= "table" then
      a, b = b, a
    end
    if folding.is_same(b, neutral) then return a end
    if folding.is_same(b, absorbing) then return b end
    return nil
  end
end

---@param a tenon.ir.Operand
---@param b tenon.ir.Operand
---@return tenon.ir.Operand?
local function unless_zero(a, b) return is_integer(b) and b == 0 and a or nil end

--- What each op gives where only some operands are constants, or nil.
---@type table<string, function>
local IDENTITIES = {
  add = symmetric(0),
  mul = symmetric(1, 0),
  ["and"] = symmetric(true, false),
  ["or"] = symmetric(false, true),
  sub = unless_zero,
  shift_left = unless_zero,
  shift_right = unless_zero,
  floor_div = function(a, b) return is_integer(b) and b == 1 and a or nil end,
}

---@param condition tenon.ir.Operand
---@param a tenon.ir.Operand
---@param b tenon.ir.Operand
---@return tenon.ir.Operand?
local function fold_select(condition, a, b)
  if condition == true or folding.is_same(a, b) then return a end
  if condition == false then return b end
  return a == true and b == false and condition or nil
end

--- The operand that the op gives, or nil if that is not known.
---@param op string
---@param a tenon.ir.Operand?
---@param b tenon.ir.Operand?
---@param c tenon.ir.Operand?
---@return tenon.ir.Operand?
function folding.fold(op, a, b, c)
  ---@cast a -?
  ---@cast b -?
  ---@cast c -?
  if op == "select" then return fold_select(a, b, c) end
  local is_a_known, is_b_known = type(a) ~= "table", type(b) ~= "table"
  local rule
  if is_a_known and is_b_known then
    rule = folding.EVALUATE[op]
  elseif is_a_known or is_b_known then
    rule = IDENTITIES[op]
  end
  if rule then return rule(a, b) end
  return nil
end

--- The operand that a conversion gives, or nil if that is not known.
---@param type string
---@param operand tenon.ir.Operand
---@return tenon.ir.Operand?
function folding.convert(type, operand)
  if not math_type(operand) then return nil end
  if type == "float64" then return is_integer(operand) and operand + 0.0 or operand end
  return type == "int64" and math.tointeger(operand) or nil
end

return folding
