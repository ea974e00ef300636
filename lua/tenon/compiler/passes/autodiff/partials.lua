-- The derivatives of the IR's arithmetic. Each multiplies a change by a partial derivative, so it serves both modes.
--
-- Products go through `mul_or_zero`: a change of 0 stays 0 where the partial is infinite, as in an arm that a `select`
-- does not take.
local ir = require("tenon.compiler.ir")

local partials = {}

--- Gives `change` times the partial derivative by one operand. It also gets the result, and then the operands.
---@alias tenon.ir.Partial fun(b: tenon.ir.Builder, change: tenon.ir.Operand, ...: tenon.ir.Operand): tenon.ir.Operand

---@param b tenon.ir.Builder
---@param change tenon.ir.Operand
---@param factor tenon.ir.Operand
---@return tenon.ir.Operand
local function times(b, change, factor)
  if factor == 1 then return change end
  local is_harmless = type(factor) == "number" and factor ~= 0 and math.abs(factor) < math.huge
  return b:op(is_harmless and "mul" or "mul_or_zero", change, factor)
end

---@type tenon.ir.Partial
local function over(b, change, divisor)
  return times(b, change, type(divisor) == "number" and 1 / divisor or b:op("div", 1.0, divisor))
end

---@type tenon.ir.Partial
local function same(_, change) return change end

---@type tenon.ir.Partial
local function negated(b, change) return b:op("neg", change) end

--- The partials of an op that gives its last operand if `test` holds of its operands, and else the one before.
---@param test fun(b: tenon.ir.Builder, x: tenon.ir.Operand, y: tenon.ir.Operand): tenon.ir.Operand
---@return tenon.ir.Partial[]
local function choice(test)
  return {
    function(b, change, _, x, y) return b:op("select", test(b, x, y), 0.0, change) end,
    function(b, change, _, x, y) return b:op("select", test(b, x, y), change, 0.0) end,
  }
end

---@type tenon.ir.Partial
local function arcsine(b, change, _, x)
  return over(b, change, b:op("sqrt", b:op("mul", b:op("sub", 1.0, x), b:op("add", 1.0, x))))
end

---@param base number
---@return tenon.ir.Partial[]
local function logarithm(base)
  return { function(b, change, _, x) return over(b, change, b:op("mul", x, math.log(base))) end }
end

---@type tenon.ir.Partial
local function over_squares(b, change, y, x) return over(b, change, b:op("add", b:op("mul", x, x), b:op("mul", y, y))) end

local PRODUCT = {
  function(b, change, _, _, y) return times(b, change, y) end,
  function(b, change, _, x) return times(b, change, x) end,
}

--- By op and then by operand. An op that is listed with no partials carries no derivative.
---@type table<string, table<integer, tenon.ir.Partial>>
local RULES = {
  move = { same },
  add = { same, same },
  sub = { same, negated },
  neg = { negated },
  mul = PRODUCT,
  mul_or_zero = PRODUCT,
  div = {
    function(b, change, _, _, y) return over(b, change, y) end,
    function(b, change, quotient, _, y) return b:op("neg", times(b, over(b, change, y), quotient)) end,
  },
  pow = {
    function(b, change, _, x, y)
      if y == 2 then return times(b, change, b:op("add", x, x)) end
      local lower = b:op("pow", x, type(y) == "number" and y - 1 or b:op("sub", y, 1.0))
      return times(b, change, times(b, lower, y))
    end,
    function(b, change, power, x) return times(b, change, times(b, power, b:op("log", x))) end,
  },
  mod = { same, function(b, change, _, x, y) return b:op("neg", times(b, change, b:op("floor_div", x, y))) end },
  fmod = {
    same,
    function(b, change, rest, x, y) return times(b, change, b:op("div", b:op("sub", rest, x), y)) end,
  },
  abs = {
    function(b, change, _, x)
      local from_above = b:op("select", b:op("lt", 0.0, x), change, 0.0)
      return b:op("select", b:op("lt", x, 0.0), b:op("neg", change), from_above)
    end,
  },
  min = choice(function(b, x, y) return b:op("lt", y, x) end),
  max = choice(function(b, x, y) return b:op("lt", x, y) end),
  select = {
    [2] = function(b, change, _, condition) return b:op("select", condition, change, 0.0) end,
    [3] = function(b, change, _, condition) return b:op("select", condition, 0.0, change) end,
  },
  convert = { same },
  sqrt = { function(b, change, root) return times(b, change, b:op("div", 0.5, root)) end },
  exp = { function(b, change, power) return times(b, change, power) end },
  log = { function(b, change, _, x) return over(b, change, x) end },
  log2 = logarithm(2),
  log10 = logarithm(10),
  sin = { function(b, change, _, x) return times(b, change, b:op("cos", x)) end },
  cos = { function(b, change, _, x) return b:op("neg", times(b, change, b:op("sin", x))) end },
  tan = { function(b, change, slope) return times(b, change, b:op("add", 1.0, b:op("mul", slope, slope))) end },
  asin = { arcsine },
  acos = { function(b, ...) return b:op("neg", arcsine(b, ...)) end },
  sinh = { function(b, change, _, x) return times(b, change, b:op("cosh", x)) end },
  cosh = { function(b, change, _, x) return times(b, change, b:op("sinh", x)) end },
  tanh = { -- 1 - y * y would cancel in the tails.
    function(b, change, _, x)
      local secant = b:op("div", 1.0, b:op("cosh", x))
      return times(b, change, b:op("mul", secant, secant))
    end,
  },
  atan2 = {
    function(b, change, _, y, x) return times(b, over_squares(b, change, y, x), x) end,
    function(b, change, _, y, x) return b:op("neg", times(b, over_squares(b, change, y, x), y)) end,
  },
  floor = {},
  ceil = {},
  floor_div = {},
}

--- The partials of a statement whose result is a float.
---@param statement tenon.ir.Statement
---@return table<integer, tenon.ir.Partial>
function partials.of(statement)
  -- Only fused passes have other ops and floats, and they are made after every derivative has been taken.
  local rules = statement.result.type == "float64" and RULES[statement.op]
  return rules or error(("the IR's %s of %s has no derivative"):format(statement.op, statement.result.type))
end

local CALLS_LIBRARY = {}
for op in ("pow exp log log2 log10 sin cos tan asin acos sinh cosh tanh atan2 elementwise"):gmatch("%S+") do
  CALLS_LIBRARY[op] = true
end

--- Whether a statement is pure, and quicker to compute again than to record.
---@param statement tenon.ir.Statement
---@return boolean
function partials.is_cheap(statement)
  local op = statement.op
  local is_square = op == "pow" and statement[2] == 2
  local is_remainder = (op == "mod" or op == "fmod") and statement.result.type == "float64"
  return ir.is_pure(statement) and (is_square or not (CALLS_LIBRARY[op] or is_remainder))
end

return partials
