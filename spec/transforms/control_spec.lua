local expect = require("spec.support.expect")
local tn = require("tenon")

local T = tn.tensor

--- Checks `f`, which gives a 0-d tensor, against `plain` under the transforms and their nestings.
local function behaves_like(plain, f, inputs, has_reverse_mode)
  local batch, values, slopes = tn.stack(inputs), {}, {}
  local function slope(x) return (select(2, tn.jvp(f, { x }, { x:ones_like() }))) end
  for i, x in ipairs(inputs) do
    values[i], slopes[i] = tn.value_and_grad(plain)(x)
    for _, run in ipairs({ f, tn.jit(f), tn.jit(f, { backend = "reference" }) }) do
      expect.close(run(x), values[i], 1e-5)
    end
    expect.close(tn.grad(f)(x), slopes[i], 1e-5)
    expect.close(tn.jit(slope)(x), slopes[i]:sum(), 1e-5)
  end
  expect.close(tn.vmap(f)(batch), tn.stack(values), 1e-5)
  expect.close(tn.jit(tn.vmap(f))(batch), tn.stack(values), 1e-5)
  if not has_reverse_mode then return end
  expect.close(tn.jit(tn.vmap(tn.grad(f)))(batch), tn.stack(slopes), 1e-5)
  expect.close(tn.jit(tn.grad(function(xs) return tn.vmap(f)(xs):sum() end))(batch), tn.stack(slopes), 1e-5)
  local function curvature(g)
    return tn.grad(function(x) return tn.grad(g)(x):sum() end)
  end
  expect.close(tn.jit(curvature(f))(inputs[1]), curvature(plain)(inputs[1]), 1e-5)
end

describe("control flow", function()
  local inputs = { T({ 0.5, 1.5, -0.25 }), T({ -2.0, 0.25, 0.5 }), T({ 3.0, 4.0, 5.0 }) }

  it("branches with cond, over operands, captured tensors and writes", function()
    local function with(cond)
      return function(x)
        local extra = x * 2
        local result = cond(
          x:sum():gt(0),
          function(p) return { (p.y * x):sin(), extra:mul_(x) * 1 } end,
          function(p) return { p.y, x } end,
          { y = x:exp() }
        )
        return (result[1] + result[2] + extra):sum()
      end
    end
    behaves_like(
      with(function(test, yes, no, p) return (test:item() and yes or no)(p) end),
      with(tn.cond),
      inputs,
      true
    )
  end)

  it("scans, with a carry that changes in place and a captured tensor", function()
    local function step(carry, item, x) return (carry * x:mean()):add_(item):tanh(), carry * item end
    behaves_like(function(x)
      local carry, total = x[0] * 1, 0
      for _, item in x:iter() do
        local y
        carry, y = step(carry, item, x)
        total = total + y
      end
      return carry + total
    end, function(x)
      local last, ys = tn.scan(function(carry, item) return step(carry, item, x) end, x[0], x)
      return last + ys:sum()
    end, inputs, true)
  end)

  it("counts with fori_loop and folds with foreach_loop, nested", function()
    behaves_like(function(x) return (x * x):sum() * 3 + x:sum() * 3 end, function(x)
      local seen = x:zeros_like()
      local total = tn.fori_loop(0, 3, function(i, so_far)
        seen:add_(x)
        return so_far + tn.foreach_loop(x, function(sum, item) return sum + x[i] * item * 0 + item * item end, 0)
      end, 0)
      return total + seen:sum()
    end, inputs, true)
  end)

  it("loops with while_loop, each example for as long as it needs", function()
    behaves_like(function(x)
      local steps = 0
      while x:abs():sum():gt(1):item() do
        x, steps = x / 2, steps + 1
      end
      return x:sin():sum() + steps
    end, function(x)
      local last = tn.while_loop(
        function(now) return now.x:abs():sum():gt(1) end,
        function(now) return { x = now.x / 2, steps = now.steps + 1 } end,
        { x = x, steps = 0 }
      )
      return last.x:sin():sum() + last.steps
    end, inputs, false)
    local function shrink(x)
      return tn.while_loop(function(v) return v:gt(1) end, tn.sqrt, x)
    end
    expect.raises(function() tn.jit(tn.grad(shrink))(T(9.0)) end, "reverse mode", "tn.scan")
  end)

  it("records a loop once, whatever its length", function()
    local function sum_to(stop)
      return tn.fori_loop(1, stop, function(i, total) return total + i end, 0)
    end
    assert.equal(#tn.graph(sum_to, 3).nodes, #tn.graph(sum_to, 1000).nodes)
    expect.equal(tn.jit(sum_to)(T(5)), 10)
    expect.equal(sum_to(0), 0)
    expect.shape(select(2, tn.scan(function(carry, x) return carry, x * 2 end, 0, tn.zeros(0, 3))), { 0, 3 })
  end)

  it("prints a scan with its length and its direction, and refuses unknown options", function()
    local function digits(xs)
      return tn.scan(function(c, x) return c * 10 + x, c end, T(0.0), xs, { reverse = true })
    end
    assert.matches("tenon::scan%(.*, length=3, reverse=true%)\n    graph%(", tostring(tn.graph(digits, tn.ones(3))))
    for _, run in ipairs({ digits, tn.jit(digits) }) do
      local last, steps = run(T({ 1.0, 2.0, 3.0 }))
      expect.equal(last, 321)
      expect.equal(steps, { 32, 3, 0 })
    end
    expect.raises(function() tn.scan(tn.add, 0, tn.ones(2), { revers = true }) end, "'revers'", "'reverse'")
    expect.raises(function() tn.foreach_loop(tn.ones(2), tn.add, 0, { reverse = true }) end, "'reverse'")
    expect.raises(function() tn.fori_loop(0, 2, tn.add, 0, { unroll = 2 }) end, "'unroll'")
    expect.raises(function() tn.while_loop(tn.any, tn.neg, 0, { limit = 2 }) end, "'limit'")
  end)

  it("makes one kernel of a long scan over scalars, with the plain scan's bits", function()
    local gain, taps = T(0.3), T({ 0.5, -0.25, 0.125 })
    local bodies = {
      { T(0.0), function(c, x) return c * 0.9 + x * gain, c end },
      { T(0.5):double(), function(c, x) return tn.add(c:tanh(), x, { alpha = 0.1 }):clamp(-1, 1), c:exp() / 3 end },
      { { T(1.0), T(2.0) }, function(c, x) return { c[2], (c[1] * x):sin() }, x:gt(c[1]) end },
      { T(0), function(c, x) return (c * 7 + x:gt(0) + 1) % 11, tn.where(c:lt(5) & x:le(0.1), x, c) end },
      {
        T(0.0),
        function(c, x)
          return tn.cond(x:gt(c), tn.maximum, function(a) return a * 0.99 end, c, x), c:long()
        end,
      },
      {
        tn.zeros(2),
        function(z, x)
          local y = taps[0] * x + z[0]
          z[0] = taps[1] * y + z[1]
          z[1] = taps[2] * x
          return z, tn.stack({ y, x }) * z
        end,
      },
    }
    tn.manual_seed(2)
    local xs = tn.randn(200)[{ "::2" }]
    for i, case in ipairs(bodies) do
      local function f(t)
        local last, ys = tn.scan(case[2], case[1], t, { reverse = i % 2 == 0 })
        return type(last) == "table" and tn.stack(last) or last, ys
      end
      local compiled, wanted = tn.jit(f), { f(xs) }
      for k, got in ipairs({ compiled(xs) }) do
        assert.same({ wanted[k].dtype, wanted[k]:tobytes() }, { got.dtype, got:tobytes() })
      end
      assert.equal(1, tn.profile(compiled, xs).ops["tenon::scan"].calls)
    end
    local slope = tn.grad(function(t) return select(2, tn.scan(bodies[1][2], t[0], t)):square():sum() end)
    expect.close(tn.jit(slope)(xs), slope(xs), 1e-5)
  end)

  it("profiles each step inside a compiled loop, with its labels", function()
    local summed = tn.with_metadata({ part = "inner" }, function(x) return x:cumsum(0) end)
    local f = tn.jit(function(xs)
      return tn.foreach_loop(xs, function(c, x) return summed(c + x) end, xs[0])
    end)
    f(tn.ones(5, 3))
    assert.equal(5, tn.profile(f, tn.ones(5, 3)).labels["part=inner"].calls)
  end)

  it("reads and writes through narrow at a position that a loop computes", function()
    local function windows(given)
      local x = given * 1
      local total = tn.fori_loop(0, 3, function(i, so_far)
        local part = x:narrow(0, i - 3, 1)
        part:mul_(x:sum())
        x:mul_(0.5)
        return so_far + part
      end, x[":1"] * 0)
      return (total + x):sum()
    end
    behaves_like(windows, windows, inputs, true)
    expect.raises(function() tn.jit(tn.narrow)(tn.ones(3), 0, T(2), 2) end, "start")
  end)

  it("differentiates a scan that draws random numbers", function()
    local function noisy(x)
      return tn.foreach_loop(x, function(total, item) return total + item * tn.rand({}) end, 0.0)
    end
    local value, gradient = tn.jit(tn.value_and_grad(noisy))(tn.ones(4))
    expect.close(value, gradient:sum())
  end)

  it("refuses branches and carries that differ", function()
    local function recorded(f)
      return function() tn.jit(f)(tn.ones(2)) end
    end
    expect.raises(recorded(function(x) return tn.cond(x[0], tn.sum, tn.neg, x) end), "second branch", "[2]")
    expect.raises(
      recorded(function(x)
        return tn.cond(x[0], function() return 1 end, function() return 2 end)
      end),
      "only tensors"
    )
    expect.raises(
      recorded(function(x)
        return tn.foreach_loop(x, function(carry) return carry:double() end, x)
      end),
      "carry",
      "float64"
    )
    expect.raises(function() tn.cond(tn.ones(2), print, print) end, "one element")
  end)

  it("refuses a recorded loop that writes to what it runs over", function()
    local function through_row(x)
      return tn.foreach_loop(x, function(c, row) return c + row:mul_(2) end, 0.0)
    end
    local function through_capture(x)
      return tn.foreach_loop(x["1:"], function(c, row) return c + row + x:mul_(2)[0] end, 0.0)
    end
    for _, f in ipairs({ through_row, through_capture }) do
      expect.raises(function() tn.jit(f)(tn.ones(3)) end, "cannot write to what it runs over")
      expect.raises(function() tn.jit(tn.vmap(f))(tn.ones(2, 3)) end, "cannot write to what it runs over")
    end
  end)

  it("shows a write in every captured tensor that overlaps its target", function()
    local function branching(given)
      local x = given * 1
      local head = x[":2"]
      tn.cond(x[0]:gt(0), function() head:mul_(2) end, function() x:add_(1) end)
      return (x * x):sum()
    end
    local function looping(given)
      local x = given * 1
      local head = x[":2"]
      return tn.fori_loop(0, 3, function(_, total)
        total = total + x:sum():sin()
        head:mul_(0.5)
        return total
      end, 0.0)
    end
    -- Under plain grad, each construct is the Lua one.
    behaves_like(branching, branching, inputs, true)
    behaves_like(looping, looping, inputs, true)
  end)

  it("takes no NaN gradient from the branch that an example did not choose", function()
    local roots = tn.vmap(function(x) return tn.cond(x:gt(0), tn.sqrt, tn.neg, x) end)
    local slopes = tn.grad(function(x) return roots(x):sum() end)
    expect.close(slopes(T({ 4.0, -1.0 })), { 0.25, -1 })
    expect.close(tn.jit(slopes)(T({ 4.0, -1.0 })), { 0.25, -1 })
  end)
end)
