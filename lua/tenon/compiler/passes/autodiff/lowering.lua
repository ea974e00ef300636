-- Turns the form that `ssa.lua` describes back into plain IR.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

local lowering = {}

---@param b tenon.ir.Builder
---@param pick tenon.ir.Statement
---@param k integer The first origin that may be the one.
local function choose(b, pick, k)
  local count = #pick.tags
  local function show()
    local view = pick[1 + k] --[[@as tenon.ir.Variable]]
    for depth = view.ndim - pick.result.ndim, 1, -1 do
      view = b:row(view, pick[1 + count + depth])
    end
    b:assign(pick.result, "move", view)
  end
  if k > count then return end
  -- Where the variable was never assigned no tag matches, and its indices may be out of range.
  if k == count and pick[1 + k].ndim == pick.result.ndim then return show() end
  b:branch(b:op("eq", pick[1], pick.tags[k]), show, function() choose(b, pick, k + 1) end)
end

--- Expands each `pick` and `exit`, and keeps the variables.
---@param body tenon.ir.Statement[]
---@return tenon.ir.Statement[]
function lowering.expand(body)
  local b = builder.new()
  for _, statement in ipairs(body) do
    b.where = statement.where
    if statement.op == "pick" then
      choose(b, statement, 1)
    elseif not statement.body then
      b:emit(statement)
    else
      local copy = b:emit({ op = statement.op, result = statement.result, statement[1] })
      copy.parallel, copy.shares_sums, copy.reduces = statement.parallel, statement.shares_sums, statement.reduces
      copy.body = lowering.expand(statement.body)
      copy.otherwise = statement.otherwise and lowering.expand(statement.otherwise)
      if statement.exit then b:inside(copy.body, b.branch, b, statement.exit, function() b:leave(copy) end) end
    end
  end
  return b.body
end

--- Copies a body in which values are defined more than once, as by a forward and a reverse sweep. Each definition gets
--- a new variable, which holds to the end of its body.
---@param body tenon.ir.Statement[]
---@param outer table? The variables of the bodies around it.
---@return tenon.ir.Statement[]
function lowering.rename(body, outer)
  local renamed, copies = setmetatable({}, { __index = outer }), {}
  for i, statement in ipairs(body) do
    local copy, result = {}, statement.result
    for key, value in pairs(statement) do
      copy[key] = renamed[value] or value
    end
    copy.is_update, copy.replaced = nil, nil
    if result and not statement.is_update then
      copy.result = ir.like(result)
      copy.result.is_slot, renamed[result] = nil, copy.result
    end
    if statement.reduces then
      copy.reduces = {}
      for k, sum in ipairs(statement.reduces) do
        copy.reduces[k] = { variable = renamed[sum.variable] or sum.variable, op = sum.op }
      end
    end
    if statement.body then
      -- The exit is an operand at the end of the body.
      local inner = table.move(statement.body, 1, #statement.body, 1, {})
      inner[#inner + 1] = { op = "exit", statement.exit }
      copy.body = lowering.rename(inner, renamed)
      copy.exit = table.remove(copy.body)[1]
      copy.otherwise = statement.otherwise and lowering.rename(statement.otherwise, renamed)
    end
    copies[i] = copy
  end
  return copies
end

return lowering
