-- Connectionist temporal classification: the chance of a sequence of labels, summed over all its alignments in time.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local losses = require("ops.lib.losses")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local IMPOSSIBLE = -math.huge

local function log_sum(a, b, c)
  if b > a or b ~= b then
    a, b = b, a
  end
  if c > a or c ~= c then
    a, c = c, a
  end
  if a == IMPOSSIBLE then return a end
  return a + math.log(1 + math.exp(b - a) + math.exp(c - a))
end

--- A sample's number of steps, and its number of states: its labels, with a blank around each.
local function sizes_of(sample, log_probs, labels, spans)
  local start, length, steps = spans:get(sample, 0), spans:get(sample, 1), spans:get(sample, 2)
  tn.check(steps >= 0 and steps <= #log_probs, "an input length must be from 0 to %d, not %d", #log_probs, steps)
  tn.check(length >= 0 and length <= #labels - start, "the targets do not hold a length of %d", length)
  return steps, 2 * length + 1
end

--- Lists the class of each state, from index 2 on, and the log-probabilities of an alignment that is sure to be in the
--- state `first`. The two states at each end cannot be reached.
local function begin(classes, chances, first, labels, start, blank, class_count)
  for state = 0, #classes - 1 do
    local class = blank
    if state % 2 == 1 and state > 1 and state < #classes - 2 then class = labels:get(start + state // 2 - 1) end
    tn.check(class >= 0 and class < class_count, "the label %d is not one of the %d classes", class, class_count)
    classes:set(state, class)
    chances:set(state, state == first and 0.0 or IMPOSSIBLE)
  end
end

--- An alignment stays, comes from the neighbour on `side`, or skips the blank between two different labels.
local function arriving(classes, chances, state, side)
  local may_skip = classes:get(state) ~= classes:get(state + 2 * side)
  return log_sum(
    chances:get(state),
    chances:get(state + side),
    may_skip and chances:get(state + 2 * side) or IMPOSSIBLE
  )
end

local align = tn.kernel(function(log_probs, labels, spans, blank, results, history)
  for sample in tn.parallel(#results) do
    local steps, count = sizes_of(sample, log_probs, labels, spans)
    local classes, chances = tn.scratch("int64", count + 4), tn.scratch("float64", count + 4)
    begin(classes, chances, 2, labels, spans:get(sample, 0), blank, log_probs:size(2))
    for step = 0, steps - 1 do
      for state = count + 1, 2, -1 do
        local chance = arriving(classes, chances, state, -1) + log_probs:get(step, sample, classes:get(state))
        chances:set(state, chance)
        if history then history:set(sample, step, state - 2, chance) end
      end
    end
    results:set(sample, 0 - log_sum(chances:get(count + 1), chances:get(count), IMPOSSIBLE))
  end
end)

-- Going back in time gives the chance of each class at each step, among the alignments that fit the labels.
local find_shares = tn.kernel(function(log_probs, labels, spans, blank, results, history, shares)
  for sample in tn.parallel(#results) do
    local steps, count = sizes_of(sample, log_probs, labels, spans)
    local classes, chances = tn.scratch("int64", count + 4), tn.scratch("float64", count + 4)
    begin(classes, chances, count + 1, labels, spans:get(sample, 0), blank, log_probs:size(2))
    for step = steps - 1, 0, -1 do
      for state = 2, count + 1 do
        local class, rest = classes:get(state), arriving(classes, chances, state, 1)
        local share = math.exp(history:get(sample, step, state - 2) + rest + results:get(sample))
        shares:set(step, sample, class, shares:get(step, sample, class) + share)
        chances:set(state, rest + log_probs:get(step, sample, class))
      end
    end
  end
end)

local function as_lengths(lengths, name, log_probs)
  if not core.is_tensor(lengths) then lengths = core.tensor(lengths, "int64") end
  check(support.kind(lengths) == "integer", "%s must be integers, not %s", name, lengths.dtype)
  check(lengths:numel() == log_probs:size(1), "%s must hold one for each of %d samples", name, log_probs:size(1))
  return lengths:flatten():long():to(log_probs.device)
end

--- The labels as a vector, and for each sample where its labels start, how many they are, and its number of steps.
local function labels_and_spans(log_probs, targets, input_lengths, target_lengths, blank)
  floats.check(log_probs.dtype)
  check(log_probs.ndim == 3, "log_probs must be [time, batch, classes], not %s", log_probs.shape)
  check(blank >= 0 and blank < log_probs:size(2), "the blank %d is not one of %d classes", blank, log_probs:size(2))
  check(support.kind(targets) == "integer", "the targets must be integers, not %s", targets.dtype)
  local count, lengths = log_probs:size(1), as_lengths(target_lengths, "target_lengths", log_probs)
  local starts = lengths:cumsum(0) - lengths
  if targets.ndim ~= 1 then
    check(
      targets.ndim == 2 and #targets == count,
      "the targets must be a vector or %d rows, not %s",
      count,
      targets.shape
    )
    lengths = prims.within(lengths, 0, targets:size(1), "a target length")
    starts = aten.arange(count, { device = log_probs.device }) * targets:size(1)
  end
  return targets:flatten():long(),
    aten.stack({ starts, lengths, as_lengths(input_lengths, "input_lengths", log_probs) }, 1)
end

local function ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)
  local is_single = log_probs.ndim == 2
  if is_single then log_probs = log_probs:unsqueeze(1) end
  local labels, spans = labels_and_spans(log_probs, targets, input_lengths, target_lengths, blank)
  local values = log_probs:new_empty({ #spans }, { dtype = support.working_dtype(log_probs.dtype) })
  align(log_probs, labels, spans, blank, values)
  if zero_infinity then values = aten.where(values:eq(math.huge), 0, values) end
  if reduction == losses.MEAN then values = values / spans:select(1, 1):clamp_min(1) end
  return losses.reduce(is_single and values:squeeze(0) or values, reduction, log_probs.dtype)
end

local function as_list(lengths) return core.is_tensor(lengths) and lengths:flatten():totable() or lengths end

local function with_history(log_probs, targets, input_lengths, target_lengths, blank)
  local labels, spans = labels_and_spans(log_probs, targets, input_lengths, target_lengths, blank)
  local longest = 0
  for _, length in ipairs(as_list(target_lengths)) do
    longest = math.max(longest, math.min(length, targets:numel()))
  end
  local history = log_probs:new_full({ log_probs:size(1), #log_probs, 2 * longest + 1 }, IMPOSSIBLE)
  local values = log_probs:new_empty({ #spans })
  align(log_probs, labels, spans, blank, values, history)
  return values, history
end

-- PyTorch's gradient has one more term than the derivative. The gradient of a `log_softmax` before it cancels that.
local function backward(
  cotangent,
  log_probs,
  targets,
  input_lengths,
  target_lengths,
  values,
  history,
  blank,
  zero_infinity
)
  local labels, spans = labels_and_spans(log_probs, targets, input_lengths, target_lengths, blank)
  floats.shaped("neg_log_likelihood", values, { #spans })
  check(history.ndim == 3, "log_alpha must be [batch, time, states], not %s", history.shape)
  local shares = log_probs:zeros_like()
  find_shares(log_probs, labels, spans, blank, values, history, shares)
  local is_read =
    aten.arange(#log_probs, { device = log_probs.device }):unsqueeze(1):lt(spans:select(1, 2)):unsqueeze(2)
  local gradient = (log_probs:exp() - shares) * floats.shaped("grad", cotangent, { #spans }):unsqueeze(1)
  gradient = aten.where(values:eq(math.huge):unsqueeze(1), zero_infinity and 0 or 0 / 0, gradient)
  return aten.where(is_read, gradient, 0)
end

for _, kind in ipairs({ "int[]", "Tensor" }) do
  local inputs = ("Tensor log_probs, Tensor targets, %s input_lengths, %s target_lengths"):format(kind, kind)
  local is_first, private = kind == "int[]", kind == "Tensor" and ".Tensor" or ""
  local function example()
    local function lengths(list) return is_first and list or core.tensor(list, "int64") end
    local targets = core.tensor({ { 1, 1 }, { 2, 1 } }, "int64")
    return { samples.real(4, 2, 3):log_softmax(2), targets, lengths({ 4, 3 }), lengths({ 2, 1 }) }
  end

  losses.define(
    aten,
    ("ctc_loss.%s(%s, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor"):format(
      is_first and "IntList" or "Tensor",
      inputs
    ),
    ctc_loss,
    {
      doc = is_first
          and "The negated log-probability of each target, over all its alignments with [time, batch, classes]."
        or nil,
      examples = function() return { example() } end,
    }
  )

  aten:op(
    ("_ctc_loss%s(%s, int blank=0, bool zero_infinity=False) -> (Tensor, Tensor)"):format(private, inputs),
    with_history,
    {
      doc = is_first and "Each sample's `ctc_loss`, and the log-probability of each state at each step." or nil,
      examples = function() return { example() } end,
      value_dependent = not is_first,
    }
  )

  aten:op(
    ("_ctc_loss_backward%s(Tensor grad, %s, Tensor neg_log_likelihood, Tensor log_alpha, "):format(private, inputs)
      .. "int blank, bool zero_infinity=False) -> Tensor",
    backward,
    {
      doc = is_first and "PyTorch's gradient of `_ctc_loss`, which is right only after a `log_softmax`." or nil,
      examples = function()
        local call = example()
        return { support.concat(samples.real(2), call, { aten._ctc_loss(table.unpack(call)) }, 0) }
      end,
      check_grad = false,
      inplace = false,
    }
  )
end
