-- CSV. The first byte chooses the options. Whatever loads must be saved and loaded again without a change.
local support = require("spec.fuzz.support")
local tn = require("tenon")

local OPTIONS = {
  [0] = {},
  { decimal = "," },
  { decimal = ".", dtype = "float32" },
  { dtype = "int64", missing = -1, empty_rows = "keep" },
  { dtype = "uint8", header = false, separator = " " },
  { columns = { -1, 0 }, skip_lines = 1, empty_rows = "skip" },
  { columns = { "b" }, header = true, dtype = "float16" },
  { dtype = "uint64", separator = "\t" },
  { columns = { 1 }, comments = false },
  { comments = true, header = true },
  { columns = { -1 }, skip_footer = 1 },
}

local STYLES = { { ",", "." }, { ";", "." }, { ";", "," }, { " ", "." }, { " ", "," }, { "\t", "," }, { "|", "." } }

local scratch = support.scratch()

local function run(input)
  local options = OPTIONS[(input:byte() or 0) % (#OPTIONS + 1)]
  local path = support.write(scratch.path .. "/input.csv", input:sub(2))
  local is_valid, matrix, metadata = support.try(input, function() return table.unpack({ tn.load(path, options) }) end)
  if not is_valid or not tn.is_tensor(matrix) or matrix:numel() == 0 then return end
  assert(matrix.ndim == 2 and matrix:numel() <= #input, "the table has more cells than the file")
  assert(not metadata or #metadata.columns == matrix:size(1), "the names do not match the columns")
  local style = STYLES[#input % #STYLES + 1]
  local is_saved = support.try(
    input,
    function() tn.save(path, matrix, { separator = style[1], decimal = style[2], metadata = metadata }) end
  )
  assert(is_saved or metadata, "saving refused a table that has no names")
  if not is_saved then return end
  local again, names = tn.load(path)
  assert(again:size(0) == matrix:size(0) and again:size(1) == matrix:size(1), "saving changed the shape")
  local is_same = again:to(matrix.dtype):eq(matrix) | again:isnan() & matrix:isnan()
  assert(is_same:all():item(), "saving changed a number")
  local function joined(header) return header and table.concat(header.columns, "\0") end
  assert(joined(names) == joined(metadata), "saving changed the names")
end

return {
  run = run,
  seeds = {
    "\0a,b\n1.5,-2e-3\nnan,\n",
    '\0\xEF\xBB\xBFsep=;\r\n"x ""y""";z;\r\n1,5;2,25;\r\n;;\r\n',
    "\0\xFF\xFE1\0\t\0002\0\r\0\n\0003\0\t\0004\0",
    "\0# note\n 1  2 \n\n3\t4",
    '\1"1.234,5","2"\n"3","0,1"\n',
    "\0021,234.5|inf\n#N/A|0.1234567890123456789012\n",
    "\0039223372036854775807,\n,\n1e3,TRUE\n",
    "\004255 0\n1 2\n",
    "\5title\nx,1,2\n,,\n3,y,4\n",
    "\6a,b\nx,65504\n",
    "\00718446744073709551615\t0\r",
    '\0Title,,\n\nid,2020,2021\n1,"1,234.5",12 000\n#3,4,5\n#N/A,na,<NA>\n',
    '\0"1";"0,5"\n1.234;1.234.567,5\n',
    "\8tag,n\n#1,2\n# note\nweb,3\n",
    "\8a,1\nb,2\nTotal,3\n",
    '\9# x\n""\n1\n',
  },
  -- stylua: ignore
  words = {
    ",", ";", "\t", "|", " ", "\n", "\r\n", '"', '""', "#", "NA", "nan", "-inf", "e308", "e-324", "1.000", ",000", "\u{2212}",
    "9007199254740993", "18446744073709551616", "2020", " 000", "\u{A0}", "#REF!", "\27", "\xE9", "\26",
  },
}
