-- Norms of vectors and matrices under their several names, ranks and condition numbers.
local bundled = require("tenon.registry.bundled")
local matrices = require("ops.lib.matrices")
local samples = require("ops.lib.samples")
local spectra = require("ops.lib.spectra")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

local function on_cube(...) return samples.call(samples.real, { 2, 3, 2 }, ...) end

local function vector_norm(x, order, dims, keepdim, dtype)
  return x:linalg_vector_norm(order or 2, dims, keepdim or false, { dtype = dtype })
end

aten:op("norm.Scalar(Tensor self, Scalar p=2) -> Tensor", vector_norm, {
  doc = "`linalg_vector_norm`, under its older name.",
  examples = samples.unary_complex,
  inplace = false,
})
aten:op(
  "norm.ScalarOpt_dim(Tensor self, Scalar? p=None, int[1] dim=[], bool keepdim=False) -> Tensor",
  vector_norm,
  { examples = on_cube(1, { 0, 2 }), inplace = false, out = "out" }
)

--- The largest of the values along the last dim for a positive order, and else the smallest.
local function extreme(values, order)
  if order > 0 and values:size(-1) == 0 then return values:sum(-1) end
  return order > 0 and values:amax(-1) or values:amin(-1)
end

local function matrix_norm(x, order, dims, keepdim, dtype)
  check(x.ndim >= 2 and #dims == 2, "the norm of a matrix needs 2 dims, not %s of %s", dims, x.shape)
  local a = x:to(dtype or x.dtype):movedim(dims, { -2, -1 })
  local result
  local size = type(order) == "number" and math.abs(order)
  if order == "fro" then
    result = a:linalg_vector_norm(2, { -2, -1 })
  elseif order == "nuc" then
    result = a:linalg_svdvals():sum(-1)
  else
    check(size == 1 or size == 2 or size == math.huge, "ord must be 'fro', 'nuc', or 1, 2 or infinity of either sign")
    result = extreme(size == 2 and a:linalg_svdvals() or a:linalg_vector_norm(1, size == 1 and -2 or -1), order)
  end
  if not keepdim then return result end
  return result:unsqueeze(-1):unsqueeze(-1):movedim({ -2, -1 }, dims)
end

local OPTIONS = "bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"

aten:op("linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], " .. OPTIONS, matrix_norm, {
  doc = 'The Frobenius ("fro") or nuclear ("nuc") norm of each matrix, or the one that a vector norm induces.',
  examples = function() return { { samples.real(2, 3), 2 }, { samples.real(2, 3, 2), -1, { 2, 0 }, true } } end,
  inplace = false,
})
aten:op('linalg_matrix_norm.str_ord(Tensor self, str ord="fro", int[] dim=[-2, -1], ' .. OPTIONS, matrix_norm, {
  examples = on_cube("nuc"),
  inplace = false,
})

local function norm(x, order, dims, ...)
  local count = dims and #dims or x.ndim
  if order == nil or (count == 1 and type(order) ~= "string") then return vector_norm(x, order, dims, ...) end
  check(count == 2, "with an ord, the norm is over 1 or 2 dims, not %d; use linalg_vector_norm", count)
  return matrix_norm(x, order, dims or { 0, 1 }, ...)
end

aten:op("linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, " .. OPTIONS, norm, {
  doc = "`linalg_vector_norm` over one dim, and `linalg_matrix_norm` over two. With no `ord`, it is the Euclidean norm.",
  examples = function() return { { samples.real(2, 3) }, { samples.real(2, 3), 1 }, { samples.real(2, 3), 3, 0 } } end,
  inplace = false,
})
aten:op("linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, " .. OPTIONS, norm, {
  examples = on_cube("fro", { 0, 1 }),
  inplace = false,
})

local function condition_number(a, order)
  if order ~= nil and order ~= 2 and order ~= -2 then
    local inverse, info = a:linalg_inv_ex()
    local is_singular = info:gt(0)
    inverse = aten.where(is_singular:unsqueeze(-1):unsqueeze(-1), 1, inverse)
    return aten.where(is_singular, math.huge, a:linalg_matrix_norm(order) * inverse:linalg_matrix_norm(order))
  end
  local values = a:linalg_svdvals()
  if values:size(-1) == 0 then return values:sum(-1) end
  local largest, smallest = values:select(-1, 0), values:select(-1, -1)
  return order == -2 and smallest / largest or largest / smallest
end

aten:op("linalg_cond(Tensor self, Scalar? p=None) -> Tensor", condition_number, {
  doc = "The norm of each matrix times that of its inverse. By default, the largest singular value over the smallest.",
  examples = matrices.examples(3, 3),
  inplace = false,
})
aten:op("linalg_cond.p_str(Tensor self, str p) -> Tensor", condition_number, {
  examples = matrices.examples(3, 3, "fro"),
  inplace = false,
})

local function rank(given, atol, rtol, is_hermitian)
  local a = matrices.checked(given:detach(), is_hermitian)
  local values = is_hermitian and a:linalg_eigvalsh():abs() or a:linalg_svdvals()
  return values:gt(spectra.cutoff(a, values, atol, rtol)):sum(-1)
end

aten:op(
  "linalg_matrix_rank.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, bool hermitian=False) -> Tensor",
  rank,
  {
    doc = "How many singular values are above both `atol`, and `rtol` times the largest.",
    examples = matrices.examples(4, 3),
    inplace = false,
  }
)
