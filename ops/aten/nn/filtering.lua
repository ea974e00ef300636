-- Resizing images with filters that widen as an image shrinks, so that fine patterns do not alias.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local lines = require("ops.lib.lines")
local resizing = require("ops.lib.resizing")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten = bundled.aten

local function stored(y, total)
  return y:is_floating_point() and total or math.min(math.max(total + 0.5, 0.0), 255.0) // 1
end

-- Result i is the sum of the source's elements from `spans[i][0]` on, `spans[i][1]` of them, times `weights[i]`.
local blend_columns = tn.kernel(function(x, spans, weights, y)
  for row in tn.parallel(#x) do
    for i = 0, y:size(1) - 1 do
      local first, total = spans:get(i, 0), 0.0
      for k = 0, spans:get(i, 1) - 1 do
        total = total + weights:get(i, k) * x:get(row, first + k)
      end
      y:set(row, i, stored(y, total))
    end
  end
end)

-- The same for whole rows, which are summed as vectors.
local blend_rows = tn.kernel(function(x, spans, weights, y)
  for plane in tn.parallel(#x) do
    for i in tn.parallel(y:size(1)) do
      local first, totals = spans:get(i, 0), tn.scratch("float64", y:size(2))
      for k = 0, spans:get(i, 1) - 1 do
        local weight = weights:get(i, k)
        for j = 0, #totals - 1 do
          totals:set(j, totals:get(j) + weight * x:get(plane, first + k, j))
        end
      end
      for j = 0, #totals - 1 do
        y:set(plane, i, j, stored(y, totals:get(j)))
      end
    end
  end
end)

--- A filter that reaches so many steps through the source to each side. `window(i, step)` gives the source's span for
--- result i, and `weight(j, i, step)` what its element j counts for.
local function new_filter(reach, window, weight)
  local tabulate = tn.kernel(function(spans, weights, length, step)
    for i in tn.parallel(#spans) do
      local low, high = window(i, step)
      local first = math.floor(math.min(math.max(low, 0), length - 1))
      local count = math.min(math.floor(math.min(math.max(high, first + 1), length)) - first, weights:size(1))
      local total = 0.0
      for k = 0, count - 1 do
        weights:set(i, k, weight(first + k, i, step))
        total = total + weights:get(i, k)
      end
      for k = 0, count - 1 do
        weights:set(i, k, total ~= 0 and weights:get(i, k) / total or 1 / count)
      end
      spans:set(i, 0, first)
      spans:set(i, 1, count)
    end
  end)
  return { reach = reach, tabulate = tabulate }
end

--- For bytes, PyTorch rounds the weights to as many binary places as let the largest fit 15 bits.
local function shortened(weights)
  local places = (15 - select(2, (weights:amax() * (1 + 2 ^ -16)):frexp())):clamp_max(22)
  return weights:ldexp(places):round():ldexp(-places)
end

local function resize(x, dim, size, step, filter)
  local length = x:size(dim)
  local taps = math.floor(math.min(2 * filter.reach * math.max(step, 1) + 2, length))
  local spans, weights =
    x:new_empty({ size, 2 }, { dtype = "int64" }), x:new_zeros({ size, taps }, { dtype = "float64" })
  filter.tabulate(spans, weights, length, step + 0.0)
  local result = x:new_empty(lines.resized(x, dim, size))
  if result:numel() == 0 then return result end
  local blend = dim == 2 and blend_rows or blend_columns
  blend(x:flatten(0, dim - 1), spans, x.dtype == "uint8" and shortened(weights) or weights, result:flatten(0, dim - 1))
  return result
end

--- A filter from its `shape`, which is 0 beyond `reach`.
local function stretched(reach, shape)
  return new_filter(reach, function(i, step)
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
  local steps = support.map(size, function(wanted, i)
    local length = x:size(i + 1)
    if align_corners then return wanted > 1 and (length - 1) / (wanted - 1) or 0 end
    return scales[i] > 0 and math.min(1 / scales[i], 2 ^ 62) or length / wanted
  end)
  local result = support.widen(x)
  -- Columns cost more than rows, so they go when there are fewer. Bytes are rounded in between, in PyTorch's order.
  for _, i in ipairs(size[1] < x:size(2) and x.dtype ~= "uint8" and { 1, 2 } or { 2, 1 }) do
    if size[i] ~= x:size(i + 1) then result = resize(result, i + 1, size[i], steps[i], filter_for(steps)) end
  end
  return result:to(x.dtype)
end

for name, filter in pairs(FILTERS) do
  resizing.define(aten, ("_upsample_%s2d_aa"):format(name), 2, true, function(x, size, scales, align_corners)
    return resize_images(x, size, scales, align_corners, function() return filter end)
  end, ("Resizes a batch of images with an antialiasing %s filter, as Pillow does."):format(name))
end

-- Each result is the mean over the area that it covers.
local COVERAGE = new_filter(
  0.5,
  function(i, step) return i * step, (i + 1) * step + 1 end,
  function(j, i, step) return math.max(math.min(j + 1, (i + 1) * step) - math.max(j, i * step), 0) end
)

-- Where either dim grows, OpenCV blends just two neighbours along both.
local function second_share(i, step)
  local share = i + 1 - (math.floor(i * step) + 1) / step
  return share > 0 and share % 1 or 0.0
end

local NEIGHBOURS = new_filter(
  0.5,
  function(i, step) return i * step, i * step + 2 end,
  function(j, i, step) return j > i * step and second_share(i, step) or 1 - second_share(i, step) end
)

resizing.define(aten, "_upsample_inter_area2d", 2, false, function(x, size, scales)
  local is_bytes = x.dtype == "uint8"
  local function filter_for(steps) return math.min(steps[1], steps[2]) >= 1 and COVERAGE or NEIGHBOURS end
  local result = resize_images(is_bytes and x:float() or x, size, scales, false, filter_for)
  return is_bytes and (result + 0.5):byte() or result
end, "Resizes a batch of images by the areas that pixels cover, as OpenCV's INTER_AREA does.")
