local expect = require("spec.support.expect")
local tn = require("tenon")

local int4_matmul = tn.ops.tenon.int4_matmul

local function wave(step, ...)
  local count = 1
  for _, size in ipairs({ ... }) do
    count = count * size
  end
  return ((tn.arange(count):double() + 1) ^ 2 * step):sin():view({ ... })
end

--- Packed weights and their scales and zeros.
local function quantised(columns, depth, group_size, dtype)
  local weight = (wave(0.37, columns, depth // 2):abs() * 9999 % 256):byte()
  return weight, (wave(1.3, depth // group_size, columns, 2) / 16):to(dtype)
end

local function unpacked(weight, group_size, pairs)
  local codes = tn.stack({ weight // 16, weight % 16 }, -1):double():view({ #weight, -1, group_size })
  pairs = pairs:double():transpose(0, 1)
  return ((codes - 8) * pairs["..., :1"] + pairs["..., 1:"]):flatten(1)
end

local function check(x, weight, group_size, pairs, tolerance)
  local got, wanted = int4_matmul(x, weight, group_size, pairs), x:double():linear(unpacked(weight, group_size, pairs))
  assert.equal(x.dtype, got.dtype)
  expect.shape(got, wanted.shape)
  expect.close((got - wanted):abs():amax() / wanted:abs():amax(), 0, tolerance)
end

describe("int4_matmul", function()
  for dtype, tolerance in pairs({ float64 = 1e-14, float32 = 2e-6, float16 = 2 ^ -11, bfloat16 = 2 ^ -8 }) do
    it("agrees with unpacked weights in " .. dtype, function()
      for _, group_size in ipairs({ 6, 24, 32, 288 }) do
        local weight, pairs = quantised(171, 576, group_size, dtype)
        for _, rows in ipairs({ 1, 3, 7, 200 }) do
          local x = wave(0.11, rows, 576):to(dtype)
          check(x, weight, group_size, pairs, tolerance)
          check(x, weight:frozen(), group_size, pairs, tolerance)
          check(x, weight:frozen(), group_size, pairs:frozen(), tolerance)
        end
      end
    end)
  end

  it("takes any leading dims, strides and dtype of scales", function()
    local weight, pairs = quantised(40, 64, 32, "float64")
    local x = wave(0.5, 64, 2, 3):float():permute({ 1, 2, 0 })
    check(x, weight.T:contiguous().T, 32, pairs:transpose(0, 1):contiguous():transpose(0, 1), 2e-6)
    check(x[0][1], weight, 32, pairs:half(), 2e-6)
    expect.shape(int4_matmul(x[":0"], weight, 32, pairs), { 0, 3, 40 })
    expect.equal(int4_matmul(tn.empty(0), weight[":2, :0"], 32, pairs[":0, :2"]), { 0, 0 })
  end)

  it("keeps a layout for each view of frozen weights, and none for weights that can change", function()
    local weight, pairs = quantised(96, 64, 32, "float32")
    local x, frozen, frozen_pairs = wave(0.5, 64):float(), weight:frozen(), pairs:frozen()
    for _ = 1, 2 do
      check(x, frozen[":48"], 32, pairs[":, :48"], 2e-6)
      check(x, frozen["48:"], 32, pairs[":, 48:"], 2e-6)
      check(x, frozen[":48"], 32, frozen_pairs[":, :48"], 2e-6)
      check(x, frozen[":48"], 32, frozen_pairs[":, 48:"], 2e-6)
      check(x, weight, 32, pairs, 2e-6)
      weight:add_(17)
      pairs:mul_(3)
    end
  end)

  it("has the gradients of unpacked weights over several blocks", function()
    local weight, pairs = quantised(2100, 512, 128, "float64")
    local x, cotangent = wave(0.5, 2, 512), wave(0.7, 2, 2100)
    local function gradients(f) return { select(2, tn.vjp(f, x, pairs))(cotangent) } end
    local got = gradients(function(y, scales) return int4_matmul(y, weight, 128, scales) end)
    local wanted = gradients(function(y, scales) return y:linear(unpacked(weight, 128, scales)) end)
    expect.close(got[1], wanted[1], 1e-11)
    expect.close(got[2], wanted[2], 1e-11)
  end)

  it("says what is wrong", function()
    local weight, pairs = quantised(4, 64, 32, "float32")
    local x = tn.ones(64)
    expect.raises(function() return int4_matmul(x[":32"], weight, 32, pairs) end, "[..., 64]")
    expect.raises(function() return int4_matmul(x, weight:int(), 32, pairs) end, "uint8")
    expect.raises(function() return int4_matmul(x:long(), weight, 32, pairs) end, "floats")
    expect.raises(function() return int4_matmul(x, weight, 0, pairs) end, "positive and divide 64")
    expect.raises(function() return int4_matmul(x, weight, 16, pairs) end, "[4, 4, 2]")
  end)
end)

describe("int4_matmul with int8 activations", function()
  local INT8 = { activation_dtype = "int8" }

  --- The step between the levels that each element is rounded to.
  local function steps(x)
    local blocks = x:double():unflatten(-1, { -1, 32 })
    return (blocks:abs():amax(-1, true) / 127):expand(blocks.shape):flatten(-2)
  end

  local function relative_error(got, wanted)
    return ((got - wanted):square():sum() / wanted:square():sum()):sqrt():item()
  end

  for _, dtype in ipairs({ "float64", "float32", "float16", "bfloat16" }) do
    it("is the exact product of rounded activations, with scales in " .. dtype, function()
      for _, group_size in ipairs({ 32, 64, 288 }) do
        local weight, pairs = quantised(171, 576, group_size, dtype)
        for _, rows in ipairs({ 1, 2, 3, 7, 200 }) do
          -- No element is near a tie, where the last bit of a division would decide.
          local levels = (wave(0.11, rows, 18, 32) * 126):round()
          levels["..., 5"] = -127
          local sizes = (wave(0.3, rows, 18, 1) * 3):exp()
          local x = ((levels + wave(0.7, rows, 18, 32) * 0.4 * levels:gt(-127)) * sizes):flatten(1):float()
          local wanted = (levels * sizes):flatten(1):linear(unpacked(weight, group_size, pairs))
          local got = int4_matmul(x, weight, group_size, pairs, INT8)
          expect.close(relative_error(got, wanted), 0, 2e-6)
          expect.equal(int4_matmul(x, weight:frozen(), group_size, pairs:frozen(), INT8), got)
          expect.equal(int4_matmul(x[-1], weight, group_size, pairs, INT8), got[-1])
        end
      end
    end)
  end

  it("gives a lone vector the bits of several, for any count of blocks", function()
    for blocks = 1, 9 do
      local weight, pairs = quantised(130, 32 * blocks, 32, "float16")
      weight[":70"] = 0xFF
      local x = tn.stack({ wave(0.11, 32 * blocks), tn.ones(32 * blocks):double() }):float()
      for i, wanted in int4_matmul(x, weight, 32, pairs, INT8):iter(0) do
        expect.equal(int4_matmul(x[i], weight, 32, pairs, INT8), wanted)
      end
    end
  end)

  it("stays within half a step of each activation, and near 0.5% on normal ones", function()
    tn.manual_seed(1)
    local weight, pairs = quantised(96, 512, 64, "float16")
    for _, dtype in ipairs({ "float64", "float32", "float16" }) do
      local x = tn.randn(9, 512):to(dtype)
      local got, exact = int4_matmul(x, weight, 64, pairs, INT8), int4_matmul(x:double(), weight, 64, pairs)
      assert.equal(dtype, got.dtype)
      assert.is_true((got - exact):abs():le((steps(x) / 2):linear(unpacked(weight, 64, pairs):abs())):all():item())
      expect.close(relative_error(got, exact), 0.005, 0.001)
    end
  end)

  it("does not overflow on the largest codes and levels, nor on huge or tiny activations", function()
    local weight, pairs = tn.full({ 32, 32 }, 0xFF, { dtype = "uint8" }), tn.tensor({ 1.0, 0 }):expand(1, 32, 2)
    for _, value in ipairs({ 1, -1, 1e35, 1e-37 }) do
      local got = int4_matmul(tn.full({ 5, 64 }, value, { dtype = "float32" }), weight, 64, pairs, INT8)
      expect.close((got:double() / value - 7 * 64):abs():amax(), 0, 1e-2)
    end
    expect.equal(int4_matmul(tn.zeros(64), weight, 64, pairs, INT8), tn.zeros(32))
  end)

  it("gives NaN for the rows that hold an infinity or NaN, and only those", function()
    local weight, pairs = quantised(40, 64, 32, "float32")
    local x = wave(0.5, 5, 64):float()
    x:set(0, 3, 0 / 0)
    x:set(2, 63, math.huge)
    x:set(4, 32, -math.huge)
    local wanted = tn.tensor({ true, false, true, false, true }):unsqueeze(1):expand(5, 40)
    expect.equal(int4_matmul(x, weight, 32, pairs, INT8):isnan(), wanted)
  end)

  it("allocates nothing once warm, and nor does the exact product", function()
    local weight, pairs = quantised(512, 512, 32, "float16")
    for _, rows in ipairs({ 1, 9 }) do
      for _, codes in ipairs({ weight, weight:frozen() }) do
        local x, scales, out = wave(0.5, rows, 512):float(), pairs:frozen(), tn.empty(rows, 512)
        local function run()
          int4_matmul(x, codes, 32, scales, { out = out })
          int4_matmul(x, codes, 32, scales, { activation_dtype = "int8", out = out })
          return tn.memory().allocations
        end
        assert.equal(run(), run())
      end
    end
  end)

  it("keeps the option under jit and vmap, and has the exact product's gradient", function()
    local weight, pairs = quantised(40, 64, 32, "float32")
    local x = wave(0.5, 3, 64):float()
    local function rounded(y, scales) return int4_matmul(y, weight, 32, scales, INT8) end
    local wanted = rounded(x, pairs)
    expect.equal(tn.jit(rounded)(x, pairs), wanted)
    expect.equal(tn.vmap(function(y) return rounded(y, pairs) end)(x), wanted)
    expect.equal(tn.vmap(rounded)(x, pairs:expand(3, 2, 40, 2)), wanted)
    local exact_gradient = tn.grad(function(y) return int4_matmul(y, weight, 32, pairs):sum() end)(x)
    expect.equal(tn.grad(function(y) return rounded(y, pairs):sum() end)(x), exact_gradient)
  end)

  it("says what is wrong", function()
    local weight, pairs = quantised(4, 64, 16, "float32")
    local x = tn.ones(64)
    expect.raises(function() return int4_matmul(x, weight, 16, pairs, INT8) end, "multiple of 32, not 16")
    expect.raises(function() return int4_matmul(x, weight, 16, pairs, { activation_dtype = "int16" }) end, "int8 or")
  end)
end)
