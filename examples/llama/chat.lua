-- A conversation, in the format that the model was tuned on. The chat template is not run: it only tells which of the
-- two usual formats that is, and what the system says by default.
local files = require("llama.files")

---@class llama.ChatFormat A message is `open`, its role, `after_role`, `gap`, its text, `close` and `tail`.
---@field open string
---@field after_role? string
---@field gap string
---@field close string
---@field tail string

---@type llama.ChatFormat[]
local FORMATS = {
  { open = "<|im_start|>", gap = "\n", close = "<|im_end|>", tail = "\n" },
  { open = "<|start_header_id|>", after_role = "<|end_header_id|>", gap = "\n\n", close = "<|eot_id|>", tail = "" },
}

---@class llama.Chat
---@field generator llama.Generator
---@field format llama.ChatFormat
---@field opening integer[] All that comes before the first turn.
---@field turns integer[][] Each is a question and its answer.
local Chat = {}
Chat.__index = Chat

---@param folder string
---@return string
local function read_template(folder)
  local own_file, settings = folder .. "/chat_template.jinja", folder .. "/tokenizer_config.json"
  if files.exists(own_file) then return files.read(own_file) end
  local template = files.exists(settings) and files.read_json(settings).chat_template
  return type(template) == "string" and template or ""
end

--- Gives the format of a model's chats, and its usual system message.
---@param folder string
---@param tokenizer llama.Tokenizer
---@return llama.ChatFormat
---@return string?
function Chat.read_format(folder, tokenizer)
  local template = read_template(folder)
  for _, format in ipairs(FORMATS) do
    if template:find(format.open, 1, true) and tokenizer.specials[format.open] and tokenizer.specials[format.close] then
      return format, template:gsub("\\n", "\n"):match("<|im_start|>system\n([^'\"{}]+)<|im_end|>")
    end
  end
  error(
    folder .. " has no chat template in the ChatML or Llama 3 format; give it a text to continue, with --complete",
    0
  )
end

local function append(ids, more) return table.move(more, 1, #more, #ids + 1, ids) end

---@param generator llama.Generator
---@param format llama.ChatFormat
---@param system string?
---@return llama.Chat
function Chat.new(generator, format, system)
  local chat = setmetatable({ generator = generator, format = format, turns = {} }, Chat)
  chat.opening = append({}, generator.tokenizer.prefix)
  if system then chat:close_message(chat:open_message(chat.opening, "system", system)) end
  generator.stop_ids[generator.tokenizer.specials[format.close]] = true
  return chat
end

---@param ids integer[]
---@param role string
---@param content string
---@return integer[] ids
function Chat:open_message(ids, role, content)
  local tokenizer, format = self.generator.tokenizer, self.format
  ids[#ids + 1] = tokenizer.specials[format.open]
  if not format.after_role then return tokenizer:encode(role .. format.gap .. content, ids) end
  tokenizer:encode(role, ids)
  ids[#ids + 1] = tokenizer.specials[format.after_role]
  return tokenizer:encode(format.gap .. content, ids)
end

---@param ids integer[]
---@return integer[] ids
function Chat:close_message(ids)
  ids[#ids + 1] = self.generator.tokenizer.specials[self.format.close]
  return self.generator.tokenizer:encode(self.format.tail, ids)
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
