-- Functions of matrices: powers, exponentials, roots and pseudo-inverses.
local bundled = require("tenon.registry.bundled")
local matrices = require("ops.lib.matrices")
local samples = require("ops.lib.samples")
local spectra = require("ops.lib.spectra")
local support = require("ops.lib.support")
local tn = require("tenon")

local aten, prims = bundled.aten, bundled.prims
local adjoint, checked, check = matrices.adjoint, matrices.checked, support.check

local function per_matrix(x) return x:unsqueeze(-1):unsqueeze(-1) end

local function identity_for(a) return aten.eye(a:size(-1), { dtype = a.dtype, device = a.device }) end

local function define(names, parameters, body, doc, examples)
  for i, name in ipairs(names) do
    aten:op(("%s(%s) -> Tensor"):format(name, parameters), body, {
      doc = i == 1 and doc or ("The same as `%s`."):format(names[1]),
      examples = examples,
      inplace = false,
    })
  end
end

define({ "linalg_matrix_power", "matrix_power" }, "Tensor self, int n", function(given, n)
  local a = checked(given, true)
  if n == 0 then return identity_for(given):expand(a.shape):clone() end
  local square, result, left = n < 0 and a:linalg_inv() or a, nil, math.abs(n)
  while left ~= 0 do
    if left & 1 == 1 then result = result and result:matmul(square) or square end
    left = left >> 1
    if left ~= 0 then square = square:matmul(square) end
  end
  return assert(result):to(given.dtype)
end, "Each matrix, or its inverse if `n` is negative, times itself `n` times.", matrices.examples(3, 3, -3))

--- Taylor's series, for a norm of at most 1. It is a polynomial in a^4 whose coefficients are cubics in `a`.
local function small_exponential(a)
  local square = a:matmul(a)
  local powers, fourth =
    aten.stack({ identity_for(a):expand(a.shape), a, square, square:matmul(a) }), square:matmul(square)
  local count = (a.dtype == "float64" or a.dtype == "complex128") and 5 or 3
  local factorials = aten.arange(4 * count, { dtype = "float64", device = a.device }):clamp_min(1):cumprod(0)
  local cubics = factorials:reciprocal():to(a.dtype):view({ count, 4 }):tensordot(powers, 1)
  local sum = cubics[count - 1]
  for i = count - 2, 0, -1 do
    sum = fourth:matmul(sum) + cubics[i]
  end
  return sum
end

--- The change of the exponential for a change of `a`, which is a corner of the exponential of a larger matrix.
local function exponential_change(a, change)
  local size, scale = a:size(-1), per_matrix(change:detach():abs():sum({ -2, -1 }))
  scale = aten.where(scale:gt(0), scale, 1)
  local block = aten.cat({ aten.cat({ a, change / scale }, -1), aten.cat({ a:zeros_like(), a }, -1) }, -2)
  return prims.matrix_exp(block):slice(-2, 0, size):slice(-1, size) * scale
end

-- Each matrix is halved until it is small, and its exponential is then squared as often.
prims:op("matrix_exp(Tensor A) -> Tensor", function(a)
  if a:numel() == 0 then return a end
  local halvings = per_matrix(select(2, a:abs():sum(-2):amax(-1):frexp()):clamp_min(0))
  local function is_unfinished(state) return state.left:gt(0):any() end
  local function square(state)
    return { power = aten.where(state.left:gt(0), state.power:matmul(state.power), state.power), left = state.left - 1 }
  end
  return tn.while_loop(is_unfinished, square, { power = small_exponential(a:ldexp(-halvings)), left = halvings }).power
end, {
  vjp = function(cotangent, _, a) return exponential_change(adjoint(a), cotangent) end,
  jvp = function(tangents, _, a) return exponential_change(a, tangents[1]) end,
  batch = function(_, a) return prims.matrix_exp(a) end,
  examples = samples.call(samples.real, { 2, 3, 3 }),
  inplace = false,
})

define({ "linalg_matrix_exp", "matrix_exp" }, "Tensor self", function(a)
  check(support.is_inexact(a), "the dtype must be float or complex, not %s; convert it with :float()", a.dtype)
  return prims.matrix_exp(checked(a, true)):to(a.dtype)
end, "The exponential of each matrix.", function() return { { samples.real(2, 3, 3) }, { samples.complex(2, 2) } } end)

local function hermitian_part(a) return (a + adjoint(a)) / 2 end

--- X, where `root X + X root` is the Hermitian part of `change`.
local function root_change(change, root)
  local values, vectors = prims.eigenvectors(root)
  local turned = adjoint(vectors):matmul(hermitian_part(change)):matmul(vectors)
  return vectors:matmul(turned / (values:unsqueeze(-1) + values:unsqueeze(-2))):matmul(adjoint(vectors))
end

aten:op("linalg_matrix_sqrth(Tensor self) -> Tensor", function(given)
  local a = checked(given, true)
  local values, vectors = prims.eigenvectors(a)
  -- Rounding may push an eigenvalue of 0 below it.
  values = aten.where(values:lt(0) & values:ge(-spectra.cutoff(a, values:abs())), 0, values)
  return hermitian_part((vectors * values:sqrt():unsqueeze(-2)):matmul(adjoint(vectors))):to(given.dtype)
end, {
  vjp = function(cotangent, root) return root_change(support.widen(cotangent), support.widen(root)) end,
  doc = "The Hermitian square root of a positive definite matrix, read from its lower triangle. Any other gives NaN.",
  examples = matrices.positive_definite_examples,
  check_grad = false, -- as for `linalg_eigh`
  inplace = false,
})

aten:op("linalg_polar(Tensor A) -> (Tensor U, Tensor H)", function(given)
  local a = checked(given)
  check(a:size(-2) >= a:size(-1), "the matrix cannot be wider than it is tall, but its shape is %s", a.shape)
  local _, u, vh = prims.singular_vectors(a, false)
  local rotation = u:matmul(vh)
  return rotation:to(given.dtype), hermitian_part(adjoint(rotation):matmul(a)):to(given.dtype)
end, {
  doc = "The nearest matrix U with orthonormal columns, and the Hermitian H for which A = U H.",
  examples = samples.call(function(...) return matrices.regular(samples.real(...)) end, { 2, 4, 3 }),
})

prims:op(
  "pseudo_inverse(Tensor A, Tensor? atol, Tensor? rtol, bool hermitian) -> Tensor",
  function(a, atol, rtol, is_hermitian)
    local values, u, vh
    if is_hermitian then
      values, u = prims.eigenvectors(a)
      vh = adjoint(u)
    else
      values, u, vh = prims.singular_vectors(a, false)
    end
    local inverses = aten.where(values:abs():gt(spectra.cutoff(a, values:abs(), atol, rtol)), values:reciprocal(), 0)
    return (adjoint(vh) * inverses:unsqueeze(-2)):matmul(adjoint(u))
  end,
  {
    -- This holds while the rank stays the same, at repeated singular values too.
    jvp = function(tangents, inverse, a)
      if not tangents[1] then return nil end
      local change = tangents[1]
      local from_left = inverse:matmul(adjoint(inverse)):matmul(adjoint(change))
      local from_right = adjoint(change):matmul(adjoint(inverse)):matmul(inverse)
      local outside = from_left
        - from_left:matmul(a):matmul(inverse)
        + from_right
        - inverse:matmul(a):matmul(from_right)
      return outside - inverse:matmul(change):matmul(inverse)
    end,
    examples = matrices.examples(4, 3, 0, 1e-9, false),
    inplace = false,
  }
)

local function pseudo_inverse(a, atol, rtol, is_hermitian)
  return prims.pseudo_inverse(checked(a, is_hermitian), atol, rtol, is_hermitian or false):to(a.dtype)
end

local function by_ratio(a, ratio, is_hermitian) return pseudo_inverse(a, 0, ratio, is_hermitian) end

for i, kind in ipairs({ "float", "Tensor" }) do
  local schema =
    "linalg_pinv.atol_rtol_%s(Tensor self, *, %s? atol=None, %s? rtol=None, bool hermitian=False) -> Tensor"
  aten:op(schema:format(kind:lower(), kind, kind), pseudo_inverse, {
    doc = i == 1 and "The pseudo-inverse. Singular values up to `atol`, or to `rtol` times the largest, count as 0."
      or nil,
    examples = matrices.examples(4, 3),
    inplace = false,
  })
end
aten:op("linalg_pinv(Tensor self, float rcond, bool hermitian=False) -> Tensor", by_ratio, {
  examples = matrices.examples(2, 3, 1e-6),
  inplace = false,
})

define(
  { "pinverse" },
  "Tensor self, float rcond=1e-15",
  by_ratio,
  "`linalg_pinv`, under its older name.",
  matrices.examples(2, 3)
)

aten:op("linalg_tensorinv(Tensor self, int ind=2) -> Tensor", function(x, count)
  check(count > 0 and count <= x.ndim, "ind must be from 1 to %d, not %d", x.ndim, count)
  local before, after = support.sub(x.shape, 1, count), support.sub(x.shape, count + 1)
  local size = support.product(before)
  check(size == support.product(after), "the dims %s and %s must hold as many elements", before, after)
  return x:reshape({ size, size }):linalg_inv():reshape(support.concat(after, before))
end, {
  doc = "The inverse for `tensordot`, of a tensor whose first `ind` dims are the rows.",
  examples = function() return { { matrices.regular(samples.real(4, 4)):view({ 2, 2, 4 }) } } end,
  inplace = false,
})
