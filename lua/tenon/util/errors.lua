-- Errors and warnings that point at the user's line and name the op called there.
local core = require("tenon.core")

local errors = {}

---@param format string
---@param ... any
function errors.raise(format, ...) core.raise(format:format(...)) end

--- Raises unless `condition` holds. A list among the values is shown as `[2, 3]`.
---@generic T
---@param condition T?
---@param format string
---@param ... any
---@return T
function errors.check(condition, format, ...)
  if condition then return condition end
  local values = table.pack(...)
  for i = 1, values.n do
    if type(values[i]) == "table" and not getmetatable(values[i]) then values[i] = errors.list(values[i]) end
    if core.is_tensor(values[i]) then values[i] = core.hooks.format(values[i]) end
  end
  local message = format == nil and "a check failed" or tostring(format)
  if values.n == 0 then return core.raise(message, true) end
  local is_formatted, text = pcall(string.format, message, table.unpack(values, 1, values.n))
  return core.raise(is_formatted and text or message .. " " .. errors.list(values), true)
end

---@param format string
---@param ... any
function errors.warn(format, ...) warn(core.place(), format:format(...)) end

---@param items any[]
---@return string
function errors.list(items)
  local texts = {}
  for i, item in ipairs(items) do
    texts[i] = tostring(item)
  end
  return "[" .. table.concat(texts, ", ") .. "]"
end

---@param a string
---@param b string
---@return integer
local function edit_distance(a, b)
  local two_back, previous = {}, {}
  for j = 0, #b do
    previous[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      local substitution = previous[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
      row[j] = math.min(previous[j] + 1, row[j - 1] + 1, substitution)
      local swapped = i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j)
      if swapped then row[j] = math.min(row[j], two_back[j - 2] + 1) end
    end
    two_back, previous = previous, row
  end
  return previous[#b]
end

--- Among names that are equally near, one that starts `name` is the likeliest, and the rest go by the alphabet.
---@param name string
---@param candidate string
---@return string
local function rank(name, candidate) return (name:sub(1, #candidate) == candidate and "0" or "1") .. candidate end

--- Gives "; did you mean 'x'?" for the key of `known` that is nearest to `name`, or "" if none is near.
---@param name any
---@param known table<string, any>
---@return string
function errors.suggestion(name, known)
  if type(name) ~= "string" then return "" end
  local best, least = nil, math.min((#name + 3) // 4, 5)
  for candidate in pairs(known) do
    if math.abs(#candidate - #name) <= least then
      local distance = edit_distance(name:lower(), candidate:lower())
      if distance < least or (distance == least and (not best or rank(name, candidate) < rank(name, best))) then
        best, least = candidate, distance
      end
    end
  end
  return best and ("; did you mean '%s'?"):format(best) or ""
end

--- Makes an unknown name in a module of functions an error, which suggests the nearest name or else lists them all.
---@generic T: table
---@param module T
---@param owner string
---@return T
function errors.strict(module, owner)
  return setmetatable(module, {
    __index = function(_, name)
      local names, suggestion = {}, errors.suggestion(name, module)
      for known in pairs(module) do
        names[#names + 1] = known
      end
      table.sort(names)
      local help = suggestion ~= "" and suggestion or "; there are " .. table.concat(names, ", ")
      errors.raise("there is no function %s.%s%s", owner, tostring(name), help)
    end,
  })
end

--- Gives a table of options, or an empty one for nil. `allowed` maps each key to the Lua types that it may have, such
--- as "string|table".
---@param options table?
---@param allowed table<string, string>
---@param owner string
---@return table
function errors.options(options, allowed, owner)
  if options == nil then return {} end
  if type(options) ~= "table" then
    errors.raise("%s: the options must be a table, not %s", owner, core.describe(options))
  end
  for key, value in pairs(options) do
    local types = allowed[key]
    if not types then errors.raise("%s: unknown option '%s'%s", owner, key, errors.suggestion(key, allowed)) end
    if not (types:find(type(value), 1, true) or (types:find("function") and errors.is_callable(value))) then
      errors.raise(
        "%s: the option '%s' must be a %s, not %s",
        owner,
        key,
        types:gsub("|", " or "),
        core.describe(value)
      )
    end
  end
  return options
end

--- For a function that has no options: raises if it was given further arguments, which it would ignore.
---@param owner string
---@param ... any
function errors.check_no_options(owner, ...)
  for i = 1, select("#", ...) do
    local extra = select(i, ...)
    if type(extra) == "table" and type(next(extra)) == "string" then errors.options(extra, {}, owner) end
    if extra ~= nil then errors.raise("%s takes no further arguments, but got %s", owner, core.describe(extra)) end
  end
end

---@param value any
---@return boolean
function errors.is_callable(value)
  if type(value) == "function" or core.record_of(value) then return true end
  local metatable = getmetatable(value)
  return metatable == "tenon.Compiled" or (type(metatable) == "table" and rawget(metatable, "__call") ~= nil)
end

---@param value any
---@param owner string
function errors.check_callable(value, owner)
  if not errors.is_callable(value) then errors.raise("%s needs a function, not %s", owner, core.describe(value)) end
end

return errors
