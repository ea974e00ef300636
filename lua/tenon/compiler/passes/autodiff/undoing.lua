-- Where a tensor is read far more often than it is written, as a recurrent network's state is, it is cheaper to record
-- what each write replaces than what each read gave. The reverse sweep then undoes the writes, and reads the tensor again.
local ir = require("tenon.compiler.ir")

local undoing = {}

--- Chooses the origins that have a recorded load in more loops than any of their writes.
---@param facts tenon.ir.Dependences
---@param recorded_loads tenon.ir.Statement[]
---@return tenon.ir.Variables
function undoing.choose(facts, recorded_loads)
  local undone, deepest = {}, {}
  for origin, writes in pairs(facts.writes) do
    for _, write in ipairs(writes) do
      deepest[origin] = math.max(deepest[origin] or 0, #facts:loops_around(write))
    end
  end
  for _, load in ipairs(recorded_loads) do
    for origin in pairs(facts.origins[load[1]]) do
      if #facts:loops_around(load) > (deepest[origin] or 0) then undone[origin] = true end
    end
  end
  return undone
end

--- Whether a write may run after a load of the same origin.
---@param facts tenon.ir.Dependences
---@param write tenon.ir.Statement
---@param origin tenon.ir.Variable
---@return boolean
local function may_follow_load(facts, write, origin)
  local loops = facts:loops_around(write, facts.parents[facts.homes[origin] or false])
  for _, access in ipairs(facts.accesses[origin]) do
    if access.op == "load" then return facts.firsts[access] <= facts.lasts[loops[#loops] or write] end
  end
  return false
end

--- Loads the element that each such write replaces, and names it as the write's `replaced`.
---@param body tenon.ir.Statement[]
---@param facts tenon.ir.Dependences
---@param undone tenon.ir.Variables
function undoing.save_replaced(body, facts, undone)
  for i = #body, 1, -1 do
    local statement, is_undone = body[i], false
    local _, tensor = ir.writes(statement)
    for origin in pairs(facts.origins[tensor or false] or {}) do
      is_undone = is_undone or (undone[origin] and may_follow_load(facts, statement, origin))
    end
    if tensor and is_undone then
      local type = tensor.dtype == "bool" and "bool" or tensor.dtype:find("int") and "int64" or "float64"
      local load = { op = "load", where = statement.where, table.unpack(statement, 1, #statement - 1) }
      load.result = ir.variable(type, "replaced")
      statement.replaced = load.result
      table.insert(body, i, load)
    end
    if statement.body then undoing.save_replaced(statement.body, facts, undone) end
    if statement.otherwise then undoing.save_replaced(statement.otherwise, facts, undone) end
  end
end

return undoing
