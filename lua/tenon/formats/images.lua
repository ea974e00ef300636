-- PNG and JPEG images, as tensors of [height, width, channels].
local Input = require("tenon.formats.input")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local layout = require("tenon.formats.layout")

local DEFAULT_QUALITY, ORIENTATION_TAG, SHORT_TYPE = 95, 0x112, 3

-- For each EXIF orientation, whether to swap the rows and columns, and which to reverse after that.
local TURNS = {
  [2] = { flipped = { 1 } },
  [3] = { flipped = { 0, 1 } },
  [4] = { flipped = { 0 } },
  [5] = { is_transposed = true },
  [6] = { is_transposed = true, flipped = { 1 } },
  [7] = { is_transposed = true, flipped = { 0, 1 } },
  [8] = { is_transposed = true, flipped = { 0 } },
}

--- A block that is damaged says nothing, as in image viewers.
---@param exif string
---@return integer?
local function orientation_in(exif)
  local order = ({ ["II*\0"] = "<", ["MM\0*"] = ">" })[exif:sub(1, 4)]
  if not order or #exif < 8 then return nil end
  local directory = string.unpack(order .. "I4", exif, 5) + 1
  if directory + 1 > #exif then return nil end
  local count = string.unpack(order .. "I2", exif, directory)
  for at = directory + 2, math.min(directory + 12 * count, #exif - 11), 12 do
    local tag, kind, _, value = string.unpack(order .. "I2I2I4I2", exif, at)
    if tag == ORIENTATION_TAG and kind == SHORT_TYPE then return value end
  end
end

---@param input tenon.Input
---@param decode function
---@return tenon.Tensor
local function read(input, decode)
  local dtype, shape, least_bytes, exif = input:check(decode(input:at(0)))
  if least_bytes > input.size then
    input.fail("it is truncated or damaged: %d bytes cannot hold %d by %d pixels", input.size, shape[2], shape[1])
  end
  input:allow_expansion(1.0 * shape[1] * shape[2] * shape[3] * core.dtypes[dtype].size)
  local pixels = input:check(decode(input:at(0), dtype, shape))
  local turn = input.options.upright ~= false and TURNS[orientation_in(exif)]
  if not turn then return pixels end
  if turn.is_transposed then pixels = pixels:transpose(0, 1) end
  return (turn.flipped and pixels:flip(turn.flipped) or pixels):contiguous()
end

---@param image tenon.Tensor
---@param fail tenon.Fail
---@return tenon.Tensor
local function floats_to_bytes(image, fail)
  local levels = (image:to(core.dtypes[image.dtype].compute) * 255):round()
  if not (levels:amin():item() >= 0 and levels:amax():item() <= 255) then
    local least, most = image:amin():item(), image:amax():item()
    fail("an image's floats must lie in 0 to 1, but these run from %g to %g; scale or clamp them", least, most)
  end
  return levels:to("uint8")
end

--- Gives the image as [height, width, channels] of a dtype that the format has.
---@param format table
---@param image any
---@param fail tenon.Fail
---@return tenon.Tensor
local function pixels_of(format, image, fail)
  layout.check_tensor(image, format.name, fail)
  local shape = errors.list(image.shape)
  if image.ndim == 2 then image = image:unsqueeze(2) end
  if image.ndim ~= 3 or not format.channels[image:size(2)] then
    local is_channels_first = image.ndim == 3 and format.channels[image:size(0)] and image:size(2) > 4
    local hint = is_channels_first and "; put the channels last with x:permute(1, 2, 0)" or ""
    fail("%s is [height, width] or [height, width, %s], not %s%s", format.name, format.channels.text, shape, hint)
  end
  if image:numel() == 0 or math.max(image:size(0), image:size(1)) > format.longest_side then
    fail("the sides of %s have 1 to %d pixels, but the shape is %s", format.name, format.longest_side, shape)
  end
  if format.dtypes[image.dtype] then return image end
  if image.dtype == "bool" then return image:to("uint8") * 255 end
  if core.dtypes[image.dtype].kind ~= "float" then
    fail("%s takes %s, bools, or floats in 0 to 1, not %s", format.name, format.dtypes.text, image.dtype)
  end
  return floats_to_bytes(image, fail)
end

---@param encode function
---@param pixels tenon.Tensor
---@param quality integer?
---@return tenon.Write
local function writing(encode, pixels, quality)
  return function(file, check)
    check(encode(file, pixels, quality))
    Input.pad_for_expansion(file, pixels:numel() * pixels:element_size(), check)
  end
end

local png = {
  name = "a PNG image",
  load_options = { upright = "boolean" },
  channels = { true, true, true, true, text = "1 to 4" },
  dtypes = { uint8 = true, uint16 = true, text = "uint8, uint16" },
  longest_side = 0x7FFFFFFF,
  read = function(input) return read(input, core.read_png) end,
}

---@param image any
---@param fail tenon.Fail
---@return tenon.Write
function png.writer(image, _, fail) return writing(core.write_png, pixels_of(png, image, fail)) end

local jpeg = {
  name = "a JPEG image",
  load_options = { upright = "boolean" },
  save_options = { quality = "number" },
  channels = { [1] = true, [3] = true, text = "1 or 3" },
  dtypes = { uint8 = true, text = "uint8" },
  longest_side = 65500,
  read = function(input) return read(input, core.read_jpeg) end,
}

---@param image any
---@param options { quality: number? }
---@param fail tenon.Fail
---@return tenon.Write
function jpeg.writer(image, options, fail)
  local quality = math.tointeger(options.quality or DEFAULT_QUALITY)
  if not quality or quality < 1 or quality > 100 then
    fail("the quality must be a whole number from 1 to 100, not %s", options.quality)
  end
  return writing(core.write_jpeg, pixels_of(jpeg, image, fail), quality)
end

return { png = png, jpeg = jpeg }
