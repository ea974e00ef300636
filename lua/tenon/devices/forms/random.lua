-- Random numbers on a device. Each step is that of src/kernels/random/random.c, with its rounding, so the bits are the CPU's.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local philox = require("tenon.devices.philox")
local support = require("tenon.devices.support")

local aten, prims, parallel, disjoint = support.aten, support.prims, support.parallel, support.disjoint

local LOW <const> = 0xFFFFFFFF

---@class tenon.Precision How floats of one width are drawn.
---@field round fun(x: number): number
---@field fraction fun(bits: integer): number In [0, 1).
---@field positive fun(bits: integer): number In (0, 1].
---@field terms fun(): integer, integer Of the series for the logarithm, and for the sine and cosine.

---@type tenon.Precision
local SINGLE = {
  round = support.single,
  fraction = function(bits) return (bits >> 8) * 0x1p-24 end,
  positive = function(bits) return support.single(support.single(bits >> 1) + 0.5) * 0x1p-31 end,
  terms = function() return 5, 4 end,
}

---@type tenon.Precision
local DOUBLE = {
  round = function(x) return x end,
  fraction = function(bits) return (bits >> 12) * 0x1p-52 end,
  positive = function(bits) return (bits >> 12) * 0x1p-52 + 0x1p-53 end,
  terms = function() return 10, 8 end,
}

---@param precision tenon.Precision
---@param x number In (0, 1].
---@return number
local function logarithm(precision, x)
  local round, power, series = precision.round, 0.0, 0.0
  for halvings = 0, 5 do
    local shift = 32 >> halvings
    if x * (1 << shift) < round(0x1.6a09e667f3bcdp0) then
      x, power = x * (1 << shift), power - shift
    end
  end
  local ratio = round(round(x - 1) / round(x + 1))
  for k = precision.terms() - 1, 0, -1 do
    series = round(round(series * round(ratio * ratio)) + round(2 / (2 * k + 1)))
  end
  return round(round(power * round(0x1.62e42fefa39efp-1)) + round(ratio * series))
end

--- A pair of values by the Box-Muller transform.
---@param precision tenon.Precision
---@param for_radius integer
---@param for_angle integer
---@param offset number
---@param scale number
---@return number
---@return number
local function normal(precision, for_radius, for_angle, offset, scale)
  local round, cosine, sine = precision.round, 1.0, 1.0
  local root = round(math.sqrt(-2 * logarithm(precision, precision.positive(for_radius))))
  local radius = round(root * round(for_angle & 1 == 1 and -scale or scale))
  local angle = round((precision.fraction(for_angle) - 0.5) * round(math.pi / 2))
  local square, _, terms = round(angle * angle), precision.terms()
  for k = terms, 1, -1 do
    cosine = round(1 - round(cosine * round(square * round(1 / (2 * k * (2 * k - 1))))))
    sine = round(1 - round(sine * round(square * round(1 / (2 * k * (2 * k + 1))))))
  end
  sine = round(sine * angle)
  if for_angle & 2 ~= 0 then
    cosine, sine = sine, cosine
  end
  return round(round(offset) + round(radius * cosine)), round(round(offset) + round(radius * sine))
end

---@param precision tenon.Precision
---@param bits integer
---@param offset number
---@param scale number
---@param largest number
---@return number
local function uniform(precision, bits, offset, scale, largest)
  local round = precision.round
  return math.min(largest, round(offset + round(round(scale) * precision.fraction(bits))))
end

-- A thread takes one block of bits. With `largest` the values are uniform, and otherwise normal.
local draw_floats = support.kernel(function(y, keys, offset, scale, largest)
  local length = y:size(1)
  local function write_pair(row, at, precision, first_bits, second_bits)
    local first, second
    if largest then
      first = uniform(precision, first_bits, offset, scale, largest)
      second = uniform(precision, second_bits, offset, scale, largest)
    else
      first, second = normal(precision, first_bits, second_bits, offset, scale)
    end
    if at < length then y:set(row, at, first) end
    if at + 1 < length then y:set(row, at + 1, second) end
  end
  local blocks = y.dtype == "float64" and length + 1 >> 1 or length + 3 >> 2
  for row in parallel(#y) do
    for block in disjoint(blocks) do
      local even, odd = philox.block(keys[row], block)
      if y.dtype == "float64" then
        write_pair(row, 2 * block, DOUBLE, even, odd)
      else
        write_pair(row, 4 * block, SINGLE, even & LOW, even >> 32)
        write_pair(row, 4 * block + 2, SINGLE, odd & LOW, odd >> 32)
      end
    end
  end
end)

-- With no range, each integer is at most its own position.
local draw_integers = support.kernel(function(y, keys, low, range)
  for row in parallel(#y) do
    for i in parallel(y:size(1)) do
      y:set(row, i, low + philox.below(keys[row], i, range or i + 1))
    end
  end
end)

--- Calls `draw(y, keys, ...)` with a row of `y` for each key. The parts of a complex number are two real ones.
---@param result tenon.Tensor
---@param dtype string? What is drawn, if not the result's own.
---@param keys tenon.Tensor
---@param draw function
---@param ... any
local function fill(result, dtype, keys, draw, ...)
  if result:numel() == 0 then return end
  local arguments, real = table.pack(...), result:is_complex() and aten.view_as_real(result) or result
  keys = aten.reshape(keys, { -1, 2 })
  support.fill_densely(
    real,
    dtype or real.dtype,
    function(dense) draw(aten.view(dense, { #keys, -1 }), keys, table.unpack(arguments, 1, arguments.n)) end
  )
end

local forms = {}

function forms.guard_key(result, keys, values, low, high, name)
  local outside = support.find_outside(values:is_floating_point() and values or aten.to(values, "float64"), low, high)
  if outside then errors.raise("%s must be from %g to %g, but one is %.9g", name, low, high, outside) end
  core.assign(result, keys)
end

function forms.random_uniform(result, keys, _, dtype, from, to)
  local stored = result:is_complex() and aten.view_as_real(result).dtype or dtype
  local bound = prims.full({}, stored, "cpu", to)
  local low, high, bits = prims.full({}, stored, "cpu", from):item(), bound:item(), support.as_bits(bound)
  -- Floats of one sign are ordered as their bit patterns are.
  if low < high then bits:set(high > 0 and bits:item() - 1 or (bits:item() | -1 << 8 * bits:element_size() - 1) + 1) end
  fill(result, nil, keys, draw_floats, low, high - low, bound:item())
end

function forms.random_normal(result, keys, _, _, mean, std) fill(result, nil, keys, draw_floats, mean, std, nil) end

function forms.random_integers(result, keys, _, _, low, high)
  fill(result, "int64", keys, draw_integers, low, high - low)
end

-- On the CPU, step i moves the item at `targets[i]` to place i, and puts i there. So a place holds the last step that
-- targeted it, or else what its own step brought. `steps` lists the steps by target, and then in order.
local trace_shuffle = support.kernel(function(y, targets, steps)
  local length = y:size(1)
  for row in parallel(#y) do
    for i in parallel(length) do
      local place, time = i, length
      while true do
        local low, high = 0, length
        while low < high do
          local middle = low + high >> 1
          local step = steps:get(row, middle)
          if targets:get(row, step) < place or (targets:get(row, step) == place and step < time) then
            low = middle + 1
          else
            high = middle
          end
        end
        if low > 0 and targets:get(row, steps:get(row, low - 1)) == place then
          y:set(row, i, steps:get(row, low - 1))
          break
        end
        place, time = targets:get(row, place), place
      end
    end
  end
end)

---@param y tenon.Tensor
---@param keys tenon.Tensor
local function shuffle(y, keys)
  local targets = prims.empty(y.shape, "int64", y.device)
  draw_integers(targets, keys, 0, nil)
  trace_shuffle(y, targets, aten.argsort(targets, -1))
end

function forms.random_permutation(result, keys) fill(result, "int64", keys, shuffle) end

return forms
