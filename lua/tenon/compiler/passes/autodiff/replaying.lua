-- Decides what a reverse sweep can compute again, and so need not be recorded.
--
-- A scope is a body whose reverse sweep directly follows its forward sweep, so that its own values and scratch are
-- still there. The program is one. So is the body of a loop or an `if` that is replayed: the reverse sweep runs each of
-- its iterations forwards and then backwards. That takes no memory beyond an iteration's, and keeps a parallel loop so.
local ir = require("tenon.compiler.ir")
local slicing = require("tenon.compiler.passes.autodiff.slicing")

local replaying = {}

---@class tenon.ir.Scope
---@field facts tenon.ir.Dependences
---@field plan tenon.ir.Reversal
---@field owner tenon.ir.Statement? The replayed statement.
---@field outer tenon.ir.Scope?
---@field live table<tenon.ir.Statement, true>? What its forward sweep may run, if not everything.
---@field stack tenon.ir.Variable
---@field preludes table<tenon.ir.Statement, tenon.ir.Statement[]> What the forward sweep runs before a loop.
---@field postludes table<table, tenon.ir.Statement[]> What it runs as a body ends.
---@field replays table<tenon.ir.Statement, "again"|"only"> A statement that is only replayed has no forward sweep.
local Scope = {}
Scope.__index = Scope

---@param facts tenon.ir.Dependences
---@param plan tenon.ir.Reversal
---@param fields table?
---@return tenon.ir.Scope
function replaying.new_scope(facts, plan, fields)
  local scope = fields or {}
  scope.facts, scope.plan = facts, plan
  scope.stack, scope.preludes, scope.postludes, scope.replays = ir.variable("stack", "tape"), {}, {}, {}
  return setmetatable(scope, Scope)
end

--- Whether a parameter or a scratch tensor exists during the reverse sweep.
---@param origin tenon.ir.Variable
---@return boolean
function Scope:outlives_forward_sweep(origin)
  local owner, scope = self.facts.parents[self.facts.homes[origin] or false], self
  while scope and scope.owner ~= owner do
    scope = scope.outer
  end
  return scope ~= nil
end

--- Whether the reverse sweep may find other elements in an origin than a statement did as it began. It runs a `load`
--- again as the mirror of its body begins, and replays a statement in its place.
---@param origin tenon.ir.Variable
---@param statement tenon.ir.Statement
---@return boolean
function Scope:is_overwritten(origin, statement)
  local facts = self.facts
  local loops = facts:loops_around(statement, self.owner)
  local start, around = facts.firsts[loops[#loops] or statement], self.owner
  if self.plan.undone[origin] then
    start, around = facts.firsts[statement], statement.body and statement or facts.parents[statement]
  end
  return facts:any_after(facts.writes[origin], start, around)
end

--- Whether a `load` or a `size` would give the same in the reverse sweep.
---@param statement tenon.ir.Statement
---@return boolean
function Scope:can_read_again(statement)
  local origins = self.facts.origins[statement[1]]
  for origin in pairs(origins) do
    if not self:outlives_forward_sweep(origin) then return false end
  end
  for origin in pairs(statement.op == "load" and origins or {}) do
    if self:is_overwritten(origin, statement) then
      table.insert(self.plan.overwritten_loads, statement)
      return false
    end
  end
  return true
end

--- Whether nothing that runs after a statement, in this scope, uses what it changes.
---@param outer tenon.ir.Statement
---@return boolean
function Scope:is_last_use(outer)
  local facts = self.facts
  local is_last = #facts:loops_around(outer, self.owner) == 0
  ir.walk({ outer }, function(statement)
    local assigned, changed = ir.writes(statement)
    if statement.is_update and not facts:defines(outer, assigned) then is_last = false end
    if changed and changed.type == "stack" and not facts:defines(outer, changed) then is_last = false end
    for origin in pairs(changed and facts.origins[changed] or {}) do
      if facts:any_after(facts.accesses[origin], facts.lasts[outer], self.owner) then is_last = false end
    end
  end)
  return is_last
end

--- What a statement of a replay needs of the state outside the replayed one.
---@param statement tenon.ir.Statement
---@param outer tenon.ir.Statement
---@return "again"|"only"|nil how Nil if that state is gone by the reverse sweep.
function Scope:judge(statement, outer)
  local facts, op, how = self.facts, statement.op, "again"
  for _, operand in ipairs(ir.reads(statement)) do
    if (operand.is_slot or operand.type == "stack") and not facts:defines(outer, operand) then return nil end
    for origin in pairs(facts.origins[operand] or {}) do
      if not facts:defines(outer, origin) then
        if not self:outlives_forward_sweep(origin) then return nil end
        if op == "load" and self:is_overwritten(origin, outer) then
          -- An iteration finds its own elements as they were at first, if the forward sweep leaves the loop out.
          if not (outer.op == "if" or facts:is_partitioned(outer, origin)) then return nil end
          how = "only"
        end
      end
    end
  end
  return how
end

--- Gives the scope in which to replay the primal of a mirrored `if` or loop, if it can be replayed.
---@param twin tenon.ir.Statement
---@return tenon.ir.Scope?
function Scope:replay(twin)
  local primal, values, how = twin.primal, {}, "again"
  ir.walk({ twin }, function(statement) table.move(statement, 1, #statement, #values + 1, values) end)
  local live = slicing.slice({ primal.body, primal.otherwise }, self.facts.origins, { values = values })
  for statement in pairs(live) do
    local need = self:judge(statement, primal)
    if not need then return nil end
    if need == "only" then how = need end
  end
  if how == "only" and (primal.exit ~= nil or not self:is_last_use(primal) or self:is_written_later(live, primal)) then
    return nil
  end
  self.replays[primal] = how
  return replaying.new_scope(self.facts, self.plan, { owner = primal, outer = self, live = live })
end

--- Whether something after a statement writes a tensor that its replay loads.
---@param live table<tenon.ir.Statement, true>
---@param outer tenon.ir.Statement
---@return boolean
function Scope:is_written_later(live, outer)
  local facts = self.facts
  for statement in pairs(live) do
    for origin in pairs(statement.op == "load" and facts.origins[statement[1]] or {}) do
      if facts:any_after(facts.writes[origin], facts.lasts[outer], self.owner) then return true end
    end
  end
  return false
end

return replaying
