-- Replaces each `break` by a flag, so that every body runs to its end and can be walked backwards.
--
-- What followed a `break` runs under an `if` on the flags. A loop that can be left gets an `exit`: an operand that is
-- read after its body, and ends the loop if it holds. No `block` remains.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

---@class tenon.ir.Structurer
---@field b tenon.ir.Builder
---@field flags table<tenon.ir.Statement, tenon.ir.Variable> True while the statement is being left.
local Structurer = {}
Structurer.__index = Structurer

---@param targets tenon.ir.Statement[]
---@param others tenon.ir.Statement[]
---@param except tenon.ir.Statement?
---@return tenon.ir.Statement[]
local function union(targets, others, except)
  local joined, is_seen = {}, { [except or false] = true }
  for _, list in ipairs({ targets, others }) do
    for _, target in ipairs(list) do
      if not is_seen[target] then
        joined[#joined + 1], is_seen[target] = target, true
      end
    end
  end
  return joined
end

---@param targets tenon.ir.Statement[]
---@return tenon.ir.Operand
function Structurer:is_leaving(targets)
  local condition = self.flags[targets[1]] or false
  for i = 2, #targets do
    condition = self.b:op("or", condition, self.flags[targets[i]])
  end
  return condition
end

---@param statement tenon.ir.Statement A `for` or a `loop`.
---@return tenon.ir.Statement[] targets
function Structurer:loop(statement)
  local b, targets = self.b, {}
  local loop = b:emit({ op = statement.op, result = statement.result, body = {}, statement[1] })
  loop.parallel, loop.shares_sums, loop.reduces = statement.parallel, statement.shares_sums, statement.reduces
  b:inside(loop.body, function()
    targets = self:body(statement.body, 1)
    if #targets > 0 or loop.op == "loop" then loop.exit = self:is_leaving(targets) end
  end)
  -- The flags are false as an iteration begins. Saying so keeps them from being carried round the loop.
  for _, target in ipairs(targets) do
    table.insert(loop.body, 1, { op = "move", result = self.flags[target], false })
  end
  return union(targets, {}, statement)
end

--- Emits a statement, and gives the statements around it that it may leave.
---@param statement tenon.ir.Statement
---@return tenon.ir.Statement[] targets
function Structurer:statement(statement)
  local b, op = self.b, statement.op
  b.where = statement.where
  if op == "break" then
    b:assign(self.flags[statement.target], "move", true)
    return { statement.target }
  elseif op == "if" then
    local first, second = {}, {}
    b:branch(
      statement[1],
      function() first = self:body(statement.body, 1) end,
      function() second = self:body(statement.otherwise, 1) end
    )
    return union(first, second)
  elseif not statement.body then
    b:emit(ir.copy({ statement })[1])
    return {}
  end
  self.flags[statement] = ir.variable("bool", "leaves")
  if op ~= "block" then return self:loop(statement) end
  b:assign(self.flags[statement], "move", false)
  return union(self:body(statement.body, 1), {}, statement)
end

---@param body tenon.ir.Statement[]
---@param from integer
---@return tenon.ir.Statement[] targets
function Structurer:body(body, from)
  for i = from, #body do
    local targets = self:statement(body[i])
    if #targets > 0 then
      if i < #body and body[i].op ~= "break" then
        self.b:branch(self:is_leaving(targets), nil, function() targets = union(targets, self:body(body, i + 1)) end)
      end
      return targets
    end
  end
  return {}
end

---@param body tenon.ir.Statement[]
---@return tenon.ir.Statement[]
return function(body)
  local structurer = setmetatable({ b = builder.new(), flags = {} }, Structurer)
  structurer:body(body, 1)
  return structurer.b.body
end
