-- The arguments of a graph's nodes: values that the graph computes, constants, and lists of those.
local core = require("tenon.core")
local schema = require("tenon.formats.pt2.schema")
local tree = require("tenon.util.tree")

---@class tenon.pt2.Value A tensor or a number that a graph takes or computes.
---@field base tenon.pt2.Value The value that it may be a view of, or else itself.
---@field meta? table For a tensor, what the export recorded of it.
---@field integer? table For an integer, its SymInt.
---@field is_written? boolean For a base.
---@field needs_layout? boolean For a base: an op depends on the order of its dims in memory.
---@field order? integer[] That order, from the slowest dim.

---@class tenon.pt2.Operand It has one of these fields.
---@field value? tenon.pt2.Value
---@field constant? any None is `tn.none`.
---@field items? tenon.pt2.Operand[]
---@field is_device? boolean

--- The values of one run of a graph, and its `device`.
---@alias tenon.pt2.Frame table<tenon.pt2.Value|string, any>

local operands = {}

---@param number number|string
---@return number
local function as_float(number) return schema.SPECIAL_FLOATS[number] or number * 1.0 end

local function itself(value) return value end

---@type table<string, fun(field: any, fail: tenon.Fail): any>
local CONSTANTS = {
  as_int = itself,
  as_bool = itself,
  as_string = itself,
  as_float = as_float,
  as_none = function() return core.none end,
  as_complex = function(parts) return core.cnumber(as_float(parts.real), as_float(parts.imag)) end,
  as_scalar_type = schema.dtype,
  as_memory_format = function(code, fail) return schema.MEMORY_FORMATS[code] or fail("a memory format is unknown") end,
  as_layout = function(code, fail) return code == schema.STRIDED and "strided" or fail("it uses sparse tensors") end,
}

--- The kinds that hold another union, and the kinds that it may have.
local SYMBOLIC = { as_name = true, as_int = true, as_float = true, as_bool = true }
local WRAPPERS = {
  as_sym_int = SYMBOLIC,
  as_sym_float = SYMBOLIC,
  as_sym_bool = SYMBOLIC,
  as_optional_tensor = { as_tensor = true, as_none = true },
}

local LISTS = {}
for kind in ("tensor optional_tensor int float bool string sym_int sym_float sym_bool"):gmatch("%S+") do
  LISTS["as_" .. kind .. "s"] = "as_" .. kind
end

---@param argument table A union.
---@param value_named fun(name: string, is_tensor: boolean): tenon.pt2.Value
---@param fail tenon.Fail
---@return tenon.pt2.Operand
function operands.read(argument, value_named, fail)
  local kind, field = next(argument) ---@cast field any
  if kind == "as_tensor" then return { value = value_named(field.name, true) } end
  if kind == "as_name" then return { value = value_named(field, false) } end
  if kind == "as_device" then return { is_device = true } end
  if CONSTANTS[kind] then return { constant = CONSTANTS[kind](field, fail) } end
  if WRAPPERS[kind] and WRAPPERS[kind][next(field)] then return operands.read(field, value_named, fail) end
  if not LISTS[kind] then fail("it has an argument of the kind %s, which Tenon does not support", kind) end
  return {
    items = tree.map(field, function(item) return operands.read({ [LISTS[kind]] = item }, value_named, fail) end),
  }
end

--- A program runs on the device of its inputs, wherever it was exported.
---@param operand tenon.pt2.Operand
---@param frame tenon.pt2.Frame
---@return any
function operands.get(operand, frame)
  if operand.value then return frame[operand.value] end
  if operand.items then return operands.get_all(operand.items, frame) end
  return operand.is_device and frame.device or operand.constant
end

---@param list tenon.pt2.Operand[]
---@param frame tenon.pt2.Frame
---@return any[]
function operands.get_all(list, frame)
  local values = {}
  for i = 1, #list do
    local operand = list[i]
    values[i] = frame[operand.value] or operands.get(operand, frame)
  end
  return values
end

--- The values among some operands, with those in their lists.
---@param list tenon.pt2.Operand[]
---@param found tenon.pt2.Value[]?
---@return tenon.pt2.Value[]
function operands.values(list, found)
  found = found or {}
  for _, operand in ipairs(list) do
    found[#found + 1] = operand.value
    if operand.items then operands.values(operand.items, found) end
  end
  return found
end

return operands
