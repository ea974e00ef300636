-- Turns the weights that `transformers` saves into those that the model runs on, a layer at a time.
local files = require("llama.files")
local linear = require("llama.linear")
local tn = require("tenon")

---@class llama.Layer
---@field attention_norm tenon.Tensor
---@field query_key_value llama.Linear
---@field attention_output llama.Linear
---@field feed_forward_norm tenon.Tensor
---@field gate_and_up llama.Linear
---@field down llama.Linear

---@class llama.Weights
---@field folder string
---@field config llama.Config
---@field saved table<string, tenon.Tensor>
---@field format llama.Format
local Weights = {}
Weights.__index = Weights

---@param folder string
---@param config llama.Config
---@param format llama.Format
---@return llama.Weights
function Weights.open(folder, config, format)
  local fields = { folder = folder, config = config, saved = files.map_weights(folder), format = format }
  return setmetatable(fields, Weights)
end

--- Hands a weight over. Its pages of the file leave memory once the taker is done with it.
---@param name string
---@param ... integer The shape that it must have.
---@return tenon.Tensor
function Weights:take(name, ...)
  local tensor = self.saved[name .. ".weight"] or error(("%s has no weight called %s"):format(self.folder, name), 0)
  self.saved[name .. ".weight"] = nil
  local shape, wanted = table.concat(tensor.shape, ", "), table.concat({ ... }, ", ")
  if shape == wanted and tensor:is_floating_point() then return tensor end
  local message = "%s: %s is %s [%s], but config.json calls for floats of [%s]"
  error(message:format(self.folder, name, tensor.dtype, shape, wanted), 0)
end

--- `transformers` rotates element i of a head with element i + width / 2, and `apply_rotary_emb` rotates neighbours.
--- Queries and keys meet only in dot products, so reordering both alike changes nothing else.
---@param weight tenon.Tensor
---@param heads integer
---@return tenon.Tensor
local function with_pairs_adjacent(weight, heads)
  return weight:unflatten(0, { heads, 2, -1 }):transpose(1, 2):flatten(0, 2)
end

--- Projections of the same input are stacked, to make one product of them.
---@param index integer From 0.
---@return llama.Layer
function Weights:layer(index)
  local function take(name, ...) return self:take(("model.layers.%d.%s"):format(index, name), ...) end
  local function to_linear(weight) return linear.new(weight, self.format) end
  local config = self.config
  local width, inner_width = config.width, config.inner_width
  local query_width, key_width = config.heads * config.head_width, config.key_heads * config.head_width
  local query = with_pairs_adjacent(take("self_attn.q_proj", query_width, width), config.heads)
  local key = with_pairs_adjacent(take("self_attn.k_proj", key_width, width), config.key_heads)
  local value = take("self_attn.v_proj", key_width, width)
  local gate, up = take("mlp.gate_proj", inner_width, width), take("mlp.up_proj", inner_width, width)
  return {
    attention_norm = take("input_layernorm", width):float(),
    query_key_value = to_linear(tn.cat({ query, key, value })),
    attention_output = to_linear(take("self_attn.o_proj", width, query_width)),
    feed_forward_norm = take("post_attention_layernorm", width):float(),
    gate_and_up = to_linear(tn.cat({ gate, up })),
    down = to_linear(take("mlp.down_proj", width, inner_width)),
  }
end

--- They stay in their file, so only the rows that are used take memory.
---@return tenon.Tensor
function Weights:embeddings() return self:take("model.embed_tokens", self.config.vocabulary, self.config.width) end

---@return tenon.Tensor
function Weights:final_norm() return self:take("model.norm", self.config.width):float() end

--- Each call maps the file again. The head reads every row, which would otherwise stay in memory with tied embeddings.
---@return tenon.Tensor
function Weights:map_head()
  local config = self.config
  local again = Weights.open(self.folder, config, self.format)
  self.saved["lm_head.weight"] = nil
  if config.is_tied and not again.saved["lm_head.weight"] then return again:embeddings() end
  return again:take("lm_head", config.vocabulary, config.width)
end

return Weights
