-- Seeded programs that read and change Lua state, which also changes between their calls, under every nesting of up to
-- three transforms. The oracle is the plain function, with loops for batches and differences for derivatives.
local expect = require("spec.support.expect")
local tn = require("tenon")

local ROUNDS = tonumber(os.getenv("TENON_SPEC_ROUNDS") or "1")
local CALLS, STEP = 4, 1e-4

-- `gain` is a global, and the other variables are upvalues.
local PROGRAM = [[
local tn, T = ...
local Layer = { slope = 0.75 }
Layer.__index = Layer
function Layer:__call(x) return x * self.slope + self.bias end
local config = { scale = 1.25, is_on = true, rounds = 2, deep = { shift = 0.5 }, act = tn.sin }
local layer, terms, cache = setmetatable({ bias = T(0.25) }, Layer), { 0.5, T(0.25) }, {}
local front, back, rate, stats = T(0.5), T(1.5), 0.5, { calls = 0, total = T(0) }
local batched_layer = tn.vmap(layer)
gain = 1.5
local function f(x)
  local v = x
  %s
  return v:sin() + x
end
local function change() %s end
local function state()
  return tn.stack({ front, back, layer.bias, stats.total, T(rate), T(gain), T(stats.calls), T(#terms), T(config.scale) })
end
return f, change, state
]]

local READS = {
  "v = v * config.scale + config.deep.shift",
  "v = config.act(v * gain)",
  "v = layer(v)",
  "v = batched_layer(v:unsqueeze(0))[0]",
  "v = v * rate + front",
  "v = v + (config.extra or 0) * back",
  "for i = 1, #terms do v = v + terms[i] / i end",
  "for _, term in ipairs(terms) do v = (v * term):cos() end",
  "for _, shift in pairs(config.deep) do v = v + shift end",
  "v = v * (stats.calls % 3 + 1) / 2",
  "cache[config.rounds] = cache[config.rounds] or T(config.rounds):cos() v = v * cache[config.rounds]",
}

local LUA_WRITES = {
  "stats.calls = stats.calls + 1",
  "front, back = back, front",
  "config.is_on = not config.is_on",
  "rate = 1.25 - rate",
  "gain = -gain",
  "config.extra = not config.extra and 0.5 or nil",
  "table.insert(terms, 1, table.remove(terms))",
  "config.deep = { shift = -config.deep.shift }",
}

-- A tensor that is stored under a derivative or a batch would escape from it.
local TENSOR_WRITES = { "stats.total = stats.total + v", "layer.bias = v:cos()", "front = v * 0.5", "back:mul_(0.5)" }

local OUTSIDE_WRITES = {
  "config.scale = config.scale - 0.5",
  "config.act = config.act == tn.sin and function(v) return v:cos() * rate end or tn.sin",
  "config.rounds = config.rounds % 3 + 1",
  "config.deep[#config.deep + 1] = 0.125",
  "terms[#terms + 1] = T(0.75)",
  "layer.bias = layer.bias + 0.5",
  "layer.slope = not rawget(layer, 'slope') and 0.25 or nil",
  "Layer.slope = -Layer.slope",
  "front:add_(0.25)",
  table.unpack(LUA_WRITES),
}

local function random_program(seed, may_store_tensors)
  local random = seed * 7919
  local function pick(choices)
    random = (random * 1103515245 + 12345) % (1 << 31)
    return choices[random // 65536 % #choices + 1]
  end
  local function block(depth, is_recorded)
    local function inner() return block(depth - 1, is_recorded) end
    local function body() return block(depth - 1, true) .. " return v" end
    local function one_of(choices)
      return function() return pick(choices) end
    end
    local kinds = { one_of(READS), one_of(READS) }
    kinds[#kinds + 1] = not is_recorded and one_of(LUA_WRITES) or nil
    kinds[#kinds + 1] = not is_recorded and may_store_tensors and one_of(TENSOR_WRITES) or nil
    kinds[#kinds + 1] = depth > 0
        and function()
          return pick({
            function() return ("if config.is_on then %s else %s end"):format(inner(), inner()) end,
            function() return ("for _ = 1, config.rounds do %s end"):format(inner()) end,
            function()
              return ("v = tn.cond(x:gt(0), function(v) %s end, function(v) %s end, v)"):format(body(), body())
            end,
            function() return ("v = tn.fori_loop(0, config.rounds, function(_, v) %s end, v)"):format(body()) end,
          })()
        end
      or nil
    local statements = {}
    for i = 1, depth + 2 do
      statements[i] = pick(kinds)()
    end
    return table.concat(statements, "\n")
  end
  return PROGRAM:format(
    block(2, false),
    table.concat({ pick(OUTSIDE_WRITES), pick(OUTSIDE_WRITES), pick(OUTSIDE_WRITES) }, " ")
  )
end

local function double(number) return tn.tensor(number, { dtype = "float64" }) end

--- Gives a fresh copy of the program and its state.
local function start(source)
  return assert(load(source, "=program", "t", setmetatable({}, { __index = _G })))(tn, double)
end

local function difference(f)
  return function(x) return (f(x + STEP) - f(x - STEP)) / (2 * STEP) end
end

local function same(f) return f end

local op_count = 0

--- Each turns a function of a scalar into another, as its `plainly` does without transforms.
local TRANSFORMS = {
  { name = "jit", apply = function(f) return tn.jit(f) end, plainly = same },
  {
    name = "fuse",
    apply = function(f, lib)
      op_count = op_count + 1
      return lib:op(("op%d(Tensor x) -> Tensor"):format(op_count), f, { fuse = true })
    end,
    plainly = same,
  },
  { name = "grad", apply = function(f) return tn.grad(f) end, plainly = difference },
  {
    name = "jvp",
    apply = function(f)
      return function(x) return (select(2, tn.jvp(f, { x }, { x:ones_like() }))) end
    end,
    plainly = difference,
  },
  {
    name = "vmap",
    apply = function(f)
      return function(x) return tn.vmap(f)(tn.stack({ x, x * -0.5 })):sum() end
    end,
    plainly = function(f)
      return function(x) return f(x) + f(x * -0.5) end
    end,
  },
}

--- From the innermost transform out. Differences are too inexact for a third derivative.
local function nestings()
  local all = { { order = 0, only_compiles = true } }
  for _, inner in ipairs(all) do
    for _, transform in ipairs(#inner < 3 and TRANSFORMS or {}) do
      local nesting = table.move(inner, 1, #inner, 1, {})
      nesting[#nesting + 1] = transform
      nesting.order = inner.order + (transform.plainly == difference and 1 or 0)
      nesting.only_compiles = inner.only_compiles and transform.plainly == same
      all[#all + 1] = nesting.order < 3 and nesting or nil
    end
  end
  return table.move(all, 2, #all, 1, {})
end

local function argument(call) return double(call % 2 == 0 and 0.3 * call or -0.7) end

--- The state stays as it is between the first two calls.
local function call_in_turn(f, change, call)
  if call > 2 then change() end
  return f(argument(call))
end

local function check(source, nesting, lib)
  local transformed, change, state = start(source)
  for _, transform in ipairs(nesting) do
    transformed = transform.apply(transformed, lib)
  end
  for call = 1, CALLS do
    local wanted_state
    -- The oracle calls the function several times, so it builds the state again for each.
    local function oracle(x)
      local plain, plain_change, plain_state = start(source)
      for earlier = 1, call - 1 do
        call_in_turn(plain, plain_change, earlier)
      end
      local result = call_in_turn(function() return plain(x) end, plain_change, call)
      wanted_state = plain_state()
      return result
    end
    for _, transform in ipairs(nesting) do
      oracle = transform.plainly(oracle)
    end
    expect.close(call_in_turn(transformed, change, call), oracle(argument(call)), nesting.order > 0 and 1e-4 or 1e-12)
    expect.close(state(), wanted_state, 1e-12)
  end
end

describe("random programs with Lua state", function()
  it("give the plain function's results and changes under every nesting of transforms", function()
    local lib, seed = tn.Library("stateful"), 0
    finally(function() lib:close() end)
    for _, nesting in ipairs(nestings()) do
      for _ = 1, (nesting.only_compiles and 5 or 1) * ROUNDS do
        seed = seed + 1
        local source = random_program(seed, nesting.only_compiles)
        local is_right, problem = pcall(check, source, nesting, lib)
        local names = {}
        for i, transform in ipairs(nesting) do
          names[i] = transform.name
        end
        assert(is_right, ("seed %d, %s: %s\n%s"):format(seed, table.concat(names, " in "), problem, source))
      end
    end
  end)
end)
