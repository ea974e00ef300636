-- Linear algebra, distances and Fourier transforms on a device.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local tn = require("tenon")

local agrees, aten = device.agrees, tn.ops.aten

local function doubles(...) return tn.randn({ ... }, { dtype = "float64" }) end

local function assert_orthonormal(columns)
  expect.close(columns.mT:matmul(columns), tn.eye(columns:size(-1)):double():expand({ #columns, -1, -1 }), 1e-13)
end

describe("linear algebra on a device", function()
  before_each(function() tn.manual_seed(0) end)

  it("eliminates", function()
    local a, b = doubles(3, 17, 17), doubles(3, 17, 2)
    agrees(1e-9, function(x, y) return aten.linalg_solve(x, y), aten.linalg_inv(x), aten.linalg_det(x) end, a, b)
    agrees(1e-9, aten.linalg_cholesky, a:matmul(a.mT) + tn.eye(17))
    for _, upper in ipairs({ false, true }) do
      agrees(1e-9, aten.linalg_solve_triangular, a / 4, b, { upper = upper, unitriangular = true })
    end
    agrees(1e-9, tn.grad(aten.linalg_det), tn.tensor({ { 1, 2 }, { 2, 4 } }, { dtype = "float64" }))
  end)

  it("names the matrix that has a flaw", function()
    local a = device.move(tn.stack({ tn.eye(2), tn.ones(2, 2) }):double())
    expect.raises(function() return aten.linalg_inv(a) end, "batch element 1 is singular", "column 1")
    expect.raises(function() return aten.linalg_cholesky(a[1]) end, "the matrix is not positive definite", "order 2")
    expect.raises(function() return aten.linalg_svdvals(a / 0) end, "batch element 0 has infinity or NaN in row 0")
  end)

  it("factors tall, wide and rank-deficient matrices", function()
    for _, a in ipairs({ doubles(2, 9, 5), doubles(2, 4, 7), doubles(2, 6, 2):matmul(doubles(2, 2, 6)) }) do
      local u, values, vh = aten.linalg_svd(device.move(a))
      u, values, vh = u:to("cpu"), values:to("cpu"), vh:to("cpu")
      expect.close(values, aten.linalg_svdvals(a), 1e-13)
      assert_orthonormal(u)
      assert_orthonormal(vh)
      local count = values:size(1)
      expect.close((u:slice(2, 0, count) * values:unsqueeze(1)):matmul(vh:slice(1, 0, count)), a, 1e-12)
    end
    agrees(1e-12, function(a) return aten.linalg_qr(a, "complete") end, doubles(2, 9, 5))
    agrees(1e-10, function(a, b) return (aten.linalg_lstsq(a, b)) end, doubles(2, 9, 5), doubles(2, 9, 3))
  end)

  it("finds eigenvectors, also where two eigenvalues differ only in sign", function()
    local a = doubles(2, 7, 7)
    a = a + a.mT
    a[1] = tn.eye(7):flip({ 0 })
    local values, vectors = aten.linalg_eigh(device.move(a))
    values, vectors = values:to("cpu"), vectors:to("cpu")
    expect.close(values, aten.linalg_eigvalsh(a), 1e-13)
    assert_orthonormal(vectors)
    expect.close(a:matmul(vectors), vectors * values:unsqueeze(1), 1e-12)
  end)

  it("measures distances, however far", function()
    for _, p in ipairs({ 0, 1, 2, 3.5, math.huge }) do
      local unit = p == 0 and 1 or 1e200
      local function measure(x, y)
        return aten._cdist_forward(x * unit, y * unit, p, nil) / unit, aten._pdist_forward(y, p)
      end
      agrees(1e-13, measure, doubles(2, 5, 7), doubles(6, 7))
    end
  end)

  it("takes Fourier transforms of lengths with several factors", function()
    for _, length in ipairs({ 2, 64, 420 }) do
      agrees(1e-11, function(x)
        local spectrum = aten.fft_rfft(x)
        return spectrum:view_as_real(), aten.fft_irfft(spectrum), aten.fft_ifft(spectrum, nil, 0):view_as_real()
      end, doubles(6, length))
    end
  end)
end)
