-- Builds the examples and the manual's C against an installed Tenon, and runs them.
local program = require("spec.support.program")
local support = require("spec.install.support")

local compile = support.compile

local SHARED = "$(pkg-config --cflags --libs tenon)"
local STATIC = "-l:libtenon.a -Wl,--as-needed $(pkg-config --static --cflags --libs tenon)"
local OWN_LUA = "-rdynamic -Wl,--whole-archive -l:liblua5.4.a -Wl,--no-whole-archive"
local HELLO = "0.2 0.8 1\n"
local PLUGIN = [[
tensor([-0.75,  0.00,  0.50])
tensor([0.0625, 1.0000, 0.2500])
tensor([-0.90,  0.00,  0.75])
]]

describe("an installed Tenon", function()
  local folder, prefix, user

  setup(function()
    folder = program.folder()
    prefix = folder.path .. "/my tools"
    support.run(support.make .. " install PREFIX=%s && cp examples/embed/* spec/install/*.c %s", prefix, folder.path)
    user = support.user_of(prefix, folder.path)
  end)
  teardown(function() folder:__close() end)

  it("exports the functions of its header, and from its libraries nothing else", function()
    local declared = {}
    for name in support.read("src/include/tenon.h"):gmatch("\nTENON_API [^(]-([%w_]+)%(") do
      declared[#declared + 1] = name ~= "tenon_plugin_open" and name .. "\n" or nil
    end
    local expected = user("LC_ALL=C sort %s", folder:write("declared", table.concat(declared)))
    local function defined(option, file, pattern)
      local command = "nm --defined-only %s %s | awk 'NF == 3 { print $3 }' | grep -E %s | LC_ALL=C sort"
      return user(command, option, prefix .. file, pattern)
    end
    assert.equal(expected, defined("-D", "/lib/libtenon.so", "."))
    assert.equal(expected, defined("-g", "/lib/libtenon.a", "."))
    assert.equal(expected, defined("-D", "/lib/lua/5.4/tenon.so", "."))
    assert.equal(expected, defined("-D", "/bin/tenon", "tenon"))
  end)

  it("runs as a program, and as a module of the stock Lua", function()
    assert.equal(("Tenon %s (Lua 5.4)\n"):format(support.version), user("tenon --version"))
    assert.equal("3.0\n", user("lua5.4 -e %s", "print(require('tenon').ones(3):sum():item())"))
  end)

  it("runs hello.c from any folder, as C and as C++", function()
    for _, compiler in ipairs({ "${CC:-cc} -std=c99 -pedantic", "${CXX:-c++} -std=c++20 -pedantic -x c++" }) do
      user(compile("hello.c " .. SHARED, compiler))
      assert.equal(HELLO, user("cd / && %s", folder.path .. "/a.out"))
    end
    assert.matches("NEEDED +libtenon%.so%.%d+\n", user("objdump -p a.out"))
  end)

  it("has a header that compiles alone as each C++ from 11 on", function()
    folder:write("header.cc", "#include <tenon.h>\n")
    for _, year in ipairs({ 11, 14, 17, 20 }) do
      local flags = " -Wextra -Wold-style-cast -pedantic -fsyntax-only header.cc $(pkg-config --cflags tenon)"
      user(compile("-std=c++" .. year .. flags, "${CXX:-c++}"))
    end
  end)

  it("is found by CMake, wherever its tree is moved", function()
    local project = folder:read("CMakeLists.txt")
    folder:write("CMakeLists.txt", project .. [[
      find_package(Tenon 9 QUIET)
      if(Tenon_FOUND)
        message(FATAL_ERROR "a later version was found")
      endif()
      find_package(Tenon REQUIRED)
      add_executable(alone hello.c)
      target_link_libraries(alone PRIVATE Tenon::static)
    ]])
    user(
      "cp -a %s moved && cmake -B made -DCMAKE_PREFIX_PATH=%s && cmake --build made",
      prefix,
      folder.path .. "/moved"
    )
    assert.equal(HELLO .. HELLO, user("made/hello && made/alone"))
    assert.matches("/moved/lib/libtenon.so", user("ldd made/hello"), 1, true)
    assert.not_matches("libtenon", user("ldd made/alone"))
  end)

  it("runs hello.c with the static library", function()
    user(compile("hello.c " .. STATIC))
    assert.equal(HELLO, user("./a.out"))
    assert.not_matches("libtenon", user("objdump -p a.out"))
  end)

  it("keeps its BLAS apart from a host's, and starts no thread for it", function()
    for _, flags in ipairs({ SHARED, STATIC }) do
      user(compile("-rdynamic blas_host.c " .. flags))
      assert.equal("product: 27000000, threads: 1\n", user("./a.out"))
    end
  end)

  it("can be unloaded with a plug-in that holds it", function()
    user(compile("unloading_host.c $(pkg-config --cflags tenon) -ldl"))
    for flags, threads in pairs({ [STATIC] = 1, [SHARED] = 4 }) do
      user(compile("-DPLUGIN -shared -fPIC unloading_host.c -o holder.so " .. flags))
      assert.equal(("loaded: 0, threads: %d, child: 0\n"):format(threads), user("./a.out"))
    end
  end)

  it("joins a host's own state, in the system's Lua or in the host's", function()
    for _, flags in ipairs({ SHARED .. " $(pkg-config --libs lua5.4)", OWN_LUA .. " " .. SHARED .. " -lm" }) do
      user(compile("own_state.c " .. flags))
      assert.matches("^shown: 10 40\nfirst pixel: 255\nafterwards: [^\n]*revoked[^\n]*\n$", user("./a.out"))
    end
    local bindings = user("LD_BIND_NOW=1 LD_DEBUG=bindings ./a.out 2>&1 | grep 'file [^[]*libtenon.* .lua[L_]'")
    assert.matches("to %./a%.out[^\n]*lua_pcallk", bindings)
    assert.not_matches("liblua", bindings)
  end)

  it("refuses a Lua that does not say when it runs a finalizer", function()
    folder:write("old_lua.c", 'const char lua_ident[] = "$LuaVersion: Lua 5.4.3  Copyright (C) 1994-2021 $";\n')
    user(compile("-rdynamic hello.c old_lua.c " .. SHARED))
    assert.matches("Tenon needs Lua 5.4.4 or later, not 5.4.3", user("./a.out 2>&1 || true"), 1, true)
  end)

  it("loads a plug-in into the program, the module, and hosts of both libraries", function()
    user(compile("-shared -fPIC plugin.c $(pkg-config --cflags tenon) -o plugin.so"))
    assert.equal(PLUGIN, user("tenon plugin.lua ./plugin.so"))
    assert.equal(PLUGIN, user("lua5.4 plugin.lua ./plugin.so"))
    for _, flags in ipairs({ SHARED, "-rdynamic " .. STATIC }) do
      user(compile("plugin_host.c " .. flags))
      assert.equal(PLUGIN, user("./a.out"))
    end
  end)

  it("plays on through a broken edit of the audio effect, and follows a good one", function()
    user(compile("audio.c " .. SHARED .. " -lm -pthread -o audio"))
    local effect, heard = folder:read("echo.lua"), 0
    folder:write("meter", "")
    local keyboard <close> =
      assert(io.popen(("cd %s && ./audio echo.lua >> meter 2>&1"):format(program.quote(folder.path)), "w"))
    local function wait_for(pattern)
      for _ = 1, 600 do
        local _, last = folder:read("meter"):find(pattern, heard + 1)
        if last then
          heard = last
          return
        end
        program.shell("sleep 0.05")
      end
      error(("no '%s' in:\n%s"):format(pattern, folder:read("meter"):sub(heard + 1, heard + 500)), 2)
    end
    local function edit(from, to)
      assert(os.rename(folder:write("edited", effect:gsub(from, to)), folder.path .. "/echo.lua"))
    end

    -- A tone of 0.25 in phase with its echo settles at 0.25 / (1 - feedback).
    wait_for("level 0%.50")
    edit("FEEDBACK = 0.5", "FEEDBACK = = 0.2")
    wait_for("kept the old effect: [^\n]*echo%.lua:4:")
    wait_for("level 0%.50")
    edit("return output", "return output['1:']")
    wait_for("kept the old effect")
    wait_for("level 0%.50")
    -- This one only circulates the delay line, so it is silent unless that has survived.
    edit("block %+ oldest %* FEEDBACK", "oldest:clamp(-0.4, 0.4)")
    wait_for("reloaded")
    wait_for("level 0%.40")
    assert.is_true((keyboard:close()))
  end)

  it("does what the C in the manual says", function()
    local page, statements, promised = support.read("docs/embedding.md"), {}, {}
    for block in page:gmatch("```c\n(.-)```") do
      local example, excerpt = block:match("^/%* From (%S+) %*/\n(.*)")
      if example then
        local function unindented(text) return (("\n" .. text):gsub("\n +", "\n")) end
        assert.matches(unindented(excerpt), unindented(support.read(example)), 1, true)
      else
        statements[#statements + 1] = block
        for line in block:gmatch("//> ([^\n]*\n)") do
          promised[#promised + 1] = line
        end
      end
    end
    local source = "#include <stdio.h>\n#include <tenon.h>\nint main(void) {\n" .. table.concat(statements) .. "}\n"
    folder:write("manual.c", source)
    user(compile("manual.c " .. SHARED))
    assert.equal(table.concat(promised), user("./a.out"))
  end)
end)
