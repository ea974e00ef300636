-- NumPy's .npz format: a zip archive of .npy files.
local Input = require("tenon.formats.input")
local core = require("tenon.core")
local files = require("tenon.util.files")
local layout = require("tenon.formats.layout")
local npy = require("tenon.formats.npy")
local zip = require("tenon.formats.zip")

local npz = { name = "a .npz file", save_options = { compress = "boolean" } }

local LONGEST_NAME = 0xFFFF - #".npy"

-- Other zip archives, by a member that they have.
local STRANGERS = {
  ["data%.pkl$"] = "a PyTorch checkpoint, as torch.save writes; save it as safetensors instead",
  ["^serialized_exported_program%.json$"] = "a program that an old PyTorch exported; export it again with 2.9 or later",
  ["^xl/"] = "an Excel workbook; export it as CSV",
}

--- Gives the members that are arrays, and the names of any others but the folders and notes that archivers add.
---@param input tenon.Input
---@return tenon.ZipMember[]
---@return string[]
local function arrays_in(input)
  local arrays, others = {}, {}
  for _, member in ipairs(zip.members(input)) do
    local is_array = member.name:find("%.npy$")
    for pattern, stranger in pairs(STRANGERS) do
      if member.name:find(pattern) and not is_array then input.fail("it is %s", stranger) end
    end
    if not member.name:find("/$") and not member.name:find("^__MACOSX/") then
      table.insert(is_array and arrays or others, is_array and member or member.name)
    end
  end
  if #arrays == 0 and others[1] then
    input.fail("it is a zip archive, but not of .npy files: it holds '%s'", others[1])
  end
  return arrays, others
end

---@param input tenon.Input
---@param member tenon.ZipMember
---@return tenon.Tensor?
---@return string? cause Why no tensor can hold it.
local function read_array(input, member)
  local fail, is_stored = zip.failure_in(input, member), member.method == zip.STORED
  local function tensor_after(skipped, dtype, shape)
    if is_stored then return input:tensor_at(member.data_start + skipped, dtype, shape) end
    local tensor, problem = core.inflate_tensor(input:at(member.data_start), dtype, shape, member.stored_size, skipped)
    return tensor or fail("%s", problem)
  end
  local header, cause = npy.read_header(function(count)
    if count > member.size then fail("it is truncated inside its header") end
    if is_stored then return input:text_at(member.data_start, count, "a header") end
    return tensor_after(0, "uint8", { count }):tobytes()
  end, fail)
  if not header then return nil, cause end
  local room = member.size - #header.text
  if header.bytes > room then fail("it is truncated: its shape needs %d bytes, but it has %d", header.bytes, room) end
  if header.bytes < room then fail("it has %d bytes after its data", room - header.bytes) end

  local stored = tensor_after(#header.text, header.dtype, header.shape)
  local is_mapped = is_stored and input.options.mmap -- Checking would read it all.
  if not is_mapped and input:check(core.member_checksum(header.text, stored)) ~= member.checksum then
    fail("it is damaged: the checksum does not match")
  end
  return npy.arranged(header, stored)
end

--- What no tensor can hold is passed over, so that the rest can be used. Asking for it raises an error with the cause.
---@param input tenon.Input
---@return table<string, tenon.Tensor>
---@return { skipped: table<string, string>? }
function npz.read(input)
  local tensors, causes, arrays, others = {}, {}, arrays_in(input)
  zip.check_sizes(input, arrays)
  for _, member in ipairs(arrays) do
    local name = member.name:sub(1, -#".npy" - 1)
    if tensors[name] or causes[name] then input.fail("it holds two arrays named '%s'", name) end
    tensors[name], causes[name] = read_array(input, member)
  end
  for _, name in ipairs(others) do
    if not tensors[name] and not causes[name] then causes[name] = "it is not a .npy array" end
  end
  if next(causes) == nil then return tensors, {} end

  local fail, skipped = input.fail, {}
  local function refuse(_, name) return causes[name] and fail("in '%s': %s", name, causes[name]) end
  if next(tensors) == nil then refuse(tensors, arrays[1].name:sub(1, -#".npy" - 1)) end
  for name, cause in pairs(causes) do
    skipped[name] = files.printable(cause)
  end
  return setmetatable(tensors, { __index = refuse }), { skipped = skipped }
end

---@param nested any
---@param options { compress: boolean? }
---@param fail tenon.Fail
---@return tenon.Write
function npz.writer(nested, options, fail)
  local names, tensors = layout.names(nested, npz.name, fail)
  local headers = {}
  for i, name in ipairs(names) do
    if #name > LONGEST_NAME or name:find("\0", 1, true) or name:find("^__MACOSX/") then
      fail("%s cannot name a member of a zip archive", core.describe(name))
    end
    headers[i] = npy.header_for(tensors[name], function(format, ...) fail("'%s': %s", name, format:format(...)) end)
  end

  return function(file, check)
    local members, offset, expanded = {}, 0, 0
    for i, name in ipairs(names) do
      local tensor = tensors[name]
      local member = {
        name = name .. ".npy",
        method = options.compress and zip.DEFLATED or zip.STORED,
        offset = offset,
        size = #headers[i] + layout.bytes(tensor.dtype, tensor.shape),
        stored_size = 0,
        checksum = 0,
      }
      local data_start = check(file:seek("set", offset + #zip.local_header(member)))
      member.checksum = check(core.write_member(file, tensor, headers[i], options.compress))
      offset = check(file:seek())
      members[i], member.stored_size = member, offset - data_start
      if options.compress then expanded = expanded + member.size end
      check(file:seek("set", member.offset))
      check(file:write(zip.local_header(member)))
    end
    check(file:seek("set", offset))
    offset = Input.pad_for_expansion(file, expanded, check)
    check(file:write(zip.directory(members, offset)))
  end
end

return npz
