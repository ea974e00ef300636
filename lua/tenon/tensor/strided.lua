-- Any chain of views is one view: a shape, strides and an offset into its base's elements, as they lie under the
-- base's layout. This is the geometry of strided views; ops/prims/strided.lua reads and writes them.
local core = require("tenon.core")

---@class tenon.StridedView
---@field shape integer[]
---@field strides integer[]
---@field offset integer In bytes, from the base's first element.
---@field dtype string

local strided = {}

--- Whether two lists of strides place the elements of `shape` alike.
---@param shape integer[]
---@param a integer[]
---@param b integer[]
---@return boolean
function strided.same_strides(shape, a, b)
  for d, size in ipairs(shape) do
    if size > 1 and a[d] ~= b[d] then return false end
  end
  return true
end

--- The dims, counted from 0, from the outermost in memory to the innermost. Ties keep their order.
---@param strides integer[]
---@return integer[]
function strided.dim_order(strides)
  local order = {}
  for d = 1, #strides do
    order[d] = d - 1
  end
  table.sort(order, function(a, b)
    if strides[a + 1] == strides[b + 1] then return a < b end
    return strides[a + 1] > strides[b + 1]
  end)
  return order
end

---@param a integer[]
---@param b integer[]
---@return boolean
function strided.same_shape(a, b)
  for d = 1, math.max(#a, #b) do
    if a[d] ~= b[d] then return false end
  end
  return true
end

---@param a tenon.StridedView
---@param b tenon.StridedView
---@return boolean
function strided.same(a, b)
  return a.offset == b.offset
    and a.dtype == b.dtype
    and strided.same_shape(a.shape, b.shape)
    and strided.same_strides(a.shape, a.strides, b.strides)
end

--- The view that is the whole of a tensor.
---@param tensor tenon.Tensor
---@return tenon.StridedView
function strided.whole(tensor)
  return { shape = tensor.shape, strides = tensor:stride(), offset = 0, dtype = core.stored_dtype(tensor) }
end

---@param view tenon.StridedView
---@return tenon.Tensor
function strided.meta(view) return core.meta(view.dtype, view.shape, view.strides, view.offset) end

--- The bytes of a view's elements.
---@param view tenon.StridedView
---@return integer
function strided.bytes(view)
  local bytes = core.dtypes[view.dtype].size
  for _, size in ipairs(view.shape) do
    bytes = bytes * size
  end
  return bytes
end

--- Where a view shows each element of its base once, gives the base as a view of it.
---@param base tenon.StridedView
---@param view tenon.StridedView
---@return tenon.StridedView?
function strided.inverse(base, view)
  if strided.bytes(base) ~= strided.bytes(view) then return nil end
  local meta = strided.meta(view)
  local _, low, high = core.locate(meta)
  local _, base_low, base_high = core.locate(strided.meta(base))
  if low + view.offset ~= base_low or high + view.offset ~= base_high or core.overlaps_itself(meta) then return nil end
  return { shape = base.shape, strides = base.strides, offset = -view.offset, dtype = base.dtype }
end

--- The base's dims from the outermost in, with positive strides, merged where both layouts allow.
---@param base tenon.StridedView
---@param actual integer[]
---@return { size: integer, stride: integer, actual: integer }[] dims
---@return integer origin Where their index 0 lies under the base's layout.
---@return integer actual_origin
local function ordered_dims(base, actual)
  local dims, origin, actual_origin = {}, 0, 0
  for d, size in ipairs(base.shape) do
    local sign = base.strides[d] < 0 and -1 or 1
    if size > 1 then dims[#dims + 1] = { size = size, stride = sign * base.strides[d], actual = sign * actual[d] } end
    if sign < 0 then
      origin, actual_origin = origin + (size - 1) * base.strides[d], actual_origin + (size - 1) * actual[d]
    end
  end
  table.sort(dims, function(a, b) return a.stride > b.stride end)
  for d = #dims - 1, 1, -1 do
    local outer, inner = dims[d], dims[d + 1]
    if outer.stride == inner.stride * inner.size and outer.actual == inner.actual * inner.size then
      inner.size = inner.size * outer.size
      table.remove(dims, d)
    end
  end
  return dims, origin, actual_origin
end

--- The index of the element at `position`, or nil if there is none.
---@param dims table[]
---@param position integer
---@return integer[]?
local function index_at(dims, position)
  local index = {}
  for d, dim in ipairs(dims) do
    index[d], position = position // dim.stride, position % dim.stride
    if index[d] < 0 or index[d] >= dim.size then return nil end
  end
  return position == 0 and index or nil
end

--- Gives the view as it is when the base's elements really lie at the strides `actual`, or nil if no strides can.
---@param base tenon.StridedView
---@param view tenon.StridedView
---@param actual integer[]
---@return tenon.StridedView?
function strided.compose(base, view, actual)
  if strided.same_strides(base.shape, base.strides, actual) or strided.bytes(view) == 0 then return view end
  local size = core.dtypes[base.dtype].size
  if core.dtypes[view.dtype].size ~= size then return nil end
  local dims, origin, offset = ordered_dims(base, actual)
  local start = view.offset // size - origin
  local first = index_at(dims, start)
  if not first then return nil end
  local lowest, highest, strides = table.move(first, 1, #first, 1, {}), table.move(first, 1, #first, 1, {}), {}
  for w, length in ipairs(view.shape) do
    local second = index_at(dims, length > 1 and start + view.strides[w] or start)
    if not second then return nil end
    strides[w] = 0
    for d, dim in ipairs(dims) do
      local reach = (second[d] - first[d]) * (length - 1)
      lowest[d], highest[d] = lowest[d] + math.min(reach, 0), highest[d] + math.max(reach, 0)
      strides[w] = strides[w] + (second[d] - first[d]) * dim.actual
    end
  end
  for d, dim in ipairs(dims) do
    if lowest[d] < 0 or highest[d] >= dim.size then return nil end
    offset = offset + first[d] * dim.actual
  end
  return { shape = view.shape, strides = strides, offset = offset * size, dtype = view.dtype }
end

--- Strides for a fresh copy of the base in which the view is a view: dense ones if those do, or else its layout.
---@param base tenon.StridedView
---@param view tenon.StridedView
---@return integer[]
function strided.home_strides(base, view)
  local dense = core.dense_like(strided.meta(base)):stride()
  return strided.compose(base, view, dense) and dense or base.strides
end

--- From the last five arguments of `prims::as_strided` and `prims::as_strided_scatter`.
---@param base { shape: integer[], dtype: string }
---@return tenon.StridedView base
---@return tenon.StridedView view
function strided.from_arguments(base, layout, shape, strides, offset, dtype)
  return { shape = base.shape, strides = layout, offset = 0, dtype = base.dtype }, {
    shape = shape,
    strides = strides,
    offset = offset,
    dtype = dtype,
  }
end

--- The reverse.
---@param base tenon.StridedView
---@param view tenon.StridedView
---@return any ...
function strided.arguments(base, view)
  local layout = base.strides
  return layout, view.shape, view.strides, view.offset, view.dtype
end

return strided
