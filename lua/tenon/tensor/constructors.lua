-- The functions that make a tensor from Lua data, and those that make sure a tensor owns its memory.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local stack = require("tenon.dispatch.stack")

local aten = namespaces.table("aten")

local constructors = {}

local OPTIONS = { dtype = "string", device = "string" }

--- Inside a transform, a new tensor must be one that the transform follows.
---@param tensor tenon.Tensor
---@return tenon.Tensor
local function introduced(tensor)
  local interpreter = stack.current()
  return interpreter and interpreter:literal(tensor) or tensor
end

--- Makes a tensor from a number, from nested lists of them, or as a copy of another.
---@param nested any
---@param options { dtype: string?, device: string? }?
---@return tenon.Tensor
function constructors.tensor(nested, options)
  if options == nil and not core.is_tensor(nested) then return introduced(core.tensor(nested)) end
  options = errors.options(options, OPTIONS, "tensor")
  local dtype, device = options.dtype, options.device
  if core.is_tensor(nested) then return aten.to.device(nested, device or nested.device, dtype, { copy = true }) end
  local made = introduced(core.tensor(nested, dtype))
  return device and aten.to.device(made, device) or made
end

--- Makes a tensor whose row-major elements are a copy of `bytes`.
---@param bytes string
---@param dtype string
---@param shape integer[]? One dim by default.
---@return tenon.Tensor
function constructors.frombytes(bytes, dtype, shape, ...)
  errors.check_no_options("frombytes", ...)
  return introduced(core.frombytes(bytes, dtype, shape))
end

--- Replaces by a copy each tensor that is read-only or shares memory, so that the caller may write to any of them.
---@param tensors table<integer, tenon.Tensor>
---@param others table<integer, tenon.Tensor> Further tensors that they must not share memory with.
function constructors.separate(tensors, others)
  local is_traced, seen = stack.any(stack.current(), "traces"), {}
  for _, other in pairs(others) do
    seen[core.storage_of(other)] = true
  end
  for i, tensor in pairs(tensors) do
    local is_shared = is_traced
      or seen[core.storage_of(tensor)]
      or tensor:is_read_only()
      or core.overlaps_itself(tensor)
    tensors[i] = is_shared and aten.clone(tensor) or tensor
    seen[core.storage_of(tensors[i])] = true
  end
end

return constructors
