-- Normalisation of each channel by the statistics of a batch, or by running averages of them.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local SHORTEST_ROW = 32

local function channels_of(x)
  check(x.ndim >= 2, "the input must be [batch, channels, ...], not %s", x.shape)
  return x:size(1)
end

local function per_channel_shape(x)
  return support.map(x.shape, function(size, i) return i == 2 and size or 1 end)
end

--- One value for each channel of `x`, shaped to broadcast with it.
local function per_channel(name, values, x) return floats.shaped(name, values, { channels_of(x) }, per_channel_shape(x)) end

local function example(...) return table.pack(samples.real(3, 2, 2), samples.real(2), samples.real(2), ...) end

local function normalized(x, weight, bias, mean, rstd)
  local scale = floats.affine(rstd, per_channel("weight", weight, x))
  return floats.affine(floats.widen(x) - floats.widen(mean), scale, per_channel("bias", bias, x)):to(x.dtype)
end

prims:op(
  "normalize_channels(Tensor input, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, float eps) -> Tensor",
  function(x, weight, bias, mean, variance, eps)
    local rstd = (floats.widen(per_channel("running_var", variance, x)) + eps):rsqrt()
    return normalized(x, weight, bias, per_channel("running_mean", mean, x), rstd)
  end,
  { fuse = true, examples = function() return { example(samples.real(2), samples.positive(2), 1e-5) } end }
)

local function batch_dims(x) return support.concat(0, support.range(2, x.ndim)) end

--- The gradients of the bias and the weight. Each image's planes are summed first if they are rows.
local function channel_sums(change, x, mean, rstd)
  local positions = support.range(2, x.ndim)
  if floats.count(x, positions) < SHORTEST_ROW or not floats.are_fusable_rows(x, positions) then
    return floats.cotangent_sums(change, x, mean, rstd, batch_dims(x))
  end
  local of_bias, of_weight = floats.cotangent_sums(change, x, mean, rstd, positions)
  return of_bias:sum(0, true), of_weight:sum(0, true)
end

prims:op(
  "normalize_batch_backward(Tensor input, Tensor? weight, Tensor mean, Tensor rstd, Tensor cotangent, "
    .. "Tensor of_mean, Tensor of_rstd) -> (Tensor, Tensor, Tensor)",
  function(x, weight, mean, rstd, cotangent, of_mean, of_rstd)
    local dims, change = batch_dims(x), floats.widen(cotangent)
    mean, rstd = per_channel("mean", mean, x), per_channel("rstd", rstd, x)
    local count, scale = floats.count(x, dims), floats.affine(rstd, per_channel("weight", weight, x))
    local of_bias, of_weight = channel_sums(change, floats.widen(x), mean, rstd)
    local stretch = (per_channel("of_rstd", of_rstd, x) * rstd * rstd + of_weight * scale) / count
    local shift = (per_channel("of_mean", of_mean, x) - of_bias * scale) / count
    return (change * scale - (floats.widen(x) - mean) * rstd * stretch + shift):to(x.dtype),
      of_weight:flatten(),
      of_bias:flatten()
  end,
  {
    fuse = true,
    examples = function()
      local x, values = samples.real(3, 2, 2), samples.real(2)
      return { { x, values, values:sin(), samples.positive(2), x:cos(), values:cos(), -values } }
    end,
  }
)

-- Gives the result, the mean, 1 over the padded standard deviation, and a variance that takes no gradient. Its one rule
-- is far quicker than those of its steps.
prims:op(
  "normalize_batch(Tensor input, Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor, Tensor, Tensor)",
  function(x, weight, bias, eps)
    -- An empty batch has no statistics, and NaN in their place would reach the gradient of the weight.
    local std, mean =
      floats.widen(x:numel() > 0 and x or x:new_zeros(per_channel_shape(x))):std_mean(batch_dims(x), false, true)
    local rstd = std:hypot(math.sqrt(eps)):reciprocal() -- the variance may overflow
    return normalized(x, weight, bias, mean, rstd), mean:flatten(), rstd:flatten(), std:detach():square():flatten()
  end,
  {
    vjp = function(cotangents, results, x, weight)
      return prims.normalize_batch_backward(x, weight, results[2], results[3], table.unpack(cotangents, 1, 3))
    end,
    fuse = true,
    examples = function() return { example(1e-5) } end,
    check_grad = false,
  }
)

local function blend_into(running, value, momentum)
  if running then running:copy_(floats.widen(running):lerp(value:detach(), momentum)) end
end

local function batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)
  local channels, dtype = channels_of(x), (weight or bias or running_mean or x).dtype
  if not training then
    check(running_mean and running_var, "without training, give running_mean and running_var")
    local result = prims.normalize_channels(x, weight, bias, running_mean, running_var, eps)
    return result, x:new_empty({ 0 }, { dtype = dtype }), x:new_empty({ 0 }, { dtype = dtype })
  end
  check(not running_mean == not running_var, "give both running_mean and running_var, or neither")
  floats.shaped("running_mean", running_mean, { channels })
  floats.shaped("running_var", running_var, { channels })
  check(eps >= 0, "eps cannot be negative, but is %s", eps)
  local result, mean, rstd, variance = prims.normalize_batch(x, weight, bias, eps)
  local count = floats.count(x, batch_dims(x))
  if running_mean and count > 0 then
    check(count > 1, "training needs more than one value for each channel, but the shape is %s", x.shape)
    blend_into(running_mean, mean, momentum)
    blend_into(running_var, variance * (count / (count - 1)), momentum)
  end
  return result, mean:to(dtype), rstd:to(dtype)
end

local INPUTS = "(Tensor input, Tensor? weight, Tensor? bias, "
local SETTINGS, RESULTS = "float momentum, float eps", ") -> (Tensor, Tensor, Tensor)"

local function with_running(...) return example(samples.real(2), samples.positive(2), ...) end

aten:op(
  "batch_norm"
    .. INPUTS
    .. "Tensor? running_mean, Tensor? running_var, bool training, "
    .. SETTINGS
    .. ", bool cudnn_enabled) -> Tensor",
  function(...) return (batch_norm(...)) end,
  {
    doc = "Normalises each channel by the running statistics. In training it uses the batch's, and updates those.",
    examples = function() return { with_running(false, 0.1, 1e-5, false), example(nil, nil, true, 0.1, 1e-5, false) } end,
    inplace = false,
  }
)

aten:op(
  "_native_batch_norm_legit"
    .. INPUTS
    .. "Tensor(a!) running_mean, Tensor(b!) running_var, bool training, "
    .. SETTINGS
    .. RESULTS,
  batch_norm,
  {
    doc = "`batch_norm`, and in training the batch's mean and 1 over its standard deviation.",
    examples = function() return { with_running(true, 0.1, 1e-5), with_running(false, 0.1, 1e-5) } end,
    check_grad = false, -- the running statistics follow the input, but take no gradient from it
  }
)
aten:op(
  "_native_batch_norm_legit.no_stats" .. INPUTS .. "bool training, " .. SETTINGS .. RESULTS,
  function(x, weight, bias, ...) return batch_norm(x, weight, bias, nil, nil, ...) end,
  { examples = function() return { example(true, 0.1, 1e-5) } end }
)

aten:op(
  "_native_batch_norm_legit_no_training" .. INPUTS .. "Tensor running_mean, Tensor running_var, " .. SETTINGS .. RESULTS,
  function(x, weight, bias, mean, variance, ...) return batch_norm(x, weight, bias, mean, variance, false, ...) end,
  {
    doc = "`batch_norm` by the running statistics, and two empty tensors.",
    examples = function() return { with_running(0.1, 1e-5) } end,
  }
)

aten:op(
  "native_batch_norm" .. INPUTS .. "Tensor? running_mean, Tensor? running_var, bool training, " .. SETTINGS .. RESULTS,
  batch_norm,
  {
    doc = "`_native_batch_norm_legit`, where the running statistics are optional.",
    examples = function() return { with_running(false, 0.1, 1e-5), example(nil, nil, true, 0.1, 1e-5) } end,
  }
)

aten:op(
  "native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, Tensor? running_var, "
    .. "Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[3] output_mask) -> (Tensor?, Tensor?, Tensor?)",
  function(cotangent, x, weight, running_mean, running_var, saved_mean, saved_rstd, training, eps, mask)
    check(#mask == 3, "output_mask needs 3 flags, not %d", #mask)
    local function statistic(name, values) return floats.widen(per_channel(name, check(values, "give %s", name), x)) end
    local mean = training and statistic("save_mean", saved_mean) or statistic("running_mean", running_mean)
    local rstd = training and statistic("save_invstd", saved_rstd)
      or (statistic("running_var", running_var) + eps):rsqrt()
    local dims, change = batch_dims(x), floats.widen(floats.shaped("grad_out", cotangent, x.shape))
    local standard = (floats.widen(x) - mean) * rstd
    local of_bias, of_weight = channel_sums(change, floats.widen(x), mean, rstd)
    if training then change = change - (standard * of_weight + of_bias) / floats.count(x, dims) end
    local function for_parameter(gradient) return gradient:to((weight or x).dtype):flatten() end
    return mask[1] and (change * floats.affine(rstd, per_channel("weight", weight, x))):to(x.dtype) or nil,
      mask[2] and for_parameter(of_weight) or nil,
      mask[3] and for_parameter(of_bias) or nil
  end,
  {
    fuse = true,
    doc = "The gradients of `native_batch_norm` for the input, the weight and the bias, where `output_mask` asks.",
    examples = function()
      return support.map({ true, false }, function(training)
        local x, mean, spread = samples.real(3, 2, 2), samples.real(2), samples.positive(2)
        return { x:cos(), x, samples.real(2), mean, spread, -mean, spread * 2, training, 1e-5, { true, true, true } }
      end)
    end,
  }
)
