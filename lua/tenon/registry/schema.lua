-- Parses PyTorch's op schemas.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

---@class tenon.Parameter An argument or a result.
---@field name string
---@field text string As it stands in a schema.
---@field kind "tensor"|"scalar"|"int"|"float"|"bool"|"string"|"dtype"|"generator"|"any"|"graph"|"object"
---@field optional? boolean
---@field list? boolean
---@field size? integer The N of `int[N]`.
---@field optional_items? boolean
---@field alias? string The `a` of `Tensor(a)`.
---@field written? boolean The `!` of `Tensor(a!)`.
---@field default? any
---@field keyword_alias? string

---@class tenon.Schema
---@field namespace? string
---@field name string
---@field overload string "default" for the unnamed one.
---@field arguments tenon.Parameter[]
---@field results tenon.Parameter[]
---@field positional_count integer
---@field target_count integer The last arguments, if they are keyword-only and written.
---@field spread? integer The int list that may be given as separate numbers.
---@field mutates boolean
---@field defaults table<integer, any>

local schema = {}

local MAX_LENGTH = 8192
local MAX_ARGUMENTS, MAX_RESULTS, MAX_LIST_SIZE = core.limits.arguments, core.limits.results, core.limits.list_size

local KINDS = {
  Tensor = "tensor",
  Scalar = "scalar",
  complex = "scalar",
  int = "int",
  SymInt = "int",
  DeviceIndex = "int",
  float = "float",
  SymFloat = "float",
  bool = "bool",
  SymBool = "bool",
  str = "string",
  Device = "string",
  Layout = "string",
  MemoryFormat = "string",
  Dimname = "string",
  QScheme = "string",
  ScalarType = "dtype",
  Generator = "generator",
  Storage = "any",
  Stream = "any",
  Any = "any",
}

local CONSTANTS = { None = core.none, True = true, False = false, Mean = 1, Sum = 2, inf = math.huge }

-- Enumerators, by the numbers that PyTorch prints for them.
local NUMBERED = {
  ScalarType = {
    [0] = "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    [9] = "complex64",
    [10] = "complex128",
    [11] = "bool",
    [15] = "bfloat16",
    [23] = "float8_e5m2",
    [24] = "float8_e4m3fn",
    [25] = "float8_e5m2fnuz",
    [26] = "float8_e4m3fnuz",
    [27] = "uint16",
    [28] = "uint32",
    [29] = "uint64",
  },
  MemoryFormat = { [0] = "contiguous_format", "preserve_format", "channels_last", "channels_last_3d" },
  Layout = { [0] = "strided" },
}

--- Names that stand for those that Lua reserves.
schema.ALIASES = { ["end"] = "stop", ["repeat"] = "rep" }

---@class tenon.Scanner
---@field text string
---@field at integer
local Scanner = {}
Scanner.__index = Scanner

---@param format string
---@param ... any
function Scanner:fail(format, ...)
  errors.raise("bad schema: %s, at column %d of: %s", format:format(...), self.at, self.text)
end

--- Skips spaces, then takes what `pattern` matches there, if it does.
---@param pattern string
---@return string?
function Scanner:take(pattern)
  self.at = self.text:match("^%s*()", self.at)
  local token = self.text:match("^" .. pattern, self.at)
  if token then self.at = self.at + #token end
  return token
end

---@param pattern string
---@param what string
---@return string
function Scanner:expect(pattern, what)
  local token = self:take(pattern)
  if not token then self:fail("%s is needed", what) end
  return token --[[@as string]]
end

local IDENTIFIER = "[%a_][%w_]*"

---@return string
function Scanner:rest_of_string(quote)
  local pieces = {}
  while true do
    local plain, stop, after = self.text:match("^([^\\" .. quote .. "]*)(.)()", self.at)
    if not stop or stop ~= quote and stop ~= "\\" then self:fail("the string does not end") end
    pieces[#pieces + 1], self.at = plain, after
    if stop == quote then return table.concat(pieces) end
    local escaped = self.text:sub(after, after)
    pieces[#pieces + 1], self.at = ({ n = "\n", t = "\t" })[escaped] or escaped, after + 1
  end
end

local FITS = {
  int = function(value) return math.type(value) == "integer" end,
  float = function(value) return type(value) == "number" end,
  scalar = function(value) return type(value) == "number" or type(value) == "boolean" end,
  bool = function(value) return type(value) == "boolean" end,
  string = function(value) return type(value) == "string" end,
  dtype = function(value) return core.dtypes[value] ~= nil end,
  any = function() return true end,
}

---@param kind string
---@param type_name string
---@return any
function Scanner:literal(kind, type_name)
  local quote = self:take("[\"']")
  local token = quote and self:rest_of_string(quote) or self:expect("[%w_.+-]+", "a default")
  local value = token --[[@as any]]
  if not quote then
    value = CONSTANTS[token]
    if value == nil then value = token == "-inf" and -math.huge or tonumber(token) or token end
    value = NUMBERED[type_name] and NUMBERED[type_name][value] or value
  end
  if not (FITS[kind] and FITS[kind](value)) or value == core.none then
    self:fail("%s is not a default for %s", token, type_name)
  end
  return kind == "float" and value + 0.0 or value
end

---@param parameter tenon.Parameter
---@param type_name string
---@return any
function Scanner:default(parameter, type_name)
  if parameter.optional and self:take("None%f[^%w_]") then return core.none end
  if not parameter.list then return self:literal(parameter.kind, type_name) end
  local items = {}
  if self:take("%[") then
    while not self:take("%]") do
      if #items > 0 then self:expect(",", "',' or ']'") end
      items[#items + 1] = self:literal(parameter.kind, type_name)
    end
    return items
  end
  if not parameter.size then self:fail("the default of a list of any length must be a list") end
  local item = self:literal(parameter.kind, type_name)
  for i = 1, parameter.size do
    items[i] = item
  end
  return items
end

---@param parameter tenon.Parameter
function Scanner:annotation(parameter)
  local annotation = self:take("%([%w_|!%s>*-]+%)") or self:take("!")
  if not annotation then return end
  parameter.alias = annotation:match("[%w_*]+") or "!"
  parameter.written = parameter.written or annotation:find("!", 1, true) ~= nil
end

---@param is_argument boolean
---@return tenon.Parameter
function Scanner:parameter(is_argument)
  local type_name = self:expect(IDENTIFIER, "a type")
  local start = self.at - #type_name
  if not KINDS[type_name] then
    self.at = start
    self:fail("unknown type '%s'%s", type_name, (errors.suggestion(type_name, KINDS):gsub("^; (.*)", " (%1)")))
  end
  local parameter = { kind = KINDS[type_name], name = "", text = "" } ---@type tenon.Parameter
  self:annotation(parameter)
  parameter.optional = self:take("%?") ~= nil
  if self:take("%[") then
    parameter.list, parameter.optional_items = true, parameter.optional
    local size = tonumber(self:take("%d+") or "")
    if size and size > MAX_LIST_SIZE then self:fail("a list's size may be at most %d", MAX_LIST_SIZE) end
    parameter.size = size --[[@as integer?]]
    self:expect("%]", "']'")
    self:annotation(parameter)
    parameter.optional = self:take("%?") ~= nil
  end
  parameter.name = is_argument and self:expect(IDENTIFIER, "an argument's name") or self:take(IDENTIFIER) or ""
  parameter.keyword_alias = schema.ALIASES[parameter.name]
  if is_argument and self:take("=") then parameter.default = self:default(parameter, type_name) end
  parameter.text = self.text:sub(start, self.at - 1):match("^.*%S")
  return parameter
end

---@return tenon.Parameter[] arguments
---@return integer positional_count
function Scanner:arguments()
  local arguments, named, positional_count = {}, {}, nil
  self:expect("%(", "'('")
  while not self:take("%)") do
    if #arguments > 0 or positional_count then self:expect(",", "',' or ')'") end
    if not positional_count and self:take("%*") then
      positional_count = #arguments
    else
      local argument = self:parameter(true)
      if named[argument.name] then self:fail("two arguments are named '%s'", argument.name) end
      if #arguments == MAX_ARGUMENTS then self:fail("an op may have at most %d arguments", MAX_ARGUMENTS) end
      arguments[#arguments + 1], named[argument.name] = argument, true
    end
  end
  return arguments, positional_count or #arguments
end

---@return tenon.Parameter[]
function Scanner:results()
  self:expect("%->", "'->'")
  if not self:take("%(") then return { self:parameter(false) } end
  local results = {}
  while not self:take("%)") do
    if #results > 0 then self:expect(",", "',' or ')'") end
    if #results == MAX_RESULTS then self:fail("an op may have at most %d results", MAX_RESULTS) end
    results[#results + 1] = self:parameter(false)
  end
  return results
end

--- Adds what follows from a schema's name, arguments and results.
---@param parts table
---@return tenon.Schema
function schema.complete(parts)
  local arguments, count = parts.arguments, parts.positional_count
  parts.defaults, parts.mutates, parts.target_count = {}, false, 0
  for i, argument in ipairs(arguments) do
    parts.defaults[i] = argument.default
    parts.mutates = parts.mutates or argument.written == true
    parts.target_count = i > count and argument.written and parts.target_count + 1 or 0
  end
  local last = arguments[count]
  local follows_self = count == 1 or (count == 2 and arguments[1].kind == "tensor" and not arguments[1].list)
  parts.spread = follows_self and last.kind == "int" and last.list and count or nil
  return parts
end

---@param text string
---@return tenon.Schema
function schema.parse(text)
  if type(text) ~= "string" then errors.raise("a schema must be a string, not %s", core.describe(text)) end
  if #text > MAX_LENGTH then errors.raise("a schema may be at most %d bytes long", MAX_LENGTH) end
  local scanner = setmetatable({ text = text, at = 1 }, Scanner)
  local parts = { name = scanner:expect(IDENTIFIER, "the op's name") }
  if scanner:take("::") then
    parts.namespace, parts.name = parts.name, scanner:expect(IDENTIFIER, "the op's name")
  end
  parts.overload = scanner:take("%.") and scanner:expect(IDENTIFIER, "the overload's name") or "default"
  parts.arguments, parts.positional_count = scanner:arguments()
  parts.results = scanner:results()
  if scanner:take(".") then scanner:fail("there is text after the results") end
  return schema.complete(parts)
end

---@param parameters tenon.Parameter[]
---@return string[]
local function texts_of(parameters)
  local texts = {}
  for i, parameter in ipairs(parameters) do
    texts[i] = parameter.text
  end
  return texts
end

---@param parsed tenon.Schema
---@return string
function schema.format(parsed)
  local arguments, results = texts_of(parsed.arguments), table.concat(texts_of(parsed.results), ", ")
  if parsed.positional_count < #arguments then table.insert(arguments, parsed.positional_count + 1, "*") end
  return ("%s%s%s(%s) -> %s"):format(
    parsed.namespace and parsed.namespace .. "::" or "",
    parsed.name,
    parsed.overload == "default" and "" or "." .. parsed.overload,
    table.concat(arguments, ", "),
    #parsed.results == 1 and results or "(" .. results .. ")"
  )
end

---@param parsed tenon.Schema
---@param name any
---@return integer?
function schema.position(parsed, name)
  for i, argument in ipairs(parsed.arguments) do
    if argument.name == name then return i end
  end
end

schema.MAX_ARGUMENTS = MAX_ARGUMENTS

return schema
