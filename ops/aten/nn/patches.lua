-- Cutting images into patches, and adding patches back up. Each is the other's adjoint.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")
local windows = require("ops.lib.pooling")

local aten = bundled.aten
local check, concat, sub = support.check, support.concat, support.sub

local function pair(name, list, least)
  list = windows.per_dim(name, list, 2)
  local fits = math.min(list[1], list[2]) >= least and math.max(list[1], list[2]) < 1 << 31
  check(fits, "%s must hold numbers from %d to 2^31 - 1, not %s", name, least, list)
  return list
end

--- How the patches lie along the height and along the width of an image of `size`.
local function axes_of(size, kernel, dilation, padding, stride)
  size, kernel = pair("the image's size", size, 1), pair("kernel_size", kernel, 1)
  dilation, padding, stride = pair("dilation", dilation, 1), pair("padding", padding, 0), pair("stride", stride, 1)
  return table.unpack(support.map(size, function(_, i)
    local axis = { size = size[i], kernel = kernel[i], dilation = dilation[i], padding = padding[i] }
    axis.stride = stride[i]
    axis.span, axis.padded = (axis.kernel - 1) * axis.dilation + 1, axis.size + 2 * axis.padding
    check(axis.span <= axis.padded, "a patch that spans %d does not fit a padded dim of %d", axis.span, axis.padded)
    axis.count = (axis.padded - axis.span) // axis.stride + 1
    return axis
  end))
end

--- A view in which `dim` counts the patches, and a new last dim runs over each.
local function patches_along(padded, dim, axis)
  return padded:unfold(dim, axis.span, axis.stride):slice(-1, nil, nil, axis.dilation)
end

local function im2col(x, ...)
  windows.check_image(x, 2)
  local rows, columns = axes_of(windows.extent(x, 2), ...)
  local padded = x:constant_pad_nd({ columns.padding, columns.padding, rows.padding, rows.padding })
  local patches = patches_along(patches_along(padded, -2, rows), -2, columns):movedim({ -2, -1 }, { -4, -3 })
  return patches:clone({ memory_format = "contiguous_format" }):flatten(-2):flatten(-4, -2)
end

--- The adjoint of `patches_along`, without the padding. It loops over the patches or over their elements, whichever
--- are fewer, and does neither where they do not overlap.
local function overlap_add(patches, dim, axis)
  local shape = sub(patches.shape, 1, patches.ndim - 1)
  shape[#shape + dim + 1] = axis.padded
  local total = patches:new_zeros(shape)
  local target = patches_along(total, dim, axis)
  if axis.span <= axis.stride or total:numel() == 0 then
    target:copy_(patches)
  else
    local looped = axis.kernel <= axis.count and -1 or dim - 1
    for i, part in patches:iter(looped) do
      target:select(looped, i):add_(part)
    end
  end
  return total:narrow(dim, axis.padding, axis.size)
end

-- `patches` is [planes, kernel rows, kernel columns, rows, columns], and `image` is padded.
local add_patches = tn.kernel(function(patches, image, row_stride, column_stride, row_dilation, column_dilation)
  for plane in tn.parallel(#image) do
    local function add_line(a, b, i, stride)
      local line, row, first =
        patches[plane][a][b][i], image[plane][i * row_stride + a * row_dilation], b * column_dilation
      for j = 0, #line - 1 do
        row:set(first + j * stride, row:get(first + j * stride) + line:get(j))
      end
    end
    for a = 0, patches:size(1) - 1 do
      for b = 0, patches:size(2) - 1 do
        for i = 0, patches:size(3) - 1 do
          if column_stride == 1 then -- as a constant, it lets the loop run in vectors
            add_line(a, b, i, 1)
          else
            add_line(a, b, i, column_stride)
          end
        end
      end
    end
  end
end)

--- The adjoint of `patches_along` in both dims, for real floats.
local function fold(patches, rows, columns)
  local total = patches:new_zeros(concat(sub(patches.shape, 1, patches.ndim - 4), { rows.padded, columns.padded }))
  add_patches(
    patches:flatten(0, -5),
    total:flatten(0, -3),
    rows.stride,
    columns.stride,
    rows.dilation,
    columns.dilation
  )
  return total:narrow(-2, rows.padding, rows.size):narrow(-1, columns.padding, columns.size)
end

local function col2im(x, ...)
  check(x.ndim == 2 or x.ndim == 3, "the input needs 2 dims, or 3 with a batch, but its shape is %s", x.shape)
  local rows, columns = axes_of(...)
  local area, count = rows.kernel * columns.kernel, x:size(-1)
  check(x:size(-2) % area == 0, "a column of %d elements does not divide into patches of %d", x:size(-2), area)
  local has_count = count % rows.count == 0 and count // rows.count == columns.count
  check(has_count, "the image has %d by %d patches, but the input has %d columns", rows.count, columns.count, count)
  local split = { x:size(-2) // area, rows.kernel, columns.kernel, rows.count, columns.count }
  local patches = support.widen(x):reshape(concat(sub(x.shape, 1, x.ndim - 2), split))
  if x:is_floating_point() and x:numel() > 0 then return fold(patches, rows, columns):to(x.dtype):contiguous() end
  local strips = overlap_add(patches:movedim(-3, -1), -1, columns)
  return overlap_add(strips:movedim(-3, -1), -2, rows):to(x.dtype):contiguous()
end

local PATCHES = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> Tensor"

aten:op("im2col(Tensor self, " .. PATCHES, im2col, {
  vjp = function(cotangent, _, x, ...) return cotangent:col2im(windows.extent(x, 2), ...) end,
  jvp = function(tangents, _, _, ...) return tangents[1]:im2col(...) end,
  doc = "Each patch of an image as a column: [N, C, H, W] gives [N, C * patch elements, patches].",
  examples = samples.call(samples.real, { 1, 2, 4, 5 }, { 3, 2 }, { 1, 2 }, { 1, 0 }, { 2, 1 }),
  inplace = false,
})

aten:op("col2im(Tensor self, SymInt[2] output_size, " .. PATCHES, col2im, {
  vjp = function(cotangent, _, _, _, ...) return cotangent:im2col(...) end,
  jvp = function(tangents, _, _, ...) return tangents[1]:col2im(...) end,
  doc = "Adds up the columns that `im2col` gives into an image of `output_size`.",
  examples = samples.call(samples.real, { 1, 12, 6 }, { 4, 5 }, { 3, 2 }, { 1, 2 }, { 1, 0 }, { 2, 1 }),
  inplace = false,
})
