-- The records of a zip archive, with the 64-bit extensions. Knowing where a member lies is what lets it be mapped.
local zip = {}

---@class tenon.ZipMember
---@field name string
---@field method integer STORED, DEFLATED, or one that is unknown.
---@field checksum integer
---@field size integer
---@field stored_size integer
---@field offset integer Of its local header.
---@field is_encrypted? boolean
---@field data_start? integer

zip.STORED, zip.DEFLATED = 0, 8

local LOCAL, ENTRY, END, END_64, LOCATOR_64 = "PK\3\4", "PK\1\2", "PK\5\6", "PK\6\6", "PK\6\7"
local LOCAL_BYTES, ENTRY_BYTES, END_BYTES, END_64_BYTES, LOCATOR_BYTES = 30, 46, 22, 56, 20
local SEE_64, FIELD_64, FIELD_PADDING = 0xFFFFFFFF, 1, 0xD935
local VERSION, MADE_ON_UNIX, UTF8_NAMES, FIRST_DATE, PERMISSIONS = 45, 3 << 8, 1 << 11, 0x21, 0x81A4 << 16
local ALIGNMENT, BEST_DEFLATE_RATIO = 64, 1032

---@param input tenon.Input
---@return integer offset
---@return integer size
local function find_directory(input)
  local tail_start = math.max(0, input.size - END_BYTES - 0xFFFF - LOCATOR_BYTES)
  local tail = input:text_at(tail_start, input.size - tail_start, "its directory")
  local at = tail:sub(1, #END - END_BYTES - 1):match("^.*()" .. END)
  if not at then input.fail("the file is truncated: the zip archive has no directory at its end") end
  local size, offset = string.unpack("<I4I4", tail, at + 12)
  local locator = at > LOCATOR_BYTES and tail:sub(at - LOCATOR_BYTES, at - 1) or ""
  if locator:sub(1, 4) == LOCATOR_64 then
    local record = input:text_at(string.unpack("<i8", locator, 9), END_64_BYTES, "its directory")
    size, offset = string.unpack("<i8i8", record, 41)
  end
  return offset, size
end

--- Fills in the sizes that did not fit in 32 bits.
---@param member table
---@param extra string
local function widen(member, extra)
  local at = 1
  while at + 3 <= #extra do
    local id, length = string.unpack("<I2I2", extra, at)
    local field = id == FIELD_64 and extra:sub(at + 4, at + 3 + length) or ""
    for _, key in ipairs({ "size", "stored_size", "offset" }) do
      if member[key] == SEE_64 and #field >= 8 then
        member[key], field = string.unpack("<i8", field), field:sub(9)
      end
    end
    at = at + 4 + length
  end
end

--- Finds each member's data. Members that overlap would let a small archive stand for any amount of it.
---@param input tenon.Input
---@param members tenon.ZipMember[]
local function locate(input, members)
  table.sort(members, function(a, b) return a.offset < b.offset end)
  local covered = 0
  for _, member in ipairs(members) do
    local what = ("'%s'"):format(member.name)
    local header = input:text_at(member.offset, LOCAL_BYTES, what)
    if header:sub(1, 4) ~= LOCAL then input.fail("the zip archive is damaged: %s is not where it should be", what) end
    if member.offset < covered then input.fail("the zip archive is damaged: %s overlaps another member", what) end
    local name_length, extra_length = string.unpack("<I2I2", header, 27)
    member.data_start = member.offset + LOCAL_BYTES + name_length + extra_length
    input:need(member.data_start, member.stored_size, what)
    covered = member.data_start + member.stored_size
  end
end

---@param input tenon.Input
---@return tenon.ZipMember[] members In the file's order. Each lies within it.
function zip.members(input)
  if input.members then return input.members end
  local offset, size = find_directory(input)
  local directory, members, at = input:text_at(offset, size, "its directory"), {}, 1
  while at <= #directory do
    if directory:sub(at, at + 3) ~= ENTRY or #directory - at + 1 < ENTRY_BYTES then
      input.fail("the directory of the zip archive is damaged")
    end
    local member = {}
    local flags, name_length, extra_length, comment_length
    flags, member.method = string.unpack("<I2I2", directory, at + 8)
    member.checksum, member.stored_size, member.size = string.unpack("<I4I4I4", directory, at + 16)
    name_length, extra_length, comment_length = string.unpack("<I2I2I2", directory, at + 28)
    member.offset, member.is_encrypted = string.unpack("<I4", directory, at + 42), flags & 1 == 1
    local extra_start = at + ENTRY_BYTES + name_length
    member.name = directory:sub(at + ENTRY_BYTES, extra_start - 1)
    widen(member, directory:sub(extra_start, extra_start + extra_length - 1))
    members[#members + 1], at = member, extra_start + extra_length + comment_length
  end
  locate(input, members)
  input.members = members
  return members
end

--- The folder at the top of the archive that has a member of that name.
---@param members tenon.ZipMember[]
---@param name string
---@return string? folder Empty, or ending in a slash.
function zip.folder_holding(members, name)
  for _, member in ipairs(members) do
    local folder = member.name:match("^[^/]*/") or ""
    if member.name == folder .. name then return folder end
  end
end

---@param input tenon.Input
---@param member tenon.ZipMember
---@return tenon.Fail
function zip.failure_in(input, member)
  return function(format, ...) input.fail("in '%s': %s", member.name, format:format(...)) end
end

--- Raises unless these members can be read, and their data can hold the sizes that they claim.
---@param input tenon.Input
---@param members tenon.ZipMember[]
function zip.check_sizes(input, members)
  local expanded = 0.0
  for _, member in ipairs(members) do
    local fail, is_stored = zip.failure_in(input, member), member.method == zip.STORED
    if member.is_encrypted then fail("it is encrypted") end
    if not is_stored and member.method ~= zip.DEFLATED then fail("it is compressed, but not with deflate") end
    if member.size < 0 or member.size > member.stored_size * (is_stored and 1 or BEST_DEFLATE_RATIO) then
      fail("its %d bytes cannot hold the %d that it claims", member.stored_size, member.size)
    end
    if not is_stored then expanded = expanded + member.size end
  end
  input:allow_expansion(expanded)
end

--- What a member's local header and its entry in the directory both say.
---@param member tenon.ZipMember
---@param extra string
---@return string
local function description(member, extra)
  return string.pack("<I2I2I2I2I2", VERSION, UTF8_NAMES, member.method, 0, FIRST_DATE)
    .. string.pack("<I4I4I4I2I2", member.checksum, SEE_64, SEE_64, #member.name, #extra)
end

--- Its length does not depend on the sizes, so it can be written again once they are known. It aligns the data.
---@param member tenon.ZipMember
---@return string
function zip.local_header(member)
  local extra = string.pack("<I2s2", FIELD_64, string.pack("<i8i8", member.size, member.stored_size))
  local padding = -(member.offset + LOCAL_BYTES + #member.name + #extra + 6) % ALIGNMENT
  extra = extra .. string.pack("<I2s2", FIELD_PADDING, string.pack("<I2", ALIGNMENT) .. ("\0"):rep(padding))
  return LOCAL .. description(member, extra) .. member.name .. extra
end

---@param members tenon.ZipMember[]
---@param offset integer Where the directory will start.
---@return string
function zip.directory(members, offset)
  local entries = {}
  for i, member in ipairs(members) do
    local extra = string.pack("<I2s2", FIELD_64, string.pack("<i8i8i8", member.size, member.stored_size, member.offset))
    entries[i] = string.pack("<c4I2", ENTRY, MADE_ON_UNIX | VERSION)
      .. description(member, extra)
      .. string.pack("<I2I2I2I4I4", 0, 0, 0, PERMISSIONS, SEE_64)
      .. member.name
      .. extra
  end
  local text, count = table.concat(entries), #members
  if count >= 0xFFFF or offset + #text >= SEE_64 then
    local record = string.pack("<I2I2I4I4i8i8i8i8", VERSION, VERSION, 0, 0, count, count, #text, offset)
    local locator = string.pack("<c4I4i8I4", LOCATOR_64, 0, offset + #text, 1)
    local ending = string.pack("<c4I2I2I2I2I4I4I2", END, 0, 0, 0xFFFF, 0xFFFF, SEE_64, SEE_64, 0)
    return text .. string.pack("<c4s8", END_64, record) .. locator .. ending
  end
  return text .. string.pack("<c4I2I2I2I2I4I4I2", END, 0, 0, count, count, #text, offset, 0)
end

return zip
