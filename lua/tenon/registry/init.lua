-- Which ops exist and what implements them. Defining an op only files it here: its schema is parsed and its descriptors
-- are filled on first use, and filled again when a definition or an impl comes or goes, so references stay current.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local impls = require("tenon.registry.impls")
local journal = require("tenon.util.journal")
local schemas = require("tenon.registry.schema")
local variants = require("tenon.registry.variants")

---@class tenon.Definition
---@field name string Such as "aten::add".
---@field overload string
---@field library tenon.Library
---@field options table
---@field source string
---@field schema? tenon.Schema Parsed on first use.
---@field is_typed? boolean It was typed at the prompt, so any later definition may replace it.
---@field replaces? tenon.Definition Until it has been registered.
---@field own_impls? tenon.Impl[] Those that its own library gave it, if that is a script's.

---@class tenon.Overload: tenon.Behaviour What is known of an overload. It is what an interpreter is handed.
---@field name string
---@field op function Its descriptor, the value that users call. An engine op has none.
---@field schema tenon.Schema
---@field definition? tenon.Definition
---@field base? tenon.Overload For a derived variant.
---@field written? integer For an in-place variant.
---@field step? tenon.StepKind For an engine op that a plan can run.
---@field is_checked? boolean It raises if it draws random numbers.
---@field is_partition? boolean It calls a part of a graph that a backend has compiled.
---@field subgraph_positions? integer[] For control flow: the arguments that are graphs.

---@class tenon.Packet
---@field name string
---@field op function
---@field overloads tenon.Overload[]
---@field by_overload table<string, function>

local registry = {}

---@type table<string, tenon.Definition[]>
local definitions = {}
---@type table<string, tenon.Impl[]> By name and overload.
local stacks = {}
---@type table<string, tenon.Packet>
local packets = {}
---@type table<string, tenon.Overload>
local overloads = {}

registry.definitions = definitions

--- Compiles the body of an op with `fuse = true`. The compiler lies in a later layer, so the module `tenon` sets this.
---@type fun(body: function, is_bundled: boolean, worth: tenon.Worth?): function
registry.fuse = nil

---@param name string
---@param overload string
---@return string
local function id_of(name, overload) return name .. "." .. overload end

---@param definition tenon.Definition
---@return tenon.Schema
local function schema_of(definition)
  if not definition.schema then
    definition.schema = schemas.parse(definition.source)
    definition.schema.namespace = definition.library.namespace
  end
  return definition.schema
end

---@param name string
---@param overload string
---@return tenon.Definition?
function registry.definition(name, overload)
  for _, definition in ipairs(definitions[name] or {}) do
    if definition.overload == overload then return definition end
  end
end

--- The impls of an overload, oldest first.
---@param definition tenon.Definition
---@return tenon.Impl[]
function registry.impls_of(definition) return stacks[id_of(definition.name, definition.overload)] or {} end

--- Gives the lasting record of an overload, emptied.
---@param name string
---@param schema tenon.Schema
---@return tenon.Overload
local function blank_overload(name, schema)
  local id = id_of(name, schema.overload)
  local record = overloads[id] or {}
  local op = record.op or core.new_op(name, record, true)
  for key in pairs(record) do
    record[key] = nil
  end
  record.name, record.op, record.schema = name, op, schema
  overloads[id] = record
  return record
end

---@param definition tenon.Definition
---@param stack tenon.Impl[]
---@return tenon.Behaviour
local function behaviour_of(definition, stack)
  local behaviour = impls.resolve(definition, stack)
  local twin = behaviour.is_bundled and definition.options.same_as
  if twin then
    -- It borrows its twin's primitive, unless a user has overridden the twin.
    local twin_stack = stacks[id_of(definition.name, twin)]
    behaviour.primitive = #twin_stack == 1 and twin_stack[1].primitive or nil
    behaviour.is_forwarding = true
  end
  return behaviour
end

local pinned_overload

--- The shapes of a bundled impl, for a CPU body that overrides it and gives no rule of its own.
---@param definition tenon.Definition
---@param first tenon.Impl
---@return function
local function inherited_meta(definition, first)
  local original
  return function(...)
    original = original or pinned_overload(definition, { first })
    return require("tenon.dispatch.abstract")(original, { ... })
  end
end

---@param record tenon.Overload
---@param definition tenon.Definition
---@param stack tenon.Impl[]
local function implement(record, definition, stack)
  record.definition = definition
  for key, value in pairs(behaviour_of(definition, stack)) do
    record[key] = value
  end
  local has_shapes = record.primitive or record.rules.meta or record.composite or record.rules.lower
  if stack[2] and stack[1].library.is_bundled and not record.is_bundled and not has_shapes then
    record.rules.meta = inherited_meta(definition, stack[1])
  end
  local needs_rule = record.reads_elements or record.rules.meta ~= nil
  local body = record.fuse and registry.fuse(record.body, record.is_bundled, definition.options.worth) or record.body
  core.set_impl(record.op, record.primitive or body, needs_rule)
end

--- An overload that runs what the impls in `stack` would, whatever is registered later.
---@param definition tenon.Definition
---@param stack tenon.Impl[]
---@return tenon.Overload
function pinned_overload(definition, stack)
  local record = { name = definition.name, schema = schema_of(definition) }
  record.op = core.new_op(definition.name, record, false)
  core.set_schema(record.op, record.schema, {})
  implement(record, definition, stack)
  return record
end

---@param name string
---@return tenon.Overload[]
local function defined_overloads(name)
  local records, out_variants = {}, {}
  for i, definition in ipairs(definitions[name] or {}) do
    records[i] = blank_overload(name, schema_of(definition))
  end
  for i, definition in ipairs(definitions[name] or {}) do
    local record, out = records[i], nil
    local out_schema = variants.out(record.schema, definition.options.out)
    if out_schema and registry.definition(name, out_schema.overload) then
      out = overloads[id_of(name, out_schema.overload)]
    elseif out_schema then
      out = blank_overload(name, out_schema)
      out.base = record
      core.set_schema(out.op, out_schema, { variant = "out", base = record.op })
      out_variants[#out_variants + 1] = out
    end
    core.set_schema(record.op, record.schema, { out = out and out.op })
    implement(record, definition, stacks[id_of(name, definition.overload)] or {})
  end
  return table.move(out_variants, 1, #out_variants, #records + 1, records)
end

---@param name string
---@param records tenon.Overload[]
local function add_in_place_variants(name, records)
  local base_name = name:match("^(.*[^_:])_$")
  local base = base_name and definitions[base_name] and registry.packet(base_name)
  for _, record in ipairs(base and base.overloads or {}) do
    if record.definition and not registry.definition(name, record.schema.overload) then
      local schema, written, replaces = variants.in_place(record.schema, record.definition.options.inplace)
      if schema then
        local variant = blank_overload(name, schema)
        variant.base, variant.written = record, written
        core.set_schema(
          variant.op,
          schema,
          { variant = replaces and "replace" or "inplace", base = record.op, written = written }
        )
        records[#records + 1] = variant
      end
    end
  end
end

---@param packet tenon.Packet
local function fill(packet)
  for _, record in ipairs(packet.overloads) do
    core.set_schema(record.op, nil)
  end
  local records, ops = defined_overloads(packet.name), {}
  add_in_place_variants(packet.name, records)
  packet.overloads, packet.by_overload = records, {}
  for i, record in ipairs(records) do
    ops[i], packet.by_overload[record.schema.overload] = record.op, record.op
  end
  core.set_overloads(packet.op, ops)
end

local new_packet = core.uninterruptible(function(name)
  local packet = { name = name, overloads = {}, by_overload = {} }
  packet.op = core.new_op(name, packet, true)
  fill(packet)
  packets[name] = packet
  return packet
end)

--- Gives nil unless the name has at least one overload.
---@param name string
---@return tenon.Packet?
function registry.packet(name)
  local packet = packets[name]
  if not packet then
    if not (definitions[name] or definitions[name:match("^(.*)_$")]) then return nil end
    packet = new_packet(name)
  end
  return packet.overloads[1] and packet or nil
end

--- The overloads that a script has ever given an impl.
---@type table<string, boolean>
local stacked = {}

--- Whether a script's impl shadows that of a bundled op.
---@return boolean
function registry.has_overrides()
  for id in pairs(stacked) do
    local stack = stacks[id]
    if stack and stack[2] and stack[1].library.is_bundled then return true end
  end
  return false
end

---@param name string
local function changed(name)
  if packets[name] or packets[name .. "_"] then core.invalidate_compiled() end
  if packets[name] then fill(packets[name]) end
  if packets[name .. "_"] then fill(packets[name .. "_"]) end
end

--- A bundled family whose loading was cut short runs again, and its definitions then replace those that it left.
---@param definition tenon.Definition
---@param impl tenon.Impl?
function registry.define(definition, impl)
  local name = definition.name
  local siblings, place = definitions[name] or {}, 1
  while siblings[place] and siblings[place].overload ~= definition.overload do
    place = place + 1
  end
  siblings[place], definitions[name] = definition, siblings
  if impl then
    local id = id_of(name, definition.overload)
    local stack = stacks[id] or {}
    stacks[id] = stack
    if impl.library.is_bundled and stack[1] and stack[1].library == impl.library then table.remove(stack, 1) end
    table.insert(stack, 1, impl)
  end
  changed(name)
end

--- Takes an item out of one of the registry's lists. A load that fails puts it back in its place.
---@param lists table<string, any[]>
---@param key string
---@param item any
---@param name string The op that changes.
local function withdraw(lists, key, item, name)
  local list, place = lists[key] or {}, nil
  for i, candidate in ipairs(list) do
    if candidate == item then place = i end
  end
  if not place then return end
  journal.note(function()
    lists[key] = lists[key] or {}
    table.insert(lists[key], math.min(place, #lists[key] + 1), item)
    changed(name)
  end)
  table.remove(list, place)
  lists[key] = list[1] and list or nil
  changed(name)
end

---@param definition tenon.Definition
function registry.undefine(definition) withdraw(definitions, definition.name, definition, definition.name) end

--- Gives a callable for the impls in `stack`.
---@param definition tenon.Definition
---@param stack tenon.Impl[]
---@return function?
local function pin(definition, stack)
  local record = pinned_overload(definition, stack)
  if not (record.primitive or record.body) then return nil end
  -- An impl gets its keyword-only arguments by position, so it can hand them on in the same way.
  local count = #record.schema.arguments
  return function(...)
    local last = select("#", ...) == count and select(math.max(count, 1), ...)
    local has_keywords = type(last) == "table" and type(next(last)) == "string"
    if select("#", ...) == count and not has_keywords then return core.invoke(record.op, ...) end
    return record.op(...)
  end
end

--- Gives the impl that this one shadows, as a callable.
---@param definition tenon.Definition
---@param impl tenon.Impl
---@return function?
function registry.add_impl(definition, impl)
  local id = id_of(definition.name, definition.overload)
  local stack = stacks[id] or {}
  for i = #stack, 1, -1 do
    if stack[i].library == impl.library and stack[i].key == impl.key then
      errors.warn("this library already has a %s impl of %s; the new one replaces it", impl.key, definition.name)
      withdraw(stacks, id, stack[i], definition.name)
    end
  end
  stacks[id] = stack
  local shadowed = impl.key ~= "Meta" and stack[1] and pin(definition, stack) or nil
  stack[#stack + 1], stacked[id] = impl, true
  changed(definition.name)
  return shadowed
end

---@param definition tenon.Definition
---@param impl tenon.Impl
function registry.remove_impl(definition, impl)
  withdraw(stacks, id_of(definition.name, definition.overload), impl, definition.name)
end

return registry
