-- Distances between points, which are the rows of matrices.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local stacks = require("ops.lib.stacks")
local support = require("ops.lib.support")

local aten = bundled.aten
local widen = support.widen

--- The rules hold about this many differences of coordinates at a time.
local BLOCK_DIFFERENCES = 1 << 18

--- Calls `f(slopes, start, stop)` for blocks of the rows of `x1`, and joins the results. `slopes[..., i, j, k]` is how
--- the distance from point i to point j grows with their difference in coordinate k.
local function map_slopes(x1, x2, distances, p, f)
  if x1.dtype ~= support.working_dtype(x1.dtype) then
    x1, x2 = widen(x1), widen(x2)
    distances = aten._cdist_forward(x1, x2, p, nil)
  end
  local rows = x1:size(-2)
  local step = BLOCK_DIFFERENCES // math.max(1, distances:numel() // math.max(1, rows) * x1:size(-1))
  local blocks = stacks.map_blocks(rows, step, function(start, stop)
    local differences = x1:slice(-2, start, stop):unsqueeze(-2) - x2:unsqueeze(-3)
    local slopes, lengths = differences:sign(), distances:slice(-2, start, stop):unsqueeze(-1)
    if p == math.huge then
      slopes = slopes * differences:abs():eq(lengths)
    elseif p ~= 1 then
      local shares = differences:abs() / aten.where(lengths:eq(0), 1, lengths)
      slopes = slopes * aten.where(shares:eq(0), 1, shares) ^ (p - 1)
    end
    return f(slopes, start, stop)
  end)
  return aten.cat(blocks, -2)
end

--- The Euclidean gradient is a product of matrices. Its terms cancel where points are close, hence float64.
local function euclidean_vjp(cotangent, distances, x1, x2)
  local coincide = distances:eq(0)
  local weights = aten.where(coincide, 0, cotangent:double() / aten.where(coincide, 1, distances:double()))
  local function pulls(of_pairs, x, others) return of_pairs:sum(-1, true) * x - of_pairs:matmul(others:double()) end
  return function() return pulls(weights, x1, x2) end, function() return pulls(weights.mT, x2, x1) end
end

aten:op("_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor", "cross_distances", {
  vjp = function(cotangent, distances, x1, x2, p)
    if p == 0 then return nil end
    if p == 2 then return euclidean_vjp(cotangent, distances, x1, x2) end
    local of_x2 = 0
    local of_x1 = map_slopes(x1, x2, distances, p, function(slopes, start, stop)
      local pulls = slopes * cotangent:slice(-2, start, stop):unsqueeze(-1)
      of_x2 = of_x2 - pulls:sum(-3)
      return pulls:sum(-2)
    end)
    return of_x1, of_x2
  end,
  jvp = function(tangents, distances, x1, x2, p)
    if p == 0 then return nil end
    local first, second = widen(tangents[1] or x1:zeros_like()), widen(tangents[2] or x2:zeros_like())
    return map_slopes(
      x1,
      x2,
      distances,
      p,
      function(slopes, start, stop)
        return (slopes * (first:slice(-2, start, stop):unsqueeze(-2) - second:unsqueeze(-3))):sum(-1)
      end
    )
  end,
  batch = function(batched, x1, x2, p, mode)
    x1, x2 = stacks.align(batched, x1, x2)
    return aten._cdist_forward(x1, x2, p, mode)
  end,
  doc = "The p-norm distance from each row of `x1` to each row of `x2`. Every `compute_mode` sums exact differences.",
  examples = function()
    return support.map(
      { 1, 2, 2.5, math.huge },
      function(p) return table.pack(samples.real(2, 3, 4), samples.positive(2, 4) ^ 2, p, nil) end
    )
  end,
  inplace = false,
})

--- Where the elements above the diagonal lie in a flattened square matrix.
local function upper_places(x)
  local size = #x
  local count, column = size * (size - 1) // 2, aten.arange(size, { device = x.device })
  local row = column:unsqueeze(1)
  local rank = aten.where(column:gt(row), row * (2 * size - 1 - row) // 2 + column - row - 1, count)
  return column:new_zeros({ count + 1 }):index_put({ rank }, row * size + column):slice(0, 0, count)
end

aten:op("_pdist_forward(Tensor self, float p=2.) -> Tensor", "pair_distances", {
  composite = function(x, p)
    support.check(x.ndim == 2, "the points must be [N, D], not %s", x.shape)
    return aten._cdist_forward(x, x, p, nil):flatten():index_select(0, upper_places(x))
  end,
  doc = "The p-norm distance from each row to each later row, in one list.",
  examples = function() return { { samples.real(4, 3) ^ 3 }, { samples.real(3, 2) ^ 3, 1.5 } } end,
  inplace = false,
})

aten:op(
  "cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor",
  function(x1, x2, p, mode) return aten._cdist_forward(x1, x2, p, mode or core.none) end,
  {
    doc = "The p-norm distance from each row of `x1` to each row of `x2`.",
    examples = function() return { { samples.real(2, 3, 4), samples.positive(2, 4) ^ 2 } } end,
    inplace = false,
  }
)

aten:op("pdist(Tensor self, float p=2.) -> Tensor", function(x, p) return aten._pdist_forward(x, p) end, {
  doc = "The p-norm distance from each row to each later row, in one list.",
  examples = function() return { { samples.real(4, 3) ^ 3 } } end,
  inplace = false,
})

aten:op(
  "dist(Tensor self, Tensor other, Scalar p=2) -> Tensor",
  function(x, other, p) return (x - other):linalg_vector_norm(p) end,
  { fuse = true, doc = "The p-norm of `self - other`.", examples = samples.binary, inplace = false }
)

aten:op(
  "pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=1e-06, bool keepdim=False) -> Tensor",
  function(x1, x2, p, eps, keepdim) return (x1 - x2 + eps):linalg_vector_norm(p, -1, keepdim) end,
  {
    fuse = true,
    doc = "The p-norm of `x1 - x2 + eps` along the last dim.",
    examples = samples.binary,
    inplace = false,
  }
)
