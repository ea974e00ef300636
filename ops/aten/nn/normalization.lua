-- Normalisation of each sample by its own statistics: over its last dims, or over groups of its channels. Both see
-- their input as [samples, groups, channels in a group, positions], where a layer is one group with one position.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, shaped = support.check, floats.shaped

local WITHIN_GROUP = { 2, 3 }

--- Gives `x` over its root mean square, about its mean if `is_centred`, then that mean and 1 over that root.
local function standardized(x, eps, is_centred)
  local scale = floats.scale_for(x, WITHIN_GROUP, math.sqrt(math.abs(eps)))
  local deviations, mean = x * scale, x:new_zeros({ x:size(0), x:size(1), 1, 1 })
  if is_centred then
    deviations, mean = floats.centre(deviations, WITHIN_GROUP)
  end
  local padding = eps * scale * scale
  if eps > 0 and x:numel() > 0 then padding = padding:clamp_min(2 ^ -126) end -- or equal elements would give 0 / 0
  local rstd = (floats.quick_mean(deviations * deviations, WITHIN_GROUP) + padding):rsqrt()
  return deviations * rstd, mean / scale, rstd * scale
end

prims:op(
  "layer_norm(Tensor x, Tensor? weight, Tensor? bias, float eps, bool is_centred) -> (Tensor, Tensor, Tensor)",
  "layer_norm",
  {
    composite = function(x, weight, bias, ...)
      local standard, mean, rstd = standardized(floats.widen(x), ...)
      return floats.affine(standard, weight, bias):to(x.dtype), mean, rstd
    end,
    vjp = function(cotangents, results, x, weight, _, _, is_centred)
      local cotangent, mean, rstd = floats.widen(cotangents[1]), is_centred and results[2] or nil, results[3]
      x = floats.widen(x)
      return function() return prims.layer_norm_backward(x, mean, rstd, weight, cotangent, table.unpack(cotangents, 2)) end,
        function() return prims.layer_norm_weight_backward(x, mean, rstd, cotangent) end,
        cotangent
    end,
    examples = function()
      local x, weight, bias = samples.real(2, 2, 3, 2), samples.real(2, 3, 1), samples.real(2, 3, 1)
      return { { x, weight, bias, 0.5, true }, { x, weight, bias, 0.5, false } }
    end,
  }
)

local function backward_example(...)
  return { { samples.real(2, 2, 3, 2), samples.real(2, 2, 1, 1), samples.positive(2, 2, 1, 1), ... } }
end

--- `floats.cotangent_sums` for each group, with the weight applied. Channels of several positions are summed first.
local function group_sums(cotangent, x, mean, rstd, weight)
  if x:size(3) == 1 or not weight then
    return floats.cotangent_sums(floats.affine(cotangent, weight), x, mean, rstd, WITHIN_GROUP)
  end
  local totals, moments = floats.cotangent_sums(cotangent, x, mean, rstd, { 3 })
  return floats.affine(totals, weight):sum(2, true), floats.affine(moments, weight):sum(2, true)
end

prims:op(
  "layer_norm_backward(Tensor x, Tensor? mean, Tensor rstd, Tensor? weight, Tensor cotangent, Tensor of_mean, "
    .. "Tensor of_rstd) -> Tensor",
  function(x, mean, rstd, weight, cotangent, of_mean, of_rstd)
    local total, moment = group_sums(cotangent, x, mean, rstd, weight)
    local count = floats.count(x, WITHIN_GROUP)
    local stretch, shift = (moment + of_rstd * rstd) * rstd / count, (total * rstd - of_mean) / count
    local gradient = floats.affine(cotangent, weight) * rstd - (mean and x - mean or x) * rstd * stretch
    return mean and gradient - shift or gradient
  end,
  {
    fuse = true,
    examples = function() return backward_example(samples.real(2, 3, 1), samples.real(2, 2, 3, 2), 0.5, 2) end,
  }
)

local function sum_by_channel(terms) return (terms:size(3) == 1 and terms or terms:sum(3, true)):sum(0) end

prims:op(
  "layer_norm_weight_backward(Tensor x, Tensor? mean, Tensor rstd, Tensor cotangent) -> Tensor",
  function(x, mean, rstd, cotangent) return sum_by_channel((mean and x - mean or x) * rstd * cotangent) end,
  { fuse = true, examples = function() return backward_example(samples.real(2, 2, 3, 2)) end, inplace = false }
)

---@class tenon.Grouping How a normalisation's arguments map to those of `layer_norm`.
---@field shape integer[] The input's four sizes.
---@field parameter_shape integer[] The shape in which the weight and the bias are given.
---@field statistics_shape integer[] The shape in which the mean and the rstd are given.

local function last_dims(x, shape)
  local first = x.ndim - #shape
  check(#shape > 0, "normalized_shape needs at least one dim")
  local fits = first >= 0 and support.same_sizes(support.sub(x.shape, first + 1), shape)
  check(fits, "the input's shape must end in normalized_shape, %s, but is %s", shape, x.shape)
  return support.range(first, x.ndim)
end

---@return tenon.Grouping
local function by_layer(x, shape)
  local outer = last_dims(x, shape)[1]
  local per_row = support.map(x.shape, function(size, i) return i <= outer and size or 1 end)
  return {
    shape = { support.product(per_row), 1, support.product(shape), 1 },
    parameter_shape = shape,
    statistics_shape = per_row,
  }
end

---@return tenon.Grouping
local function by_group(x, batch, channels, positions, groups)
  check(groups > 0 and channels % groups == 0, "%d channels cannot be split into %d groups", channels, groups)
  local fits = math.min(batch, channels, positions) >= 0 and x:numel() == batch * 1.0 * channels * positions
  check(fits, "N, C and HxW are %s, which does not fit the shape %s", { batch, channels, positions }, x.shape)
  return {
    shape = { batch, groups, channels // groups, positions },
    parameter_shape = { channels },
    statistics_shape = { batch, groups },
  }
end

local function per_channel(grouping, name, parameter)
  if parameter then floats.check(parameter.dtype) end
  return shaped(name, parameter, grouping.parameter_shape, { grouping.shape[2], grouping.shape[3], 1 })
end

--- The statistics have the dtype of the parameters, which may be float32 beside a 16-bit input.
local function forward(grouping, x, weight, bias, eps)
  weight, bias = per_channel(grouping, "weight", weight), per_channel(grouping, "bias", bias)
  floats.check(x.dtype)
  local result, mean, rstd = prims.layer_norm(x:reshape(grouping.shape), weight, bias, eps, true)
  local function saved(statistic) return statistic:to((weight or bias or x).dtype):reshape(grouping.statistics_shape) end
  return result:reshape(x.shape), saved(mean), saved(rstd)
end

local function backward(grouping, cotangent, x, mean, rstd, weight, mask)
  check(#mask == 3, "output_mask needs 3 flags, not %d", #mask)
  local dtype, per_group = (weight or mean).dtype, { grouping.shape[1], grouping.shape[2], 1, 1 }
  local input = floats.widen(x):reshape(grouping.shape)
  cotangent = floats.widen(shaped("grad_out", cotangent, x.shape, grouping.shape))
  mean, rstd = floats.widen(mean):reshape(per_group), floats.widen(rstd):reshape(per_group)
  weight = per_channel(grouping, "weight", weight)
  local function for_input(gradient) return gradient:to(x.dtype):reshape(x.shape) end
  local function for_parameter(gradient) return gradient:to(dtype):reshape(grouping.parameter_shape) end
  return mask[1] and for_input(prims.layer_norm_backward(input, mean, rstd, weight, cotangent, 0, 0)) or nil,
    mask[2] and for_parameter(prims.layer_norm_weight_backward(input, mean, rstd, cotangent)) or nil,
    mask[3] and for_parameter(sum_by_channel(cotangent)) or nil
end

local function layer_norm(x, shape, weight, bias, eps) return forward(by_layer(x, shape), x, weight, bias, eps) end

local function layer_examples()
  return {
    { samples.real(2, 4), { 4 }, samples.real(4), samples.real(4), 1e-5 },
    { samples.real(2, 2, 3), { 2, 3 }, samples.real(2, 3), samples.real(2, 3), 0.5 },
  }
end

aten:op(
  "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
    .. "bool cudnn_enable=True) -> Tensor",
  function(...) return (layer_norm(...)) end,
  {
    fuse = true,
    doc = "Gives the last dims mean 0 and variance 1, then applies `weight` and `bias`.",
    examples = layer_examples,
  }
)

aten:op(
  "native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps) "
    .. "-> (Tensor, Tensor, Tensor)",
  layer_norm,
  { fuse = true, doc = "`layer_norm`, the mean, and 1 over the standard deviation.", examples = layer_examples }
)

aten:op(
  "native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor mean, Tensor rstd, "
    .. "Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor?, Tensor?, Tensor?)",
  function(cotangent, x, shape, mean, rstd, weight, _, mask)
    return backward(by_layer(x, shape), cotangent, x, mean, rstd, weight, mask)
  end,
  {
    fuse = true,
    doc = "The gradients of `native_layer_norm` for the input, the weight and the bias, where `output_mask` asks.",
    examples = function()
      local x, weight, mask = samples.real(2, 4), samples.real(4), { true, true, true }
      return { { samples.real(2, 4), x, { 4 }, samples.real(2, 1), samples.positive(2, 1), weight, -weight, mask } }
    end,
  }
)

aten:op(
  "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor",
  function(x, shape, weight, eps)
    local grouping = by_layer(x, shape)
    local rows = x:reshape(grouping.shape)
    eps = eps or floats.real_dtype(x.dtype) == "float64" and 2 ^ -52 or 2 ^ -23
    weight = shaped("weight", weight, shape, { 1, grouping.shape[3], 1 })
    if x:is_floating_point() and (weight or x):is_floating_point() then
      return prims.layer_norm(rows, weight, nil, eps, false):reshape(x.shape)
    end
    local standard = standardized(x:is_complex() and rows or floats.widen(rows), eps, false)
    return (weight and standard * weight or standard):to(x.dtype):reshape(x.shape)
  end,
  {
    fuse = true,
    doc = "Divides the last dims by their root mean square, then applies `weight`.",
    examples = function() return { { samples.real(2, 4), { 4 }, samples.real(4) } } end,
  }
)

aten:op(
  "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
    .. "bool cudnn_enabled=True) -> Tensor",
  function(x, groups, weight, bias, eps)
    check(x.ndim >= 2, "the input must be [batch, channels, ...], not %s", x.shape)
    local grouping = by_group(x, x:size(0), x:size(1), support.product(support.sub(x.shape, 3)), groups)
    return (forward(grouping, x, weight, bias, eps))
  end,
  {
    fuse = true,
    doc = "Gives each group of a sample's channels mean 0 and variance 1, then applies `weight` and `bias` by channel.",
    examples = function() return { { samples.real(2, 4, 2), 2, samples.real(4), samples.real(4) } } end,
  }
)

aten:op(
  "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt HxW, int group, "
    .. "float eps) -> (Tensor, Tensor, Tensor)",
  function(x, weight, bias, batch, channels, positions, groups, eps)
    return forward(by_group(x, batch, channels, positions, groups), x, weight, bias, eps)
  end,
  {
    fuse = true,
    doc = "`group_norm`, and each group's mean and 1 over its standard deviation.",
    examples = function() return { { samples.real(2, 4, 2), samples.real(4), samples.real(4), 2, 4, 2, 2, 1e-5 } } end,
  }
)

aten:op(
  "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, SymInt N, "
    .. "SymInt C, SymInt HxW, int group, bool[3] output_mask) -> (Tensor?, Tensor?, Tensor?)",
  function(cotangent, x, mean, rstd, weight, batch, channels, positions, groups, mask)
    return backward(by_group(x, batch, channels, positions, groups), cotangent, x, mean, rstd, weight, mask)
  end,
  {
    fuse = true,
    doc = "The gradients of `native_group_norm` for the input, the weight and the bias, where `output_mask` asks.",
    examples = function()
      local x, mean, rstd = samples.real(2, 4, 2), samples.real(2, 2), samples.positive(2, 2)
      return { { samples.real(2, 4, 2), x, mean, rstd, samples.real(4), 2, 4, 2, 2, { true, true, true } } }
    end,
  }
)

aten:op("_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor", function(direction, length, dim)
  local wide = floats.widen(direction):unsqueeze(-1)
  local own = dim == -1 and wide.ndim or support.wrap_dim(dim, direction.ndim) -- -1 stands for no dim at all
  local others = support.concat(support.range(0, own), support.range(own + 1, wide.ndim))
  return (wide * (floats.widen(length) / wide:linalg_vector_norm(2, others, true):squeeze(-1)):unsqueeze(-1))
    :squeeze(-1)
    :to(direction.dtype)
end, {
  doc = "`v`, with each slice along `dim` scaled to the length in `g`.",
  examples = function() return { { samples.real(2, 3), samples.positive(2, 1), 0 } } end,
  inplace = false,
})
