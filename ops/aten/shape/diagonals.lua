-- Triangles and diagonals of matrices.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

local function on(shape, ...) return samples.call(samples.real, shape, ...) end

--- Zeroes the elements whose `column - row` fails the comparison with `diagonal`.
local function triangle(x, compare, diagonal)
  check(x.ndim >= 2, "the tensor needs at least 2 dims, not %d", x.ndim)
  if x:numel() == 0 then return x end
  local rows, columns = x:size(-2), x:size(-1)
  -- The mask is constant along each diagonal, so its rows are windows into a single line.
  local line = compare(aten.arange(1 - rows, columns, { device = x.device }), diagonal)
  return aten.where(line:unfold(0, columns, 1):slice(0, nil, nil, -1), x, x:new_zeros({}))
end

aten:op(
  "tril(Tensor self, SymInt diagonal=0) -> Tensor",
  function(x, diagonal) return triangle(x, aten.le, diagonal) end,
  {
    fuse = true,
    worth = support.ONLY_IN_LOOPS,
    doc = "Each matrix, with zeros above the given diagonal.",
    examples = on({ 2, 3, 4 }, 1),
  }
)

aten:op(
  "triu(Tensor self, SymInt diagonal=0) -> Tensor",
  function(x, diagonal) return triangle(x, aten.ge, diagonal) end,
  {
    fuse = true,
    worth = support.ONLY_IN_LOOPS,
    doc = "Each matrix, with zeros below the given diagonal.",
    examples = on({ 2, 3, 4 }, -1),
  }
)

aten:op("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor", function(x, offset, dim1, dim2)
  check(x.ndim > 0, "the tensor needs at least 1 dim")
  dim1, dim2 = support.wrap_dim(dim1, x.ndim + 1), support.wrap_dim(dim2, x.ndim + 1)
  check(dim1 ~= dim2, "dim1 and dim2 must differ, but both are %d", dim1)
  local shape = x.shape
  local side = table.remove(shape) + math.abs(offset)
  check(side >= 0, "the offset %d is too large", offset)
  table.insert(shape, math.min(dim1, dim2) + 1, side)
  table.insert(shape, math.max(dim1, dim2) + 1, side)
  local matrices = x:new_zeros(shape)
  matrices:diagonal(offset, dim1, dim2):copy_(x)
  return matrices
end, {
  doc = "Square matrices with the last dim of `self` on a diagonal, and zeros elsewhere.",
  examples = on({ 2, 3 }, 1, 2, 0),
  inplace = false,
})

aten:op("diag(Tensor self, int diagonal=0) -> Tensor", function(x, diagonal)
  check(x.ndim == 1 or x.ndim == 2, "the tensor must have 1 or 2 dims, not %d; see diag_embed and diagonal", x.ndim)
  return x.ndim == 1 and x:diag_embed(diagonal) or x:diagonal(diagonal):clone()
end, {
  doc = "The matrix with a vector on a diagonal, or a copy of a matrix's diagonal.",
  examples = function() return { { samples.real(3), 1 }, { samples.real(3, 4), -1 } } end,
  inplace = false,
})

aten:op("trace(Tensor self) -> Tensor", function(x)
  check(x.ndim == 2, "the tensor must have 2 dims, not %d", x.ndim)
  return x:diagonal():sum()
end, { doc = "The sum of a matrix's diagonal.", examples = samples.unary, inplace = false })
