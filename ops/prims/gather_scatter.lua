-- The primitives behind every indexing op, and their rules. ops/lib/selection.lua builds their arguments.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local selection = require("ops.lib.selection")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local concat, map, PICKED = support.concat, support.map, selection.PICKED

local function filled_like(x, value, dtype) return x:new_full({}, value, { dtype = dtype }):expand(x.shape) end

--- Lines a batched argument up with a batched selection of `ndim` dims.
local function aligned(x, is_batched, ndim)
  while is_batched and x.ndim < ndim do
    x = x:unsqueeze(1)
  end
  return x
end

--- The selection's arguments for a whole batch, but for the place of the batch dim itself.
local function batch_selection(count, batched, indices, places, size)
  return map(indices, function(index, i) return aligned(index, batched[2] and batched[2][i], #size + 1) end),
    map(places, function(place) return place == PICKED and PICKED or place + 1 end),
    concat(count, size)
end

prims:op("gather(Tensor self, Tensor[] indices, int[] places, int[] size) -> Tensor", "gather", {
  vjp = function(cotangent, _, x, indices, places, size)
    return prims.scatter_sum(filled_like(x, 0), indices, places, size, cotangent, true)
  end,
  jvp = function(tangents, _, _, ...) return prims.gather(tangents[1], ...) end,
  batch = function(batched, x, indices, places, size)
    indices, places, size = batch_selection(support.batch_size(batched, x, indices), batched, indices, places, size)
    return prims.gather(x, indices, batched[1] and concat(0, places) or places, size)
  end,
  examples = function() return { { samples.real(3, 2), { samples.integers(3, 4, 1) }, { PICKED, 1 }, { 4, 2 } } } end,
  inplace = false,
})

--- Declares a scatter. All but the plain one combine values, and take `include_self`.
local function scatter(name, options)
  local combines = name ~= "scatter"
  function options.batch(batched, x, indices, places, size, values, ...)
    local count = support.batch_size(batched, x, indices, places, size, values)
    indices, places, size = batch_selection(count, batched, indices, places, size)
    x, values = support.with_batch(x, batched[1], count), aligned(values, batched[5], #size)
    return prims[name](x, indices, concat(0, places), size, values, ...)
  end
  function options.examples()
    local function call(...)
      return { samples.real(4, 2), { samples.integers(3, 5, 1) }, { PICKED, 1 }, { 5, 2 }, samples.real(5, 2), ... }
    end
    return combines and { call(true), call(false) } or { call() }
  end
  local arguments = "Tensor self, Tensor[] indices, int[] places, int[] size, Tensor values"
  prims:op(name .. "(" .. arguments .. (combines and ", bool include_self" or "") .. ") -> Tensor", name, options)
end

--- `x` with a number in place of the selection.
local function overwritten(x, indices, places, size, number)
  return prims.scatter(x, indices, places, size, x:new_full({}, number))
end

local function tangents_or_zeros(tangents, x, values)
  return tangents[1] or filled_like(x, 0), tangents[5] or filled_like(values, 0)
end

scatter("scatter", {
  vjp = function(cotangent, _, x, indices, places, size)
    -- Of the values for one element, only the last has any effect.
    local function values_gradient()
      local order = prims.iota(size, "int64", x.device, 0, 1)
      local last = prims.scatter(filled_like(x, 0, "int64"), indices, places, size, order)
      local stays = prims.gather(last, indices, places, size):eq(order)
      return aten.where(stays, prims.gather(cotangent, indices, places, size), 0)
    end
    return function() return overwritten(cotangent, indices, places, size, 0) end, nil, nil, nil, values_gradient
  end,
  jvp = function(tangents, _, x, indices, places, size, values)
    x, values = tangents_or_zeros(tangents, x, values)
    return prims.scatter(x, indices, places, size, values)
  end,
})

scatter("scatter_sum", {
  vjp = function(cotangent, _, _, indices, places, size, _, include_self)
    local function self_gradient() return include_self and cotangent or overwritten(cotangent, indices, places, size, 0) end
    return self_gradient, nil, nil, nil, function() return prims.gather(cotangent, indices, places, size) end
  end,
  jvp = function(tangents, _, x, indices, places, size, values, include_self)
    x, values = tangents_or_zeros(tangents, x, values)
    return prims.scatter_sum(x, indices, places, size, values, include_self)
  end,
})

--- Gives a function that takes a combiner's name and a map of elements, applies the map to `x` and the values, and
--- combines them. It gives two results: for each element of `x`, and for each value, the total that it went into.
local function totals_of(x, indices, places, size, values, include_self)
  return function(name, f)
    local totals = prims[name](f(x), indices, places, size, f(values), include_self)
    return totals, prims.gather(totals, indices, places, size)
  end
end

local function count_zero(x) return x:eq(0):long() end
local function zero_to_one(x) return aten.where(x:eq(0), 1, x) end
local function only_zeros(x) return aten.where(x:eq(0), x, 0) end

--- The product of the factors beside `x`, without dividing by 0. Where just one of them is 0, `zero_sum` stands in for
--- it, which keeps the second derivative right too.
local function other_factors(x, zero_count, zero_sum, nonzero_product)
  local other_zeros = zero_count - count_zero(x)
  local zeros = aten.where(other_zeros:eq(1), zero_sum - only_zeros(x), other_zeros:eq(0))
  return support.conj(nonzero_product / zero_to_one(x) * zeros)
end

scatter("scatter_prod", {
  vjp = function(cotangent, _, x, indices, places, size, values, include_self)
    local totals = totals_of(x, indices, places, size, values, include_self)
    local count, counts = totals("scatter_sum", count_zero)
    local sum, sums = totals("scatter_sum", only_zeros)
    local product, products = totals("scatter_prod", zero_to_one)
    local self_gradient = cotangent * other_factors(x, count, sum, product)
    if not include_self then self_gradient = overwritten(self_gradient, indices, places, size, 0) end
    local picked = prims.gather(cotangent, indices, places, size)
    return self_gradient, nil, nil, nil, picked * other_factors(values, counts, sums, products)
  end,
})

--- Those that equal an extreme share its gradient evenly.
local function extreme_vjp(cotangent, extremes, x, indices, places, size, values, include_self)
  local self_wins = x:eq(extremes) | x:ne(x)
  if not include_self then self_wins = overwritten(self_wins, indices, places, size, false) end
  local value_wins = values:eq(prims.gather(extremes, indices, places, size)) | values:ne(values)
  local share = cotangent / prims.scatter_sum(self_wins:long(), indices, places, size, value_wins:long(), true)
  local values_gradient = aten.where(value_wins, prims.gather(share, indices, places, size), 0)
  return aten.where(self_wins, share, 0), nil, nil, nil, values_gradient
end

scatter("scatter_amax", { vjp = extreme_vjp })
scatter("scatter_amin", { vjp = extreme_vjp })

prims:op("within(Tensor self, int low, int high, str name) -> Tensor", "within", {
  batch = function(_, ...) return prims.within(...) end,
  examples = function() return { { samples.integers(4, 2, 3), 0, 3, "a class" } } end,
})

prims:op("nonzero(Tensor mask, int? count=None) -> Tensor", "nonzero", {
  examples = samples.call(samples.mask, { 2, 3 }),
  value_dependent = true,
  inplace = false,
})
