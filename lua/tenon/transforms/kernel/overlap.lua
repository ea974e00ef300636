-- A transform treats a kernel's tensors as separate values. Where one that is written overlaps another, this makes the
-- program and its arguments show that, so that the result is still the plain function's.
local aliases = require("tenon.compiler.passes.aliases")
local aliasing = require("tenon.transforms.aliasing")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local programs = require("tenon.transforms.kernel.program")
local strided = require("tenon.tensor.strided")

local prims = namespaces.table(namespaces.INTERNAL)

local overlap = {}

---@param program tenon.KernelProgram
---@param cause string
local function refuse(program, cause)
  errors.raise(
    "inside a transform, the kernel %s cannot write to a tensor that overlaps another %s; clone one of them",
    program.ir.name,
    cause
  )
end

--- Finds the tensors that share memory with a written one, and those of them that are the same view as an earlier one.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
---@return table<integer, true>? partial The indices of those that overlap only in part.
---@return table<integer, integer>? originals
local function find(program, tensors)
  local partial, originals = {}, {}
  for j = 2, #tensors do
    for i = 1, j - 1 do
      local matters = (program.is_written[i] or program.is_written[j])
        and program.is_accessed[i]
        and program.is_accessed[j]
      if matters and aliasing.may_overlap_unseen(tensors[i], tensors[j]) then
        refuse(program, "of the transform's inputs")
      end
      local first, second = nil, nil
      if matters then
        first, second = aliasing.common_ground(tensors[i], tensors[j])
      end
      if first and second and strided.same(first, second) then
        originals[j] = originals[j] or originals[i] or i
      elseif first then
        partial[i], partial[j] = true, true
      end
    end
  end
  return next(partial) and partial, next(originals) and originals
end

---@param program tenon.KernelProgram
---@param originals table<integer, integer> By index.
---@return tenon.KernelProgram
local function merged(program, originals)
  local by_position, key = {}, { "merged" }
  for index, position in ipairs(program.positions) do
    by_position[position], key[index + 1] = program.positions[originals[index]], tostring(originals[index] or 0)
  end
  return program:derive(
    table.concat(key, " "),
    function(source) return programs.of(aliases.merge(source, by_position)) end
  )
end

--- Lays tensors out in one flat buffer, where those that share memory lie as they do there.
---@param tensors table<integer, tenon.Tensor>
---@param count integer
---@return table<integer, integer> starts Of each tensor, in elements.
---@return integer length
local function lay_out(tensors, count)
  local extents, starts, length = {}, {}, 0
  for index = 1, count do
    if tensors[index] then
      local memory, start = aliasing.whereabouts(tensors[index])
      local _, low, high = core.locate(tensors[index])
      table.insert(extents, { index = index, memory = memory, start = start, low = start + low, high = start + high })
    end
  end
  table.sort(extents, function(a, b) return a.low < b.low or (a.low == b.low and a.index < b.index) end)
  for k, first in ipairs(extents) do
    local size, high = tensors[first.index]:element_size(), first.low
    for _, other in ipairs(starts[first.index] and {} or { table.unpack(extents, k) }) do
      if other == first or (rawequal(other.memory, first.memory) and other.low < high) then
        starts[other.index], high = length + (other.start - first.low) / size, math.max(high, other.high)
      end
    end
    length = length + (high - first.low) // size
  end
  return starts, length
end

--- Moves the tensors that overlap into a buffer, which becomes the last tensor.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
---@param partial table<integer, true>
---@return tenon.KernelProgram
---@return tenon.Tensor[]
---@return fun(finals: table<integer, tenon.Tensor>)
local function flattened(program, tensors, partial)
  local positions, moved, key, model = {}, {}, { "flat" }, tensors[next(partial)]
  for index in pairs(partial) do
    positions[program.positions[index]] = true
  end
  if not aliases.with_alternatives(program.ir, positions) then refuse(program, "and swaps with scratch") end
  for index, position in ipairs(program.positions) do
    moved[index], key[#key + 1] = positions[position] and tensors[index], positions[position] and tostring(index)
  end
  local starts, length = lay_out(moved, #tensors)
  local function view_in(flat, index)
    local offset = math.tointeger(starts[index]) * flat:element_size()
    return prims.restride(flat, tensors[index].shape, tensors[index]:stride(), offset, flat.dtype)
  end
  local buffer, operands = model:new_zeros({ length }), table.move(tensors, 1, #tensors, 1, {})
  local places = model:new_ones({ length }, { dtype = "int64" }):cumsum(0) - 1
  for index = 1, #tensors do
    if moved[index] then
      if tensors[index].dtype ~= model.dtype or starts[index] % 1 ~= 0 then refuse(program, "of a different dtype") end
      if core.overlaps_itself(tensors[index]) then refuse(program, "that repeats its elements") end
      view_in(buffer, index):copy_(tensors[index])
      operands[index] = view_in(places, index)
    end
  end
  operands[#operands + 1] = buffer
  local function write_back(finals)
    for _, index in ipairs(program.written) do
      core.assign(tensors[index], moved[index] and view_in(finals[#operands], index) or finals[index])
    end
  end
  local flat = program:derive(
    table.concat(key, " "),
    function(source) return programs.of(aliases.flatten(source, positions)) end
  )
  return flat, operands, write_back
end

--- Gives a program and tensors with no overlap that matters, and a function that writes its results to the real tensors.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
---@return tenon.KernelProgram
---@return tenon.Tensor[]
---@return fun(finals: table<integer, tenon.Tensor>)
function overlap.resolve(program, tensors)
  local partial, originals = find(program, tensors)
  if originals then
    -- Two tensors that were only read may overlap one that is now written.
    return overlap.resolve(merged(program, originals), tensors)
  elseif partial then
    return flattened(program, tensors, partial)
  end
  return program,
    tensors,
    function(finals)
      for _, index in ipairs(program.written) do
        core.assign(tensors[index], finals[index])
      end
    end
end

return overlap
