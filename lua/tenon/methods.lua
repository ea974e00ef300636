-- What `x.key` finds beyond the binding's own fields: a few conversions, the `aten` ops, and indexing.
local core = require("tenon.core")
local errors = require("tenon.errors")
local namespaces = require("tenon.namespaces")

local hooks, methods = core.hooks, core.methods
local aten = namespaces.table("aten")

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
  methods[name] = function(x) return aten.to(x, dtype) end
end

--- For `for i, slice in x:iter(dim)`, with `i` from 0.
---@param x tenon.Tensor
---@param dim integer?
---@return fun(): integer?, tenon.Tensor?
function methods.iter(x, dim)
  local i, size = -1, x:size(dim or 0)
  return function()
    i = i + 1
    if i < size then return i, aten.select(x, dim or 0, i) end
  end
end

---@param x tenon.Tensor
---@return tenon.Tensor
function methods.frozen(x) return namespaces.table(namespaces.INTERNAL).freeze(x) end

---@param x tenon.Tensor
---@return integer
function methods.dim(x) return x.ndim end

---@param x tenon.Tensor
---@return integer
function methods.element_size(x) return core.dtypes[x.dtype].size end

---@param x tenon.Tensor
---@return boolean
function methods.is_floating_point(x) return core.dtypes[x.dtype].kind == "float" end

---@param x tenon.Tensor
---@return boolean
function methods.is_complex(x) return core.dtypes[x.dtype].kind == "complex" end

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

---@param x tenon.Tensor
---@param key any
---@return any
function hooks.index(x, key)
  if not is_name(key) then return require("tenon.indexing").get(x, key) end
  if PROPERTIES[key] then return PROPERTIES[key](x) end
  local op = namespaces.find("aten", key)
  if not op then
    local known = namespaces.names("aten")
    for name in pairs(methods) do
      known[name] = true
    end
    errors.raise("a tensor has no field or method '%s'%s", key, errors.suggestion(key, known))
  end
  methods[key] = op
  return op
end

---@param x tenon.Tensor
---@param key any
---@param value any
function hooks.assign_index(x, key, value)
  if is_name(key) then errors.raise("cannot set the field '%s' of a tensor", key) end
  require("tenon.indexing").set(x, key, value)
end

---@param x tenon.Tensor
---@return string
function hooks.format(x) return require("tenon.printing").format(x) end

--- A fresh, ordinary copy of a tensor that may be weak.
---@param x tenon.Tensor
---@return tenon.Tensor
function hooks.settle(x) return namespaces.table(namespaces.INTERNAL).convert(x, x.dtype, true) end

return methods
