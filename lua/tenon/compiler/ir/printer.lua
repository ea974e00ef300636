-- Writes a program of the kernel IR as text.
local ir = require("tenon.compiler.ir")

local printer = {}

--- The fields that are printed after a statement's operands.
local FIELDS = { "dim", "name", "dtype", "format", "parallel", "shares_sums", "packed" }

--- The shortest text that reads back as the same float.
---@param value number
---@return string
local function float_text(value)
  if value ~= value then return "nan" end
  local text = tostring(value)
  return (tonumber(text) == value or math.abs(value) == math.huge) and text or ("%.17g"):format(value)
end

---@param variable tenon.ir.Variable
---@return string
local function type_text(variable)
  if variable.type ~= "tensor" then return variable.type end
  local dims = (":, "):rep(variable.ndim):sub(1, -3)
  return ("%s[%s%s]"):format(variable.dtype, dims, variable.has_unit_stride and variable.ndim > 0 and ":1" or "")
end

--- Gives a function that names each table once, with a number where names would clash.
---@return fun(named: table, wanted: string?): string
local function new_namer()
  local names, counts = {}, {}
  return function(named, wanted)
    if not names[named] then
      wanted = wanted or "%"
      counts[wanted] = (counts[wanted] or 0) + 1
      local suffix = wanted == "%" and counts[wanted] or counts[wanted] > 1 and "." .. counts[wanted] or ""
      names[named] = wanted .. suffix
    end
    return names[named]
  end
end

---@param program tenon.ir.Program
---@return string
function printer.format(program)
  local name_of, lines, is_declared, is_target, last_place = new_namer(), {}, {}, {}, nil
  ir.walk(program.body, function(statement)
    if statement.target then is_target[statement.target] = true end
  end)

  local function operand_text(operand)
    if ir.is_variable(operand) then return name_of(operand, operand.name) end
    return math.type(operand) == "float" and float_text(operand) or tostring(operand)
  end

  local function declaration(variable)
    if is_declared[variable] then return operand_text(variable) end
    is_declared[variable] = true
    return operand_text(variable) .. ": " .. type_text(variable)
  end

  local function statement_text(statement)
    local parts = {}
    for i, operand in ipairs(statement) do
      parts[i] = operand_text(operand)
    end
    for _, field in ipairs(FIELDS) do
      local value = statement[field]
      if value then parts[#parts + 1] = value == true and field or ("%s=%q"):format(field, value):gsub("\n", "n") end
    end
    for _, reduction in ipairs(statement.reduces or {}) do
      parts[#parts + 1] = ("reduces %s by %s"):format(operand_text(reduction.variable), reduction.op)
    end
    if statement.target then parts[#parts + 1] = name_of(statement.target, "@" .. statement.target.op) end
    local head = statement.op
    if statement.op == "for" then
      head = ("for %s <"):format(operand_text(statement.result))
    elseif statement.result then
      head = declaration(statement.result) .. " = " .. head
    end
    local label = is_target[statement] and name_of(statement, "@" .. statement.op) .. ": " or ""
    return label .. head .. (#parts > 0 and " " or "") .. table.concat(parts, ", ")
  end

  local function write(body, indent)
    for _, statement in ipairs(body) do
      local is_new_place = statement.where and statement.where ~= last_place
      last_place = statement.where or last_place
      lines[#lines + 1] = indent .. statement_text(statement) .. (is_new_place and "  -- " .. last_place or "")
      if statement.body then
        write(statement.body, indent .. "  ")
        if statement.otherwise and #statement.otherwise > 0 then
          lines[#lines + 1] = indent .. "else"
          write(statement.otherwise, indent .. "  ")
        end
        lines[#lines + 1] = indent .. "end"
      end
    end
  end

  local parameters = {}
  for i, parameter in ipairs(program.parameters) do
    parameters[i] = declaration(parameter)
  end
  lines[1] = ("kernel %s(%s)"):format(program.name, table.concat(parameters, ", "))
  write(program.body, "  ")
  lines[#lines + 1] = "end"
  return table.concat(lines, "\n")
end

return printer
