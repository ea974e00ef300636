-- What the formats share about the tensors that they hold.
local core = require("tenon.core")
local named_tree = require("tenon.util.named_tree")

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

--- Checks a table of tensors, which may be nested. Gives their dotted names in order, and the tensors by those.
---@param nested any
---@param format_name string
---@param fail tenon.Fail
---@return string[]
---@return table<string, tenon.Tensor>
function layout.names(nested, format_name, fail)
  if type(nested) ~= "table" then
    fail("%s holds a table of tensors by name, not %s", format_name, core.describe(nested))
  end
  local function refuse(name, value) fail("'%s' is %s, not a tensor", name, core.describe(value)) end
  local tensors, names = named_tree.by_name(nested, fail, refuse), {}
  for name in pairs(tensors) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names, tensors
end

return layout
