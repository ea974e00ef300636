local expect = require("spec.support.expect")
local steps = require("spec.support.steps")
local tn = require("tenon")

describe("attention that is written out", function()
  local q, k, v = tn.randn(2, 3, 20, 8), tn.randn(2, 1, 70, 8), tn.randn(2, 3, 70, 16)
  local bias, hidden = tn.randn(20, 70), tn.arange(70):gt(tn.arange(20):unsqueeze(1) * 2)
  local function attention(change)
    return function(query, key, value) return change(query:matmul(key.mT)):softmax(-1):dropout(0.5, false):matmul(value) end
  end

  it("becomes one primitive", function()
    for _, change in ipairs({
      function(s) return s end,
      function(s) return s / 3 end,
      function(s) return bias + 0.25 * s end,
      function(s) return (s * 0.5):masked_fill(hidden, -math.huge) end,
      function(s) return tn.where(hidden, s, -math.huge) end,
    }) do
      local f = attention(change)
      local compiled = tn.jit(f)
      assert.matches("^%a* ?attention$", steps(compiled, q, k, v))
      expect.close(compiled(q, k, v), f(q, k, v), 1e-5)
    end
  end)

  it("takes several masks, with reshapes between them", function()
    local by_head, by_batch = tn.randn(3, 1, 70), tn.randn(2, 1, 20, 70)
    for _, change in ipairs({
      function(s) return s + bias + by_head end,
      function(s) return by_batch + (s * 0.5 + by_head) end,
      function(s) return ((s + bias):view(1, 2, 3, 20, 70) + by_batch):view(2, 3, 20, 70) end,
    }) do
      local f = attention(change)
      local compiled = tn.jit(f)
      assert.matches("attention$", steps(compiled, q, k, v))
      expect.close(compiled(q, k, v), f(q, k, v), 1e-5)
    end
    local across_dims = tn.randn(3, 1, 1, 1)
    local f = attention(function(s) return (s:view(3, 2, 20, 70) + across_dims):view(2, 3, 20, 70) end)
    expect.close(tn.jit(f)(q, k, v), f(q, k, v), 1e-5)
  end)

  it("gives NaN where the separate ops do", function()
    local mask, values = hidden:clone(), v:clone()
    mask[3], values[0][0][69][0] = true, math.huge
    local f = attention(function(s) return s:masked_fill(mask, -math.huge) end)
    assert.is_true(f(q, k, values)[1][1][3]:isnan():all():item())
    expect.close(tn.jit(f)(q, k, values), f(q, k, values), 1e-5)
  end)

  it("is left alone where it is something else, or its weights are wanted", function()
    local wide = tn.randn(4, 1, 1, 1, 70)
    for _, f in ipairs({
      attention(function(s) return s:masked_fill(hidden, -1) end),
      attention(function(s) return s * bias end),
      attention(function(s) return s + wide end),
      attention(function(s) return 2 / (s * s + 1) end),
      function(query, key, value) return query:matmul(key.mT):softmax(-2):matmul(value) end,
      function(query, key, value)
        local weights = query:matmul(key.mT):softmax(-1)
        return weights:matmul(value), weights
      end,
    }) do
      local compiled = tn.jit(f)
      assert.does_not_match("attention", steps(compiled, q, k, v))
      expect.close(compiled(q, k, v), (f(q, k, v)), 1e-5)
    end
  end)
end)
