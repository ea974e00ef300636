-- Parses the Python expressions in which an export states its constraints: guards such as `L['x'].size()[1] % 3 == 0`,
-- and sizes such as `2*s4` or `Mul(Integer(2), Symbol('s4'))`. Their text is never run as code.
local numbers = require("tenon.formats.pt2.numbers")

---@class tenon.pt2.Source An input, or something about it, that a guard reads.
---@field path (string|integer)[] The keys that lead to the input.
---@field method? string Such as "size".
---@field dim? integer

--- Takes the values of an expression's symbols, by name, and of its sources, by source.
---@alias tenon.pt2.Evaluate fun(known: table<string|tenon.pt2.Source, any>): any

---@class tenon.pt2.Expression
---@field text string
---@field evaluate tenon.pt2.Evaluate
---@field symbols string[] Each once.
---@field sources tenon.pt2.Source[]

---@class tenon.pt2.Parser: tenon.pt2.Expression
---@field at integer
---@field terms integer
---@field has_symbol table<string, boolean>
---@field fail tenon.Fail
local Parser = {}
Parser.__index = Parser

local MAX_TERMS = 5000 -- which also bounds the depth of recursion

local CONSTANTS = { True = true, False = false, inf = math.huge, ["math.inf"] = math.huge, ["math.nan"] = 0 / 0 }
local NOT, SIGN, POWER = 3, 11, 12

--- Python's binary operators, each with its precedence and its function. A longer one comes before its prefix.
local OPERATORS = {
  { "or%f[^%w_]", 1, "or" },
  { "and%f[^%w_]", 2, "and" },
  { "<<", 8, "lshift" },
  { ">>", 8, "rshift" },
  { "==", 4, "eq" },
  { "!=", 4, "ne" },
  { "<=", 4, "le" },
  { ">=", 4, "ge" },
  { "<", 4, "lt" },
  { ">", 4, "gt" },
  { "|", 5, "or_" },
  { "%^", 6, "xor" },
  { "&", 7, "and_" },
  { "%+", 9, "add" },
  { "%-", 9, "sub" },
  { "%*%*", POWER, "pow" },
  { "%*", 10, "mul" },
  { "//", 10, "floordiv" },
  { "/", 10, "truediv" },
  { "%%", 10, "mod" },
}

---@param problem string
---@return any
function Parser:refuse(problem) return self.fail("cannot read the constraint %s: %s", self.text, problem) end

--- Skips spaces, then takes what `pattern` matches there, if it does.
---@param pattern string
---@return string?
function Parser:take(pattern)
  self.at = self.text:match("^%s*()", self.at)
  local token = self.text:match("^" .. pattern, self.at)
  if token then self.at = self.at + #token end
  return token
end

---@param pattern string
---@return string
function Parser:expect(pattern)
  return self:take(pattern) or self:refuse(("it is malformed at column %d"):format(self.at)) --[[@as string]]
end

---@return string?
function Parser:string()
  local quoted = self:take("'[^']*'") or self:take('"[^"]*"')
  return quoted and quoted:sub(2, -2)
end

---@return integer
function Parser:integer()
  return math.tointeger(tonumber(self:expect("%-?%d+"))) or self:refuse("an index is too large") --[[@as integer]]
end

---@param value any
---@return tenon.pt2.Evaluate
local function constant(value)
  return function() return value end
end

---@param name string
---@param operands tenon.pt2.Evaluate[]
---@return tenon.pt2.Evaluate
function Parser:application(name, operands)
  local first, second = operands[1], operands[2]
  if name == "or" then
    return function(known) return numbers.is_true(first(known)) or numbers.is_true(second(known)) end
  elseif name == "and" then
    return function(known) return numbers.is_true(first(known)) and numbers.is_true(second(known)) end
  end
  local f = numbers.find(name) or self:refuse(("the function %s is unknown"):format(name))
  return function(known)
    local values = {}
    for i, operand in ipairs(operands) do
      values[i] = operand(known)
    end
    return f(values)
  end
end

---@param name string
---@return tenon.pt2.Evaluate
function Parser:symbol(name)
  if not self.has_symbol[name] then table.insert(self.symbols, name) end
  self.has_symbol[name] = true
  return function(known) return known[name] end
end

--- What follows an `L`.
---@return tenon.pt2.Evaluate
function Parser:source()
  local source = { path = {} }
  while not source.method do
    if self:take("%[") then
      table.insert(source.path, self:string() or self:integer())
      self:expect("%]")
    elseif self:take("%.") then
      local name = self:expect("[%a_][%w_]*")
      if self:take("%(%)") then source.method = name end
      if not source.method then table.insert(source.path, name) end
    else
      break
    end
  end
  if source.method and self:take("%[") then
    source.dim = self:integer()
    self:expect("%]")
  end
  table.insert(self.sources, source)
  return function(known) return known[source] end
end

--- What follows the parenthesis of a call.
---@param name string
---@return tenon.pt2.Evaluate
function Parser:call(name)
  if name == "Symbol" then
    local symbol = self:symbol(self:string() or self:expect("'"))
    self:expect("[^()]*%)") -- SymPy's assumptions, such as `positive=True`
    return symbol
  end
  if name == "and" or name == "or" then self:refuse(("'%s' lacks an operand"):format(name)) end
  local operands = {}
  repeat
    operands[#operands + 1] = self:conditional()
  until not self:take(",")
  self:expect("%)")
  return self:application(name, operands)
end

---@return tenon.pt2.Evaluate
function Parser:operand()
  self.terms = self.terms + 1
  if self.terms > MAX_TERMS then self:refuse(("it has more than %d terms"):format(MAX_TERMS)) end
  if self:take("not%f[^%w_]") then return self:application("not_", { self:binary(NOT) }) end
  if self:take("%-") then return self:application("neg", { self:binary(SIGN) }) end
  if self:take("%(") then
    local inner = self:conditional()
    self:expect("%)")
    return inner
  end
  local numeral = self:take("%d[%d.]*[eE][+-]?%d+") or self:take("%d[%d.]*")
  if numeral then return constant(tonumber(numeral) or self:refuse(numeral .. " is not a number")) end
  if self:take("L%f[%[]") then return self:source() end
  local name = self:expect("[%a_][%w_.]*")
  if self:take("%(") then return self:call(name) end
  if CONSTANTS[name] ~= nil then return constant(CONSTANTS[name]) end
  return self:symbol(name)
end

--- Takes the next operator if it binds at least as tightly as `least`.
---@param least integer
---@return string? name
---@return integer precedence
function Parser:operator(least)
  local start = self.at
  for _, operator in ipairs(OPERATORS) do
    if self:take(operator[1]) then
      if operator[2] >= least then return operator[3], operator[2] end
      break
    end
  end
  self.at = start
  return nil, 0
end

---@param least integer
---@return tenon.pt2.Evaluate
function Parser:binary(least)
  local left = self:operand()
  while true do
    local name, precedence = self:operator(least)
    if not name then return left end
    left = self:application(name, { left, self:binary(precedence == POWER and SIGN or precedence + 1) })
  end
end

---@return tenon.pt2.Evaluate
function Parser:conditional()
  local value = self:binary(1)
  if not self:take("if%f[^%w_]") then return value end
  local condition = self:binary(1)
  self:expect("else%f[^%w_]")
  local otherwise = self:conditional()
  return function(known) return (numbers.is_true(condition(known)) and value or otherwise)(known) end
end

---@param text string
---@param fail tenon.Fail
---@return tenon.pt2.Expression
return function(text, fail)
  local parser =
    setmetatable({ text = text, at = 1, terms = 0, symbols = {}, has_symbol = {}, sources = {}, fail = fail }, Parser)
  local evaluate = parser:conditional()
  parser:expect("$")
  return { text = text, evaluate = evaluate, symbols = parser.symbols, sources = parser.sources }
end
