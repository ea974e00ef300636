-- Rewrites a tile program so that it has only real numbers, as the kernel IR does. Each complex register, operand and
-- constant becomes two, the real part first, and src/bind/devices/programs.c passes them in that order.
local errors = require("tenon.util.errors")

local PART_DTYPES = { complex64 = "float32", complex128 = "float64" }
local BOOL_RESULTS = { eq = true, ne = true, ge = true, bitwise_and = true, bitwise_or = true }

--- Adds an elementwise op of real registers to the new program, and gives its register. A float stands for itself.
---@alias tenon.RealOp fun(op: string, ...: number): integer

--- Smith's method, which divides by the larger part first so that no square overflows.
---@param r tenon.RealOp
---@param a number[]
---@param b number[]
---@return integer[]
local function divide(r, a, b)
  local is_flat = r("ge", r("abs", b[1]), r("abs", b[2]))
  local larger, smaller = r("where", is_flat, b[1], b[2]), r("where", is_flat, b[2], b[1])
  local x, y = r("where", is_flat, a[1], a[2]), r("where", is_flat, a[2], a[1])
  local ratio = r("where", r("eq", smaller, 0.0), smaller, r("div", smaller, larger))
  local size = r("add", larger, r("mul", smaller, ratio))
  local imaginary = r("div", r("sub", y, r("mul", x, ratio)), size)
  return { r("div", r("add", x, r("mul", y, ratio)), size), r("where", is_flat, imaginary, r("neg", imaginary)) }
end

--- Each takes and gives the parts of values. A real value has one.
---@type table<string, fun(r: tenon.RealOp, ...: number[]): integer[]>
local OPS = { div = divide }

function OPS.make_complex(_, a, b) return { a[1], b[1] } end
function OPS.add(r, a, b) return { r("add", a[1], b[1]), r("add", a[2], b[2]) } end
function OPS.sub(r, a, b) return { r("sub", a[1], b[1]), r("sub", a[2], b[2]) } end
function OPS.neg(r, a) return { r("neg", a[1]), r("neg", a[2]) } end
function OPS.conj(r, a) return { a[1], r("neg", a[2]) } end
function OPS.reciprocal(r, a) return divide(r, { 1.0, 0.0 }, a) end
function OPS.abs(r, a) return { r("hypot", a[1], a[2]) } end
function OPS.eq(r, a, b) return { r("bitwise_and", r("eq", a[1], b[1]), r("eq", a[2], b[2])) } end
function OPS.ne(r, a, b) return { r("bitwise_or", r("ne", a[1], b[1]), r("ne", a[2], b[2])) } end
function OPS.where(r, a, b, c) return { r("where", a[1], b[1], c[1]), r("where", a[1], b[2], c[2]) } end

function OPS.mul(r, a, b)
  local real = r("sub", r("mul", a[1], b[1]), r("mul", a[2], b[2]))
  return { real, r("add", r("mul", a[1], b[2]), r("mul", a[2], b[1])) }
end

-- The magnitude is applied in two halves, since it may overflow where a part does not.
function OPS.exp(r, a)
  local half = r("exp", r("mul", a[1], 0.5))
  local imaginary = r("mul", r("mul", half, r("sin", a[2])), half)
  return { r("mul", r("mul", half, r("cos", a[2])), half), r("where", r("eq", a[2], 0.0), a[2], imaginary) }
end

---@class tenon.ComplexSplitter
---@field program tenon.Listing The new one.
---@field first_part integer[] For each operand, the position of its real part among the new ones.
---@field old_outputs integer How many the program had.
---@field new_outputs integer
local Splitter = {}
Splitter.__index = Splitter

---@param instruction table
---@return integer register
function Splitter:append(instruction)
  local register = self.program.count
  self.program[register], self.program.count = instruction, register + 1
  return register
end

--- Appends a copy of an instruction, for real numbers and with other inputs.
---@param instruction table
---@param inputs integer[]
---@return integer register
function Splitter:copy(instruction, inputs)
  local copy = table.move(inputs, 1, #inputs, 1, {})
  for key, value in pairs(instruction) do
    if type(key) == "string" then copy[key] = value end
  end
  copy.dtype = PART_DTYPES[instruction.dtype] or instruction.dtype
  return self:append(copy)
end

---@param width string
---@param dtype string Of the parts.
---@return tenon.RealOp
function Splitter:real_ops(width, dtype)
  return function(op, ...)
    local instruction = { opcode = "map", op = op, width = width, dtype = BOOL_RESULTS[op] and "bool" or dtype, ... }
    for k, input in ipairs({ ... }) do
      if math.type(input) == "float" then instruction[k] = self:literal(input, dtype) end
    end
    return self:append(instruction)
  end
end

---@param value number
---@param dtype string
---@return integer register
function Splitter:literal(value, dtype)
  return self:append({ opcode = "literal", width = "uniform", dtype = dtype, value = value })
end

--- Gives the parts of an instruction's value, or nil if it has no form.
---@param instruction table
---@param inputs integer[][]
---@return integer[]?
function Splitter:split(instruction, inputs)
  local opcode, part_dtype, last = instruction.opcode, PART_DTYPES[instruction.dtype], inputs[#inputs] or {}
  local r = self:real_ops(instruction.width, part_dtype or last[1] and self.program[last[1]].dtype)
  if opcode == "map" and (part_dtype or last[2]) then
    return OPS[instruction.op] and OPS[instruction.op](r, table.unpack(inputs))
  end
  if opcode == "reduce" and part_dtype and instruction.op ~= "add" then return nil end
  if opcode == "cast" and last[2] and instruction.dtype == "bool" then return OPS.ne(r, last, { 0.0, 0.0 }) end
  if opcode == "cast" and part_dtype and not last[2] then
    return { self:copy(instruction, last), self:literal(0.0, part_dtype) }
  end
  local parts = {}
  for part = 1, part_dtype and 2 or 1 do
    local registers = {}
    for k, input in ipairs(inputs) do
      registers[k] = input[part]
    end
    parts[part] = self:copy(instruction, registers)
    if opcode == "load" then
      self.program[parts[part]].input = self.first_part[self.old_outputs + instruction.input]
        + part
        - 1
        - self.new_outputs
    end
  end
  return parts
end

---@param program tenon.Listing
---@param layout tenon.DeviceLayout
---@param device string
---@return tenon.Listing
---@return tenon.DeviceLayout
return function(program, layout, device)
  local operands, first_part = {}, {}
  for position, operand in ipairs(layout.operands) do
    local dtype, kind = PART_DTYPES[operand.dtype], operand.kind == "number" and "number" or "strided"
    first_part[position] = #operands + 1
    for _ = 1, dtype and 2 or 1 do
      operands[#operands + 1] = dtype and { dtype = dtype, kind = kind, is_per_row = operand.is_per_row } or operand
    end
  end
  local real, parts = { count = 0, by_rows = program.by_rows, outputs = {} }, {}
  local new_outputs = (first_part[#program.outputs + 1] or #operands + 1) - 1
  local fields = { program = real, first_part = first_part, old_outputs = #program.outputs, new_outputs = new_outputs }
  local splitter = setmetatable(fields, Splitter)
  for register = 0, program.count - 1 do
    local instruction, inputs = program[register], {}
    for k, input in ipairs(instruction) do
      inputs[k] = parts[input]
    end
    if instruction.opcode ~= "unused" then
      parts[register] = splitter:split(instruction, inputs)
        or errors.raise(
          "it has no form for complex '%s' on %s; move the tensors with :to('cpu')",
          instruction.op,
          device
        )
    end
  end
  for _, register in ipairs(program.outputs) do
    table.move(parts[register], 1, #parts[register], #real.outputs + 1, real.outputs)
  end
  return real, { ndim = layout.ndim, unroll = layout.unroll, operands = operands }
end
