-- Compiles the tree once, from its source archive.
local program = require("spec.support.program")
local support = require("spec.install.support")

local run = support.run

describe("the source archive", function()
  local name = "tenon-" .. support.version
  local folder, source

  setup(function()
    folder = program.folder()
    source = folder.path .. "/source code/" .. name
    run("make dist BUILD=%s", folder.path)
    run("cd %s && mkdir 'source code' && umask 077 && tar -xf %s -C 'source code'", folder.path, name .. ".tar.gz")
  end)
  teardown(function() folder:__close() end)

  it(
    "makes itself again, byte for byte, without git",
    function() run("cd %s && test ! -e .git && make dist && cmp build/*.tar.gz ../../*.tar.gz", source) end
  )

  it("builds with LuaRocks and with make, and both run once the source is gone", function()
    local prefix, rocks = folder.path .. "/prefix", folder.path .. "/rocks"
    -- dkjson is the system's, so that this needs no network.
    run("cd %s && luarocks --lua-version 5.4 --tree %s make --deps-mode none", source, rocks)
    run("cd %s && make install PREFIX=%s && cp examples/embed/hello.c %s", source, prefix, folder.path)
    run("rm -r %s", source)

    local script = [[
      local tn = require("tenon")
      tn.save("x.safetensors", { x = tn.ones(2, 2) })
      print(tn.load("x.safetensors").x:matmul(tn.ones(2, 2)):sum():item())
    ]]
    local user = support.user_of(prefix, folder.path)
    assert.equal("8.0\n", user("tenon -e %s", script))
    assert.equal("8.0\n", user("lua5.4 -e %s", script))
    assert.equal("8.0\n", support.user_of(rocks, folder.path)("lua5.4 -e %s", script))
    user(support.compile("hello.c $(pkg-config --cflags --libs tenon)"))
    assert.equal("0.2 0.8 1\n", user("./a.out"))
  end)
end)
