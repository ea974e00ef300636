-- Discrete Fourier transforms over one, two or any dims.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local fourier = require("ops.prims.fourier")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check, map, sub = support.check, support.map, support.sub

-- PyTorch's `normalization` counts the factors of sqrt(n) that a transform divides by.
local FORWARD_NORMALIZATION = { backward = 0, ortho = 1, forward = 2 }

local function normalization_for(norm, inverse)
  local forward = FORWARD_NORMALIZATION[norm or "backward"]
  check(forward, "norm must be 'backward', 'ortho' or 'forward', not '%s'", norm)
  return inverse and 2 - forward or forward
end

local function scale_for(length, normalization)
  check(length >= 1, "a transform needs at least 1 point, not %d", length)
  check(normalization >= 0 and normalization <= 2, "normalization must be 0, 1 or 2, not %d", normalization)
  return length ^ (-normalization / 2)
end

local function distinct_dims(x, dims)
  local seen = {}
  return map(dims, function(given)
    check(x.ndim > 0, "a 0-d tensor has no dim to transform")
    local dim = support.wrap_dim(given, x.ndim)
    check(not seen[dim], "dim %d is given more than once", dim)
    seen[dim] = true
    return dim
  end)
end

local function in_working_dtype(x)
  local dtype = support.is_inexact(x) and x.dtype or core.get_default_dtype()
  return x:to(support.working_dtype(dtype))
end

local function complex_to_complex(x, dims, normalization, inverse)
  x = fourier.as_complex(in_working_dtype(x))
  for _, dim in ipairs(dims) do
    x = fourier.complex(x, dim, inverse, scale_for(x:size(dim), normalization))
  end
  return x
end

local function last_of(dims) return check(dims[#dims], "a real transform needs at least one dim") end

local function real_to_complex(x, dims, normalization)
  check(not x:is_complex(), "the input must be real, not %s", x.dtype)
  local last = last_of(dims)
  local half = fourier.from_real(in_working_dtype(x), last, scale_for(x:size(last), normalization))
  return complex_to_complex(half, sub(dims, 1, #dims - 1), normalization, false)
end

local function complex_to_real(x, dims, normalization, length)
  local last, scale = last_of(dims), scale_for(length, normalization)
  local half =
    complex_to_complex(fourier.resized(x, last, length // 2 + 1), sub(dims, 1, #dims - 1), normalization, true)
  return fourier.to_real(half, last, length, scale)
end

aten:op(
  "_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
  function(x, dims, normalization, forward)
    return complex_to_complex(x, distinct_dims(x, dims), normalization, not forward)
  end,
  {
    doc = "A complex Fourier transform, divided by 1, sqrt(n) or n for a `normalization` of 0, 1 or 2.",
    examples = samples.call(samples.complex, { 3, 4 }, { 0, 1 }, 1, true),
    inplace = false,
  }
)

aten:op(
  "_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
  function(x, dims, normalization, onesided)
    dims = distinct_dims(x, dims)
    return onesided and real_to_complex(x, dims, normalization) or complex_to_complex(x, dims, normalization, false)
  end,
  {
    doc = "`_fft_c2c` of real numbers. If `onesided`, the last of the dims keeps only its first n // 2 + 1 terms.",
    examples = samples.call(samples.real, { 3, 4 }, { 0, 1 }, 0, true),
    inplace = false,
  }
)

aten:op(
  "_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
  function(x, dims, ...) return complex_to_real(x, distinct_dims(x, dims), ...) end,
  {
    doc = "The inverse of a one-sided `_fft_r2c`.",
    examples = samples.call(samples.complex, { 3, 3 }, { 0, 1 }, 2, 5),
    inplace = false,
  }
)

--- `x` with each of `dims` cut or padded to its size. A size that is absent or -1 leaves its dim alone.
local function with_sizes(x, sizes, dims)
  for i, dim in ipairs(dims) do
    local size = sizes[i] or -1
    check(size >= 1 or size == -1, "a transform needs at least 1 point, not %d", size)
    if size ~= -1 then x = fourier.resized(x, dim, size) end
  end
  return x
end

local transforms = {}

function transforms.fft(x, sizes, dims, norm)
  return complex_to_complex(with_sizes(x, sizes, dims), dims, normalization_for(norm, false), false)
end

function transforms.ifft(x, sizes, dims, norm)
  return complex_to_complex(with_sizes(x, sizes, dims), dims, normalization_for(norm, true), true)
end

function transforms.rfft(x, sizes, dims, norm)
  return real_to_complex(with_sizes(x, sizes, dims), dims, normalization_for(norm, false))
end

function transforms.irfft(x, sizes, dims, norm)
  local length = sizes[#dims] or -1
  if length == -1 then length = 2 * (x:size(last_of(dims)) - 1) end
  return complex_to_real(with_sizes(x, sizes, sub(dims, 1, #dims - 1)), dims, normalization_for(norm, true), length)
end

for name, doc in pairs({
  fft = "The Fourier transform %s, cut or padded with zeros to `%s`.",
  ifft = "The inverse Fourier transform %s, cut or padded with zeros to `%s`.",
  rfft = "The first half of the Fourier transform of real numbers %s, cut or padded with zeros to `%s`.",
  irfft = "Real numbers from the first half of their Fourier transform %s. The result has the size `%s` there.",
}) do
  local transform, make = transforms[name], name == "rfft" and samples.real or samples.complex

  local function along_one(x, length, dim, norm)
    check(length == nil or length >= 1, "a transform needs at least 1 point, not %s", length)
    return transform(x, { length }, distinct_dims(x, { dim }), norm)
  end

  local function over_several(x, sizes, dims, norm)
    check(dims or not sizes or #sizes <= x.ndim, "s %s has more sizes than the tensor has dims", sizes)
    dims = dims or support.range(sizes and -#sizes or 0, sizes and 0 or x.ndim)
    check(not sizes or #sizes == #dims, "s %s and dim %s differ in length", sizes, dims)
    return transform(x, sizes or {}, distinct_dims(x, dims), norm)
  end

  aten:op("fft_" .. name .. "(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor", along_one, {
    doc = doc:format("along a dim", "n"),
    examples = function() return { { make(2, 4) }, { make(3, 2), 5, 0, "ortho" } } end,
    inplace = false,
  })
  aten:op(
    "fft_" .. name .. "2(Tensor self, SymInt[1]? s=None, int[1] dim=[-2, -1], str? norm=None) -> Tensor",
    over_several,
    {
      doc = doc:format("over two dims", "s"),
      examples = samples.call(make, { 3, 4 }),
      inplace = false,
    }
  )
  aten:op(
    "fft_" .. name .. "n(Tensor self, SymInt[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor",
    over_several,
    {
      doc = doc:format("over some dims, or over all", "s"),
      examples = samples.call(make, { 2, 3, 2 }, { 2, 4 }),
      inplace = false,
    }
  )
end
