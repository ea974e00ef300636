-- `tn.load` and `tn.save`. Each format is a module of `tenon.formats`.
local Input = require("tenon.formats.input")
local core = require("tenon.core")
local detection = require("tenon.formats.detection")
local errors = require("tenon.util.errors")
local files = require("tenon.util.files")

---@class tenon.Format
---@field name string With its article.
---@field load_options? table<string, string> Beyond those that every format takes.
---@field save_options? table<string, string>
---@field read fun(input: tenon.Input): any, table?
---@field writer? fun(value: any, options: table, fail: tenon.Fail, path: string): tenon.Write Checks, and writes nothing yet.
---@field save? fun(path: string, value: any, options: table, fail: tenon.Fail) In its place, for several files.

local formats = {}

---@param name string
local function check_not_recording(name)
  if not core.is_observing() then return end
  errors.raise("%s would run only once inside a function that is recorded, though files change; call it outside", name)
end

local LOAD_OPTIONS = { mmap = "boolean", max_bytes = "number" }

---@param name string
---@return tenon.Format
local function format_named(name)
  if name == "png" or name == "jpeg" then return require("tenon.formats.images")[name] end
  return (require("tenon.formats." .. name))
end

---@param path string
---@param options table?
---@return any
---@return table?
local function load(path, options)
  local input <close> = Input.open(path, files.failure_for(path, "load"))
  local format = format_named(detection.of_content(input))
  local allowed = {}
  for _, set in ipairs({ LOAD_OPTIONS, format.load_options }) do
    for name, types in pairs(set) do
      allowed[name] = types
    end
  end
  input.options = errors.options(options, allowed, "loading " .. format.name)
  return format.read(input)
end

--- Gives a tensor, a table of tensors by name or a program, and then the metadata if the format has any.
---@param path string
---@param options table?
---@return any
---@return table?
function formats.load(path, options)
  check_not_recording("tn.load")
  return files.closing(load, path, options)
end

--- Saves a tensor, or a table of tensors by name, in the format that the path's ending names.
---@param path string
---@param value any
---@param options table?
function formats.save(path, value, options)
  check_not_recording("tn.save")
  local fail = files.failure_for(path, "save")
  files.target_of(path, fail) -- Refuses before any work, as a sandbox does here.
  local format = format_named(detection.of_name(path, fail))
  options = errors.options(options, format.save_options or {}, "saving " .. format.name)
  if format.save then return files.closing(format.save, path, value, options, fail) end
  files.replace(path, format.writer(value, options, fail, path))
end

return formats
