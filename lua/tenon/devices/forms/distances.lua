-- Distances between the rows of matrices on a device. A thread sums the differences of one pair, in doubles.
local support = require("tenon.devices.support")

local aten, parallel = support.aten, support.parallel

--- In a sum above this, the terms that underflowed are too small to count.
local LEAST_SAFE_TOTAL <const> = 0x1p-960

---@param first tenon.Tensor
---@param second tenon.Tensor
---@param p number
---@return number
local function distance(first, second, p)
  local total, largest = 0.0, 0.0
  for k = 0, #first - 1 do
    local size = math.abs(first:get(k) - second:get(k))
    if size > largest or size ~= size then largest = size end
    total = total + (p == 2 and size * size or p == 0 and (size ~= 0 and 1.0 or 0.0) or p == 1 and size or size ^ p)
  end
  if p == 0 or p == 1 then return total end
  if p == math.huge or not (largest > 0 and largest < math.huge) then return largest end
  if total > LEAST_SAFE_TOTAL and total < math.huge then return p == 2 and math.sqrt(total) or total ^ (1 / p) end
  total = 0.0
  for k = 0, #first - 1 do
    total = total + (math.abs(first:get(k) - second:get(k)) / largest) ^ p
  end
  return largest * total ^ (1 / p)
end

local measure_all = support.kernel(function(distances, points, others, p)
  for batch in parallel(#distances) do
    for i in parallel(distances:size(1)) do
      for j in parallel(distances:size(2)) do
        distances:set(batch, i, j, distance(points[batch][i], others[batch][j], p))
      end
    end
  end
end)

local measure_pairs = support.kernel(function(distances, points, p)
  for i in support.disjoint(#points) do
    for j in support.disjoint(#points) do
      if i < j then distances:set((i * (2 * #points - i - 1) >> 1) + j - i - 1, distance(points[i], points[j], p)) end
    end
  end
end)

--- The same points, laid out so that neighbouring threads read neighbouring elements.
---@param points tenon.Tensor
---@return tenon.Tensor
local function by_columns(points) return aten.contiguous(points.mT).mT end

local forms = {}

function forms.cross_distances(result, points, others, p)
  if result:numel() == 0 or points:size(-1) == 0 then return aten.zero_(result) end
  local function as_batch(x)
    local shape = result.shape
    shape[#shape - 1], shape[#shape] = x:size(-2), x:size(-1)
    return aten.reshape(aten.expand(x, shape), { -1, x:size(-2), x:size(-1) })
  end
  support.fill_densely(
    result,
    result.dtype,
    function(dense) measure_all(as_batch(dense), as_batch(points), as_batch(by_columns(others)), p) end
  )
end

function forms.pair_distances(result, points, p)
  if result:numel() == 0 or points:size(-1) == 0 then return aten.zero_(result) end
  measure_pairs(result, by_columns(points), p)
end

return forms
