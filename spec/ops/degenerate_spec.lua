-- Derivatives of factorisations at repeated values and singular matrices: right, or NaN, but never another number.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

local function weighted(x) return (x * (tn.arange(x:numel()):double() ^ 2):sin():view(x.shape)):sum() end

local function gradient(f, a)
  return tn.grad(function(x) return weighted(f(x)) end)(a)
end

local function finite_differences(f, a)
  local slopes, steps = {}, tn.eye(a:numel(), { dtype = "float64" }) * 1e-6
  for i, step in steps:iter() do
    slopes[i + 1] = (weighted(f(a + step:view(a.shape))) - weighted(f(a - step:view(a.shape)))) / 2e-6
  end
  return tn.stack(slopes):view(a.shape)
end

local function expect_right(f, a) expect.close(gradient(f, a), finite_differences(f, a), 1e-6) end

local function expect_nan(x) assert.is_true(x:isnan():any():item()) end

--- A symmetric matrix with these eigenvalues, to which rounding adds a little.
local function with_values(values)
  local q = (tn.arange(#values * #values):double() ^ 2):cos():view(#values, #values):linalg_qr()
  return (q * doubles(values)):matmul(q.T)
end

local function eigh(a) return tn.linalg_eigh((a + a.T) / 2) end

describe("at a repeated eigenvalue", function()
  local function rebuilt(a)
    local values, vectors = eigh(a)
    return (vectors * values):matmul(vectors.T)
  end

  it("a function of both values and vectors has NaN for its derivatives", function()
    for _, a in ipairs({ with_values({ 2, 2, 5 }), with_values({ 0, 0, 5 }), doubles({ { 2, 0 }, { 0, 2 } }) }) do
      expect_nan(gradient(rebuilt, a))
      expect_nan(tn.jit(tn.grad(function(x) return weighted(rebuilt(x)) end))(a))
      expect_nan(select(2, tn.jvp(rebuilt, { a }, { a:cos() })))
    end
  end)

  it("a function of the values has a gradient", function()
    expect_right(function(a) return eigh(a):exp():sum() end, with_values({ 2, 2, 5 }))
  end)

  it("the projector on its vectors has a gradient", function()
    expect_right(function(a)
      local vectors = select(2, eigh(a)):narrow(1, 0, 2)
      return vectors:matmul(vectors.T)
    end, with_values({ 2, 2, 5 }))
  end)

  it("the other values and vectors have derivatives in both modes", function()
    local function leading(a)
      local values, vectors = eigh(a)
      return vectors:select(1, 2):square() * values[2]
    end
    local a = with_values({ 0, 0, 5 })
    expect_right(leading, a)
    expect.close(weighted(select(2, tn.jvp(leading, { a }, { a:cos() }))), (gradient(leading, a) * a:cos()):sum())
  end)
end)

describe("the singular value decomposition", function()
  local function polar_factor(a)
    local u, _, vh = a:linalg_svd(false)
    return u:matmul(vh)
  end
  local function rebuilt(a)
    local u, values, vh = a:linalg_svd(false)
    return (u * values):matmul(vh)
  end

  it("gives the polar factor a gradient at a repeated value, at any scale", function()
    local a = with_values({ 2, 2, 5, 5 })
    expect_right(polar_factor, a)
    expect_right(polar_factor, with_values({ 1, 1, 1 }):narrow(0, 0, 2))
    for _, scale in ipairs({ 1e-200, 1e200 }) do
      expect.close(gradient(polar_factor, a * scale) * scale, gradient(polar_factor, a))
    end
  end)

  it("gives NaN where the cotangents do not tell the gradient", function()
    expect_nan(gradient(rebuilt, with_values({ 2, 2, 5 })))
    expect_nan(gradient(rebuilt, doubles({ { 1, 0 }, { 0, 0 }, { 0, 0 } })))
    expect_nan(tn.grad(function(a) return rebuilt(a)[0][1] end)(tn.eye(2)))
  end)

  it("follows the vectors that full_matrices adds", function()
    local function null_projector(a)
      local rest = a:linalg_svd():narrow(1, 2, 2)
      return rest:matmul(rest.T)
    end
    local a = with_values({ 1, 2, 3, 4 }):narrow(1, 0, 2):clone()
    expect_right(null_projector, a)
    local _, tangent = tn.jvp(null_projector, { a }, { a:cos() })
    expect.close(weighted(tangent), (gradient(null_projector, a) * a:cos()):sum())
  end)
end)

describe("the determinant", function()
  local slope = tn.grad(tn.linalg_det)

  it("has a second derivative at every rank", function()
    for _, values in ipairs({ { 1, 2, 3 }, { 0, 2, 3 }, { 0, 0, 3 }, { 0, 0, 0 } }) do
      expect_right(slope, with_values(values):flip({ 0 }))
    end
  end)

  it("has a third at the identity", function()
    expect_right(function(a) return gradient(slope, a) end, with_values({ 1, 1, 1 }))
  end)
end)
