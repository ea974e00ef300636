-- Loads op files as `tenon_load_file` does, once or whenever they change.
local errors = require("tenon.util.errors")
local libraries = require("tenon.registry.library")
local loading = require("tenon.registry.loading")
local style = require("tenon.repl.style")
local system = require("tenon.repl.system")

local reloading = {}

---@class tenon.WatchedFile
---@field path string
---@field loaded? string Its stamp when it was last loaded, or failed to be.
---@field seen? string Its stamp at the last look.

local watched = {} ---@type tenon.WatchedFile[]
local latest = {} ---@type { path: string? }

--- Takes quotes away, and puts the home folder in place of a tilde.
---@param path string
---@return string
function reloading.expand(path)
  path = select(2, path:match("^([\"'])(.*)%1$")) or path
  return path:find("^~/") and (os.getenv("HOME") or "~") .. path:sub(2) or path
end

---@param argument string
---@return string
local function path_in(argument)
  if system.is_sandboxed then errors.raise("the sandbox allows no files") end
  local named = argument ~= "" and reloading.expand(argument) or latest.path
  local path = named or errors.check(nil, "name a file: none has been loaded yet")
  local stamp, problem = system.file_stamp(path)
  if not stamp then errors.raise("cannot load %s", problem) end
  latest.path = path
  return path
end

---@param path string
local function load_file(path)
  local chunk, problem = loadfile(path, "t")
  if not chunk then error(problem, 0) end
  loading.load(system.library_name(path), chunk)
  style.say(style.paint("dim", "loaded " .. path))
end

--- Runs the script that comes before the prompt, so that it can be reloaded.
---@param path string
---@param run function
function reloading.run_first(path, run)
  latest.path = path
  loading.run_replaceably(system.library_name(path), run)
end

local Entry = {}

function Entry.__close() libraries.entry = nil end

--- Runs what was typed, in which an op's definition replaces any earlier one.
---@param run function
---@return any ...
function reloading.run_entry(run)
  local entry <close> = setmetatable({}, Entry)
  libraries.entry = entry
  local results = table.pack(run())
  -- A host's prepared calls are compiled again at each load, even an empty one.
  if entry.has_replaced then loading.load("the prompt") end
  return table.unpack(results, 1, results.n)
end

---@param argument string
function reloading.reload(argument) load_file(path_in(argument)) end

--- A file stays watched even if it fails to load, since the next change may mend it.
---@param argument string
function reloading.watch(argument)
  local path, place = path_in(argument), #watched + 1
  for i, file in ipairs(watched) do
    if system.library_name(file.path) == system.library_name(path) then place = i end
  end
  watched[place] = { path = path, loaded = system.file_stamp(path) }
  style.say(style.paint("dim", "watching " .. path))
  load_file(path)
end

function reloading.unwatch()
  style.say(style.paint("dim", "stopped watching " .. style.count(#watched, "file")))
  watched = {}
end

---@return boolean
function reloading.is_watching() return watched[1] ~= nil end

--- Whether a file has changed, and then stayed the same since the last look: an editor may still be writing it.
---@return boolean
function reloading.has_settled_change()
  local has_change = false
  for _, file in ipairs(watched) do
    local stamp = system.file_stamp(file.path)
    has_change = has_change or (stamp ~= nil and stamp ~= file.loaded and stamp == file.seen)
    file.seen = stamp
  end
  return has_change
end

function reloading.reload_changed()
  for _, file in ipairs(watched) do
    local stamp = system.file_stamp(file.path)
    if stamp and stamp ~= file.loaded then
      file.loaded = stamp
      load_file(file.path)
    end
  end
end

return reloading
