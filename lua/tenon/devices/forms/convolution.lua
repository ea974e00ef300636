-- Convolution and its gradients on a device: im2col and the device's matrix product, or a direct sum where the groups
-- are too narrow for that. Every tensor is seen with three spatial dims.
local core = require("tenon.core")
local matmul = require("tenon.devices.forms.matmul").matmul
local support = require("tenon.devices.support")

local aten, prims, disjoint = support.aten, support.prims, support.disjoint

--- The columns of a part of the batch have about this many elements.
local MOST_COLUMN_ELEMENTS = 1 << 26

--- Up to this many outputs in a group, a product would read its columns too few times to repay making them.
local FEW_OUTPUTS = 2

-- In the kernels, `...` is the size of the filter, the stride, the padding and the dilation, for each dim in turn.

--- The index that a tap joins to a place, or a negative number if there is none.
---@param place integer
---@param tap integer
---@param size integer
---@param is_transposed true?
---@param ... integer The stride, the padding and the dilation.
---@return integer
local function source_of(place, tap, size, is_transposed, ...)
  local stride, padding, dilation = ...
  local index = place * stride - padding + tap * dilation
  if is_transposed then
    local reach = place + padding - tap * dilation
    index = reach // stride * stride == reach and reach // stride or -1
  end
  return index < size and index or -1
end

--- Sums `term(tap, is_inside, layer, row, column)` over the taps that join a place to a tensor of the given sizes.
---@param term function
---@param total number
---@param x tenon.Tensor It has the sizes.
---@param d integer
---@param h integer
---@param w integer
---@param is_transposed true?
---@param ... integer
---@return number
local function sum_taps(term, total, x, d, h, w, is_transposed, ...)
  local depth, height, width = ..., select(5, ...), (select(9, ...))
  for i = 0, depth - 1 do
    local layer = source_of(d, i, x:size(2), is_transposed, select(2, ...))
    for j = 0, height - 1 do
      local row = source_of(h, j, x:size(3), is_transposed, select(6, ...))
      for k = 0, width - 1 do
        local column = source_of(w, k, x:size(4), is_transposed, select(10, ...))
        total = total + term((i * height + j) * width + k, layer | row | column >= 0, layer, row, column)
      end
    end
  end
  return total
end

--- Visits each sample, channel and place of `y`, so that neighbouring threads take neighbours in memory.
---@param y tenon.Tensor
---@param channels integer
---@param is_channels_last true?
---@param visit fun(n: integer, channel: integer, d: integer, h: integer, w: integer, ...: integer)
---@param ... integer
local function each_place(y, channels, is_channels_last, visit, ...)
  for n in disjoint(#y) do
    for outer in disjoint(is_channels_last and 1 or channels) do
      for d in disjoint(y:size(2)) do
        for h in disjoint(y:size(3)) do
          for w in disjoint(y:size(4)) do
            for inner in disjoint(is_channels_last and channels or 1) do
              visit(n, outer + inner, d, h, w, ...)
            end
          end
        end
      end
    end
  end
end

-- `columns` is [sample, channel, tap, place of `y`], and `y` gives only its shape.
local unfold = support.kernel(function(columns, x, y, zero, is_channels_last, ...)
  each_place(y, x:size(1), is_channels_last, function(n, channel, d, h, w, ...)
    local function copy(tap, is_inside, layer, row, column)
      local value = is_inside and x:get(n, channel, layer, row, column) or zero
      columns:set(n, channel, tap, (d * y:size(3) + h) * y:size(4) + w, value)
      return 0
    end
    sum_taps(copy, 0, x, d, h, w, nil, ...)
  end, ...)
end)

-- The adjoint of `unfold`. Here `x` gives only its shape.
local fold = support.kernel(function(y, columns, x, zero, is_channels_last, ...)
  each_place(y, y:size(1), is_channels_last, function(n, channel, d, h, w, ...)
    local function term(tap, is_inside, layer, row, column)
      return is_inside and columns:get(n, channel, tap, (layer * x:size(3) + row) * x:size(4) + column) or zero
    end
    y:set(n, channel, d, h, w, sum_taps(term, zero, x, d, h, w, true, ...))
  end, ...)
end)

-- `weight` is [group, output, input, tap].
local convolve_directly = support.kernel(function(y, x, weight, zero, is_channels_last, is_transposed, ...)
  local outputs, inputs = weight:size(1), weight:size(2)
  each_place(y, y:size(1), is_channels_last, function(n, channel, d, h, w, ...)
    local group, sum = channel // outputs, zero
    for input = 0, inputs - 1 do
      local taps, source = weight[group][channel - group * outputs][input], x[n][group * inputs + input]
      local function term(tap, is_inside, layer, row, column)
        return is_inside and taps:get(tap) * source:get(layer, row, column) or zero
      end
      sum = sum_taps(term, sum, x, d, h, w, is_transposed, ...)
    end
    y:set(n, channel, d, h, w, sum)
  end, ...)
end)

--- A convolution as products of matrices [group, row, column]. With the channels last, each is transposed in memory,
--- and the taps of the columns come before their channels.
---@class tenon.DeviceConvolution
---@field groups integer
---@field taps integer
---@field sliding integer[] What the kernels take as `...`.
---@field is_channels_last true?
---@field is_pointwise boolean
local Convolution = {}
Convolution.__index = Convolution

---@param x tenon.Tensor
---@return tenon.Tensor
local function as_volumes(x)
  while x.ndim < 5 do
    x = aten.unsqueeze(x, 2)
  end
  return x
end

---@param y tenon.Tensor Its layout is followed.
---@param weight tenon.Tensor
---@param groups integer
---@param ... integer[] The stride, the padding and the dilation.
---@return tenon.DeviceConvolution
local function new_convolution(y, weight, groups, ...)
  local self = { groups = groups, taps = 1, sliding = {}, is_pointwise = true }
  for d = weight.ndim - 4, weight.ndim - 2 do
    local along = { d < 1 and 1 or weight:size(d + 1), 1, 0, 1 }
    for k, list in ipairs(d < 1 and {} or { ... }) do
      along[k + 1] = list[d] or list[1]
    end
    table.move(along, 1, 4, #self.sliding + 1, self.sliding)
    self.taps, self.is_pointwise = self.taps * along[1], self.is_pointwise and along[1] * along[2] + along[3] == 1
  end
  self.is_channels_last = y:size(1) > 1 and y:stride(1) == 1 or nil
  return setmetatable(self, Convolution)
end

---@return boolean
function Convolution:is_transposed_in_memory() return self.is_channels_last == true and self.groups == 1 end

--- Images as [group, channel, sample and place].
---@param x tenon.Tensor
---@return tenon.Tensor
function Convolution:matrices_of(x)
  return aten.reshape(aten.transpose(x, 0, 1), { self.groups, x:size(1) // self.groups, -1 })
end

--- A view of a weight whose last dims are in the order of the columns' rows.
---@param weight tenon.Tensor
---@return tenon.Tensor
function Convolution:ordered(weight) return self:is_transposed_in_memory() and aten.movedim(weight, 1, -1) or weight end

---@param buffer tenon.Tensor
---@param rows integer Of all the groups together.
---@param width integer
---@return tenon.Tensor
function Convolution:matrices_in(buffer, rows, width)
  local part = aten.narrow(buffer, 0, 0, rows * width)
  return self:is_transposed_in_memory() and aten.view(part, { 1, width, rows }).mT
    or aten.view(part, { self.groups, -1, width })
end

--- Shows the matrices of columns as [sample, channel, tap, place].
---@param columns tenon.Tensor
---@param samples integer
---@return tenon.Tensor
function Convolution:taps_of(columns, samples)
  local places = columns:size(2) // samples
  if self:is_transposed_in_memory() then
    return aten.permute(aten.view(columns, { self.taps, -1, samples, places }), { 2, 1, 0, 3 })
  end
  return aten.permute(aten.view(columns, { -1, self.taps, samples, places }), { 2, 0, 1, 3 })
end

---@param product tenon.Tensor
---@param a tenon.Tensor
---@param b tenon.Tensor
function Convolution:multiply(product, a, b)
  if self:is_transposed_in_memory() then return matmul(product.mT, b.mT, a.mT) end
  matmul(product, a, b)
end

--- Calls `visit(x, y, columns)` for parts of the batch. The columns have room for the taps of `x` at each place of `y`.
---@param x tenon.Tensor
---@param y tenon.Tensor
---@param dtype string
---@param visit fun(x: tenon.Tensor, y: tenon.Tensor, columns: tenon.Tensor?)
function Convolution:in_parts(x, y, dtype, visit)
  local rows, places = x:size(1) * self.taps, y:size(2) * y:size(3) * y:size(4)
  local has_same_places = x:size(2) == y:size(2) and x:size(3) == y:size(3) and x:size(4) == y:size(4)
  if self.is_pointwise and has_same_places then return visit(x, y, nil) end
  local step = math.min(#x, math.max(1, MOST_COLUMN_ELEMENTS // (rows * places)))
  local buffer = prims.empty({ step * rows * places }, dtype, x.device)
  for first = 0, #x - 1, step do
    local count = math.min(step, #x - first)
    visit(
      aten.narrow(x, 0, first, count),
      aten.narrow(y, 0, first, count),
      self:matrices_in(buffer, rows, count * places)
    )
  end
end

--- Fills the columns and gives them. With none, `x` serves as it is.
---@param x tenon.Tensor
---@param y tenon.Tensor
---@param columns tenon.Tensor?
---@return tenon.Tensor
function Convolution:unfolded(x, y, columns)
  if not columns then return self:matrices_of(x) end
  unfold(
    self:taps_of(columns, #x),
    x,
    y,
    support.zero_for(x),
    self:is_transposed_in_memory() or nil,
    table.unpack(self.sliding)
  )
  return columns
end

--- Writes a product to images, directly if they can be seen as matrices.
---@param y tenon.Tensor
---@param a tenon.Tensor
---@param b tenon.Tensor
function Convolution:multiply_into(y, a, b)
  local by_channel, shape = aten.transpose(y, 0, 1), { self.groups, a:size(1), b:size(2) }
  if core.can_view(by_channel, shape) then return self:multiply(aten.view(by_channel, shape), a, b) end
  local product = self:matrices_in(prims.empty({ y:numel() }, y.dtype, y.device), y:size(1), b:size(2))
  self:multiply(product, a, b)
  core.assign(by_channel, aten.view(product, by_channel.shape))
end

---@param y tenon.Tensor
---@param x tenon.Tensor
---@param weight tenon.Tensor
---@param is_transposed boolean
function Convolution:run(y, x, weight, is_transposed)
  local groups, zero = self.groups, support.zero_for(y)
  if y:size(1) // groups <= FEW_OUTPUTS then
    local taps = aten.reshape(weight, { groups, #weight // groups, -1, self.taps })
    taps = is_transposed and aten.transpose(taps, 1, 2) or taps
    return convolve_directly(y, x, taps, zero, self.is_channels_last, is_transposed or nil, table.unpack(self.sliding))
  end
  local filters = aten.reshape(self:ordered(weight), { groups, #weight // groups, -1 })
  if not is_transposed then
    return self:in_parts(
      x,
      y,
      y.dtype,
      function(input, output, columns) self:multiply_into(output, filters, self:unfolded(input, output, columns)) end
    )
  end
  self:in_parts(y, x, y.dtype, function(output, input, columns)
    if not columns then return self:multiply_into(output, filters.mT, self:matrices_of(input)) end
    self:multiply(columns, filters.mT, self:matrices_of(input))
    fold(
      output,
      self:taps_of(columns, #input),
      input,
      zero,
      self:is_transposed_in_memory() or nil,
      table.unpack(self.sliding)
    )
  end)
end

--- The dtype of the sums. A narrow float is widened where more would be added after its product had been rounded.
---@param result tenon.Tensor
---@param adds_more any
---@return string
local function working_dtype(result, adds_more)
  return adds_more and result:is_floating_point() and core.dtypes[result.dtype].compute or support.written_dtype(result)
end

local forms = {}

function forms.convolution(result, x, weight, bias, stride, padding, dilation, is_transposed, _, groups, addend, ...)
  support.refuse_complex(result)
  if result:numel() == 0 then return end
  local dtype, low, high = working_dtype(result, is_transposed or bias or addend), ...
  local sums = dtype == result.dtype and result or aten.empty_like(result, { dtype = dtype })
  if x:numel() == 0 then
    aten.zero_(sums)
  else
    local convolution = new_convolution(sums, weight, groups, stride, padding, dilation)
    convolution:run(as_volumes(sums), as_volumes(x), as_volumes(weight), is_transposed)
  end
  if bias then aten.add_(aten.movedim(sums, 1, -1), bias) end
  if addend then aten.add_(sums, aten.to(addend, dtype)) end
  if low or high then aten.clamp_(sums, low, high) end
  core.assign(result, sums)
end

function forms.convolution_weight(result, x, y, _, stride, padding, dilation, groups)
  support.refuse_complex(result)
  if result:numel() == 0 or x:numel() == 0 or y:numel() == 0 then return aten.zero_(result) end
  local convolution, dtype = new_convolution(x, result, groups, stride, padding, dilation), working_dtype(result, true)
  local ordered, total = convolution:ordered(as_volumes(result)), nil
  convolution:in_parts(as_volumes(x), as_volumes(y), dtype, function(input, output, columns)
    local cotangents = aten.to(convolution:matrices_of(output), dtype)
    total = prims.matmul(cotangents, aten.to(convolution:unfolded(input, output, columns), dtype).mT, total)
  end)
  core.assign(ordered, aten.view(total, ordered.shape))
end

return forms
