-- UTF-8 that may be broken: what a user types, and what a model writes a few bytes at a time.
local text = {}

local REPLACEMENT = "\u{FFFD}"

--- Puts U+FFFD in the place of each byte that is no part of a character.
---@param bytes string
---@return string
function text.repaired(bytes)
  local parts, start = {}, 1
  while true do
    local _, bad = utf8.len(bytes, start)
    parts[#parts + 1] = bytes:sub(start, bad and bad - 1)
    if not bad then return table.concat(parts, REPLACEMENT) end
    start = bad + 1
  end
end

--- Splits off a last character whose other bytes have yet to come.
---@param bytes string
---@return string whole Valid UTF-8.
---@return string rest
function text.split_unfinished(bytes)
  local rest = bytes:match("[\xC2-\xF4]$")
    or bytes:match("[\xE0-\xF4][\x80-\xBF]$")
    or bytes:match("[\xF0-\xF4][\x80-\xBF][\x80-\xBF]$")
    or ""
  return text.repaired(bytes:sub(1, #bytes - #rest)), rest
end

return text
