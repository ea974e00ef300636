-- Truth values: tests of floats, logical connectives, and whether any or all elements hold. Non-zero counts as true.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local elementwise = require("ops.lib.elementwise")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local function special_values() return { { core.tensor({ 1.5, 0, math.huge, -math.huge, 0 / 0 }, "float64") } } end

aten:op("isnan(Tensor self) -> Tensor", function(x) return x:ne(x) end, {
  doc = "Where `self` is NaN.",
  examples = special_values,
  inplace = false,
})

aten:op("isinf(Tensor self) -> Tensor", function(x)
  if x:is_complex() then return x:real():isinf() | x:imag():isinf() end
  return x:is_floating_point() and support.widen(x):abs():eq(math.huge) or x:zeros_like({ dtype = "bool" })
end, { fuse = true, doc = "Where `self` is infinite.", examples = special_values, inplace = false })

aten:op("isfinite(Tensor self) -> Tensor", function(x)
  if x:is_complex() then return x:real():isfinite() & x:imag():isfinite() end
  return x:is_floating_point() and support.widen(x):abs():lt(math.huge) or x:ones_like({ dtype = "bool" })
end, { fuse = true, doc = "Where `self` is neither infinite nor NaN.", examples = special_values, inplace = false })

elementwise(prims, "nan_to_num(Tensor self, Scalar nan, Scalar posinf, Scalar neginf) -> Tensor", "nan_to_num", {
  function(change, _, x) return aten.where(x:isfinite(), change, 0) end,
  examples = samples.call(samples.real, { 3 }, 0, 1, -1),
})

aten:op(
  "nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor",
  function(x, nan, high, low)
    if x:is_complex() then return x:real():nan_to_num(nan, high, low):complex(x:imag():nan_to_num(nan, high, low)) end
    if not x:is_floating_point() then return x end
    local largest = floats.LARGEST[x.dtype]
    return prims.nan_to_num(x, nan or 0, high or largest, low or -largest)
  end,
  {
    doc = "Replaces NaN and the infinities: by default with 0 and the dtype's extremes.",
    examples = samples.unary_complex,
  }
)

local TOLERANCES = "float rtol=1e-05, float atol=1e-08, bool equal_nan=False"

local function nearly_equal()
  local x = samples.real(4)
  return { { x, x + 1e-7 }, { x, samples.real(4), 0.5, 0.25 } }
end

aten:op("isclose(Tensor self, Tensor other, " .. TOLERANCES .. ") -> Tensor", function(x, other, rtol, atol, equal_nan)
  support.check(rtol >= 0 and atol >= 0, "rtol and atol cannot be negative, but are %s and %s", rtol, atol)
  local dtype, a, b = floats.promote(x, other)
  local same = x:eq(other)
  if equal_nan then same = same | x:isnan() & other:isnan() end
  if rtol == 0 and atol == 0 then return same end
  if not support.is_inexact(dtype) then
    a, b = x:double(), other:double()
  end
  local distance = (a - b):abs()
  return same | distance:lt(math.huge) & distance:le(b:abs() * rtol + atol)
end, {
  fuse = true,
  doc = "Where `self` is within `atol + rtol * abs(other)` of `other`.",
  examples = nearly_equal,
  inplace = false,
})

aten:op(
  "allclose(Tensor self, Tensor other, " .. TOLERANCES .. ") -> bool",
  function(...) return aten.isclose(...):all():item() end,
  { doc = "Whether `isclose` holds everywhere, as a Lua boolean.", examples = nearly_equal, value_dependent = true }
)

aten:op(
  "equal(Tensor self, Tensor other) -> bool",
  function(x, other) return support.same_sizes(x.shape, other.shape) and x:eq(other):all():item() end,
  {
    doc = "Whether the shapes and values are the same, as a Lua boolean.",
    examples = samples.binary,
    value_dependent = true,
  }
)

aten:op("logical_not(Tensor self) -> Tensor", function(x) return x:eq(0) end, {
  doc = "Where `self` is 0 or false.",
  examples = special_values,
})

for connective, doc in pairs({
  ["and"] = "Where both are true.",
  ["or"] = "Where either is true.",
  ["xor"] = "Where exactly one is true.",
}) do
  aten:op(
    "logical_" .. connective .. "(Tensor self, Tensor other) -> Tensor",
    function(x, other) return aten["bitwise_" .. connective](x:bool(), other:bool()) end,
    {
      fuse = true,
      doc = doc,
      examples = function() return { { samples.mask(2, 3), samples.integers(3, 3) } } end,
    }
  )
end

-- Among bools, a sum is "or" and a product is "and".
for name, quantifier in pairs({
  any = { primitive = "sum", doc = "Whether any element is true, of all or over some dims." },
  all = { primitive = "prod", doc = "Whether every element is true, of all or over some dims." },
}) do
  local function holds(x, dims, keepdim)
    dims = dims and #dims == 0 and dims or support.reduced_dims(x, dims)
    local result = prims[quantifier.primitive](x, dims, "bool")
    return (keepdim and result or aten.squeeze.dims(result, dims)):to(x.dtype == "uint8" and "uint8" or "bool")
  end
  aten:op(name .. "(Tensor self) -> Tensor", holds, {
    doc = quantifier.doc,
    examples = samples.call(samples.mask, { 2, 3 }),
    inplace = false,
    out = "all_out",
  })
  aten:op(
    name .. ".dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
    function(x, dim, keepdim) return holds(x, { dim }, keepdim) end,
    { examples = samples.call(samples.mask, { 2, 3 }, 1), inplace = false, out = "out" }
  )
  aten:op(name .. ".dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor", holds, {
    examples = samples.call(samples.mask, { 2, 3, 2 }, { 0, 2 }, true),
    inplace = false,
  })
end

local function is_in(elements, candidates, _, invert)
  local dtype, found = core.result_type(elements, candidates), elements:zeros_like({ dtype = "bool" })
  if candidates:numel() > 0 then
    local wanted, sorted = elements:to(dtype):flatten(), candidates:to(dtype):flatten():sort()
    local places = aten.searchsorted(sorted, wanted):clamp_max(#sorted - 1)
    found = sorted:index_select(0, places):eq(wanted):reshape(elements.shape)
  end
  return invert and found:logical_not() or found
end

local IS_IN_OPTIONS = ", *, bool assume_unique=False, bool invert=False) -> Tensor"

aten:op("isin.Tensor_Tensor(Tensor elements, Tensor test_elements" .. IS_IN_OPTIONS, is_in, {
  doc = "Where `elements` has a value that is among `test_elements`.",
  examples = function() return { { samples.integers(6, 2, 3), samples.integers(6, 3) } } end,
  inplace = false,
})
aten:op(
  "isin.Tensor_Scalar(Tensor elements, Scalar test_element" .. IS_IN_OPTIONS,
  function(elements, candidate, _, invert) return invert and elements:ne(candidate) or elements:eq(candidate) end,
  { examples = function() return { { samples.integers(3, 2, 3), 1 } } end, inplace = false }
)
