-- Compiles the parts of a tile program that packed loops can do. src/exec/segment.h says how the executor calls them.
--
-- A kernel takes its instructions in their order, in one loop over a row for as long as it can. That loop ends when an
-- element needs one of its reductions. The order matters, because an output may be the very elements of an input.
local builder = require("tenon.compiler.ir.builder")
local core = require("tenon.core")
local cpu = require("tenon.compiler.targets.cpu")
local instructions = require("tenon.backends.instructions")
local ir = require("tenon.compiler.ir")
local loops = require("tenon.compiler.ir.loops")

local PACKED = core.packed_forms()
local DIMS = { uniform = 0, row = 1, element = 2 }
local QUICK_OPS = { add = true, sub = true, mul = true }

---@class tenon.RowLoop
---@field statement tenon.ir.Statement
---@field b tenon.ir.Builder For its body.
---@field values table<integer, tenon.ir.Operand> By register.

---@class tenon.SegmentLowering
---@field program tenon.Listing
---@field first integer
---@field parameters tenon.ir.Variable[]
---@field registers integer[] Of the parameters that are tensors.
---@field tensors table<integer, tenon.ir.Variable> Those parameters, by register.
---@field before tenon.ir.Builder For what precedes the rows.
---@field views tenon.ir.Builder For the start of a row's work.
---@field b tenon.ir.Builder For the rest of it.
---@field rows table<integer, tenon.ir.Variable> The present row of each register of elements that is in memory.
---@field row tenon.ir.Variable
---@field row_values table<integer, tenon.ir.Operand> The registers that have one value for the whole row.
---@field loop_of table<integer, tenon.RowLoop> Where each register of elements, and each reduction, is computed.
---@field has_results? boolean It has stored elements that outlive the segment.
---@field loop tenon.RowLoop? The one that is being filled. It follows all that `b` has so far.
local Lowering = {}
Lowering.__index = Lowering

---@param instruction tenon.TileInstruction
---@return boolean
local function is_computed_by_tile(instruction) return instruction.width ~= "uniform" and instruction.opcode ~= "load" end

--- The tensor that is a register's tile.
---@param register integer
---@return tenon.ir.Variable
function Lowering:tensor(register)
  if not self.tensors[register] then
    local instruction = self.program[register]
    self.tensors[register] = ir.tensor(instruction.dtype, DIMS[instruction.width], instruction.width ~= "uniform")
    table.insert(self.parameters, self.tensors[register])
    table.insert(self.registers, register)
  end
  return self.tensors[register]
end

function Lowering:end_loop()
  if self.loop then self.b:emit(self.loop.statement) end
  self.loop = nil
end

---@return tenon.RowLoop
function Lowering:present_loop()
  if not self.loop then
    local statement =
      { op = "for", result = ir.variable("int64"), body = {}, parallel = true, packed = true, reduces = {} }
    statement[1] = self.parameters[2]
    self.loop = { statement = statement, b = builder.new(statement.body), values = {} }
  end
  return self.loop
end

--- The present row of a register's tile. These views come first in a row's work, so that any loop can use them.
---@param register integer
---@return tenon.ir.Variable
function Lowering:row_of(register)
  self.rows[register] = self.rows[register] or self.views:row(self:tensor(register), self.row)
  return self.rows[register]
end

---@param register integer One that has a single value for the row.
---@return tenon.ir.Operand
function Lowering:row_value(register)
  local instruction, value = self.program[register], self.row_values[register]
  if self.loop and self.loop_of[register] == self.loop then self:end_loop() end
  if value then return value end
  local type = instructions.type_of(instruction.dtype)
  if instruction.width == "uniform" then
    value = self.before:load(type, self:tensor(register), {})
  elseif register < self.first or instruction.opcode == "load" then
    value = self.b:load(type, self:tensor(register), { self.row })
  else
    local inputs = {}
    for k, input in ipairs(instruction) do
      inputs[k] = self:row_value(input)
    end
    value = instructions.compute(self.b, instruction, inputs)
  end
  self.row_values[register] = value
  return value
end

---@param register integer
function Lowering:store_elements(register)
  local loop = self.loop_of[register]
  if not loop or self.rows[register] then return end
  loop.b:store(self:row_of(register), { loop.statement.result }, loop.values[register])
end

--- Whether computing a register again costs less than storing and loading it. Its inputs are then read later than the
--- program says, so no result may have replaced them.
---@param register integer
---@return boolean
function Lowering:is_quick_to_repeat(register)
  local instruction = self.program[register]
  if self.has_results or not self.loop_of[register] or self.rows[register] then return false end
  if not (instruction.opcode == "map" and QUICK_OPS[instruction.op]) then return false end
  for _, input in ipairs(instruction) do
    local opcode = self.program[input].opcode
    if self.program[input].width == "element" and opcode ~= "load" and opcode ~= "broadcast" then return false end
  end
  return true
end

--- A register's value in the present loop. One from an earlier loop is computed again, or comes through its tile.
---@param register integer
---@return tenon.ir.Operand
function Lowering:element_value(register)
  local loop = self:present_loop()
  if not loop.values[register] and self:is_quick_to_repeat(register) then
    loop.values[register] = instructions.compute(loop.b, self.program[register], self:inputs_of(self.program[register]))
  elseif not loop.values[register] then
    self:store_elements(register)
    local type = instructions.type_of(self.program[register].dtype)
    loop.values[register] = loop.b:load(type, self:row_of(register), { loop.statement.result })
  end
  return loop.values[register]
end

--- Those for the whole row are found first, since that may end the present loop.
---@param instruction tenon.TileInstruction
---@return tenon.ir.Operand[]
function Lowering:inputs_of(instruction)
  local inputs = {}
  for k, input in ipairs(instruction) do
    local source = self.program[input]
    if source.opcode == "broadcast" and input >= self.first then
      input, source = source[1], self.program[source[1]]
    end
    inputs[k] = source.width ~= "element" and self:row_value(input)
  end
  for k, input in ipairs(instruction) do
    inputs[k] = inputs[k] or self:element_value(input)
  end
  return inputs
end

---@param register integer A reduction, or a register of elements.
function Lowering:add_to_loop(register)
  local instruction = self.program[register]
  local inputs = self:inputs_of(instruction)
  local loop = self:present_loop()
  self.loop_of[register] = loop
  if instruction.opcode ~= "reduce" then
    loop.values[register] = instructions.compute(loop.b, instruction, inputs)
    return
  end
  -- A sum of negative zeros is one, as an eager sum is.
  local total = instruction.op == "add" and self.b:assign(ir.variable("float32"), "convert", -0.0)
    or loops.identity(self.b, instruction.op, "float32")
  loops.combine(loop.b, instruction.op, total, inputs[1])
  table.insert(loop.statement.reduces, { variable = total, op = instruction.op })
  self.row_values[register] = total
end

---@param program tenon.Listing
---@param first integer
---@param last integer
---@return tenon.ir.Program
---@return integer[] registers
local function lower(program, first, last)
  local rows, row, results = ir.variable("int64"), ir.variable("int64"), {}
  local self = { program = program, first = first, row = row, parameters = { rows, ir.variable("int64") } }
  self.before, self.views, self.b = builder.new(), builder.new(), builder.new()
  self.registers, self.tensors, self.rows, self.row_values, self.loop_of = {}, {}, {}, {}, {}
  setmetatable(self, Lowering)
  for register = first, last do
    local instruction = program[register]
    local is_result = is_computed_by_tile(instruction) and instruction.last_use > last
    if is_computed_by_tile(instruction) and (instruction.width == "element" or instruction.opcode == "reduce") then
      if is_result or instruction.opcode ~= "broadcast" then self:add_to_loop(register) end
    end
    if is_result and instruction.width == "element" then
      self:store_elements(register)
      self.has_results = true
    end
    if is_result and instruction.width == "row" then results[#results + 1] = register end
  end
  self:end_loop()
  for _, register in ipairs(results) do
    self:row_value(register)
  end
  for _, register in ipairs(results) do
    self.b:store(self:tensor(register), { row }, self.row_values[register])
  end
  local body = table.move(self.b.body, 1, #self.b.body, #self.views.body + 1, self.views.body)
  self.before:emit({ op = "for", result = row, body = body, rows })
  return { name = "fused", parameters = self.parameters, body = self.before.body }, self.registers
end

---@param program tenon.Listing
---@param instruction tenon.TileInstruction
---@return boolean
local function has_packed_form(program, instruction)
  local from = program[instruction[#instruction]].dtype
  if instruction.opcode == "map" then return (PACKED[from] or {})[instruction.op] or false end
  if instruction.opcode == "reduce" then return from == "float32" end
  return PACKED[from] ~= nil and PACKED[instruction.dtype] ~= nil
end

--- The longest runs of instructions that have packed forms. One is kept if it saves a pass over the elements.
---@param program tenon.Listing
---@return { first: integer, last: integer }[]
local function find_runs(program)
  local runs, run, passes = {}, nil, 0
  for register = 0, program.count - 1 do
    local instruction = program[register]
    if is_computed_by_tile(instruction) and not has_packed_form(program, instruction) then
      run, passes = nil, 0
    elseif is_computed_by_tile(instruction) then
      run = run or { first = register }
      run.last = register
      passes = passes + ((instruction.width == "element" or instruction.opcode == "reduce") and 1 or 0)
      if passes > 1 and runs[#runs] ~= run then runs[#runs + 1] = run end
    end
  end
  return runs
end

--- Gives a program's segments, which are none where executable memory is refused.
---@param program tenon.Listing
---@param target tenon.KernelTarget
---@return { first: integer, last: integer, kernel: tenon.CompiledKernel, registers: integer[] }[]
return function(program, target)
  local segments = {}
  for _, run in ipairs(find_runs(program)) do
    local lowered, registers = lower(program, run.first, run.last)
    local kernel = cpu.compile(lowered, target)
    if kernel:is_packed() then
      segments[#segments + 1] = { first = run.first, last = run.last, kernel = kernel, registers = registers }
    end
  end
  return segments
end
