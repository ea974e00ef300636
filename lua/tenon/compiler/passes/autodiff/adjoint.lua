-- Writes the reverse sweep of a body in SSA form, as if every value of the forward sweep were still at hand.
--
-- Each body has a mirror, with the adjoints of its statements in reverse order. Each `if` and loop of a mirror names
-- its `primal`. `taping.lua` then arranges for the values that the mirrors use, and for the order of the iterations.
local activity = require("tenon.compiler.passes.autodiff.activity")
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")
local partials = require("tenon.compiler.passes.autodiff.partials")
local tree = require("tenon.util.tree")
local values = require("tenon.compiler.passes.autodiff.values")

local MOST_WRITES_COMPARED = 32

---@class tenon.ir.Mirror
---@field source tenon.ir.Statement[]
---@field owner tenon.ir.Statement? The mirrored `if` or loop.
---@field outer tenon.ir.Mirror?
---@field sums table<tenon.ir.Operand, tenon.ir.Operand> What this body has added to each adjoint so far.
---@field summed tenon.ir.Variable[] The keys of `sums`, in order.
---@field arrivals table<tenon.ir.Variable, tenon.ir.Variable> The adjoints of the slots that the source updates.
---@field writes { statement: tenon.ir.Statement, tensor: tenon.ir.Variable }[] To shadows, since the last read of one.

---@class tenon.ir.Adjoint
---@field b tenon.ir.Builder
---@field facts tenon.ir.Dependences
---@field active tenon.ir.Variables
---@field shadows tenon.ir.Shadows Of the active tensors and stacks.
---@field plan tenon.ir.Reversal
---@field totals tenon.ir.Shadows Variables for the adjoints that more than one body adds to.
---@field mirror tenon.ir.Mirror
---@field prologues table<table, tenon.ir.Statement[]> By source: what declares its variables' shadows and totals.
local Adjoint = {}
Adjoint.__index = Adjoint

---@param value tenon.ir.Operand
---@param change tenon.ir.Operand
function Adjoint:add(value, change)
  if not self.active[value] then return end
  local sums = self.mirror.sums
  if not sums[value] then table.insert(self.mirror.summed, value) end
  sums[value] = sums[value] and self.b:op("add", sums[value], change) or change
end

--- The variable for the adjoint of a slot, or of a value of an outer body. It starts as -0, which a sum can leave out.
---@param value tenon.ir.Variable
---@return tenon.ir.Variable
function Adjoint:total(value)
  if not self.totals[value] then
    self.totals[value] = activity.new_shadow(value)
    table.insert(self.prologues[self.facts.homes[value]], { op = "move", result = self.totals[value], -0.0 })
  end
  return self.totals[value]
end

--- The whole adjoint of a value, once all its uses are behind.
---@param value tenon.ir.Variable
---@return tenon.ir.Operand?
function Adjoint:take(value)
  local sum, total = self.mirror.sums[value], self.totals[value]
  self.mirror.sums[value] = nil
  return sum and total and self.b:op("add", sum, total) or sum or total
end

--- Adds to the adjoint of an outer body's value. The parallel loops in between reduce it.
---@param value tenon.ir.Variable
---@param sum tenon.ir.Operand
function Adjoint:hand_out(value, sum)
  local total, mirror = self:total(value), self.mirror
  self.b:emit({ op = "add", result = total, is_update = true, total, sum })
  while mirror.source ~= self.facts.homes[value] do
    local loop = mirror.owner --[[@as tenon.ir.Statement]]
    if loop.parallel and not loop.is_reduced[total] then
      loop.reduces, loop.is_reduced[total] = loop.reduces or {}, true
      table.insert(loop.reduces, { variable = total, op = "add" })
    end
    mirror = mirror.outer --[[@as tenon.ir.Mirror]]
  end
end

---@param statement tenon.ir.Statement It declares, updates or reads an active slot.
function Adjoint:slot(statement)
  local b, slot = self.b, statement.result --[[@as tenon.ir.Variable]]
  if not slot.is_slot then
    local change = self:take(slot)
    slot = statement[1] --[[@as tenon.ir.Variable]]
    if not (change and self.active[slot]) then return end
    if self.facts.homes[slot] ~= self.mirror.source then return self:add(slot, change) end
    b:emit({ op = "move", result = self:total(slot), is_update = true, change })
    return
  end
  local change = b:op("move", self:total(slot))
  if statement.is_update and statement.op == "move" and self.mirror.owner.op ~= "if" then
    self.mirror.arrivals[slot] = change
    table.insert(self.mirror.summed, slot)
  end
  self:add(statement[#statement], change)
end

---@param a tenon.ir.Statement
---@param b tenon.ir.Statement
---@return boolean
local function has_same_address(a, b)
  for k = 1, #a - 1 do
    if a[k] ~= b[k] then return false end
  end
  return true
end

--- Adds to an element of a tensor's shadow. If that was written a moment ago, one write does for both.
---@param tensor tenon.ir.Variable
---@param indices tenon.ir.Operand[]
---@param change tenon.ir.Operand
---@param checks integer[] As `checks.lua` describes.
function Adjoint:accumulate(tensor, indices, change, checks)
  local b, writes, may_alias = self.b, self.mirror.writes, false
  local write = b:store(self.shadows[tensor], indices, change, "accumulate")
  for i = #writes, math.max(#writes - MOST_WRITES_COMPARED, 1), -1 do
    local earlier = writes[i].statement
    -- A sum can move past other sums, but a store cannot.
    if has_same_address(earlier, write) and not (may_alias and earlier.op == "store") then
      table.remove(b.body)
      local before = earlier[#earlier]
      write = b:store(self.shadows[tensor], indices, before == 0 and change or b:op("add", before, change), earlier.op)
      earlier.is_superseded = true
      checks = tree.join(checks, earlier.checks)
      table.remove(writes, i)
      break
    end
    may_alias = may_alias or self.facts:may_alias(writes[i].tensor, tensor)
  end
  write.checks, writes[#writes + 1] = checks, { statement = write, tensor = tensor }
end

---@param statement tenon.ir.Statement An access to an active tensor.
function Adjoint:access(statement)
  local b, tensor = self.b, statement[1] --[[@as tenon.ir.Variable]]
  local shadow, indices = self.shadows[tensor], { table.unpack(statement, 2, 1 + tensor.ndim) }
  local checks = statement.checks or {}
  if statement.op == "load" then
    local change = self:take(statement.result)
    if change and self.facts:shows_only(tensor, self.plan.is_written_once) then
      b:store(shadow, indices, change).checks = checks
    elseif change then
      self:accumulate(tensor, indices, change, checks)
    end
    return
  end
  local value = statement[#statement]
  self.mirror.writes = {}
  if self.active[value] then
    self:add(value, b:define("float64", { op = "load", checks = checks, shadow, table.unpack(indices) }))
  end
  if statement.op == "store" and not self.facts:shows_only(tensor, self.plan.is_read_once) then
    local clearing = b:store(shadow, indices, 0.0)
    clearing.checks, self.mirror.writes[1] = checks, { statement = clearing, tensor = tensor }
  end
end

--- The shadow of a stack has an adjoint for each of its floats. Like every stack of the engine's, it ends empty.
---@param statement tenon.ir.Statement A `push` or a `pop` of an active stack.
function Adjoint:stack(statement)
  local b, shadow, value = self.b, self.shadows[statement[1]], statement.result or statement[2]
  if ir.type_of(value) ~= "float64" then return end
  if statement.op == "push" then return self:add(value, b:define("float64", { op = "pop", shadow })) end
  b:emit({ op = "push", shadow, self:take(statement.result) or 0.0 })
end

---@param statement tenon.ir.Statement
function Adjoint:arithmetic(statement)
  local change, rules = self:take(statement.result), partials.of(statement)
  if not change then return end
  for k, operand in ipairs(statement) do
    if rules[k] and self.active[operand] then
      self:add(operand, rules[k](self.b, change, statement.result, table.unpack(statement)))
    end
  end
end

---@param statement tenon.ir.Statement
function Adjoint:control(statement)
  local op = statement.op == "if" and "if" or "for"
  local twin = { op = op, primal = statement, parallel = statement.parallel, statement.trips or statement[1] }
  twin.is_reduced = {}
  twin.body = self:body(statement.body, twin)
  twin.otherwise = statement.otherwise and self:body(statement.otherwise, twin)
  self.b.where = statement.where
  if #twin.body + #(twin.otherwise or {}) == 0 then return end
  self.b:emit(twin)
  self.mirror.writes = {}
end

---@param statement tenon.ir.Statement
function Adjoint:statement(statement)
  local op, result, first = statement.op, statement.result, statement[1]
  self.b.where = statement.where
  if statement.body then
    self:control(statement)
  elseif op == "load" or op == "store" or op == "accumulate" then
    if self.active[first] then self:access(statement) end
    if statement.replaced then
      self.b:store(
        first --[[@as tenon.ir.Variable]],
        { table.unpack(statement, 2, #statement - 1) },
        statement.replaced
      )
    end
  elseif op == "push" or op == "pop" then
    if self.active[first] then self:stack(statement) end
  elseif self.active[result] and not self.shadows[result] then
    if values.is_slot(result) or values.is_slot(first) then return self:slot(statement) end
    self:arithmetic(statement)
  end
end

--- Hands on what a mirror has added to the adjoints of outer values, and of the slots that its loop carries.
function Adjoint:finish()
  local mirror = self.mirror
  for _, value in ipairs(mirror.summed) do
    local sum, arrival = mirror.sums[value], mirror.arrivals[value]
    mirror.sums[value], mirror.arrivals[value] = nil, nil
    if not arrival then
      if sum then self:hand_out(value, sum) end
    elseif sum ~= arrival then -- The adjoint of a running sum is the same in every iteration.
      self.b:emit({ op = "move", result = self:total(value), is_update = true, sum or 0.0 })
      mirror.owner.carries = true
    end
  end
end

--- Gives the mirror of a body, which is empty if it would do nothing.
---@param source tenon.ir.Statement[]
---@param owner tenon.ir.Statement?
---@return tenon.ir.Statement[]
function Adjoint:body(source, owner)
  local mirror, sweep = { source = source, owner = owner, outer = self.mirror, writes = {} }, {}
  local prologue = {}
  self.prologues[source] = prologue
  mirror.sums, mirror.summed, mirror.arrivals, self.mirror = {}, {}, {}, mirror
  for _, statement in ipairs(source) do
    if self.shadows[statement.result] then table.insert(prologue, ir.copy({ statement }, self.shadows)[1]) end
  end
  self.b:inside(sweep, function()
    for i = #source, 1, -1 do
      self:statement(source[i])
    end
    self:finish()
  end)
  self.mirror = mirror.outer
  local whole = sweep[1] and prologue or {}
  for _, statement in ipairs(sweep) do
    if not statement.is_superseded then whole[#whole + 1] = statement end
  end
  return whole
end

---@param body tenon.ir.Statement[]
---@param facts tenon.ir.Dependences
---@param plan tenon.ir.Reversal
---@return tenon.ir.Statement[]
return function(body, facts, plan)
  local adjoint = { b = builder.new(), facts = facts, plan = plan, totals = {}, prologues = {} }
  adjoint.active, adjoint.shadows = plan.active, plan.shadows
  return setmetatable(adjoint, Adjoint):body(body, nil)
end
