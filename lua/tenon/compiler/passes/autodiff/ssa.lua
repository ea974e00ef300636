-- Puts a program in static single assignment form, on which a reverse sweep can name any value of the forward one.
--
-- Where values meet, they pass through a slot (`is_slot`). A `move` before the `if` or loop declares it, a `move` at
-- the end of a body updates it (`is_update`), and a `move` after the statement, or first in a loop's body, reads it.
-- A tensor cannot go through a slot, since it could not be recorded. The number of its origin and the indices of its
-- rows go instead, and `pick tag, origin, ..., index, ...` makes the view again. A loop with an `exit` also gets
-- `trips`, which is defined after it as the count of its iterations. `lowering.lua` turns all this back into plain IR.
local ir = require("tenon.compiler.ir")
local liveness = require("tenon.compiler.passes.autodiff.liveness")
local partials = require("tenon.compiler.passes.autodiff.partials")
local structure = require("tenon.compiler.passes.autodiff.structure")
local values = require("tenon.compiler.passes.autodiff.values")

--- An `if` with no more than this many cheap statements runs both arms and selects, so that it needs no recording.
local MOST_SPECULATED = 6

---@class tenon.ir.Renamer
---@field b tenon.ir.Builder
---@field values tenon.ir.Values
---@field liveness tenon.ir.Liveness
local Renamer = {}
Renamer.__index = Renamer

--- Lists the variables that an `if` or a loop assigns, and that are read later or by a later iteration.
---@param statement tenon.ir.Statement
---@return tenon.ir.Variable[]
function Renamer:merged_at(statement)
  local live, merged, is_listed = self.liveness.between[statement] or self.liveness.after[statement], {}, {}
  ir.walk({ statement }, function(inner)
    local variable = inner.result
    if not (variable and live[variable]) or is_listed[variable] then return end
    merged[#merged + 1], is_listed[variable] = variable, true
  end)
  return merged
end

---@param initial tenon.ir.Operand
---@param name string?
---@return tenon.ir.Variable
function Renamer:new_slot(initial, name)
  return self.b:assign({ type = ir.type_of(initial), name = name, is_slot = true }, "move", initial)
end

---@param slot tenon.ir.Variable
---@return tenon.ir.Variable
function Renamer:read_slot(slot)
  return self.b:assign(self.values:new_value(ir.variable(slot.type, slot.name)), "move", slot)
end

---@param slot tenon.ir.Variable
---@param value tenon.ir.Operand
---@return tenon.ir.Statement
local function update(slot, value) return { op = "move", result = slot, is_update = true, value } end

---@param branch tenon.ir.Statement
---@return boolean
local function is_worth_speculating(branch)
  local is_cheap = #branch.body + #branch.otherwise <= MOST_SPECULATED
  for _, body in ipairs({ branch.body, branch.otherwise }) do
    for _, statement in ipairs(body) do
      is_cheap = is_cheap and partials.is_cheap(statement) and statement.result.type ~= "tensor"
    end
  end
  return is_cheap
end

--- Gives the slots or values that hold the parts of a variable after an `if`. An arm that forgot it gives false.
---@param branch tenon.ir.Statement
---@param variable tenon.ir.Variable
---@param firsts tenon.ir.Operand[]|false
---@param seconds tenon.ir.Operand[]|false
---@return tenon.ir.Operand[]
function Renamer:merge(branch, variable, firsts, seconds)
  local sources = {}
  for k, part in ipairs(firsts or seconds or {}) do
    local first, second = part, (seconds or firsts)[k]
    if math.max(self.values.depths[first] or 0, self.values.depths[second] or 0) > self.values.depth then
      sources[k] = self:new_slot(self.values:zero(ir.type_of(part)), variable.name)
      if firsts then table.insert(branch.body, update(sources[k], first)) end
      if seconds then table.insert(branch.otherwise, update(sources[k], second)) end
    elseif first ~= second or (first == 0 and 1 / first ~= 1 / second) then
      local value = self.values:new_value(ir.variable(ir.type_of(part), variable.name))
      sources[k] = self.b:assign(value, "select", branch[1], first, second)
    else
      sources[k] = part
    end
  end
  return sources
end

---@param statement tenon.ir.Statement
function Renamer:branch(statement)
  local b, condition, merged = self.b, self.values:read(statement[1]), self:merged_at(statement)
  if not ir.is_variable(condition) then return self:body(statement[condition and "body" or "otherwise"]) end
  local branch, ends = { op = "if", where = statement.where, body = {}, otherwise = {}, condition }, {}
  for arm, body in ipairs({ branch.body, branch.otherwise }) do
    ends[arm] = {}
    self.values:inside(body, function()
      self:body(statement[arm == 1 and "body" or "otherwise"])
      for i, variable in ipairs(merged) do
        ends[arm][i] = not self.values:has_forgotten(variable) and self.values:take_apart(variable)
      end
    end)
  end
  local is_speculated = is_worth_speculating(branch)
  if is_speculated then
    ir.walk({ branch }, function(inner)
      if inner ~= branch then self.values.depths[b:emit(inner).result] = self.values.depth end
    end)
  end
  local sources = {}
  for i, variable in ipairs(merged) do
    sources[i] = self:merge(branch, variable, ends[1][i], ends[2][i])
  end
  if not is_speculated then b:emit(branch) end
  for i, variable in ipairs(merged) do
    self:read_slots(variable, sources[i])
  end
end

---@param variable tenon.ir.Variable
---@param sources tenon.ir.Operand[] Slots, and values that need none.
function Renamer:read_slots(variable, sources)
  local parts = {}
  for k, source in ipairs(sources) do
    parts[k] = values.is_slot(source) and self:read_slot(source --[[@as tenon.ir.Variable]]) or source
  end
  self.values:put_together(variable, parts)
end

--- An iteration sums from 0, and adds its sum to the slot at the end.
---@param statement tenon.ir.Statement
function Renamer:parallel_loop(statement)
  local loop = { op = "for", where = statement.where, parallel = true, body = {}, self.values:read(statement[1]) }
  local sums, slots = statement.reduces or {}, {}
  for i, sum in ipairs(sums) do
    assert(sum.op == "add", "only sums are differentiated")
    slots[i] = self:new_slot(self.values:read(sum.variable), sum.variable.name)
    loop.reduces = loop.reduces or {}
    loop.reduces[i] = { variable = slots[i], op = "add" }
  end
  loop.shares_sums = statement.shares_sums
  self.values:inside(loop.body, function()
    loop.result = self.values:new_value(statement.result)
    self.values.held[statement.result] = loop.result
    for _, sum in ipairs(sums) do
      self.values.held[sum.variable] = self.values:zero(sum.variable.type)
    end
    self:body(statement.body)
    for i, sum in ipairs(sums) do
      self.b:emit({ op = "add", result = slots[i], is_update = true, slots[i], self.values:read(sum.variable) })
    end
  end)
  self.b:emit(loop)
  for i, sum in ipairs(sums) do
    self.values.held[sum.variable] = self:read_slot(slots[i])
  end
end

---@param statement tenon.ir.Statement
function Renamer:loop(statement)
  local b, merged, slots = self.b, self:merged_at(statement), {}
  local loop =
    { op = statement.op, where = statement.where, body = {}, statement[1] and self.values:read(statement[1]) }
  for i, variable in ipairs(merged) do
    slots[i] = self.values:take_apart(variable)
    for k, part in ipairs(slots[i]) do
      slots[i][k] = self:new_slot(part, variable.name)
    end
  end
  local trips = statement.exit ~= nil and self:new_slot(0, "trips")
  self.values:inside(loop.body, function()
    for i, variable in ipairs(merged) do
      self:read_slots(variable, slots[i])
    end
    if statement.result then
      loop.result = self.values:new_value(statement.result)
      self.values.held[statement.result] = loop.result
    end
    self:body(statement.body)
    if trips then
      loop.exit = self.values:read(statement.exit)
      b:emit(update(trips, b:op("add", self:read_slot(trips), 1)))
    end
    for i, variable in ipairs(merged) do
      for k, part in ipairs(self.values:take_apart(variable)) do
        b:emit(update(slots[i][k], part))
      end
    end
  end)
  b:emit(loop)
  loop.trips = trips and self:read_slot(trips) or nil
  for i, variable in ipairs(merged) do
    self:read_slots(variable, slots[i])
  end
end

--- Makes a `min` or a `max` a choice, so that the reverse sweep can record which operand won in place of both.
---@param statement tenon.ir.Statement
function Renamer:extreme(statement)
  local first, second, wins = statement[1], statement[2], ir.variable("bool")
  local is_min = statement.op == "min"
  self.values:define({ op = "lt", result = wins, is_min and second or first, is_min and first or second })
  self.values:define({ op = "select", result = statement.result, wins, second, first })
end

---@param body tenon.ir.Statement[]
function Renamer:body(body)
  for _, statement in ipairs(body) do
    self.b.where = statement.where
    if statement.op == "if" then
      self:branch(statement)
    elseif statement.parallel then
      self:parallel_loop(statement)
    elseif statement.body then
      self:loop(statement)
    elseif (statement.op == "min" or statement.op == "max") and statement.result.type == "float64" then
      self:extreme(statement)
    else
      self.values:define(statement)
    end
  end
end

--- Gives the new body, on the program's own parameters.
---@param program tenon.ir.Program
---@return tenon.ir.Statement[]
return function(program)
  local body = structure(program.body)
  local current = values.new(program)
  setmetatable({ b = current.b, values = current, liveness = liveness(body) }, Renamer):body(body)
  return current.b.body
end
