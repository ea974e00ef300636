-- Seeded programs of nested branches and loops, with writes in place and carries that change places, under every
-- nesting of transforms. The plain function, with differences for derivatives, is the oracle.
local expect = require("spec.support.expect")
local tn = require("tenon")

local ROUNDS = tonumber(os.getenv("TENON_SPEC_ROUNDS") or "1")

--- Returns a function that changes the table `v`, of three 2 by 2 tensors.
local function random_block(draw, depth, has_while)
  local statements = {}
  for n = 1, 1 + draw(2) do
    local a, b, c, kind, count = draw(3), draw(3), draw(3), draw(depth > 0 and 11 or 6), draw(3)
    local inner = kind > 6 and random_block(draw, depth - 1, has_while)
    local other = kind > 6 and random_block(draw, depth - 1, has_while)
    local function changed(block, v)
      local copy = { v[1]:clone(), v[2]:clone(), v[3]:clone() }
      block(copy)
      return copy
    end
    local function become(v, new) table.move(new, 1, 3, 1, v) end
    statements[n] = ({
      function(v) v[a] = (v[b] * v[c]):sin() end,
      function(v)
        v[a], v[b] = v[b], v[a]
      end,
      function(v) v[a] = v[a].T end,
      function(v) v[a][0]:add_(v[b][1]:cos()) end,
      function(v) v[a] = v[b]:matmul(v[c]):tanh() end,
      function(v) v[a]:mul_(v[b]:mean(1, true):cos()) end,
      function(v)
        become(
          v,
          tn.cond(v[a]:sum():gt(0), function() return changed(inner, v) end, function() return changed(other, v) end)
        )
      end,
      function(v)
        local target = v[b]
        tn.cond(v[a][0][0]:gt(0), function() target[1]:mul_(changed(inner, v)[c][0]:cos()) end, function() end)
      end,
      function(v)
        become(
          v,
          tn.fori_loop(0, count - 1, function(_, carry)
            inner(carry)
            return carry
          end, { v[1], v[2], v[3] })
        )
      end,
      function(v)
        local last, rows = tn.scan(function(carry, row)
          local before = carry[c][0] * 1
          inner(carry)
          carry[b] = carry[b] + row * v[c]:mean()
          return carry, before
        end, { v[1], v[2], v[3] }, v[a], { reverse = count == 1 })
        v[b], v[c] = last[a], rows
      end,
      function(v)
        if not has_while then return inner(v) end
        become(
          v,
          tn.while_loop(function(s) return s.left:gt(0) end, function(s)
            inner(s.v)
            return { left = s.left - 1, v = s.v }
          end, { left = v[a]:gt(0):sum() // 2, v = { v[1], v[2], v[3] } }).v
        )
      end,
    })[kind]
  end
  return function(v)
    for _, statement in ipairs(statements) do
      statement(v)
    end
  end
end

local function random_program(seed, has_while)
  local state = seed * 7919
  local function draw(count)
    state = (state * 1103515245 + 12345) % (1 << 31)
    return state // 65536 % count + 1
  end
  local block = random_block(draw, 2, has_while)
  return function(x)
    local v = { x[0] * 1, x[1] * 1, x[0]:new_full({ 2, 2 }, 0.3) }
    block(v)
    return (v[1] + v[2]:sin() * tn.arange(2)):sum()
  end
end

describe("random control flow", function()
  it("gives what the plain function does, under every transform", function()
    for seed = 1, 24 * ROUNDS do
      local has_while = seed % 3 == 0
      local f = random_program(seed, has_while)
      tn.manual_seed(seed)
      local xs, direction =
        tn.randn({ 3, 2, 2, 2 }, { dtype = "float64" }), tn.randn({ 2, 2, 2 }, { dtype = "float64" })
      local values, slopes = {}, {}
      for i, x in xs:iter() do
        values[i + 1], slopes[i + 1] = f(x), (f(x + direction * 1e-7) - f(x - direction * 1e-7)) / 2e-7
      end
      local function forwards(x) return (select(2, tn.jvp(f, { x }, { direction }))) end
      local function backwards(x) return (tn.grad(f)(x) * direction):sum() end
      local function of_batch(batch)
        return (tn.grad(function(t) return tn.vmap(f)(t):sum() end)(batch) * direction):sum({ 1, 2, 3 })
      end
      local is_right, problem = pcall(function()
        expect.close(tn.jit(f)(xs[0]), values[1], 1e-12)
        expect.close(tn.jit(f, { backend = "reference" })(xs[1]), values[2], 1e-12)
        expect.close(tn.vmap(f)(xs), tn.stack(values), 1e-12)
        expect.close(tn.jit(tn.vmap(f))(xs), tn.stack(values), 1e-12)
        expect.close(tn.jit(forwards)(xs[0]), slopes[1], 1e-6)
        if has_while then return end
        expect.close(tn.jit(backwards)(xs[0]), slopes[1], 1e-6)
        expect.close(tn.jit(seed % 2 == 0 and of_batch or tn.vmap(backwards))(xs), tn.stack(slopes), 1e-6)
      end)
      assert(is_right, ("seed %d: %s"):format(seed, problem))
    end
  end)
end)
