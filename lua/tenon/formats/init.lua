-- `tn.load` and `tn.save`. Each format is a module of `tenon.formats`.
local Input = require("tenon.formats.input")
local core = require("tenon.core")
local errors = require("tenon.util.errors")

---@alias tenon.Fail fun(format: string, ...): any Raises an error about the file.
---@alias tenon.Write fun(file: file*, check: fun(result: any, problem: string?): any) `check` raises for a nil result.

---@class tenon.Format
---@field name string With its article.
---@field load_options? table<string, string> Beyond those that every format takes.
---@field save_options? table<string, string>
---@field read fun(input: tenon.Input): any, table?
---@field writer? fun(value: any, options: table, fail: tenon.Fail): tenon.Write Checks the value, and writes nothing yet.
---@field save? fun(path: string, value: any, options: table, fail: tenon.Fail) In its place, for several files.

local files = {}

local LOAD_OPTIONS = { mmap = "boolean", max_bytes = "number" }
local LONGEST_STEM = 180 -- leaves room for a temporary name's ending within a file system's 255 bytes

local counter = { names = 0 }

--- A name beside `path` that no other process or state uses.
---@param path string
---@return string
function files.temporary_name(path)
  counter.names = counter.names + 1
  local folder, name = files.split(path)
  local owner = ("%d-%s"):format(core.process_id(), ("%p"):format(counter):sub(3))
  return ("%s%s.%s-%d.tmp"):format(folder, name:sub(1, LONGEST_STEM), owner, counter.names)
end

---@param path string
---@return string folder Empty, or ending in a slash.
---@return string name
function files.split(path)
  local folder = path:match("^.*/") or ""
  return folder, path:sub(#folder + 1)
end

---@param path any
---@param verb string
---@return tenon.Fail
local function failure_for(path, verb)
  if type(path) ~= "string" or path == "" or path:find("\0", 1, true) then
    errors.raise("%s needs a file's path, not %s", verb, core.describe(path))
  end
  return function(format, ...) errors.raise("cannot %s %s: %s", verb, path, format:format(...)) end
end

--- The file that saving replaces. A rename would replace a broken link or a read-only file too, so those are refused.
---@param path string
---@param fail tenon.Fail
---@return string
local function target_of(path, fail)
  local kind, resolved, is_writable = core.inspect_path(path)
  if not kind then return path end
  if kind ~= "file" then fail("it is a %s, not a regular file", kind) end
  if not is_writable then fail("the file is read-only") end
  return resolved
end

--- Writes a file under another name and then renames it, so that a failure leaves the old one whole.
---@param path string
---@param write tenon.Write It may also give nil and the reason for a failure.
function files.replace(path, write)
  local fail = failure_for(path, "save")
  local function check(result, problem) return result or fail("%s", problem) end
  local target = target_of(path, fail)
  local temporary = files.temporary_name(target)
  local _ <close> = setmetatable({}, { __close = core.uninterruptible(function() os.remove(temporary) end) })
  local file <close>, refusal = io.open(temporary, "wb")
  if not file then return fail("%s", refusal and refusal:sub(#temporary + 3)) end
  core.copy_permissions(file, target) -- before any of a private file's data is in it
  local _, problem = write(file, check)
  check(not problem, problem)
  check(core.sync_file(file))
  check(file:close())
  check(os.rename(temporary, target))
end

--- Gives a tensor, or a table of tensors by name, and then the metadata if the format has any.
---@param path string
---@param options table?
---@return any
---@return table?
function files.load(path, options)
  local fail = failure_for(path, "load")
  local input <close> = Input.open(path, fail)
  local format = require("tenon.formats.detection").of_content(input)
  local allowed = {}
  for _, set in ipairs({ LOAD_OPTIONS, format.load_options }) do
    for name, types in pairs(set) do
      allowed[name] = types
    end
  end
  input.options = errors.options(options, allowed, "loading " .. format.name)
  return format.read(input)
end

--- Saves a tensor, or a table of tensors by name, in the format that the path's ending names.
---@param path string
---@param value any
---@param options table?
function files.save(path, value, options)
  local fail = failure_for(path, "save")
  target_of(path, fail) -- Refuses before any work, as a sandbox does here.
  local format = require("tenon.formats.detection").of_name(path, fail)
  options = errors.options(options, format.save_options or {}, "saving " .. format.name)
  if format.save then return format.save(path, value, options, fail) end
  files.replace(path, format.writer(value, options, fail))
end

return files
