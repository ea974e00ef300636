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
---@field literals table<string, integer> The other added tokens.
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

--- The tokens that a `post_processor` puts before a text.
---@param processor table?
---@return integer[]
local function prefix_of(processor)
  for _, step in ipairs(processor and processor.processors or { processor }) do
    local first = step.single and step.single[1].SpecialToken
    if first then return step.special_tokens[first.id].ids end
  end
  return {}
end

---@param path string
---@return llama.Tokenizer
function Tokenizer.load(path)
  local given = files.read_json(path)
  local function refuse(what) error(("%s: %s is not supported, only byte-level BPE"):format(path, what), 0) end
  local model = given.model or {}
  if model.type ~= "BPE" or not (model.vocab and model.merges) then refuse(("a %s model"):format(model.type)) end
  if given.normalizer then refuse(("the %s normalizer"):format(given.normalizer.type)) end
  for _, setting in ipairs({ "byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix" }) do
    if model[setting] and model[setting] ~= "" then refuse(setting) end
  end
  local split, unsupported = words.splitter(given.pre_tokenizer)
  if not split then refuse(unsupported) end

  local spellings, ranks, added, specials, literals = {}, {}, {}, {}, {}
  for spelling, id in pairs(model.vocab) do
    spellings[id] = spelling
  end
  for rank, pair in ipairs(model.merges) do
    ranks[type(pair) == "table" and table.concat(pair, " ") or pair] = rank
  end
  for _, token in ipairs(given.added_tokens or {}) do
    local has_conditions = token.lstrip or token.rstrip or token.single_word
    if has_conditions and not token.special then refuse("an added token that depends on its neighbours") end
    local kind = token.special and specials or literals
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
    prefix = prefix_of(given.post_processor),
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

--- The first of the literals in `source` from `start` on, and the longest of those that begin there.
---@param source string
---@param start integer
---@return integer position Past the end if there is none.
---@return string literal
function Tokenizer:find_literal(source, start)
  local position, found = #source + 1, ""
  for literal in pairs(self.literals) do
    local at = source:find(literal, start, true)
    if at and (at < position or (at == position and #literal > #found)) then
      position, found = at, literal
    end
  end
  return position, found
end

--- Appends the tokens of a text to `ids`, or to a new list. Text that looks like a special token stays text.
---@param source string
---@param ids integer[]?
---@return integer[]
function Tokenizer:encode(source, ids)
  source, ids = text.repaired(source), ids or {}
  local start = 1
  while start <= #source do
    local position, literal = self:find_literal(source, start)
    for _, word in ipairs(self.split(source:sub(start, position - 1))) do
      for _, spelling in ipairs(self:tokens_of(word)) do
        ids[#ids + 1] = self.ids[spelling] or error(("the vocabulary lacks %q, which it merges"):format(spelling), 0)
      end
    end
    ids[#ids + 1], start = self.literals[literal], position + #literal
  end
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
