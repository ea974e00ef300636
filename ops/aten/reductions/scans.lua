-- Running sums and products along a dim.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local conj = support.conj

-- The primitives take tensors of at least one dim, and a dim that counts from 0.

local function reversed(x, dim) return x:slice(dim, nil, nil, -1) end

--- Moves each element one place on along `dim`, and puts `first` in front.
local function shifted(x, dim, first) return aten.cat({ x:slice(dim, 0, 1):full_like(first), x:slice(dim, 0, -1) }, dim) end

--- The transpose of `recurrence`, which runs from the far end.
local function backward_recurrence(terms, dim, dtype, factors)
  return prims.recurrence(reversed(terms, dim), dim, dtype, shifted(reversed(conj(factors), dim), dim, 0)):flip({ dim })
end

local function running(name, kernel, options)
  function options.batch(_, x, dim, dtype) return prims[name](x, dim + 1, dtype) end
  options.examples = samples.call(samples.real, { 2, 4, 2 }, 1, "float64")
  prims:op(name .. "(Tensor self, int dim, ScalarType dtype) -> Tensor", kernel, options)
end

running("cumsum", "scan_sum", {
  vjp = function(cotangent, _, _, dim, dtype) return prims.cumsum(reversed(cotangent, dim), dim, dtype):flip({ dim }) end,
  jvp = function(tangents, _, _, dim, dtype) return prims.cumsum(tangents[1], dim, dtype) end,
})

-- These rules never divide, so derivatives of every order are right where factors are 0.
running("cumprod", "scan_product", {
  vjp = function(cotangent, products, x, dim, dtype)
    return conj(shifted(products, dim, 1)) * backward_recurrence(cotangent, dim, dtype, x)
  end,
  jvp = function(tangents, products, x, dim, dtype)
    return prims.recurrence(tangents[1] * shifted(products, dim, 1), dim, dtype, x)
  end,
})

-- result[i] = result[i - 1] * factors[i] + self[i]
prims:op("recurrence(Tensor self, int dim, ScalarType dtype, Tensor factors) -> Tensor", "scan_recurrence", {
  vjp = function(cotangent, totals, _, dim, dtype, factors)
    local gradient = backward_recurrence(cotangent, dim, dtype, factors)
    return gradient, nil, nil, function() return gradient * conj(shifted(totals, dim, 0)) end
  end,
  batch = function(batched, terms, dim, dtype, factors)
    local size = support.batch_size(batched, terms, dim, dtype, factors)
    terms, factors = support.with_batch(terms, batched[1], size), support.with_batch(factors, batched[4], size)
    return prims.recurrence(terms, dim + 1, dtype, factors)
  end,
  examples = function() return { { samples.real(2, 4), 1, "float64", samples.real(2, 4) } } end,
})

for name, total in pairs({ cumsum = "sum", cumprod = "product" }) do
  aten:op(name .. "(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", function(x, dim, dtype)
    dim = support.wrap_dim(dim, x.ndim)
    if dtype then x = x:to(dtype) end
    dtype = dtype or (support.is_inexact(x) or x.dtype == "uint64") and x.dtype or "int64"
    return x.ndim == 0 and x:to(dtype) or prims[name](x, dim, dtype)
  end, {
    doc = "The running " .. total .. " along a dim. Integers accumulate in 64 bits.",
    examples = function() return { { samples.real(2, 4), -1 }, { samples.complex(3, 2), 0 } } end,
  })
end
