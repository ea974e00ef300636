-- `tn.tree`: tensors nested in tables, each named by the keys that lead to it, as in "heads.1.bias".
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local tree = require("tenon.util.tree")

local named_tree = {}

---@param prefix string?
---@param key any
---@return string
local function name_of(prefix, key) return prefix and prefix .. "." .. tostring(key) or tostring(key) end

---@param a any
---@param b any
---@return boolean
local function comes_first(a, b)
  if type(a) ~= type(b) then return type(a) < type(b) end
  if type(a) == "number" then return a < b end
  return tostring(a) < tostring(b)
end

--- Lua's own order changes from run to run, and with it would the random numbers that each tensor gets.
---@param node table
---@return any[]
local function sorted_keys(node)
  local keys = {}
  for key in pairs(node) do
    keys[#keys + 1] = key
  end
  table.sort(keys, comes_first)
  return keys
end

---@param value any
---@return boolean
local function holds_tensors(value) return tree.flatten(value)[1] ~= nil end

---@param position integer
---@param name string?
---@param format string
---@param ... any
local function refuse_tree(position, name, format, ...)
  errors.raise(
    "tn.tree.map: tree %d %s %s",
    position,
    format:format(...),
    name and "at '" .. name .. "'" or "at its top"
  )
end

---@param f function
---@param nodes tenon.Packed What each tree has at one place.
---@param name string?
---@return any
local function map(f, nodes, name)
  local first = nodes[1]
  local is_tensor = core.is_tensor(first)
  local is_branch = type(first) == "table" and holds_tensors(first)
  for position = 2, nodes.n do
    local other = nodes[position]
    if other == nil and is_tensor then refuse_tree(position, name, "has nothing") end
    if is_branch and other ~= nil and type(other) ~= "table" then
      refuse_tree(position, name, "has %s, where tree 1 has a table,", core.describe(other))
    end
    if not (is_tensor or is_branch) and holds_tensors(other) then
      refuse_tree(1, name, "has no tensor, though tree %d has,", position)
    end
  end
  if is_tensor then return (f(table.unpack(nodes, 1, nodes.n))) end
  if not is_branch and (type(first) ~= "table" or getmetatable(first)) then return first end

  local keys, mapped = {}, {}
  for position = 1, nodes.n do
    for key in pairs(type(nodes[position]) == "table" and nodes[position] or {}) do
      keys[key] = true
    end
  end
  for _, key in ipairs(sorted_keys(keys)) do
    local children = { n = nodes.n }
    for position = 1, nodes.n do
      if type(nodes[position]) == "table" then children[position] = rawget(nodes[position], key) end
    end
    mapped[key] = map(f, children, name_of(name, key))
  end
  local metatable = getmetatable(first)
  return type(metatable) == "table" and setmetatable(mapped, metatable) or mapped
end

--- Gives a tree like the first, with `f` applied to each tensor and to what the other trees have in its place.
---@param f fun(tensor: tenon.Tensor, ...: any): any
---@param ... any The trees.
---@return any
function named_tree.map(f, ...)
  errors.check_callable(f, "tn.tree.map")
  if select("#", ...) == 0 then errors.raise("tn.tree.map needs a function and then a tree") end
  return map(f, table.pack(...))
end

--- Gives a table's tensors by name.
---@param root table
---@param fail fun(format: string, ...: any) Raises.
---@param on_other? fun(name: string, value: any) Takes each value that is neither a tensor nor a table.
---@return table<string, tenon.Tensor>
function named_tree.by_name(root, fail, on_other)
  local flat = {}
  local function visit(node, prefix)
    for key, value in pairs(node) do
      local is_name = math.type(key) == "integer" or (type(key) == "string" and utf8.len(key))
      if not is_name and holds_tensors(value) then fail("%s cannot name a tensor", core.describe(key)) end
      local name = name_of(prefix, key)
      if type(value) == "table" then
        visit(value, name)
      elseif core.is_tensor(value) then
        if flat[name] then fail("two tensors would have the name '%s'", name) end
        flat[name] = value
      elseif on_other then
        on_other(name, value)
      end
    end
  end
  tree.flatten(root) -- refuses tables that contain themselves
  visit(root, nil)
  return flat
end

---@param root table
---@return table<string, tenon.Tensor>
function named_tree.flatten(root, ...)
  errors.check_no_options("tn.tree.flatten", ...)
  if type(root) ~= "table" then errors.raise("tn.tree.flatten needs a table, not %s", core.describe(root)) end
  return named_tree.by_name(root, function(format, ...) errors.raise("tn.tree.flatten: " .. format, ...) end)
end

---@param part string
---@return string|integer
local function key_for(part)
  local number = part:find("^%-?%d+$") and math.tointeger(tonumber(part))
  return number and tostring(number) == part and number or part
end

--- The parts of a name that are integers become integer keys.
---@param flat table<string, any>
---@return table
function named_tree.unflatten(flat)
  if type(flat) ~= "table" then errors.raise("tn.tree.unflatten needs a table, not %s", core.describe(flat)) end
  local root, is_branch = {}, {}
  -- In this order, a name comes before those that it begins.
  for _, name in ipairs(sorted_keys(flat)) do
    if type(name) ~= "string" then errors.raise("tn.tree.unflatten needs names, not %s", core.describe(name)) end
    local node, key = root, nil
    for part in (name .. "."):gmatch("([^.]*)%.") do
      if key and node[key] == nil then
        node[key] = {}
        is_branch[node[key]] = true
      end
      if key and not is_branch[node[key]] then
        errors.raise("tn.tree.unflatten: '%s' lies inside '%s', which names a value of its own", name, key)
      end
      node, key = key and node[key] or node, key_for(part)
    end
    node[key] = flat[name]
  end
  return root
end

--- What scripts see.
named_tree.public = { map = named_tree.map, flatten = named_tree.flatten, unflatten = named_tree.unflatten }

return named_tree
