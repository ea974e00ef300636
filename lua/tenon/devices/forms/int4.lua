-- Products with 4-bit weights on a device. A few rows read the codes as they are, and more rows unpack them first.
local core = require("tenon.core")
local matmul = require("tenon.devices.forms.matmul").matmul
local rows = require("tenon.devices.rows")
local support = require("tenon.devices.support")

local aten, prims, parallel = support.aten, support.prims, support.parallel

local FEW_ROWS, INT8_BLOCK, INT8_MAX = 4, 32, 127

local multiply_packed = rows.kernel(function(row, x, y, codes, scales, zeros, group_size)
  local b, type = row.b, core.dtypes[x.dtype].compute
  local total = row:reduce("add", type, function(k)
    local byte, group = b:load("int64", codes, { b:op("shift_right", k, 1) }), row:apply("trunc_divide", k, group_size)
    local code = b:op("and", b:op("shift_right", byte, b:op("mul", b:op("and", b:op("not", k), 1), 4)), 15)
    local scaled = b:op("mul", b:convert(type, b:op("sub", code, 8)), b:load(type, scales, { group }))
    return b:op("mul", b:load(type, x, { k }), b:op("add", scaled, b:load(type, zeros, { group })))
  end)
  row:store_once(y, total)
end)

local unpack_weights = support.kernel(function(weights, codes, pairs, group_size)
  for row in parallel(#weights) do
    for k in parallel(weights:size(1)) do
      local code, pair = codes:get(row, k >> 1) >> 4 * (~k & 1) & 15, pairs[k // group_size][row]
      weights:set(row, k, (code - 8) * pair:get(0) + pair:get(1))
    end
  end
end)

--- Rounds each block of neighbours to 255 levels.
---@param x tenon.Tensor
---@return tenon.Tensor
local function rounded(x)
  local blocks = aten.reshape(aten.to(x, "float32"), { -1, INT8_BLOCK })
  local largest = aten.amax(aten.abs(blocks), -1, true)
  local levels = aten.round(blocks / aten.where(aten.eq(largest, 0), 1, largest) * INT8_MAX)
  return aten.view(levels * (largest / INT8_MAX), x.shape)
end

local forms = {}

function forms.int4_matmul(result, source, codes, group_size, pairs, activation_dtype)
  if result:numel() == 0 or source:numel() == 0 then return aten.zero_(result) end
  local width, depth = #codes, source:size(-1)
  local x, y = aten.reshape(source, { -1, depth }), aten.view(result, { -1, width })
  if activation_dtype and x.dtype ~= "float64" then x = rounded(x) end
  if #x <= FEW_ROWS then
    local function per_result(operand) return aten.expand(operand, { #x, width, operand:size(-1) }) end
    local scales, zeros = aten.select(pairs, 2, 0).T, aten.select(pairs, 2, 1).T
    x, y = per_result(aten.unsqueeze(x, 1)), aten.unsqueeze(y, 2)
    return multiply_packed(x, y, per_result(codes), per_result(scales), per_result(zeros), group_size)
  end
  local weights = prims.empty({ width, depth }, core.dtypes[x.dtype].compute, x.device)
  unpack_weights(weights, codes, pairs, group_size)
  support.fill_densely(y, weights.dtype, function(product) matmul(product, x, weights.T) end)
end

return forms
