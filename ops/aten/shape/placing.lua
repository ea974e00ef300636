-- Reading and writing by flat positions, diagonals and strides.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local updating = require("ops.lib.updating")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

aten:op(
  "take(Tensor self, Tensor index) -> Tensor",
  function(x, index) return x:flatten():index_select(0, index:flatten()):view(index.shape) end,
  {
    doc = "The elements at the row-major positions in `index`, in its shape.",
    examples = function() return { { samples.real(2, 3), samples.integers(6, 2, 2) } } end,
    inplace = false,
  }
)

aten:op(
  "put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
  function(x, index, source, adds)
    check(index:numel() == source:numel(), "%d indices do not fit %d values", index:numel(), source:numel())
    return (adds and aten.index_add or aten.index_copy)(x:flatten(), 0, index:flatten(), source:flatten()):view(x.shape)
  end,
  {
    doc = "`self` with `source` put where `take` would read, or with `accumulate` added there.",
    examples = function() return { { samples.real(2, 3), samples.integers(6, 2, 2), samples.real(4), true } } end,
  }
)

updating(
  aten,
  "index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool include_self=True) -> Tensor",
  function(in_place, x, dim, index, source, reduce, include_self)
    check(index.ndim <= 1, "the index must be a vector, not %s", index.shape)
    dim = support.wrap_dim(dim, x.ndim)
    local shape = support.map(x.shape, function(size, i) return i == dim + 1 and index:numel() or size end)
    check(support.same_sizes(source.shape, shape), "the source must have the shape %s, not %s", shape, source.shape)
    local places = index:reshape(support.map(shape, function(size, i) return i == dim + 1 and size or 1 end))
    local scatter = in_place and aten.scatter_reduce_ or aten.scatter_reduce
    return scatter(x, dim, places:expand(shape), source, reduce, { include_self = include_self })
  end,
  {
    doc = 'Like `index_add`, where `reduce` is "prod", "mean", "amax" or "amin".',
    examples = function()
      local x, index, source = samples.real(2, 4), samples.integers(3, 5), samples.real(2, 5)
      return { { x, 1, index, source, "prod" }, { x, 1, index, source, "mean", { include_self = false } } }
    end,
  }
)

local function copy_into(view, source)
  check(support.same_sizes(source.shape, view.shape), "src must have the shape %s, not %s", view.shape, source.shape)
  view:copy_(source)
end

aten:op(
  "diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
  function(x, source, ...)
    local result = x:clone()
    copy_into(result:diagonal(...), source)
    return result
  end,
  {
    doc = "`self` with `src` in place of what `diagonal` would give.",
    examples = function() return { { samples.real(3, 4), samples.real(2), 2 } } end,
  }
)

aten:op(
  "as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) -> Tensor",
  function(x, source, size, stride, offset)
    local result = x:clone()
    for dim = 0, x:numel() > 0 and x.ndim - 1 or -1 do
      check(x:size(dim) == 1 or result:stride(dim) == x:stride(dim), "self must be dense; call :contiguous() first")
    end
    copy_into(result:as_strided(size, stride, offset and offset - x:storage_offset() or 0), source)
    return result
  end,
  {
    reads_offset = true,
    doc = "A dense `self`, with `src` in place of the part of it that `as_strided` would give.",
    examples = function() return { { samples.real(3, 3), samples.real(2, 2), { 2, 2 }, { 1, 3 }, 1 } } end,
    inplace = false,
  }
)

prims:op("first_nonzero(Tensor mask, int count) -> Tensor", "first_nonzero", {
  composite = function(mask, count)
    -- A row's element comes after all those whose running count is at most the row's number.
    local counts, coordinates = mask:flatten():cumsum(0):clamp_max(count), {}
    local places = counts:new_zeros({ count + 1 }):scatter_add(0, counts, 1):slice(0, 0, count):cumsum(0)
    for dim = mask.ndim, 1, -1 do
      coordinates[dim], places = places % mask.shape[dim], places // mask.shape[dim]
    end
    return aten.stack(coordinates, 1)
  end,
  examples = samples.call(samples.mask, { 2, 3 }, 4),
  inplace = false,
})

aten:op("nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor", function(x, size, fill_value)
  check(size >= 0 and size < math.maxinteger, "size must be a count, not %d", size)
  if x:numel() == 0 or x.ndim == 0 then return x:new_full({ size, x.ndim }, fill_value, { dtype = "int64" }) end
  local mask = x:bool()
  local is_found = aten.arange(size, { device = x.device }):lt(mask:sum()):unsqueeze(1)
  return aten.where(is_found, prims.first_nonzero(mask, size), fill_value)
end, {
  fuse = true,
  doc = "`nonzero`, cut or padded to `size` rows. Its shape does not depend on values, so it can be compiled.",
  examples = samples.call(samples.mask, { 2, 3 }, { size = 4 }),
  inplace = false,
})
