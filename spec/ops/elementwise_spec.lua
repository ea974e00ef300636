local expect = require("spec.support.expect")
local tn = require("tenon")

local INF, NAN, T = math.huge, 0 / 0, tn.tensor

local function doubles(values) return T(values, { dtype = "float64" }) end

local function slope(f, x)
  return tn.grad(function(y) return f(y):sum() end)(doubles(x))
end

describe("pow", function()
  it("gives the same for a number as for a tensor", function()
    local x = tn.arange(0.25, 5, 0.25, { dtype = "float64" })
    for _, exponent in ipairs({ 0, 1, 2, 3, 0.5, -0.5, -1, -2, 2.0, 1.7 }) do
      expect.close(x ^ exponent, x ^ doubles(exponent), 1e-15)
    end
  end)

  it("promotes by the kind of the exponent, and gives a fresh tensor", function()
    local x = T({ 2, 3 })
    expect.equal(x ^ 3, { 8, 27 }, "int64")
    expect.equal(x ^ 2.0, { 4, 9 }, "float32")
    expect.equal(2 ^ x, { 4, 8 }, "int64")
    x:pow(1):zero_()
    expect.equal(x, { 2, 3 })
    expect.raises(function() return x ^ -1 end, "integers have no negative powers")
  end)

  it("has finite gradients at 0, and keeps a number's precision in them", function()
    expect.equal(slope(function(x) return x ^ doubles({ 0, 1, 2 }) end, { 0, 0, 0 }), { 0, 1, 0 })
    expect.equal(slope(function(exponent) return 0 ^ exponent end, { 0, 2 }), { 0, 0 })
    expect.close(slope(function(exponent) return 0.1 ^ exponent end, { 0 }), { math.log(0.1) }, 1e-15)
  end)
end)

describe("clamp", function()
  it("passes on a NaN from any argument, and lets max win", function()
    expect.equal(T({ NAN, -3, 8 }):clamp(0, 5), { NAN, 0, 5 })
    expect.equal(T({ 1.0, 1.0, 1.0 }):clamp(T({ NAN, 0, 4 }), T({ 2, NAN, 3 })), { NAN, NAN, 3 })
    expect.equal(T({ NAN, -1, 2 }):relu(), { NAN, 0, 2 })
  end)

  it("takes either bound alone, but not neither", function()
    expect.equal(T({ -3, 8 }):clamp({ max = 0 }), { -3, 0 }, "int64")
    expect.equal(T({ -3, 8 }):clamp(0.5), { 0.5, 8 }, "float32")
    expect.raises(function() return T({ 1 }):clamp() end, "give min, max or both")
  end)

  it("is flat on a bound that is a number, and shares the gradient with one that is a tensor", function()
    expect.equal(slope(function(x) return x:clamp(0, 1) end, { 0, 0.5, 1, 2 }), { 0, 1, 0, 0 })
    expect.equal(slope(function(x) return x:clamp(doubles(0), doubles(1)) end, { 0, 0.5, 1, 2 }), { 0.5, 1, 0.5, 0 })
  end)
end)

describe("rounding", function()
  it("sends ties to the even side", function()
    expect.equal(T({ 0.5, 1.5, -2.5 }):round(), { 0, 2, -2 })
    expect.equal(T({ 0.25, 0.75 }):round({ decimals = 1 }), T({ 0.2, 0.8 }))
    expect.equal(T({ 150.0, 250.0 }):round({ decimals = -2 }), { 200, 200 })
  end)

  it(
    "floors a quotient that would round up to a whole number",
    function() expect.equal(doubles({ 1, -1, 1, 0 }) // doubles({ 0.1, INF, 0, 0 }), { 9, -1, INF, NAN }) end
  )
end)

describe("tests of values", function()
  it("find NaN and infinity in every kind of dtype", function()
    local x = T({ 448, INF, -INF, NAN })
    for _, values in ipairs({ x, x:half(), x:to("float8_e5m2"), x:zeros_like():complex(x) }) do
      expect.equal(values:isnan(), { false, false, false, true })
      expect.equal(values:isinf(), { false, true, true, false })
      expect.equal(values:isfinite(), { true, false, false, false })
    end
    expect.equal(T({ 448.0 }):to("float8_e4m3fn"):isinf(), { false })
    expect.equal(T({ math.maxinteger }):isfinite(), { true })
  end)

  it("replace them with the dtype's extremes", function()
    expect.equal(T({ NAN, INF, -INF, 2 }):half():nan_to_num(), { 0, 65504, -65504, 2 }, "float16")
    expect.equal(T({ NAN, INF, -INF }):nan_to_num(INF, 1, 2), { INF, 1, 2 })
  end)

  it("compare within tolerances", function()
    local a, b = T({ 1, INF, INF, NAN }), T({ 1.000001, INF, -INF, NAN })
    expect.equal(a:isclose(b), { true, true, false, false })
    expect.equal(a:isclose(b, { equal_nan = true }), { true, true, false, true })
    expect.equal(T({ 3 }):byte():isclose(T({ 4 }):byte(), 0, 1), { true })
    assert.is_true(a["0:2"]:allclose(b["0:2"]))
    assert.is_false(T({ 1, 1 }):equal(T({ 1 })))
    expect.raises(function() return a:isclose(b, -1) end, "cannot be negative")
  end)

  it("reduce with any and all, whatever the dtype and size", function()
    local x = tn.zeros(3, 40000)
    x:set(1, 39999, 0.25)
    expect.equal(x:any(1), { false, true, false }, "bool")
    expect.equal(x:logical_not():all(1), { true, false, true })
    expect.equal(T({ 256, 512 }):all(), true)
    expect.equal(T({ 2, 3 }):byte():all(), 1, "uint8")
    expect.equal(tn.zeros(0):all(), true)
    expect.equal(tn.zeros(0):any(), false)
  end)
end)

describe("nextafter", function()
  it("moves every 16-bit float one place in their order", function()
    for _, dtype in ipairs({ "float16", "bfloat16" }) do
      local sizes = tn.arange(tn.tensor(math.huge):to(dtype):view("int16"):item() + 1):short():view(dtype)
      local lower, upper = sizes[":-1"], sizes["1:"]
      for _, sign in ipairs({ 1, -1 }) do
        local function bits(from, to) return (from * sign):nextafter(to * sign):tobytes() end
        assert.is_true(bits(lower, sizes[-1]) == (upper * sign):tobytes())
        assert.is_true(bits(upper, -sizes[-1]) == (lower * sign):tobytes())
        assert.is_true(bits(-sizes, -sizes) == (-sizes * sign):tobytes())
      end
    end
  end)
end)

describe("masked_fill", function()
  it("keeps the dtype, and checks the mask and the value", function()
    local x, mask = T({ 1, 2 }), T({ true, false })
    expect.equal(x:masked_fill(mask, 7.9), { 7, 2 }, "int64")
    expect.raises(function() return x:masked_fill(x, 0) end, "the mask must be bool")
    expect.raises(function() return x:masked_fill(mask, x) end, "a number or 0-d")
  end)
end)

describe("blending", function()
  it("reaches both ends of lerp exactly", function()
    local from, to = T({ 1e8, 0.1 }), T({ 0.1, 1e8 })
    expect.equal(from:lerp(to, 0), from)
    expect.equal(from:lerp(to, 1), to)
  end)

  it("keeps a number's precision, and follows it from call to call", function()
    for step = 1, 40 do
      local one = doubles({ 1 })
      expect.equal(one:addcmul(one, one, { value = 0.1 * step }), { 1 + 0.1 * step })
      expect.equal(one:addcdiv(one, one * 4, { value = 0.1 * step }), { 1 + 0.1 * step / 4 })
    end
    expect.raises(function() return T({ 1 }):addcdiv(T({ 1 }), T({ 2 })) end, "to divide integers, use div")
  end)
end)

describe("logaddexp", function()
  it("survives large and infinite arguments, and splits the gradient at a tie", function()
    expect.close(
      T({ 1000, -INF, INF, -INF }):logaddexp(T({ 1000, -INF, INF, 2 })),
      { 1000 + math.log(2), -INF, INF, 2 }
    )
    expect.equal(slope(function(x) return x:logaddexp(doubles({ 3, -INF })) end, { 3, 0 }), { 0.5, 1 })
  end)
end)

describe("an activation", function()
  local function softplus(x) return x:exp():log1p() end
  local PLAIN = {
    elu = function(x) return tn.where(x:gt(0), x, x:exp() - 1) end,
    gelu = function(x) return x * (1 + (x / math.sqrt(2)):erf()) / 2 end,
    hardswish = function(x) return x * (x / 6 + 0.5):clamp(0, 1) end,
    leaky_relu = function(x) return x:maximum(x / 100) end,
    log_sigmoid = function(x) return x:sigmoid():log() end,
    mish = function(x) return x * softplus(x):tanh() end,
    silu = function(x) return x / (1 + (-x):exp()) end,
    softplus = softplus,
  }

  for name, plain in pairs(PLAIN) do
    it(name .. " follows its formula, and rounds 16-bit floats once", function()
      local x = tn.arange(-15, 15, 1 / 2048)
      expect.close(tn[name](x):double(), plain(x:double()), 1e-6)
      expect.equal(tn[name](x:bfloat16()), tn[name](x:bfloat16():float()):bfloat16())
    end)

    it(
      name .. " has the right gradient far out",
      function()
        expect.close(slope(tn[name], { -1000, 1000 }), {
          name == "log_sigmoid" and 1 or name == "leaky_relu" and 0.01 or 0,
          name == "log_sigmoid" and 0 or 1,
        })
      end
    )
  end

  it("has no dent in its gradient where its branches meet", function()
    expect.equal(slope(tn.elu, { 0 }), { 1 })
    expect.equal(slope(tn.log_sigmoid, { 0 }), { 0.5 })
    expect.close(slope(tn.softplus, { 20 }), { 1 })
  end)

  it("refuses what it cannot take", function()
    expect.raises(function() return T({ 1 }):gelu() end, "needs real floats, not int64")
    expect.raises(function() return T({ 1.0 }):gelu({ approximate = "fast" }) end, "'none' or 'tanh'")
    expect.raises(function() return tn.ones(3):glu() end, "even size")
  end)
end)
