-- Splits text into the words that a tokenizer encodes one by one: the `pre_tokenizer` of tokenizer.json.
--
-- Lua's patterns know only ASCII. So they run over an outline of the text, with one byte for each character, where an
-- ASCII letter, digit, space or sign stands for any other.
local repaired = require("llama.text").repaired
local unicode = require("llama.unicode")

---@alias llama.Splitter fun(text: string, words: string[]) Appends the words of `text`.

local words = {}

---@type { first: integer, last: integer, stand_in: string }[]
local ranges = {}
for class, stand_in in pairs({ letters = "x", numbers = "0", spaces = "\t" }) do
  for first, last in unicode[class]:gmatch("(%x+)%-?(%x*)") do
    ranges[#ranges + 1] = { first = tonumber(first, 16), last = tonumber(last, 16), stand_in = stand_in }
  end
end

local stand_ins = setmetatable({}, {
  __index = function(known, code)
    local stand_in = code < 128 and string.char(code) or "!"
    for _, range in ipairs(code < 128 and {} or ranges) do
      if code >= range.first and code <= (range.last or range.first) then stand_in = range.stand_in end
    end
    known[code] = stand_in
    return stand_in
  end,
})

--- Gives the outline of valid UTF-8, and where each of its characters starts and the last one ends.
---@param source string
---@return string
---@return integer[]
local function outline_of(source)
  local characters, offsets = {}, {}
  for offset, code in utf8.codes(source) do
    characters[#characters + 1], offsets[#offsets + 1] = stand_ins[code], offset
  end
  offsets[#offsets + 1] = #source + 1
  return table.concat(characters), offsets
end

--- A text without the spaces, of any script, at its ends.
---@param source string
---@return string
function words.trimmed(source)
  source = repaired(source)
  local outline, offsets = outline_of(source)
  local first, stop = outline:find("%S"), outline:match("^.*%S()")
  return first and source:sub(offsets[first], offsets[stop] - 1) or ""
end

--- A word ends at the `()` of the first pattern that matches.
---@param patterns string[]
---@return llama.Splitter
local function splitter(patterns)
  return function(text, found)
    local start, outline, offsets = 1, outline_of(text)
    while start <= #outline do
      local stop
      for _, pattern in ipairs(patterns) do
        stop = outline:match(pattern, start)
        if stop then break end
      end
      found[#found + 1], start = text:sub(offsets[start], offsets[stop] - 1), stop
    end
  end
end

local GPT2 = splitter({
  "^'[stmd]()",
  "^'[rv]e()",
  "^'ll()",
  "^ ?%a+()",
  "^ ?%d+()",
  "^ ?[^%s%w]+()",
  "^%s+()$",
  "^%s+()%s", -- The last space of a run is left for the next word.
  "^%s()",
})

local LLAMA3_REGEX =
  [[(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+]]

local LLAMA3 = splitter({
  "^'[sStTmMdD]()",
  "^'[rRvV][eE]()",
  "^'[lL][lL]()",
  "^[^\r\n%w]?%a+()",
  "^%d%d?%d?()",
  "^ ?[^%s%w]+[\r\n]*()",
  "^%s*[\r\n]()",
  "^%s+()$",
  "^%s+()%s",
  "^%s()",
})

local EACH_DIGIT, RUNS_OF_DIGITS = splitter({ "^%d()", "^%D+()" }), splitter({ "^%d+()", "^%D+()" })

---@param step table
---@return llama.Splitter?
local function splitter_for(step)
  if step.type == "Digits" then return step.individual_digits and EACH_DIGIT or RUNS_OF_DIGITS end
  if step.type == "ByteLevel" and not step.add_prefix_space then
    return step.use_regex == false and splitter({ "^.+()" }) or GPT2
  end
  local is_isolating = step.type == "Split" and step.behavior == "Isolated" and not step.invert
  return is_isolating and step.pattern.Regex == LLAMA3_REGEX and LLAMA3 or nil
end

--- Gives a function from valid UTF-8 to its words, or nil and what is not supported.
---@param pre_tokenizer table?
---@return (fun(text: string): string[])?
---@return string?
function words.splitter(pre_tokenizer)
  local steps, splitters = pre_tokenizer and pre_tokenizer.pretokenizers or { pre_tokenizer }, {}
  if #steps == 0 or steps[#steps].type ~= "ByteLevel" then return nil, "a tokenizer that is not byte-level" end
  for i, step in ipairs(steps) do
    splitters[i] = splitter_for(step)
    if not splitters[i] then return nil, ("this %s pre-tokenizer"):format(step.type) end
  end
  return function(text)
    local parts = { text }
    for _, split in ipairs(splitters) do
      local found = {}
      for _, part in ipairs(parts) do
        split(part, found)
      end
      parts = found
    end
    return parts
  end
end

return words
