-- Reading images at arbitrary points. The primitive computes values; gradients come from the form here.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten

local interpolations, paddings = core.enums.grid_interpolation, core.enums.grid_padding
local BILINEAR, NEAREST, BICUBIC = interpolations.bilinear, interpolations.nearest, interpolations.bicubic
local ZEROS, BORDER, REFLECTION = paddings.zeros, paddings.border, paddings.reflection

--- Brings positions within an axis of `size` pixels, unless the padding is zeros.
local function confined(position, size, padding, align_corners)
  if padding == ZEROS then return position end
  if padding == REFLECTION and size > 1 then
    local low = align_corners and 0 or -0.5
    local period = 2 * (size - 1 - 2 * low)
    local phase = (position - low) % period
    position = aten.minimum(phase, period - phase) + low
  end
  return aten.where(position:gt(0), aten.where(position:lt(size - 1), position, size - 1), 0)
end

-- Keys's cubic, for pixels at a distance of up to 1, and from 1 to 2.
local SLOPE = -0.75
local function cubic_near(distance) return ((SLOPE + 2) * distance - (SLOPE + 3)) * distance * distance + 1 end
local function cubic_far(distance) return (((distance - 5) * distance + 8) * distance - 4) * SLOPE end

--- The positions along one axis of the pixels that each point blends, and their weights.
local function neighbours(coordinate, size, interpolation, padding, align_corners)
  local position = align_corners and (coordinate + 1) * ((size - 1) / 2) or (coordinate + 1) * (size / 2) - 0.5
  if interpolation ~= BICUBIC then position = confined(position, size, padding, align_corners) end
  if interpolation == NEAREST then return { position:round() }, { position:ones_like() } end
  local whole = position:floor()
  local share = position - whole
  if interpolation == BILINEAR then return { whole, whole + 1 }, { 1 - share, share } end
  local pixels = support.map(
    { -1, 0, 1, 2 },
    function(step) return confined(whole + step, size, padding, align_corners) end
  )
  return pixels, { cubic_far(share + 1), cubic_near(share), cubic_near(1 - share), cubic_far(2 - share) }
end

local function taps(coordinate, size, ...)
  local pixels, weights = neighbours(coordinate, size, ...)
  return support.map(pixels, function(pixel, i)
    local inside = pixel:ge(0) & pixel:lt(size)
    return { inside = inside, index = aten.where(inside, pixel, 0):long(), weight = weights[i] }
  end)
end

local function grid_sample(images, grid, ...)
  local count, channels, height, width = table.unpack(images.shape)
  local pixels, points = support.widen(images):flatten(2), support.widen(grid):flatten(1, 2):unsqueeze(1)
  local columns, total = taps(points:select(3, 0), width, ...), nil
  for _, row in ipairs(taps(points:select(3, 1), height, ...)) do
    for _, column in ipairs(columns) do
      local values = pixels:gather(2, (row.index * width + column.index):expand({ -1, channels, -1 }))
      local term = aten.where(row.inside & column.inside, values, 0) * (row.weight * column.weight)
      total = total and total + term or term
    end
  end
  return total:reshape(count, channels, grid:size(1), grid:size(2)):to(images.dtype)
end

local function vjp(cotangent, _, images, grid, ...)
  local modes, tn = { ... }, require("tenon")
  local function gradient(f, x)
    return function() return select(2, tn.vjp(f, x))(cotangent) end
  end
  return gradient(function(x) return grid_sample(x, grid, table.unpack(modes)) end, images),
    gradient(function(points) return grid_sample(images, points, table.unpack(modes)) end, grid)
end

local function batch(batched, images, grid, ...)
  local size = support.batch_size(batched, images, grid)
  images, grid = support.with_batch(images, batched[1], size), support.with_batch(grid, batched[2], size)
  support.check(images.ndim == 5 and grid.ndim == 5, "the input and the grid must each have 4 dims")
  return images:flatten(0, 1):grid_sampler_2d(grid:flatten(0, 1), ...):unflatten(0, { size, images:size(1) })
end

aten:op(
  "grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners) -> Tensor",
  "grid_sample",
  {
    vjp = vjp,
    batch = batch,
    doc = "Reads images at the (x, y) points of `grid`, where -1 and 1 are the edges. Interpolation is 0 (bilinear), "
      .. "1 (nearest) or 2 (bicubic); padding is 0 (zeros), 1 (border) or 2 (reflection).",
    examples = function()
      local modes = { { BILINEAR, ZEROS, false }, { NEAREST, BORDER, true }, { BICUBIC, REFLECTION, false } }
      return support.map(
        modes,
        function(mode) return { samples.real(2, 2, 3, 4), samples.between(-1.3, 1.3, 2, 2, 3, 2), table.unpack(mode) } end
      )
    end,
    inplace = false,
  }
)
