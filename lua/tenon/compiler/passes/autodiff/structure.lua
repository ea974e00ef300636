-- Replaces each `break` by a flag, so that every body runs to its end and can be walked backwards.
--
-- What followed a `break` runs under an `if` on the flags. A loop that can be left gets an `exit`: an operand that is
-- read after its body, and ends the loop if it holds. No `block` remains. An arm that is only there for the flags'
-- sake says `forget` of the variables that are dead on its path, so that they need not be merged.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")
local liveness = require("tenon.compiler.passes.autodiff.liveness")

---@class tenon.ir.Structurer
---@field b tenon.ir.Builder
---@field flags table<tenon.ir.Statement, tenon.ir.Variable> True while the statement is being left.
---@field live_after table<tenon.ir.Statement, tenon.ir.Variables>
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

--- Forgets the scalars that some statements assign, unless they are live after one of the `continuations`.
---@param skipped tenon.ir.Statement[]
---@param continuations tenon.ir.Statement[]
function Structurer:forget(skipped, continuations)
  ir.walk(skipped, function(statement)
    local variable = statement.result
    local is_dead = variable and variable.type ~= "tensor" and variable.type ~= "stack"
    for _, continuation in ipairs(continuations) do
      is_dead = is_dead and not self.live_after[continuation][variable]
    end
    if is_dead then self.b:emit({ op = "forget", result = variable }) end
  end)
end

---@param statement tenon.ir.Statement
---@return tenon.ir.Statement[] targets
function Structurer:branch(statement)
  local b, branch, targets = self.b, self.b:branch(statement[1]), {}
  for _, arm in ipairs({ "body", "otherwise" }) do
    b:inside(branch[arm], function() targets[arm] = self:body(statement[arm], 1) end)
  end
  local all = union(targets.body, targets.otherwise)
  for arm, other in pairs(all[1] and { body = "otherwise", otherwise = "body" } or {}) do
    local last = statement[arm][#statement[arm]]
    local continuations = union(targets[arm], last and last.op == "break" and {} or { statement })
    b:inside(branch[arm], self.forget, self, statement[other], continuations)
  end
  return all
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
    return self:branch(statement)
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
        self.b:branch(
          self:is_leaving(targets),
          function() self:forget(table.move(body, i + 1, #body, 1, {}), targets) end,
          function() targets = union(targets, self:body(body, i + 1)) end
        )
      end
      return targets
    end
  end
  return {}
end

---@param body tenon.ir.Statement[]
---@return tenon.ir.Statement[]
return function(body)
  local structurer = setmetatable({ b = builder.new(), flags = {}, live_after = liveness(body).after }, Structurer)
  structurer:body(body, 1)
  return structurer.b.body
end
