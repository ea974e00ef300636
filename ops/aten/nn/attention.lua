-- Scaled dot-product attention. The primitive and the rules all take the queries a block at a time.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local stacks = require("ops.lib.stacks")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, widen = support.check, support.widen

--- A block has about this many scores, but no fewer queries than keep its products efficient.
local BLOCK_SCORES, FEWEST_QUERIES = 1 << 19, 96

prims:op("attention_weights(Tensor scores) -> Tensor", function(scores)
  local top = scores:amax(-1, true)
  local weights = (scores - aten.where(top:eq(-math.huge), 0, top)):exp()
  local total = weights:sum(-1, true)
  return weights / aten.where(total:eq(0), 1, total)
end, { fuse = true, examples = samples.unary })

-- The softmax's Jacobian is symmetric, so this serves both modes.
prims:op(
  "attention_weights_change(Tensor weights, Tensor change) -> Tensor",
  function(weights, change) return weights * (change - (weights * change):sum(-1, true)) end,
  { fuse = true, examples = samples.binary }
)

---@class tenon.AttentionBlock
---@field scores tenon.Tensor
---@field queries fun(x: tenon.Tensor): tenon.Tensor The block's rows of a tensor that has one for each query.
---@field keys fun(x: tenon.Tensor): tenon.Tensor Likewise for the keys that the block can see.
---@field pairs fun(x: tenon.Tensor): tenon.Tensor The block's part of a tensor that broadcasts to the scores.

local function batch_shape(x) return support.sub(x.shape, 1, x.ndim - 2) end

--- Lists `f(block)` for each block of queries. `query` and `key` are in their working dtype.
local function map_blocks(query, key, mask, is_causal, scale, f)
  local length, keys = query:size(-2), key:size(-2)
  local batch = support.broadcast_shapes(batch_shape(query), batch_shape(key))
  local step = math.max(FEWEST_QUERIES, BLOCK_SCORES // math.max(1, support.product(batch) * keys))
  return stacks.map_blocks(length, step, function(start, stop)
    local seen, block = is_causal and math.min(stop, keys) or keys, {}
    function block.queries(x) return x:slice(-2, start, stop) end
    function block.keys(x) return x:slice(-2, 0, seen) end
    function block.pairs(x)
      return block.queries(x:expand(support.broadcast_shapes(x.shape, { length, keys }))):slice(-1, 0, seen)
    end
    local scores = prims.matmul(block.queries(query) * scale, block.keys(key).mT)
    if mask and mask.dtype == "bool" then
      scores = aten.where(block.pairs(mask), scores, -math.huge)
    elseif mask then
      scores = scores + block.pairs(mask):to(scores.dtype)
    end
    if is_causal then
      local on_device = { device = query.device }
      local is_future = aten.arange(seen, on_device):gt(aten.arange(start, stop, on_device):unsqueeze(1))
      scores = aten.where(is_future, -math.huge, scores)
    end
    block.scores = scores
    return f(block)
  end)
end

local function weights_of(block)
  return block.scores:size(-1) > 0 and prims.attention_weights(block.scores) or block.scores
end

local function attend(query, key, value, mask, is_causal, scale, dropout_p)
  local values = widen(value)
  local blocks = map_blocks(widen(query), widen(key), mask, is_causal, scale, function(block)
    local weights = weights_of(block)
    return prims.matmul(dropout_p and aten.dropout(weights, dropout_p, true) or weights, block.keys(values))
  end)
  return aten.cat(blocks, -2):to(query.dtype)
end

--- `x` with zeros added to its last dim, or with `dim` -2 to the one before, up to `size`.
local function extended(x, dim, size)
  if not x or x:size(dim) == size then return x end
  return x:constant_pad_nd(dim == -1 and { 0, size - x:size(dim) } or { 0, 0, 0, size - x:size(dim) })
end

--- Sums `x` over the dims but the last along which `other` broadcasts to it.
local function summed_like(x, other)
  for dim = -x.ndim, -2 do
    if -dim > other.ndim or other:size(dim) == 1 then x = x:sum(dim, true) end
  end
  return x
end

--- The gradients for the query, the key and the value. `derive(block)` gives a block's weights and its scores' gradient.
local function operand_gradients(cotangent, query, key, mask, is_causal, scale, derive)
  local keys, of_key, of_value = key:size(-2), nil, nil
  local of_queries = map_blocks(query, key, mask, is_causal, scale, function(block)
    local weights, change = derive(block)
    local seen = weights:size(-1)
    of_value = prims.matmul(weights.mT, block.queries(cotangent), extended(of_value, -2, seen))
    of_key = prims.matmul(change.mT, block.queries(query) * scale, extended(of_key, -2, seen))
    return prims.matmul(change, block.keys(key)) * scale
  end)
  return aten.cat(of_queries, -2), extended(of_key, -2, keys), extended(of_value, -2, keys)
end

local function attention_vjp(cotangent, _, query, key, value, mask, is_causal, scale)
  cotangent, query, key, value = widen(cotangent), widen(query), widen(key), widen(value)
  local function derive(block)
    local weights = weights_of(block)
    return weights,
      prims.attention_weights_change(weights, prims.matmul(block.queries(cotangent), block.keys(value).mT))
  end
  local function of_mask()
    local blocks = map_blocks(query, key, mask, is_causal, scale, function(block)
      local _, change = derive(block)
      return summed_like(extended(change, -1, key:size(-2)), mask)
    end)
    return aten.cat(blocks, -2)
  end
  local of_query, of_key, of_value = operand_gradients(cotangent, query, key, mask, is_causal, scale, derive)
  return of_query, of_key, of_value, mask and of_mask
end

local function attention_jvp(tangents, _, query, key, value, mask, is_causal, scale)
  query, key, value = widen(query), widen(key), widen(value)
  local function tangent(i) return tangents[i] and tangents[i]:to(query.dtype) end
  local of_query, of_key, of_value, of_mask = tangent(1), tangent(2), tangent(3), tangent(4)
  local blocks = map_blocks(query, key, mask, is_causal, scale, function(block)
    local weights = weights_of(block)
    local change = of_query and prims.matmul(block.queries(of_query) * scale, block.keys(key).mT)
    if of_key then change = prims.matmul(block.queries(query) * scale, block.keys(of_key).mT, change) end
    if of_mask then change = change and change + block.pairs(of_mask) or block.pairs(of_mask) end
    local total = change and prims.matmul(prims.attention_weights_change(weights, change), block.keys(value))
    return of_value and prims.matmul(weights, block.keys(of_value), total) or total
  end)
  return aten.cat(blocks, -2)
end

-- Only the graph compiler sets `keeps_nan`, and it runs after the other transforms, so the rules leave that out.
local SCHEMA = "attention(Tensor query, Tensor key, Tensor value, Tensor? mask, bool is_causal, float scale, "
  .. "bool keeps_nan=False) -> Tensor"

prims:op(SCHEMA, "attention", {
  composite = function(query, key, value, mask, is_causal, scale)
    return attend(query, key, value, mask, is_causal, scale)
  end,
  vjp = attention_vjp,
  jvp = attention_jvp,
  batch = function(batched, query, key, value, mask, is_causal, scale)
    if not (batched[1] or batched[2] or batched[3]) then
      query, batched = support.with_batch(query, false, #mask), { true, false, false, true }
    end
    query, key, value, mask = stacks.align(batched, query, key, value, mask)
    return prims.attention(query, key, value, mask, is_causal, scale)
  end,
  examples = function()
    local real = samples.real
    return {
      { real(2, 3, 2), real(4, 2), real(2, 4, 3), real(2, 1, 4), true, 0.5 },
      { real(3, 2), real(2, 2), real(2, 3), samples.mask(3, 2), false, 1.5 },
    }
  end,
  inplace = false,
})

local function attention(query, key, value, mask, dropout_p, is_causal, scale)
  if dropout_p == 0 then return prims.attention(query, key, value, mask, is_causal, scale) end
  -- The primitive checks the arguments, and on shapes alone does nothing else.
  local function shape_only(x) return x and prims.empty(x.shape, x.dtype, "meta") end
  prims.attention(shape_only(query), shape_only(key), shape_only(value), shape_only(mask), is_causal, scale)
  return attend(query, key, value, mask, is_causal, scale, dropout_p)
end

--- Each head of `x` as many times in a row as makes `heads`.
local function repeat_heads(x, heads)
  local shape = x:unsqueeze(-3).shape
  shape[#shape - 2] = heads // x:size(-3)
  return x:unsqueeze(-3):expand(shape):flatten(-4, -3)
end

--- Splits the query's heads into a dim of groups, and one within a group, along which the key and value broadcast.
local function grouped_attention(query, key, value, mask, ...)
  check(query.ndim > 2 and key.ndim > 2 and value.ndim > 2, "enable_gqa needs heads, as the third dim from the end")
  local heads, groups, value_groups = query:size(-3), key:size(-3), value:size(-3)
  if heads == groups and heads == value_groups then return attention(query, key, value, mask, ...) end
  local divides = groups > 0 and value_groups > 0 and heads % groups == 0 and heads % value_groups == 0
  check(divides, "the key's %d heads and the value's %d must divide the query's %d", groups, value_groups, heads)
  if groups ~= value_groups then
    return attention(query, repeat_heads(key, heads), repeat_heads(value, heads), mask, ...)
  end
  local split = { groups, heads // groups }
  if mask and mask.ndim > 2 then
    check(mask:size(-3) == 1 or mask:size(-3) == heads, "a mask of %s does not fit %d heads", mask.shape, heads)
    mask = mask:size(-3) == 1 and mask:unsqueeze(-3) or mask:unflatten(-3, split)
  end
  return attention(query:unflatten(-3, split), key:unsqueeze(-3), value:unsqueeze(-3), mask, ...):flatten(-4, -3)
end

local function usual_scale(query) return query.ndim > 0 and 1 / math.sqrt(math.max(query:size(-1), 1)) or 1 end

aten:op(
  "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0., "
    .. "bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
  function(query, key, value, mask, dropout_p, is_causal, scale, enable_gqa)
    check(dropout_p >= 0 and dropout_p <= 1, "dropout_p must be from 0 to 1, not %s", dropout_p)
    scale = scale or usual_scale(query)
    return (enable_gqa and grouped_attention or attention)(query, key, value, mask, dropout_p, is_causal, scale)
  end,
  {
    doc = "`softmax(query @ key.mT * scale + attn_mask) @ value`. A bool mask is true where a query may look.",
    examples = function()
      local real = samples.real
      return {
        { real(2, 3, 2), real(2, 4, 2), real(2, 4, 3), real(3, 4) },
        { real(4, 2, 2), real(2, 3, 2), real(2, 3, 1), { is_causal = true, enable_gqa = true } },
      }
    end,
    inplace = false,
  }
)

-- What PyTorch turns the op above into on the CPU, and its gradient.

local FLASH, FLASH_OPTIONS =
  "_scaled_dot_product_flash_attention_for_cpu", "*, Tensor? attn_mask=None, float? scale=None"

--- The key and the value with as many heads as the query.
local function flash_operands(query, key, value, dropout_p)
  check(dropout_p == 0, "dropout_p must be 0, not %s", dropout_p)
  check(
    query.ndim == 4 and key.ndim == 4 and value.ndim == 4,
    "query, key and value must be [batch, heads, length, size]"
  )
  local heads, groups = query:size(1), key:size(1)
  if heads == groups then return key, value end
  check(groups > 0 and heads % groups == 0, "the key's %d heads must divide the query's %d", groups, heads)
  return repeat_heads(key, heads), repeat_heads(value, heads)
end

local function flash_example() return samples.real(1, 2, 3, 2), samples.real(1, 2, 4, 2), samples.real(1, 2, 4, 2) end

aten:op(
  FLASH
    .. "(Tensor query, Tensor key, Tensor value, float dropout_p=0., bool is_causal=False, "
    .. FLASH_OPTIONS
    .. ") -> (Tensor output, Tensor logsumexp)",
  function(query, key, value, dropout_p, is_causal, mask, scale)
    local keys = flash_operands(query, key, value, dropout_p)
    scale = scale or usual_scale(query)
    local output =
      aten.scaled_dot_product_attention(query, key, value, mask, 0, is_causal, { scale = scale, enable_gqa = true })
    local function total_of(block) return block.scores:logsumexp(-1) end
    local totals = aten.cat(map_blocks(widen(query), widen(keys), mask, is_causal, scale, total_of), -1)
    return output, aten.where(totals:eq(-math.huge), 0, totals):detach()
  end,
  {
    doc = "`scaled_dot_product_attention`, and the `logsumexp` of each query's scores, which takes no gradient.",
    examples = function() return { { flash_example() } } end,
    check_grad = false,
  }
)

aten:op(
  FLASH
    .. "_backward(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, "
    .. "float dropout_p, bool is_causal, "
    .. FLASH_OPTIONS
    .. ") -> (Tensor grad_query, Tensor grad_key, Tensor grad_value)",
  function(cotangent, query, key, value, output, totals, dropout_p, is_causal, mask, scale)
    local keys, values = flash_operands(query, key, value, dropout_p)
    cotangent, values = widen(cotangent), widen(values)
    local mean_change = (cotangent * output):sum(-1, true)
    local function derive(block)
      local weights = (block.scores - block.queries(totals:unsqueeze(-1))):exp()
      return weights,
        weights * (prims.matmul(block.queries(cotangent), block.keys(values).mT) - block.queries(mean_change))
    end
    local of_query, of_keys, of_values =
      operand_gradients(cotangent, widen(query), widen(keys), mask, is_causal, scale or usual_scale(query), derive)
    local function for_groups(gradient, x)
      return (key == keys and gradient or gradient:unflatten(1, { x:size(1), -1 }):sum(2)):to(x.dtype)
    end
    return of_query:to(query.dtype), for_groups(of_keys, key), for_groups(of_values, value)
  end,
  {
    doc = "The gradients of attention for the query, the key and the value.",
    examples = function()
      local query, key, value = flash_example()
      local output, totals = aten[FLASH](query, key, value, 0, true)
      return { { query:cos(), query, key, value, output, totals, 0, true } }
    end,
  }
)
