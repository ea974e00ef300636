-- For `ssa.lua`: keeps track of the value that each variable of a program holds, as its statements go by.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

local values = {}

---@class tenon.ir.Variable
---@field is_slot boolean?

---@param operand tenon.ir.Operand?
---@return boolean
function values.is_slot(operand) return type(operand) == "table" and operand.is_slot == true end

--- The value of a variable that nothing will read.
local FORGOTTEN = {}

---@class tenon.ir.Values
---@field b tenon.ir.Builder
---@field held table<tenon.ir.Variable|string, tenon.ir.Operand> What each variable holds now, and each load gave.
---@field written tenon.ir.Variables
---@field origins table<tenon.ir.Variable, tenon.ir.Variables>
---@field visible { source: tenon.ir.Variable, value: tenon.ir.Variable, tag: integer }[] The origins in scope.
---@field addresses table<tenon.ir.Variable, tenon.ir.Operand[]> Of each tensor: its origin's tag, then its indices.
---@field depths table<tenon.ir.Variable, integer> How deep in bodies each value was defined.
---@field depth integer
---@field tags integer
local Values = {}
Values.__index = Values

---@param variable tenon.ir.Variable
---@return tenon.ir.Variable
function Values:new_value(variable)
  local value = ir.like(variable)
  self.depths[value] = self.depth
  return value
end

---@param type string
---@return tenon.ir.Operand
function Values:zero(type)
  if type == "bool" then return false end
  local zero = self.b:convert(type, 0)
  if ir.is_variable(zero) then self.depths[zero] = self.depth end
  return zero
end

---@param operand tenon.ir.Operand
---@return tenon.ir.Operand
function Values:read(operand)
  if not ir.is_variable(operand) then return operand end
  local value = self.held[operand]
  if value == nil or value == FORGOTTEN then return self:zero(operand.type) end
  return value
end

---@param source tenon.ir.Variable
---@param value tenon.ir.Variable
function Values:add_origin(source, value)
  self.tags = self.tags + 1
  self.addresses[value] = { self.tags }
  table.insert(self.visible, { source = source, value = value, tag = self.tags })
end

--- Starts with each parameter holding itself.
---@param program tenon.ir.Program
---@return tenon.ir.Values
function values.new(program)
  local self = setmetatable({ b = builder.new(), origins = ir.origins(program), depth = 0, tags = 0 }, Values)
  self.held, self.visible, self.addresses, self.depths = {}, {}, {}, {}
  self.written = select(2, ir.accesses(program))
  for _, parameter in ipairs(program.parameters) do
    self.held[parameter] = parameter
    if parameter.type == "tensor" then self:add_origin(parameter, parameter) end
  end
  return self
end

--- The scalars that stand for a variable's value.
---@param variable tenon.ir.Variable
---@return tenon.ir.Operand[]
function Values:take_apart(variable)
  if variable.type ~= "tensor" then return { self:read(variable) } end
  local address, parts = self.addresses[self.held[variable] or false] or {}, {}
  for origin in pairs(self.origins[variable]) do
    for i = #parts + 1, origin.ndim - variable.ndim + 1 do
      parts[i] = address[i] or 0
    end
  end
  return parts
end

---@param variable tenon.ir.Variable
---@return boolean
function Values:has_forgotten(variable) return self.held[variable] == FORGOTTEN end

--- The reverse of `take_apart`. With no parts, it forgets the variable.
---@param variable tenon.ir.Variable
---@param parts tenon.ir.Operand[]
function Values:put_together(variable, parts)
  if variable.type ~= "tensor" or parts[1] == nil then
    self.held[variable] = parts[1] == nil and FORGOTTEN or parts[1]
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
  self.held[variable], self.addresses[pick.result] = self.b:emit(pick).result, parts
end

--- Calls `fill` with statements going to `body`, and then forgets what they assigned.
---@param body tenon.ir.Statement[]
---@param fill function
function Values:inside(body, fill)
  local held, visible = self.held, self.visible
  self.held, self.visible = setmetatable({}, { __index = held }), table.move(visible, 1, #visible, 1, {})
  self.depth = self.depth + 1
  self.b:inside(body, fill)
  self.held, self.visible, self.depth = held, visible, self.depth - 1
end

--- Tells loads that give the same apart from others. The front end cannot, since it must allow for overlap.
---@param load tenon.ir.Statement With its operands renamed.
---@param tensor tenon.ir.Operand The source's.
---@return string?
function Values:load_key(load, tensor)
  for origin in pairs(self.origins[tensor]) do
    if self.written[origin] then return nil end
  end
  local parts = { ir.type_of(load.result) }
  for i, operand in ipairs(load) do
    parts[i + 1] = tostring(operand)
  end
  return table.concat(parts, " ")
end

--- Renames and emits a statement that has no body.
---@param statement tenon.ir.Statement
function Values:define(statement)
  local op, tensor = statement.op, statement[1]
  local result = statement.result --[[@as tenon.ir.Variable]]
  for i, operand in ipairs(statement) do
    statement[i] = self:read(operand)
  end
  -- Moves of tensors stay, since a parallel loop tells tensors apart by their variables.
  if op == "forget" or (op == "move" and result.type ~= "tensor") then
    self.held[result] = op == "forget" and FORGOTTEN or statement[1]
    return
  end
  local key = op == "load" and self:load_key(statement, tensor)
  if key and self.held[key] then
    self.held[result] = self.held[key]
    return
  end
  self.b:emit(statement)
  if not result then return end
  local value = self:new_value(result)
  statement.result, self.held[result] = value, value
  if key then self.held[key] = value end
  if op == "scratch" then
    self:add_origin(result, value)
  elseif result.type == "tensor" then
    local source = self.addresses[statement[1]]
    -- A picked tensor has as many indices as its deepest origin needs, so those of later rows go first.
    local address = table.move(source, 1, #source, 1, {})
    if op == "row" then table.insert(address, 2, statement[2]) end
    self.addresses[value] = address
  end
end

return values
