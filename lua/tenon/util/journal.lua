-- While a library is loading, what would undo each change that it has made to the engine.
local core = require("tenon.core")

local journal = {}

---@type fun()[]? Nil unless one is loading.
journal.undo = nil

--- Call before making a change, so that one which is cut short is undone too.
---@param undo fun()
function journal.note(undo)
  if journal.undo then table.insert(journal.undo, undo) end
end

--- Changes a setting, which a load that fails changes back.
---@param settings table
---@param key any
---@param value any
function journal.set(settings, key, value)
  local before = rawget(settings, key)
  journal.note(function()
    rawset(settings, key, before)
    core.invalidate_compiled()
  end)
  rawset(settings, key, value)
end

return journal
