-- `?topic`, `??topic` and the list of ops.
local core = require("tenon.core")
local describe_op = require("tenon.registry.describing")
local display = require("tenon.repl.display")
local errors = require("tenon.util.errors")
local fields = require("tenon.repl.fields")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")
local schemas = require("tenon.registry.schema")
local scope = require("tenon.repl.scope")
local source = require("tenon.repl.source")
local style = require("tenon.repl.style")
local system = require("tenon.repl.system")
local tn = require("tenon")

local help = {}

local MAX_NAMES = 60

--- A variable, or else what `tn`, a tensor or any library has by that name.
---@param name string
---@return any
local function find_name(name)
  local value = scope.get(name)
  if value ~= nil or scope.locals[name] then return value end
  value = fields.get(tn, name) or fields.get(fields.ANY_TENSOR, name)
  if value then return value end
  local known = getmetatable(tn).__names()
  for _, qualified in ipairs(namespaces.op_names()) do
    if qualified:match("[^:]*$") == name then return namespaces.find_op(qualified) end
    known[qualified:match("[^:]*$")] = true
  end
  errors.raise("there is no variable, function or op '%s'%s", name, errors.suggestion(name, known))
end

--- A name, an op's qualified name, a method such as `x:sum`, or any expression.
---@param topic string
---@return any
local function find(topic)
  if topic:find("^[%a_][%w_]*$") then return find_name(topic) end
  if topic:find("^[%w_]+::[%w_.]+$") then return require("tenon.host").find(topic) end
  local name, overload = topic:match("^([%a_][%w_]*)%.([%w_]+)$")
  if name and scope.get(name) == nil then return find_name(name)[overload] end
  return (scope.compile((topic:gsub(":([%a_][%w_]*)$", ".%1")))())
end

--- The overloads that were defined, of an op or of the op that it is a variant of.
---@param record tenon.Packet|tenon.Overload
---@return tenon.Definition[]
local function definitions_of(record)
  local definitions, is_listed = {}, {}
  for _, overload in ipairs(record.overloads or { record }) do
    local definition = (overload.base or overload).definition
    if definition and not is_listed[definition] then
      definitions[#definitions + 1], is_listed[definition] = definition, true
    end
  end
  local exists = definitions[1] and registry.definition(definitions[1].name, definitions[1].overload)
  return exists and definitions or errors.check(nil, "%s has been taken back", record.name)
end

--- At a terminal, it is broken between arguments to fit.
---@param schema tenon.Schema
---@return string
local function schema_text(schema)
  local lines = {}
  for piece in schemas.format(schema):gsub(", ([%a*])", ",\n%1"):gmatch("[^\n]+") do
    local fits = lines[1] and (#lines[#lines] + #piece + 1 < system.width() or not system.is_shown)
    if fits then
      lines[#lines] = lines[#lines] .. " " .. piece
    else
      lines[#lines + 1] = lines[1] and "    " .. piece or piece
    end
  end
  return (table.concat(lines, "\n"):gsub("^[^(]*", function(name) return style.paint("bold", name) end, 1))
end

---@param record tenon.Packet|tenon.Overload
---@return string
local function about_op(record)
  local base = definitions_of(record)[1].name
  local description, lines, variants, is_listed = describe_op(base), {}, {}, {}
  for _, overload in ipairs(record.overloads or { record }) do
    local is_shown = overload.definition or not record.overloads or base ~= record.name
    lines[#lines + 1] = is_shown and schema_text(overload.schema) or nil
  end
  local doc = description.doc
    or (base:find("_$") and namespaces.find_op(base:sub(1, -2)) and describe_op(base:sub(1, -2)).doc)
  lines[#lines + 1] = doc and "\n" .. style.wrap(doc) .. "\n" or nil
  for _, overload in ipairs(description.overloads) do
    for _, variant in ipairs(overload.variants) do
      variants[#variants + 1], is_listed[variant] = not is_listed[variant] and variant or nil, true
    end
  end
  if base ~= record.name then lines[#lines + 1] = "The in-place form of " .. base .. "." end
  if variants[1] then lines[#lines + 1] = style.wrap("Variants: " .. table.concat(variants, ", ")) end
  return (table.concat(lines, "\n"):gsub("\n$", ""))
end

---@param x tenon.Tensor
---@return string
local function about_tensor(x)
  if x:is_deleted() then return "a deleted tensor" end
  return ("a tensor, %s, of %s, with strides %s%s%s"):format(
    display.tensor_type(x),
    style.bytes(x:numel() * x:element_size()),
    errors.list(x:stride()),
    x:is_contiguous() and ", contiguous" or "",
    x:is_read_only() and ", read-only" or ""
  )
end

--- The name under which `tn` or a tensor offers one of the engine's own functions.
---@param f function
---@return string?
local function public_name(f)
  if not (system.locate(f) or "@tenon:"):find("^@tenon:") then return nil end
  for prefix, holder in pairs({ ["tn."] = tn, ["Tensor:"] = core.methods }) do
    for name, value in next, holder do
      if rawequal(value, f) and type(name) == "string" then return prefix .. name end
    end
  end
end

---@param f function
---@param name string?
---@return string
local function about_function(f, name)
  local signature, comment = source.definition(public_name(f) or "")
  if signature then return table.concat({ style.paint("bold", signature), comment }, "\n") end
  local chunk_name, line = system.locate(f)
  local parts = { style.paint("bold", display.signature(f, name)), source.comment(f) }
  local place = chunk_name and ("Defined at %s:%d."):format(source.title(chunk_name), line) or "Written in C."
  parts[#parts + 1] = style.paint("dim", place)
  return table.concat(parts, "\n")
end

---@param value any
---@return string
local function about_other(value)
  local names, kind = {}, rawget(system.raw_metatable(value) or {}, "__name")
  for name in pairs(fields.names(value, ".", "")) do
    names[#names + 1] = name:match("^%a[%w_]*$")
  end
  table.sort(names)
  local title = type(kind) == "string" and kind or math.type(value) or type(value)
  if type(value) ~= "table" and type(value) ~= "userdata" or not names[1] then
    return title .. ": " .. display.value(value)
  end
  local more = #names > MAX_NAMES and ("\n... and %d more"):format(#names - MAX_NAMES) or ""
  return ("%s, with the fields\n%s%s"):format(title, style.columns(table.move(names, 1, MAX_NAMES, 1, {})), more)
end

---@param topic string
---@return string
function help.about(topic)
  local value = find(topic)
  if value == nil then return "nil" end
  local record = core.record_of(value)
  if record then return about_op(record) end
  if core.is_tensor(value) then return about_tensor(value) end
  if type(value) == "function" then return about_function(value, topic:match("^[%w_.:]+$")) end
  return about_other(value)
end

---@param topic string
---@return string
function help.source(topic)
  local value = find(topic)
  local record = core.record_of(value)
  if record then return source.of_op(definitions_of(record)) end
  if system.locate(value) then return source.of_function(value) end
  return errors.check(
    nil,
    "%s has no Lua source: it is %s",
    topic,
    type(value) == "function" and "written in C" or core.describe(value)
  )
end

--- A line for each op whose qualified name matches a Lua pattern.
---@param pattern string
---@return string
function help.list_ops(pattern)
  local rows, widest = {}, 0
  for _, name in ipairs(namespaces.op_names()) do
    local is_pattern, found = pcall(string.find, name, pattern)
    if not is_pattern then errors.raise("'%s' is not a Lua pattern", pattern) end
    if found or name:match("[^:]*$"):find(pattern) then
      rows[#rows + 1], widest = { name, describe_op(name).doc }, math.max(widest, #name)
    end
  end
  if not rows[1] then errors.raise("no op matches '%s'", pattern) end
  local room = system.is_shown and math.max(system.width() - widest - 3, 20) or math.maxinteger
  for _, row in ipairs(rows) do
    local doc = row[2] and row[2]:gsub("%s+", " ")
    row[1], row[2] = style.paint("bold", row[1]), doc and (#doc > room and style.head(doc, room - 3) .. "..." or doc)
  end
  return style.table(rows)
end

return help
