-- Repeating, rotating and regrouping elements.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, concat, map, sub = support.check, support.concat, support.map, support.sub

local function on(shape, ...) return samples.call(samples.real, shape, ...) end

local function row_major_copy(x) return prims.convert(x, x.dtype, false) end

local function with_leading_ones(sizes, count)
  return concat(map(support.range(#sizes, count), function() return 1 end), sizes)
end

local function repeated(x, repeats)
  check(#repeats >= x.ndim, "the repeats %s are fewer than the dims of %s; use tile", repeats, x.shape)
  local apart, expanded, merged = {}, {}, {}
  -- Dims of size 1 are left out on the way, to stay within the limit on dims.
  for i, size in ipairs(with_leading_ones(x.shape, #repeats)) do
    check(repeats[i] >= 0, "the repeats %s cannot be negative", repeats)
    if repeats[i] ~= 1 then
      apart[#apart + 1], expanded[#expanded + 1] = 1, repeats[i]
    end
    if size ~= 1 then
      apart[#apart + 1], expanded[#expanded + 1] = size, size
    end
    merged[i] = repeats[i] * size
  end
  return row_major_copy(x:view(apart):expand(expanded)):view(merged)
end

aten:op("repeat(Tensor self, SymInt[] repeats) -> Tensor", repeated, {
  doc = "Copies of `self` side by side, `repeats` of them along each dim. Extra repeats add leading dims.",
  examples = on({ 2, 3 }, { 2, 1, 2 }),
  inplace = false,
})

aten:op(
  "tile(Tensor self, SymInt[] dims) -> Tensor",
  function(x, repeats) return repeated(x, with_leading_ones(repeats, x.ndim)) end,
  {
    doc = "Like `repeat`, but leading repeats of 1 may be left out.",
    examples = on({ 2, 3 }, { 2 }),
    inplace = false,
  }
)

local function roll_along(x, shift, dim)
  check(x.ndim > 0, "a 0-d tensor has no dim %d", dim)
  local size = x:size(dim)
  local cut = size - shift % math.max(size, 1)
  return prims.cat({ x:slice(dim, cut), x:slice(dim, 0, cut) }, dim)
end

aten:op("roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor", function(x, shifts, dims)
  if #dims == 0 and #shifts == 1 then return roll_along(x:flatten(), shifts[1], 0):view(x.shape) end
  check(#shifts > 0 and #shifts == #dims, "the dims %s need one shift each, not %s", dims, shifts)
  for i, dim in ipairs(dims) do
    x = roll_along(x, shifts[i], dim)
  end
  return x
end, {
  doc = "Shifts elements along dims, or in row-major order if none are given, wrapping around.",
  examples = function() return { { samples.real(3, 4), { 1, -1 }, { 0, 1 } }, { samples.real(2, 3), 2 } } end,
})

aten:op(
  "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor",
  function(x, order, dim, prepend, append)
    check(x.ndim > 0, "the tensor needs at least 1 dim")
    check(order >= 0, "n cannot be negative, and is %d", order)
    if order > 0 and (prepend or append) then x = aten.cat(concat({ prepend }, x, { append }), dim) end
    if order >= x:size(dim) or x:numel() == 0 then return x:slice(dim, order):clone() end
    local subtract = x.dtype == "bool" and aten.ne or aten.sub
    for _ = 1, order do
      x = subtract(x:slice(dim, 1), x:slice(dim, 0, -1))
    end
    return x
  end,
  {
    doc = "The differences of neighbours along a dim, taken `n` times, after joining on `prepend` and `append`.",
    examples = function() return { { samples.real(2, 4), 2, 1, samples.real(2, 1) } } end,
    inplace = false,
  }
)

local function meshgrid(tensors, indexing)
  check(#tensors > 0, "there are no tensors")
  check(indexing == "ij" or indexing == "xy", "indexing must be 'ij' or 'xy', not '%s'", indexing)
  local shape = map(tensors, function(x)
    check(x.ndim <= 1, "each tensor may have at most 1 dim, but one is %s", x.shape)
    check(x.dtype == tensors[1].dtype, "the tensors must share a dtype, but are %s and %s", tensors[1].dtype, x.dtype)
    return x:numel()
  end)
  return map(tensors, function(x, i)
    local line = concat(with_leading_ones({ shape[i] }, i), with_leading_ones({}, #shape - i))
    local grid = x:clone():view(line):expand(shape)
    return indexing == "xy" and #shape > 1 and grid:transpose(0, 1) or grid
  end)
end

aten:op("meshgrid(Tensor[] tensors) -> Tensor[]", function(tensors) return meshgrid(tensors, "ij") end, {
  doc = 'A grid of coordinates for each vector, expanded rather than repeated. "xy" swaps the first two dims.',
  examples = function() return { { { samples.real(2), samples.real(3) } } } end,
})
aten:op("meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]", meshgrid, {
  examples = function() return { { { samples.real(2), samples.real(3), samples.real() }, { indexing = "xy" } } } end,
})

--- Views the last 3 dims as the 5 of `split`, puts those in `order`, and merges them into the 3 of `merged`.
local function regrouped(x, split, order, merged)
  local leading = sub(x.shape, 1, x.ndim - 3)
  local parts = x:reshape(concat(support.product(leading), split)):permute(concat(0, order))
  return row_major_copy(parts):view(concat(leading, merged))
end

local function image_sizes(x, factor)
  check(x.ndim >= 3, "the tensor needs at least 3 dims, not %d", x.ndim)
  check(factor > 0 and factor < 1 << 31, "the factor must be from 1 to 2^31 - 1, not %d", factor)
  return x:size(-3), x:size(-2), x:size(-1)
end

aten:op("pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", function(x, factor)
  local channels, height, width = image_sizes(x, factor)
  check(channels % (factor * factor) == 0, "%d channels do not divide into squares of side %d", channels, factor)
  channels = channels // (factor * factor)
  local split = { channels, factor, factor, height, width }
  return regrouped(x, split, { 1, 4, 2, 5, 3 }, { channels, height * factor, width * factor })
end, { doc = "Turns [..., C r r, H, W] into [..., C, H r, W r].", examples = on({ 2, 4, 2, 3 }, 2), inplace = false })

aten:op("pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", function(x, factor)
  local channels, height, width = image_sizes(x, factor)
  check(height % factor == 0 and width % factor == 0, "%d by %d does not divide by %d", height, width, factor)
  height, width = height // factor, width // factor
  local split = { channels, height, factor, width, factor }
  return regrouped(x, split, { 1, 3, 5, 2, 4 }, { channels * factor * factor, height, width })
end, { doc = "The inverse of `pixel_shuffle`.", examples = on({ 2, 4, 2 }, 2), inplace = false })
