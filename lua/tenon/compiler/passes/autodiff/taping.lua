-- Joins the forward sweep to the mirrors of `adjoint.lua`, and gets them the values that they use.
--
-- A loop or an `if` is replayed where `replaying.lua` allows. Otherwise its body records a few values as it ends, and
-- its mirror computes the rest from those. A value is recorded in the body that defines it, so one that is the same
-- throughout an inner loop is recorded once.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")
local partials = require("tenon.compiler.passes.autodiff.partials")
local replaying = require("tenon.compiler.passes.autodiff.replaying")
local tapes = require("tenon.compiler.passes.autodiff.tapes")
local values = require("tenon.compiler.passes.autodiff.values")

---@param body tenon.ir.Statement[]
---@param statements tenon.ir.Statement[]
---@return tenon.ir.Statement[] body
local function extend(body, statements) return table.move(statements, 1, #statements, #body + 1, body) end

--- Whether a body has a `push` or a `pop` on a stack, at any depth.
---@param body tenon.ir.Statement[]
---@param stack tenon.ir.Variable
---@return boolean
local function uses_stack(body, stack)
  local uses = false
  ir.walk(body, function(statement) uses = uses or statement[1] == stack end)
  return uses
end

---@param scope tenon.ir.Scope
---@param statement tenon.ir.Statement
---@return boolean
local function can_recompute(scope, statement)
  local op, first = statement.op, statement[1]
  if op == "load" or op == "size" then return scope:can_read_again(statement) end
  if statement.result.type == "tensor" then return true end
  return partials.is_cheap(statement) and not values.is_slot(first)
end

--- Chooses what a body records, and gives the statements that restore those of its values that `sweep` uses.
---@param scope tenon.ir.Scope
---@param source tenon.ir.Statement[]
---@param sweep tenon.ir.Statement[]
---@return tenon.ir.Statement[]
local function restore(scope, source, sweep)
  local facts, is_used, ways, recorded = scope.facts, {}, {}, {}
  local function definition_of(operand)
    local definition = facts.homes[operand] == source and facts.definitions[operand]
    return definition and not definition.body and definition
  end

  --- Lists up to two values that would have to be recorded, beyond those that are, for a value to be recomputed.
  local function find_gaps(value, gaps, is_seen)
    local definition = not (ways[value] or is_seen[value] or gaps[2]) and definition_of(value)
    if not definition then return gaps end
    is_seen[value] = true
    if not can_recompute(scope, definition) then table.insert(gaps, value) end
    for _, operand in ipairs(gaps[#gaps] ~= value and definition or {}) do
      find_gaps(operand, gaps, is_seen)
    end
    return gaps
  end

  --- Recording a value is worth it where it saves recording two or more of those that it is computed from.
  local function provide(value, is_judged)
    local definition = not ways[value] and definition_of(value)
    if not definition then return end
    local is_scalar = value.type ~= "tensor"
    if not can_recompute(scope, definition) or (is_scalar and not is_judged and #find_gaps(value, {}, {}) > 1) then
      ways[value], recorded[#recorded + 1] = "record", value
      return
    end
    ways[value] = "recompute"
    for _, operand in ipairs(definition) do
      provide(operand, is_judged or is_scalar)
    end
  end

  ir.walk(sweep, function(statement)
    for _, operand in ipairs(ir.reads(statement)) do
      is_used[operand] = true
    end
    if ir.is_variable(statement.exit) then is_used[statement.exit] = true end
  end)
  for _, statement in ipairs(source) do
    if is_used[statement.result] then provide(statement.result) end
  end
  local restoring = tapes.record(scope, source, recorded)
  for _, statement in ipairs(source) do
    if ways[statement.result] == "recompute" then restoring[#restoring + 1] = statement end
  end
  return restoring
end

---@param scope tenon.ir.Scope
---@param source tenon.ir.Statement[]
---@return tenon.ir.Statement[]
local function forward_sweep(scope, source)
  local sweep = {}
  for _, statement in ipairs(source) do
    local is_run = (not scope.live or scope.live[statement]) and scope.replays[statement] ~= "only"
    if is_run and statement.body then
      local copy = { op = statement.op, result = statement.result, where = statement.where, statement[1] }
      copy.body, copy.exit = forward_sweep(scope, statement.body), statement.exit
      copy.otherwise = statement.otherwise and forward_sweep(scope, statement.otherwise)
      copy.is_repeated = scope.replays[statement] ~= nil
      if statement.parallel and not uses_stack(copy.body, scope.stack) then
        copy.parallel, copy.shares_sums, copy.reduces = true, statement.shares_sums, statement.reduces
      end
      table.insert(extend(sweep, scope.preludes[statement] or {}), copy)
    elseif is_run then
      sweep[#sweep + 1] = statement
    end
  end
  return extend(sweep, scope.postludes[source] or {})
end

--- Looks at how the iterations of a mirrored loop share the shadows that are declared outside it.
---@param facts tenon.ir.Dependences
---@param primal tenon.ir.Statement
---@param shadows tenon.ir.Shadows
---@return boolean shares_sums
---@return boolean is_ordered
local function find_sharing(facts, primal, shadows)
  local shares_sums, is_ordered = false, false
  ir.walk(primal.body, function(statement)
    local op, first = statement.op, statement[1]
    is_ordered = is_ordered or statement.replaced ~= nil
    if not shadows[first or false] then return end
    if op == "push" or op == "pop" then is_ordered = is_ordered or not facts:defines(primal, first) end
    for origin in pairs((op == "load" or op == "store" or op == "accumulate") and facts.origins[first] or {}) do
      if not facts:is_partitioned(primal, origin) then
        shares_sums, is_ordered = shares_sums or op == "load", is_ordered or op ~= "load"
      end
    end
  end)
  return shares_sums, is_ordered
end

---@param scope tenon.ir.Scope
---@param twin tenon.ir.Statement A mirrored `for`.
---@param body tenon.ir.Statement[]
---@return tenon.ir.Statement[]
local function reverse_loop(scope, twin, body)
  local b, primal = builder.new(), twin.primal
  local shares_sums, is_ordered = find_sharing(scope.facts, primal, scope.plan.shadows)
  local pops = uses_stack(body, scope.stack)
  b.where = twin.where
  local last = primal.result and (is_ordered or pops or twin.carries) and b:op("sub", twin[1], 1)
  local loop = b:count(twin[1], function(counter)
    if last then
      b:assign(primal.result, "sub", last, counter)
    elseif primal.result then
      b:assign(primal.result, "move", counter)
    end
    extend(b.body, body)
  end)
  if twin.parallel and not pops then
    loop.parallel, loop.shares_sums, loop.reduces = true, shares_sums or nil, twin.reduces
  end
  return b.body
end

local reverse_sweep

---@param scope tenon.ir.Scope
---@param source tenon.ir.Statement[]
---@param mirror tenon.ir.Statement[]
---@return tenon.ir.Statement[]
local function both_sweeps(scope, source, mirror)
  local backwards = reverse_sweep(scope, mirror)
  return extend(extend({ { op = "stack", result = scope.stack } }, forward_sweep(scope, source)), backwards)
end

---@param scope tenon.ir.Scope
---@param mirror tenon.ir.Statement[]
---@return tenon.ir.Statement[]
function reverse_sweep(scope, mirror)
  local sweep = {}
  for _, twin in ipairs(mirror) do
    local inner, arms = twin.primal and scope:replay(twin), {}
    for _, arm in ipairs(twin.primal and { "body", twin.otherwise and "otherwise" } or {}) do
      if inner then
        arms[arm] = both_sweeps(inner, twin.primal[arm], twin[arm])
      else
        local inside = reverse_sweep(scope, twin[arm])
        arms[arm] = extend(restore(scope, twin.primal[arm], inside), inside)
      end
    end
    if twin.op == "for" then
      extend(sweep, reverse_loop(scope, twin, arms.body))
    elseif twin.op == "if" then
      sweep[#sweep + 1] = { op = "if", where = twin.where, body = arms.body, otherwise = arms.otherwise, twin[1] }
    else
      sweep[#sweep + 1] = twin
    end
  end
  return sweep
end

--- Gives the body of the whole derivative. It defines values more than once, and has statements that it does not need.
---@param body tenon.ir.Statement[]
---@param mirror tenon.ir.Statement[]
---@param facts tenon.ir.Dependences
---@param plan tenon.ir.Reversal
---@return tenon.ir.Statement[]
return function(body, mirror, facts, plan) return both_sweeps(replaying.new_scope(facts, plan), body, mirror) end
