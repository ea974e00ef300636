local expect = require("spec.support.expect")
local threads = require("spec.support.threads")
local tn = require("tenon")

local TOLERANCE = { complex64 = 1e-6, complex128 = 2e-15 }
local REAL = { complex64 = "float32", complex128 = "float64" }

--- Every radix, odd and even halves, a large prime alone and as a factor, and lines that take two passes.
local SHORT_LENGTHS = { 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 18, 22, 30, 32, 49, 64, 127, 131, 143, 210, 256, 262 }
local LONG_LENGTHS = { 4096, 8192, 5003, 6561, 10000, 2 * 127 * 127 }

--- The defining sums along the last dim, for the given terms.
local function by_definition(x, terms)
  local length = x:size(-1)
  local turns = ((tn.arange(length):unsqueeze(1) * terms + length // 2) % length - length // 2):double() / length
  local roots = tn.complex((2 * math.pi * turns):cos(), -(2 * math.pi * turns):sin())
  return (x:to("complex128"):unsqueeze(-1) * roots):sum(-2)
end

local function expect_alike(got, wanted, tolerance)
  expect.shape(got, wanted.shape)
  local distance = ((got - wanted):abs():square():sum() / wanted:abs():square():sum()):sqrt():item()
  assert(distance <= tolerance, ("%g apart for [%s]"):format(distance, table.concat(got.shape, ", ")))
end

local function check_length(dtype, lines, length, terms)
  local z, tolerance = tn.randn({ lines, length }, { dtype = dtype }), TOLERANCE[dtype]
  local spectrum = z:fft_fft()
  expect_alike(spectrum:index_select(1, terms), by_definition(z, terms), tolerance)
  expect_alike(spectrum:fft_ifft(), z, tolerance)
  expect_alike(z.T:contiguous():fft_fft({ dim = 0 }).T, spectrum, tolerance)

  local half = z:real():fft_rfft()
  expect_alike(half, z:real():fft_fft():slice(1, 0, length // 2 + 1), tolerance)
  expect_alike(half:fft_irfft(length), z:real(), tolerance)
  assert.same({ dtype, dtype, REAL[dtype] }, { spectrum.dtype, half.dtype, half:fft_irfft(length).dtype })
end

describe("Fourier transforms", function()
  before_each(function() tn.manual_seed(1) end)

  for dtype in pairs(TOLERANCE) do
    it("of short lines match their definition in " .. dtype, function()
      for _, length in ipairs(SHORT_LENGTHS) do
        check_length(dtype, 5, length, tn.arange(length))
      end
    end)

    it("of long lines match their definition in " .. dtype, function()
      for i, length in ipairs(LONG_LENGTHS) do
        check_length(dtype, i % 2 == 0 and 1 or 3, length, tn.randint(length, { 8 }))
      end
    end)
  end

  it("of many lines of a large prime length give each line's own", function()
    local z = tn.randn({ 3, 50, 1009 }, { dtype = "complex64" })
    expect_alike(z:fft_fft(), tn.stack({ z[0]:fft_fft(), z[1]:fft_fft(), z[2]:fft_fft() }), 0)
  end)

  it("give the same bits on any number of threads", function()
    local x = tn.randn(3, 20000)
    threads.agreed(function() return x:fft_rfft(), x:view(300, 200):fft_fft2() end)
  end)

  it("take any strides", function()
    local z = tn.randn({ 6, 5, 8 }, { dtype = "complex128" })
    for _, view in ipairs({ z["::-1, :, ::2"], z:permute(2, 0, 1), z[":, :1"]:expand(6, 4, 8) }) do
      expect.close(view:fft_fftn(), view:contiguous():fft_fftn(), 1e-13)
      expect.close(view:fft_irfft2(), view:contiguous():fft_irfft2(), 1e-13)
    end
  end)

  it("over several dims are transforms along each", function()
    local x = tn.randn({ 3, 4, 5 }, { dtype = "float64" })
    expect.close(x:fft_fftn(), x:fft_fft({ dim = 0 }):fft_fft2(), 1e-13)
    expect.close(x:fft_fftn({ 2, 7 }), x:fft_fft(2, 1):fft_fft(7, 2), 1e-13)
    expect.close(x:fft_rfftn({ dim = { 2, 0 } }), x:fft_rfft({ dim = 0 }):fft_fft(), 1e-13)
    expect.close(x:fft_rfft2():fft_irfft2({ 4, 5 }), x, 1e-13)
    expect.close(x:fft_fftn():fft_ifftn():real(), x, 1e-13)
  end)

  it("cut, pad and scale", function()
    local x = tn.tensor({ 1, 1, 1, 1 })
    expect.equal(x:fft_fft(2):real(), { 2, 0 }, "float32")
    expect.equal(x["0:1"]:fft_rfft(4):real(), { 1, 1, 1 })
    for norm, first in pairs({ backward = 4, ortho = 2, forward = 1 }) do
      expect.equal(x:fft_fft({ norm = norm }):real(), { first, 0, 0, 0 })
      expect.equal(x:fft_ifft({ norm = norm }):real(), { 4 / first, 0, 0, 0 })
    end
    expect.shape(tn.empty(0, 131):fft_rfft(), { 0, 66 })
    assert.equal("complex64", x:half():fft_fft().dtype)
  end)

  it("to real numbers ignore the imaginary parts that a real signal cannot have", function()
    local terms = tn.randn({ 3 }, { dtype = "complex128" })
    local cleaned = terms:clone()
    cleaned:imag()[0] = 0
    expect.close(terms:fft_irfft(5), cleaned:fft_irfft(5), 1e-15)
    cleaned:imag()[2] = 0
    expect.close(terms:fft_irfft(4), cleaned:fft_irfft(4), 1e-15)
  end)

  it("have derivatives on every path", function()
    for _, length in ipairs({ 6, 7, 131 }) do
      local x = tn.randn({ length }, { dtype = "float64" })
      -- An orthonormal transform keeps the sum of squares, and the real pair undo each other.
      local function energy(v) return v:fft_fft({ norm = "ortho" }):abs():square():sum() end
      expect.close(tn.grad(energy)(x), 2 * x, 1e-13)
      expect.close(tn.grad(function(v) return (v:fft_rfft():fft_irfft(length) * x):sum() end)(x), x, 1e-13)
    end
  end)

  it("refuse bad arguments", function()
    local x = tn.ones(2, 3)
    expect.raises(function() x:fft_fft(0) end, "at least 1 point")
    expect.raises(function() tn.ones(0):fft_fft() end, "at least 1 point")
    expect.raises(function() tn.ones(1):fft_irfft() end, "at least 1 point")
    expect.raises(function() x:fft_fft(math.maxinteger) end, "too")
    expect.raises(function() x:sum():fft_fft() end, "0-d")
    expect.raises(function() x:fft_fft({ norm = "unit" }) end, "'ortho'", "'unit'")
    expect.raises(function() x:fft_fft2({ dim = { 1, -1 } }) end, "more than once")
    expect.raises(function() x:fft_fft2({ 4 }) end, "differ in length")
    expect.raises(function() x:fft_fft():fft_rfft() end, "must be real")
  end)
end)
