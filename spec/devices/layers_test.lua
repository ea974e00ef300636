-- The layers of networks on a device, and their gradients, against the CPU.
local device = require("spec.support.device")
local tn = require("tenon")

local agrees, aten = device.agrees, tn.ops.aten

--- Gives a function that returns the result of `f` and its gradients for the arguments at some positions.
local function with_gradients(f, ...)
  local gradients = tn.grad(function(...) return f(...):sin():sum() end, { wrt = { ... } })
  return function(...) return f(...), gradients(...) end
end

local function channels_last(x) return x:movedim(1, -1):contiguous():movedim(-1, 1) end

describe("a layer on a device", function()
  before_each(function() tn.manual_seed(0) end)

  for name, case in pairs({
    strided = { { 2, 3, 9, 8 }, { 5, 3, 3, 2 }, { 2, 1 }, { 1, 2 }, { 1, 2 }, 1 },
    pointwise = { { 2, 4, 5, 3 }, { 6, 4, 1, 1 }, { 1, 1 }, { 0, 0 }, { 1, 1 }, 1 },
    grouped = { { 2, 6, 4, 5, 4 }, { 8, 3, 2, 3, 2 }, { 1, 2, 3 }, { 1, 0, 1 }, { 2, 1, 1 }, 2 },
    depthwise = { { 2, 4, 7, 6 }, { 8, 1, 3, 3 }, { 2, 2 }, { 1, 1 }, { 1, 1 }, 4 },
  }) do
    it("convolves in both layouts: " .. name, function()
      local input, filter, stride, padding, dilation, groups = table.unpack(case)
      local convolve = with_gradients(
        function(x, weight, bias)
          return aten.convolution(x, weight, bias, stride, padding, dilation, false, { 0 }, groups)
        end,
        1,
        2
      )
      local x, weight, bias = tn.randn(input), tn.randn(filter) / 4, tn.randn(filter[1])
      agrees(1e-4, convolve, x, weight, bias)
      agrees(1e-4, function(a, ...) return convolve(channels_last(a), ...) end, x, weight, bias)
    end)
  end

  for name, pool in pairs({
    max = function(x) return x:max_pool2d({ 3, 2 }, { 2, 1 }, { 1, 1 }, { 1, 2 }, true) end,
    average = function(x) return x:avg_pool2d({ 3, 2 }, { 2, 2 }, { 1, 0 }, true, false) end,
    adaptive = function(x) return x:adaptive_avg_pool2d({ 4, 13 }) end,
    global = function(x) return x:adaptive_avg_pool2d({ 1, 1 }) end,
    nearest = function(x) return aten.upsample_nearest2d(x, { 23, 4 }, nil) end,
    linear = function(x) return aten.upsample_bilinear2d(x, { 23, 4 }, false, nil) end,
  }) do
    it("pools in both layouts: " .. name, function()
      local f = with_gradients(pool, 1)
      agrees(1e-5, f, tn.randn(2, 3, 11, 9))
      agrees(1e-5, function(x) return f(channels_last(x)) end, tn.randn(2, 3, 11, 9))
    end)
  end

  it("normalises long rows, and rows whose squares leave the range", function()
    local function layer_norm(x, weight) return aten.native_layer_norm(x, { x:size(-1) }, weight, weight, 1e-5) end
    agrees(1e-5, layer_norm, tn.randn(3, 1500) + 100, tn.randn(1500))
    local scales = tn.tensor({ { 1e300 }, { 1e-300 }, { 0 } }, { dtype = "float64" })
    agrees(1e-12, layer_norm, tn.randn(3, 40) * scales, tn.randn(40):double())
    agrees(1e-5, function(x, weight) return x:group_norm(2, weight, weight) end, tn.randn(2, 6, 50), tn.randn(6))
  end)

  it("takes norms and spreads whose sums leave the range", function()
    local scales = tn.tensor({ { 1e30 }, { 1e-30 }, { 1 } })
    local function relative(x, units)
      return aten.linalg_vector_norm(x, 2, { 1 }, true) / units, x:std(1, true, true) / units
    end
    agrees(1e-5, relative, tn.randn(3, 40) * scales, scales)
  end)

  it("attends, with masks and without", function()
    local query, key, value = tn.randn(2, 3, 5, 8), tn.randn(2, 3, 150, 8), tn.randn(2, 3, 150, 4)
    local visible = tn.rand(2, 1, 5, 150):gt(0.5)
    visible[{ 0, 0, 2 }] = false
    for _, mask in ipairs({ visible, tn.randn(5, 150) }) do
      agrees(1e-5, aten.scaled_dot_product_attention, query, key, value, mask)
    end
    agrees(1e-5, aten.scaled_dot_product_attention, query, key, value, nil, 0, true)
  end)

  it("multiplies by 4-bit weights, for few rows and for many", function()
    local codes, pairs = tn.randint(0, 256, { 6, 32 }):byte(), tn.randn(2, 6, 2) / 8
    for _, rows in ipairs({ 2, 9 }) do
      agrees(1e-4, tn.ops.tenon.int4_matmul, tn.randn(rows, 64), codes, 32, pairs)
    end
    agrees(1e-4, tn.ops.tenon.int4_matmul, tn.randn(2, 64), codes, 32, pairs, { activation_dtype = "int8" })
  end)
end)
