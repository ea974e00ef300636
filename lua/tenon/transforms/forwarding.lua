-- The base class of the interpreters that have no tracers. Each method hands its work to the parent, or does it eagerly.
local core = require("tenon.core")
local stack = require("tenon.dispatch.stack")

---@class tenon.ForwardingInterpreter: tenon.Interpreter
local Forwarding = {}

--- Returns the class of such an interpreter.
---@return table
function Forwarding.subclass()
  local class = { __close = stack.resume }
  class.__index = class
  return setmetatable(class, { __index = Forwarding })
end

function Forwarding:assign(target, source)
  local _ <close> = stack.descend(self)
  core.assign(target, source)
end

function Forwarding:write(target, result)
  local _ <close> = stack.descend(self)
  if self.parent then return self.parent:write(target, result) end
  core.assign(target, result)
end

function Forwarding:replace(target, result)
  local _ <close> = stack.descend(self)
  if self.parent then return self.parent:replace(target, result) end
  core.rebind(target, result)
end

function Forwarding:read(tensor, reader)
  local _ <close> = stack.descend(self)
  return self.parent and self.parent:read(tensor, reader) or tensor
end

function Forwarding:literal(tensor)
  local _ <close> = stack.descend(self)
  return self.parent and self.parent:literal(tensor) or tensor
end

function Forwarding:tag(tensor, labels)
  local _ <close> = stack.descend(self)
  if self.parent then self.parent:tag(tensor, labels) end
end

return Forwarding
