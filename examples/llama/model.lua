-- Llama: a decoder-only transformer with RMS norms, rotary positions, grouped-query attention and SwiGLU.
--
--   local model = Model.load(folder, { precision = "int4" })
--   local cache = model:new_cache()
--   local logits = model:forward(cache, prompt_ids)
--   logits = model:forward(cache, { logits:argmax():item() })
local Cache = require("llama.cache")
local configs = require("llama.config")
local linear = require("llama.linear")
local tn = require("tenon")
local weights = require("llama.weights")

local et_vk = tn.ops.et_vk

---@class llama.Model
---@field config llama.Config
---@field weights llama.Weights
---@field run_layer function
---@field run_layer_compiled function
local Model = {}
Model.__index = Model

---@class llama.Place Where some new tokens stand. All of it is tensors, so that moving on compiles nothing.
---@field positions tenon.Tensor
---@field cos tenon.Tensor
---@field sin tenon.Tensor
---@field visible tenon.Tensor For each token, the slots of the cache that it attends to.

--- A long prompt goes through this many tokens at a time, which bounds the memory that it needs.
local CHUNK = 256

---@param config llama.Config
---@param layer llama.Layer
---@param cache llama.LayerCache
---@param place llama.Place
---@param x tenon.Tensor `[tokens, width]`
---@return tenon.Tensor
local function attention(config, layer, cache, place, x)
  local heads = linear.apply(layer.query_key_value, x):view(1, #x, -1, config.head_width)
  local query, key, value = table.unpack(heads:split({ config.heads, config.key_heads, config.key_heads }, 2))
  query, key = et_vk.apply_rotary_emb(query, key, place.cos, place.sin)
  cache.keys:index_copy_(1, place.positions, key[0]:transpose(0, 1))
  cache.values:index_copy_(1, place.positions, value[0]:transpose(0, 1))
  query = query[0]:transpose(0, 1)
  local mixed = tn.scaled_dot_product_attention(query, cache.keys, cache.values, place.visible, { enable_gqa = true })
  return linear.apply(layer.attention_output, mixed:transpose(0, 1):flatten(1))
end

---@param layer llama.Layer
---@param x tenon.Tensor
---@return tenon.Tensor
local function feed_forward(layer, x)
  local gate, up = table.unpack(linear.apply(layer.gate_and_up, x):chunk(2, -1))
  return linear.apply(layer.down, gate:silu() * up)
end

---@class llama.LoadOptions
---@field precision? llama.Precision "float32" by default.
---@field on_progress? fun(share: number)

---@param folder string
---@param options llama.LoadOptions?
---@return llama.Model
function Model.load(folder, options)
  options = options or {}
  local config = configs.read(folder)
  local function run_layer(layer, cache, place, x)
    x = x + attention(config, layer, cache, place, x:rms_norm({ config.width }, layer.attention_norm, config.epsilon))
    return x + feed_forward(layer, x:rms_norm({ config.width }, layer.feed_forward_norm, config.epsilon))
  end
  return setmetatable({
    config = config,
    weights = weights.load(folder, config, options.precision or "float32", options.on_progress or function() end),
    run_layer = run_layer,
    -- The weights are arguments, so all the layers share one compilation.
    run_layer_compiled = tn.jit(run_layer),
  }, Model)
end

---@return llama.Cache
function Model:new_cache() return Cache.new(self.config) end

--- Adds tokens to the cache, and gives what the last layer makes of them, `[#ids, width]`.
---@param cache llama.Cache
---@param ids integer[]
---@return tenon.Tensor
function Model:advance(cache, ids)
  local start, stop = #cache.ids, #cache.ids + #ids
  if stop > self.config.context then
    error(("%d tokens do not fit the model's context of %d"):format(stop, self.config.context), 0)
  end
  cache:reserve(stop)
  local positions = tn.arange(start, stop)
  local angles = positions:float():outer(self.config.frequencies)
  local visible = tn.arange(cache.capacity):le(positions:unsqueeze(1))
  local place = { positions = positions, cos = angles:cos(), sin = angles:sin(), visible = visible }

  -- Compiling pays for the counts of tokens that keep coming.
  local run_layer = (#ids == 1 or #ids == CHUNK) and self.run_layer_compiled or self.run_layer
  local x = tn.embedding(self.weights.embeddings, tn.tensor(ids)):float()
  for i, layer in ipairs(self.weights.layers) do
    x = run_layer(layer, cache.layers[i], place, x)
  end
  table.move(ids, 1, #ids, start + 1, cache.ids)
  return x
end

--- Scores each token of the vocabulary as the next, from a result of `advance` or some of its rows.
---@param x tenon.Tensor
---@return tenon.Tensor
function Model:logits(x)
  local normed = x:rms_norm({ self.config.width }, self.weights.final_norm, self.config.epsilon)
  return linear.apply(self.weights.head, normed)
end

--- Adds a prompt or a single token to the cache, and gives the logits of the token after it, `[vocabulary]`.
---@param cache llama.Cache
---@param ids integer[]
---@return tenon.Tensor
function Model:forward(cache, ids)
  assert(#ids > 0, "there must be at least one token")
  local x
  for first = 1, #ids, CHUNK do
    x = self:advance(cache, table.move(ids, first, math.min(first + CHUNK - 1, #ids), 1, {}))
  end
  return self:logits(x[-1])
end

return Model
