-- Tables of numbers as text. This works out the separator and the header from the first rows, and C reads the rest.
local core = require("tenon.core")
local detection = require("tenon.formats.detection")
local errors = require("tenon.util.errors")
local layout = require("tenon.formats.layout")

local csv = {
  name = "a CSV file",
  load_options = {
    separator = "string",
    decimal = "string",
    header = "boolean",
    skip_lines = "number",
    columns = "table",
    dtype = "string",
    missing = "number",
    empty_rows = "string",
  },
  save_options = { separator = "string", decimal = "string", metadata = "table" },
}

local SEPARATORS = { "\t", ";", "|", ",", " " } -- The least likely to stand within a cell come first.
local CHOICES = { separator = SEPARATORS, decimal = { ".", "," }, empty_rows = { "skip", "keep" } }
local SAMPLE_ROWS, SAMPLE_BYTES = 40, 1 << 20

---@class tenon.CsvPlace
---@field position integer
---@field line integer

---@class tenon.CsvRow: tenon.CsvPlace
---@field cells string[]
---@field kinds string A letter for each cell: n for a number, m for a missing value, t for text.
---@field after tenon.CsvPlace

---@param options table
---@param fail tenon.Fail
local function check_choices(options, fail)
  for option, choices in pairs(CHOICES) do
    local is_known, quoted = options[option] == nil, {}
    for i, choice in ipairs(choices) do
      is_known, quoted[i] = is_known or options[option] == choice, '"' .. choice:gsub("\t", "\\t") .. '"'
    end
    if not is_known then fail("the option '%s' must be one of %s", option, table.concat(quoted, ", ")) end
  end
end

--- Gives the file without its byte-order mark, and with every line ended by "\n".
---@param input tenon.Input
---@return string
local function read_text(input)
  local start = input:text_at(0, math.min(input.size, 4), "its start")
  local skipped = start:find("^\xEF\xBB\xBF") and 3 or 0
  local text = input:text_at(skipped, input.size - skipped, "its text")
  if start:find("^\xFF\xFE") or start:find("^\xFE\xFF") then
    local encoding = start == "\xFF\xFE\0\0" and "UTF-32" or "UTF-16"
    text = core.to_utf8(text, encoding) or input.fail("it starts as %s, but is truncated or damaged", encoding)
  end
  return core.end_lines(text:byte(-1) == 26 and text:sub(1, -2) or text) -- DOS ended a file with Ctrl-Z.
end

---@param input tenon.Input
---@param text string
---@return tenon.CsvPlace start
---@return string? separator From Excel's first line, such as "sep=;".
local function skip_preamble(input, text)
  local count, position = math.tointeger(input.options.skip_lines or 0), 1
  if not count or count < 0 then input.fail("skip_lines must be a count, not %s", input.options.skip_lines) end
  for _ = 1, count do
    position = (text:find("\n", position, true) or input.fail("it has fewer than the %d lines to skip", count)) + 1
  end
  local separator, after = text:match('^"?sep=([\t;|, ])"?\n()', position)
  return { position = after or position, line = count + (after and 2 or 1) }, separator
end

--- Gives the first rows that are not empty.
---@param text string
---@param start tenon.CsvPlace
---@param separator string
---@return tenon.CsvRow[]
local function sample_rows(text, start, separator)
  local rows, place = {}, start
  while #rows < 2 or (#rows < SAMPLE_ROWS and place.position - start.position < SAMPLE_BYTES) do
    local cells, kinds, position, line, next_position, next_line =
      core.csv_row(text, place.position, place.line, separator)
    if not cells then break end
    place = { position = next_position, line = next_line }
    if table.concat(cells) ~= "" then
      rows[#rows + 1] = { cells = cells, kinds = kinds, position = position, line = line, after = place }
    end
  end
  return rows
end

--- The share of the rows whose kinds match, leaving out a first one that may be a header.
---@param rows tenon.CsvRow[]
---@param pattern string
---@return number
local function share_of(rows, pattern)
  local first, count = #rows > 1 and 2 or 1, 0
  for i = first, #rows do
    if rows[i].kinds:find(pattern) then count = count + 1 end
  end
  return count / math.max(1, #rows - first + 1)
end

--- The first separator that cuts the rows into numbers, or else the first that cuts them at all.
---@param text string
---@param start tenon.CsvPlace
---@param decimal string?
---@return string
local function find_separator(text, start, decimal)
  -- Commas can play both parts only where the numbers are quoted.
  local allows_commas = decimal ~= "," or text:sub(start.position, start.position + SAMPLE_BYTES):find('%d",')
  local fallback
  for _, separator in ipairs(SEPARATORS) do
    local rows = (separator ~= "," or allows_commas) and sample_rows(text, start, separator) or {}
    if share_of(rows, "^[nm][nm]+$") > 0.5 then return separator end
    fallback = fallback or share_of(rows, "..") >= 0.5 and separator
  end
  return fallback or (allows_commas and "," or ";")
end

--- In one column of decimal commas, such as 1,5 and 2,05, the commas look like separators. A leading zero betrays them.
---@param rows tenon.CsvRow[]
---@param fail tenon.Fail
local function check_commas_separate(rows, fail)
  local suspect
  for _, row in ipairs(rows) do
    local joined = table.concat(row.cells, ",")
    if not joined:find("^[+-]?%d+,%d+$") then return end
    suspect = suspect or (joined:find(",0%d") or joined:find("^%-0,")) and row
  end
  if not suspect then return end
  local text = table.concat(suspect.cells, ",")
  fail('line %d: \'%s\' may be one number or two; give {decimal = ","} or {separator = ","}', suspect.line, text)
end

--- Whether the first row is like `,0,1,2`, which pandas writes over an index and columns that are numbered.
---@param rows tenon.CsvRow[]
---@return boolean
local function may_number_columns(rows)
  for i = 2, #rows do
    if rows[i].cells[1] == "" then return false end
  end
  return #rows > 1 and rows[1].kinds:find("^mn+$") ~= nil and table.concat(rows[1].cells, " "):find("^ [%d ]+$") ~= nil
end

---@param rows tenon.CsvRow[]
---@param fail tenon.Fail
---@return boolean
local function starts_with_header(rows, fail)
  local first, second = rows[1].kinds, rows[2] and rows[2].kinds or ""
  if may_number_columns(rows) then
    fail("line %d may number the columns, as pandas does; give {header = true} or {header = false}", rows[1].line)
  end
  if not first:find("t") then return false end
  if not first:find("n") then return true end
  if first:gsub("m", "n") == second:gsub("m", "n") then return false end
  local text = rows[1].cells[first:find("t")]:sub(1, 40)
  return fail("line %d has numbers, and also '%s'; give {header = true} if it is a header", rows[1].line, text)
end

--- NumPy writes its header as a comment. This gives the one just above a row, if it has a name for each cell.
---@param text string
---@param start tenon.CsvPlace
---@param row tenon.CsvRow
---@param separator string
---@return tenon.CsvRow?
local function commented_header(text, start, row, separator)
  local comment = ("\n" .. text:sub(start.position, row.position - 1)):match("^.*\n[ \t]*#([^\n]*\n)[ \t]*$")
  local header = comment and sample_rows(comment, { position = 1, line = row.line - 1 }, separator)[1]
  if not header or #header.cells ~= #row.cells or not header.kinds:find("t") then return nil end
  header.after = row
  return header
end

---@param options table
---@return boolean
local function asks_for_names(options)
  for _, key in ipairs(options.header == nil and options.columns or {}) do
    if type(key) == "string" then return true end
  end
  return options.header == true
end

---@param header tenon.CsvRow
---@return string[]
local function names_in(header)
  local names = {}
  for i, cell in ipairs(header.cells) do
    names[i] = utf8.len(cell) and cell or core.to_utf8(cell, "WINDOWS-1252") or cell
  end
  while names[#names] == "" do
    names[#names] = nil
  end
  return names
end

--- The cells up to the last that is not empty.
---@param row tenon.CsvRow
---@return integer
local function filled_width(row)
  local width = #row.cells
  while row.cells[width] == "" do
    width = width - 1
  end
  return width
end

---@param header tenon.CsvRow
---@param names string[]
---@param row tenon.CsvRow
---@param fail tenon.Fail
local function check_header_fits(header, names, row, fail)
  if #names >= filled_width(row) and #names <= #row.cells and row.kinds:find("[nm]") then return end
  if #header.cells == #row.cells and row.kinds:find("[nm]") then return end
  local facts = row.kinds:find("[nm]") and ("has %d cells for its %d"):format(#row.cells, #names)
    or "has no numbers either"
  fail(
    "line %d looks like a header, but line %d %s; give {skip_lines = N} for lines above the table%s",
    header.line,
    row.line,
    facts,
    #names == 1 and #row.cells == 2 and ', or {decimal = ","} for decimal commas' or ""
  )
end

--- Gives, for each of the file's columns, the tensor's column or -1; and the names of the tensor's.
---@param wanted any[]
---@param names string[]
---@param width integer
---@param fail tenon.Fail
---@return integer[]
---@return string[]
local function choose_columns(wanted, names, width, fail)
  local targets, by_name, chosen = {}, {}, {}
  for i = 1, width do
    targets[i] = -1
    if names[i] then by_name[names[i]] = by_name[names[i]] == nil and i - 1 end
  end
  if #wanted == 0 then fail("the option 'columns' must list names or indices") end
  for i, key in ipairs(wanted) do
    local index = by_name[key] or type(key) == "number" and math.tointeger(key < 0 and key + width or key)
    if by_name[key] == false then fail("several columns are named '%s'; give an index", key) end
    if type(key) == "string" and not index then
      fail("no column is named '%s'%s", key, errors.suggestion(key, by_name))
    end
    if not index or not targets[index + 1] then
      fail("%s is not the index of one of its %d columns; counting starts at 0", core.describe(key), width)
    end
    if targets[index + 1] >= 0 then fail("the option 'columns' names column %d twice", index) end
    targets[index + 1], chosen[i] = i - 1, names[index + 1] or ""
  end
  return targets, chosen
end

---@param input tenon.Input
---@return tenon.Tensor
---@return { columns: string[] }?
function csv.read(input)
  local options, fail = input.options, input.fail
  check_choices(options, fail)
  local text = read_text(input)
  local start, declared = skip_preamble(input, text)
  local separator = options.separator or declared or find_separator(text, start, options.decimal)
  local rows = sample_rows(text, start, separator)
  if #rows == 0 then fail("it is empty but for blank lines and comments") end
  if separator == "," and not (options.separator or declared or options.decimal) then
    check_commas_separate(rows, fail)
  end

  local lacks_names = asks_for_names(options) and not rows[1].kinds:find("t")
  local header = lacks_names and commented_header(text, start, rows[1], separator)
  if not header and (options.header or options.header == nil and starts_with_header(rows, fail)) then
    header = table.remove(rows, 1)
  end
  local names = header and names_in(header) or {}
  if header and rows[1] then check_header_fits(header, names, rows[1], fail) end
  if header and not rows[1] and not options.header and #names == 1 then fail("it holds text, but no numbers") end
  start = header and header.after or start

  local width, targets = rows[1] and #rows[1].cells or #names, {}
  for i = 1, width do
    targets[i] = i - 1
  end
  if options.columns then
    targets, names = choose_columns(options.columns, names, width, fail)
  end
  local count = options.columns and #names or width
  local matrix, used = input:check(core.read_csv(text, start.position, start.line, separator, targets, count, options))

  -- A separator at the end of every line does not make a column.
  local kept = options.columns and count or math.max(used, #names)
  if kept < count then matrix = matrix:narrow(1, 0, kept):contiguous() end
  if not header then return matrix end
  for i = #names + 1, kept do
    names[i] = ""
  end
  return matrix, { columns = names }
end

---@param metadata table
---@param width integer
---@param separator string
---@param fail tenon.Fail
---@return string
local function header_line(metadata, width, separator, fail)
  local names, cells = errors.options(metadata, { columns = "table" }, "the metadata of " .. csv.name).columns, {}
  if not names then return "" end
  if #names ~= width then fail("there are %d names for %d columns", #names, width) end
  for i = 1, width do
    local name = names[i]
    if type(name) ~= "string" then fail("a column's name must be a string, not %s", core.describe(name)) end
    cells[i] = name:find("^[%w_]+$") and name or '"' .. name:gsub('"', '""') .. '"'
  end
  return table.concat(cells, separator) .. "\n"
end

---@param tensor any
---@param options { separator: string?, decimal: string?, metadata: table? }
---@param fail tenon.Fail
---@param path string
---@return tenon.Write
function csv.writer(tensor, options, fail, path)
  check_choices(options, fail)
  layout.check_tensor(tensor, csv.name, fail)
  if tensor.ndim > 2 then fail("%s holds rows and columns, not %s", csv.name, errors.list(tensor.shape)) end
  if core.dtypes[tensor.dtype].kind == "complex" then fail("%s holds real numbers, not %s", csv.name, tensor.dtype) end
  local matrix = tensor.ndim == 2 and tensor or tensor:reshape(tensor:numel(), 1)
  local decimal = options.decimal or "."
  local customary = ({ tsv = "\t", txt = " " })[detection.ending(path)]
  local separator = options.separator or customary or (decimal == "," and ";" or ",")
  if separator == decimal then fail("commas cannot both separate cells and mark decimals") end
  local header = header_line(options.metadata, matrix:size(1), separator, fail)
  if matrix:size(1) == 0 or (matrix:size(0) == 0 and header == "") then
    fail("the shape %s would leave the file empty", errors.list(tensor.shape))
  end
  return function(file, check)
    check(file:write(header))
    check(core.write_csv(file, matrix, separator, decimal))
  end
end

return csv
