-- Pooling and resampling on a device, and their adjoints. A thread gathers one result, so no sum is atomic. The kernels
-- see [outer, depth, height, width, inner], where the channels are `inner` if they lie innermost in memory.
local core = require("tenon.core")
local support = require("tenon.devices.support")
local windows = require("tenon.devices.windows")

local aten, parallel = support.aten, support.parallel

local FIRST <const> = 0
local COUNT <const> = 1
local DIVISOR <const> = 2

local UNIT_AXIS, LEAST_SCALE = { "sliding", 1, 1, 0, 1, false, 0 }, 0x1p-47

---@param y tenon.Tensor
---@param visit fun(outer: integer, d: integer, h: integer, w: integer, inner: integer)
local function each_result(y, visit)
  for outer in parallel(#y) do
    for d in parallel(y:size(1)) do
      for h in parallel(y:size(2)) do
        for w in parallel(y:size(3)) do
          for inner in parallel(y:size(4)) do
            visit(outer, d, h, w, inner)
          end
        end
      end
    end
  end
end

-- Ties go to the first element in row-major order, and NaN beats all.
local find_largest = support.kernel(function(y, places, x, spans, lowest, depth_step, height_step, width_step)
  each_result(y, function(outer, d, h, w, inner)
    local best, place = lowest, -1
    for i = 0, spans:get(0, d, COUNT) - 1 do
      for j = 0, spans:get(1, h, COUNT) - 1 do
        for k = 0, spans:get(2, w, COUNT) - 1 do
          local layer, row = spans:get(0, d, FIRST) + i * depth_step, spans:get(1, h, FIRST) + j * height_step
          local column = spans:get(2, w, FIRST) + k * width_step
          local value = x:get(outer, layer, row, column, inner)
          local is_larger = value > best or value ~= value
          if x.dtype == "uint64" then is_larger = math.ult(best, value) end
          if is_larger or place < 0 then
            best, place = value, (layer * x:size(2) + row) * x:size(3) + column
          end
        end
      end
    end
    y:set(outer, d, h, w, inner, best)
    if places then places:set(outer, d, h, w, inner, place) end
  end)
end)

-- With no `weights` it takes means. Going backwards, `forward_spans` are those that the weights belong to.
local combine = support.kernel(function(y, x, spans, weights, forward_spans, zero)
  local function weight(axis, own, other)
    if not weights then return 1 end
    if forward_spans then
      own, other = other, own
    end
    return weights:get(axis, own, math.min(other - (forward_spans or spans):get(axis, own, FIRST), 1))
  end
  local function span(axis, own)
    return spans:get(axis, own, FIRST), spans:get(axis, own, FIRST) + spans:get(axis, own, COUNT) - 1
  end
  each_result(y, function(outer, d, h, w, inner)
    local first_layer, last_layer = span(0, d)
    local first_row, last_row = span(1, h)
    local first_column, last_column = span(2, w)
    local sum = zero
    for layer = first_layer, last_layer do
      for row = first_row, last_row do
        for column = first_column, last_column do
          local share = weight(0, d, layer) * weight(1, h, row) * weight(2, w, column)
          sum = sum + share * x:get(outer, layer, row, column, inner)
        end
      end
    end
    if not weights then
      local divisor = spans:get(0, d, DIVISOR) * spans:get(1, h, DIVISOR) * spans:get(2, w, DIVISOR)
      sum = y:is_floating_point() and sum / divisor or (sum - math.fmod(sum, divisor)) // divisor
    end
    y:set(outer, d, h, w, inner, sum)
  end)
end)

--- The last sizes of a tensor, with 1 for each of the three axes that the operation lacks.
---@param x tenon.Tensor
---@param axes integer
---@return integer[]
local function axis_sizes(x, axes) return table.move(x.shape, x.ndim - axes + 1, x.ndim, 4 - axes, { 1, 1, 1 }) end

--- Gives the function that shows a tensor as the kernels see it, and the tables of the windows.
---@param result tenon.Tensor
---@param x tenon.Tensor
---@param axes integer
---@param is_adjoint boolean
---@param rule_for fun(axis: integer): any[]
---@return fun(tensor: tenon.Tensor): tenon.Tensor
---@return tenon.WindowTables
local function prepare(result, x, axes, is_adjoint, rule_for)
  local rules, is_channels_last = { UNIT_AXIS, UNIT_AXIS, UNIT_AXIS }, not result:is_contiguous()
  for axis = 1, axes do
    rules[3 - axes + axis] = rule_for(axis)
  end
  local function shown(tensor)
    local depth, height, width = table.unpack(axis_sizes(tensor, axes))
    if not is_channels_last then return aten.reshape(tensor, { -1, depth, height, width, 1 }) end
    return aten.reshape(aten.movedim(tensor, -axes - 1, -1), { -1, depth, height, width, tensor:size(-axes - 1) })
  end
  local sources, results = axis_sizes(is_adjoint and result or x, axes), axis_sizes(is_adjoint and x or result, axes)
  return shown, windows.tabulate(result.device, sources, results, rules, is_adjoint)
end

---@param result tenon.Tensor
---@param places tenon.Tensor?
---@param x tenon.Tensor
---@param dilation integer[]
---@param rule_for fun(axis: integer): any[]
local function take_largest(result, places, x, dilation, rule_for)
  if result:numel() == 0 then return end
  local shown, tables = prepare(result, x, #dilation, false, rule_for)
  local traits, steps = core.dtypes[x.dtype], table.move(dilation, 1, #dilation, 4 - #dilation, { 1, 1, 1 })
  local lowest = traits.kind == "float" and -math.huge or traits.signed and -1 << 8 * traits.size - 1 or 0
  find_largest(shown(result), places and shown(places), shown(x), tables.spans, lowest, table.unpack(steps))
end

---@param result tenon.Tensor
---@param x tenon.Tensor
---@param adjoint_size integer[]?
---@param axes integer
---@param is_mean boolean
---@param rule_for fun(axis: integer): any[]
local function take_sums(result, x, adjoint_size, axes, is_mean, rule_for)
  if result:numel() == 0 or x:numel() == 0 then return aten.zero_(result) end
  local shown, tables = prepare(result, x, axes, adjoint_size ~= nil, rule_for)
  local weights = (adjoint_size or not is_mean) and tables.weights or nil
  local zero = weights and 0.0 or support.zero_for(x)
  local spans, forward_spans = tables.adjoint_spans or tables.spans, adjoint_size and tables.spans
  support.fill_densely(
    shown(result),
    weights and result.dtype or support.written_dtype(result),
    function(y) combine(y, shown(x), spans, weights, forward_spans, zero) end
  )
end

---@param scale number
---@return number
local function given_scale(scale) return scale > 0 and math.max(scale, LEAST_SCALE) or 0.0 end

local forms = {}

function forms.max_pool_with_indices(result, places, x, kernel, stride, padding, dilation)
  local function rule_for(i) return { "sliding", kernel[i], stride[i], padding[i], dilation[i], false, 0 } end
  take_largest(result, places, x, dilation, rule_for)
end

function forms.max_pool(result, ...) forms.max_pool_with_indices(result, nil, ...) end

function forms.average_pool(result, x, adjoint_size, kernel, stride, padding, _, counts_padding, divisor)
  take_sums(
    result,
    x,
    adjoint_size,
    #kernel,
    true,
    function(i)
      return {
        "sliding",
        kernel[i],
        stride[i],
        padding[i],
        1,
        counts_padding,
        divisor and (i == 1 and divisor or 1) or 0,
      }
    end
  )
end

function forms.adaptive_pool(result, x, adjoint_size, size)
  local is_global = math.max(table.unpack(size)) == 1 and result:numel() > 0 and x:is_floating_point()
  if is_global and not adjoint_size then
    return core.assign(result, aten.mean(x, { table.unpack({ -1, -2, -3 }, 1, #size) }, true))
  end
  take_sums(result, x, adjoint_size, #size, true, function() return { "adaptive" } end)
end

function forms.resample_nearest(result, x, adjoint_size, size, scales)
  local function rule_for(i) return { "nearest", given_scale(scales[i]) } end
  if adjoint_size then return take_sums(result, x, adjoint_size, #size, false, rule_for) end
  take_largest(result, nil, x, size, rule_for) -- of one element, so the steps do not matter
end

function forms.resample_linear(result, x, adjoint_size, size, scales, aligns_corners)
  local function rule_for(i) return { "linear", given_scale(scales[i]), aligns_corners } end
  take_sums(result, x, adjoint_size, #size, false, rule_for)
end

return forms
