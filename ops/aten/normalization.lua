-- Normalisation of each sample by its own statistics: over its last dims, or over groups of its channels.
local bundled = require("tenon.bundled")
local floats = require("ops.floats")
local normalizing = require("ops.normalizing")
local samples = require("ops.samples")
local support = require("ops.support")

local aten = bundled.aten
local affine, check, parameter = normalizing.affine, support.check, normalizing.parameter

local function last_dims(x, shape)
  local first = x.ndim - #shape
  check(#shape > 0, "normalized_shape needs at least one dim")
  local fits = first >= 0 and support.same_sizes(support.sub(x.shape, first + 1), shape)
  check(fits, "the input's shape must end in normalized_shape, %s, but is %s", shape, x.shape)
  return support.range(first, x.ndim)
end

local function layer_norm(x, shape, weight, bias, eps)
  local standard, mean, rstd = normalizing.standardize(x, last_dims(x, shape), eps)
  return affine(standard, parameter("weight", weight, shape), parameter("bias", bias, shape)):to(x.dtype), mean, rstd
end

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
  function(x, shape, weight, bias, eps)
    local result, mean, rstd = layer_norm(x, shape, weight, bias, eps)
    local dtype = (weight or bias or x).dtype
    return result, mean:to(dtype), rstd:to(dtype)
  end,
  { fuse = true, doc = "`layer_norm`, the mean, and 1 over the standard deviation.", examples = layer_examples }
)

--- The gradients that `mask` asks for. `sum_for_parameter` sums over what the weight and the bias are repeated along.
local function gradients(mask, cotangent, x, mean, rstd, weight, dims, sum_for_parameter)
  check(#mask == 3, "output_mask needs 3 flags, not %d", #mask)
  cotangent, rstd = floats.widen(cotangent), floats.widen(rstd)
  local standard, dtype = (floats.widen(x) - floats.widen(mean)) * rstd, (weight or mean).dtype
  return mask[1] and normalizing.standardize_backward(affine(cotangent, weight), standard, rstd, dims):to(x.dtype) or nil,
    mask[2] and sum_for_parameter(cotangent * standard):to(dtype) or nil,
    mask[3] and sum_for_parameter(cotangent):to(dtype) or nil
end

aten:op(
  "native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor mean, Tensor rstd, "
    .. "Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor?, Tensor?, Tensor?)",
  function(cotangent, x, shape, mean, rstd, weight, bias, mask)
    local dims = last_dims(x, shape)
    local rows = support.range(0, dims[1])
    local per_row = support.map(x.shape, function(size, i) return i <= #rows and size or 1 end)
    cotangent, weight = parameter("grad_out", cotangent, x.shape), parameter("weight", weight, shape)
    parameter("bias", bias, shape)
    return gradients(mask, cotangent, x, mean:reshape(per_row), rstd:reshape(per_row), weight, dims, function(terms)
      return #rows > 0 and terms:sum(rows) or terms
    end)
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
    local wide = x:is_complex() and x or floats.widen(x)
    eps = eps or floats.real_dtype(wide.dtype) == "float64" and 2 ^ -52 or 2 ^ -23
    local result = wide * ((wide * wide):mean(last_dims(x, shape), true) + eps):rsqrt()
    return (weight and result * parameter("weight", weight, shape) or result):to(x.dtype)
  end,
  {
    fuse = true,
    doc = "Divides the last dims by their root mean square, then applies `weight`.",
    examples = function() return { { samples.real(2, 4), { 4 }, samples.real(4) } } end,
  }
)

local WITHIN_GROUP = { 2, 3 }

--- The shape that sets a group apart: sample, group, channel in the group, and position.
local function grouped_shape(x, batch, channels, positions, groups)
  check(groups > 0 and channels % groups == 0, "%d channels cannot be split into %d groups", channels, groups)
  check(math.min(batch, channels, positions) >= 0, "N, C and HxW cannot be negative")
  local fits = x:numel() == batch * 1.0 * channels * positions
  check(fits, "N, C and HxW are %s, which does not fit the shape %s", { batch, channels, positions }, x.shape)
  return { batch, groups, channels // groups, positions }
end

local function per_channel(name, x, shape) return parameter(name, x, { shape[2] * shape[3] }, { shape[2], shape[3], 1 }) end

local function group_norm(x, shape, weight, bias, eps)
  local standard, mean, rstd = normalizing.standardize(x:reshape(shape), WITHIN_GROUP, eps)
  local result = affine(standard, per_channel("weight", weight, shape), per_channel("bias", bias, shape))
  return result:to(x.dtype):reshape(x.shape), mean, rstd
end

aten:op(
  "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
    .. "bool cudnn_enabled=True) -> Tensor",
  function(x, groups, weight, bias, eps)
    check(x.ndim >= 2, "the input must be [batch, channels, ...], not %s", x.shape)
    local shape = grouped_shape(x, x:size(0), x:size(1), support.product(support.sub(x.shape, 3)), groups)
    return (group_norm(x, shape, weight, bias, eps))
  end,
  {
    fuse = true,
    doc = "Gives each group of a sample's channels mean 0 and variance 1, then applies `weight` and `bias` by channel.",
    examples = function() return { { samples.real(2, 4, 2), 2, samples.real(4), samples.real(4) } } end,
  }
)

local GROUP_SIZES = "SymInt N, SymInt C, SymInt HxW, int group"

aten:op(
  "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, " .. GROUP_SIZES .. ", float eps) -> (Tensor, Tensor, Tensor)",
  function(x, weight, bias, batch, channels, positions, groups, eps)
    local result, mean, rstd = group_norm(x, grouped_shape(x, batch, channels, positions, groups), weight, bias, eps)
    local dtype = (weight or bias or x).dtype
    return result, mean:to(dtype):reshape(batch, groups), rstd:to(dtype):reshape(batch, groups)
  end,
  {
    fuse = true,
    doc = "`group_norm`, and each group's mean and 1 over its standard deviation.",
    examples = function() return { { samples.real(2, 4, 2), samples.real(4), samples.real(4), 2, 4, 2, 2, 1e-5 } } end,
  }
)

aten:op(
  "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, "
    .. GROUP_SIZES
    .. ", bool[3] output_mask) -> (Tensor?, Tensor?, Tensor?)",
  function(cotangent, x, mean, rstd, weight, batch, channels, positions, groups, mask)
    local shape, per_group = grouped_shape(x, batch, channels, positions, groups), { batch, groups, 1, 1 }
    cotangent, weight = parameter("grad_out", cotangent, x.shape, shape), per_channel("weight", weight, shape)
    mean, rstd = mean:reshape(per_group), rstd:reshape(per_group)
    local function sum_by_channel(terms) return terms:sum(3, true):sum(0):reshape(channels) end
    local for_input, for_weight, for_bias =
      gradients(mask, cotangent, x:reshape(shape), mean, rstd, weight, WITHIN_GROUP, sum_by_channel)
    return for_input and for_input:reshape(x.shape), for_weight, for_bias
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
