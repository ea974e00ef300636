-- Compiles programs for the tensors at hand, and runs them. Whatever a transform runs outside a plan comes through `run`.
local core = require("tenon.core")
local cpu = require("tenon.compiler.targets.cpu")
local specialise = require("tenon.compiler.passes.strides")
local split_stencils = require("tenon.compiler.passes.stencils")

local running = {}

--- Gives what `compile` makes of a program that is specialised on some strides.
---@generic T
---@param program tenon.KernelProgram
---@param strides integer[][] Of each of its tensors.
---@param target string
---@param compile fun(special: tenon.ir.Program): T
---@return T
local function specialised(program, strides, target, compile)
  local has_unit_stride, key = {}, { target }
  for index, position in ipairs(program.positions) do
    has_unit_stride[position] = strides[index][#strides[index]] == 1
    key[index + 1] = has_unit_stride[position] and "1" or "n"
  end
  return program:derive(table.concat(key), function(source) return compile(specialise(source, has_unit_stride)) end)
end

--- Gives a program's code for this processor.
---@param program tenon.KernelProgram
---@param strides integer[][] Of each of its tensors.
---@param target tenon.KernelTarget?
---@return tenon.CompiledKernel
function running.compiled(program, strides, target)
  return specialised(
    program,
    strides,
    target or "cpu",
    function(special) return cpu.compile(split_stencils(special), target) end
  )
end

--- Runs a program in place, on tensors that have elements and are all on one device.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
---@param scalars (number|boolean)[]
function running.run(program, tensors, scalars)
  local strides = {}
  for index, tensor in ipairs(tensors) do
    strides[index] = tensor:stride()
  end
  local device, arguments = tensors[1] and tensors[1].device or "cpu", program:join(tensors, scalars)
  if device == "cpu" then return running.compiled(program, strides)(table.unpack(arguments)) end
  for index, tensor in ipairs(tensors) do
    if program.is_written[index] then core.announce_write(tensor) end
  end
  local special = specialised(program, strides, "device", function(special) return special end)
  require("tenon.backends.device.kernels").run(special, device, arguments, true)
end

return running
