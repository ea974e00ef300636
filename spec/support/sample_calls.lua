-- A right call of each function that is no op, for misuse.lua to spoil: the function, then its arguments. A call
-- leaves the settings and the registry as they were, and a loop ends after a few rounds.
local tn = require("tenon")

local function same(...) return ... end

local function second(_, value) return value end

local function never() return false end

local function finally(f) return setmetatable({}, { __close = f }) end

local function restoring(set, value)
  return function(...)
    local _ <close> = finally(function() set(value) end)
    set(...)
    return tn.jit(tn.sin)(tn.ones(2))
  end
end

local function cut_short(loop)
  return function(...)
    local arguments, rounds = table.pack(...), 0
    for i = 1, arguments.n do
      local f = arguments[i]
      if type(f) == "function" or f == tn.sin then
        arguments[i] = function(...)
          rounds = rounds + 1
          return assert(rounds < 20, "enough") and f(...)
        end
      end
    end
    return loop(table.unpack(arguments, 1, arguments.n))
  end
end

local function in_library(method)
  return function(...)
    local lib = tn.Library("misused")
    local _ <close> = finally(function() lib:close() end)
    lib:define("g(Tensor x) -> Tensor")
    local op = lib[method](lib, ...) or tn.ops.misused.g
    return op(tn.ones(2)), tn.describe_op(op), tn.grad(op)(tn.ones({})), tn.vmap(op)(tn.ones(2))
  end
end

local function options() return { doc = "A doc.", fuse = true, out = true, inplace = true, meta = same, vjp = same } end

local function register_function(name, f)
  local previous = tn.register_function(name, f)
  if previous then tn.register_function(name, previous) end
end

local function convert(value, wanted)
  local backend = tn.backend("cpu")
  return backend:from_value(backend:to_value(value, wanted), wanted)
end

local function labelled(labels)
  local _ <close> = tn.metadata(labels)
  return tn.graph(tn.sin, tn.ones(1))
end

local function typed(constructor)
  return function(...) return tostring(constructor(...)) end
end

local types, generator = tn.types, tn.Generator(1)

return {
  set_num_threads = function() return restoring(tn.set_num_threads, tn.get_num_threads()), 2 end,
  set_default_dtype = function() return restoring(tn.set_default_dtype, tn.get_default_dtype()), "float64" end,
  set_default_backend = function() return restoring(tn.set_default_backend, tn.backend().name), "reference" end,
  register_backend = function() return tn.register_backend, "misused", { compile = same } end,
  register_function = function() return register_function, "misused", same end,
  Library = function()
    return function(...) tn.Library(...):close() end, "misused", "DEF"
  end,
  ["lib:define"] = function() return in_library("define"), "f(Tensor x) -> Tensor", options() end,
  ["lib:op"] = function() return in_library("op"), "f(Tensor x) -> Tensor", same, options() end,
  ["lib:impl"] = function() return in_library("impl"), "g", same, "CPU" end,
  describe_op = function() return tn.describe_op, "aten::sin" end,
  opcheck = function() return tn.opcheck, "aten::neg", tn.ones(2) end,
  profile = function() return tn.profile, tn.sin, tn.ones(2) end,
  metadata = function() return labelled, { layer = "first" } end,
  cond = function() return tn.cond, tn.tensor(true), same, same, tn.ones(2) end,
  while_loop = function() return cut_short(tn.while_loop), never, same, { tn.ones(2) } end,
  fori_loop = function() return cut_short(tn.fori_loop), 0, 3, second, { tn.ones(2) } end,
  foreach_loop = function() return cut_short(tn.foreach_loop), tn.ones(3, 2), same, tn.ones(2) end,
  scan = function() return cut_short(tn.scan), same, tn.ones(2), { tn.ones(3, 2) } end,
  ["types.scalar"] = function() return typed(types.scalar), "int64" end,
  ["types.array"] = function() return typed(types.array), "int64", { 2, -1 } end,
  ["types.tuple"] = function() return typed(types.tuple), types.none, types.dtype end,
  ["types.union"] = function() return typed(types.union), { some = types.dtype, none = types.none } end,
  ["backend:to_value"] = function()
    return convert, { { 1, 2 }, 3 }, types.tuple(types.array("int64"), types.scalar("int8"))
  end,
  ["generator:manual_seed"] = function() return generator.manual_seed, generator, 1 end,
  ["generator:get_state"] = function() return generator.get_state, generator end,
  ["generator:set_state"] = function() return generator.set_state, generator, { 1, 2 } end,
}
