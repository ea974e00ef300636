-- Looking up rows of a table, alone or pooled in bags.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local selection = require("ops.lib.selection")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, concat = support.check, support.concat

local function scaled(change, factors) return aten.where(factors:eq(0), 0, change * factors) end

-- The same values, whose gradient is multiplied by `factors`. Those have as many dims, and broadcast.
prims:op("scale_gradient(Tensor(a) self, Tensor factors) -> Tensor(a)", function(x) return x:alias() end, {
  vjp = function(cotangent, _, _, factors) return scaled(cotangent, factors) end,
  jvp = function(tangents, _, _, factors) return tangents[1] and scaled(tangents[1], factors) end,
  batch = function(batched, x, factors)
    return prims.scale_gradient(support.with_batch(x, batched[1], support.batch_size(batched, x, factors)), factors)
  end,
  examples = function() return { { samples.real(2, 3), samples.real(2, 1) } } end,
  check_grad = false,
  inplace = false,
})

local function check_table(weight) check(weight.ndim == 2, "the weight must be a matrix, not %s", weight.shape) end

local function picks_row(indices, row, row_count) return indices:eq(row) | indices:eq(row - row_count) end

--- For each row of a table, how many of the indices pick it.
local function frequencies(indices, row_count, dtype)
  local counts = indices:new_zeros({ row_count }, { dtype = "int64" })
  return counts:scatter_add(0, indices:flatten(), 1):to(support.working_dtype(dtype))
end

--- What the gradient of each looked-up row is multiplied by, or nil for 1.
local function gradient_factors(indices, row_count, padding_idx, by_frequency, dtype)
  local factors = by_frequency and 1 / aten.index(frequencies(indices, row_count, dtype), { indices })
  if padding_idx >= 0 then
    local is_padding = picks_row(indices, padding_idx, row_count)
    factors = factors and aten.where(is_padding, 0, factors) or ~is_padding
  end
  return factors and factors:unsqueeze(-1) or nil
end

local function look_up(weight, indices)
  check_table(weight)
  return selection.read(weight, selection.slices(weight, 0, indices))
end

aten:op(
  "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, "
    .. "bool sparse=False) -> Tensor",
  look_up,
  {
    -- The options only alter the gradient, so a plain call skips them.
    key = "CPU",
    composite = function(weight, indices, padding_idx, by_frequency)
      local rows = look_up(weight, indices)
      local factors = gradient_factors(indices, #weight, padding_idx, by_frequency, weight.dtype)
      return factors and prims.scale_gradient(rows, factors):clone() or rows
    end,
    doc = "The rows of `weight` at `indices`. Row `padding_idx`, unless that is negative, gets no gradient.",
    examples = function() return { { samples.real(4, 3), samples.integers(4, 2, 3) } } end,
    inplace = false,
  }
)

aten:op(
  "embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx, "
    .. "bool scale_grad_by_freq) -> Tensor",
  function(gradient, indices, row_count, padding_idx, by_frequency)
    local width = check(gradient.shape[gradient.ndim], "grad_output must have at least one dim")
    local totals = gradient:new_zeros({ row_count, width })
    local rows = gradient:reshape(concat(indices.shape, width))
    local factors = gradient_factors(indices, row_count, -1, by_frequency, gradient.dtype)
    if factors then
      totals, rows = support.widen(totals), rows * factors
    end
    selection.write(true, "scatter_sum", totals, selection.slices(totals, 0, indices), rows, true)
    if padding_idx >= 0 and padding_idx < row_count then totals:select(0, padding_idx):zero_() end
    return totals:to(gradient.dtype)
  end,
  {
    doc = "The gradient of `embedding` for its weight.",
    examples = function() return { { samples.real(2, 3, 2), samples.integers(4, 2, 3), 4, 1, true } } end,
    inplace = false,
  }
)

local function scatter_rows(primitive, start, bags, rows, include_self)
  return selection.write(false, primitive, start, selection.slices(start, 0, bags), rows, include_self)
end

local function bag_example(...) return { samples.real(4, 3), samples.integers(4, 6), samples.integers(2, 6), 3, ... } end

prims:op(
  "embedding_bag_sum(Tensor table, Tensor indices, Tensor bags, int count, Tensor? scales) -> Tensor",
  "bag_sum",
  {
    composite = function(weight, indices, bags, count, scales)
      local rows = support.widen(weight:index_select(0, indices))
      if scales then rows = rows * scales:to(rows.dtype):unsqueeze(1) end
      return scatter_rows("scatter_sum", rows:new_zeros({ count, weight:size(1) }), bags, rows, true)
    end,
    vjp = function(cotangent, _, weight, indices, bags, _, scales)
      local function table_gradient() return prims.embedding_bag_sum(cotangent, bags, indices, #weight, scales) end
      local function scales_gradient() return (cotangent:index_select(0, bags) * weight:index_select(0, indices)):sum(1) end
      return table_gradient, nil, nil, nil, scales and scales_gradient
    end,
    examples = function() return { bag_example(samples.real(6)), bag_example(core.none) } end,
    inplace = false,
  }
)

prims:op("embedding_bag_argmax(Tensor table, Tensor indices, Tensor bags, int count) -> Tensor", "bag_argmax", {
  composite = function(weight, indices, bags, count)
    indices = indices:long()
    local rows, length, shape = weight:index_select(0, indices), #indices, { count, weight:size(1) }
    local largest = scatter_rows("scatter_amax", rows:new_zeros(shape), bags, rows, false)
    local order = aten.arange(length, { device = rows.device }):unsqueeze(1)
    local winners = aten.where(rows:eq(largest:index_select(0, bags)) | rows:ne(rows), order, length)
    local first = scatter_rows("scatter_amin", order:new_full(shape, length), bags, winners, true)
    return aten.cat({ aten.where(indices:lt(0), indices + #weight, indices), order:new_full({ 1 }, -1) })[first]
  end,
  examples = function() return { bag_example() } end,
  inplace = false,
})

local SUM, MEAN, MAX = 0, 1, 2

--- How many of `length` indices lie from each offset up to the next.
local function sizes_from(offsets, length)
  offsets = prims.within(offsets, 0, length, "an offset")
  local first = prims.within(offsets:slice(0, 0, 1), 0, 0, "the first offset")
  local bounds = aten.cat({ first, offsets:slice(0, 1), offsets:new_full({ 1 }, length) })
  return prims.within(bounds:slice(0, 1) - bounds:slice(0, 0, -1), 0, length, "the step between two offsets")
end

local function embedding_bag(weight, indices, offsets, by_frequency, mode, _, scales, has_last_offset, padding_idx)
  check_table(weight)
  check(
    indices.ndim == 1 and offsets.ndim == 1,
    "indices and offsets must be vectors, not %s and %s",
    indices.shape,
    offsets.shape
  )
  check(mode == SUM or mode == MEAN or mode == MAX, "mode must be 0 (sum), 1 (mean) or 2 (max), not %d", mode)
  check(not scales or mode == SUM, "per_sample_weights need mode 0 (sum)")
  check(not scales or scales.dtype == weight.dtype, "per_sample_weights must be %s, like the weight", weight.dtype)
  check(#offsets > 0 or not has_last_offset, "include_last_offset needs at least one offset")
  local row_count, count = #weight, #offsets - (has_last_offset and 1 or 0)

  -- Padding, and indices past a last offset, go to one more bag, which is dropped.
  local sizes = sizes_from(offsets, #indices)
  local bags = #offsets > 0 and prims.repeat_positions(sizes, #indices) or indices:zeros_like()
  local counted = bags
  if padding_idx then
    check(
      padding_idx >= -row_count and padding_idx < row_count,
      "padding_idx %d is not one of %d rows",
      padding_idx,
      row_count
    )
    counted = aten.where(picks_row(indices, padding_idx % row_count, row_count), count, bags)
    sizes = frequencies(counted, count + 1, "int64")
  end
  sizes = sizes:slice(0, 0, count)
  if by_frequency then
    weight = prims.scale_gradient(weight, 1 / frequencies(indices, row_count, weight.dtype):clamp_min(1):unsqueeze(1))
  end

  local pooled, winners
  if mode == MAX then
    winners = prims.embedding_bag_argmax(weight, indices, counted, count + 1):slice(0, 0, count):clamp_min(0)
    pooled = row_count > 0 and aten.where(sizes:gt(0):unsqueeze(1), weight:gather(0, winners), 0) or winners
  else
    pooled = prims.embedding_bag_sum(weight, indices, counted, count + 1, scales):slice(0, 0, count)
    if mode == MEAN then pooled:div_(sizes:clamp_min(1):to(pooled.dtype):unsqueeze(1)) end
  end
  local index_dtype = core.promote_types(indices.dtype, offsets.dtype)
  return pooled:to(weight.dtype),
    bags:to(index_dtype),
    sizes:to(index_dtype),
    (winners or sizes:clone()):to(index_dtype)
end

local function bag_call(mode, scales, ...)
  return {
    samples.real(5, 3),
    samples.integers(5, 6),
    core.tensor({ 0, 2, 2, 6 }, "int64"),
    false,
    mode,
    false,
    scales,
    ...,
  }
end

local BAG_RESULTS = " -> (Tensor, Tensor, Tensor, Tensor)"

aten:op(
  "embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, "
    .. "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False)"
    .. BAG_RESULTS,
  embedding_bag,
  {
    doc = "The sum, mean or max (`mode` 0, 1, 2) of each bag of rows; then each index's bag, bag sizes, and max's rows.",
    examples = function()
      return { bag_call(SUM, samples.real(6)), bag_call(MEAN, core.none), bag_call(MAX, core.none) }
    end,
  }
)
aten:op(
  "_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, "
    .. "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1)"
    .. BAG_RESULTS,
  function(weight, indices, offsets, by_frequency, mode, sparse, scales, has_last_offset, padding_idx)
    local padding = padding_idx >= 0 and padding_idx or nil
    return embedding_bag(weight, indices, offsets, by_frequency, mode, sparse, scales, has_last_offset, padding)
  end,
  {
    doc = "`embedding_bag`, under its name in decomposed graphs. A negative `padding_idx` is none.",
    examples = function() return { bag_call(MEAN, core.none, true, 1), bag_call(MAX, core.none) } end,
  }
)
aten:op(
  "embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq, int mode, "
    .. "bool sparse, Tensor? per_sample_weights, bool include_last_offset, int? padding_idx)"
    .. BAG_RESULTS,
  embedding_bag,
  { examples = function() return { bag_call(MEAN, core.none, true, 1) } end }
)
