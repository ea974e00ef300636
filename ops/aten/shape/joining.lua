-- Joining tensors along a dim, and splitting them into views.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check, map = support.check, support.map

local MAX_PARTS = 1 << 19

local function two_tensors() return { { { samples.real(2, 3), samples.real(2, 3) }, 1 } } end

local function sizes_along(tensors, dim)
  return map(tensors, function(x) return x:size(dim) end)
end

prims:op("cat(Tensor[] tensors, int dim) -> Tensor", "concatenate", {
  role = "concatenation",
  vjp = function(cotangent, _, tensors, dim) return cotangent:split_with_sizes(sizes_along(tensors, dim), dim) end,
  jvp = function(tangents, _, tensors, dim)
    return prims.cat(map(tensors, function(x, i) return tangents[1][i] or x:zeros_like() end), dim)
  end,
  batch = function(batched, tensors, dim)
    local size = support.batch_size(batched, tensors)
    local parts = map(tensors, function(x, i) return support.with_batch(x, batched[1][i], size) end)
    return prims.cat(parts, dim < 0 and dim or dim + 1)
  end,
  examples = two_tensors,
})

aten:op("cat(Tensor[] tensors, int dim=0) -> Tensor", function(tensors, dim)
  local dtype, parts = check(tensors[1], "there are no tensors to join").dtype, {}
  for _, x in ipairs(tensors) do
    dtype = core.promote_types(dtype, x.dtype)
  end
  for _, x in ipairs(tensors) do
    -- As in PyTorch, a tensor of shape [0] joins with any other.
    if x.ndim ~= 1 or #x > 0 then parts[#parts + 1] = x.dtype == dtype and x or x:to(dtype) end
  end
  return #parts > 0 and prims.cat(parts, dim) or tensors[1]:new_empty({ 0 }, { dtype = dtype })
end, { doc = "Joins tensors along one of their dims.", examples = two_tensors })

aten:op("stack(Tensor[] tensors, int dim=0) -> Tensor", function(tensors, dim)
  local shape = check(tensors[1], "there are no tensors to join").shape
  local parts = map(tensors, function(x)
    check(support.same_sizes(x.shape, shape), "cannot stack %s and %s: their shapes differ", shape, x.shape)
    return x:unsqueeze(dim)
  end)
  return aten.cat(parts, dim)
end, { doc = "Joins tensors of one shape along a new dim.", examples = two_tensors })

local function split_with_sizes(x, sizes, dim)
  local parts, start, total = {}, 0, x:size(dim)
  for i, size in ipairs(sizes) do
    check(size >= 0 and size <= total - start, "the sizes %s do not add up to %d", sizes, total)
    parts[i], start = x:slice(dim, start, start + size), start + size
  end
  check(start == total, "the sizes %s do not add up to %d", sizes, total)
  return parts
end

local function list_of(count, make)
  check(count <= MAX_PARTS, "%d parts are too many; the limit is %d", count, MAX_PARTS)
  return map(support.range(0, count), make)
end

local function split(x, size, dim, count)
  return list_of(count, function(i) return x:slice(dim, i * size, (i + 1) * size) end)
end

local function parts_needed(total, size) return total == 0 and 1 or (total - 1) // size + 1 end

aten:op("split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]", split_with_sizes, {
  doc = "Views of consecutive parts of a dim, with the given sizes.",
  examples = samples.call(samples.real, { 5, 2 }, { 2, 3 }),
})

aten:op("split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]", function(x, size, dim)
  check(size > 0 or (size == 0 and x:size(dim) == 0), "split_size must be positive, not %d", size)
  return split(x, size, dim, parts_needed(x:size(dim), size))
end, {
  doc = "Views of consecutive parts of a dim. The last may be shorter.",
  examples = samples.call(samples.real, { 5 }, 2),
})
aten:op("split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]", split_with_sizes, {
  examples = samples.call(samples.real, { 5 }, { 2, 3 }),
})

aten:op("chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]", function(x, chunks, dim)
  check(chunks > 0, "chunks must be positive, not %d", chunks)
  local total = x:size(dim)
  if total == 0 then return split(x, 0, dim, chunks) end
  local size = parts_needed(total, chunks)
  return split(x, size, dim, parts_needed(total, size))
end, {
  doc = "Views of at most `chunks` parts of a dim, of one size but for the last.",
  examples = samples.call(samples.real, { 5 }, 2),
})

aten:op("unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]", function(x, dim)
  return list_of(x:size(dim), function(i) return x:select(dim, i) end)
end, { doc = "A view for each index of a dim.", examples = samples.unary })
