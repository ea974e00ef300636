-- The entries of one compiled function. The binding looks them up, and this decides which of them to keep.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

---@class tenon.GuardList A list of guards, which any number of entries may share.
---@field compiled userdata What the binding runs.

---@class tenon.CacheItem
---@field hash integer
---@field argument_hash integer
---@field guards tenon.GuardList
---@field shapes string Of the call's tensors.
---@field cost integer
---@field anchors any[] What its guards hold only weakly, but its graph needs.
---@field position? integer In the cache's `items`.

---@class tenon.Cache
---@field candidates table<integer, userdata[]> For the binding: the guards to try, by the hash of the arguments.
---@field entries table<integer, userdata> For the binding, by the hash of the whole key.
---@field items tenon.CacheItem[]
---@field by_hash table<integer, tenon.CacheItem>
---@field by_shapes table<string, tenon.CacheItem[]> From the oldest on.
---@field uses table<string, integer> How many items need each candidate.
---@field guard_lists table<string, tenon.GuardList> By their text.
---@field cost integer
---@field registry_version integer
---@field plain_calls integer
---@field random integer
---@field is_quiet boolean It is not to warn.
local Cache = {}
Cache.__index = Cache

-- An entry costs its graph's nodes and ENTRY_COST more. The cache may always hold MIN_ENTRIES, whatever they cost.
local ENTRY_COST, MAX_COST, MIN_ENTRIES = 16, 1 << 16, 64

-- Entries for the same shapes differ in Lua values, and many of those mean that a value keeps changing.
local WARN_FOR_ONE_SHAPE, MAX_FOR_ONE_SHAPE = 8, 64

local RECOMPILING = "this function keeps recompiling: "

---@param is_quiet boolean
---@return tenon.Cache
function Cache.new(is_quiet)
  local self = { candidates = {}, entries = {}, items = {}, by_hash = {}, by_shapes = {}, uses = {} }
  self.guard_lists = setmetatable({}, { __mode = "v" })
  self.cost, self.registry_version, self.plain_calls, self.random, self.is_quiet = 0, 0, 0, 1, is_quiet
  return setmetatable(self --[[@as tenon.Cache]], Cache)
end

---@param message string
function Cache:warn(message)
  if self.is_quiet then return end
  self.is_quiet = true
  errors.warn("%s", message)
end

--- Gives the guards of a recording, shared with any entry that has the same.
---@param footprint tenon.Footprint
---@param settings table For `core.new_guards`.
---@return tenon.GuardList
function Cache:guards_for(footprint, settings)
  local parts = {
    ("%d %s %s %s"):format(
      settings.argument_count,
      settings.with_overlaps,
      settings.with_layouts,
      settings.with_threads
    ),
  }
  for _, guard in ipairs(footprint.guards) do
    parts[#parts + 1] = ("%s %d %d"):format(guard.kind, guard.holder or 0, guard.key or 0)
  end
  local constants = setmetatable({}, { __mode = "v" })
  for i, constant in ipairs(footprint.constants) do
    local is_literal = type(constant) == "string" or type(constant) == "number"
    constants[i], parts[#parts + 1] = constant, is_literal and ("%q"):format(constant) or "#" .. core.identity(constant)
  end
  local text = table.concat(parts, "\n")
  local list = self.guard_lists[text] or { compiled = core.new_guards(footprint.guards, constants, settings) }
  self.guard_lists[text] = list
  return list
end

---@generic T
---@param list T[]
---@param item T
---@return T[]? list Nil if it is empty now.
local function without(list, item)
  for i, other in ipairs(list) do
    if rawequal(other, item) then table.remove(list, i) end
  end
  return list[1] and list or nil
end

---@param item tenon.CacheItem
---@return string
local function candidate_name(item) return ("%d %p"):format(item.argument_hash, item.guards) end

---@param item tenon.CacheItem
function Cache:remove(item)
  local items, name = self.items, candidate_name(item)
  items[item.position], items[#items].position = items[#items], item.position
  items[#items], self.cost = nil, self.cost - item.cost
  self.entries[item.hash], self.by_hash[item.hash] = nil, nil
  self.by_shapes[item.shapes] = without(self.by_shapes[item.shapes], item)
  self.uses[name] = self.uses[name] > 1 and self.uses[name] - 1 or nil
  if self.uses[name] then return end
  self.candidates[item.argument_hash] = without(self.candidates[item.argument_hash], item.guards.compiled)
end

--- A function that goes round more shapes than fit would never hit if the oldest entry left, so a random one does.
function Cache:make_room(cost)
  while self.cost + cost > MAX_COST and #self.items >= MIN_ENTRIES do
    self.random = self.random * 6364136223846793005 + 1442695040888963407
    self:remove(self.items[(self.random >> 33) % #self.items + 1])
    self:warn(
      (RECOMPILING .. "it has met more shapes than the %d that it keeps; pad the inputs to fewer sizes"):format(
        #self.items + 1
      )
    )
  end
end

--- No entry from before an op was redefined can match again.
function Cache:drop_stale()
  if self.registry_version == core.registry_version() then return end
  while self.items[1] do
    self:remove(self.items[#self.items])
  end
  self.registry_version = core.registry_version()
end

---@param item tenon.CacheItem
---@param entry userdata
function Cache:insert(item, entry)
  local name = candidate_name(item)
  local candidates, similar = self.candidates[item.argument_hash] or {}, self.by_shapes[item.shapes] or {}
  if not self.uses[name] then table.insert(candidates, 1, item.guards.compiled) end
  item.position, similar[#similar + 1] = #self.items + 1, item
  self.items[item.position], self.by_hash[item.hash], self.by_shapes[item.shapes] = item, item, similar
  self.uses[name], self.cost = (self.uses[name] or 0) + 1, self.cost + item.cost
  self.candidates[item.argument_hash], self.entries[item.hash] = candidates, entry
end

--- The binding trusts these tables, so a limit must not strike while they are half changed.
---@type fun(self: tenon.Cache, item: tenon.CacheItem, entry: userdata)
Cache.add = core.uninterruptible(function(self, item, entry)
  item.cost = item.cost + ENTRY_COST
  self:drop_stale()
  if self.by_hash[item.hash] then self:remove(self.by_hash[item.hash]) end
  local similar = self.by_shapes[item.shapes] or {}
  if #similar + 1 >= WARN_FOR_ONE_SHAPE then
    self:warn(
      RECOMPILING
        .. "it is compiled again for each new number or function among its arguments and the variables that it reads, "
        .. "so numbers that keep changing belong in 0-d tensors"
    )
  end
  if #similar == MAX_FOR_ONE_SHAPE then self:remove(similar[1]) end
  self:make_room(item.cost)
  self:insert(item, entry)
end)

--- A few plain calls are usual, as when the function fills a cache.
---@param reason string
function Cache:count_plain_call(reason)
  self.plain_calls = self.plain_calls + 1
  if self.plain_calls >= WARN_FOR_ONE_SHAPE then self:warn("this function runs without being compiled: " .. reason) end
end

return Cache
