-- Tensors made from a shape: empty, filled, and ranges.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local placement = require("ops.lib.placement")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, device_for, OPTIONS = support.check, placement.device, placement.OPTIONS

local function called_with(...)
  local arguments = { ... }
  return function() return { arguments } end
end

prims:op("empty(int[] size, ScalarType dtype, str device, int[]? stride=None) -> Tensor", "empty", {
  examples = called_with({ 2, 3 }, "float32", "cpu"),
  nondeterministic = true,
})
prims:op("full(int[] size, ScalarType dtype, str device, Scalar value) -> Tensor", "full", {
  role = "fill",
  examples = called_with({ 2, 3 }, "float32", "cpu", 1.5),
})
prims:op("iota(int[] size, ScalarType dtype, str device, Scalar start, Scalar step) -> Tensor", "iota", {
  examples = called_with({ 2, 3 }, "int64", "cpu", 1, 2),
})

--- Makes a tensor with `value` everywhere, or uninitialised for nil.
local function filled(size, value, dtype, layout, device, memory_format)
  local order, back = placement.order(#size, memory_format)
  if order then
    return filled(support.map(order, function(dim) return size[dim + 1] end), value, dtype, layout, device):permute(
      back
    )
  end
  dtype = dtype or core.get_default_dtype()
  if value == nil then return prims.empty(size, dtype, device_for(layout, device)) end
  return prims.full(size, dtype, device_for(layout, device), value)
end

local WITH_FORMAT = OPTIONS .. ", MemoryFormat? memory_format=None"

aten:op(
  "empty.memory_format(SymInt[] size, *, " .. WITH_FORMAT .. ") -> Tensor",
  function(size, dtype, layout, device, _, format) return filled(size, nil, dtype, layout, device, format) end,
  {
    doc = "A tensor whose elements are not set.",
    examples = called_with({ 2, 3 }),
    nondeterministic = true,
    out = "out",
  }
)

aten:op(
  "empty_strided(SymInt[] size, SymInt[] stride, *, " .. OPTIONS .. ") -> Tensor",
  function(size, stride, dtype, layout, device)
    return prims.empty(size, dtype or core.get_default_dtype(), device_for(layout, device), stride)
  end,
  { doc = "Like `empty`, with the given strides.", examples = called_with({ 2, 3 }, { 1, 2 }), nondeterministic = true }
)

aten:op(
  "full(SymInt[] size, Scalar fill_value, *, " .. OPTIONS .. ") -> Tensor",
  function(size, value, dtype, layout, device)
    return filled(size, value, dtype or core.result_type(value), layout, device)
  end,
  { doc = "A tensor with `fill_value` everywhere.", examples = called_with({ 2, 3 }, 7) }
)

aten:op(
  "scalar_tensor(Scalar s, *, " .. OPTIONS .. ") -> Tensor",
  function(value, dtype, layout, device) return filled({}, value, dtype, layout, device) end,
  { doc = "A 0-d tensor, in the default dtype unless another is given.", examples = called_with(2.5) }
)

aten:op(
  "full_like(Tensor self, Scalar fill_value, *, " .. WITH_FORMAT .. ") -> Tensor",
  function(x, value, dtype, layout, device, _, format)
    return filled(x.shape, value, dtype or x.dtype, layout, device or x.device, format)
  end,
  { doc = "`full`, with the shape and dtype of `self`.", examples = samples.with_scalar, inplace = false }
)

aten:op(
  "new_full(Tensor self, SymInt[] size, Scalar fill_value, *, " .. OPTIONS .. ") -> Tensor",
  function(x, size, value, dtype, layout, device)
    return filled(size, value, dtype or x.dtype, layout, device or x.device)
  end,
  {
    doc = "`full`, with the dtype and device of `self`.",
    examples = samples.call(samples.real, { 2 }, { 3 }, 7),
    inplace = false,
  }
)

for name, value in pairs({ zeros = 0, ones = 1, empty = false }) do
  local fill = value or nil
  if fill then
    aten:op(
      name .. "(SymInt[] size, *, " .. OPTIONS .. ") -> Tensor",
      function(size, dtype, layout, device) return filled(size, fill, dtype, layout, device) end,
      { doc = "A tensor of " .. name .. ".", examples = called_with({ 2, 3 }) }
    )
  end
  aten:op(
    name .. "_like(Tensor self, *, " .. WITH_FORMAT .. ") -> Tensor",
    function(x, dtype, layout, device, _, format)
      return filled(x.shape, fill, dtype or x.dtype, layout, device or x.device, format)
    end,
    {
      doc = "`" .. name .. "`, with the shape and dtype of `self`.",
      examples = samples.unary,
      nondeterministic = not fill,
      inplace = false,
    }
  )
  aten:op(
    "new_" .. name .. "(Tensor self, SymInt[] size, *, " .. OPTIONS .. ") -> Tensor",
    function(x, size, dtype, layout, device) return filled(size, fill, dtype or x.dtype, layout, device or x.device) end,
    {
      doc = "`" .. name .. "`, with the dtype and device of `self`.",
      examples = samples.call(samples.real, { 2 }, { 3 }),
      nondeterministic = not fill,
      inplace = false,
    }
  )
end

local function real_number(value)
  check(not core.is_cnumber(value), "a range cannot be complex")
  return value == true and 1 or value or 0
end

local function truncated(number) return number < 0 and math.ceil(number) or math.floor(number) end

local function range_length(start, stop, step)
  check(step ~= 0, "the step cannot be 0")
  check(
    step > 0 and stop >= start or step < 0 and stop <= start,
    "a step of %s never leads from %s to %s",
    step,
    start,
    stop
  )
  local length = (stop + 0.0 - start) / step
  check(length < 2 ^ 62, "the range from %s to %s by %s is too long", start, stop, step)
  local is_exact = math.type(start + stop + step) == "integer" and math.abs(stop + 0.0 - start) < 2 ^ 62
  return is_exact and -((start - stop) // step) or math.ceil(length)
end

local function arange(start, stop, step, dtype, layout, device)
  start, stop, step = real_number(start), real_number(stop), real_number(step)
  dtype = dtype or core.result_type(start, stop, step)
  if dtype == "int64" then -- PyTorch truncates before it counts for this dtype alone
    start, stop, step = truncated(start), truncated(stop), truncated(step)
  end
  local length = range_length(start, stop, step)
  if support.kind(dtype) == "integer" then
    start, step = truncated(start), truncated(step)
  end
  return prims.iota({ length }, dtype, device_for(layout, device), start, step)
end

aten:op("arange(Scalar end, *, " .. OPTIONS .. ") -> Tensor", function(stop, ...) return arange(0, stop, 1, ...) end, {
  doc = "The numbers from `start` up to but not including `end`, `step` apart.",
  examples = called_with(5),
})
aten:op(
  "arange.start(Scalar start, Scalar end, *, " .. OPTIONS .. ") -> Tensor",
  function(start, stop, ...) return arange(start, stop, 1, ...) end,
  { examples = called_with(2, 5), out = false }
)
aten:op("arange.start_step(Scalar start, Scalar end, Scalar step=1, *, " .. OPTIONS .. ") -> Tensor", arange, {
  examples = called_with(1, 2, 0.25),
  out = "start_out",
})

local function eye(rows, columns, dtype, layout, device)
  local identity = filled({ rows, columns }, 0, dtype, layout, device)
  identity:diagonal():fill_(1)
  return identity
end

aten:op("eye(SymInt n, *, " .. OPTIONS .. ") -> Tensor", function(n, ...) return eye(n, n, ...) end, {
  doc = "A matrix with ones on its diagonal and zeros elsewhere.",
  examples = called_with(3),
})
aten:op("eye.m(SymInt n, SymInt m, *, " .. OPTIONS .. ") -> Tensor", eye, { examples = called_with(2, 3) })
