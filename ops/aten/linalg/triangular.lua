-- LU and LDL factors, and solving with factors. Pivots are LAPACK's: row i was swapped with row `pivots[i]`, from 1.
local bundled = require("tenon.registry.bundled")
local matrices = require("ops.lib.matrices")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten, prims = bundled.aten, bundled.prims
local adjoint, checked, check, concat, sub =
  matrices.adjoint, matrices.checked, support.check, support.concat, support.sub

local apply_swaps = tn.kernel(function(pivots, orders)
  local rows = orders:size(1)
  for matrix in tn.parallel(#orders) do
    for i = 0, rows - 1 do
      orders:set(matrix, i, i)
    end
    for i = 0, pivots:size(1) - 1 do
      local other, held = pivots:get(matrix, i) - 1, orders:get(matrix, i)
      tn.check(other >= 0 and other < rows, "a pivot must be from 1 to %d, not %d", rows, other + 1)
      orders:set(matrix, i, orders:get(matrix, other))
      orders:set(matrix, other, held)
    end
  end
end)

local function check_pivots(pivots, factors)
  local shape = concat(sub(factors.shape, 1, factors.ndim - 2), math.min(factors:size(-2), factors:size(-1)))
  check(support.same_sizes(pivots.shape, shape), "the pivots must have the shape %s, not %s", shape, pivots.shape)
  check(support.kind(pivots) == "integer", "the pivots must be integers, not %s", pivots.dtype)
end

--- The pivots as LAPACK takes them.
local function as_column(pivots, factors)
  check_pivots(pivots, factors)
  return prims.within(pivots, -factors:size(-2), factors:size(-2), "a pivot"):int():unsqueeze(-1)
end

--- For each row of L U, which row of the matrix it is.
local function row_order(lu, pivots)
  check_pivots(pivots, lu)
  local order = pivots:new_empty(sub(lu.shape, 1, lu.ndim - 1), { dtype = "int64" })
  if order:numel() > 0 then apply_swaps(pivots:unsqueeze(0):flatten(0, -2), order:unsqueeze(0):flatten(0, -2)) end
  return order
end

--- The rows of `b` in that order. The batches broadcast.
local function reordered(b, order)
  local shape = support.broadcast_shapes(b.shape, concat(order.shape, 1))
  return b:expand(shape):gather(-2, order:unsqueeze(-1):expand(shape))
end

local function unpacked(lu)
  local count = math.min(lu:size(-2), lu:size(-1))
  local ones = aten.eye(lu:size(-2), count, { dtype = lu.dtype, device = lu.device })
  return lu:slice(-1, 0, count):tril(-1) + ones, lu:slice(-2, 0, count):triu()
end

local function solve_triangle(a, b, is_upper, is_unit)
  return (matrices.solve_broadcast(prims.solve_triangular, a, b, is_upper, is_unit or false))
end

prims:op("lu(Tensor A, bool refuses_singular) -> (Tensor, Tensor, Tensor)", "lu", {
  -- In the leading square, L^-1 dA U^-1 is the sum of L^-1 dL below the diagonal and dU U^-1 from there up.
  jvp = function(tangents, results)
    local lu, count = results[1], results[2]:size(-1)
    local lower, upper = unpacked(lu)
    local square, change = lu:slice(-2, 0, count):slice(-1, 0, count), reordered(tangents[1], row_order(lu, results[2]))
    local top = solve_triangle(square, change:slice(-2, 0, count), false, true)
    local left = solve_triangle(square.mT, change:slice(-1, 0, count).mT, false).mT
    local both = solve_triangle(square, left:slice(-2, 0, count), false, true)
    local of_lower, of_upper = (left - lower:matmul(both:triu())):tril(-1), (top - both:tril(-1):matmul(upper)):triu()
    return of_lower:constant_pad_nd({ 0, lu:size(-1) - count })
      + of_upper:constant_pad_nd({ 0, 0, 0, lu:size(-2) - count })
  end,
  batch = function(_, ...) return prims.lu(...) end,
  examples = matrices.examples(4, 3, false),
})

local function factor(a, pivots, refuses_singular)
  check(pivots, "LU without pivoting is unstable, and not offered; leave `pivot` out")
  local lu, swaps, info = prims.lu(checked(a), refuses_singular)
  return lu:to(a.dtype), swaps, info
end

aten:op(
  "linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor LU, Tensor pivots, Tensor info)",
  factor,
  {
    doc = "`linalg_lu_factor`, with `info` in place of an error: the first pivot that is 0, counted from 1, or else 0.",
    examples = matrices.examples(3, 3),
  }
)

aten:op("linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)", function(a, pivots)
  local lu, swaps = factor(a, pivots, true)
  return lu, swaps
end, {
  doc = "The triangles of `linalg_lu` in one matrix, and the row that each row was swapped with, counted from 1.",
  examples = matrices.examples(4, 3),
})

local function unpack(lu, pivots, with_factors, with_permutation)
  checked(lu)
  local permutation, lower, upper = lu:new_empty({ 0 }), lu:new_empty({ 0 }), lu:new_empty({ 0 })
  if with_factors then
    lower, upper = unpacked(lu)
  end
  if with_permutation then
    local rows = aten.arange(lu:size(-2), { device = lu.device }):unsqueeze(1)
    permutation = row_order(lu, pivots):unsqueeze(-2):eq(rows):to(lu.dtype)
  end
  return permutation, lower, upper
end

--- Gives `examples` of factors and pivots, followed by right-hand sides if there are `columns`.
local function factor_examples(name, columns)
  return function()
    local a = samples.real(2, 3, 3) ^ 3
    local factors, pivots = aten[name](a + a.mT)
    return { { factors, pivots, columns and samples.real(2, 3, columns) } }
  end
end

--- Likewise for a primitive that solves.
local function solver_examples(name, last)
  return function()
    local factors, pivots, b = table.unpack(factor_examples(name, 2)()[1])
    return { { factors, b, pivots:unsqueeze(-1), last } }
  end
end

aten:op(
  "lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True)"
    .. " -> (Tensor P, Tensor L, Tensor U)",
  unpack,
  {
    doc = "The results of `linalg_lu` from those of `linalg_lu_factor`.",
    examples = factor_examples("linalg_lu_factor"),
  }
)

aten:op("linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)", function(a, pivots)
  local lu, swaps = factor(a, pivots, false)
  return unpack(lu, swaps, true, true)
end, {
  doc = "A permutation, a lower triangle with ones on its diagonal, and an upper triangle, where A = P L U.",
  examples = matrices.examples(4, 3),
})

--- Solves with the matrix that the factors stand for, or with its adjoint. A singular one gives NaN.
local function solve_factored(lu, pivots, b, is_adjoint)
  check(b:size(-2) == lu:size(-2), "a right-hand side of %s does not fit a matrix of %s", b.shape, lu.shape)
  local order, diagonal = row_order(lu, pivots), lu:diagonal(0, -2, -1)
  lu = lu:diagonal_scatter(aten.where(diagonal:eq(0), 0 / 0, diagonal), 0, -2, -1)
  if not is_adjoint then return solve_triangle(lu, solve_triangle(lu, reordered(b, order), false, true), true) end
  return reordered(solve_triangle(adjoint(lu), solve_triangle(adjoint(lu), b, false), true, true), order:argsort())
end

prims:op("lu_solve(Tensor LU, Tensor B, Tensor pivots) -> Tensor", "lu_solve", {
  composite = function(lu, b, pivots) return solve_factored(lu, pivots:squeeze(-1), b, false) end,
  examples = solver_examples("linalg_lu_factor"),
  inplace = false,
})

local function lu_solve(factors, pivots, sides, is_left, is_adjoint)
  local lu, b = matrices.checked_system(factors, sides, true)
  if is_left and not is_adjoint and support.same_sizes(sub(b.shape, 1, b.ndim - 1), sub(lu.shape, 1, lu.ndim - 1)) then
    return prims.lu_solve(lu, b, as_column(pivots, lu)):to(sides.dtype)
  end
  if is_left then return solve_factored(lu, pivots, b, is_adjoint):to(sides.dtype) end
  return adjoint(solve_factored(lu, pivots, adjoint(b), not is_adjoint)):to(sides.dtype)
end

aten:op(
  "linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor",
  lu_solve,
  {
    doc = "`linalg_solve` from the results of `linalg_lu_factor`, with that matrix or with its `adjoint`.",
    examples = factor_examples("linalg_lu_factor", 2),
    inplace = false,
  }
)

aten:op(
  "linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor result, Tensor info)",
  function(a, b, is_left, refuses_singular)
    local is_vector = matrices.is_vector_for(a, b)
    check(is_left or not is_vector, "with left=false, B must hold matrices; add a dim with unsqueeze(-2)")
    local wide, sides = matrices.checked_system(a, is_vector and b:unsqueeze(-1) or b, true)
    local lu, pivots, info = prims.lu(wide, refuses_singular)
    local x = lu_solve(lu, pivots, sides, is_left, false):to(a.dtype)
    return is_vector and x:squeeze(-1) or x, info
  end,
  {
    doc = "`linalg_solve`, where a singular matrix gives NaN, and the `info` of `linalg_lu_factor_ex`.",
    examples = matrices.system_examples(3, 3),
  }
)

local function identity_like(a)
  checked(a, true)
  return aten.eye(a:size(-1), { dtype = a.dtype, device = a.device }):expand(a.shape)
end

aten:op(
  "linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
  function(a, refuses_singular) return a:linalg_solve_ex(identity_like(a), { check_errors = refuses_singular }) end,
  {
    doc = "`linalg_inv`, where a singular matrix gives NaN, and the `info` of `linalg_lu_factor_ex`.",
    examples = matrices.examples(3, 3),
    out = "inverse",
  }
)

local function cholesky_solve(sides, triangle, is_upper)
  local a, b = matrices.checked_system(triangle, sides, true)
  local lower = is_upper and adjoint(a) or a
  return solve_triangle(adjoint(lower), solve_triangle(lower, b, false), true):to(sides.dtype)
end

aten:op("cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor", cholesky_solve, {
  doc = "X, where A X = `self`, from the `linalg_cholesky` of A in `input2`.",
  examples = function() return { { samples.real(2, 3, 2), matrices.regular(samples.real(3, 3)):tril() } } end,
  inplace = false,
})

aten:op(
  "cholesky_inverse(Tensor self, bool upper=False) -> Tensor",
  function(triangle, is_upper) return cholesky_solve(identity_like(triangle), triangle, is_upper) end,
  {
    doc = "The inverse of a matrix, from its `linalg_cholesky`.",
    examples = function() return { { matrices.regular(samples.real(2, 3, 3)):triu(), true } } end,
    inplace = false,
  }
)

aten:op(
  "triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool unitriangular=False)"
    .. " -> (Tensor solution, Tensor cloned_coefficient)",
  function(b, a, is_upper, transposes, is_unit)
    checked(a, true)
    local x = (transposes and a.mT or a):linalg_solve_triangular(
      b,
      { upper = is_upper ~= transposes, unitriangular = is_unit }
    )
    return x, a:expand(concat(sub(x.shape, 1, x.ndim - 1), a:size(-1))):clone()
  end,
  {
    doc = "`linalg_solve_triangular` under its older name, with the right-hand side first, and a copy of A.",
    examples = function() return { { samples.real(2, 3, 2), matrices.regular(samples.real(3, 3)) } } end,
    out = "X",
  }
)

prims:op("ldl(Tensor A, bool hermitian, bool refuses_singular) -> (Tensor, Tensor, Tensor)", "ldl", {
  batch = function(_, ...) return prims.ldl(...) end,
  examples = matrices.examples(3, 3, true, false),
  check_grad = false,
})

local function factor_symmetric(a, ...)
  local factors, pivots, info = prims.ldl(checked(a, true), ...)
  return factors:tril():to(a.dtype), pivots, info
end

aten:op(
  "linalg_ldl_factor_ex(Tensor self, *, bool hermitian=False, bool check_errors=False)"
    .. " -> (Tensor LD, Tensor pivots, Tensor info)",
  factor_symmetric,
  {
    doc = "`linalg_ldl_factor`, with `info` in place of an error, as in `linalg_lu_factor_ex`.",
    examples = matrices.examples(3, 3),
    check_grad = false,
  }
)

aten:op(
  "linalg_ldl_factor(Tensor self, *, bool hermitian=False) -> (Tensor LD, Tensor pivots)",
  function(a, is_hermitian)
    local factors, pivots = factor_symmetric(a, is_hermitian, true)
    return factors, pivots
  end,
  {
    doc = "The L D L^T factors of a symmetric matrix, from its lower triangle, as LAPACK packs them. It has no derivative.",
    examples = matrices.examples(3, 3),
    check_grad = false,
  }
)

prims:op("ldl_solve(Tensor LD, Tensor B, Tensor pivots, bool hermitian) -> Tensor", "ldl_solve", {
  batch = function(batched, factors, b, pivots, is_hermitian)
    local size = support.batch_size(batched, factors, b, pivots)
    local function whole(x, i) return support.with_batch(x, batched[i], size) end
    return prims.ldl_solve(whole(factors, 1), whole(b, 2), whole(pivots, 3), is_hermitian)
  end,
  examples = solver_examples("linalg_ldl_factor", false),
  check_grad = false,
  inplace = false,
})

aten:op(
  "linalg_ldl_solve(Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False) -> Tensor",
  function(given, pivots, sides, is_hermitian)
    local factors, b = matrices.checked_system(given, sides, true)
    pivots = as_column(pivots, factors)
    local batch = support.broadcast_shapes(sub(factors.shape, 1, factors.ndim - 2), sub(b.shape, 1, b.ndim - 2))
    local function whole(x) return x:expand(concat(batch, -1, -1)) end
    return prims.ldl_solve(whole(factors), whole(b), whole(pivots), is_hermitian):to(sides.dtype)
  end,
  {
    doc = "`linalg_solve` from the results of `linalg_ldl_factor`. It has no derivative.",
    examples = factor_examples("linalg_ldl_factor", 2),
    check_grad = false,
    inplace = false,
  }
)
