-- NumPy's ways to join, split and combine tensors.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten
local check, concat, map = support.check, support.concat, support.map

local MAX_PARTS = 1 << 19

local function of_shapes(...)
  local shapes = { ... }
  return function()
    return { { map(shapes, function(shape) return samples.real(table.unpack(shape)) end) } }
  end
end

local function at_least(x, ndim)
  if x.ndim < 1 then x = x:unsqueeze(0) end
  if x.ndim < 2 and ndim >= 2 then x = x:unsqueeze(0) end
  return x.ndim < ndim and x:unsqueeze(2) or x
end

local function all_at_least(tensors, ndim)
  return map(tensors, function(x) return at_least(x, ndim) end)
end

for ndim = 1, 3 do
  aten:op(("atleast_%dd(Tensor(a) self) -> Tensor(a)"):format(ndim), function(x) return at_least(x, ndim) end, {
    doc = ("`self`, with dims of size 1 added until it has %d."):format(ndim),
    examples = function() return { { samples.real() }, { samples.real(3) } } end,
  })
end

aten:op("hstack(Tensor[] tensors) -> Tensor", function(tensors)
  tensors = all_at_least(tensors, 1)
  return aten.cat(tensors, tensors[1] and tensors[1].ndim > 1 and 1 or 0)
end, { doc = "Joins vectors end to end, and other tensors along dim 1.", examples = of_shapes({ 2, 3 }, { 2, 1 }) })

aten:op("vstack(Tensor[] tensors) -> Tensor", function(tensors) return aten.cat(all_at_least(tensors, 2), 0) end, {
  doc = "Joins tensors along dim 0. A vector is one row.",
  examples = of_shapes({ 2, 3 }, { 3 }),
})

aten:op("dstack(Tensor[] tensors) -> Tensor", function(tensors) return aten.cat(all_at_least(tensors, 3), 2) end, {
  doc = "Joins tensors along dim 2. A matrix is one layer.",
  examples = of_shapes({ 2, 3 }, { 2, 3, 2 }),
})

aten:op("column_stack(Tensor[] tensors) -> Tensor", function(tensors)
  return aten.cat(map(tensors, function(x) return x.ndim < 2 and x:reshape({ x:numel(), 1 }) or x end), 1)
end, { doc = "Joins tensors along dim 1. A vector is one column.", examples = of_shapes({ 2, 3 }, { 2 }) })

aten:op(
  "block_diag(Tensor[] tensors) -> Tensor",
  function(tensors)
    local blocks, width = all_at_least(tensors, 2), 0
    for _, block in ipairs(blocks) do
      check(block.ndim == 2, "a block has at most 2 dims, not the shape %s", block.shape)
      width = width + block:size(1)
    end
    local before = 0
    return aten.cat(map(blocks, function(block)
      before = before + block:size(1)
      return block:constant_pad_nd({ before - block:size(1), width - before })
    end))
  end,
  { doc = "A matrix with the given ones along its diagonal, and 0 elsewhere.", examples = of_shapes({ 2, 3 }, { 2 }) }
)

aten:op("broadcast_tensors(Tensor[] tensors) -> Tensor[]", function(tensors)
  local shape = {}
  for _, x in ipairs(tensors) do
    shape = support.broadcast_shapes(shape, x.shape)
  end
  return map(tensors, function(x) return x:clone():expand(shape) end)
end, {
  doc = "Copies of the tensors, expanded to the shape that they broadcast to.",
  examples = of_shapes({ 2, 1 }, { 3 }),
  out = false,
})

aten:op("cartesian_prod(Tensor[] tensors) -> Tensor", function(tensors)
  for _, x in ipairs(tensors) do
    check(x.ndim == 1, "each tensor must be a vector, not %s", x.shape)
  end
  if #tensors == 1 then return tensors[1] end
  return aten.stack(map(aten.meshgrid(tensors), function(grid) return grid:flatten() end), 1)
end, { doc = "A row for each way to take one element from each vector.", examples = of_shapes({ 2 }, { 3 }) })

--- Views between neighbouring bounds, which are clamped as those of `slice` are.
local function split_at(x, bounds, dim)
  check(x.ndim > 0, "a 0-d tensor cannot be split")
  bounds = concat(0, bounds, x:size(dim))
  return map(support.range(1, #bounds), function(i) return x:slice(dim, bounds[i], bounds[i + 1]) end)
end

local function split_evenly(x, count, dim)
  check(x.ndim > 0, "a 0-d tensor cannot be split")
  check(count > 0 and count <= MAX_PARTS, "sections must be from 1 to %d, not %d", MAX_PARTS, count)
  local least, longer = x:size(dim) // count, x:size(dim) % count
  return split_at(x, map(support.range(1, count), function(i) return i * least + math.min(i, longer) end), dim)
end

aten:op("tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]", split_evenly, {
  doc = "Views of `sections` parts of a dim whose sizes differ by at most 1, or of the parts between `indices`.",
  examples = samples.call(samples.real, { 5, 2 }, 3),
})
aten:op("tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]", split_at, {
  examples = samples.call(samples.real, { 2, 5 }, { 1, 3 }, 1),
})
