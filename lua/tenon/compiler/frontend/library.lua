-- The functions that kernels have built in: those of `math`, a few of Lua's basic ones, and a few of Tenon's.
local bytecode = require("tenon.util.bytecode")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local failures = require("tenon.compiler.frontend.failures")
local loops = require("tenon.compiler.frontend.loops")
local numbers = require("tenon.compiler.frontend.numbers")
local rounding = require("tenon.compiler.frontend.rounding")
local tensors = require("tenon.compiler.frontend.tensors")
local values = require("tenon.compiler.frontend.values")

---@alias tenon.Builtin fun(t: tenon.Translator, ...: tenon.LuaValue): tenon.LuaValue?, tenon.LuaValue?, tenon.LuaValue?

local NIL = values.NIL
local as_float = numbers.as_float

---@param b tenon.ir.Builder
---@param value tenon.LuaValue?
---@param name string
---@return tenon.LuaValue
local function number_for(b, value, name) return numbers.expect(b, value or NIL, "math." .. name .. " needs a number") end

---@param b tenon.ir.Builder
---@param value tenon.LuaValue?
---@param name string
---@return tenon.ir.Operand
local function float_for(b, value, name) return as_float(b, number_for(b, value, name)) end

--- An argument that may be nil, as a float.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue?
---@param default number
---@param name string
---@return tenon.ir.Operand
local function optional_float(b, value, default, name)
  if not value or value.is_nil == true then return default end
  local given = values.assume_not_nil(value)
  if given.is_boolean == true then b:fail_if(value.is_boolean, "math." .. name .. " needs a number, not a boolean") end
  if given.is_boolean == true then return default end
  return b:fold("select", value.is_nil or false, default, float_for(b, given, name))
end

---@type table<string, tenon.Builtin>
local MATH = {}

for name in ("sqrt exp sin cos tan asin acos log10 sinh cosh tanh"):gmatch("%S+") do
  MATH[name] = function(t, x) return values.float(t.b:fold(name, float_for(t.b, x, name))) end
end

for name, factor in pairs({ deg = 180 / math.pi, rad = math.pi / 180 }) do
  MATH[name] = function(t, x) return values.float(t.b:fold("mul", float_for(t.b, x, name), factor)) end
end

for name in ("floor ceil"):gmatch("%S+") do
  MATH[name] = function(t, value)
    local x = number_for(t.b, value, name)
    return x.is_float and rounding.rounded(t.b, x, t.b:fold(name, x.number)) or x
  end
end

for name in ("min max"):gmatch("%S+") do
  MATH[name] = function(t, first, ...)
    if first and not ... then return first end
    local extreme = number_for(t.b, first, name)
    for _, value in ipairs({ ... }) do
      extreme = rounding.extreme(t.b, name, extreme, number_for(t.b, value, name))
    end
    return extreme
  end
end

function MATH.abs(t, x) return numbers.unary(t.b, "abs", number_for(t.b, x, "abs")) end

function MATH.fmod(t, x, y)
  return numbers.arithmetic(t.b, "fmod", number_for(t.b, x, "fmod"), number_for(t.b, y, "fmod"))
end

function MATH.pow(t, x, y)
  return numbers.float_arithmetic(t.b, "pow", number_for(t.b, x, "pow"), number_for(t.b, y, "pow"))
end

function MATH.atan(t, y, x)
  return values.float(t.b:op("atan2", float_for(t.b, y, "atan"), optional_float(t.b, x, 1.0, "atan")))
end

MATH.atan2 = MATH.atan

function MATH.log(t, value, given_base)
  local b = t.b
  local x, base, result = float_for(b, value, "log"), optional_float(b, given_base, 1.0, "log"), { type = "float64" }
  ---@type [tenon.ir.Operand, string][]
  local cases = {
    { not given_base or given_base.is_nil or false, "log" },
    { b:fold("eq", base, 2.0), "log2" },
    { b:fold("eq", base, 10.0), "log10" },
  }
  local function emit_from(i)
    if not cases[i] then return b:assign(result, "div", b:op("log", x), b:op("log", base)) end
    local condition, op = cases[i][1], cases[i][2]
    if condition == true then return b:assign(result, op, x) end
    if condition == false then return emit_from(i + 1) end
    b:branch(condition, function() b:assign(result, op, x) end, function() emit_from(i + 1) end)
  end
  emit_from(1)
  return values.float(result)
end

function MATH.modf(t, value)
  local b = t.b
  local x = number_for(b, value, "modf")
  if not x.is_float then return x, values.float(0.0) end
  local whole = b:fold("select", b:fold("lt", x.number, 0.0), b:fold("ceil", x.number), b:fold("floor", x.number))
  -- An infinity has no fraction. A finite number's keeps its derivative, even where it is 0.
  local is_infinite = b:fold("eq", b:fold("abs", x.number), math.huge)
  return rounding.rounded(b, x, whole), values.float(b:fold("select", is_infinite, 0.0, b:fold("sub", x.number, whole)))
end

function MATH.tointeger(t, value)
  t.b:fail_if(not value, "math.tointeger needs a value")
  if value and value.is_string then numbers.expect(t.b, value, "math.tointeger needs a number") end
  local integer, is_whole = numbers.to_integer(t.b, value or NIL)
  return values.or_nil(t.b, is_whole, integer)
end

function MATH.ult(t, x, y)
  local function shifted(value)
    return t.b:fold(
      "xor",
      numbers.expect_integer(t.b, value or NIL, "math.ult needs integers").integer,
      math.mininteger
    )
  end
  return values.boolean(t.b:fold("lt", shifted(x), shifted(y)))
end

--- The name that a value's kind has in a table of names, or nil for a kind that has none.
---@param t tenon.Translator
---@param value tenon.LuaValue?
---@param names table<string, string>
---@return tenon.LuaValue
local function name_of_kind(t, value, names)
  t.b:fail_if(not value, "a value is needed")
  local b, text, is_named = t.b, nil, false ---@type tenon.ir.Builder, tenon.ir.Operand?, tenon.ir.Operand
  for _, kind in ipairs(values.KINDS) do
    local flag = value and value[kind]
    if flag and names[kind] then
      local own = t:constant(names[kind]).text
      text, is_named = text and b:fold("select", flag, own, text) or own, b:fold("or", is_named, flag)
    end
  end
  if value and values.narrow(value, names) == value then is_named = true end
  return values.or_nil(b, is_named, values.new({ is_string = true, text = text }))
end

function MATH.type(t, value) return name_of_kind(t, value, { is_integer = "integer", is_float = "float" }) end

---@type tenon.Builtin
local function type_of(t, value)
  local object = value and value.object or {}
  local names = { is_nil = "nil", is_boolean = "boolean", is_integer = "number", is_float = "number" }
  names.is_string, names.is_tensor = "string", "userdata"
  names.is_object = object.sizes and "table" or object.read and type(object.identity) or "function"
  return name_of_kind(t, value, names)
end

---@param t tenon.Translator
---@param choice tenon.LuaValue?
---@param ... tenon.LuaValue
---@return tenon.LuaValue ...
local function select_values(t, choice, ...)
  local count, first = select("#", ...), choice and choice.is_integer == true and choice.integer
  if t:text_of(choice or NIL) == "#" then return values.integer(count) end
  if not math.type(first) or first == 0 or first < -count then
    values.refuse(t.b, "select needs '#' or a constant index in a kernel; name the values instead")
  end
  return select(first --[[@as integer]], ...)
end

local library = {}

--- The value that stands for each built-in function.
---@type table<function, tenon.LuaValue>
library.builtins = {}

---@param f function?
---@param apply function
local function define(f, apply)
  if f then library.builtins[f] = values.object({ apply = apply }) end
end

for name, apply in pairs(MATH) do
  -- Some are missing from a Lua without the functions of 5.3, and a script may have put its own in their place.
  local f = rawget(math, name)
  if type(f) == "function" and not bytecode.read(f) then define(f, apply) end
end
define(type, type_of)
define(select, select_values)
for _, iterate in ipairs({ ipairs, pairs }) do
  define(iterate, function(t) values.refuse(t.b, "a kernel cannot walk a table; use a numeric for, as in 1, #list") end)
end
define(table.unpack, function(t, list, ...)
  local sizes = list and list.is_object == true and not ... and list.object.sizes
  if not sizes then return values.refuse(t.b, "in a kernel table.unpack takes just a shape; index anything else") end
  local results = {}
  for i in ipairs(sizes) do
    results[i] = tensors.pick_size(t.b, sizes, i, 1)
  end
  return table.unpack(results)
end)
for name, method in pairs(tensors.METHODS) do
  if type(core.methods[name]) == "function" then define(core.methods[name], method.object.apply) end
end
define(error, failures.error)
define(assert, failures.assert)
define(errors.check, failures.check)
define(core.is_tensor, function(_, value) return values.boolean(value and value.is_tensor or false) end)

library.define = define

--- Tells the front end which functions `tn.parallel` and `tn.scratch` are.
---@param parallel function
---@param scratch function
function library.declare(parallel, scratch)
  define(scratch, tensors.scratch)
  define(
    parallel,
    function(t, count)
      return loops.PARALLEL,
        numbers.expect_integer(t.b, count or NIL, "tn.parallel needs an integer"),
        values.integer(-1)
    end
  )
end

return library
