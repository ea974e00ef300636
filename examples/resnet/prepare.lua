-- Turns a photograph of any size into what the model was trained on: its middle, at 224 by 224, normalised.
local tn = require("tenon")

local SIZE, KEPT_SHARE = 224, 0.95
local MEAN, DEVIATION = { 0.485, 0.456, 0.406 }, { 0.229, 0.224, 0.225 }

---@param pixels tenon.Tensor [height, width, channels], as tn.load gives them.
---@return tenon.Tensor
return function(pixels)
  tn.check(tn.is_tensor(pixels) and pixels.ndim == 3, "a photograph is needed, as a PNG or JPEG file")
  local height, width, channels = table.unpack(pixels.shape)
  local side = math.ceil(KEPT_SHARE * math.min(height, width))
  local middle = pixels:narrow(0, (height - side) // 2, side):narrow(1, (width - side) // 2, side)
  local image = middle:permute(2, 0, 1):unsqueeze(0):float() / (pixels.dtype == "uint16" and 65535 or 255)
  if channels % 2 == 0 then -- What is transparent shows white.
    local opacity = image[":, -1:"]
    image = image[":, :-1"] * opacity + (1 - opacity)
  end
  -- Interpolating would skip most pixels of a large photograph, and leave it grainy.
  image = side >= 2 * SIZE and tn.adaptive_avg_pool2d(image, SIZE) or tn.upsample_bilinear2d(image, SIZE, false)
  return (image - tn.tensor(MEAN):reshape(3, 1, 1)) / tn.tensor(DEVIATION):reshape(3, 1, 1)
end
