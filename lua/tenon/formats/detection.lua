-- Which format a file is in: by its content when loading, and by its name when saving.
local zip = require("tenon.formats.zip")

local detection = {}

local SAMPLE_BYTES = 512
local BINARY = "[\0-\8\14-\25\28-\31]" -- Text holds none of these, though a log may have escapes for colours.

local ENDINGS = {
  npy = "npy",
  npz = "npz",
  safetensors = "safetensors",
  json = "shards",
  png = "png",
  jpg = "jpeg",
  jpeg = "jpeg",
  csv = "csv",
  tsv = "csv",
  txt = "csv",
}

-- Safetensors has no signature but a small length. It comes first, since that length may start like any of the others.
local SIGNATURES = {
  { "^....\0\0\0\0%s*[{[]", "safetensors" },
  { "^\x93NUMPY", "npy" },
  { "^PK\3\4", "npz" },
  { "^PK[\5\6]\6", "npz" },
  { "^\x89PNG", "png" },
  { "^\xFF\xD8\xFF", "jpeg" },
}

local CONVERT_IMAGE = "; convert it to PNG or JPEG"
local WEB_PAGE = "an HTML or XML page, probably saved from a failed download"

-- What people bring instead, by how it starts.
local STRANGERS = {
  { "^version https://git%-lfs", "a Git LFS pointer, not the data; fetch that with `git lfs pull`" },
  { "^%s*<[!?]", WEB_PAGE },
  { "^%s*<%a.*</%a", WEB_PAGE },
  { "^%s*<[hH][tT][mM][lL][%s>]", WEB_PAGE },
  { "^\x80[\2-\5]", "a Python pickle, as torch.save once wrote; save it as safetensors instead" },
  { "^GGUF", "a GGUF file, which Tenon does not read" },
  { "^\x89HDF", "an HDF5 file, which Tenon does not read" },
  { "^PAR1\21", "a Parquet file; export it as CSV" },
  { "^\xD0\xCF\x11\xE0", "an Excel workbook or another Office document; export it as CSV" },
  { "^%%PDF", "a PDF document" },
  { "^\x1F\x8B", "compressed with gzip; unpack it first" },
  { "^\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first" },
  { "^\xFD7zXZ", "compressed with xz; unpack it first" },
  { "^GIF8[79]a", "a GIF image" .. CONVERT_IMAGE },
  { "^RIFF....WEBP", "a WebP image" .. CONVERT_IMAGE },
  { "^\0\0\0.ftyp", "an HEIC or AVIF image, or a video" .. CONVERT_IMAGE },
  { "^BM....\0\0\0\0", "a BMP image" .. CONVERT_IMAGE },
  { "^II%*\0", "a TIFF image" .. CONVERT_IMAGE },
  { "^MM\0%*", "a TIFF image" .. CONVERT_IMAGE },
}

---@param path string
---@return string
function detection.ending(path) return path:lower():match("%.(%w+)$") or "" end

---@param path string
---@param fail tenon.Fail
---@return string format
function detection.of_name(path, fail)
  local name = ENDINGS[detection.ending(path)]
  if not name then
    fail("the name must end in .safetensors, .safetensors.index.json, .npy, .npz, .png, .jpg, .csv, .tsv or .txt")
  end
  return name
end

---@param patterns string[][]
---@param start string
---@return string?
local function first_match(patterns, start)
  for _, entry in ipairs(patterns) do
    if start:find(entry[1]) then return entry[2] end
  end
end

--- Whether a file that starts so would be taken for a table of text, if its name allowed that.
---@param start string
---@return boolean
function detection.is_plain_text(start)
  start = start:sub(1, SAMPLE_BYTES)
  return not (first_match(SIGNATURES, start) or first_match(STRANGERS, start) or start:find(BINARY))
end

---@param input tenon.Input
---@return string format
function detection.of_content(input)
  if input.size == 0 then input.fail("the file is empty") end
  local start = input:text_at(0, math.min(input.size, SAMPLE_BYTES), "its start")
  local name = first_match(SIGNATURES, start)
  if name == "npz" and zip.folder_holding(zip.members(input), "archive_format") then return "pt2" end
  if name then return name end
  start = start:gsub("^\xEF\xBB\xBF", "")
  local stranger = first_match(STRANGERS, start)
  if stranger then input.fail("it is %s", stranger) end
  if start:find("^%s*{") and not start:find("\0") then return "shards" end

  local is_wide_text = start:find("^\xFF\xFE") or start:find("^\xFE\xFF")
  local is_text = is_wide_text or not start:find(BINARY)
  local claimed = ENDINGS[detection.ending(input.path)] or "csv"
  local has_numbers = ("\n" .. start):find('[\r\n][ "+-]*%d[%d \t"+,.;|eE-]*%f[\r\n\0]')
  if is_text and (claimed == "csv" or has_numbers) then return "csv" end
  if claimed ~= "csv" and input.size <= 8 then input.fail("the file is truncated inside its header") end
  if is_text then
    input.fail(
      "it is not a .%s file, but text that starts '%s'",
      detection.ending(input.path),
      start:match("%C*"):sub(1, 60)
    )
  end
  if start:find("^[^\0]\0[^\0]\0[^\0]\0") and claimed == "csv" then
    input.fail("it seems to be UTF-16 without a byte-order mark; save it as UTF-8")
  end
  local at = start:find(BINARY) --[[@as integer]]
  return input.fail(
    "it is not a safetensors, NumPy, PNG or JPEG file, and not text: byte %d is the control character %d",
    at,
    start:byte(at)
  )
end

return detection
