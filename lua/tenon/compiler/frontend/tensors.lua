-- Tensors in kernels: their methods, properties and rows, and `tn.scratch`.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local numbers = require("tenon.compiler.frontend.numbers")
local values = require("tenon.compiler.frontend.values")

local tensors = {}

--- A call checks the bound on sizes. Under it, their sums and small multiples are exact as doubles.
local MAX_SIZE, MAX_ELEMENTS = core.max_kernel_size, core.limits.extent
local TENSOR, ELEMENT = { is_tensor = true }, { is_boolean = true, is_integer = true, is_float = true }
local INDEX_NEEDED = "an index must be an integer"

--- A double has the same value as the integers below this, and so does a float32 that a narrower float is made through.
local NARROW = 1 << 24

--- The least and the greatest element of an integer dtype, as `get` gives them.
---@param traits tenon.DtypeTraits
---@return integer low
---@return integer high
local function range_of(traits)
  if traits.size == 8 then return math.mininteger, math.maxinteger end
  local count = 1 << 8 * traits.size
  if traits.signed then return -count // 2, count // 2 - 1 end
  return 0, count - 1
end

---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@param dim integer
---@return tenon.LuaValue
local function size_of(b, x, dim) return values.integer(b:size(x, dim), 0, MAX_SIZE) end

--- The item of a list of sizes that an index picks, counting from `first`. Any index beyond the list picks some item.
---@param b tenon.ir.Builder
---@param sizes tenon.ir.Operand[]
---@param index tenon.ir.Operand
---@param first integer
---@return tenon.LuaValue
function tensors.pick_size(b, sizes, index, first)
  local size = sizes[1] or 0
  for i = 2, #sizes do
    size = b:fold("select", b:fold("eq", index, first + i - 1), sizes[i], size)
  end
  return values.integer(size, 0, MAX_SIZE)
end

---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@return tenon.ir.Operand[]
local function sizes_of(b, x)
  local sizes = {}
  for dim = 1, x.ndim do
    sizes[dim] = b:size(x, dim - 1)
  end
  return sizes
end

--- The indices of an element, or nil after a failure if there is not one for each dim.
---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@param given tenon.LuaValue[]
---@param method string
---@return tenon.ir.Operand[]?
local function indices_of(b, x, given, method)
  if #given ~= x.ndim then
    b:fail_if(true, ("%s needs one index for each of the %d dims, not %d"):format(method, x.ndim, #given))
    return nil
  end
  local indices = {}
  for i, index in ipairs(given) do
    indices[i] = numbers.expect_integer(b, index, INDEX_NEEDED).integer
  end
  return indices
end

---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@param indices tenon.ir.Operand[]
---@return tenon.LuaValue
function tensors.load(b, x, indices)
  local traits = core.dtypes[x.dtype]
  if traits.kind == "bool" then return values.boolean(b:load("bool", x, indices)) end
  if traits.kind == "float" then return values.float(b:load("float64", x, indices)) end
  return values.integer(b:load("int64", x, indices), range_of(traits))
end

--- Fails as `set` does for an integer that does not fit. An unsigned dtype takes a small negative one as its bits.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@param traits tenon.DtypeTraits
local function check_fit(b, value, traits)
  if traits.kind ~= "integer" then return end
  local low, high = range_of(traits)
  if low == 0 then low = -high end
  local format = "%d does not fit " .. traits.name
  if value.low < low then b:fail_if(b:fold("lt", value.integer, low), format, value.integer) end
  if value.high > high then b:fail_if(b:fold("lt", high, value.integer), format, value.integer) end
end

--- Whether storing a number's float does just what storing its integer would.
---@param value tenon.LuaValue
---@param traits tenon.DtypeTraits
---@return boolean
local function can_store_as_float(value, traits)
  if traits.kind == "bool" or traits.name == "float64" then return true end
  if traits.name == "float32" then return numbers.is_exact(value) end
  local low, high = -NARROW, NARROW
  if traits.kind == "integer" then
    local least, most = range_of(traits)
    low, high = traits.signed and math.max(least, low) or 0, math.min(most, high)
  end
  return value.low >= low and value.high <= high
end

---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@param indices tenon.ir.Operand[]
---@param value tenon.LuaValue
local function store(b, x, indices, value)
  local traits = core.dtypes[x.dtype]
  local function store_case(kinds) store(b, x, indices, assert(values.narrow(value, kinds))) end
  if value.is_boolean == true then
    b:store(x, indices, value.truth)
  elseif value.is_boolean then
    b:branch(
      value.is_boolean,
      function() store_case({ is_boolean = true }) end,
      function() store_case({ is_integer = true, is_float = true }) end
    )
  elseif not value.is_float then
    check_fit(b, value, traits)
    b:store(x, indices, value.integer)
  elseif not value.is_integer or can_store_as_float(value, traits) then
    b:store(x, indices, value.number)
  else
    b:branch(
      value.is_integer,
      function() store_case({ is_integer = true }) end,
      function() b:store(x, indices, value.real or value.number) end
    )
  end
end

---@type table<string, fun(b: tenon.ir.Builder, x: tenon.ir.Variable, ...: tenon.LuaValue): tenon.LuaValue?>
local METHODS = {}

function METHODS.get(b, x, ...)
  local indices = indices_of(b, x, { ... }, "get")
  return indices and tensors.load(b, x, indices)
end

function METHODS.set(b, x, ...)
  local given = { ... }
  local value = values.expect(b, table.remove(given) or values.NIL, ELEMENT, "set needs a number as its last argument")
  local indices = indices_of(b, x, given, "set")
  if value and indices then store(b, x, indices, value) end
end

function METHODS.size(b, x, dim)
  if not dim or dim.is_nil == true then return values.object({ sizes = sizes_of(b, x) }) end
  local index = numbers.expect_integer(b, dim, "a dim must be an integer").integer
  local format = ("dim %%d is out of range: it must be from %d to %d (counting starts at 0)"):format(
    -x.ndim,
    x.ndim - 1
  )
  b:fail_if(x.ndim == 0, "a 0-d tensor has no dims")
  b:fail_if(b:fold("or", b:fold("lt", index, -x.ndim), b:fold("le", x.ndim, index)), format, index)
  return tensors.pick_size(b, sizes_of(b, x), b:fold("mod", index, x.ndim), 0)
end

function METHODS.numel(b, x)
  local count = 1 ---@type tenon.ir.Operand
  for _, size in ipairs(sizes_of(b, x)) do
    count = b:fold("mul", count, size)
  end
  return values.integer(count, 0, x.ndim > 1 and MAX_ELEMENTS or MAX_SIZE)
end

function METHODS.item(b, x)
  b:fail_if(b:fold("ne", assert(METHODS.numel(b, x)).integer, 1), "item() needs a tensor of one element")
  local indices = {}
  for dim = 1, x.ndim do
    indices[dim] = 0
  end
  return tensors.load(b, x, indices)
end

function METHODS.dim(_, x) return values.integer(x.ndim) end

function METHODS.is_floating_point(_, x) return values.boolean(core.dtypes[x.dtype].kind == "float") end

--- Each method as a value, which checks that it is called on a tensor.
---@type table<string, tenon.LuaValue>
tensors.METHODS = {}
for name, method in pairs(METHODS) do
  local function apply(t, self, ...)
    local x = values.expect(t.b, self or values.NIL, TENSOR, name .. " is called with a colon, and needs a tensor")
    local result = x and method(t.b, x.tensor, ...)
    if result then return result end
  end
  tensors.METHODS[name] = values.object({ apply = apply })
end

--- `x.name`
---@param t tenon.Translator
---@param x tenon.LuaValue
---@param name string
---@return tenon.LuaValue
function tensors.field(t, x, name)
  if name == "ndim" then return values.integer(x.tensor.ndim) end
  if name == "dtype" then return t:constant(x.dtype or x.tensor.dtype) end
  if name == "shape" then return values.object({ sizes = sizes_of(t.b, x.tensor) }) end
  if not METHODS[name] then
    local text =
      "in a kernel a tensor has get, set, size, numel, shape, ndim and dtype, but not '%s'; use ops outside the kernel%s"
    values.refuse(t.b, text, name, errors.suggestion(name, METHODS))
  elseif type(core.methods[name]) ~= "function" then
    values.refuse(t.b, "tn.register_function has replaced the method '%s', so a kernel cannot use it; restore it", name)
  end
  return tensors.METHODS[name]
end

--- `x[index]`
---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@param index tenon.LuaValue
---@return tenon.LuaValue
function tensors.row(b, x, index)
  if index.is_boolean or index.is_tensor then
    values.refuse(b, "in a kernel a tensor's index is an integer; use ops outside the kernel for any other")
  end
  local integer = numbers.expect_integer(b, index, INDEX_NEEDED).integer
  b:fail_if(x.ndim == 0, "too many indices for a tensor of shape []")
  return x.ndim == 0 and values.NIL or values.tensor(b:row(x, integer))
end

--- `#x`
---@param b tenon.ir.Builder
---@param x tenon.ir.Variable
---@return tenon.LuaValue
function tensors.length(b, x)
  b:fail_if(x.ndim == 0, "a 0-d tensor has no length")
  return x.ndim == 0 and values.NIL or size_of(b, x, 0)
end

--- `tn.scratch(dtype, ...)`
---@param t tenon.Translator
---@param dtype tenon.LuaValue?
---@param ... tenon.LuaValue
---@return tenon.LuaValue
function tensors.scratch(t, dtype, ...)
  local b, sizes = t.b, {}
  local traits = core.dtypes[t:text_of(dtype or values.NIL) or ""]
  if not traits or traits.kind == "complex" then
    values.refuse(b, 'tn.scratch needs a real dtype that is the same on every path, such as "float64" or x.dtype')
  elseif select("#", ...) > core.limits.dims then
    values.refuse(b, "a tensor may have at most %d dims", core.limits.dims)
  end
  for i, given in ipairs({ ... }) do
    local size = numbers.expect_integer(b, given, "a size must be an integer")
    local is_wrong = b:fold(
      "or",
      size.low < 0 and b:fold("lt", size.integer, 0),
      size.high > MAX_SIZE and b:fold("lt", MAX_SIZE, size.integer)
    )
    b:fail_if(is_wrong, "tn.scratch needs sizes from 0 to 2^48, not %d", size.integer)
    sizes[i] = size.integer
  end
  return values.tensor(b:scratch(traits.name, sizes))
end

return tensors
