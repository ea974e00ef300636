-- Shows that the iterations of each parallel loop are independent, or refuses the loop.
--
-- No local may be carried, and each tensor that the loop writes must have a window. A negative index counts from the
-- end, so two windows could still meet. Where that may happen, the loop gets a serial copy for such calls.
local builder = require("tenon.compiler.ir.builder")
local find_windows = require("tenon.compiler.passes.windows")
local ir = require("tenon.compiler.ir")

local independence = {}

local CARRIES = "%s: the parallel loop at %s assigns %s, which another iteration or the code after the loop reads; "
  .. "use a numeric for, or write each iteration's result to its own element"
local SHARES = "%s: another iteration of the parallel loop at %s may touch what this writes to %s%s; "
  .. "use a numeric for, or give every access the loop's index in the same dim"

---@param variable { name: string? }
---@param fallback string
---@return string
local function quoted(variable, fallback) return variable.name and "'" .. variable.name .. "'" or fallback end

---@param loop tenon.ir.Statement
---@return table<tenon.ir.Variable, tenon.ir.Statement[]>
local function assignments_in(loop)
  local assignments = {}
  ir.walk(loop.body, function(statement)
    local result = statement.result
    if not result then return end
    assignments[result] = assignments[result] or {}
    table.insert(assignments[result], statement)
  end)
  return assignments
end

--- Checks a parallel loop, whose `carried` has the variables of its phis. Gives the windows that may wrap around.
---@param loop tenon.ir.Statement
---@return tenon.Window[]
local function check(loop)
  ir.walk(loop.body, function(statement)
    local carried = loop.carried[statement.result]
    if carried then error(CARRIES:format(carried.where, loop.where, quoted(carried, "a local")), 0) end
  end)
  if loop.is_disjoint then return {} end
  if math.type(loop[1]) and loop[1] <= 1 then return {} end -- its index has been folded to a constant
  local wrapping, clash = find_windows(loop, assignments_in(loop))
  if clash then
    local other = clash.other and (", through the access at %s"):format(clash.other.where) or ""
    error(SHARES:format(clash.write.where, loop.where, quoted(clash.tensor, "a tensor"), other), 0)
  end
  return wrapping
end

--- A loop that is parallel only if all the windows of each tensor together are no longer than its dim.
---@param b tenon.ir.Builder
---@param loop tenon.ir.Statement
---@param serial tenon.ir.Statement
---@param windows tenon.Window[]
local function emit_guarded(b, loop, serial, windows)
  local fits = true ---@type tenon.ir.Operand
  b.where = loop.where
  for _, window in ipairs(windows) do
    local room = b:fold("sub", b:size(window.tensor, window.dim), window.width)
    local most = b:fold("add", b:fold("floor_div", room, math.abs(window.lowest.scale)), 1)
    fits = b:fold("and", fits, b:fold("le", loop[1], most))
  end
  b:emit({ op = "if", body = { loop }, otherwise = { serial }, fits })
end

--- A copy of a loop with variables of its own, in which nothing is parallel.
---@param loop tenon.ir.Statement
---@return tenon.ir.Statement
local function serial_copy(loop)
  local renamed = {}
  ir.walk({ loop }, function(statement)
    if statement.result then renamed[statement.result] = ir.like(statement.result) end
  end)
  local copy = ir.copy({ loop }, renamed)
  ir.walk(copy, function(statement)
    statement.parallel, statement.carried = nil, nil
  end)
  return copy[1]
end

---@param body tenon.ir.Statement[]
---@return tenon.ir.Statement[]
local function check_body(body)
  local b = builder.new()
  for _, statement in ipairs(body) do
    local windows = statement.parallel and check(statement)
    local serial = windows and #windows > 0 and serial_copy(statement)
    statement.carried = nil
    statement.body = statement.body and check_body(statement.body)
    statement.otherwise = statement.otherwise and check_body(statement.otherwise)
    if serial then
      emit_guarded(b, statement, serial, windows)
    else
      b.body[#b.body + 1] = statement
    end
  end
  return b.body
end

--- Checks the parallel loops of a program that the front end has made.
---@param program tenon.ir.Program
function independence.check(program) program.body = check_body(program.body) end

--- Whether a `for` of a program that the front end has made could be marked parallel as it stands. There, whatever a
--- loop carries is also assigned before it.
---@param program tenon.ir.Program
---@param loop tenon.ir.Statement
---@return boolean
function independence.holds(program, loop)
  local assignments, is_inside, is_apart = assignments_in(loop), {}, true
  ir.walk(program.body, function(statement, parent)
    is_inside[statement] = parent == loop or is_inside[parent]
    if is_inside[statement] then
      is_apart = is_apart and not (statement.target and not is_inside[statement.target])
    else
      is_apart = is_apart and not assignments[statement.result]
      for _, variable in ipairs(ir.reads(statement)) do
        is_apart = is_apart and not assignments[variable]
      end
    end
  end)
  if not is_apart then return false end
  local wrapping, clash = find_windows(loop, assignments)
  return not clash and #wrapping == 0
end

return independence
