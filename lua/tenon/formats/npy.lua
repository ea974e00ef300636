-- NumPy's .npy format: a signature, a Python dict that gives the dtype, order and shape, and then the elements.
local core = require("tenon.core")
local layout = require("tenon.formats.layout")

local npy = { name = "a .npy file" }

local SIGNATURE, MAX_HEADER_BYTES, ALIGNMENT = "\x93NUMPY", 10000, 64

local DTYPES = {
  b1 = "bool",
  i1 = "int8",
  i2 = "int16",
  i4 = "int32",
  i8 = "int64",
  u1 = "uint8",
  u2 = "uint16",
  u4 = "uint32",
  u8 = "uint64",
  f2 = "float16",
  f4 = "float32",
  f8 = "float64",
  c8 = "complex64",
  c16 = "complex128",
}

local CODES = {}
for code, dtype in pairs(DTYPES) do
  CODES[dtype] = code
end

local OTHER_KINDS = {
  O = "pickled Python objects",
  S = "strings",
  U = "strings",
  M = "datetimes",
  m = "timedeltas",
  V = "untyped bytes, as NumPy saves bfloat16 and float8 (safetensors keeps those)",
}

---@class tenon.NpyHeader
---@field text string All that comes before the elements.
---@field dtype string
---@field shape integer[] As stored, so reversed for Fortran's order.
---@field bytes integer
---@field is_fortran boolean
---@field is_big_endian boolean

---@param text string
---@param fail tenon.Fail
---@return integer[]
local function parse_shape(text, fail)
  local shape = {}
  for item in (text:gsub("%s+", " "):gsub(", ?$", "") .. ","):gmatch("([^,]*),") do
    if not text:find("%S") then break end
    local size = math.tointeger(tonumber(item:match("^ ?(%d+)L? ?$") or ""))
    if not size then fail("its shape (%s) is not a list of sizes", text:sub(1, 100)) end
    shape[#shape + 1] = size
  end
  if #shape > layout.MAX_DIMS then fail("it has %d dims, and a tensor at most %d", #shape, layout.MAX_DIMS) end
  return shape
end

---@param start fun(count: integer): string Gives the first bytes.
---@param fail tenon.Fail
---@return tenon.NpyHeader? header Nil for an array of something that no tensor holds.
---@return string? cause
function npy.read_header(start, fail)
  local signature, version, length = string.unpack("<c6BxI4", start(12))
  if signature ~= SIGNATURE then fail("it is not a .npy array") end
  if version < 1 or version > 3 then fail("it is in version %d of the .npy format, which is unknown", version) end
  if version == 1 then length = length & 0xFFFF end
  if length > MAX_HEADER_BYTES then fail("its header is over %d bytes long", MAX_HEADER_BYTES) end
  local text = start((version == 1 and 10 or 12) + length)
  local function field(name, pattern)
    return text:match("['\"]" .. name .. "['\"]%s*:%s*" .. pattern) or fail("its header has no valid '%s'", name)
  end

  if field("descr", "(%S)") == "[" then
    return nil, "it is a structured array; save each field as an array of its own"
  end
  local descr = field("descr", "['\"]([^'\"]*)['\"]")
  local order, code = descr:match("^([<>|=]?)(.*)$")
  local dtype = DTYPES[code]
  if not dtype then
    local meaning = OTHER_KINDS[code:sub(1, 1)] or "a type that Tenon lacks"
    return nil, ("its dtype '%s' stands for %s"):format(descr:sub(1, 40), meaning)
  end
  local fortran_order = field("fortran_order", "(%a+)")
  if fortran_order ~= "True" and fortran_order ~= "False" then fail("its header has no valid 'fortran_order'") end
  local shape, stored = parse_shape(field("shape", "%(([^)]*)%)"), fail), {}
  for i, size in ipairs(shape) do
    stored[fortran_order == "True" and #shape + 1 - i or i] = size
  end
  return {
    text = text,
    dtype = dtype,
    shape = stored,
    bytes = layout.bytes(dtype, stored) or fail("its shape is too large"),
    is_fortran = fortran_order == "True",
    is_big_endian = order == ">",
  }
end

--- Turns the elements as they were stored into the array that they stand for.
---@param header tenon.NpyHeader
---@param stored tenon.Tensor
---@return tenon.Tensor
function npy.arranged(header, stored)
  if header.is_big_endian then core.swap_bytes(stored) end
  if not header.is_fortran then return stored end
  local reversed = {}
  for i = 1, stored.ndim do
    reversed[i] = stored.ndim - i
  end
  return stored:permute(reversed)
end

--- Of several arrays that were saved one after another, this gives the first, as NumPy does.
---@param input tenon.Input
---@return tenon.Tensor
function npy.read(input)
  local function start(count) return input:text_at(0, count, "its header") end
  local header = input:check(npy.read_header(start, input.fail))
  input:need(#header.text, header.bytes, "its data")
  return npy.arranged(header, input:tensor_at(#header.text, header.dtype, header.shape))
end

---@param tensor tenon.Tensor
---@param fail tenon.Fail
---@return string
function npy.header_for(tensor, fail)
  local code = CODES[tensor.dtype]
  if not code then fail("NumPy has no %s; convert it, or save it as .safetensors", tensor.dtype) end
  local dict = ("{'descr': '%s%s', 'fortran_order': False, 'shape': (%s%s), }"):format(
    tensor:element_size() == 1 and "|" or "<",
    code,
    table.concat(tensor.shape, ", "),
    tensor.ndim == 1 and "," or ""
  )
  return SIGNATURE .. string.pack("<BBs2", 1, 0, dict .. (" "):rep(-(#dict + 11) % ALIGNMENT) .. "\n")
end

---@param tensor any
---@param fail tenon.Fail
---@return tenon.Write
function npy.writer(tensor, _, fail)
  layout.check_tensor(tensor, npy.name, fail)
  local header = npy.header_for(tensor, fail)
  return function(file, check)
    check(file:write(header))
    check(core.write_tensor(file, tensor))
  end
end

return npy
