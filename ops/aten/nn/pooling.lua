-- The largest element or the mean of windows over the last 1 to 3 dims.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local windows = require("ops.lib.pooling")

local aten, prims = bundled.aten, bundled.prims
local check, concat, sub = support.check, support.concat, support.sub
local check_image, extent, per_dim = windows.check_image, windows.extent, windows.per_dim

local function on_image(count, ...) return samples.call(samples.real, sub({ 2, 5, 4, 3 }, 1, count + 1), ...) end

--- The kernel, stride and padding with an item for each dim. No stride means the kernel's size.
local function sliding(x, count, kernel, stride, padding)
  check_image(x, count)
  kernel = per_dim("kernel_size", kernel, count)
  return kernel, #stride == 0 and kernel or per_dim("stride", stride, count), per_dim("padding", padding, count)
end

local function check_gradient(gradient, x, count)
  local leading = x.ndim - count
  local fits = gradient.ndim == x.ndim and support.same_sizes(sub(gradient.shape, 1, leading), sub(x.shape, 1, leading))
  check(fits, "the gradient %s does not fit a result for %s", gradient.shape, x.shape)
end

-- Maxima

--- A window can miss the input only by stepping over all of it. Its index is then -1.
local function may_miss(x, dilation)
  for i, size in ipairs(extent(x, #dilation)) do
    if dilation[i] > size then return true end
  end
  return false
end

--- Adds each element of `gradient` at its index, within zeros shaped like `x`.
local function unpool(gradient, x, indices, dilation)
  local first = -#dilation
  if may_miss(x, dilation) then
    gradient, indices = aten.where(indices:eq(-1), 0, gradient), indices:clamp_min(0)
  end
  local zeros = gradient:new_zeros(concat(sub(x.shape, 1, x.ndim + first), support.product(extent(x, #dilation))))
  return zeros:scatter_add_(-1, indices:flatten(first), gradient:flatten(first)):view(x.shape)
end

local function pick(x, indices, dilation)
  local first = -#dilation
  local function at(places) return x:flatten(first):gather(-1, places:flatten(first)):reshape(indices.shape) end
  if not may_miss(x, dilation) then return at(indices) end
  return aten.where(indices:eq(-1), 0, at(indices:clamp_min(0)))
end

local function indices_of(...) return (select(2, prims.max_pool_with_indices(...))) end

local WINDOWS = "Tensor self, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode"
local MAX_POOL = "(" .. WINDOWS .. ") -> "
local max_pool_examples = on_image(2, { 3, 2 }, { 2, 1 }, { 1, 0 }, { 1, 2 }, true)

prims:op("max_pool_backward(" .. WINDOWS .. ", Tensor cotangent) -> Tensor", "max_pool_backward", {
  composite = function(x, kernel, stride, padding, dilation, ceil_mode, cotangent)
    return unpool(cotangent, x, indices_of(x, kernel, stride, padding, dilation, ceil_mode), dilation)
  end,
  batch = function(batched, x, kernel, stride, padding, dilation, ceil_mode, cotangent)
    local size = #(batched[1] and x or cotangent)
    x, cotangent = support.with_batch(x, batched[1], size), support.with_batch(cotangent, batched[7], size)
    return prims.max_pool_backward(x, kernel, stride, padding, dilation, ceil_mode, cotangent)
  end,
  examples = function()
    return { { samples.real(2, 5, 4), { 3, 2 }, { 2, 1 }, { 1, 0 }, { 1, 2 }, true, samples.real(2, 3, 2) } }
  end,
  inplace = false,
})

prims:op("max_pool" .. MAX_POOL .. "Tensor", "max_pool", {
  vjp = function(cotangent, _, x, kernel, stride, padding, dilation, ceil_mode)
    return prims.max_pool_backward(x, kernel, stride, padding, dilation, ceil_mode, cotangent)
  end,
  jvp = function(tangents, _, x, ...) return pick(tangents[1], indices_of(x, ...), (select(4, ...))) end,
  batch = function(_, ...) return prims.max_pool(...) end,
  examples = max_pool_examples,
  inplace = false,
})

prims:op("max_pool_with_indices" .. MAX_POOL .. "(Tensor, Tensor)", "max_pool_with_indices", {
  vjp = function(cotangents, results, x, _, _, _, dilation) return unpool(cotangents[1], x, results[2], dilation) end,
  jvp = function(tangents, results, _, _, _, _, dilation) return pick(tangents[1], results[2], dilation) end,
  batch = function(_, ...) return prims.max_pool_with_indices(...) end,
  examples = max_pool_examples,
})

local function max_pool(primitive, count)
  return function(x, kernel, stride, padding, dilation, ceil_mode)
    kernel, stride, padding = sliding(x, count, kernel, stride, padding)
    return prims[primitive](x, kernel, stride, padding, per_dim("dilation", dilation, count), ceil_mode)
  end
end

local DIMS = { "the last dim", "the last 2 dims", "the last 3 dims" }

for count, dims in ipairs(DIMS) do
  local parameters = "(Tensor self, int[N] kernel_size, int[N] stride=[], int[N] padding=0, int[N] dilation=1, "
  parameters = parameters:gsub("N", count) .. "bool ceil_mode=False) -> "
  aten:op("max_pool" .. count .. "d" .. parameters .. "Tensor", max_pool("max_pool", count), {
    doc = "The largest element of each window over " .. dims .. ".",
    examples = on_image(count, { 3 }, { 2 }, { 1 }),
    inplace = false,
  })
  local name = "max_pool" .. count .. "d_with_indices"
  aten:op(name .. parameters .. "(Tensor, Tensor)", max_pool("max_pool_with_indices", count), {
    doc = "The largest element of each window, and its row-major index within " .. dims .. ".",
    examples = on_image(count, { 3 }, { 2 }, { 1 }),
  })
end

aten:op(
  "max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, "
    .. "int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor",
  function(gradient, x, kernel, stride, padding, dilation, ceil_mode, indices)
    local shape = prims.empty(x.shape, x.dtype, "meta"):max_pool2d(kernel, stride, padding, dilation, ceil_mode).shape
    check(support.same_sizes(gradient.shape, shape), "the gradient must be %s, not %s", shape, gradient.shape)
    check(support.same_sizes(indices.shape, shape), "the indices must be %s, not %s", shape, indices.shape)
    return unpool(gradient, x, indices, per_dim("dilation", dilation, 2))
  end,
  {
    doc = "The gradient of `max_pool2d_with_indices` for `self`.",
    examples = function()
      local x = samples.real(2, 5, 4)
      return { { samples.real(2, 3, 2), x, 3, 2, 1, 1, false, (select(2, x:max_pool2d_with_indices(3, 2, 1))) } }
    end,
    inplace = false,
    out = "grad_input",
  }
)

-- Means

windows.linear_primitive(
  "average_pool",
  "int[] kernel, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, int? divisor",
  function()
    return {
      { samples.real(2, 5, 4), core.none, { 3, 2 }, { 2, 1 }, { 1, 0 }, true, false, 5 },
      { samples.real(2, 3), { 5 }, { 3 }, { 2 }, { 1 }, false, false, 2 },
    }
  end
)

for count, dims in ipairs(DIMS) do
  local schema = "avg_poolNd(Tensor self, int[N] kernel_size, int[N] stride=[], int[N] padding=0, "
  schema = schema:gsub("N", count) .. "bool ceil_mode=False, bool count_include_pad=True"
  schema = schema .. (count > 1 and ", int? divisor_override=None" or "") .. ") -> Tensor"
  aten:op(schema, function(x, kernel, stride, padding, ceil_mode, count_include_pad, divisor)
    kernel, stride, padding = sliding(x, count, kernel, stride, padding)
    return prims.average_pool(x, nil, kernel, stride, padding, ceil_mode, count_include_pad, divisor)
  end, {
    doc = "The mean of each window over " .. dims .. ".",
    examples = on_image(count, { 3 }, { 2 }, { 1 }, true, false),
    inplace = false,
  })
end

aten:op(
  "avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, int[2] padding, "
    .. "bool ceil_mode, bool count_include_pad, int? divisor_override) -> Tensor",
  function(gradient, x, kernel, stride, padding, ...)
    kernel, stride, padding = sliding(x, 2, kernel, stride, padding)
    check_gradient(gradient, x, 2)
    return prims.average_pool(gradient, extent(x, 2), kernel, stride, padding, ...)
  end,
  {
    doc = "The gradient of `avg_pool2d` for `self`.",
    examples = function() return { { samples.real(2, 3, 2), samples.real(2, 5, 4), 3, 2, 1, false, true, 4 } } end,
    inplace = false,
    out = "grad_input",
  }
)

windows.linear_primitive(
  "adaptive_pool",
  "int[] size",
  function() return { { samples.real(2, 5, 4), core.none, { 3, 5 } }, { samples.real(2, 3), { 5 }, { 3 } } } end
)

local function adaptive_pool(count)
  local last_dims, ones = support.range(-count, 0), sub({ 1, 1, 1 }, 1, count)
  return function(x, size)
    check_image(x, count)
    size = per_dim("output_size", size, count)
    local is_global = support.same_sizes(size, ones) and x:is_floating_point() and x:numel() > 0
    if not is_global then return prims.adaptive_pool(x, nil, size) end
    local total = x:sum(last_dims, true, { dtype = support.working_dtype(x.dtype) })
    return (total / (x:numel() // total:numel())):to(x.dtype)
  end
end

for count, dims in ipairs(DIMS) do
  local schema = ("adaptive_avg_pool%dd(Tensor self, SymInt[%d] output_size) -> Tensor"):format(count, count)
  for _, prefix in ipairs(count == 1 and { "" } or { "", "_" }) do
    aten:op(prefix .. schema, adaptive_pool(count), {
      doc = "Means over " .. dims .. ", of windows chosen to give `output_size`.",
      examples = on_image(count, sub({ 3, 5, 2 }, 1, count)),
      inplace = false,
    })
  end
end

aten:op("_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor", function(gradient, x)
  check_image(x, 2)
  check_gradient(gradient, x, 2)
  return prims.adaptive_pool(gradient, extent(x, 2), extent(gradient, 2))
end, {
  doc = "The gradient of `adaptive_avg_pool2d` for `self`.",
  examples = function() return { { samples.real(2, 3, 2), samples.real(2, 5, 4) } } end,
  inplace = false,
})
