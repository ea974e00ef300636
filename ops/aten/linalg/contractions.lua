-- Products of tensors that are not plain products of matrices.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check, concat, map, range, sub = support.check, support.concat, support.map, support.range, support.sub

local function of_shapes(first, second, ...)
  local rest = { ... }
  return function()
    return { { samples.real(table.unpack(first)), samples.real(table.unpack(second)), table.unpack(rest) } }
  end
end

local function tensordot(a, b, a_dims, b_dims)
  check(#a_dims == #b_dims, "the lists of dims %s and %s differ in length", a_dims, b_dims)
  for i, dim in ipairs(a_dims) do
    local own, other = a:size(dim), b:size(b_dims[i])
    check(own == other or own == 1 or other == 1, "cannot contract dims of the sizes %d and %d", own, other)
    if own ~= other then
      a, b = a:sum(dim, true):to(a.dtype), b:sum(b_dims[i], true):to(b.dtype)
    end
  end
  local count = #a_dims
  a, b = a:movedim(a_dims, range(-count, 0)), b:movedim(b_dims, range(0, count))
  local rows, columns, inner =
    sub(a.shape, 1, a.ndim - count), sub(b.shape, count + 1), floats.count(b, range(0, count))
  return a:reshape({ support.product(rows), inner })
    :mm(b:reshape({ inner, support.product(columns) }))
    :view(concat(rows, columns))
end

aten:op("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor", tensordot, {
  doc = "The sum of products over pairs of dims: those listed, or the last `dims` of `self` and the first of `other`.",
  examples = of_shapes({ 2, 3, 4 }, { 4, 2, 2 }, { 2, 0 }, { 0, 1 }),
  inplace = false,
})
aten:op("tensordot.count(Tensor self, Tensor other, int dims=2) -> Tensor", function(a, b, count)
  check(
    count >= 0 and count <= math.min(a.ndim, b.ndim),
    "cannot contract %d dims of %s and %s",
    count,
    a.shape,
    b.shape
  )
  return tensordot(a, b, range(-count, 0), range(0, count))
end, { examples = of_shapes({ 2, 3 }, { 3, 2 }, 1), inplace = false })

aten:op("inner(Tensor self, Tensor other) -> Tensor", function(a, b)
  if a.ndim == 0 or b.ndim == 0 then return a * b end
  check(a:size(-1) == b:size(-1), "the last dims of %s and %s differ", a.shape, b.shape)
  return tensordot(a, b, { -1 }, { -1 })
end, { doc = "`tensordot` over the last dim of each.", examples = of_shapes({ 2, 3 }, { 4, 3 }), inplace = false })

aten:op("kron(Tensor self, Tensor other) -> Tensor", function(a, b)
  local ndim, a_shape, b_shape, shape = math.max(a.ndim, b.ndim), {}, {}, {}
  for i = 1, ndim do
    local outer, inner = a.shape[i - ndim + a.ndim] or 1, b.shape[i - ndim + b.ndim] or 1
    a_shape, b_shape, shape[i] = concat(a_shape, outer, 1), concat(b_shape, 1, inner), outer * inner
  end
  return (a:reshape(a_shape) * b:reshape(b_shape)):reshape(shape)
end, {
  doc = "The Kronecker product: a block of `other` times each element of `self`.",
  examples = of_shapes({ 2, 2 }, { 3 }),
  inplace = false,
})

aten:op("linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", function(x, y, dim)
  local dtype, a, b = floats.promote(x, y)
  return (support.conj(a) * b):sum(dim):to(dtype)
end, {
  fuse = true,
  doc = "`vdot` of the vectors along a dim.",
  examples = samples.binary_complex,
  inplace = false,
})

aten:op("linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor", function(x, y, dim)
  local fits = x.ndim == y.ndim and x.ndim > 0 and x:size(dim) == 3 and y:size(dim) == 3
  check(fits, "%s and %s must have as many dims, and the size 3 in dim %d", x.shape, y.shape, dim)
  local dtype, first, second = floats.promote(x, y)
  local a, b = first:split(1, dim), second:split(1, dim)
  local parts = map({ { 2, 3 }, { 3, 1 }, { 1, 2 } }, function(at) return a[at[1]] * b[at[2]] - a[at[2]] * b[at[1]] end)
  return aten.cat(parts, dim):to(dtype)
end, {
  fuse = true,
  doc = "The cross product of the vectors of 3 along a dim.",
  examples = function() return { { samples.real(2, 3), samples.positive(1, 3) } } end,
  inplace = false,
})

aten:op("cross(Tensor self, Tensor other, int? dim=None) -> Tensor", function(x, y, dim)
  for i, size in ipairs(x.shape) do
    dim = dim or size == 3 and i - 1
  end
  return x:linalg_cross(y, { dim = check(dim, "no dim of %s has the size 3", x.shape) })
end, {
  doc = "`linalg_cross`, by default along the first dim of size 3.",
  examples = function() return { { samples.real(3, 2), samples.positive(3, 2) } } end,
  inplace = false,
})

aten:op(
  "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
  function(x, y, weight, bias)
    local fits = weight.ndim == 3 and x.ndim > 0 and x.ndim == y.ndim and weight:size(2) == y:size(-1)
    check(fits, "a weight of %s does not fit inputs of %s and %s", weight.shape, x.shape, y.shape)
    local result = x:inner(weight:transpose(1, 2)):matmul(y:unsqueeze(-1)):squeeze(-1)
    return bias and result + floats.shaped("bias", bias, { #weight }) or result
  end,
  {
    doc = "For each matrix `W` of `weight`, `input1 W input2 + bias`.",
    examples = function() return { { samples.real(2, 3), samples.real(2, 2), samples.real(4, 3, 2), samples.real(4) } } end,
    inplace = false,
  }
)
