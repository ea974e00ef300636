-- Runs a function while it is recorded, and finds its footprint on the Lua state outside it. src/bind/jit/observer.c
-- reports each event to the hooks here, which pass it to the footprint of every recording in progress.
local access = require("tenon.transforms.state.access")
local bytecode = require("tenon.util.bytecode")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local instructions = require("tenon.transforms.state.instructions")
local library = require("tenon.transforms.state.library")
local stack = require("tenon.dispatch.stack")

local state = {}

local active = {} ---@type tenon.Footprint[] From the outermost recording in.
local decoded = setmetatable({}, { __mode = "v" }) ---@type table<integer, tenon.Instruction>

local hooks, models = core.hooks, instructions.models

function hooks.on_instruction(a, b, c, f, word)
  local instruction = decoded[word] or bytecode.decode(word, 0)
  decoded[word] = instruction
  for i = 1, #active do
    models[instruction.op](active[i], f, instruction, a, b, c)
  end
  return instruction.op == "CLOSURE"
end

function hooks.on_result(closure)
  for i = 1, #active do
    active[i].functions[closure] = true
  end
end

function hooks.on_entry(f, first)
  local metatable = type(first) == "table" and core.raw_metatable(first)
  local is_called = metatable and rawequal(rawget(metatable, "__call"), f)
  for i = 1, #active do
    active[i]:enter(f)
    if is_called then access.adopt_callee(active[i], first) end
  end
end

---@param ... any
---@return boolean
local function has_tensor_or_op(...)
  for _, value in next, { ... } do
    if core.is_tensor(value) or core.record_of(value) then return true end
  end
  return false
end

function hooks.on_call(f, kind, is_in_coroutine, ...)
  -- A transform belongs to one coroutine. In another, ops would run at once, and their results would never change.
  if is_in_coroutine and kind == "engine" and has_tensor_or_op(...) then
    library.refuse(active[#active], "a coroutine cannot use tensors or ops; yield the tensors, and compute outside")
  end
  local call = kind == "engine" and library.call_engine or library.call
  for i = 1, #active do
    local footprint = active[i]
    call(footprint, f, ...)
    if f == pcall or f == xpcall then footprint.protected_depth = footprint.protected_depth + 1 end
    if footprint.protected_depth > 0 and kind == "engine" and has_tensor_or_op(...) then
      footprint.protects_ops = true
    end
  end
end

function hooks.on_return(...)
  for i = 1, #active do
    library.hand_over(active[i], ...)
  end
end

function hooks.on_library_return(f, has_caught)
  for i = 1, (f == pcall or f == xpcall) and #active or 0 do
    active[i].protected_depth = active[i].protected_depth - 1
    active[i].has_caught = active[i].has_caught or has_caught
  end
end

--- Tells the innermost recording that the engine is about to hand it values from outside, and what tables there hold.
---@param ... any
function state.share(...)
  for _, value in next, { ... } do
    if type(value) == "table" then
      active[#active]:root(value)
      access.expose(active[#active], value)
    end
  end
end

local Observing = {}

---@param observing { depth: integer, dtype: string }
function Observing.__close(observing)
  for i = #active, observing.depth, -1 do
    active[i] = nil
  end
  core.set_default_dtype(observing.dtype)
end

--- Calls `f`, and gives its results packed. Gives nil without calling it in a finalizer or a hook, where Lua cannot be
--- observed. The function's changes stay, even if it raises.
---@param footprint tenon.Footprint
---@param f any
---@param arguments tenon.Packed
---@return tenon.Packed?
function state.observe(footprint, f, arguments)
  local observing <close> = setmetatable({ depth = #active + 1, dtype = core.get_default_dtype() }, Observing)
  active[observing.depth] = footprint
  if type(f) == "table" then footprint:root(f) end
  access.call(footprint, f)
  local results = table.pack(core.observe(instructions.letters, f, table.unpack(arguments, 1, arguments.n)))
  if results[1] == nil then return nil end
  if not results[1] then error(results[2], 0) end
  if footprint.refusal then errors.raise("%s", footprint.refusal) end
  if core.get_default_dtype() ~= observing.dtype then
    errors.raise("inside %s, the default dtype cannot be left changed; set it beforehand", footprint.name)
  end
  return table.pack(table.unpack(results, 2, results.n))
end

--- Calls `attempt`, which records with the footprint that `start` gives. If that fails, its changes are undone. If it
--- failed for want of a module, the module is loaded and the recording starts again.
---@generic T
---@param start fun(): tenon.Footprint
---@param attempt fun(footprint: tenon.Footprint): T
---@return tenon.Footprint
---@return T
function state.attempt(start, attempt)
  local is_tried = {}
  while true do
    local footprint = start()
    local succeeded, result = core.protect(attempt, footprint)
    if succeeded then return footprint, result end
    state.undo(footprint)
    local module = footprint.needed_module
    if not module or is_tried[module] then error(result, 0) end
    is_tried[module] = true
    stack.run(nil, core.host_require, module)
  end
end

--- A limit must not leave a script's tables half restored, with tracers in them.
---@type fun(footprint: tenon.Footprint)
state.undo = core.uninterruptible(function(footprint) footprint:undo() end)

return state
