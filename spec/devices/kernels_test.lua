-- Lua kernels on a device, against the CPU.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local smooth_kernels = require("spec.support.smooth_kernels")
local tn = require("tenon")

local DEVICE = device.name
local SEEDS = tonumber(os.getenv("TENON_KERNEL_SEEDS")) or 4

dofile("bench/loops.lua")

local LOOP_OPS = {
  fir = function() return tn.randn({ 3, 40 }), tn.randn({ 5 }) end,
  compressor = function() return tn.randn({ 3, 40 }) end,
  tridiagonal = function() return tn.rand({ 3, 100 }) + 2, tn.rand({ 3, 100 }), tn.randn({ 3, 100 }) end,
  gravity = function() return tn.randn({ 20, 3 }), tn.rand({ 20 }) end,
  viterbi = function() return tn.randn({ 9, 4 }), tn.randn({ 4, 4 }) end,
  shortest_paths = function() return tn.rand({ 6, 6 }) end,
  histogram = function() return tn.randn({ 100 }) end,
  median_filter = function() return tn.randn({ 30 }) end,
  components = function() return tn.randint(20, { 20, 2 }) end,
  life = function() return tn.randint(2, { 9, 9 }):to("uint8") end,
  crc32 = function() return tn.randint(256, { 3, 10 }):to("uint8") end,
  march_rays = function() return tn.rand({ 5, 30 }), tn.rand({ 5, 30 }) end,
}

local function all_gradients(f)
  return function(...)
    local y, pullback = tn.vjp(f, ...)
    return pullback(y)
  end
end

describe("a kernel on a device", function()
  before_each(function() tn.manual_seed(0) end)

  for name, inputs in pairs(LOOP_OPS) do
    it("computes " .. name .. ", and its gradient", function()
      local op = tn.ops.loops[name]
      device.agrees(1e-6, op, inputs())
      if op(inputs()):is_floating_point() then device.agrees(1e-4, all_gradients(op), inputs()) end
    end)
  end

  it("gives the CPU's values and gradients for random programs", function()
    for seed = 1, SEEDS do
      local kernel = tn.kernel((smooth_kernels.random(seed)))
      local function f(x, w)
        local y, z = x * 0.5, x * 0.25
        kernel(x, w, y, z, 0.75)
        return y + z
      end
      local x, w = tn.randn({ 3, 3 }, { dtype = "float64" }), tn.randn({ 3 }, { dtype = "float64" })
      device.agrees(1e-9, f, x, w)
      device.agrees(1e-8, all_gradients(f), x, w)
    end
  end)

  it(
    "is compiled and batched",
    function() device.agrees(1e-6, tn.jit(tn.vmap(tn.ops.loops.compressor)), tn.randn({ 2, 3, 10 })) end
  )

  it("raises the earliest iteration's error, with its line, and can be called again", function()
    local gather = tn.kernel(function(x, places, y)
      for i in tn.parallel(#y) do
        y:set(i, x:get(places:get(i)))
      end
    end)
    local x, places, y = tn.ones(4), tn.arange(5000), tn.zeros(5000)
    local message = expect.raises(function() gather(x, places, y) end, "kernels_test.lua")
    assert.equal(message, expect.raises(function() gather(device.move(x, places, y)) end))
    y = y:to(DEVICE)
    gather(x:to(DEVICE), (places % 4):to(DEVICE), y)
    expect.equal(y, tn.ones(5000))
  end)

  it("gives the serial loop's result where its tensors overlap", function()
    local double = tn.kernel(function(x, y)
      for i = 0, #y - 1 do
        y:set(i, 2 * x:get(i))
      end
    end)
    local x = tn.ones({ 40 }, { dtype = "float64" }):to(DEVICE)
    double(x[":-1"], x["1:"])
    assert.equal(2 ^ 39, x:get(-1))
  end)

  it("does so too where two views in an outer loop overlap", function()
    local double = tn.kernel(function(x)
      for row in tn.parallel(#x) do
        local before, after = x[row], x[row]
        for i in tn.parallel(#after - 1) do
          after:set(i + 1, 2 * before:get(i))
        end
      end
    end)
    local x = tn.ones({ 2, 900 }, { dtype = "float64" }):to(DEVICE)
    double(x)
    assert.equal(2 ^ 899, x:get(1, -1))
  end)

  it("reads captured lists, and refuses tensors of two devices", function()
    local weights = { 2, 3 }
    local weigh = tn.kernel(function(x, y)
      for i = 1, #weights do
        y:set(i - 1, weights[i] * x:get(i - 1))
      end
    end)
    local x, y = device.move(tn.ones(2), tn.zeros(2))
    weigh(x, y)
    expect.equal(y, { 2, 3 })
    expect.raises(function() weigh(tn.ones(2), y) end, DEVICE, "cpu")
  end)
end)
