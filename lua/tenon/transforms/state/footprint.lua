-- What one recording has read and changed of the Lua state outside it.
--
-- An object is outside if the function got it as an argument, or read it from something outside. Every other object
-- counts as made during the recording. Each first read of something outside becomes a guard, and the guard's value
-- takes the next slot, as src/bind/jit/cache_key.h describes.
--
-- A variable is a field of a table, or an upvalue of a function. The table or function is its holder.
local core = require("tenon.core")
local objects = require("tenon.transforms.state.objects")

local is_object, is_same, get = objects.is_object, objects.is_same, objects.get

---@class tenon.Guard
---@field kind "field"|"upvalue"|"metatable"|"length"|"contents"|"constant"|"identity"
---@field holder? integer A slot.
---@field key? integer The number of an upvalue or a constant, or else minus a slot.

---@class tenon.Holder What has been done to an outside table or function.
---@field object table|function
---@field slot integer
---@field guarded table<any, boolean> The keys, and the items of KINDS, that need no further guard.
---@field field_count integer
---@field written any[] The keys that instructions have written, in order.
---@field old table<any, any> What those held before, or NIL.
---@field unread table<any, boolean> Those that were written without having been read.
---@field copy? table Its contents when all of them were guarded. Any later change shows by comparison.
---@field is_assigned? boolean An instruction has written to it.
---@field since? integer The time from which it may have changed.

---@class tenon.Change
---@field holder table|function
---@field key any
---@field old any
---@field new any

---@class tenon.Footprint
---@field name string The transform's, for errors.
---@field clock fun(): integer Tells how far the recording has come.
---@field argument_count integer
---@field guards tenon.Guard[]
---@field constants any[]
---@field constant_numbers table<any, integer>
---@field slots table<any, integer> Of each outside object.
---@field roots table<any, boolean> The objects that have a constant's guard.
---@field holders table<any, tenon.Holder>
---@field holder_list tenon.Holder[]
---@field upvalues table<lightuserdata, { holder: function, index: integer }> The outside ones.
---@field functions table<function, boolean> Those that were made during the recording, or have been entered.
---@field exposed table<table, boolean> The outside tables that are guarded at every depth.
---@field handed table<table, boolean> The new tables that the engine has been given.
---@field protected_depth integer How many of the function's calls of `pcall` and `xpcall` are running.
---@field protects_ops? boolean It has used tensors inside one.
---@field has_caught? boolean One has caught an error of the engine's, which the plain function might not get.
---@field stores_tables? boolean An outside table may have gained a table, so `exposed` cannot be trusted.
---@field reads_layouts? boolean
---@field reads_threads? boolean
---@field refusal? string Why the recording is void, even if the function caught that error.
---@field needed_module? string The recording stopped so that this can be loaded first.
local Footprint = {}
Footprint.__index = Footprint

local NIL = {}
local KINDS = { metatable = {}, length = {}, identity = {} }

-- Past this many reads of one table, a single guard on all its contents is quicker.
local MAX_FIELD_GUARDS = 512

---@param name string
---@param arguments tenon.Packed
---@param clock fun(): integer
---@return tenon.Footprint
function Footprint.new(name, arguments, clock)
  local self = setmetatable({ name = name, argument_count = arguments.n, clock = clock }, Footprint)
  self.guards, self.constants, self.constant_numbers, self.slots, self.roots = {}, {}, {}, {}, {}
  self.holders, self.holder_list, self.upvalues, self.functions, self.exposed = {}, {}, {}, {}, {}
  self.handed, self.protected_depth = {}, 0
  for slot = arguments.n, 1, -1 do
    if is_object(arguments[slot]) then self.slots[arguments[slot]] = slot end
  end
  return self
end

---@param guard tenon.Guard
---@param value any
function Footprint:add_guard(guard, value)
  self.guards[#self.guards + 1] = guard
  if is_object(value) and not self.slots[value] then self.slots[value] = self.argument_count + #self.guards end
end

---@param value any
---@return integer
function Footprint:constant_number(value)
  if not self.constant_numbers[value] then
    self.constants[#self.constants + 1] = value
    self.constant_numbers[value] = #self.constants
  end
  return self.constant_numbers[value]
end

--- Counts an object as outside though no guarded read may lead to it, and gives its slot.
---@param object any
---@return integer
function Footprint:root(object)
  if not self.roots[object] then
    self.roots[object] = true
    self:add_guard({ kind = "constant", key = self:constant_number(object) }, object)
  end
  return self.slots[object]
end

--- Gives nil unless the object is outside.
---@param object any
---@return tenon.Holder?
function Footprint:holder(object)
  local holder, slot = self.holders[object], self.slots[object]
  if holder or not slot then return holder end
  holder = { object = object, slot = slot, guarded = {}, field_count = 0, written = {}, old = {}, unread = {} }
  self.holders[object], self.holder_list[#self.holder_list + 1] = holder, holder
  return holder
end

---@param holder tenon.Holder
---@param key any
function Footprint:guard_variable(holder, key)
  holder.guarded[key] = true
  local value = get(holder.object, key)
  if type(holder.object) == "function" then
    self:add_guard({ kind = "upvalue", holder = holder.slot, key = key }, value)
  elseif not is_object(key) then
    self:add_guard({ kind = "field", holder = holder.slot, key = self:constant_number(key) }, value)
  elseif self.slots[key] or value ~= nil then -- a key that was made just now is in no outside table
    self:add_guard({ kind = "field", holder = holder.slot, key = -(self.slots[key] or self:root(key)) }, value)
  end
end

---@param key any
---@return boolean
local function is_valid(key) return key ~= nil and rawequal(key, key) end

--- Reads a variable, with no metamethod.
---@param object table|function
---@param key any
---@return any
function Footprint:read(object, key)
  local holder = is_valid(key) and self:holder(object)
  if holder and not (holder.copy or holder.guarded[key]) then
    self:guard_variable(holder, key)
    holder.field_count = holder.field_count + 1
    if holder.field_count > MAX_FIELD_GUARDS then self:read_contents(object) end
  end
  return get(object, key)
end

--- Call before a variable is written.
---@param object table|function
---@param key any
---@param value any
function Footprint:write(object, key, value)
  local holder = is_valid(key) and self:holder(object)
  if not holder then return end
  self.stores_tables = self.stores_tables or type(value) == "table"
  holder.since, holder.is_assigned = holder.since or self.clock(), true
  if holder.copy or holder.old[key] ~= nil then return end
  local old = get(object, key)
  holder.written[#holder.written + 1], holder.old[key] = key, old == nil and NIL or old
  holder.unread[key], holder.guarded[key] = not holder.guarded[key], true
end

---@param object table
---@param kind "metatable"|"length"|"identity"
---@param value any
function Footprint:guard_once(object, kind, value)
  local holder = self:holder(object)
  if not holder or holder.guarded[KINDS[kind]] then return end
  holder.guarded[KINDS[kind]] = true
  self:add_guard({ kind = kind, holder = holder.slot }, value)
end

--- Reads every key and value of a table. Code that is not observed may then also change it.
---@param object any
function Footprint:read_contents(object)
  local holder = self:holder(object)
  if not holder or holder.copy then return end
  self:add_guard({ kind = "contents", holder = holder.slot })
  local copy = {}
  for key, value in next, object do
    copy[key] = value
    local is_new_key = rawequal(holder.old[key], NIL)
    if is_object(key) and not is_new_key then self:root(key) end
    if is_object(value) and not holder.guarded[key] then self:guard_variable(holder, key) end
  end
  holder.copy, holder.since = copy, holder.since or self.clock()
end

--- Reads a table's length, with no metamethod.
---@param object table
function Footprint:read_length(object)
  self:guard_once(object, "length")
  local holder = self.holders[object]
  if holder and holder.is_assigned then self:read_contents(object) end -- the write may have filled a hole
end

--- Call as a Lua function starts. One that is neither outside nor new came from the engine, as an op's body does.
---@param f function
function Footprint:enter(f)
  if self.functions[f] then return end
  self.functions[f] = true
  for index = 1, core.upvalue_count(f) do
    if not self.slots[f] then self:root(f) end
    local id = core.upvalue_id(f, index)
    self.upvalues[id] = self.upvalues[id] or { holder = f, index = index }
  end
end

--- Reads an upvalue of a function that has been entered.
---@param f function
---@param index integer
---@return any
function Footprint:read_upvalue(f, index)
  local variable = self.upvalues[core.upvalue_id(f, index)]
  if variable then self:read(variable.holder, variable.index) end
  return (core.upvalue(f, index))
end

---@param f function
---@param index integer
---@param value any
function Footprint:write_upvalue(f, index, value)
  local variable = self.upvalues[core.upvalue_id(f, index)]
  if variable then self:write(variable.holder, variable.index, value) end
end

---@param holder tenon.Holder
---@param changes tenon.Change[]
local function add_changes(holder, changes)
  local object, copy = holder.object, holder.copy
  local function compare(key, old)
    local new = get(object, key)
    if holder.unread[key] or not is_same(old, new) then
      changes[#changes + 1] = { holder = object, key = key, old = old, new = new }
    end
  end
  for _, key in ipairs(holder.written) do
    local old = holder.old[key]
    if rawequal(old, NIL) then old = nil end
    compare(key, old)
  end
  if not copy then return end
  for key, old in next, copy do
    if holder.old[key] == nil then compare(key, old) end
  end
  for key in next, object do
    if holder.old[key] == nil and copy[key] == nil then compare(key, nil) end
  end
end

--- The variables that differ now from the start, or were written without having been read.
---@return tenon.Change[] changes
---@return number since The time of the first write, even of one that was undone.
function Footprint:changes()
  local changes, since = {}, math.huge
  for _, holder in ipairs(self.holder_list) do
    local count = #changes
    if holder.since then add_changes(holder, changes) end
    if #changes > count or holder.is_assigned then since = math.min(since, holder.since) end
  end
  return changes, since
end

--- Gives each variable its first value again.
function Footprint:undo()
  for _, change in ipairs((self:changes())) do
    objects.set(change.holder, change.key, change.old)
  end
end

return Footprint
