-- Makes the lists that specs loop over.
local lists = {}

--- The parts of a text between white space.
---@param text string
---@return string[]
function lists.words(text)
  local words = {}
  for word in text:gmatch("%S+") do
    words[#words + 1] = word
  end
  return words
end

---@param map table
---@return any[]
function lists.sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

return lists
