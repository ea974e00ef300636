-- QR as LAPACK packs it: R in the upper triangle, and below it the vectors of the reflections whose product is Q.
local bundled = require("tenon.registry.bundled")
local matrices = require("ops.lib.matrices")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local adjoint, checked, check = matrices.adjoint, matrices.checked, support.check

prims:op("reflectors(Tensor A) -> (Tensor, Tensor)", "reflectors", {
  batch = function(_, a) return prims.reflectors(a) end,
  examples = matrices.examples(4, 3),
  check_grad = false,
})

aten:op("geqrf(Tensor self) -> (Tensor a, Tensor tau)", function(a)
  local packed, scales = prims.reflectors(checked(a))
  return packed:to(a.dtype), scales:to(a.dtype)
end, {
  doc = "R, with the vectors of Q's reflections below it, and their scales. It has no derivative, unlike `linalg_qr`.",
  examples = matrices.examples(4, 3),
  check_grad = false,
  out = "a",
})

--- V and T, where the product of the reflections `I - scale v v^H` is `I - V T V^H`, and T is `U^-1 diag(scales)`.
--- Gives V, the unit upper triangle U, and the scales as a column.
local function block_form(packed, scales)
  local a = checked(packed)
  local batch = support.sub(a.shape, 1, a.ndim - 2)
  local fits = scales.ndim == a.ndim - 1 and support.same_sizes(support.sub(scales.shape, 1, #batch), batch)
  fits = fits and scales.dtype == packed.dtype and scales:size(-1) <= math.min(a:size(-2), a:size(-1))
  check(fits, "scales of %s %s do not fit reflections of %s %s", scales.dtype, scales.shape, packed.dtype, a.shape)
  local count, column = scales:size(-1), support.widen(scales):unsqueeze(-1)
  local vectors = a:slice(-1, 0, count):tril(-1) + aten.eye(a:size(-2), count, { dtype = a.dtype, device = a.device })
  return vectors, column * adjoint(vectors):matmul(vectors), column
end

local function reflection_examples(with_other)
  return function()
    local packed, scales = matrices.regular(samples.real(2, 4, 3)):geqrf()
    return { { packed, scales, with_other and samples.real(2, 4, 2) or nil } }
  end
end

local function householder_product(packed, scales)
  local vectors, triangle, column = block_form(packed, scales)
  local rows, columns = packed:size(-2), packed:size(-1)
  check(rows >= columns, "the matrix cannot be wider than it is tall, but its shape is %s", packed.shape)
  local shares = prims.solve_triangular(triangle, column * adjoint(vectors:slice(-2, 0, columns)), true, true)
  return (aten.eye(rows, columns, { dtype = vectors.dtype, device = vectors.device }) - vectors:matmul(shares)):to(
    packed.dtype
  )
end

aten:op("linalg_householder_product(Tensor input, Tensor tau) -> Tensor", householder_product, {
  doc = "The first columns of Q, from the results of `geqrf`.",
  examples = reflection_examples(),
  inplace = false,
})

aten:op(
  "ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) -> Tensor",
  function(packed, scales, other, is_left, is_adjoint)
    local vectors, triangle, column = block_form(packed, scales)
    local b = select(2, matrices.checked_system(packed, other))
    if not is_left then
      b, is_adjoint = adjoint(b), not is_adjoint
    end
    local fits = support.same_sizes(support.sub(b.shape, 1, b.ndim - 1), support.sub(packed.shape, 1, packed.ndim - 1))
    check(fits, "reflections of %s do not fit a matrix of %s", packed.shape, other.shape)
    local along = adjoint(vectors):matmul(b)
    local shares = is_adjoint and support.conj(column) * prims.solve_triangular(adjoint(triangle), along, false, true)
      or prims.solve_triangular(triangle, column * along, true, true)
    local result = b - vectors:matmul(shares)
    return (is_left and result or adjoint(result)):to(other.dtype)
  end,
  {
    doc = "`input3` times the square Q of `geqrf`'s results, or its adjoint if `transpose`, with Q on the `left` or right.",
    examples = reflection_examples(true),
    inplace = false,
  }
)
