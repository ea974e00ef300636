-- Compiles a program of the kernel IR for the CPU, in this process.
local core = require("tenon.core")
local encoding = require("tenon.compiler.targets.encoding")

local cpu = {}

--- What `compile` uses unless it is told. "machine" is the portable form too where machine code cannot be had.
---@type tenon.KernelTarget
cpu.default_target = "machine"

--- Raises if the program is not valid.
---@param program tenon.ir.Program
function cpu.verify(program) core.verify_kernel(encoding.encode(program)) end

--- Gives a callable that takes a tensor, a boolean or a number for each of the program's parameters.
---@param program tenon.ir.Program
---@param target tenon.KernelTarget?
---@return tenon.CompiledKernel
function cpu.compile(program, target)
  target = target or cpu.default_target
  local kernel = core.compile_kernel(encoding.encode(program), target)
  if target == "native" then require("tenon.compiler.targets.c")(kernel) end
  return kernel
end

return cpu
