local expect = require("spec.support.expect")
local tn = require("tenon")

local T, nan, inf = tn.tensor, 0 / 0, math.huge

local function of(dtype, values) return T(values, { dtype = dtype }) end

local INTEGERS = { "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64" }
local NARROW = {
  float8_e4m3fn = { bits = 8, largest = 448, beyond = 448 },
  float8_e5m2 = { bits = 8, largest = 57344, beyond = inf },
  float8_e4m3fnuz = { bits = 8, largest = 240, beyond = nan },
  float8_e5m2fnuz = { bits = 8, largest = 57344, beyond = nan },
  float16 = { bits = 16, largest = 65504, beyond = inf },
  bfloat16 = { bits = 16, largest = (2 - 2 ^ -7) * 2 ^ 127, beyond = inf },
}
local ALL = { "bool", "float32", "float64", "complex64", "complex128", table.unpack(INTEGERS) }
for name in pairs(NARROW) do
  ALL[#ALL + 1] = name
end

describe("casts", function()
  it("go between all 19 dtypes, for any strides and across threads", function()
    assert.equal(19, #ALL)
    local values = tn.arange(40000) % 7
    for _, from in ipairs(ALL) do
      for _, to in ipairs(ALL) do
        local wanted = (from == "bool" or to == "bool") and values:gt(0):long() or values
        local source = values:to(from)
        assert.is_true(source:to(to):long():equal(wanted), from .. " to " .. to)
        assert.is_true(source["::-3"]:to(to):long():equal(wanted["::-3"]), from .. " to " .. to)
      end
    end
  end)

  for dtype, format in pairs(NARROW) do
    it("round once to nearest even at every boundary of " .. dtype, function()
      local codes = tn.arange(1 << format.bits - 1):to(format.bits == 8 and "uint8" or "uint16")
      local values = codes:view(dtype):double()
      values = values[values:le(format.largest)]
      assert.equal(format.largest, values:amax():item())
      local below, above = values[":-1"], values["1:"]
      local middle, even = (below + above) / 2, tn.where((tn.arange(#below) % 2):eq(0), below, above)
      for _, sign in ipairs({ 1, -1 }) do
        local function rounded(x, through) return (x * sign):to(through):to(dtype):double() * sign end
        assert.is_true(rounded(values, "float32"):equal(values))
        assert.is_true(rounded(middle, "float32"):equal(even))
        assert.is_true(rounded(middle * (1 + 2 ^ -45), "float64"):equal(above))
        assert.is_true(rounded(middle * (1 - 2 ^ -45), "float64"):equal(below))
      end
      expect.equal(of("float64", { format.largest * 2, inf, nan }):to(dtype), { format.beyond, format.beyond, nan })
    end)
  end

  it("round integers once too", function()
    expect.equal(T((1 << 60) + (1 << 52) + 1):to("bfloat16"), 2.0 ^ 60 + 2.0 ^ 53)
    expect.equal(of("int32", (1 << 30) + (1 << 22) + 1):to("bfloat16"), 2.0 ^ 30 + 2.0 ^ 23)
    expect.equal(T(-1):to("uint64"):float(), 2.0 ^ 64)
  end)

  it("truncate and saturate floats, and wrap integers", function()
    local x = T({ 300.5, -1e30, nan, -3.9, inf })
    expect.equal(x:to("int8"), { 127, -128, 0, -3, 127 })
    expect.equal(x:to("uint16"), { 300, 0, 0, 0, 65535 })
    expect.equal(x:to("int32"), { 300, -2147483648, 0, -3, 2147483647 })
    expect.equal(x:double():long(), { 300, math.mininteger, 0, -3, math.maxinteger })
    expect.equal(x:to("uint64"), { 300, 0, 0, 0, -1 })
    expect.equal(T({ 300, -1 }):to("uint8"), { 44, 255 })
  end)

  it("take any byte but 0 for true", function()
    local flags = tn.frombytes("\0\255\1\2", "bool")
    expect.equal(flags:sum(), 3)
    expect.equal(flags & T(true), { false, true, true, true })
    expect.equal(flags:eq(true), { false, true, true, true })
  end)
end)

describe("promotion", function()
  it("follows PyTorch", function()
    for _, case in ipairs({
      { of("uint8", { 1 }), of("int8", { 1 }), "int16" },
      { of("uint32", { 1 }), of("int8", { 1 }), "int64" },
      { of("float16", { 1 }), of("bfloat16", { 1 }), "float32" },
      { of("float16", { 1 }), of("float64", 1), "float16" },
      { of("int8", { 1 }), of("float64", 1), "float64" },
      { of("int8", { 1 }), 1.5, "float32" },
      { T({ true }), 1, "int64" },
      { of("float64", { 1 }), of("complex64", { 1 }), "complex128" },
      { of("float64", { 1 }), tn.cnumber(0, 1), "complex128" },
    }) do
      assert.equal(case[3], (case[1] + case[2]).dtype)
      assert.equal(case[3], (case[2] * case[1]).dtype)
    end
    expect.raises(function() return of("uint64", { 1 }) + T({ 1 }) end, "uint64", "signed")
    expect.raises(function() return T({ 1.5 }) & 1 end, "bitwise_and", "float32")
  end)

  it("keeps a Lua number's value, in op bodies too", function()
    expect.equal(T({ 9007199254740993 }) + 2, 9007199254740995)
    expect.equal(131072 * of("float16", { 2 ^ -6 }), 2048, "float16")
    expect.equal(of("int32", { 7 }) // (1 << 40), 0, "int32")
    local lib = tn.Library("weak_numbers")
    local scale = lib:op("scale(Tensor x, Tensor k) -> Tensor", function(x, k) return x * k end)
    expect.equal(scale(of("float64", { 1 }), 0.1), 0.1, "float64")
    expect.equal(scale(of("int8", { 2 }), 3), 6, "int8")
    lib:close()
  end)

  it("compares integers by true value, and floats after rounding", function()
    expect.equal(of("uint8", { 3, 200 }):lt(300), { true, true })
    expect.equal(of("uint8", { 255 }):eq(-1), false)
    expect.equal(of("uint8", { 44 }):eq(T(300)), false)
    expect.equal(T({ -1, 5 }):to("uint64"):gt(T({ -1, 5 })), { true, false })
    expect.equal(T({ -1, 5 }):le(T({ 0, 4 }):to("uint64")), { true, false })
    expect.equal(T({ 16777217 }):gt(16777216.5), true)
    expect.equal(of("float16", { 0.1 }):eq(0.1), true)
  end)
end)

describe("integer arithmetic", function()
  it("agrees with Lua's, wrapped to each dtype", function()
    math.randomseed(1)
    local operations = {
      function(a, b) return a + b end,
      function(a, b) return a * b end,
      function(a, b) return a // b end,
      function(a, b) return a % b end,
      function(a, b) return a ~ b end,
    }
    for i = 1, #INTEGERS - 1 do
      local a, b = {}, {}
      for k = 1, 70 do
        a[k], b[k] = math.random(0), math.random(0) | 1
      end
      local x, y = T(a):to(INTEGERS[i]), T(b):to(INTEGERS[i])
      for _, operation in ipairs(operations) do
        local wanted = {}
        for k = 1, #a do
          wanted[k] = operation(x:get(k - 1), y:get(k - 1))
        end
        expect.equal(operation(x, y), T(wanted):to(INTEGERS[i]))
      end
    end
  end)

  it("never traps", function()
    expect.equal(T({ math.mininteger }) // -1, math.mininteger)
    expect.equal(of("int32", { -2147483648 }) % of("int32", { -1 }), 0)
    expect.equal(T({ 1, -8 }) << 64, { 0, 0 })
    expect.equal(T({ 1, -8 }) >> 99, { 0, -1 })
    local x = T({ 6, 6 })
    expect.raises(function() x:floor_divide_(T({ 2, 0 })) end, "division by zero")
    expect.equal(x, { 6, 6 })
  end)
end)

describe("64-bit integers", function()
  it("compare with large floats by true value", function()
    local x = tn.tensor({ (1 << 53) + 1, 1 << 53, math.maxinteger, math.mininteger + 1 })
    local unsigned = tn.tensor({ (1 << 53) + 1, -1, math.mininteger + 1 }, { dtype = "uint64" })
    local function compare(signed)
      return { signed:eq(2 ^ 53), signed:lt(2 ^ 63), signed:gt(-2 ^ 63), tn.gt(2 ^ 63, signed), signed:lt(1e30) }
    end
    local all = { true, true, true, true }
    for _, f in ipairs({ compare, tn.jit(compare) }) do
      expect.equal(tn.stack(f(x)), { { false, true, false, false }, all, all, all, all })
    end
    expect.equal(unsigned:gt(2 ^ 53), { true, true, true })
    expect.equal(unsigned:gt(2 ^ 63), { false, true, true })
    expect.equal(unsigned:gt(-2 ^ 63), { true, true, true })
  end)
end)

describe("a range of integers", function()
  it("has a whole start and step, but the length that the given ones make", function()
    for _, dtype in ipairs({ "int8", "int16", "int32" }) do
      expect.equal(tn.arange(-1.5, 2, { dtype = dtype }), { -1, 0, 1, 2 })
      expect.equal(tn.arange(0.5, 3.2, 1.5, { dtype = dtype }), { 0, 1 })
      expect.equal(tn.arange(0, 2.5, { dtype = dtype }), { 0, 1, 2 })
    end
  end)

  it("has a whole stop too in int64", function() expect.equal(tn.arange(0, 2.5, { dtype = "int64" }), { 0, 1 }) end)
end)
