local program = require("spec.support.program")
local support = require("spec.install.support")

local run, make = support.run, support.make

describe("make install", function()
  it("stages under DESTDIR, names only PREFIX, and is undone by uninstall", function()
    local folder <close> = program.folder()
    local stage = folder.path .. "/it's a stage"
    local prefix = stage .. "/opt/my tools"
    run("mkdir -p %s && touch %s", prefix .. "/lib", prefix .. "/lib/other.so")
    run("umask 077 && " .. make .. " install DESTDIR=%s PREFIX='/opt/my tools'", stage)

    local files = support.files_in(prefix)
    for name in ("bin/tenon include/tenon.h lib/libtenon.a lib/libtenon.so lib/lua/5.4/tenon.so"):gmatch("%S+") do
      assert.matches(name .. "\n", files, 1, true)
    end
    assert.equal("", run("find %s -mindepth 1 ! -perm -444", prefix))
    assert.equal("", run("find %s -name '*.new'", prefix))
    local user = support.user_of(prefix, folder.path)
    assert.equal(support.version .. "\n", user("pkg-config --modversion tenon"))
    assert.equal(
      "-L/opt/my tools/lib\n-Wl,-rpath,/opt/my tools/lib\n-ltenon\n",
      user([[eval "printf '%%s\n' $(pkg-config --libs tenon)"]])
    )

    run(make .. " uninstall DESTDIR=%s PREFIX='/opt/my tools'", stage)
    assert.equal("opt/my tools/lib/other.so\n", support.files_in(stage))
    assert.equal("", run("find %s -name '*tenon*'", stage))
  end)

  it("follows LIBDIR, and sets no run path under /usr", function()
    local folder <close> = program.folder()
    run(make .. " install DESTDIR=%s PREFIX=/usr LIBDIR=/usr/lib64 STRIP=true", folder.path)
    assert.matches("usr/lib64/lua/5.4/tenon.so", support.files_in(folder.path), 1, true)
    local description = folder:read("usr/lib64/pkgconfig/tenon.pc")
    assert.matches("libdir=${prefix}/lib64\n", description, 1, true)
    assert.matches("Libs: -L${libdir} -ltenon\n", description, 1, true)
  end)

  it("leaves no file when it refuses a folder, or fails part way", function()
    local folder <close> = program.folder()
    local command = ("%s install DESTDIR=%s/ "):format(make, program.quote(folder.path))
    for settings, message in pairs({
      ["PREFIX=here"] = "'here/bin' is not an absolute path",
      ["PREFIX=/a,b"] = "cannot name '/a,b/bin'",
      ["PREFIX=/opt STRIP=true DATADIR=/blocked"] = "blocked",
    }) do
      folder:write("blocked", "")
      local output, status = program.shell(command .. settings)
      assert.not_equal(0, status)
      assert.matches(message, output, 1, true)
      assert.equal("blocked\n", support.files_in(folder.path))
    end
  end)
end)
