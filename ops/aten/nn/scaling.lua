-- Scaling vectors, rows and channels by their own sizes.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local updating = require("ops.lib.updating")

local aten = bundled.aten
local check, concat = support.check, support.concat

aten:op("normalize(Tensor input, float p=2., int[1] dim=1, float eps=1e-12) -> Tensor", function(x, p, dims, eps)
  local wide = support.widen(x)
  return (wide / wide:linalg_vector_norm(p, dims, true):clamp_min(eps)):to(x.dtype)
end, {
  fuse = true,
  doc = "`input` over its `p`-norm along `dim`. A norm below `eps` counts as `eps`.",
  examples = samples.call(samples.real, { 2, 3 }),
})

--- Scales the slices along `dim` whose norm is above the limit. As in PyTorch, they end a little below it.
local function limit_norms(x, p, dim, limit)
  local wide = support.widen(x):unsqueeze(-1)
  local others = concat(support.range(0, dim), support.range(dim + 1, wide.ndim))
  local norms = wide:linalg_vector_norm(p, others, true)
  return (wide * aten.where(norms:gt(limit), limit / (norms + 1e-7), 1)):squeeze(-1):to(x.dtype)
end

aten:op("renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", function(x, p, dim, limit)
  check(type(p) == "number" and p > 0, "p must be positive, not %s", p)
  check(type(limit) == "number" and limit >= 0, "maxnorm must be a number from 0, not %s", limit)
  check(x.ndim > 1, "the tensor needs at least 2 dims, but its shape is %s", x.shape)
  return limit_norms(x, p, support.wrap_dim(dim, x.ndim), limit)
end, {
  doc = "`self`, with each slice along `dim` scaled down so that its `p`-norm is at most `maxnorm`.",
  examples = samples.call(samples.real, { 3, 2 }, 2, 0, 1.5),
})

updating(
  aten,
  "embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type) -> Tensor",
  function(in_place, weight, indices, limit, p)
    check(weight.ndim == 2, "the weight must be a matrix, not %s", weight.shape)
    indices = indices:flatten()
    local rows = limit_norms(weight:index_select(0, indices), p, 0, limit)
    return (in_place and aten.index_copy_ or aten.index_copy)(weight, 0, indices, rows)
  end,
  {
    doc = "`renorm` of only the rows at `indices`.",
    examples = function() return { { samples.real(4, 3), samples.integers(4, 3), 1.5, 2 } } end,
  }
)

aten:op(
  "instance_norm(Tensor input, Tensor? weight=None, Tensor? bias=None, Tensor? running_mean=None, "
    .. "Tensor? running_var=None, bool use_input_stats=True, float momentum=0.1, float eps=1e-05, "
    .. "bool cudnn_enabled=False) -> Tensor",
  function(x, weight, bias, running_mean, running_var, uses_own, momentum, eps)
    check(x.ndim > 2, "the input must be [batch, channels, ...], with at least 3 dims, not %s", x.shape)
    if not uses_own then return x:batch_norm(weight, bias, running_mean, running_var, false, momentum, eps, false) end
    check(not running_mean == not running_var, "give both running_mean and running_var, or neither")
    if running_mean and x:numel() > 0 then
      local variance, mean = floats.widen(x:detach()):var_mean(support.range(2, x.ndim))
      for running, values in pairs({ [running_mean] = mean, [running_var] = variance }) do
        local old = floats.widen(floats.shaped("a running statistic", running, { x:size(1) }))
        running:copy_(old:lerp(values:mean(0):to(old.dtype), momentum))
      end
    end
    return x:numel() == 0 and x or x:group_norm(x:size(1), weight, bias, eps)
  end,
  {
    doc = "Normalises each channel of each sample, by its own statistics or by the running ones.",
    examples = function() return { { samples.real(2, 2, 4), samples.real(2), samples.real(2) } } end,
    inplace = false,
  }
)

aten:op(
  "local_response_norm(Tensor input, int size, float alpha=0.0001, float beta=0.75, float k=1.) -> Tensor",
  function(x, size, alpha, beta, k)
    check(x.ndim > 2, "the input must be [batch, channels, ...], with at least 3 dims, not %s", x.shape)
    check(size > 0, "size must be positive, not %d", size)
    local wide = floats.widen(x)
    if x:numel() == 0 then return x end
    local squares = wide:square():flatten(2):constant_pad_nd({ 0, 0, size // 2, (size - 1) // 2 })
    local means = squares:avg_pool2d({ size, 1 }, { 1, 1 }):reshape(x.shape)
    return (wide / (means * alpha + k) ^ beta):to(x.dtype)
  end,
  {
    doc = "`input` over `(k + alpha * m) ^ beta`, where `m` is the mean square of `size` neighbouring channels.",
    examples = samples.call(samples.real, { 1, 4, 2 }, 2, 0.5),
  }
)
