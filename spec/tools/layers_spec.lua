local program = require("spec.support.program")

local TOOL = program.shell("pwd"):match("[^\n]*") .. "/tools/layers.lua"

--- Runs the check on a tree of files, and on the objects of its C sources.
local function check(files)
  local folder <close> = program.folder()
  local commands, arguments = { "cd " .. folder.path }, {}
  for path, text in pairs(files) do
    local stem = path:match("^src/(.*)%.c$")
    program.shell(("cd %s && mkdir -p $(dirname %s objects/%s)"):format(folder.path, path, stem or ""))
    folder:write(path, text .. "\n")
    arguments[#arguments + 1] = path
    if stem and not text:find("#include") then
      commands[#commands + 1] = ("cc -c %s -o objects/%s.o"):format(path, stem)
      arguments[#arguments + 1] = ("objects/%s.o"):format(stem)
    end
  end
  commands[#commands + 1] = ("lua5.4 %s %s"):format(program.quote(TOOL), table.concat(arguments, " "))
  return program.shell(table.concat(commands, " && "))
end

local function refuses(files, message)
  local output, status = check(files)
  assert.matches(message, output, 1, true)
  assert.equal(1, status)
end

describe("the layer check", function()
  it("accepts imports of lower layers, and lazy ones of higher layers by init.lua", function()
    local output, status = check({
      ["src/core/a.c"] = "int a(void) { return 0; }",
      ["src/exec/b.c"] = "int a(void); int b(void) { return a(); }",
      ["src/bind/jit/c.h"] = '#include <lua.h>\n#include "bind/values/tensor.h"',
      ["lua/tenon/init.lua"] = 'return function()\n  return require("tenon.repl")\nend',
      ["lua/tenon/repl/init.lua"] = 'local tn = require("tenon")',
      ["lua/tenon/util/d.lua"] = '-- require("tenon.repl")',
    })
    assert.same({ "", 0 }, { output, status })
  end)

  it("refuses an include from a higher layer, or from one that is ruled out", function()
    refuses({ ["src/bind/values/a.c"] = '#include "bind/jit/plan.h"' }, "src/bind/values may not import src/bind/jit")
    refuses({ ["src/exec/a.c"] = "#include <lauxlib.h>" }, "src/exec may not import lua.h")
    refuses({ ["src/prims/nn/a.c"] = '#include "compiler/ir.h"' }, "src/prims may not import src/compiler")
    refuses({ ["src/python/a.c"] = '#include "core/tensor.h"' }, "src/python may not import src/core")
  end)

  it("refuses a call to a higher layer that no include shows", function()
    local files = { ["src/core/a.c"] = "int b(void); int a(void) { return b(); }" }
    files["src/api/b.c"] = "int b(void) { return 0; }"
    refuses(files, "src/core/a.c uses b, but src/core may not import src/api")
  end)

  it("refuses a require from a higher layer, even inside a function", function()
    local files = { ["lua/tenon/init.lua"] = "", ["lua/tenon/graph/a.lua"] = "" }
    files["lua/tenon/tensor/a.lua"] = 'return function()\n  return require("tenon").ones(1)\nend'
    refuses(files, "lua/tenon/tensor may not import lua/tenon/init.lua")
    files["lua/tenon/compiler/ir/a.lua"] = 'require("tenon.graph.a")'
    refuses(files, "lua/tenon/compiler may not import lua/tenon/graph")
    refuses({ ["lua/tenon/init.lua"] = 'require("tenon.repl.a")' }, "lua/tenon/init.lua may not import lua/tenon/repl")
  end)

  it("refuses cycles within a layer", function()
    refuses({
      ["src/exec/a.c"] = "int b(void); int a(void) { return b(); }",
      ["src/exec/b.c"] = "int a(void); int b(void) { return a(); }",
    }, "a cycle: src/exec/a.c uses b; src/exec/b.c uses a")
    refuses({
      ["lua/tenon/util/a.lua"] = 'require("tenon.util.b")',
      ["lua/tenon/util/b.lua"] = 'return function() return require("tenon.util.a") end',
    }, "a cycle: lua/tenon/util/a.lua requires tenon.util.b; lua/tenon/util/b.lua requires tenon.util.a")
  end)

  it("refuses a folder that it does not know", function() refuses({ ["src/new/a.h"] = "" }, "is in no layer") end)
end)
