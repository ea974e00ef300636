-- `tn.describe_op`: what the registry knows of an op, for help and for the reference.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")
local schemas = require("tenon.registry.schema")
local variants = require("tenon.registry.variants")

---@class tenon.OpDescription
---@field name string
---@field aliases string[] Its other names.
---@field doc? string That of its first overload which has one.
---@field overloads tenon.OverloadDescription[] Those that were defined, not derived.

---@class tenon.OverloadDescription
---@field schema string
---@field variants string[]
---@field overridden boolean
---@field functions function[] The bodies and rules that scripts have given it.

---@param definition tenon.Definition
---@return function[]
local function functions_of(definition)
  local functions = {}
  for _, impl in ipairs(registry.impls_of(definition)) do
    if not impl.library.is_bundled then functions[#functions + 1] = impl.body end
  end
  for _, rule in ipairs(definition.library.is_bundled and {} or { "meta", "vjp", "jvp", "batch", "lower" }) do
    functions[#functions + 1] = definition.options[rule]
  end
  return functions
end

---@param overload tenon.Overload
---@return string[]
local function variants_of(overload)
  local schema, names = overload.schema, {}
  local in_place = namespaces.packet(overload.name .. "_")
  if in_place and in_place.by_overload[schema.overload] then names[1] = schema.name .. "_" end
  local out = variants.out(schema, overload.definition.options.out)
  names[#names + 1] = out and schema.name .. "." .. out.overload or nil
  return names
end

---@param op function|string An op, or a name such as "aten::add".
---@return tenon.OpDescription
return function(op)
  local record = core.record_of(type(op) == "string" and namespaces.find_op(op) or op)
  if not record then errors.raise("describe_op needs an op or its name, not %s", core.describe(op)) end
  local description = { name = record.name, aliases = namespaces.aliases_of(record.name), overloads = {} }
  for _, overload in ipairs(record.overloads or { record }) do
    if overload.definition then
      description.doc = description.doc or overload.definition.options.doc
      table.insert(description.overloads, {
        schema = schemas.format(overload.schema),
        variants = variants_of(overload),
        overridden = overload.is_override,
        functions = functions_of(overload.definition),
      })
    end
  end
  return description
end
