-- Padding the last dims. A list of pads holds (before, after) pairs, starting from the last dim. Negative pads crop.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, max = support.check, math.max

local LONGEST_ROW = 1 << 18 -- that the primitive takes in every dtype

local function on(shape, ...) return samples.call(samples.real, shape, ...) end

--- Iterates over `dim, before, after`, with dims from -1 down.
local function sides(pads)
  local dim = 0
  return function()
    dim = dim - 1
    if -2 * dim <= #pads then return dim, pads[-2 * dim - 1], pads[-2 * dim] end
  end
end

local function check_pairs(x, pads)
  check(#pads % 2 == 0, "the pads %s must come in pairs", pads)
  check(#pads <= 2 * x.ndim, "the pads %s are for more dims than the shape %s has", pads, x.shape)
end

--- The view that the negative pads leave.
local function cropped(x, pads)
  for dim, before, after in sides(pads) do
    if before < 0 or after < 0 then
      local size, first, last = x:size(dim), math.min(before, 0), math.min(after, 0)
      check(size + first >= 0 and size + first + last >= 0, "the pads %s crop more than a dim of size %d", pads, size)
      x = x:slice(dim, -first, size + last)
    end
  end
  return x
end

local function is_channels_last(x) return x.ndim == 4 and x:stride(1) == 1 and not x:is_contiguous() end

--- Puts `x` in the middle of a tensor that is larger by the positive pads. Then, a dim at a time, fills each margin
--- with what `margins(inside, dim, before, after)` gives for it.
local function framed(x, pads, margins)
  local shape = x.shape
  for dim, before, after in sides(pads) do
    local size = x:size(dim)
    check(size + 0.0 + max(before, 0) + max(after, 0) < 2 ^ 62, "the pads %s are too large", pads)
    shape[#shape + dim + 1] = size + max(before, 0) + max(after, 0)
  end
  local format = is_channels_last(x) and "channels_last" or nil
  local nested = { aten.empty(shape, { dtype = x.dtype, device = x.device, memory_format = format }) }
  for dim = -(#pads // 2), -1 do
    nested[#nested + 1] = nested[#nested]:narrow(dim, max(pads[-2 * dim - 1], 0), x:size(dim))
  end
  local inside = table.remove(nested):copy_(x)
  for dim, before, after in sides(pads) do
    local outside = table.remove(nested)
    local first, last = margins(inside, dim, max(before, 0), max(after, 0))
    if before > 0 then outside:slice(dim, 0, before):copy_(first) end
    if after > 0 then outside:slice(dim, -after):copy_(last) end
    inside = outside
  end
  return inside
end

aten:op("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor", function(x, pads, value)
  check_pairs(x, pads)
  local fill = x:new_full({}, value)
  return framed(cropped(x, pads), pads, function() return fill, fill end)
end, {
  fuse = true,
  worth = support.ONLY_IN_LOOPS,
  doc = "Pads the last dims with `value`. `pad` holds (before, after) pairs from the last dim back; negatives crop.",
  examples = on({ 2, 3, 4 }, { 1, 2, -1, 1 }, 0.5),
  inplace = false,
})

local function mirrored(x, dim, before, after)
  local size, backwards = x:size(dim), x:slice(dim, nil, nil, -1)
  return backwards:narrow(dim, size - 1 - before, before), backwards:narrow(dim, 1, after)
end

local function repeated(x, dim) return x:slice(dim, 0, 1), x:slice(dim, -1) end

local function wrapped(x, dim, before, after) return x:slice(dim, x:size(dim) - before), x:slice(dim, 0, after) end

local REFLECT, REPLICATE, CIRCULAR = 0, 1, 2
local MARGINS = { [REFLECT] = mirrored, [REPLICATE] = repeated, [CIRCULAR] = wrapped }

prims:op("pad_edges(Tensor self, int[] pads, int mode) -> Tensor", "pad_edges", {
  composite = function(x, pads, mode) return framed(x, pads, MARGINS[mode]):contiguous() end,
  examples = function()
    return support.map(
      { REFLECT, REPLICATE, CIRCULAR },
      function(mode) return { samples.real(2, 3, 3), { 2, 1, 0, 2 }, mode } end
    )
  end,
})

--- Adds the positive pads, filled with elements of `x`. Long rows gain nothing from the primitive.
local function with_edges(x, pads, mode)
  for dim, before, after in sides(pads) do
    local size, widest = x:size(dim), max(before, after, 0)
    check(mode ~= REFLECT or widest < size, "a pad of %d is too large to reflect a dim of size %d", widest, size)
    check(mode ~= CIRCULAR or widest <= size, "a pad of %d would wrap around a dim of size %d again", widest, size)
  end
  local added = support.map(pads, function(pad) return max(pad, 0) end)
  local pads_rows = #pads > 0 and max(added[1], added[2]) > 0
  local channels = is_channels_last(x) and x:size(1)
  if
    not pads_rows
    or (channels and #pads > 4)
    or (x:size(-1) + 0.0 + added[1] + added[2]) * (channels or 1) > LONGEST_ROW
  then
    return framed(x, pads, MARGINS[mode])
  end
  if not channels then return prims.pad_edges(x, added, mode) end
  return prims.pad_edges(x:permute(0, 2, 3, 1), support.concat(0, 0, added), mode):permute(0, 3, 1, 2)
end

--- Pads with elements of `x`. A reflection may reach elements that the other side crops, so cropping comes last.
local function extended(x, pads, mode)
  for dim in sides(pads) do
    check(x:size(dim) > 0, "the shape %s has an empty dim, which gives nothing to pad with", x.shape)
  end
  return cropped(with_edges(x, pads, mode), pads)
end

local function check_layout(x, pads, count)
  check(#pads == 2 * count, "%d pads are needed, not %s", 2 * count, pads)
  local leading = x.ndim - count
  check(leading == 1 or leading == 2, "the pads %s need %d or %d dims, not %s", pads, count + 1, count + 2, x.shape)
end

local EDGE_MODES = {
  reflection = { code = REFLECT, filler = "a mirror image, which leaves out the edge" },
  replication = { code = REPLICATE, filler = "copies of the edge" },
}

for count, dims in ipairs({ "dim", "2 dims", "3 dims" }) do
  for name, mode in pairs(EDGE_MODES) do
    aten:op(("%s_pad%dd(Tensor self, SymInt[%d] padding) -> Tensor"):format(name, count, 2 * count), function(x, pads)
      check_layout(x, pads, count)
      return extended(x, pads, mode.code)
    end, {
      doc = "Pads the last " .. dims .. " with " .. mode.filler .. ".",
      examples = function()
        local shape, pads = { 2, 3, 3, 3 }, { 2, 1, 1, -1, 0, 2 }
        return { { samples.real(table.unpack(shape, 1, count + 1)), support.sub(pads, 1, 2 * count) } }
      end,
      inplace = false,
    })
  end
end

local function pad(x, pads, mode, value)
  if mode == "constant" then return x:constant_pad_nd(pads, value or 0) end
  local code = ({ reflect = REFLECT, replicate = REPLICATE, circular = CIRCULAR })[mode]
  check(code, "the mode must be 'constant', 'reflect', 'replicate' or 'circular', not '%s'", mode)
  check(value == nil or value == 0, "only the mode 'constant' takes a value, and the mode is '%s'", mode)
  check_pairs(x, pads)
  if code == CIRCULAR then return with_edges(cropped(x, pads), pads, code) end
  return extended(x, pads, code)
end

aten:op('pad(Tensor self, SymInt[] pad, str mode="constant", float? value=None) -> Tensor', pad, {
  doc = 'Pads as `constant_pad_nd` does, in the mode "constant", "reflect", "replicate" or "circular".',
  examples = function()
    return support.map(
      { "constant", "reflect", "replicate", "circular" },
      function(mode) return { samples.real(2, 3, 4), { 1, 2, 1, 0 }, mode } end
    )
  end,
  inplace = false,
})
