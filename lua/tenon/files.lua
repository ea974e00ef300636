-- `tn.load` and `tn.save`.
local core = require("tenon.core")
local errors = require("tenon.errors")

local files = {}

local counter = { names = 0 }

--- A name beside `path` that no other process or state uses.
---@param path string
---@return string
function files.temporary_name(path)
  counter.names = counter.names + 1
  return ("%s.%d-%s-%d.tmp"):format(path, core.process_id(), ("%p"):format(counter):sub(3), counter.names)
end

---@param path any
---@param owner string
local function check_path(path, owner)
  if type(path) ~= "string" or path == "" or path:find("\0", 1, true) then
    errors.raise("%s needs a file's path, not %s", owner, core.describe(path))
  end
end

--- Writes a file under another name and then renames it, so that a failure leaves the old one whole.
---@param path string
---@param write fun(file: file*): any, string? Gives nil and the reason on failure.
function files.replace(path, write)
  check_path(path, "save")
  local resolved, is_regular = core.inspect_path(path)
  if resolved and not is_regular then errors.raise("cannot save %s: it exists and is not a regular file", path) end
  local target = resolved or path
  local temporary = files.temporary_name(target)
  local file, refusal = io.open(temporary, "wb")
  if not file then return errors.raise("cannot save %s: %s", path, refusal and refusal:sub(#temporary + 3)) end
  local is_finished, succeeded, problem = pcall(write, file)
  if is_finished and succeeded then
    succeeded, problem = core.sync_file(file, target)
  end
  file:close()
  if is_finished and succeeded then
    succeeded, problem = os.rename(temporary, target)
  end
  if is_finished and succeeded then return end
  os.remove(temporary)
  if not is_finished then error(succeeded, 0) end
  errors.raise("cannot save %s: %s", path, problem)
end

--- Gives a table of tensors by name, and then the file's metadata.
---@param path string
---@param options { mmap: boolean }?
---@return table<string, tenon.Tensor>
---@return table<string, string>
function files.load(path, options)
  check_path(path, "load")
  options = errors.options(options, { mmap = "boolean" }, "load")
  local function fail(format, ...) errors.raise("cannot load %s: %s", path, format:format(...)) end
  local resolved, is_regular = core.inspect_path(path)
  if resolved and not is_regular then fail("it is not a regular file") end
  local file <close>, refusal = io.open(path, "rb")
  if not file then fail("%s", refusal and refusal:sub(#path + 3)) end
  ---@cast file file*
  return require("tenon.formats.safetensors").read(file, options.mmap and core.map_tensor or core.read_tensor, fail)
end

--- Saves a table of tensors by name.
---@param path string
---@param value table<string, tenon.Tensor>
---@param options { metadata: table<string, string> }?
function files.save(path, value, options)
  check_path(path, "save")
  options = errors.options(options, { metadata = "table" }, "save")
  local function fail(format, ...) errors.raise("cannot save %s: %s", path, format:format(...)) end
  if not path:lower():find("%.safetensors$") then
    fail("the name must end in .safetensors, the one format that can be written")
  end
  files.replace(path, require("tenon.formats.safetensors").writer(value, options.metadata, fail))
end

return files
