-- Python's arithmetic on sizes and other plain numbers, for the nodes of a graph and for its constraints.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

local numbers = {}

---@param value any
---@return number
local function as_number(value)
  if type(value) == "boolean" then return value and 1 or 0 end
  if type(value) ~= "number" then errors.raise("the program needs a number, but has %s", core.describe(value)) end
  return value
end

---@param value number
---@return integer
local function as_integer(value)
  return math.tointeger(value) or errors.check(nil, "the program needs an integer, but has %s", value)
end

---@param value any
---@return boolean
function numbers.is_true(value) return as_number(value) ~= 0 end

---@param divisor number
---@return number
local function nonzero(divisor)
  if divisor == 0 then errors.raise("the program divides a size or another number by 0") end
  return divisor
end

---@param base number
---@param exponent number
---@return number
local function power(base, exponent)
  if math.type(base) == "float" or math.type(exponent) == "float" or exponent < 0 then return base ^ exponent end
  if exponent == 0 then return 1 end
  local root = power(base, exponent // 2)
  return root * root * (exponent % 2 == 1 and base or 1)
end

--- Ties go to the even neighbour.
---@param x number
---@return integer
local function round(x)
  local below = as_integer(math.floor(x))
  return (x - below > 0.5 or (x - below == 0.5 and below % 2 == 1)) and below + 1 or below
end

---@param x number
---@return integer
local function truncate(x) return as_integer(x < 0 and math.ceil(x) or math.floor(x)) end

local UNARY = {
  neg = function(x) return -x end,
  pos = function(x) return x end,
  not_ = function(x) return x == 0 end,
  float = function(x) return x + 0.0 end,
  floor = function(x) return as_integer(math.floor(x)) end,
  ceil = function(x) return as_integer(math.ceil(x)) end,
  log2 = function(x) return math.log(x, 2) end,
  trunc = truncate,
  round = round,
}
for name in ("abs sqrt sin cos tan asin acos atan"):gmatch("%S+") do
  UNARY[name] = math[name]
end

local BINARY = {
  add = function(a, b) return a + b end,
  sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end,
  truediv = function(a, b) return a / nonzero(b) end,
  floordiv = function(a, b) return a // nonzero(b) end,
  mod = function(a, b) return a % nonzero(b) end,
  pow = power,
  lshift = function(a, b) return as_integer(a) << as_integer(b) end,
  rshift = function(a, b) return as_integer(a) // (1 << math.min(math.max(as_integer(b), 0), 62)) end,
  and_ = function(a, b) return as_integer(a) & as_integer(b) end,
  or_ = function(a, b) return as_integer(a) | as_integer(b) end,
  xor = function(a, b) return as_integer(a) ~ as_integer(b) end,
  max = math.max,
  min = math.min,
  eq = function(a, b) return a == b end,
  ne = function(a, b) return a ~= b end,
  lt = function(a, b) return a < b end,
  le = function(a, b) return a <= b end,
  gt = function(a, b) return a > b end,
  ge = function(a, b) return a >= b end,
}

local KEEPS_BOOLEANS = { and_ = true, or_ = true, xor = true }

--- Each takes a list of operands. One of two operands takes more too, as SymPy's `Add` does.
---@type table<string, fun(operands: any[]): any>
local FUNCTIONS = {}

for name, f in pairs(UNARY) do
  FUNCTIONS[name] = function(operands) return f(as_number(operands[1])) end
end

for name, f in pairs(BINARY) do
  FUNCTIONS[name] = function(operands)
    local result, is_logical = operands[1], KEEPS_BOOLEANS[name] and type(operands[1]) == "boolean"
    for i = 2, #operands do
      result, is_logical = f(as_number(result), as_number(operands[i])), is_logical and type(operands[i]) == "boolean"
    end
    if is_logical then return numbers.is_true(result) end
    return result
  end
end

function FUNCTIONS.ite(operands) return operands[numbers.is_true(operands[1]) and 2 or 3] end

function FUNCTIONS.sum(operands) return FUNCTIONS.add(type(operands[1]) == "table" and operands[1] or operands) end

--- Other names for the functions: Python's, PyTorch's without their `sym_`, and SymPy's.
local SYNONYMS = {
  ["not"] = "not_",
  int = "trunc",
  cast_symbool_to_symint_guardless = "pos",
  Integer = "pos",
  Rational = "truediv",
  Add = "add",
  Mul = "mul",
  Pow = "pow",
  PowByNatural = "pow",
  FloorDiv = "floordiv",
  CleanDiv = "floordiv",
  Mod = "mod",
  PythonMod = "mod",
  Max = "max",
  Min = "min",
}

local MODULES = { [""] = true, _operator = true, builtins = true, math = true, torch = true }

--- Finds a function by a name such as "_operator.mul", "torch.sym_max" or "FloorDiv".
---@param qualified string
---@return (fun(operands: any[]): any)?
function numbers.find(qualified)
  local module, name = qualified:match("^([%w_]*)%.([%w_]+)$")
  if not MODULES[module or ""] then return nil end
  name = (name or qualified):gsub("^_?sym_", "")
  return FUNCTIONS[SYNONYMS[name] or name]
end

return numbers
