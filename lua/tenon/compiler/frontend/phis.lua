-- Where paths meet, a slot may hold a different value on each. A phi is a value with variables of its own, which each
-- path assigns. Its outline says what it must be able to hold.
local folding = require("tenon.compiler.ir.folding")
local ir = require("tenon.compiler.ir")
local numbers = require("tenon.compiler.frontend.numbers")
local values = require("tenon.compiler.frontend.values")

local phis = {}

local KINDS = values.KINDS

---@class tenon.Outline
---@field low integer?
---@field high integer?
---@field [string] any A flag for each kind, and `tensor`, `object` and `conflict` as a value has them.
---@field is_inexact boolean?
---@field is_modest boolean? Whether its float may lie within the integers.

--- The fields that hold a value of each kind, and the types of their variables.
local HOLDERS =
  { is_boolean = "truth", is_integer = "integer", is_float = "number", is_string = "text", is_tensor = "tensor" }
local TYPES = { integer = "int64", number = "float64", text = "int64" }
local UNUSED = { truth = false, integer = 0, number = 0.0, text = 0 }

---@param outline tenon.Outline
---@param tensor tenon.ir.Variable
---@return boolean
local function include_tensor(outline, tensor)
  local known = outline.tensor
  if known and (known.dtype ~= tensor.dtype or known.ndim ~= tensor.ndim) then
    outline.conflict = "may hold tensors of different dtypes or ranks; give each its own local"
  elseif not known or (known.has_unit_stride and not tensor.has_unit_stride) then
    outline.tensor = tensor
  end
  return outline.tensor ~= known
end

--- Widens an outline so that it holds a value. Says whether anything changed, and whether the range did.
---@param outline tenon.Outline
---@param value tenon.LuaValue
---@return boolean has_changed
---@return boolean has_grown
function phis.include(outline, value)
  if outline.conflict then return false, false end
  local has_changed, has_grown = false, false
  local function note(field, is_so)
    if is_so and not outline[field] then
      outline[field], has_changed = true, true
    end
  end
  if value.is_integer then
    has_grown = outline.is_integer and (value.low < outline.low or value.high > outline.high) or false
    outline.low = math.min(outline.low or value.low, value.low)
    outline.high = math.max(outline.high or value.high, value.high)
    note("is_inexact", not numbers.is_exact(value))
  end
  note("is_modest", value.is_float and not value.is_huge)
  for _, kind in ipairs(KINDS) do
    note(kind, value[kind])
  end
  if value.is_tensor and include_tensor(outline, value.tensor) then has_changed = true end
  if value.is_object then
    outline.object = outline.object or value.object
    if outline.object ~= value.object then
      outline.conflict = "may hold one of several functions or tables; use each in a branch of its own"
    end
  end
  outline.conflict = outline.conflict or value.conflict
  return has_changed or has_grown or outline.conflict ~= nil, has_grown
end

--- The fields of a phi that paths assign.
---@param outline tenon.Outline|tenon.LuaValue
---@return string[]
local function fields_of(outline)
  local fields, kinds = {}, {}
  for _, kind in ipairs(KINDS) do
    if outline[kind] then
      kinds[#kinds + 1], fields[#fields + 1] = kind, HOLDERS[kind]
    end
  end
  return #kinds > 1 and table.move(kinds, 1, #kinds, #fields + 1, fields) or fields
end

--- What a path gives a field of a phi, or nil if the field does not matter on that path.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@param field string
---@return tenon.ir.Operand?
local function operand_for(b, value, field)
  if field == "number" then return (value.is_float or value.is_integer) and numbers.as_float(b, value) or nil end
  if field == "truth" and not value.is_boolean then return nil end
  if field == "integer" then return value.is_integer and value.integer or nil end
  if field == "text" then return value.is_string and value.text or nil end
  if field == "tensor" then return value.is_tensor and value.tensor or nil end
  return value[field] or false
end

--- A phi that has no variables yet.
---@param outline tenon.Outline
---@param name string?
---@return tenon.LuaValue
local function blank(outline, name)
  local phi = values.new({ low = outline.low, high = outline.high, object = outline.object, name = name })
  phi.is_exact, phi.is_huge = not outline.is_inexact, not outline.is_modest
  for _, kind in ipairs(KINDS) do
    phi[kind] = outline[kind]
  end
  return phi
end

---@param outline tenon.Outline
---@param field string
---@param name string?
---@return tenon.ir.Variable
local function new_variable(outline, field, name)
  local tensor = outline.tensor
  if field == "tensor" then return ir.tensor(tensor.dtype, tensor.ndim, tensor.has_unit_stride, name) end
  return ir.variable(TYPES[field] or "bool", name and field:find("^is_") and name .. "_" .. field or name)
end

--- Something for a variable to hold on a path where it does not matter. Left unassigned, it would seem to be carried.
---@param t tenon.Translator
---@param variable tenon.ir.Variable
---@param field string
---@return any
local function filler(t, variable, field) return field == "tensor" and t:placeholder(variable) or UNUSED[field] end

--- The value that a slot has after forward edges meet. It assigns the phi's variables at the end of each edge.
---@param t tenon.Translator
---@param edges tenon.Edge[]
---@param slot integer
---@param name string?
---@return tenon.LuaValue
function phis.merge(t, edges, slot, name)
  local b, outline, body = t.b, {}, t.b.body
  for _, edge in ipairs(edges) do
    phis.include(outline, edge.state[slot])
  end
  if outline.conflict then return values.new({ conflict = outline.conflict }) end
  local phi = blank(outline, name)
  for _, field in ipairs(fields_of(outline)) do
    local operands, common, is_common = {}, nil, true ---@type any[], any, boolean
    for i, edge in ipairs(edges) do
      b.body = edge.body
      local operand = operand_for(b, edge.state[slot], field)
      if common == nil then common = operand end
      operands[i], is_common = operand, is_common and (operand == nil or folding.is_same(operand, common))
    end
    -- A variable that some path lacks may be one that the path never assigns.
    for i = 1, #edges do
      is_common = is_common and (operands[i] ~= nil or not ir.is_variable(common))
    end
    if is_common then
      phi[field] = common
    else
      phi[field] = new_variable(outline, field, name)
      for i, edge in ipairs(edges) do
        b.body = edge.body
        if operands[i] == nil then operands[i] = filler(t, phi[field], field) end
        b:assign(phi[field], "move", operands[i])
      end
    end
  end
  b.body = body
  return phi
end

--- A phi for the start of a loop, which `phis.assign` then assigns.
---@param outline tenon.Outline
---@param name string?
---@return tenon.LuaValue
function phis.new(outline, name)
  if outline.conflict then return values.new({ conflict = outline.conflict }) end
  local phi = blank(outline, name)
  for _, field in ipairs(fields_of(outline)) do
    local is_constant = field == "integer" and outline.low == outline.high
    phi[field] = is_constant and outline.low or new_variable(outline, field, name)
  end
  return phi
end

--- The variables of a phi that `phis.new` made, and their fields.
---@param phi tenon.LuaValue
---@return tenon.ir.Variable[]
---@return string[]
function phis.variables(phi)
  local variables, fields = {}, {}
  for _, field in ipairs(fields_of(phi)) do
    if ir.is_variable(phi[field]) then
      variables[#variables + 1], fields[#fields + 1] = phi[field], field
    end
  end
  return variables, fields
end

--- Assigns phis all at once, so that one may take what another held.
---@param t tenon.Translator
---@param assignments { phi: tenon.LuaValue, value: tenon.LuaValue }[]
function phis.assign(t, assignments)
  local b, moves, is_assigned = t.b, {}, {}
  for _, assignment in ipairs(assignments) do
    local variables, fields = phis.variables(assignment.phi)
    for i, variable in ipairs(variables) do
      local operand = operand_for(b, assignment.value, fields[i])
      if operand == nil then operand = filler(t, variable, fields[i]) end
      if operand ~= variable then
        if ir.is_variable(operand) and is_assigned[operand] then
          operand = b:assign(ir.like(operand --[[@as tenon.ir.Variable]]), "move", operand)
        end
        moves[#moves + 1], is_assigned[variable] = { op = "move", result = variable, operand }, true
      end
    end
  end
  for _, move in ipairs(moves) do
    b:emit(move)
  end
end

return phis
