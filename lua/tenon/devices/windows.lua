-- The windows of pooling and resampling, as tables on a device. They follow src/prims/nn/pooling_table.c.
local support = require("tenon.devices.support")

local aten, prims, parallel = support.aten, support.prims, support.parallel

local windows = {}

--- Both tables have a row for each of three axes, and in that an entry for each result.
---@class tenon.WindowTables
---@field spans tenon.Tensor The first source index, the count, and what a mean divides by.
---@field weights tenon.Tensor Of the first source index, and of any later one.
---@field adjoint_spans tenon.Tensor? For each source index, the results that it goes into.

---@param spans tenon.Tensor
---@param i integer
---@param first integer
---@param count integer
---@param divisor integer
local function set_span(spans, i, first, count, divisor)
  spans:set(i, 0, first)
  spans:set(i, 1, count)
  spans:set(i, 2, divisor)
end

---@param spans tenon.Tensor
---@param weights tenon.Tensor
---@param i integer
---@param first integer
---@param count integer
---@param divisor integer
local function set_even_window(spans, weights, i, first, count, divisor)
  set_span(spans, i, first, count, divisor)
  weights:set(i, 0, 1 / divisor)
  weights:set(i, 1, 1 / divisor)
end

--- Each fills one axis of the tables. It takes those, the size of the source, and the axis's rule.
---@type table<string, fun(spans: tenon.Tensor, weights: tenon.Tensor, size: integer, ...: any)>
local RULES = {}

RULES.sliding = support.kernel(
  function(spans, weights, size, kernel, stride, padding, dilation, counts_padding, divisor)
    for i in parallel(#spans) do
      local start = i * stride - padding
      local first = start < 0 and start % dilation or start
      local count = (math.max(math.min(start + (kernel - 1) * dilation + 1, size) - first, 0) + dilation - 1) // dilation
      local counted = counts_padding and math.min(kernel, size + padding - start) or count
      set_even_window(spans, weights, i, count > 0 and first or 0, count, divisor ~= 0 and divisor or counted)
    end
  end
)

RULES.adaptive = support.kernel(function(spans, weights, size)
  local whole, rest = size // #spans, size % #spans
  for i in parallel(#spans) do
    local first, stop = i * whole + i * rest // #spans, (i + 1) * whole + ((i + 1) * rest + #spans - 1) // #spans
    set_even_window(spans, weights, i, first, stop - first, stop - first)
  end
end)

local find_nearest = support.kernel(function(spans, weights, size, step)
  local fits_float = math.max(size, #spans) <= 1 << 24
  for i in parallel(#spans) do
    local position = fits_float and support.single(i * support.single(step)) or i * step
    set_even_window(spans, weights, i, math.floor(math.min(position, size - 1.0)), 1, 1)
  end
end)

function RULES.nearest(spans, weights, size, scale)
  local ignores_scale = scale == 0 or #spans == size or #spans == 2 * size
  find_nearest(spans, weights, size, ignores_scale and size / #spans or 1 / scale)
end

local find_neighbours = support.kernel(function(spans, weights, size, step, centre)
  for i in parallel(#spans) do
    local position = math.min(math.max(step * (i + centre) - centre, 0.0), size - 1.0)
    local share = position % 1
    set_span(spans, i, math.floor(position), share > 0 and 2 or 1, 1)
    weights:set(i, 0, 1 - share)
    weights:set(i, 1, share)
  end
end)

function RULES.linear(spans, weights, size, scale, aligns_corners)
  local step = (scale == 0 or size == #spans) and size / #spans or 1 / scale
  if aligns_corners then step = #spans > 1 and (size - 1) / (#spans - 1) or 0.0 end
  find_neighbours(spans, weights, size, step, aligns_corners and 0.0 or 0.5)
end

--- How many windows begin, or with `by_count` 1 end, no later than an index.
---@param spans tenon.Tensor
---@param index integer
---@param by_count integer
---@return integer
local function count_up_to(spans, index, by_count)
  local low, high = 0, #spans
  while low < high do
    local middle = low + high >> 1
    if spans:get(middle, 0) + by_count * spans:get(middle, 1) <= index then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Windows never move backwards, so those that hold one source index are neighbours.
local find_holders = support.kernel(function(adjoint_spans, spans)
  for index in parallel(#adjoint_spans) do
    local first = count_up_to(spans, index, 1)
    set_span(adjoint_spans, index, first, count_up_to(spans, index, 0) - first, 1)
  end
end)

--- A network pools the same way again and again, so tables are kept until the next collection.
---@type table<string, tenon.WindowTables>
local known = setmetatable({}, { __mode = "v" })

---@param device string
---@param sources integer[] The sizes along the three axes.
---@param results integer[]
---@param rules any[][] For each axis, the name of a rule and its arguments.
---@param is_adjoint boolean
---@return tenon.WindowTables
function windows.tabulate(device, sources, results, rules, is_adjoint)
  local parts = { device, tostring(is_adjoint) }
  for axis, rule in ipairs(rules) do
    parts[#parts + 1] = (("%q "):rep(#rule + 2)):format(sources[axis], results[axis], table.unpack(rule))
  end
  local key = table.concat(parts)
  local tables = known[key]
  if tables then return tables end
  local function new_table(sizes, width, dtype)
    return prims.empty({ 3, math.max(table.unpack(sizes)), width }, dtype, device)
  end
  tables = { spans = new_table(results, 3, "int64"), weights = new_table(results, 2, "float64") }
  tables.adjoint_spans = is_adjoint and new_table(sources, 3, "int64") or nil
  for axis, rule in ipairs(rules) do
    local function part(whole, sizes) return aten.narrow(whole[axis - 1], 0, 0, sizes[axis]) end
    RULES[rule[1]](part(tables.spans, results), part(tables.weights, results), sources[axis], table.unpack(rule, 2))
    if is_adjoint then find_holders(part(tables.adjoint_spans, sources), part(tables.spans, results)) end
  end
  known[key] = tables
  return tables
end

return windows
