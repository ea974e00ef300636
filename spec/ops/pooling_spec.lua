local expect = require("spec.support.expect")
local tn = require("tenon")

local function channels_last(x) return x:movedim(1, -1):contiguous():movedim(-1, 1) end

local function is_channels_last(x) return x:movedim(1, -1):is_contiguous() end

local function in_both_layouts(x, f)
  f(x)
  f(channels_last(x))
end

local function dot(a, b) return (a:double() * b:double()):sum():item() end

--- The windows of a batch of images as a view, [N, C, rows, columns, window rows, window columns].
local function windows_of(x, fill, kernel, stride, padding, dilation)
  local view = x:constant_pad_nd({ padding[2], padding[2], padding[1], padding[1] }, fill)
  for i = 1, 2 do
    view = view:unfold(i + 1, (kernel[i] - 1) * dilation[i] + 1, stride[i]):slice(-1, nil, nil, dilation[i])
  end
  return view
end

-- The widths and channel counts reach blocks of vectors, single vectors, overlapping tails, and more than one task.
local SHAPES = { { 2, 43, 19, 23 }, { 1, 3, 61, 131 }, { 3, 8, 6, 7 } }
local GEOMETRIES = {
  { { 3, 3 }, { 2, 2 }, { 1, 1 }, { 1, 1 } },
  { { 3, 2 }, { 1, 1 }, { 1, 1 }, { 2, 3 } },
  { { 1, 4 }, { 2, 3 }, { 0, 2 }, { 1, 1 } },
  { { 5, 3 }, { 3, 5 }, { 2, 0 }, { 1, 1 } },
}

local function each_case(f)
  for _, shape in ipairs(SHAPES) do
    for _, geometry in ipairs(GEOMETRIES) do
      in_both_layouts(tn.randn(shape), function(x) f(x, table.unpack(geometry)) end)
    end
  end
end

describe("pooling", function()
  before_each(function() tn.manual_seed(1) end)

  it("takes the maxima of windows, and finds where they are", function()
    each_case(function(x, ...)
      local wanted = windows_of(x, -math.huge, ...):amax({ -2, -1 })
      local values, indices = x:max_pool2d_with_indices(...)
      expect.equal(x:max_pool2d(...), wanted)
      expect.equal(values, wanted)
      expect.equal(x:flatten(2):gather(2, indices:flatten(2)), wanted:flatten(2))
    end)
  end)

  it("gives each maximum its gradient, through ties and NaNs too", function()
    each_case(function(x, kernel, stride, padding, dilation)
      x:round_():masked_fill_(x:gt(1), 0 / 0)
      local values, indices = x:max_pool2d_with_indices(kernel, stride, padding, dilation, true)
      local change = tn.randint(-3, 4, values.shape):float()
      local wanted = tn.max_pool2d_with_indices_backward(change, x, kernel, stride, padding, dilation, true, indices)
      local function weighed(y) return (y:max_pool2d(kernel, stride, padding, dilation, true) * change):sum() end
      for _, dtype in ipairs({ "float32", "float64", "bfloat16" }) do
        expect.equal(tn.grad(weighed)(x:to(dtype)), wanted:to(dtype), dtype)
      end
    end)
  end)

  it("finds the same places in either layout, among ties, infinities and NaNs", function()
    local levels = tn.tensor({ -math.huge, -math.huge, -0.0, 0, 1, math.huge, 0 / 0 })
    for _, geometry in ipairs(GEOMETRIES) do
      for count = 2, #levels do
        local x = levels:take(tn.randint(count, { 2, 3, 9, 70 }))
        local values, indices = x:max_pool2d_with_indices(table.unpack(geometry))
        local wanted_values, wanted = channels_last(x):max_pool2d_with_indices(table.unpack(geometry))
        expect.equal(indices, wanted)
        assert.equal(wanted_values:tobytes(), values:tobytes())
      end
    end
  end)

  it("takes the means of windows, with or without their padding", function()
    each_case(function(x, kernel, stride, padding)
      local function sums(y) return windows_of(y, 0, kernel, stride, padding, { 1, 1 }):sum({ -2, -1 }) end
      assert.is_true(x:avg_pool2d(kernel, stride, padding):allclose(sums(x) / (kernel[1] * kernel[2]), 1e-5, 1e-6))
      local unpadded = x:avg_pool2d(kernel, stride, padding, { count_include_pad = false })
      assert.is_true(unpadded:allclose(sums(x) / sums(x:ones_like()), 1e-5, 1e-6))
    end)
  end)

  it("pools three dims as it does two and then one", function()
    in_both_layouts(tn.randn(2, 9, 7, 10, 37), function(x)
      for _, name in ipairs({ "max_pool", "avg_pool" }) do
        local planes = tn[name .. "2d"](x:flatten(0, 1), 3, 2, 1, name == "max_pool" and 1 or false)
        local wanted = tn[name .. "1d"](planes:flatten(2):transpose(1, 2), 2, 1):transpose(1, 2)
        expect.close(tn[name .. "3d"](x, { 2, 3, 3 }, { 1, 2, 2 }, { 0, 1, 1 }):flatten(0, 1):flatten(2), wanted)
      end
    end)
  end)

  it("has backward ops that are the adjoints of the means", function()
    each_case(function(x, kernel, stride, padding)
      local pooled = x:avg_pool2d(kernel, stride, padding, true, false)
      local back = tn.avg_pool2d_backward(pooled, x, kernel, stride, padding, true, false, nil)
      assert.is_near(1, dot(back, x) / dot(pooled, pooled), 1e-5)
      pooled = x:adaptive_avg_pool2d({ 3 * kernel[1], 3 * kernel[2] })
      assert.is_near(1, dot(tn._adaptive_avg_pool2d_backward(pooled, x), x) / dot(pooled, pooled), 1e-5)
    end)
  end)

  it("keeps channels last", function()
    local x = channels_last(tn.randn(2, 4, 6, 6))
    local values, indices = x:max_pool2d_with_indices(2)
    for _, result in ipairs({ x:max_pool2d(2), values, indices, x:avg_pool2d(2), x:adaptive_avg_pool2d(4) }) do
      assert.is_true(is_channels_last(result))
    end
  end)

  it("gives the same bits on any number of threads", function()
    local x, threads = tn.randn(2, 16, 64, 64), tn.get_num_threads()
    finally(function() tn.set_num_threads(threads) end)
    tn.set_num_threads(1)
    local alone = x:avg_pool2d(3, 1, 1)
    tn.set_num_threads(3)
    expect.equal(x:avg_pool2d(3, 1, 1), alone)
  end)

  it("lets NaN win, and gives a tie to the first element", function()
    local x = tn.zeros(1, 2, 40)
    x:set(0, 1, 21, 0 / 0)
    local values, indices = x:max_pool2d_with_indices(2)
    expect.equal(x:max_pool2d(2)["0, 0, 9:12"], { 0, 0 / 0, 0 })
    expect.equal(values["0, 0, 9:12"], { 0, 0 / 0, 0 })
    expect.equal(indices["0, 0, 9:12"], { 18, 61, 22 })
  end)

  it("marks a dilated window that steps over the whole input", function()
    local x = tn.ones(1, 1, 2)
    local values, indices = x:max_pool2d_with_indices({ 1, 2 }, 1, { 0, 1 }, { 1, 3 })
    expect.equal(values, { -math.huge })
    expect.equal(indices, { -1 })
    expect.equal(tn.grad(function(y) return y:max_pool2d({ 1, 2 }, 1, { 0, 1 }, { 1, 3 }):sum() end)(x), { 0, 0 })
  end)

  it(
    "stays accurate over long windows",
    function() expect.close(tn.full({ 1, 1 << 20 }, 0.1):avg_pool1d(1 << 19), { 0.1, 0.1 }, 1e-8) end
  )

  it("takes empty batches, odd strides and narrow dtypes", function()
    expect.shape(tn.zeros(0, 3, 8, 8):max_pool2d(2), { 0, 3, 4, 4 })
    expect.equal(tn._adaptive_avg_pool2d_backward(tn.zeros(1, 0, 2), tn.ones(1, 1, 3)), { 0, 0, 0 })
    local x = tn.arange(12):view(1, 3, 4)["..., ::-1"]
    expect.equal(x:to("uint8"):max_pool2d(2), { 7, 5 }, "uint8")
    expect.equal(x:half():avg_pool2d(2), { 4.5, 2.5 }, "float16")
    expect.equal((-x):avg_pool2d(2), { -4, -2 }, "int64")
  end)

  it("refuses windows that make no sense", function()
    local x = tn.zeros(1, 4, 4)
    expect.raises(function() x:max_pool2d(5) end, "spans 5", "dim of 4")
    expect.raises(function() x:max_pool2d(2, 0) end, "stride")
    expect.raises(function() x:max_pool2d(2, 2, 2) end, "more than half")
    expect.raises(function() x:max_pool2d(math.maxinteger) end, "kernel_size")
    expect.raises(function() x:max_pool2d({ 1, 1, 1 }) end, "one for each of 2 dims")
    expect.raises(function() x:max_pool3d(1) end, "needs 4 dims")
    expect.raises(function() x:avg_pool2d(2, { divisor_override = 0 }) end, "cannot be 0")
    expect.raises(function() x:adaptive_avg_pool2d(-1) end, "output_size")
    expect.raises(function() tn.zeros(1, 0, 4):adaptive_avg_pool2d(1) end, "empty dim")
    expect.raises(function() x:cfloat():max_pool2d(2) end, "complex64")
    expect.raises(function() tn.avg_pool2d_backward(x, x, 2, 2, 0, false, true, nil) end, "does not fit")
  end)
end)

describe("resampling", function()
  before_each(function() tn.manual_seed(2) end)

  --- The points at which `align_corners` puts the pixels of an image of that size.
  local function even_grid(batch, height, width)
    local function axis(size) return tn.linspace(-1, 1, size, { dtype = "float64" }) end
    local axes = tn.meshgrid({ axis(width), axis(height) }, { indexing = "xy" })
    return tn.stack(axes, -1):expand(batch, -1, -1, -1)
  end

  it("repeats and skips pixels", function()
    for _, shape in ipairs(SHAPES) do
      in_both_layouts(tn.randn(shape), function(x)
        local larger = x:upsample_nearest2d(nil, { 2, 4 })
        expect.equal(larger, x:repeat_interleave(2, 2):repeat_interleave(4, 3))
        expect.equal(larger:upsample_nearest2d({ shape[3], shape[4] }), x)
        assert.equal(is_channels_last(x), is_channels_last(larger))
      end)
    end
  end)

  it("picks nearest neighbours in every real dtype, with no wider copy of the image", function()
    for _, dtype in ipairs({ "uint8", "int8", "int16", "float8_e4m3fn", "bfloat16", "uint32", "int64", "float64" }) do
      for _, channels in ipairs({ 1, 3, 37 }) do
        in_both_layouts(tn.randint(16, { 2, channels, 6, 35 }):to(dtype), function(x)
          local expected = x:float():repeat_interleave(3, 2):repeat_interleave(2, 3):to(dtype)
          expect.equal(x:upsample_nearest2d({ 18, 70 }), expected)
        end)
      end
    end
    local photo = tn.zeros({ 1, 3, 2048, 2048 }, { dtype = "uint8" })
    photo:upsample_nearest2d({ 64, 64 })
    local before = tn.memory().allocations
    photo:upsample_nearest2d({ 64, 64 })
    assert.equal(1, tn.memory().allocations - before)
  end)

  it("resizes as sampling an even grid does", function()
    for _, shape in ipairs(SHAPES) do
      in_both_layouts(tn.randn(shape):double(), function(x)
        for _, size in ipairs({ { 50, 37 }, { 5, shape[4] } }) do
          local sampled = x:grid_sampler_2d(even_grid(#x, size[1], size[2]), 0, 1, true)
          assert.is_true(x:upsample_bilinear2d(size, true):allclose(sampled, 0, 1e-12))
          assert.is_true(x:float():upsample_bilinear2d(size, true):allclose(sampled:float(), 0, 1e-5))
        end
      end)
    end
  end)

  local function expect_adjoint(f, x)
    local y, pullback = tn.vjp(f, x)
    assert.is_near(1, dot(pullback(y), x) / dot(y, y), 1e-5)
  end

  it("resizes with gradients that are the adjoints", function()
    in_both_layouts(tn.randn(SHAPES[1]), function(x)
      for _, factors in ipairs({ { 2.3, 0.4 }, { 0.6, 3.1 }, { 2, 1 } }) do
        expect_adjoint(function(y) return y:upsample_nearest2d(nil, factors) end, x)
        expect_adjoint(function(y) return y:upsample_bilinear2d(nil, false, factors) end, x)
      end
    end)
  end)

  it("samples grids as the form that gives their gradients does, in every mode", function()
    local x, grid = tn.randn(2, 3, 5, 8):double(), 2 * tn.randn(2, 35, 33, 2):double()
    for mode = 0, 17 do
      expect_adjoint(function(y) return y:grid_sampler_2d(grid, mode % 3, mode // 3 % 3, mode >= 9) end, x)
    end
  end)

  it("copies a volume only for many points, and gives row-major gradients", function()
    local vast = tn.full({ 1, 2, 32, 32, 32 }, 3e38):expand({ 100000, 2, 32, 32, 32 })
    local read = vast:grid_sampler_3d(tn.full({ 100000, 1, 1, 1, 3 }, 0.1), 2, 1, false)
    expect.close(read:amax() / 3e38, 1)
    for _, side in ipairs({ 1, 9 }) do
      local grid = tn.rand(2, side, side, 2)
      assert.is_true(tn.grad(function(x) return x:grid_sample(grid):sum() end)(tn.randn(2, 3, 4, 5)):is_contiguous())
    end
  end)

  it("rounds bytes", function()
    local x = tn.tensor({ 0, 255 }, { dtype = "uint8" }):view(1, 1, 1, 2)
    expect.equal(x:upsample_bilinear2d({ 1, 5 }, true), { 0, 64, 128, 191, 255 }, "uint8")
  end)

  it("resizes bytes as it does floats, and to the same bytes as the Lua form that vmap takes", function()
    for _, shape in ipairs({ { 2, 3, 37, 71 }, { 1, 67, 5, 9 }, { 1, 1, 2, 70000 } }) do
      in_both_layouts(tn.randint(256, shape):byte(), function(x)
        for _, name in ipairs({ "upsample_bilinear2d", "_upsample_bilinear2d_aa", "_upsample_lanczos2d_aa" }) do
          for _, size in ipairs({ { 11, shape[4] }, { shape[3], 23 }, { shape[3], 130 } }) do
            local function resize(y) return tn[name](y, size, size[2] == 23) end
            local bytes = resize(x)
            assert((bytes - resize(x:double()):clamp(0, 255)):abs():le(0.6):all():item())
            expect.equal(bytes, tn.vmap(resize)(x:unsqueeze(0))[0])
            assert.equal(is_channels_last(x), is_channels_last(bytes))
          end
        end
      end)
    end
  end)

  it("stays within the image, wherever the points are", function()
    local far = { 0 / 0, math.huge, -math.huge, 1e30, -1e30, 3e9 }
    local x, grid = tn.ones(1, 1, 3, 3), tn.tensor(far):view(1, 1, -1, 1):expand(1, 1, -1, 2)
    expect.equal(x:grid_sampler_2d(grid, 1, 0, false), { 0, 0, 0, 0, 0, 0 })
    for _, mode in ipairs({ { 0, 1 }, { 1, 1 }, { 0, 2 }, { 1, 2 } }) do
      expect.equal(x:grid_sampler_2d(grid, mode[1], mode[2], false), { 1, 1, 1, 1, 1, 1 })
    end
  end)

  it("refuses sizes and modes that make no sense", function()
    local x, grid = tn.zeros(1, 1, 4, 4), tn.zeros(1, 2, 2, 2)
    expect.raises(function() x:upsample_nearest2d({ 2, 2 }, { 1, 1 }) end, "exactly one")
    expect.raises(function() x:upsample_nearest2d(nil, { 0 / 0, 1 }) end, "no usable size")
    expect.raises(function() x:upsample_bilinear2d({ 0, 2 }, false) end, "output_size")
    expect.raises(function() x[0]:upsample_bilinear2d({ 2, 2 }, false) end, "[batch, channels, height, width]")
    expect.raises(function() x:grid_sampler_2d(grid, 3, 0, false) end, "interpolation_mode")
    expect.raises(function() x:grid_sampler_2d(grid, 0, -1, false) end, "padding_mode")
    expect.raises(function() x:grid_sampler_2d(grid:double(), 0, 0, false) end, "one float dtype")
    expect.raises(function() x:grid_sampler_2d(x, 0, 0, false) end, "[N, rows, columns, 2]")
  end)
end)
