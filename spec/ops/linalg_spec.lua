local expect = require("spec.support.expect")
local threads = require("spec.support.threads")
local tn = require("tenon")

local TOLERANCE = { float32 = 2e-4, float64 = 1e-11, complex64 = 2e-4, complex128 = 1e-11 }

--- Small, and large enough for LAPACK's blocked and divide-and-conquer paths.
local ORDERS = { 1, 3, 8, 40 }
local SHAPES = { { 1, 1 }, { 5, 3 }, { 3, 5 }, { 40, 33 }, { 70, 28 }, { 28, 70 } }

local function adjoint(a) return a:transpose(-2, -1):conj_physical() end
local function identity(order, like) return tn.eye(order, { dtype = like.dtype }) end
local function random(dtype, ...) return tn.randn({ ... }, { dtype = dtype }) end
local function hermitian(a) return (a + adjoint(a)) / 2 end

local function regular(dtype, ...)
  local a = random(dtype, ...)
  return a / math.sqrt(a:size(-1)) / 4 + identity(a:size(-1), a)
end

local function expect_near(got, wanted)
  local distance = (got - wanted):abs():amax():item()
  assert(distance <= TOLERANCE[got.dtype] * math.max(1, wanted:abs():amax():item()), ("%g apart"):format(distance))
end

local function expect_orthonormal(q) expect_near(adjoint(q):matmul(q), identity(q:size(-1), q)) end

for dtype in pairs(TOLERANCE) do
  describe("in " .. dtype, function()
    before_each(function() tn.manual_seed(1) end)

    it("solve and inv undo a product", function()
      for _, order in ipairs(ORDERS) do
        local a, x = regular(dtype, 2, order, order):flip({ 1 }), random(dtype, 2, order, 9)
        expect_near(a:linalg_solve(a:matmul(x)), x)
        expect_near(a:linalg_solve(adjoint(x):matmul(a), { left = false }), adjoint(x))
        expect_near(a:linalg_inv():matmul(a), identity(order, a))
      end
    end)

    it("solve_triangular reads one triangle", function()
      local a, x = regular(dtype, 2, 5, 5), random(dtype, 2, 5, 5)
      for upper, triangle in pairs({ [true] = a:triu(), [false] = a:tril() }) do
        local unit = triangle * (1 - tn.eye(5)) + tn.eye(5)
        expect_near(a:linalg_solve_triangular(triangle:matmul(x), { upper = upper }), x)
        expect_near(a:linalg_solve_triangular(x:matmul(unit), { upper = upper, left = false, unitriangular = true }), x)
      end
    end)

    it("det and slogdet give the product of triangular factors' diagonals", function()
      for _, order in ipairs(ORDERS) do
        local factors = regular(dtype, 2, order, order)
        local a = factors:tril():matmul(factors:triu()):flip({ 1 })
        local determinant = factors:diagonal(0, 1, 2):prod(-1):square() * (order // 2 % 2 == 0 and 1 or -1)
        local sign, logarithm = a:linalg_slogdet()
        expect_near(a:linalg_det(), determinant)
        expect_near(sign, determinant / determinant:abs())
        expect_near(logarithm, determinant:abs():log())
      end
    end)

    it("cholesky factors from one triangle", function()
      for _, order in ipairs(ORDERS) do
        local a = hermitian(regular(dtype, 2, order, order))
        local lower = a:tril():linalg_cholesky()
        expect.equal(lower, lower:tril())
        expect_near(lower:matmul(adjoint(lower)), a)
        expect_near(a:triu():linalg_cholesky({ upper = true }), adjoint(lower))
      end
    end)

    it("eigh diagonalises from one triangle", function()
      for _, order in ipairs(ORDERS) do
        local a = hermitian(random(dtype, 2, order, order))
        local values, vectors = a:triu():linalg_eigh("U")
        expect_orthonormal(vectors)
        expect_near(a:matmul(vectors), vectors * values:unsqueeze(-2))
        expect_near(a:tril():linalg_eigvalsh(), (values:sort()))
      end
    end)

    it("qr and svd factor tall and wide matrices", function()
      for _, shape in ipairs(SHAPES) do
        local a, count = random(dtype, 2, shape[1], shape[2]), math.min(shape[1], shape[2])
        for mode, full in pairs({ reduced = false, complete = true }) do
          local q, r = a:linalg_qr(mode)
          expect.shape(q, { 2, shape[1], full and shape[1] or count })
          expect_orthonormal(q)
          expect_near(q:matmul(r:triu()), a)
          expect.equal(select(2, a:linalg_qr("r")), r:triu():slice(1, 0, count))

          local u, values, vh = a:linalg_svd(full)
          expect.shape(vh, { 2, full and shape[2] or count, shape[2] })
          expect_orthonormal(u)
          expect_orthonormal(adjoint(vh))
          expect_near((u:slice(2, 0, count) * values:unsqueeze(1)):matmul(vh:slice(1, 0, count)), a)
          expect_near(a:linalg_svdvals(), (values:sort(-1, true)))
        end
      end
    end)

    it("lstsq gives the shortest best solution at any rank", function()
      for _, shape in ipairs(SHAPES) do
        local rank = math.max(1, math.min(shape[1], shape[2]) - 1)
        local left, right = random(dtype, shape[1], rank):linalg_qr(), random(dtype, shape[2], rank):linalg_qr()
        local a, b = 2 * left:matmul(adjoint(right)), random(dtype, shape[1], 2)
        for _, driver in ipairs({ "gelsy", "gelsd" }) do
          local x, _, found = a:linalg_lstsq(b, 1e-4, { driver = driver })
          expect_near(x, adjoint(a):matmul(b) / 4)
          expect.equal(found, rank, "int64")
        end
      end
    end)
  end)
end

describe("linear algebra", function()
  before_each(function() tn.manual_seed(1) end)

  it("broadcasts batches, and tells vectors from matrices", function()
    local a, b = regular("float64", 2, 1, 3, 3), random("float64", 5, 1, 4, 3, 2)
    expect.close(a:linalg_solve(b), a:linalg_inv():matmul(b), 1e-12)
    expect.close(a:linalg_lstsq(b), a:linalg_inv():matmul(b), 1e-12)
    expect.close(a:linalg_solve(b["0, 0, 0, :, 0"]), a:linalg_inv():matmul(b["0, 0, 0, :, 0"]), 1e-12)
    expect.shape(a:linalg_solve(a["..., 0"]), { 2, 1, 3 })
  end)

  it("gives the optional results of each lstsq driver", function()
    local a, b = tn.tensor({ { 3.0, 0 }, { 0, 2 }, { 0, 0 } }), tn.tensor({ 3.0, 4, 5 })
    for driver, wanted in pairs({
      gels = { { 1, 2 }, { 25 }, {}, {} },
      gelsy = { { 1, 2 }, {}, 2, {} },
      gelsd = { { 1, 2 }, { 25 }, 2, { 3, 2 } },
    }) do
      for i, result in ipairs({ a:linalg_lstsq(b, { driver = driver }) }) do
        expect.close(result, wanted[i])
      end
    end
  end)

  it("takes empty matrices and batches", function()
    expect.equal(tn.empty(3, 0):linalg_svd(), tn.eye(3))
    expect.equal(tn.empty(3, 0):linalg_qr("complete"), tn.eye(3))
    expect.equal(tn.empty(0, 3):linalg_lstsq(tn.empty(0, 2)), tn.zeros(3, 2))
    expect.equal(select(3, tn.eye(3):linalg_lstsq(tn.empty(3, 0), { driver = "gelsd" })), 3)
    expect.equal(tn.stack({ tn.empty(0, 0):linalg_slogdet() }), { 1, 0 })
    expect.shape(tn.empty(1 << 40, 0, 0):linalg_eigh(), { 1 << 40, 0 })
    expect.shape(tn.empty(0, 4, 4):linalg_inv(), { 0, 4, 4 })
  end)

  it("computes 16-bit floats in float32", function()
    local a = regular("float32", 4, 4):half()
    expect.equal(a:linalg_inv(), a:float():linalg_inv():half(), "float16")
    expect.equal(a:linalg_svdvals(), a:float():linalg_svdvals():half(), "float16")
  end)

  it("gives the same bits on any number of threads", function()
    local a = regular("float32", 60, 12, 12)
    threads.agreed(function() return a:linalg_inv(), a:linalg_qr(), a:linalg_svd() end)
  end)

  it("names the first bad matrix, and leaves the target alone", function()
    for _, order in ipairs({ 3, 12 }) do
      local a, target = tn.eye(order):expand(900, order, order):clone(), tn.zeros(900, order, order)
      a["700::100, 1, 1"] = 0
      expect.raises(function() a:linalg_inv({ out = target }) end, "batch element 700", "singular", "column 1")
      expect.raises(function() a:linalg_solve_triangular(a, { upper = true }) end, "batch element 700", "singular")
      expect.raises(function() a:linalg_cholesky({ out = target }) end, "batch element 700", "positive definite", "2")
      expect.equal(target, target:zeros_like())
      expect.equal(tn.stack({ a[700]:linalg_det(), a[700]:linalg_slogdet() }), { 0, 0, -math.huge })
    end
  end)

  it("passes on or refuses values that are not finite", function()
    for _, order in ipairs({ 3, 40 }) do
      local a = regular("float32", 2, order, order)
      a["1, 2, 1"] = 0 / 0
      expect.equal(a:linalg_det():isnan(), { false, true })
      assert.is_true(a:linalg_inv()[1]:isnan():any():item() and a:linalg_qr()[1]:isnan():any():item())
      expect.raises(function() a:linalg_cholesky() end, "batch element 1", "positive definite")
      for _, op in ipairs({ tn.linalg_eigh, tn.linalg_eigvalsh, tn.linalg_svd, tn.linalg_svdvals }) do
        expect.raises(function() op(a) end, "batch element 1", "NaN in row 2")
      end
      expect.raises(function() tn.full({ 2, 2 }, tn.cnumber(3e38, 3e38)):linalg_svdvals() end, "infinity")
      expect.raises(function() a[0]:linalg_lstsq(a[1]) end, "NaN in row 2 of its right-hand side")
    end
  end)

  it("refuses bad arguments", function()
    local a = tn.eye(3)
    expect.raises(function() tn.ones(2, 3):linalg_inv() end, "square", "[2, 3]")
    expect.raises(function() tn.ones(3):linalg_svd() end, "matrix", "[3]")
    expect.raises(function() a:long():linalg_det() end, "int64")
    expect.raises(function() a:linalg_solve(a:double()) end, "float32", "float64")
    expect.raises(function() a:half():linalg_lstsq(a) end, "float16", "float32")
    expect.raises(function() a:linalg_solve(tn.ones(2, 2)) end, "[2, 2]", "[3, 3]")
    expect.raises(function() a:linalg_qr("thin") end, "'reduced'", "'thin'")
    expect.raises(function() a:linalg_eigh("X") end, "UPLO")
    expect.raises(function() a:linalg_lstsq(a, { driver = "fast" }) end, "'gelsd'")
    expect.raises(function() tn.ones(1):expand(1 << 16, 1 << 16):linalg_inv() end, "too large")
  end)
end)

describe("derivatives match finite differences for", function()
  before_each(function() tn.manual_seed(1) end)

  --- Each function's result does not depend on the signs or phases that LAPACK chose.
  local function check_derivatives(f, rows, columns)
    for _, dtype in ipairs({ "float64", "complex128" }) do
      local a, change, step = random(dtype, 2, rows, columns), random(dtype, 2, rows, columns), 1e-6
      local slope = (f(a + step * change) - f(a - step * change)) / (2 * step)
      expect.close(select(2, tn.jvp(f, { a }, { change })), slope, 1e-6)
      local weights = slope:randn_like()
      local gradient = tn.grad(function(x) return (f(x) * weights):real():sum() end)(a)
      expect.close((gradient:conj_physical() * change):real():sum(), (slope * weights):real():sum(), 1e-6)
    end
  end

  it("cholesky", function()
    for _, upper in ipairs({ false, true }) do
      check_derivatives(function(a) return a:matmul(adjoint(a)):linalg_cholesky({ upper = upper }) end, 3, 6)
    end
  end)

  it("eigh", function()
    check_derivatives(function(a) return hermitian(a):linalg_eigvalsh("U") end, 3, 3)
    check_derivatives(function(a)
      local values, vectors = hermitian(a):linalg_eigh()
      return (vectors * values:sin():unsqueeze(-2)):matmul(adjoint(vectors))
    end, 3, 3)
  end)

  for _, shape in ipairs({ { 3, 3 }, { 5, 3 }, { 3, 5 } }) do
    it(("svd, qr and lstsq of %d by %d"):format(table.unpack(shape)), function()
      for _, full in ipairs({ false, true }) do
        check_derivatives(function(a)
          local u, values, vh = a:linalg_svd(full)
          return (u:slice(2, 0, 3) * values:sin():unsqueeze(-2)):matmul(vh:slice(1, 0, 3))
        end, table.unpack(shape))
      end
      check_derivatives(function(a)
        local q, r = a:linalg_qr()
        return tn.cat({ q:flatten(), r:flatten() })
      end, table.unpack(shape))
      check_derivatives(function(a) return (a:linalg_lstsq(a:sin())) end, table.unpack(shape))
    end)
  end

  it("det, also where it is 0, and its gradient", function()
    expect.close(tn.grad(tn.linalg_det)(tn.tensor({ { 1.0, 2 }, { 2, 4 } })), { 4, -2, -2, 1 })
    expect.close(tn.grad(tn.linalg_det)(tn.zeros(3, 3)), tn.zeros(3, 3))
    check_derivatives(tn.grad(function(a) return a:linalg_det():real():sum() end), 3, 3)
  end)

  it("det and slogdet under vmap and jit", function()
    check_derivatives(tn.vmap(tn.linalg_det), 3, 3)
    check_derivatives(tn.jit(function(a) return tn.stack({ a:linalg_slogdet() }) end), 3, 3)
  end)

  it("equal eigenvalues and singular values, where the vectors go unused", function()
    expect.close(tn.grad(function(a) return a:linalg_eigh():sum() end)(tn.eye(3)), tn.eye(3))
    expect.close(tn.grad(function(a) return select(2, a:linalg_svd()):sum() end)(tn.eye(3)), tn.eye(3))
  end)
end)
