-- Removes the statements that have no effect, and whose results nothing with an effect needs. Variables that only feed
-- each other round a loop go too.
local ir = require("tenon.compiler.ir")

--- The ops that are needed only for their results or their bodies. A `loop` is not one, since it may never end.
local PASSIVE = { ["if"] = true, ["for"] = true, block = true, stack = true }

---@param statement tenon.ir.Statement
---@return boolean
local function is_passive(statement)
  if statement.op == "scratch" then return statement.result.is_placeholder end
  return PASSIVE[statement.op] or statement.cannot_fail or ir.is_pure(statement)
end

---@param body tenon.ir.Statement[]
---@param is_needed table<table, true>
---@return tenon.ir.Statement[]
local function sweep(body, is_needed)
  local kept = {}
  for _, statement in ipairs(body) do
    if is_needed[statement] then
      kept[#kept + 1] = statement
      statement.body = statement.body and sweep(statement.body, is_needed)
      statement.otherwise = statement.otherwise and sweep(statement.otherwise, is_needed)
    end
  end
  return kept
end

---@param program tenon.ir.Program
return function(program)
  -- The assignments of a variable are a chain, from its last through `earlier`.
  local parents, last, earlier, is_needed, pending, count = {}, {}, {}, {}, {}, 0
  local function need(statement)
    if statement and not is_needed[statement] then
      count = count + 1
      is_needed[statement], pending[count] = true, statement
    end
  end
  ir.walk(program.body, function(statement, parent)
    local result = statement.result
    parents[statement] = parent
    if result then
      earlier[statement], last[result] = last[result], statement
    end
    if not is_passive(statement) then need(statement) end
  end)
  while count > 0 do
    local statement = pending[count]
    count = count - 1
    need(parents[statement])
    for i = 1, #statement do
      local operand = statement[i]
      local assignment = last[operand]
      if assignment then last[operand] = nil end
      while assignment do
        need(assignment)
        assignment = earlier[assignment]
      end
    end
  end
  program.body = sweep(program.body, is_needed)
end
