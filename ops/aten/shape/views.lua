-- Other views of a tensor's elements. Transforms follow a view by its geometry, so none of these needs a rule.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, wrap_dim, concat, sub = support.check, support.wrap_dim, support.concat, support.sub

local function on(shape, ...) return samples.call(samples.real, shape, ...) end

aten:op(
  "alias(Tensor(a) self) -> Tensor(a)",
  "alias",
  { doc = "A view of the whole of `self`.", examples = samples.unary }
)

aten:op(
  "as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) -> Tensor(a)",
  "as_strided",
  {
    reads_offset = true,
    doc = "Any view of the storage of `self` that stays within it.",
    examples = on({ 8 }, { 2, 3 }, { 1, 2 }),
  }
)

aten:op("diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)", "diagonal", {
  doc = "The diagonal of two dims, as a new last dim.",
  examples = on({ 3, 4 }, 1),
})

aten:op("expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)", "expand", {
  doc = "Repeats dims of size 1, and adds leading ones, without copying. A size of -1 stays.",
  examples = on({ 3, 1 }, { 2, 3, 4 }),
})

aten:op("broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)", function(x, size) return x:expand(size) end, {
  doc = "The same as `expand`.",
  examples = on({ 3 }, { 2, 3 }),
})

aten:op("expand_as(Tensor(a) self, Tensor other) -> Tensor(a)", function(x, other) return x:expand(other.shape) end, {
  doc = "`expand` to the shape of `other`.",
  examples = function() return { { samples.real(3), samples.real(2, 3) } } end,
})

aten:op("permute(Tensor(a) self, int[] dims) -> Tensor(a)", "permute", {
  doc = "Puts the dims in the given order.",
  examples = on({ 2, 3, 4 }, { 2, 0, 1 }),
})

aten:op("transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", "transpose", {
  doc = "Swaps two dims.",
  examples = on({ 2, 3, 4 }, 0, -1),
})

aten:op("t(Tensor(a) self) -> Tensor(a)", function(x)
  check(x.ndim <= 2, "the tensor may have at most 2 dims, not %d", x.ndim)
  return x:transpose(0, -1)
end, { doc = "The transpose of a matrix.", examples = samples.unary })

local function move_dims(x, sources, destinations)
  check(#sources == #destinations, "source %s and destination %s differ in length", sources, destinations)
  local order, moved = {}, {}
  for i, source in ipairs(sources) do
    local from, to = wrap_dim(source, x.ndim), wrap_dim(destinations[i], x.ndim)
    check(not moved[from] and not order[to + 1], "source %s or destination %s repeats a dim", sources, destinations)
    order[to + 1], moved[from] = from, true
  end
  local staying = 0
  for place = 1, x.ndim do
    while not order[place] do
      order[place], staying = not moved[staying] and staying or nil, staying + 1
    end
  end
  return x:permute(sub(order, 1, x.ndim))
end

aten:op(
  "movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
  function(x, source, destination) return move_dims(x, { source }, { destination }) end,
  { doc = "Moves dims to new places, keeping the order of the rest.", examples = on({ 2, 3, 4 }, 0, -1) }
)
aten:op("movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)", move_dims, {
  examples = on({ 2, 3, 4 }, { 0, 1 }, { 2, 0 }),
})

aten:op("select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", "select", {
  doc = "One index of a dim, which goes.",
  examples = on({ 2, 3 }, 1, -1),
})

aten:op(
  "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1) -> Tensor(a)",
  "slice",
  {
    doc = "A range of a dim. A negative step goes backwards, as in NumPy.",
    examples = on({ 2, 5 }, 1, 1, 5, 2),
  }
)

local function narrow(x, dim, start, length)
  check(x.ndim > 0, "a 0-d tensor cannot be narrowed")
  local size = x:size(dim)
  local first = start < 0 and start + size or start
  check(
    first >= 0 and length >= 0 and length <= size - first,
    "%d elements from %d do not fit a dim of size %d",
    length,
    start,
    size
  )
  return x:slice(dim, first, first + length)
end

aten:op("narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)", narrow, {
  doc = "`length` indices of a dim, from `start`.",
  examples = on({ 2, 5 }, 1, 1, 3),
})

local function check_start(start)
  check(start.ndim == 0 and support.kind(start) == "integer", "start must be a 0-d integer tensor")
end

--- The indices that `narrow` takes, for a start whose value is not known yet.
local function narrowed_indices(x, dim, start, length)
  check_start(start)
  local size, first = x:size(dim), start:long()
  narrow(x, dim, 0, length)
  first = prims.within(aten.where(first:lt(0), first + size, first), 0, size - length, "the start")
  return first + aten.arange(length, { device = x.device })
end

aten:op(
  "narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)",
  function(x, dim, start, length)
    check_start(start)
    return narrow(x, dim, start:item(), length)
  end,
  {
    dynamic_view = {
      read = function(x, dim, ...) return x:index_select(dim, narrowed_indices(x, dim, ...)) end,
      write = function(x, value, dim, ...) return x:index_copy(dim, narrowed_indices(x, dim, ...), value) end,
    },
    examples = function() return { { samples.real(5), 0, samples.integers(2), 3 } } end,
    value_dependent = true,
  }
)

aten:op("unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)", "unfold", {
  doc = "Sliding windows over a dim, each along a new last dim.",
  examples = on({ 2, 5 }, 1, 3, 1),
})

aten:op(
  "unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
  "unsqueeze",
  { doc = "Adds a dim of size 1.", examples = on({ 3 }, -1) }
)

aten:op("squeeze(Tensor(a) self) -> Tensor(a)", function(x) return aten.squeeze.dims(x, support.range(0, x.ndim)) end, {
  doc = "Drops the dims of size 1: all, or those among the given ones.",
  examples = on({ 1, 3, 1 }),
})
aten:op(
  "squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
  function(x, dim) return aten.squeeze.dims(x, { dim }) end,
  {
    examples = on({ 1, 3, 1 }, 0),
  }
)
aten:op("squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)", "squeeze", { examples = on({ 1, 3, 1 }, { 1, 2 }) })

aten:op("view(Tensor(a) self, SymInt[] size) -> Tensor(a)", "view", {
  doc = "The same elements in another shape, where one size may be -1, or the same bytes as another dtype.",
  examples = on({ 2, 3 }, { 3, -1 }),
})
aten:op("view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", "view_dtype", { examples = on({ 2, 3 }, "int32") })

aten:op(
  "reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)",
  function(x, shape) return (core.can_view(x, shape) and x or prims.convert(x, x.dtype, false)):view(shape) end,
  { doc = "Like `view`, but copies where the strides allow no view.", examples = on({ 2, 3 }, { 3, -1 }) }
)

for _, name in ipairs({ "view", "reshape" }) do
  aten:op(
    name .. "_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    function(x, other) return aten[name](x, other.shape) end,
    {
      doc = "`" .. name .. "` to the shape of `other`.",
      examples = function() return { { samples.real(6), samples.real(2, 3) } } end,
    }
  )
end

aten:op("flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)", function(x, first, last)
  local shape = x.shape
  first, last = wrap_dim(first, #shape), wrap_dim(last, #shape)
  check(first <= last, "start_dim %d comes after end_dim %d", first, last)
  return x:reshape(concat(sub(shape, 1, first), support.product(sub(shape, first + 1, last + 1)), sub(shape, last + 2)))
end, { doc = "Merges a run of dims into one.", examples = on({ 2, 3, 4 }, 1) })

aten:op("unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)", function(x, dim, sizes)
  check(#sizes > 0, "sizes cannot be empty")
  local shape, split = x.shape, prims.empty({ x:size(dim) }, x.dtype, "meta"):view(sizes).shape
  dim = wrap_dim(dim, #shape)
  return x:view(concat(sub(shape, 1, dim), split, sub(shape, dim + 2)))
end, { doc = "Splits a dim into several, where one size may be -1.", examples = on({ 2, 6 }, 1, { -1, 2 }) })

local function complex_example() return { { samples.complex(2, 3) } } end

aten:op("view_as_real(Tensor(a) self) -> Tensor(a)", "view_as_real", {
  doc = "The parts of complex numbers, along a new last dim of 2.",
  examples = complex_example,
})

aten:op("view_as_complex(Tensor(a) self) -> Tensor(a)", "view_as_complex", {
  doc = "Complex numbers from their parts along a last dim of 2.",
  examples = on({ 3, 2 }),
})

aten:op(
  "real(Tensor(a) self) -> Tensor(a)",
  function(x) return x:is_complex() and x:view_as_real():select(-1, 0) or x end,
  {
    doc = "The real parts.",
    examples = samples.unary_complex,
  }
)

aten:op("imag(Tensor(a) self) -> Tensor(a)", function(x) return x:view_as_real():select(-1, 1) end, {
  doc = "The imaginary parts of a complex tensor.",
  examples = complex_example,
})

aten:op("flip(Tensor self, int[] dims) -> Tensor", function(x, dims)
  local seen = {}
  for _, given in ipairs(dims) do
    local dim = wrap_dim(given, x.ndim)
    check(not seen[dim], "dim %d is given more than once", dim)
    x, seen[dim] = x.ndim > 0 and x:slice(dim, nil, nil, -1) or x, true
  end
  return x:clone()
end, { doc = "A copy with the given dims reversed.", examples = on({ 2, 3 }, { 0, 1 }) })
