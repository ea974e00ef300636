-- Counting values in bins, and runs of equal values.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten, prims = bundled.aten, bundled.prims
local check, map = support.check, support.map

local MOST_BINS = 1 << 40

-- Each half counts from its own end, so both ends are exact.
local space_edges = tn.kernel(function(bounds, margin, edges)
  local low, high, count = bounds:get(0), bounds:get(1), #edges - 1
  tn.check(low <= high and high - low < math.huge, "the range from %s to %s is not finite and rising", low, high)
  if low == high then
    low, high = low - margin, high + margin
  end
  for i in tn.parallel(count + 1) do
    edges:set(i, 2 * i <= count and low + (high - low) / count * i or high - (high - low) / count * (count - i))
  end
end)

--- The edges of equal bins from `low` to `high`, or else over the values. An empty range is widened by `margin`.
local function even_edges(values, count, low, high, margin)
  check(count > 0 and count < MOST_BINS, "the number of bins must be from 1 to 2^40, not %d", count)
  local bounds = (low or values:numel() == 0) and core.tensor({ low or 0, high or 1 }, "float64"):to(values.device)
    or aten.stack({ values:amin(), values:amax() }):detach()
  local edges = values:new_empty({ count + 1 })
  space_edges(bounds, margin, edges)
  return edges
end

--- How many edges are not above `value`, by bisection.
local function count_edges(value, edges)
  local low, high = 0, #edges
  while low < high do
    local middle = (low + high) // 2
    if value < edges:get(middle) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- Appends one more coordinate to each point's row-major place among the bins. A point outside them has the place -1.
local refine_places = tn.kernel(function(values, edges, places, are_even)
  local first, last, count = edges:get(0), edges:get(-1), #edges - 1
  local scale = count / (last - first)
  for i in tn.parallel(#values) do
    local value, place = values:get(i), places:get(i)
    if place >= 0 and value >= first and value <= last then
      local position = (value - first) * scale
      local bin = position < count and math.floor(position) | 0 or count - 1
      local is_found = are_even and edges:get(bin) <= value and value < edges:get(bin + 1)
      places:set(i, place * count + (is_found and bin or math.min(count_edges(value, edges), count) - 1))
    else
      places:set(i, -1)
    end
  end
end)

--- Sums the weights at their places. The place -1 is one more element, which is dropped.
local function tally(places, shape, weights, dtype)
  local count = places:new_empty(shape, { device = "meta" }):numel()
  local totals = places:new_zeros({ count + 1 }, { dtype = weights and "float64" or "int64" })
  return totals
    :scatter_add_(0, places, weights and weights:double():flatten() or 1)
    :slice(0, 0, count)
    :view(shape)
    :to(dtype)
end

--- The points as a list of vectors, one for each coordinate.
local function coordinates_of(points)
  floats.check(points.dtype)
  check(
    points.ndim >= 2 and points:size(-1) <= 16,
    "the points must be [..., D], with D up to 16, not %s",
    points.shape
  )
  return points:flatten(0, -2):unbind(1)
end

local function histogram(points, edges, weights, is_density, are_even)
  local coordinates = coordinates_of(points)
  check(#edges == #coordinates, "there are bins for %d dims, but the points have %d", #edges, #coordinates)
  floats.shaped("weight", weights, support.sub(points.shape, 1, points.ndim - 1))
  local places = points:new_zeros({ #points:flatten(0, -2) }, { dtype = "int64" })
  local shape = map(edges, function(own, i)
    check(own.ndim == 1 and #own >= 2, "the edges must be a vector of at least 2, not %s", own.shape)
    refine_places(coordinates[i]:detach(), own:detach():to(points.dtype), places, are_even or false)
    return #own - 1
  end)
  local counts = tally(places, shape, weights, points.dtype)
  if not is_density then return counts end
  counts = counts / counts:sum()
  for i, own in ipairs(edges) do
    counts = counts / own:to(points.dtype):diff():view(map(shape, function(size, j) return i == j and size or 1 end))
  end
  return counts
end

local function edges_for(points, counts, range)
  local coordinates = coordinates_of(points)
  check(#counts == #coordinates, "there are bins for %d dims, but the points have %d", #counts, #coordinates)
  check(not range or #range == 2 * #counts, "range must hold 2 numbers for each of %d dims, not %s", #counts, range)
  return map(
    coordinates,
    function(values, i) return even_edges(values, counts[i], range and range[2 * i - 1], range and range[2 * i], 0.5) end
  )
end

aten:op("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", function(x, count, low, high)
  check(type(low) == "number" and type(high) == "number", "min and max must be real numbers")
  local values = floats.widen(x:detach()):flatten()
  local edges = even_edges(values, count, low ~= high and low or nil, low ~= high and high or nil, 1)
  return tally(prims.even_bins(values, edges[0], edges[-1], count), { count }, nil, x.dtype)
end, {
  doc = "How many elements lie in each of equal bins from `min` to `max`, or if those are equal over the elements' range.",
  examples = samples.call(samples.real, { 2, 6 }, 4, -1, 2),
  inplace = false,
})

prims:op(
  "even_bins(Tensor self, Tensor low, Tensor high, int count) -> Tensor",
  function(x, low, high, count)
    return aten.where(x:ge(low) & x:le(high), ((x - low) * count / (high - low)):long():clamp(0, count - 1), -1)
  end,
  {
    fuse = true,
    examples = function() return { { samples.real(5), -samples.positive(), samples.positive(), 3 } } end,
    inplace = false,
  }
)

local WEIGHTING = "Tensor? weight=None, bool density=False) -> "
local WITH_EDGES = "(Tensor hist, Tensor bin_edges)"

local function as_points(x) return x:flatten():unsqueeze(1) end

local function between_edges(x, edges, weights, ...)
  weights = weights and floats.shaped("weight", weights, x.shape):flatten()
  return histogram(as_points(x), { edges }, weights, ...), edges
end

local function sample_edges() return core.tensor({ -2, -0.3, 0.4, 1.5 }, "float64") end

aten:op(
  "histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, " .. WEIGHTING .. WITH_EDGES,
  function(x, count, range, weights, is_density)
    return between_edges(x, edges_for(as_points(x), { count }, range)[1], weights, is_density, true)
  end,
  {
    doc = "The count, weight or density in each bin, and the bins' rising edges. Only the last bin holds its upper edge.",
    examples = samples.call(samples.real, { 2, 6 }, 3, { range = { -1, 2 } }),
  }
)
aten:op("histogram.bins_tensor(Tensor self, Tensor bins, *, " .. WEIGHTING .. WITH_EDGES, between_edges, {
  examples = function()
    return { { samples.real(8), sample_edges(), { weight = samples.positive(8), density = true } } }
  end,
})

local function in_even_bins(points, counts, range, weights, is_density)
  local edges = edges_for(points, counts, range)
  return histogram(points, edges, weights, is_density, true), edges
end

local function sample_points(...) return samples.call(samples.real, { 6, 2 }, { 2, 3 }, ...) end
local RANGE = { -2, 2, -1, 2 }

aten:op(
  "histogramdd(Tensor self, int[] bins, float[]? range=None, " .. WEIGHTING .. "(Tensor hist, Tensor[] bin_edges)",
  in_even_bins,
  { doc = "`histogram` of points whose coordinates are the last dim.", examples = sample_points(RANGE), out = false }
)

aten:op(
  "_histogramdd_bin_edges(Tensor self, int[] bins, *, float[]? range=None, " .. WEIGHTING .. "Tensor[]",
  edges_for,
  { doc = "The edges of `histogramdd`.", examples = sample_points({ range = RANGE }), out = false }
)

aten:op(
  "_histogramdd_from_bin_cts(Tensor self, int[] bins, *, float[]? range=None, " .. WEIGHTING .. "Tensor",
  function(...) return (in_even_bins(...)) end,
  { doc = "The counts of `histogramdd`.", examples = sample_points({ range = RANGE }), inplace = false }
)

aten:op("_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, " .. WEIGHTING .. "Tensor", histogram, {
  doc = "The counts of `histogramdd`, between the given edges.",
  examples = function() return { { samples.real(6, 2), { sample_edges(), sample_edges() } } } end,
  inplace = false,
})

aten:op(
  "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> Tensor",
  function(x, boundaries, out_int32, right)
    check(boundaries.ndim == 1, "the boundaries must be a vector, not %s", boundaries.shape)
    return boundaries:searchsorted(x, { out_int32 = out_int32, right = right })
  end,
  {
    doc = "`searchsorted` of `self` in a vector of boundaries.",
    examples = function() return { { samples.real(2, 3), sample_edges() } } end,
    inplace = false,
  }
)

aten:op(
  "unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? dim=None)"
    .. " -> (Tensor, Tensor, Tensor)",
  function(x, with_inverse, with_counts, dim)
    check(x.ndim > 0 or not dim, "a 0-d tensor has no slices; leave `dim` out")
    local slices = dim and x:movedim(dim, 0) or x:flatten()
    local differs = slices:slice(0, 1):ne(slices:slice(0, 0, -1))
    if slices.ndim > 1 then differs = differs:flatten(1):any(1) end
    local starts_run = aten.cat({ differs:new_ones({ math.min(#slices, 1) }), differs })
    local starts = starts_run:nonzero():flatten()
    -- As in PyTorch on the CPU, a dim gives all three results, unless it is dim 0 of a vector.
    local gives_all = dim and (dim ~= 0 or x.ndim > 1)
    local inverse = (with_inverse or gives_all) and (starts_run:cumsum(0) - 1):view(dim and { #slices } or x.shape)
    local counts = (with_counts or gives_all) and aten.cat({ starts, starts:new_full({ 1 }, #slices) }):diff()
    local values = dim and x:index_select(dim, starts) or slices:gather(0, starts)
    return values, inverse or starts:new_empty({ 0 }), counts or starts:new_empty({ 0 })
  end,
  {
    doc = "The first of each run of equal values or slices; the run that each of `self` is in; the runs' lengths.",
    examples = function() return { { samples.integers(2, 2, 4), true, true } } end,
    value_dependent = true,
  }
)
