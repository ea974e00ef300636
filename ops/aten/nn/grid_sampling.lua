-- Reading images and volumes at arbitrary points.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten, prims = bundled.aten, bundled.prims
local check, concat, sub = support.check, support.concat, support.sub

local INTERPOLATIONS, PADDINGS = core.enums.grid_interpolation, core.enums.grid_padding
local BILINEAR, NEAREST, BICUBIC = INTERPOLATIONS.bilinear, INTERPOLATIONS.nearest, INTERPOLATIONS.bicubic
local ZEROS, BORDER, REFLECTION = PADDINGS.zeros, PADDINGS.border, PADDINGS.reflection

--- Brings a position within an axis of `size` pixels, unless the padding is zeros.
local function confined(position, size, padding, align_corners)
  if padding == ZEROS then return position end
  if padding == REFLECTION and size > 1 then
    local low = align_corners and 0.0 or -0.5
    local period = 2 * (size - 1 - 2 * low)
    local phase = (position - low) % period
    position = math.min(phase, period - phase) + low
  end
  return position > 0 and (position < size - 1 and position or size - 1.0) or 0.0
end

-- Keys's cubic, for pixels at a distance of up to 1, and from 1 to 2.
local SLOPE = -0.75
local function cubic(distance, is_near)
  if is_near then return ((SLOPE + 2) * distance - (SLOPE + 3)) * distance * distance + 1 end
  return (((distance - 5) * distance + 8) * distance - 4) * SLOPE
end

--- Lists the pixels along one axis that a point blends, with their weights, and gives how many lie inside.
local function list_taps(pixels, weights, coordinate, size, interpolation, padding, align_corners)
  local position = align_corners and (coordinate + 1) * ((size - 1) / 2) or (coordinate + 1) * (size / 2) - 0.5
  if interpolation ~= BICUBIC then position = confined(position, size, padding, align_corners) end
  position = math.abs(position) < 2 ^ 62 and position or -4.0 -- any other is as far outside
  local whole, count = math.floor(position) | 0, 0
  local share = position - whole
  local first, last = interpolation == BICUBIC and -1 or 0, interpolation == BICUBIC and 2 or 1
  if interpolation == NEAREST then
    first = (share > 0.5 or share == 0.5 and whole % 2 == 1) and 1 or 0
    last = first
  end
  for step = first, last do
    local pixel, distance = whole + step, step > 0 and step - share or share - step
    local weight = interpolation == NEAREST and 1.0 or 1 - distance
    if interpolation == BICUBIC then
      pixel = math.floor(confined(pixel + 0.0, size, padding, align_corners)) | 0
      weight = cubic(distance, step == 0 or step == 1)
    end
    if pixel >= 0 and pixel < size then
      pixels:set(count, pixel)
      weights:set(count, weight)
      count = count + 1
    end
  end
  return count
end

-- The images are either `by_pixel`, as [batch, pixels, channels], or `by_channel`, as [batch, channels, pixels].
-- `points` is [batch, points, 2 or 3], and `result` [batch, points, channels], which starts as zeros. With the channels
-- innermost, their loop runs in vectors.
local function blend(by_pixel, by_channel, points, result, depth, height, width, interpolation, padding, align_corners)
  for image in tn.parallel(#result) do
    for point in tn.parallel(points:size(1)) do
      local pixels, weights = tn.scratch("int64", 3, 4), tn.scratch("float64", 3, 4)
      local function taps_along(axis, size)
        local coordinate = points:get(image, point, axis)
        return list_taps(pixels[axis], weights[axis], coordinate, size, interpolation, padding, align_corners)
      end
      weights:set(2, 0, 1)
      local columns, rows, layers = taps_along(0, width), taps_along(1, height), depth and taps_along(2, depth) or 1
      local totals = result[image][point]
      for i = 0, layers - 1 do
        for j = 0, rows - 1 do
          for k = 0, columns - 1 do
            local pixel = (pixels:get(2, i) * height + pixels:get(1, j)) * width + pixels:get(0, k)
            local share = weights:get(2, i) * weights:get(1, j) * weights:get(0, k)
            for channel = 0, #totals - 1 do
              local value = by_pixel and by_pixel:get(image, pixel, channel) or by_channel:get(image, channel, pixel)
              totals:set(channel, totals:get(channel) + share * value)
            end
          end
        end
      end
      -- A point that is not finite has no neighbours to blend.
      local sum = points:get(image, point, 0) + points:get(image, point, 1) + points:get(image, point, -1)
      if sum - sum ~= 0 and (interpolation == BICUBIC or interpolation == BILINEAR and padding == ZEROS) then
        for channel = 0, #totals - 1 do
          totals:set(channel, 0 / 0)
        end
      end
    end
  end
end
local sample = tn.kernel(blend)

-- Its gradients are row-major too, which those of a view and a copy would not be.
prims:op("transposed_copy(Tensor self) -> Tensor", function(x) return prims.convert(x.mT, x.dtype, false) end, {
  vjp = function(cotangent) return prims.transposed_copy(cotangent) end,
  examples = samples.unary,
  inplace = false,
})

local function sampler(count)
  local layout = count == 2 and "[N, C, H, W] and the grid [N, rows, columns, 2]"
    or "[N, C, D, H, W] and the grid [N, layers, rows, columns, 3]"
  return function(images, grid, interpolation, padding, align_corners)
    local fits = images.ndim == count + 2 and grid.ndim == count + 2 and #grid == #images and grid:size(-1) == count
    check(fits, "the input must be %s, not %s and %s", layout, images.shape, grid.shape)
    check(math.min(table.unpack(images.shape, 3)) > 0, "the input %s has no pixels", images.shape)
    local is_one_dtype = images:is_floating_point() and grid.dtype == images.dtype
    check(is_one_dtype, "the input and the grid must have one float dtype, not %s and %s", images.dtype, grid.dtype)
    check(
      interpolation >= BILINEAR and interpolation <= BICUBIC,
      "interpolation_mode must be 0 (bilinear), 1 (nearest) or 2 (bicubic), not %d",
      interpolation
    )
    check(
      padding >= ZEROS and padding <= REFLECTION,
      "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection), not %d",
      padding
    )
    local shape = concat(#images, images:size(1), sub(grid.shape, 2, count + 1))
    if math.min(table.unpack(shape)) == 0 then return images:new_empty(shape) end
    local depth, height, width = count == 3 and images:size(2) or nil, images:size(-2), images:size(-1)
    local planes, points = images:flatten(2), grid:flatten(1, -2)
    local repays_copy = points:size(1) << count >= planes:size(2)
    local result = images:new_zeros({ #images, points:size(1), images:size(1) }, { dtype = "float64" })
    local by_pixel = repays_copy and prims.transposed_copy(planes) or nil
    local by_channel = not repays_copy and planes or nil
    sample(by_pixel, by_channel, points, result, depth, height, width, interpolation, padding, align_corners)
    return prims.transposed_copy(result:to(images.dtype)):view(shape)
  end
end

local MODES = "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners) -> Tensor"

local function image_and_grid(...) return { samples.real(2, 2, 3, 4), samples.between(-1.3, 1.3, 2, 2, 3, 2), ... } end

aten:op("grid_sampler_2d" .. MODES, "grid_sample", {
  composite = sampler(2),
  doc = "Reads images at the (x, y) points of `grid`, where -1 and 1 are the edges. Interpolation is 0 (bilinear), "
    .. "1 (nearest) or 2 (bicubic); padding is 0 (zeros), 1 (border) or 2 (reflection).",
  examples = function()
    return {
      image_and_grid(BILINEAR, ZEROS, false),
      image_and_grid(NEAREST, BORDER, true),
      image_and_grid(BICUBIC, REFLECTION, false),
    }
  end,
  inplace = false,
})

aten:op("grid_sampler_3d" .. MODES, sampler(3), {
  doc = "`grid_sampler_2d` for volumes, at (x, y, z) points.",
  examples = function()
    return { { samples.real(1, 2, 2, 3, 4), samples.between(-1.3, 1.3, 1, 2, 1, 3, 3), BILINEAR, BORDER, false } }
  end,
  inplace = false,
})

aten:op(
  "grid_sampler" .. MODES,
  function(x, ...) return (x.ndim == 5 and aten.grid_sampler_3d or aten.grid_sampler_2d)(x, ...) end,
  {
    doc = "`grid_sampler_2d` or `grid_sampler_3d`, by the dims of `input`.",
    examples = function() return { image_and_grid(BILINEAR, BORDER, true) } end,
    inplace = false,
  }
)

aten:op(
  'grid_sample(Tensor input, Tensor grid, str mode="bilinear", str padding_mode="zeros", bool align_corners=False)'
    .. " -> Tensor",
  function(x, grid, mode, padding, align_corners)
    check(INTERPOLATIONS[mode], "mode must be 'bilinear', 'nearest' or 'bicubic', not '%s'", mode)
    check(PADDINGS[padding], "padding_mode must be 'zeros', 'border' or 'reflection', not '%s'", padding)
    return x:grid_sampler(grid, INTERPOLATIONS[mode], PADDINGS[padding], align_corners)
  end,
  {
    doc = "Reads images or volumes at the points of `grid`, whose coordinates run from -1 to 1, with x first.",
    examples = function() return { image_and_grid("bicubic", "border") } end,
    inplace = false,
  }
)

local function affine_grid(theta, size, align_corners)
  local count = #size - 2
  check(count == 2 or count == 3, "size must be [N, C, H, W] or [N, C, D, H, W], not %s", size)
  local matrices = floats.widen(floats.shaped("theta", theta, { size[1], count, count + 1 }))
  local grid = matrices:select(2, count)
  for axis = 1, count do
    local length = size[axis + 2]
    local centres = aten.arange(length, { dtype = matrices.dtype, device = theta.device }) * 2 - (length - 1)
    local coordinates = centres:unsqueeze(1) / (align_corners and math.max(length - 1, 1) or length)
    local direction = matrices:select(2, count - axis):reshape(concat(size[1], sub({ 1, 1, 1 }, 1, axis), count))
    grid = grid:unsqueeze(-2) + coordinates * direction
  end
  return grid:to(theta.dtype)
end

for name, default in pairs({ affine_grid = "=False", affine_grid_generator = "" }) do
  aten:op(("%s(Tensor theta, SymInt[] size, bool align_corners%s) -> Tensor"):format(name, default), affine_grid, {
    doc = "The grid with which `grid_sample` applies a batch of affine maps, for a result of `size`.",
    examples = samples.call(samples.real, { 2, 2, 3 }, { 2, 1, 3, 2 }, false),
    inplace = false,
  })
end
