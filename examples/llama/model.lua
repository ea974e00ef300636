-- A Llama, from tokens to the logits of the next one.
--
--   local model = Model.load(folder, { precision = "int4" })
--   local cache = model:new_cache()
--   local logits = model:forward(cache, prompt_ids)
--   logits = model:forward(cache, { logits:argmax():item() })
local Cache = require("llama.cache")
local configs = require("llama.config")
local layer_runner = require("llama.layer")
local linear = require("llama.linear")
local tn = require("tenon")
local Weights = require("llama.weights")

---@class llama.Model
---@field config llama.Config
---@field cache_dtype string
---@field embeddings tenon.Tensor
---@field layers llama.Layer[]
---@field final_norm tenon.Tensor
---@field head llama.Linear
---@field run_layer function
---@field compiled table<integer, function> `run_layer`, by the count of tokens.
local Model = {}
Model.__index = Model

local CACHE_DTYPES = { float32 = "float32", bfloat16 = "float16", int4 = "float16" }

--- A long prompt goes through this many tokens at a time, which bounds the memory that it needs.
local CHUNK = 256

--- The text that 4-bit weights are fitted to. It need not make sense: the same inputs are large for almost any.
---@param vocabulary integer
---@return integer[]
local function sample_ids(vocabulary)
  -- Common tokens come early in a vocabulary.
  return tn.randint(math.min(vocabulary, 4096), { 64 }, { generator = tn.Generator(0) }):totable()
end

---@param folder string
---@param format llama.Format?
---@param on_progress fun(share: number)?
---@return llama.Model
function Model.load(folder, format, on_progress)
  format, on_progress = format or {}, on_progress or function() end
  local precision = format.precision or "float32"
  if not CACHE_DTYPES[precision] then error("the precision must be float32, bfloat16 or int4, not " .. precision, 0) end

  local config = configs.read(folder)
  local weights, run_layer = Weights.open(folder, config, format), layer_runner(config)
  local model = setmetatable({ config = config, cache_dtype = CACHE_DTYPES[precision], layers = {} }, Model)
  model.embeddings, model.run_layer, model.compiled = weights:embeddings(), run_layer, {}

  -- A sample passes through each layer as it is read, which quantises it.
  local cache = model:new_cache()
  local sample, place = model:embed(cache, sample_ids(config.vocabulary))
  for i = 1, config.layers do
    model.layers[i] = weights:layer(i - 1)
    if precision == "int4" then sample = run_layer(model.layers[i], cache.layers[i], place, sample) end
    collectgarbage() -- or the file's pages, and the copies made of them, would pile up
    on_progress(i / (config.layers + 1))
  end
  model.final_norm, model.head = weights:final_norm(), linear.new(weights:map_head(), format)
  if precision == "int4" then linear.fit(model.head, model:normed(sample), function() return weights:map_head() end) end
  collectgarbage()
  on_progress(1)
  return model
end

---@return llama.Cache
function Model:new_cache() return Cache.new(self.config, self.cache_dtype) end

--- Makes room for tokens at the end of the cache, and gives the first layer's input.
---@param cache llama.Cache
---@param ids integer[]
---@return tenon.Tensor
---@return llama.Place
function Model:embed(cache, ids)
  cache:reserve(#cache.ids + #ids)
  local positions = tn.arange(#cache.ids, #cache.ids + #ids)
  local angles = positions:float():outer(self.config.frequencies)
  local visible = tn.arange(cache.capacity):le(positions:unsqueeze(1))
  local place = { positions = positions, cos = angles:cos(), sin = angles:sin(), visible = visible }
  return tn.embedding(self.embeddings, tn.tensor(ids)):float(), place
end

--- Adds tokens to the cache, and gives what the last layer makes of them, `[#ids, width]`.
---@param cache llama.Cache
---@param ids integer[]
---@return tenon.Tensor
function Model:advance(cache, ids)
  -- The weights are arguments, so all the layers share one compilation, and it pays even for a single pass.
  local run_layer = self.compiled[#ids] or tn.jit(self.run_layer)
  self.compiled[#ids] = run_layer
  local x, place = self:embed(cache, ids)
  for i, layer in ipairs(self.layers) do
    x = run_layer(layer, cache.layers[i], place, x)
  end
  table.move(ids, 1, #ids, #cache.ids + 1, cache.ids)
  return x
end

---@param x tenon.Tensor
---@return tenon.Tensor
function Model:normed(x) return x:rms_norm({ self.config.width }, self.final_norm, self.config.epsilon) end

--- Scores each token of the vocabulary as the next, from a result of `advance` or one of its rows.
---@param x tenon.Tensor
---@return tenon.Tensor
function Model:logits(x) return linear.apply(self.head, self:normed(x)) end

--- Adds a prompt or a single token to the cache, and gives the logits of the token after it, `[vocabulary]`.
---@param cache llama.Cache
---@param ids integer[]
---@return tenon.Tensor
function Model:forward(cache, ids)
  local length, context = #cache.ids + #ids, self.config.context
  if length > context then error(("%d tokens do not fit the model's context of %d"):format(length, context), 0) end
  assert(#ids > 0, "there must be at least one token")
  local x
  for first = 1, #ids, CHUNK do
    x = self:advance(cache, table.move(ids, first, math.min(first + CHUNK - 1, #ids), 1, {}))
  end
  return self:logits(x[-1])
end

return Model
