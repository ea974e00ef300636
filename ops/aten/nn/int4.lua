-- Products with 4-bit weights that stay packed.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local stacks = require("ops.lib.stacks")
local support = require("ops.lib.support")

local aten, tenon = bundled.aten, bundled.tenon
local widen = support.widen

--- The gradients unpack about this many weights at a time.
local BLOCK_WEIGHTS = 1 << 20

--- Calls `f(start, stop)` for each block of the weight's rows, and lists the results.
local function map_blocks(weight, f)
  return stacks.map_blocks(#weight, BLOCK_WEIGHTS // math.max(1, 2 * weight:size(1)), f)
end

--- The codes less 8, as `[N, groups, group_size]`.
local function centred_codes(weight, group_size, dtype)
  local codes = aten.stack({ weight >> 4, weight & 15 }, -1)
  return codes:reshape({ #weight, 2 * weight:size(1) // group_size, group_size }):to(dtype) - 8
end

local function gradient_of_x(cotangent, weight, group_size, pairs)
  local total
  map_blocks(weight, function(start, stop)
    local own = pairs:slice(1, start, stop):to(cotangent.dtype):transpose(0, 1)
    local codes = centred_codes(weight:slice(0, start, stop), group_size, cotangent.dtype)
    local term = cotangent:slice(-1, start, stop):matmul((codes * own:slice(2, 0, 1) + own:slice(2, 1)):flatten(1))
    total = total and total + term or term
  end)
  return total
end

local function gradient_of_pairs(cotangent, x, weight, group_size)
  cotangent, x = cotangent:unsqueeze(0):flatten(0, -2), x:unsqueeze(0):flatten(0, -2)
  local blocks = map_blocks(weight, function(start, stop)
    local codes = centred_codes(weight:slice(0, start, stop), group_size, x.dtype)
    local of_weights = cotangent:slice(1, start, stop).mT:mm(x):view(codes.shape)
    return aten.stack({ (of_weights * codes):sum(2), of_weights:sum(2) }, -1)
  end)
  return aten.cat(blocks):transpose(0, 1)
end

local SCHEMA = "int4_matmul(Tensor x, Tensor weight, int group_size, Tensor scales_and_zeros, *, "
  .. "ScalarType? activation_dtype=None) -> Tensor"

-- Rounding has no useful derivative, so the rules are those of the exact product whatever `activation_dtype` is.
tenon:op(SCHEMA, "int4_matmul", {
  vjp = function(cotangent, _, x, weight, group_size, pairs)
    local function of_x() return gradient_of_x(widen(cotangent), weight, group_size, pairs) end
    local function of_pairs() return gradient_of_pairs(widen(cotangent), widen(x), weight, group_size) end
    return of_x, nil, nil, of_pairs
  end,
  jvp = function(tangents, _, x, weight, group_size, pairs)
    local from_x = tangents[1] and tenon.int4_matmul(tangents[1], weight, group_size, pairs)
    local from_pairs = tangents[4] and tenon.int4_matmul(x, weight, group_size, tangents[4])
    return from_x and from_pairs and from_x + from_pairs or from_x or from_pairs
  end,
  batch = function(batched, x, weight, group_size, pairs, activation_dtype)
    local options = { activation_dtype = activation_dtype }
    if not (batched[2] or batched[4]) then return tenon.int4_matmul(x, weight, group_size, pairs, options) end
    local size = support.batch_size(batched, x, weight, group_size, pairs)
    x, weight = support.with_batch(x, batched[1], size), support.with_batch(weight, batched[2], size)
    pairs = support.with_batch(pairs, batched[4], size)
    if size == 0 then return x:new_empty(support.concat(support.sub(x.shape, 1, x.ndim - 1), weight:size(1))) end
    return aten.stack(
      support.map(
        support.range(0, size),
        function(i) return tenon.int4_matmul(x[i], weight[i], group_size, pairs[i], options) end
      )
    )
  end,
  doc = "`linear` with 4-bit weights: uint8 `[N, K / 2]`, even columns in the high halves. A weight is "
    .. "`(code - 8) * scale + zero`, with its group's pair from `[K / group_size, N, 2]`. Frozen weights are fastest. "
    .. '`activation_dtype = "int8"` first rounds each 32 neighbours in `x` to 255 levels, which is faster still.',
  examples = function()
    return { { samples.real(2, 16), samples.integers(256, 3, 8):byte(), 8, samples.real(2, 3, 2) } }
  end,
  inplace = false,
})
