-- While a library is loading, what would undo each change that it has made to the engine.
local core = require("tenon.core")

local journal = {}

---@type fun()[]? Nil unless one is loading.
journal.undo = nil

--- Changes a setting, which a load that fails changes back.
---@param settings table
---@param key any
---@param value any
function journal.set(settings, key, value)
  local undo, before = journal.undo, rawget(settings, key)
  if undo then undo[#undo + 1] = function()
    rawset(settings, key, before)
    core.invalidate_compiled()
  end end
  rawset(settings, key, value)
end

return journal
