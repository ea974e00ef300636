-- Compresses text for the small build, in the format that src/bind/sources.c reads and describes.
local NEAR, NEAR_LONGEST, FAR, FAR_LONGEST = 1 << 12, 6, 1 << 16, 66
local MOST_TRIES = 32

--- The longest earlier run that equals the text at `at`, among those that start with the same three bytes.
---@param bytes integer[]
---@param at integer
---@param starts integer[]
---@return integer length
---@return integer distance
local function longest_match(bytes, at, starts)
  local best, distance = 0, 0
  for i = #starts, math.max(1, #starts - MOST_TRIES), -1 do
    local start, length = starts[i], 3
    if at - start >= FAR then break end
    while length < FAR_LONGEST and bytes[start + length] == bytes[at + length] do
      length = length + 1
    end
    if length > best then
      best, distance = length, at - start
    end
  end
  return best, distance
end

---@param text string
---@return string
return function(text)
  local bytes, starts, pieces, done = {}, {}, {}, 0
  for at = 1, #text do
    bytes[at] = text:byte(at)
  end
  for at, byte in ipairs(bytes) do
    local key = text:sub(at, at + 2)
    starts[key] = starts[key] or {}
    if at > done then
      local length, distance = longest_match(bytes, at, starts[key])
      if length >= 3 and length <= NEAR_LONGEST and distance < NEAR then
        pieces[#pieces + 1] = string.pack(">I2", 0x8000 | (length - 3) << 12 | distance)
      elseif length >= 4 then
        pieces[#pieces + 1] = string.pack(">BI2", 0xC0 + length - 4, distance)
      else
        length, pieces[#pieces + 1] = 1, (byte < 0x80 and "" or "\xFF") .. string.char(byte)
      end
      done = done + length
    end
    table.insert(starts[key], at)
  end
  return table.concat(pieces)
end
