-- Cholesky, QR, eigenvalue and singular value decompositions.
--
-- As in PyTorch, an op that reads one triangle of a Hermitian matrix has the derivative for Hermitian changes, and
-- derivatives leave out the arbitrary phases of complex vectors. Plain finite differences do neither, hence
-- `check_grad = false`; spec/ops/linalg_spec.lua checks these rules.
local bundled = require("tenon.registry.bundled")
local matrices = require("ops.lib.matrices")
local spectra = require("ops.lib.spectra")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local adjoint, checked, rounded_like, check = matrices.adjoint, matrices.checked, matrices.rounded_like, support.check

--- Defines a primitive whose only tensor is a batch of matrices.
local function factorization(schema, options)
  local name = schema:match("^[%w_]+")
  function options.batch(_, ...) return prims[name](...) end
  options.inplace = false
  prims:op(schema, name, options)
end

local positive_definite_examples = matrices.positive_definite_examples

--- The Hermitian matrix that has the lower triangle of `a`.
local function hermitian_from_lower(a)
  local below = a:tril(-1)
  return below + adjoint(below) + a:diagonal(0, -2, -1):real():diag_embed()
end

--- `b` times the inverse of the adjoint of an upper triangular matrix.
local function divide_by_adjoint(b, upper) return adjoint(prims.solve_triangular(upper, adjoint(b), true, false)) end

local function cholesky_vjp(cotangent, lower)
  local upper = adjoint(lower)
  local middle = hermitian_from_lower(upper:matmul(cotangent)) / 2
  return divide_by_adjoint(prims.solve_triangular(upper, middle, true, false), upper)
end

factorization("cholesky_with_info(Tensor A) -> (Tensor, Tensor)", {
  vjp = function(cotangents, results) return cholesky_vjp(cotangents[1], results[1]) end,
  examples = positive_definite_examples,
  check_grad = false,
})

factorization("cholesky(Tensor A) -> Tensor", {
  vjp = cholesky_vjp,
  examples = positive_definite_examples,
  check_grad = false,
})

aten:op("linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor", function(a, upper)
  local wide = checked(a, true)
  return (upper and prims.cholesky(wide:transpose(-2, -1)):transpose(-2, -1) or prims.cholesky(wide)):to(a.dtype)
end, {
  doc = "The lower triangular L for which L L^H is a positive definite matrix, or L^H if `upper`.",
  examples = positive_definite_examples,
  inplace = false,
  check_grad = false,
})

aten:op(
  "linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, Tensor info)",
  function(a, upper, checks)
    local wide = checked(a, true)
    if checks then
      return a:linalg_cholesky({ upper = upper }), a:new_zeros(support.sub(a.shape, 1, a.ndim - 2), { dtype = "int32" })
    end
    local lower, info = prims.cholesky_with_info(upper and wide.mT or wide)
    return (upper and lower.mT or lower):to(a.dtype), info
  end,
  {
    doc = "`linalg_cholesky`, with `info` in place of an error: the order of the first minor that is not positive, or 0.",
    examples = positive_definite_examples,
    out = "L",
    check_grad = false,
  }
)

local function tall_qr_vjp(for_q, for_r, q, r)
  local middle = hermitian_from_lower(r:matmul(adjoint(for_r)) - adjoint(for_q):matmul(q))
  return divide_by_adjoint(for_q + q:matmul(middle), r)
end

factorization("qr(Tensor A, int columns) -> (Tensor, Tensor)", {
  vjp = function(cotangents, results, a, q_columns)
    local for_q, for_r, q, r = cotangents[1], cotangents[2], results[1], results[2]
    local rows, columns = a:size(-2), a:size(-1)
    check(q_columns == math.min(rows, columns), "QR has a derivative only in the mode 'reduced'")
    if rows >= columns then return tall_qr_vjp(for_q, for_r, q, r) end
    -- The first columns of a wide matrix decide Q.
    local for_rest = for_r:slice(-1, rows)
    for_q = for_q + a:slice(-1, rows):matmul(adjoint(for_rest))
    return aten.cat({ tall_qr_vjp(for_q, for_r:slice(-1, 0, rows), q, r:slice(-1, 0, rows)), q:matmul(for_rest) }, -1)
  end,
  examples = matrices.examples(4, 3, 3),
})

aten:op('linalg_qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)', function(a, mode)
  local wide = checked(a)
  local columns = ({ reduced = math.min(a:size(-2), a:size(-1)), complete = a:size(-2), r = 0 })[mode]
  check(columns, "mode must be 'reduced', 'complete' or 'r', not '%s'", mode)
  local q, r = prims.qr(wide, columns)
  return mode == "r" and a:new_empty({ 0 }) or q:to(a.dtype), r:to(a.dtype)
end, {
  doc = 'Orthonormal Q and upper triangular R, where A = Q R. The mode "complete" makes Q square, and "r" empty.',
  examples = matrices.examples(4, 3),
})

factorization("eigenvectors(Tensor A) -> (Tensor, Tensor)", {
  vjp = spectra.eigh_vjp,
  jvp = spectra.eigh_jvp,
  examples = matrices.examples(3, 3),
  check_grad = false,
})

factorization("eigenvalues(Tensor A) -> Tensor", {
  vjp = function(cotangent, _, a)
    local _, vectors = prims.eigenvectors(a)
    return (vectors * cotangent:unsqueeze(-2)):matmul(adjoint(vectors))
  end,
  examples = matrices.examples(3, 3),
  check_grad = false,
})

local function with_triangle_below(a, triangle)
  check(triangle:find("^[LUlu]$"), "UPLO must be 'L' or 'U', not '%s'", triangle)
  a = checked(a, true)
  return triangle:upper() == "L" and a or adjoint(a)
end

aten:op('linalg_eigh(Tensor self, str UPLO="L") -> (Tensor eigenvalues, Tensor eigenvectors)', function(a, triangle)
  local values, vectors = prims.eigenvectors(with_triangle_below(a, triangle))
  return rounded_like(values, a), vectors:to(a.dtype)
end, {
  doc = "The rising eigenvalues of a Hermitian matrix, read from one triangle, and its eigenvectors as columns.",
  examples = matrices.examples(3, 3),
  out = "eigvals",
  check_grad = false,
})

aten:op(
  'linalg_eigvalsh(Tensor self, str UPLO="L") -> Tensor',
  function(a, triangle) return rounded_like(prims.eigenvalues(with_triangle_below(a, triangle)), a) end,
  {
    doc = "The eigenvalues of `linalg_eigh`.",
    examples = matrices.examples(3, 3, "U"),
    inplace = false,
    check_grad = false,
  }
)

factorization("general_eigen(Tensor A, bool with_vectors) -> (Tensor, Tensor)", {
  examples = matrices.examples(3, 3, true),
  check_grad = false,
})

local function unpacked_eigenvalues(packed)
  return packed:is_complex() and packed:squeeze(-1) or aten.complex(packed:select(-1, 0), packed:select(-1, 1))
end

--- A change of `a` in the basis of its eigenvectors.
local function in_eigenbasis(change, vectors) return prims.solve(vectors, change:to(vectors.dtype):matmul(vectors)) end

prims:op("eig(Tensor A) -> (Tensor, Tensor)", function(a)
  local packed, vectors = prims.general_eigen(a, true)
  local values = unpacked_eigenvalues(packed)
  if a:is_complex() then return values, vectors end
  -- Of a conjugate pair, the first column holds the real parts, and the second the imaginary ones.
  local side = values:imag():unsqueeze(-2)
  local imaginary = aten.where(side:gt(0), vectors:roll(-1, -1), aten.where(side:lt(0), -vectors, 0))
  return values, aten.complex(aten.where(side:lt(0), vectors:roll(1, -1), vectors), imaginary)
end, {
  jvp = function(tangents, results)
    local values, vectors = results[1], results[2]
    local turned = in_eigenbasis(tangents[1], vectors)
    local is_own = aten.eye(values:size(-1), { dtype = "bool", device = values.device })
    local gaps = aten.where(is_own, 1, values:unsqueeze(-2) - values:unsqueeze(-1))
    local moves = vectors:matmul(aten.where(is_own, 0, turned / gaps))
    -- Each vector keeps its length.
    return turned:diagonal(0, -2, -1), moves - vectors * (support.conj(vectors) * moves):real():sum(-2, true)
  end,
  examples = matrices.examples(3, 3),
  check_grad = false,
})

aten:op(
  "linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)",
  function(a) return prims.eig(checked(a, true)) end,
  {
    doc = "The complex eigenvalues of any square matrix, in no order, and its eigenvectors of length 1 as columns.",
    examples = matrices.examples(3, 3),
    check_grad = false,
  }
)

aten:op(
  "linalg_eigvals(Tensor self) -> Tensor",
  function(a) return unpacked_eigenvalues((prims.general_eigen(checked(a, true), false))) end,
  {
    jvp = function(tangents, values, a)
      -- Without the vectors, LAPACK may find the values in another order.
      local own, vectors = prims.eig(support.widen(a))
      if values:numel() == 0 then return nil end
      local gaps = (values:unsqueeze(-1) - own:unsqueeze(-2)):detach():abs()
      local is_in_place = gaps:diagonal(0, -2, -1):le(gaps:amin(-1) + spectra.cutoff(a, own:detach():abs()))
      local changes = in_eigenbasis(tangents[1], vectors):diagonal(0, -2, -1)
      return aten.where(is_in_place, changes, changes:gather(-1, gaps:argmin(-1)))
    end,
    doc = "The eigenvalues of `linalg_eig`.",
    examples = matrices.examples(3, 3),
    inplace = false,
  }
)

factorization("singular_vectors(Tensor A, bool full) -> (Tensor, Tensor, Tensor)", {
  vjp = spectra.svd_vjp,
  jvp = spectra.svd_jvp,
  examples = matrices.examples(4, 3, false),
  check_grad = false,
})

factorization("singular_values(Tensor A) -> Tensor", {
  vjp = function(cotangent, _, a)
    local _, u, vh = prims.singular_vectors(a, false)
    return (u * cotangent:unsqueeze(-2)):matmul(vh)
  end,
  examples = matrices.examples(4, 3),
})

local function check_no_driver(driver) check(driver == nil, "driver chooses among CUDA routines; leave it out") end

aten:op(
  "linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)",
  function(a, full, driver)
    check_no_driver(driver)
    local values, u, vh = prims.singular_vectors(checked(a), full)
    return u:to(a.dtype), rounded_like(values, a), vh:to(a.dtype)
  end,
  {
    doc = "U, the falling singular values S, and V^H, where A = U diag(S) V^H. U and V are square if `full_matrices`.",
    examples = matrices.examples(4, 3),
    out = "U",
    check_grad = false,
  }
)

aten:op("linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor", function(a, driver)
  check_no_driver(driver)
  return rounded_like(prims.singular_values(checked(a)), a)
end, { doc = "The singular values of `linalg_svd`.", examples = matrices.examples(4, 3), inplace = false })
