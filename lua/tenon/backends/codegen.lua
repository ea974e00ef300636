-- Writes tile programs as C. Runs of simple instructions become one loop, with their values in variables; the others
-- call the loops that the `cpu` backend would, so both give the same bits. The text is made of the engine's own
-- expressions and of register numbers alone: no name, label or constant of a user's reaches it.
local codegen = {}

local C_TYPES = {
  bool = "uint8_t",
  int32 = "int32_t",
  int64 = "int64_t",
  uint64 = "uint64_t",
  float32 = "float",
  float64 = "double",
}

local TYPE_SETS = {
  BOOL = "bool",
  SIGNED = "int32 int64",
  UINT64 = "uint64",
  FLOAT32 = "float32",
  FLOAT64 = "float64",
  INTEGERS = "int32 int64 uint64",
  FLOATS = "float32 float64",
  INEXACT = "float32 float64",
  REALS = "int32 int64 uint64 float32 float64",
  NUMBERS = "int32 int64 uint64 float32 float64",
}

---@type table<string, string> By row and compute type.
local EXPRESSIONS = {}
for row, set, expression in require("src.kernels.rows.def"):gmatch("\nLOOP%(([%w_]+), (%w+), ([^\n]*)%)%f[\n]") do
  for dtype in (TYPE_SETS[set] or ""):gmatch("%S+") do
    EXPRESSIONS[row .. " " .. dtype] = expression
  end
end

local PRELUDE = require("src.kernels.scalar.h")
  .. [[
typedef void (*loop)(void *, const void *, const void *, const void *, const void *, int64_t);
typedef void (*reduction)(void *, const void *, int64_t, int64_t, int64_t);
]]

local SIZES = {}
for name, traits in pairs(require("tenon.core").dtypes) do
  SIZES[name] = traits.size
end

--- The expression of an instruction that can be written out, or nil for one that calls its loop.
---@param program table
---@param instruction table
---@return string?
local function expression_of(program, instruction)
  if not C_TYPES[instruction.dtype] then return nil end
  if instruction.opcode == "spread" then return "a" end
  return instruction.opcode == "map" and EXPRESSIONS[instruction.row .. " " .. program[instruction[#instruction]].dtype]
    or nil
end

--- Splits the work on a row into stages: loops over its elements, and single statements between them.
---@param program table
---@return table[] stages Each a list of registers.
---@return table<integer, boolean> private The registers that need no memory.
local function stages_of(program)
  local stages, stage_of, private = {}, {}, {}
  for i = 0, program.count - 1 do
    local instruction = program[i]
    if instruction.width ~= "uniform" and instruction.opcode ~= "load" then
      local is_in_loop = instruction.width == "element" and expression_of(program, instruction) ~= nil
      if not (is_in_loop and stages[1] and stages[#stages].is_loop) then
        stages[#stages + 1] = { is_loop = is_in_loop }
      end
      table.insert(stages[#stages], i)
      stage_of[i], private[i] = #stages, is_in_loop and not instruction.is_stored or nil
      for _, input in ipairs(instruction) do
        local is_spread = program[input].opcode == "spread" and is_in_loop
        if stage_of[input] ~= #stages and not is_spread then private[input] = nil end
      end
    end
  end
  return stages, private
end

---@param program table
---@param register integer
---@return string
local function address(program, register)
  local instruction = program[register]
  local index = instruction.width == "element" and "row * columns" or instruction.width == "row" and "row" or "0"
  return ("registers[%d] + %s * %d"):format(register, index, SIZES[instruction.dtype])
end

---@param program table
---@param register integer
---@param value_of fun(register: integer): string
---@return string
local function computation(program, register, value_of)
  local instruction, operands = program[register], {}
  for k, input in ipairs(instruction) do
    operands[k] = ("%s %s = %s;"):format(C_TYPES[program[input].dtype], ("abcd"):sub(k, k), value_of(input))
  end
  return ("({ typedef %s T; %s (%s)(%s); })"):format(
    C_TYPES[program[instruction[#instruction]].dtype],
    table.concat(operands, " "),
    C_TYPES[instruction.dtype],
    expression_of(program, instruction)
  )
end

---@param program table
---@param stage integer[]
---@param private table<integer, boolean>
---@return string
local function loop_text(program, stage, private)
  local before, body, after, is_known = {}, {}, {}, {}
  local function pointer(register)
    local c_type = C_TYPES[program[register].dtype]
    before[#before + 1] = ("%s *p%d = (%s *)(%s);"):format(c_type, register, c_type, address(program, register))
  end
  local function value_of(register)
    local instruction = program[register]
    if instruction.opcode == "spread" then return value_of(instruction[1]) end
    if not is_known[register] then
      pointer(register)
      local varies = instruction.width == "element"
      table.insert(
        varies and body or before,
        ("%s v%d = p%d[%s];"):format(C_TYPES[instruction.dtype], register, register, varies and "i" or "0")
      )
      is_known[register] = true
    end
    return "v" .. register
  end
  for _, register in ipairs(stage) do
    local text = computation(program, register, value_of)
    body[#body + 1], is_known[register] =
      ("%s v%d = %s;"):format(C_TYPES[program[register].dtype], register, text), true
    if not private[register] then
      pointer(register)
      after[#after + 1] = ("p%d[i] = v%d;"):format(register, register)
    end
  end
  return ("{\n%s\n#pragma omp simd\nfor (int64_t i = 0; i < columns; i++) {\n%s\n%s\n}\n}"):format(
    table.concat(before, "\n"),
    table.concat(body, "\n"),
    table.concat(after, "\n")
  )
end

---@param program table
---@param register integer
---@return string
local function statement_text(program, register)
  local instruction, target = program[register], address(program, register)
  local function element(input) return ("*(%s *)(%s)"):format(C_TYPES[program[input].dtype], address(program, input)) end
  if instruction.opcode == "reduce" then
    return ("((reduction)loops[%d])(%s, %s, 1, columns, columns);"):format(
      register,
      target,
      address(program, instruction[1])
    )
  end
  if instruction.opcode == "spread" then
    local size = SIZES[instruction.dtype]
    local copy = ("__builtin_memcpy(%s + i * %d, %s, %d);"):format(target, size, address(program, instruction[1]), size)
    return "for (int64_t i = 0; i < columns; i++) " .. copy
  end
  if expression_of(program, instruction) then
    return ("%s = %s;"):format(element(register), computation(program, register, element))
  end
  local inputs = { "0", "0", "0", "0" }
  for k, input in ipairs(instruction) do
    inputs[k] = address(program, input)
  end
  return ("loops[%d](%s, %s, %s);"):format(
    register,
    target,
    table.concat(inputs, ", "),
    instruction.width == "row" and "1" or "columns"
  )
end

local FUNCTION = [[
void tile_%d(char *const *registers, int64_t rows, int64_t columns, const loop *loops) {
%s
for (int64_t row = 0; row < rows; row++) {
%s
}
}
]]

--- Gives a source file, and for each program that has a function in it, the registers that it keeps to itself. Gives nil
--- if no program would gain.
---@param programs table[]
---@return string?
---@return table<integer, table<integer, boolean>>
function codegen.source(programs)
  local functions, privates = {}, {}
  for number, program in ipairs(programs) do
    local stages, private = stages_of(program)
    if next(private) then
      local texts = {}
      for i, stage in ipairs(stages) do
        texts[i] = stage.is_loop and loop_text(program, stage, private) or statement_text(program, stage[1])
      end
      local as_one_row = program.by_rows and "" or "columns *= rows;\nrows = 1;"
      functions[#functions + 1], privates[number] =
        FUNCTION:format(number, as_one_row, table.concat(texts, "\n")), private
    end
  end
  return functions[1] and PRELUDE .. table.concat(functions), privates
end

return codegen
