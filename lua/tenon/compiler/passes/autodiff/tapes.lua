-- Where recorded values wait for the reverse sweep. A stack takes any loop, but makes it serial. So a body inside a
-- parallel loop uses scratch with a dim for each loop around it, if their counts are known before the outermost begins.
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

--- Gives the counters and counts of the loops around a body, from the outside in, if they index a grid of its runs.
---@param b tenon.ir.Builder It gets the statements that compute the counts.
---@param scope tenon.ir.Scope
---@param owner tenon.ir.Statement The body's.
---@return tenon.ir.Operand[]? counters
---@return tenon.ir.Operand[] counts
---@return tenon.ir.Statement outermost
local function find_grid(b, scope, owner)
  local facts, loops, is_parallel, is_regular = scope.facts, {}, false, true
  while owner ~= scope.owner do
    if owner.op ~= "if" then table.insert(loops, 1, owner) end
    -- A loop that may be skipped or left would leave its part of the grid unused.
    is_regular = is_regular and owner.exit == nil and not (owner.op == "if" and loops[1])
    is_parallel, owner = is_parallel or owner.parallel, facts.parents[owner]
  end
  local counters, counts, is_hoisted = {}, {}, {}
  is_regular = is_regular and is_parallel and #loops <= MOST_DIMS
  for i, loop in ipairs(loops) do
    is_regular = is_regular and hoist(b, facts, loop[1], loops[1], is_hoisted)
    counters[i], counts[i] = loop.result, is_regular and b:op("max", loop[1], 0)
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
  local counters, counts, outermost = find_grid(before, scope, scope.facts.parents[source])
  for i, value in ipairs(values) do
    if counters then
      local tape = before:scratch(value.type, counts)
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
