-- Weighted sums of tensors, as optimisers use them. Their weights often change from call to call, so they reach the
-- fused passes as 0-d tensors, for which nothing is compiled again.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local function three_tensors() return { { samples.real(2, 3), samples.real(3), samples.positive(2, 1) - 0.4 } } end

aten:op("lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor", function(x, stop, weight)
  local dtype, from, to, fraction = floats.promote(x, stop, weight)
  check(support.is_inexact(core.result_type(x, stop)), "this needs floats, not %s; convert with :float()", x.dtype)
  -- Starting from the nearer end gives each end exactly.
  local is_early = fraction:abs():lt(0.5)
  return (aten.where(is_early, from, to) + aten.where(is_early, fraction, fraction - 1) * (to - from)):to(dtype)
end, { fuse = true, recompute = true, doc = "`self + weight * (end - self)`.", examples = three_tensors })
aten:op("lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor", nil, {
  same_as = "Tensor",
  examples = function() return { { samples.real(2, 3), samples.real(3), 0.75 } } end,
})

local function four_tensors() return { support.concat(three_tensors()[1], { samples.real() }) } end

local function weighted(name, term, doc)
  prims:op(name .. "(Tensor self, Tensor tensor1, Tensor tensor2, Tensor value) -> Tensor", function(x, a, b, value)
    local dtype, base, first, second = floats.promote(x, a, b)
    check(dtype ~= "bool", "this operation is not defined for bool")
    check(name == "addcmul" or support.is_inexact(a) or support.is_inexact(b), "to divide integers, use div")
    check(support.kind(dtype) == "complex" or not value:is_complex(), "%s operands cannot take a complex value", dtype)
    return (base + term(value:to(base.dtype) * first, second)):to(dtype)
  end, { fuse = true, recompute = true, examples = four_tensors })
  aten:op(
    name .. "(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    function(...) return prims[name](...) end,
    { doc = doc, examples = three_tensors }
  )
end

weighted("addcmul", function(a, b) return a * b end, "`self + value * tensor1 * tensor2`.")
weighted("addcdiv", function(a, b) return a / b end, "`self + value * tensor1 / tensor2`.")
