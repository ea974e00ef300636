-- Reading elements by index or by mask.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local selection = require("ops.lib.selection")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, concat, sub = support.check, support.concat, support.sub

aten:op(
  "index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
  function(x, indices) return selection.read(x, selection.advanced(x, indices)) end,
  {
    doc = "NumPy's advanced indexing, by an index tensor, a mask or None for each dim.",
    examples = function()
      local rows, columns = samples.integers(3, 2, 1), samples.integers(4, 3)
      return { { samples.real(3, 2, 4), { rows, core.none, columns } }, { samples.real(2, 4), { core.none, columns } } }
    end,
    inplace = false,
  }
)

aten:op("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor", function(x, dim, index)
  local picked = selection.read(x, selection.elements(x, dim, index))
  return picked.ndim > index.ndim and picked:squeeze(0) or picked
end, {
  doc = "For each element of `index`, the one of `self` at that position along `dim`, and at its own along the rest.",
  examples = function() return { { samples.real(3, 4), 1, samples.integers(4, 2, 5) } } end,
  inplace = false,
})

aten:op("index_select(Tensor self, int dim, Tensor index) -> Tensor", function(x, dim, index)
  check(index.ndim <= 1, "the index must be a vector, not %s", index.shape)
  check(x.ndim > 0 or index:numel() == 1, "a 0-d tensor takes one index, not %d", index:numel())
  return selection.read(x, selection.slices(x, dim, index:view(x.ndim > 0 and { index:numel() } or {})))
end, {
  doc = "The slices at the given positions along `dim`.",
  examples = function() return { { samples.real(2, 3, 2), 1, samples.integers(3, 4) } } end,
  inplace = false,
})

aten:op("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", function(x, indices, dim)
  if not dim then return x:flatten():gather(0, indices:flatten()) end
  check(x.ndim == indices.ndim, "the indices %s must have as many dims as the tensor %s", indices.shape, x.shape)
  if x.ndim == 0 then return x:gather(dim, indices) end
  dim = support.wrap_dim(dim, x.ndim)
  local function resized(shape, size) return concat(sub(shape, 1, dim), size, sub(shape, dim + 2)) end
  local shape = support.broadcast_shapes(resized(x.shape, 1), resized(indices.shape, 1))
  return x:expand(resized(shape, -1)):gather(dim, indices:expand(resized(shape, -1)))
end, {
  doc = "Like `gather`, but the other dims broadcast. Without `dim`, both tensors are flattened.",
  examples = function() return { { samples.real(3, 4), samples.integers(4, 1, 2), 1 } } end,
  inplace = false,
})

aten:op("nonzero(Tensor self) -> Tensor", function(x)
  local mask = x:to("bool"):contiguous()
  return prims.nonzero(mask, x.device ~= "cpu" and x.device ~= "meta" and mask:sum():item() or nil)
end, {
  doc = "A row of coordinates for each element that is not 0, in row-major order.",
  examples = samples.call(samples.mask, { 2, 3 }),
  value_dependent = true,
  inplace = false,
})

aten:op("masked_select(Tensor self, Tensor mask) -> Tensor", function(x, mask)
  check(mask.dtype == "bool", "the mask must be bool, not %s", mask.dtype)
  local shape = support.broadcast_shapes(x.shape, mask.shape)
  return aten.index(x:expand(shape):flatten(), { mask:expand(shape):flatten() })
end, {
  doc = "A vector of the elements where `mask` holds. The two broadcast.",
  examples = function() return { { samples.real(2, 3), samples.mask(3) } } end,
  value_dependent = true,
  inplace = false,
})
