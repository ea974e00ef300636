-- Loss functions. A `reduction` of 0 gives each loss, 1 their mean and 2 their sum.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local loss_ops = require("ops.lib.losses")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local NONE, MEAN, SUM = loss_ops.NONE, loss_ops.MEAN, loss_ops.SUM
local check_reduction, reduce = loss_ops.check_reduction, loss_ops.reduce

local function pairs_of_values()
  local x, target = samples.real(2, 3), samples.real(2, 3)
  return { { x, target }, { x, target, NONE }, { x, target, SUM } }
end

loss_ops.define(aten, "mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", function(x, target, reduction)
  local dtype, guess, truth = floats.promote(x, target)
  floats.check(dtype)
  return reduce((guess - truth):square(), reduction, dtype)
end, { fuse = true, doc = "The squared error.", examples = pairs_of_values })

loss_ops.define(aten, "l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", function(x, target, reduction)
  local dtype, guess, truth = floats.promote(x, target)
  if reduction == MEAN then floats.check(floats.real_dtype(dtype)) end
  return reduce((guess - truth):abs(), reduction, floats.real_dtype(dtype))
end, { fuse = true, doc = "The absolute error.", examples = pairs_of_values })

--- `weight * loss`, where a weight of 0 cancels even an infinite loss.
local function weighted(weight, loss) return weight * aten.where(weight:eq(0) & loss:isinf(), 0, loss) end

-- `positive` and `negative` weigh the two truths. No term cancels another, in the derivatives either.
prims:op(
  "binary_cross_entropy(Tensor logits, Tensor positive, Tensor negative) -> Tensor",
  function(logits, positive, negative)
    local slope = aten.where(logits:gt(0), negative, -positive)
    return (positive + negative) * logits:abs():neg():exp():log1p() + slope * aten.where(slope:eq(0), 0, logits)
  end,
  {
    vjp = function(cotangent, _, logits, positive, negative)
      return function() return cotangent * (negative * logits:sigmoid() - positive * logits:neg():sigmoid()) end, function()
        return -cotangent * logits:log_sigmoid()
      end, function() return -cotangent * logits:neg():log_sigmoid() end
    end,
    examples = function() return { { samples.real(2, 3), samples.positive(2, 3), samples.positive(2, 3) } } end,
    inplace = false,
  }
)

loss_ops.define(
  aten,
  "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? pos_weight=None, "
    .. "int reduction=1) -> Tensor",
  function(x, target, weight, positive_weight, reduction)
    floats.check(x.dtype)
    floats.check(floats.shaped("target", target, x.shape).dtype)
    local _, logits, positive = floats.promote(x, target)
    local negative = 1 - positive
    local function scaled(chances, factor) return chances * factor:to(chances.dtype):expand(x.shape) end
    if positive_weight then positive = scaled(positive, positive_weight) end
    if weight then
      positive, negative = scaled(positive, weight), scaled(negative, weight)
    end
    local dtype = core.is_weak(target) and x.dtype or target.dtype
    return reduce(prims.binary_cross_entropy(logits, positive, negative), reduction, dtype)
  end,
  {
    fuse = true,
    doc = "The cross entropy between `sigmoid(self)` and the chances in `target`.",
    examples = function()
      return { { samples.real(2, 3), samples.between(0, 1, 2, 3), samples.positive(3), samples.positive(3) } }
    end,
  }
)

--- The dim of the classes, and their weights shaped to broadcast with the scores.
local function classes_of(scores, weight)
  check(scores.ndim > 0, "the input must be [classes] or [batch, classes, ...], not 0-d")
  local dim = math.min(scores.ndim - 1, 1)
  local shape = support.map(scores.shape, function(size, i) return i == dim + 1 and size or 1 end)
  return dim, weight and floats.widen(floats.shaped("weight", weight, { scores:size(dim) }, shape))
end

--- The classes in `target` as indices along `dim` of the scores, with 0 for the ignored ones, and where those are.
local function classes_in(target, scores, dim, ignore_index)
  local shape = support.concat(support.sub(scores.shape, 1, dim), support.sub(scores.shape, dim + 2))
  check(support.kind(target) == "integer", "a target of classes must have an integer dtype, not %s", target.dtype)
  if dim == 0 and target:numel() == 1 then target = target:reshape(shape) end
  local is_ignored = floats.shaped("target", target, shape):eq(ignore_index)
  return prims.within(aten.where(is_ignored, 0, target), 0, scores:size(dim) - 1, "a class"):unsqueeze(dim), is_ignored
end

--- Each sample's loss for its class in `target`, where it is ignored, and what the counted samples weigh together.
local function class_losses(log_chances, target, weight, ignore_index)
  local dim, weights = classes_of(log_chances, weight)
  local classes, is_ignored = classes_in(target, log_chances, dim, ignore_index)
  local function pick(values) return aten.where(is_ignored, 0, floats.widen(values:gather(dim, classes)):squeeze(dim)) end
  local losses = 0 - pick(log_chances)
  if not weights then return losses, is_ignored, is_ignored:logical_not():sum() end
  weights = pick(weights:expand(log_chances.shape))
  return weighted(weights, losses), is_ignored, weights:sum()
end

local CLASS_ARGUMENTS = "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100"

local function class_examples()
  return {
    { samples.real(4, 3), samples.integers(3, 4) },
    { samples.real(2, 3, 2), core.tensor({ { 0, 1 }, { 2, 0 } }), samples.positive(3), MEAN, 1 },
  }
end

loss_ops.define(
  aten,
  "nll_loss(" .. CLASS_ARGUMENTS .. ") -> Tensor",
  function(log_chances, target, weight, reduction, ignore_index)
    local losses, _, total_weight = class_losses(log_chances, target, weight, ignore_index)
    return reduce(losses, reduction, log_chances.dtype, total_weight)
  end,
  {
    doc = "The negated log-probability of each sample's class. The mean is weighted, and leaves out `ignore_index`.",
    examples = class_examples,
  }
)

local NLL_ARGUMENTS = "Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index"

aten:op(
  "nll_loss_forward(" .. NLL_ARGUMENTS .. ") -> (Tensor output, Tensor total_weight)",
  function(log_chances, target, weight, reduction, ignore_index)
    local losses, _, total_weight = class_losses(log_chances, target, weight, ignore_index)
    local is_summed, dtype = reduction ~= NONE or log_chances.ndim == 1, log_chances.dtype
    return reduce(losses, reduction, dtype, total_weight),
      is_summed and total_weight:to(dtype) or log_chances:new_zeros({})
  end,
  {
    doc = "`nll_loss`, and what the counted samples weigh together, or 0 for a batch that is not reduced.",
    examples = function() return { { samples.real(4, 3), samples.integers(3, 4), samples.positive(3), MEAN, 1 } } end,
    out = "output",
  }
)

aten:op(
  "nll_loss_backward(Tensor grad_output, " .. NLL_ARGUMENTS .. ", Tensor total_weight) -> Tensor",
  function(cotangent, x, target, weight, reduction, ignore_index, total_weight)
    check_reduction(reduction)
    local dim, weights = classes_of(x, weight)
    local classes, is_ignored = classes_in(target, x, dim, ignore_index)
    local change =
      floats.widen(cotangent):to(support.working_dtype(x.dtype)):reshape(reduction == NONE and classes.shape or {})
    if reduction == MEAN then change = change / total_weight:to(change.dtype):reshape({}) end
    if weights then change = change * weights:expand(x.shape):gather(dim, classes) end
    return x:zeros_like():scatter(dim, classes, aten.where(is_ignored:unsqueeze(dim), 0, -change):to(x.dtype))
  end,
  {
    doc = "The gradient of `nll_loss`.",
    examples = function()
      local x, target, total_weight = samples.real(4, 3), samples.integers(3, 4), samples.positive()
      return {
        { samples.real(), x, target, samples.positive(3), MEAN, 1, total_weight },
        { samples.real(4), x, target, core.none, NONE, -100, total_weight },
      }
    end,
    inplace = false,
    out = "grad_input",
  }
)

aten:op(
  "cross_entropy_loss(" .. CLASS_ARGUMENTS .. ", float label_smoothing=0.) -> Tensor",
  function(x, target, weight, reduction, ignore_index, smoothing)
    check(smoothing >= 0 and smoothing <= 1, "label_smoothing must be from 0 to 1, not %s", smoothing)
    local dim, weights = classes_of(x, weight)
    local log_chances, even_share = aten._log_softmax(x, dim, true), smoothing / math.max(x:size(dim), 1)
    if target:is_floating_point() then
      check(ignore_index < 0, "ignore_index needs a target of classes, not of probabilities")
      local chances = floats.widen(floats.shaped("a target of probabilities", target, x.shape))
      chances = chances * (1 - smoothing) + even_share
      local losses = weighted(weights and chances * weights or chances, log_chances):sum(dim):neg()
      return reduce(losses, reduction, core.result_type(x, target))
    end
    local losses, is_ignored, total_weight = class_losses(log_chances, target, weight, ignore_index)
    if smoothing > 0 then
      local total = (weights and weighted(weights, log_chances) or log_chances):sum(dim)
      losses = losses * (1 - smoothing) - aten.where(is_ignored, 0, total) * even_share
    end
    return reduce(losses, reduction, x.dtype, total_weight)
  end,
  {
    fuse = true,
    doc = "The cross entropy between `softmax(self)` and a target of classes or of probabilities.",
    examples = function()
      local smoothed = { samples.real(4, 3), samples.integers(3, 4), samples.positive(3), MEAN, 0, 0.25 }
      return support.concat(class_examples(), { smoothed, { samples.real(2, 3), samples.between(0, 1, 2, 3) } })
    end,
    inplace = false,
  }
)

aten:op(
  'cross_entropy(Tensor input, Tensor target, Tensor? weight=None, *, SymInt ignore_index=-100, str reduction="mean", '
    .. "float label_smoothing=0.) -> Tensor",
  function(x, target, weight, ignore_index, reduction, smoothing)
    return x:cross_entropy_loss(target, weight, loss_ops.reduction_named(reduction), ignore_index, smoothing)
  end,
  {
    doc = '`cross_entropy_loss`, where `reduction` is "none", "mean" or "sum".',
    examples = function() return { { samples.real(4, 3), samples.integers(3, 4), { reduction = "sum" } } } end,
    inplace = false,
  }
)

--- For each sample, a margin for every pair of a listed class and a class that is not listed. Gives their mean over the
--- classes, and where the listed ones are.
local function multilabel_margins(x, target)
  local count = x:size(-1)
  target = prims.within(target, -1, count - 1, "a class")
  local is_listed = target:lt(0):cumsum(-1):eq(0)
  local classes = aten.where(is_listed, target, 0)
  local is_target = classes:zeros_like():scatter_add(-1, classes, is_listed:to(classes.dtype)):gt(0)
  local margins = 1 - x:gather(-1, classes):unsqueeze(-1) + x:unsqueeze(-2)
  local counts = is_listed:unsqueeze(-1) & ~is_target:unsqueeze(-2)
  return aten.where(counts, margins:relu(), 0):sum({ -2, -1 }) / count, is_target
end

local function multilabel_margin_loss(x, target, reduction)
  local has_classes = x.ndim == 0 or x.ndim <= 2 and x:size(-1) > 0
  check(has_classes, "the input must be [classes] or [batch, classes], with some classes, not %s", x.shape)
  check(support.kind(target) == "integer", "a target of classes must have an integer dtype, not %s", target.dtype)
  local shape = x.ndim > 0 and x.shape or { 1 }
  local labels = x.ndim <= 1 and target.ndim == 0 and target:unsqueeze(0) or target
  local losses, is_target =
    multilabel_margins(floats.widen(x):reshape(shape), floats.shaped("target", labels, shape):long())
  return reduce(losses, reduction, x.dtype), is_target:to(x.dtype):reshape(target.shape)
end

local function multilabel_examples()
  return { { samples.real(2, 4), core.tensor({ { 2, 0, -1, 1 }, { 3, -1, 0, 0 } }), MEAN } }
end

aten:op(
  "multilabel_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
  function(...) return (multilabel_margin_loss(...)) end,
  {
    doc = "The hinge loss between the classes that a row of `target` lists, up to its first -1, and all the others.",
    examples = multilabel_examples,
    inplace = false,
  }
)

aten:op(
  "multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction) -> (Tensor output, Tensor is_target)",
  multilabel_margin_loss,
  { doc = "`multilabel_margin_loss`, and 1 where a class is listed.", examples = multilabel_examples, out = "output" }
)
