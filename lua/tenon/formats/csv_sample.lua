-- The first rows of a CSV text under one separator, and what they show: the titles above the table, and its header.
local core = require("tenon.core")

local csv_sample = {}

local SAMPLE_ROWS, SAMPLE_BYTES = 100, 1 << 20
local FIRST_YEAR, LAST_YEAR = 1800, 2200

---@class tenon.CsvPlace
---@field position integer
---@field line integer

--- `kinds` has a letter for each cell: n for a number, m for a word for a missing value, q for either in quotes that it
--- does not need, e for an empty cell, t for text, and # for a first cell that may as well start a comment.
---@class tenon.CsvRow: tenon.CsvPlace
---@field cells string[]
---@field kinds string
---@field filled integer The cells up to the last that is not empty.
---@field after tenon.CsvPlace

---@class tenon.CsvSample
---@field separator string
---@field rows tenon.CsvRow[] From the table's first row, which may be its header.
---@field start tenon.CsvPlace After the titles.
---@field width integer The cells that most of its rows have.
---@field is_under_title boolean Whether the last title is a single cell.
---@field has_header boolean|"unclear"
---@field starts_with_numbers boolean

--- Gives the first rows that are not empty, and whether the first column holds numbers, so that # starts no label.
---@param text string
---@param start tenon.CsvPlace
---@param separator string
---@param comments boolean?
---@return tenon.CsvRow[]
---@return boolean
function csv_sample.rows(text, start, separator, comments)
  local rows, plain_rows, place, starts_with_numbers = {}, {}, start, false
  while #rows < 2 or (#rows < SAMPLE_ROWS and place.position - start.position < SAMPLE_BYTES) do
    local cells, kinds, position, line, next_position, next_line =
      core.csv_row(text, place.position, place.line, separator, comments)
    if not cells then break end
    place = { position = next_position, line = next_line }
    local filled = kinds:match("^.*()[^e]") or 0
    if filled > 0 or kinds == "e" then
      rows[#rows + 1] = {
        cells = cells,
        kinds = kinds:gsub("^#", "t"),
        filled = filled,
        position = position,
        line = line,
        after = place,
      }
      if not kinds:find("^#") then plain_rows[#plain_rows + 1] = rows[#rows] end
      starts_with_numbers = kinds:find("^n") ~= nil or (starts_with_numbers and not kinds:find("^t"))
    end
  end
  return starts_with_numbers and plain_rows or rows, starts_with_numbers
end

---@param row tenon.CsvRow?
---@return boolean
local function has_numbers(row) return row ~= nil and row.kinds:find("[nq]") ~= nil end

--- Whether the row has years in these columns.
---@param row tenon.CsvRow
---@param columns integer[]
---@return boolean
local function has_years(row, columns)
  for _, column in ipairs(columns) do
    local year = tonumber((row.cells[column] or ""):match("^%d%d%d%d$") or 0)
    if year < FIRST_YEAR or year > LAST_YEAR then return false end
  end
  return true
end

--- The set of the kinds that stand in each column below a row.
---@param rows tenon.CsvRow[]
---@param first integer
---@return table<string, true>[]
local function kinds_below(rows, first)
  local columns = {}
  for column = 1, #rows[first].cells do
    columns[column] = {}
  end
  for i = first + 1, #rows do
    for column, kind in rows[i].kinds:sub(1, #columns):gmatch("()(.)") do
      columns[column][kind] = true
    end
  end
  return columns
end

--- A header has text above a column of numbers, and no numbers itself but for years and those that it alone quotes.
---@param rows tenon.CsvRow[]
---@param first integer
---@return boolean|"unclear"
local function is_header(rows, first)
  local row, below, numbers = rows[first], kinds_below(rows, first), {}
  local has_text, has_numeric_column, heads_numbers = row.kinds:find("t") ~= nil, false, false
  for column, kind in row.kinds:gmatch("()(.)") do
    local under = below[column]
    local is_numeric = (under.n or under.q) and not under.t
    local is_quoted_name = kind == "q" and not under.q and (has_text or first < #rows)
    local is_name = kind == "t" or is_quoted_name or row.cells[column] == "Na" -- That is sodium.
    if not is_name and kind:find("[nq]") then numbers[#numbers + 1] = column end
    has_text, has_numeric_column = has_text or is_name, has_numeric_column or is_numeric
    heads_numbers = heads_numbers or (is_name and is_numeric)
  end
  if #numbers == 0 then return has_text and (heads_numbers or not has_numeric_column or "unclear") end
  -- pandas leaves the cell above its index empty, and numbers the columns that have no names.
  local may_be_pandas = first < #rows and not below[1].e and table.concat(row.cells, " "):find("^ %d[%d ]*$") ~= nil
  if heads_numbers or may_be_pandas then return has_years(row, numbers) or "unclear" end
  if not has_text or not has_years(row, numbers) then return false end
  -- After a label, years are data only if most rows have them.
  local balance = 0
  for i = first + 1, #rows do
    balance = balance + (has_years(rows[i], numbers) and 1 or -1)
  end
  return balance < 0 and "unclear"
end

--- The count of cells that most rows with numbers have, and how many of those cells are in use. Titles come first and
--- are narrow, so later and wider rows count for more.
---@param rows tenon.CsvRow[]
---@return integer width
---@return integer filled
local function measure(rows)
  local votes, filled, width = { [0] = -1 }, { [0] = 0 }, 0
  for i, row in ipairs(rows) do
    local count = #row.cells
    votes[count] = (votes[count] or 0) + (has_numbers(row) and i * count or 1 / (2 * SAMPLE_ROWS))
    filled[count] = math.max(filled[count] or 0, has_numbers(row) and row.filled or 0)
    if votes[count] >= votes[width] then width = count end
  end
  return width, filled[width]
end

--- Titles are rows with text that do not have the table's columns, or that a blank line parts from its header. With no
--- header to mark the table's start, only a row that cannot be data is one.
---@param rows tenon.CsvRow[]
---@param width integer
---@param filled integer
---@return integer
local function count_titles(rows, width, filled)
  local count, plain_count = 0, 0
  while count + 1 < #rows do
    local row, following = rows[count + 1], rows[count + 2]
    local fits, is_parted = row.filled >= filled and row.filled <= width, following.line > row.after.line
    local may_be_title = row.kinds:find("t") or (row.filled == 1 and not fits) -- A year alone is one.
    if not may_be_title or (fits and not (is_parted and not has_numbers(following))) then break end
    local is_words = row.kinds:find("^[^nq]*t[^nq]*$") and not row.cells[1]:find("^[+-]?%.?%d")
    if plain_count == count and is_words and (#row.cells == 1 or is_parted) then plain_count = count + 1 end
    count = count + 1
  end
  return count > plain_count and is_header(rows, count + 1) and count or plain_count
end

---@param text string
---@param start tenon.CsvPlace
---@param separator string
---@param options table
---@return tenon.CsvSample
function csv_sample.take(text, start, separator, options)
  local rows, starts_with_numbers = csv_sample.rows(text, start, separator, options.comments)
  local width, filled = measure(rows)
  local titles = (options.skip_lines or options.header == false) and 0 or count_titles(rows, width, filled)
  local title = rows[titles]
  return {
    separator = separator,
    rows = table.move(rows, titles + 1, #rows, 1, {}),
    start = title and title.after or start,
    width = width,
    is_under_title = title ~= nil and #title.cells == 1,
    has_header = #rows > 0 and is_header(rows, titles + 1),
    starts_with_numbers = starts_with_numbers,
  }
end

return csv_sample
