-- What a value has behind a dot or a colon, found without running any of the user's functions.
local core = require("tenon.core")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")
local schemas = require("tenon.registry.schema")
local system = require("tenon.repl.system")
local tn = require("tenon")

local fields = {}

local MAX_INDEX_CHAIN, MAX_KEYS = 20, 100000

--- Stands for a tensor that is not known, such as the result of a call.
fields.ANY_TENSOR = {}

---@param value any
---@return boolean
local function is_tensor(value) return rawequal(value, fields.ANY_TENSOR) or core.is_tensor(value) end

--- The namespace whose ops a table of `tn.ops` holds.
---@param value any
---@return string?
local function namespace_of(value)
  for namespace, ops in next, namespaces.ops do
    if rawequal(ops, value) then return namespace end
  end
end

--- The value if it is a table, and then the tables that `__index` leads to.
---@param value any
---@return table[]
local function tables_behind(value)
  local tables = {}
  for _ = 1, MAX_INDEX_CHAIN do
    if type(value) == "table" then tables[#tables + 1] = value end
    value = rawget(system.raw_metatable(value) or {}, "__index")
    if type(value) ~= "table" then break end
  end
  return tables
end

--- The names of a namespace's ops, with their in-place forms if `prefix` is itself the name of one.
---@param names table<string, boolean>
---@param namespace string
---@param prefix string
---@return table<string, boolean>
local function with_variants(names, namespace, prefix)
  local base = prefix:match("^(.-)_?$")
  for reserved, alias in pairs(schemas.ALIASES) do
    names[alias], names[reserved] = names[alias] or names[reserved], nil
  end
  if names[base] and namespaces.find(namespace, base .. "_") then names[base .. "_"] = true end
  return names
end

--- Those whose first argument is a tensor, and the binding's own.
---@return table<string, boolean>
local function tensor_methods()
  local names = {}
  for name in pairs(namespaces.names("aten")) do
    for _, definition in ipairs(registry.definitions["aten::" .. name]) do
      names[name] = names[name] or definition.source:find("^[^(]*%(Tensor[ (]") ~= nil or nil
    end
  end
  for name, method in pairs(core.methods) do
    names[name] = type(method) == "function" or core.record_of(method) ~= nil or nil
  end
  return names
end

---@param value any
---@param separator "."|":"
---@param prefix string What has been typed of the name.
---@return table<string, boolean>
function fields.names(value, separator, prefix)
  if is_tensor(value) then
    if separator == ":" then return with_variants(tensor_methods(), "aten", prefix) end
    return { shape = true, dtype = true, ndim = true, device = true, T = true, mT = true }
  end
  if rawequal(value, tn) then return with_variants(getmetatable(tn).__names(), "aten", prefix) end
  if core.is_cnumber(value) then return { re = true, im = true } end
  local namespace, record, names = namespace_of(value), core.record_of(value), {}
  if namespace then return with_variants(namespaces.names(namespace), namespace, prefix) end
  for _, name in ipairs(rawequal(value, namespaces.ops) and namespaces.op_names() or {}) do
    names[name:match("^[^:]*")] = true
  end
  local budget = MAX_KEYS
  for _, holder in ipairs(record and { record.by_overload } or tables_behind(value)) do
    for key, field in next, holder do
      budget = budget - 1
      if budget < 0 then return names end
      local is_callable = type(field) == "function" or rawget(system.raw_metatable(field) or {}, "__call")
      if type(key) == "string" and (separator == "." or is_callable) then names[key] = true end
    end
  end
  return names
end

--- Gives nil where only a function of the user's could tell.
---@param value any
---@param key string|integer
---@return any
function fields.get(value, key)
  if is_tensor(value) then
    if key == "T" or key == "mT" or type(key) ~= "string" then return fields.ANY_TENSOR end
    local method = core.methods[key]
    return type(method) == "function" and method or namespaces.find("aten", key)
  end
  local record = core.record_of(value)
  if record then return record.by_overload and record.by_overload[key] end
  if rawequal(value, tn) or rawequal(value, namespaces.ops) or namespace_of(value) then
    local exists, field = pcall(function() return value[key] end)
    return exists and field or nil
  end
  for _, holder in ipairs(tables_behind(value)) do
    if rawget(holder, key) ~= nil then return rawget(holder, key) end
  end
end

return fields
