-- Transforms give on a device what they give on the CPU.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local tn = require("tenon")

local DEVICE = device.name

local function layer(x, w) return tn.matmul(x, w):tanh():sum() end

describe("a transform on a device", function()
  before_each(function() tn.manual_seed(0) end)

  it("compiles once for each device that a function sees", function()
    local f = tn.jit(function(x) return x * x:sigmoid() + 1 end)
    for _ = 1, 2 do
      device.agrees(1e-6, f, tn.randn({ 4, 5 }))
    end
  end)

  it("differentiates and batches", function()
    local x, w = tn.randn({ 4, 3, 5 }), tn.randn({ 5, 2 })
    device.agrees(1e-5, tn.grad(layer), x, w)
    device.agrees(
      1e-5,
      tn.jit(function(a, b)
        return tn.vmap(function(row) return layer(row, b) end)(a)
      end),
      x,
      w
    )
  end)

  it("carries a gradient back across a transfer, and to a 0-d tensor of the CPU", function()
    local x = tn.tensor({ 1.0, 2 })
    local gradient = tn.grad(function(a) return (a:to(DEVICE) * 3):sum() end)(x)
    expect.equal(gradient, { 3, 3 })
    assert.equal("cpu", gradient.device)
    gradient = tn.grad(function(scale) return (x:to(DEVICE) * scale):sum() end)(tn.tensor(5.0))
    expect.equal(gradient, 3)
    assert.equal("cpu", gradient.device)
  end)

  it("runs control flow", function()
    local function running_sum(xs)
      return tn.scan(function(total, x) return total + x, total * x end, xs[0]:zeros_like(), xs)
    end
    local function branch(x)
      return tn.cond(x:sum():gt(0), function(a) return a + a end, function(a) return a * a end, x)
    end
    local xs = tn.randn({ 6, 3 })
    device.agrees(1e-6, tn.jit(running_sum), xs)
    device.agrees(1e-5, tn.jit(tn.grad(function(x) return select(2, running_sum(x)):sum() end)), xs)
    device.agrees(1e-6, tn.jit(branch), xs)
    device.agrees(1e-6, tn.vmap(branch), xs)
  end)

  it("updates a captured tensor, and follows one that is moved", function()
    local model = { w = tn.ones(3) }
    local step = tn.jit(function() model.w:mul_(2) end)
    step()
    model.w = model.w:to(DEVICE)
    step()
    step()
    expect.equal(model.w, { 8, 8, 8 })
  end)

  it("takes a backend for the device", function()
    local backend = tn.backend("cpu", { device = DEVICE })
    local x = tn.tensor({ 1.0, 2 })
    assert.equal(DEVICE, backend.device)
    assert.equal(DEVICE, backend:to_value({ 1, 2 }, tn.types.array("float32", { 2 })).device)
    expect.equal(tn.jit(tn.neg, { backend = backend })(x:to(DEVICE)), { -1, -2 })
    expect.raises(function() tn.jit(tn.neg, { backend = backend })(x) end, DEVICE, "cpu")
  end)
end)
