-- `tn.Library`: how scripts define ops, override them, and take both back.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local impls = require("tenon.registry.impls")
local journal = require("tenon.util.journal")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")
local schemas = require("tenon.registry.schema")
local variants = require("tenon.registry.variants")

---@class tenon.Library
---@field namespace string
---@field is_bundled boolean
---@field package kind string
---@field package undo fun()[]? Each takes something back. Nil once closed.
local Library = { __name = "tenon.Library" }
Library.__index = Library

local libraries = {}

--- Told of each library that a script opens.
---@type fun(library: tenon.Library)?
libraries.on_open = nil

--- Told before a library registers something, with what would take that back.
---@type fun(take_back: fun())?
libraries.on_change = nil

--- The prompt sets this while an entry runs. What a script has defined may then be defined again, which it notes here.
---@type { has_replaced: boolean? }?
libraries.entry = nil

--- Whether what is being defined was typed at the prompt, and is not part of a file that is being loaded.
---@return boolean
local function is_typed() return libraries.entry ~= nil and journal.undo == nil end

local DEFAULT_KEY = "CompositeImplicitAutograd"
local KEYS = { [DEFAULT_KEY] = true, CompositeExplicitAutograd = true, CPU = true, Meta = true }
local KINDS = { DEF = true, FRAGMENT = true, IMPL = true }
local MAX_OVERLOADS = core.limits.overloads

local OPTIONS = {
  key = "string",
  doc = "string",
  examples = "function",
  fuse = "boolean",
  inplace = "string|boolean|table",
  out = "string|boolean",
  promote_int = "boolean|table",
  default_dtype = "boolean",
  needs_env = "boolean",
  meta = "function",
  vjp = "function",
  jvp = "function",
  batch = "function",
  lower = "function",
  nondeterministic = "boolean",
  check_grad = "boolean",
}

---@type table<string, tenon.Library> The open "DEF" library of each namespace.
local owners = {}

---@param library tenon.Library
local function check_open(library)
  if getmetatable(library) ~= Library then
    errors.raise("a library's methods are called with a colon, as in lib:op(...)")
  end
  if not library.undo then errors.raise("the library '%s' is closed", library.namespace) end
end

---@param key string?
---@return string
local function check_key(key)
  if key == nil or key == "" then return DEFAULT_KEY end
  if not KEYS[key] then
    errors.raise("unknown key '%s'; it must be %s, CompositeExplicitAutograd, CPU or Meta", key, DEFAULT_KEY)
  end
  return key
end

--- Two definitions must not derive overloads of one name.
---@param name string
---@param schema tenon.Schema
---@param options table
---@return tenon.Definition? replaced
local function check_overload_names(name, schema, options)
  local old = registry.definition(name, schema.overload)
  if old and (old.library.is_bundled or not (is_typed() or old.is_typed)) then
    errors.raise(
      "%s is already defined; close the library that defined it first",
      schemas.format(schema):match("^[^(]*")
    )
  end
  local siblings, out = {}, variants.out(schema, options.out)
  for _, sibling in ipairs(registry.definitions[name] or {}) do
    siblings[#siblings + 1] = sibling ~= old and sibling or nil
  end
  if #siblings == MAX_OVERLOADS then errors.raise("%s may have at most %d overloads", name, MAX_OVERLOADS) end
  if out and (out.overload == schema.overload or not out.overload:find("^[%a_][%w_]*$")) then
    errors.raise("%s: '%s' cannot name its out overload", name, out.overload)
  end
  for _, sibling in ipairs(out and siblings or {}) do
    local taken = variants.out(sibling.schema or schemas.parse(sibling.source), sibling.options.out)
    if taken and out and taken.overload == out.overload then
      errors.raise("%s: another overload's out form is named '%s' already", name, out.overload)
    end
  end
  return old
end

--- Checks everything, so that a refused definition leaves nothing behind.
---@param library tenon.Library
---@param source string
---@param given table?
---@return tenon.Definition
local function new_definition(library, source, given)
  check_open(library)
  if library.kind == "IMPL" then errors.raise('an "IMPL" library cannot define ops; open it as "FRAGMENT"') end
  local schema = schemas.parse(source)
  if schema.namespace and schema.namespace ~= library.namespace then
    errors.raise("the schema is in the namespace '%s', but the library is '%s'", schema.namespace, library.namespace)
  end
  schema.namespace = library.namespace
  local name, options = library.namespace .. "::" .. schema.name, {}
  for key, value in pairs(errors.options(given, OPTIONS, name)) do
    options[key] = value
  end
  if options.fuse and check_key(options.key) == "CPU" then
    errors.raise("%s: a CPU body reads elements, so it cannot be fused", name)
  end
  check_key(options.key)
  if type(options.inplace) == "table" then
    errors.options(options.inplace, { arg = "string", replace = "boolean" }, name)
  end
  variants.in_place(schema, options.inplace)
  impls.adapter(schema, options)
  return {
    replaces = check_overload_names(name, schema, options),
    is_typed = is_typed(),
    own_impls = {},
    name = name,
    overload = schema.overload,
    library = library,
    options = options,
    source = source,
    schema = schema,
  }
end

---@param library tenon.Library
---@param take_back fun() Does nothing the second time.
local function remember(library, take_back)
  if libraries.on_change then
    libraries.on_change(function()
      take_back()
      namespaces.forget(library.namespace)
    end)
  end
  table.insert(library.undo, take_back)
  namespaces.note_change()
end

--- Takes away the definition that this one replaces, with the bodies that its own library gave it.
---@param definition tenon.Definition
local function withdraw_replaced(definition)
  local old = assert(definition.replaces)
  definition.replaces = nil
  registry.undefine(old)
  for _, impl in ipairs(old.own_impls) do
    registry.remove_impl(old, impl)
  end
  if libraries.entry then libraries.entry.has_replaced = true end
end

---@param library tenon.Library
---@param definition tenon.Definition
---@param impl tenon.Impl?
---@return function op
local register = core.uninterruptible(function(library, definition, impl)
  if definition.replaces then withdraw_replaced(definition) end
  definition.own_impls[1] = impl
  remember(library, function()
    registry.undefine(definition)
    if impl then registry.remove_impl(definition, impl) end
  end)
  registry.define(definition, impl)
  return registry.packet(definition.name).op
end)

---@param library tenon.Library
---@param definition tenon.Definition
---@param impl tenon.Impl
---@return function? shadowed
local add_impl = core.uninterruptible(function(library, definition, impl)
  remember(library, function() registry.remove_impl(definition, impl) end)
  if definition.own_impls and library == definition.library then table.insert(definition.own_impls, impl) end
  return registry.add_impl(definition, impl)
end)

--- Declares an op, and gives it.
---@param schema string
---@param options table?
---@return function
function Library:define(schema, options) return register(self, new_definition(self, schema, options)) end

--- Declares an op with its body, and gives it.
---@param schema string
---@param body function
---@param options table?
---@return function
function Library:op(schema, body, options)
  local definition = new_definition(self, schema, options)
  errors.check_callable(body, definition.name)
  return register(self, definition, { library = self, key = check_key(definition.options.key), body = body })
end

---@param namespace string
---@param name string
---@return tenon.Definition
local function find_definition(namespace, name)
  local own, base, overload = name:match("^([%w_]+)::([^.]*)%.?(.*)$")
  if not own then
    own, base, overload = namespace, name:match("^([^.]*)%.?(.*)$")
  end
  if own ~= namespace then errors.raise("'%s' is not in the library's namespace, '%s'", name, namespace) end
  local qualified = namespace .. "::" .. base
  local siblings = registry.definitions[qualified] or {}
  local definition = registry.definition(qualified, overload == "" and "default" or overload)
    or (overload == "" and #siblings == 1 and siblings[1])
  if definition then return definition end
  local packet = core.record_of(namespaces.table(namespace)[base])
  if #siblings == 0 or packet.by_overload[overload] then
    errors.raise(
      "%s::%s is a derived variant; implement the op that it comes from, or define it by hand",
      namespace,
      name
    )
  end
  local names = {}
  for i, sibling in ipairs(siblings) do
    names[i] = base .. "." .. sibling.overload
  end
  return errors.check(nil, "'%s' is not an overload of %s; name one of %s", name, qualified, table.concat(names, ", "))
end

--- Gives an op a body, and gives the impl that this shadows, if any, as a callable.
---@param name string "name" or "name.overload"
---@param body function
---@param key string?
---@return function?
function Library:impl(name, body, key)
  check_open(self)
  if type(name) ~= "string" then errors.raise("lib:impl needs an op's name, not %s", core.describe(name)) end
  local definition = find_definition(self.namespace, name)
  errors.check_callable(body, definition.name)
  local usual_key = definition.library == self and definition.options.key or nil
  return add_impl(self, definition, { library = self, key = check_key(key or usual_key), body = body })
end

--- Defines an op with a host's kernel, or gives one to an op that exists.
---@param library tenon.Library
---@param text string A schema, or else a name.
---@param doc string?
---@param kernel_for fun(schema: tenon.Schema): string Gives the name of a kernel that fits.
function libraries.add_kernel(library, text, doc, kernel_for)
  local is_new = text:find("(", 1, true)
  local definition = is_new and new_definition(library, text, { doc = doc }) or find_definition(library.namespace, text)
  local impl = { library = library, key = "CPU" }
  impl.primitive = kernel_for(definition.schema or schemas.parse(definition.source))
  if is_new then register(library, definition, impl) end
  if not is_new then add_impl(library, definition, impl) end
end

--- A load that fails opens it again as it was.
---@param library tenon.Library
libraries.close = core.uninterruptible(function(library)
  local namespace, undo = library.namespace, library.undo
  if not undo then return end
  local is_owner = owners[namespace] == library
  journal.note(function()
    library.undo = undo
    if is_owner then owners[namespace] = library end
  end)
  namespaces.note_change()
  for i = #undo, 1, -1 do
    undo[i]()
  end
  library.undo = nil
  if is_owner then owners[namespace] = nil end
  namespaces.forget(namespace)
end)

--- Takes back everything that the library registered.
function Library:close()
  if getmetatable(self) ~= Library then check_open(self) end
  libraries.close(self)
end

---@param namespace string
---@param kind "DEF"|"FRAGMENT"|"IMPL"|nil
---@return tenon.Library
function libraries.new(namespace, kind)
  if type(namespace) ~= "string" or not namespace:find("^[%a_][%w_]*$") then
    errors.raise("a library's namespace must be an identifier, not %s", core.describe(namespace))
  end
  if namespace == namespaces.INTERNAL then errors.raise("the namespace '%s' is reserved", namespace) end
  if kind ~= nil and not KINDS[kind] then
    errors.raise("a library's kind must be DEF, FRAGMENT or IMPL, not %s", core.describe(kind))
  end
  namespaces.load(namespace, kind == nil or kind == "DEF")
  if kind == "DEF" and owners[namespace] and is_typed() and not owners[namespace].is_bundled then
    libraries.close(owners[namespace])
  end
  if kind == "DEF" and (owners[namespace] or next(namespaces.names(namespace))) then
    errors.raise("the namespace '%s' is already defined; add to it with \"FRAGMENT\", or close its library", namespace)
  end
  local library =
    setmetatable({ namespace = namespace, kind = kind or "FRAGMENT", is_bundled = false, undo = {} }, Library)
  if libraries.on_open then libraries.on_open(library) end
  namespaces.declare(namespace)
  if kind == "DEF" then owners[namespace] = library end
  return library
end

return libraries
