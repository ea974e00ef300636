-- `x[key]` and `x[key] = value`, with NumPy's meaning.
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local aten = require("tenon.registry.namespaces").table("aten")

local indexing = {}

local ELLIPSIS, NEW_DIM = { ellipsis = true }, { new_dim = true }
local MAX_TEXT, MAX_ITEMS, MAX_CACHED = 1024, 64, 1024

---@param text string
---@param part string
---@return integer?
local function parse_integer(text, part)
  if not part:find("%S") then return nil end
  local number = part:find("^%s*[-+]?%d+%s*$") and math.tointeger(tonumber(part))
  if not number then
    errors.raise("bad index '%s': '%s' is not an integer, a slice, ... or None", text, part:match("%S.*"))
  end
  return number --[[@as integer]]
end

---@param text string
---@param part string
---@return integer|table
local function parse_item(text, part)
  local word = part:match("^%s*(%S+)%s*$")
  if word == "..." then return ELLIPSIS end
  if word == "None" then return NEW_DIM end
  local start, stop, step = part:match("^([^:]*):([^:]*):?(.*)$")
  if not start then return parse_integer(text, part) or errors.check(nil, "bad index '%s': an item is empty", text) end
  return { start = parse_integer(text, start), stop = parse_integer(text, stop), step = parse_integer(text, step) or 1 }
end

local cache = { size = 0, parsed = {} }

--- Gives the items of a string such as "1:3, ..., ::-1".
---@param text string
---@return (integer|table)[]
local function parse(text)
  local items = cache.parsed[text]
  if items then return items end
  if #text > MAX_TEXT then errors.raise("an index may be at most %d bytes long", MAX_TEXT) end
  items = {}
  for part in (text:gsub(",%s*$", "") .. ","):gmatch("([^,]*),") do
    items[#items + 1] = parse_item(text, part)
  end
  if cache.size == MAX_CACHED then
    cache.size, cache.parsed = 0, {}
  end
  cache.size, cache.parsed[text] = cache.size + 1, items
  return items
end

--- Any integer dtype gives positions, as in NumPy, whereas `aten::index` takes uint8 for a mask.
---@param index tenon.Tensor
---@return tenon.Tensor
local function index_tensor(index)
  local dtype = index.dtype
  if dtype == "int64" or dtype == "int32" or dtype == "bool" then return index end
  if core.dtypes[dtype].kind ~= "integer" then
    errors.raise("an index tensor must hold integers or bools, not %s; convert it with :long()", dtype)
  end
  return index:long()
end

---@param key any
---@return any An integer, NEW_DIM or a tensor.
local function plain_item(key)
  if core.is_tensor(key) then return index_tensor(key) end
  if key == core.none then return NEW_DIM end
  if type(key) == "boolean" then return core.tensor(key, "bool") end
  if type(key) == "table" then
    return index_tensor(constructors.tensor(key, #key == 0 and { dtype = "int64" } or nil))
  end
  local index = type(key) == "number" and math.tointeger(key)
  if not index then
    errors.raise("an index must be an integer, a slice string, a tensor or a list of those, not %s", core.describe(key))
  end
  return index
end

---@param key any
---@return any[]
local function items_of(key)
  if type(key) == "string" then return parse(key) end
  if type(key) ~= "table" then return { plain_item(key) } end
  if rawlen(key) > MAX_ITEMS then
    errors.raise("an index may have at most %d items; to pick many, use a tensor", MAX_ITEMS)
  end
  if rawlen(key) == 0 and next(key) ~= nil then errors.raise("an index must be a list that starts at 1") end
  local items = {}
  for i = 1, rawlen(key) do
    local parts = type(key[i]) == "string" and parse(key[i]) or { plain_item(key[i]) }
    table.move(parts, 1, #parts, #items + 1, items)
  end
  return items
end

---@param item any
---@return integer
local function dims_taken(item)
  if item == ELLIPSIS or item == NEW_DIM then return 0 end
  return core.is_tensor(item) and item.dtype == "bool" and item.ndim or 1
end

--- As in PyTorch, indices on the CPU serve a tensor on any device. So do values in Lua lists.
---@param x tenon.Tensor
---@param tensor tenon.Tensor
---@return tenon.Tensor
local function beside(x, tensor)
  local device = x.device
  if device == "cpu" or device == "meta" or tensor.device ~= "cpu" then return tensor end
  return aten.to.device(tensor, device)
end

--- Applies the items that give views. Gives the tensors among them too, by dim, as `aten::index` takes them.
---@param x tenon.Tensor
---@param items any[]
---@return tenon.Tensor view
---@return any[]? tensors
local function apply(x, items)
  local left, ellipses, has_positions = x.ndim, 0, false
  for _, item in ipairs(items) do
    left, ellipses = left - dims_taken(item), ellipses + (item == ELLIPSIS and 1 or 0)
    has_positions = has_positions or (core.is_tensor(item) and item.dtype ~= "bool")
  end
  if left < 0 then errors.raise("too many indices for a tensor of shape %s", errors.list(x.shape)) end
  if ellipses > 1 then errors.raise("an index may have only one ...") end
  local view, dim, tensors, listed = x, 0, nil, 0
  for _, item in ipairs(items) do
    -- Joining the other positions spares a view, which a recorded write would have to copy.
    if has_positions and math.type(item) then item = core.tensor(item, "int64") end
    if core.is_tensor(item) then item = beside(x, item) end
    if math.type(item) then
      view = aten.select(view, dim, item)
    elseif item == ELLIPSIS then
      dim = dim + left
    elseif item == NEW_DIM then
      view, dim = aten.unsqueeze(view, dim), dim + 1
    elseif type(item) == "table" then
      if item.start or item.stop or item.step ~= 1 then
        view = aten.slice(view, dim, item.start, item.stop, item.step)
      end
      dim = dim + 1
    else
      tensors = tensors or {}
      for _ = listed + 1, dim do
        tensors[#tensors + 1] = core.none
      end
      tensors[#tensors + 1], dim = item, dim + dims_taken(item)
      listed = dim
    end
  end
  return view, tensors
end

--- Whether all the items that pick, which are the integers and tensors, stand side by side.
---@param items any[]
---@return boolean
local function picks_in_one_run(items)
  local previous
  for i, item in ipairs(items) do
    if math.type(item) or core.is_tensor(item) then
      if previous and previous < i - 1 then return false end
      previous = i
    end
  end
  return true
end

--- NumPy puts the picked dims first if anything stands between two items that pick. `aten::index` sees neither a `...`
--- for no dims nor an integer that became a view, so where those decide, it is given an index into a new first dim.
---@param items any[]
---@param view tenon.Tensor
---@param tensors any[]
---@return tenon.Tensor view
---@return any[] tensors
local function place_picked_dims(items, view, tensors)
  if tensors[1] ~= core.none or picks_in_one_run(items) or not picks_in_one_run(tensors) then return view, tensors end
  return aten.unsqueeze(view, 0), { beside(view, core.tensor(0, "int64")), table.unpack(tensors) }
end

---@param x tenon.Tensor
---@param key any
---@return tenon.Tensor
function indexing.get(x, key)
  if math.type(key) == "integer" and x.ndim > 0 then return aten.select(x, 0, key) end
  local items = items_of(key)
  local view, tensors = apply(x, items)
  if tensors then return aten.index(place_picked_dims(items, view, tensors)) end
  return rawequal(view, x) and aten.alias(x) or view
end

---@param x tenon.Tensor
---@param key any
---@param value any
function indexing.set(x, key, value)
  local items = items_of(key)
  local view, tensors = apply(x, items)
  if type(value) == "table" then value = beside(x, constructors.tensor(value, { dtype = x.dtype })) end
  local has_dims = core.is_tensor(value) and value.ndim > 0
  if not tensors then
    while has_dims and value.ndim > view.ndim and #value == 1 do
      value = aten.select(value, 0, 0)
    end
    aten.copy_(view, value)
    return
  end
  if has_dims then
    view, tensors = place_picked_dims(items, view, tensors)
  end
  aten.index_put_(view, tensors, core.is_tensor(value) and value:to(x.dtype) or value)
end

return indexing
