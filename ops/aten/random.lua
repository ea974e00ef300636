-- Random tensors. Each op takes one key from a generator, and its numbers are a pure function of that key.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local placement = require("ops.lib.placement")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")
local weighted_choice = require("ops.lib.weighted_choice")

local aten, prims = bundled.aten, bundled.prims
local check, OPTIONS = support.check, placement.OPTIONS

local function sample_key() return samples.integers(1000, 2) end

local function called_with(...)
  local arguments = { ... }
  return function() return { arguments } end
end

prims:op("next_key(Generator? generator) -> Tensor", "next_key", {
  examples = called_with(core.default_generator),
  nondeterministic = true,
})

--- Defines a primitive of keys [..., 2] and plain arguments, which has a result for each key.
local function keyed(name, parameters, ...)
  prims:op(("%s(Tensor key, %s) -> Tensor"):format(name, parameters), name, {
    batch = function(_, ...) return prims[name](...) end,
    examples = samples.call(sample_key, {}, ...),
    inplace = false,
  })
end

keyed("random_uniform", "int[] size, ScalarType dtype, float from, float to", { 2, 3 }, "float64", -1, 2)
keyed("random_normal", "int[] size, ScalarType dtype, float mean, float std", { 2, 3 }, "float64", 1, 2)
keyed("random_integers", "int[] size, ScalarType dtype, int low, int high", { 2, 3 }, "int64", -5, 5)
keyed("random_permutation", "int n, ScalarType dtype", 5, "int64")

prims:op("guard_key(Tensor key, Tensor values, float low, float high, str name) -> Tensor", "guard_key", {
  batch = function(batched, key, x, ...)
    local size = support.batch_size(batched, key, x)
    return prims.guard_key(support.with_batch(key, batched[1], size), support.with_batch(x, batched[2], size), ...)
  end,
  examples = function() return { { sample_key(), samples.positive(2, 4), 0, 3, "values" } } end,
  inplace = false,
})

--- The numbers are made where their key is.
local function next_key(generator, device)
  if device == "meta" then return prims.empty({ 2 }, "int64", device) end
  return device == "cpu" and prims.next_key(generator) or prims.transfer(prims.next_key(generator), device)
end

--- A key that exists only if all `values` are in range, so that the check runs wherever the numbers are used.
local function guarded_key(generator, values, low, high, name)
  check(support.kind(values) ~= "complex", "%s cannot be complex", name)
  local key = next_key(generator, values.device)
  if values:numel() == 0 then return key end
  values = values:contiguous() -- a broadcast too large to hold fails here, rather than after an endless search
  return prims.guard_key(key, aten.stack({ values:amin(), values:amax() }), low, high, name)
end

local function standard_uniform(key, size, dtype) return prims.random_uniform(key, size, dtype, 0, 1) end

--- The variance of a complex value is shared between its parts, and a real mean moves only the real one.
local function normal(key, size, dtype, mean, std)
  mean, std = mean or 0, std or 1
  if support.kind(dtype) ~= "complex" then return prims.random_normal(key, size, dtype, mean, std) end
  local noise = prims.random_normal(key, size, dtype, 0, std * math.sqrt(0.5))
  return mean == 0 and noise or noise + mean
end

--- A factory's body from its size on. `distribution` gets a key, the size and the dtype.
local function draw(distribution, size, generator, dtype, layout, device)
  return distribution(next_key(generator, placement.device(layout, device)), size, dtype or core.get_default_dtype())
end

local function draw_like(distribution, x, generator, dtype, layout, device, _, memory_format)
  local drawn = draw(distribution, x.shape, generator, dtype or x.dtype, layout, device or x.device)
  return memory_format and drawn:to(drawn.dtype, { memory_format = memory_format }) or drawn
end

local function integers(low, high)
  return function(key, size, dtype) return prims.random_integers(key, size, dtype, low, high) end
end

local function random_op(schema, body, options)
  options.nondeterministic = true
  aten:op(schema, body, options)
end

--- Defines an overload, and its twin whose first keyword is a generator. `body` is the twin's.
---@param names string[] Those of the overload and of its twin.
---@param positional string[]
---@param keywords string
---@param body function
---@param options table
local function with_and_without_generator(names, positional, keywords, body, options)
  local count, parameters = #positional, table.concat(positional, ", ")
  options.inplace = false
  random_op(("%s(%s, *, %s) -> Tensor"):format(names[1], parameters, keywords), function(...)
    local arguments = table.pack(...)
    table.move(arguments, count + 1, arguments.n, count + 2)
    arguments[count + 1] = nil -- the generator
    return body(table.unpack(arguments, 1, arguments.n + 1))
  end, options)
  random_op(("%s(%s, *, Generator? generator, %s) -> Tensor"):format(names[2], parameters, keywords), body, {
    examples = function() return { support.concat(options.examples()[1], { { generator = core.Generator(1) } }) } end,
    inplace = false,
  })
end

local LIKE_OPTIONS = OPTIONS .. ", MemoryFormat? memory_format=None"
local INTEGER_OPTIONS = "ScalarType? dtype=4, Layout? layout=None, Device? device=None, bool? pin_memory=None"

for name, kind in pairs({
  rand = { distribution = standard_uniform, doc = "Uniform random numbers from 0 up to but not including 1." },
  randn = { distribution = normal, doc = "Normal random numbers of mean 0 and variance 1." },
}) do
  with_and_without_generator(
    { name, name .. ".generator" },
    { "SymInt[] size" },
    OPTIONS,
    function(...) return draw(kind.distribution, ...) end,
    { doc = kind.doc, examples = called_with({ 2, 3 }) }
  )
  with_and_without_generator(
    { name .. "_like", name .. "_like.generator" },
    { "Tensor self" },
    LIKE_OPTIONS,
    function(...) return draw_like(kind.distribution, ...) end,
    { doc = "`" .. name .. "`, with the shape and dtype of `self`.", examples = samples.unary }
  )
end

local function randint(low, high, size, generator, dtype, ...)
  return draw(integers(low, high), size, generator, dtype or "int64", ...)
end

with_and_without_generator(
  { "randint", "randint.generator" },
  { "SymInt high", "SymInt[] size" },
  INTEGER_OPTIONS,
  function(...) return randint(0, ...) end,
  { doc = "Uniform random integers from `low` up to but not including `high`.", examples = called_with(10, { 2, 3 }) }
)
with_and_without_generator(
  { "randint.low", "randint.low_generator" },
  { "SymInt low", "SymInt high", "SymInt[] size" },
  INTEGER_OPTIONS,
  randint,
  { examples = called_with(-5, 5, { 2, 3 }) }
)

with_and_without_generator(
  { "randint_like", "randint_like.generator" },
  { "Tensor self", "SymInt high" },
  LIKE_OPTIONS,
  function(x, high, ...) return draw_like(integers(0, high), x, ...) end,
  { doc = "`randint`, with the shape and dtype of `self`.", examples = samples.call(samples.real, { 2, 3 }, 10) }
)
with_and_without_generator(
  { "randint_like.low_dtype", "randint_like.low_generator_dtype" },
  { "Tensor self", "SymInt low", "SymInt high" },
  LIKE_OPTIONS,
  function(x, low, high, ...) return draw_like(integers(low, high), x, ...) end,
  { examples = samples.call(samples.real, { 2, 3 }, -5, 5) }
)

with_and_without_generator(
  { "randperm", "randperm.generator" },
  { "SymInt n" },
  INTEGER_OPTIONS,
  function(n, generator, dtype, ...) return draw(prims.random_permutation, n, generator, dtype or "int64", ...) end,
  { doc = "The integers from 0 up to but not including `n`, in a random order.", examples = called_with(5) }
)

random_op(
  "uniform(Tensor self, float from=0, float to=1, *, Generator? generator=None) -> Tensor",
  function(x, from, to, generator)
    return prims.random_uniform(next_key(generator, x.device), x.shape, x.dtype, from, to)
  end,
  {
    doc = "A tensor like `self` of uniform random numbers from `from` up to but not including `to`.",
    examples = samples.call(samples.real, { 2, 3 }, -1, 2),
  }
)

local function normal_like(x, mean, std, generator)
  return normal(next_key(generator, x.device), x.shape, x.dtype, mean, std)
end

-- As in PyTorch, no gradient flows from a sample to the parameters of its distribution.
local function normal_with_stds(mean, std, generator)
  local key, dtype = guarded_key(generator, std, 0, math.huge, "standard deviations"), core.result_type(mean, std)
  local is_tensor = core.is_tensor(mean)
  local size = is_tensor and support.broadcast_shapes(mean.shape, std.shape) or std.shape
  local noise = normal(key, size, support.working_dtype(dtype))
  local function constant(x) return core.is_tensor(x) and x:to(noise.dtype):detach() or x end
  return (noise * constant(std) + constant(mean)):to(dtype)
end

random_op(
  "normal.Tensor_float(Tensor mean, float std=1, *, Generator? generator=None) -> Tensor",
  function(mean, std, generator)
    return (normal_like(support.widen(mean), 0, std, generator) + mean:detach()):to(mean.dtype)
  end,
  {
    doc = "Normal random numbers with the given means and standard deviations.",
    examples = samples.with_scalar,
    promote_int = true,
    inplace = false,
  }
)
random_op("normal.float_Tensor(float mean, Tensor std, *, Generator? generator=None) -> Tensor", normal_with_stds, {
  examples = function() return { { 1.5, samples.positive(3) } } end,
  promote_int = true,
})
random_op("normal.Tensor_Tensor(Tensor mean, Tensor std, *, Generator? generator=None) -> Tensor", normal_with_stds, {
  examples = samples.binary,
  promote_int = { "mean", "std" },
  inplace = false,
})
random_op(
  "normal.float_float(float mean, float std, SymInt[] size, *, Generator? generator=None, " .. OPTIONS .. ") -> Tensor",
  function(mean, std, ...)
    return draw(function(key, size, dtype) return normal(key, size, dtype, mean, std) end, ...)
  end,
  { examples = called_with(1, 2, { 2, 3 }) }
)
random_op(
  "normal_(Tensor(a!) self, float mean=0, float std=1, *, Generator? generator=None) -> Tensor(a!)",
  function(x, ...) return x:copy_(normal_like(x, ...)) end,
  { doc = "Fills `self` with normal random numbers.", examples = samples.call(samples.real, { 2, 3 }, 1, 2) }
)

local function noise_dtype(x) return x.dtype == "float64" and "float64" or "float32" end

local function bernoulli_each(x, p, generator)
  check(support.kind(p) == "float", "probabilities must be floats, not %s", p.dtype)
  local key = guarded_key(generator, p, 0, 1, "probabilities")
  return standard_uniform(key, x.shape, noise_dtype(p)):lt(p:expand(x.shape)):to(x.dtype)
end

local function check_probability(p) check(p >= 0 and p <= 1, "p must be from 0 to 1, not %s", p) end

--- Uniform numbers in the shape of `x`, to compare with a probability.
local function noise_like(x, generator) return standard_uniform(next_key(generator, x.device), x.shape, noise_dtype(x)) end

local function bernoulli(x, p, generator)
  check_probability(p)
  return noise_like(x, generator):lt(p):to(x.dtype)
end

local function probabilities(...) return samples.between(0.1, 0.9, ...) end

random_op(
  "bernoulli(Tensor self, *, Generator? generator=None) -> Tensor",
  function(p, generator) return bernoulli_each(p, p, generator) end,
  {
    doc = "1 with the probability `p`, which is `self` unless given, and else 0.",
    examples = samples.call(probabilities, { 2, 3 }),
    inplace = false,
  }
)
random_op("bernoulli.p(Tensor self, float p, *, Generator? generator=None) -> Tensor", bernoulli, {
  examples = samples.call(samples.real, { 2, 3 }, 0.25),
  inplace = false,
  out = "float_out",
})
random_op("bernoulli.Tensor(Tensor self, Tensor p, *, Generator? generator=None) -> Tensor", bernoulli_each, {
  examples = function() return { { samples.real(2, 3), probabilities(3) } } end,
})
random_op(
  "bernoulli_.float(Tensor(a!) self, float p=0.5, *, Generator? generator=None) -> Tensor(a!)",
  function(x, ...) return x:copy_(bernoulli(x, ...)) end,
  { doc = "Fills `self` with 1 at the probability `p`, and else with 0.", examples = samples.unary }
)

random_op(
  "multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, Generator? generator=None) -> Tensor",
  function(weights, count, replacement, generator)
    check(weights.ndim == 1 or weights.ndim == 2, "the probabilities must have 1 or 2 dims, not %d", weights.ndim)
    check(weights:is_floating_point(), "probabilities must be floats, not %s", weights.dtype)
    local categories, rows = weights:size(-1), weights.ndim == 1 and weights:unsqueeze(0) or weights
    check(count > 0, "num_samples must be positive, not %d", count)
    check(categories > 0, "there are no categories to draw from")
    check(replacement or count <= categories, "cannot draw %d of %d categories without replacement", count, categories)
    local fractions = prims.random_uniform(next_key(generator, weights.device), { #rows, count }, "float64", 0, 1)
    local choices = weighted_choice(rows, fractions, replacement)
    return weights.ndim == 1 and choices:squeeze(0) or choices
  end,
  {
    doc = "Indices drawn from each row, in proportion to its values.",
    examples = samples.call(samples.positive, { 2, 4 }, 3),
    inplace = false,
  }
)

prims:op("drop(Tensor self, Tensor noise, float p) -> Tensor", function(x, noise, p)
  local scale = p < 1 and 1 / (1 - p) or 0
  return (support.widen(x) * noise:ge(p) * scale):to(x.dtype)
end, { fuse = true, examples = function() return { { samples.real(6), probabilities(6), 0.5 } } end })

random_op("dropout(Tensor input, float p, bool train) -> Tensor", function(x, p, train)
  check_probability(p)
  if not train or p == 0 then return x end
  check(support.is_inexact(x), "the input must be float or complex, not %s", x.dtype)
  return prims.drop(x, noise_like(x), p)
end, {
  doc = "In training, zeroes each element with the probability `p`, and scales the rest by `1 / (1 - p)`.",
  examples = samples.call(samples.real, { 2, 3 }, 0.25, true),
})
random_op(
  "dropout.functional(Tensor input, float p=0.5, *, bool training=True) -> Tensor",
  function(x, p, training) return aten.dropout.default(x, p, training) end,
  { examples = samples.call(samples.real, { 2, 3 }, 0.25) }
)

random_op(
  "gumbel_softmax(Tensor logits, float tau=1., bool hard=False, *, int dim=-1) -> Tensor",
  function(logits, tau, is_hard, dim)
    check(logits:is_floating_point(), "the logits must be floats, not %s", logits.dtype)
    check(tau > 0, "tau must be positive, not %s", tau)
    local wide = support.widen(logits)
    -- The noise is finite, since the draws are below 1 and kept above 0.
    local noise = wide:rand_like():clamp_min(0x1p-126):log():neg():log():neg()
    local soft = ((wide + noise) / tau):softmax(dim)
    if not is_hard or soft:numel() == 0 then return soft:to(logits.dtype) end
    local hard = soft:zeros_like():scatter(dim, soft:argmax(dim, true), 1)
    return (hard + (soft - soft:detach())):to(logits.dtype)
  end,
  {
    doc = "`softmax` of the logits plus Gumbel noise, over `tau`. With `hard` it is one-hot, but has the soft one's gradient.",
    examples = samples.call(samples.real, { 2, 3 }, 0.5),
    inplace = false,
  }
)
