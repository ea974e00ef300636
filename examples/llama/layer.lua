-- One layer of a Llama: grouped-query attention with rotary positions, and then a gated feed-forward network.
local linear = require("llama.linear")
local tn = require("tenon")

local et_vk = tn.ops.et_vk

---@class llama.Place Where some new tokens stand. All of it is tensors, so that moving on compiles nothing.
---@field positions tenon.Tensor
---@field cos tenon.Tensor
---@field sin tenon.Tensor
---@field visible tenon.Tensor For each token, the slots of the cache that it attends to.

---@param config llama.Config
---@param layer llama.Layer
---@param cache llama.LayerCache
---@param place llama.Place
---@param x tenon.Tensor
---@return tenon.Tensor
local function attention(config, layer, cache, place, x)
  local heads = linear.apply(layer.query_key_value, x):type_as(cache.keys):view(1, #x, -1, config.head_width)
  local query, key, value = table.unpack(heads:split({ config.heads, config.key_heads, config.key_heads }, 2))
  query, key = et_vk.apply_rotary_emb(query, key, place.cos, place.sin)

  local function by_head(by_token) return by_token[0]:transpose(0, 1) end
  cache.keys:index_copy_(1, place.positions, by_head(key))
  cache.values:index_copy_(1, place.positions, by_head(value))
  local mixed =
    tn.scaled_dot_product_attention(by_head(query), cache.keys, cache.values, place.visible, { enable_gqa = true })
  return linear.apply(layer.attention_output, mixed:transpose(0, 1):flatten(1):float())
end

---@param layer llama.Layer
---@param x tenon.Tensor
---@return tenon.Tensor
local function feed_forward(layer, x)
  local gate, up = table.unpack(linear.apply(layer.gate_and_up, x):chunk(2, -1))
  return linear.apply(layer.down, gate:silu() * up)
end

--- Gives the function that runs any layer of a model on `x`, which is `[tokens, width]`, and adds to its cache.
---@param config llama.Config
---@return fun(layer: llama.Layer, cache: llama.LayerCache, place: llama.Place, x: tenon.Tensor): tenon.Tensor
return function(config)
  local function normed(x, weight) return x:rms_norm({ config.width }, weight, config.epsilon) end
  return function(layer, cache, place, x)
    x = x + attention(config, layer, cache, place, normed(x, layer.attention_norm))
    return x + feed_forward(layer, normed(x, layer.feed_forward_norm))
  end
end
