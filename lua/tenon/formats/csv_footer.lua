-- The lines below a CSV table: notes, and a row of totals, which would pass for data.
local core = require("tenon.core")

local csv_footer = {}

local TOTALS = { ["total"] = true, ["totals"] = true, ["grand total"] = true, ["sum"] = true }
local NEWLINE = ("\n"):byte()

--- Gives where the last line before `stop` starts, passing over those that are blank or hold only separators.
---@param text string
---@param stop integer The start of a line, or just past the text.
---@return integer?
local function line_before(text, stop)
  for position = stop - 2, 0, -1 do
    if position == 0 or text:byte(position) == NEWLINE then
      if not text:find("^[ \t,;|]*\n", position + 1) then return position + 1 end
    end
  end
end

---@param text string With "\n" at the end of every line.
---@param skip_footer number?
---@param fail tenon.Fail
---@return string
function csv_footer.cut(text, skip_footer, fail)
  local count, stop = math.tointeger(skip_footer or 0), #text + 1
  if not count or count < 0 then fail("skip_footer must be a count, not %s", skip_footer) end
  for _ = 1, count do
    stop = line_before(text, stop) or 1
    if stop == 1 then fail("it has no more than the %d lines to skip", count) end
  end
  return count > 0 and text:sub(1, stop - 1) or text
end

--- Raises if the last row is labelled as the total of those above. A label that they use too is only a category.
---@param text string
---@param found tenon.CsvLayout
---@param fail tenon.Fail
function csv_footer.refuse_totals(text, found, fail)
  local last = line_before(text, #text + 1)
  if not last or last <= found.start.position then return end
  for _, label in ipairs(core.csv_row(text, last, 1, found.separator) or {}) do
    if TOTALS[label:lower():gsub(":$", "")] and text:find(label, found.start.position, true) >= last then
      fail("its last row, '%s', may be totals or data; give {skip_footer = 1} or {skip_footer = 0}", label)
    end
    if label ~= "" then return end
  end
end

return csv_footer
