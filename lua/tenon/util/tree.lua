-- Tensors nested in tables: taking them out in order, and putting others in their place.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

---@class tenon.Structure A table with `keys` and `children`, a `constant`, or LEAF.
---@field keys? any[]
---@field children? tenon.Structure[]
---@field metatable? table
---@field constant? any
---@field has_leaves? boolean

---@class tenon.Packed A list that may have holes.
---@field n integer
---@field [integer] any

local tree = {}

local LEAF = { has_leaves = true }
local MAX_DEPTH, MAX_ITEMS = 64, 1 << 20

---@param value any
---@param leaves table
---@param depth integer
---@return tenon.Structure
local function take_apart(value, leaves, depth)
  if core.is_tensor(value) then
    leaves[#leaves + 1] = value
    return LEAF
  end
  if type(value) ~= "table" then return { constant = value } end
  if depth > MAX_DEPTH then
    errors.raise("the tables are nested more than %d deep, or contain themselves", MAX_DEPTH)
  end
  local metatable, before = getmetatable(value), #leaves
  local structure = { keys = {}, children = {}, metatable = type(metatable) == "table" and metatable or nil }
  for key, item in next, value do
    leaves.visited = leaves.visited + 1
    if leaves.visited > MAX_ITEMS then errors.raise("the tables hold more than %d items", MAX_ITEMS) end
    structure.keys[#structure.keys + 1] = key
    structure.children[#structure.keys] = take_apart(item, leaves, depth + 1)
  end
  structure.has_leaves = #leaves > before
  -- An object that holds no tensors keeps its identity.
  if metatable and not structure.has_leaves then return { constant = value } end
  return structure
end

--- Tables are walked in the order of `next`, as the cache key of a compiled function is.
---@param value any
---@return tenon.Tensor[] leaves
---@return tenon.Structure
function tree.flatten(value)
  local leaves = { visited = 0 }
  local structure = take_apart(value, leaves, 0)
  leaves.visited = nil
  return leaves, structure
end

---@param structure tenon.Structure
---@param leaves any[]
---@param tensors_only boolean? Leaves out everything that is not a tensor or on the way to one.
---@return any
function tree.unflatten(structure, leaves, tensors_only)
  local taken = 0
  local function build(part)
    if part == LEAF then
      taken = taken + 1
      return leaves[taken]
    end
    if not part.keys then
      if tensors_only then return nil end
      return part.constant
    end
    local built = {}
    for i, key in ipairs(part.keys) do
      built[key] = build(part.children[i])
    end
    return setmetatable(built, part.metatable)
  end
  return build(structure)
end

--- For a structure made from `table.pack`.
---@param structure tenon.Structure
---@param leaves any[]
---@return any ...
function tree.unpack(structure, leaves)
  local packed = tree.unflatten(structure, leaves)
  return table.unpack(packed, 1, packed.n)
end

--- Gives what `value` holds at each of the structure's leaves. Something other than a table stands for all the leaves
--- under it.
---@param structure tenon.Structure
---@param value any
---@param what string? Names `value` in the error that it gets for having a tensor where the structure has none.
---@return any[] With holes where it holds nothing.
function tree.align(structure, value, what)
  local items, count = {}, 0
  local function visit(part, item, path)
    if part == LEAF then
      count = count + 1
      items[count] = item
      return
    end
    if what and core.is_tensor(item) then errors.raise("%s%s is a tensor, but none belongs there", what, path) end
    local known = {}
    for i, key in ipairs(part.keys or {}) do
      local inner = item
      if type(item) == "table" then inner = item[key] end
      known[key] = true
      visit(part.children[i], inner, ("%s[%s]"):format(path, key))
    end
    for key, extra in next, type(item) == "table" and item or {} do
      if not known[key] and core.is_tensor(extra) then visit({}, extra, ("%s[%s]"):format(path, key)) end
    end
  end
  visit(structure, value, "")
  return items
end

--- Returns the tensors of `value` in the structure's order. They must have the shapes and dtypes of `templates`.
---@param structure tenon.Structure
---@param templates tenon.Tensor[]
---@param value any
---@param what string
---@return tenon.Tensor[]
function tree.align_like(structure, templates, value, what)
  local items = tree.align(structure, value, what)
  for i, template in ipairs(templates) do
    local item = items[i]
    if
      not core.is_tensor(item)
      or item.dtype ~= template.dtype
      or errors.list(item.shape) ~= errors.list(template.shape)
    then
      errors.raise("%s has %s where %s belongs", what, core.describe(item), core.describe(template))
    end
  end
  return items
end

--- Raises if, where the structure has something other than a tensor, `value` has something else.
---@param structure tenon.Structure
---@param value any
---@param what string Names the two.
function tree.check_constants(structure, value, what)
  if structure.keys and type(value) == "table" then
    for i, key in ipairs(structure.keys) do
      tree.check_constants(structure.children[i], value[key], what)
    end
  elseif not structure.has_leaves and not structure.keys and structure.constant ~= value then
    errors.raise(
      "%s give %s and %s, but only tensors can differ",
      what,
      core.describe(structure.constant),
      core.describe(value)
    )
  end
end

--- Applies `f` to a tensor, or to each in a list of tensors and Nones, which is what an op's argument or result may be.
--- `f` also gets the matching item of `other`.
---@param value any
---@param f fun(tensor: any, other: any): any
---@param other any
---@return any
function tree.each(value, f, other)
  if value == nil or value == core.none then return nil end
  if type(value) ~= "table" or getmetatable(value) then return f(value, other) end
  local mapped = {}
  for i, item in ipairs(value) do
    if item == core.none then
      mapped[i] = item
    else
      mapped[i] = f(item, other and other[i])
    end
  end
  return mapped
end

--- Copies an op's arguments or results, with `tree.each` applied to those that `parameters` calls tensors.
---@param parameters tenon.Parameter[]
---@param values any[]
---@param f fun(tensor: any, other: any): any
---@param others any[]?
---@return tenon.Packed
function tree.map_tensors(parameters, values, f, others)
  local mapped = { n = #parameters }
  for i, parameter in ipairs(parameters) do
    if parameter.kind == "tensor" then
      mapped[i] = tree.each(values[i], f, others and others[i])
    elseif parameter.list and values[i] then
      mapped[i] = table.move(values[i], 1, #values[i], 1, {})
    else
      mapped[i] = values[i]
    end
  end
  return mapped
end

--- Gives, for each tensor parameter, what `f` gives for its tensor, or a list of that. Entries with nothing are nil.
---@param parameters tenon.Parameter[]
---@param values any[]
---@param f fun(tensor: any, other: any): any
---@param others any[]?
---@return table<integer, any>
function tree.select_tensors(parameters, values, f, others)
  local selected = {}
  for i, parameter in ipairs(parameters) do
    local value, other = values[i], others and others[i]
    if parameter.kind == "tensor" and value ~= nil and parameter.list then
      local list = {}
      for k, item in ipairs(value) do
        list[k] = item ~= core.none and f(item, other and other[k]) or nil
      end
      selected[i] = next(list) and list or nil
    elseif parameter.kind == "tensor" and value ~= nil then
      selected[i] = f(value, other) or nil
    end
  end
  return selected
end

---@generic T, U
---@param list T[]
---@param f fun(item: T, i: integer): U
---@return U[]
function tree.map(list, f)
  local mapped = {}
  for i, item in ipairs(list) do
    mapped[i] = f(item, i)
  end
  return mapped
end

--- Concatenates lists.
---@generic T
---@param ... T[]
---@return T[]
function tree.join(...)
  local joined = {}
  for _, list in ipairs({ ... }) do
    table.move(list, 1, #list, #joined + 1, joined)
  end
  return joined
end

--- Cuts a list into pieces of the given lengths, and a last piece with the rest.
---@generic T
---@param list T[]
---@param total integer Its length, since it may have holes.
---@param ... integer
---@return T[] ...
function tree.cut(list, total, ...)
  local pieces, taken = {}, 0
  for i, length in ipairs({ ... }) do
    pieces[i], taken = table.move(list, taken + 1, taken + length, 1, {}), taken + length
  end
  pieces[#pieces + 1] = table.move(list, taken + 1, total, 1, {})
  return table.unpack(pieces)
end

return tree
