-- What the op families share: dims, dtypes, and common shapes of rules.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

local support = {}

--- `check(condition, format, ...)` raises unless the condition holds, and shows a list among the values as `[2, 3]`.
support.check = errors.check

--- The `worth` of an op whose fusing saves only the time of its Lua.
support.ONLY_IN_LOOPS = { elements = math.huge, calls = 128 }

--- Turns a dim that may count from the end into one from 0. A 0-d tensor accepts 0 and -1.
---@param dim integer
---@param ndim integer
---@return integer
function support.wrap_dim(dim, ndim)
  local count = math.max(ndim, 1)
  if dim < -count or dim >= count then
    errors.raise("dim %d is out of range: it must be from %d to %d (counting starts at 0)", dim, -count, count - 1)
  end
  return dim < 0 and dim + count or dim
end

--- The integers from `first` up to but not including `stop`.
---@param first integer
---@param stop integer
---@return integer[]
function support.range(first, stop)
  local list = {}
  for i = first, stop - 1 do
    list[#list + 1] = i
  end
  return list
end

support.map = require("tenon.util.tree").map

--- Joins lists and single items into a new list.
---@param ... any
---@return any[]
function support.concat(...)
  local joined = {}
  for _, part in ipairs({ ... }) do
    if type(part) == "table" then
      table.move(part, 1, #part, #joined + 1, joined)
    else
      joined[#joined + 1] = part
    end
  end
  return joined
end

--- Items `first` to `last` of a list, counted from 1. `last` is the end by default.
---@generic T
---@param list T[]
---@param first integer
---@param last integer?
---@return T[]
function support.sub(list, first, last) return table.move(list, first, last or #list, 1, {}) end

---@param sizes integer[]
---@return integer
function support.product(sizes)
  local product = 1
  for _, size in ipairs(sizes) do
    product = product * size
  end
  return product
end

---@param a integer[]
---@param b integer[]
---@return boolean
function support.same_sizes(a, b)
  for i = 1, math.max(#a, #b) do
    if a[i] ~= b[i] then return false end
  end
  return true
end

---@param a integer[]
---@param b integer[]
---@return integer[]
function support.broadcast_shapes(a, b)
  local shape, ndim = {}, math.max(#a, #b)
  for back = 0, ndim - 1 do
    local first, second = a[#a - back] or 1, b[#b - back] or 1
    errors.check(first == second or first == 1 or second == 1, "cannot broadcast %s with %s", a, b)
    shape[ndim - back] = first == 1 and second or first
  end
  return shape
end

--- The dims that a reduction covers, from 0. No dims at all means every dim, and a 0-d tensor has none.
---@param x tenon.Tensor
---@param dims integer[]?
---@return integer[]
function support.reduced_dims(x, dims)
  local ndim = x.ndim
  if not dims or #dims == 0 then return support.range(0, ndim) end
  local wrapped = support.map(dims, function(dim) return support.wrap_dim(dim, ndim) end)
  errors.check(ndim > 0 or #dims == 1, "dim 0 is given more than once")
  return ndim == 0 and {} or wrapped
end

---@param x tenon.Tensor|string A tensor or a dtype.
---@return "bool"|"integer"|"float"|"complex"
function support.kind(x) return core.dtypes[type(x) == "string" and x or x.dtype].kind end

---@param x tenon.Tensor|string
---@return boolean
function support.is_inexact(x)
  local kind = support.kind(x)
  return kind == "float" or kind == "complex"
end

--- The dtype that a composite should work in, so that it rounds once: float32 for the narrower floats.
---@param dtype string
---@return string
function support.working_dtype(dtype) return support.kind(dtype) == "float" and core.dtypes[dtype].compute or dtype end

--- `x` in its working dtype. A number stays as it is, and so keeps all its digits beside a float64 tensor.
---@param x tenon.Tensor
---@return tenon.Tensor
function support.widen(x) return core.is_weak(x) and x or x:to(support.working_dtype(x.dtype)) end

--- The conjugate of a tensor or a Scalar, at no cost where it is real.
---@param x any
---@return any
function support.conj(x)
  if core.is_cnumber(x) then return core.cnumber(x.re, -x.im) end
  return core.is_tensor(x) and x:is_complex() and x:conj_physical() or x
end

--- For a batch rule: the batch size, from its `batched` and its arguments. `batched[i]` is a list where argument i is.
---@param batched table<integer, boolean|boolean[]>
---@param ... any
---@return integer
function support.batch_size(batched, ...)
  local i, flags = next(batched)
  while not flags do
    i, flags = next(batched, i)
  end
  local argument = select(i --[[@as integer]], ...)
  if flags == true then return #argument end
  return support.batch_size(flags --[[@as table]], table.unpack(argument))
end

--- For a batch rule: `x` with the batch as its dim 0, repeated there unless it is batched already.
---@param x tenon.Tensor
---@param is_batched boolean?
---@param size integer
---@return tenon.Tensor
function support.with_batch(x, is_batched, size) return is_batched and x or x:expand(support.concat(size, x.shape)) end

return support
