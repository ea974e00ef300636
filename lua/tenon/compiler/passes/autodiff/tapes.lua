-- Where recorded values wait for the reverse sweep. A stack takes any loop, but makes it serial. So a body inside a
-- parallel loop uses scratch with a dim for each loop around it, if their counts are known before the outermost begins.
-- So does a nest of loops that records only bools: they take a byte each there, and the loops can be vectorised.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")
local partials = require("tenon.compiler.passes.autodiff.partials")

local tapes = {}

local MOST_DIMS = 8

--- Emits the statements inside `outer` that compute a value, and gives false if that cannot be done before it.
---@param b tenon.ir.Builder
---@param facts tenon.ir.Dependences
---@param value tenon.ir.Operand
---@param outer tenon.ir.Statement
---@param is_hoisted tenon.ir.Variables
---@return boolean
local function hoist(b, facts, value, outer, is_hoisted)
  if is_hoisted[value] or not facts:defines(outer, value) then return true end
  local definition = facts.definitions[value]
  if value.is_slot or value.type == "tensor" or not partials.is_cheap(definition) then return false end
  for _, operand in ipairs(ir.reads(definition)) do
    if operand.is_slot or not hoist(b, facts, operand, outer, is_hoisted) then return false end
  end
  b:emit(definition)
  is_hoisted[value] = true
  return true
end

--- Like `hoist`, but gives a value that is no smaller, or nil. A tensor that is swapped counts as the largest.
---@param b tenon.ir.Builder
---@param facts tenon.ir.Dependences
---@param count tenon.ir.Operand
---@param outer tenon.ir.Statement
---@param is_hoisted tenon.ir.Variables
---@return tenon.ir.Operand?
local function hoist_bound(b, facts, count, outer, is_hoisted)
  if hoist(b, facts, count, outer, is_hoisted) then return count end
  local definition = facts.definitions[count]
  local op, first, second = definition.op, definition[1], definition[2]
  if (op == "add" or op == "sub") and math.type(second) and not count.is_slot then
    local bound = hoist_bound(b, facts, first, outer, is_hoisted)
    return bound and b:op(op, bound, second)
  elseif op ~= "size" then
    return nil
  end
  local bound = 0 ---@type tenon.ir.Operand
  for origin in pairs(facts.origins[first]) do
    if facts:defines(outer, origin) then return nil end
    bound = b:op("max", bound, b:size(origin, definition.dim + origin.ndim - first.ndim))
  end
  return bound
end

--- Gives the counters and counts of the loops around a body, from the outside in, if they index a grid of its runs.
---@param b tenon.ir.Builder It gets the statements that compute the counts.
---@param scope tenon.ir.Scope
---@param owner tenon.ir.Statement The body's.
---@param has_only_bools boolean
---@return tenon.ir.Operand[]? counters
---@return tenon.ir.Operand[] counts
---@return tenon.ir.Statement outermost
local function find_grid(b, scope, owner, has_only_bools)
  local facts, loops, is_parallel, is_regular = scope.facts, {}, false, true
  while owner ~= scope.owner do
    if owner.op ~= "if" then table.insert(loops, 1, owner) end
    -- A loop that may be skipped or left would leave its part of the grid unused.
    is_regular = is_regular and owner.exit == nil and not (owner.op == "if" and loops[1])
    is_parallel, owner = is_parallel or owner.parallel, facts.parents[owner]
  end
  local counters, counts, is_hoisted = {}, {}, {}
  is_regular = is_regular and (is_parallel or has_only_bools and #loops > 1) and #loops <= MOST_DIMS
  for i, loop in ipairs(loops) do
    local bound = is_regular and hoist_bound(b, facts, loop[1], loops[1], is_hoisted)
    is_regular, counters[i], counts[i] = not not bound, loop.result, bound and b:op("max", bound, 0)
  end
  return is_regular and counters or nil, counts, loops[1]
end

--- Has the forward sweep save some values as a body ends, and gives the statements that get them back.
---@param scope tenon.ir.Scope
---@param source tenon.ir.Statement[]
---@param values tenon.ir.Variable[]
---@return tenon.ir.Statement[]
function tapes.record(scope, source, values)
  if not values[1] then return {} end
  local before, saving, loading = builder.new(), builder.new(), builder.new()
  local has_only_bools = true
  for _, value in ipairs(values) do
    has_only_bools = has_only_bools and value.type == "bool"
  end
  local counters, counts, outermost = find_grid(before, scope, scope.facts.parents[source], has_only_bools)
  for i, value in ipairs(values) do
    if counters then
      local definition = scope.facts.definitions[value]
      local is_narrow = definition.op == "load" and definition[1].dtype == "float32"
      local tape = before:scratch(is_narrow and "float32" or value.type, counts)
      saving:store(tape, counters, value)
      loading:assign(value, "load", tape, table.unpack(counters))
    else
      saving:emit({ op = "push", scope.stack, value })
      loading:assign(values[#values + 1 - i], "pop", scope.stack)
    end
  end
  if counters then
    local others = scope.preludes[outermost] or {}
    scope.preludes[outermost] = table.move(before.body, 1, #before.body, #others + 1, others)
  end
  scope.postludes[source] = saving.body
  return loading.body
end

return tapes
