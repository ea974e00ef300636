-- Checks that each folder of src/ includes only those above it, and that none above the binding includes Lua.
-- usage: lua5.4 tools/layers.lua FILE...
local DEPTHS = { include = 1, core = 2, kernels = 3, prims = 4, bind = 5, cli = 6 }
local LUA_HEADERS = { ["lua.h"] = true, ["lauxlib.h"] = true, ["lualib.h"] = true }

local is_clean = true
for _, path in ipairs(arg) do
  local depth = assert(DEPTHS[path:match("^src/(%w+)/")], path .. " is in no known layer")
  for line in io.lines(path) do
    local header = line:match('^#%s*include [<"](.-)[>"]') or ""
    if (LUA_HEADERS[header] and DEPTHS.bind or DEPTHS[header:match("^(%w+)/")] or 0) > depth then
      print(("%s includes %s, from a layer below it"):format(path, header))
      is_clean = false
    end
  end
end
os.exit(is_clean)
