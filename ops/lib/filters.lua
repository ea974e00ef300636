-- Resizing along a dim by a table: each result is a weighted sum of neighbours.
local bundled = require("tenon.registry.bundled")
local lines = require("ops.lib.lines")
local support = require("ops.lib.support")
local tn = require("tenon")

local prims = bundled.prims

---@class tenon.Filter
---@field reach number
---@field widens boolean Whether its reach is in steps between results, where those are longer.
---@field tabulate function

local filters = {}

local PLACES = 22 -- the binary places of a weight for bytes

local SHORT_LINE = 16

local function stored(y, total)
  return y:is_floating_point() and total or math.min(math.max(total / (1 << PLACES) + 0.5, 0.0), 255.0) // 1
end

-- Result i is the sum of the source's elements from `spans[i][0]` on, `spans[i][1]` of them, times `weights[i]`.
local blend_columns = tn.kernel(function(x, spans, weights, y)
  for plane in tn.parallel(#x) do
    for row = 0, x:size(1) - 1 do
      for i = 0, y:size(2) - 1 do
        local first, total = spans:get(i, 0), 0.0
        for k = 0, spans:get(i, 1) - 1 do
          total = total + weights:get(i, k) * x:get(plane, row, first + k)
        end
        y:set(plane, row, i, stored(y, total))
      end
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

--- The lines of `x`, which is [planes, lines, length], blended by a table. For bytes the weights are in fixed point.
---@param x tenon.Tensor
---@param spans tenon.Tensor
---@param weights tenon.Tensor
---@return tenon.Tensor
function filters.blended(x, spans, weights)
  local result = x:new_empty({ #x, #spans, x:size(2) })
  if x:size(2) < SHORT_LINE then
    blend_columns(x.mT, spans, weights, result.mT)
  else
    blend_rows(x, spans, weights, result)
  end
  return result
end

--- A filter that reaches so far through the source to each side. `window(i, step)` gives the source's span for
--- result i, and `weight(j, i, step)` what its element j counts for.
---@param reach number
---@param widens boolean
---@param window fun(i: integer, step: number): number, number
---@param weight fun(j: integer, i: integer, step: number): number
---@return tenon.Filter
function filters.new(reach, widens, window, weight)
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
  return { reach = reach, widens = widens, tabulate = tabulate }
end

-- For bytes, PyTorch rounds the weights to as many binary places as let the largest fit 15 bits.
local shorten = tn.kernel(function(weights, whole)
  local largest, places = 0.0, PLACES
  for i = 0, #weights - 1 do
    largest = math.max(largest, weights:get(i))
  end
  while places > 0 and largest * (1 << places) + 0.5 >= 1 << 15 do
    places = places - 1
  end
  for i = 0, #weights - 1 do
    local units = math.floor(math.abs(weights:get(i)) * (1 << places) + 0.5) << (PLACES - places)
    whole:set(i, weights:get(i) < 0 and -units or units)
  end
end)

local function resize_along(x, dim, size, step, filter)
  local length = x:size(dim)
  local taps = math.floor(math.min(2 * filter.reach * (filter.widens and math.max(step, 1) or 1) + 2, length))
  local spans, weights =
    x:new_empty({ size, 2 }, { dtype = "int64" }), x:new_zeros({ size, taps }, { dtype = "float64" })
  filter.tabulate(spans, weights, length, step + 0.0)
  local shape = lines.resized(x, dim, size)
  if x:numel() == 0 then return x:new_empty(shape) end
  if x.dtype ~= "uint8" then return filters.blended(lines.of(x, dim), spans, weights):view(shape) end
  local whole = weights:new_empty(weights.shape, { dtype = "int32" })
  shorten(weights:view(-1), whole:view(-1))
  return prims.blend_bytes(lines.of(x, dim), spans, whole):view(shape)
end

--- How far apart neighbouring results lie in the source, for each dim after the channels.
---@param x tenon.Tensor
---@param size integer[]
---@param scales number[] One that is not positive stands for the ratio of the sizes.
---@param align_corners boolean?
---@return number[]
function filters.steps(x, size, scales, align_corners)
  return support.map(size, function(wanted, i)
    local length = x:size(i + 1)
    if align_corners then return wanted > 1 and (length - 1) / (wanted - 1) or 0 end
    return scales[i] > 0 and math.min(1 / scales[i], 2 ^ 62) or length / wanted
  end)
end

--- Resizes the dims after the channels, one at a time.
---@param x tenon.Tensor Floats or bytes.
---@param size integer[]
---@param steps number[]
---@param filter tenon.Filter
---@return tenon.Tensor
function filters.resize(x, size, steps, filter)
  local channels = x:stride(1) == 1 and not x:is_contiguous() and -1 or 1
  local result = x:movedim(1, channels)
  -- Columns cost more than rows, so they go when there are fewer. Bytes are rounded in between, in PyTorch's order.
  local goes_forwards = x.dtype ~= "uint8" and size[1] < x:size(2)
  for n = 1, #size do
    local i = goes_forwards and n or #size + 1 - n
    local dim = channels == 1 and i + 1 or i
    if size[i] ~= result:size(dim) then result = resize_along(result, dim, size[i], steps[i], filter) end
  end
  return result:movedim(channels, 1)
end

return filters
