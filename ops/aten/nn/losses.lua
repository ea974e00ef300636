-- Loss functions. A `reduction` of 0 gives each loss, 1 their mean and 2 their sum.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local NONE, MEAN, SUM = 0, 1, 2

--- The mean is over `total_weight`, which is the number of losses by default.
local function reduce(losses, reduction, dtype, total_weight)
  check(reduction >= NONE and reduction <= SUM, "reduction must be 0 (none), 1 (mean) or 2 (sum), not %d", reduction)
  if reduction == NONE then return losses:to(dtype) end
  return (reduction == MEAN and losses:sum() / (total_weight or losses:numel()) or losses:sum()):to(dtype)
end

local function pairs_of_values()
  return support.map(
    { NONE, MEAN, SUM },
    function(reduction) return { samples.real(2, 3), samples.real(2, 3), reduction } end
  )
end

aten:op("mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", function(x, target, reduction)
  local dtype, guess, truth = floats.promote(x, target)
  floats.check(dtype)
  return reduce((guess - truth):square(), reduction, dtype)
end, { fuse = true, doc = "The squared error.", examples = pairs_of_values, inplace = false })

aten:op("l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", function(x, target, reduction)
  local dtype, guess, truth = floats.promote(x, target)
  if reduction == MEAN then floats.check(floats.real_dtype(dtype)) end
  return reduce((guess - truth):abs(), reduction, floats.real_dtype(dtype))
end, { fuse = true, doc = "The absolute error.", examples = pairs_of_values, inplace = false })

aten:op(
  "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? pos_weight=None, "
    .. "int reduction=1) -> Tensor",
  function(x, target, weight, positive_weight, reduction)
    local logits, truth = floats.widen(x), floats.widen(floats.shaped("target", target, x.shape))
    local log_chance = logits:log_sigmoid()
    if positive_weight then
      log_chance = log_chance * ((floats.widen(positive_weight):expand(x.shape) - 1) * truth + 1)
    end
    local losses = (1 - truth) * logits - log_chance
    return reduce(weight and losses * weight:expand(x.shape) or losses, reduction, target.dtype)
  end,
  {
    fuse = true,
    doc = "The cross entropy between `sigmoid(self)` and the chances in `target`.",
    examples = function()
      return { { samples.real(2, 3), samples.between(0, 1, 2, 3), samples.positive(3), samples.positive(3) } }
    end,
    inplace = false,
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
  return losses * weights, is_ignored, weights:sum()
end

local CLASS_ARGUMENTS = "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100"

local function class_examples()
  return {
    { samples.real(4, 3), samples.integers(3, 4) },
    { samples.real(2, 3, 2), core.tensor({ { 0, 1 }, { 2, 0 } }), samples.positive(3), MEAN, 1 },
  }
end

aten:op("nll_loss(" .. CLASS_ARGUMENTS .. ") -> Tensor", function(log_chances, target, weight, reduction, ignore_index)
  local losses, _, total_weight = class_losses(log_chances, target, weight, ignore_index)
  return reduce(losses, reduction, log_chances.dtype, total_weight)
end, {
  doc = "The negated log-probability of each sample's class. The mean is weighted, and leaves out `ignore_index`.",
  examples = class_examples,
  inplace = false,
})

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
    local dim, weights = classes_of(x, weight)
    local classes, is_ignored = classes_in(target, x, dim, ignore_index)
    local change = floats.widen(cotangent):reshape(reduction == NONE and classes.shape or {})
    if reduction == MEAN then change = change / total_weight:reshape({}) end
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
    local function weighted_sum(terms) return (weights and terms * weights or terms):sum(dim) end
    if target:is_floating_point() then
      check(ignore_index < 0, "ignore_index needs a target of classes, not of probabilities")
      local chances = floats.widen(floats.shaped("a target of probabilities", target, x.shape))
      local losses = -weighted_sum(log_chances * (chances * (1 - smoothing) + even_share))
      return reduce(losses, reduction, core.result_type(x, target))
    end
    local losses, is_ignored, total_weight = class_losses(log_chances, target, weight, ignore_index)
    if smoothing > 0 then
      losses = losses * (1 - smoothing) - aten.where(is_ignored, 0, weighted_sum(log_chances)) * even_share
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
