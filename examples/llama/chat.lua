-- A conversation, in the format that the model was tuned on.
local words = require("llama.words")

---@class llama.Chat
---@field generator llama.Generator
---@field format llama.ChatFormat
---@field opening integer[] All that comes before the first turn.
---@field turns integer[][] Each is a question and its answer.
local Chat = {}
Chat.__index = Chat

local function append(ids, more) return table.move(more, 1, #more, #ids + 1, ids) end

---@param generator llama.Generator
---@param format llama.ChatFormat
---@param system string? The format's own by default.
---@return llama.Chat
function Chat.new(generator, format, system)
  local chat = setmetatable({ generator = generator, format = format, turns = {} }, Chat)
  chat.opening, system = { format.first_id }, system or format.system
  if system then chat:close_message(chat:open_message(chat.opening, "system", system)) end
  generator.stop_ids[generator.tokenizer.specials[format.marks.close]] = true
  return chat
end

---@param ids integer[]
---@param role string
---@param content string
---@return integer[] ids
function Chat:open_message(ids, role, content)
  local tokenizer, marks = self.generator.tokenizer, self.format.marks
  if self.format.trims then content = words.trimmed(content) end
  ids[#ids + 1] = tokenizer.specials[marks.open]
  if not marks.after_role then return tokenizer:encode(role .. marks.gap .. content, ids) end
  tokenizer:encode(role, ids)
  ids[#ids + 1] = tokenizer.specials[marks.after_role]
  return tokenizer:encode(marks.gap .. content, ids)
end

---@param ids integer[]
---@return integer[] ids
function Chat:close_message(ids)
  ids[#ids + 1] = self.generator.tokenizer.specials[self.format.marks.close]
  return self.generator.tokenizer:encode(self.format.marks.tail, ids)
end

--- Forgets the oldest turns, if they leave no room for `wanted` more tokens. What is kept has to be read again, so it
--- frees half of their room at once.
---@param wanted integer
---@return integer forgotten
function Chat:make_room(wanted)
  local room, used, before = self.generator.model.config.context - #self.opening - wanted, 0, #self.turns
  for _, turn in ipairs(self.turns) do
    used = used + #turn
  end
  if used <= room then return 0 end
  while self.turns[1] and used > room // 2 do
    used = used - #table.remove(self.turns, 1)
  end
  return before - #self.turns
end

---@class llama.Reply
---@field ids integer[]
---@field ending llama.Ending
---@field forgotten integer How many turns had to make room for it.

--- Answers in up to `length` tokens. For a question that cannot fit, gives nil and the reason, and changes nothing.
---@param question string
---@param length integer
---@param write fun(text: string)
---@return llama.Reply?
---@return string?
function Chat:reply(question, length, write)
  local turn = self:open_message(self:close_message(self:open_message({}, "user", question)), "assistant", "")
  local context = self.generator.model.config.context
  if #self.opening + #turn >= context then
    return nil, ("the message makes %d tokens, and the context holds %d"):format(#self.opening + #turn, context)
  end
  local forgotten = self:make_room(#turn + math.min(length, context // 4))
  local prompt = append({}, self.opening)
  for _, earlier in ipairs(self.turns) do
    append(prompt, earlier)
  end
  local ids, ending = self.generator:continue(append(prompt, turn), length, write)
  self.turns[#self.turns + 1] = self:close_message(append(turn, ids))
  return { ids = ids, ending = ending, forgotten = forgotten }
end

return Chat
