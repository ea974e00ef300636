-- ResNet-18 for inference, from weights with timm's and torchvision's names.
local tn = require("tenon")

local et_vk = tn.ops.et_vk

local BATCH_NORM_EPSILON = 1e-5

local model = {}

--- A convolution with the batch norm after it folded in, and then a ReLU if `floor` is 0.
local function folded_convolution(weights, name, norm, stride, floor)
  local scale = weights[norm .. ".weight"] * (weights[norm .. ".running_var"] + BATCH_NORM_EPSILON):rsqrt()
  local bias = weights[norm .. ".bias"] - weights[norm .. ".running_mean"] * scale
  local weight = et_vk.prepack(weights[name .. ".weight"] * scale:view(-1, 1, 1, 1))
  local strides, padding = { stride, stride }, { weight:size(2) // 2, weight:size(3) // 2 }
  return function(x)
    return et_vk.conv_with_clamp(x, weight, bias, strides, padding, { 1, 1 }, false, { 0, 0 }, 1, floor, nil)
  end
end

local function residual_block(weights, name, stride)
  local first = folded_convolution(weights, name .. ".conv1", name .. ".bn1", stride, 0)
  local second = folded_convolution(weights, name .. ".conv2", name .. ".bn2", 1)
  local branch = name .. ".downsample"
  local downsample = stride > 1 and folded_convolution(weights, branch .. ".0", branch .. ".1", stride)
  return function(x)
    local shortcut = downsample and downsample(x) or x
    return (second(first(x)) + shortcut):relu()
  end
end

--- Reads `folder`/model.safetensors. The function that it gives takes normalised float32 images, [batch, 3, height,
--- width], to logits, [batch, 1000].
---@param folder string
---@return fun(images: tenon.Tensor): tenon.Tensor
function model.load(folder)
  local weights = tn.load(folder .. "/model.safetensors")
  local stem, blocks = folded_convolution(weights, "conv1", "bn1", 2, 0), {}
  for layer = 1, 4 do
    blocks[#blocks + 1] = residual_block(weights, ("layer%d.0"):format(layer), layer == 1 and 1 or 2)
    blocks[#blocks + 1] = residual_block(weights, ("layer%d.1"):format(layer), 1)
  end
  local class_weight, class_bias = weights["fc.weight"], weights["fc.bias"]

  -- Compiling folds each residual sum and its ReLU into the convolution before them.
  return tn.jit(function(images)
    -- Convolution is fastest with the channels last in memory, and every op from here on keeps that order.
    local x = images:contiguous({ memory_format = "channels_last" })
    x = tn.max_pool2d(stem(x), 3, 2, 1)
    for _, block in ipairs(blocks) do
      x = block(x)
    end
    return tn.linear(x:mean({ 2, 3 }), class_weight, class_bias)
  end)
end

return model
