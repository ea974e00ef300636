-- Losses for regression, for chances and for rankings.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local losses = require("ops.lib.losses")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

local function signs(...) return samples.real(...):sign() end
local function chances(...) return samples.between(0.1, 0.9, ...) end

--- Defines a loss from `value`, which gives each element's. Its first `tensor_count` arguments are promoted, and it
--- gets all the arguments but the reduction.
local function elementwise_loss(schema, tensor_count, options)
  local position = select(2, schema:match("^(.*)int reduction"):gsub(",", "")) + 1
  options.fuse = true
  losses.define(aten, schema, function(...)
    local arguments = table.pack(...)
    local promoted, reduction = { floats.promote(table.unpack(arguments, 1, tensor_count)) }, arguments[position]
    floats.check(promoted[1])
    table.move(promoted, 2, #promoted, 1, arguments)
    table.move(arguments, position + 1, arguments.n, position)
    return losses.reduce(options.value(table.unpack(arguments, 1, arguments.n - 1)), reduction, promoted[1])
  end, options)
end

local function of(make_input, make_target)
  return function() return { { make_input(2, 3), make_target(2, 3) } } end
end

local function huber(difference, delta)
  local size = difference:abs()
  return aten.where(size:lt(delta), difference * difference * 0.5, (size - 0.5 * delta) * delta)
end

elementwise_loss("huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.) -> Tensor", 2, {
  value = function(x, target, delta)
    check(delta > 0, "delta must be positive, not %s", delta)
    return huber(x - target, delta)
  end,
  doc = "Half the squared error up to an error of `delta`, and from there a straight line.",
  examples = of(samples.real, samples.positive),
})

elementwise_loss("smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.) -> Tensor", 2, {
  value = function(x, target, beta)
    check(beta >= 0, "beta cannot be negative, but is %s", beta)
    return beta == 0 and (x - target):abs() or huber(x - target, beta) / beta
  end,
  doc = "`huber_loss` over `beta`, which is `l1_loss` where `beta` is 0.",
  examples = of(samples.real, samples.positive),
})

--- A logarithm that stops at -100, with a slope of 0 from there.
local function bounded_log(logarithm, x, at_zero)
  local is_void = x:eq(at_zero)
  return aten.where(is_void, -100, logarithm(aten.where(is_void, 1, x)):clamp_min(-100))
end

elementwise_loss(
  "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1) -> Tensor",
  2,
  {
    value = function(x, target, weight)
      floats.shaped("target", target, x.shape)
      local values = (target - 1) * bounded_log(aten.log1p, -x, -1) - target * bounded_log(aten.log, x, 0)
      return weight and values * weight:to(x.dtype):expand(x.shape) or values
    end,
    doc = "The cross entropy between two chances. A logarithm below -100 counts as -100.",
    examples = of(chances, chances),
  }
)

elementwise_loss("kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False) -> Tensor", 2, {
  value = function(x, target, is_logarithm)
    if is_logarithm then return aten.where(target:eq(-math.huge), 0, target - x) * target:exp() end
    return target:xlogy(target) - target * aten.where(target:eq(0) & x:isinf(), 0, x)
  end,
  doc = "The terms of the divergence from the log-probabilities in `self` to the probabilities in `target`. "
    .. 'The reduction "batchmean" gives the mean divergence of a batch.',
  batchmean = true,
  examples = of(samples.real, chances),
})

elementwise_loss("soft_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", 2, {
  value = function(x, target) return -(x * target):log_sigmoid() end,
  doc = "The logistic loss for a `target` of 1 or -1.",
  examples = of(samples.real, signs),
})

elementwise_loss("hinge_embedding_loss(Tensor self, Tensor target, float margin=1., int reduction=1) -> Tensor", 1, {
  value = function(x, target, margin)
    return aten.where(target:ne(1), (margin - x):relu(), 0) + aten.where(target:ne(-1), x, 0)
  end,
  doc = "The distance in `self` where `target` is 1, and how far it falls short of `margin` where that is -1.",
  examples = function() return { { samples.real(2, 3), signs(2, 3):long() } } end,
})

elementwise_loss(
  "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1) -> Tensor",
  3,
  {
    value = function(first, second, target, margin) return (margin - target * (first - second)):relu() end,
    doc = "How far `input1` falls short of leading by `margin` where `target` is 1, or of trailing where it is -1.",
    examples = function() return { { samples.real(4), samples.positive(4) ^ 2 - 2, signs(4) } } end,
  }
)

elementwise_loss(
  "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1) -> Tensor",
  2,
  {
    value = function(first, second, target, margin)
      local fits = target.ndim <= 1 and first.ndim == target.ndim + 1 and second.ndim == first.ndim
      check(fits, "the inputs must have a vector for each target, but are %s for %s", first.shape, target.shape)
      local cosine = first:cosine_similarity(second, -1, 1e-6)
      return aten.where(target:eq(1), 1 - cosine, aten.where(target:eq(-1), (cosine - margin):relu(), 0))
    end,
    doc = "1 less the cosine of two vectors where `target` is 1, and its excess over `margin` where that is -1.",
    examples = function() return { { samples.real(3, 2), samples.positive(3, 2), signs(3):long() } } end,
  }
)

elementwise_loss(
  "triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1., float p=2., "
    .. "float eps=1e-06, bool swap=False, int reduction=1) -> Tensor",
  3,
  {
    value = function(anchor, positive, negative, margin, p, eps, swap)
      local far = anchor:pairwise_distance(negative, p, eps)
      if swap then far = far:minimum(positive:pairwise_distance(negative, p, eps)) end
      return (anchor:pairwise_distance(positive, p, eps) + margin - far):relu()
    end,
    doc = "How far `negative` falls short of being `margin` further from `anchor` than `positive` is.",
    examples = function() return { { samples.real(3, 2), samples.positive(3, 2), samples.real(3, 2) ^ 2 } } end,
  }
)
