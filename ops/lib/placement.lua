-- PyTorch's arguments for where and how a new tensor is laid out.
local support = require("ops.lib.support")

local placement = {}

--- The keyword-only arguments of a factory.
placement.OPTIONS = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"

--- Checks a layout, and gives the device to make a tensor on. The primitive checks that.
---@param layout string?
---@param device string?
---@return string
function placement.device(layout, device)
  if layout ~= nil then support.check(layout == "strided", "the layout must be 'strided', not '%s'", layout) end
  return device or "cpu"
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
