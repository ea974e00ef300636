-- Running totals on a device. As on the CPU, they are kept in doubles or in 64-bit integers.
local core = require("tenon.core")
local support = require("tenon.devices.support")

local aten, prims, parallel, disjoint = support.aten, support.prims, support.parallel, support.disjoint

local CHUNK, ENOUGH_THREADS = 32, 1 << 15

local add_up_chunks = support.kernel(function(totals, x, length)
  for outer in parallel(#x) do
    for chunk in parallel(totals:size(1)) do
      for inner in parallel(x:size(2)) do
        local total = x:get(outer, chunk * length, inner)
        for i = chunk * length + 1, (chunk + 1) * length - 1 do
          total = total + x:get(outer, i, inner)
        end
        totals:set(outer, chunk, inner, total)
      end
    end
  end
end)

-- `before` has the total of all that comes before each chunk but the first.
local scan_chunks = support.kernel(function(y, x, length, before, factors, multiplies)
  local chunks = before and before:size(1) + 1 or 1
  for outer in parallel(#x) do
    for chunk in disjoint(chunks) do
      for inner in parallel(x:size(2)) do
        local first = chunk * length
        local total = x:get(outer, first, inner)
        if before and chunk > 0 then total = before:get(outer, chunk - 1, inner) + total end
        y:set(outer, first, inner, total)
        for i = first + 1, math.min(first + length, x:size(1)) - 1 do
          if factors then total = total * factors:get(outer, i, inner) end
          total = multiplies and total * x:get(outer, i, inner) or total + x:get(outer, i, inner)
          y:set(outer, i, inner, total)
        end
      end
    end
  end
end)

--- Sums along the middle of three dims. Where there are few slices, each is cut into chunks whose totals are summed first.
---@param y tenon.Tensor
---@param x tenon.Tensor
local function sum_along(y, x)
  local outer, length, inner = table.unpack(x.shape)
  if length <= 2 * CHUNK or (inner > 1 and outer * inner >= ENOUGH_THREADS) then
    return scan_chunks(y, x, length, nil, nil, false)
  end
  local shape, dtype = { outer, (length - 1) // CHUNK, inner }, y:is_floating_point() and "float64" or "int64"
  local totals, before = prims.empty(shape, dtype, x.device), prims.empty(shape, dtype, x.device)
  add_up_chunks(totals, x, CHUNK)
  sum_along(before, totals)
  scan_chunks(y, x, CHUNK, before, nil, false)
end

---@param result tenon.Tensor
---@param x tenon.Tensor
---@param dim integer
---@param scan fun(y: tenon.Tensor, terms: tenon.Tensor)
local function fill(result, x, dim, scan)
  support.refuse_complex(result, x)
  if result:numel() == 0 then return end
  local sizes = support.sizes_around(x, dim)
  local terms = x.dtype == result.dtype and x or aten.to(x, core.dtypes[result.dtype].compute)
  support.fill_densely(
    result,
    support.written_dtype(result),
    function(dense) scan(aten.view(dense, sizes), aten.reshape(terms, sizes)) end
  )
end

local forms = {}

function forms.scan_sum(result, x, dim)
  if not result:is_complex() or x.ndim == 0 then return fill(result, x, dim, sum_along) end
  fill(aten.view_as_real(result), aten.view_as_real(aten.to(x, result.dtype)), dim % x.ndim, sum_along)
end

-- A chunk's own product may overflow where the running one does not, so these two keep each slice whole.

function forms.scan_product(result, x, dim)
  fill(result, x, dim, function(y, terms) scan_chunks(y, terms, y:size(1), nil, nil, true) end)
end

function forms.scan_recurrence(result, x, dim, _, factors)
  fill(result, x, dim, function(y, terms)
    local converted = aten.to(factors, core.dtypes[result.dtype].compute)
    scan_chunks(y, terms, y:size(1), nil, aten.reshape(converted, y.shape), false)
  end)
end

return forms
