-- Puts a program in static single assignment form, on which a reverse sweep can name any value of the forward one.
--
-- Where values meet, they pass through a slot (`is_slot`). A `move` before the `if` or loop declares it, a `move` at
-- the end of a body updates it (`is_update`), and a `move` after the statement, or first in a loop's body, reads it.
-- A tensor cannot go through a slot, since it could not be recorded. The number of its origin and the indices of its
-- rows go instead, and `pick tag, origin, ..., index, ...` makes the view again. A loop with an `exit` also gets
-- `trips`, which is defined after it as the count of its iterations. `lowering.lua` turns all this back into plain IR.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")
local liveness = require("tenon.compiler.passes.autodiff.liveness")
local partials = require("tenon.compiler.passes.autodiff.partials")
local structure = require("tenon.compiler.passes.autodiff.structure")

--- An `if` with no more than this many cheap statements runs both arms and selects, so that it needs no recording.
local MOST_SPECULATED = 6

--- The value of a variable that nothing will read.
local FORGOTTEN = {}

---@class tenon.ir.Renamer
---@field b tenon.ir.Builder
---@field values table<tenon.ir.Variable, tenon.ir.Operand> What each variable of the source holds now.
---@field liveness tenon.ir.Liveness
---@field origins table<tenon.ir.Variable, tenon.ir.Variables>
---@field visible { source: tenon.ir.Variable, value: tenon.ir.Variable, tag: integer }[] The origins in scope.
---@field addresses table<tenon.ir.Variable, tenon.ir.Operand[]> Of each tensor: its origin's tag, then its indices.
---@field depths table<tenon.ir.Variable, integer> How deep in bodies each value was defined.
---@field depth integer
---@field tags integer
local Renamer = {}
Renamer.__index = Renamer

---@param variable tenon.ir.Variable
---@return tenon.ir.Variable
function Renamer:new_value(variable)
  local value = ir.like(variable)
  self.depths[value] = self.depth
  return value
end

---@param type string
---@return tenon.ir.Operand
function Renamer:zero(type)
  if type == "bool" then return false end
  local zero = self.b:convert(type, 0)
  if ir.is_variable(zero) then self.depths[zero] = self.depth end
  return zero
end

---@param operand tenon.ir.Operand
---@return tenon.ir.Operand
function Renamer:read(operand)
  if not ir.is_variable(operand) then return operand end
  local value = self.values[operand]
  if value == nil or value == FORGOTTEN then return self:zero(operand.type) end
  return value
end

---@param source tenon.ir.Variable
---@param value tenon.ir.Variable
function Renamer:add_origin(source, value)
  self.tags = self.tags + 1
  self.addresses[value] = { self.tags }
  table.insert(self.visible, { source = source, value = value, tag = self.tags })
end

--- Lists the variables that an `if` or a loop assigns, and that are read later or by a later iteration.
---@param statement tenon.ir.Statement
---@return tenon.ir.Variable[]
function Renamer:merged_at(statement)
  local live, merged, is_listed = self.liveness.between[statement] or self.liveness.after[statement], {}, {}
  ir.walk({ statement }, function(inner)
    local variable = inner.result
    if not live[variable] or is_listed[variable] then return end
    merged[#merged + 1], is_listed[variable] = variable, true
  end)
  return merged
end

--- The scalars that stand for a variable's value.
---@param variable tenon.ir.Variable
---@return tenon.ir.Operand[]
function Renamer:take_apart(variable)
  if variable.type ~= "tensor" then return { self:read(variable) } end
  local address, parts = self.addresses[self.values[variable] or false] or {}, {}
  for origin in pairs(self.origins[variable]) do
    for i = #parts + 1, origin.ndim - variable.ndim + 1 do
      parts[i] = address[i] or 0
    end
  end
  return parts
end

---@param variable tenon.ir.Variable
---@param parts tenon.ir.Operand[]
function Renamer:put_together(variable, parts)
  if variable.type ~= "tensor" then
    self.values[variable] = parts[1]
    return
  end
  local pick = { op = "pick", result = self:new_value(variable), tags = {}, parts[1] }
  for _, origin in ipairs(self.visible) do
    if self.origins[variable][origin.source] then
      table.insert(pick, origin.value)
      table.insert(pick.tags, origin.tag)
    end
  end
  table.move(parts, 2, #parts, #pick + 1, pick)
  self.values[variable], self.addresses[pick.result] = self.b:emit(pick).result, parts
end

--- Calls `fill` with statements going to `body`, and then forgets what they assigned.
---@param body tenon.ir.Statement[]
---@param fill function
function Renamer:inside(body, fill)
  local values, visible = self.values, self.visible
  self.values, self.visible = setmetatable({}, { __index = values }), table.move(visible, 1, #visible, 1, {})
  self.depth = self.depth + 1
  self.b:inside(body, fill)
  self.values, self.visible, self.depth = values, visible, self.depth - 1
end

---@param initial tenon.ir.Operand
---@param name string?
---@return tenon.ir.Variable
function Renamer:new_slot(initial, name)
  return self.b:assign({ type = ir.type_of(initial), name = name, is_slot = true }, "move", initial)
end

---@param slot tenon.ir.Variable
---@return tenon.ir.Variable
function Renamer:read_slot(slot) return self.b:assign(self:new_value(ir.variable(slot.type, slot.name)), "move", slot) end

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
    if math.max(self.depths[first] or 0, self.depths[second] or 0) > self.depth then
      sources[k] = self:new_slot(self:zero(ir.type_of(part)), variable.name)
      if firsts then table.insert(branch.body, update(sources[k], first)) end
      if seconds then table.insert(branch.otherwise, update(sources[k], second)) end
    elseif first ~= second or (first == 0 and 1 / first ~= 1 / second) then
      local value = self:new_value(ir.variable(ir.type_of(part), variable.name))
      sources[k] = self.b:assign(value, "select", branch[1], first, second)
    else
      sources[k] = part
    end
  end
  return sources
end

---@param statement tenon.ir.Statement
function Renamer:branch(statement)
  local b, condition, merged = self.b, self:read(statement[1]), self:merged_at(statement)
  if not ir.is_variable(condition) then return self:body(condition and statement.body or statement.otherwise) end
  local branch, ends = { op = "if", where = statement.where, body = {}, otherwise = {}, condition }, {}
  for _, arm in ipairs({ "body", "otherwise" }) do
    ends[arm] = {}
    self:inside(branch[arm], function()
      self:body(statement[arm])
      for i, variable in ipairs(merged) do
        ends[arm][i] = self.values[variable] ~= FORGOTTEN and self:take_apart(variable)
      end
    end)
  end
  local is_speculated = is_worth_speculating(branch)
  if is_speculated then
    ir.walk({ branch }, function(inner)
      if inner ~= branch then self.depths[b:emit(inner).result] = self.depth end
    end)
  end
  local sources = {}
  for i, variable in ipairs(merged) do
    sources[i] = self:merge(branch, variable, ends.body[i], ends.otherwise[i])
  end
  if not is_speculated then b:emit(branch) end
  for i, variable in ipairs(merged) do
    self.values[variable] = FORGOTTEN
    if sources[i][1] ~= nil then self:read_slots(variable, sources[i]) end
  end
end

---@param variable tenon.ir.Variable
---@param sources tenon.ir.Operand[] Slots, and values that need none.
function Renamer:read_slots(variable, sources)
  local parts = {}
  for k, source in ipairs(sources) do
    parts[k] = ir.is_variable(source) and source.is_slot and self:read_slot(source) or source
  end
  self:put_together(variable, parts)
end

--- An iteration sums from 0, and adds its sum to the slot at the end.
---@param statement tenon.ir.Statement
function Renamer:parallel_loop(statement)
  local loop = { op = "for", where = statement.where, parallel = true, body = {}, self:read(statement[1]) }
  local sums, slots = statement.reduces or {}, {}
  for i, sum in ipairs(sums) do
    assert(sum.op == "add", "only sums are differentiated")
    slots[i] = self:new_slot(self:read(sum.variable), sum.variable.name)
    loop.reduces = loop.reduces or {}
    loop.reduces[i] = { variable = slots[i], op = "add" }
  end
  loop.shares_sums = statement.shares_sums
  self:inside(loop.body, function()
    loop.result = self:new_value(statement.result)
    self.values[statement.result] = loop.result
    for _, sum in ipairs(sums) do
      self.values[sum.variable] = self:zero(sum.variable.type)
    end
    self:body(statement.body)
    for i, sum in ipairs(sums) do
      self.b:emit({ op = "add", result = slots[i], is_update = true, slots[i], self:read(sum.variable) })
    end
  end)
  self.b:emit(loop)
  for i, sum in ipairs(sums) do
    self.values[sum.variable] = self:read_slot(slots[i])
  end
end

---@param statement tenon.ir.Statement
function Renamer:loop(statement)
  local b, merged, slots = self.b, self:merged_at(statement), {}
  local loop = { op = statement.op, where = statement.where, body = {}, statement[1] and self:read(statement[1]) }
  for i, variable in ipairs(merged) do
    slots[i] = self:take_apart(variable)
    for k, part in ipairs(slots[i]) do
      slots[i][k] = self:new_slot(part, variable.name)
    end
  end
  local trips = statement.exit ~= nil and self:new_slot(0, "trips")
  self:inside(loop.body, function()
    for i, variable in ipairs(merged) do
      self:read_slots(variable, slots[i])
    end
    if statement.result then
      loop.result = self:new_value(statement.result)
      self.values[statement.result] = loop.result
    end
    self:body(statement.body)
    if trips then
      loop.exit = self:read(statement.exit)
      b:emit(update(trips, b:op("add", self:read_slot(trips), 1)))
    end
    for i, variable in ipairs(merged) do
      for k, part in ipairs(self:take_apart(variable)) do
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

---@param statement tenon.ir.Statement
function Renamer:simple(statement)
  local op, result = statement.op, statement.result
  for i, operand in ipairs(statement) do
    statement[i] = self:read(operand)
  end
  -- Moves of tensors stay, since a parallel loop tells tensors apart by their variables.
  if op == "forget" or (op == "move" and result.type ~= "tensor") then
    self.values[result] = op == "forget" and FORGOTTEN or statement[1]
    return
  end
  self.b:emit(statement)
  if not result then return end
  statement.result = self:new_value(result)
  self.values[result] = statement.result
  if op == "scratch" then
    self:add_origin(result, statement.result)
  elseif result.type == "tensor" then
    local source = self.addresses[statement[1]]
    -- A picked tensor has as many indices as its deepest origin needs, so those of later rows go first.
    local address = table.move(source, 1, #source, 1, {})
    if op == "row" then table.insert(address, 2, statement[2]) end
    self.addresses[statement.result] = address
  end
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
    else
      self:simple(statement)
    end
  end
end

--- Gives the new body, on the program's own parameters.
---@param program tenon.ir.Program
---@return tenon.ir.Statement[]
return function(program)
  local body = structure(program.body)
  local renamer = { b = builder.new(), liveness = liveness(body), origins = ir.origins(program), depth = 0, tags = 0 }
  renamer.values, renamer.visible, renamer.addresses, renamer.depths = {}, {}, {}, {}
  setmetatable(renamer, Renamer)
  for _, parameter in ipairs(program.parameters) do
    renamer.values[parameter] = parameter
    if parameter.type == "tensor" then renamer:add_origin(parameter, parameter) end
  end
  renamer:body(body)
  return renamer.b.body
end
