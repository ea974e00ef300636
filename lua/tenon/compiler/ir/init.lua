-- The kernel IR, which docs/kernel-ir.md specifies: its variables, what statements read and write, walking and copying.

---@class tenon.ir.Variable
---@field type string
---@field name string?
---@field dtype string? Of a tensor.
---@field ndim integer? Of a tensor.
---@field has_unit_stride boolean? Of a tensor.
---@field is_likely boolean? Of a flag: it is nearly always true.
---@field is_placeholder boolean? Of a tensor: it is empty, and stands in for one that is not yet assigned.
---@field is_list boolean? Of a parameter: it holds a captured list, which follows the other tensors to their device.

---@alias tenon.ir.Operand tenon.ir.Variable|number|boolean

---@class tenon.ir.Statement
---@field op string
---@field result tenon.ir.Variable?
---@field where string?
---@field body tenon.ir.Statement[]?
---@field otherwise tenon.ir.Statement[]?
---@field target tenon.ir.Statement?
---@field [integer] tenon.ir.Operand
---@field [string] any

---@class tenon.ir.Program
---@field name string
---@field parameters tenon.ir.Variable[]
---@field body tenon.ir.Statement[]

local ir = {}

local CONSTANT_TYPES = { integer = "int64", float = "float64" }

--- The ops that can fail, or that act on something other than their result.
local EFFECTS = {}
for op in ("row load store accumulate scratch stack push pop if for loop block break fail"):gmatch("%S+") do
  EFFECTS[op] = true
end

---@param type string
---@param name string?
---@return tenon.ir.Variable
function ir.variable(type, name) return { type = type, name = name } end

---@param dtype string
---@param ndim integer
---@param has_unit_stride boolean?
---@param name string?
---@return tenon.ir.Variable
function ir.tensor(dtype, ndim, has_unit_stride, name)
  return { type = "tensor", dtype = dtype, ndim = ndim, has_unit_stride = has_unit_stride, name = name }
end

--- A new variable of the same type as another.
---@param variable tenon.ir.Variable
---@param name string? By default, the other's.
---@return tenon.ir.Variable
function ir.like(variable, name)
  local copy = {}
  for key, value in pairs(variable) do
    copy[key] = value
  end
  copy.name = name or variable.name
  return copy
end

---@param operand tenon.ir.Operand
---@return boolean
function ir.is_variable(operand) return type(operand) == "table" end

---@param operand tenon.ir.Operand
---@return string
function ir.type_of(operand)
  if type(operand) == "table" then return operand.type end
  return CONSTANT_TYPES[math.type(operand)] or "bool"
end

--- Whether a statement does nothing but compute its result from its operands, and cannot fail.
---@param statement tenon.ir.Statement
---@return boolean
function ir.is_pure(statement) return not EFFECTS[statement.op] end

--- The variables among a statement's operands. Those of the statements in its bodies are not included.
---@param statement tenon.ir.Statement
---@return tenon.ir.Variable[]
function ir.reads(statement)
  local variables = {}
  for _, operand in ipairs(statement) do
    if type(operand) == "table" then variables[#variables + 1] = operand end
  end
  return variables
end

--- The variable that a statement assigns, and the tensor or stack whose contents it changes. Either may be nil.
---@param statement tenon.ir.Statement
---@return tenon.ir.Variable? assigned
---@return tenon.ir.Variable? changed
function ir.writes(statement)
  local op = statement.op
  local changes = op == "store" or op == "accumulate" or op == "push" or op == "pop"
  return statement.result, changes and statement[1] --[[@as tenon.ir.Variable]] or nil
end

--- Calls `visit(statement, parent)` on every statement in order, each before those in its bodies.
---@param body tenon.ir.Statement[]
---@param visit fun(statement: tenon.ir.Statement, parent: tenon.ir.Statement?)
---@param parent tenon.ir.Statement?
function ir.walk(body, visit, parent)
  for i = 1, #body do
    local statement = body[i]
    visit(statement, parent)
    if statement.body then ir.walk(statement.body, visit, statement) end
    if statement.otherwise then ir.walk(statement.otherwise, visit, statement) end
  end
end

--- The set of the variables that a body assigns, at any depth.
---@param body tenon.ir.Statement[]
---@return table<tenon.ir.Variable, true>
function ir.assigned_in(body)
  local assigned = {}
  ir.walk(body, function(statement)
    if statement.result then assigned[statement.result] = true end
  end)
  return assigned
end

--- Copies statements deeply. `renamed` maps variables to what replaces them, and those that it lacks are kept. It gains
--- the copy of each statement that has a body, and a `break` whose target it lacks keeps that target.
---@param body tenon.ir.Statement[]
---@param renamed table?
---@return tenon.ir.Statement[]
function ir.copy(body, renamed)
  renamed = renamed or {}
  local copies = {}
  for i, statement in ipairs(body) do
    local copy = {}
    for key, value in pairs(statement) do
      local replacement = value
      if type(value) == "table" then replacement = renamed[value] end
      if replacement == nil then replacement = value end
      copy[key] = replacement
    end
    if statement.body then
      renamed[statement] = copy
      copy.body = ir.copy(statement.body, renamed)
      copy.otherwise = statement.otherwise and ir.copy(statement.otherwise, renamed)
    end
    if statement.reduces then
      copy.reduces = {}
      for j, reduction in ipairs(statement.reduces) do
        copy.reduces[j] = { variable = renamed[reduction.variable] or reduction.variable, op = reduction.op }
      end
    end
    copies[i] = copy
  end
  return copies
end

--- A copy of a program that shares no statement or variable with it, and the map from its variables to the copy's.
---@param program tenon.ir.Program
---@return tenon.ir.Program
---@return table<tenon.ir.Variable, tenon.ir.Variable>
function ir.copy_program(program)
  local renamed, parameters = {}, {}
  for i, parameter in ipairs(program.parameters) do
    parameters[i] = ir.like(parameter)
    renamed[parameter] = parameters[i]
  end
  ir.walk(program.body, function(statement)
    local variables = ir.reads(statement)
    variables[#variables + 1] = statement.result
    for _, variable in ipairs(variables) do
      renamed[variable] = renamed[variable] or ir.like(variable)
    end
  end)
  return { name = program.name, parameters = parameters, body = ir.copy(program.body, renamed) }, renamed
end

--- For each tensor variable, the set of the parameters and `scratch` results whose elements it may show.
---@param program tenon.ir.Program
---@return table<tenon.ir.Variable, table<tenon.ir.Variable, true>>
function ir.origins(program)
  local sources, viewers, origins = {}, {}, {}
  for _, parameter in ipairs(program.parameters) do
    if parameter.type == "tensor" then sources[#sources + 1] = parameter end
  end
  ir.walk(program.body, function(statement)
    local result, shown = statement.result, statement[1]
    if not result or result.type ~= "tensor" then return end
    origins[result] = {}
    if statement.op == "scratch" then
      sources[#sources + 1] = result
    else
      viewers[shown] = viewers[shown] or {}
      table.insert(viewers[shown], result)
    end
  end)
  for _, source in ipairs(sources) do
    local pending = { source }
    while #pending > 0 do
      local variable = table.remove(pending)
      origins[variable] = origins[variable] or {}
      if not origins[variable][source] then
        origins[variable][source] = true
        local next_ones = viewers[variable] or {}
        table.move(next_ones, 1, #next_ones, #pending + 1, pending)
      end
    end
  end
  return origins
end

--- The sets of the parameters and `scratch` results whose elements a program may read, and may write.
---@param program tenon.ir.Program
---@return table<tenon.ir.Variable, true> read
---@return table<tenon.ir.Variable, true> written
function ir.accesses(program)
  local origins, read, written = ir.origins(program), {}, {}
  ir.walk(program.body, function(statement)
    local op = statement.op
    if op ~= "load" and op ~= "store" and op ~= "accumulate" then return end
    for origin in pairs(origins[statement[1]]) do
      if op ~= "store" then read[origin] = true end
      if op ~= "load" then written[origin] = true end
    end
  end)
  return read, written
end

return ir
