-- The relatives of `dropout`: of whole channels, and those that keep a SELU network's mean and variance.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, check = bundled.aten, support.check

local SELU_SATURATION = -1.7580993408473766 -- its limit for large negative inputs

--- Which elements to keep: a draw for each, or one for each channel of each sample.
---@param x tenon.Tensor
---@param p number
---@param is_by_channel boolean
---@return tenon.Tensor
local function kept(x, p, is_by_channel)
  check(not is_by_channel or x.ndim >= 2, "the input must be [batch, channels, ...], not %s", x.shape)
  local shape = support.map(x.shape, function(size, dim) return is_by_channel and dim > 2 and 1 or size end)
  return aten.rand(shape, { device = x.device }):ge(p)
end

local function zeroed(x, mask, p) return x * mask * (p < 1 and 1 / (1 - p) or 0) end

local function saturated(x, mask, p)
  local scale = p < 1 and ((SELU_SATURATION ^ 2 * p + 1) * (1 - p)) ^ -0.5 or 0
  return (aten.where(mask, x, SELU_SATURATION) - SELU_SATURATION * p) * scale
end

for _, row in ipairs({
  { "feature_dropout", zeroed, true, "`dropout` of whole channels." },
  { "alpha_dropout", saturated, false, "A `dropout` that keeps the mean and variance that `selu` gives." },
  { "feature_alpha_dropout", saturated, true, "`alpha_dropout` of whole channels." },
}) do
  local name, drop, is_by_channel, doc = row[1], row[2], row[3], row[4]
  aten:op(name .. "(Tensor input, float p, bool train) -> Tensor", function(x, p, train)
    check(p >= 0 and p <= 1, "p must be from 0 to 1, not %s", p)
    if not train or p == 0 then return x end
    return drop(floats.widen(x), kept(x, p, is_by_channel), p):to(x.dtype)
  end, { doc = doc, examples = samples.call(samples.real, { 2, 3, 2 }, 0.25, true), nondeterministic = true })
end

for count = 1, 3 do
  aten:op(
    ("dropout%dd(Tensor input, float p=0.5, bool training=True) -> Tensor"):format(count),
    function(x, p, training)
      -- As in PyTorch, dropout2d takes three dims for a batch of sequences.
      local is_batched = x.ndim == count + 2 or count == 2 and x.ndim == 3
      check(
        is_batched or x.ndim == count + 1,
        "the input must have %d or %d dims, not %s",
        count + 1,
        count + 2,
        x.shape
      )
      return is_batched and x:feature_dropout(p, training) or x:unsqueeze(0):feature_dropout(p, training):squeeze(0)
    end,
    {
      doc = ("`dropout` of whole channels, each of which has %s."):format(
        ({ "one dim", "two dims", "three dims" })[count]
      ),
      examples = samples.call(samples.real, support.sub({ 2, 3, 2, 1, 2 }, 1, count + 2), 0.25),
      nondeterministic = true,
      inplace = false,
    }
  )
end

aten:op("native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)", function(x, p, train)
  check(p >= 0 and p <= 1, "p must be from 0 to 1, not %s", p)
  if train == false then return x, x:ones_like({ dtype = "bool" }) end
  local mask = kept(x, p, false)
  return zeroed(floats.widen(x), mask, p):to(x.dtype), mask
end, {
  doc = "`dropout`, and the mask of the elements that it kept.",
  examples = samples.call(samples.real, { 2, 3 }, 0.25, true),
  nondeterministic = true,
})
