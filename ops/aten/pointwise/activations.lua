-- The activation functions of neural networks.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

local function across_the_bends(...)
  return samples.call(function(size) return samples.between(-5, 5, size) end, { 8 }, ...)
end

--- Beyond this, every smooth gate is exactly 0 or 1, even in float64.
local FAR = 1000

--- Keeps the factors that multiply a gate's vanishing slope finite.
local function within_reach(x) return x:is_complex() and x or x:clamp(-FAR, FAR) end

--- Defines `name_backward`, the change of an activation for a change of its argument.
local function define_backward(schema, widen, options)
  local name, arguments = schema:match("^([%w_]+)%((.*)")
  name = name .. "_backward"
  local function backward(...) return core.invoke(prims[name].default, ...) end
  local function vjp(cotangent, _, change, x, ...)
    local curvature = support.conj(options.curvature(within_reach(widen(x)), ...))
    local of_change = support.conj(backward(support.conj(cotangent), x, ...))
    return of_change, support.conj(cotangent) * change * curvature
  end
  prims:op(
    name .. "(Tensor change, " .. arguments,
    function(change, x, ...) return (change * support.conj(options.slope(widen(x), ...))):to(x.dtype) end,
    {
      vjp = options.curvature and vjp,
      fuse = true,
      examples = function()
        return support.map(options.examples(), function(call) return { call[1]:cos(), table.unpack(call) } end)
      end,
    }
  )
  return backward
end

--- Defines an op on floats from its `value` and, where differentiating that would be wasteful or wrong at an edge, its
--- `slope`. The gradient is then one pass too. `curvature` is the slope's own, where that would cancel in a tail. All
--- get the op's arguments, the first in its working dtype.
---@param schema string
---@param options { value: function, slope: function?, curvature: function?, takes_complex: boolean?, [string]: any }
local function activation(schema, options)
  local function widen(x) return options.takes_complex and x:is_complex() and x or floats.widen(x) end
  options.fuse = true
  if options.slope then
    local backward = define_backward(schema, widen, options)
    function options.vjp(cotangent, _, ...) return backward(cotangent, ...) end
    function options.jvp(tangents, ...) return support.conj(options.vjp(support.conj(tangents[1]), ...)) end
  end
  aten:op(schema, function(x, ...) return options.value(widen(x), ...):to(x.dtype) end, options)
end

--- The slope of `sigmoid`.
local function bell(x) return x:sigmoid() * x:neg():sigmoid() end

activation("leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor", {
  value = function(x, negative_slope) return aten.where(x:gt(0), x, x * negative_slope) end,
  doc = "`self` where it is positive, and `self * negative_slope` elsewhere.",
  examples = across_the_bends(0.2),
})

activation("elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor", {
  value = function(x, alpha, scale, input_scale)
    return aten.where(x:gt(0), x, (x * input_scale):expm1() * alpha) * scale
  end,
  slope = function(x, alpha, scale, input_scale)
    local is_linear = x:gt(0)
    return aten.where(is_linear, 1, (aten.where(is_linear, 0, x) * input_scale):exp() * input_scale * alpha) * scale
  end,
  doc = "`scale` times: `self` where it is positive, and `alpha * expm1(self * input_scale)` elsewhere.",
  examples = across_the_bends(1.5, 0.75, 0.5),
})

activation("softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor", {
  value = function(x, beta, threshold)
    local scaled = x * beta
    -- From 40 on the curve is its asymptote, even in float64, and soon the exponential would overflow.
    return aten.where(scaled:gt(math.min(threshold, 40)), x, scaled:exp():log1p() / beta)
  end,
  slope = function(x, beta, threshold)
    local scaled = x * beta
    return aten.where(scaled:gt(threshold), 1, scaled:sigmoid())
  end,
  doc = "A smooth ReLU, linear above `threshold`.",
  examples = across_the_bends(2, 6),
})

activation("log_sigmoid(Tensor self) -> Tensor", {
  value = function(x) return x:clamp_max(0) - x:abs():neg():exp():log1p() end,
  slope = function(x) return x:neg():sigmoid() end,
  doc = "The logarithm of `sigmoid`, accurate where that would round to 0 or 1.",
  examples = across_the_bends(),
})

activation("silu(Tensor self) -> Tensor", {
  value = function(x) return x * x:sigmoid() end,
  slope = function(x)
    local gate = x:sigmoid()
    return gate * (1 + within_reach(x) * (1 - gate))
  end,
  curvature = function(x) return bell(x) * (2 - x * (x / 2):tanh()) end,
  takes_complex = true,
  doc = "`self * sigmoid(self)`.",
  examples = samples.unary_complex,
})

--- `tanh(softplus(x))` with one exponential. From 20 on it rounds to 1, even in float64.
local function mish_gate(x)
  local growth = x:clamp_max(20):exp()
  local numerator = growth * (growth + 2)
  return numerator / (numerator + 2)
end

activation("mish(Tensor self) -> Tensor", {
  value = function(x) return x * mish_gate(x) end,
  slope = function(x)
    local gate = mish_gate(x)
    return gate + within_reach(x) * x:sigmoid() * (1 - gate * gate)
  end,
  curvature = function(x)
    local rising, smooth = x:sigmoid(), x:softplus(1, 40)
    return prims.tanh_change(rising, smooth) * (2 + x * (x:neg():sigmoid() - 2 * smooth:tanh() * rising))
  end,
  doc = "`self * tanh(softplus(self))`.",
  examples = across_the_bends(),
})

-- The approximate GELU's `(1 + tanh(u)) / 2` is `sigmoid(2 u)`, and `2 u` is `x * (LINEAR + CUBIC * x ^ 2)`.
local LINEAR = math.sqrt(8 / math.pi)
local CUBIC = 0.044715 * LINEAR

local function gelu_gate(x, approximate)
  check(approximate == "none" or approximate == "tanh", "approximate must be 'none' or 'tanh', not '%s'", approximate)
  return approximate == "none" and x:special_ndtr() or (x * (x * x * CUBIC + LINEAR)):sigmoid()
end

activation('gelu(Tensor self, *, str approximate="none") -> Tensor', {
  value = function(x, approximate) return x * gelu_gate(x, approximate) end,
  slope = function(x, approximate)
    x = within_reach(x)
    local gate = gelu_gate(x, approximate)
    if approximate == "none" then return gate + x * (x * x * -0.5):exp() * (2 * math.pi) ^ -0.5 end
    return gate + x * gate * (1 - gate) * (x * x * (3 * CUBIC) + LINEAR)
  end,
  curvature = function(x, approximate)
    if approximate == "none" then return (2 - x * x) * (x * x * -0.5):exp() * (2 * math.pi) ^ -0.5 end
    local inner, rate = x * (x * x * CUBIC + LINEAR), x * x * (3 * CUBIC) + LINEAR
    return bell(inner) * (2 * rate + x * x * (6 * CUBIC) - x * rate * rate * (inner / 2):tanh())
  end,
  doc = '`self` times the chance that a standard normal value is below it, or with "tanh" the usual approximation.',
  examples = function() return { { samples.real(2, 3) }, { samples.real(2, 3), { approximate = "tanh" } } } end,
})

activation("hardsigmoid(Tensor self) -> Tensor", {
  value = function(x) return (x * (1 / 6) + 0.5):clamp(0, 1) end,
  doc = "A straight line from 0 at -3 to 1 at 3, and flat beyond.",
  examples = across_the_bends(),
})

activation("hardswish(Tensor self) -> Tensor", {
  value = function(x) return x * x:hardsigmoid() end,
  doc = "`self * hardsigmoid(self)`.",
  examples = across_the_bends(),
})

aten:op("hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor", function(x, low, high)
  check(x.dtype ~= "bool", "this operation is not defined for bool")
  return x:clamp(low, high):to(x.dtype)
end, { doc = "`clamp`, in the dtype of `self`.", examples = samples.unary })

aten:op("relu6(Tensor self) -> Tensor", function(x) return x:hardtanh(0, 6) end, {
  doc = "`self`, kept from 0 to 6.",
  examples = across_the_bends(),
})

aten:op("glu(Tensor self, int dim=-1) -> Tensor", function(x, dim)
  check(x.ndim > 0, "a 0-d tensor cannot be halved")
  local size = x:size(dim)
  check(size % 2 == 0, "dim %d must have an even size to be halved, not %d", dim, size)
  local values, gates = x:narrow(dim, 0, size // 2), x:narrow(dim, size // 2, size // 2)
  return (floats.widen(values) * floats.widen(gates):sigmoid()):to(x.dtype)
end, {
  fuse = true,
  doc = "The first half along a dim, times `sigmoid` of the second.",
  examples = samples.call(samples.real, { 2, 4 }),
  inplace = false,
})

local function as_typed(x, cotangent) return core.is_weak(x) and x:to(core.result_type(cotangent, x)) or x end

local function gradient_examples(...) return { { samples.real(2, 3), samples.real(2, 3), ... } } end

aten:op(
  'gelu_backward(Tensor grad_output, Tensor self, *, str approximate="none") -> Tensor',
  function(cotangent, x, approximate)
    return prims.gelu_backward(cotangent, as_typed(x, cotangent), { approximate = approximate })
  end,
  { doc = "The gradient of `gelu`.", examples = gradient_examples, inplace = false, out = "grad_input" }
)

aten:op(
  "silu_backward(Tensor grad_output, Tensor self) -> Tensor",
  function(cotangent, x) return support.conj(prims.silu_backward(support.conj(cotangent), as_typed(x, cotangent))) end,
  { doc = "The gradient of `silu`.", examples = gradient_examples, inplace = false, out = "grad_input" }
)

aten:op(
  "threshold_backward(Tensor grad_output, Tensor self, Scalar threshold) -> Tensor",
  function(cotangent, x, threshold) return aten.where(x:le(threshold), 0, cotangent:to(core.result_type(cotangent, x))) end,
  {
    fuse = true,
    doc = "The gradient of `relu`, for a `threshold` of 0: none passes where `self` is at or below it.",
    examples = function() return gradient_examples(0.5) end,
    inplace = false,
    out = "grad_input",
  }
)

for name, slope in pairs({
  sigmoid = function(y) return y * (1 - y) end,
  tanh = function(y) return 1 - y * y end,
}) do
  aten:op(name .. "_backward(Tensor grad_output, Tensor output) -> Tensor", function(cotangent, result)
    local dtype, change, y = floats.promote(cotangent, result)
    return (change * support.conj(slope(y))):to(dtype)
  end, {
    fuse = true,
    doc = "The gradient of `" .. name .. "`, from its result.",
    examples = gradient_examples,
    inplace = false,
    out = "grad_input",
  })
end
