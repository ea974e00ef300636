-- Comparisons, and choosing by their results.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten

for name, symbol in pairs({ eq = "==", ne = "~=", lt = "<", le = "<=", gt = ">", ge = ">=" }) do
  elementwise(aten, name .. ".Tensor(Tensor self, Tensor other) -> Tensor", name, {
    doc = "Where `self " .. symbol .. " other`, as bools.",
    examples = samples.binary,
  })
  aten:op(
    name .. ".Scalar(Tensor self, Scalar other) -> Tensor",
    nil,
    { same_as = "Tensor", examples = samples.with_scalar }
  )
end

elementwise(aten, "where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", "where", {
  role = "selection",
  [2] = function(change, _, condition) return aten.where(condition, change, 0) end,
  [3] = function(change, _, condition) return aten.where(condition, 0, change) end,
  doc = "`self` where `condition` holds, and `other` elsewhere.",
  examples = function() return { { samples.mask(2, 3), samples.real(2, 3), samples.real(3) } } end,
  inplace = "self",
})
aten:op("where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor", nil, {
  same_as = "self",
  examples = function() return { { samples.mask(2, 3), samples.real(3), 0.5 } } end,
  inplace = "self",
})
aten:op("where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor", nil, {
  same_as = "self",
  examples = function() return { { samples.mask(2, 3), 0.5, samples.real(3) } } end,
  inplace = false,
})
aten:op("where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor", nil, {
  same_as = "self",
  examples = samples.call(samples.mask, { 2, 3 }, 0.5, 2),
  inplace = false,
})

aten:op("masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor", function(x, mask, value)
  support.check(value.ndim == 0, "the value must be a number or 0-d, not %s", value.shape)
  support.check(mask.dtype == "bool", "the mask must be bool, not %s", mask.dtype)
  return aten.where(mask, value:to(x.dtype), x)
end, {
  doc = "`self`, with `value` where `mask` holds.",
  examples = function() return { { samples.real(2, 3), samples.mask(3), samples.real() } } end,
})
aten:op("masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor", nil, {
  same_as = "Tensor",
  examples = function() return { { samples.real(2, 3), samples.mask(3), 0.5 } } end,
})

aten:op(
  "where(Tensor condition) -> Tensor[]",
  function(condition) return (condition.ndim > 0 and condition or condition:unsqueeze(0)):nonzero():unbind(1) end,
  { examples = samples.call(samples.mask, { 2, 3 }), value_dependent = true, out = false }
)

--- At a tie, each side gets half of the gradient.
local function share(change, wins, ties) return aten.where(ties, change / 2, aten.where(wins, change, 0)) end

elementwise(aten, "maximum(Tensor self, Tensor other) -> Tensor", "maximum", {
  function(change, _, x, other) return share(change, ~x:lt(other), x:eq(other)) end,
  function(change, _, x, other) return share(change, ~x:gt(other), x:eq(other)) end,
  doc = "The larger of each pair, or NaN if either is.",
  examples = samples.binary,
})

elementwise(aten, "minimum(Tensor self, Tensor other) -> Tensor", "minimum", {
  function(change, _, x, other) return share(change, ~x:gt(other), x:eq(other)) end,
  function(change, _, x, other) return share(change, ~x:lt(other), x:eq(other)) end,
  doc = "The smaller of each pair, or NaN if either is.",
  examples = samples.binary,
})
