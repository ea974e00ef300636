-- Limits on values. `bounds` tells the graph compiler of them, so that it can fold them into the op before.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local function from_below(_, low) return low, nil end
local function from_above(_, high) return nil, high end
local function from_both_sides(_, low, high) return low, high end

-- On a bound that is a number the gradient is 0. A bound that is a tensor takes half of it.
local function share(change, wins, ties) return aten.where(ties, change / 2, aten.where(wins, change, 0)) end

elementwise(aten, "relu(Tensor self) -> Tensor", "relu", {
  function(change, result) return aten.where(result:le(0), 0, change) end,
  bounds = function() return 0, nil end,
  doc = "`self` where it is positive, and 0 elsewhere.",
  examples = samples.unary,
})

elementwise(aten, "clamp_min(Tensor self, Scalar min) -> Tensor", "maximum", {
  function(change, _, x, low) return aten.where(x:gt(low), change, 0) end,
  bounds = from_below,
  doc = "`self`, raised to `min` where it is below.",
  examples = samples.with_scalar,
})
elementwise(aten, "clamp_min.Tensor(Tensor self, Tensor min) -> Tensor", "maximum", {
  function(change, _, x, low) return share(change, x:gt(low), x:eq(low)) end,
  function(change, _, x, low) return share(change, x:lt(low), x:eq(low)) end,
  bounds = from_below,
  examples = samples.binary,
})

elementwise(aten, "clamp_max(Tensor self, Scalar max) -> Tensor", "minimum", {
  function(change, _, x, high) return aten.where(x:lt(high), change, 0) end,
  bounds = from_above,
  doc = "`self`, lowered to `max` where it is above.",
  examples = samples.with_scalar,
})
elementwise(aten, "clamp_max.Tensor(Tensor self, Tensor max) -> Tensor", "minimum", {
  function(change, _, x, high) return share(change, x:lt(high), x:eq(high)) end,
  function(change, _, x, high) return share(change, x:gt(high), x:eq(high)) end,
  bounds = from_above,
  examples = samples.binary,
})

local between_numbers = samples.call(samples.real, { 2, 3 }, -1, 1)
local function between_tensors() return { { samples.real(2, 3), -samples.positive(3) / 2, samples.positive(2, 1) / 2 } } end

elementwise(prims, "clamp(Tensor self, Scalar min, Scalar max) -> Tensor", "clamp", {
  function(change, _, x, low, high) return aten.where(x:gt(low) & x:lt(high), change, 0) end,
  bounds = from_both_sides,
  examples = between_numbers,
})
elementwise(prims, "clamp.Tensor(Tensor self, Tensor min, Tensor max) -> Tensor", "clamp", {
  function(change, _, x, low, high)
    return share(change, x:ge(low) & x:le(high), (x:eq(low) | x:eq(high)) & low:lt(high))
  end,
  function(change, _, x, low, high) return share(change, x:lt(low) & low:le(high), x:eq(low) & low:lt(high)) end,
  function(change, _, x, low, high) return share(change, x:gt(high) | high:lt(low), x:eq(high) & low:lt(high)) end,
  bounds = from_both_sides,
  examples = between_tensors,
})

local function clamp(x, low, high)
  support.check(low ~= nil or high ~= nil, "give min, max or both")
  if high == nil then return x:clamp_min(low) end
  if low == nil then return x:clamp_max(high) end
  return prims.clamp(x, low, high)
end

aten:op("clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor", clamp, {
  doc = "`self`, kept between whichever bounds are given. Where they cross, `max` wins.",
  examples = between_numbers,
})
aten:op(
  "clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
  clamp,
  { examples = between_tensors }
)
