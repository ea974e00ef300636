-- What a call does with its arguments before a body sees them.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

describe("an op with a dtype argument", function()
  it("makes its result in the dtype of out", function()
    expect.equal(tn.full({ 1 }, 0.1, { out = doubles({ 0 }) }), 0.1)
    expect.equal(tn.linspace(0, 0.1, 2, { out = doubles({ 0, 0 }) }), { 0, 0.1 })
    expect.equal(tn.full_like(tn.zeros(1), 0.1, { out = doubles({ 0 }) }), 0.1)
    expect.equal(tn.jit(function(out) return tn.full({ 1 }, 0.1, { out = out }) end)(doubles({ 0 })), 0.1)
    expect.equal(tn.full({ 1 }, 0.1, { dtype = "float32", out = doubles({ 0 }) }), tn.tensor({ 0.1 }):double())
  end)

  it("draws no 1 for a narrow out, and no integers that do not fit", function()
    local out = tn.empty({ 1 << 14 }, { dtype = "bfloat16" })
    assert.is_true(tn.rand(out.shape, { out = out }):lt(1):all():item())
    assert.is_true(tn.rand_like(out:float(), { out = out }):lt(1):all():item())
    expect.raises(function() tn.randint(1000, { 4 }, { out = tn.zeros({ 4 }, { dtype = "int8" }) }) end, "int8")
  end)

  it("reduces in the dtype of out where that is wider, and never where it is narrower", function()
    expect.equal(tn.sum(tn.tensor({ 2 ^ 24, 1, 1, 1 }), { dim = 0, out = doubles(0) }), 2 ^ 24 + 3)
    expect.equal(tn.sum(doubles({ 2 ^ 24 + 1, -(2 ^ 24) }), { dim = 0, out = tn.tensor(0.0) }), 1)
    expect.raises(function() tn.sum(tn.tensor({ 0.5 }), { dim = 0, out = tn.tensor(0) }) end, "cannot write")
  end)
end)

describe("a script's op", function()
  local library
  before_each(function() library = tn.Library("calls") end)
  after_each(function() library:close() end)

  it("keeps the digits of a number that it computes with beside a float64 tensor", function()
    library:op("fade(Tensor x, Tensor weight) -> Tensor", function(x, weight) return x * (1 - weight) end)
    local function fade(x) return tn.ops.calls.fade(x, 0.1) end
    for _, f in ipairs({ fade, tn.jit(fade), tn.vmap(fade), tn.grad(function(x) return fade(x):sum() end) }) do
      expect.equal(f(doubles({ 1 })), 0.9, "float64")
    end
    assert.are.equal("float32", fade(tn.tensor(1.0)).dtype)
  end)

  it("with a CPU body writes only to the arguments that its schema marks", function()
    local function clear(items) items[1]:fill_(0) end
    library:op("plain(Tensor x) -> ()", clear, { key = "CPU" })
    library:op("listed(Tensor[] xs) -> ()", clear, { key = "CPU" })
    library:op("marked(Tensor(a!) x) -> ()", clear, { key = "CPU" })
    local x = tn.ones(2)
    expect.raises(function() tn.ops.calls.plain(x) end, "read-only")
    expect.raises(function() tn.ops.calls.listed({ x }) end, "read-only")
    expect.equal(x, { 1, 1 })
    tn.ops.calls.marked(x)
    expect.equal(x, { 1, 0 })
  end)
end)

describe("an option", function()
  it("is used or refused, never ignored", function()
    local x = tn.ones(2, 3, 4, 5)
    assert.are.equal(1, x:double({ memory_format = "channels_last" }):stride(1))
    expect.raises(function() x:float({ bogus = true }) end, "bogus")
    expect.raises(function() x:is_contiguous({ memory_format = "channels_last" }) end, "no options")
    expect.raises(function() tn.Generator(1, { device = "cpu" }) end, "no options")
    expect.raises(function() tn.from_dlpack(tn.to_dlpack(x), { copy = true }) end, "no options")
    expect.raises(function() tn.convolution(x, x, nil, { 1 }, { 0 }, { 1 }, false, { 1 }, 1) end, "output_padding")
  end)
end)

describe("ipairs", function()
  it("refuses a tensor, whose first row it would skip", function()
    expect.raises(function()
      for _, row in ipairs(tn.ones(3)) do
        if row:item() == 1 then break end
      end
    end, "x:iter")
  end)
end)
