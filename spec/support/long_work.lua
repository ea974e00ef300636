-- Work to be stopped, for every family of primitives. Each entry makes its inputs, and gives a function and its
-- arguments.
local tn = require("tenon")

local K, M, HUGE = 1 << 10, 1 << 20, 1 << 40

local function ones(shape, dtype) return tn.ones({}, { dtype = dtype }):expand(shape) end

local function zeros(shape, dtype) return tn.zeros({}, { dtype = dtype }):expand(shape) end

local function product(dtype)
  return function() return tn.mm, ones({ 1 << 14, 1 << 14 }, dtype), ones({ 1 << 14, 1 << 14 }, dtype) end
end

local function gradient(f, x)
  return tn.grad(function(own) return f(own):sum() end), x
end

local function weight_gradient(outputs, groups)
  local change, input, weight = ones({ HUGE, outputs, 2 }), ones({ HUGE, 2, 4 }), ones({ outputs, 2 // groups, 3 })
  local wanted = { false, true, false }
  return tn.convolution_backward, change, input, weight, tn.none, { 1 }, { 0 }, { 1 }, false, { 0 }, groups, wanted
end

local function frozen_int4(n, dtype)
  local weight = tn.randint(256, { n, n // 2 }, { dtype = "uint8" }):frozen()
  return tn.ops.tenon.int4_matmul, tn.rand({ 8, n }, { dtype = dtype }), weight, 32, tn.rand({ n // 32, n, 2 })
end

local work = {}

--- These touch little memory before they are stopped, and would take from seconds to years.
work.endless = {
  sum = function() return tn.sum, ones({ HUGE }) end,
  amax = function() return tn.amax, ones({ M, M }, "int8"), { 0 } end,
  jit = function()
    return tn.jit(function(x) return (x:sin() * x):sum(1) end), tn.ones(1, 64 * K):expand(M, 64 * K)
  end,
  open_kernel = function()
    return tn.kernel(function()
      while true do
      end
    end)
  end,
  parallel_kernel = function()
    local function add_up(x, sums)
      for row in tn.parallel(#x) do
        for i = 0, x:size(1) - 1 do
          sums:set(row, sums:get(row) + x:get(row, i))
        end
      end
    end
    return tn.kernel(add_up), ones({ 8, HUGE }), tn.zeros(8)
  end,
  scatter = function() return tn.index_put, tn.zeros(4), { zeros({ HUGE }, "int64") }, ones({ HUGE }) end,
  scatter_add = function() return tn.index_add, tn.zeros(4, M), 0, zeros({ M }, "int64"), ones({ M, M }) end,
  index_check = function()
    local indices = tn.zeros(4 * M, { dtype = "int32" }):as_strided({ M, M }, { 2, 1 })
    return tn.index_put, tn.zeros(4), { indices }, tn.ones({})
  end,
  bag = function() return tn.embedding_bag, tn.ones(2, M), zeros({ M }, "int64"), zeros({ 1 }, "int64") end,
  float_product = product("float32"),
  narrow_product = product("bfloat16"),
  integer_product = product("int32"),
  complex_product = product("complex64"),
  deep_product = function() return tn.mm, ones({ 1, HUGE }), ones({ HUGE, 1 }) end,
  deep_product_of_most_dims = function()
    local a = ones({ 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, HUGE })
    return tn.matmul, a, a.mT
  end,
  int4_product = function()
    local weight, pairs = ones({ 16 * K, 512 }, "uint8"), ones({ 32, 16 * K, 2 })
    return tn.ops.tenon.int4_matmul, ones({ 16 * K, K }, "float64"), weight, 32, pairs
  end,
  int4_product_of_int8 = function()
    local weight, pairs = ones({ 32 * K, 512 }, "uint8"), ones({ 32, 32 * K, 2 })
    return tn.ops.tenon.int4_matmul, ones({ 8 * K, K }), weight, 32, pairs, { activation_dtype = "int8" }
  end,
  attention = function() return tn.scaled_dot_product_attention, ones({ 2, 4 }), ones({ HUGE, 4 }), ones({ HUGE, 4 }) end,
  deep_attention = function() return tn.scaled_dot_product_attention, ones({ 2, M }), ones({ M, M }), ones({ M, M }) end,
  distances = function() return tn._cdist_forward, ones({ 32, 64 * K }), ones({ M, 64 * K }), 3, tn.none end,
  convolution = function() return tn.conv2d, ones({ 1, 64, 4 * K, 4 * K }), ones({ 16, 64, 31, 31 }) end,
  long_convolution = function() return tn.conv1d, ones({ 1, 1, 2 * M }, "float64"), ones({ 1, 1, M }, "float64") end,
  transposed_convolution = function() return tn.conv_transpose1d, ones({ 1, 8, M }), ones({ 8, 1, M }) end,
  convolution_phases = function()
    return tn.conv_transpose1d, ones({ 1, 1, 1 }), ones({ 1, 1, HUGE + 1 }), tn.none, { HUGE }, { HUGE // 2 }
  end,
  weight_gradient = function() return weight_gradient(2, 1) end,
  panel_gradient = function() return weight_gradient(16, 1) end,
  depthwise_gradient = function() return weight_gradient(2, 2) end,
  max_pool = function() return tn.max_pool2d, tn.ones(1, 1, 4 * M), { 1, 2 * M }, { 1, 1 } end,
  tall_pool = function() return tn.avg_pool2d, tn.ones(1, 2 * M, 1), { M, 1 }, { 1, 1 } end,
  strided_pool = function() return tn.avg_pool2d, tn.ones(1, 1, 4 * M), { 1, 2 * M }, { 1, 7 } end,
  pool_with_indices = function() return tn.max_pool2d_with_indices, tn.ones(1, 2 * K, 2 * K), { K, K }, { 1, 1 } end,
}

--- These take time in proportion to their memory, which is about `n` elements.
work.finite = {
  elementwise = function(n) return tn.lgamma, tn.rand(n) end,
  division = function(n) return tn.floor_divide, tn.arange(n), tn.arange(n) + 1 end,
  range = function(n) return tn.arange, n end,
  concatenation = function(n) return tn.cat, { ones({ n }), tn.rand(n) } end,
  padding = function(n) return tn.reflection_pad2d, tn.rand(n // 64, 8, 8), { 1, 1, 1, 1 } end,
  variance = function(n) return tn.var, tn.rand(n // 64, 64), { 0 } end,
  scan = function(n) return tn.cumsum, tn.rand(n), 0 end,
  wide_scan = function(n) return tn.cumsum, tn.rand(n // 8, 8), 0 end,
  argmax = function(n) return tn.argmax, tn.rand(n // 2, 2), 0 end,
  sort = function(n) return tn.argsort, tn.randn(n) end,
  topk = function(n) return tn.topk, tn.arange(n), n // 8 end,
  search = function(n) return tn.searchsorted, tn.arange(n), tn.randint(n, { n }) end,
  gather = function(n) return tn.index_select, tn.rand(n), 0, tn.randint(n, { n }) end,
  narrow_scatter = function(n)
    return tn.index_add, tn.ones(n, { dtype = "float16" }), 0, tn.randint(n, { n // 10 }), ones({ n // 10 }, "float16")
  end,
  chirp_convolution = function(n) return tn.fft_fft, tn.ones({ n // 1009, 1009 }, { dtype = "complex64" }) end,
  first_nonzero = function(n) return tn.nonzero_static, tn.rand(n // 4, 4):gt(0.5), { size = n } end,
  nonzero = function(n) return tn.nonzero, tn.rand(n // 4, 4):gt(0.5) end,
  repeats = function(n) return tn.repeat_interleave, tn.tensor({ n, 1 }) end,
  normal = function(n) return tn.randn, n end,
  bernoulli = function(n) return tn.bernoulli, tn.rand(n) end,
  permutation = function(n) return tn.randperm, n end,
  choices = function(n) return tn.multinomial, tn.rand(n), n // 4 end,
  fft = function(n) return tn.fft_fft, tn.rand(n, { dtype = "complex64" }) end,
  real_fft = function(n) return tn.fft_rfft, tn.rand(n) end,
  inverse_real_fft = function(n) return tn.fft_irfft, tn.rand(n // 2 + 1, { dtype = "complex64" }) end,
  layer_norm = function(n) return tn.layer_norm, tn.rand(n), { n } end,
  softmax = function(n)
    return tn.jit(function(x) return x:softmax(0) end), tn.rand(n)
  end,
  resampling = function(n) return tn.upsample_bilinear2d, tn.rand(1, 1, 1, 2), { 1, n // 2 }, false end,
  resampling_gradient = function(n)
    return gradient(function(x) return tn.upsample_bilinear2d(x, { 1, n // 4 }, false) end, tn.rand(1, 1, 1, 2))
  end,
  resizing_bytes = function(n)
    return tn.upsample_bilinear2d, tn.ones(1, 1, 2, 1024, { dtype = "uint8" }), { n // 256, 1024 }, false
  end,
  grid_sample = function(n) return tn.grid_sampler_2d, tn.rand(1, n // 64, 2, 2), tn.rand(1, 8, 8, 2), 2, 0, false end,
  inverses = function(n) return tn.linalg_inv, tn.rand(n // 256, 16, 16) + tn.eye(16) * 16 end,
  singular_values = function(n) return tn.linalg_svdvals, tn.rand(n // 256, 4, 4) end,
  frozen_convolution = function(n) return tn.conv2d, tn.rand(1, 64, 16, 16), tn.rand(n // 1024, 64, 3, 3):frozen() end,
  depthwise_convolution = function(n)
    return tn.conv1d, tn.rand(1, n // 64, 32).mT, tn.rand(32, 1, 9), tn.none, 1, 4, 1, 32
  end,
  frozen_int4 = function(n) return frozen_int4(math.floor(math.sqrt(n)) // 16 * 32) end,
  from_tables = function(n)
    local row, rows = tn.rand(K):totable(), {}
    for i = 1, n // K do
      rows[i] = row
    end
    return tn.tensor, rows
  end,
  to_tables = function(n)
    return function(x) return tn.tensor(x:totable()) end, ones({ n // K, K // 4 })
  end,
}

return work
