-- Makes the `__call` of an engine object whose fields scripts may change. A recording observes this module as it does a
-- script, so it guards those fields even where a transform or an op has kept the object, and calls it for the script.
local core = require("tenon.core")

core.observe_module()

---@param call function
---@return function
return function(call)
  return function(object, ...) return call(object, ...) end
end
