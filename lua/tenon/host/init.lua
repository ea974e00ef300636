-- What the embedding API asks of the registry: names, listings, kernels in C and plug-ins.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")

local host = {}

--- Finds an op ("ns::name.overload"), or what a path from the globals leads to ("model.step").
---@param name string
---@return function
function host.find(name)
  local value = core.globals()
  local namespace, path = name:match("^([%w_]+)::(.*)$")
  if namespace then value = namespaces.ops[namespace] end
  for key in (path or name):gmatch("[^.]+") do
    local is_indexable = type(value) == "table" or type(value) == "userdata"
    local found = is_indexable and value[key] or nil
    if found == nil then
      local names = {}
      for known in next, type(value) == "table" and value or {} do
        names[type(known) == "string" and known or ""] = true
      end
      errors.raise("there is no function '%s'%s", name, errors.suggestion(key, names))
    end
    value = found
  end
  if not errors.is_callable(value) then errors.raise("'%s' is %s, not a function", name, core.describe(value)) end
  return value --[[@as function]]
end

---@param namespace string?
---@return { name: string, doc: string?, schemas: string[] }[]
function host.list_ops(namespace)
  local ops = {}
  for i, name in ipairs(namespaces.op_names(namespace)) do
    local description, schemas = require("tenon.registry.describing")(name), {}
    for k, overload in ipairs(description.overloads) do
      schemas[k] = overload.schema
    end
    ops[i] = { name = name, doc = description.doc, schemas = schemas }
  end
  return ops
end

--- The letters of a primitive's signature, by the kind of a parameter and of a list's items.
local LETTERS =
  { tensor = "T", scalar = "s", int = "i", float = "f", bool = "b", string = "w", dtype = "d", generator = "g" }
local LIST_LETTERS = { tensor = "L", int = "I", bool = "I", float = "F" }

---@param schema tenon.Schema
---@return string
local function signature_of(schema)
  local letters = {}
  for i, argument in ipairs(schema.arguments) do
    local letter = (argument.list and LIST_LETTERS or LETTERS)[argument.kind]
    if argument.optional_items then letter = "M" end
    if not letter or argument.written or (argument.optional_items and argument.kind ~= "tensor") then
      errors.raise("%s: a C kernel cannot take '%s'", schema.name, argument.text)
    end
    letters[i] = letter .. (argument.optional and "?" or "")
  end
  local are_fresh_tensors = #schema.results > 0
  for _, result in ipairs(schema.results) do
    are_fresh_tensors = are_fresh_tensors and result.kind == "tensor" and not (result.list or result.alias)
  end
  if not are_fresh_tensors then
    errors.raise("%s: a C kernel must give fresh tensors; its in-place and out forms are derived", schema.name)
  end
  return table.concat(letters) .. ">" .. ("T"):rep(#schema.results)
end

--- Registering a kernel for the same overload again replaces the first.
---@param kernel userdata
---@param text string A schema, or an op's name.
---@param doc string?
function host.register_kernel(kernel, text, doc)
  local name, namespace = text:match("^%s*(([%w_]+)::[%w_.]*)")
  if not name then errors.raise("a kernel's schema must start with its namespace, as in 'mine::gain(...'") end
  local libraries = require("tenon.registry.library")
  require("tenon.registry.loading").load("\0kernel " .. name, function()
    libraries.add_kernel(
      libraries.new(namespace),
      text,
      doc,
      function(schema) return core.complete_kernel(kernel, signature_of(schema), #schema.arguments, #schema.results) end
    )
  end)
end

--- `tn.load_library`: registers all the kernels of a plug-in, or none.
---@param path string
function host.load_plugin(path)
  if type(path) ~= "string" or path:find("\0", 1, true) then
    errors.raise("load_library needs a path, not %s", core.describe(path))
  end
  require("tenon.registry.loading").load("\0plug-in " .. path, function() core.open_plugin(path) end)
end

return host
