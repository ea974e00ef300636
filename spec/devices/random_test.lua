-- A device draws the CPU's random numbers, bit for bit.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local tn = require("tenon")

--- `draw` takes a device's name.
local function assert_same_draws(draw)
  local bytes = {}
  for i, name in ipairs({ "cpu", device.name }) do
    tn.manual_seed(-123456789012345)
    local x = draw(name)
    assert.equal(name, x.device)
    bytes[i] = x:to("cpu"):tobytes()
  end
  assert.is_true(#bytes[1] > 0 and bytes[1] == bytes[2])
end

describe("random numbers on a device", function()
  it("are the CPU's floats", function()
    for _, dtype in ipairs({ "float32", "float64", "bfloat16" }) do
      local function empty(name) return tn.empty({ 7, 2999 }, { dtype = dtype, device = name }) end
      assert_same_draws(function(name) return empty(name):uniform_(-3.3, 0.7) end)
      assert_same_draws(function(name) return empty(name):uniform_(-1.01, -1) end)
      assert_same_draws(function(name) return empty(name):normal_(0.1, 2.7) end)
    end
  end)

  it("are the CPU's integers, where many words are rejected too", function()
    for _, range in ipairs({ { -3, 10 }, { 0, 3 << 61 }, { math.mininteger, 1 << 60 } }) do
      assert_same_draws(function(name) return tn.randint(range[1], range[2], { 999 }, { device = name }) end)
    end
  end)

  it("are the CPU's permutations", function()
    for _, length in ipairs({ 1, 2, 3000 }) do
      assert_same_draws(function(name) return tn.randperm(length, { device = name }) end)
    end
  end)

  it("are the CPU's weighted choices", function()
    tn.manual_seed(1)
    local weights = tn.randn(3, 101):relu():double()
    for _, replaces in ipairs({ false, true }) do
      assert_same_draws(function(name) return weights:to(name):multinomial(20, replaces) end)
    end
    assert_same_draws(function(name) return (weights * 2e307):to(name):multinomial(20, true) end)
  end)

  it("are refused for what is no probability", function()
    local weights = device.move(tn.tensor({ { 1, 0 }, { 2, -1 } }, { dtype = "float64" }))
    expect.raises(function() return weights:multinomial(1) end, "row 1 has -1 at index 1")
    expect.raises(function() return weights:abs():multinomial(2) end, "row 0, where only 1")
    expect.raises(function() return weights:bernoulli() end, "from 0 to 1, but one is -1")
  end)
end)
