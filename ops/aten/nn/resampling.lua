-- Resizing images.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local windows = require("ops.lib.pooling")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local function on_image(...) return samples.call(samples.real, { 1, 2, 3, 4 }, ...) end

-- A scale that is not positive stands for the ratio of the sizes.
windows.linear_primitive(
  "resample_nearest",
  "int[] size, float[] scales",
  function()
    return { { samples.real(3, 4), core.none, { 5, 3 }, { 0, 0 } }, { samples.real(2, 5), { 3 }, { 5 }, { 1.7 } } }
  end
)
windows.linear_primitive(
  "resample_linear",
  "int[] size, float[] scales, bool align_corners",
  function()
    return {
      { samples.real(3, 4), core.none, { 5, 3 }, { 0, 0 }, true },
      { samples.real(2, 5), { 3 }, { 5 }, { 1.7 }, false },
    }
  end
)

local function check_images(x, size)
  check(x.ndim == 4, "the input must be [batch, channels, height, width], not %s", x.shape)
  check(#size == 2, "a height and a width are needed, not %s", size)
end

--- The size and the scales, from whichever of the two is given.
local function size_and_scales(x, size, factors)
  check((size == nil) ~= (factors == nil), "give exactly one of output_size and scale_factors")
  if size then return size end
  check_images(x, factors)
  size = support.map(factors, function(factor, i)
    local scaled = x:size(i + 1) * factor
    check(scaled >= 1 and scaled < 2 ^ 62, "the scale factors %s give no usable size for %s", factors, x.shape)
    return math.floor(scaled)
  end)
  return size, factors[1], factors[2]
end

local function nearest(x, size, height_scale, width_scale)
  check_images(x, size)
  return prims.resample_nearest(x, nil, size, { height_scale or 0, width_scale or 0 })
end

aten:op(
  "upsample_nearest2d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) -> Tensor",
  function(x, ...) return nearest(x, size_and_scales(x, ...)) end,
  {
    doc = "Resizes a batch of images, taking the pixel at or before each position.",
    examples = on_image(core.none, { 1.7, 0.6 }),
    inplace = false,
  }
)
aten:op(
  "upsample_nearest2d(Tensor self, SymInt[2] output_size, float? scales_h=None, float? scales_w=None) -> Tensor",
  nearest,
  { examples = on_image({ 5, 3 }), inplace = false }
)

local function bilinear(x, align_corners, size, height_scale, width_scale)
  check_images(x, size)
  local scales = { height_scale or 0, width_scale or 0 }
  if x.dtype == "uint8" then -- PyTorch rounds bytes twice: after the width, and after the height
    x = prims.resample_linear(x, nil, { x:size(2), size[2] }, scales, align_corners)
  end
  return prims.resample_linear(x, nil, size, scales, align_corners)
end

aten:op(
  "upsample_bilinear2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? scale_factors) -> Tensor",
  function(x, size, align_corners, factors) return bilinear(x, align_corners, size_and_scales(x, size, factors)) end,
  {
    doc = "Resizes a batch of images, interpolating between the four nearest pixels.",
    examples = on_image(core.none, false, { 1.7, 0.6 }),
    inplace = false,
  }
)
aten:op(
  "upsample_bilinear2d(Tensor self, SymInt[2] output_size, bool align_corners, float? scales_h=None, "
    .. "float? scales_w=None) -> Tensor",
  function(x, size, align_corners, ...) return bilinear(x, align_corners, size, ...) end,
  { examples = on_image({ 5, 3 }, true), inplace = false }
)

local CUBIC_SLOPE = -0.75 -- of Keys's kernel, at a distance of 1

--- Interpolates along one dim, between the four nearest elements. Those beyond an edge repeat it.
local function cubic_along(x, dim, size, scale, align_corners)
  local length = x:size(dim)
  check(length > 0 and size > 0, "cannot resize %d elements to %d", length, size)
  local positions = aten.arange(size, { dtype = x.dtype, device = x.device })
  if align_corners then
    positions = positions * ((length - 1) / math.max(size - 1, 1))
  else
    positions = (positions + 0.5) * (scale and scale > 0 and 1 / scale or length / size) - 0.5
  end
  local before, total = positions:floor():clamp_max(length - 1), nil
  local fraction = (positions - before):clamp(0, 1)
  for tap = -1, 2 do
    local d, a = (fraction - tap):abs(), CUBIC_SLOPE
    local weight = (tap == 0 or tap == 1) and ((a + 2) * d - (a + 3)) * d * d + 1 or ((d - 5) * d + 8) * d * a - 4 * a
    local term = x:index_select(dim, (before + tap):clamp(0, length - 1):long())
      * weight:view(dim == 2 and { -1, 1 } or { -1 })
    total = total and total + term or term
  end
  return total
end

local function bicubic(x, align_corners, size, height_scale, width_scale)
  check_images(x, size)
  local is_bytes = x.dtype == "uint8"
  local function rounded(y) return is_bytes and (y + 0.5):floor():clamp(0, 255) or y end
  local wide = rounded(cubic_along(is_bytes and x:float() or floats.widen(x), 3, size[2], width_scale, align_corners))
  return rounded(cubic_along(wide, 2, size[1], height_scale, align_corners)):to(x.dtype)
end

aten:op(
  "upsample_bicubic2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? scale_factors) -> Tensor",
  function(x, size, align_corners, factors) return bicubic(x, align_corners, size_and_scales(x, size, factors)) end,
  {
    doc = "Resizes a batch of images, interpolating between the sixteen nearest pixels.",
    examples = on_image(core.none, false, { 1.7, 0.6 }),
    inplace = false,
  }
)
aten:op(
  "upsample_bicubic2d(Tensor self, SymInt[2] output_size, bool align_corners, float? scales_h=None, "
    .. "float? scales_w=None) -> Tensor",
  function(x, size, align_corners, ...) return bicubic(x, align_corners, size, ...) end,
  { examples = on_image({ 5, 3 }, true), inplace = false }
)
