-- The largest element of windows whose bounds are listed: adaptive and fractional pooling, and the inverse of pooling.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")
local windows = require("ops.lib.pooling")

local aten, prims = bundled.aten, bundled.prims
local check, concat, sub = support.check, support.concat, support.sub

-- `layers`, `rows` and `columns` hold the first and the last index of each window, for each plane.
local find_largest = tn.kernel(function(x, layers, rows, columns, values, indices)
  local height, width = x:size(2), x:size(3)
  for plane in tn.parallel(#x) do
    for i = 0, values:size(1) - 1 do
      for j = 0, values:size(2) - 1 do
        local front, back, top, bottom =
          layers:get(plane, i, 0), layers:get(plane, i, 1), rows:get(plane, j, 0), rows:get(plane, j, 1)
        for k = 0, values:size(3) - 1 do
          local left, right = columns:get(plane, k, 0), columns:get(plane, k, 1)
          local largest, place = x:get(plane, front, top, left), (front * height + top) * width + left
          for layer = front, back do
            for row = top, bottom do
              local start = (layer * height + row) * width
              for column = left, right do
                local value = x:get(plane, layer, row, column)
                -- Apart, the two tests need no branch.
                if value > largest then
                  largest, place = value, start + column
                end
                if value ~= value then
                  largest, place = value, start + column
                end
              end
            end
          end
          values:set(plane, i, j, k, largest)
          indices:set(plane, i, j, k, place)
        end
      end
    end
  end
end)

--- Pools the last dims of `x` to `size`. `bounds(i)` gives the firsts and the lasts of the windows in the i-th of them.
local function pool(x, size, bounds)
  local leading, extent = sub(x.shape, 1, x.ndim - #size), windows.extent(x, #size)
  check(math.min(table.unpack(extent)) > 0, "the dims to pool cannot be empty, but the shape is %s", x.shape)
  local values = x:new_empty(concat(leading, size))
  local indices = values:empty_like({ dtype = "int64" })
  if values:numel() == 0 then return values, indices end
  local planes, ones, tables = support.product(leading), sub({ 1, 1 }, #size), {}
  for axis = 1, 3 do
    local listed = axis > #ones and aten.stack({ bounds(axis - #ones) }, -1) or indices:new_zeros({ 1, 2 })
    tables[axis] = listed:expand({ planes, -1, 2 })
  end
  local shape = concat(planes, ones, size)
  find_largest(
    x:reshape(concat(planes, ones, extent)),
    tables[1],
    tables[2],
    tables[3],
    values:view(shape),
    indices:view(shape)
  )
  return values, indices
end

for count = 1, 3 do
  aten:op(
    ("adaptive_max_pool%dd(Tensor self, int[%d] output_size) -> (Tensor, Tensor)"):format(count, count),
    function(x, size)
      windows.check_image(x, count)
      size = windows.per_dim("output_size", size, count)
      return pool(x, size, function(i)
        local length = x:size(i - 1 - count)
        local starts = aten.arange(size[i], { device = x.device }) * length
        return starts // size[i], (starts + (length - 1)) // size[i]
      end)
    end,
    {
      doc = "The largest element of each of the windows of `adaptive_avg_pool"
        .. count
        .. "d`, and its row-major index.",
      examples = samples.call(samples.real, sub({ 2, 5, 4, 3 }, 1, count + 1), sub({ 3, 2, 2 }, 1, count)),
    }
  )
end

for count = 2, 3 do
  local schema = "fractional_max_poolNd(Tensor self, int[N] kernel_size, int[N] output_size, Tensor random_samples)"
  aten:op(schema:gsub("N", count) .. " -> (Tensor, Tensor)", function(x, kernel, size, phases)
    windows.check_image(x, count)
    kernel, size = windows.per_dim("kernel_size", kernel, count), windows.per_dim("output_size", size, count)
    local wanted = { x.ndim == count + 2 and #x or 1, x:size(-count - 1), count }
    local fits = phases.ndim == 3 and #phases >= wanted[1] and phases:size(1) == wanted[2] and phases:size(2) == count
    check(fits, "random_samples must have the shape %s, not %s", wanted, phases.shape)
    for i, length in ipairs(windows.extent(x, count)) do
      local has_room = kernel[i] > 0 and size[i] > 0 and size[i] <= length - kernel[i] + 1
      check(has_room, "%s windows of %s do not fit in %s", size, kernel, x.shape)
    end
    phases = floats.widen(phases:detach():slice(0, 0, wanted[1])):flatten(0, 1)
    return pool(x, size, function(i)
      local room = x:size(i - 1 - count) - kernel[i]
      -- PyTorch lists the width first for images, and last for volumes.
      local phase, step = phases:narrow(1, count == 2 and 2 - i or i - 1, 1), room / math.max(size[i] - 1, 1)
      local counts = aten.arange(size[i], { dtype = phase.dtype, device = x.device })
      local starts = aten.where(counts:eq(size[i] - 1), room, ((counts + phase) * step):long() - (phase * step):long())
      starts = prims.within(starts, 0, room, "the start that random_samples gives a window")
      return starts, starts + (kernel[i] - 1)
    end)
  end, {
    doc = "The largest elements of unevenly spaced windows, and their indices. `random_samples`, from 0 to 1, places them.",
    examples = function()
      local x = samples.real(table.unpack({ 1, 2, 6, 5, 4 }, 1, count + 2))
      return { { x, 2, sub({ 3, 2, 2 }, 1, count), samples.between(0, 1, 1, 2, count) } }
    end,
  })
end

aten:op("max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor", function(x, indices, size)
  windows.check_image(x, 2)
  size = windows.per_dim("output_size", size, 2)
  local zeros = x:new_zeros(concat(sub(x.shape, 1, x.ndim - 2), size))
  local places = prims.within(floats.shaped("indices", indices, x.shape), 0, size[1] * size[2] - 1, "an index")
  return zeros:flatten(-2):scatter(-1, places:flatten(-2), x:flatten(-2)):view(zeros.shape)
end, {
  doc = "Images of `output_size` that hold `self` at the indices that a max pooling gave, and 0 elsewhere.",
  examples = function()
    local values, indices = samples.real(2, 4, 4):max_pool2d_with_indices(2)
    return { { values, indices, { 4, 4 } } }
  end,
  inplace = false,
})
