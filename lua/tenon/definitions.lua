-- Writes LuaCATS definitions of `tn` and of every op in the registry, for editors.
local core = require("tenon.core")
local namespaces = require("tenon.namespaces")
local schemas = require("tenon.schema")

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

---@param name string
---@return boolean
local function is_reserved(name)
  local words = " and break do else elseif end false for function goto if in local nil not or repeat return then true "
  return (words .. "until while "):find(" " .. name .. " ", 1, true) ~= nil
end

---@param parameter tenon.Parameter
---@param is_result boolean?
---@return string
local function type_of(parameter, is_result)
  local item = ARGUMENT_TYPES[parameter.kind]
  if parameter.kind == "tensor" and (is_result or parameter.list or parameter.written) then item = "tenon.Tensor" end
  if not parameter.list then return item end
  local list = (parameter.optional_items and "(%s|tenon.None)[]" or "%s[]"):format(item)
  return parameter.size and not is_result and list .. "|" .. item or list
end

---@param parameter tenon.Parameter
---@return string
local function argument_type(parameter) return type_of(parameter) .. (parameter.optional and "|tenon.None" or "") end

---@param parameter tenon.Parameter
---@return string
local function name_of(parameter)
  return parameter.keyword_alias or parameter.name .. (is_reserved(parameter.name) and "_" or "")
end

--- The keywords may follow any argument, and stand for all those after it.
---@param schema tenon.Schema
---@param keywords string The name of their class.
---@return { name: string, type: string }[] parameters
---@return string[] results
local function signature_of(schema, keywords)
  local parameters, results = {}, {}
  for i = 1, schema.positional_count do
    local argument = schema.arguments[i]
    local types = argument_type(argument) .. (i == schema.spread and not argument.size and "|integer" or "")
    local is_optional = i > 2 or argument.default ~= nil or argument.optional
    parameters[i] = { name = name_of(argument) .. (is_optional and "?" or ""), type = types .. "|" .. keywords }
  end
  parameters[#parameters + 1] = schema.spread and { name = "...", type = "integer|" .. keywords }
    or { name = "keywords?", type = keywords }
  for i, result in ipairs(schema.results) do
    results[i] = type_of(result, true) .. (result.optional and "?" or "")
  end
  return parameters, results
end

---@param schema tenon.Schema
---@param keywords string
---@return string
local function function_type(schema, keywords)
  local parameters, results = signature_of(schema, keywords)
  for i, parameter in ipairs(parameters) do
    parameters[i] = parameter.name .. ": " .. parameter.type ---@diagnostic disable-line: assign-type-mismatch
  end
  return ("fun(%s)%s"):format(table.concat(parameters, ", "), results[1] and ": " .. table.concat(results, ", ") or "")
end

---@param lines string[]
---@param packet tenon.Packet
---@param keywords string
local function add_keywords(lines, packet, keywords)
  local names, types = {}, {}
  local function add(name, union)
    if not types[name] then
      names[#names + 1], types[name] = name, {}
    end
    for member in union:gsub("%b()", function(group) return group:gsub("|", "/") end):gmatch("[^|]+") do
      if not types[name][member] then table.insert(types[name], (member:gsub("/", "|"))) end
      types[name][member] = true
    end
  end
  for _, overload in ipairs(packet.overloads) do
    for _, argument in ipairs(overload.schema.arguments) do
      add(argument.keyword_alias or argument.name, argument_type(argument))
    end
    if overload.schema.target_count > 1 then add("out", "tenon.Tensor[]") end
  end
  lines[#lines + 1] = "\n---@class " .. keywords
  for _, name in ipairs(names) do
    lines[#lines + 1] = ("---@field %s? %s"):format(name, table.concat(types[name], "|"))
  end
end

---@param lines string[]
---@param packet tenon.Packet
---@param keywords string
local function add_function(lines, packet, keywords)
  local namespace, name = packet.name:match("^(.-)::(.*)$")
  local doc, shown = nil, {}
  for _, overload in ipairs(packet.overloads) do
    doc = doc or (overload.definition or overload.base.definition).options.doc
    if overload.definition or overload.written then shown[#shown + 1] = overload.schema end
  end
  lines[#lines + 1] = ""
  for line in (doc or ""):gmatch("[^\r\n]+") do
    lines[#lines + 1] = "--- " .. line:gsub("^%s*@", "\\@")
  end
  lines[#lines + 1] = "--- ```"
  for _, schema in ipairs(shown) do
    lines[#lines + 1] = "--- " .. schemas.format(schema):gsub("^[%w_]+::", ""):gsub("%c", " ")
  end
  lines[#lines + 1] = "--- ```"
  local parameters, results = signature_of(shown[1], keywords)
  local names = {}
  for i, parameter in ipairs(parameters) do
    lines[#lines + 1] = ("---@param %s %s"):format(parameter.name, parameter.type)
    names[i] = parameter.name:gsub("%?$", "")
  end
  lines[#lines + 1] = results[1] and "---@return " .. table.concat(results, ", ")
  for i = 2, #shown do
    lines[#lines + 1] = "---@overload " .. function_type(shown[i], keywords)
  end
  name = schemas.ALIASES[name] or name
  local target = is_reserved(name) and ("[%q]"):format(name) or "." .. name
  lines[#lines + 1] = ("ops_%s%s = function(%s) end"):format(namespace, target, table.concat(names, ", "))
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
      local keywords = "tenon.keywords." .. packet.name:gsub("::", ".")
      add_keywords(lines, packet, keywords)
      add_function(lines, packet, keywords)
    end
  end
  lines[#lines + 1] = "\nreturn tn\n"
  return table.concat(lines, "\n")
end
