-- The custom ops of ExecuTorch's Vulkan backend. This file uses the public API alone, so it is a model for a library of
-- your own. No op here needs a rule: shapes, gradients, batching and the in-place and out forms follow from the bodies.
local tn = require("tenon")

local lib = tn.Library("et_vk", "DEF")

--- Scattered float64 values from -1 to 1, for the examples that `tenon --check` runs.
local function sample(...)
  local shape = { ... }
  return (tn.arange(tn.empty(shape):numel(), { dtype = "float64" }) * 2.4 + #shape):sin():view(shape)
end

lib:op("prepack(Tensor x) -> Tensor", function(x) return x:frozen() end, {
  doc = "A read-only copy, on which kernels may keep the layouts that they pack it into.",
  inplace = false,
  examples = function() return { { sample(2, 3) } } end,
})

lib:op(
  [[conv_with_clamp(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, SymInt[] dilation,
    bool transposed, SymInt[] output_padding, SymInt groups, Scalar? output_min, Scalar? output_max) -> Tensor]],
  function(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups, low, high)
    local y = tn.convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups)
    return (low or high) and y:clamp(low, high) or y
  end,
  {
    doc = "A convolution, then a clamp by whichever bounds are given, in one pass.",
    fuse = true,
    inplace = false,
    examples = function()
      return {
        { sample(1, 2, 4, 3), sample(3, 2, 2, 2), sample(3), { 1, 1 }, { 1, 0 }, { 1, 1 }, false, { 0, 0 }, 1, 0, 1 },
        { sample(2, 2, 3), sample(2, 1, 3), tn.none, { 2 }, { 1 }, { 1 }, true, { 1 }, 2, tn.none, 0.5 },
      }
    end,
  }
)

local function grid_priors(x, stride, offset)
  tn.check(x.ndim >= 2, "the input is %s; its last two dims must be a height and a width", x.shape)
  local height, width = x:size(-2), x:size(-1)
  local like = { dtype = "float32", device = x.device }
  local function centres(count) return (tn.arange(count, like) + offset) * stride end
  local across, down = centres(width):expand(height, width), centres(height):unsqueeze(1):expand(height, width)
  return tn.stack({ across, down }, -1):view(height * width, 2)
end

lib:op("grid_priors(Tensor self, int stride, float offset) -> Tensor", grid_priors, {
  doc = "The point ((w + offset) * stride, (h + offset) * stride) for each cell of the last two dims, row by row.",
  inplace = false,
  examples = function() return { { sample(1, 2, 3), 8, 0.5 } } end,
})

lib:op(
  "grid_priors_out(Tensor self, int stride, float offset, *, Tensor(a!) out) -> Tensor(a!)",
  function(x, stride, offset, out) return tn.ops.et_vk.grid_priors(x, stride, offset, { out = out }) end,
  {
    doc = "`grid_priors`, written to `out`.",
    examples = function() return { { sample(1, 2, 3), 8, 0.5, { out = tn.zeros(6, 2) } } } end,
  }
)

lib:op(
  "linear_weight_int4(Tensor self, Tensor mat2, int qGroupSize, Tensor qScaleAndZeros, int inner_k_tiles) -> Tensor",
  function(x, weight, group_size, scales_and_zeros)
    return tn.ops.tenon.int4_matmul(x, weight, group_size, scales_and_zeros)
  end,
  {
    doc = "`self` times transposed 4-bit weights, which stay packed. `inner_k_tiles` does not change the result.",
    inplace = false,
    examples = function()
      local weight = (tn.arange(3 * 16) * 37):to("uint8"):view(3, 16)
      return { { sample(2, 32), weight, 32, sample(1, 3, 2), 2 } }
    end,
  }
)

--- Turns each pair of neighbours in the last dim of `x` by an angle.
local function rotate(name, x, cos, sin)
  tn.check(x.ndim == 4, "%s is %s; it must be [batch, seq, heads, dim]", name, x.shape)
  local seq, heads, dim = x:size(1), x:size(2), x:size(3)
  tn.check(dim % 2 == 0, "%s is %s; its last dim must be even, to form pairs", name, x.shape)
  local function angles(factors)
    local fits_heads = factors.ndim == 2 or (factors.ndim == 3 and factors:size(1) == heads)
    local fits = fits_heads and #factors == seq and factors:size(-1) == dim // 2
    local message = "the frequencies are %s; for %s they must be %s or %s"
    tn.check(fits, message, factors.shape, name, { seq, dim // 2 }, { seq, heads, dim // 2 })
    return (factors.ndim == 2 and factors:unsqueeze(1) or factors):float()
  end
  cos, sin = angles(cos), angles(sin)
  local even, odd = x["..., 0::2"]:float(), x["..., 1::2"]:float()
  return tn.stack({ (even * cos - odd * sin):type_as(x), (even * sin + odd * cos):type_as(x) }, -1):flatten(3)
end

lib:op(
  "apply_rotary_emb(Tensor xq, Tensor xk, Tensor freqs_cos, Tensor freqs_sin) -> (Tensor, Tensor)",
  function(xq, xk, cos, sin) return rotate("xq", xq, cos, sin), rotate("xk", xk, cos, sin) end,
  {
    doc = "Rotary position embedding: turns neighbouring pairs of queries and keys, in float32.",
    fuse = true,
    check_grad = false, -- Finite differences need more precision than float32 has.
    examples = function()
      local angles = sample(3, 2)
      return { { sample(1, 3, 2, 4), sample(1, 3, 1, 4), angles:cos(), angles:sin() } }
    end,
  }
)
