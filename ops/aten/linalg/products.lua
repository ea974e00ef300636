-- Products of matrices and vectors.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local stacks = require("ops.lib.stacks")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, conj, widen = support.check, support.conj, support.widen

--- Gives an `examples` function with a real and a complex call: tensors of the given shapes, then the keywords.
local function of_shapes(shapes, keywords)
  return function()
    return support.map({ samples.real, samples.complex }, function(make)
      local arguments = support.map(shapes, function(shape) return make(table.unpack(shape)) end)
      arguments[#arguments + 1] = keywords
      return arguments
    end)
  end
end

local function adjoint(x) return conj(x).mT end

--- A change of the product, less the elements that the clamp holds.
local function unclamped(change, product, low, high)
  if low then change = aten.where(product:gt(low), change, 0) end
  return high and aten.where(product:lt(high), change, 0) or change
end

--- `adjoint(a) @ b` for an argument of `ndim` dims. The sum over batch dims that it lacks joins the product's own.
local function summed_product(a, b, ndim)
  if ndim > 2 or b.ndim == 2 or a.ndim ~= b.ndim then return prims.matmul(adjoint(a), b) end
  return prims.matmul(adjoint(a:flatten(0, -2)), b:flatten(0, -2))
end

prims:op("matmul(Tensor a, Tensor b, Tensor? addend=None, Scalar? low=None, Scalar? high=None) -> Tensor", "matmul", {
  role = "product",
  vjp = function(cotangent, product, a, b, addend, low, high)
    cotangent = unclamped(cotangent, product, low, high)
    local function of_a()
      if a.ndim == 2 and b.ndim > 2 then return summed_product(b.mT, cotangent.mT, 2).mT end
      return prims.matmul(cotangent, adjoint(b))
    end
    local function of_b()
      -- A transposed weight gets a gradient in its own order, so that an update reads both straight through.
      if b:stride(-1) > b:stride(-2) then return conj(summed_product(cotangent, a, b.ndim)).mT end
      return summed_product(a, cotangent, b.ndim)
    end
    return of_a, of_b, addend and cotangent
  end,
  jvp = function(tangents, product, a, b, _, low, high)
    local total = tangents[3]
    if tangents[1] then total = prims.matmul(tangents[1], b, total) end
    if tangents[2] then total = prims.matmul(a, tangents[2], total) end
    return unclamped(total, product, low, high)
  end,
  batch = function(batched, a, b, addend, low, high)
    if not (batched[1] or batched[2]) then
      a, batched = support.with_batch(a, false, #addend), { true, false, true }
    end
    a, b, addend = stacks.align(batched, a, b, addend)
    return prims.matmul(a, b, addend, low, high)
  end,
  epilogue = { addend = "addend", low = "low", high = "high" },
  examples = function()
    local real, complex = samples.real, samples.complex
    return {
      { real(2, 3, 4), real(4, 2), real(2) },
      { real(2, 1, 2, 3), real(3, 3, 2), real(3, 1, 1), -1.5, 2.5 },
      { complex(3, 4), complex(2, 4, 2) },
      { complex(2, 3, 4), complex(2, 4).mT },
    }
  end,
  inplace = false,
})

-- These test first and describe after, because reading a shape makes a table.
local function check_dims(x, name, ndim)
  if x.ndim == ndim then return end
  check(false, "%s must have %d dim%s, but is %s", name, ndim, ndim == 1 and "" or "s", x.shape)
end

local function check_inner(a, b, size, other_size)
  if size == other_size then return end
  check(false, "cannot multiply %s by %s: the inner sizes %d and %d differ", a.shape, b.shape, size, other_size)
end

local function matmul(a, b)
  local a_ndim, b_ndim = a.ndim, b.ndim
  if a_ndim > 1 and b_ndim > 1 then return prims.matmul(a, b) end
  if a_ndim == 0 or b_ndim == 0 then
    check(false, "cannot multiply %s by %s: each needs at least 1 dim; use * to scale", a.shape, b.shape)
  end
  check_inner(a, b, a:size(-1), b:size(b_ndim == 1 and -1 or -2))
  if b_ndim > 1 then return prims.matmul(a:unsqueeze(0), b):select(-2, 0) end
  if a_ndim > 1 then return prims.matmul(a, b:unsqueeze(1)):select(-1, 0) end
  return prims.matmul(a:unsqueeze(0), b:unsqueeze(1)):view({})
end

aten:op("matmul(Tensor self, Tensor other) -> Tensor", matmul, {
  doc = "The matrix product over the last two dims, broadcasting the others. Either operand may be a vector.",
  examples = function()
    local real = samples.real
    return { { real(2, 3, 4), real(4, 2) }, { real(3), real(2, 3, 2) }, { real(2, 3), real(3) }, { real(3), real(3) } }
  end,
  inplace = false,
})

aten:op("mm(Tensor self, Tensor mat2) -> Tensor", function(a, b)
  check_dims(a, "self", 2)
  check_dims(b, "mat2", 2)
  return prims.matmul(a, b)
end, { doc = "The product of two matrices.", examples = of_shapes({ { 2, 3 }, { 3, 4 } }), inplace = false })

local function check_batches(a, a_name, b, b_name)
  check_dims(a, a_name, 3)
  check_dims(b, b_name, 3)
  check(#a == #b, "the batch sizes %d and %d differ; matmul broadcasts them", #a, #b)
end

aten:op("bmm(Tensor self, Tensor mat2) -> Tensor", function(a, b)
  check_batches(a, "self", b, "mat2")
  return prims.matmul(a, b)
end, {
  doc = "The products of two batches of matrices.",
  examples = of_shapes({ { 2, 2, 3 }, { 2, 3, 2 } }),
  inplace = false,
})

aten:op("mv(Tensor self, Tensor vec) -> Tensor", function(matrix, vector)
  check_dims(matrix, "self", 2)
  check_dims(vector, "vec", 1)
  return matmul(matrix, vector)
end, { doc = "The product of a matrix and a vector.", examples = of_shapes({ { 2, 3 }, { 3 } }), inplace = false })

aten:op("dot(Tensor self, Tensor tensor) -> Tensor", function(a, b)
  check_dims(a, "self", 1)
  check_dims(b, "tensor", 1)
  return matmul(a, b)
end, { doc = "The inner product of two vectors.", examples = of_shapes({ { 3 }, { 3 } }), inplace = false })

aten:op("vdot(Tensor self, Tensor other) -> Tensor", function(a, b)
  check_dims(a, "self", 1)
  check_dims(b, "other", 1)
  return matmul(conj(a), b)
end, { doc = "`dot` with `self` conjugated.", examples = of_shapes({ { 3 }, { 3 } }), inplace = false })

aten:op("outer(Tensor self, Tensor vec2) -> Tensor", function(a, b)
  check_dims(a, "self", 1)
  check_dims(b, "vec2", 1)
  return a:unsqueeze(1) * b
end, { doc = "The matrix of `self[i] * vec2[j]`.", examples = of_shapes({ { 3 }, { 2 } }), inplace = false })

--- A number given for the addend takes the dtype of the product.
local function as_addend(x, factor) return x and core.is_weak(x) and x:to(factor.dtype) or x end

--- `beta * x + alpha * (a @ b)`. A term whose factor is 0 is not read, so its NaNs do not spread.
local function add_product(x, a, b, beta, alpha)
  x = as_addend(x, a)
  if beta == 1 and alpha == 1 then return prims.matmul(a, b, x) end
  local dtype = a.dtype
  check(x.dtype == dtype and b.dtype == dtype, "the dtypes %s, %s and %s must be the same", x.dtype, dtype, b.dtype)
  if not support.is_inexact(dtype) then
    beta, alpha = a:new_full({}, beta), a:new_full({}, alpha)
    return prims.matmul(a * alpha, b, x * beta)
  end
  check(a:is_complex() or not (core.is_cnumber(beta) or core.is_cnumber(alpha)), "real tensors need real factors")
  if alpha == 0 then
    check_inner(a, b, a:size(-1), b:size(-2))
    a, b = a:slice(-1, 0, 0), b:slice(-2, 0, 0)
  end
  local product = prims.matmul(widen(a), widen(b))
  x = x:expand(product.shape)
  if beta == 0 then return (alpha == 1 and product or product * alpha):to(dtype) end
  return (beta == 1 and widen(x) or widen(x) * beta):add(product, { alpha = alpha }):to(dtype)
end

local FACTORS = ", *, Scalar beta=1, Scalar alpha=1) -> Tensor"

aten:op("addmm(Tensor self, Tensor mat1, Tensor mat2" .. FACTORS, function(x, a, b, beta, alpha)
  check_dims(a, "mat1", 2)
  check_dims(b, "mat2", 2)
  return add_product(x, a, b, beta, alpha)
end, {
  doc = "`beta * self + alpha * mm(mat1, mat2)`. With `beta` 0, NaN in `self` is ignored.",
  examples = of_shapes({ { 2, 4 }, { 2, 3 }, { 3, 4 } }, { beta = 0.5, alpha = 2 }),
})

aten:op("addmv(Tensor self, Tensor mat, Tensor vec" .. FACTORS, function(x, matrix, vector, beta, alpha)
  check_dims(matrix, "mat", 2)
  check_dims(vector, "vec", 1)
  check_inner(matrix, vector, matrix:size(1), #vector)
  local column = as_addend(x, matrix):expand({ #matrix }):unsqueeze(1)
  return add_product(column, matrix, vector:unsqueeze(1), beta, alpha):select(1, 0)
end, { doc = "`beta * self + alpha * mv(mat, vec)`.", examples = of_shapes({ { 2 }, { 2, 3 }, { 3 } }) })

aten:op("baddbmm(Tensor self, Tensor batch1, Tensor batch2" .. FACTORS, function(x, a, b, beta, alpha)
  check_batches(a, "batch1", b, "batch2")
  return add_product(x, a, b, beta, alpha)
end, {
  doc = "`beta * self + alpha * bmm(batch1, batch2)`.",
  examples = of_shapes({ { 2, 2, 2 }, { 2, 2, 3 }, { 2, 3, 2 } }, { alpha = -1.5 }),
})

aten:op("addbmm(Tensor self, Tensor batch1, Tensor batch2" .. FACTORS, function(x, a, b, beta, alpha)
  check_batches(a, "batch1", b, "batch2")
  check_inner(a, b, a:size(2), b:size(1))
  return add_product(x, a:transpose(0, 1):flatten(1), b:flatten(0, 1), beta, alpha)
end, {
  doc = "`beta * self + alpha * sum(bmm(batch1, batch2), 0)`.",
  examples = of_shapes({ { 2, 2 }, { 2, 2, 3 }, { 2, 3, 2 } }, { alpha = -1.5 }),
})

aten:op("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", function(x, weight, bias)
  if x.ndim == 0 or weight.ndim == 0 or weight.ndim > 2 or x:size(-1) ~= weight:size(-1) then
    check(false, "cannot apply a weight of %s to %s: they must be [out, in] and [..., in]", weight.shape, x.shape)
  end
  bias = as_addend(bias, x)
  if weight.ndim == 1 then return bias and matmul(x, weight) + bias or matmul(x, weight) end
  if x.ndim == 1 then return prims.matmul(x:unsqueeze(0), weight:transpose(0, 1), bias):select(0, 0) end
  return prims.matmul(x, weight:transpose(0, 1), bias)
end, {
  doc = "`matmul(input, weight.T) + bias`.",
  examples = of_shapes({ { 2, 2, 3 }, { 4, 3 }, { 4 } }),
  inplace = false,
})
