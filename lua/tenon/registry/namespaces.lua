-- Finds ops by name: `tn.ops`, and the loading of the bundled libraries on first use.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local registry = require("tenon.registry")
local schemas = require("tenon.registry.schema")

local namespaces = {}

--- The primitives under the bundled libraries. They may change, so `tn.ops` does not offer them.
namespaces.INTERNAL = "prims"

local RESERVED_NAMES = {}
for reserved, alias in pairs(schemas.ALIASES) do
  RESERVED_NAMES[alias], RESERVED_NAMES[alias .. "_"] = reserved, reserved .. "_"
end

local started = {}

---@type table<string, tenon.Packet?> The ops whose families have loaded, so that the index is not searched again.
local found = setmetatable({}, { __mode = "v" })

---@type table<string, boolean> The namespaces that scripts have opened, and those of the engine's families of ops.
local declared = { aten = true, tenon = true }

--- The bundled libraries that are written on the public API, each in one module, by namespace.
---@return table<string, string>
local function whole_libraries() return require("op_index").libraries end

---@return table<string, boolean>
local function all_namespaces()
  local names = {}
  for _, set in ipairs({ declared, whole_libraries() }) do
    for name in pairs(set) do
      names[name] = true
    end
  end
  return names
end

---@param namespace any
---@return boolean
local function is_known(namespace) return declared[namespace] or whole_libraries()[namespace] ~= nil end

---@type table<string, table>
local tables = {}

--- How often scripts have changed what a name leads to. The loading of a bundled library does not count.
namespaces.changes = 0

function namespaces.note_change() namespaces.changes = namespaces.changes + 1 end

--- Whether a bundled module is running. What it registers belongs to the engine, and not to a script that is loading.
namespaces.is_loading_bundled = false

--- A family that ran out of memory or of stack is tried again when it is next needed. A whole library is not, because
--- its namespace cannot be defined twice.
local load_once = core.uninterruptible(function(module, can_retry)
  local changes, was_loading = namespaces.changes, namespaces.is_loading_bundled
  -- Even the call of pcall may run out of memory, so nothing changes before it.
  local succeeded, problem = pcall(function()
    started[module], namespaces.is_loading_bundled = true, true
    require(module)
  end)
  namespaces.changes, namespaces.is_loading_bundled = changes, was_loading
  if succeeded then return end
  if can_retry then started[module] = nil end
  error(problem, 0)
end)

---@param module string?
---@param can_retry boolean
local function start(module, can_retry)
  if module and not started[module] then load_once(module, can_retry) end
end

--- Loads the whole of the bundled library of that name, if there is one.
---@param namespace string
---@param is_being_defined boolean? A script's own copy of a whole library replaces the bundled one, if it comes first.
function namespaces.load(namespace, is_being_defined)
  local library = whole_libraries()[namespace]
  if library and is_being_defined then started[library] = true end
  if library then return start(library, false) end
  local index = require("op_index")
  if not index.declarations:find(" " .. namespace .. "::", 1, true) then return end
  for own, family in index.declarations:gmatch(" (%w+)::[%w_]+=(%d+)") do
    if own == namespace then start(index.families[tonumber(family)], true) end
  end
end

--- The module of the bundled family that declares an op such as "aten::add".
---@param name string
---@return string?
function namespaces.family_of(name)
  local index = require("op_index")
  local _, last = index.declarations:find(" " .. name .. "=", 1, true)
  return last and index.families[tonumber(index.declarations:match("%d+", last))]
end

--- Of the ops in ops/aten/, this loads only the families that define the name or the op that it is a variant of.
---@param name string
---@return tenon.Packet?
function namespaces.packet(name)
  if not found[name] then
    start(whole_libraries()[name:match("^[^:]*")], false)
    start(namespaces.family_of(name), true)
    if name:sub(-1) == "_" then start(namespaces.family_of(name:sub(1, -2)), true) end
  end
  local packet = registry.packet(name)
  if not namespaces.is_loading_bundled then found[name] = packet end
  return packet
end

---@param namespace string
function namespaces.declare(namespace) declared[namespace] = true end

---@param alias string Or its in-place form.
---@return string?
local function original_of(alias)
  local stem, suffix = alias:match("^(.-)(_?)$")
  local original = require("tenon.registry.aliases")[stem]
  return original and original .. suffix
end

---@param namespace string
---@param name string
---@return function?
function namespaces.find(namespace, name)
  local packet = namespaces.packet(namespace .. "::" .. name)
    or RESERVED_NAMES[name] and namespaces.packet(namespace .. "::" .. RESERVED_NAMES[name])
  local original = not packet and namespace == "aten" and original_of(name)
  return packet and packet.op or original and namespaces.find(namespace, original) or nil
end

--- The other names of an op such as "aten::mul", in order.
---@param name string
---@return string[]
function namespaces.aliases_of(name)
  local names = {}
  for alias, original in pairs(require("tenon.registry.aliases")) do
    names[#names + 1] = name == "aten::" .. original and alias or nil
  end
  table.sort(names)
  return names
end

---@param namespace string
---@return table<string, boolean>
function namespaces.names(namespace)
  namespaces.load(namespace)
  local names = {}
  for qualified in pairs(registry.definitions) do
    local own, name = qualified:match("^(.-)::(.*)$")
    if own == namespace then names[name] = true end
  end
  return names
end

-- PyTorch's modules, whose names start those of their ops.
local MODULES = { "linalg", "fft", "special" }

--- Like `errors.suggestion`, for a set of names that holds those of the `aten` ops. It adds their aliases to the set.
---@param name any
---@param known table<string, boolean>
---@return string
function namespaces.suggestion(name, known)
  if name == "nn" or name == "functional" then return "; torch.nn.functional.NAME is tn.NAME" end
  for _, module in ipairs(type(name) == "string" and MODULES or {}) do
    if name == module then return ("; torch.%s.NAME is tn.%s_NAME"):format(module, module) end
    if known[module .. "_" .. name] then return ("; did you mean '%s_%s'?"):format(module, name) end
  end
  for alias in pairs(require("tenon.registry.aliases")) do
    known[alias] = true
  end
  return errors.suggestion(name, known)
end

--- The ops that are defined in a namespace, or in all, as a sorted list of names such as "aten::add".
---@param namespace string?
---@return string[]
function namespaces.op_names(namespace)
  local names = {}
  for own in pairs(all_namespaces()) do
    for name in pairs((namespace == nil or namespace == own) and namespaces.names(own) or {}) do
      names[#names + 1] = own .. "::" .. name
    end
  end
  table.sort(names)
  return names
end

--- The ops of a namespace, as a table that raises on an unknown name.
---@param namespace string
---@return table<string, any>
function namespaces.table(namespace)
  tables[namespace] = tables[namespace]
    or setmetatable({}, {
      __name = "tn.ops." .. namespace,
      __index = function(ops, name)
        local op = type(name) == "string" and namespaces.find(namespace, name)
        if not op then
          local suggestion = namespace == "aten" and namespaces.suggestion or errors.suggestion
          errors.raise("there is no op %s::%s%s", namespace, name, suggestion(name, namespaces.names(namespace)))
        end
        rawset(ops, name, op)
        return op
      end,
    })
  return tables[namespace]
end

--- Call when ops have been taken back.
---@param namespace string
function namespaces.forget(namespace)
  for name in pairs(tables[namespace] or {}) do
    tables[namespace][name] = nil
  end
end

--- The engine calls ops through the tables above, so scripts get them behind one that refuses changes.
---@param namespace string
---@return table<string, any>
local function guarded(namespace)
  return setmetatable({}, {
    __name = "tn.ops." .. namespace,
    __index = namespaces.table(namespace),
    __newindex = function(_, name)
      errors.raise("cannot assign to the op %s::%s; define or override it with tn.Library", namespace, name)
    end,
  })
end

---@type table<string, table<string, any>>
namespaces.ops = setmetatable({}, {
  __name = "tn.ops",
  __index = function(ops, namespace)
    if not is_known(namespace) then
      errors.raise("there is no op namespace '%s'%s", namespace, errors.suggestion(namespace, all_namespaces()))
    end
    rawset(ops, namespace, guarded(namespace))
    return ops[namespace]
  end,
})

--- Finds "ns::name" or "ns::name.overload".
---@param qualified string
---@return function?
function namespaces.find_op(qualified)
  if type(qualified) ~= "string" then errors.raise("find_op needs a name, not %s", core.describe(qualified)) end
  local namespace, name, overload = qualified:match("^([%w_]+)::([%w_]+)%.?([%w_]*)$")
  local op = is_known(namespace) and namespaces.find(namespace, name) or nil
  if not op or overload == "" then return op end
  return core.record_of(op).by_overload[overload]
end

local hooks = core.hooks

---@param op tenon.Overload
---@param ... any
---@return any ...
function hooks.abstract(op, ...) return require("tenon.dispatch.abstract")(op, { ... }) end

---@param name string
---@return function?
function hooks.operator(name) return namespaces.table("aten")[name] end

---@param op function
---@param key any
function hooks.index_op(op, key)
  local record = core.record_of(op)
  if not record.by_overload then errors.raise("%s is an overload already, and has no field '%s'", op, key) end
  local names = {}
  for i, overload in ipairs(record.overloads) do
    names[i] = overload.schema.overload
  end
  errors.raise("there is no overload '%s'; it has %s", key, #names > 0 and table.concat(names, ", ") or "none")
end

---@param op function
---@return string
function hooks.format_op(op)
  local record = core.record_of(op)
  return record.schema and schemas.format(record.schema) or record.name
end

---@param report any[] For each overload, why it does not fit and then its schema.
---@return string
function hooks.explain_mismatch(report)
  if #report == 2 then return ("%s\n  schema: %s"):format(report[1], schemas.format(report[2])) end
  local lines = { "the arguments fit none of its overloads" }
  for i = 1, #report, 2 do
    lines[#lines + 1] = ("  %s\n    %s"):format(schemas.format(report[i + 1]), report[i])
  end
  return table.concat(lines, "\n")
end

return namespaces
