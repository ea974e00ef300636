-- Finds the separator, the header and the start of a CSV table from its first rows. docs/files.md states the rules.
local core = require("tenon.core")
local csv_sample = require("tenon.formats.csv_sample")

local csv_layout = {}

-- The least likely to stand within a cell come first. In a .txt file, spaces come before commas.
csv_layout.SEPARATORS = { "\t", ";", "|", ",", " " }
local TXT_SEPARATORS = { "\t", ";", "|", " ", "," }

local TOP = { position = 1, line = 1 }

---@class tenon.CsvLayout
---@field separator string
---@field start tenon.CsvPlace Of the numbers.
---@field width integer
---@field names string[]? Without any empty ones at their end.
---@field starts_with_numbers boolean

---@param text string
---@param skip_lines number?
---@param fail tenon.Fail
---@return tenon.CsvPlace start
---@return string? separator From Excel's first line, such as "sep=;".
local function skip_preamble(text, skip_lines, fail)
  local count, position = math.tointeger(skip_lines or 0), 1
  if not count or count < 0 then fail("skip_lines must be a count, not %s", skip_lines) end
  for _ = 1, count do
    position = (text:find("\n", position, true) or fail("it has fewer than the %d lines to skip", count)) + 1
  end
  local separator, after = text:match('^"?sep=([\t;|, ])"?\n()', position)
  return { position = after or position, line = count + (after and 2 or 1) }, separator
end

--- Ranks a separator by what it cuts the rows into: nothing but numbers, then a header over numbers, and then the most
--- numbers. One that makes no columns gets 0.
---@param sample tenon.CsvSample
---@return number
local function rank(sample)
  if sample.width < 2 then return 0 end
  local first, numbers, balance = sample.has_header and 2 or 1, 0, 0
  for i = first, #sample.rows do
    local kinds = sample.rows[i].kinds
    numbers = numbers + select(2, kinds:gsub("[nq]", ""))
    balance = balance + (kinds:find("^[^t][^t]+$") and 1 or -1)
  end
  local header = first == 2 and sample.rows[1].filled > 1 and 1 or 0
  if balance > 0 then return 4 + header end
  return numbers > 0 and 3 + header - 1 / (numbers + 1) or 1
end

--- The rows may be one column of numbers that their separator cuts, such as 1,5 or 12 000. This gives a row that
--- suggests so, by a leading zero, a single name above, or having fewer cells than another.
---@param sample tenon.CsvSample
---@return tenon.CsvRow?
---@return boolean? is_ragged
local function row_cut_in_two(sample)
  local suspect, is_ragged
  for i, row in ipairs(sample.rows) do
    local whole = table.concat(row.cells, sample.separator)
    local is_name = i == 1 and row.kinds == "t"
    local _, kind = core.csv_row(whole .. "\n", TOP.position, TOP.line, ";")
    if not is_name and (row.kinds:find("q") or (kind ~= "n" and kind ~= "m")) then return nil end
    is_ragged = is_ragged or (not is_name and #row.cells ~= sample.width)
    local is_odd = whole:find(sample.separator .. "0%d") or whole:find("^%-0,")
    local is_named = sample.is_under_title or sample.rows[1].kinds == "t"
    suspect = suspect or (#row.cells > 1 and (is_odd or is_named or is_ragged) and row) or nil
  end
  return suspect, is_ragged
end

---@param text string
---@param start tenon.CsvPlace
---@param options table
---@param ending string
---@param fail tenon.Fail
---@return tenon.CsvSample
local function sample_by_best_separator(text, start, options, ending, fail)
  -- Commas can play both parts only where the numbers are quoted.
  local allows_commas = options.decimal ~= "," or text:find('%d",', start.position) or text:find('"[%d.+-]+,%d+"\n')
  local best, best_rank = nil, 0
  for _, separator in ipairs(ending == "txt" and TXT_SEPARATORS or csv_layout.SEPARATORS) do
    if separator ~= "," or allows_commas then
      local sample = csv_sample.take(text, start, separator, options)
      local sample_rank = rank(sample)
      if sample_rank > best_rank then
        best, best_rank = sample, sample_rank
      end
    end
  end
  local suspect, is_ragged
  if best and (best.separator == " " or (best.separator == "," and not options.decimal)) then
    suspect, is_ragged = row_cut_in_two(best)
  end
  if not best or (is_ragged and best.separator == " ") then
    return csv_sample.take(text, start, allows_commas and "," or ";", options)
  end
  if suspect then
    local ways = best.separator == "," and '{decimal = ","} for decimal commas, {separator = ";"} for thousands,'
      or '{separator = ";"} for thousands,'
    local whole = table.concat(suspect.cells, best.separator)
    local message = "line %d: '%s' may be one number or several; give %s or {separator = %q}"
    fail(message, suspect.line, whole, ways, best.separator)
  end
  return best
end

--- NumPy writes its header as a comment. This gives the one just above the first row, if it has a name for each cell.
---@param text string
---@param sample tenon.CsvSample
---@return tenon.CsvRow?
local function commented_header(text, sample)
  local row = sample.rows[1]
  local comment = ("\n" .. text:sub(sample.start.position, row.position - 1)):match("^.*\n[ \t]*#([^\n]*\n)[ \t]*$")
  local header = comment and csv_sample.rows(comment, TOP, sample.separator)[1]
  if not header or #header.cells ~= #row.cells or not header.kinds:find("t") then return nil end
  header.after = row
  return header
end

---@param options table
---@return boolean
local function asks_for_header(options)
  for _, key in ipairs(options.header == nil and options.columns or {}) do
    if type(key) == "string" then return true end
  end
  return options.header == true
end

--- Takes the header, if there is one, out of the sample's rows.
---@param text string
---@param sample tenon.CsvSample
---@param options table
---@param fail tenon.Fail
---@return tenon.CsvRow?
local function take_header(text, sample, options, fail)
  local first = sample.rows[1]
  if asks_for_header(options) then
    return sample.has_header ~= true and commented_header(text, sample) or table.remove(sample.rows, 1)
  end
  if options.header == false or not sample.has_header then return nil end
  if sample.has_header == "unclear" then
    local start = table.concat(first.cells, sample.separator):sub(1, 60)
    fail("line %d, '%s', may be a header or data; give {header = true} or {header = false}", first.line, start)
  end
  if #sample.rows == 1 and first.filled == 1 and not text:find('^"', first.position) then
    fail("it holds text, but no numbers")
  end
  return table.remove(sample.rows, 1)
end

---@param header tenon.CsvRow
---@param row tenon.CsvRow
---@param fail tenon.Fail
local function check_header_fits(header, row, fail)
  local has_values = row.kinds:find("[^t]")
  local fits = #header.cells == #row.cells or (header.filled >= row.filled and header.filled <= #row.cells)
  if has_values and fits then return end
  fail(
    "line %d looks like a header, but line %d %s; give {skip_lines = N} for lines above the table",
    header.line,
    row.line,
    has_values and ("has %d cells for its %d"):format(#row.cells, header.filled) or "has no numbers either"
  )
end

---@param header tenon.CsvRow
---@return string[]
local function names_in(header)
  local names = {}
  for i = 1, header.filled do
    local cell = header.cells[i]
    names[i] = utf8.len(cell) and cell or core.to_utf8(cell, "WINDOWS-1252") or cell
  end
  return names
end

---@param text string With "\n" at the end of every line.
---@param options table Those of `tn.load`.
---@param ending string Of the file's name.
---@param fail tenon.Fail
---@return tenon.CsvLayout
function csv_layout.find(text, options, ending, fail)
  local start, declared = skip_preamble(text, options.skip_lines, fail)
  local separator = options.separator or declared
  local sample = separator and csv_sample.take(text, start, separator, options)
    or sample_by_best_separator(text, start, options, ending, fail)
  if #sample.rows == 0 then fail("it is empty but for blank lines and comments") end
  local header = take_header(text, sample, options, fail)
  local row = sample.rows[1]
  if header and row then check_header_fits(header, row, fail) end
  return {
    separator = sample.separator,
    start = header and header.after or sample.start,
    width = row and #row.cells or header and math.max(header.filled, 1),
    names = header and names_in(header),
    starts_with_numbers = sample.starts_with_numbers,
  }
end

return csv_layout
