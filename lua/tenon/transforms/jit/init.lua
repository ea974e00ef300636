-- `tn.jit`. The binding looks up each call's cache key, and this is what happens when it finds no entry.
local Cache = require("tenon.transforms.jit.cache")
local core = require("tenon.core")
local errors = require("tenon.util.errors")

local jit = {}

---@class tenon.Compilation The state of a compiled function.
---@field f function
---@field compiled userdata
---@field cache tenon.Cache
---@field backend? any
---@field sightings? table<integer|"count", integer> By a hash of the call, while it waits to see if compiling pays.
---@field is_bundled? boolean It is the body of a bundled op.
---@field worth? tenon.Worth
---@field is_slow_to_compile? boolean One of its graphs took far longer to compile than a plain call would lose.

--- A bundled op runs plainly until its tensors have so many elements, or like arguments have come in so many calls.
---@alias tenon.Worth { elements: number, calls: integer? }
local USUAL_WORTH = { elements = 1 << 16, calls = 8 }
local MAX_SIGHTINGS = 1024

-- A function that is slow to compile, such as a model, runs plainly until tensors of a new shape have come this often.
local SLOW_SIGHTINGS = 3

-- Nor do the bundled ops that it calls meanwhile compile for that shape, unless their tensors are this large.
local WORTH_ELEMENTS_ONCE = 1 << 20

--- The coroutines in which such a function is running plainly.
local is_trying_shape = setmetatable({}, { __mode = "k" })

local Trial = { __close = function(trial) is_trying_shape[trial.thread] = trial.was_trying end }

---@param f function
---@param fields table
---@return function
local function new_compiled(f, fields)
  fields.f, fields.cache = f, Cache.new(fields.is_bundled == true)
  fields.compiled = core.new_compiled(fields, fields.cache.candidates, fields.cache.entries)
  return fields.compiled
end

--- Gives `f` compiled, once for each cache key.
---@param f function
---@param options { backend: string|table }?
---@return function
function jit.jit(f, options)
  errors.check_callable(f, "tn.jit")
  local backend = errors.options(options, { backend = "string|table" }, "tn.jit").backend
  return new_compiled(f, { backend = backend and require("tenon.backends").find(backend) })
end

--- The body of an op with `fuse = true`.
---@param body function
---@param is_bundled boolean
---@param worth tenon.Worth? For a bundled op.
---@return function
function jit.fuse(body, is_bundled, worth) return new_compiled(body, { is_bundled = is_bundled, worth = worth }) end

---@alias tenon.Miss [integer, integer, integer] The most elements that an argument has, a hash of the arguments, and a hash of the shapes of all the call's tensors.

--- Counts a call by a hash of it, and returns how many like it have come.
---@param compilation tenon.Compilation
---@param hash integer
---@return integer
local function count_sighting(compilation, hash)
  if not compilation.sightings or compilation.sightings.count == MAX_SIGHTINGS then
    compilation.sightings = { count = 0 }
  end
  local sightings = compilation.sightings --[[@as table]]
  sightings.count, sightings[hash] = sightings.count + 1, (sightings[hash] or 0) + 1
  return sightings[hash]
end

---@param compilation tenon.Compilation
---@param call tenon.Miss
---@return boolean
local function is_worth_compiling(compilation, call)
  local largest, arguments, shapes = table.unpack(call)
  if compilation.is_bundled then
    local worth = compilation.worth or USUAL_WORTH
    if is_trying_shape[coroutine.running()] then return largest >= math.max(WORTH_ELEMENTS_ONCE, worth.elements) end
    return largest >= worth.elements or count_sighting(compilation, arguments) >= (worth.calls or USUAL_WORTH.calls)
  end
  -- A profile is to show the compiled steps.
  if not compilation.is_slow_to_compile or require("tenon.dispatch.stack").observer() then return true end
  return count_sighting(compilation, shapes) >= SLOW_SIGHTINGS
end

---@param compilation tenon.Compilation
---@param call tenon.Miss
---@param ... any
---@return any ...
function core.hooks.miss(compilation, call, ...)
  if is_worth_compiling(compilation, call) then return require("tenon.transforms.jit.compiling")(compilation, ...) end
  if compilation.is_bundled then return compilation.f(...) end
  local thread = coroutine.running()
  local _ <close> = setmetatable({ thread = thread, was_trying = is_trying_shape[thread] }, Trial)
  is_trying_shape[thread] = true
  return compilation.f(...)
end

--- Under a transform, or on meta tensors, a compiled function is just its body.
---@param compilation tenon.Compilation
---@param ... any
---@return any ...
function core.hooks.call_plainly(compilation, _, ...)
  if core.is_traced() then return require("tenon.dispatch.stack").current():call_compiled(compilation, ...) end
  return compilation.f(...)
end

return jit
