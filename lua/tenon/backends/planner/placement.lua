-- Plans the nodes that are not simply fused: writes to views, concatenations, fills and calls of primitives.
local buffers = require("tenon.backends.planner.buffers")
local core = require("tenon.core")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

local within = buffers.within

---@class tenon.Destination Where a concatenation or a copy will put its operands.
---@field view tenon.BufferView
---@field slices tenon.BufferView[]
---@field is_written table<integer, boolean> The slices that a primitive has filled.
---@field positions? table<tenon.Value, { index: integer, operand: tenon.Value }> By the value that an operand shows.

local placement = {}

--- Returns the slice that a node may update in place, because its first argument is a view and the next node writes its
--- result back to that same view. Returns nil otherwise.
---@param planner tenon.Planner
---@param node tenon.Node
---@return tenon.BufferView?
local function reusable_slice(planner, node)
  local scatter, base_value, _, geometry = planner.nodes[planner.position + 1], planner:geometry_of(node.arguments[1])
  if not (scatter and scatter.overload.structural == "scatter" and scatter.arguments[1] == base_value) then
    return nil
  end
  local base, written = strided.from_arguments(scatter.arguments[1], table.unpack(scatter.arguments, 3, 7))
  if scatter.arguments[2] ~= node.results[1] or planner.facts.readers[node.results[1]] > 1 then return nil end
  for i, operand in ipairs(node:inputs()) do
    if i > 1 and planner.facts.root[operand] == planner.facts.root[base_value] then return nil end
  end
  local view = strided.same(geometry, written) and planner:reusable_view(scatter.results[1], planner.position + 1)
  return view and within(view, base, written) or nil
end

---@param planner tenon.Planner
---@param node tenon.Node
function placement.scatter(planner, node)
  local source, result = node.arguments[2], node.results[1]
  local base, geometry = strided.from_arguments(node.arguments[1], table.unpack(node.arguments, 3, 7))
  local view = planner:reusable_view(result, planner.position)
  local target = view and within(view, base, geometry)
  if not (view and target) then
    view = planner:copy_of(node.arguments[1], result.meta)
    target = within(view, base, geometry) --[[@as tenon.BufferView]]
  end
  planner.views[result] = view
  local made = planner.views[source]
  if made and made.buffer == target.buffer and strided.same(made, target) then return end
  -- Whatever reads the old elements runs first. The writer itself may read those that it writes.
  local writer, _, written = planner:writer_for(source, target)
  planner:close_among(view.buffer.readers, function(group)
    for _, load in ipairs(group.loaded) do
      if load.buffer == view.buffer and not strided.same(load, written) then return false end
    end
    return group == writer
  end)
  planner:store(source, target)
  planner:close_among(view.buffer.writers)
end

--- Returns the memory for the result of a concatenation or a copy, and the slice of that for each of its operands.
---@param planner tenon.Planner
---@param node tenon.Node
---@return tenon.Destination
local function destination_of(planner, node)
  if planner.destinations[node] then return planner.destinations[node] end
  local result, offset = node.results[1], 0
  local view = buffers.temporary(result.meta)
  local destination = { view = view, slices = { view }, is_written = {} }
  for i, part in ipairs(node.overload.role == "concatenation" and node.arguments[1] or {}) do
    local d = node.arguments[2] % #result.shape + 1
    destination.slices[i] =
      buffers.view({ shape = part.shape, strides = view.strides, dtype = view.dtype, offset = offset }, view.buffer)
    offset = offset + part.shape[d] * view.strides[d] * core.dtypes[view.dtype].size
  end
  planner.destinations[node] = destination
  return destination
end

--- If the only reader of a primitive's result copies it elsewhere, returns that place for the primitive to write to.
--- Its loops are tuned for the innermost dim of `usual`, so that must stay the same.
---@param planner tenon.Planner
---@param result tenon.Value
---@param usual tenon.BufferView
---@return tenon.BufferView?
local function final_place(planner, result, usual)
  local facts = planner.facts
  local reader = facts.readers[result] == 1 and planner.nodes[facts.last_use[result]]
  local role = reader and reader.overload.role
  if not (reader and (role == "cast" or role == "concatenation") and reader.results[1].dtype == result.dtype) then
    return nil
  end
  local destination = destination_of(planner, reader)
  destination.positions = destination.positions or {}
  for i, operand in ipairs(not next(destination.positions) and reader:inputs() or {}) do
    destination.positions[facts.root[operand]] = { index = i, operand = operand }
  end
  local position = destination.positions[result]
  local _, source, target = planner:writer_for(position.operand, destination.slices[position.index])
  if source ~= result then return nil end
  for d, size in ipairs(usual.shape) do
    if size > 1 and usual.strides[d] == 1 and target.strides[d] ~= 1 then return nil end
  end
  destination.is_written[position.index] = true
  return target
end

--- Has the parts computed directly into their slices of the result. Returns false if no part can be.
---@param planner tenon.Planner
---@param node tenon.Node
---@return boolean
function placement.concatenate(planner, node)
  local parts, destination = node.arguments[1], destination_of(planner, node)
  local is_useful = next(destination.is_written) ~= nil
  for i, part in ipairs(parts) do
    is_useful = is_useful or planner:writer_for(part, destination.slices[i]) ~= nil
  end
  for i, part in ipairs(is_useful and parts or {}) do
    if not destination.is_written[i] then planner:store(part, destination.slices[i]) end
  end
  planner.views[node.results[1]] = is_useful and destination.view or nil
  return is_useful
end

--- Returns true if a primitive has made a copy needless, by writing its result where the copy would.
---@param planner tenon.Planner
---@param node tenon.Node
---@return boolean
function placement.copy(planner, node)
  local destination = planner.destinations[node]
  if not (destination and destination.is_written[1]) then return false end
  planner.views[node.results[1]] = destination.view
  return true
end

--- A filled tensor is one element, broadcast.
---@param planner tenon.Planner
---@param node tenon.Node
function placement.fill(planner, node)
  local result = node.results[1]
  local element = core.invoke(node.overload.op, {}, result.dtype, "cpu", node.arguments[4])
  local strides = tree.map(result.shape, function() return 0 end)
  local everywhere = { shape = result.shape, strides = strides, offset = 0, dtype = result.dtype }
  planner.views[result] = buffers.view(everywhere, buffers.new({ constant = element }))
end

---@param planner tenon.Planner
---@param node tenon.Node
function placement.primitive(planner, node)
  local op, reads = node.overload, {}
  local reused = op.traits.updates_first
    and op.traits.any_target
    and (planner:reusable_view(node.results[1], planner.position) or reusable_slice(planner, node))
  local arguments = tree.map_tensors(op.schema.arguments, node.arguments, function(value)
    reads[#reads + 1] = planner:view_of(value)
    return reads[#reads]
  end)
  -- The operands' real strides may differ from the recorded ones, and a primitive lays out its results by them.
  local metas = tree.map_tensors(
    op.schema.arguments,
    arguments,
    function(view) return core.meta(view.dtype, view.shape, view.strides, 0, view.is_weak) end
  )
  local results = tree.map({ core.infer(op.op, table.unpack(metas, 1, metas.n)) }, buffers.temporary)
  if node.keeps_layout and op.traits.any_target then results[1] = buffers.temporary(node.results[1].meta) end
  if op.traits.any_target and not op.traits.updates_first and core.device_of(node.results[1].meta) == "cpu" then
    results[1] = final_place(planner, node.results[1], results[1]) or results[1]
  end
  if reused and reused.dtype == results[1].dtype and strided.same_shape(reused.shape, results[1].shape) then
    planner:close_among(reused.buffer.readers)
    results[1] = reused
  end
  for i, view in ipairs(results) do
    planner.views[node.results[i]] = view
  end
  planner:append({ kind = "primitive", node = node, arguments = arguments, reads = reads, writes = results })
end

return placement
