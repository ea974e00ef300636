-- Writes a C file that holds Lua sources as bytecode, with their line numbers. Any other file becomes a module that
-- gives its text. A second array, SYMBOL_texts, has the text of the Lua sources.
-- usage: lua5.4 tools/embed.lua SYMBOL FILE... > FILE.c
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

local texts = {}
print('#include "bind/sources.h"')
print(("const tn_source %s[] = {"):format(symbol))
for i = 2, #arg do
  local file <close> = assert(io.open(arg[i]))
  local source = file:read("a")
  if arg[i]:find("%.lua$") and module_name(arg[i]) ~= "op_index" then
    texts[#texts + 1] = ('{"%s", "%s"},\n'):format(arg[i], (source:gsub("[^%w ]", escapes)))
  end
  if not arg[i]:find("%.lua$") then source = ("return %q"):format(source) end
  local bytecode = string.dump(assert(load(source, "@tenon:" .. arg[i], "t")))
  print(('{"%s", "%s", %d},'):format(module_name(arg[i]), bytecode:gsub("%W", escapes), #bytecode))
end
print("{0}};")
print(("const tn_source_text %s_texts[] = {\n%s{0}};"):format(symbol, table.concat(texts)))
