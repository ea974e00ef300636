-- Selections: the elements of a tensor that index tensors pick. Every indexing op builds one, and then reads it with
-- the gather primitive or writes it with a scatter. src/prims/indexing/selection.h says what the fields mean.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local support = require("ops.lib.support")

local prims = bundled.prims
local check, concat, sub = support.check, support.concat, support.sub

---@class tenon.Selection
---@field indices tenon.Tensor[]
---@field places integer[]
---@field size integer[]

local selection = {}

local PICKED = -1

--- The place of a dim that an index picks from.
selection.PICKED = PICKED

--- The shape of `x`, where a 0-d tensor counts as having one element along one dim.
---@param x tenon.Tensor
---@return integer[]
function selection.sizes_of(x) return x.ndim > 0 and x.shape or { 1 } end

---@param index tenon.Tensor
---@param count integer
---@return tenon.Tensor
local function with_trailing_dims(index, count)
  for _ = 1, index:numel() == 1 and 0 or count do -- a single index broadcasts as it is
    index = index:unsqueeze(-1)
  end
  return index
end

--- One element for each of `index`, which gives its position along `dim` and shares the others: `gather`'s selection.
---@param x tenon.Tensor
---@param dim integer
---@param index tenon.Tensor
---@return tenon.Selection
function selection.elements(x, dim, index)
  local sizes, size, places = selection.sizes_of(x), selection.sizes_of(index), {}
  dim = support.wrap_dim(dim, #sizes)
  if index:numel() == 0 then -- PyTorch asks nothing of an empty index
    local indices = {}
    for d = 1, #sizes do
      indices[d], places[d] = index:long(), PICKED
    end
    return { indices = indices, places = places, size = size }
  end
  check(#size == #sizes, "the index %s must have as many dims as the tensor %s", size, sizes)
  for d = 1, #sizes do
    places[d] = d == dim + 1 and PICKED or d - 1
    check(d == dim + 1 or size[d] <= sizes[d], "the index %s may exceed the tensor %s only in dim %d", size, sizes, dim)
  end
  return { indices = { index }, places = places, size = index.ndim + x.ndim == 0 and {} or size }
end

--- One slice across `dim` for each of `index`, whose dims take its place: the selection of `index_select`.
---@param x tenon.Tensor
---@param dim integer
---@param index tenon.Tensor
---@return tenon.Selection
function selection.slices(x, dim, index)
  local sizes, places, size = selection.sizes_of(x), {}, {}
  dim = support.wrap_dim(dim, #sizes)
  for d = 1, #sizes do
    if d == dim + 1 then
      places[d] = PICKED
      table.move(index.shape, 1, index.ndim, d, size)
    else
      places[d], size[#size + 1] = #size, sizes[d]
    end
  end
  return { indices = { with_trailing_dims(index, #sizes - dim - 1) }, places = places, size = size }
end

---@param index tenon.Tensor|userdata A tensor or None.
---@return boolean
function selection.is_mask(index) return index ~= core.none and (index.dtype == "bool" or index.dtype == "uint8") end

--- Raises unless the mask has the sizes of the dims from `dim` on.
---@param mask tenon.Tensor
---@param shape integer[]
---@param dim integer
function selection.check_mask(mask, shape, dim)
  local fits = support.same_sizes(mask.shape, sub(shape, dim + 1, dim + mask.ndim))
  check(fits, "the mask %s does not match the tensor %s from dim %d on", mask.shape, shape, dim)
end

--- Turns masks into positions. Gives an index for each dim (from 1) that has one, the shape that they broadcast to, and
--- how many other dims come before it: none, unless the indices stand side by side.
---@param shape integer[]
---@param items (tenon.Tensor|userdata)[]
---@return table<integer, tenon.Tensor> by_dim
---@return integer[] picked_shape
---@return integer dims_before
local function resolve(shape, items)
  local by_dim, picked_shape, dims_before, dim, previous = {}, {}, nil, 0, nil
  for i, item in ipairs(items) do
    if item ~= core.none then
      dims_before, previous = not previous and dim or previous == i - 1 and dims_before or 0, i
    end
    if selection.is_mask(item) then
      ---@cast item tenon.Tensor
      selection.check_mask(item, shape, dim)
      local positions = item:nonzero()
      for d = 1, item.ndim do
        by_dim[dim + d] = positions:select(1, d - 1)
      end
      picked_shape, dim = support.broadcast_shapes(picked_shape, { #positions }), dim + item.ndim
    elseif item ~= core.none then
      picked_shape, dim = support.broadcast_shapes(picked_shape, item.shape), dim + 1
      by_dim[dim] = item
    else
      dim = dim + 1
    end
  end
  check(dim <= #shape, "too many indices for a tensor of shape %s", shape)
  return by_dim, picked_shape, dims_before or 0
end

--- NumPy's advanced indexing. Each item is an index tensor, a mask over as many dims as it has, or None to keep a dim.
---@param x tenon.Tensor
---@param items (tenon.Tensor|userdata)[]
---@return tenon.Selection
function selection.advanced(x, items)
  local shape, indices, places, kept = x.shape, {}, {}, {}
  local by_dim, picked_shape, dims_before = resolve(shape, items)
  for d, size in ipairs(shape) do
    if by_dim[d] then
      indices[#indices + 1], places[d] = by_dim[d], PICKED
    else
      kept[#kept + 1], places[d] = size, #kept + (#kept < dims_before and 0 or #picked_shape)
    end
  end
  for i, index in ipairs(indices) do
    indices[i] = with_trailing_dims(index, #kept - dims_before)
  end
  local size = concat(sub(kept, 1, dims_before), picked_shape, sub(kept, dims_before + 1))
  return { indices = indices, places = places, size = size }
end

---@param x tenon.Tensor
---@param selected tenon.Selection
---@return tenon.Tensor
function selection.read(x, selected)
  if x.ndim < #selected.places then x = x:unsqueeze(0) end
  return prims.gather(x, selected.indices, selected.places, selected.size)
end

--- Gives `x` with the selection changed by a scatter primitive.
---@param in_place boolean
---@param scatter string The primitive's name.
---@param x tenon.Tensor
---@param selected tenon.Selection
---@param ... any Its arguments from `values` on.
---@return tenon.Tensor
function selection.write(in_place, scatter, x, selected, ...)
  if x.ndim < #selected.places then
    return selection.write(in_place, scatter, x:unsqueeze(0), selected, ...):squeeze(0)
  end
  return prims[in_place and scatter .. "_" or scatter](x, selected.indices, selected.places, selected.size, ...)
end

return selection
