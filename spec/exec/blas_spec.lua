-- What Tenon needs of OpenBLAS. `make test-blas` runs these with each of Debian's builds of it.
local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local function output_of(script, prefix) return (program.run({ "-e", script, prefix = prefix })) end

describe("OpenBLAS", function()
  it("gives the same products and solutions on many threads as on one", function()
    local script = [[
      local a = tn.randn(1000, 24, 24):to("complex64")
      local function results() return tn.cat({ a:matmul(a), tn.linalg_inv(a) }):tobytes() end
      tn.set_num_threads(1)
      local wanted, wrong = results(), 0
      tn.set_num_threads(8)
      for _ = 1, 8 do wrong = wrong + (results() == wanted and 0 or 1) end
      print(wrong)]]
    assert.equal("0\n", output_of(script))
  end)

  it("starts no thread, loads no library of its own and exports no name #unemulated", function()
    local script = [[
      tn.linalg_inv(tn.eye(300)):to("complex64"):matmul(tn.eye(300):to("complex64"))
      print(io.open("/proc/self/status"):read("a"):match("Threads:%s*(%d+)"))
      print(io.open("/proc/self/maps"):read("a"):match("libgomp") ~= nil)]]
    assert.equal("1\nfalse\n", output_of(script, "TENON_NUM_THREADS=1 OMP_NUM_THREADS=4 OPENBLAS_NUM_THREADS=4"))
    assert.equal("", (program.shell("nm -D --defined-only " .. program.path .. " | grep -E ' (cblas_|dgemm|omp_)'")))
  end)

  it("gives results or an error under a limit on address space, and never hangs #unemulated", function()
    if program.is_sanitized then return end -- A sanitizer reserves more than any limit.
    local script = [[
      local a = (tn.eye(100) * 2):to("complex64"):expand(8, 100, 100):contiguous()
      local is_inverted, inverse = pcall(tn.linalg_inv, a)
      print(a:matmul(a):abs():sum():item(), tn.linalg_inv(tn.eye(8) * 2):sum():item())
      print(is_inverted and inverse:abs():sum():item() or inverse:match("out of memory"))]]
    local limited = "ulimit -v %d; TENON_NUM_THREADS=4 timeout 20"
    assert.equal("3200.0\t4.0\nout of memory\n", output_of(script, limited:format(130000)))
    assert.equal("3200.0\t4.0\n400.0\n", output_of(script, limited:format(280000)))
  end)

  it("needs only one buffer at a time, whatever the routine #unemulated", function()
    if program.is_sanitized then return end
    local script = [[
      for _, dtype in ipairs({ "float64", "complex64" }) do
        local a = tn.randn(2, 140, 140):to(dtype)
        local positive = a / 100 + tn.eye(140) * 4
        tn.linalg_svd(a) tn.linalg_qr(a) tn.linalg_lstsq(a, a) tn.linalg_solve(a, a) tn.linalg_eigh(positive)
        tn.linalg_solve_triangular(tn.linalg_cholesky(positive), a, { upper = false })
      end
      print("done")]]
    assert.equal("done\n", output_of(script, "ulimit -v 280000; TENON_NUM_THREADS=2 timeout 60"))
  end)

  it("takes kernels for AVX2 on a processor that it does not know", function()
    local script = "local info = tn.info() print(info.blas_kernel ~= 'Prescott' or info.isa == 'baseline')"
    assert.equal("true\n", output_of(script, "TENON_ISA= OPENBLAS_CORETYPE=Unheard"))
  end)

  it("leaves products to Tenon's own loops if it is held to older kernels", function()
    local script = [[
      local a, b = tn.rand(300, 600), tn.rand(600, 300)
      local function mapped() return tonumber(io.open("/proc/self/status"):read("a"):match("VmSize:%s*(%d+)")) end
      local before = mapped()
      assert(tn.allclose(a:matmul(b)[7], (a[7]:unsqueeze(1) * b):sum(0), { rtol = 1e-4 }))
      print(mapped() - before < 100000 or not tn.info().blas_fell_back)]]
    assert.equal("true\n", output_of(script, "TENON_ISA= TENON_NUM_THREADS=1 OPENBLAS_CORETYPE=Prescott"))
  end)

  describe("is not left to invert a subnormal pivot", function()
    for dtype, tiny in pairs({ float32 = 2 ^ -135, float64 = 2 ^ -1050, complex64 = 2 ^ -135, complex128 = 2 ^ -1050 }) do
      it("in " .. dtype, function()
        for _, order in ipairs({ 2, 8, 9, 70 }) do
          local ones, a = tn.ones(order, 10):to(dtype), tn.eye(order):double()
          a[0][0], a[1][0] = tiny, tiny / 2
          local _, logs = tn.linalg_slogdet(tn.stack({ tn.eye(order):double(), a }):to(dtype))
          assert.equal(0, logs:get(0))
          assert.near(math.log(tiny), logs:get(1), 1e-3)

          local full = ((tn.eye(order):double() * order + 1) * tiny):to(dtype)
          expect.equal(tn.linalg_solve(full, full:matmul(ones)):sub(1):abs():max():lt(1e-2), { true })
          for upper, triangle in pairs({ [true] = full:triu(), [false] = full:tril() }) do
            local solution = tn.linalg_solve_triangular(triangle, triangle:matmul(ones), { upper = upper })
            expect.equal(solution:sub(1):abs():max():lt(1e-2), { true })
          end
        end
      end)
    end
  end)
end)
