-- Checks that each file imports only what its layer may, and that no files import one another in a cycle. An import is
-- an #include of a C file, an undefined symbol of an object, or a `require` of a Lua file.
-- usage: lua5.4 tools/layers.lua FILE...     from the project's root

---@class tenon.Layer
---@field [1] string Its folder or file. A file belongs to the layer with the longest such prefix.
---@field only? string[] The lower layers that it may import, if not all of them.
---@field never? string A lower layer that it may not import.
---@field loads_higher? boolean It may import higher layers too, inside functions.
---@field rank? integer

local LUA_API = "lua.h"
local BINDING = { "src/core", "src/exec", LUA_API, "src/bind", "src/bind/values" }
local TN = "lua/tenon/init.lua"

-- From the lowest up. A layer imports only from itself and from those before it.
---@type tenon.Layer[]
local LAYERS = {
  { "src/include" },
  { "src/core", only = {} },
  { "src/kernels", only = { "src/core" } },
  { "src/compiler", only = { "src/core", "src/kernels" } },
  { "src/exec" },
  { "src/prims", never = "src/compiler" },
  { "src/devices", only = { "src/core", "src/kernels", "src/exec" } },
  { LUA_API },
  { "src/bind" },
  { "src/bind/values" },
  { "src/bind/dispatch" },
  { "src/bind/jit" },
  { "src/bind/compiler" },
  { "src/bind/devices" },
  { "src/formats", only = BINDING },
  { "src/sandbox", only = BINDING },
  { "src/api" },
  { "src/repl" },
  { "src/cli" },
  { "src/python", only = { "src/include" } },

  { "lua/tenon/util" },
  { "lua/tenon/dispatch" },
  { "lua/tenon/registry" },
  { "lua/tenon/tensor" },
  { "lua/tenon/graph" },
  { "lua/tenon/compiler", only = { "lua/tenon/util" } },
  { "lua/tenon/backends" },
  { "lua/tenon/transforms" },
  { "lua/tenon/devices" },
  { "lua/tenon/formats", never = "lua/tenon/backends" },
  { TN, loads_higher = true },
  { "ops", only = { TN, "lua/tenon/util", "lua/tenon/registry", "lua/tenon/tensor" } },
  { "lua/tenon/optim", only = { TN } },
  { "lua/tenon/drawing" },
  { "lua/tenon/opcheck" },
  { "lua/tenon/host" },
  { "lua/tenon/repl" },
}
for rank, layer in ipairs(LAYERS) do
  layer.rank = rank
end

local LUA_HEADERS = { ["lua.h"] = true, ["lauxlib.h"] = true, ["lualib.h"] = true }

local problems = {}

---@type table<string, table<string, string>> For each file, how it imports each of the others.
local imports = {}

---@param path string
---@return tenon.Layer?
local function layer_of(path)
  local found
  for _, layer in ipairs(LAYERS) do
    local prefix = layer[1]
    local contains = path == prefix or path == prefix .. ".lua" or path:sub(1, #prefix + 1) == prefix .. "/"
    if contains and (not found or #prefix > #found[1]) then found = layer end
  end
  return found
end

---@param layer tenon.Layer
---@param other tenon.Layer
---@return boolean
local function may_import(layer, other)
  if layer == other then return true end
  if other.rank > layer.rank or other[1] == layer.never then return false end
  for _, prefix in ipairs(layer.only or {}) do
    if prefix == other[1] then return true end
  end
  return not layer.only
end

---@param path string
---@param imported string
---@param how string
---@param is_lazy boolean?
local function add_import(path, imported, how, is_lazy)
  local layer, other = layer_of(path), layer_of(imported)
  if not layer or not other or (is_lazy and layer.loads_higher and other.rank > layer.rank) then return end
  if not may_import(layer, other) then
    problems[#problems + 1] = ("%s %s, but %s may not import %s"):format(path, how, layer[1], other[1])
  end
  imports[path] = imports[path] or {}
  imports[path][imported] = imports[path][imported] or how
end

---@param path string
local function read_includes(path)
  for line in io.lines(path) do
    local header = line:match('^#%s*include [<"](.-)[>"]')
    if header then add_import(path, LUA_HEADERS[header] and LUA_API or "src/" .. header, "includes " .. header) end
  end
end

---@param path string
local function read_requires(path)
  for line in io.lines(path) do
    for name in line:gsub("^%s*%-%-.*", ""):gmatch("%f[%w_]require%(?%s*[\"']([%w_.]+)") do
      -- A name that is built at run time, as "tenon.formats." .. name is, stands for its folder.
      local file = package.searchpath(name, "lua/?.lua;lua/?/init.lua;?.lua") or ("lua/" .. name:gsub("%.", "/"))
      add_import(path, file, "requires " .. name, line:find("^%s") or line:find("function"))
    end
  end
end

---@param objects string[]
local function read_symbols(objects)
  local quoted, defined_in, uses = {}, {}, {}
  for i, object in ipairs(objects) do
    quoted[i] = "'" .. object:gsub("'", "'\\''") .. "'"
  end
  local listing = assert(io.popen("nm -A -g -P " .. table.concat(quoted, " ")))
  for line in listing:lines() do
    local stem, symbol, kind = line:match("objects/([^.]+)[%w.]*: (%S+) (%a)")
    local path = "src/" .. stem .. ".c"
    if kind == "U" then
      uses[#uses + 1] = { path, symbol }
    else
      defined_in[symbol] = path
    end
  end
  assert(listing:close(), "nm failed")
  for _, use in ipairs(uses) do
    local path, symbol = table.unpack(use)
    local owner = defined_in[symbol] or (symbol:find("^luaL?_") and LUA_API)
    if owner then add_import(path, owner, "uses " .. symbol) end
  end
end

---@param map table<string, any>
---@return string[]
local function sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

local function find_cycles()
  local depth_of, trail, is_done = {}, {}, {}
  local function visit(path, depth)
    if is_done[path] then return end
    if depth_of[path] then
      problems[#problems + 1] = "a cycle: " .. table.concat(trail, "; ", depth_of[path], depth - 1)
      return
    end
    depth_of[path] = depth
    for _, imported in ipairs(sorted_keys(imports[path] or {})) do
      trail[depth] = path .. " " .. imports[path][imported]
      visit(imported, depth + 1)
    end
    is_done[path] = true
  end
  for _, path in ipairs(sorted_keys(imports)) do
    visit(path, 1)
  end
end

local objects = {}
for _, path in ipairs(arg) do
  if path:find("%.o$") then
    objects[#objects + 1] = path
  elseif not layer_of(path) then
    problems[#problems + 1] = path .. " is in no layer; add its folder to tools/layers.lua"
  elseif path:find("%.lua$") then
    read_requires(path)
  else
    read_includes(path)
  end
end
if #objects > 0 then read_symbols(objects) end
find_cycles()

for _, problem in ipairs(problems) do
  print(problem)
end
os.exit(#problems == 0)
