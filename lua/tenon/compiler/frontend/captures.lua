-- What a kernel takes from outside: its arguments, and what it reaches from its upvalues. A number, a boolean or a tensor
-- becomes a parameter of the program. Each step on the way to it is recorded as a read.
local bytecode = require("tenon.util.bytecode")
local core = require("tenon.core")
local ir = require("tenon.compiler.ir")
local reads = require("tenon.compiler.frontend.reads")
local values = require("tenon.compiler.frontend.values")

local captures = {}

local type_code = core.type_code

---@class tenon.Read
---@field from integer The read that gave the function or the table, or 0 for the kernel's function.
---@field fetch fun(from: any, key: any): any
---@field key any
---@field code integer The type that the value had.
---@field exact any A string, a C function or a builtin, which must stay the same.
---@field prototype tenon.Prototype? That of a Lua function, which another closure may share.

---@class tenon.Captures
---@field reads tenon.Read[]
---@field found table<integer, any> What each read gave when the kernel was translated.
---@field known table<integer, table<function, table<any, tenon.LuaValue>>> The values of the reads, by `from`, `fetch` and `key`.
---@field builtins table<function, tenon.LuaValue>
---@field is_engine boolean Whether the kernel is one of the engine's own.
---@field parameters tenon.ir.Variable[]
---@field sources table<tenon.ir.Variable, integer> The read that gives each parameter, or its argument's place negated.
local Captures = {}
Captures.__index = Captures

local WEAK_DTYPES = { bool = "bool", integer = "int64", float = "float64" }
local SCALAR_TYPES = { integer = "int64", float = "float64" }

--- Makes a parameter of a number, a boolean or a tensor, and gives nil for any other value.
---@param b tenon.ir.Builder
---@param found any
---@param source integer
---@param name string?
---@return tenon.LuaValue?
function Captures:parameter(b, found, source, name)
  local variable, value
  if core.is_tensor(found) then
    local kind, ndim = core.dtypes[found.dtype].kind, found.ndim
    if kind == "complex" then
      values.refuse(b, "a kernel takes real tensors, but '%s' is %s; pass tn.view_as_real of it", name, found.dtype)
    end
    local dtype = core.is_weak(found) and WEAK_DTYPES[kind] or found.dtype
    variable = ir.tensor(dtype, ndim, ndim > 0 and core.methods.stride(found, -1) == 1, name)
    value = values.tensor(variable)
    value.dtype = found.dtype
  elseif type(found) == "boolean" then
    variable = ir.variable("bool", name)
    value = values.boolean(variable)
  elseif type(found) == "number" then
    variable = ir.variable(SCALAR_TYPES[math.type(found)], name)
    value = variable.type == "int64" and values.integer(variable) or values.float(variable)
  else
    return found == nil and values.new({ is_nil = true, name = name }) or nil
  end
  self.parameters[#self.parameters + 1], self.sources[variable], value.name = variable, source, name
  return value
end

--- Records a read, and gives its value.
---@param t tenon.Translator
---@param from integer
---@param fetch fun(from: any, key: any): any
---@param key any
---@param name string?
---@return tenon.LuaValue
function Captures:read(t, from, fetch, key, name)
  self.known[from] = self.known[from] or {}
  local known = self.known[from][fetch] or {}
  self.known[from][fetch] = known
  if known[key] then return known[key] end
  local found, index = fetch(self.found[from], key), #self.reads + 1
  local read = { from = from, fetch = fetch, key = key, code = type_code(found) }
  self.reads[index], self.found[index] = read, found
  local value = self:parameter(t.b, found, index, name)
  if core.is_tensor(found) then
    self.parameters[#self.parameters].is_list = from > 0 and self.reads[from].fetch == reads.list
  elseif type(found) == "string" then
    read.exact, value = found, t:constant(found)
  elseif self.builtins[found] then
    read.exact, value = found, self.builtins[found]
  elseif not value then
    read.prototype = type(found) == "function" and bytecode.read(found) or nil
    -- The engine's own functions work on whole tensors, and an error about their insides would not help.
    local is_inlined = read.prototype and not read.prototype.source:find("^tenon:lua/tenon/") or self.is_engine
    local prototype = is_inlined and read.prototype or nil
    value = values.object({ read = index, is_table = type(found) == "table", prototype = prototype, identity = found })
    value.name, value.object.name = name, name
  end
  known[key] = value
  return known[key]
end

--- An upvalue of a function from outside the kernel.
---@param t tenon.Translator
---@param owner table
---@param index integer From 0.
---@return tenon.LuaValue
function Captures:upvalue(t, owner, index)
  return self:read(t, owner.read, reads.upvalue, index + 1, owner.prototype.upvalues[index].name or "?")
end

---@param t tenon.Translator
---@param owner table
---@param key string|number|boolean
---@return tenon.LuaValue
function Captures:field(t, owner, key)
  local name = type(key) == "string" and owner.name .. "." .. key or ("%s[%s]"):format(owner.name, key)
  return self:read(t, owner.read, reads.field, key, (name:gsub("^_ENV%.", "")))
end

---@param t tenon.Translator
---@param owner table
---@return tenon.LuaValue
function Captures:length(t, owner) return self:read(t, owner.read, reads.length, true, "#" .. owner.name) end

--- A table whose fields are the tensors that hold a list. It has no `first` if the list does not suit.
---@param t tenon.Translator
---@param owner table
---@return table
function Captures:list(t, owner) return self:read(t, owner.read, reads.list, true, owner.name).object end

--- The function of another kernel, or nil if the object is no kernel.
---@param t tenon.Translator
---@param object table
---@return tenon.LuaValue?
function Captures:plain_of(t, object)
  local plain = object.is_table and self:read(t, object.read, reads.plain, true, object.name)
  return plain and plain.is_object and plain or nil
end

---@param f function The kernel's function.
---@param builtins table<function, tenon.LuaValue>
---@return tenon.Captures
function captures.new(f, builtins)
  local self = { reads = {}, found = { [0] = f }, known = {}, builtins = builtins, parameters = {}, sources = {} }
  self.is_engine = assert(bytecode.read(f)).source:find("^tenon:") ~= nil
  return setmetatable(self, Captures)
end

--- Repeats the reads for a closure. Gives what each found, or nil if one has changed its type.
---@param recorded tenon.Read[]
---@param f function
---@param builtins table<function, tenon.LuaValue>
---@return table<integer, any>?
function captures.read_again(recorded, f, builtins)
  local found = { [0] = f }
  for i = 1, #recorded do
    local read = recorded[i]
    local value = read.fetch(found[read.from], read.key)
    if read.exact then
      if value ~= read.exact then return nil end
    elseif type_code(value) ~= read.code or builtins[value] then
      return nil
    elseif read.prototype and bytecode.read(value) ~= read.prototype then
      return nil
    end
    found[i] = value
  end
  return found
end

return captures
