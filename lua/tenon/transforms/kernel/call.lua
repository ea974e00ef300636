-- Calls a kernel where it cannot simply run: inside a transform, or on tensors that are not on the CPU.
local apply = require("tenon.transforms.kernel.op")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local overlap = require("tenon.transforms.kernel.overlap")
local programs = require("tenon.transforms.kernel.program")
local running = require("tenon.transforms.kernel.running")
local stack = require("tenon.dispatch.stack")

local MIXED = "the tensors of the kernel %s are on different devices, %s and %s; move one with :to(device)"

---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
local function check_writable(program, tensors)
  for _, index in ipairs(program.written) do
    local tensor, name = tensors[index], program.ir.parameters[program.positions[index]].name
    local problem = core.overlaps_itself(tensor) and "overlaps itself" or tensor:is_read_only() and "is read-only"
    if problem then
      errors.raise("the kernel %s writes to %s, which %s", program.ir.name, name or "a tensor", problem)
    end
  end
end

--- Whether the call only has shapes to work on, and so has nothing to do.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
---@return boolean
local function is_on_meta(program, tensors)
  local has_meta = false
  for _, tensor in ipairs(tensors) do
    has_meta = has_meta or tensor.device == "meta"
  end
  for _, index in ipairs(has_meta and program.written or {}) do
    if tensors[index].device ~= "meta" then
      errors.raise("the kernel %s cannot compute a tensor that has elements from a meta tensor", program.ir.name)
    end
  end
  return has_meta
end

--- Moves numbers and captured lists to the device that the other tensors are on.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
local function colocate(program, tensors)
  local device = "cpu"
  for _, tensor in ipairs(tensors) do
    if tensor.device == "meta" then return end
    if device == "cpu" then device = tensor.device end
  end
  for index, tensor in ipairs(tensors) do
    if tensor.device ~= device then
      local parameter = program.ir.parameters[program.positions[index]]
      local is_number = tensor.ndim == 0 and tensor.device == "cpu" and not program.is_written[index]
      if not (is_number or parameter.is_list) then errors.raise(MIXED, program.ir.name, device, tensor.device) end
      tensors[index] = tensor:to(device, parameter.dtype)
    end
  end
end

---@param source tenon.ir.Program
---@param arguments any[] One for each of its parameters.
return function(source, arguments)
  local program, interpreter = programs.of(source), stack.current()
  local tensors, scalars = program:split(arguments)
  check_writable(program, tensors)
  colocate(program, tensors)
  if not interpreter then
    if not is_on_meta(program, tensors) then running.run(program, tensors, scalars) end
    return
  end
  local separate, operands, write_back = overlap.resolve(program, tensors)
  write_back(apply(separate, operands, scalars))
end
