-- Factors and functions of matrices, at sizes and values that the recorded answers do not reach.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

local function near(got, wanted, tolerance)
  expect.shape(got, wanted.shape)
  expect.close((got - wanted):abs():amax() / wanted:abs():amax(), 0, tolerance or 1e-10)
end

for _, dtype in ipairs({ "float64", "complex128" }) do
  describe("in " .. dtype, function()
    local function random(...) return tn.randn({ ... }, { dtype = dtype }) end
    before_each(function() tn.manual_seed(3) end)

    it("LU and LDL factors rebuild and solve large systems", function()
      for _, a in ipairs({ random(2, 70, 40), random(40, 70) }) do
        local p, l, u = a:linalg_lu()
        near(p:matmul(l):matmul(u), a)
      end
      local a, b = random(70, 70), random(2, 70, 3)
      local lu, pivots = a:linalg_lu_factor()
      near(a:adjoint():matmul(lu:linalg_lu_solve(pivots, b, { adjoint = true })), b)
      near(lu:linalg_lu_solve(pivots, b.mT, { left = false }):matmul(a), b.mT)
      for hermitian, symmetric in pairs({ [true] = a + a:adjoint(), [false] = a + a.mT }) do
        local ld, swaps = symmetric:linalg_ldl_factor({ hermitian = hermitian })
        near(symmetric:matmul(ld:linalg_ldl_solve(swaps, b, { hermitian = hermitian })), b)
      end
    end)

    it("reflections give the Q of linalg_qr", function()
      local a, b = random(70, 40), random(70, 5)
      local packed, scales = a:geqrf()
      near(packed:linalg_householder_product(scales), (a:linalg_qr()))
      near(packed:ormqr(scales, b, true, true), a:linalg_qr("complete"):adjoint():matmul(b))
    end)

    it("eigenvectors satisfy their equation, and have derivatives", function()
      local a = random(2, 80, 80)
      local values, vectors = a:linalg_eig()
      near(a:to(vectors.dtype):matmul(vectors), vectors * values:unsqueeze(-2))
      local function cube(x)
        local own, basis = x:linalg_eig()
        return (basis * own ^ 3):matmul(basis:linalg_inv())
      end
      local x, change = random(5, 5), random(5, 5)
      local _, wanted = tn.jvp(function(y) return y:matrix_power(3):to("complex128") end, { x }, { change })
      near(select(2, tn.jvp(cube, { x }, { change })), wanted)
      near(tn.grad(function(y) return y:linalg_eigvals():square():sum():real() end)(a), 2 * a:adjoint(), 1e-8)
    end)

    it("the exponential is right at any norm, for each matrix of a batch", function()
      local a = random(6, 6)
      local values, vectors = (a + a:adjoint()):linalg_eigh()
      local scales = doubles({ 0, 1e-9, 0.1, 1, 30 }):view(-1, 1, 1)
      local exponentials = tn.jit(tn.matrix_exp)((a + a:adjoint()) * scales)
      for i, exponential in exponentials:iter() do
        near(exponential, (vectors * (values * scales[i]):exp()):matmul(vectors:adjoint()), 1e-12)
      end
    end)

    it("the root and the pseudo-inverse have derivatives at repeated values", function()
      local identity, change = tn.eye(3, { dtype = dtype }), random(3, 3)
      change = change + change:adjoint()
      near(select(2, tn.jvp(tn.linalg_matrix_sqrth, { 4 * identity }, { change })), change / 4)
      near(select(2, tn.jvp(tn.linalg_pinv, { 2 * identity }, { change })), -change / 4)
    end)
  end)
end

describe("a bad matrix", function()
  local batch = doubles({ { { 1, 2 }, { 2, 4 } }, { { 2, 0 }, { 0, 4 } } })

  it("is told by `info`, and does not spoil the others", function()
    local inverses, info = batch:linalg_inv_ex()
    expect.equal(info, { 2, 0 }, "int32")
    expect.equal(inverses, { 0 / 0, 0 / 0, 0 / 0, 0 / 0, 0.5, 0, 0, 0.25 })
    expect.equal(select(2, batch:linalg_cholesky_ex()), { 2, 0 }, "int32")
    expect.equal(select(3, batch:linalg_ldl_factor_ex()), { 2, 0 }, "int32")
    expect.equal(batch:linalg_cond(1), { math.huge, 2 })
    expect.equal(batch:linalg_matrix_rank(), { 1, 2 })
    near(batch:linalg_pinv()[0], batch[0] / 25)
  end)

  it("is an error where that is asked for", function()
    expect.raises(function() batch:linalg_lu_factor() end, "batch element 0 is singular")
    expect.raises(function() batch:linalg_inv_ex({ check_errors = true }) end, "singular")
    expect.raises(function() batch:linalg_cholesky_ex({ check_errors = true }) end, "not positive definite")
    expect.raises(function() (batch / 0):linalg_eig() end, "infinity or NaN")
    assert.is_true((batch / 0):matrix_exp():isnan():any():item())
  end)

  it("cannot lead a solver astray by its pivots", function()
    local a = batch[1]
    for _, pivots in ipairs({ { 0, 1 }, { 1, 3 }, { 1, -1 }, { -1, -2 }, { -3, -3 } }) do
      expect.raises(function() a:linalg_ldl_solve(tn.tensor(pivots), a) end, "pivot")
      expect.raises(function() a:linalg_lu_solve(tn.tensor(pivots), a) end, "pivot")
    end
  end)
end)
