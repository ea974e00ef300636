-- Windows, short-time Fourier transforms, and the frequencies of a transform.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local placement = require("ops.lib.placement")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten = bundled.aten
local check = support.check

local function counting(length, dtype, layout, device)
  check(support.is_inexact(dtype), "the dtype must be float or complex, not %s", dtype)
  check(length >= 0, "the length cannot be negative, but is %d", length)
  return aten.arange(length, { dtype = "float64", layout = layout, device = device })
end

--- Defines a window from its `shape`, which gets positions from -1 to 1 and the numbers in `defaults`. Each of
--- `overloads` takes one more of the `parameters`.
local function window(name, options)
  local overloads = support.concat("", ".periodic", options.overloads or {})
  local parameters = support.concat("int window_length", "bool periodic", options.parameters or {})
  for count, overload in ipairs(overloads) do
    local schema = ("%s_window%s(%s, *, %s) -> Tensor"):format(
      name,
      overload,
      table.concat(parameters, ", ", 1, count),
      placement.OPTIONS
    )
    aten:op(schema, function(...)
      local settings = table.move({ ... }, 1, count, 1, support.concat(0, true, options.defaults or {}))
      local length, is_periodic, dtype, layout, device = settings[1], settings[2], select(count + 1, ...)
      local steps = counting(length, dtype, layout, device)
      if length <= 1 then return steps:ones_like({ dtype = dtype }) end
      local span = is_periodic and length or length - 1
      return options.shape((steps * 2 - span) / span, table.unpack(settings, 3)):to(dtype)
    end, {
      default_dtype = true,
      doc = count == 1 and options.doc .. " If `periodic`, as by default, it lacks the last point of a longer one."
        or nil,
      examples = function() return { support.sub({ 5, false, 0.6, 0.3 }, 1, count) } end,
    })
  end
end

local function cosine(x) return (x * math.pi):cos() end

window("hann", { shape = function(x) return 0.5 + 0.5 * cosine(x) end, doc = "Hann's raised cosine." })

window("hamming", {
  shape = function(x, alpha, beta) return alpha + beta * cosine(x) end,
  overloads = { ".periodic_alpha", ".periodic_alpha_beta" },
  parameters = { "float alpha", "float beta" },
  defaults = { 0.54, 0.46 },
  doc = "Hamming's raised cosine.",
})

window("blackman", {
  shape = function(x) return 0.42 + 0.5 * cosine(x) + 0.08 * cosine(2 * x) end,
  doc = "Blackman's sum of cosines.",
})

window("bartlett", { shape = function(x) return 1 - x:abs() end, doc = "A triangular window." })

window("kaiser", {
  shape = function(x, beta)
    local peak = x:new_full({}, math.abs(beta))
    local height = ((1 - x) * (1 + x)):sqrt() * peak
    return height:special_i0e() / peak:special_i0e() * (height - peak):exp()
  end,
  overloads = { ".beta" },
  parameters = { "float beta" },
  defaults = { 12 },
  doc = "Kaiser's window.",
})

--- The window, padded on both sides to `size`, the hop, and the window's own length.
local function framing(x, size, hop, length, weights)
  hop, length = hop or size // 4, length or size
  check(size > 0 and hop > 0, "n_fft and hop_length must be positive, not %d and %d", size, hop)
  check(length > 0 and length <= size, "win_length must be from 1 to n_fft, %d, not %d", size, length)
  weights = floats.shaped("the window", weights, { length })
    or x:new_ones({ length }, { dtype = floats.real_dtype(x.dtype) })
  return weights:constant_pad_nd({ (size - length) // 2, (size - length + 1) // 2 }), hop, length
end

local function stft(x, size, hop, length, weights, is_centred, pad_mode, normalized, onesided, as_complex, is_aligned)
  check(x.ndim == 1 or x.ndim == 2, "the signal must be [samples] or [batch, samples], not %s", x.shape)
  check(support.is_inexact(x), "the signal must be float or complex, not %s; convert it with :float()", x.dtype)
  check(is_aligned == nil or not is_centred, "align_to_window needs center=false")
  weights, hop, length = framing(x, size, hop, length, weights)
  if is_centred then x = x:unsqueeze(0):pad({ size // 2, size // 2 }, pad_mode):squeeze(0) end
  if is_aligned then x = x:constant_pad_nd({ (size - length) // 2, (size - length) // 2 }) end
  check(size <= x:size(-1), "n_fft, %d, is longer than the signal of %d samples", size, x:size(-1))
  local frames = x:unfold(-1, size, hop) * weights
  if onesided == nil then onesided = not frames:is_complex() end
  check(not (onesided and frames:is_complex()), "a complex signal or window has no one-sided transform")
  local spectra = (onesided and aten.fft_rfft or aten.fft_fft)(frames, size, -1, normalized and "ortho" or "backward").mT
  return as_complex == false and spectra:view_as_real() or spectra
end

local FRAMES = "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
local SPECTRA = "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None"

local function signal_examples()
  return { { samples.real(2, 9), 4, 2, 3, samples.positive(3), { return_complex = true } } }
end

-- This overload comes first so that a plain call does what torch.stft does.
aten:op("stft.center" .. FRAMES .. 'bool center=True, str pad_mode="reflect", ' .. SPECTRA .. ") -> Tensor", stft, {
  doc = "The Fourier transforms of windowed frames of a signal, as complex [..., frequencies, frames].",
  examples = signal_examples,
  inplace = false,
})
aten:op(
  "stft" .. FRAMES .. SPECTRA .. ") -> Tensor",
  function(x, size, hop, length, weights, ...) return stft(x, size, hop, length, weights, false, nil, ...) end,
  { examples = signal_examples, inplace = false }
)

local invert_envelope = tn.kernel(function(envelope, factors)
  for i in tn.parallel(#envelope) do
    local value = envelope:get(i)
    tn.check(
      value >= 1e-11 or value ~= value,
      "no window covers sample %d, so it is lost; use a shorter hop or another window",
      i
    )
    factors:set(i, 1 / value)
  end
end)

--- Adds up [..., frames, size], where each frame starts `hop` after the one before.
local function overlap_add(frames, hop)
  if frames:is_complex() then return aten.complex(overlap_add(frames:real(), hop), overlap_add(frames:imag(), hop)) end
  local size = frames:size(-1)
  local length = size + hop * (frames:size(-2) - 1)
  return frames.mT:col2im({ 1, length }, { 1, size }, { 1, 1 }, { 0, 0 }, { 1, hop }):flatten(-3)
end

aten:op(
  "istft"
    .. FRAMES
    .. "bool center=True, bool normalized=False, bool? onesided=None, int? length=None, bool return_complex=False)"
    .. " -> Tensor",
  function(spectra, size, hop, window_length, weights, is_centred, normalized, onesided, length, as_complex)
    local fits = spectra:is_complex() and (spectra.ndim == 2 or spectra.ndim == 3) and spectra:numel() > 0
    check(fits, "the input must be complex [..., frequencies, frames], not %s of %s", spectra.shape, spectra.dtype)
    weights, hop, window_length = framing(spectra, size, hop, window_length, weights)
    check(hop <= window_length, "hop_length, %d, cannot exceed win_length, %d", hop, window_length)
    if onesided == nil then onesided = spectra:size(-2) ~= size end
    local count = onesided and size // 2 + 1 or size
    check(spectra:size(-2) == count, "an n_fft of %d needs %d frequencies, not %d", size, count, spectra:size(-2))
    check(not (as_complex and onesided), "a one-sided transform has no complex signal")
    check(as_complex or not weights:is_complex(), "a complex window needs return_complex")
    check(length == nil or length >= 0, "length cannot be negative, but is %s", length)
    local inverse = as_complex and aten.fft_ifft or aten.fft_irfft
    local signal = overlap_add(inverse(spectra.mT, size, -1, normalized and "ortho" or "backward") * weights, hop)
    local start = is_centred and size // 2 or 0
    local stop = length and start + math.min(length, signal:size(-1)) or signal:size(-1) - start
    local envelope = overlap_add(weights:square():expand({ spectra:size(-1), size }), hop):slice(0, start, stop)
    local factors = envelope:abs():empty_like()
    invert_envelope(envelope:abs(), factors)
    signal = signal:slice(-1, start, stop) * (factors * support.conj(envelope:sgn()))
    return length and signal:constant_pad_nd({ 0, length - signal:size(-1) }) or signal
  end,
  {
    doc = "The signal whose `stft` is nearest to `self`.",
    examples = function() return { { samples.complex(2, 3, 4), 4, 2, 4, samples.positive(4) } } end,
    inplace = false,
  }
)

for name, is_onesided in pairs({ fft = false, rfft = true }) do
  aten:op(("fft_%sfreq(int n, float d=1., *, %s) -> Tensor"):format(name, placement.OPTIONS), function(n, spacing, ...)
    check(n >= 0, "n cannot be negative, but is %d", n)
    local cycles = counting(is_onesided and n // 2 + 1 or n, ...)
    if not is_onesided then cycles = aten.where(cycles:lt(n / 2), cycles, cycles - n) end
    return (cycles / (n * spacing)):to((...))
  end, {
    default_dtype = true,
    doc = ("The frequency of each term of `fft_%s`, for `n` samples that are `d` apart."):format(name),
    examples = function() return { { 5, 0.5 }, { 4 } } end,
  })
end

for name, shift in pairs({
  fftshift = { sign = 1, doc = "Rolls some dims, or all, so that the frequency 0 is in the middle." },
  ifftshift = { sign = -1, doc = "The inverse of `fft_fftshift`." },
}) do
  aten:op("fft_" .. name .. "(Tensor self, int[1]? dim=None) -> Tensor", function(x, dims)
    dims = dims or support.range(0, x.ndim)
    return #dims == 0 and x or x:roll(support.map(dims, function(dim) return x:size(dim) // 2 * shift.sign end), dims)
  end, { doc = shift.doc, examples = samples.call(samples.real, { 3, 4 }) })
end
