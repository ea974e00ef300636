-- Checks that each folder of src/ includes only those above it, and that none above the binding includes Lua.
-- The Python package is a host like any other, so it may include only the public header.
-- usage: lua5.4 tools/layers.lua FILE...
local DEPTHS = { include = 1, core = 2, kernels = 3, exec = 4, prims = 4, bind = 5, formats = 5, sandbox = 5, api = 5, repl = 5, cli = 6, python = 7 }
local LUA_HEADERS = { ["lua.h"] = true, ["lauxlib.h"] = true, ["lualib.h"] = true }

local is_clean = true
for _, path in ipairs(arg) do
  local layer = path:match("^src/(%w+)/")
  local depth = assert(DEPTHS[layer], path .. " is in no known layer")
  local reach = layer == "python" and DEPTHS.include or depth
  for line in io.lines(path) do
    local header = line:match('^#%s*include [<"](.-)[>"]') or ""
    local included = LUA_HEADERS[header] and DEPTHS.bind or DEPTHS[header:match("^(%w+)/")] or 0
    if included > reach and included ~= depth then
      print(("%s includes %s, from a layer that it may not use"):format(path, header))
      is_clean = false
    end
  end
end
os.exit(is_clean)
