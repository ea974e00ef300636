local expect = require("spec.support.expect")
local tn = require("tenon")

local T = tn.tensor

--- Checks `f` against what it gives when run plainly.
local function same_when_compiled(f, ...)
  local wanted = f(...)
  assert.is_false(wanted:isnan():any():item())
  expect.close(tn.jit(f)(...), wanted)
end

local function slope_of(f)
  return function(x) return (select(2, tn.jvp(f, { x }, { x:ones_like() }))) end
end

describe("a path that is not taken", function()
  it("puts no NaN in a derivative through a result or a carry that is not used", function()
    local functions = {
      function(xs)
        return (tn.scan(function(c, x) return c + x, x:sqrt() end, T(0.0), xs))
      end,
      function(xs)
        return select(2, tn.scan(function(c, x) return (c * x):sqrt(), c end, T(1.0), xs:flip(0))):sum()
      end,
      function(xs)
        return tn.foreach_loop(xs:flip(0), function(c, x) return { c[1] + c[2], x:sqrt() } end, { T(0.0), T(0.0) })[1]
      end,
      function(xs)
        return tn.foreach_loop(xs + 1, function(c, x) return c:sqrt() + x end, T(0.0))
      end,
      function(xs)
        return (tn.cond(xs[0]:ge(0), function(v) return v * 3, v:log() end, function(v) return -v, v end, xs[0]))
      end,
    }
    for _, f in ipairs(functions) do
      same_when_compiled(tn.grad(f), T({ 0.0, 4.0 }))
    end
    same_when_compiled(slope_of(functions[4]), T({ 0.0, 4.0 }))
  end)

  it("puts no NaN in the gradient of a weight that the examples share", function()
    local function loss(w, xs)
      return tn.vmap(function(x)
        return tn.cond(x:gt(0), function() return w * x:sqrt() end, function() return w * x end)
      end)(xs):sum()
    end
    for _, slope in ipairs({ tn.grad(loss), tn.jit(tn.grad(loss)) }) do
      expect.close(slope(T(1.0), T({ 16.0, -1.0 })), 3)
      expect.close(slope(T(1.0), T({ -2.0, -1.0 })), -3)
    end
  end)

  it("cannot make an example raise or hang", function()
    local costs = T({ 1, 10, 100 })
    local function doubled(x)
      return tn.while_loop(function(v) return v:lt(100) end, function(v) return v * 2 end, x)
    end
    local function from(first)
      local function step(s) return { i = s.i + 1, sum = s.sum + costs[s.i] } end
      return tn.while_loop(function(s) return s.i:lt(3) end, step, { i = first, sum = 0 }).sum
    end
    local functions = {
      function(n)
        return tn.cond(n:ne(0), function() return 12 // n end, function() return n end)
      end,
      function(n)
        return tn.cond(n:lt(3), function() return costs[n] end, function() return n end)
      end,
      function(n) return tn.cond(n:gt(0), doubled, tn.neg, n) end,
      from,
    }
    for _, f in ipairs(functions) do
      for _, numbers in ipairs({ { 2, 0, 7, 1 }, { 0, 0, 0, 0 }, { 7, 7, 9, 3 } }) do
        local wanted = {}
        for i, n in ipairs(numbers) do
          wanted[i] = f(T(n)):item()
        end
        expect.equal(tn.vmap(f)(T(numbers)), wanted)
        expect.equal(tn.jit(tn.vmap(f))(T(numbers)), wanted)
        expect.equal(tn.vmap(tn.vmap(f))(T(numbers):view(2, 2)):flatten(), wanted)
      end
      expect.shape(tn.jit(tn.vmap(f))(tn.zeros({ 0 }, { dtype = "int64" })), { 0 })
    end
  end)
end)
