local expect = require("spec.support.expect")
local steps = require("spec.support.steps")
local tn = require("tenon")

describe("a primitive whose result is only copied", function()
  local x, w = tn.randn(2, 6, 5), tn.randn(5, 8)

  local function check(wanted_steps, f)
    local compiled = tn.jit(f)
    assert.equal(wanted_steps, steps(compiled, x))
    expect.equal(compiled(x), f(x))
    assert.same(f(x):stride(), compiled(x):stride())
  end

  it("writes to its slice of a concatenation", function()
    check("matmul matmul copy", function(t) return tn.cat({ t:matmul(w), t, t:matmul(w:narrow(1, 1, 3)) }, 2) end)
  end)

  it("writes in the order that the copy would make", function()
    check("attention", function(t) return t:scaled_dot_product_attention(t, t):transpose(0, 1):contiguous() end)
  end)

  it("keeps its own memory if it is read twice, or if its rows would be strided", function()
    check("matmul convert", function(t) return t:matmul(w).mT:contiguous() end)
    check("matmul cat", function(t)
      local y = t:matmul(w)
      return tn.cat({ y, y })
    end)
  end)
end)
