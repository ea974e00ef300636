-- Fourier transforms of any length along one dim, on primitives that need lengths with small prime factors.
-- Dims count from 0, and `scale` multiplies the plain sums.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local fourier = {}

local LARGEST_PRIME, LONGEST_PANEL = core.limits.fft_prime, core.limits.fft_panel
local LONGEST_CHIRP = 1 << 31 -- the square of an index must fit in int64

--- Multiplies the terms of a real signal's half spectrum that also stand for their mirror images.
local function scale_paired_terms(terms, dim, length, factor)
  local scaled = terms:clone()
  scaled:slice(dim, 1, (length + 1) // 2):mul_(factor)
  return scaled
end

prims:op("fft(Tensor self, int dim, bool inverse, float scale) -> Tensor", "fft", {
  vjp = function(cotangent, _, _, dim, inverse, scale) return prims.fft(cotangent, dim, not inverse, scale) end,
  jvp = function(tangents, _, _, ...) return prims.fft(tangents[1], ...) end,
  batch = function(_, x, dim, ...) return prims.fft(x, dim + 1, ...) end,
  examples = samples.call(samples.complex, { 6, 2 }, 0, false, 0.5),
})

prims:op("real_fft(Tensor self, float scale) -> Tensor", "real_fft", {
  vjp = function(cotangent, _, x, scale)
    return prims.inverse_real_fft(scale_paired_terms(cotangent, -1, x:size(-1), 0.5), scale)
  end,
  jvp = function(tangents, _, _, scale) return prims.real_fft(tangents[1], scale) end,
  batch = function(_, ...) return prims.real_fft(...) end,
  examples = samples.call(samples.real, { 2, 6 }, 0.5),
  inplace = false,
})

prims:op("inverse_real_fft(Tensor self, float scale) -> Tensor", "inverse_real_fft", {
  vjp = function(cotangent, signal, _, scale)
    return scale_paired_terms(prims.real_fft(cotangent, scale), -1, signal:size(-1), 2)
  end,
  jvp = function(tangents, _, _, scale) return prims.inverse_real_fft(tangents[1], scale) end,
  batch = function(_, ...) return prims.inverse_real_fft(...) end,
  examples = samples.call(samples.complex, { 2, 4 }, 0.5),
  inplace = false,
})

local function has_small_factors(length)
  for factor = 2, LARGEST_PRIME do
    while length % factor == 0 do
      length = length // factor
    end
    if length <= LARGEST_PRIME then return true end
  end
  return false
end

--- The least power of 2, or small odd multiple of one, that is at least `least`.
local function quick_length(least)
  local best = math.maxinteger
  for _, length in ipairs({ 1, 3, 5, 7, 9, 15 }) do
    while length < least do
      length = length * 2
    end
    best = math.min(best, length)
  end
  return best
end

--- `x` cut, or padded with zeros, to `length` along `dim`.
---@param x tenon.Tensor
---@param dim integer
---@param length integer
---@return tenon.Tensor
function fourier.resized(x, dim, length)
  local shape = x.shape
  if length <= shape[dim + 1] then return length == shape[dim + 1] and x or x:slice(dim, 0, length) end
  shape[dim + 1] = length - shape[dim + 1]
  return aten.cat({ x, x:new_zeros({}):expand(shape) }, dim)
end

local function chirp_convolution(x, chirp, response)
  local last = x.ndim - 1
  local spectrum = prims.fft(fourier.resized(x * chirp, last, #response), last, false, 1) * response
  return prims.fft(spectrum, last, true, 1):slice(last, 0, #chirp) * chirp
end

prims:op("chirp_convolution(Tensor self, Tensor chirp, Tensor response) -> Tensor", "chirp_convolution", {
  composite = chirp_convolution,
  examples = function() return { { samples.complex(2, 3), samples.complex(3), samples.complex(6) } } end,
  inplace = false,
})

--- Bluestein's algorithm along the last dim. Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a
--- chirp, and that can be done at any greater length.
local function by_convolution(x, inverse, scale)
  local length = x:size(-1)
  support.check(length <= LONGEST_CHIRP, "the length %d is too great for its prime factors; pad it", length)
  local padded = quick_length(2 * length - 1)
  local index = aten.arange(length, { device = x.device })
  local angle = (index * index % (2 * length)):double() * ((inverse and 1 or -1) * math.pi / length)
  local chirp = aten.complex(angle:cos(), angle:sin()):to(x.dtype)
  local filter =
    aten.cat({ fourier.resized(chirp, 0, padded - length + 1), chirp:slice(0, -1, 0, -1) }):conj_physical_()
  local convolve = padded <= LONGEST_PANEL and prims.chirp_convolution or chirp_convolution
  return convolve(x, chirp, prims.fft(filter, 0, false, scale / padded))
end

---@param x tenon.Tensor Complex.
---@param dim integer
---@param inverse boolean
---@param scale number
---@return tenon.Tensor
function fourier.complex(x, dim, inverse, scale)
  if has_small_factors(x:size(dim)) then return prims.fft(x, dim, inverse, scale) end
  if x:numel() == 0 then return x:clone() end
  return by_convolution(x:transpose(dim, -1), inverse, scale):transpose(dim, -1)
end

--- The first half of the spectrum, of which the rest is the conjugate mirror image.
---@param x tenon.Tensor float32 or float64.
---@param dim integer
---@param scale number
---@return tenon.Tensor
function fourier.from_real(x, dim, scale)
  local length = x:size(dim)
  if length % 2 == 0 and has_small_factors(length) then
    return prims.real_fft(x:transpose(dim, -1), scale):transpose(dim, -1)
  end
  return fourier.complex(fourier.as_complex(x), dim, false, scale):slice(dim, 0, length // 2 + 1):clone()
end

--- The inverse of `from_real`.
---@param terms tenon.Tensor Complex, with `length // 2 + 1` along `dim`.
---@param dim integer
---@param length integer
---@param scale number
---@return tenon.Tensor
function fourier.to_real(terms, dim, length, scale)
  if length % 2 == 0 and has_small_factors(length) then
    return prims.inverse_real_fft(terms:transpose(dim, -1), scale):transpose(dim, -1)
  end
  local spectrum = fourier.resized(scale_paired_terms(terms, dim, length, 2), dim, length)
  return fourier.complex(spectrum, dim, true, scale):real():clone()
end

---@param x tenon.Tensor
---@return tenon.Tensor
function fourier.as_complex(x)
  local is_double = x.dtype == "float64" or x.dtype == "complex128"
  return x:to(is_double and "complex128" or "complex64")
end

return fourier
