-- Resizing images.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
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
