-- `tn.plot`: lines on a grid of Braille characters, each of which is two dots across and four down.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local screen = require("tenon.drawing.screen")
local tn = require("tenon")

local OPTIONS = { low = "number", high = "number", labels = "table" }
local BRAILLE, DOTS = 0x2800, { [0] = { [0] = 1, 2, 4, 64 }, { [0] = 8, 16, 32, 128 } }
local COLORS = { "\27[36m", "\27[33m", "\27[35m", "\27[32m", "\27[31m", "\27[34m" }
local MARKS = { "*", "+", "o", "x", "#", "@" } -- for several series without colour
local COORDINATE_BITS = 13

---@param data any
---@return boolean
local function is_series(data) return core.is_tensor(data) or (type(data) == "table" and data[1] ~= nil) end

--- A vector, the columns of a matrix, or a list of vectors.
---@param data any
---@return tenon.Tensor[]
local function series_of(data)
  local is_list = type(data) == "table" and is_series(data[1]) and not (core.is_tensor(data[1]) and data[1].ndim == 0)
  local series = {}
  for _, item in ipairs(is_list and data or { data }) do
    local y = screen.real_tensor("tn.plot", item):double()
    if y.ndim == 0 or y.ndim > 2 or #series + (y.ndim == 2 and y:size(1) or 1) > #COLORS then
      errors.raise("tn.plot draws up to %d vectors, or columns of a matrix, not %s", #COLORS, core.describe(y))
    end
    for _, column in y:reshape(#y, -1):iter(1) do
      series[#series + 1] = column
    end
  end
  return series
end

--- Each distinct segment between neighbouring points, packed into one integer. A long series has few, so drawing them
--- takes a time that depends only on the size of the plot. A point that is not finite leaves a gap.
---@param across tenon.Tensor In dots.
---@param down tenon.Tensor
---@return integer[]
local function segments_of(across, down)
  local is_drawn = across:isfinite() & down:isfinite()
  local points = across:round():long() << COORDINATE_BITS | down:round():long()
  local following = tn.cat({ tn.where(is_drawn["1:"], points["1:"], points[":-1"]), points["-1:"] })
  return tn.unique((points << 2 * COORDINATE_BITS | following)[is_drawn]):totable()
end

---@param cells table<integer, table> By row, with the `dots` and the `series` of each column.
---@param segment integer
---@param series integer
local function draw_segment(cells, segment, series)
  local function part(place) return segment >> place * COORDINATE_BITS & (1 << COORDINATE_BITS) - 1 end
  local x0, y0, x1, y1 = part(3), part(2), part(1), part(0)
  local steps = math.max(math.abs(x1 - x0), math.abs(y1 - y0), 1)
  for step = 0, steps do
    local x, y = x0 + ((x1 - x0) * step + steps // 2) // steps, y0 + ((y1 - y0) * step + steps // 2) // steps
    local row = cells[y // 4]
    row.dots[x // 2], row.series[x // 2] = (row.dots[x // 2] or 0) | DOTS[x % 2][y % 4], series
  end
end

---@param s tenon.Screen
---@param count integer Of series.
---@return fun(dots: integer, series: integer): string
local function painter(s, count)
  return function(dots, series)
    if s.has_color then return COLORS[series] .. utf8.char(BRAILLE + dots) .. screen.RESET end
    return count > 1 and MARKS[series] or utf8.char(BRAILLE + dots)
  end
end

---@param row table
---@param columns integer
---@param paint fun(dots: integer, series: integer): string
---@return string
local function row_text(row, columns, paint)
  local texts = {}
  for column = 0, columns - 1 do
    texts[column + 1] = row.dots[column] and paint(row.dots[column], row.series[column]) or " "
  end
  return table.concat(texts):match("^.*%S") or ""
end

---@param s tenon.Screen
---@param count integer
---@return string?
local function legend(s, count)
  if count == 1 and not s.options.labels then return nil end
  local entries, paint = {}, painter(s, count)
  for i = 1, count do
    local name = s.options.labels and s.options.labels[i] or i
    entries[i] = paint(0x12, i):rep(2) .. " " .. tostring(name):gsub("%c", " ")
  end
  return table.concat(entries, "   ")
end

--- Gives each series its x values.
---@param x any
---@param series tenon.Tensor[]
---@return tenon.Tensor[]
local function positions_for(x, series)
  local given, positions = x ~= nil and screen.real_tensor("tn.plot", x):double(), {}
  for i, y in ipairs(series) do
    positions[i] = given or tn.arange(#y, { dtype = "float64" })
    if positions[i].ndim ~= 1 or #positions[i] ~= #y then
      errors.raise("tn.plot: x must be a vector of %d values, as y has, not %s", #y, core.describe(positions[i]))
    end
  end
  return positions
end

--- `tn.plot(y [, options])` or `tn.plot(x, y [, options])`.
---@param x any
---@param y any
---@param options table?
---@return string?
return function(x, y, options)
  if not is_series(y) then
    x, y, options = nil, x, y
  end
  local s, series = screen.new("tn.plot", options, OPTIONS, 15), series_of(y)
  local positions = positions_for(x, series)
  local low, high = s:range("tn.plot", tn.cat(series))
  local first, last = screen.finite_range(tn.cat(positions))
  first, last = first or 0, last or 0

  local rows, y_label = s.height, screen.labeller(low, high, (high - low) / 2)
  local ticks = { [0] = y_label(high), [rows - 1] = y_label(low) }
  if rows % 2 == 1 then ticks[rows // 2] = y_label(low / 2 + high / 2) end
  local margin = math.max(#ticks[0], #ticks[rows - 1], #(ticks[rows // 2] or ""))
  local columns, cells = math.max(s.width - margin - 2, 8), {}
  for row = 0, rows - 1 do
    cells[row] = { dots = {}, series = {} }
  end
  for i, values in ipairs(series) do
    local height = tn.where(values:isfinite(), screen.fraction(values, low, high):clamp(0, 1), 0 / 0)
    local across = screen.fraction(positions[i], first, last) * (2 * columns - 1)
    for _, segment in ipairs(segments_of(across, (1 - height) * (4 * rows - 1))) do
      draw_segment(cells, segment, i)
    end
  end

  local lines, paint, indent = {}, painter(s, #series), (" "):rep(margin + 1)
  for row = 0, rows - 1 do
    local axis = screen.right(ticks[row] or "", margin) .. (ticks[row] and " ┤" or " │")
    lines[row + 1] = axis .. row_text(cells[row], columns, paint)
  end
  local x_label = screen.labeller(first, last, last - first)
  lines[#lines + 1] = indent .. "└" .. ("─"):rep(columns)
  lines[#lines + 1] = indent .. " " .. x_label(first) .. screen.right(" " .. x_label(last), columns - #x_label(first))
  local key = legend(s, #series)
  lines[#lines + 1] = key and indent .. " " .. key
  return s:finish(lines)
end
