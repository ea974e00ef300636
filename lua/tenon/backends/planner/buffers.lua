-- The memory that a schedule works on: buffers, and views of them.
local core = require("tenon.core")
local strided = require("tenon.tensor.strided")

---@class tenon.Buffer An input, a constant, or a temporary, which may turn out to be an output.
---@field readers table<tenon.Group, boolean> The fusion groups that read it.
---@field writers table<tenon.Group, boolean>
---@field bytes? integer The size of a temporary.
---@field input? integer
---@field constant? tenon.Tensor
---@field output? integer
---@field is_in? tenon.Buffer The input that a temporary is written over.
---@field start? integer Its offset in the arena.

---@class tenon.BufferView: tenon.StridedView Where a value's elements are.
---@field buffer tenon.Buffer
---@field is_weak? boolean

local buffers = {}

-- A table with a metatable is one operand to `tree.each`, and not a list of them.
local BufferView = {}

---@param geometry tenon.StridedView
---@param buffer tenon.Buffer
---@param offset integer? Added to the geometry's own.
---@return tenon.BufferView
function buffers.view(geometry, buffer, offset)
  local view = { buffer = buffer, shape = geometry.shape, strides = geometry.strides, dtype = geometry.dtype }
  view.offset = (offset or 0) + geometry.offset
  return setmetatable(view, BufferView)
end

---@param fields table
---@return tenon.Buffer
function buffers.new(fields)
  fields.readers, fields.writers = {}, {}
  return fields
end

--- Returns a view of the whole of a new temporary that is laid out like `meta`.
---@param meta tenon.Tensor
---@return tenon.BufferView
function buffers.temporary(meta)
  local _, low, high = core.locate(meta)
  return buffers.view(strided.whole(meta), buffers.new({ bytes = high - low }), -low)
end

--- Returns a view of the whole of an input or a constant.
---@param tensor tenon.Tensor
---@param fields table The buffer's.
---@return tenon.BufferView
function buffers.given(tensor, fields)
  local view = buffers.view(strided.whole(tensor), buffers.new(fields))
  view.is_weak = core.is_weak(tensor)
  return view
end

--- Returns where a strided view of `base` lies when the base lies at `view`, or nil if strides cannot express that.
---@param view tenon.BufferView
---@param base tenon.StridedView
---@param geometry tenon.StridedView
---@return tenon.BufferView?
function buffers.within(view, base, geometry)
  local found = strided.compose(base, geometry, view.strides)
  return found and buffers.view(found, view.buffer, view.offset)
end

return buffers
