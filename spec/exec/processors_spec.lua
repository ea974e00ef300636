local program = require("spec.support.program")

--- The default count of threads on a machine of 64 processors, with these groups and these files under /sys/fs/cgroup.
local function threads_with(groups, files)
  local root <close> = program.folder()
  local function write(path, text)
    program.shell("mkdir -p " .. program.quote(root.path .. "/" .. path:match("^.*/")))
    root:write(path, text .. "\n")
  end
  if groups then write("proc/self/cgroup", groups) end
  for path, text in pairs(files) do
    write("sys/fs/cgroup/" .. path, text)
  end
  local prefix = program.on_other_system("TENON_NUM_THREADS= SPEC_ROOT=" .. root.path)
  return tonumber((program.run({ "-e", "print(tn.info().threads)", prefix = prefix })))
end

describe("the default count of threads #unemulated", function()
  it("is that of the processors where there is no quota", function()
    assert.equal(64, threads_with(nil, {}))
    assert.equal(64, threads_with("0::/", { ["cpu.max"] = "max 100000" }))
    assert.equal(64, threads_with("0::/", { ["cpu.max"] = "9000000 100000" }))
    assert.equal(64, threads_with("3:cpu:/", { ["cpu/cpu.cfs_quota_us"] = "-1", ["cpu/cpu.cfs_period_us"] = "100000" }))
  end)

  it("respects the quota of a container, rounded up", function()
    assert.equal(3, threads_with("0::/", { ["cpu.max"] = "250000 100000" }))
    assert.equal(1, threads_with(nil, { ["cpu.max"] = "5000 100000" }))
  end)

  it("respects the least quota of a service and the groups above it", function()
    local files = { ["a/cpu.max"] = "400000 100000", ["a/b:c/cpu.max"] = "max 100000", ["a/b:c/d/cpu.max"] = "60 10" }
    assert.equal(4, threads_with("0::/a/b:c/d", files))
    files["a/b:c/d/cpu.max"] = "20 10"
    assert.equal(2, threads_with("0::/a/b:c/d", files))
  end)

  it("respects version 1, where a container may see only its own group", function()
    local groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n0::/"
    for _, folder in ipairs({ "cpu,cpuacct/docker/1f", "cpu,cpuacct", "cpu" }) do
      local files = { [folder .. "/cpu.cfs_quota_us"] = "250000", [folder .. "/cpu.cfs_period_us"] = "50000" }
      assert.equal(5, threads_with(groups, files))
    end
  end)
end)
