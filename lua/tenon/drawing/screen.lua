-- What the drawing functions share: their options, the room and colours that the terminal has, and their input.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local tn = require("tenon")

---@class tenon.Screen
---@field width integer In characters.
---@field height integer
---@field options table
---@field has_color boolean
---@field package has_true_color boolean
local Screen = {}
Screen.__index = Screen

local screen = {}

local OPTIONS = { width = "number", height = "number", color = "boolean", print = "boolean", title = "string" }
local SMALLEST, LARGEST = { width = 20, height = 4 }, 1000

screen.RESET = "\27[0m"

---@param owner string
---@param given table?
---@param own_options table<string, string> Besides those that all have.
---@param usual_height integer
---@return tenon.Screen
function screen.new(owner, given, own_options, usual_height)
  local allowed = {}
  for _, options in ipairs({ OPTIONS, own_options }) do
    for name, types in pairs(options) do
      allowed[name] = types
    end
  end
  local options, terminal = errors.options(given, allowed, owner), core.terminal()
  local self = setmetatable({ options = options, has_true_color = terminal.has_true_color }, Screen)
  self.has_color = options.color or (options.color == nil and options.print ~= false and terminal.has_color)
  local room = { width = math.min(terminal.columns, 100), height = math.min(terminal.rows - 4, usual_height) }
  local function extent(side)
    local least = SMALLEST[side]
    local size = math.tointeger(options[side] or math.max(room[side], least))
    if not size or size < least or size > LARGEST then
      errors.raise(
        "%s: the %s must be a whole number from %d to %d, not %s",
        owner,
        side,
        least,
        LARGEST,
        options[side]
      )
    end
    return size or least
  end
  self.width, self.height = extent("width"), extent("height")
  return self
end

--- The escape that sets the text's colour, or the background's.
---@param rgb number[] From 0 to 1.
---@param is_background boolean?
---@return string
function Screen:color(rgb, is_background)
  local layer = is_background and 48 or 38
  local function level(channel, steps) return math.floor(rgb[channel] * steps + 0.5) end
  if self.has_true_color then
    return ("\27[%d;2;%d;%d;%dm"):format(layer, level(1, 255), level(2, 255), level(3, 255))
  end
  -- The 256-colour palette has a cube whose levels are 0, 95, 135 and so on, and 24 greys from 8 to 238.
  local function step(channel) return level(channel, 255) < 48 and 0 or math.max((level(channel, 255) - 35) // 40, 1) end
  local grey = (level(2, 255) - 3) // 10
  local is_grey = math.max(table.unpack(rgb)) - math.min(table.unpack(rgb)) < 0.04 and grey >= 0 and grey < 24
  return ("\27[%d;5;%dm"):format(layer, is_grey and 232 + grey or 16 + 36 * step(1) + 6 * step(2) + step(3))
end

--- Prints the lines, through the script's `print` since a host may have replaced it, or gives them as text.
---@param lines string[]
---@return string?
function Screen:finish(lines)
  if self.options.title then table.insert(lines, 1, (self.options.title:gsub("%c", " "))) end
  local text = table.concat(lines, "\n")
  if self.options.print == false then return text end
  local show = core.globals().print or print
  show(text)
end

--- A tensor, a list of them, or nested lists of numbers, as a tensor with elements. A complex one gives its magnitudes.
---@param owner string
---@param data any
---@return tenon.Tensor
function screen.real_tensor(owner, data)
  local x = data
  if type(data) == "table" then
    x = core.is_tensor(data[1]) and tn.stack(data) or tn.tensor(data, { dtype = "double" })
  end
  if not core.is_tensor(x) then errors.raise("%s needs a tensor or a list, not %s", owner, core.describe(data)) end
  if x:numel() == 0 then errors.raise("%s has nothing to draw: %s is empty", owner, core.describe(x)) end
  return x:is_complex() and x:detach():abs() or x:detach()
end

--- The least and the greatest finite element, unless there is none.
---@param x tenon.Tensor
---@return number?
---@return number?
function screen.finite_range(x)
  local is_finite = x:isfinite()
  if not is_finite:any():item() then return nil end
  return tn.where(is_finite, x, math.huge):min():item(), tn.where(is_finite, x, -math.huge):max():item()
end

--- Where the elements lie from `low` to `high`, from 0 to 1. Halving first keeps the widest range finite.
---@param x tenon.Tensor
---@param low number
---@param high number
---@return tenon.Tensor
function screen.fraction(x, low, high)
  if low == high then return x - low + 0.5 end
  if high - low < math.huge then return (x - low) / (high - low) end
  return (x / 2 - low / 2) / (high / 2 - low / 2)
end

--- The `low` and `high` options, or else the data's range.
---@param owner string
---@param x tenon.Tensor
---@return number low
---@return number high
function Screen:range(owner, x)
  local least, greatest = screen.finite_range(x)
  local low, high = self.options.low, self.options.high
  low, high = low or math.min(least or 0, high or math.huge), high or math.max(greatest or 0, low or -math.huge)
  if not (-math.huge < low and low <= high and high < math.huge) then
    errors.raise("%s: `low` and `high` must be finite and in order, not %s and %s", owner, low, high)
  end
  return low + 0.0, high + 0.0
end

--- A formatter with enough digits to tell apart numbers that are `step` apart and as large as `low` and `high`.
---@param low number
---@param high number
---@param step number
---@return fun(number: number): string
function screen.labeller(low, high, step)
  local size = math.max(math.abs(low), math.abs(high))
  local digits = step > 0 and step < math.huge and math.ceil(math.log(size / step, 10)) + 1 or 4
  local format = ("%%.%dg"):format(math.min(math.max(digits, 4), 17))
  return function(number)
    if math.abs(number) < step / 1000 and step < math.huge then number = 0 end
    return math.abs(number) < 1e7 and number % 1 == 0 and ("%d"):format(number) or format:format(number)
  end
end

--- Pads on the left.
---@param text string
---@param width integer
---@return string
function screen.right(text, width) return (" "):rep(width - utf8.len(text)) .. text end

return screen
