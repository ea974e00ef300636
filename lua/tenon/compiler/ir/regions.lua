-- Questions about a list of statements as a whole: what flows into it, and what may leave it.
local ir = require("tenon.compiler.ir")

local regions = {}

--- Whether `test` holds for any statement, at any depth.
---@param body tenon.ir.Statement[]
---@param test fun(statement: tenon.ir.Statement): any
---@return boolean
function regions.any(body, test)
  for _, statement in ipairs(body) do
    if test(statement) then return true end
    if statement.body and (regions.any(statement.body, test) or regions.any(statement.otherwise or {}, test)) then
      return true
    end
  end
  return false
end

---@param body tenon.ir.Statement[]
---@return table<tenon.ir.Variable, integer>
function regions.count_reads(body)
  local counts = {}
  ir.walk(body, function(statement)
    for _, variable in ipairs(ir.reads(statement)) do
      counts[variable] = (counts[variable] or 0) + 1
    end
  end)
  return counts
end

--- The variables that may be read before they are assigned, in order, and as a set.
---@param body tenon.ir.Statement[]
---@param is_assigned table<tenon.ir.Variable, true> Those that are assigned already. It is changed.
---@return tenon.ir.Variable[]
---@return table<tenon.ir.Variable, true>
function regions.exposed_reads(body, is_assigned)
  local exposed, is_exposed = {}, {}
  -- What a body assigns counts only inside it, since it may be skipped or left early.
  local function visit(statements, index)
    local added = { index and not is_assigned[index] and index or nil }
    if index then is_assigned[index] = true end
    for _, statement in ipairs(statements) do
      for _, variable in ipairs(ir.reads(statement)) do
        if not (is_assigned[variable] or is_exposed[variable]) then
          exposed[#exposed + 1], is_exposed[variable] = variable, true
        end
      end
      if statement.body then
        visit(statement.body, statement.result)
        visit(statement.otherwise or {})
      elseif statement.result and not is_assigned[statement.result] then
        added[#added + 1], is_assigned[statement.result] = statement.result, true
      end
    end
    for _, variable in ipairs(added) do
      is_assigned[variable] = nil
    end
  end
  visit(body)
  return exposed, is_exposed
end

--- Whether a `break` leaves a statement that is not in `body`.
---@param body tenon.ir.Statement[]
---@return boolean
function regions.breaks_out(body)
  local is_inside = {}
  return regions.any(body, function(statement)
    is_inside[statement] = true
    return statement.op == "break" and not is_inside[statement.target]
  end)
end

--- The pairs of a program's tensor parameters of which one is written, and the other read or written.
---@param program tenon.ir.Program
---@return tenon.ir.Variable[][]
function regions.tensors_to_keep_apart(program)
  local is_read, is_written = ir.accesses(program)
  local apart = {}
  for i, first in ipairs(program.parameters) do
    for j = i + 1, #program.parameters do
      local second = program.parameters[j]
      local are_used = (is_read[first] or is_written[first]) and (is_read[second] or is_written[second])
      if are_used and (is_written[first] or is_written[second]) then apart[#apart + 1] = { first, second } end
    end
  end
  return apart
end

return regions
