-- Resizing images.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local filters = require("ops.lib.filters")
local floats = require("ops.lib.floats")
local resizing = require("ops.lib.resizing")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local windows = require("ops.lib.pooling")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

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

local function nearest(x, size, scales) return prims.resample_nearest(x, nil, size, scales) end

--- As in PyTorch, the positions are found in float32, which decides the neighbour at a tie.
local function nearest_to_centre(x, size, scales)
  for i = #size, 1, -1 do
    local length = x:size(i + 1)
    local dtype = math.max(length, size[i]) <= 1 << 23 and "float32" or "float64"
    local centres = aten.arange(size[i], { dtype = dtype, device = x.device }) + 0.5
    x = x:index_select(
      i + 1,
      (centres * (scales[i] > 0 and 1 / scales[i] or length / size[i])):long():clamp(0, length - 1)
    )
  end
  return x
end

--- Blends the two nearest elements. `centre` is where an element stands within its cell.
local function linear_filter(centre)
  local function position(i, step) return math.max(step * (i + centre) - centre, 0.0) end
  return filters.new(
    0,
    false,
    function(i, step) return position(i, step), position(i, step) + 2 end,
    function(j, i, step) return 1 - math.abs(j - position(i, step)) end
  )
end

local BETWEEN_CENTRES, BETWEEN_CORNERS = linear_filter(0.5), linear_filter(0.0)

local function linear(x, size, scales, align_corners)
  if x.dtype == "uint8" then
    local steps = filters.steps(x, size, scales, align_corners)
    return filters.resize(x, size, steps, align_corners and BETWEEN_CORNERS or BETWEEN_CENTRES)
  end
  -- The width is the slow dim, so it goes first where that leaves far fewer rows to widen.
  if #size == 2 and (x.dtype == "float32" or x.dtype == "float64") and size[1] >= 3 * x:size(2) then
    x = prims.resample_linear(x, nil, { x:size(2), size[2] }, scales, align_corners)
  end
  return prims.resample_linear(x, nil, size, scales, align_corners)
end

local LINEAR_MODES = { "linear", "bilinear", "trilinear" }

for count, things in ipairs({ "signals", "images", "volumes" }) do
  local function define(name, takes_corners, resize, how)
    resizing.define(
      aten,
      name .. count .. "d",
      count,
      takes_corners,
      resize,
      ("Resizes a batch of %s, %s."):format(things, how)
    )
  end
  define("upsample_nearest", false, nearest, "taking the element at or before each position")
  define("_upsample_nearest_exact", false, nearest_to_centre, "taking the element whose centre is nearest")
  define("upsample_" .. LINEAR_MODES[count], true, linear, "interpolating linearly between the nearest elements")
end

local CUBIC_SLOPE = -0.75 -- of Keys's kernel, at a distance of 1

--- Interpolates along one dim, between the four nearest elements. Those beyond an edge repeat it.
local function cubic_along(x, dim, size, scale, align_corners)
  local length = x:size(dim)
  local positions = aten.arange(size, { dtype = x.dtype, device = x.device })
  if align_corners then
    positions = positions * ((length - 1) / math.max(size - 1, 1))
  else
    positions = (positions + 0.5) * (scale > 0 and 1 / scale or length / size) - 0.5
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

local function bicubic(x, size, scales, align_corners)
  local is_bytes = x.dtype == "uint8"
  local function rounded(y) return is_bytes and (y + 0.5):floor():clamp(0, 255) or y end
  local wide = rounded(cubic_along(is_bytes and x:float() or floats.widen(x), 3, size[2], scales[2], align_corners))
  return rounded(cubic_along(wide, 2, size[1], scales[1], align_corners)):to(x.dtype)
end

resizing.define(
  aten,
  "upsample_bicubic2d",
  2,
  true,
  bicubic,
  "Resizes a batch of images, interpolating between the sixteen nearest pixels."
)

-- For each mode of `interpolate`, its op. That is a pattern for any number of dims, unless the mode has a `count`.
local MODES = {
  nearest = { op = "upsample_nearest%dd" },
  ["nearest-exact"] = { op = "_upsample_nearest_exact%dd" },
  area = { op = "adaptive_avg_pool%dd" },
  ["inter-area"] = { op = "_upsample_inter_area2d", count = 2 },
  linear = { op = "upsample_linear1d", count = 1, takes_corners = true },
  bilinear = { op = "upsample_bilinear2d", count = 2, takes_corners = true, antialiased = "_upsample_bilinear2d_aa" },
  trilinear = { op = "upsample_trilinear3d", count = 3, takes_corners = true },
  bicubic = { op = "upsample_bicubic2d", count = 2, takes_corners = true, antialiased = "_upsample_bicubic2d_aa" },
  lanczos = { op = "_upsample_lanczos2d_aa", count = 2, takes_corners = true, antialiased = "_upsample_lanczos2d_aa" },
}

aten:op(
  'interpolate(Tensor input, SymInt[1]? size=None, float[1]? scale_factor=None, str mode="nearest", '
    .. "bool? align_corners=None, bool? recompute_scale_factor=None, bool antialias=False) -> Tensor",
  function(x, size, factors, name, align_corners, recomputes, antialias)
    local mode, count = MODES[name], x.ndim - 2
    check(mode, "there is no mode '%s'%s", name, mode and "" or errors.suggestion(name, MODES))
    check(count >= 1 and count <= 3, "the input must be [batch, channels] and 1 to 3 more dims, not %s", x.shape)
    check(count == (mode.count or count), "the mode '%s' needs %d dims, not %s", name, (mode.count or 0) + 2, x.shape)
    check(mode.takes_corners or align_corners == nil, "the mode '%s' has no align_corners", name)
    check(mode.antialiased or not antialias, "only the modes 'bilinear', 'bicubic' and 'lanczos' can antialias")
    check((size == nil) ~= (factors == nil), "give exactly one of size and scale_factor")
    size, factors =
      size and windows.per_dim("size", size, count), factors and windows.per_dim("scale_factor", factors, count)
    if factors and (recomputes or name == "area") then
      size, factors = resizing.scaled_size(x, factors), nil
    end
    local op = aten[antialias and mode.antialiased or mode.op:format(count)]
    if name == "area" then return op(x, size) end
    if mode.takes_corners then return op.vec(x, size, align_corners or false, factors or core.none) end
    return op.vec(x, size, factors or core.none)
  end,
  {
    doc = 'Resizes the dims after the channels. The modes are "nearest", "nearest-exact", "linear", "bilinear", '
      .. '"trilinear", "bicubic", "lanczos", "area" and "inter-area".',
    examples = function()
      return {
        { samples.real(1, 2, 3, 4), { size = { 5, 3 }, mode = "bilinear", antialias = true } },
        { samples.real(1, 2, 3), { scale_factor = { 2.5 } } },
      }
    end,
    inplace = false,
  }
)
