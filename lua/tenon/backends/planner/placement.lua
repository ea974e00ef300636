-- Plans the nodes that are not simply fused: writes to views, concatenations, fills and calls of primitives.
local buffers = require("tenon.backends.planner.buffers")
local core = require("tenon.core")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

local within = buffers.within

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

--- Has the parts computed directly into their slices of the result. Returns false if no part can be.
---@param planner tenon.Planner
---@param node tenon.Node
---@return boolean
function placement.concatenate(planner, node)
  local parts, result = node.arguments[1], node.results[1]
  local view, d = buffers.temporary(result.meta), node.arguments[2] % #result.shape + 1
  local offset, is_useful = 0, false
  local slices = tree.map(parts, function(part)
    local slice =
      buffers.view({ shape = part.shape, strides = view.strides, dtype = view.dtype, offset = offset }, view.buffer)
    offset = offset + part.shape[d] * view.strides[d] * core.dtypes[view.dtype].size
    is_useful = is_useful or planner:writer_for(part, slice) ~= nil
    return slice
  end)
  for i, part in ipairs(is_useful and parts or {}) do
    planner:store(part, slices[i])
  end
  planner.views[result] = is_useful and view or nil
  return is_useful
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
