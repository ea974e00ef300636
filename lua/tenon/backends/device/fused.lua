-- Lowers a tile program, which is an eager elementwise op, a copy or a fused pass, to a grid.
--
-- An iteration of the grid takes one chunk of one row. src/bind/devices/programs.c chooses the layout, and passes the
-- number of chunks in a row, their length, the operands and the constants.
local builder = require("tenon.compiler.ir.builder")
local instructions = require("tenon.backends.instructions")
local ir = require("tenon.compiler.ir")
local loops = require("tenon.compiler.ir.loops")

---@class tenon.DeviceLayout
---@field ndim integer Of every operand. The last dim is the row.
---@field unroll integer The elements that a thread loads before it uses any. It is above 1 where groups share a row.
---@field operands { dtype: string, kind: "number"|"unit"|"strided", is_per_row: boolean }[] Outputs, then inputs.

---@class tenon.FusedLowering
---@field b tenon.ir.Builder
---@field program tenon.Listing
---@field layout tenon.DeviceLayout
---@field rows tenon.ir.Variable[] For each operand, its current row, or the number that it is.
---@field constants tenon.ir.Variable[]
---@field row_values table<integer, tenon.ir.Operand> The registers that have one value for the whole row.
---@field first tenon.ir.Operand
---@field length tenon.ir.Operand
local Lowering = {}
Lowering.__index = Lowering

---@param instruction table A load.
---@param column tenon.ir.Operand
---@return tenon.ir.Operand
function Lowering:load(instruction, column)
  local row = self.rows[#self.program.outputs + instruction.input]
  return row.type == "tensor" and self.b:load(instructions.type_of(instruction.dtype), row, { column }) or row
end

--- Gives a register's value for one element, computing what `known` lacks.
---@param register integer
---@param known table<integer, tenon.ir.Operand>
---@return tenon.ir.Operand
function Lowering:value(register, known)
  local found = self.row_values[register] or known[register]
  if found then return found end
  local inputs = {}
  for k, input in ipairs(self.program[register]) do
    inputs[k] = self:value(input, known)
  end
  known[register] = instructions.compute(self.b, self.program[register], inputs)
  return known[register]
end

--- The loads of elements that some registers are computed from, in order.
---@param registers integer[]
---@return integer[]
function Lowering:loads_under(registers)
  local is_needed, loads = {}, {}
  for _, register in ipairs(registers) do
    is_needed[register] = true
  end
  for register = self.program.count - 1, 0, -1 do
    if is_needed[register] and not self.row_values[register] then
      if self.program[register].opcode == "load" then table.insert(loads, 1, register) end
      for _, input in ipairs(self.program[register]) do
        is_needed[input] = true
      end
    end
  end
  return loads
end

--- Loops over the chunk, and calls `use(column, known)` for each element. An output may be the very elements of an
--- input, so the loads come first.
---@param registers integer[]
---@param use fun(column: tenon.ir.Operand, known: table)
---@return tenon.ir.Statement
function Lowering:each_element(registers, use)
  local b, loads = self.b, self:loads_under(registers)
  local function load_all(column)
    local known = {}
    for _, register in ipairs(loads) do
      known[register] = self:load(self.program[register], column)
    end
    return known
  end
  return loops.unrolled(b, self.first, self.length, self.layout.unroll, load_all, use)
end

---@param register integer
---@return tenon.ir.Operand
function Lowering:row_value(register)
  local instruction = self.program[register]
  if instruction.opcode == "load" then return self:load(instruction, 0) end
  if instruction.opcode == "constant" then return self.constants[register] end
  if instruction.opcode == "literal" then
    return self.b:define(instruction.dtype, { op = "convert", instruction.value })
  end
  if instruction.opcode ~= "reduce" then return self:value(register, {}) end
  local total = loops.identity(self.b, instruction.op, instruction.dtype)
  local loop = self:each_element(
    { instruction[1] },
    function(_, known) loops.combine(self.b, instruction.op, total, self:value(instruction[1], known)) end
  )
  loop.reduces = { { variable = total, op = instruction.op } }
  return total
end

function Lowering:store_outputs()
  local b, program, per_element, per_row = self.b, self.program, {}, {}
  for position, register in ipairs(program.outputs) do
    local is_per_row = program.by_rows and self.layout.operands[position].is_per_row
    table.insert(is_per_row and per_row or per_element, { row = self.rows[position], register = register })
  end
  local function store_all(outputs, column, known)
    for _, output in ipairs(outputs) do
      b:store(output.row, { column }, self:value(output.register, known))
    end
  end
  if per_element[1] then
    self:each_element(program.outputs, function(column, known) store_all(per_element, column, known) end)
  end
  if not per_row[1] then return end
  local once = b:count(1, function()
    local known = {}
    for _, register in ipairs(self:loads_under(program.outputs)) do
      known[register] = self:load(program[register], 0)
    end
    store_all(per_row, 0, known)
  end)
  once.parallel, once.follows_barrier = true, true
end

--- Sets the chunk and the rows that an iteration takes.
---@param index tenon.ir.Variable
---@param chunks tenon.ir.Variable
---@param chunk_length tenon.ir.Variable
---@param operands tenon.ir.Variable[]
function Lowering:locate(index, chunks, chunk_length, operands)
  local b, ndim, indices = self.b, self.layout.ndim, {}
  local rest, chunk = loops.divide(b, index, chunks)
  self.first = b:op("mul", chunk, chunk_length)
  self.length = b:op("min", chunk_length, b:op("sub", b:size(operands[1], ndim - 1), self.first))
  for d = ndim - 1, 2, -1 do
    rest, indices[d] = loops.divide(b, rest, b:size(operands[1], d - 1))
  end
  indices[1] = rest
  for position, operand in ipairs(operands) do
    self.rows[position] = operand
    for d = 1, operand.type == "tensor" and ndim - 1 or 0 do
      self.rows[position] = b:row(self.rows[position], indices[d])
    end
  end
end

---@param program tenon.Listing
---@param layout tenon.DeviceLayout
---@return tenon.ir.Grid
return function(program, layout)
  local b, index = builder.new(), ir.variable("int64")
  local fields = { b = b, program = program, layout = layout, rows = {}, constants = {}, row_values = {} }
  local lowering, operands = setmetatable(fields, Lowering), {}
  for position, operand in ipairs(layout.operands) do
    operands[position] = operand.kind == "number" and ir.variable(instructions.type_of(operand.dtype))
      or ir.tensor(operand.dtype, layout.ndim, operand.kind == "unit")
  end
  local parameters = { ir.variable("int64"), ir.variable("int64"), table.unpack(operands) }
  lowering:locate(index, parameters[1], parameters[2], operands)
  for register = 0, program.count - 1 do
    local instruction = program[register]
    if instruction.opcode == "constant" then
      lowering.constants[register] = ir.variable(instructions.type_of(instruction.dtype))
      parameters[#parameters + 1] = lowering.constants[register]
    end
    if instruction.opcode ~= "unused" and instruction.width ~= "element" then
      lowering.row_values[register] = lowering:row_value(register)
    end
  end
  lowering:store_outputs()
  local is_grouped = layout.unroll > 1
  return {
    name = "fused",
    parameters = parameters,
    index = index,
    body = b.body,
    is_grouped = is_grouped,
    is_in_range = true,
  }
end
