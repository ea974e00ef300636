-- Convolutions in one to three dims, and their transposes.
--
-- A convolution joins an input, a weight and an output in one trilinear form. `prims.convolution` gives either image
-- from the other, and `prims.convolution_weight` the weight from both, so their derivatives are made of each other.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, concat, conj, sub = support.check, support.concat, support.conj, support.sub

local NO_PADDING = { 0 }

--- A list has a value for each spatial dim, or one for all.
local function item(list, i) return list[i] or list[1] end

local function geometry_of(stride, padding, dilation, transposed, output_padding, groups)
  return {
    stride = stride,
    padding = padding,
    dilation = dilation,
    transposed = transposed,
    output_padding = output_padding,
    groups = groups,
  }
end

local function convolve(x, weight, bias, geometry)
  local stride, padding, dilation = geometry.stride, geometry.padding, geometry.dilation
  local transposed, output_padding = geometry.transposed, geometry.output_padding
  return prims.convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, geometry.groups)
end

--- Convolves to the given spatial sizes, by adding or dropping outputs at the far end.
local function convolve_to(sizes, x, weight, stride, padding, dilation, transposed, groups)
  local extra = support.map(sizes, function(wanted, i)
    local size, step = x:size(i + 1), item(stride, i)
    local overhang = (weight:size(i + 1) - 1) * item(dilation, i) + 1 - 2 * item(padding, i)
    return wanted - (transposed and (size - 1) * step + overhang or (size - overhang) // step + 1)
  end)
  return prims.convolution(x, weight, nil, stride, padding, dilation, transposed, extra, groups)
end

--- Functions that compute the gradients of the input, the weight and the bias.
local function gradients(cotangent, x, weight, stride, padding, dilation, transposed, _, groups)
  local function of_input()
    return convolve_to(sub(x.shape, 3), cotangent, conj(weight), stride, padding, dilation, not transposed, groups)
  end
  local function of_weight()
    local input, output = conj(x), cotangent
    if transposed then
      input, output = output, input
    end
    return prims.convolution_weight(input, output, sub(weight.shape, 3), stride, padding, dilation, groups)
  end
  local function of_bias() return cotangent:sum(concat(0, support.range(2, cotangent.ndim))) end
  return of_input, of_weight, of_bias
end

--- The sum of those terms that are there.
local function total(...)
  local sum
  for i = 1, select("#", ...) do
    local term = select(i, ...)
    sum = term and sum and sum + term or term or sum
  end
  return sum
end

--- Shapes a bias, or a batch of them, to broadcast over the spatial dims.
local function over_pixels(bias, spatial_dims)
  for _ = 1, spatial_dims do
    bias = bias:unsqueeze(-1)
  end
  return bias
end

--- [batch, n, channels, ...] as [n, batch * channels, ...]: each member of the batch becomes groups of its own.
local function batch_as_groups(x) return x:transpose(0, 1):flatten(1, 2) end

local function convolve_batch(batched, x, weight, geometry)
  if not batched[2] then
    if not batched[1] then return convolve(x, weight, nil, geometry):unsqueeze(0) end
    return convolve(x:flatten(0, 1), weight, nil, geometry):unflatten(0, { #x, x:size(1) })
  end
  local size = #weight
  local channels = geometry.transposed and weight:size(2) * geometry.groups or weight:size(1)
  geometry.groups = geometry.groups * size
  local y = convolve(batch_as_groups(support.with_batch(x, batched[1], size)), weight:flatten(0, 1), nil, geometry)
  return y:unflatten(1, { size, channels }):transpose(0, 1)
end

local function general_examples()
  local real, complex = samples.real, samples.complex
  return {
    { real(2, 2, 4, 3), real(2, 1, 2, 2), real(2), { 2, 1 }, { 1, 0 }, { 1, 2 }, false, { 0, 0 }, 2 },
    { real(1, 2, 3), real(2, 2, 3), real(2), { 2 }, { 1 }, { 1 }, true, { 1 }, 1 },
    { complex(1, 2, 4), complex(1, 2, 2), complex(1), { 1 }, { 0 }, { 1 }, false, { 0 }, 1 },
  }
end

local GEOMETRY = "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
  .. "SymInt groups"
local ARGUMENTS = "Tensor input, Tensor weight, Tensor? bias, " .. GEOMETRY

-- Only the graph compiler sets these, and it runs after the other transforms, so the rules leave them out.
local EPILOGUE = "Tensor? addend=None, Scalar? low=None, Scalar? high=None, Tensor? scale=None, Tensor? shift=None, "
  .. "str? gate=None"

prims:op(("convolution(%s, %s) -> Tensor"):format(ARGUMENTS, EPILOGUE), "convolution", {
  role = "convolution",
  epilogue = { addend = "addend", low = "low", high = "high", last = "gate" },
  vjp = function(cotangent, _, x, weight, bias, ...)
    local of_input, of_weight, of_bias = gradients(cotangent, x, weight, ...)
    return of_input, of_weight, bias and of_bias
  end,
  jvp = function(tangents, _, x, weight, _, ...)
    local geometry = geometry_of(...)
    return total(
      tangents[1] and convolve(tangents[1], weight, nil, geometry),
      tangents[2] and convolve(x, tangents[2], nil, geometry),
      tangents[3] and over_pixels(tangents[3], x.ndim - 2)
    )
  end,
  batch = function(batched, x, weight, bias, ...)
    local y = convolve_batch(batched, x, weight, geometry_of(...))
    return bias and y + over_pixels(bias:unsqueeze(-2), y.ndim - 3) or y
  end,
  inplace = false,
  examples = general_examples,
})

prims:op(
  "convolution_weight(Tensor input, Tensor output, int[] kernel, int[] stride, int[] padding, int[] dilation, "
    .. "int groups) -> Tensor",
  "convolution_weight",
  {
    vjp = function(cotangent, _, input, output, _, stride, padding, dilation, groups)
      local function towards(target, source, transposed)
        local sizes = sub(target.shape, 3)
        return function()
          return convolve_to(sizes, conj(source), cotangent, stride, padding, dilation, transposed, groups)
        end
      end
      return towards(input, output, true), towards(output, input, false)
    end,
    jvp = function(tangents, _, input, output, ...)
      return total(
        tangents[1] and prims.convolution_weight(tangents[1], output, ...),
        tangents[2] and prims.convolution_weight(input, tangents[2], ...)
      )
    end,
    batch = function(batched, input, output, kernel, stride, padding, dilation, groups)
      local size, channels = support.batch_size(batched, input, output), output:size(batched[2] and 2 or 1)
      input = batch_as_groups(support.with_batch(input, batched[1], size))
      output = batch_as_groups(support.with_batch(output, batched[2], size))
      local weights = prims.convolution_weight(input, output, kernel, stride, padding, dilation, groups * size)
      return weights:unflatten(0, { size, channels })
    end,
    inplace = false,
    examples = function()
      return {
        { samples.real(2, 2, 5), samples.real(2, 4, 3), { 3 }, { 2 }, { 1 }, { 1 }, 2 },
        { samples.complex(1, 1, 3, 3), samples.complex(1, 2, 2, 1), { 2, 2 }, { 1 }, { 0 }, { 1, 2 }, 1 },
      }
    end,
  }
)

local function convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups)
  for _, extra in ipairs(not transposed and output_padding or NO_PADDING) do
    check(extra == 0, "output_padding is only for a transposed convolution, but is %s", output_padding)
  end
  output_padding = transposed and output_padding or NO_PADDING
  for i = 1, transposed and weight.ndim - 2 or 0 do
    local extra, limit = item(output_padding, i) or 0, math.max(item(stride, i) or 1, item(dilation, i) or 1, 1)
    local message = "output_padding is %d; it must be from 0 to %d, below the stride or the dilation"
    check(extra >= 0 and extra < limit, message, extra, limit - 1)
  end
  return prims.convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups)
end

aten:op(("convolution(%s) -> Tensor"):format(ARGUMENTS), convolution, {
  doc = "A convolution in 1 to 3 dims, or its transpose, of a batch of inputs.",
  inplace = false,
  examples = general_examples,
})

aten:op(
  "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, "
    .. GEOMETRY
    .. ", bool[3] output_mask) -> (Tensor?, Tensor?, Tensor?)",
  function(grad, x, weight, _, stride, padding, dilation, transposed, output_padding, groups, mask)
    local function outline(tensor) return aten.empty(tensor.shape, { dtype = tensor.dtype, device = "meta" }) end
    local geometry = { stride, padding, dilation, transposed, output_padding, groups }
    local y = convolution(outline(x), outline(weight), nil, table.unpack(geometry))
    check(support.same_sizes(grad.shape, y.shape), "grad_output is %s, but the output is %s", grad.shape, y.shape)
    check(grad.dtype == y.dtype, "grad_output is %s, but the output is %s", grad.dtype, y.dtype)
    check(#mask == 3, "output_mask needs 3 values, not %d", #mask)
    local of_input, of_weight, of_bias = gradients(grad, x, weight, table.unpack(geometry))
    return mask[1] and of_input() or nil, mask[2] and of_weight() or nil, mask[3] and of_bias():to(y.dtype) or nil
  end,
  {
    doc = "The gradients of a convolution's input, weight and bias, where `output_mask` asks for them.",
    examples = function()
      local grad, x, weight = samples.real(2, 2, 2), samples.real(2, 2, 4), samples.real(2, 1, 3)
      return { { grad, x, weight, { 2 }, { 2 }, { 1 }, { 1 }, false, { 0 }, 2, { true, true, true } } }
    end,
  }
)

--- Calls `convolve_many(x, weight, ...)` on an input of `dims` spatial dims, which may lack its batch dim.
local function with_batch_dim(dims, convolve_many, x, weight, ...)
  check(weight.ndim == dims + 2, "the weight is %s; it needs %d dims", weight.shape, dims + 2)
  if x.ndim == dims + 2 then return convolve_many(x, weight, ...) end
  check(x.ndim == dims + 1, "the input is %s; it needs %d dims, or %d with a batch", x.shape, dims + 1, dims + 2)
  return convolve_many(x:unsqueeze(0), weight, ...):squeeze(0)
end

--- Where the padding is odd, the far end gets the extra one.
local function convolve_same(x, weight, bias, stride, dilation, groups)
  for _, step in ipairs(stride) do
    check(step == 1, 'padding "same" needs a stride of 1, not %s', stride)
  end
  local padding, extra = {}, {}
  for i = 1, weight.ndim - 2 do
    local missing = (weight:size(i + 1) - 1) * (item(dilation, i) or 1)
    padding[i], extra[i] = math.max(missing // 2, 0), missing % 2
  end
  return prims.convolution(x, weight, bias, stride, padding, dilation, false, extra, groups)
end

--- An `examples` function: an input, a weight and a bias for `dims` spatial dims, then the other arguments.
local function examples_in(dims, ...)
  local rest = { ... }
  return function()
    local x = samples.real(1, 2, table.unpack({ 3, 2, 2 }, 1, dims))
    local weight = samples.real(2, 2, table.unpack({ 2, 2, 1 }, 1, dims))
    return { { x, weight, samples.real(2), table.unpack(rest) }, { x[0], weight, samples.real(2), table.unpack(rest) } }
  end
end

for dims = 1, 3 do
  local function list(name, default) return ("SymInt[%d] %s=[%s]"):format(dims, name, default:rep(dims, ", ")) end
  local function define(name, rest, body, options)
    options.inplace = false
    local schema = "%s(Tensor input, Tensor weight, Tensor? bias=None, %s, %s) -> Tensor"
    aten:op(schema:format(name:format(dims), list("stride", "1"), table.concat(rest, ", ")), body, options)
  end

  local function plain(x, weight, bias, stride, padding, dilation, groups)
    return with_batch_dim(dims, convolution, x, weight, bias, stride, padding, dilation, false, nil, groups)
  end
  local function padded(x, weight, bias, stride, padding, dilation, groups)
    if padding == "valid" then return plain(x, weight, bias, stride, NO_PADDING, dilation, groups) end
    check(padding == "same", 'padding must be "valid", "same" or numbers, not "%s"', padding)
    return with_batch_dim(dims, convolve_same, x, weight, bias, stride, dilation, groups)
  end
  local function transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return with_batch_dim(dims, convolution, x, weight, bias, stride, padding, dilation, true, output_padding, groups)
  end

  local padding, dilation, groups = list("padding", "0"), list("dilation", "1"), "SymInt groups=1"
  define("conv%dd", { padding, dilation, groups }, plain, {
    doc = ("A %d-d convolution. The input's batch dim is optional."):format(dims),
    examples = examples_in(dims, 2, 1),
  })
  define("conv%dd.padding", { 'str padding="valid"', dilation, groups }, padded, {
    examples = examples_in(dims, 1, "same"),
  })
  local overload = dims == 1 and "" or ".input"
  define("conv_transpose%dd" .. overload, { padding, list("output_padding", "0"), groups, dilation }, transposed, {
    doc = ("The transpose of a %d-d convolution. The input's batch dim is optional."):format(dims),
    examples = examples_in(dims, 2, 1, 1),
  })
end
