-- `tn.types`, and the bundled backends' conversion between plain Lua values and their own, which are made of tensors.
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local tree = require("tenon.util.tree")

---@class tenon.Type
---@field kind "scalar"|"array"|"tuple"|"union"|"random_state"|"dtype"|"none"|"dead"
---@field dtype? string
---@field shape? integer[] Where -1 is any size.
---@field items? tenon.Type[]
---@field tags? string[] Sorted.
---@field cases? table<string, tenon.Type>
local Type = { __name = "tenon.Type" }

local types = {}

---@param fields table
---@return tenon.Type
local function new_type(fields) return setmetatable(fields, Type) end

---@param value any
---@return tenon.Type
local function checked(value)
  if getmetatable(value) ~= Type then errors.raise("a type from tn.types is needed, not %s", core.describe(value)) end
  return value
end

function Type:__tostring()
  if self.kind == "scalar" then return self.dtype end
  if self.kind == "array" then return self.dtype .. (self.shape and errors.list(self.shape) or "[...]") end
  if self.kind == "tuple" then return "(" .. table.concat(tree.map(self.items, tostring), ", ") .. ")" end
  if self.kind ~= "union" then return self.kind end
  return table.concat(tree.map(self.tags, function(tag) return ("%s(%s)"):format(tag, self.cases[tag]) end), " | ")
end

local DEAD = new_type({ kind = "dead" })

types.constructors = {
  random_state = new_type({ kind = "random_state" }),
  dtype = new_type({ kind = "dtype" }),
  none = new_type({ kind = "none" }),
  dead = DEAD,
}

---@param dtype string
---@return tenon.Type
function types.constructors.scalar(dtype) return new_type({ kind = "scalar", dtype = core.dtype(dtype) }) end

---@param dtype string
---@param shape integer[]? Any by default.
---@return tenon.Type
function types.constructors.array(dtype, shape)
  if shape ~= nil and type(shape) ~= "table" then
    errors.raise("a shape must be a list, not %s", core.describe(shape))
  end
  return new_type({ kind = "array", dtype = core.dtype(dtype), shape = shape and table.move(shape, 1, #shape, 1, {}) })
end

---@param ... tenon.Type
---@return tenon.Type
function types.constructors.tuple(...) return new_type({ kind = "tuple", items = tree.map({ ... }, checked) }) end

---@param cases table<string, tenon.Type>
---@return tenon.Type
function types.constructors.union(cases)
  local union = new_type({ kind = "union", tags = {}, cases = {} })
  for tag, case in pairs(type(cases) == "table" and cases or {}) do
    if type(tag) ~= "string" then errors.raise("a union's tags must be strings, not %s", core.describe(tag)) end
    union.tags[#union.tags + 1], union.cases[tag] = tag, checked(case)
  end
  errors.check(#union.tags > 0, "a union needs a table of types by tag")
  table.sort(union.tags)
  return union
end

---@param condition any
---@param value any
---@param wanted tenon.Type
local function check_fits(condition, value, wanted)
  if not condition then errors.raise("%s does not have the type %s", core.describe(value), wanted) end
end

---@param tensor any
---@param wanted tenon.Type
---@return tenon.Tensor
local function checked_tensor(tensor, wanted)
  local shape = wanted.kind == "scalar" and {} or wanted.shape
  local fits = core.is_tensor(tensor) and tensor.dtype == wanted.dtype and (not shape or tensor.ndim == #shape)
  for d, size in ipairs(fits and shape or {}) do
    fits = fits and (size == -1 or size == tensor:size(d - 1))
  end
  check_fits(fits, tensor, wanted)
  return tensor
end

---@param convert fun(value: any, type: tenon.Type): any
---@return fun(value: any, type: tenon.Type): any
local function by_item(convert)
  return function(list, tuple)
    check_fits(type(list) == "table" and #list <= #tuple.items, list, tuple)
    return tree.map(tuple.items, function(item, i) return convert(list[i], item) end)
  end
end

local TO, FROM = {}, {}

--- A number or nested lists become a tensor, a tuple a list, and a generator the tensor of its state. A union,
--- `{ tag = name, value = v }`, becomes its tag's place as a tensor and a value for every case, all dead but one.
---@param value any
---@param wanted tenon.Type
---@return any
function types.to_value(value, wanted) return TO[checked(wanted).kind](value, wanted) end

--- The reverse.
---@param value any
---@param wanted tenon.Type
---@return any
function types.from_value(value, wanted) return FROM[checked(wanted).kind](value, wanted) end

function TO.array(value, wanted)
  check_fits(value ~= nil and type(value) ~= "string", value, wanted)
  return checked_tensor(core.is_tensor(value) and value or constructors.tensor(value, { dtype = wanted.dtype }), wanted)
end

function FROM.array(value, wanted) return checked_tensor(value, wanted):totable() end

TO.scalar, FROM.scalar = TO.array, FROM.array
TO.tuple, FROM.tuple = by_item(types.to_value), by_item(types.from_value)

function TO.union(value, union)
  check_fits(type(value) == "table" and union.cases[value.tag], value, union)
  local converted = {}
  converted.cases = tree.map(union.tags, function(tag, i)
    if tag ~= value.tag then return DEAD end
    converted.index = constructors.tensor(i - 1)
    return types.to_value(value.value, union.cases[tag])
  end)
  return converted
end

function FROM.union(value, union)
  local place = type(value) == "table" and core.is_tensor(value.index) and value.index:item() + 1
  check_fits(union.tags[place], value, union)
  return { tag = union.tags[place], value = types.from_value(value.cases[place], union.cases[union.tags[place]]) }
end

function TO.random_state(value, wanted)
  check_fits(core.is_generator(value), value, wanted)
  return constructors.tensor(value:get_state())
end

function FROM.random_state(value)
  return core.Generator():set_state(FROM.array(value, types.constructors.array("int64", { 2 })))
end

function TO.dtype(value) return core.dtype(value) end
FROM.dtype = TO.dtype

function TO.none(value, wanted)
  check_fits(value == nil or value == core.none, value, wanted)
  return core.none
end

function FROM.none(value, wanted) check_fits(value == core.none, value, wanted) end
function TO.dead() return DEAD end
function FROM.dead() return nil end

return types
