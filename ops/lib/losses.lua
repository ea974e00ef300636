-- What the loss functions share. A `reduction` of 0 gives each loss, 1 their mean and 2 their sum.
local core = require("tenon.core")
local support = require("ops.lib.support")

local check = support.check

local losses = { NONE = 0, MEAN = 1, SUM = 2 }

local BY_NAME = { none = losses.NONE, mean = losses.MEAN, sum = losses.SUM }

---@param reduction integer
function losses.check_reduction(reduction)
  local is_known = reduction >= losses.NONE and reduction <= losses.SUM
  check(is_known, "reduction must be 0 (none), 1 (mean) or 2 (sum), not %d", reduction)
end

--- The number of a reduction that torch.nn.functional gives by name.
---@param name string
---@return integer
function losses.reduction_named(name)
  return (check(BY_NAME[name], "reduction must be 'none', 'mean' or 'sum', not '%s'", name))
end

--- The mean is over `total_weight`, which is the number of losses by default.
---@param values tenon.Tensor
---@param reduction integer
---@param dtype string
---@param total_weight tenon.Tensor|number|nil
---@return tenon.Tensor
function losses.reduce(values, reduction, dtype, total_weight)
  losses.check_reduction(reduction)
  if reduction == losses.NONE then return values:to(dtype) end
  return (reduction == losses.MEAN and values:sum() / (total_weight or values:numel()) or values:sum()):to(dtype)
end

--- Defines a loss whose schema has `int reduction=1`, and an overload `named` that takes the reduction by name.
---@param library tenon.BundledLibrary
---@param schema string
---@param body function
---@param options table Its first example must end before the reduction. `batchmean` allows that reduction by name.
function losses.define(library, schema, body, options)
  options.inplace, options.recompute = false, options.fuse
  library:op(schema, body, options)
  local name, overload, before, after = schema:match("^([%w_]+)%.?([%w_]*)(.*)int reduction=1(.*)$")
  local position = select(2, before:gsub(",", "")) + 1
  local function by_name(...)
    local arguments = table.pack(...)
    local x, is_by_batch = arguments[1], options.batchmean and arguments[position] == "batchmean"
    arguments[position] = is_by_batch and losses.NONE or losses.reduction_named(arguments[position])
    local op = library[name][overload == "" and "default" or overload]
    local loss = core.invoke(op, table.unpack(arguments, 1, arguments.n))
    return is_by_batch and losses.reduce(support.widen(loss), losses.MEAN, loss.dtype, x.shape[1] or 1) or loss
  end
  local named = overload == "" and "named" or overload .. "_named"
  library:op(('%s.%s%sstr reduction="mean"%s'):format(name, named, before, after), by_name, {
    examples = function()
      local call = options.examples()[1]
      call[#call + 1] = { reduction = "sum" }
      return { call }
    end,
    check_grad = false, -- those of the other overload are checked
    inplace = false,
  })
end

return losses
