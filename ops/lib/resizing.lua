-- The two overloads that each of PyTorch's resizing ops has: by an output size, and by that or by scale factors.
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local check, concat, map, sub = support.check, support.concat, support.map, support.sub

local resizing = {}

local SIDES = { "length", "height, width", "depth, height, width" }
local SCALES = {
  "float? scales=None",
  "float? scales_h=None, float? scales_w=None",
  "float? scales_d=None, float? scales_h=None, float? scales_w=None",
}

--- Raises unless `x` is a batch with `count` dims to resize, and the list has an item for each.
---@param x tenon.Tensor
---@param count integer
---@param list number[]
local function check_images(x, count, list)
  check(x.ndim == count + 2, "the input must be [batch, channels, %s], not %s", SIDES[count], x.shape)
  check(#list == count, "a size or a scale is needed for each of %s, not %s", SIDES[count], list)
end

--- The size that the factors give to the dims of `x` after its channels.
---@param x tenon.Tensor
---@param factors number[]
---@return integer[]
function resizing.scaled_size(x, factors)
  return map(factors, function(factor, i)
    local scaled = x:size(i + 1) * factor
    check(scaled >= 1 and scaled < 2 ^ 62, "the scale factors %s give no usable size for %s", factors, x.shape)
    return math.floor(scaled)
  end)
end

--- Defines an op that resizes the last `count` dims. In what `resize` gets, a scale of 0 stands for the ratio of the sizes.
---@param library tenon.BundledLibrary
---@param name string
---@param count integer
---@param takes_corners boolean Whether it has `align_corners`.
---@param resize fun(x: tenon.Tensor, size: integer[], scales: number[], align_corners: boolean?): tenon.Tensor
---@param doc string
function resizing.define(library, name, count, takes_corners, resize, doc)
  local function run(x, size, scales, align_corners)
    check_images(x, count, size)
    local is_usable = math.min(table.unpack(size)) > 0 and math.min(table.unpack(x.shape, 3)) > 0
    check(is_usable, "cannot resize %s to the output_size %s: the sizes must be positive", x.shape, size)
    return resize(x, size, map(size, function(_, i) return scales[i] or 0 end), align_corners)
  end
  local function by_size(x, size, ...)
    return run(x, size, { select(takes_corners and 2 or 1, ...) }, takes_corners and (...))
  end
  local function by_either(x, size, ...)
    local factors = select(takes_corners and 2 or 1, ...)
    check((size == nil) ~= (factors == nil), "give exactly one of output_size and scale_factors")
    check_images(x, count, size or factors)
    return run(x, size or resizing.scaled_size(x, factors), factors or {}, takes_corners and (...))
  end
  local function examples(size, align_corners, ...)
    local rest = concat({ size }, takes_corners and { align_corners } or {}, { ... })
    return samples.call(samples.real, sub({ 1, 2, 3, 4, 2 }, 1, count + 2), table.unpack(rest))
  end
  local corners = takes_corners and "bool align_corners, " or ""
  library:op(
    ("%s.vec(Tensor input, SymInt[]? output_size, %sfloat[]? scale_factors) -> Tensor"):format(name, corners),
    by_either,
    { doc = doc, examples = examples(core.none, false, sub({ 1.7, 0.6, 1.5 }, 1, count)), inplace = false }
  )
  library:op(
    ("%s(Tensor self, SymInt[%d] output_size, %s%s) -> Tensor"):format(name, count, corners, SCALES[count]),
    by_size,
    { examples = examples(sub({ 5, 3, 3 }, 1, count), true), inplace = false }
  )
end

return resizing
