-- Linear systems, least squares, inverses and determinants.
local bundled = require("tenon.registry.bundled")
local matrices = require("ops.lib.matrices")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local adjoint, checked, check = matrices.adjoint, matrices.checked, support.check

prims:op("solve(Tensor A, Tensor B) -> Tensor", "solve", {
  vjp = function(cotangent, x, a)
    local for_b = prims.solve(adjoint(a), cotangent)
    return function() return -for_b:matmul(adjoint(x)) end, for_b
  end,
  batch = matrices.solver_batch_rule(function(...) return prims.solve(...) end),
  examples = matrices.system_examples(3, 3),
  inplace = false,
})

prims:op("solve_triangular(Tensor A, Tensor B, bool upper, bool unit) -> Tensor", "solve_triangular", {
  vjp = function(cotangent, x, a, _, upper, unit)
    local for_b = prims.solve_triangular(adjoint(a), cotangent, not upper, unit)
    local function for_a()
      local whole, gap = for_b:matmul(adjoint(x)):neg(), unit and 1 or 0
      return upper and whole:triu(gap) or whole:tril(-gap)
    end
    return for_a, for_b
  end,
  batch = matrices.solver_batch_rule(function(...) return prims.solve_triangular(...) end),
  examples = matrices.system_examples(3, 3, false, true),
  inplace = false,
})

--- Solves A X = B, or else X A = B as its transpose.
local function solve_from(left, solver, a, b, ...)
  local dtype = a.dtype
  a, b = matrices.checked_system(a, b, true)
  if left then return matrices.solve_broadcast(solver, a, b, ...):to(dtype) end
  check(
    b:size(-1) == a:size(-1),
    "with left=false, a right-hand side of %s does not fit a matrix of %s",
    b.shape,
    a.shape
  )
  return matrices.solve_broadcast(solver, a:transpose(-2, -1), b:transpose(-2, -1), ...):transpose(-2, -1):to(dtype)
end

aten:op("linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor", function(a, b, left)
  if not matrices.is_vector_for(a, b) then return solve_from(left, prims.solve, a, b) end
  check(left, "with left=false, B must hold matrices; add a dim with unsqueeze(-2)")
  return solve_from(true, prims.solve, a, b:unsqueeze(-1)):squeeze(-1)
end, {
  doc = "X, where A X = B, or X A = B unless `left`. B holds matrices, or a vector for each of A.",
  examples = matrices.system_examples(3, 3),
  inplace = false,
})

aten:op(
  "linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False) -> Tensor",
  function(a, b, upper, left, unit) return solve_from(left, prims.solve_triangular, a, b, upper == left, unit) end,
  {
    doc = "`linalg_solve` with one triangle of `self`, whose diagonal counts as ones if `unitriangular`.",
    examples = matrices.system_examples(3, 3, { upper = true }),
    inplace = false,
  }
)

prims:op("inverse(Tensor A) -> Tensor", "inverse", {
  vjp = function(cotangent, inverse) return -adjoint(inverse):matmul(cotangent):matmul(adjoint(inverse)) end,
  jvp = function(tangents, inverse) return -inverse:matmul(tangents[1]):matmul(inverse) end,
  batch = function(_, a) return prims.inverse(a) end,
  examples = matrices.examples(3, 3),
  inplace = false,
})

aten:op("linalg_inv(Tensor A) -> Tensor", function(a) return prims.inverse(checked(a, true)):to(a.dtype) end, {
  doc = "The inverse of each matrix.",
  examples = matrices.examples(3, 3),
  inplace = false,
})

local function per_matrix(x) return x:unsqueeze(-1):unsqueeze(-1) end

local function trace_of_product(a, b) return (a * b:transpose(-2, -1)):sum({ -2, -1 }) end

-- Numbers whose product is the determinant. The ops that use them bring their own derivatives.
prims:op("pivots(Tensor A) -> Tensor", "pivots", {
  batch = function(_, a) return prims.pivots(a) end,
  examples = matrices.examples(3, 3),
  inplace = false,
  check_grad = false,
})

local function trace(a) return per_matrix(a:diagonal(0, -2, -1):sum(-1)) end

--- In row i and column j, the product of all the values but those two, and 0 on the diagonal. Nothing is divided.
local function products_of_others(values)
  local is_itself = aten.eye(values:size(-1), { dtype = "bool", device = values.device })
  local factors = aten.where(is_itself, 1, values:unsqueeze(-2))
  local function before(x) return x:constant_pad_nd({ 1, -1 }, 1):cumprod(-1) end
  return aten.where(is_itself, 0, before(factors) * before(factors:flip({ -1 })):flip({ -1 }))
end

-- The change of the adjugate for a change of A. Between the singular vectors it has a form that holds at any rank.
prims:op("adjugate_change(Tensor A, Tensor change) -> Tensor", function(a, change)
  if a:numel() == 0 then return change end
  local values, u, vh = prims.singular_vectors(a, false)
  local turned, products = adjoint(u):matmul(change):matmul(adjoint(vh)), products_of_others(values)
  local middle = (products * turned:diagonal(0, -2, -1):unsqueeze(-2)):sum(-1):diag_embed() - products * turned
  return per_matrix(prims.pivots(u:matmul(vh)):prod(-1)) * adjoint(vh):matmul(middle):matmul(adjoint(u))
end, {
  -- The determinant's derivatives are symmetric in their directions. The third needs an inverse, so it is an error at
  -- a singular matrix.
  vjp = function(cotangent, _, a, change)
    local other = adjoint(cotangent)
    local along_other = prims.adjugate_change(a, other)
    local function for_a()
      local ratio = prims.solve(a, change)
      local fall, adjugate = prims.solve(a, other):matmul(ratio), prims.adjugate(a)
      return adjoint(
        fall:matmul(adjugate) - trace(fall) * adjugate + trace(ratio) * along_other - ratio:matmul(along_other)
      )
    end
    return for_a, adjoint(along_other)
  end,
  examples = function()
    return support.map(matrices.examples(3, 3)(), function(call) return { call[1], call[1]:cos() } end)
  end,
  inplace = false,
})

prims:op("adjugate(Tensor A) -> Tensor", "adjugate", {
  vjp = function(cotangent, _, a) return adjoint(prims.adjugate_change(a, adjoint(cotangent))) end,
  jvp = function(tangents, _, a) return prims.adjugate_change(a, tangents[1]) end,
  batch = function(_, a) return prims.adjugate(a) end,
  examples = matrices.examples(3, 3),
  inplace = false,
})

aten:op("linalg_det(Tensor A) -> Tensor", function(a) return prims.pivots(checked(a, true)):prod(-1):to(a.dtype) end, {
  vjp = function(cotangent, _, a) return per_matrix(cotangent) * adjoint(prims.adjugate(support.widen(a))) end,
  jvp = function(tangents, _, a) return trace_of_product(prims.adjugate(support.widen(a)), tangents[1]) end,
  doc = "The determinant of each matrix.",
  examples = matrices.examples(3, 3),
  inplace = false,
})

aten:op("linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", function(a)
  local pivots = prims.pivots(checked(a, true))
  local sizes = pivots:abs()
  local signs = a:is_complex() and pivots / aten.where(sizes:eq(0), 1, sizes) or pivots:sign()
  return signs:prod(-1):to(a.dtype), matrices.rounded_like(sizes:log():sum(-1), a)
end, {
  vjp = function(cotangents, results, a)
    local weight = cotangents[2]
    if a:is_complex() then weight = aten.complex(weight, (cotangents[1] * support.conj(results[1])):imag()) end
    return per_matrix(weight) * adjoint(a:linalg_inv())
  end,
  doc = "The sign of each determinant and the logarithm of its size, which do not overflow.",
  examples = matrices.examples(3, 3),
})

prims:op("least_squares(Tensor A, Tensor B, float cutoff, bool by_svd) -> (Tensor, Tensor)", "least_squares", {
  -- The derivative of the pseudo-inverse at a constant rank, with each product by it done as another solution.
  vjp = function(cotangents, results, a, b, cutoff, by_svd)
    local function solve(matrix, sides) return (prims.least_squares(matrix, sides, cutoff, by_svd)) end
    local cotangent, x = cotangents[1], results[1]
    local for_b = solve(adjoint(a), cotangent)
    local function for_a()
      local by_residual = (b - a:matmul(x)):matmul(adjoint(solve(a, for_b)))
      local by_null_space = solve(adjoint(a), x):matmul(adjoint(cotangent - adjoint(a):matmul(for_b)))
      return by_residual + by_null_space - for_b:matmul(adjoint(x))
    end
    return for_a, for_b
  end,
  batch = matrices.solver_batch_rule(function(...) return prims.least_squares(...) end),
  examples = matrices.system_examples(4, 2, 1e-12, true),
})

-- Which of the optional results each of PyTorch's drivers gives.
local DRIVERS = {
  gels = { residuals = true },
  gelsy = { rank = true },
  gelsd = { residuals = true, rank = true, by_svd = true },
  gelss = { residuals = true, rank = true, by_svd = true },
}

aten:op(
  "linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None)"
    .. " -> (Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)",
  function(given, sides, rcond, driver_name)
    local driver = DRIVERS[driver_name or "gelsy"]
    check(driver, "driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not '%s'", driver_name)
    local is_vector = matrices.is_vector_for(given, sides)
    local a, b = matrices.checked_system(given, is_vector and sides:unsqueeze(-1) or sides)
    local rows, columns = a:size(-2), a:size(-1)
    local epsilon = (a.dtype == "float32" or a.dtype == "complex64") and 2 ^ -23 or 2 ^ -52
    local cutoff = rcond == nil and epsilon * math.max(rows, columns) or rcond < 0 and epsilon or rcond
    check(cutoff == cutoff, "rcond cannot be NaN")

    local x, rank = matrices.solve_broadcast(prims.least_squares, a, b, cutoff, driver.by_svd or false)
    local batch, absent = support.sub(x.shape, 1, x.ndim - 2), a:real():new_empty({ 0 })
    local residuals, values = absent, absent:clone()
    if driver.residuals and rows > columns then residuals = (a:matmul(x) - b):abs():square():sum(-2) end
    if driver.by_svd then values = a:linalg_svdvals():expand(support.concat(batch, -1)):contiguous() end
    return (is_vector and x:squeeze(-1) or x):to(given.dtype),
      matrices.rounded_like(residuals, given),
      driver.rank and rank:expand(batch):contiguous() or rank:new_empty({ 0 }),
      matrices.rounded_like(values, given)
  end,
  {
    doc = "The shortest X that minimises |self X - b|. The other results are empty unless `driver` gives them.",
    examples = matrices.system_examples(4, 2, { driver = "gelsd" }),
  }
)

for name, original in pairs({ det = "linalg_det", inverse = "linalg_inv" }) do
  aten:op(name .. "(Tensor self) -> Tensor", function(a) return aten[original](a) end, {
    doc = ("The same as `%s`."):format(original),
    examples = matrices.examples(3, 3),
    inplace = false,
  })
end

aten:op("logdet(Tensor self) -> Tensor", function(a)
  local sign, size = a:linalg_slogdet()
  return a:is_complex() and size + sign:log() or aten.where(sign:lt(0), 0 / 0, size)
end, {
  doc = "The logarithm of each determinant, which is NaN for a negative one.",
  examples = matrices.examples(3, 3),
  inplace = false,
})
