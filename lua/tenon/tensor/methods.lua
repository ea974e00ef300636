-- What `x.key` finds beyond the binding's own fields: a few conversions, the `aten` ops, and indexing.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local journal = require("tenon.util.journal")
local namespaces = require("tenon.registry.namespaces")

local hooks, methods = core.hooks, core.methods
local aten = namespaces.table("aten")
local size_of = methods.size

local CONVERSIONS = {
  bool = "bool",
  byte = "uint8",
  char = "int8",
  short = "int16",
  int = "int32",
  long = "int64",
  half = "float16",
  bfloat16 = "bfloat16",
  float = "float32",
  double = "float64",
  cfloat = "complex64",
  cdouble = "complex128",
}

for name, dtype in pairs(CONVERSIONS) do
  methods[name] = function(x, options) return aten.to(x, dtype, options) end
end

--- For `for i, slice in x:iter(dim)`, with `i` from 0.
---@param x tenon.Tensor
---@param dim integer?
---@return fun(): integer?, tenon.Tensor?
function methods.iter(x, dim)
  local i, size = -1, size_of(x, dim or 0)
  return function()
    i = i + 1
    if i < size then return i, aten.select(x, dim or 0, i) end
  end
end

---@param x tenon.Tensor
---@return tenon.Tensor
function methods.frozen(x) return namespaces.table(namespaces.INTERNAL).freeze(x) end

local PROPERTIES = {}

---@param x tenon.Tensor
---@return tenon.Tensor
function PROPERTIES.T(x)
  local order = {}
  for i = 1, x.ndim do
    order[i] = x.ndim - i
  end
  return aten.permute(x, order)
end

---@param x tenon.Tensor
---@return tenon.Tensor
function PROPERTIES.mT(x) return aten.transpose(x, -2, -1) end

---@param key any
---@return boolean
local function is_name(key) return type(key) == "string" and key ~= "None" and key:find("^[%a_][%w_]*$") ~= nil end

--- The methods that scripts have replaced. The engine's own code keeps the first, or ops would change with them.
---@type table<string, { first: any, latest: function }>
local replaced = {}

--- Makes `x:name(...)` call `f`, and gives the method that there was.
---@param name string
---@param f function
---@return any
local function register(name, f)
  local previous = replaced[name] and replaced[name].latest or methods[name] or namespaces.find("aten", name)
  if PROPERTIES[name] or (previous and not errors.is_callable(previous)) then
    errors.raise("'%s' is not a function, so it cannot be overridden", name)
  end
  local first = replaced[name] and replaced[name].first or previous
  local is_replacement = first and first ~= f
  journal.set(replaced, name, is_replacement and { first = first, latest = f } or nil)
  journal.set(methods, name, not is_replacement and f or nil)
  return previous
end

---@param x tenon.Tensor
---@param key any
---@return any
function hooks.index(x, key)
  -- The code that indexes is two calls up, behind the binding's metamethod.
  if replaced[key] then return replaced[key][core.is_engine_at(3) and "first" or "latest"] end
  if not is_name(key) then return require("tenon.tensor.indexing").get(x, key) end
  if PROPERTIES[key] then return PROPERTIES[key](x) end
  local op = namespaces.find("aten", key)
  if not op then
    local known = namespaces.names("aten")
    for name in pairs(methods) do
      known[name] = true
    end
    errors.raise("a tensor has no field or method '%s'%s", key, namespaces.suggestion(key, known))
  end
  methods[key] = op
  return op
end

---@param x tenon.Tensor
---@param key any
---@param value any
function hooks.assign_index(x, key, value)
  if is_name(key) then errors.raise("cannot set the field '%s' of a tensor", key) end
  require("tenon.tensor.indexing").set(x, key, value)
end

---@param x tenon.Tensor
---@return string
function hooks.format(x, is_read) return require("tenon.tensor.printing").format(x, is_read) end

--- A fresh, ordinary copy of a tensor that may be weak.
---@param x tenon.Tensor
---@return tenon.Tensor
function hooks.materialize(x) return namespaces.table(namespaces.INTERNAL).convert(x, x.dtype, true) end

return { register = register }
