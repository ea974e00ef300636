-- Liveness: finds the variables whose values may still be read after each `if`, loop and `block`.
local ir = require("tenon.compiler.ir")

---@alias tenon.ir.Variables table<tenon.ir.Variable, true>

---@class tenon.ir.Liveness
---@field after table<tenon.ir.Statement, tenon.ir.Variables>
---@field between table<tenon.ir.Statement, tenon.ir.Variables> For a loop, what is live between two iterations.

---@param set tenon.ir.Variables
---@param others tenon.ir.Variables
---@return tenon.ir.Variables
local function include(set, others)
  for variable in pairs(others) do
    set[variable] = true
  end
  return set
end

--- Takes the set of what is live at the end of a body, and gives that at its start. What a loop needs as it begins does
--- not depend on what it carries, so only a thorough walk goes through its body twice.
---@param body tenon.ir.Statement[]
---@param live tenon.ir.Variables
---@param found tenon.ir.Liveness
---@param is_thorough boolean
---@return tenon.ir.Variables
local function walk_back(body, live, found, is_thorough)
  for i = #body, 1, -1 do
    local statement = body[i]
    local op, after = statement.op, statement.body and include({}, live) or {}
    found.after[statement] = statement.body and after
    if op == "break" then
      live = include({}, found.after[statement.target])
    elseif op == "if" then
      live = walk_back(statement.body, live, found, is_thorough)
      include(live, walk_back(statement.otherwise, include({}, after), found, is_thorough))
    elseif op == "block" then
      live = walk_back(statement.body, live, found, is_thorough)
    elseif statement.body then
      local exit = ir.is_variable(statement.exit) and { [statement.exit] = true } or {}
      local needed = walk_back(statement.body, include({}, exit), found, false)
      needed[statement.result or false] = nil
      found.between[statement] = include(live, needed)
      if is_thorough then walk_back(statement.body, include(exit, live), found, true) end
      live = include({}, live)
    elseif statement.result then
      live[statement.result] = nil
    end
    for _, operand in ipairs(statement) do
      if ir.is_variable(operand) then live[operand] = true end
    end
  end
  return live
end

---@param body tenon.ir.Statement[]
---@return tenon.ir.Liveness
return function(body)
  local found = { after = {}, between = {} }
  walk_back(body, {}, found, true)
  return found
end
