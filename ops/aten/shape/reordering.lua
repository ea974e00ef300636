-- Everyday names for turning, flipping and shuffling dims.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

local function on_cube(...) return samples.call(samples.real, { 2, 4, 3 }, ...) end

local function transpose(x, first, second) return x:transpose(first, second) end

aten:op("swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)", transpose, {
  doc = "The same as `transpose`.",
  examples = on_cube(0, 2),
})
aten:op("swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose, {
  doc = "The same as `transpose`.",
  examples = on_cube(0, 2),
})

aten:op("numpy_T(Tensor(a) self) -> Tensor(a)", function(x) return x.T end, {
  doc = "A view with the dims in reverse order, which is also `x.T`.",
  examples = samples.unary,
})

local function transpose_matrices(x)
  check(x.ndim ~= 1, "a vector is no matrix; add a dim with unsqueeze")
  return x:transpose(-1, x.ndim > 0 and -2 or -1)
end

aten:op("mT(Tensor(a) self) -> Tensor(a)", transpose_matrices, {
  doc = "A view with the last two dims swapped, which is also `x.mT`.",
  examples = on_cube(),
})

aten:op("conj(Tensor(a) self) -> Tensor(a)", function(x) return support.conj(x) end, {
  doc = "The complex conjugate. It is a copy if `self` is complex, and otherwise `self`.",
  examples = samples.unary_complex,
})

aten:op("adjoint(Tensor(a) self) -> Tensor(a)", function(x) return support.conj(transpose_matrices(x)) end, {
  doc = "`conj` of `mT`.",
  examples = on_cube(),
})

aten:op("ravel(Tensor(a) self) -> Tensor(a)", function(x) return x:contiguous():view({ x:numel() }) end, {
  doc = "The elements as a dense vector.",
  examples = samples.unary,
})

for name, dim in pairs({ flipud = 0, fliplr = 1 }) do
  aten:op(name .. "(Tensor self) -> Tensor", function(x)
    check(x.ndim > dim, "the shape %s has no dim %d to flip", x.shape, dim)
    return x:flip({ dim })
  end, { doc = ("`flip` of dim %d."):format(dim), examples = samples.unary, inplace = false })
end

aten:op("rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor", function(x, turns, dims)
  check(#dims == 2, "dims must name 2 dims, not %s", dims)
  local from, to = support.wrap_dim(dims[1], x.ndim), support.wrap_dim(dims[2], x.ndim)
  check(from ~= to, "dims must name different dims, not %s", dims)
  if turns % 2 == 0 then return turns % 4 == 0 and x or x:flip({ from, to }) end
  return x:flip({ turns % 4 == 1 and to or from }):transpose(from, to)
end, {
  doc = "`self`, turned by `k` right angles from the first of `dims` towards the second.",
  examples = function() return { { samples.real(2, 3) }, { samples.real(2, 3, 2), -1, { 2, 1 } } } end,
  inplace = false,
})

aten:op("channel_shuffle(Tensor self, SymInt groups) -> Tensor", function(x, groups)
  check(x.ndim > 2, "the input must be [batch, channels, ...], with at least 3 dims, not %s", x.shape)
  check(groups > 0 and x:size(1) % groups == 0, "%d channels do not divide into %d groups", x:size(1), groups)
  return x:unflatten(1, { groups, x:size(1) // groups }):transpose(1, 2):flatten(1, 2)
end, { doc = "Takes a channel from each group in turn.", examples = on_cube(2), inplace = false })
