-- Loops over the rows of a large tensor, which transforms and plans update in place.
local expect = require("spec.support.expect")
local tn = require("tenon")

local ROWS, WIDTH = 6, 1024

--- Reads and writes rows and columns in a seeded order, and keeps some of what it has read until the end.
local function random_program(seed)
  return function(x)
    local state = seed
    local function draw(count)
      state = (state * 1103515245 + 12345) % (1 << 31)
      return state // 65536 % count
    end
    local y, total = x * 0.5, 0
    for _ = 1, 12 do
      local i, j, kind = draw(ROWS), draw(ROWS), draw(7)
      if kind == 0 then
        y[i] = y[j]:sin() * x[i]
      elseif kind == 1 then
        y[i]:mul_(y[j]:cos())
      elseif kind == 2 then
        y[i] = y[j]
      elseif kind == 3 then
        y:select(1, i):add_(y:select(1, j):tanh())
      elseif kind == 4 then
        total = total + y:square():mean()
      else
        total = total + y[i]:square():mean()
      end
    end
    return total + y:sin():mean()
  end
end

describe("writing the rows of a large tensor", function()
  it("gives the plain values, and derivatives that agree with differences", function()
    tn.manual_seed(5)
    local x, direction =
      tn.randn({ ROWS, WIDTH }, { dtype = "float64" }), tn.randn({ ROWS, WIDTH }, { dtype = "float64" })
    for seed = 1, 12 do
      local f, before = random_program(seed), x:clone()
      local slope = (f(x + direction * 1e-6) - f(x - direction * 1e-6)) / 2e-6
      local value, gradient = tn.value_and_grad(f)(x)
      expect.close(value, f(x), 1e-12)
      expect.close((gradient * direction):sum(), slope, 1e-7)
      expect.close(select(2, tn.jvp(f, { x }, { direction })), slope, 1e-7)
      assert.is_true(tn.jit(tn.grad(f))(x):allclose(gradient, 1e-9, 1e-12))
      assert.is_true(tn.vmap(tn.grad(f))(tn.stack({ direction, x }))[1]:allclose(gradient, 1e-9, 1e-12))
      local function along(t) return (tn.grad(f)(t) * direction):sum() end
      assert.is_true(tn.grad(along)(x):allclose(select(2, tn.jvp(tn.grad(f), { x }, { direction })), 1e-9, 1e-12))
      assert.is_true(x:equal(before))
    end
  end)

  it("moves bytes in proportion to the rows", function()
    local function filled(t)
      local y = t:zeros_like()
      for i = 1, #t - 1 do
        y[i] = t[i] * y[i - 1]
      end
      return y:sum()
    end
    local function scanned(t)
      return tn.fori_loop(0, #t, function(i, y)
        tn.cond(i:gt(0), function() y[i] = t[i] * 2 end, function() end)
        return y
      end, t:zeros_like())
    end
    local function allocated(f, rows)
      local x = tn.ones(rows, WIDTH)
      f(x)
      collectgarbage()
      collectgarbage("stop")
      local before = tn.memory().live
      f(x)
      local bytes = tn.memory().live - before
      collectgarbage("restart")
      return bytes
    end
    assert.is_true(allocated(tn.grad(filled), 64) < 6 * allocated(tn.grad(filled), 16))
    local function moved(f, rows)
      local x, bytes = tn.ones(rows, WIDTH), 0
      f(x)
      for name, tally in pairs(tn.profile(f, x).ops) do
        bytes = bytes + ((name == "copy" or name:find("fused") or name:find("add")) and tally.bytes or 0)
      end
      return bytes
    end
    for _, f in ipairs({ tn.jit(tn.grad(filled)), tn.jit(scanned) }) do
      assert.is_true(moved(f, 64) < 6 * moved(f, 16))
    end
  end)
end)
