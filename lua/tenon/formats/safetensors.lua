-- The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes with no gaps.
local core = require("tenon.core")
local json = require("tenon.util.json")
local layout = require("tenon.formats.layout")

local safetensors = { name = "a safetensors file", save_options = { metadata = "table" } }

local MAX_HEADER_BYTES, METADATA = 100000000, "__metadata__"

local DTYPES = {
  BOOL = "bool",
  U8 = "uint8",
  U16 = "uint16",
  U32 = "uint32",
  U64 = "uint64",
  I8 = "int8",
  I16 = "int16",
  I32 = "int32",
  I64 = "int64",
  F8_E4M3 = "float8_e4m3fn",
  F8_E5M2 = "float8_e5m2",
  F8_E4M3FNUZ = "float8_e4m3fnuz",
  F8_E5M2FNUZ = "float8_e5m2fnuz",
  F16 = "float16",
  BF16 = "bfloat16",
  F32 = "float32",
  F64 = "float64",
  C64 = "complex64",
}

local CODES = {}
for code, dtype in pairs(DTYPES) do
  CODES[dtype] = code
end

---@param input tenon.Input
---@return table header
---@return integer data_start
local function read_header(input)
  local fail = input.fail
  local length = string.unpack("<i8", input:text_at(0, 8, "its header"))
  if length > MAX_HEADER_BYTES then fail("its header is over the %d bytes that the format allows", MAX_HEADER_BYTES) end
  local header, problem = json.decode(input:text_at(8, length, "its header"))
  if getmetatable(header) ~= json.OBJECT then
    fail("its header is not a JSON object%s", problem and ": " .. problem or "")
  end
  return header, 8 + length
end

---@param value any
---@param most integer
---@return boolean
local function is_list_of_counts(value, most)
  if getmetatable(value) ~= json.ARRAY or #value > most then return false end
  for _, item in ipairs(value) do
    if math.type(item) ~= "integer" or item < 0 then return false end
  end
  return true
end

---@param name string
---@param fields any
---@param fail tenon.Fail
---@return { name: string, dtype: string, shape: integer[], first: integer, stop: integer }
local function read_entry(name, fields, fail)
  if type(name) ~= "string" or not utf8.len(name) then fail("its header has a name that is not UTF-8 text") end
  if getmetatable(fields) ~= json.OBJECT then fail("the entry for '%s' is not an object", name) end
  local dtype, shape, offsets = DTYPES[fields.dtype], fields.shape, fields.data_offsets
  if not dtype then fail("'%s' has the dtype %s, which Tenon lacks", name, tostring(fields.dtype)) end
  if not is_list_of_counts(shape, layout.MAX_DIMS) then
    fail("the shape of '%s' is not a list of at most %d sizes", name, layout.MAX_DIMS)
  end
  if not is_list_of_counts(offsets, 2) or #offsets ~= 2 then
    fail("the data_offsets of '%s' are not two offsets", name)
  end
  local bytes = layout.bytes(dtype, shape)
  if not bytes then fail("the shape of '%s' is too large", name) end
  if offsets[2] - offsets[1] ~= bytes then
    fail("'%s' needs %d bytes, but its data_offsets give it %d", name, bytes, offsets[2] - offsets[1])
  end
  return { name = name, dtype = dtype, shape = shape, first = offsets[1], stop = offsets[2] }
end

---@param given any
---@param fail tenon.Fail
---@return table<string, string>
local function checked_metadata(given, fail)
  local metadata = {}
  if given == nil or given == core.none then return metadata end
  if type(given) ~= "table" then fail("the metadata is not a table of strings") end
  for key, value in pairs(given) do
    if type(key) ~= "string" or type(value) ~= "string" or not (utf8.len(key) and utf8.len(value)) then
      fail("the metadata must map UTF-8 strings to UTF-8 strings, but '%s' is %s", tostring(key), core.describe(value))
    end
    metadata[key] = value
  end
  return metadata
end

--- Everything is checked against the file's size before a tensor is allocated.
---@param input tenon.Input
---@return table<string, tenon.Tensor>
---@return table<string, string>
function safetensors.read(input)
  local size, fail = input.size, input.fail
  local header, data_start = read_header(input)
  local metadata, entries = checked_metadata(header[METADATA], fail), {}
  header[METADATA] = nil
  for name, fields in pairs(header) do
    entries[#entries + 1] = read_entry(name, fields, fail)
  end
  table.sort(entries, function(a, b) return a.first < b.first or (a.first == b.first and a.stop < b.stop) end)
  local covered = 0
  for _, entry in ipairs(entries) do
    if entry.stop > size - data_start then
      fail("the file is truncated: it ends before the data of '%s' does", entry.name)
    end
    if entry.first ~= covered then fail("the data of '%s' does not start where that before it ends", entry.name) end
    covered = entry.stop
  end
  if data_start + covered < size then fail("it has %d bytes after its last tensor", size - data_start - covered) end

  local tensors = {}
  for _, entry in ipairs(entries) do
    tensors[entry.name] = input:tensor_at(data_start + entry.first, entry.dtype, entry.shape)
  end
  return tensors, metadata
end

--- Checks what is to be saved, and gives a function that writes it.
---@param nested any
---@param options { metadata: table? }
---@param fail tenon.Fail
---@return tenon.Write
function safetensors.writer(nested, options, fail)
  local names, tensors = layout.names(nested, safetensors.name, fail)
  local metadata = options.metadata
  for _, name in ipairs(names) do
    if name == METADATA then fail("'%s' cannot name a tensor", name) end
    if not CODES[tensors[name].dtype] then fail("'%s' is %s, which safetensors lacks", name, tensors[name].dtype) end
  end
  -- With the widest first, every tensor is aligned.
  table.sort(names, function(a, b)
    local difference = tensors[a]:element_size() - tensors[b]:element_size()
    return difference > 0 or (difference == 0 and a < b)
  end)

  local members, offset = {}, 0
  if metadata then
    local keys = {}
    for key in pairs(checked_metadata(metadata, fail)) do
      keys[#keys + 1] = key
    end
    table.sort(keys)
    members[1] = ('"%s":%s'):format(
      METADATA,
      json.encode(setmetatable(checked_metadata(metadata, fail), json.OBJECT), keys)
    )
  end
  for _, name in ipairs(names) do
    local tensor = tensors[name]
    local stop = offset + layout.bytes(tensor.dtype, tensor.shape)
    local entry =
      { dtype = CODES[tensor.dtype], shape = setmetatable(tensor.shape, json.ARRAY), data_offsets = { offset, stop } }
    members[#members + 1], offset =
      json.encode(name) .. ":" .. json.encode(entry, { "dtype", "shape", "data_offsets" }), stop
  end
  local header = "{" .. table.concat(members, ",") .. "}"
  header = header .. (" "):rep(-#header % 8)
  if #header > MAX_HEADER_BYTES then
    fail("its header would be over %d bytes, which readers refuse", MAX_HEADER_BYTES)
  end

  return function(file, check)
    check(file:write(string.pack("<s8", header)))
    for _, name in ipairs(names) do
      check(core.write_tensor(file, tensors[name]))
    end
  end
end

return safetensors
