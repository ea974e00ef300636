-- A model's sizes and settings, from its config.json.
local files = require("llama.files")
local tn = require("tenon")

---@class llama.Config
---@field layers integer
---@field width integer
---@field inner_width integer Of the feed-forward network.
---@field heads integer
---@field key_heads integer
---@field head_width integer
---@field vocabulary integer
---@field context integer The most tokens that it can attend to.
---@field epsilon number
---@field is_tied boolean Whether the embeddings make the logits, if no head was saved.
---@field frequencies tenon.Tensor The angle by which each pair in a head turns from one position to the next.
---@field stop_ids table<integer, boolean> The tokens that end a text.

local config = {}

--- The only value that each of these may have, if it is given.
local FIXED = { model_type = "llama", hidden_act = "silu", attention_bias = false, mlp_bias = false, is_causal = true }

--- Llama 3 stretches its context by slowing the low frequencies, and blends those between low and high.
---@param frequencies tenon.Tensor
---@param number fun(name: string): number
---@return tenon.Tensor
local function stretched(frequencies, number)
  local low, high = number("low_freq_factor"), number("high_freq_factor")
  local turns = frequencies * (number("original_max_position_embeddings") / (2 * math.pi))
  return tn.lerp(frequencies / number("factor"), frequencies, ((turns - low) / (high - low)):clamp(0, 1))
end

---@param ids integer|integer[]|nil
---@param set table<integer, boolean>
local function add_ids(ids, set)
  for _, id in ipairs(type(ids) == "table" and ids or { ids }) do
    set[id] = true
  end
end

---@param folder string
---@return llama.Config
function config.read(folder)
  local path = folder .. "/config.json"
  local given = files.read_json(path)
  local function check(is_right, message, ...) return is_right or error(("%s: %s"):format(path, message:format(...)), 0) end
  local function size(name, default)
    local value = given[name] or default
    return check(math.type(value) == "integer" and value > 0 and value, "%s must be a positive integer", name)
  end
  local function positive(name, value)
    return check(type(value) == "number" and value > 0 and value, "%s must be a positive number", name)
  end

  for name, value in pairs(FIXED) do
    check(given[name] == nil or given[name] == value, "%s is %s; only %s is supported", name, given[name], value)
  end
  check(not given.quantization_config, "the weights are quantised already; only float weights are supported")

  local width, heads = size("hidden_size"), size("num_attention_heads")
  local key_heads, head_width = size("num_key_value_heads", heads), size("head_dim", width // heads)
  check(heads % key_heads == 0, "the %d key heads must divide the %d heads", key_heads, heads)
  check(head_width % 2 == 0, "a head's width must be even, not %d", head_width)

  -- Where a setting is in two places, the same one wins as in `transformers`.
  local rope = given.rope_scaling or given.rope_parameters or {}
  check(type(rope) == "table", "the rope's settings must be an object")
  local kind, theta = rope.rope_type or rope.type, positive("rope_theta", rope.rope_theta or given.rope_theta or 1e4)
  check(not kind or kind == "default" or kind == "llama3", "%s rope scaling is not supported; llama3 is", kind)
  local frequencies = 1 / theta ^ (tn.arange(0, head_width, 2):float() / head_width)
  if kind == "llama3" then
    local share = rope.partial_rotary_factor or given.partial_rotary_factor or 1
    check(share == 1, "partial_rotary_factor is %s; only 1 is supported", share)
    rope.original_max_position_embeddings = given.original_max_position_embeddings
      or rope.original_max_position_embeddings
    frequencies = stretched(frequencies, function(name) return positive(name, rope[name]) end)
  end

  local stop_ids, generation = {}, folder .. "/generation_config.json"
  add_ids(given.eos_token_id, stop_ids)
  if files.exists(generation) then add_ids(files.read_json(generation).eos_token_id, stop_ids) end

  return {
    layers = size("num_hidden_layers"),
    width = width,
    inner_width = size("intermediate_size"),
    heads = heads,
    key_heads = key_heads,
    head_width = head_width,
    vocabulary = size("vocab_size"),
    context = size("max_position_embeddings", 2048),
    epsilon = positive("rms_norm_eps", given.rms_norm_eps or 1e-6),
    is_tied = given.tie_word_embeddings == true,
    frequencies = frequencies,
    stop_ids = stop_ids,
  }
end

return config
