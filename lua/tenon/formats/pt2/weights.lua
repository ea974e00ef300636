-- A program's parameters, buffers and constants. Each is a view of a storage, which is read or mapped once.
local core = require("tenon.core")
local layout = require("tenon.formats.layout")
local namespaces = require("tenon.registry.namespaces")
local schema = require("tenon.formats.pt2.schema")

---@class tenon.pt2.Weight
---@field member string The storage's name in the archive.
---@field dtype string
---@field shape integer[]
---@field strides integer[]
---@field offset integer
---@field is_empty boolean

local weights = {}

local aten = namespaces.table("aten")

local CONFIGS = {
  ["data/weights/"] = "model_weights_config.json",
  ["data/constants/"] = "model_constants_config.json",
}

---@param numbers table[]
---@param name string
---@param fail tenon.Fail
---@return integer[]
local function counts(numbers, name, fail)
  local list = {}
  for i, number in ipairs(numbers) do
    list[i] = number.as_int
    if not list[i] or list[i] < 0 then fail("the layout of '%s' is damaged: it holds other than counts", name) end
  end
  return list
end

---@param weight tenon.pt2.Weight
---@param stored integer The storage's elements.
---@return boolean
local function lies_within(weight, stored)
  local room = stored - 1 - weight.offset
  for dim, size in ipairs(weight.shape) do
    if room < 0 or (size > 1 and weight.strides[dim] > room // (size - 1)) then return false end
    room = room - weight.strides[dim] * (size - 1)
  end
  return room >= 0
end

---@param archive tenon.pt2.Archive
---@param name string
---@param folder string
---@param entry table
---@return tenon.pt2.Weight
local function describe(archive, name, folder, entry)
  local fail, meta = archive.input.fail, entry.tensor_meta
  if entry.use_pickle or not meta then
    fail("'%s' is pickled, as tensor subclasses and custom objects are, and Tenon never unpickles", name)
  end
  if meta.layout ~= schema.STRIDED then fail("'%s' is not a strided tensor", name) end
  local weight = {
    member = folder .. entry.path_name,
    dtype = schema.dtype(meta.dtype, fail),
    shape = counts(meta.sizes, name, fail),
    strides = counts(meta.strides, name, fail),
    offset = counts({ meta.storage_offset }, name, fail)[1],
  }
  local bytes = #weight.shape <= layout.MAX_DIMS and layout.bytes(weight.dtype, weight.shape)
  if not bytes or #weight.strides ~= #weight.shape then fail("no tensor can have the layout of '%s'", name) end
  weight.is_empty = bytes == 0
  if not (weight.is_empty or lies_within(weight, archive:shape(weight.member, weight.dtype)[1])) then
    fail("'%s' reaches past the end of its data, '%s'", name, weight.member)
  end
  return weight
end

--- Finds and checks the weights that are named, and reads none of their data.
---@param archive tenon.pt2.Archive
---@param names string[]
---@return table<string, tenon.pt2.Weight>
function weights.find(archive, names)
  local configs, found = {}, {}
  if archive.members["data/weights/model.pt"] then
    archive.input.fail("its weights are pickled, as before PyTorch 2.9; export it again with a later version")
  end
  for folder, file in pairs(CONFIGS) do
    configs[folder] = archive:document(folder .. file, schema.PAYLOADS).config
  end
  for _, name in ipairs(names) do
    local folder = configs["data/weights/"][name] and "data/weights/" or "data/constants/"
    local entry = configs[folder][name] or archive.input.fail("the archive has no data for '%s'", name)
    found[name] = describe(archive, name, folder, entry)
  end
  return found
end

--- Storage that the program never writes is frozen, so that the compiler may fold it and kernels may pack it.
---@param archive tenon.pt2.Archive
---@param found table<string, tenon.pt2.Weight>
---@param is_written table<string, boolean> By name.
---@return table<string, tenon.Tensor>
function weights.read(archive, found, is_written)
  local dtypes, changes, tensors = {}, {}, {}
  for name, weight in pairs(found) do
    if not weight.is_empty then dtypes[weight.member] = weight.dtype end
    changes[weight.member] = changes[weight.member] or is_written[name]
  end
  local storages = archive:storages(dtypes)
  for member, storage in pairs(storages) do
    if not changes[member] then core.freeze_in_place(storage) end
  end
  for name, weight in pairs(found) do
    local storage, dtype = storages[weight.member], weight.dtype
    if weight.is_empty then
      tensors[name] = aten.empty(weight.shape, { dtype = dtype })
    else
      if storage.dtype ~= dtype then storage = aten.view(storage, dtype) end
      tensors[name] = aten.as_strided(storage, weight.shape, weight.strides, weight.offset)
    end
  end
  return tensors
end

return weights
