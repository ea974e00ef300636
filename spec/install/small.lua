-- The build without OpenBLAS. `make test-small` runs this in its program.
local expect = require("spec.support.expect")
local exported = require("spec.support.exported")
local program = require("spec.support.program")
local support = require("spec.install.support")
local tn = require("tenon")

describe("the build without OpenBLAS", function()
  it("is under 5 MB when stripped, with its Lua", function()
    local folder <close> = program.folder()
    support.run("strip -o %s %s", folder.path .. "/tenon", program.path)
    local bytes = #folder:read("tenon")
    assert.equal("none", tn.info().blas)
    assert.is_true(bytes < 5e6, bytes .. " bytes")
  end)

  it(
    "refuses the instruction set that it has no kernels for",
    function() assert.matches("TENON_ISA must be", (program.run({ "--info", prefix = "TENON_ISA=avx512" }))) end
  )

  it("multiplies at the sizes that OpenBLAS would take", function()
    tn.manual_seed(19)
    local a, b = tn.randint(-4, 5, { 270, 520 }), tn.randint(-4, 5, { 520, 290 })
    local exact = a:matmul(b)
    for _, dtype in ipairs({ "float32", "float64", "complex64", "complex128" }) do
      for _, right in ipairs({ b:to(dtype), b:t():contiguous():to(dtype):t() }) do
        assert.is_true(a:to(dtype):matmul(right):eq(exact:to(dtype)):all():item(), dtype)
      end
    end
  end)

  it("solves small systems, and names the build that other linear algebra needs", function()
    expect.close(tn.linalg_inv(tn.eye(8) * 2), (tn.eye(8) / 2):totable())
    local matrix = tn.eye(9)
    for _, name in ipairs({ "inv", "det", "cholesky", "qr", "eigh", "svd" }) do
      expect.raises(function() tn["linalg_" .. name](matrix) end, "linalg_" .. name, "BLAS=none", "OpenBLAS")
    end
    expect.raises(function() tn.linalg_lstsq(matrix, matrix) end, "BLAS=none")
    expect.raises(function() tn.linalg_solve_triangular(matrix, matrix, { upper = true }) end, "BLAS=none")
    expect.raises(function() tn.linalg_inv(tn.eye(2):to("complex64")) end, "BLAS=none")
  end)

  it("runs an exported encoder and a ResNet", function()
    for _, name in ipairs({ "encoder", "resnet" }) do
      local arguments, result = exported.answer(name)
      local given = exported.load(name)(arguments)
      expect.close(tn.is_tensor(given) and given or given.last_hidden_state or given[1], result:totable(), 1e-4)
    end
  end)

  it("shows an op's source at the prompt", function()
    local output = program.shell("echo '??softplus' | " .. program.path .. " -i")
    local source = output:match("%.lua:%d+\n(.-\n)\n") or output:match("%.lua:%d+\n(.*)")
    assert.matches(source, support.read(output:match("ops/[%w_/]+%.lua")), 1, true)
  end)

  it("places errors at the user's line, though its modules are packed", function()
    local output = program.run({ "-e", "\ntn.ones(2):softmax(3)" })
    assert.matches(":2: aten::softmax", output, 1, true)
  end)
end)
