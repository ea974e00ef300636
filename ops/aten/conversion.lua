-- Copies: to another dtype, to another memory order, and into existing tensors.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local placement = require("ops.lib.placement")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims

local function unchanged(change) return change end
local function first_tangent(tangents) return tangents[1] end

prims:op("convert(Tensor self, ScalarType dtype, bool keep_order) -> Tensor", "convert", {
  role = "cast",
  vjp = unchanged,
  jvp = first_tangent,
  batch = function(_, x, dtype, keep_order) return prims.convert(x, dtype, keep_order) end,
  examples = samples.call(samples.real, { 2, 3 }, "complex128", true),
})

prims:op("freeze(Tensor self) -> Tensor", "freeze", {
  vjp = unchanged,
  jvp = first_tangent,
  batch = function(_, x) return prims.freeze(x) end,
  examples = samples.unary,
  inplace = false,
  out = false,
})

prims:op("transfer(Tensor self, str device) -> Tensor", "transfer", {
  vjp = function(cotangent, _, x) return prims.transfer(cotangent, x.device) end,
  jvp = function(tangents, _, _, device) return prims.transfer(tangents[1], device) end,
  batch = function(_, x, device) return prims.transfer(x, device) end,
  examples = samples.call(samples.real, { 2, 3 }, "cpu"),
  inplace = false,
})

local function copy_as(x, dtype, memory_format)
  local order, back = placement.order(x.ndim, memory_format)
  if order then return prims.convert(x:permute(order), dtype, false):permute(back) end
  return prims.convert(x, dtype, memory_format ~= "contiguous_format")
end

local function is_in_format(x, memory_format)
  local order = placement.order(x.ndim, memory_format)
  return memory_format == nil or memory_format == "preserve_format" or (order and x:permute(order) or x):is_contiguous()
end

aten:op(
  "clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
  function(x, memory_format) return copy_as(x, x.dtype, memory_format) end,
  { doc = "A copy.", examples = samples.unary }
)

aten:op(
  "contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
  function(x, memory_format) return is_in_format(x, memory_format) and x or copy_as(x, x.dtype, memory_format) end,
  { doc = "`self` if its elements lie in that order with no gaps, and else a copy whose do.", examples = samples.unary }
)

--- "cuda" is "cuda:0".
local function full_name(device) return (device == "cpu" or device == "meta") and device or core.open_device(device) end

local function copy_to(x, dtype, device, memory_format)
  if full_name(device) == x.device then return copy_as(x, dtype, memory_format) end
  support.check(x.device ~= "meta", "cannot copy from a meta tensor, which has no elements")
  if device == "meta" then return prims.empty(x.shape, dtype, device) end
  local is_ready = x.dtype == dtype and is_in_format(x, memory_format)
  return prims.transfer(is_ready and x or copy_as(x, dtype, memory_format), device)
end

aten:op(
  "_to_copy(Tensor self, *, "
    .. placement.OPTIONS
    .. ", bool non_blocking=False, MemoryFormat? memory_format=None) -> Tensor",
  function(x, dtype, layout, device, _, _, memory_format)
    return copy_to(x, dtype or x.dtype, placement.device(layout, device or x.device), memory_format)
  end,
  { doc = "A copy with another dtype, device or memory format.", examples = samples.unary, inplace = false }
)

local function to(x, dtype, _, copy, memory_format)
  local stays = x.dtype == dtype and not copy and is_in_format(x, memory_format) and not core.is_weak(x)
  return stays and x or copy_as(x, dtype, memory_format)
end

local TO_OPTIONS = "bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)"

aten:op("to.dtype(Tensor(a) self, ScalarType dtype, " .. TO_OPTIONS, to, {
  doc = "`self` if it has that dtype, or is on that device, already, and else a copy that has or is.",
  examples = samples.call(samples.real, { 3 }, "complex128"),
})

local function to_device(x, device, dtype, non_blocking, copy, memory_format)
  -- A string that names no dtype comes here, and is as likely a misspelt one.
  if not (device:find("^cuda") or device:find("^opencl") or device == "cpu" or device == "meta") then
    support.check(false, "'%s' is neither a dtype nor a device%s", device, errors.suggestion(device, core.dtypes))
  end
  if full_name(device) == x.device then return to(x, dtype or x.dtype, non_blocking, copy, memory_format) end
  return copy_to(x, dtype or x.dtype, device, memory_format)
end

aten:op("to.device(Tensor(a) self, Device device, ScalarType? dtype=None, " .. TO_OPTIONS, to_device, {
  examples = samples.call(samples.real, { 3 }, "cpu", "complex128"),
})

--- A meta tensor lends only its dtype.
local function to_other(x, other, ...)
  local has_elements = x.device ~= "meta" and other.device ~= "meta" and not core.is_weak(other)
  return to_device(x, has_elements and other.device or x.device, other.dtype, ...)
end

aten:op("to.other(Tensor(a) self, Tensor other, " .. TO_OPTIONS, to_other, { examples = samples.binary })

local function to_place(x, dtype, layout, device, _, ...)
  support.check(layout == nil or layout == "strided", "the layout must be 'strided', not '%s'", layout)
  return to_device(x, device or x.device, dtype, ...)
end

aten:op("to.dtype_layout(Tensor(a) self, *, " .. placement.OPTIONS .. ", " .. TO_OPTIONS, to_place, {
  examples = samples.call(samples.real, { 3 }, { dtype = "complex128" }),
})

aten:op("type_as(Tensor(a) self, Tensor other) -> Tensor(a)", function(x, other) return to(x, other.dtype) end, {
  doc = "`self` in the dtype of `other`.",
  examples = samples.binary,
})

aten:op(
  "copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor",
  function(x, source) return to_other(prims.convert(source, x.dtype, false), x):expand(x.shape):contiguous() end,
  { doc = "`src`, broadcast and converted to be like `self`.", examples = samples.binary }
)

aten:op(
  "copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
  function(x, source) return core.assign(x, source) end,
  { examples = samples.binary }
)

local function zero_dim_example() return { { samples.real(2, 3), samples.real() } } end

local function fill_in_place(x, value)
  support.check(value.ndim == 0, "the value must be a number or 0-d, not %s", value.shape)
  return core.assign(x, value)
end

aten:op("fill.Scalar(Tensor self, Scalar value) -> Tensor", function(x, value) return x:full_like(value) end, {
  doc = "A tensor like `self` with `value` everywhere.",
  examples = samples.with_scalar,
})
aten:op(
  "fill.Tensor(Tensor self, Tensor value) -> Tensor",
  function(x, value) return fill_in_place(x:empty_like(), value) end,
  { examples = zero_dim_example }
)
aten:op("fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)", fill_in_place, { examples = zero_dim_example })
aten:op(
  "fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)",
  nil,
  { same_as = "Tensor", examples = samples.with_scalar }
)

aten:op("zero_(Tensor(a!) self) -> Tensor(a!)", function(x) return x:fill_(0) end, {
  doc = "Sets every element to 0.",
  examples = samples.unary,
})

aten:op("detach(Tensor(a) self) -> Tensor(a)", function(x) return x:alias() end, {
  vjp = function() return nil end,
  jvp = function() return nil end,
  batch = function(_, x) return x:detach() end,
  stops_gradient = true,
  doc = "The same values, through which no gradient flows.",
  examples = samples.unary,
  check_grad = false,
})
