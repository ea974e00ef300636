-- Installs the wheel that `make wheel` wrote in a new environment, and uses it from there.
local program = require("spec.support.program")
local support = require("spec.install.support")

local run = support.run

describe("the manylinux wheel", function()
  local folder, information

  setup(function()
    folder = program.folder()
    local wheel = ("%s/dist/tenon-%s-cp311-abi3-manylinux_*.whl"):format(os.getenv("TENON_BUILD"), support.version)
    run("${PYTHON:-python3} -m venv %s && %s -q install numpy " .. wheel, folder.path, folder.path .. "/bin/pip")
    information = run("cd %s && echo lib/*/site-packages/tenon-*.dist-info", folder.path):match("[^\n]*")
  end)
  teardown(function() folder:__close() end)

  local function python(code) return run("cd %s && env -i bin/python -I -c %s", folder.path, code) end

  it("runs the first example of its README", function()
    local example, printed = folder:read(information .. "/METADATA"):match("```python\n(.-)```"), {}
    for line in example:gmatch("# %-> ([^\n]*\n)") do
      printed[#printed + 1] = line
    end
    assert.is_true(#printed > 0)
    assert.equal(table.concat(printed), python(example))
  end)

  it("takes neither Lua, nor a Lua module, nor OpenBLAS from the system", function()
    local maps = python([[
import tenon
tenon.VM().run("""
  package.path, package.cpath = "", ""
  tn.save("x.safetensors", { x = tn.linalg_inv(tn.eye(300) * 2):matmul(tn.eye(300)) })
  assert(tn.load("x.safetensors").x:sum():item() == 150)
""")
print(open("/proc/self/maps").read())]])
    assert.matches("/tenon.libs/liblua5", maps, 1, true)
    for path in maps:gmatch(" (/%S+)") do
      local is_own = path:find(folder.path, 1, true)
      assert.is_nil(not is_own and (path:find("lua") or path:find("blas") or path:find("fortran")) or nil, path)
    end
  end)

  it("holds the licences of what it carries", function()
    for name, words in pairs({
      LICENSE = "Permission is hereby granted",
      ["bundled/Lua"] = "PUC%-Rio",
      ["bundled/OpenBLAS"] = "The OpenBLAS Project",
      ["bundled/dkjson"] = "Kolf",
      ["bundled/DLPack"] = "Apache",
      ["bundled/Apache-2.0"] = "TERMS AND CONDITIONS",
    }) do
      assert.matches(words, folder:read(information .. "/licenses/" .. name))
    end
  end)
end)
