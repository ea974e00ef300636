-- A kernel inside the transforms, and as the body of an op.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

--- Gives a function that returns what the kernel `f` writes to its second argument, a tensor like the first.
local function functional(f)
  local kernel = tn.kernel(f)
  return function(x, ...)
    local y = x:empty_like()
    kernel(x, y, ...)
    return y
  end
end

local function gradient_of(f, ...)
  return tn.grad(function(...) return f(...):sum() end)(...)
end

local smooth = functional(function(x, y, rate)
  for row in tn.parallel(#x) do
    local level = 0
    for i = 0, x:size(1) - 1 do
      level = level + rate * (x:get(row, i) - level)
      y:set(row, i, level)
    end
  end
end)

local products = functional(function(x, y)
  local product = 1
  for i = 0, #x - 1 do
    product = product * x:get(i)
    y:set(i, product)
  end
end)

describe("an op on a kernel", function()
  local lib, ops

  setup(function()
    lib = tn.Library("looping")
    lib:op("smooth(Tensor x, float rate) -> Tensor", smooth)
    lib:op("products(Tensor x) -> Tensor", products)
    lib:op("ruled(Tensor x) -> Tensor", products, { vjp = function(cotangent) return cotangent * 7 end })
    ops = tn.ops.looping
  end)
  teardown(function() lib:close() end)

  it("passes opcheck with no rule", function()
    tn.manual_seed(1)
    tn.opcheck(ops.smooth, tn.randn(2, 4), 0.25)
    tn.opcheck(ops.products, tn.randn(3))
  end)

  it("has variants, and shapes without data", function()
    local x = doubles({ 2, 3, 4 })
    expect.equal(ops.products(x, { out = tn.zeros({ 3, 2 }, { dtype = "float64" })[":, 0"] }), { 2, 6, 24 })
    expect.equal(ops.products_(x), { 2, 6, 24 })
    local huge = tn.empty({ 1 << 20, 1 << 20 }, { device = "meta" })
    expect.shape(ops.smooth(huge, 0.5), huge.shape)
    expect.shape(tn.eval_shape(gradient_of, ops.smooth, huge, 0.5), huge.shape)
  end)

  it("takes its own rule before the kernel's derivative", function()
    expect.equal(gradient_of(ops.ruled, doubles({ 2, 3 })), { 7, 7 })
    expect.equal(tn.vmap(function(x) return gradient_of(ops.ruled, x) end)(doubles({ { 2, 3 } })), { 7, 7 })
  end)

  it("compiles with no fill or copy of its result", function()
    local compiled, x = tn.jit(ops.smooth), tn.ones(2, 3)
    expect.equal(compiled(x, 0.5), { 0.5, 0.75, 0.875, 0.5, 0.75, 0.875 })
    local steps = {}
    for name in pairs(tn.profile(compiled, x, 0.5).ops) do
      steps[#steps + 1] = name
    end
    table.sort(steps)
    assert.same({ "prims::empty", "tenon::kernel" }, steps)
  end)

  it("gives the same on every backend, for any strides", function()
    local x = tn.arange(12.0):reshape(3, 4):cos().T
    local function f(a)
      return gradient_of(function(b) return ops.smooth(b, 0.3):square() end, a)
    end
    for _, backend in ipairs({ "reference", "cpu", "native" }) do
      expect.close(tn.jit(f, { backend = backend })(x), f(x:contiguous()))
    end
  end)
end)

describe("the derivative of a kernel", function()
  it("goes to any order", function()
    local f = function(x) return products(x:expand(4))[-1] end
    for _, wanted in ipairs({ 32, 48, 48, 24, 0 }) do
      f = tn.grad(f)
      expect.equal(f(doubles(2)), wanted)
    end
  end)

  it("is right to the second order where the cotangent is zero", function()
    local function misfit(x) return (products(x) - doubles({ 2, 6 })):square():sum() end
    local _, curvature = tn.jvp(tn.grad(misfit), { doubles({ 2, 3 }) }, { doubles({ 1, 0 }) })
    expect.equal(curvature, { 20, 12 })
  end)

  it("is finite where only an unused value has an infinite partial", function()
    local guarded = functional(function(x, y)
      for i = 0, #x - 1 do
        local v = x:get(i)
        local root, inverse = math.sqrt(v), 1 / v
        y:set(i, (v > 0 and root + inverse or 2 * v) + math.min(v * v * math.huge + math.huge, 0))
      end
    end)
    local x = doubles({ 0, -4, 4 })
    expect.equal(gradient_of(guarded, x), { 2, 2, 0.1875 })
    expect.equal(select(2, tn.jvp(guarded, { x }, { x:ones_like() })), { 2, 2, 0.1875 })

    local roots = functional(function(a, y)
      for i = 0, #a - 1 do
        y:set(i, math.sqrt(a:get(i)))
      end
    end)
    expect.equal(gradient_of(function(a) return roots(a)[1] end, doubles({ 0, 4 })), { 0, 0.25 })
    expect.equal(gradient_of(roots, doubles({ 0, 4 })), { math.huge, 0.25 })
  end)

  it("has the rule of each function of `math`", function()
    local function apply(x, y)
      local a, b = x:get(0), x:get(1)
      y:set(0, math.tan(a) + math.acos(a) * math.log(b, 10) + math.log(b, a + 3) + math.fmod(b * 9, a) + b // a)
      y:set(1, b % a + math.atan(b) + math.rad(a) * math.deg(b) + select(2, math.modf(b)) + math.ceil(a) + 2 ^ -a)
    end
    local x, f = doubles({ 0.3, 1.73 }), functional(apply)
    for _, direction in ipairs({ doubles({ 1, 0 }), doubles({ 0, 1 }) }) do
      local wanted = (f(x + direction * 1e-6) - f(x - direction * 1e-6)) / 2e-6
      expect.close(select(2, tn.jvp(f, { x }, { direction })), wanted)
      expect.close((gradient_of(f, x) * direction):sum(), wanted:sum())
    end
  end)

  it("reaches captured tensors, and leaves out integers", function()
    local table_of, counts = nil, tn.tensor({ 2, 0, 2 })
    local look_up = tn.kernel(function(y)
      for i = 0, #counts - 1 do
        y:set(i, table_of:get(counts:get(i)) * counts:get(i) + table_of:get(1))
      end
    end)
    local function f(values)
      local y = values:empty_like()
      table_of = values
      look_up(y)
      table_of = nil
      return y
    end
    expect.equal(gradient_of(f, doubles({ 1, 2, 3 })), { 0, 3, 4 })
  end)

  it("sums many terms without loss, whatever the dtype", function()
    local scale = tn.kernel(function(gain, x, y)
      for i = 0, #x - 1 do
        y:set(i, gain:get() * x:get(i))
      end
    end)
    for dtype, tolerance in pairs({ float32 = 1e-7, float16 = 1e-3, bfloat16 = 1e-2 }) do
      local x = tn.full({ 300000 }, 0.1, { dtype = dtype })
      local gradient = gradient_of(function(gain)
        local y = x:empty_like()
        scale(gain, x, y)
        return y
      end, tn.ones({}, { dtype = dtype }))
      assert.equal(dtype, gradient.dtype)
      expect.close(gradient, 300000 * x:get(0), tolerance)
    end
  end)

  it("is right for a stencil of any width, whichever tensors its variables show", function()
    local function steps(old, now, speeds, is_in_place)
      if is_in_place then old = now end
      for _ = 1, 3 do
        for row = 1, #now - 2 do
          for j = 2, now:size(1) - 2 do
            local around = now[row]:get(j - 2)
              - now:get(row, j + 1) * 0.5
              + now:get(row - 1, j) * now:get(row - 1, j + 1)
            old:set(row, j, now:get(row, j) - old:get(row, j) + speeds:get(j - 1) * speeds:get(j) * around)
          end
        end
        old, now = now, old
      end
    end
    local function linear(x, y)
      for i = 0, #x - 1 do
        y:set(i, x:get(i - 1) + 2 * x:get(i) + 3 * x:get(i - 2))
      end
    end
    local kernel = tn.kernel(steps)
    tn.manual_seed(1)
    for _, width in ipairs({ 6, 27, 62 }) do
      local x, speeds = tn.rand({ 4, width }, { dtype = "float64" }), tn.rand({ width }, { dtype = "float64" }) / 2
      for _, is_in_place in ipairs({ false, true }) do
        local function loss(a, b)
          local old, now = a:cos(), a:clone()
          kernel(old, now, b, is_in_place)
          return (old * now):sin():sum()
        end
        local by_x, by_speeds = tn.grad(loss, { wrt = { 1, 2 } })(x, speeds)
        local _, slope = tn.jvp(loss, { x, speeds }, { x:exp(), speeds:exp() })
        expect.close((by_x * x:exp()):sum() + (by_speeds * speeds:exp()):sum(), slope, 1e-11)
      end
      local weighted = gradient_of(function(a) return functional(linear)(a) * speeds end, x[0])
      expect.close(weighted, speeds:roll(-1) + 2 * speeds + 3 * speeds:roll(-2), 1e-14)
    end
  end)

  it("keeps its digits in the tails of tanh", function()
    local tanh = rawget(math, "tanh")
    local saturate = functional(function(x, y) y:set(0, tanh(x:get(0))) end)
    expect.close(gradient_of(saturate, doubles({ 25 })) * math.exp(50), { 4 }, 1e-14)
    expect.equal(gradient_of(saturate, doubles({ -1000 })), { 0 })
  end)

  it("raises what the kernel raises, even where its result is not needed", function()
    local checked = functional(function(x, y)
      for i = 0, #x - 1 do
        tn.check(x:get(i) > 0, "element %d is not positive", i)
        y:set(i, 2 * x:get(i))
      end
    end)
    expect.raises(function() tn.jit(gradient_of)(checked, doubles({ 1, -1 })) end, "element 1 is not positive")
  end)

  it("checks the indices of accesses that it does not need", function()
    local needless = {
      function(x, _, at) return x:get(at) end,
      function(x, _, at) return x:get(0) > 0 and x:get(at) end,
      function(_, grid, at) return grid[at] end,
      function(_, grid, at) grid:set(0, at, 1) end,
      function(x, _, at) tn.scratch("float64", 2):set(at, x:get(0)) end,
    }
    for _, access in ipairs(needless) do
      local f = functional(function(x, y, grid, at)
        for i = 0, #x - 1 do
          access(x, grid, at * i)
          y:set(i, x:get(i) ^ 2)
        end
      end)
      local function squares(at)
        return function(x) return f(x, tn.zeros(2, 2), at) end
      end
      local backwards = tn.jit(function(x, at) return gradient_of(squares(at), x) end)
      local forwards = tn.jit(function(x, at) return select(2, tn.jvp(squares(at), { x }, { x:ones_like() })) end)
      for _, derivative in ipairs({ backwards, forwards }) do
        expect.equal(derivative(doubles({ 1, 3 }), -2), { 2, 6 })
        expect.raises(function() derivative(doubles({ 1, 3 }), 2) end, "kernel_spec.lua", "index 2 is out of range")
        expect.raises(function() derivative(doubles({ 1, 3 }), -3) end, "index -3 is out of range")
      end
    end
  end)

  it("is the same on one thread and on two", function()
    local weigh = functional(function(x, y, weights)
      local bias = weights:get(0) ^ 2
      for row in tn.parallel(#x) do
        for i = 0, x:size(1) - 1 do
          y:set(row, i, math.sin(x:get(row, i) * weights:get(i)) * bias)
        end
      end
    end)
    tn.manual_seed(1)
    local x, weights = tn.randn({ 400, 300 }, { dtype = "float64" }), tn.randn({ 300 }, { dtype = "float64" })
    local wanted =
      { tn.grad(function(a, w) return ((a * w):sin() * w[0] ^ 2):sum() end, { wrt = { 1, 2 } })(x, weights) }
    local before = tn.get_num_threads()
    finally(function() tn.set_num_threads(before) end)
    for threads = 1, 2 do
      tn.set_num_threads(threads)
      for wrt = 1, 2 do
        expect.close(
          tn.grad(function(a, w) return weigh(a, w):sum() end, { wrt = wrt })(x, weights),
          wanted[wrt],
          1e-10
        )
      end
    end
  end)
end)

describe("a kernel under jit and vmap", function()
  local add_up = tn.kernel(function(x, total)
    for i = 0, #x - 1 do
      total:set(0, total:get(0) + x:get(i))
    end
  end)

  it("writes its tensors in order with other ops", function()
    local step = tn.jit(function(x, totals)
      local before = totals:sum()
      add_up(x * 2, totals["1:"])
      add_up(x, totals)
      return totals:sum() - before
    end)
    local totals = doubles({ 10, 20 })
    expect.equal(step(doubles({ 1, 2 }), totals), 9)
    expect.equal(step(doubles({ 0, 1 }), totals), 3)
    expect.equal(totals, { 14, 28 })
  end)

  it("runs though it writes nothing", function()
    local validate = tn.kernel(function(x) tn.check(x:get(0) > 0, "not positive") end)
    local function f(x)
      validate(x)
      return x + 1
    end
    expect.equal(tn.jit(f)(doubles({ 1 })), { 2 })
    expect.raises(function() tn.jit(f)(doubles({ -1 })) end, "not positive")
    expect.raises(function() tn.jit(tn.vmap(f))(doubles({ { 1 }, { -1 } })) end, "not positive")
  end)

  it("takes an empty batch, and refuses to write a batch to one tensor", function()
    expect.shape(tn.vmap(products)(tn.zeros(0, 3)), { 0, 3 })
    local total = doubles({ 0 })
    expect.raises(function()
      tn.vmap(function(x) add_up(x, total) end)(doubles({ { 1 }, { 2 } }))
    end, "whole batch")
  end)

  it("refuses a read-only tensor, and a real result of a meta one", function()
    expect.raises(function() tn.jit(add_up)(doubles({ 1 }), doubles({ 0 }):frozen()) end, "total", "read-only")
    expect.raises(function() add_up(tn.empty({ 1 }, { device = "meta" }), tn.zeros(1)) end, "meta")
  end)

  it("runs inside a scan", function()
    local function run(rows)
      return tn.scan(function(carry, row) return products(carry + row), carry:sum() end, rows[0], rows)
    end
    local rows = doubles({ { 1, 2 }, { 0.5, -1 } })
    expect.equal(tn.jit(run)(rows), { 2.5, 17.5 })
    expect.equal(tn.jit(gradient_of)(run, rows), gradient_of(run, rows))
  end)
end)

describe("tensors that overlap", function()
  local function chain(x, y)
    for i in tn.parallel(#x) do
      y:set(i, x:get(i) * x:get(0) + y:get(i))
    end
  end
  local kernel = tn.kernel(chain)
  local VIEWS = {
    same = function(a) return a, a end,
    shifted = function(a) return a[":-1"], a["1:"] end,
    reversed = function(a) return a["::-1"], a end,
    interleaved = function(a) return a["::2"], a["1::2"] end,
    apart = function(a) return a[":2"], a["2:"] end,
  }

  for name, views in pairs(VIEWS) do
    it("give the plain function's result under every transform: " .. name, function()
      local function through(f)
        return function(x)
          local a = x:clone()
          f(views(a))
          return a
        end
      end
      local x, direction = doubles({ 0.5, 2, -1, 3 }), doubles({ 1, -2, 0.5, 4 })
      local f, plain = through(kernel), through(chain)
      expect.equal(tn.jit(f)(x), plain(x))
      expect.equal(tn.vmap(f)(tn.stack({ x, direction })), tn.stack({ plain(x), plain(direction) }))
      local slope = (plain(x + 1e-6 * direction) - plain(x - 1e-6 * direction)) / 2e-6
      expect.close(select(2, tn.jvp(f, { x }, { direction })), slope)
      expect.close((gradient_of(f, x) * direction):sum(), slope:sum())
    end)
  end

  it("are noticed at each call of a compiled function", function()
    local compiled = tn.jit(function(x, y) kernel(x, y) end)
    compiled(doubles({ 1, 1, 1 }), doubles({ 1, 1, 1 }))
    for _, views in ipairs({ VIEWS.shifted, function(a) return a["1:"], a[":-1"] end }) do
      local got, wanted = doubles({ 2, 3, 4, 5 }), doubles({ 2, 3, 4, 5 })
      compiled(views(got))
      chain(views(wanted))
      expect.equal(got, wanted)
    end
  end)

  it("are refused where the overlap cannot be followed", function()
    local x = doubles({ { 1, 2 }, { 3, 4 } })
    expect.raises(function() tn.vmap(kernel)(x, x) end, "overlaps", "clone")
    expect.raises(function() tn.jit(kernel)(x[0]:view("int64"), x[0]) end, "overlaps", "clone")
    expect.equal(x, { 1, 2, 3, 4 })
  end)
end)
