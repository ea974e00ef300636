-- Turns the weights that `transformers` saves into those that the model runs on.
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
---@field embeddings tenon.Tensor Still in their file, of which only the rows that are used are ever read.
---@field layers llama.Layer[]
---@field final_norm tenon.Tensor
---@field head llama.Linear

local weights = {}

--- `transformers` rotates element i of a head with element i + width / 2, and `apply_rotary_emb` rotates neighbours.
--- Queries and keys meet only in dot products, so reordering both alike changes nothing else.
---@param weight tenon.Tensor
---@param heads integer
---@return tenon.Tensor
local function with_pairs_adjacent(weight, heads)
  return weight:unflatten(0, { heads, 2, -1 }):transpose(1, 2):flatten(0, 2)
end

---@param folder string
---@param config llama.Config
---@param precision llama.Precision
---@param on_progress fun(share: number)
---@return llama.Weights
function weights.load(folder, config, precision, on_progress)
  local saved = files.map_weights(folder)
  local function take(name, ...)
    local tensor = saved[name .. ".weight"] or error(("%s has no weight called %s.weight"):format(folder, name), 0)
    local shape, wanted = table.concat(tensor.shape, ", "), table.concat({ ... }, ", ")
    if shape == wanted and tensor:is_floating_point() then return tensor end
    local message = "%s: %s.weight is %s [%s], but config.json calls for floats of [%s]"
    error(message:format(folder, name, tensor.dtype, shape, wanted), 0)
  end

  local width, inner_width = config.width, config.inner_width
  local query_width, key_width = config.heads * config.head_width, config.key_heads * config.head_width
  local layer_rows = 2 * query_width + 2 * key_width + 3 * inner_width
  local all_rows = config.layers * layer_rows + config.vocabulary

  -- Projections of one input are stacked, to make one product of them.
  local layers = {}
  for i = 1, config.layers do
    on_progress((i - 1) * layer_rows / all_rows)
    local function part(name, ...) return take(("model.layers.%d.%s"):format(i - 1, name), ...) end
    local query = with_pairs_adjacent(part("self_attn.q_proj", query_width, width), config.heads)
    local key = with_pairs_adjacent(part("self_attn.k_proj", key_width, width), config.key_heads)
    local value = part("self_attn.v_proj", key_width, width)
    local gate, up = part("mlp.gate_proj", inner_width, width), part("mlp.up_proj", inner_width, width)
    layers[i] = {
      attention_norm = part("input_layernorm", width):float(),
      query_key_value = linear.new(tn.cat({ query, key, value }), precision),
      attention_output = linear.new(part("self_attn.o_proj", width, query_width), precision),
      feed_forward_norm = part("post_attention_layernorm", width):float(),
      gate_and_up = linear.new(tn.cat({ gate, up }), precision),
      down = linear.new(part("mlp.down_proj", width, inner_width), precision),
    }
  end

  on_progress(config.layers * layer_rows / all_rows)
  local embeddings = take("model.embed_tokens", config.vocabulary, width)
  local head = linear.new(config.is_tied and embeddings or take("lm_head", config.vocabulary, width), precision)
  on_progress(1)
  return { embeddings = embeddings, layers = layers, final_norm = take("model.norm", width):float(), head = head }
end

return weights
