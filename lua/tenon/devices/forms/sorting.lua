-- Positions of extremes, in sorted order, and within sorted sequences, on a device. Elements are compared by integer keys.
local core = require("tenon.core")
local support = require("tenon.devices.support")

local aten, prims, parallel, disjoint = support.aten, support.prims, support.parallel, support.disjoint

--- The elements that a thread sorts or merges, and those among which it finds an extreme.
local RUN <const> = 8
local CANDIDATES = 32

local INFINITY_BITS = { float32 = 0x7F800000, float64 = 0x7FF0000000000000 }

--- A float's key has its sign and the bits of its magnitude, so -0 equals 0. The key is complemented by `flip`.
---@param bits integer
---@param infinity integer? Nil for integers.
---@param flip integer
---@param nan integer The key of NaN.
---@return integer
local function key_of(bits, infinity, flip, nan)
  if not infinity then return bits ~ flip end
  local magnitude = bits & (infinity | infinity - 1)
  return magnitude > infinity and nan or (bits < 0 and -magnitude or magnitude) ~ flip
end

--- Gives the elements as integers, and the `infinity` and `flip` for `key_of`.
---@param x tenon.Tensor
---@param shape integer[]
---@param is_descending boolean
---@return tenon.Tensor
---@return integer?
---@return integer
local function comparable(x, shape, is_descending)
  local dtype = x.dtype == "bool" and "int32" or core.dtypes[x.dtype].compute
  local flip = (is_descending and -1 or 0) ~ (dtype == "uint64" and math.mininteger or 0)
  return support.as_bits(aten.reshape(aten.to(x, dtype), shape)), INFINITY_BITS[dtype], flip
end

-- Each lane takes every so many elements, so that neighbouring threads read neighbouring ones.
local find_least = support.kernel(function(keys, places, x, earlier, infinity, flip)
  local lanes = keys:size(1)
  for outer in parallel(#x) do
    for lane in parallel(lanes) do
      for inner in parallel(x:size(2)) do
        local least, first, i = math.maxinteger, math.maxinteger, lane
        while i < x:size(1) do
          local key = key_of(x:get(outer, i, inner), infinity, flip, math.mininteger)
          local place = earlier and earlier:get(outer, i, inner) or i
          if key < least or (key == least and place < first) then
            least, first = key, place
          end
          i = i + lanes
        end
        keys:set(outer, lane, inner, least)
        places:set(outer, lane, inner, first)
      end
    end
  end
end)

local forms = {}

for name, is_descending in pairs({ argmax = true, argmin = false }) do
  forms[name] = function(result, source, dim)
    if result:numel() == 0 then return end
    local sizes, earlier = support.sizes_around(source, dim), nil
    local x, infinity, flip = comparable(source, sizes, is_descending)
    repeat
      sizes[2] = (sizes[2] + CANDIDATES - 1) // CANDIDATES
      local keys = prims.empty(sizes, "int64", x.device)
      local places = sizes[2] == 1 and aten.view(result, sizes) or prims.empty(sizes, "int64", x.device)
      find_least(keys, places, x, earlier, infinity, flip)
      x, earlier, infinity, flip = keys, places, nil, 0
    until sizes[2] == 1
  end
end

-- `x` is [outer, inner, length], and the others have a row for each of its slices.
local sort_runs = support.kernel(function(keys, places, x, infinity, flip, nan)
  local length = keys:size(1)
  for row in parallel(#keys) do
    for run in disjoint((length + RUN - 1) // RUN) do
      local first, slice = run * RUN, x[row // x:size(1)][row % x:size(1)]
      for i = first, math.min(first + RUN, length) - 1 do
        local key, at = key_of(slice:get(i), infinity, flip, nan), i
        while at > first and keys:get(row, at - 1) > key do
          keys:set(row, at, keys:get(row, at - 1))
          places:set(row, at, places:get(row, at - 1))
          at = at - 1
        end
        keys:set(row, at, key)
        places:set(row, at, i)
      end
    end
  end
end)

-- Merges sorted stretches of `width` in pairs. A thread finds by bisection how much of each lies before its own run.
local merge = support.kernel(function(merged_keys, merged_places, keys, places, width)
  local length = keys:size(1)
  for row in parallel(#keys) do
    for run in disjoint((length + RUN - 1) // RUN) do
      local first = run * RUN
      local start = first & -2 * width
      local middle, stop = math.min(start + width, length), math.min(start + 2 * width, length)
      local a, last = math.max(start, first - (stop - middle)), math.min(first, middle)
      while a < last do
        local guess = a + last >> 1
        if keys:get(row, guess) <= keys:get(row, middle + first - guess - 1) then
          a = guess + 1
        else
          last = guess
        end
      end
      for i = first, math.min(first + RUN, length) - 1 do
        local from = middle + i - a
        if from == stop or (a < middle and keys:get(row, a) <= keys:get(row, from)) then
          from, a = a, a + 1
        end
        merged_keys:set(row, i, keys:get(row, from))
        merged_places:set(row, i, places:get(row, from))
      end
    end
  end
end)

function forms.argsort(result, source, dim, is_descending, first, count)
  if result:numel() == 0 then return end
  local sizes = support.sizes_around(source, dim)
  local outer, length, inner = table.unpack(sizes)
  local x, infinity, flip = comparable(source, sizes, is_descending)
  local function buffer() return prims.empty({ outer * inner, length }, "int64", x.device) end
  local keys, places, other_keys, other_places, width = buffer(), buffer(), buffer(), buffer(), RUN
  sort_runs(keys, places, aten.transpose(x, 1, 2), infinity, flip, is_descending and math.mininteger or math.maxinteger)
  while width < length do
    merge(other_keys, other_places, keys, places, width)
    keys, places, other_keys, other_places, width = other_keys, other_places, keys, places, 2 * width
  end
  local wanted = aten.narrow(aten.view(places, { outer, inner, length }), 2, first, count)
  core.assign(aten.view(result, { outer, count, inner }), aten.transpose(wanted, 1, 2))
end

local bisect = support.kernel(function(places, sorted, values, is_right, infinity, flip)
  for row in parallel(#places) do
    for i in parallel(places:size(1)) do
      local key, place, length = key_of(values:get(row, i), infinity, flip, math.maxinteger), 0, sorted:size(1)
      while length > 0 do
        local step = length - (length >> 1)
        local middle = key_of(sorted:get(row, place + step - 1), infinity, flip, math.maxinteger)
        if middle < key or (is_right and middle == key) then place = place + step end
        length = length >> 1
      end
      places:set(row, i, place)
    end
  end
end)

function forms.search(result, sorted, values, is_right)
  if result:numel() == 0 or sorted:numel() == 0 then return aten.zero_(result) end
  local sequences, infinity, flip = comparable(sorted, { -1, sorted:size(-1) }, false)
  local shape = { #sequences, -1 }
  bisect(aten.view(result, shape), sequences, comparable(values, shape, false), is_right, infinity, flip)
end

return forms
