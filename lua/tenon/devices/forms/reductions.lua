-- Sums, products and extremes on a device. Each launch reduces chunks of one run of dims, and the next reduces their
-- totals, so the rounding error grows with the logarithm of the length. The order depends only on the layout.
local builder = require("tenon.compiler.ir.builder")
local core = require("tenon.core")
local grids = require("tenon.backends.device.grids")
local ir = require("tenon.compiler.ir")
local loops = require("tenon.compiler.ir.loops")
local support = require("tenon.devices.support")

local aten, prims = support.aten, support.prims

local UNROLL, WARP, GROUP_SIZE = 4, 32, 256

-- The elements that one thread adds up: few while the device has idle threads, and more once it has none.
local SHORT_RUN, LONG_RUN, ENOUGH_THREADS = 16, 128, 1 << 17

--- A grid that reduces x[outer, length, inner] to y[outer, chunks, inner]. Its parameters are those and a chunk's length.
---@param op string
---@param type string
---@param from string
---@param to string
---@param is_grouped boolean
---@return tenon.ir.Grid
local function new_grid(op, type, from, to, is_grouped)
  local b, index = builder.new(), ir.variable("int64")
  local x, y, chunk_length = ir.tensor(from, 3), ir.tensor(to, 3), ir.variable("int64")
  local rest, inner = loops.divide(b, index, b:size(y, 2))
  local outer, chunk = loops.divide(b, rest, b:size(y, 1))
  local first, total = b:op("mul", chunk, chunk_length), loops.identity(b, op, type)
  local loop = loops.unrolled(
    b,
    first,
    b:op("min", chunk_length, b:op("sub", b:size(x, 1), first)),
    UNROLL,
    function(position) return b:load(type, x, { outer, position, inner }) end,
    function(_, element) loops.combine(b, op, total, element) end
  )
  loop.reduces = { { variable = total, op = op } }
  b:count(1, function() b:store(y, { outer, chunk, inner }, total) end).parallel = true
  return {
    name = "reduce",
    parameters = { x, y, chunk_length },
    index = index,
    body = b.body,
    is_grouped = is_grouped,
    is_in_range = true,
  }
end

---@type table<string, tenon.ir.Grid>
local known_grids = {}

--- Reduces the middle dim of x[outer, length, inner], into `target` if there is one.
---@param op string
---@param type string
---@param x tenon.Tensor
---@param target tenon.Tensor?
---@return tenon.Tensor
local function reduce_middle(op, type, x, target)
  local outer, length, inner = table.unpack(x.shape)
  local is_grouped = length >= WARP and (inner == 1 or inner < WARP and length >= GROUP_SIZE)
  local threads = is_grouped and WARP or 1
  while is_grouped and threads < GROUP_SIZE and threads * UNROLL < length do
    threads = 2 * threads
  end
  local chunk_length = threads * (outer * length * inner >= ENOUGH_THREADS * LONG_RUN and LONG_RUN or SHORT_RUN)
  local chunks = (length + chunk_length - 1) // chunk_length
  local y = chunks == 1 and target or prims.empty({ outer, chunks, inner }, type, x.device)
  local key = table.concat({ op, type, x.dtype, y.dtype, is_grouped and "grouped" or "" }, " ")
  known_grids[key] = known_grids[key] or new_grid(op, type, x.dtype, y.dtype, is_grouped)
  grids.launch(known_grids[key], x.device, y:numel(), { x, y, chunk_length, n = 3 }, is_grouped and threads or nil)
  return chunks == 1 and y or reduce_middle(op, type, y, target)
end

--- The dims that have more than one index, from the largest stride down, and then the others.
---@param x tenon.Tensor
---@return integer[] order From 0.
---@return integer count Of the first kind.
local function memory_order(x)
  local shape, strides, order, count = x.shape, x:stride(), {}, 0
  for d, size in ipairs(shape) do
    local place = #order + 1
    while
      size > 1
      and place > 1
      and (place > count + 1 or math.abs(strides[order[place - 1] + 1]) < math.abs(strides[d]))
    do
      place = place - 1
    end
    table.insert(order, place, d - 1)
    count = count + (size > 1 and 1 or 0)
  end
  return order, count
end

---@param op string
---@param result tenon.Tensor
---@param x tenon.Tensor
local function reduce(op, result, x)
  if op == "add" and result:is_complex() then
    return reduce(op, aten.view_as_real(result), aten.view_as_real(aten.to(x, result.dtype)))
  end
  support.refuse_complex(x, result)
  if x:numel() == 0 then return aten.fill_(result, op == "mul" and 1 or 0) end
  local type, order, count = core.dtypes[result.dtype].compute, memory_order(x)
  local y, target = aten.permute(x, order), aten.permute(result, order)
  local shape, kept = y.shape, target.shape
  -- Each round takes the innermost run of reduced dims.
  while y:numel() > target:numel() do
    local sizes, part = { 1, 1, 1 }, 3
    for d = count, 1, -1 do
      local is_reduced = shape[d] > kept[d]
      if part == 3 and is_reduced or part == 2 and not is_reduced then part = part - 1 end
      sizes[part] = sizes[part] * shape[d]
      if part == 2 then shape[d] = 1 end
    end
    local reduced = { sizes[1], 1, sizes[3] }
    local is_direct = sizes[1] * sizes[3] == target:numel() and core.can_view(target, reduced)
    y = reduce_middle(op, type, aten.reshape(y, sizes), is_direct and aten.view(target, reduced) or nil)
    if is_direct then return end
  end
  core.assign(target, aten.reshape(y, kept))
end

local forms = {}

for name, op in pairs({ reduce_sum = "add", reduce_product = "mul", reduce_max = "maximum", reduce_min = "minimum" }) do
  forms[name] = function(result, x) reduce(op, result, x) end
end

return forms
