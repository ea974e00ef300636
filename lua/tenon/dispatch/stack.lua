-- The stack of interpreters. While a transform runs, the binding hands each op of its coroutine to the top one, which
-- does its own part and runs the rest under its parent. Under the last parent, ops run eagerly.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

---@class tenon.Interpreter
---@field parent tenon.Interpreter?
---@field call fun(self, op: tenon.Overload, arguments: any[]): ...
---@field write fun(self, target: tenon.Tensor, result: tenon.Tensor) `result` is fresh, and has the target's shape.
---@field assign fun(self, target: tenon.Tensor, source: tenon.Tensor)
---@field replace fun(self, target: tenon.Tensor, result: tenon.Tensor)
---@field read fun(self, tensor: tenon.Tensor, reader: string): tenon.Tensor
---@field literal fun(self, tensor: tenon.Tensor): tenon.Tensor
---@field tag fun(self, tensor: tenon.Tensor, labels: tenon.Labels)
---@field call_compiled fun(self, compiled: tenon.Compilation, ...): ...
---@field [string] any

local stack = {}

-- In a table, because a function's upvalues are part of the signature of whatever captures it.
local state = { top = nil }

---@return tenon.Interpreter?
function stack.current() return core.is_traced() and state.top or nil end

---@param interpreter tenon.Interpreter?
local function activate(interpreter)
  state.top = interpreter
  core.set_traced(interpreter ~= nil)
end

---@param interpreter tenon.Interpreter?
---@param f function
---@param ... any
---@return any ...
local function start(interpreter, f, ...)
  activate(interpreter)
  return f(...)
end

---@param outer tenon.Interpreter?
---@param succeeded boolean
---@param ... any
---@return any ...
local function finish(outer, succeeded, ...)
  state.top = outer
  if not succeeded then error((...), 0) end
  return ...
end

--- Calls `f` with `interpreter` on top, or with none.
---@param interpreter tenon.Interpreter?
---@param f function
---@param ... any
---@return any ...
function stack.run(interpreter, f, ...)
  local outer = state.top
  return finish(outer, core.protect(start, interpreter, f, ...))
end

--- The `__close` of interpreters.
stack.resume = activate

--- For `local _ <close> = stack.descend(self)`: until the block ends, ops go to the interpreter's parent.
---@param interpreter tenon.Interpreter
---@return tenon.Interpreter
function stack.descend(interpreter)
  activate(interpreter.parent)
  return interpreter
end

--- Whether the interpreter or one under it has the field `trait`.
---@param interpreter tenon.Interpreter?
---@param trait string
---@return boolean
function stack.any(interpreter, trait)
  while interpreter and not interpreter[trait] do
    interpreter = interpreter.parent
  end
  return interpreter ~= nil
end

--- Calls an overload, or an op that an interpreter has made up, with every argument by position.
---@param op tenon.Overload
---@param arguments any[]
---@return any ...
function stack.call(op, arguments)
  local count = #op.schema.arguments
  if op.op then return core.invoke(op.op, table.unpack(arguments, 1, count)) end
  if core.is_traced() then return state.top:call(op, arguments) end
  return op.run(table.unpack(arguments, 1, count))
end

--- Notes, for any `tn.jit` that is recording, that its graph depends on the upvalues of an op's body or rule.
---@param op tenon.Overload
---@param rule function
function stack.depend_on_rule(op, rule)
  if op.op and not op.is_bundled and core.is_traced() then state.top:depend_on(rule) end
end

local hooks = core.hooks

function hooks.dispatch(op, ...) return state.top:call(op, { ... }) end
function hooks.write(target, result) state.top:write(target, result) end
function hooks.assign(target, source) state.top:assign(target, source) end
function hooks.replace(target, result) state.top:replace(target, result) end
function hooks.resize(target, result) state.top:replace(target, result:to(target.dtype)) end
function hooks.read(tensor, reader) return state.top:read(tensor, reader) end
function hooks.literal(tensor) return state.top:literal(tensor) end

local NO_OPERANDS = { arguments = {}, results = {} }

--- Seeding is an op here, so that a graph does it at each run, in its place among the draws.
function hooks.seed(generator, generator_state)
  local op = { name = "tenon::seed", schema = NO_OPERANDS, traits = {}, rules = {} }
  function op.run() generator:set_state(generator_state) end
  stack.call(op, {})
end

function hooks.read_generator()
  if stack.any(state.top, "records") then
    errors.raise("get_state needs a value, but a graph is being recorded; call it before or after")
  end
end

function hooks.set(target, ...)
  local count = select("#", ...)
  for i = 1, count - 1 do
    target = target:select(0, (select(i, ...)))
  end
  core.assign(target, core.weak((select(count, ...))))
end

return stack
