-- Continues lists of tokens, and streams the text.
local text = require("llama.text")

---@class llama.Generator
---@field model llama.Model
---@field tokenizer llama.Tokenizer
---@field sample fun(logits: tenon.Tensor): integer
---@field cache llama.Cache
---@field stop_ids table<integer, boolean> The model's own, to which more may be added.
local Generator = {}
Generator.__index = Generator

---@alias llama.Ending "stop"|"length"|"context"

---@param model llama.Model
---@param tokenizer llama.Tokenizer
---@param sample fun(logits: tenon.Tensor): integer
---@return llama.Generator
function Generator.new(model, tokenizer, sample)
  local generator = { model = model, tokenizer = tokenizer, sample = sample, cache = model:new_cache() }
  generator.stop_ids = setmetatable({}, { __index = model.config.stop_ids })
  return setmetatable(generator, Generator)
end

--- Gives the logits after `prompt`. Only what differs from the text before goes through the model.
---@param prompt integer[]
---@return tenon.Tensor
function Generator:read(prompt)
  local shared = 0
  while shared < #prompt - 1 and self.cache.ids[shared + 1] == prompt[shared + 1] do
    shared = shared + 1
  end
  self.cache:truncate(shared)
  return self.model:forward(self.cache, table.move(prompt, shared + 1, #prompt, 1, {}))
end

--- Gives up to `length` tokens that follow `prompt`, without the one that stops them.
---@param prompt integer[]
---@param length integer
---@param write fun(text: string) Gets their text as it comes, in whole characters.
---@return integer[]
---@return llama.Ending
function Generator:continue(prompt, length, write)
  local context, logits = self.model.config.context, self:read(prompt)
  local ids, unfinished, ending = {}, "", nil
  repeat
    local id = self.sample(logits)
    if self.stop_ids[id] then break end
    local whole, rest = text.split_unfinished(unfinished .. self.tokenizer:bytes_of(id))
    write(whole)
    ids[#ids + 1], unfinished = id, rest
    ending = #ids >= length and "length" or #prompt + #ids >= context and "context" or nil
    if not ending then logits = self.model:forward(self.cache, { id }) end
  until ending
  write(text.repaired(unfinished))
  return ids, ending or "stop"
end

return Generator
