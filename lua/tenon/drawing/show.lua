-- `tn.show`: an image, or a matrix as a heat map. In colour a character is two pixels, one above the other.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local screen = require("tenon.drawing.screen")
local tn = require("tenon")

local SHADES = { " ", "░", "▒", "▓", "█" }
local HEAT = { { 0.15, 0.05, 0.35 }, { 0.2, 0.35, 0.6 }, { 0.1, 0.6, 0.55 }, { 0.4, 0.8, 0.3 }, { 1, 0.92, 0.15 } }
local NOT_FINITE, NOT_FINITE_MARK = { 1, 0.1, 0.2 }, "!"
local MAX_CHANNELS, MAX_ZOOM, BAR_WIDTH = 4, 4, 10

--- Gives the tensor as [channels, height, width], and whether it is an image.
---@param x tenon.Tensor
---@return tenon.Tensor
---@return boolean
local function as_planes(x)
  local given = x
  while x.ndim > 3 and #x == 1 do
    x = x[0]
  end
  if x.ndim < 3 then return x:reshape(1, x.ndim == 2 and #x or 1, -1), x.ndim == 2 and x.dtype == "uint8" end
  errors.check(
    x.ndim == 3 and math.min(#x, x:size(2)) <= MAX_CHANNELS,
    "tn.show draws a matrix, or an image with up to 4 channels first or last, not %s; show a slice, such as x[0]",
    core.describe(given)
  )
  return x:size(2) <= MAX_CHANNELS and x:permute(2, 0, 1) or x, true
end

--- The pixels across and down. A small picture is enlarged by a whole factor, so that its cells stay even.
---@param s tenon.Screen
---@param rows integer
---@param columns integer
---@return integer height
---@return integer width
local function fitted(s, rows, columns)
  local scale = math.min(s.width / columns, 2 * s.height / rows, MAX_ZOOM)
  if scale >= 2 then scale = scale // 2 * 2 end
  if scale >= 1 then scale = math.floor(scale) end
  -- A long, thin matrix keeps its few rows or columns.
  local function side(size, room) return math.max(math.floor(size * scale), math.min(size, 4, room)) end
  local height = side(rows, 2 * s.height)
  return s.has_color and height or math.max((height + 1) // 2, math.min(rows, 4)), side(columns, s.width)
end

--- An image's usual range, if its values lie in it.
---@param x tenon.Tensor
---@param low number
---@param high number
---@return number low
---@return number high
local function image_range(x, low, high)
  local white = x:is_floating_point() and 1 or x.dtype == "uint16" and 65535 or x.dtype == "bool" and 1 or 255
  if low >= 0 and high <= white then return 0, white end
  return low, high
end

---@param level number
---@return number[]
local function heat(level)
  local place = math.min(math.floor(level * (#HEAT - 1)), #HEAT - 2)
  local share, rgb = level * (#HEAT - 1) - place, {}
  for channel = 1, 3 do
    rgb[channel] = HEAT[place + 1][channel] * (1 - share) + HEAT[place + 2][channel] * share
  end
  return rgb
end

--- Grey or RGB, on black where it has an alpha.
---@param channels number[]
---@return number[]
local function image_color(channels)
  local alpha = #channels % 2 == 0 and channels[#channels] or 1
  local function part(channel) return channels[#channels >= 3 and channel or 1] * alpha end
  return { part(1), part(2), part(3) }
end

---@param level number
---@return string
local function shade(level) return SHADES[math.min(math.floor(level * #SHADES) + 1, #SHADES)] end

---@param channels number[]
---@return boolean
local function is_finite(channels)
  for _, level in ipairs(channels) do
    if level ~= level then return false end
  end
  return true
end

---@param s tenon.Screen
---@param pixels number[][][] By row, column and channel.
---@param is_image boolean
---@return string[]
local function draw(s, pixels, is_image)
  local function color_of(channels)
    if not is_finite(channels) then return NOT_FINITE end
    return is_image and image_color(channels) or heat(channels[1])
  end
  local function cell(upper, lower)
    if s.has_color then return s:color(color_of(upper)) .. (lower and s:color(color_of(lower), true) or "") .. "▀" end
    if not is_finite(upper) then return NOT_FINITE_MARK end
    local rgb = image_color(upper)
    return shade(is_image and 0.3 * rgb[1] + 0.59 * rgb[2] + 0.11 * rgb[3] or upper[1])
  end
  local lines = {}
  for row = 1, #pixels, s.has_color and 2 or 1 do
    local cells = {}
    for column, upper in ipairs(pixels[row]) do
      cells[column] = cell(upper, pixels[row + 1] and pixels[row + 1][column])
    end
    lines[#lines + 1] = table.concat(cells) .. (s.has_color and screen.RESET or "")
  end
  return lines
end

---@param s tenon.Screen
---@return string
local function color_bar(s)
  if not s.has_color then return "[" .. table.concat(SHADES) .. "]" end
  local cells = {}
  for i = 1, BAR_WIDTH do
    cells[i] = s:color(heat((i - 1) / (BAR_WIDTH - 1))) .. "█"
  end
  return table.concat(cells) .. screen.RESET
end

---@param data tenon.Tensor|table
---@param options table?
---@return string?
return function(data, options)
  local s = screen.new("tn.show", options, { low = "number", high = "number" }, 40)
  local x = screen.real_tensor("tn.show", data)
  local planes, is_image = as_planes(x)
  local values = planes:to(is_image and x.dtype ~= "float64" and "float32" or "float64")
  local low, high = s:range("tn.show", values)
  if is_image and not (s.options.low or s.options.high) then
    low, high = image_range(x, low, high)
  end
  local finite = values:isfinite()
  local levels = tn.where(finite, screen.fraction(values, low, high):clamp(0, 1), 0 / 0)
  local pixels = tn.adaptive_avg_pool2d(levels, { fitted(s, planes:size(1), planes:size(2)) }):permute(1, 2, 0)

  local lines, label = draw(s, pixels:clamp(0, 1):totable(), is_image), screen.labeller(low, high, high - low)
  local scale = ("%s %s %s"):format(label(low), is_image and "to" or color_bar(s), label(high))
  lines[#lines + 1] = ("%s %s  %s"):format(x.dtype, errors.list(x.shape), scale)
  local missing = finite:numel() - finite:sum():item()
  if missing > 0 then
    local mark = s.has_color and s:color(NOT_FINITE) .. "█" .. screen.RESET or NOT_FINITE_MARK
    lines[#lines] = ("%s  %s %d not finite"):format(lines[#lines], mark, missing)
  end
  return s:finish(lines)
end
