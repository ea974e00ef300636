-- What a recorded function changes of Lua's state is changed at every call, or else refused.
local counted = require("spec.support.counted")
local expect = require("spec.support.expect")
local tn = require("tenon")

local T = tn.tensor

describe("a compiled function", function()
  it("rebinds fields, upvalues and globals to new tensors, with one compilation", function()
    local model, total, environment = { w = T(8.0) }, T(0.0), {}
    local remember = load("last = ...", "=remember", "t", environment)
    local step, compilations = counted(function(given, g)
      model.w, given.w, total = model.w - g, given.w * 2, total + g
      remember(g * 10)
    end)
    local given = { w = T(1.0) }
    for i = 1, 3 do
      step(given, T(i + 0.0))
    end
    expect.equal(tn.stack({ model.w, given.w, total, environment.last }), { 2, 8, 6, 30 })
    assert.equal(1, compilations())
  end)

  it("swaps, removes and counts", function()
    local front, back, state = T(1.0), T(10.0), { calls = 0, log = {} }
    local first = front
    local f = tn.jit(function(x)
      front, back, state.calls, state.pending = back, front, state.calls + 1, nil
      table.insert(state.log, x + front)
    end)
    for _ = 1, 4 do
      state.pending = true
      f(T(0.5))
    end
    assert.same({ true, 4 }, { rawequal(front, first), state.calls, state.pending })
    expect.equal(tn.stack(state.log), { 10.5, 1.5, 10.5, 1.5 })
  end)

  it("writes a value again that was there when it was recorded", function()
    local state = { is_dirty = true }
    local f = tn.jit(function() state.is_dirty = true end)
    f()
    state.is_dirty = false
    f()
    assert.is_true(state.is_dirty)
  end)

  it("writes through __newindex, and sees a write to a table under another name", function()
    local store = {}
    local proxy = setmetatable({}, { __newindex = store })
    local f = tn.jit(function(x, a, b)
      proxy.y, a.k = x * 2, 5
      return x * b.k
    end)
    local same = { k = 1 }
    expect.equal(f(T(1.0), { k = 1 }, { k = 1 }), 1)
    expect.equal(f(T(2.0), same, same), 10)
    expect.equal(store.y, 4)
    rawset(proxy, "y", 0)
    f(T(3.0), same, same)
    assert.same({ 4, 6 }, { store.y:item(), proxy.y:item() })
  end)

  it("makes its new tables afresh, and gives back outside ones themselves", function()
    local Class, state = {}, {}
    local f = tn.jit(function(x, given)
      local made = setmetatable({ y = x + 1, owner = given }, Class)
      made.itself, state.last = made, made
      return made, made.y, given
    end)
    local earlier = f(T(1.0), {})
    local given = {}
    local made, y, returned = f(T(2.0), given)
    for _, pair in ipairs({ { made.itself, made }, { state.last, made }, { made.y, y }, { returned, given } }) do
      assert.is_true(rawequal(pair[1], pair[2]))
    end
    assert.is_true(getmetatable(made) == Class and made.owner == given)
    assert.same({ 2, 3 }, { earlier.y:item(), y:item() })
  end)

  it("gives views of one result that share its memory", function()
    local f = tn.jit(function(x)
      local y = x.T * 2
      y[0]:add_(1)
      return y[1], y
    end)
    for _ = 1, 2 do
      local row, whole = f(tn.ones(2, 2))
      row:zero_()
      expect.equal(whole, { 3, 3, 0, 0 })
    end
  end)

  it("resizes a tensor in a table", function()
    local held = {}
    local f = tn.jit(function(x) return tn.add(x, 1, { out = held.out }):sum() * #held.out end)
    for _ = 1, 2 do
      held.out = tn.empty(0)
      expect.equal(f(T({ 1.0, 2.0 })), 10)
      expect.equal(held.out, { 2, 3 })
    end
  end)

  it("leaves a tensor that it reshapes in place sharing its memory", function()
    local x = T({ 1, 2 })
    local first = x[0]
    tn.jit(function(y) y:unsqueeze_(0) end)(x)
    expect.equal(x:add_(1), T({ { 2, 3 } }))
    expect.equal(first, 2)
  end)

  it("fills a cache once, with tensors, tables or functions", function()
    local cache = {}
    local f, compilations = counted(function(x)
      cache[#x] = cache[#x] or { ramp = tn.arange(#x) }
      cache.double = cache.double or function(y) return y * 2 end
      return cache.double(x + cache[#x].ramp)
    end)
    for _ = 1, 4 do
      expect.equal(f(tn.ones(2)), { 2, 4 })
      expect.equal(f(tn.ones(3)), { 2, 4, 6 })
    end
    assert.equal(3, compilations())
    expect.equal(cache[3].ramp, { 0, 1, 2 })
  end)

  it("returns a new closure at each call", function()
    local f = tn.jit(function(x)
      local y = x * 2
      return function() return y end
    end)
    local first, second = f(T(1.0)), f(T(2.0))
    assert.same({ 2, 4 }, { first():item(), second():item() })
  end)

  it("leaves nothing changed if its recording fails", function()
    local w = T(1.0)
    local state = { w = w, list = { 1 } }
    expect.raises(
      tn.jit(function()
        state.w, state.new = state.w * 2, true
        table.insert(state.list, 2)
        return state.w:item()
      end),
      "item"
    )
    assert.same({ true, { 1 } }, { rawequal(state.w, w), state.list, state.new })
    expect.raises(tn.jit(function() setmetatable(state, {}) end), "metatable")
  end)

  it("keeps its writes in order with the body of a CPU op", function()
    local lib, state = tn.Library("ordered"), { k = 1, calls = 0 }
    finally(function() lib:close() end)
    local scaled = lib:op("scaled(Tensor x) -> Tensor", function(x)
      state.calls = state.calls + 1
      return T(x:item() * state.k)
    end, { key = "CPU", meta = tn.empty_like })
    local f = tn.jit(function(x)
      state.k = 5
      local y = scaled(x)
      state.k = 1
      return y
    end)
    expect.equal(f(T(2.0)), 10)
    local reads_after = tn.jit(function(x) return scaled(x) * state.calls end)
    expect.raises(function() reads_after(T(1.0)) end, "ordered::scaled", "changed a variable")
  end)
end)

describe("a function that is differentiated or batched", function()
  it("may store a tensor that carries no derivative or batch, and no other", function()
    local function through_jvp(f)
      return function(x) return tn.jvp(f, { x }, { x }) end
    end
    local function compiled_grad(f) return tn.jit(tn.grad(f)) end
    local function nested(f) return tn.vmap(tn.grad(f)) end
    for _, transform in ipairs({ tn.grad, through_jvp, tn.vmap, compiled_grad, nested }) do
      local cache = {}
      local f = transform(function(x)
        cache.ramp = cache.ramp or tn.arange(4):view(2, 2)
        cache.row, cache.gain = cache.ramp[1], cache.gain or T(2.0)
        return (x * cache.row * cache.gain):sum()
      end)
      local first = f(tn.ones(1, 2))
      expect.equal(f(tn.ones(1, 2)), first)
      cache.row:add_(1)
      cache.gain:add_(1)
      expect.equal(cache.ramp, { 0, 1, 3, 4 })
      expect.equal(f(tn.ones(1, 2)):sum(), 21)
    end
    local log = {}
    tn.grad(function(x)
      log.loss, log.square = (x * 3):detach(), x * x
      return x
    end)(T(2.0))
    expect.equal(log.loss, 6)
    expect.raises(function() return log.square + 1 end, "escaped")
  end)

  it("cannot assign to its copy of a table unless it returns that", function()
    local function loss(model)
      model.stats.mean = model.w:detach() * 1
      return (model.w * model.w):sum()
    end
    local model = { w = T({ 3.0 }), stats = {} }
    for _, call in ipairs({
      tn.grad(loss),
      tn.vmap(loss),
      function(given) return tn.vjp(loss, given) end,
      function(given) return tn.jvp(loss, { given }, { given }) end,
    }) do
      expect.raises(function() call(model) end, "'mean'", "copy")
    end
    local gradients, updated = tn.grad(function(given) return loss(given), given end)(model)
    expect.equal(tn.cat({ gradients.w, updated.stats.mean }), { 6, 3 })
  end)
end)

describe("a recorded branch or loop body", function()
  local function in_each_construct(step)
    local function body(_, v) return step(v) end
    return {
      function(x) return tn.cond(x:gt(0), step, tn.neg, x) end,
      function(x) return tn.fori_loop(0, 3, body, x) end,
      function(x) return x + tn.fori_loop(0, 3, body, 1.0) end,
      function(x) return tn.foreach_loop(tn.ones(2), step, x) end,
      function(x)
        return tn.while_loop(function(v) return v:lt(9) end, step, x)
      end,
    }
  end

  it("refuses to change Lua state, and leaves that as it was", function()
    local stats, total = { calls = 0 }, T(0.0)
    local first = total
    local Counter = { __call = function(self, v) return rawset(self, "n", self.n + 1) and v * 2 end }
    for word, step in pairs({
      ["'calls'"] = function(v)
        stats.calls = stats.calls + 1
        return v * 2
      end,
      ["'total'"] = function(v)
        total = total + v
        return v * 2
      end,
      ["'n'"] = setmetatable({ n = 0 }, Counter),
      ["math.random"] = function(v) return v * (2 + math.random()) end,
    }) do
      for _, f in ipairs(in_each_construct(step)) do
        expect.raises(function() tn.jit(f)(T(1.0)) end, word)
      end
    end
    assert.same({ 0, true }, { stats.calls, rawequal(total, first) })
  end)

  it("refuses to change a table among its operands, under vmap too", function()
    local function f(x)
      local box = { x = x }
      tn.cond(x:gt(0), function(given) given.x = given.x * 2 end, function() end, box)
      return box.x
    end
    expect.raises(function() tn.jit(f)(T(1.0)) end, "tn.cond", "'x'")
    expect.raises(function() tn.vmap(f)(T({ 1.0, -1.0 })) end, "tn.cond", "'x'")
  end)

  it("may fill a cache", function()
    local cache = {}
    local function step(v)
      cache.gain = cache.gain or tn.arange(3):sum()
      return v * cache.gain
    end
    for _, f in ipairs(in_each_construct(step)) do
      cache.gain = nil
      local compiled = tn.jit(f)
      local got = { compiled(T(1.0)):item(), compiled(T(1.0)):item(), cache.gain:item() }
      assert.same({ f(T(1.0)):item(), f(T(1.0)):item(), 3 }, got)
    end
  end)
end)
