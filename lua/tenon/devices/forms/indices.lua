-- Making and checking indices on a device, and the primitives that are little more than a gather there.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local gather_scatter = require("tenon.devices.forms.gather_scatter")
local selections = require("tenon.devices.selection")
local support = require("tenon.devices.support")

local aten, prims, parallel = support.aten, support.prims, support.parallel

local REFLECT, CIRCULAR = 0, 2

local forms = {}

function forms.within(result, x, low, high, name)
  local values = aten.to(x, "int64")
  local outside = support.find_outside(values, low, high)
  if outside then
    local bound = low == high and "" or outside < low and "at least " or "at most "
    errors.raise("%s must be %s%d, not %d", name, bound, outside < low and low or high, outside)
  end
  core.assign(result, values)
end

function forms.repeat_positions(result, repeats, total)
  local ends, outside = aten.cumsum(repeats, 0), support.find_outside(repeats, 0, total)
  if outside and outside < 0 then errors.raise("a number of repeats must be at least 0, not %d", outside) end
  if outside or not support.is_within(ends, 0, total) or (#ends > 0 and ends:get(-1) or 0) ~= total then
    errors.raise("the repeats do not add up to the output size %d", total)
  end
  core.assign(result, prims.search(ends, prims.iota({ total }, "int64", result.device, 0, 1), true))
end

local list_true = support.kernel(function(places, mask, counts)
  for i in support.disjoint(#mask) do
    if mask:get(i) and counts:get(i) <= #places then places:set(counts:get(i) - 1, i) end
  end
end)

function forms.nonzero(result, mask)
  if result:numel() == 0 then return end
  local flat, places = aten.reshape(aten.to(mask, "bool"), { -1 }), prims.full({ #result }, "int64", result.device, 0)
  if #flat > 0 then list_true(places, flat, aten.cumsum(flat, 0)) end
  for d = mask.ndim - 1, 1, -1 do
    local size = math.max(mask:size(d), 1)
    aten.remainder(places, size, { out = aten.select(result, 1, d) })
    aten.floor_divide_(places, size)
  end
  core.assign(aten.select(result, 1, 0), places)
end

forms.first_nonzero = forms.nonzero

local find_sources = support.kernel(function(sources, size, before, mode)
  for i in parallel(#sources) do
    local index = i - before
    if mode == REFLECT then
      index = size - 1 - math.abs(size - 1 - math.abs(index))
    elseif mode == CIRCULAR then
      index = index % size
    end
    sources:set(i, math.min(math.max(index, 0), size - 1))
  end
end)

function forms.pad_edges(result, x, pads, mode)
  if result:numel() == 0 then return end
  local indices, places = {}, {}
  for d = 0, x.ndim - 1 do
    places[d + 1] = d
    if result:size(d) > x:size(d) then
      local sources = prims.empty({ result:size(d) }, "int64", x.device)
      find_sources(sources, x:size(d), pads[2 * (x.ndim - d) - 1], mode)
      for _ = d + 2, x.ndim do
        sources = aten.unsqueeze(sources, -1)
      end
      indices[#indices + 1], places[d + 1] = sources, selections.PICKED
    end
  end
  gather_scatter.gather(result, x, indices, places, result.shape)
end

return forms
