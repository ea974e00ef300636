-- Bounds the error of the functions in src/kernels/functions.h and scalar.h, in units in the last place (ULPs).
local expect = require("spec.support.expect")
local tn = require("tenon")

local INF, NAN = math.huge, 0 / 0
local SPECIAL = { 0.0, -0.0, 1, -1, 2, INF, -INF, NAN, 0x1p-149, -0x1p-149, 0x1p-126, 0x1.fffffep127, -0x1.fffffep127 }

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

--- float32 values of every exponent and both signs, many more from `low` to `high`, and the special ones.
local function inputs(low, high)
  local by_bits = tn.arange(-(1 << 31), 1 << 31, 65537):int():view("float32")
  local evenly = tn.arange(low, high, (high - low) / 100003, { dtype = "float64" }):float()
  return tn.cat({ by_bits, evenly, tn.tensor(SPECIAL) })
end

--- The largest distance of float32 results from float64 ones. A wrong NaN, infinity or sign of 0 is infinitely far.
local function worst_error(got, exact)
  local ulp = exact:abs():clamp_min(0x1p-126):log2():floor():sub(23):exp2()
  local distance = ((got - exact):abs() / ulp):nan_to_num(INF, INF)
  local is_same = got:view("int32"):eq(exact:float():view("int32")) | got:isnan() & exact:isnan()
  return tn.where(is_same, 0, tn.where(got:eq(0) & exact:eq(0), INF, distance)):amax():item()
end

describe("in float32", function()
  for _, row in ipairs({
    { "exp", -104, 89, 1.1 },
    { "exp2", -150, 129, 1.5 },
    { "expm1", -4, 4, 2 },
    { "log", 0, 4, 1 },
    { "log2", 0, 4, 1.1 },
    { "log10", 0, 4, 1.1 },
    { "log1p", -1, 3, 1.5 },
    { "tanh", -10, 10, 1.5 },
    { "sigmoid", -104, 20, 2.5 },
    { "erf", -4, 4, 1.5 },
    { "erfinv", -1, 1, 4 },
    { "lgamma", -12, 12, 1 },
    { "sin", -50, 50, 0.52 },
    { "cos", -50, 50, 0.52 },
    { "sin", 1e6, 1.1e6, 0.52 },
  }) do
    local name, low, high, bound = table.unpack(row)
    it(("%s is within %s ULP"):format(name, bound), function()
      local x = inputs(low, high)
      local worst = worst_error(tn[name](x), tn[name](x:double()))
      assert(worst <= bound, ("the error reaches %s ULP"):format(worst))
    end)
  end

  it("sin and cos keep their relative accuracy beside their zeros", function()
    local x = (tn.arange(700000):double() * (math.pi / 2)):float()
    assert(worst_error(x:sin(), x:double():sin()) <= 0.52)
    assert(worst_error(x:cos(), x:double():cos()) <= 0.52)
  end)

  it("pow is within 0.52 ULP, and fmod and remainder round once, also in place", function()
    local x = inputs(0, 4)
    local function pairing(step) return x:index_select(0, tn.arange(#x) * step % #x) end
    local near_overflow = 127 / x:double():log2()
    for _, y in ipairs({ pairing(7919), pairing(101) - 2, near_overflow:float(), x:full_like(0.37), x / 3, -x }) do
      assert(worst_error(x:clone():pow_(y), x:double():pow(y:double())) <= 0.52)
      assert.equal(0, worst_error(x:clone():fmod_(y), x:double():fmod(y:double()):float():double()))
      assert.equal(0, worst_error(x:remainder(y), x:double():remainder(y:double()):float():double()))
    end
  end)

  it("special_ndtr keeps its relative accuracy in the tail, but for the rounding of x ^ 2", function()
    local x = inputs(-13, 6):clamp(-13, INF):nan_to_num()
    local exact = x:double():special_ndtr()
    local allowed = (x:double():clamp_max(0):square() / 2 + 8) * 2 ^ -24
    assert.is_true(((x:special_ndtr() - exact):abs() / exact):le(allowed):all():item())
    expect.equal(tn.tensor({ -INF, 0, INF, NAN }):special_ndtr(), { 0, 0.5, 1, NAN })
  end)
end)

describe("in float64", function()
  it("exp, log and sigmoid agree with Lua's own", function()
    local x = tn.arange(-700, 700, 0.37, { dtype = "float64" })
    local exp, log, sigmoid = x:exp(), x:abs():log(), x:sigmoid()
    for i, value in ipairs(x:totable()) do
      assert.near(1, exp:get(i - 1) / math.exp(value), 1e-15)
      assert.near(1, log:get(i - 1) / math.log(math.abs(value)), 1e-15)
      assert.near(1, sigmoid:get(i - 1) * (1 + math.exp(-value)), 1e-15)
    end
  end)

  it("erfinv inverts erf, and near 1 erfc", function()
    local y = tn.cat({ tn.arange(-1, 1, 0.003, { dtype = "float64" }), doubles({ 1e-300, 1e-20 }) })
    expect.close(y:erf():erfinv() / y, y:ones_like(), 2e-15)
    local tail = (-tn.arange(1, 54):double()):exp2()
    expect.close((1 - tail):erfinv():erfc() / tail, tail:ones_like(), 3e-14)
    expect.equal(doubles({ -1, 1, 1.5, NAN }):erfinv(), { -INF, INF, NAN, NAN })
  end)

  it("digamma and polygamma give known values, and step as their series do", function()
    expect.close(doubles({ 1, 0.5 }):digamma(), { -0.5772156649015329, -1.9635100260214235 }, 2e-15)
    expect.close(tn.polygamma(1, doubles({ 1, 0.5 })), { math.pi ^ 2 / 6, math.pi ^ 2 / 2 }, 2e-15)
    expect.close(tn.polygamma(3, doubles({ 1, 0.5 })), { math.pi ^ 4 / 15, math.pi ^ 4 }, 2e-15)
    local x = tn.arange(-20.4, 30, 1, { dtype = "float64" })
    for n, factor in pairs({ [0] = 1, -1, 2, -6 }) do
      expect.close(tn.polygamma(n, x + 1) - tn.polygamma(n, x), factor / x ^ (n + 1), 1e-12)
    end
    expect.equal(doubles({ 0, -3, INF }):digamma(), { -INF, NAN, INF })
    expect.equal(tn.polygamma(math.maxinteger, doubles({ 2, 1e300, -1e300 })):isinf(), { true, false, true })
  end)

  it("hypot neither overflows nor underflows", function()
    local scale = doubles({ 1, 0x1p1020, 0x1p-1070, 0x1p-520 })
    expect.equal((3 * scale):hypot(-4 * scale), 5 * scale)
    expect.equal(doubles({ INF, NAN, NAN }):hypot(doubles({ NAN, -INF, 1 })), { INF, INF, NAN })
  end)
end)

for dtype, range in pairs({ float32 = { -149, 128 }, float64 = { -1074, 1024 } }) do
  describe("exactly, in " .. dtype, function()
    it("powers of 2 and of 10 have whole logarithms", function()
      local n, powers, tens = tn.arange(range[1], range[2]):to(dtype), {}, {}
      for i = range[1], range[2] - 1 do
        powers[#powers + 1] = 2.0 ^ i
      end
      expect.equal(n:exp2(), powers)
      expect.equal(n:exp2():log2(), n)
      for i = -30, 30 do
        tens[#tens + 1] = tonumber("1e" .. i)
      end
      expect.equal(tn.tensor(tens, { dtype = dtype }):log10(), tn.arange(-30, 31))
    end)

    it("fmod and remainder leave what Lua does, however large the quotient", function()
      tn.manual_seed(1)
      local function spread() return (tn.randn(3000, { dtype = "float64" }) * (tn.randn(3000) * 20):exp2()):to(dtype) end
      local divisors = spread()
      for _, x in ipairs({ spread(), divisors * 3, divisors * 1000003 }) do
        local truncated, floored = {}, {}
        for i, value in ipairs(x:totable()) do
          truncated[i], floored[i] = math.fmod(value, divisors:get(i - 1)), value % divisors:get(i - 1)
        end
        expect.equal(x:fmod(divisors), truncated)
        expect.equal(x % divisors, tn.tensor(floored, { dtype = dtype }))
      end
    end)
  end)
end
