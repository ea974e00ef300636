-- Gives `open(folder)`, which reads what export.py wrote and gives a function from a sentence to a unit vector.
local tn = require("tenon")

local MOST_TOKENS, LONGEST_WORD = 256, 100

---@param folder string
---@return table<string, integer> ids By token.
---@return table<string, string> replacements By character.
local function read_tokens(folder)
  local ids, replacements, count = {}, {}, 0
  for token in io.lines(folder .. "/vocabulary.txt") do
    ids[token], count = count, count + 1
  end
  for line in io.lines(folder .. "/characters.txt") do
    local code, replacement = line:match("^(%d+)\t(.*)$")
    replacements[
      utf8.char(tonumber(code) --[[@as integer]])
    ] = replacement
  end
  return ids, replacements
end

--- WordPiece: takes the longest token that starts the word, and goes on with those that are marked "##".
---@param word string
---@param ids table<string, integer>
---@return integer[]
local function pieces_of(word, ids)
  if utf8.len(word) > LONGEST_WORD then return { ids["[UNK]"] } end
  local pieces, first, last = {}, 1, #word
  while first <= #word do
    if last < first then return { ids["[UNK]"] } end
    local id = ids[(first > 1 and "##" or "") .. word:sub(first, last)]
    if id then
      pieces[#pieces + 1], first, last = id, last + 1, #word
    else
      last = last - 1
    end
  end
  return pieces
end

---@param folder string
---@return fun(sentence: string): tenon.Tensor
return function(folder)
  local encoder, ids, replacements = tn.load(folder .. "/model.pt2"), read_tokens(folder)
  return function(sentence)
    assert(utf8.len(sentence), "the sentence is not UTF-8")
    local tokens = { ids["[CLS]"] }
    for word in sentence:gsub(utf8.charpattern, replacements):gmatch("[^ ]+") do
      for _, id in ipairs(pieces_of(word, ids)) do
        if #tokens < MOST_TOKENS - 1 then table.insert(tokens, id) end
      end
    end
    table.insert(tokens, ids["[SEP]"])
    local mean = encoder(tn.tensor({ tokens })).last_hidden_state[0]:mean(0)
    return mean / mean:linalg_vector_norm()
  end
end
