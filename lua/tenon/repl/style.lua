-- Colour, units and columns.
local system = require("tenon.repl.system")

local style = {}

local CODES = { bold = "1", dim = "2", string = "32", number = "36", keyword = "35" }

---@param kind "bold"|"dim"|"string"|"number"|"keyword"
---@param text string
---@return string
function style.paint(kind, text) return system.has_color and ("\27[" .. CODES[kind] .. "m" .. text .. "\27[0m") or text end

---@param text string
---@return integer
function style.width(text)
  local plain = text:gsub("\27%[[%d;]*m", "")
  return utf8.len(plain) or #plain
end

---@param line string
function style.say(line) system.write(line .. "\n") end

--- At most `limit` bytes of the text, ending with a whole character.
---@param text string
---@param limit integer
---@return string
function style.head(text, limit)
  if #text <= limit then return text end
  return (text:sub(1, limit + 1):gsub("[^\x80-\xBF][\x80-\xBF]*$", ""))
end

---@param amount number
---@param units string[] Each a thousand times the one before.
---@return string
local function in_units(amount, units)
  local i = 1
  while amount >= 999.5 and units[i + 1] do
    amount, i = amount / 1000, i + 1
  end
  return (amount < 999.5 and "%.3g %s" or "%.0f %s"):format(amount, units[i])
end

---@param bytes number
---@return string
function style.bytes(bytes) return in_units(bytes, { "B", "kB", "MB", "GB", "TB" }) end

---@param seconds number
---@return string
function style.seconds(seconds) return in_units(seconds * 1e9, { "ns", "us", "ms", "s" }) end

---@param count integer
---@param noun string
---@return string
function style.count(count, noun) return ("%d %s%s"):format(count, noun, count == 1 and "" or "s") end

--- Lines up the cells of rows.
---@param rows string[][]
---@return string
function style.table(rows)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do
      widths[i] = math.max(widths[i] or 0, style.width(cell))
    end
  end
  for k, row in ipairs(rows) do
    local cells = {}
    for i, cell in ipairs(row) do
      cells[i] = cell .. (" "):rep(row[i + 1] and widths[i] - style.width(cell) or 0)
    end
    lines[k] = table.concat(cells, "  ")
  end
  return table.concat(lines, "\n")
end

--- Sets words in columns across the terminal, to be read downwards.
---@param words string[]
---@return string
function style.columns(words)
  local widest, rows = 0, {}
  for _, word in ipairs(words) do
    widest = math.max(widest, style.width(word))
  end
  local height = math.ceil(#words / math.max(system.width() // (widest + 2), 1))
  for i, word in ipairs(words) do
    local row = (i - 1) % height + 1
    rows[row] = rows[row] or {}
    table.insert(rows[row], word)
  end
  return style.table(rows)
end

--- Breaks prose into lines that fit the terminal.
---@param text string
---@return string
function style.wrap(text)
  local column, width = 0, system.width()
  return (
    text:gsub("(%s*)(%S+)", function(space, word)
      if column > 0 and not space:find("\n") and column + #space + style.width(word) >= width then space = "\n" end
      column = (space:find("\n") and #space:match("[^\n]*$") or column + #space) + style.width(word)
      return space .. word
    end)
  )
end

return style
