-- Sums that pass over NaN, covariances and integrals.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check = support.check

local function on_matrix(...) return samples.call(samples.real, { 3, 4 }, ...) end

local OVER_DIMS = "(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"

aten:op(
  "nansum" .. OVER_DIMS,
  function(x, dims, keepdim, dtype)
    return aten.sum.dim_IntList(
      support.is_inexact(x) and aten.where(x:eq(x), x, 0) or x,
      dims,
      keepdim,
      { dtype = dtype }
    )
  end,
  { fuse = true, doc = "The `sum` of the elements that are not NaN.", examples = on_matrix(1), inplace = false }
)

aten:op("nanmean" .. OVER_DIMS, function(x, dims, keepdim, dtype)
  dtype = dtype or x.dtype
  check(support.is_inexact(dtype), "this needs a float or complex tensor, not %s; convert it with :float()", dtype)
  local counts = aten.sum.dim_IntList(x:eq(x), dims, keepdim)
  return (support.widen(x:to(dtype)):nansum(dims, keepdim) / counts):to(dtype)
end, { fuse = true, doc = "The `mean` of the elements that are not NaN.", examples = on_matrix(1), inplace = false })

aten:op(
  "aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
  function(x, dim, keepdim) return x:amin({ dim }, keepdim), x:amax({ dim }, keepdim) end,
  { doc = "`amin` and `amax` together.", examples = on_matrix({ dim = 1 }) }
)

local function covariance(x, correction, frequencies, importances)
  check(x.ndim <= 2, "the input must be [variables, observations] or a vector, not %s", x.shape)
  local rows = support.widen(x):atleast_2d()
  local count, real_dtype = rows:size(1), floats.real_dtype(rows.dtype)
  local function per_observation(name, values) return values and floats.shaped(name, values, { count }):to(real_dtype) end
  frequencies, importances = per_observation("fweights", frequencies), per_observation("aweights", importances)
  local weights = frequencies and importances and frequencies * importances or frequencies or importances
  if not weights then
    local deviations = floats.centre(rows, { 1 })
    return deviations:matmul(deviations:adjoint()) / math.max(count - correction * 1.0, 0)
  end
  local total = weights:sum()
  local deviations = rows - (rows * weights):sum(1, true) / total
  local freedom = total - correction * (importances and (weights * importances):sum() / total or 1)
  return (deviations * weights):matmul(deviations:adjoint()) / freedom:clamp_min(0)
end

aten:op(
  "cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor",
  function(x, ...) return covariance(x, ...):squeeze():to(x.dtype) end,
  {
    promote_int = true,
    doc = "The covariances of the rows. `fweights` are the frequencies of the columns, and `aweights` their importance.",
    examples = function() return { { samples.real(2, 4) }, { samples.real(2, 4), { aweights = samples.positive(4) } } } end,
    inplace = false,
  }
)

aten:op("corrcoef(Tensor self) -> Tensor", function(x)
  local covariances = covariance(x, 1)
  local spreads = covariances:diagonal():real():sqrt()
  local ratios = covariances / spreads / spreads:unsqueeze(1)
  return (x:is_complex() and ratios or ratios:clamp(-1, 1)):squeeze():to(x.dtype)
end, { promote_int = true, doc = "Pearson's correlations of the rows.", examples = on_matrix(), inplace = false })

--- Twice the area of each trapezoid, for a number or a tensor of widths.
local function doubled_areas(y, widths, dim)
  check(y.ndim > 0, "a 0-d tensor has no dim to integrate along")
  return (y:slice(dim, 0, -1) + y:slice(dim, 1)) * widths
end

local function widths_from(x, y, dim)
  dim = support.wrap_dim(dim, y.ndim)
  if x.ndim == 1 and y.ndim > 1 then
    x = x:view(support.map(y.shape, function(_, i) return i == dim + 1 and #x or 1 end))
  end
  check(x.ndim > 0 and x:size(dim - y.ndim) == y:size(dim), "the points %s do not fit the values %s", x.shape, y.shape)
  return x:diff(1, dim - y.ndim), dim - y.ndim
end

for name, total in pairs({ trapezoid = "sum", cumulative_trapezoid = "cumsum" }) do
  local function integrate(y, widths, dim) return aten[total](doubled_areas(y, widths, dim), dim) / 2 end
  aten:op(
    name .. ".x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
    function(y, x, dim) return integrate(y, widths_from(x, y, dim)) end,
    {
      doc = ("The %sintegral along a dim by the trapezoid rule."):format(total == "cumsum" and "running " or ""),
      examples = function() return { { samples.real(2, 4), samples.positive(4) } } end,
      inplace = false,
    }
  )
  aten:op(name .. ".dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", integrate, {
    examples = on_matrix({ dx = 0.5, dim = 0 }),
    inplace = false,
  })
end
