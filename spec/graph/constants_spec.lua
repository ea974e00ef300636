local expect = require("spec.support.expect")
local steps = require("spec.support.steps")
local tn = require("tenon")

local function weight(...) return tn.randn(...):frozen() end

describe("constant folding", function()
  it("computes once what depends only on literals and frozen tensors", function()
    local model, x = { w = weight(40, 30) }, tn.randn(30)
    local function f(t, bias) return t * (model.w:softmax(0).T:sum(1) + bias:exp() + tn.arange(30):cumsum(0)) end
    local compiled, bias = tn.jit(f), weight(30)
    assert.equal("mul", steps(compiled, x, bias))
    expect.equal(compiled(x, bias), f(x, bias))
  end)

  it("follows a frozen tensor that is replaced, however often, and lets go of the old one", function()
    local model, x, seen = {}, tn.randn(5000), setmetatable({}, { __mode = "k" })
    local function f(t) return t + model.w:sin().T:flatten(), model.w:cos() end
    local compiled = tn.jit(f)
    for round = 1, 6 do
      model.w = round == 4 and tn.randn(50, 100) or weight(50, 100)
      seen[model.w] = true
      for _ = 1, 2 do
        local sum, cosine = compiled(x)
        expect.equal(sum, (f(x)))
        expect.equal(cosine, model.w:cos())
        cosine:zero_()
      end
    end
    model.w = nil
    collectgarbage()
    collectgarbage()
    assert.is_nil(next(seen))
  end)

  it("reads afresh a tensor that can change, in the place of a frozen one too", function()
    local x, w = tn.randn(6), tn.randn(6)
    local function f(t, u) return t * u:exp() end
    local run = tn.backend("cpu"):compile(tn.graph(f, x, weight(6)))
    for _ = 1, 4 do
      expect.equal(run(x, w:add_(1)), f(x, w))
    end
  end)

  it("shares a rearranged weight among the plans for all shapes", function()
    local a, b = weight(200, 300), weight(200, 300)
    local compiled = tn.jit(function(x) return x + tn.cat({ a, b * 2 }):flatten() end)
    compiled(tn.ones(1))
    collectgarbage()
    local before = tn.memory().live
    for rows = 1, 5 do
      expect.equal(compiled(tn.ones(rows, 1))[rows - 1], tn.cat({ a, b * 2 }):flatten() + 1)
    end
    collectgarbage()
    collectgarbage()
    assert.is_true(tn.memory().live - before < a:numel())
  end)

  it("keeps nothing larger than its frozen sources, and draws random numbers at each call", function()
    local w = tn.randn(1 << 18):bfloat16():frozen()
    local compiled = tn.jit(function(x) return x + w:float() + tn.arange(1 << 18):sin() + tn.rand(1) end)
    assert.equal(1, select(2, steps(compiled, tn.ones(1)):gsub("fused", "")))
    assert.is_false(compiled(tn.ones(1)):equal(compiled(tn.ones(1))))
  end)

  it("raises at each call where the constant part does", function()
    local w, index = weight(3), tn.tensor({ 5 }):frozen()
    local compiled = tn.jit(function(x) return x + w:index_select(0, index) end)
    for _ = 1, 4 do
      expect.raises(function() compiled(tn.ones(1)) end, "out of range")
    end
  end)
end)
