-- How well a model predicts a text: among how many equally likely tokens it seems to be guessing.
local tn = require("tenon")

--- The text is cut into windows of this many tokens, which are read apart. Logits are made for a part at a time.
local WINDOW, PART = 1024, 256

---@param model llama.Model
---@param ids integer[]
---@return number
return function(model, ids)
  if #ids < 2 then error("a perplexity needs a text of at least two tokens", 0) end
  local cache, window, total = model:new_cache(), math.min(WINDOW, model.config.context), 0
  local first = 1
  while first < #ids do
    if #cache.ids == window then cache:truncate(0) end
    local last = math.min(first + math.min(PART, window - #cache.ids), #ids) - 1
    local logits = model:logits(model:advance(cache, table.move(ids, first, last, 1, {})))
    local wanted = tn.tensor(table.move(ids, first + 1, last + 1, 1, {}))
    total, first = total - logits:log_softmax(1):gather(1, wanted:unsqueeze(1)):sum():item(), last + 1
  end
  return math.exp(total / (#ids - 1))
end
