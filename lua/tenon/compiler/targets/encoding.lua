-- Encodes a program of the kernel IR as the structs of src/compiler/ir.h. The verifier in C judges the result.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

local encoding = {}

local NUMBERS = core.kernel_numbers()
local NONE = NUMBERS.none
local HEADER, VARIABLE, STATEMENT = "=i4i4i4i4i4i4", "=BBBBxxxx", "=BBI2i4i4i4i4i4i4"
local pack = string.pack

---@class tenon.ir.Encoder
---@field variables string[]
---@field statements string[]
---@field operands string[]
---@field texts string[]
---@field text_bytes integer
---@field numbers table<table|string, integer> Of variables, of constants by their encoding, and of statements.
---@field offsets table<string, integer> Of texts.

---@param numbers table<string, integer>
---@param name string?
---@param what string
---@return integer
local function look_up(numbers, name, what)
  if not numbers[name] then errors.raise("invalid kernel IR: there is no %s '%s'", what, tostring(name)) end
  return numbers[name]
end

---@param variable tenon.ir.Variable
---@return string
local function encode_variable(variable)
  local kind, dtype, ndim = NUMBERS.scalar, variable.type, 0
  if variable.type == "tensor" then
    kind, dtype, ndim = NUMBERS.tensor, variable.dtype, variable.ndim
  elseif variable.type == "stack" then
    kind, dtype = NUMBERS.stack, "int64"
  end
  local has_unit_stride = variable.has_unit_stride and ndim > 0
  return pack(VARIABLE .. "i8", kind, look_up(NUMBERS.dtypes, dtype, "type"), ndim, has_unit_stride and 1 or 0, 0)
end

---@param value number|boolean
---@return string
local function encode_constant(value)
  local dtypes = NUMBERS.dtypes
  if math.type(value) == "float" then return pack(VARIABLE .. "d", NUMBERS.constant, dtypes.float64, 0, 0, value) end
  if math.type(value) then return pack(VARIABLE .. "i8", NUMBERS.constant, dtypes.int64, 0, 0, value) end
  errors.check(type(value) == "boolean", "invalid kernel IR: a %s is no operand", type(value))
  return pack(VARIABLE .. "i8", NUMBERS.constant, dtypes.bool, 0, 0, value and 1 or 0)
end

---@param encoder tenon.ir.Encoder
---@param operand tenon.ir.Operand
---@return integer
local function variable_number(encoder, operand)
  local key = type(operand) == "table" and operand or encode_constant(operand --[[@as number]])
  local number = encoder.numbers[key]
  if number then return number end
  number = #encoder.variables
  encoder.variables[number + 1] = type(key) == "string" and key or encode_variable(key --[[@as tenon.ir.Variable]])
  encoder.numbers[key] = number
  return number
end

--- A zero byte would end the text, so it is shown as Lua writes it.
---@param encoder tenon.ir.Encoder
---@param text string?
---@return integer
local function text_offset(encoder, text)
  if not text then return NONE end
  if not encoder.offsets[text] then
    local stored = text:gsub("\0", "\\0") .. "\0"
    encoder.offsets[text], encoder.text_bytes = encoder.text_bytes, encoder.text_bytes + #stored
    encoder.texts[#encoder.texts + 1] = stored
  end
  return encoder.offsets[text]
end

---@param encoder tenon.ir.Encoder
---@param statement tenon.ir.Statement
---@return integer
local function detail_of(encoder, statement)
  local op = statement.op
  if op == "elementwise" then return look_up(NUMBERS.elementwise, statement.name, "elementwise op") end
  if op == "convert" and statement.dtype and statement.dtype ~= statement.result.type then
    return look_up(NUMBERS.dtypes, statement.dtype, "dtype")
  end
  if op == "fail" then return text_offset(encoder, statement.format) end
  return op == "break" and encoder.numbers[statement.target] or statement.dim or NONE
end

---@param statement tenon.ir.Statement
---@return integer
local function flags_of(statement)
  local flags = statement.parallel and NUMBERS.parallel | (statement.shares_sums and NUMBERS.shares_sums or 0) or 0
  return flags | (statement.packed and NUMBERS.packed or 0)
end

---@param encoder tenon.ir.Encoder
---@param body tenon.ir.Statement[]
local function encode_body(encoder, body)
  local statements, operands = encoder.statements, encoder.operands
  for _, statement in ipairs(body) do
    local number, first_operand = #statements, #operands
    statements[number + 1] = ""
    for _, operand in ipairs(statement) do
      operands[#operands + 1] = pack("=i4", variable_number(encoder, operand))
    end
    for _, reduction in ipairs(statement.reduces or {}) do
      operands[#operands + 1] = pack("=i4", variable_number(encoder, reduction.variable))
    end
    local operand_count = #operands - first_operand
    if statement.body then
      encoder.numbers[statement] = number
      encode_body(encoder, statement.body)
    end
    local middle = #statements
    if statement.otherwise then encode_body(encoder, statement.otherwise) end
    statements[number + 1] = pack(
      STATEMENT,
      look_up(NUMBERS.opcodes, statement.op, "op"),
      flags_of(statement),
      operand_count,
      first_operand,
      statement.result and variable_number(encoder, statement.result) or NONE,
      detail_of(encoder, statement),
      middle,
      #statements,
      text_offset(encoder, statement.where)
    )
  end
end

---@param program tenon.ir.Program
---@return string
function encoding.encode(program)
  ---@type tenon.ir.Encoder
  local encoder =
    { variables = {}, statements = {}, operands = {}, texts = {}, text_bytes = 0, numbers = {}, offsets = {} }
  local name = text_offset(encoder, program.name or "kernel")
  for i, parameter in ipairs(program.parameters) do
    errors.check(variable_number(encoder, parameter) == i - 1, "invalid kernel IR: parameter %d comes twice", i)
  end
  encode_body(encoder, program.body)
  local variables, statements, operands = encoder.variables, encoder.statements, encoder.operands
  return pack(HEADER, #program.parameters, #variables, #statements, #operands, encoder.text_bytes, name)
    .. table.concat(variables)
    .. table.concat(statements)
    .. table.concat(operands)
    .. table.concat(encoder.texts)
end

return encoding
