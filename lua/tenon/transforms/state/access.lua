-- Lua's rules for indexing, assigning and calling, followed step by step so that a footprint sees each read and write.
-- A function among the metamethods is not followed here, because it is observed when it runs.
local core = require("tenon.core")
local objects = require("tenon.transforms.state.objects")

local access = {}

-- Lua gives up on a longer chain of `__index` or `__newindex` tables.
local MAX_CHAIN = 2000

--- The metamethods that the standard library and the engine may look up in a table that they are given.
local LIBRARY_EVENTS = { "__index", "__newindex", "__len", "__call", "__pairs", "__tostring", "__eq", "__lt" }

--- Tensors and ops have no metatable here, since what their methods do is no part of a script's state.
---@param footprint tenon.Footprint
---@param value any
---@return table?
local function metatable_of(footprint, value)
  local metatable = core.raw_metatable(value)
  if type(value) == "table" then
    footprint:guard_once(value, "metatable", metatable)
  elseif core.is_tensor(value) or core.record_of(value) then
    return nil
  elseif metatable then
    footprint:root(metatable)
  end
  return metatable
end

---@param footprint tenon.Footprint
---@param value any
---@param event string
---@return any
function access.metamethod(footprint, value, event)
  local metatable = metatable_of(footprint, value)
  return metatable and footprint:read(metatable, event)
end

local metamethod = access.metamethod

--- Call before `value[key]`.
---@param footprint tenon.Footprint
---@param value any
---@param key any
function access.index(footprint, value, key)
  for _ = 1, MAX_CHAIN do
    if type(value) == "table" and footprint:read(value, key) ~= nil then return end
    value = metamethod(footprint, value, "__index")
    if value == nil or type(value) == "function" then return end
  end
end

--- Call before `target[key] = value`.
---@param footprint tenon.Footprint
---@param target any
---@param key any
---@param value any
function access.assign(footprint, target, key, value)
  for _ = 1, MAX_CHAIN do
    local handler = metamethod(footprint, target, "__newindex")
    if type(target) == "table" and (handler == nil or footprint:read(target, key) ~= nil) then
      return footprint:write(target, key, value)
    end
    if handler == nil or type(handler) == "function" then return end
    target = handler
  end
end

--- Call before a value is called.
---@param footprint tenon.Footprint
---@param callee any
function access.call(footprint, callee)
  for _ = 1, MAX_CHAIN do
    if type(callee) ~= "table" then return end
    callee = metamethod(footprint, callee, "__call")
  end
end

--- Call when the engine has called a table. Unless the function made it, the engine has kept it from earlier, as
--- `tn.grad(model)` does, and it is outside.
---@param footprint tenon.Footprint
---@param callee table
function access.adopt_callee(footprint, callee)
  if footprint.handed[callee] then return end
  if not footprint.slots[callee] then footprint:root(callee) end
  access.call(footprint, callee)
end

--- Reads all that code which is not observed could read of a table, but for what its values hold.
---@param footprint tenon.Footprint
---@param object table
---@return table[] sources The table, and those that its metamethods lead to.
function access.read_whole(footprint, object)
  local sources, is_listed = { object }, { [object] = true }
  for _, source in ipairs(sources) do
    footprint:read_contents(source)
    for _, event in ipairs(metatable_of(footprint, source) and LIBRARY_EVENTS or {}) do
      local handler = metamethod(footprint, source, event)
      if type(handler) == "table" and not is_listed[handler] then
        sources[#sources + 1], is_listed[handler] = handler, true
      end
    end
  end
  return sources
end

--- Reads everything that a table leads to, as the engine may. The engine's own objects count only by identity.
---@param footprint tenon.Footprint
---@param root table
function access.expose(footprint, root)
  local queue, is_queued = { root }, { [root] = true }
  for _, object in ipairs(queue) do
    core.check_stop()
    if objects.is_engines(object) then
      footprint:guard_once(object, "identity")
    elseif footprint.stores_tables or not footprint.exposed[object] then
      local known = footprint.slots[object] and footprint.exposed or footprint.handed
      known[object] = true
      for _, source in ipairs(access.read_whole(footprint, object)) do
        for _, value in next, source do
          if type(value) == "table" and not is_queued[value] then
            queue[#queue + 1], is_queued[value] = value, true
          end
        end
      end
    end
  end
end

return access
