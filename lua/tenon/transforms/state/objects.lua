-- Lua values and variables as the guards see them. Nothing here runs a metamethod.
local bytecode = require("tenon.util.bytecode")
local core = require("tenon.core")

local objects = {}

local OBJECT_TYPES = { table = true, ["function"] = true, userdata = true, thread = true }

---@param value any
---@return boolean
function objects.is_object(value) return OBJECT_TYPES[type(value)] == true end

--- Whether no program could tell the two apart. NaN is the same as itself, but 1 and 1.0 differ, as do 0.0 and -0.0.
---@param a any
---@param b any
---@return boolean
function objects.is_same(a, b)
  if math.type(a) ~= "float" or math.type(b) ~= "float" then return rawequal(a, b) and math.type(a) == math.type(b) end
  return (a == b and 1 / a == 1 / b) or (a ~= a and b ~= b)
end

--- Reads a field of a table, or an upvalue of a function.
---@param holder table|function
---@param key any
---@return any
function objects.get(holder, key)
  if type(holder) == "function" then return (core.upvalue(holder, key)) end
  return rawget(holder, key)
end

---@param holder table|function
---@param key any
---@param value any
function objects.set(holder, key, value)
  if type(holder) == "function" then
    core.set_upvalue(holder, key, value)
  else
    rawset(holder, key, value)
  end
end

--- Names a variable, for an error.
---@param holder table|function
---@param key any
---@return string
function objects.describe(holder, key)
  if type(holder) == "function" then return ("the upvalue '%s'"):format(select(2, core.upvalue(holder, key))) end
  local text = type(key) == "string" and ("'%s'"):format(key) or core.describe(key)
  return rawequal(holder, core.globals()) and "the global " .. text or ("the field %s of an outside table"):format(text)
end

--- Whether a table is an instance of one of the engine's classes, such as a library or a graph, whose fields are the
--- engine's own business. It is if its class has methods in Lua, and all of them are the engine's, unless the class
--- says that scripts may change its fields, as they do a program's weights.
--- What a transform returns is no method, and neither are the functions of `tn`.
---@param object table
---@return boolean
function objects.is_engines(object)
  local metatable, has_methods = core.raw_metatable(object), false
  if not metatable or rawget(metatable, "__has_public_fields") then return false end
  for _, class in next, { metatable, rawget(metatable, "__index") } do
    local is_class = type(class) == "table" and rawget(core.raw_metatable(class) or {}, "__name") ~= "tenon"
    for _, method in next, is_class and class or {} do
      local kind = type(method) == "function" and core.function_kind(method)
      if kind == "script" then return false end
      local prototype = kind == "engine" and not has_methods and bytecode.read(method)
      has_methods = has_methods or (prototype and prototype.parameter_count > 0) or false
    end
  end
  return has_methods
end

return objects
