-- Chooses the next token from its logits.
local tn = require("tenon")

---@class llama.SamplingOptions
---@field temperature number 0 always takes the likeliest token.
---@field top_k? integer Only so many of the likeliest are candidates. 0 or nil sets no limit.
---@field top_p? number And of those, only the likeliest that together have this probability.
---@field seed integer

local sampling = {}

--- The largest logits, in order, and their tokens. A NaN counts as the largest.
---@param logits tenon.Tensor
---@param count integer
---@return tenon.Tensor
---@return tenon.Tensor
local function likeliest(logits, count)
  local best, ids = logits:topk(count)
  if math.abs(best:get(0)) < math.huge then return best, ids end
  error("the logits are not finite: the weights are damaged, or the model needs --precision float32", 0)
end

---@param options llama.SamplingOptions
---@return fun(logits: tenon.Tensor): integer
function sampling.new(options)
  if options.temperature == 0 then
    return function(logits) return select(2, likeliest(logits, 1)):item() end
  end
  local generator, top_k = tn.Generator(options.seed), options.top_k or 0
  return function(logits)
    local best, ids = likeliest(logits, top_k > 0 and math.min(top_k, #logits) or #logits)
    local chances = ((best - best[0]):double() / options.temperature):softmax(0)
    local is_surplus = (chances:cumsum(0) - chances):gt(options.top_p or 1)
    return ids:get(chances:masked_fill(is_surplus, 0):multinomial(1, { generator = generator }):item())
  end
end

return sampling
