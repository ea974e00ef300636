-- Changing the elements that indices, a mask or a view pick. Where indices repeat, the last value in row-major order
-- stays, and combined values meet in that order.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local selection = require("ops.lib.selection")
local support = require("ops.lib.support")
local updating = require("ops.lib.updating")

local aten, prims = bundled.aten, bundled.prims
local check, write = support.check, selection.write

--- A Scalar, or a number given for a Tensor, as a 0-d tensor like `x`. Other tensors stay as they are.
local function as_element(value, x)
  if not core.is_tensor(value) then return x:new_full({}, value) end
  return core.is_weak(value) and x:new_empty({}):copy_(value) or value
end

local function check_dtype(values, x)
  local message = "cannot put %s values in a tensor of %s; convert them with :to first"
  check(values.dtype == x.dtype, message, values.dtype, x.dtype)
end

--- Where the only index is a mask and all that it picks get the same values, gives that mask lined up with `x`. Such an
--- update has a fixed shape, so it can be recorded.
local function lone_mask(x, indices, values)
  local mask, dim = indices[#indices], #indices - 1
  if not (mask and selection.is_mask(mask)) then return nil end
  for i = 1, dim do
    if indices[i] ~= core.none then return nil end
  end
  selection.check_mask(mask, x.shape, dim)
  local dims_after = x.ndim - dim - mask.ndim
  if dims_after < 0 or values.ndim > dims_after then return nil end
  for _ = 1, dims_after do
    mask = mask:unsqueeze(-1)
  end
  return mask:to("bool")
end

local function index_put(in_place, x, indices, values, accumulate)
  values = as_element(values, x)
  check_dtype(values, x)
  while values.ndim > 0 and #values == 1 do
    values = values:squeeze(0)
  end
  local mask = lone_mask(x, indices, values)
  if mask then
    values = values:expand(x.shape)
    return aten.where(mask, accumulate and x + values or values, x, { out = in_place and x or core.none })
  end
  if accumulate then return write(in_place, "scatter_sum", x, selection.advanced(x, indices), values, true) end
  return write(in_place, "scatter", x, selection.advanced(x, indices), values)
end

updating(aten, "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor", index_put, {
  doc = "`self` with `values` put where `index` would read, or with `accumulate` added there.",
  examples = function()
    return {
      { samples.real(2, 4), { core.none, samples.integers(4, 3) }, samples.real(3) },
      { samples.real(3, 2), { samples.integers(3, 5) }, samples.real(5, 2), true },
      { samples.real(3, 2), { samples.mask(3) }, samples.real(2) },
    }
  end,
})

--- The selection that `scatter` writes, and the part of `source`, a tensor or a Scalar, that goes there.
local function elements_and_values(x, dim, index, source)
  local selected = selection.elements(x, dim, index)
  if not core.is_tensor(source) or core.is_weak(source) then return selected, as_element(source, x) end
  if index:numel() == 0 then return selected, source:new_empty({}) end
  local wanted, sizes = selection.sizes_of(index), selection.sizes_of(source)
  check(#wanted == #sizes, "the index %s must have as many dims as src %s", wanted, sizes)
  for d, size in ipairs(wanted) do
    check(size <= sizes[d], "the index %s may not exceed src %s in any dim", wanted, sizes)
    if size < sizes[d] then source = source:slice(d - 1, 0, size) end
  end
  return selected, #selected.size == 0 and source:view({}) or source
end

local function scatter(in_place, x, ...) return write(in_place, "scatter", x, elements_and_values(x, ...)) end

local function scatter_with(in_place, primitive, include_self, x, ...)
  local selected, values = elements_and_values(x, ...)
  return write(in_place, primitive, x, selected, values, include_self)
end

local SCATTER_REDUCTIONS = { add = "scatter_sum", multiply = "scatter_prod" }

local function scatter_reducing(in_place, x, dim, index, source, reduce)
  local primitive = check(SCATTER_REDUCTIONS[reduce], "reduce must be 'add' or 'multiply', not '%s'", reduce)
  return scatter_with(in_place, primitive, true, x, dim, index, source)
end

--- Gives `examples` with a call for each list of last arguments. The values are `value`, or else a tensor.
local function scatter_examples(value, ...)
  local endings = select("#", ...) > 0 and { ... } or { {} }
  return function()
    return support.map(
      endings,
      function(ending)
        return { samples.real(3, 4), 1, samples.integers(4, 2, 5), value or samples.real(3, 5), table.unpack(ending) }
      end
    )
  end
end

local ALONG_DIM = "(Tensor self, int dim, Tensor index, "

updating(aten, "scatter.src" .. ALONG_DIM .. "Tensor src) -> Tensor", scatter, {
  doc = "`self` with `src` or `value` put where `gather` would read, or with `reduce` added or multiplied there.",
  examples = scatter_examples(),
})
updating(aten, "scatter.value" .. ALONG_DIM .. "Scalar value) -> Tensor", scatter, { examples = scatter_examples(1.5) })
updating(aten, "scatter.reduce" .. ALONG_DIM .. "Tensor src, *, str reduce) -> Tensor", scatter_reducing, {
  examples = scatter_examples(nil, { { reduce = "add" } }, { { reduce = "multiply" } }),
})
updating(aten, "scatter.value_reduce" .. ALONG_DIM .. "Scalar value, *, str reduce) -> Tensor", scatter_reducing, {
  examples = scatter_examples(1.5, { { reduce = "multiply" } }),
})

updating(
  aten,
  "scatter_add" .. ALONG_DIM .. "Tensor src) -> Tensor",
  function(in_place, ...) return scatter_with(in_place, "scatter_sum", true, ...) end,
  { doc = "`self` with `src` added where `gather` would read.", examples = scatter_examples() }
)

local function scatter_mean(x, dim, index, source, include_self)
  check(x.dtype ~= "bool", "the mean is not defined for bool")
  source = as_element(source, x)
  check_dtype(source, x)
  local sums = scatter_with(false, "scatter_sum", include_self, support.widen(x), dim, index, support.widen(source))
  local counts = scatter_with(true, "scatter_sum", include_self, x:ones_like({ dtype = "int64" }), dim, index, 1)
  if x.dtype == "uint64" then counts = counts:to(x.dtype) end
  return (support.is_inexact(x) and sums / counts or sums // counts):to(x.dtype)
end

local COMBINERS = { sum = "scatter_sum", prod = "scatter_prod", amax = "scatter_amax", amin = "scatter_amin" }
COMBINERS.max, COMBINERS.min = COMBINERS.amax, COMBINERS.amin

updating(
  aten,
  "scatter_reduce.two" .. ALONG_DIM .. "Tensor src, str reduce, *, bool include_self=True) -> Tensor",
  function(in_place, x, dim, index, source, reduce, include_self)
    if reduce == "mean" then
      local means = scatter_mean(x, dim, index, source, include_self)
      return in_place and x:copy_(means) or means
    end
    check(COMBINERS[reduce], "reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not '%s'", reduce)
    return scatter_with(in_place, COMBINERS[reduce], include_self, x, dim, index, source)
  end,
  {
    doc = 'Like `scatter_add`, where `reduce` is "sum", "prod", "mean", "amax" or "amin".',
    examples = scatter_examples(nil, { "prod" }, { "amax" }, { "mean", { include_self = false } }),
  }
)

local function slices(x, dim, index)
  check(index.ndim <= 1, "the index must be a vector, not %s", index.shape)
  return selection.slices(x, dim, index.ndim == 0 and index:unsqueeze(0) or index)
end

local function slices_for(source, x, dim, index)
  local selected = slices(x, dim, index)
  local fits = support.same_sizes(selection.sizes_of(source), selected.size)
  check(fits, "the source must have the shape %s, not %s", selected.size, source.shape)
  return selected
end

local function slices_example() return { { samples.real(2, 4, 2), 1, samples.integers(4, 3), samples.real(2, 3, 2) } } end

updating(
  aten,
  "index_add" .. ALONG_DIM .. "Tensor source, *, Scalar alpha=1) -> Tensor",
  function(in_place, x, dim, index, source, alpha)
    source = as_element(source, x)
    check_dtype(source, x)
    if alpha ~= 1 then source = source * (support.is_inexact(x) and alpha or as_element(alpha, x)) end
    return write(in_place, "scatter_sum", x, slices_for(source, x, dim, index), source, true)
  end,
  { doc = "`self` with `alpha * source` added where `index_select` would read.", examples = slices_example }
)

updating(
  aten,
  "index_copy" .. ALONG_DIM .. "Tensor source) -> Tensor",
  function(in_place, x, dim, index, source)
    return write(in_place, "scatter", x, slices_for(source, x, dim, index), as_element(source, x))
  end,
  { doc = "`self` with `source` put where `index_select` would read.", examples = slices_example }
)

local function index_fill(in_place, x, dim, index, value)
  value = as_element(value, x)
  check(value.ndim == 0, "the value must be a number or 0-d, not %s", value.shape)
  check(x:is_complex() or not value:is_complex(), "a complex number does not fit %s", x.dtype)
  return write(in_place, "scatter", x, slices(x, dim, index), value:to(x.dtype))
end

updating(aten, "index_fill.int_Scalar" .. ALONG_DIM .. "Scalar value) -> Tensor", index_fill, {
  doc = "`self` with `value` wherever `index_select` would read.",
  examples = function() return { { samples.real(2, 4), 1, samples.integers(4, 2), 1.5 } } end,
})
updating(aten, "index_fill.int_Tensor" .. ALONG_DIM .. "Tensor value) -> Tensor", index_fill, {
  examples = function() return { { samples.real(2, 4), 1, samples.integers(3, 4), samples.real() } } end,
})

aten:op("masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", function(x, mask, source)
  check(mask.dtype == "bool", "the mask must be bool, not %s", mask.dtype)
  check_dtype(source, x)
  local shape = support.broadcast_shapes(x.shape, mask.shape)
  local counts = mask:expand(shape):flatten():cumsum(0)
  counts = prims.within(counts, 0, source:numel(), "the number of elements that the mask takes from the source")
  local from_one = aten.cat({ source:new_zeros({ 1 }), source:flatten():slice(0, 0, #counts) })
  return aten.where(mask, from_one:gather(0, counts):view(shape), x)
end, {
  doc = "`self` with the elements of `source`, in order, where `mask` holds.",
  examples = function() return { { samples.real(2, 3), samples.mask(3), samples.real(6) } } end,
})

--- Fills the view that `view_of` takes, of `x` or of a copy.
local function fill_view(in_place, x, source, view_of, ...)
  local result = in_place and x or x:clone()
  local view = view_of(result, ...)
  check(support.same_sizes(source.shape, view.shape), "src must have the shape %s, not %s", view.shape, source.shape)
  view:copy_(source)
  return result
end

updating(
  aten,
  "select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
  function(in_place, x, src, ...) return fill_view(in_place, x, src, aten.select, ...) end,
  {
    doc = "`self` with `src` in place of what `select` would give.",
    examples = function() return { { samples.real(2, 3), samples.real(2), 1, -1 } } end,
  }
)

updating(
  aten,
  "slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1) -> Tensor",
  function(in_place, x, source, ...) return fill_view(in_place, x, source, aten.slice, ...) end,
  {
    doc = "`self` with `src` in place of what `slice` would give.",
    examples = function() return { { samples.real(2, 5), samples.real(2, 2), 1, 1, 5, 2 } } end,
  }
)
