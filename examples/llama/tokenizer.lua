-- Byte-level byte-pair encoding, as a tokenizer.json describes it.
local files = require("llama.files")
local merge = require("llama.merging")
local text = require("llama.text")
local words = require("llama.words")

---@class llama.Tokenizer
---@field ids table<string, integer> By a token's spelling.
---@field spellings table<integer, string>
---@field ranks table<string, integer> By two spellings with a space between: how early they are merged.
---@field keeps_known_words boolean Whether a word that is a token is taken without merging.
---@field added table<integer, string> The text of the tokens that stand outside the merges.
---@field specials table<string, integer> The added tokens that mark structure, which no text encodes to.
---@field literals table<string, integer>[] The other added tokens: those that are looked for first, and then the rest.
---@field prefix integer[] The tokens that start every text.
---@field split fun(text: string): string[]
local Tokenizer = {}
Tokenizer.__index = Tokenizer

-- Tokens are spelled with a visible character for each byte: itself if it is printable, or else the next from U+0100.
local LETTER_OF_BYTE, BYTE_OF_LETTER = {}, {}
local next_code = 0x100
for byte = 0, 255 do
  local is_printable = (byte > 0x20 and byte < 0x7F) or (byte > 0xA0 and byte ~= 0xAD)
  local letter = utf8.char(is_printable and byte or next_code)
  next_code = is_printable and next_code or next_code + 1
  LETTER_OF_BYTE[string.char(byte)], BYTE_OF_LETTER[letter] = letter, string.char(byte)
end

--- The tokens that a `post_processor` puts before a text. Any that it puts after would end the text, and are left out.
---@param processor table?
---@param refuse fun(what: string)
---@return integer[]
local function prefix_of(processor, refuse)
  local prefix = {}
  for _, step in ipairs(processor and processor.processors or { processor }) do
    if not (step.single or step.type == "ByteLevel") then refuse(("the %s post-processor"):format(step.type)) end
    for _, piece in ipairs(step.single or {}) do
      if not piece.SpecialToken then break end
      local ids = step.special_tokens[piece.SpecialToken.id].ids
      table.move(ids, 1, #ids, #prefix + 1, prefix)
    end
  end
  return prefix
end

--- The type of the first step of a `normalizer` that is not just a sequence of others.
---@param normalizer table?
---@return string?
local function first_step_of(normalizer)
  if not normalizer then return nil end
  if not normalizer.normalizers then return normalizer.type or "unnamed" end
  for _, step in ipairs(normalizer.normalizers) do
    local first = first_step_of(step)
    if first then return first end
  end
end

---@param path string
---@return llama.Tokenizer
function Tokenizer.load(path)
  local given = files.read_json(path)
  local function refuse(what) error(("%s: %s is not supported, only byte-level BPE"):format(path, what), 0) end
  local model = given.model or {}
  -- Older files give no type, and only BPE has merges.
  if model.type and model.type ~= "BPE" then refuse(("a %s model"):format(model.type)) end
  if not (model.vocab and model.merges) then refuse("a model without a vocabulary and merges") end
  local normalizer = first_step_of(given.normalizer)
  if normalizer then refuse(("the %s normalizer"):format(normalizer)) end
  for _, setting in ipairs({ "byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix" }) do
    if model[setting] and model[setting] ~= "" and model[setting] ~= 0 then refuse(setting) end
  end
  for letter in pairs(model.unk_token and BYTE_OF_LETTER or {}) do
    if not model.vocab[letter] then refuse("a token for unknown bytes") end
  end
  local split, unsupported = words.splitter(given.pre_tokenizer)
  if not split then refuse(unsupported) end

  local spellings, ranks, added, specials, literals = {}, {}, {}, {}, { {}, {} }
  for spelling, id in pairs(model.vocab) do
    spellings[id] = spelling
  end
  for rank, pair in ipairs(model.merges) do
    ranks[type(pair) == "table" and table.concat(pair, " ") or pair] = rank
  end
  for _, token in ipairs(given.added_tokens or {}) do
    local has_conditions = token.lstrip or token.rstrip or token.single_word
    if has_conditions and not token.special then refuse("an added token that depends on its neighbours") end
    if token.content == "" then refuse("an empty added token") end
    local kind = token.special and specials or literals[token.normalized and 2 or 1]
    kind[token.content], added[token.id] = token.id, token.content
  end
  return setmetatable({
    ids = model.vocab,
    spellings = spellings,
    ranks = ranks,
    keeps_known_words = model.ignore_merges == true,
    added = added,
    specials = specials,
    literals = literals,
    prefix = prefix_of(given.post_processor, refuse),
    split = split,
  }, Tokenizer)
end

---@param word string
---@return string[] spellings
function Tokenizer:tokens_of(word)
  local spelling = word:gsub(".", LETTER_OF_BYTE)
  if self.keeps_known_words and self.ids[spelling] then return { spelling } end
  local letters = {}
  for letter in spelling:gmatch(utf8.charpattern) do
    -- A vocabulary may lack some bytes, which are then left out.
    if self.ids[letter] then letters[#letters + 1] = letter end
  end
  return merge(letters, self.ranks)
end

--- By position, the longest of the literals that begin there.
---@param source string
---@param literals table<string, integer>
---@return table<integer, string>
local function find_literals(source, literals)
  local found = {}
  for literal in pairs(literals) do
    local at = source:find(literal, 1, true)
    while at do
      if #literal > #(found[at] or "") then found[at] = literal end
      at = source:find(literal, at + 1, true)
    end
  end
  return found
end

--- Takes out one set of literals, and leaves the text between them to the next set, and at last to the merges.
---@param source string
---@param set integer
---@param ids integer[]
function Tokenizer:encode_part(source, set, ids)
  local literals = self.literals[set]
  if not literals then
    for _, word in ipairs(self.split(source)) do
      for _, spelling in ipairs(self:tokens_of(word)) do
        ids[#ids + 1] = self.ids[spelling] or error(("the vocabulary lacks %q, which it merges"):format(spelling), 0)
      end
    end
    return
  end
  local found, start = find_literals(source, literals), 1
  for at = 1, #source do
    if found[at] and at >= start then
      self:encode_part(source:sub(start, at - 1), set + 1, ids)
      ids[#ids + 1], start = literals[found[at]], at + #found[at]
    end
  end
  self:encode_part(source:sub(start), set + 1, ids)
end

--- Appends the tokens of a text to `ids`, or to a new list. Text that looks like a special token stays text.
---@param source string
---@param ids integer[]?
---@return integer[]
function Tokenizer:encode(source, ids)
  ids = ids or {}
  self:encode_part(text.repaired(source), 1, ids)
  return ids
end

--- Encodes a whole text, with whatever the model expects before one.
---@param source string
---@return integer[]
function Tokenizer:encode_document(source) return self:encode(source, { table.unpack(self.prefix) }) end

--- The bytes of a token, which may be only part of a character.
---@param id integer
---@return string
function Tokenizer:bytes_of(id)
  return self.added[id] or ((self.spellings[id] or ""):gsub(utf8.charpattern, BYTE_OF_LETTER))
end

return Tokenizer
