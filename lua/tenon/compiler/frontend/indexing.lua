-- `container[key]` and `#container`, for tensors, shapes and captured tables.
local numbers = require("tenon.compiler.frontend.numbers")
local tensors = require("tenon.compiler.frontend.tensors")
local values = require("tenon.compiler.frontend.values")

local indexing = {}

local CONTAINER = { is_string = true, is_tensor = true, is_object = true }
local NUMBER = { is_integer = true, is_float = true }

--- Gives the tensor, table or string that a value must be, or nil after a failure.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@param need string
---@return tenon.LuaValue?
local function container_of(b, value, need)
  local container = values.expect(b, value, CONTAINER, need)
  if not container then return nil end
  if container.is_string then
    values.refuse(b, "a kernel cannot make or read strings; give tn.check a format and its values")
  elseif container.is_tensor and container.is_object then
    values.refuse(b, "a value here may be a tensor or a table; give each its own local")
  elseif container.is_object and not (container.object.is_table or container.object.sizes) then
    values.refuse(b, "%s in a kernel; read what it needs before the call", need)
  end
  return container
end

--- A key as an integer, and whether it is one from `first` to `last`.
---@param b tenon.ir.Builder
---@param key tenon.LuaValue
---@param first tenon.LuaValue
---@param last tenon.LuaValue
---@return tenon.ir.Operand index
---@return tenon.ir.Operand is_inside
local function position_of(b, key, first, last)
  local index, is_whole = numbers.to_integer(b, key)
  local is_inside = b:fold("and", numbers.compare(b, "le", first, index), numbers.compare(b, "le", index, last))
  return index.integer, b:fold("and", is_whole, is_inside)
end

--- An item of a captured list, at an index that only the run knows.
---@param t tenon.Translator
---@param owner table
---@param key tenon.LuaValue
---@return tenon.LuaValue
local function list_item(t, owner, key)
  local b, list = t.b, t.captures:list(t, owner)
  local function part(name) return t.captures:field(t, list, name) end
  if part("first").is_nil or not values.narrow(key, NUMBER) or key.is_string or key.is_boolean or key.is_object then
    local text = "only a plain list of numbers or booleans can take a key that varies, and '%s' is none; pass a tensor"
    values.refuse(b, text, owner.name)
  end
  local first = values.integer(math.tointeger(t:text_of(part("first"))) --[[@as integer]])
  local index, is_inside = position_of(b, key, first, part("last"))
  if type(is_inside) == "table" then is_inside.is_likely = true end
  local function load(name, type, unused)
    local tensor, item = part(name).tensor, b:op("move", unused)
    b:branch(is_inside, function()
      local offset = b:fold("sub", index, first.integer)
      b:assign(item, "move", b:define(type, { op = "load", cannot_fail = true, tensor, offset }))
    end)
    return item
  end
  local item
  if part("booleans").is_tensor then
    item = values.boolean(load("booleans", "bool", false))
  elseif part("integers").is_nil then
    item = values.float(load("numbers", "float64", 0.0))
  elseif part("numbers").is_nil then
    item = values.integer(load("integers", "int64", 0))
  else
    local bound, number = part("range").is_string and 1 << 31 or nil, load("numbers", "float64", 0.0)
    local integer = values.integer(load("integers", "int64", 0), bound and -bound, bound)
    item = numbers.either(b, load("flags", "bool", false), integer, number, number)
  end
  item.name = "an item of " .. owner.name
  return values.or_nil(b, is_inside, item)
end

--- The constant that a value is, if it is a string, a boolean or a number other than NaN.
---@param t tenon.Translator
---@param value tenon.LuaValue
---@return any
local function constant_of(t, value)
  if value.is_boolean == true and type(value.truth) == "boolean" then return value.truth end
  local number = value.is_integer == true and value.integer or value.is_float == true and value.number
  return math.type(number) and number == number and number or t:text_of(value)
end

---@param t tenon.Translator
---@param value tenon.LuaValue
---@param key tenon.LuaValue
---@return tenon.LuaValue
function indexing.index(t, value, key)
  local b = t.b
  local container = container_of(b, value, "indexing needs a tensor or a table")
  if not container then return values.NIL end
  if container.is_tensor then
    local name = t:text_of(key)
    return name and tensors.field(t, container, name) or tensors.row(b, container.tensor, key)
  end
  local object = container.object
  if object.sizes then
    local index, is_inside = position_of(b, key, values.integer(1), values.integer(#object.sizes))
    return values.or_nil(b, is_inside, tensors.pick_size(b, object.sizes, index, 1))
  end
  local constant = constant_of(t, key)
  if constant ~= nil then return t.captures:field(t, object, constant) end
  return key.is_nil == true and values.NIL or list_item(t, object, key)
end

---@param t tenon.Translator
---@param value tenon.LuaValue
---@return tenon.LuaValue
function indexing.length(t, value)
  local container = container_of(t.b, value, "# needs a tensor or a table")
  if not container then return values.NIL end
  if container.is_tensor then return tensors.length(t.b, container.tensor) end
  local object = container.object
  return object.sizes and values.integer(#object.sizes) or t.captures:length(t, object)
end

return indexing
