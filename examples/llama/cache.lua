-- The keys and values of the tokens so far. Its room doubles when it runs out, so memory follows the length of the
-- text, and the model is compiled for only a few shapes.
local tn = require("tenon")

---@class llama.LayerCache
---@field keys tenon.Tensor `[key_heads, capacity, head_width]`
---@field values tenon.Tensor

---@class llama.Cache
---@field ids integer[] The tokens that it holds.
---@field capacity integer
---@field layers llama.LayerCache[]
local Cache = {}
Cache.__index = Cache

local FIRST_CAPACITY = 256

---@param config llama.Config
---@param dtype string
---@return llama.Cache
function Cache.new(config, dtype)
  local shape, layers = { config.key_heads, FIRST_CAPACITY, config.head_width }, {}
  for i = 1, config.layers do
    layers[i] = { keys = tn.zeros(shape, { dtype = dtype }), values = tn.zeros(shape, { dtype = dtype }) }
  end
  return setmetatable({ ids = {}, capacity = FIRST_CAPACITY, layers = layers }, Cache)
end

--- Makes room for `length` tokens in all.
---@param length integer
function Cache:reserve(length)
  while self.capacity < length do
    local padding = { 0, 0, 0, self.capacity }
    for _, layer in ipairs(self.layers) do
      layer.keys, layer.values = layer.keys:constant_pad_nd(padding), layer.values:constant_pad_nd(padding)
    end
    self.capacity = 2 * self.capacity
  end
end

--- Forgets all but the first `length` tokens.
---@param length integer
function Cache:truncate(length)
  for i = #self.ids, length + 1, -1 do
    self.ids[i] = nil
  end
end

return Cache
