-- What the formats share about the tensors that they hold.
local core = require("tenon.core")

local layout = { MAX_DIMS = core.limits.dims }

local MAX_EXTENT = core.limits.extent

--- Gives nil for a shape that no tensor can have.
---@param dtype string
---@param shape integer[] None is negative.
---@return integer?
function layout.bytes(dtype, shape)
  local extent, is_empty = core.dtypes[dtype].size, false
  for _, size in ipairs(shape) do
    if size > MAX_EXTENT // extent then return nil end
    extent, is_empty = extent * math.max(size, 1), is_empty or size == 0
  end
  return is_empty and 0 or extent
end

---@param value any
---@param format_name string
---@param fail tenon.Fail
function layout.check_tensor(value, format_name, fail)
  if core.is_tensor(value) then return end
  local hint = type(value) == "table" and "; .safetensors and .npz files hold tables of them" or ""
  fail("%s holds one tensor, not %s%s", format_name, core.describe(value), hint)
end

--- Checks a table of tensors by name, and gives the names in order.
---@param tensors any
---@param format_name string
---@param fail tenon.Fail
---@return string[]
function layout.names(tensors, format_name, fail)
  if type(tensors) ~= "table" then
    fail("%s holds a table of tensors by name, not %s", format_name, core.describe(tensors))
  end
  local names = {}
  for name, tensor in pairs(tensors) do
    if type(name) ~= "string" or not utf8.len(name) then fail("%s cannot name a tensor", core.describe(name)) end
    if not core.is_tensor(tensor) then fail("'%s' is %s, not a tensor", name, core.describe(tensor)) end
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

return layout
