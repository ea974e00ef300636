-- PyTorch's arguments for where and how a new tensor is laid out.
local support = require("ops.lib.support")

local placement = {}

--- The keyword-only arguments of a factory.
placement.OPTIONS = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"

--- Checks a layout and a device, and tells whether the tensor is to have no elements.
---@param layout string?
---@param device string?
---@return boolean
function placement.is_meta(layout, device)
  if layout == nil and device == nil then return false end
  support.check(layout == nil or layout == "strided", "the layout must be 'strided', not '%s'", layout)
  support.check(
    device == nil or device == "cpu" or device == "meta",
    "the device must be 'cpu' or 'meta', not '%s'",
    device
  )
  return device == "meta"
end

local CHANNELS_LAST_DIMS = { channels_last = 4, channels_last_3d = 5 }

--- For a channels-last format, gives the dims in memory order, and the permutation that undoes that. Else nothing.
---@param ndim integer
---@param memory_format string?
---@return integer[]? order
---@return integer[]? back
function placement.order(ndim, memory_format)
  if memory_format == nil or memory_format == "contiguous_format" or memory_format == "preserve_format" then
    return nil
  end
  local needed = support.check(CHANNELS_LAST_DIMS[memory_format], "unknown memory format '%s'", memory_format)
  support.check(ndim == needed, "%s needs a tensor of %d dims, not %d", memory_format, needed, ndim)
  return support.concat(0, support.range(2, ndim), 1), support.concat(0, ndim - 1, support.range(1, ndim - 1))
end

return placement
