-- Tables of numbers as text. csv_layout.lua finds the separator and the header, and C reads and writes the numbers.
local core = require("tenon.core")
local csv_footer = require("tenon.formats.csv_footer")
local csv_layout = require("tenon.formats.csv_layout")
local detection = require("tenon.formats.detection")
local errors = require("tenon.util.errors")
local layout = require("tenon.formats.layout")

local csv = {
  name = "a CSV file",
  load_options = {
    separator = "string",
    decimal = "string",
    header = "boolean",
    comments = "boolean",
    skip_lines = "number",
    skip_footer = "number",
    columns = "table",
    dtype = "string",
    missing = "number",
    empty_rows = "string",
  },
  save_options = { separator = "string", decimal = "string", metadata = "table" },
}

local CHOICES = { separator = csv_layout.SEPARATORS, decimal = { ".", "," }, empty_rows = { "skip", "keep" } }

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

---@param name string
---@return string
local function folded(name) return name:lower():match("^%s*(.*%S)") or "" end

--- Gives a function that finds a column's index by its exact name, or else in another case or with other padding.
---@param names string[]
---@param fail tenon.Fail
---@return fun(name: string): integer
local function index_by_name(names, fail)
  local exact, loose = {}, {} -- False stands for several columns.
  for i, name in ipairs(names) do
    exact[name], loose[folded(name)] = exact[name] == nil and i - 1, loose[folded(name)] == nil and i - 1
  end
  return function(name)
    local index = exact[name] or loose[folded(name)]
    if index == nil then fail("no column is named '%s'%s", name, errors.suggestion(name, exact)) end
    return index or fail("several columns are named '%s'; give an index", name)
  end
end

--- Gives, for each of the file's columns, the tensor's column or -1; and the names of the tensor's.
---@param wanted any[]?
---@param found tenon.CsvLayout
---@param fail tenon.Fail
---@return integer[]
---@return string[]
local function choose_columns(wanted, found, fail)
  local names, width, targets, chosen = found.names or {}, found.width, {}, {}
  for i = 1, width do
    targets[i] = wanted and -1 or i - 1
  end
  if not wanted then return targets, names end
  if #wanted == 0 then fail("the option 'columns' must list names or indices") end
  local index_of = index_by_name(names, fail)
  for i, key in ipairs(wanted) do
    local index = type(key) == "string" and index_of(key)
      or type(key) == "number" and math.tointeger(key < 0 and key + width or key)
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
  local text = csv_footer.cut(read_text(input), options.skip_footer, fail)
  local found = csv_layout.find(text, options, detection.ending(input.path), fail)
  if not options.skip_footer then csv_footer.refuse_totals(text, found, fail) end
  local targets, names = choose_columns(options.columns, found, fail)
  local count = options.columns and #names or found.width
  local function read_as(dtype)
    local position, line, separator = found.start.position, found.start.line, found.separator
    local comments, starts_with_numbers = options.comments, found.starts_with_numbers
    return core.read_csv(text, position, line, separator, comments, starts_with_numbers, targets, count, dtype, options)
  end

  local matrix, used, would_round = read_as(options.dtype)
  local problem = used
  for _, dtype in ipairs(would_round and { "int64", "uint64" } or {}) do
    if not matrix then
      matrix, used = read_as(dtype)
    end
  end
  input:check(matrix, problem)

  -- A separator at the end of every line does not make a column.
  local kept = options.columns and count or math.max(used, #names)
  if kept < count then matrix = matrix:narrow(1, 0, kept):contiguous() end
  if not found.names then return matrix end
  for i = #names + 1, kept do
    names[i] = ""
  end
  return matrix, { columns = names }
end

--- Whether a file that starts with this header would give these names again.
---@param header string
---@param names string[]
---@param row string A row of the table, or nothing if it has none.
---@param ending string
---@return boolean
local function reads_back(header, names, row, ending)
  local function fail() error("it would be refused") end
  local is_read, found = pcall(csv_layout.find, core.end_lines(header .. row), {}, ending, fail)
  if not (is_read and found.names and found.width == #names and detection.is_plain_text(header)) then return false end
  for i, name in ipairs(names) do
    if name ~= (found.names[i] or "") then return false end
  end
  return found.start.position == #header + 1
end

--- Names are quoted where they are not plain words, and all of them if the line would otherwise be misread.
---@param names any[]
---@param matrix tenon.Tensor
---@param separator string
---@param ending string
---@param fail tenon.Fail
---@return string
local function header_line(names, matrix, separator, ending, fail)
  if #names ~= matrix:size(1) then fail("there are %d names for %d columns", #names, matrix:size(1)) end
  local plain, quoted = {}, {}
  for i = 1, #names do
    local name = names[i]
    if type(name) ~= "string" then fail("a column's name must be a string, not %s", core.describe(name)) end
    quoted[i] = '"' .. name:gsub('"', '""') .. '"'
    plain[i] = name:find("^[%a_][%w_]*$") and name or quoted[i]
  end
  local row = matrix:size(0) > 0 and ("0"):rep(#names, separator) or ""
  for _, cells in ipairs({ plain, quoted }) do
    local header = table.concat(cells, separator) .. "\n"
    if reads_back(header, names, row, ending) then return header end
  end
  return fail(
    "the names %s could not be read back as a header; use UTF-8 words, or another separator",
    errors.list(quoted)
  )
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
  local decimal, ending = options.decimal or ".", detection.ending(path)
  local separator = options.separator or ({ tsv = "\t", txt = " " })[ending] or (decimal == "," and ";" or ",")
  if separator == decimal then fail("commas cannot both separate cells and mark decimals") end
  local names = errors.options(options.metadata, { columns = "table" }, "the metadata of " .. csv.name).columns
  if matrix:size(1) == 0 or (matrix:size(0) == 0 and not names) then
    fail("the shape %s would leave the file empty", errors.list(tensor.shape))
  end
  local header = names and header_line(names, matrix, separator, ending, fail) or ""
  return function(file, check)
    check(file:write(header))
    check(core.write_csv(file, matrix, separator, decimal))
  end
end

return csv
