-- Layer norm, sums of deviations, and the repair of norms and spreads whose sums left the range, on a device.
local core = require("tenon.core")
local reductions = require("tenon.devices.forms.reductions")
local rows = require("tenon.devices.rows")
local support = require("tenon.devices.support")

local aten = support.aten

local SMALLEST_NORMAL, LARGEST = 0x1p-1022, { float32 = 0x1.fffffep127, float64 = 0x1.fffffffffffffp1023 }

--- A power of 2 that brings the largest of a row's magnitudes, and of `least`, near to 1.
---@param row tenon.DeviceRow
---@param x tenon.ir.Variable
---@param least tenon.ir.Operand
---@return tenon.ir.Operand
local function scale_for(row, x, least)
  local b = row.b
  local largest = row:reduce("maximum", "float64", function(i) return b:op("abs", b:load("float64", x, { i })) end)
  largest = b:op("max", b:op("max", largest, least), SMALLEST_NORMAL)
  local scale = row:apply("exp2", b:op("neg", b:op("floor", b:op("log2", largest))))
  return b:op("select", b:op("lt", largest, math.huge), scale, 1.0)
end

-- It computes in doubles, so only a row of doubles needs scaling, and a second estimate of its mean.
local normalise = rows.kernel(function(row, x, y, means, rstds, weight, bias, eps, is_centred, positions)
  local b, is_double = row.b, x.dtype == "float64"
  local root = b:op("sqrt", b:op("abs", eps))
  local count, scale, centres = b:convert("float64", row.length), is_double and scale_for(row, x, root) or 1.0, {}
  local function deviation(i)
    local value = b:op("mul", b:load("float64", x, { i }), scale)
    for _, centre in ipairs(centres) do
      value = b:op("sub", value, centre)
    end
    return value
  end
  for k = 1, is_centred and (is_double and 2 or 1) or 0 do
    centres[k] = b:op("div", row:reduce("add", "float64", deviation), count)
  end
  local squares = row:reduce("add", "float64", function(i) return b:op("pow", deviation(i), 2.0) end)
  local variance, padding = b:op("div", squares, count), b:op("mul", root, scale)
  local narrowed = b:op("sqrt", b:op("sub", variance, b:op("mul", padding, padding)))
  local spread = b:op("select", b:op("lt", eps, 0.0), narrowed, row:apply("hypot", b:op("sqrt", variance), padding))
  local rstd = b:op("div", scale, spread)
  row:store_once(means, b:op("div", b:op("add", centres[1] or 0.0, centres[2] or 0.0), scale))
  row:store_once(rstds, rstd)
  row:each(function(i)
    local channel = positions and row:apply("trunc_divide", i, positions) or i
    local value = is_double and b:op("div", deviation(i), spread) or b:op("mul", deviation(i), rstd)
    if weight then value = b:op("mul", value, b:load("float64", weight, { channel })) end
    if bias then value = b:op("add", value, b:load("float64", bias, { channel })) end
    b:store(y, { i }, value)
  end)
end)

local forms = {}

function forms.layer_norm(result, mean, rstd, x, weight, bias, eps, is_centred)
  local samples, groups, channels, positions = table.unpack(x.shape)
  local function in_rows(tensor, length) return aten.reshape(tensor, { samples, groups, length }) end
  local function per_sample(parameter)
    return parameter and aten.expand(aten.select(aten.to(parameter, mean.dtype), 2, 0), { samples, groups, channels })
  end
  local length = channels * positions
  normalise(
    in_rows(x, length),
    in_rows(result, length),
    in_rows(mean, 1),
    in_rows(rstd, 1),
    per_sample(weight),
    per_sample(bias),
    eps,
    is_centred,
    positions > 1 and positions or nil
  )
end

function forms.sum_deviations(result, x, _, estimate, rest, squares)
  local deviations = aten.sub(aten.to(x, result.dtype), estimate)
  if rest then aten.sub_(deviations, rest) end
  if squares then aten.mul_(deviations, deviations) end
  reductions.reduce_sum(result, deviations)
  deviations:free()
end

--- Gives a mask of the estimates whose sums may have overflowed or underflowed, or nil if there is none.
---@param estimates tenon.Tensor Each is a sum to the power of `1 / order`.
---@param order number
---@return tenon.Tensor?
local function find_unsafe(estimates, order)
  local edge, largest = (estimates.dtype == "float32" and 0x1p-96 or 0x1p-960) ^ (1 / order), LARGEST[estimates.dtype]
  local low, high = math.max(order > 0 and edge or 0, 0x1p-1074), order > 0 and largest or math.min(edge, largest)
  if support.is_within(estimates, low, high) then return nil end
  local wide = aten.to(estimates, "float64")
  return aten.logical_not(aten.ge(wide, low) & aten.le(wide, high))
end

---@param reduction string
---@param x tenon.Tensor
---@param model tenon.Tensor It has the shape of the result.
---@return tenon.Tensor
local function reduced(reduction, x, model)
  local result = support.prims.empty(model.shape, x.dtype, x.device)
  reductions[reduction](result, x)
  return result
end

---@param result tenon.Tensor
---@param is_replaced tenon.Tensor
---@param values tenon.Tensor
local function replace(result, is_replaced, values)
  core.assign(result, aten.where(is_replaced, aten.to(values, result.dtype), result))
end

function forms.repair_norm(result, x, _, estimate, order)
  core.assign(result, estimate)
  local is_unsafe = x:numel() > 0 and find_unsafe(result, order)
  if not is_unsafe then return end
  local sizes = aten.abs(aten.to(x, "float64"))
  local unit = reduced(order > 0 and "reduce_max" or "reduce_min", sizes, result)
  local total = reduced("reduce_sum", aten.pow_(aten.div_(sizes, unit), order), result)
  replace(result, is_unsafe & aten.gt(unit, 0) & aten.isfinite(unit), unit * total ^ (1 / order))
end

function forms.repair_spread(spread, mean, x, _, spread_estimate, mean_estimate, freedom, is_root)
  core.assign(spread, spread_estimate)
  core.assign(mean, mean_estimate)
  local is_unsafe = x:numel() > 0 and find_unsafe(spread, is_root and 2 or 1)
  if not is_unsafe then return end
  local values, count = support.prims.convert(x, "float64", true), x:numel() // mean:numel()
  local top, bottom = reduced("reduce_max", values, mean), reduced("reduce_min", values, mean)
  local largest = aten.clamp_min(aten.maximum(top, -bottom), SMALLEST_NORMAL)
  local unit = aten.exp2(aten.clamp_max(aten.floor(aten.log2(largest)), 1023))
  local centre =
    aten.where(aten.eq(top, bottom), top / unit, reduced("reduce_sum", aten.div_(values, unit), mean) / count)
  local rest = reduced("reduce_sum", aten.sub_(values, centre), mean) / count
  aten.sub_(values, rest)
  local variance = reduced("reduce_sum", aten.mul_(values, values), mean) / freedom
  local is_replaced = is_unsafe & aten.isfinite(largest)
  replace(spread, is_replaced, is_root and aten.sqrt(variance) * unit or variance * unit * unit)
  replace(mean, is_replaced, (centre + rest) * unit)
end

return forms
