-- Refuses a program in which a scratch tensor could be seen after the end of its block.
local ir = require("tenon.compiler.ir")

local OUTLIVES =
  "%s: this scratch tensor lasts only to the end of its block, but it may be used at %s; make it before the block"

---@param program tenon.ir.Program
return function(program)
  local origins, made_at, is_alive = ir.origins(program), {}, {}
  ir.walk(program.body, function(statement)
    if statement.op == "scratch" then made_at[statement.result] = statement.where end
  end)
  if not next(made_at) then return end

  local function check(operand, statement)
    for origin in pairs(ir.is_variable(operand) and origins[operand] or {}) do
      if made_at[origin] and not is_alive[origin] then error(OUTLIVES:format(made_at[origin], statement.where), 0) end
    end
  end

  local function visit(body)
    for _, statement in ipairs(body) do
      if statement.op == "scratch" then is_alive[statement.result] = true end
      check(statement[1], statement)
      check(statement.result, statement)
      if statement.body then visit(statement.body) end
      if statement.otherwise then visit(statement.otherwise) end
    end
    for _, statement in ipairs(body) do
      if statement.op == "scratch" then is_alive[statement.result] = nil end
    end
  end
  visit(program.body)
end
