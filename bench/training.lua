-- A training step of a small transformer and of a small convolutional network. bench/training.py has the peers' code.
local tn = require("tenon")

local HEADS = 4

local function transformer_loss(p, tokens, targets)
  local function normed(x, norm) return x:layer_norm({ x:size(-1) }, norm.weight, norm.bias) end
  local function linear(x, layer) return tn.linear(x, layer.weight, layer.bias) end
  local x = tn.embedding(p.tokens, tokens) + p.positions
  local batch, length, width = table.unpack(x.shape)
  for _, block in ipairs(p.blocks) do
    local qkv = linear(normed(x, block.norm1), block.qkv):view(batch, length, 3, HEADS, -1):permute(2, 0, 3, 1, 4)
    local heads = tn.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], { is_causal = true })
    x = x + linear(heads:transpose(1, 2):reshape(batch, length, width), block.out)
    x = x + linear(linear(normed(x, block.norm2), block.up):gelu(), block.down)
  end
  return linear(normed(x, p.norm), p.head):flatten(0, 1):cross_entropy_loss(targets:flatten())
end

local function convolutional_loss(p, images, labels)
  local x = images
  for _, block in ipairs(p.blocks) do
    x = tn.conv2d(x, block.kernel, { padding = 1 })
    x = tn.batch_norm(x, block.norm.weight, block.norm.bias, nil, nil, true, 0.1, 1e-5, false):relu():max_pool2d(2)
  end
  return tn.linear(x:flatten(1), p.head.weight, p.head.bias):cross_entropy_loss(labels)
end

local RECIPES = {
  transformer = { transformer_loss, tn.optim.adamw, { lr = 1e-3 } },
  convolutional = { convolutional_loss, tn.optim.sgd, { lr = 1e-3, momentum = 0.9 } },
}

--- Gives a function of a batch that takes one step, and gives the loss before it.
---@param name string
---@param path string Of the first weights.
---@return function
return function(name, path)
  local loss, new_optimiser, options = table.unpack(RECIPES[name])
  local params = tn.tree.unflatten(tn.load(path))
  local optimiser, loss_and_gradients = new_optimiser(params, options), tn.value_and_grad(loss)
  return tn.jit(function(x, y)
    local value, gradients = loss_and_gradients(params, x, y)
    optimiser:step(gradients)
    return value
  end)
end
