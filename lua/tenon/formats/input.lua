-- A file that is being loaded. What a header claims is checked here against the file's size, before any allocation.
local core = require("tenon.core")

---@class tenon.Input
---@field path string
---@field file file*
---@field size integer
---@field options table
---@field fail tenon.Fail
---@field members? tenon.ZipMember[] Those of a zip archive, once they have been listed.
local Input = {}
Input.__index = Input

-- Unless `max_bytes` says otherwise, compressed data may grow to this much, plus this many times the file's size.
Input.EXPANSION_ALLOWANCE, Input.EXPANSION_RATIO = 1 << 30, 16

---@param path string
---@param fail tenon.Fail
---@param options table?
---@return tenon.Input
function Input.open(path, fail, options)
  local kind = core.inspect_path(path) or "file"
  if kind ~= "file" then fail("it is a %s, not a regular file", kind) end
  local input = setmetatable({ path = path, fail = fail, options = options or {} }, Input)
  local file, refusal = io.open(path, "rb")
  if not file then fail("%s", refusal and refusal:sub(#path + 3)) end
  ---@cast file file*
  input.file = file
  input.size = input:check(file:seek("end"))
  return input
end

function Input:__close() self.file:close() end

--- Passes on the results of a function that gives nil and the reason when it fails.
---@param result any
---@param ... any
---@return any ...
function Input:check(result, ...)
  if result == nil then self.fail("%s", ... or "the file is truncated") end
  return result, ...
end

--- Raises unless the file holds that many bytes at that offset.
---@param offset integer
---@param count integer
---@param what string
function Input:need(offset, count, what)
  if offset < 0 or count < 0 or offset > self.size or count > self.size - offset then
    self.fail("the file is truncated: it ends before %s does", what)
  end
end

---@param offset integer
---@return file*
function Input:at(offset)
  self:check(self.file:seek("set", offset))
  return self.file
end

---@param offset integer
---@param count integer
---@param what string
---@return string
function Input:text_at(offset, count, what)
  self:need(offset, count, what)
  local text = count > 0 and self:check(self:at(offset):read(count)) or ""
  return self:check(#text == count and text or nil)
end

--- Reads or maps elements that `need` has found to be there.
---@param offset integer
---@param dtype string
---@param shape integer[]
---@return tenon.Tensor
function Input:tensor_at(offset, dtype, shape)
  return self:check((self.options.mmap and core.map_tensor or core.read_tensor)(self:at(offset), dtype, shape))
end

--- Raises if compressed data would grow past the limit.
---@param bytes number
function Input:allow_expansion(bytes)
  local limit = self.options.max_bytes or Input.EXPANSION_ALLOWANCE + Input.EXPANSION_RATIO * self.size
  if bytes <= limit then return end
  self.fail("it would expand to %.0f bytes, over the limit of %.0f; raise that with {max_bytes = ...}", bytes, limit)
end

--- Adds zeros to a file that is being saved, if it would otherwise be too small for `allow_expansion` to pass.
---@param file file* At its end.
---@param bytes integer What its compressed data expands to.
---@param check fun(...): any
---@return integer size
function Input.pad_for_expansion(file, bytes, check)
  local size, least = check(file:seek()), (bytes - Input.EXPANSION_ALLOWANCE) // Input.EXPANSION_RATIO + 1
  if size >= least then return size end
  check(file:seek("set", least - 1))
  check(file:write("\0"))
  return least
end

return Input
