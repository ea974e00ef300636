local program = require("spec.support.program")

describe("the tenon program", function()
  it("runs a script with its arguments, as lua does", function()
    local folder <close> = program.folder()
    local path =
      folder:write("script.lua", "#!/usr/bin/env tenon\nprint(arg[-1], arg[2], tn == require('tenon'), x, ...)")
    assert.same({ "x=1\t-e\ttrue\t1\ta\t-e\n", 0 }, { program.run({ "-e", "x=1", path, "a", "-e" }) })
  end)

  it("takes -e, -l and standard input", function()
    local folder <close> = program.folder()
    folder:write("helper.lua", "return 5")
    local prefix = ("LUA_PATH_5_4='%s/?.lua'"):format(folder.path)
    assert.equal("10\n", (program.run({ "-l", "helper", "-lh=helper", "-eprint(helper + h)", prefix = prefix })))
    assert.equal("tensor([1.])\tb\n", (program.run({ "-", "b", prefix = "echo 'print(tn.ones(1), ...)' |" })))
    assert.equal("3\n", (program.run({ prefix = "echo 'print(3)' |" })))
  end)

  it("reports errors with the user's frames alone, and a status", function()
    local output, status = program.run({ "-e", "local function f() return tn.ones(2):reshape(3) + 1 end f()" })
    assert.matches("^tenon: %(command line%):1: aten::reshape: .*in local 'f'", output)
    assert.same({ 1 }, { status, output:find("tenon:ops") })
    assert.same({ "tenon: unknown option --nope; see tenon --help\n", 2 }, { program.run({ "--nope" }) })
    assert.same({ "tenon: -e needs an argument; see tenon --help\n", 2 }, { program.run({ "-e" }) })
    assert.matches("^tenon: cannot open missing.lua", (program.run({ "missing.lua" })))
  end)

  it("describes itself, and obeys its environment", function()
    assert.matches("^usage: tenon", (program.run({ "--help" })))
    assert.matches("^Tenon %d+%.%d+%.%d+ %(Lua 5%.4%)\n$", (program.run({ "--version" })))
    local info = program.run({ "--info", prefix = "TENON_ISA=baseline TENON_NUM_THREADS=3" })
    assert.matches("instruction set: baseline\nthreads: +3\nBLAS: +OpenBLAS %d.*BLAS kernel: +%a", info)
    assert.matches("TENON_ISA must be", (program.run({ "--info", prefix = "TENON_ISA=mmx" })))
    assert.matches("TENON_NUM_THREADS is '0'", (program.run({ "--info", prefix = "TENON_NUM_THREADS=0" })))
  end)

  it("warns when OpenBLAS runs a generic kernel on a processor with AVX2", function()
    local info = program.run({ "--info", prefix = "TENON_ISA= OPENBLAS_CORETYPE=Prescott" })
    assert.equal(info:find("avx") ~= nil, info:find("warning: OpenBLAS has fallen back") ~= nil)
  end)

  it("keeps the engine's modules from scripts, and works on after they change the globals", function()
    local code =
      "print((pcall(require, 'tenon.core')), getmetatable(tn.ones(1))) ipairs, require = nil print(tn.ones(2)['1:'])"
    assert.equal("false\ttenon.Tensor\ntensor([1.])\n", (program.run({ "-e", code })))
  end)

  it("runs the examples that need no download", function()
    for example, ending in pairs({
      demo = "fused.*tensor%(%-20%.%)",
      train = "resuming after step 250.*accuracy: 100%%",
      ["ladspa/fit"] = "unknown:([^\n]*)\nfitted: %1\n",
    }) do
      local output, status = program.run({ "examples/" .. example .. ".lua", "quick" })
      assert.equal(0, status, output)
      assert.matches(ending, output)
    end
  end)
end)
