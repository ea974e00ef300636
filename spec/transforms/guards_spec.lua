-- What a compiled function reads of Lua's state is read afresh.
local counted = require("spec.support.counted")
local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local T = tn.tensor

--- Checks the compiled function against the plain one, at first and after each change. Each change must matter.
local function follows(f, ...)
  local compiled, x, previous = tn.jit(f), T({ 1.0, 2.0 }), nil
  for i, change in ipairs({ function() end, ... }) do
    change()
    local wanted = f(x):totable()
    assert.are_not.same(previous, wanted, "change " .. i - 1 .. " changes nothing")
    assert.same(wanted, compiled(x):totable(), "after change " .. i - 1)
    assert.same(wanted, compiled(x):totable(), "again after change " .. i - 1)
    previous = wanted
  end
end

describe("a compiled function", function()
  it("reads upvalues, globals and fields at any depth", function()
    local environment = { gain = 2, audio = { left = { trim = 1 } } }
    local f = load("local x = ... return x * gain + audio.left.trim", "=f", "t", environment)
    follows(
      f,
      function() environment.gain = 3 end,
      function() environment.audio.left.trim = 0.5 end,
      function() environment.audio = { left = { trim = T({ 4.0, 5.0 }) } } end
    )
  end)

  it("reads lengths, keys, and fields under keys that it computes", function()
    local list, named, choice = { 1, 2 }, { a = 1 }, "a"
    follows(function(x) return x * #list end, function() list[3] = 0 end)
    follows(function(x) return x * named[choice] end, function() named.a = 5 end, function()
      named.b, choice = 7, "b"
    end)
    for _, walk in ipairs({ pairs, ipairs }) do
      follows(
        function(x)
          for key, item in walk(list) do
            x = x + item * key
          end
          return x
        end,
        function() list[#list + 1] = T(3.0) end,
        function() list[1] = list[1] + 1 end,
        function() list[#list] = nil end
      )
    end
  end)

  it("reads through metatables, its own new objects' too", function()
    local Base = { rate = 2 }
    local Class = setmetatable({}, { __index = Base })
    Class.__index = Class
    function Class:scaled(x) return x * self.rate end
    local object = setmetatable({}, Class)
    follows(
      function(x) return object:scaled(x) + setmetatable({}, Class).rate end,
      function() Base.rate = 3 end,
      function() Class.rate = 4 end,
      function() object.rate = 5 end,
      function()
        Class.scaled = function(_, x) return -x end
      end,
      function()
        setmetatable(object, { __index = { scaled = function(_, x) return x end } })
      end
    )
  end)

  it("reads each kind of metamethod", function()
    local uses = {
      __add = function(o) return o + 1 end,
      __mul = function(o) return 2.5 * o end,
      __unm = function(o) return -o end,
      __len = function(o) return #o end,
      __call = function(o) return (o()) end,
      __concat = function(o) return o .. "a" .. "b" end,
      __index = function(o) return o.anything end,
      __tostring = function(o) return tonumber(tostring(o)) end,
      __lt = function(o) return o < 1 and 1 or 0 end,
      __eq = function(o) return o == {} and 1 or 0 end,
    }
    for event, use in pairs(uses) do
      local is_test = event == "__lt" or event == "__eq"
      local value = is_test or 1
      local metatable = { [event] = function() return value end }
      local object = setmetatable({}, metatable)
      follows(function(x) return x * use(object) end, function() value = not is_test and 2 end, function()
        metatable[event] = function() return 3 end
      end)
    end
  end)

  it("reads what the standard library reads for it", function()
    local list = { 1, 2 }
    for _, read in ipairs({
      function() return math.max(table.unpack(list)) end,
      function() return tonumber(table.concat(list)) end,
      function() return #("x"):rep(10000 * list[2]) end,
      function() return rawget(list, 2) + rawlen(list) end,
      function() return select(2, next(list, 1)) end,
      function()
        return select(2, pcall(function() return list[2] end))
      end,
      function()
        return tonumber((("x"):gsub(".", function() return list[2] end)))
      end,
      function() return table.move(list, 2, 2, 1, {})[1] end,
      function()
        return coroutine.wrap(function() coroutine.yield(list[2]) end)()
      end,
    }) do
      follows(function(x) return x * read() end, function() list[2] = list[2] + 1 end)
    end
  end)

  it("reads the tables that it hands to ops and to transforms", function()
    local shape, options, parts, params = { 2, 1 }, { alpha = 2 }, { T({ 1.0 }) }, { inner = { w = T(1.0) } }
    follows(function(x) return x:reshape(shape) end, function() table.sort(shape) end)
    follows(function(x) return tn.add(x, x, options) end, function() options.alpha = 3 end)
    follows(function(x) return tn.cat({ x, tn.cat(parts) }) end, function() parts[1] = T({ 2.0 }) end)
    local slope = tn.grad(function(p) return p.inner.w * p.inner.w end)
    follows(function(x) return x * slope(params).inner.w end, function() params.inner = { w = T(3.0) } end)
    local function give() return params.inner end
    follows(function(x) return x * tn.cond(x[0]:gt(0), give, give).w end, function() params.inner.w = T(4.0) end)
  end)

  it("reads what is read by the functions that the engine calls for it", function()
    local lib, config = tn.Library("guarded"), { k = 1 }
    finally(function() lib:close() end)
    local function scaled(x) return x * config.k end
    local op = lib:op("scaled(Tensor x) -> Tensor", scaled, { fuse = true })
    local ruled = lib:op("ruled(Tensor x) -> Tensor", tn.clone, { vjp = scaled })
    local wrapped = tn.with_metadata({ part = "one" }, { config = config, run = function(_, x) return scaled(x) end })
    for _, f in ipairs({
      op,
      tn.jit(scaled),
      tn.vmap(scaled),
      tn.grad(function(x) return ruled(x):sum() end),
      function(x)
        return tn.fori_loop(0, 2, function(_, v) return scaled(v) end, x)
      end,
      function(x) return wrapped:run(x) end,
      function(x) return x * wrapped.config.k end,
    }) do
      follows(f, function() config.k = config.k + 1 end)
    end
  end)

  it("reads a callable table that a transform or an op has kept", function()
    local lib = tn.Library("guarded")
    finally(function() lib:close() end)
    local model = setmetatable({ k = 2 }, { __call = function(self, x) return (x * x * self.k):sum() end })
    for _, f in ipairs({ tn.grad(model), tn.vmap(model), tn.jit(model), lib:op("model(Tensor x) -> Tensor", model) }) do
      follows(f, function() model.k = model.k + 1 end)
    end
  end)

  it("reads an object whose only methods are Tenon's functions", function()
    local slope = tn.grad(function(p) return p.w * p.w end)
    for _, class in ipairs({ tn, { slope = slope } }) do
      local model = setmetatable({ w = T(2.0) }, { __index = class })
      follows(function(x) return x * slope(model).w end, function() model.w = T(5.0) end)
    end
  end)

  it("reads which ops there are", function()
    local lib = tn.Library("guarded")
    finally(function() lib:close() end)
    lib:op("first(Tensor x) -> Tensor", tn.neg)
    follows(
      function(x) return x * #tn.op_names("guarded") end,
      function() lib:op("second(Tensor x) -> Tensor", tn.neg) end
    )
  end)

  it("catches the errors that the plain function does, and no others", function()
    local is_definite = tn.jit(function(a) return (pcall(tn.linalg_cholesky, a)) end)
    assert.same({ true, false }, { is_definite(tn.eye(2)), is_definite(-tn.eye(2)) })
    local read = tn.jit(function(x) return select(2, xpcall(x.item, tostring, x)) end)
    assert.same({ 1, 2 }, { read(T(1)), read(T(2)) })
  end)

  it("gives the text of a tensor as it is at each call", function()
    local describe = tn.jit(function(x) return "loss " .. tostring(x + 1) end)
    assert.same({ "loss tensor(2)", "loss tensor(3)" }, { describe(T(1)), describe(T(2)) })
    local function width(x) return x * #("%s"):format(x) end
    local function in_branch(x) return tn.cond(x:gt(0), width, width, x) end
    for _, f in ipairs({ tn.jit(width), tn.jit(in_branch) }) do
      assert.same({ 9, 100 }, { f(T(1)):item(), f(T(10)):item() })
    end
    assert.error_matches(function() tn.vmap(width)(tn.ones(2)) end, "text of a tensor needs its values, which tn.vmap")
    local function checked(x) tn.check(false, "bad %s", x) end
    assert.error_matches(function() tn.vmap(checked)(tn.ones(2)) end, "bad tensor%(%.%.%.")
  end)

  it("tells like tensors apart by their addresses", function()
    local address, a, b = tn.jit(function(x) return ("%p"):format(x) end), T(1), T(1)
    assert.same({ ("%p"):format(a), ("%p"):format(b) }, { address(a), address(b) })
  end)

  it("knows which of its tables and tensors are the same", function()
    local a, b, w = { k = 1 }, { k = 1 }, T(1.0)
    local state, held = { [w] = 2 }, { w = w }
    follows(function(x) return x * (a == b and 2 or 3) end, function() b = a end)
    follows(function(x) return x * (state[held.w] or 0) end, function() held.w = T(1.0) end)
    local f = tn.jit(function(x, y) return x * (state[x] or 5) + (x == y and 10 or 0) end)
    assert.same({ 2, 5, 12 }, { f(w, T(1.0)):item(), f(T(1.0), w):item(), f(w, w):item() })
  end)

  it("reads a view's offset, and the number of threads", function()
    local f, row = tn.jit(function(x) return x * x:storage_offset() end), tn.ones(3)
    assert.same({ 1, 2 }, { f(row[1]):item(), f(row[2]):item() })
    local threads = tn.get_num_threads()
    finally(function() tn.set_num_threads(threads) end)
    follows(function(x) return x * tn.get_num_threads() end, function() tn.set_num_threads(threads + 1) end)
  end)

  it("reads a long list with one guard", function()
    local list = {}
    for i = 1, 3000 do
      list[i] = i
    end
    follows(function(x)
      local total = 0
      for i = 1, #list do
        total = total + list[i]
      end
      return x + total
    end, function() list[2999] = 0 end, function() list[1] = 0 end)
  end)

  it("loads a module that it requires, and reads it", function()
    package.preload.guarded_module = function() return { k = T(2.0) + os.time() * 0 } end
    finally(function()
      package.preload.guarded_module, package.loaded.guarded_module = nil, nil
    end)
    local f = tn.jit(function(x) return x * require("guarded_module").k end)
    expect.equal(f(T(1.0)), 2)
    package.loaded.guarded_module.k = 3
    expect.equal(f(T(1.0)), 3)
  end)

  it("compiles nothing again for a like tensor or table, or for a field that it does not read", function()
    local model = { layers = { { w = T(1.0) } }, steps = 0 }
    local f, compilations = counted(function(given) return model.layers[1].w * given.x end)
    local held = setmetatable({}, { __mode = "v" })
    for i = 1, 5 do
      model.layers[1], model.steps = { w = T(i + 0.0), [i] = true }, i
      held[i] = model.layers[1].w
      expect.equal(f({ x = T(2.0), note = i }), 2 * i)
    end
    collectgarbage()
    collectgarbage()
    assert.same({ 1, 5 }, { compilations(), (next(held)) })
  end)

  it("does not keep alive a function that has been replaced, or an op's old body", function()
    local layers, held, lib = {}, setmetatable({}, { __mode = "v" }), nil
    local f = tn.jit(function(x) return layers.act(tn.ops.reloaded.gain(x)) end)
    for i = 1, 4 do
      local slope, gain = T(i + 0.0), T(2.0)
      held[i], held[-i], layers.act = slope, gain, function(x) return x * slope end
      lib = lib and lib:close() or tn.Library("reloaded")
      lib:op("gain(Tensor x) -> Tensor", function(x) return x * gain end)
      expect.equal(f(T(1.0)), 2 * i)
    end
    collectgarbage()
    collectgarbage()
    assert.same({}, { held[1], held[2], held[3], held[-1], held[-2], held[-3] })
    lib:close()
  end)

  it("keeps an entry for each of many shapes, in a table too", function()
    local f, compilations = counted(function(given) return given.x * 2 end)
    for _ = 1, 2 do
      for size = 1, 200 do
        assert.equal(size, #f({ x = tn.ones(size) }))
      end
    end
    assert.equal(200, compilations())
  end)

  it("leaves a debug hook in place, and goes on calling it", function()
    local lines, k = {}, 2
    local f = tn.jit(function(x) return x * k end)
    local function hook(_, line) lines[line] = true end
    debug.sethook(hook, "l")
    local y, line = f(T(1.0)), debug.getinfo(1, "l").currentline
    local hook_after = debug.gethook()
    debug.sethook()
    assert.same({ 2, hook, true }, { y:item(), hook_after, lines[line - 3] })
  end)

  it("runs plainly in a finalizer, where Lua cannot be observed", function()
    local config, seen = { k = 2 }, {}
    local f = tn.jit(function(x) return x * config.k end)
    for k = 2, 3 do
      config.k = k
      setmetatable({}, { __gc = function() seen[k] = f(T(1.0)):item() end })
      collectgarbage()
    end
    assert.same({ [2] = 2, [3] = 3 }, seen)
  end)
end)

describe("a recording refuses", function()
  local function refuses(f, ...)
    expect.raises(function()
      tn.jit(function(x) return x + (f() or 0) end)(T(1.0))
    end, ...)
  end

  it("calls whose result or effect differs each time, even if their error is caught", function()
    refuses(math.random, "math.random", "tn.rand")
    refuses(os.clock, "os.clock")
    refuses(tn.clock, "tn.clock")
    refuses(function() return io.read("n") end, "io.read")
    refuses(function() return io.stdout:seek() end, "method of a file")
    refuses(function() return tn.load("weights.npy") end, "tn.load", "outside")
    refuses(function() return pcall(os.time) and 1 end, "os.time")
    refuses(function() return tn.cond(true, os.time, os.time) end, "os.time")
    refuses(function() return tn.set_default_dtype("float64") end, "default dtype")
    assert.equal("float32", tn.get_default_dtype())
  end)

  it("a coroutine or an iterator from outside, and ops in a coroutine", function()
    local thread, wrapped, words = coroutine.create(print), coroutine.wrap(print), ("1 2"):gmatch("%d")
    refuses(function() return coroutine.resume(thread) end, "coroutine from outside")
    refuses(wrapped, "coroutine from outside")
    refuses(words, "iterator from outside")
    local w = T(1.0)
    refuses(function()
      return coroutine.wrap(function() return w * 2 end)()
    end, "coroutine cannot use tensors")
  end)

  it("a branch that goes on after catching an error that the plain function would not get", function()
    local w = T(1.0)
    local function branch() return pcall(w.item, w) and w or -w end
    refuses(function() return tn.cond(w:gt(0), branch, branch) end, "tn.cond", "pcall")
  end)

  it("nothing that only prints", function()
    local code = "local f = tn.jit(function(x) print('recording', {}) return x end) f(tn.ones(1)) f(tn.ones(1))"
    assert.matches("^recording\ttable: [^\n]*\n$", (program.run({ "-e", code })))
  end)
end)
