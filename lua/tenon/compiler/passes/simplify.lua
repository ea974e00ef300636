-- Folds constants, propagates copies and shares common subexpressions, by numbering the values that variables hold.
-- What is known about a variable is forgotten wherever paths that assign it meet.
local folding = require("tenon.compiler.ir.folding")
local ir = require("tenon.compiler.ir")

---@class tenon.Numbered
---@field id integer
---@field holder tenon.ir.Operand The constant that it is, or a variable that held it.
---@field negated tenon.Numbered? The bool that it is the `not` of.
---@field base tenon.Numbered? The integer that it is `offset` more than.
---@field offset integer?

---@class tenon.Simplifier
---@field current table<tenon.ir.Variable, tenon.Numbered> What each variable holds.
---@field known table<string, tenon.Numbered> The values of expressions.
---@field assigned tenon.ir.Variable[] The variables in the order that they were assigned.
---@field count integer
local Simplifier = {}
Simplifier.__index = Simplifier

local HAS_CONSTANTS = { bool = true, int64 = true, float64 = true }

---@param variable tenon.ir.Variable
---@return tenon.Numbered
function Simplifier:value_of(variable)
  local value = self.current[variable]
  if not value then
    self.count = self.count + 1
    value = { id = self.count, holder = variable }
    self.current[variable] = value
  end
  return value
end

--- An operand that has a value here, if there is one.
---@param value tenon.Numbered?
---@return tenon.ir.Operand?
function Simplifier:operand_for(value)
  if not value then return nil end
  local holder = value.holder
  if type(holder) ~= "table" or self.current[holder] == value then return holder end
  return nil
end

--- Gives `x + offset` for an integer sum or difference with a constant, with `x` as far back as is still at hand.
---@param statement tenon.ir.Statement
---@return tenon.ir.Variable? x
---@return integer offset
function Simplifier:as_offset(statement)
  local op, x, offset = statement.op, statement[1], statement[2]
  if op == "add" and math.type(x) then
    x, offset = offset, x
  end
  if (op ~= "add" and op ~= "sub") or math.type(offset) ~= "integer" or type(x) ~= "table" then return nil, 0 end
  local value = self:value_of(x)
  local base = self:operand_for(value.base)
  offset = op == "sub" and -offset or offset
  if type(base) == "table" then return base, value.offset + offset end
  return x, offset --[[@as integer]]
end

---@param statement tenon.ir.Statement
---@return string
function Simplifier:key_of(statement)
  local key = statement.op .. (statement.name or statement.dim or statement.dtype or "") .. statement.result.type
  for i = 1, #statement do
    local operand = statement[i]
    key = key .. (type(operand) == "table" and ":" .. self:value_of(operand).id or (",%q"):format(operand))
  end
  return key
end

--- Simplifies a statement that computes a scalar, and gives the value of its result.
---@param statement tenon.ir.Statement
---@return tenon.Numbered
function Simplifier:compute(statement)
  local base, offset = self:as_offset(statement)
  if base then
    statement.op, statement[1], statement[2] = "add", base, offset
  end
  local op, result, first = statement.op, assert(statement.result), statement[1]
  local same, key
  if op == "move" then
    same = first
  elseif op == "not" and type(first) == "table" then
    same = self:operand_for(self:value_of(first).negated)
  elseif HAS_CONSTANTS[result.type] and op == "convert" then
    same = folding.convert(result.type, first)
  elseif HAS_CONSTANTS[result.type] then
    same = folding.fold(op, first, statement[2], statement[3])
  end
  if same == nil then
    key = self:key_of(statement)
    same = self:operand_for(self.known[key])
  end
  if same ~= nil then
    statement.op, statement.name, statement.dim = "move", nil, nil
    statement[1], statement[2], statement[3], statement[4] = same, nil, nil, nil
    if type(same) == "table" then
      same.name = same.name or result.name
      return self:value_of(same)
    end
  end
  self.count = self.count + 1
  local value = { id = self.count, holder = result }
  if same ~= nil then
    value.holder = same
    return value
  end
  value.negated = op == "not" and type(first) == "table" and self:value_of(first) or nil
  value.base, value.offset = base and self:value_of(base), offset
  self.known[key] = value
  return value
end

--- Simplifies a body, where the bool `condition` may be known to be `truth`, and then forgets what it assigned.
---@param body tenon.ir.Statement[]
---@param condition tenon.Numbered?
---@param truth boolean?
function Simplifier:body(body, condition, truth)
  local first, holders = #self.assigned + 1, {}
  local function assume(value, is_true)
    if type(value.holder) == "table" then
      holders[value], value.holder = value.holder, is_true
    end
  end
  if condition then assume(condition, truth) end
  for i = 1, #body do
    self:statement(body[i], assume)
  end
  for value, holder in pairs(holders) do
    value.holder = holder
  end
  for i = first, #self.assigned do
    self.current[self.assigned[i]] = nil
  end
end

---@param body tenon.ir.Statement[]
---@return boolean
local function stops(body) return #body > 0 and (body[#body].op == "break" or body[#body].op == "fail") end

---@param statement tenon.ir.Statement
---@param assume fun(value: tenon.Numbered, is_true: boolean) Notes a fact for the rest of the enclosing body.
function Simplifier:branch(statement, assume)
  local condition = statement[1]
  if type(condition) == "boolean" then
    statement.body = condition and statement.body or statement.otherwise
    statement.op, statement.otherwise, statement[1] = "block", nil, nil
    return self:body(statement.body)
  end
  ---@cast condition tenon.ir.Variable
  local opposite = self:operand_for(self:value_of(condition).negated)
  if opposite ~= nil then
    statement[1], statement.body, statement.otherwise = opposite, statement.otherwise, statement.body
    return self:branch(statement, assume)
  end
  local value, first = self:value_of(condition), #self.assigned + 1
  self:body(statement.body, value, true)
  local middle = #self.assigned
  self:body(statement.otherwise, value, false)
  -- The second branch may have numbered the earlier value of a variable that the first one assigns.
  for i = first, middle do
    self.current[self.assigned[i]] = nil
  end
  if stops(statement.body) or stops(statement.otherwise) then assume(value, not stops(statement.body)) end
end

---@param statement tenon.ir.Statement
---@param assume fun(value: tenon.Numbered, is_true: boolean)
function Simplifier:statement(statement, assume)
  local current, result = self.current, statement.result
  for i = 1, #statement do
    local operand = self:operand_for(current[statement[i]])
    if operand ~= nil then statement[i] = operand end
  end
  if statement.op == "if" then return self:branch(statement, assume) end
  if result then
    -- Tensors keep their variables, which tell a parallel loop what may overlap.
    local value = result.type ~= "tensor" and ir.is_pure(statement) and self:compute(statement) or nil
    self.assigned[#self.assigned + 1], current[result] = result, value
  end
  if statement.op == "for" or statement.op == "loop" then
    ir.walk(statement.body, function(inner)
      if inner.result then current[inner.result] = nil end
    end)
  end
  if statement.body then self:body(statement.body) end
  if result and statement.op == "for" then current[result] = nil end
end

---@param program tenon.ir.Program
return function(program)
  setmetatable({ current = {}, known = {}, assigned = {}, count = 0 }, Simplifier):body(program.body)
end
