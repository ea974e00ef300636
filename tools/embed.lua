-- Writes a C file that holds Lua sources as bytecode, with their line numbers. Any other file becomes a module that
-- gives its text. A second array, SYMBOL_texts, has the text of the Lua sources.
-- A module from outside the tree is given as NAME=FILE.
-- With --packed, both hold only the text, compressed. That takes a quarter of the room, and slows loading.
-- usage: lua5.4 tools/embed.lua [--packed] SYMBOL [NAME=]FILE... > FILE.c
local pack = arg[1] == "--packed" and table.remove(arg, 1) and dofile("tools/lz77.lua")
local symbol = arg[1]

--- lua/tenon/init.lua is "tenon", and ops/aten/shape/views.lua is "ops.aten.shape.views". The generated index lies in the build folder.
---@param path string
---@return string
local function module_name(path)
  return (path:gsub("^.*/op_index", "op_index"):gsub("^lua/", ""):gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", "."))
end

local escapes = {}
for byte = 0, 255 do
  escapes[string.char(byte)] = ("\\%03o"):format(byte)
end

--- A string as C, and its size.
---@param bytes string
---@return string
local function literal(bytes) return ('"%s", %d'):format(bytes:gsub("[^%w ]", escapes), #bytes) end

local texts = {}
print('#include "bind/sources.h"')
print(("const tn_source %s[] = {"):format(symbol))
for i = 2, #arg do
  local given_name, file_name = arg[i]:match("^(%w+)=(.*)$")
  local path = given_name and given_name .. ".lua" or arg[i]
  local file <close> = assert(io.open(file_name or path))
  local source = file:read("a")
  local is_lua = path:find("%.lua$")
  if not is_lua then source = ("return %q"):format(source) end
  local chunk_name = "@tenon:" .. path
  local chunk = assert(load(source, chunk_name, "t"))
  local text = literal(pack and pack(source) or source) -- The C compiler keeps one copy of equal strings.
  print(('{"%s", "%s", %s},'):format(module_name(path), chunk_name, pack and text or literal(string.dump(chunk))))
  if is_lua and module_name(path) ~= "op_index" and not given_name then
    texts[#texts + 1] = ('{"%s", %s},\n'):format(path, text)
  end
end
print("{0}};")
print(("const tn_source_text %s_texts[] = {\n%s{0}};"):format(symbol, table.concat(texts)))
print(("const bool %s_are_packed = %s;"):format(symbol, pack and "true" or "false"))
