-- Resizing images with filters that widen as an image shrinks, so that fine patterns do not alias.
local bundled = require("tenon.registry.bundled")
local filters = require("ops.lib.filters")
local floats = require("ops.lib.floats")
local resizing = require("ops.lib.resizing")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten, prims = bundled.aten, bundled.prims

prims:op("blend_bytes(Tensor self, Tensor spans, Tensor weights) -> Tensor", "blend_bytes", {
  composite = filters.blended,
  examples = function()
    local weights = tn.tensor({ { 3, 1 }, { 5, -1 } }, { dtype = "int32" }) * (1 << 20)
    return { { samples.integers(256, 2, 3, 5):byte(), tn.tensor({ { 0, 2 }, { 1, 2 } }), weights } }
  end,
  inplace = false,
})

--- A filter from its `shape`, which is 0 beyond `reach`.
local function stretched(reach, shape)
  return filters.new(reach, true, function(i, step)
    local centre, half = step * (i + 0.5), reach * math.max(step, 1.0)
    return centre - half + 0.5, centre + half + 0.5
  end, function(j, i, step)
    local distance = math.abs(j + 0.5 - step * (i + 0.5)) / math.max(step, 1.0)
    return distance < reach and shape(distance) or 0.0
  end)
end

local function sinc(x) return x == 0 and 1.0 or math.sin(math.pi * x) / (math.pi * x) end

local FILTERS = {
  bilinear = stretched(1, function(d) return 1 - d end),
  bicubic = stretched(2, function(d) return d < 1 and (1.5 * d - 2.5) * d * d + 1 or ((5 - d) * d - 8) * d / 2 + 2 end),
  lanczos = stretched(3, function(d) return sinc(d) * sinc(d / 3) end),
}

--- Resizes the height and the width in turn. `filter_for` gets the steps through the source for both.
local function resize_images(x, size, scales, align_corners, filter_for)
  if x.dtype ~= "uint8" then floats.check(x.dtype) end
  local steps = filters.steps(x, size, scales, align_corners)
  return filters.resize(support.widen(x), size, steps, filter_for(steps)):to(x.dtype)
end

for name, filter in pairs(FILTERS) do
  resizing.define(aten, ("_upsample_%s2d_aa"):format(name), 2, true, function(x, size, scales, align_corners)
    return resize_images(x, size, scales, align_corners, function() return filter end)
  end, ("Resizes a batch of images with an antialiasing %s filter, as Pillow does."):format(name))
end

-- Each result is the mean over the area that it covers.
local COVERAGE = filters.new(
  0.5,
  true,
  function(i, step) return i * step, (i + 1) * step + 1 end,
  function(j, i, step) return math.max(math.min(j + 1, (i + 1) * step) - math.max(j, i * step), 0) end
)

-- Where either dim grows, OpenCV blends just two neighbours along both.
local function second_share(i, step)
  local share = i + 1 - (math.floor(i * step) + 1) / step
  return share > 0 and share % 1 or 0.0
end

local NEIGHBOURS = filters.new(
  0.5,
  true,
  function(i, step) return i * step, i * step + 2 end,
  function(j, i, step) return j > i * step and second_share(i, step) or 1 - second_share(i, step) end
)

resizing.define(aten, "_upsample_inter_area2d", 2, false, function(x, size, scales)
  local is_bytes = x.dtype == "uint8"
  local function filter_for(steps) return math.min(steps[1], steps[2]) >= 1 and COVERAGE or NEIGHBOURS end
  local result = resize_images(is_bytes and x:float() or x, size, scales, false, filter_for)
  return is_bytes and (result + 0.5):byte() or result
end, "Resizes a batch of images by the areas that pixels cover, as OpenCV's INTER_AREA does.")
