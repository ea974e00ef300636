-- Gives the engine's private `require`, for the specs of modules that have no public face.
local tn = require("tenon")

for i = 1, math.huge do
  local name, value = debug.getupvalue(tn.check, i)
  if name == "_ENV" then return value.require end
end
