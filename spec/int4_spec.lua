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
    local x, frozen = wave(0.5, 64):float(), weight:frozen()
    for _ = 1, 2 do
      check(x, frozen[":48"], 32, pairs[":, :48"], 2e-6)
      check(x, frozen["48:"], 32, pairs[":, 48:"], 2e-6)
      check(x, weight, 32, pairs, 2e-6)
      weight:add_(17)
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
