-- Reading and writing by index on a device.
local core = require("tenon.core")
local selections = require("tenon.devices.selection")
local support = require("tenon.devices.support")

local aten, prims, as_bits = support.aten, support.prims, support.as_bits

--- Sees the parts of complex numbers as one more dim, of the selection and of the tensors.
---@param indices tenon.Tensor[]
---@param places integer[]
---@param size integer[]
---@param ... tenon.Tensor
---@return tenon.DeviceSelection
---@return tenon.Tensor ...
local function real_selection(indices, places, size, ...)
  local tensors = { ... }
  if core.dtypes[tensors[1].dtype].kind == "complex" then
    for i, index in ipairs(indices) do
      indices[i] = aten.unsqueeze(index, -1)
    end
    places[#places + 1], size[#size + 1] = #size, 2
    for i, x in ipairs(tensors) do
      tensors[i] = aten.view_as_real(x)
    end
  end
  return selections.new(indices, places, size), table.unpack(tensors)
end

---@param size integer[]
---@return boolean
local function is_empty(size) return math.min(1, table.unpack(size)) == 0 end

local forms = {}

function forms.gather(result, source, indices, places, size)
  local selection, y, x = real_selection(indices, places, size, result, source)
  if is_empty(size) then return selection:check(x) end
  selection:launch("read", true, as_bits(x), as_bits(y))
end

function forms.scatter(result, source, indices, places, size, given)
  local selection, y, x, values = real_selection(indices, places, size, result, source, given)
  selection:check(x)
  core.assign(y, x)
  if not is_empty(size) then selection:write_in_order(as_bits(y), as_bits(values)) end
end

for name, op in pairs({ scatter_sum = "add", scatter_prod = "mul", scatter_amax = "maximum", scatter_amin = "minimum" }) do
  forms[name] = function(result, source, indices, places, size, given, include_self)
    if op ~= "add" then support.refuse_complex(result) end
    local selection, y, x, values = real_selection(indices, places, size, result, source, given)
    selection:check(x)
    if is_empty(size) then return core.assign(y, x) end
    -- Atomic operations take whole words, and a narrow float is then rounded only once.
    local dtype = x.dtype == "bool" and "int64" or core.dtypes[x.dtype].compute
    local totals, terms = dtype == y.dtype and y or prims.empty(y.shape, dtype, y.device), aten.to(values, dtype)
    core.assign(totals, x)
    if not include_self then
      -- An extreme can start from any of its values.
      local identity = op == "add" and 0 or op == "mul" and 1
      local start = identity and prims.full({}, dtype, y.device, identity) or terms
      selection:launch("write", false, as_bits(totals), as_bits(start))
    end
    selection:launch(op, false, totals, terms)
    core.assign(y, totals)
  end
end

return forms
