-- The steps by which a kernel reaches what it captures. While `tn.jit` records, it observes this module as it does a
-- script, so each step becomes a guard. A table that is passed on to other engine code from here is guarded whole.
local core = require("tenon.core")

local reads = {}

core.observe_module(true)

---@param from function
---@param index integer
---@return any
function reads.upvalue(from, index) return (core.upvalue(from, index)) end

---@param from table
---@param key any
---@return any
function reads.field(from, key) return from[key] end

---@param from table
---@return any
function reads.length(from) return #from end

---@param from any
---@return boolean
local function is_kernel(from)
  local metatable = getmetatable(from)
  return type(metatable) == "table" and rawget(metatable, "__name") == "tenon.Kernel"
end

---@param from any
---@return function?
function reads.plain(from) return is_kernel(from) and from.plain or nil end

--- A list as tensors, for indices that only the run knows. `numbers` has its floats, and its integers as floats.
--- Its first key, which is nearly always 1, is a string so that programs are specialised on it.
---@param list table
---@return table
function reads.list(list)
  local first, last, count, counts = math.maxinteger, math.mininteger, 0, {}
  for key, item in next, list do
    if math.type(key) == "integer" then
      local kind = math.type(item) or type(item)
      first, last, count, counts[kind] = math.min(first, key), math.max(last, key), count + 1, (counts[kind] or 0) + 1
    elseif math.type(key) then
      return {}
    end
  end
  if count == 0 then
    first, last = 1, 0
  end
  local has_one_kind = counts.boolean == count or (counts.integer or 0) + (counts.float or 0) == count
  if last - first + 1 ~= count or not has_one_kind or getmetatable(list) then return {} end
  local items, tensors = table.move(list, first, last, 1, {}), { first = tostring(first), last = last }
  if counts.boolean then tensors.booleans = core.tensor(items, "bool") end
  if counts.float or count == 0 then tensors.numbers = core.tensor(items, "float64") end
  if counts.integer then
    local flags, is_small = {}, true
    for i, item in ipairs(items) do
      flags[i] = math.type(item) == "integer"
      items[i] = flags[i] and item or 0
      is_small = is_small and items[i] >= -(1 << 31) and items[i] <= 1 << 31
    end
    tensors.integers, tensors.flags = core.tensor(items, "int64"), counts.float and core.tensor(flags, "bool")
    tensors.range = is_small and counts.float and "small" or nil
  end
  return tensors
end

return reads
