-- What the primitives' forms for devices share.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local frontend = require("tenon.compiler.frontend")
local kernels = require("tenon.backends.device.kernels")
local namespaces = require("tenon.registry.namespaces")

local support = { aten = namespaces.table("aten"), prims = namespaces.table(namespaces.INTERNAL) }

support.parallel = require("tenon.transforms.kernel").parallel
support.scratch = require("tenon.transforms.kernel").scratch

--- Raises if any of the tensors is complex, since the kernel IR has no such numbers.
---@param ... tenon.Tensor
function support.refuse_complex(...)
  for _, x in ipairs({ ... }) do
    if core.dtypes[x.dtype].kind == "complex" then
      errors.raise("it has no form for %s on %s; move the tensors with :to('cpu')", x.dtype, x.device)
    end
  end
end

--- Calls `fill` with `result`, or with a row-major tensor that is then copied there.
---@param result tenon.Tensor
---@param dtype string
---@param fill fun(dense: tenon.Tensor)
function support.fill_densely(result, dtype, fill)
  if result.dtype == dtype and result:is_contiguous() then return fill(result) end
  local dense = support.prims.empty(result.shape, dtype, result.device)
  fill(dense)
  core.assign(result, dense)
end

---@param f function
---@param waits boolean
---@return fun(first: tenon.Tensor, ...: any)
local function compiled(f, waits)
  return function(first, ...)
    local program, arguments = frontend.specialise(f, first, ...)
    kernels.run(program, first.device, arguments, waits)
  end
end

--- A Lua kernel that the engine trusts not to fail, so that it is only queued. Its first argument is a tensor.
---@param f function
---@return fun(first: tenon.Tensor, ...: any)
function support.kernel(f) return compiled(f, false) end

--- One that users' values can make fail, so that the call waits for it and raises its error.
---@param f function
---@return fun(first: tenon.Tensor, ...: any)
function support.checked_kernel(f) return compiled(f, true) end

return support
