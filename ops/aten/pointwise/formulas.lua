-- Short formulas that have names of their own.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

for name, angle in pairs({
  deg2rad = { factor = math.pi / 180, doc = "Radians from degrees." },
  rad2deg = { factor = 180 / math.pi, doc = "Degrees from radians." },
}) do
  aten:op(name .. "(Tensor self) -> Tensor", function(x)
    floats.check(x.dtype)
    return x * angle.factor
  end, { promote_int = true, doc = angle.doc, examples = samples.unary })
end

aten:op("sgn(Tensor self) -> Tensor", function(x)
  if not x:is_complex() then return x:sign() end
  return x / aten.where(x:eq(0), math.huge, x:abs())
end, { doc = "`sign`, or for a complex number the one of size 1 in its direction.", examples = samples.unary_complex })

aten:op(
  "polar(Tensor abs, Tensor angle) -> Tensor",
  function(size, angle) return aten.complex(size * angle:cos(), size * angle:sin()) end,
  {
    doc = "The complex number with a size and an angle.",
    examples = function() return { { samples.positive(2, 3), samples.real(3) } } end,
    inplace = false,
  }
)

aten:op(
  "heaviside(Tensor self, Tensor values) -> Tensor",
  function(x, values) return aten.where(x:eq(0), values, x:gt(0):to(core.result_type(x, values))) end,
  { fuse = true, doc = "0 below 0, `values` at 0, and 1 above.", examples = samples.binary }
)

aten:op("sinc(Tensor self) -> Tensor", function(given)
  local x = support.widen(given)
  -- Near 0 the quotient's derivatives cancel, and the series' do not.
  local is_small = x:abs():lt(0.08)
  local square, series = (aten.where(is_small, x, 0) * math.pi):square(), 1
  for n = 12, 2, -2 do
    series = 1 - square * series * (1 / (n * (n + 1)))
  end
  local far = aten.where(is_small, 1, x)
  local turns = far:real():round()
  local sine = ((far - turns) * math.pi):sin() * (1 - 4 * (turns / 2):frac():abs())
  return aten.where(is_small, series, sine / (far * math.pi)):to(given.dtype)
end, {
  fuse = true,
  promote_int = true,
  doc = "`sin(pi * self) / (pi * self)`, and 1 at 0.",
  examples = samples.unary_complex,
})

--- Defines `x * log(y)` for a logarithm that is 0 at `root`.
local function times_logarithm(schema, logarithm, root, doc)
  aten:op(schema, function(first, second)
    local dtype, x, y = floats.promote(first, second)
    floats.check(dtype)
    local is_void = x:eq(0) & (y:le(root - 1) | y:eq(math.huge))
    return (x * aten[logarithm](aten.where(is_void, root, y))):to(dtype)
  end, { fuse = true, promote_int = { "self", "other" }, doc = doc, examples = samples.binary })
end

times_logarithm(
  "xlogy.Tensor(Tensor self, Tensor other) -> Tensor",
  "log",
  1,
  "`self * log(other)`, and 0 where `self` is."
)
times_logarithm(
  "special_xlog1py(Tensor self, Tensor other) -> Tensor",
  "log1p",
  0,
  "`self * log1p(other)`, and 0 where `self` is."
)

aten:op("special_entr(Tensor self) -> Tensor", function(x) return aten.where(x:lt(0), -math.huge, 0 - x:xlogy(x)) end, {
  fuse = true,
  promote_int = true,
  doc = "`-self * log(self)`, which is 0 at 0, and minus infinity below.",
  examples = samples.call(samples.positive, { 2, 3 }),
})

aten:op("mvlgamma(Tensor self, int p) -> Tensor", function(x, p)
  check(p >= 1, "p must be at least 1, not %d", p)
  local wide = floats.widen(x)
  local shifts = aten.arange(p, { dtype = wide.dtype, device = x.device }) / 2
  return ((wide:unsqueeze(-1) - shifts):lgamma():sum(-1) + math.log(math.pi) / 4 * p * (p - 1)):to(x.dtype)
end, {
  promote_int = true,
  doc = "The logarithm of the multivariate gamma function of dimension `p`.",
  examples = samples.call(samples.positive, { 2, 3 }, 2),
})
