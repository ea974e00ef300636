local expect = require("spec.support.expect")
local tn = require("tenon")

local T = tn.tensor

local lib, ops
before_each(function()
  lib = tn.Library("spec")
  ops = tn.ops.spec
  lib:op("cubic(Tensor x, float k=2.0) -> Tensor", function(x, k) return x * x * x * k end, { fuse = true })
end)
after_each(function() lib:close() end)

--- A running sum, computed element by element.
local function define_running(rules)
  rules.key = "CPU"
  return lib:op("running(Tensor x) -> Tensor", function(x)
    local y, total = x:empty_like(), 0
    for i = 0, #x - 1 do
      total = total + x:get(i)
      y:set(i, total)
    end
    return y
  end, rules)
end

local function like_first(x) return x:empty_like() end
local function summed(f)
  return function(...) return f(...):sum() end
end

describe("transforms", function()
  it("nest in every order over a custom op and a mutated view", function()
    local function loss(x)
      local y = ops.cubic(x)
      y["1:"]:mul_(10)
      return y:sum()
    end
    local x, wanted = T({ { 1.0, 2.0 }, { 3.0, -1.0 } }), { 6, 240, 54, 60 }
    expect.equal(tn.jit(tn.vmap(tn.grad(loss)))(x), wanted)
    expect.equal(tn.vmap(tn.jit(tn.grad(loss)))(x), wanted)
    expect.equal(tn.grad(summed(tn.vmap(tn.jit(loss))))(x), wanted)
    expect.equal(tn.jit(tn.grad(summed(tn.vmap(loss))))(x), wanted)
    expect.equal(tn.grad(tn.grad(tn.grad(ops.cubic)))(2.0), 12)
    expect.equal(select(2, tn.jvp(tn.grad(loss), { x[0] }, { tn.ones(2) })), { 12, 240 })
  end)

  it("keep nested derivatives apart", function()
    local function outer(x)
      return x * tn.grad(function(y) return x + y end)(T(1.0))
    end
    expect.equal(tn.grad(outer)(T(1.0)), 1)
  end)

  it("write to arguments and captured tensors, and see that they alias", function()
    for _, transform in ipairs({ tn.jit, tn.grad }) do
      local x, count = T({ 1.0, 2.0, 3.0 }), tn.zeros(1)
      local seen = T(0.0)
      transform(function(head, tail)
        count:add_(1)
        head:mul_(10)
        return seen:copy_(tail:sum()) * 1
      end)(x[":2"], x["1:"])
      expect.equal(tn.cat({ x, count, seen:view(1) }), { 10, 20, 3, 1, 23 })
    end
    local batch = tn.zeros(2, 3)
    tn.vmap(function(row, k)
      row:set(1, 5)
      row[0] = k
    end, { in_dims = { 1, 0 } })(batch, tn.arange(3))
    expect.equal(batch, { 0, 1, 2, 5, 5, 5 })
    expect.raises(function()
      tn.vmap(function(row) batch[":, 0"]:add_(row) end)(batch.T)
    end, "tn.vmap")
  end)

  it("explain what cannot work", function()
    local leaked
    tn.vmap(function(x) leaked = x end)(tn.ones(1))
    expect.raises(function() return leaked + 1 end, "escaped")
    expect.raises(function()
      tn.grad(function(x) return x * leaked end)(1.0)
    end, "escaped")
    expect.raises(function()
      tn.jit(function(x) return x:item() end)(T(1))
    end, "item()", "tn.cond", "transforms_spec")
    expect.raises(function()
      tn.vmap(function(x) return x:item() end)(T({ 1 }))
    end, "item()", "batch")
    expect.raises(function()
      tn.jit(function(x) return x[x:gt(0)] end)(T({ 1 }))
    end, "depends on values")
    expect.raises(function() tn.grad(tn.sin)(tn.ones(2)) end, "one real float", "[2]")
    expect.raises(function() tn.grad(tn.sum)(T({ 1 })) end, "int64")
    expect.raises(function() tn.vmap(tn.add)(tn.ones(2), tn.ones(3)) end, "2 examples", "3")
  end)

  it("give a gradient that is right, or raise, when another coroutine refills a tensor", function()
    for _, size in ipairs({ 2, 100 }) do
      local batch = tn.zeros(size)
      local function gradient_of(term)
        local refill = coroutine.wrap(function()
          for i = 1, 3 do
            coroutine.yield(batch:fill_(i))
          end
        end)
        return tn.grad(function(x)
          local total = 0
          for _ = 1, 3 do
            refill()
            total = total + term(x):sum()
          end
          return total
        end)(tn.full({ size }, 3.0))
      end
      local wanted = tn.full({ size }, 6.0)
      expect.equal(gradient_of(function(x) return (x - batch):square() end), wanted)
      expect.equal(gradient_of(function(x) return x:mse_loss(batch, 2) end), wanted)
      expect.equal(gradient_of(function(x) return x * batch:clone() end), wanted)
      for _, term in ipairs({ function(x) return x * batch end, function(x) return x:dot(batch["::-1"]) end }) do
        expect.raises(function() gradient_of(term) end, "another coroutine has since written", "clone")
      end
    end
  end)

  it("differentiate the steps of a bundled op that an override has changed", function()
    local library, weight = tn.Library("aten", "IMPL"), nil
    finally(function() library:close() end)
    library:impl("tanh", function(x) return x * weight end)
    local function loss(w)
      weight = w
      return tn.tanhshrink(w * tn.tensor({ 1.0, 2 })):sum()
    end
    expect.equal(tn.grad(loss)(tn.tensor({ 1.0, 1 })), { -1, -2 })
  end)

  it("keep the layout of a tensor that a copy fills", function()
    local source = tn.randn(2, 3, 4):permute(2, 0, 1)
    for _, f in ipairs({
      function(x) return tn.empty({ 4, 2, 3 }):copy_(x) end,
      function(x) return tn.empty({ 3, 2, 4 }):permute(2, 1, 0):copy_(x[0]) end,
      function(x) return x:pad({ -1, 0 }) end,
    }) do
      local got, wanted = tn.jit(f)(source), f(source)
      expect.equal(got, wanted)
      assert.same(wanted:stride(), got:stride())
    end
  end)

  it("belong to their coroutine, and survive errors", function()
    expect.raises(coroutine.wrap(function() tn.grad(coroutine.yield)(1.0) end), "cannot yield")
    expect.equal(
      tn.vmap(function(x)
        assert.is_false(coroutine.resume(coroutine.create(tn.grad(error)), 1.0))
        assert.is_false(pcall(tn.add, x, tn.ones(3)))
        return x * coroutine.wrap(function() return tn.arange(4):sum():item() end)()
      end)(tn.ones(1, 2)),
      { 6, 6 }
    )
  end)
end)

describe("eval_shape and meta tensors", function()
  it("give shapes without data", function()
    local huge = tn.empty({ 1 << 20, 1 << 20 }, { device = "meta" })
    local y = tn.eval_shape(function(p) return { ops.cubic(p.x):sum(0):gt(0) } end, { x = huge })[1]
    assert.same({ { 1 << 20 }, "bool", "meta" }, { y.shape, y.dtype, y.device })
    expect.shape(ops.cubic(huge[0]:add_(1)), { 1 << 20 })
    expect.raises(function() tn.eval_shape(define_running({}), huge[0]) end, "spec::running", "`meta` rule")
    lib:impl("running", like_first, "Meta")
    expect.shape(ops.running(huge[0]), { 1 << 20 })
  end)
end)

describe("gradients", function()
  it("follow tables and wrt, pass on further results, and may branch on values", function()
    local function f(p, x) return x:gt(0):item() and (p.w * x + p.b[1]):sum() or p.w:sum(), "more" end
    local value, by_x, by_p, more =
      tn.value_and_grad(f, { wrt = { 2, 1 } })({ w = tn.ones(2), b = { T(0.0) }, unused = T(1.0) }, 3.0)
    expect.equal(tn.stack({ value, by_x, by_p.b[1], by_p.unused, by_p.w[0] }), { 6, 2, 2, 0, 3 })
    assert.equal("more", more)
  end)

  it("are tensors of their own", function()
    local first, second = tn.grad(summed(tn.add), { wrt = { 1, 2 } })(tn.ones(2), tn.ones(2))
    first:mul_(5)
    expect.equal(second, { 1, 1 })
  end)

  it("come from a pullback that later writes do not disturb", function()
    local x = T({ 1.0, 2.0 })
    local y, pullback = tn.vjp(function(t) return (t * t):exp() end, x)
    local wanted = 2 * x * y
    x:zero_()
    y:zero_()
    expect.close(pullback(tn.ones(2)), wanted)
    expect.close(pullback(tn.ones(2) * 2), wanted * 2)
    expect.raises(function() pullback(tn.ones(3)) end, "cotangent", "[3]")
  end)

  it("follow PyTorch for complex numbers, ties, zeros and detach", function()
    local z = T(tn.cnumber(3, 4))
    expect.close(tn.grad(tn.abs)(z), { 0.6, 0.8 })
    expect.close(tn.grad(function(t) return (t * t):imag() end)(z), { 8, 6 })
    expect.equal(tn.grad(tn.prod)(T({ 2.0, 0.0, 5.0 })), { 0, 10, 0 })
    expect.equal(tn.grad(tn.amax)(T({ 3.0, 3.0, 1.0 })), { 0.5, 0.5, 0 })
    expect.equal(tn.grad(summed(tn.vmap(function(x) return x * x:detach() end)))(T({ 2.0, 3.0 })), { 2, 3 })
  end)

  it("stop at a detached view, which shows later writes", function()
    local value, slope = tn.value_and_grad(function(x)
      local y = x * 1
      local detached = y:detach()["1:"]
      y:mul_(2)
      return (detached * x["1:"]):sum()
    end)(T({ 1.0, 3.0 }))
    expect.equal(value, 18)
    expect.equal(slope, { 0, 6 })
  end)

  it("go forward from a number that has a tangent", function()
    local value, slope = tn.jvp(function(x, power) return x ^ power end, { 3.0, 2 }, { 1.0 })
    expect.equal(value, 9)
    expect.equal(slope, 6)
  end)
end)

describe("rules", function()
  it("derive jvp from vjp and vjp from jvp, and loop where there is no batch rule", function()
    for _, rules in ipairs({
      { vjp = function(cotangent) return cotangent:flip(0):cumsum(0):flip(0) end },
      { jvp = function(tangents) return tangents[1]:cumsum(0) end },
    }) do
      rules.meta = like_first
      lib:close()
      lib = tn.Library("spec")
      local running = define_running(rules)
      expect.equal(tn.jit(tn.vmap(tn.grad(summed(running))))(tn.ones(2, 3)), { 3, 2, 1, 3, 2, 1 })
      expect.equal(select(2, tn.jvp(running, { tn.ones(3) }, { T({ 1.0, 0.0, 2.0 }) })), { 1, 1, 3 })
      expect.shape(tn.vmap(running)(tn.ones(0, 3)), { 0, 3 })
    end
  end)

  it("are missed with a clear error", function()
    expect.raises(function() tn.grad(summed(define_running({})))(tn.ones(2)) end, "spec::running has no `vjp` rule")
  end)

  it("beat a composite body, under vmap and control flow too", function()
    local snap = lib:op("snap(Tensor x, Tensor k) -> Tensor", function(x, k) return x:round() * k end, {
      vjp = function(cotangent, _, x, k) return cotangent * k, cotangent * x end,
    })
    local by_x, by_k =
      tn.grad(summed(tn.vmap(snap, { in_dims = { 0, tn.none } })), { wrt = { 1, 2 } })(T({ 0.25, 2.0 }), T(3.0))
    expect.equal(by_x, { 3, 3 })
    expect.equal(by_k, 2.25)
    expect.equal(tn.jit(tn.grad(function(x) return tn.cond(x:gt(0), snap, tn.mul, x, 5) end))(T(0.25)), 5)
  end)

  it("let a CPU body write to its argument, and lower replace it", function()
    local bump = lib:op("bump(Tensor(a!) x) -> Tensor(a!)", function(x)
      x:set(0, x:get(0) + 1)
      return x
    end, { key = "CPU" })
    local x = tn.zeros(2, 2)
    tn.jit(tn.vmap(function(row) bump(bump(row)) end))(x)
    expect.equal(x, { 2, 0, 2, 0 })
    assert.equal(1, #tn.graph(define_running({ lower = function(t) return t:cumsum(0) end }), x[0]).nodes)
  end)
end)

describe("vmap", function()
  it("maps any dims of nested arguments and results", function()
    local x = tn.arange(6):reshape(2, 3)
    local mapped = tn.vmap(function(p, k) return { sum = p.a + p.b }, k end, {
      in_dims = { { a = 1, b = false }, tn.none },
      out_dims = { { sum = -1 }, 0 },
    })
    local result, repeated = mapped({ a = x, b = T({ 10, 20 }) }, T(7))
    expect.equal(result.sum, x + T({ { 10 }, { 20 } }))
    expect.equal(repeated, { 7, 7, 7 })
  end)

  it("promotes and draws random numbers as a loop would", function()
    assert.equal("float32", tn.vmap(function(k) return k * tn.ones(2) end)(tn.ones(3):double()).dtype)
    tn.manual_seed(5)
    local wanted = tn.stack({ tn.rand(2), tn.rand(2), tn.rand(2) })
    tn.manual_seed(5)
    expect.equal(tn.vmap(function() return tn.rand(2) end)(tn.zeros(3)), wanted)
  end)

  it("applies out_dims to an argument that was overwritten alike in every example", function()
    local row = T({ 1.0, 2.0 })
    expect.equal(tn.vmap(function(x) return x:copy_(row) end, { out_dims = 1 })(tn.zeros(2, 2)), { 1, 1, 2, 2 })
  end)
end)
