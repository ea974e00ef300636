-- Writes LuaCATS definitions of `tn` and of every op in the registry, for editors.
local core = require("tenon.core")
local lexer = require("tenon.util.lexer")
local namespaces = require("tenon.registry.namespaces")
local schemas = require("tenon.registry.schema")

local ARGUMENT_TYPES = {
  tensor = "tenon.Operand",
  scalar = "tenon.Scalar",
  int = "integer",
  float = "number",
  bool = "boolean",
  string = "string",
  dtype = "tenon.Dtype",
  generator = "tenon.Generator",
  any = "any",
}

---@class tenon.TypeUnion The types that one place admits, over all overloads.
---@field name string
---@field [integer] string
---@field has table<string, boolean>
---@field is_optional? boolean

---@param name string
---@return tenon.TypeUnion
local function new_union(name) return { name = name, has = {} } end

---@param union tenon.TypeUnion
---@param member string
local function admit(union, member)
  if not union.has[member] then
    union[#union + 1], union.has[member] = member, true
  end
end

---@param union tenon.TypeUnion
---@param parameter tenon.Parameter
---@param is_result boolean?
local function admit_parameter(union, parameter, is_result)
  local item = ARGUMENT_TYPES[parameter.kind]
  if parameter.kind == "tensor" and (is_result or parameter.list or parameter.written) then item = "tenon.Tensor" end
  if parameter.list then admit(union, (parameter.optional_items and "(%s|tenon.None)[]" or "%s[]"):format(item)) end
  if not parameter.list or (parameter.size and not is_result) then admit(union, item) end
  if parameter.optional and not is_result then admit(union, "tenon.None") end
end

---@param parameter tenon.Parameter
---@return string
local function name_of(parameter)
  return parameter.keyword_alias or parameter.name .. (lexer.KEYWORDS[parameter.name] and "_" or "")
end

--- One signature admits every overload, because editors choose badly among several for a method call. Keywords may
--- follow any argument, and stand for all those after it.
---@param overloads tenon.Schema[]
---@param keywords string The name of their class.
---@return tenon.TypeUnion[]
local function parameters_of(overloads, keywords)
  local parameters, is_taken, spread = {}, { keywords = true }, math.huge
  for _, schema in ipairs(overloads) do
    for i = 1, schema.positional_count do
      local name = name_of(schema.arguments[i])
      parameters[i] = parameters[i] or new_union(is_taken[name] and name .. i or name)
      is_taken[parameters[i].name] = true
      admit_parameter(parameters[i], schema.arguments[i])
    end
    spread = math.min(spread, schema.spread or spread)
  end
  parameters[#parameters + 1] = new_union(spread < math.huge and "..." or "keywords")
  for i, parameter in ipairs(parameters) do
    if i >= spread then admit(parameter, "integer") end
    if i > 1 or not parameter.has["tenon.Operand"] then admit(parameter, keywords) end
    parameter.is_optional = parameter.name ~= "..." and (i > 2 or parameter.name == "keywords")
    for _, schema in ipairs(overloads) do
      local argument = i <= schema.positional_count and schema.arguments[i]
      local is_needed = argument and argument.default == nil and not argument.optional
      parameter.is_optional = parameter.is_optional or (parameter.name ~= "..." and not is_needed)
    end
  end
  return parameters
end

---@param overloads tenon.Schema[]
---@return tenon.TypeUnion[]
local function results_of(overloads)
  local results = {}
  for _, schema in ipairs(overloads) do
    for i, result in ipairs(schema.results) do
      results[i] = results[i] or new_union(result.name == "" and "" or " " .. name_of(result))
      admit_parameter(results[i], result, true)
    end
  end
  return results
end

---@param lines string[]
---@param packet tenon.Packet
---@param keywords string
local function add_keywords(lines, packet, keywords)
  local fields, by_name = {}, {}
  local function field(name)
    fields[#fields + 1] = not by_name[name] and new_union(name) or nil
    by_name[name] = by_name[name] or fields[#fields]
    return by_name[name]
  end
  for _, overload in ipairs(packet.overloads) do
    for _, argument in ipairs(overload.schema.arguments) do
      admit_parameter(field(argument.keyword_alias or argument.name), argument)
    end
    if overload.schema.target_count > 1 then admit(field("out"), "tenon.Tensor[]") end
  end
  lines[#lines + 1] = "\n---@class " .. keywords
  for _, union in ipairs(fields) do
    lines[#lines + 1] = ("---@field %s? %s"):format(union.name, table.concat(union, "|"))
  end
end

--- The Lua expression for an op's function.
---@param qualified string
---@return string
local function place_of(qualified)
  local namespace, name = qualified:match("^(.-)::(.*)$")
  name = schemas.ALIASES[name] or name
  return "ops_" .. namespace .. (lexer.KEYWORDS[name] and ("[%q]"):format(name) or "." .. name)
end

---@param lines string[]
---@param packet tenon.Packet
---@param keywords string
local function add_function(lines, packet, keywords)
  local doc, overloads, names = nil, {}, {}
  for _, overload in ipairs(packet.overloads) do
    doc = doc or (overload.definition or overload.base.definition).options.doc
    if overload.definition or overload.written then overloads[#overloads + 1] = overload.schema end
  end
  lines[#lines + 1] = ""
  for line in (doc or ""):gmatch("[^\r\n]+") do
    lines[#lines + 1] = "--- " .. line:gsub("^%s*@", "\\@")
  end
  lines[#lines + 1] = "--- ```"
  for _, schema in ipairs(overloads) do
    lines[#lines + 1] = "--- " .. schemas.format(schema):gsub("^[%w_]+::", ""):gsub("%c", " ")
  end
  lines[#lines + 1] = "--- ```"
  for i, union in ipairs(parameters_of(overloads, keywords)) do
    names[i] = union.name
    lines[#lines + 1] = ("---@param %s%s %s"):format(
      union.name,
      union.is_optional and "?" or "",
      table.concat(union, "|")
    )
  end
  for _, union in ipairs(results_of(overloads)) do
    lines[#lines + 1] = "---@return " .. table.concat(union, "|") .. union.name
  end
  lines[#lines + 1] = ("%s = function(%s) end"):format(place_of(packet.name), table.concat(names, ", "))
end

---@param packet tenon.Packet
---@return boolean
local function is_derived(packet)
  for _, overload in ipairs(packet.overloads) do
    if overload.definition then return false end
  end
  return true
end

--- The language server skips a file of over 500 KB, so a derived in-place form shares the definition of its op.
---@param lines string[]
---@param packet tenon.Packet
local function add_op(lines, packet)
  if is_derived(packet) then
    lines[#lines + 1] = place_of(packet.name) .. " = " .. place_of(packet.name:sub(1, -2))
  else
    local keywords = "keywords." .. packet.name:gsub("^aten::", ""):gsub("::", ".")
    add_keywords(lines, packet, keywords)
    add_function(lines, packet, keywords)
  end
  for _, alias in ipairs(namespaces.aliases_of(packet.name)) do
    lines[#lines + 1] = ("ops_aten.%s = %s"):format(alias, place_of(packet.name))
  end
end

--- Every op that can be called, derived in-place forms too, by namespace.
---@return string[] namespaces
---@return table<string, tenon.Packet[]>
local function all_packets()
  local order, packets, is_listed = {}, {}, {}
  for _, defined in ipairs(namespaces.op_names()) do
    local namespace = defined:match("^[^:]*")
    if not packets[namespace] then
      order[#order + 1], packets[namespace] = namespace, {}
    end
    for _, name in ipairs({ defined, defined .. "_" }) do
      packets[namespace][#packets[namespace] + 1] = not is_listed[name] and namespaces.packet(name) or nil
      is_listed[name] = true
    end
  end
  return order, packets
end

---@param lines string[]
local function add_dtypes(lines)
  local names = {}
  for name in pairs(core.dtypes) do
    names[#names + 1] = name
  end
  table.sort(names)
  lines[#lines + 1] = ('---@alias tenon.Dtype "%s"\n'):format(table.concat(names, '"|"'))
  for _, name in ipairs(names) do
    lines[#lines + 1] = ("tn.%s = %q"):format(name, core.dtypes[name].name)
  end
end

---@return string
return function()
  local lines = { require("types.tn.cats") }
  add_dtypes(lines)
  local order, packets = all_packets()
  for _, namespace in ipairs(order) do
    lines[#lines + 1] = ("\n---@class tenon.ops.%s\nlocal ops_%s = {}"):format(namespace, namespace)
    lines[#lines + 1] = ("ops[%q] = ops_%s"):format(namespace, namespace)
    for _, packet in ipairs(packets[namespace]) do
      add_op(lines, packet)
    end
  end
  lines[#lines + 1] = "\nreturn tn\n"
  return table.concat(lines, "\n")
end
