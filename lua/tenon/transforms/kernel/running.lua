-- Compiles programs for the tensors at hand, and runs them. Whatever a transform runs outside a plan comes through `run`.
local cpu = require("tenon.compiler.targets.cpu")
local specialise = require("tenon.compiler.passes.strides")
local split_stencils = require("tenon.compiler.passes.stencils")

local running = {}

--- Gives a program's code for this processor.
---@param program tenon.KernelProgram
---@param strides integer[][] Of each of its tensors.
---@param target tenon.KernelTarget?
---@return tenon.CompiledKernel
function running.compiled(program, strides, target)
  local has_unit_stride, key = {}, { target or "cpu" }
  for index, position in ipairs(program.positions) do
    has_unit_stride[position] = strides[index][#strides[index]] == 1
    key[index + 1] = has_unit_stride[position] and "1" or "n"
  end
  return program:derive(
    table.concat(key),
    function(source) return cpu.compile(split_stencils(specialise(source, has_unit_stride)), target) end
  )
end

--- Runs a program in place, on tensors that have elements.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
---@param scalars (number|boolean)[]
function running.run(program, tensors, scalars)
  local strides = {}
  for index, tensor in ipairs(tensors) do
    strides[index] = tensor:stride()
  end
  running.compiled(program, strides)(table.unpack(program:join(tensors, scalars)))
end

return running
