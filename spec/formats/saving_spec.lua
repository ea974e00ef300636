local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local INDEX = "m.safetensors.index.json"
local SMALL_DISK = "ulimit -f 2;"
local NAMED_ONLY = program.on_other_system("SPEC_NAMED_ONLY=1")

local NOISE = "tn.rand(100, 100)"
local ARGUMENTS = {
  ["x.npy"] = NOISE,
  ["x.png"] = NOISE,
  ["x.jpg"] = NOISE,
  ["x.csv"] = NOISE,
  ["x.npz"] = "{ x = " .. NOISE .. " }",
  ["x.safetensors"] = "{ x = " .. NOISE .. " }",
  [INDEX] = "{ a = tn.rand(2), b = " .. NOISE .. " }, { shard_bytes = 8 }",
}

local function saving(folder, name) return ("tn.save(%q, %s)"):format(folder.path .. "/" .. name, ARGUMENTS[name]) end
local function inside(folder, command) return (program.shell("cd " .. program.quote(folder.path) .. "; " .. command)) end

--- Runs a script, and kills it as it makes its nth call of one of the binding's functions.
local function run_until_killed(script, name, count, prefix)
  local killer = [[
    local left = %d
    debug.sethook(function()
      if debug.getinfo(2, "n").name == %q then left = left - 1 end
      if left == 0 then os.execute("kill -9 $PPID") end
    end, "c")]]
  local quoted = program.quote(killer:format(count, name) .. script)
  assert.matches("137\n$", (program.shell(("%s %s -e %s; echo $?"):format(prefix or "", program.path, quoted))))
end

describe("saving", function()
  it("leaves the folder as it was when the disk fills, in a coroutine too", function()
    local folder <close> = program.folder()
    local script = ""
    for name in pairs(ARGUMENTS) do
      assert(load("local tn = ... " .. saving(folder, name)))(tn)
      script = script .. ("print(coroutine.resume(coroutine.create(function() %s end))) "):format(saving(folder, name))
    end
    script = script .. "os.exit(0)" -- No finalizer may tidy up.
    local before = inside(folder, "cksum *")
    for _, system in ipairs({ "", NAMED_ONLY }) do
      local output = program.run({ "-e", script, prefix = SMALL_DISK .. system })
      assert.equal(7, select(2, output:gsub("cannot save [^\n]*too large", "")), output)
      assert.equal(before, inside(folder, "cksum *"))
    end
  end)

  it("sends the host no signal at the limit on file size #unemulated", function()
    local folder <close> = program.folder()
    local script = "print(io.open(%q, 'w'):write(('x'):rep(99999)))"
    assert.matches("too large", program.run({ "-e", script:format(folder.path .. "/x"), prefix = SMALL_DISK }))
    if program.is_sanitized then return end -- A stock Lua cannot load that build.
    local host = ("lua5.4 -e %s"):format(program.quote("tn = require('tenon') " .. saving(folder, "x.npy")))
    assert.matches("cannot save .*too large", program.shell(SMALL_DISK .. host))
  end)

  it("leaves the folder as it was when the process is killed", function()
    local folder <close> = program.folder()
    for name, syncs in pairs({ ["x.npy"] = 1, [INDEX] = 2 }) do
      program.run({ "-e", saving(folder, name) })
      local before = inside(folder, "cksum *")
      run_until_killed(saving(folder, name), "sync_draft", syncs)
      assert.equal(before, inside(folder, "cksum *"))
    end
  end)

  it("leaves the old shards or the new ones whole, wherever it is killed", function()
    local folder <close> = program.folder()
    program.run({ "-e", saving(folder, INDEX) })
    for _, point in ipairs({ { "publish_draft", 2 }, { "publish_draft", 3 }, { "sync_folder", 2 } }) do
      run_until_killed(saving(folder, INDEX), table.unpack(point))
      assert.same({ 100, 100 }, tn.load(folder.path .. "/" .. INDEX).b.shape)
    end
  end)

  it("syncs each file before it is named, and its folder before anything relies on the name #unemulated", function()
    local folder <close> = program.folder()
    local prefix = program.on_other_system("SPEC_TRACE=1")
    assert.equal("file rename folder ", (program.run({ "-e", saving(folder, "x.npy"), prefix = prefix })))
    assert.equal(
      "file file rename rename folder file rename folder ",
      (program.run({ "-e", saving(folder, INDEX), prefix = prefix }))
    )
  end)

  it("writes more shards than it may have files open", function()
    local folder <close> = program.folder()
    local script = "t = {} for i = 1, 100 do t['x' .. i] = tn.tensor(i) end tn.save(%q, t, { shard_bytes = 1 })"
    assert.equal("", (program.run({ "-e", script:format(folder.path .. "/" .. INDEX), prefix = "ulimit -n 80;" })))
    assert.equal(100, tn.load(folder.path .. "/" .. INDEX).x100:item())
  end)

  it("keeps the mode, and the owner where the process may set that #unemulated", function()
    local folder <close> = program.folder()
    folder:write("x.npy", "old")
    local before = inside(folder, "chmod 640 x.npy; chown 1234:1234 x.npy 2>/dev/null; stat -c %a:%u:%g *")
    for _, system in ipairs({ "", NAMED_ONLY }) do
      assert.equal("", (program.run({ "-e", saving(folder, "x.npy"), prefix = system })))
      assert.equal(before, inside(folder, "stat -c %a:%u:%g *"))
    end
  end)

  it("keeps a private file private while its replacement is written under a temporary name", function()
    local folder <close> = program.folder()
    folder:write("x.npy", "old")
    inside(folder, "chmod 600 x.npy")
    run_until_killed(saving(folder, "x.npy"), "write_tensor", 1, NAMED_ONLY)
    assert.equal("600\n", inside(folder, "stat -c %a *.tmp"))
  end)

  it("goes through links, but not over a folder, a broken link or a read-only file", function()
    local folder <close> = program.folder()
    local x = tn.arange(3)
    folder:write("kept.npy", "old")
    inside(folder, "chmod a-w kept.npy; mkdir folder.npy; ln -s gone broken.npy; touch real; ln -s real LINK.NPY")
    local before = inside(folder, "ls -l")
    for name, cause in pairs({ kept = "read-only", folder = "it is a folder", broken = "it is a broken link" }) do
      expect.raises(function() tn.save(("%s/%s.npy"):format(folder.path, name), x) end, "cannot save", cause)
    end
    expect.raises(function() tn.load(folder.path .. "/broken.npy") end, "cannot load", "it is a broken link")
    assert.equal(before, inside(folder, "ls -l"))
    tn.save(folder.path .. "/LINK.NPY", x)
    expect.equal(tn.load(folder.path .. "/real"), x)
  end)
end)
