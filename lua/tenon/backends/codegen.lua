-- Writes tile programs as C. Runs of simple instructions become one loop, with their values in variables; the others
-- call the loops that the `cpu` backend would, so both give the same bits. The text is made of the engine's own
-- expressions and of register numbers alone: no name, label or constant of a user's reaches it.
local core = require("tenon.core")

local codegen = {}

local C_TYPES = {
  bool = "uint8_t",
  int32 = "int32_t",
  int64 = "int64_t",
  uint64 = "uint64_t",
  float32 = "float",
  float64 = "double",
}

---@type table<string, string> By elementwise op and compute type.
local EXPRESSIONS = {}
for name, op in pairs(core.elementwise_ops()) do
  for dtype, loop in pairs(op.loops) do
    if loop.kind == "loop" and C_TYPES[dtype] then EXPRESSIONS[name .. " " .. dtype] = loop.expression end
  end
end

local CACHE_LINE, STRIP, LEAST_AHEAD = core.limits.cache_line, 64, 1024

local PRELUDE = require("src.kernels.scalar.h")
  .. ("enum { STRIP = %d, LEAST_AHEAD = %d };\n"):format(STRIP, LEAST_AHEAD)
  .. [[
typedef void (*loop)(void *, const void *, const void *, const void *, const void *, int64_t);
typedef void (*reduction)(void *, const void *, int64_t, int64_t, int64_t);
]]

-- The processor overlaps only so many long chains of work, and a function of scalar.h is such a chain by itself.
local FUNCTION_CALL, LONGEST_LEAD = "^tn_%w+%(a%)$", 1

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
  if instruction.opcode == "broadcast" then return "a" end
  return instruction.opcode == "map" and EXPRESSIONS[instruction.op .. " " .. program[instruction[#instruction]].dtype]
    or nil
end

--- Splits the work on a row into stages: loops over its elements, and single statements between them. A function at the
--- end of a chain of instructions gets a loop to itself.
---@param program table
---@return table[] stages Each a list of registers.
---@return table<integer, boolean> private The registers that need no memory.
local function stages_of(program)
  local stages, stage_of, private, lead_of = {}, {}, {}, {}
  for i = 0, program.count - 1 do
    local instruction = program[i]
    if instruction.width ~= "uniform" and instruction.opcode ~= "load" then
      local expression = instruction.width == "element" and expression_of(program, instruction)
      local is_in_loop, is_function = not not expression, expression and expression:find(FUNCTION_CALL)
      lead_of[i] = 0
      for _, input in ipairs(instruction) do
        local is_chained = stage_of[input] == #stages and program[input].opcode ~= "broadcast"
        if is_chained then lead_of[i] = math.max(lead_of[i], lead_of[input] + 1) end
      end
      local stands_alone = is_function and lead_of[i] > LONGEST_LEAD
      if stands_alone or not (is_in_loop and stages[1] and stages[#stages].is_open) then
        stages[#stages + 1], lead_of[i] = { is_loop = is_in_loop, is_open = is_in_loop and not stands_alone }, 0
      end
      stages[#stages].has_function = stages[#stages].has_function or is_function
      table.insert(stages[#stages], i)
      stage_of[i], private[i] = #stages, is_in_loop and not instruction.is_stored or nil
      for _, input in ipairs(instruction) do
        local is_broadcast = program[input].opcode == "broadcast" and is_in_loop
        if stage_of[input] ~= #stages and not is_broadcast then private[input] = nil end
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

local LOOP = [[
#pragma omp simd
for (int64_t i = %s; i < %s; i++) {
%s
%s
}
]]

local STRIPS = [[
int64_t strip = prefetches && columns > STRIP ? STRIP : columns, ahead = columns > LEAST_AHEAD ? columns : LEAST_AHEAD;
for (int64_t first = 0, end; first < columns; first = end) {
end = first + strip < columns ? first + strip : columns;
if (prefetches && columns >= STRIP) {
%s
}
%s}
]]

---@param program table
---@param stage integer[]
---@param private table<integer, boolean>
---@param prefetches string? What to do before each strip of elements.
---@return string
local function loop_text(program, stage, private, prefetches)
  local before, body, after, is_known = {}, {}, {}, {}
  local function pointer(register)
    local c_type = C_TYPES[program[register].dtype]
    before[#before + 1] = ("%s *p%d = (%s *)(%s);"):format(c_type, register, c_type, address(program, register))
  end
  local function value_of(register)
    local instruction = program[register]
    if instruction.opcode == "broadcast" then return value_of(instruction[1]) end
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
  local first, stop = prefetches and "first" or "0", prefetches and "end" or "columns"
  local loop = LOOP:format(first, stop, table.concat(body, "\n"), table.concat(after, "\n"))
  return ("{\n%s\n%s}"):format(table.concat(before, "\n"), prefetches and STRIPS:format(prefetches, loop) or loop)
end

--- Asks for the strip that lies at least a row further on in each operand.
---@param program table
---@return string
local function prefetch_text(program)
  local lines = {}
  for i = 0, program.count - 1 do
    local size = SIZES[program[i].dtype]
    if program[i].width == "element" and (program[i].opcode == "load" or program[i].is_stored) then
      for offset = 0, STRIP * size - 1, CACHE_LINE do
        lines[#lines + 1] = ("__builtin_prefetch(%s + (ahead + first) * %d + %d);"):format(
          address(program, i),
          size,
          offset
        )
      end
    end
  end
  return table.concat(lines, "\n")
end

--- Where there are several stages, memory would be idle during most. So the slowest loop fetches for the others.
---@param stages table[]
---@return table?
local function prefetching_stage(stages)
  local chosen
  for _, stage in ipairs(stages[2] and stages or {}) do
    if stage.is_loop and not (chosen and chosen.has_function) then chosen = stage end
  end
  return chosen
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
  if instruction.opcode == "broadcast" then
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
void tile_%d(char *const *registers, int64_t rows, int64_t columns, const loop *loops, _Bool prefetches) {
%s
for (int64_t row = 0; row < rows; row++) {
%s
}
}
]]

---@param stages table[]
---@return boolean
local function joins_instructions(stages)
  for _, stage in ipairs(stages) do
    if #stage > 1 then return true end
  end
  return false
end

--- Gives a source file, and for each program that has a function in it, the registers that it keeps to itself. Gives nil
--- if no program would gain.
---@param programs table[]
---@return string?
---@return table<integer, table<integer, boolean>>
function codegen.source(programs)
  local functions, privates = {}, {}
  for number, program in ipairs(programs) do
    local stages, private = stages_of(program)
    if next(private) or joins_instructions(stages) then
      local texts, prefetching = {}, prefetching_stage(stages)
      for i, stage in ipairs(stages) do
        local prefetches = stage == prefetching and prefetch_text(program) or nil
        texts[i] = stage.is_loop and loop_text(program, stage, private, prefetches) or statement_text(program, stage[1])
      end
      local as_one_row = program.by_rows and "" or "columns *= rows;\nrows = 1;"
      functions[#functions + 1], privates[number] =
        FUNCTION:format(number, as_one_row, table.concat(texts, "\n")), private
    end
  end
  return functions[1] and PRELUDE .. table.concat(functions), privates
end

return codegen
