local expect = require("spec.support.expect")
local tn = require("tenon")

local NAN, INF = 0 / 0, math.huge

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

--- For each function, the columns of its lines in the file that tools/record_special_values.py writes.
local function read_values()
  local tables = {}
  for line in io.lines(os.getenv("TENON_SPECIAL_VALUES") or "spec/answers/special.txt") do
    local name, row = line:match("^[%w_]+"), {}
    for word in line:gmatch(" (%S+)") do
      row[#row + 1] = tonumber(word)
    end
    if name then tables[name] = table.move({ row }, 1, 1, #(tables[name] or {}) + 1, tables[name] or {}) end
  end
  return tables
end

describe("a special function", function()
  for name, rows in pairs(read_values()) do
    it(name .. " is within 5 rounding errors of mpmath across its range", function()
      local arguments = doubles(rows):unbind(1)
      local sizes, wanted = table.remove(arguments), table.remove(arguments)
      local errors = (tn[name](table.unpack(arguments)) - wanted):abs() / (sizes * 2 ^ -52 + 1e-320)
      local worst, place = errors:max(0)
      assert(worst:item() <= 5, ("%s rounding errors at %s"):format(worst:item(), doubles(rows)[place]))
    end)
  end

  it("has its limits and its poles", function()
    local x = doubles({ INF, -INF, 0, NAN })
    for name, wanted in pairs({
      special_bessel_j0 = { 0, 0, 1, NAN },
      special_bessel_y1 = { 0, NAN, -INF, NAN },
      special_i1 = { INF, -INF, 0, NAN },
      special_i0e = { 0, 0, 1, NAN },
      special_modified_bessel_k0 = { 0, NAN, INF, NAN },
      special_spherical_bessel_j0 = { 0, 0, 1, NAN },
      special_erfcx = { 0, INF, 1, NAN },
      special_log_ndtr = { 0, -INF, -math.log(2), NAN },
      special_ndtri = { NAN, NAN, -INF, NAN },
    }) do
      expect.close(tn[name](x), wanted, 1e-15)
    end
    expect.equal(tn.special_airy_ai(x[":2"]), { 0, 0 })
    expect.equal(tn.igamma(doubles({ 0, 0, 2, 2, INF, -1 }), doubles({ 0, 1, 0, INF, 1, 1 })), { NAN, 1, 0, 1, 0, NAN })
    expect.equal(
      tn.special_zeta(doubles({ 1, 0.5, 2, 2.5, 2 }), doubles({ 1, 1, -3, -0.5, INF })),
      { INF, NAN, INF, NAN, 0 }
    )
    expect.equal(tn.sinc(doubles({ 0, 1, -7 })), { 1, 0, 0 })
  end)

  it("takes no longer for huge arguments", function()
    local huge = doubles({ 1e15, 1e300 })
    expect.close(tn.igamma(huge, huge), { 0.5, 0.5 }, 1e-8)
    expect.equal(tn.igammac(huge, huge * 2), { 0, 0 })
    expect.equal(tn.igammac(doubles({ 10, 1e307 }), 1e308), { 0, 0 })
    expect.equal(tn.special_zeta(huge, 2), { 0, 0 })
    expect.close(tn.special_zeta(2, doubles(0.5 - 1e15)), math.pi ^ 2, 1e-14)
    expect.raises(function() tn.special_legendre_polynomial_p(0.5, huge) end, "at most 1048576")
  end)

  it("has derivatives that keep their digits in the tails", function()
    local function slope(f, x)
      return tn.grad(function(y) return f(y):sum() end)(x)
    end
    local function expect_slope(f, x, wanted) expect.close(slope(f, x) / wanted, x:ones_like(), 1e-11) end
    local x = doubles({ 1e-9, 0.3, 1.9, 2.1, 7.9, 8.1, 30, 600 })
    expect_slope(tn.special_bessel_j0, x, -tn.special_bessel_j1(x))
    expect_slope(tn.special_bessel_y0, x, -tn.special_bessel_y1(x))
    expect_slope(tn.special_i0, x, tn.special_i1(x))
    expect_slope(tn.special_modified_bessel_k0, x, -tn.special_modified_bessel_k1(x))
    expect_slope(function(y) return tn.igammac(3, y) end, x, -x * x * (-x):exp() / 2)
    expect_slope(function(y) return tn.special_zeta(3, y) end, x, -3 * tn.special_zeta(4, x))
    local z = doubles({ -30, -5, -0.2, 0, 1, 4 })
    expect_slope(tn.special_log_ndtr, z, (2 / math.pi) ^ 0.5 / tn.special_erfcx(-z / 2 ^ 0.5))
    expect_slope(tn.special_ndtri, tn.special_ndtr(z), (z * z / 2):exp() * (2 * math.pi) ^ 0.5)
    -- Airy's equation
    expect_slope(function(y) return slope(tn.special_airy_ai, y) end, z + 0.1, (z + 0.1) * tn.special_airy_ai(z + 0.1))
  end)

  it("igamma has a derivative by its shape in every method, and at whole shapes", function()
    local a, x = doubles({ 0.5, 1, 3, 3, 20, 900 }), doubles({ 0.4, 3, 1, 9, 25, 910 })
    for _, f in ipairs({ tn.igamma, tn.igammac }) do
      local slopes = tn.grad(function(shape) return f(shape, x):sum() end)(a)
      expect.close(slopes, (f(a + 1e-5, x) - f(a - 1e-5, x)) / 2e-5, 1e-8)
    end
  end)
end)

describe("the parts of floats", function()
  it("are found for subnormal and huge values", function()
    local x = tn.tensor({ 2 ^ -149, -3 * 2 ^ -140, 1.5 * 2 ^ 127, 0, INF })
    local mantissas, exponents = x:frexp()
    expect.equal(mantissas, { 0.5, -0.75, 0.75, 0, INF })
    expect.equal(exponents, { -148, -138, 128, 0, 0 }, "int32")
    expect.equal(mantissas:ldexp(exponents), x)
    expect.equal(
      x:nextafter(tn.tensor({ -1, 0, NAN, -1, 0 })),
      { 0, 2 ^ -149 - 3 * 2 ^ -140, NAN, -2 ^ -149, 2 ^ 128 - 2 ^ 104 }
    )
    expect.equal(tn.tensor({ -0.0, 0.0 }):signbit(), { true, false })
  end)
end)
