-- Writes a Lua module that gives, for each bundled op, the module that defines it, so that a script loads only the
-- families that it uses. It finds out by running each family against libraries that only take note.
-- Its `declarations` are one text, which loads much faster than a table. It has " NAME=FAMILY:LINE" for each top-level
-- statement that declares an op, where FAMILY is a place in the list `families`.
-- A file directly in ops/ is a whole library on the public API. It is not run, and is listed under `libraries`.
-- usage: lua5.4 tools/index_ops.lua FILE... > op_index.lua
package.path = "lua/?.lua;?.lua"

local module_of, declarations, families, loading = {}, {}, {}, nil

---@return integer
local function line_in_main_chunk()
  local level = 2
  while debug.getinfo(level, "S").what ~= "main" do
    level = level + 1
  end
  return debug.getinfo(level, "l").currentline
end

---@param namespace string
---@return table
local function noting_library(namespace)
  local library = {}
  function library.op(_, schema)
    local name = namespace .. "::" .. schema:match("^[%w_]+")
    -- The order of its overloads must not depend on which family is loaded first.
    assert(
      (module_of[name] or loading) == loading,
      ("%s is defined in both %s and %s"):format(name, module_of[name], loading)
    )
    module_of[name] = loading
    declarations[#declarations + 1] = (" %s=%d:%d"):format(name, #families, line_in_main_chunk())
  end
  return library
end

-- A family may read the binding's constants and make kernels as it loads, but uses them only in its bodies and rules.
package.loaded["tenon.core"] = { limits = {}, enums = setmetatable({}, { __index = function() return {} end }) }
package.loaded["tenon"] = { kernel = function() end }
package.loaded["tenon.registry.bundled"] =
  { aten = noting_library("aten"), prims = noting_library("prims"), tenon = noting_library("tenon") }

local libraries = {}
for _, path in ipairs(arg) do
  loading = path:gsub("%.lua$", ""):gsub("/", ".")
  local namespace = loading:match("^ops%.([^.]*)$")
  libraries[#libraries + 1] = namespace and ("[%q] = %q"):format(namespace, loading)
  if not namespace then
    families[#families + 1] = ("%q"):format(loading)
    require(loading)
  end
end

table.sort(declarations)
print("return {")
print(("  declarations = %q,"):format(table.concat(declarations)))
print(("  families = { %s },"):format(table.concat(families, ", ")))
print(("  libraries = { %s },"):format(table.concat(libraries, ", ")))
print("}")
