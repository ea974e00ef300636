-- A transformed function gives what the plain one gives, or raises.
local expect = require("spec.support.expect")
local tn = require("tenon")

local T = tn.tensor

local function doubles(values) return T(values, { dtype = "float64" }) end

describe("reading a float that is being differentiated", function()
  it("raises, in both modes and under vmap", function()
    for _, reader in ipairs({ "item", "totable", "tobytes" }) do
      local function f(x) return x * (x[reader](x) and 2) end
      expect.raises(function() tn.grad(f)(T(1.0)) end, reader, "detach", "tn.kernel")
      expect.raises(function() tn.jvp(f, { T(1.0) }, { 1 }) end, reader, "detach")
    end
    local function scaled(w)
      return tn.vmap(function(x) return x * w:get(0) end)(tn.ones(2)):sum()
    end
    expect.raises(function() tn.grad(scaled)(tn.ones(1)) end, "get", "detach")
  end)

  it("is allowed after detach, for comparisons, and for printing", function()
    local function f(x)
      assert.equal("tensor(2.5)", tostring(x))
      return x:gt(0):item() and x * (x:detach() * 2):item() * x:floor():item()
    end
    expect.equal(tn.grad(f)(T(2.5)), 10)
  end)
end)

describe("memory that control flow shares", function()
  local function identity(x) return x end
  local function maybe_same(x) return tn.cond(x:sum():gt(0), identity, tn.neg, x) end

  it("cannot be written on one side and used on the other", function()
    local functions = {
      function(x) return maybe_same(x):add_(1) end,
      function(x)
        local y = x * 1
        maybe_same(maybe_same(y)):add_(1)
        return y
      end,
      function(x)
        local y = x * 1
        local z = maybe_same(y)
        y[0]:add_(1)
        return z
      end,
      function(x)
        return tn.foreach_loop(x, function(last, row) return last:add_(1) and row end, T(0.0))
      end,
      function(x)
        return tn.foreach_loop(x, function(_, row) return row end, T(0.0)):add_(1)
      end,
      function(x)
        local function step(_, pair)
          local both = pair[1]:add_(1) + pair[2]
          return { both, both }
        end
        return tn.fori_loop(0, 2, step, { x, x })
      end,
    }
    for _, f in ipairs(functions) do
      expect.raises(function() tn.jit(f)(tn.ones(2)) end, "share memory", "clone")
    end
  end)

  it("may be written where the other side is not used again", function()
    local function f(x)
      return tn.fori_loop(0, 3, function(_, c) return maybe_same(c):sub_(2) end, maybe_same(x * 3):add_(1))
    end
    expect.equal(tn.jit(f)(tn.ones(2)), f(tn.ones(2)))
  end)

  it("is never the init of a loop with no steps", function()
    local x = tn.ones(2)
    tn.fori_loop(0, 0, tn.add, x):zero_()
    expect.equal(x, { 1, 1 })
  end)
end)

describe("a Lua number beside float64 tensors", function()
  local xs = doubles({ 1, 2 })

  it("keeps its bits in a carry", function()
    local loops = {
      [(0.1 * 0.3 + 1) * 0.3 + 2] = function()
        return tn.foreach_loop(xs, function(c, x) return c * 0.3 + x end, 0.1)
      end,
      [(0.7 + 1) * 0.7 + 1] = function()
        return tn.fori_loop(0, 2, function(_, c) return c * 0.7 + xs[0] end, 1)
      end,
      [0.1 + 2] = function()
        return tn.while_loop(function(c) return c:lt(1) end, function(c) return c + xs[1] end, 0.1)
      end,
      [0.1 + 0.1 * 0.1 * 2] = function()
        local function step(c, x) return { rate = c.rate * 0.1, sum = c.sum + c.rate * x } end
        return tn.foreach_loop(xs, step, { rate = 0.1, sum = 0 }).sum
      end,
    }
    for wanted, loop in pairs(loops) do
      assert.equal(wanted, loop():item())
      assert.equal(wanted, tn.jit(loop)():item())
    end
  end)

  it("keeps them as an argument to differentiate by, and is float32 elsewhere", function()
    local function f(k) return k * k * xs[1] end
    for _, run in ipairs({ tn.value_and_grad(f), tn.jit(tn.value_and_grad(f)) }) do
      local value, slope = run(0.1)
      assert.same({ 0.1 * 0.1 * 2, 0.4 }, { value:item(), slope:item() })
    end
    assert.equal(0.1 * 0.1 * 2, tn.jvp(f, { 0.1 }, { 1 }):item())
    expect.equal(tn.grad(tn.square)(3), 6, "float32")
  end)

  it("gives the first result of a scan the shape of the others, and is not truncated", function()
    local function sums(rows)
      return (select(2, tn.scan(function(c, x) return c + x, c end, 0, rows)))
    end
    for _, rows in ipairs({ tn.ones(1, 2), tn.ones(3, 2) }) do
      expect.shape(sums(rows), rows.shape)
      expect.equal(sums(rows), tn.jit(sums)(rows), "float32")
    end
    expect.equal(tn.jit(tn.fori_loop)(0, 2, function() return 0.5 end, 0), 0.5)
  end)
end)

describe("an op of a script", function()
  local lib = tn.Library("faithful")
  teardown(function() lib:close() end)
  local noisy = lib:op("noisy(Tensor x) -> Tensor", function(x) return x + tn.rand(x.shape) end, {
    key = "CPU",
    meta = tn.empty_like,
    vjp = function(cotangent) return cotangent end,
  })

  it("that draws random numbers is neither merged nor dropped", function()
    local function f(x)
      tn.manual_seed(3)
      noisy(x)
      return noisy(x) - noisy(x)
    end
    expect.equal(tn.jit(f)(tn.zeros(4)), f(tn.zeros(4)))
  end)

  it("that draws random numbers raises where one call would stand for several", function()
    local zero = tn.zeros({})
    expect.raises(function()
      tn.vmap(function(x) return x + noisy(zero) end)(tn.ones(2))
    end, "nondeterministic")
    local function loss(xs)
      return tn.foreach_loop(xs, function(c, x) return c * noisy(x) end, T(1.0))
    end
    expect.raises(function() tn.jit(tn.grad(loss))(tn.ones(2)) end, "faithful::noisy", "nondeterministic")
  end)

  it("keeps its derivative rules beside a batch rule", function()
    local snap = lib:op("snap(Tensor x) -> Tensor", tn.round, {
      vjp = function(cotangent) return cotangent * 3 end,
      batch = function(_, x) return x:round() end,
    })
    local function total(x) return tn.vmap(tn.vmap(snap))(x):sum() end
    expect.equal(tn.grad(total)(tn.ones(1, 2)), { 3, 3 })
    expect.equal(tn.jit(tn.grad(total))(tn.ones(1, 2)), { 3, 3 })
    expect.equal(select(2, tn.jvp(total, { tn.ones(1, 2) }, { tn.ones(1, 2) })), 6)
  end)
end)

describe("an option that a transform would ignore", function()
  it("is an error", function()
    local params = { w = tn.ones(2), b = tn.ones(2) }
    local function sum(p) return p.w + p.b end
    expect.raises(function() tn.vmap(sum, { in_dims = { { w = 0, bias = 0 } } })(params) end, "in_dims[1][bias]")
    expect.raises(function() tn.vmap(sum, { out_dims = { 0, 1 } })(params) end, "out_dims")
    expect.raises(function() tn.grad(sum, { wrt = { w = 1 } }) end, "wrt", "'w'")
    expect.raises(function() tn.jvp(tn.neg, { 1 }, { 1 }, { has_aux = true }) end, "has_aux")
  end)
end)
