-- What `torch.export` puts in a graph beside the computation: sizes, assertions, and the reading of values.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, check = bundled.aten, support.check

local function called_with(...)
  local arguments = { ... }
  return function() return { arguments } end
end

local along_a_dim, one_element = samples.call(samples.real, { 2, 3 }, 1), samples.call(samples.positive, { 1 })

aten:op("sym_size.int(Tensor self, int dim) -> SymInt", function(x, dim) return x:size(dim) end, {
  doc = "The size of a dim.",
  examples = along_a_dim,
})

aten:op("sym_numel(Tensor self) -> SymInt", function(x) return x:numel() end, {
  doc = "The number of elements.",
  examples = samples.unary,
})

local function check_range(size, low, high)
  check(size >= (low or size), "the program needs a size of at least %s, not %s", low, size)
  check(size <= (high or size), "the program needs a size of at most %s, not %s", high, size)
end

aten:op("sym_constrain_range(Scalar size, *, int? min=None, int? max=None) -> ()", check_range, {
  doc = "Raises unless `size` is from `min` to `max`.",
  examples = called_with(3),
})

aten:op(
  "sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None) -> ()",
  function(size, low, high) check_range(size, low or 0, high) end,
  { doc = "`sym_constrain_range`, where `min` is 0 by default.", examples = called_with(3) }
)

aten:op(
  "_assert_scalar(Scalar self, str assert_msg) -> ()",
  function(condition, message) check(condition and condition ~= 0, "%s", message) end,
  { doc = "Raises the message if `self` is false or 0.", examples = called_with(true, "it must hold") }
)

local function is_nonzero(x)
  check(x:numel() == 1, "the truth of a tensor of %d elements is ambiguous", x:numel())
  return x:ne(0):item()
end

local function assert_nonzero(x, message) check(is_nonzero(x), "%s", message or "the tensor must not be 0") end
local function no_results() end

aten:op("_assert_async(Tensor self) -> ()", assert_nonzero, {
  key = "CPU",
  meta = no_results,
  doc = "Raises if the one element of `self` is 0, in a compiled function too.",
  examples = one_element,
})
aten:op("_assert_async.msg(Tensor self, str assert_msg) -> ()", assert_nonzero, {
  key = "CPU",
  meta = no_results,
  examples = samples.call(samples.positive, { 1 }, "it must hold"),
})

aten:op(
  "_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, ScalarType? dtype=None, *, "
    .. "Device? device=None, Layout? layout=None) -> ()",
  function(x, size, _, dtype)
    check(not size or support.same_sizes(x.shape, size), "the program needs the shape %s, not %s", size, x.shape)
    check(not dtype or x.dtype == dtype, "the program was exported for %s, not %s", dtype, x.dtype)
  end,
  {
    doc = "Raises unless the tensor has that size and dtype. Its strides and device are Tenon's to choose.",
    examples = samples.call(samples.real, { 2, 3 }, { 2, 3 }),
  }
)

local function reading(doc) return { doc = doc, examples = one_element, value_dependent = true, check_grad = false } end

local function item(x) return core.methods.item(x) end

aten:op("item(Tensor self) -> Scalar", item, reading("The one element, as a number or a boolean."))
aten:op("_local_scalar_dense(Tensor self) -> Scalar", item, reading("`item`, under its name in decomposed graphs."))
aten:op("is_nonzero(Tensor self) -> bool", is_nonzero, reading("Whether the one element is other than 0."))

aten:op("lift_fresh(Tensor(a) self) -> Tensor(a)", function(x) return x end, {
  doc = "`self`, which is a literal in a traced program.",
  examples = samples.unary,
})

aten:op("lift_fresh_copy(Tensor self) -> Tensor", function(x) return x:clone() end, {
  doc = "A copy of a literal in a traced program, which the program may then write.",
  examples = samples.unary,
  inplace = false,
})

aten:op("detach_(Tensor(a!) self) -> Tensor(a!)", function(x) return x:copy_(x:detach()) end, {
  doc = "Stops gradients from flowing back through `self`.",
  examples = samples.unary,
  check_grad = false,
})

aten:op(
  "_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
  function(x, indices) return aten.index(x, indices) end,
  {
    doc = "`index`, for indices that are known to be in range. They are checked all the same.",
    examples = function() return { { samples.real(2, 4), { core.none, samples.integers(4, 3) } } } end,
    inplace = false,
  }
)
