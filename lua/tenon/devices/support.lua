-- What the primitives' forms for devices share.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local frontend = require("tenon.compiler.frontend")
local kernels = require("tenon.backends.device.kernels")
local library = require("tenon.compiler.frontend.library")
local loops = require("tenon.compiler.frontend.loops")
local namespaces = require("tenon.registry.namespaces")
local numbers = require("tenon.compiler.frontend.numbers")
local values = require("tenon.compiler.frontend.values")

local support = { aten = namespaces.table("aten"), prims = namespaces.table(namespaces.INTERNAL) }

support.parallel = require("tenon.transforms.kernel").parallel
support.scratch = require("tenon.transforms.kernel").scratch

--- In a kernel, `support.parallel` without the proof that the iterations write different elements.
---@param count integer
---@return fun(count: integer, i: integer): integer?
---@return integer
---@return integer
function support.disjoint(count) return support.parallel(count) end
library.define(support.disjoint, function(_, count) return loops.DISJOINT, count, values.integer(-1) end)

--- Rounds to a float32. After one +, -, *, / or root of such numbers, that gives just what float32 arithmetic does.
---@param x number
---@return number
function support.single(x) return (string.unpack("f", string.pack("f", x))) end
library.define(support.single, function(t, x)
  local narrow = t.b:define("float32", { op = "convert", numbers.as_float(t.b, x) })
  return values.float(t.b:define("float64", { op = "convert", narrow }))
end)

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

--- The dtype that a kernel writes for a result. A kernel refuses an integer that does not fit, where a cast wraps it.
---@param result tenon.Tensor
---@return string
function support.written_dtype(result) return result:is_floating_point() and result.dtype or "int64" end

--- What a kernel starts a sum of a tensor's elements from, so that the sum has one type.
---@param x tenon.Tensor
---@return number
function support.zero_for(x) return x:is_floating_point() and 0.0 or 0 end

local INTEGER_OF_SIZE = { [1] = "int8", [2] = "int16", [4] = "int32", [8] = "int64" }

--- A view of real elements as signed integers. Moving those keeps every bit, and needs fewer kernels.
---@param x tenon.Tensor
---@return tenon.Tensor
function support.as_bits(x) return support.prims.restride(x, x.shape, x:stride(), 0, INTEGER_OF_SIZE[x:element_size()]) end

--- The sizes before a dim, of that dim, and after it.
---@param x tenon.Tensor
---@param dim integer
---@return integer[]
function support.sizes_around(x, dim)
  local sizes, place = { 1, 1, 1 }, dim % math.max(x.ndim, 1) + 1
  for d, size in ipairs(x.shape) do
    local part = d < place and 1 or d == place and 2 or 3
    sizes[part] = sizes[part] * size
  end
  return sizes
end

local flag_outside = support.kernel(function(flag, x, low, high)
  for i in support.disjoint(#x) do
    if not (x:get(i) >= low and x:get(i) <= high) then flag:set(1) end
  end
end)

--- Waits for the device, and gives whether all the elements are from `low` to `high`.
---@param x tenon.Tensor Of floats, or of `int64`.
---@param low number
---@param high number
---@return boolean
function support.is_within(x, low, high)
  if x:numel() == 0 then return true end
  local flag = support.prims.full({}, "int64", x.device, 0)
  flag_outside(flag, support.aten.reshape(x, { -1 }), low, high)
  return flag:item() == 0
end

--- The place of the first true element of a mask, in row-major order.
---@param mask tenon.Tensor
---@return integer
function support.first_true(mask)
  return support.aten.argmax(mask):item() --[[@as integer]]
end

--- The first element that is not from `low` to `high`, and its place in row-major order.
---@param x tenon.Tensor Of floats, or of `int64`.
---@param low number
---@param high number
---@return number?
---@return integer?
function support.find_outside(x, low, high)
  if support.is_within(x, low, high) then return nil end
  local flat = support.aten.reshape(x:is_floating_point() and support.aten.to(x, "float64") or x, { -1 })
  local is_inside = support.aten.ge(flat, low) & support.aten.le(flat, high)
  local place = support.first_true(support.aten.logical_not(is_inside))
  return flat:get(place), place
end

return support
