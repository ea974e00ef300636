-- The stack of interpreters. While a transform runs, the binding hands each op of its coroutine to the top one, which
-- does its own part and runs the rest under its parent. Under the last parent, ops run eagerly.
local core = require("tenon.core")
local engine_op = require("tenon.dispatch.engine_op")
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

local state = { top = nil, observer = nil }

--- Calls an op in place of `stack.call`, in order to time it.
---@alias tenon.Observer fun(op: tenon.Overload, arguments: any[]): ...

--- While a compiled function is being profiled, the observer for the ops that it runs outside its plans.
---@return tenon.Observer?
function stack.observer() return not core.is_traced() and state.observer or nil end

--- Also makes plans time their steps, or stop doing so. Returns the observer that there was.
---@param observer tenon.Observer?
---@return tenon.Observer?
function stack.set_observer(observer)
  local previous = state.observer
  state.observer = observer
  core.set_profiling(observer ~= nil)
  return previous
end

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

--- Calls an overload or an engine op, with every argument by position.
---@param op tenon.Overload
---@param arguments any[]
---@return any ...
function stack.call(op, arguments)
  local count = #op.schema.arguments
  if op.op then return core.invoke(op.op, table.unpack(arguments, 1, count)) end
  if core.is_traced() then return state.top:call(op, arguments) end
  return op.body(table.unpack(arguments, 1, count))
end

local hooks = core.hooks

function hooks.dispatch(op, ...) return state.top:call(op, { ... }) end
function hooks.write(target, result) state.top:write(target, result) end
function hooks.assign(target, source) state.top:assign(target, source) end
function hooks.replace(target, result) state.top:replace(target, result) end
function hooks.resize(target, result) state.top:replace(target, result:to(target.dtype)) end
function hooks.read(tensor, reader) return state.top:read(tensor, reader) end

--- Seeding is an op, so that a graph seeds at each run, in order with the ops that use the generator.
local seed = engine_op.new({
  name = "tenon::seed",
  arguments = { engine_op.parameter("object", "generator"), engine_op.parameter("object", "state") },
  results = {},
  body = function(generator, generator_state) generator:set_state(generator_state) end,
})

function hooks.seed(generator, generator_state) stack.call(seed, { generator, generator_state }) end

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
