-- Finds the statements that some values and tensors depend on, so that a derivative does no other work.
local ir = require("tenon.compiler.ir")

local slicing = {}

---@class tenon.ir.Criterion What must stay as it is.
---@field values tenon.ir.Variable[]?
---@field tensors tenon.ir.Variable[]? Origins whose final elements matter.

---@param lists table<any, any[]>
---@param key any
---@param item any
local function append(lists, key, item)
  lists[key] = lists[key] or {}
  table.insert(lists[key], item)
end

--- Gives the set of the statements that the criterion or a `fail` depends on. A `fail` inside a statement that
--- `is_repeated` counts only if that statement is needed anyway, since the repeat will raise it.
---@param bodies tenon.ir.Statement[][]
---@param origins table<tenon.ir.Variable, tenon.ir.Variables>
---@param criterion tenon.ir.Criterion
---@return table<tenon.ir.Statement, true>
function slicing.slice(bodies, origins, criterion)
  local parents, repeats, assignments, changes, companions, pending = {}, {}, {}, {}, {}, {}
  local function note(statement, parent)
    local assigned, changed = ir.writes(statement)
    parents[statement], repeats[statement] = parent, statement.is_repeated and statement or repeats[parent or false]
    if assigned then append(assignments, assigned, statement) end
    for origin in pairs(changed and (origins[changed] or { [changed] = true }) or {}) do
      append(changes, origin, statement)
    end
    if statement.op == "break" then append(companions, statement.target, statement) end
    if statement.op == "fail" then append(companions, repeats[statement] or bodies, statement) end
  end
  for _, body in ipairs(bodies) do
    ir.walk(body, note)
  end

  local function need(lists, key)
    local statements = lists[key]
    if not statements then return end
    table.move(statements, 1, #statements, #pending + 1, pending)
    lists[key] = nil
  end
  need(companions, bodies)
  for _, value in ipairs(criterion.values or {}) do
    need(assignments, value)
  end
  for _, tensor in ipairs(criterion.tensors or {}) do
    need(changes, tensor)
  end
  local live = {}
  while #pending > 0 do
    local statement = table.remove(pending)
    if not live[statement] then
      live[statement], pending[#pending + 1] = true, parents[statement]
      need(companions, statement)
      need(assignments, statement.exit or false)
      for _, operand in ipairs(statement) do
        need(assignments, operand)
      end
      if statement.op == "pop" then need(changes, statement[1]) end
      for origin in pairs(statement.op == "load" and origins[statement[1]] or {}) do
        need(changes, origin)
      end
    end
  end
  return live
end

--- Takes the statements that are not live out of a body, at any depth.
---@param body tenon.ir.Statement[]
---@param live table<tenon.ir.Statement, true>
function slicing.prune(body, live)
  local count, kept = #body, 0
  for i = 1, count do
    local statement = body[i]
    body[i] = nil
    if live[statement] then
      kept = kept + 1
      body[kept], statement.is_repeated = statement, nil
      if statement.body then slicing.prune(statement.body, live) end
      if statement.otherwise then slicing.prune(statement.otherwise, live) end
      if statement.reduces then slicing.prune_sums(statement) end
    end
  end
end

--- Makes a loop reduce only what it still assigns.
---@param loop tenon.ir.Statement
function slicing.prune_sums(loop)
  local assigned, sums = ir.assigned_in(loop.body), {}
  for _, sum in ipairs(loop.reduces) do
    if assigned[sum.variable] then sums[#sums + 1] = sum end
  end
  loop.reduces = sums[1] and sums
end

return slicing
