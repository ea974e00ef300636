-- Attention on a device: two products with a masked softmax between them, for a block of queries at a time.
local core = require("tenon.core")
local matmul = require("tenon.devices.forms.matmul").matmul
local rows = require("tenon.devices.rows")
local support = require("tenon.devices.support")

local aten, prims = support.aten, support.prims

--- A block has about this many scores, but no fewer queries than keep its products efficient.
local BLOCK_SCORES, FEWEST_QUERIES = 1 << 26, 32

-- Turns scores into weights, in place. With `first_query`, a query sees no later key. One that sees none gets zeros.
local weigh = rows.kernel(function(row, scores, mask, first_query)
  local b, type = row.b, scores.dtype
  local hidden, zero = b:convert(type, -math.huge), b:convert(type, 0.0)
  local function score(key)
    local value = b:load(type, scores, { key })
    if mask and mask.dtype == "bool" then
      value = b:op("select", b:load("bool", mask, { key }), value, hidden)
    elseif mask then
      value = b:op("add", value, b:load(type, mask, { key }))
    end
    return first_query and b:op("select", b:op("le", key, b:op("add", first_query, row.index)), value, hidden) or value
  end
  local top = row:reduce("maximum", type, score)
  top = b:op("select", b:op("eq", top, hidden), zero, top)
  local total = row:reduce("add", type, function(key)
    local weight = row:apply("exp", b:op("sub", score(key), top))
    b:store(scores, { key }, weight)
    return weight
  end)
  local factor = b:op("select", b:op("eq", total, zero), zero, row:apply("reciprocal", total))
  row:each(function(key) b:store(scores, { key }, b:op("mul", b:load(type, scores, { key }), factor)) end)
end)

local forms = {}

function forms.attention(result, query, key, value, mask, is_causal, scale)
  local queries, keys = query:size(-2), key:size(-2)
  if result:numel() == 0 or keys == 0 then return aten.zero_(result) end
  local dtype, batch = core.dtypes[result.dtype].compute, result:numel() // (queries * result:size(-1))
  local function batch_of(height, width)
    local shape = result.shape
    shape[#shape - 1], shape[#shape] = height, width
    return shape
  end
  local step = math.min(queries, math.max(FEWEST_QUERIES, BLOCK_SCORES // (batch * keys)))
  local buffer = prims.empty({ batch * step * keys }, dtype, result.device)
  -- Dense copies are made once here, or each block's products would make their own.
  query = aten.expand(aten.mul_(prims.convert(query, dtype, false), scale), batch_of(queries, query:size(-1)))
  key, value = aten.contiguous(aten.to(key, dtype)), aten.contiguous(aten.to(value, dtype))
  mask = mask and aten.expand(mask, batch_of(queries, keys))
  for first = 0, queries - 1, step do
    local count = math.min(step, queries - first)
    local seen = is_causal and math.min(first + count, keys) or keys
    local scores = aten.view(aten.narrow(buffer, 0, 0, batch * count * seen), batch_of(count, seen))
    matmul(scores, aten.narrow(query, -2, first, count), aten.narrow(key, -2, 0, seen).mT)
    weigh(scores, mask and aten.narrow(mask, -2, first, count), is_causal and first or nil)
    support.fill_densely(
      aten.narrow(result, -2, first, count),
      dtype,
      function(mixed) matmul(mixed, scores, aten.narrow(value, -2, 0, seen)) end
    )
  end
end

return forms
