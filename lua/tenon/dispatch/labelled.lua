-- `tn.with_metadata`. Its wrappers read and write a script's object, so a recording observes them as it does scripts.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local metadata = require("tenon.dispatch.metadata")

core.observe_module()

---@param labels tenon.Labels
---@param f function
---@param ... any
---@return any ...
local function call_labelled(labels, f, ...)
  local _ <close> = metadata.scope(labels)
  return f(...)
end

--- Wraps a function, an op or an object. Its fields show through, and calls to it and to its methods are labelled.
---@param given table<string, string|number|boolean>
---@param wrapped any
---@return any
local function with_metadata(given, wrapped)
  local labels = metadata.normalise(given)
  if type(wrapped) ~= "table" then errors.check_callable(wrapped, "with_metadata") end
  if type(wrapped) == "function" then
    return function(...) return call_labelled(labels, wrapped, ...) end
  end
  local methods = setmetatable({}, { __mode = "k" })
  return setmetatable({}, {
    __call = function(_, ...) return call_labelled(labels, wrapped, ...) end,
    __newindex = function(_, key, value) wrapped[key] = value end,
    __len = function() return #wrapped end,
    __pairs = function() return pairs(wrapped) end,
    __tostring = function() return tostring(wrapped) end,
    __index = function(proxy, key)
      local field = wrapped[key]
      if type(field) ~= "function" then return errors.is_callable(field) and with_metadata(labels, field) or field end
      methods[field] = methods[field]
        or function(...)
          if rawequal((...), proxy) then return call_labelled(labels, field, wrapped, select(2, ...)) end
          return call_labelled(labels, field, ...)
        end
      return methods[field]
    end,
  })
end

return with_metadata
