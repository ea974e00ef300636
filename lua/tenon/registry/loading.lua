-- Runs a chunk as a named library that takes the place of the last one of that name, all or nothing. A load inside
-- another is kept only if that one is.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local journal = require("tenon.util.journal")
local libraries = require("tenon.registry.library")
local namespaces = require("tenon.registry.namespaces")

local loading = {}

--- Called before the outermost load is kept. It may refuse by raising, or give a function to call on keeping it.
---@type (fun(): fun())?
loading.before_keeping = nil

---@type table<string, tenon.Library[]?> Those that each chunk opened.
local opened_by = {}

local undo = {} ---@type fun()[] The journal of the loads in progress.
local running = {} ---@type tenon.Load[]

---@class tenon.Load
---@field name string
---@field opened tenon.Library[]
---@field mark? integer The journal's length when it began.
---@field is_kept? boolean
local Load = {}

---@param fields table
---@return fun()
local function restorer(fields)
  local before = {}
  for name, value in next, fields do
    before[name] = value
  end
  return function()
    for name in next, fields do
      rawset(fields, name, before[name])
    end
    for name, value in next, before do
      rawset(fields, name, value)
    end
  end
end

---@param get fun(): any
---@param set fun(value: any)
---@return fun()
local function setting_restorer(get, set)
  local before = get()
  return function()
    if get() ~= before then set(before) end
  end
end

---@param load tenon.Load
local begin = core.uninterruptible(function(load)
  local name, old = load.name, opened_by[load.name]
  running[#running + 1] = load
  load.mark = #undo
  journal.undo = undo
  undo[#undo + 1] = restorer(core.globals())
  undo[#undo + 1] = restorer(package and package.loaded or {})
  undo[#undo + 1] = setting_restorer(core.get_default_dtype, core.set_default_dtype)
  undo[#undo + 1] = setting_restorer(core.get_num_threads, core.set_num_threads)
  undo[#undo + 1] = function() opened_by[name] = old end
  opened_by[name] = load.opened
  local replaced = old or {}
  for i = #replaced, 1, -1 do
    libraries.close(replaced[i])
  end
end)

---@param load tenon.Load
---@param publish fun()?
local keep = core.uninterruptible(function(load, publish)
  load.is_kept = true
  if publish then publish() end
end)

Load.__close = core.uninterruptible(function(load)
  if not load.mark then return end
  running[#running], journal.undo = nil, nil
  while not load.is_kept and #undo > load.mark do
    table.remove(undo)()
  end
  for i = running[1] and 0 or #undo, 1, -1 do
    undo[i] = nil
  end
  journal.undo = running[1] and undo
end)

--- A load that fails takes back the changes of the script and of its modules, but the engine's own stay.
function libraries.on_change(take_back)
  if running[1] and not namespaces.is_loading_bundled then journal.note(take_back) end
end

--- A module runs only once, so a library that it opens must outlast the chunk that first required it. Lua's `require`
--- tells nobody when it runs, so it has to be looked for among the calls in progress.
function libraries.on_open(library)
  libraries.on_change(function() libraries.close(library) end)
  if not running[1] or namespaces.is_loading_bundled then return end
  local is_in_module = core.host_require and core.innermost_of(loading.load, core.host_require) == core.host_require
  if not is_in_module then table.insert(running[#running].opened, library) end
end

---@param name string
---@param chunk function? With none, the name is forgotten.
---@param take_results function? Gets what the chunk returns, and may still refuse by raising.
function loading.load(name, chunk, take_results)
  local load <close> = setmetatable({ name = name, opened = chunk and {} }, Load)
  begin(load)
  local results = chunk and table.pack(chunk()) or { n = 0 }
  if take_results then take_results(table.unpack(results, 1, results.n)) end
  local publish = #running == 1 and loading.before_keeping and loading.before_keeping() or nil
  core.check_stop()
  keep(load, publish)
end

--- Runs a chunk so that a later load of that name replaces it, and keeps what it has done even if it fails.
---@param name string
---@param chunk function
function loading.run_replaceably(name, chunk)
  local load <close> = setmetatable({ name = name, opened = {}, is_kept = true }, Load)
  begin(load)
  chunk()
end

---@param name string
---@param file_name string What it would be loaded under if it were a path.
function loading.unload(name, file_name)
  if not (opened_by[name] or opened_by[file_name]) then errors.raise("nothing is loaded under the name '%s'", name) end
  loading.load(opened_by[name] and name or file_name)
end

return loading
