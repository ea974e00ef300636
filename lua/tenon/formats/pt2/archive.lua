-- The zip archive that holds an exported program: its documents and its raw storages, by name.
local core = require("tenon.core")
local json = require("tenon.util.json")
local schema = require("tenon.formats.pt2.schema")
local zip = require("tenon.formats.zip")

---@class tenon.pt2.Archive
---@field input tenon.Input
---@field members table<string, tenon.ZipMember> By their names within the archive's one folder.
local Archive = {}
Archive.__index = Archive

local LEAST_MAPPED_BYTES, PIECE_BYTES, PAGE_BYTES = 64 << 10, 256 << 10, 4096

---@param input tenon.Input
---@return tenon.pt2.Archive
function Archive.open(input)
  local all = zip.members(input)
  local folder, members = assert(zip.folder_holding(all, "archive_format")), {}
  zip.check_sizes(input, all)
  for _, member in ipairs(all) do
    if member.name:sub(1, #folder) == folder then
      local name = member.name:sub(#folder + 1)
      if members[name] then input.fail("it holds two members named '%s'", name) end
      members[name] = member
    end
  end
  local archive = setmetatable({ input = input, members = members }, Archive)
  local format = archive:text("archive_format")
  if format ~= "pt2" then input.fail("its archive format is '%s', not 'pt2'", format) end
  if members.byteorder and archive:text("byteorder") ~= "little" then
    input.fail("it was not saved on a little-endian machine")
  end
  return archive
end

---@param name string
---@return tenon.ZipMember
function Archive:member(name) return self.members[name] or self.input.fail("the archive has no member '%s'", name) end

--- PyTorch can be told to save no checksums, and then writes 0.
---@param name string
---@param checksum integer
function Archive:verify(name, checksum)
  local stated = self:member(name).checksum
  if stated ~= 0 and checksum ~= stated then self.input.fail("'%s' is damaged: the checksum does not match", name) end
end

---@param name string
---@param dtype string
---@return integer[]
function Archive:shape(name, dtype)
  local bytes, size = self:member(name).size, core.dtypes[dtype].size
  if bytes % size ~= 0 then self.input.fail("the %d bytes of '%s' are not whole %s elements", bytes, name, dtype) end
  return { bytes // size }
end

--- The whole of a member, as a vector.
---@param name string
---@param dtype string
---@return tenon.Tensor
function Archive:read(name, dtype)
  local input, member = self.input, self:member(name)
  local read = member.method == zip.STORED and core.read_tensor or core.inflate_tensor
  local elements, problem = read(input:at(member.data_start), dtype, self:shape(name, dtype), member.stored_size, 0)
  if not elements then input.fail("in '%s': %s", name, problem) end
  self:verify(name, input:check(core.member_checksum("", elements)))
  return elements
end

--- Copies a member to the position of `file`, a piece at a time.
---@param name string
---@param file file*
function Archive:copy(name, file)
  local input, member, checksum = self.input, self:member(name), 0
  local source = input:at(member.data_start)
  for done = 0, member.size - 1, PIECE_BYTES do
    local piece = input:check(core.read_tensor(source, "uint8", { math.min(member.size - done, PIECE_BYTES) }))
    checksum = input:check(core.member_checksum("", piece, checksum))
    input:check(core.write_tensor(file, piece))
    piece:free()
  end
  self:verify(name, checksum)
end

--- Maps the large members, whose pages can then leave memory once they are packed, and reads the rest.
---
--- A mapping of the file itself would change, or kill the process, if the model were exported again to the same path.
--- So unless the caller has asked for that, it is of a private copy. Without room for a copy, everything is read.
---@param dtypes table<string, string> By member.
---@return table<string, tenon.Tensor>
function Archive:storages(dtypes)
  local input, places, total = self.input, {}, 0
  for name, dtype in pairs(dtypes) do
    local member = self:member(name)
    local is_aligned = member.data_start % core.dtypes[dtype].size == 0
    if member.method == zip.STORED and member.size >= LEAST_MAPPED_BYTES and (is_aligned or not input.options.mmap) then
      places[name], total = total, total + member.size + -member.size % PAGE_BYTES
    end
  end
  local copy <close> = input.options.mmap == nil and total > 0 and core.open_private_file(total) or nil
  local storages = {}
  for name, dtype in pairs(dtypes) do
    if places[name] and copy then
      input:check(copy:seek("set", places[name]))
      self:copy(name, copy)
      input:check(copy:flush())
      input:check(copy:seek("set", places[name]))
      storages[name] = input:check(core.map_tensor(copy, dtype, self:shape(name, dtype)))
    elseif places[name] and input.options.mmap then -- Checking the sum would read it all.
      storages[name] = input:tensor_at(self:member(name).data_start, dtype, self:shape(name, dtype))
    else
      storages[name] = self:read(name, dtype)
    end
  end
  return storages
end

---@param name string
---@return string
function Archive:text(name)
  local bytes = self:read(name, "uint8")
  local text = bytes:tobytes()
  bytes:free()
  return text
end

---@param name string
---@param expected tenon.pt2.Type
---@return table
function Archive:document(name, expected)
  local document, problem = json.decode(self:text(name))
  if problem then self.input.fail("'%s' is not JSON: %s", name, problem) end
  schema.check(document, expected, ("'%s'"):format(name), self.input.fail)
  return document
end

return Archive
