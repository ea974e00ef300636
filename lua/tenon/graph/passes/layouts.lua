-- Chooses layouts for a whole graph. Convolutions compute with the channels innermost, so their results stay that way,
-- and the ops that read those follow. Only the graph's outputs go back to the layouts that the program knows.
local core = require("tenon.core")
local graphs = require("tenon.graph")
local namespaces = require("tenon.registry.namespaces")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

local prims = namespaces.table(namespaces.INTERNAL)

-- With fewer channels, a pixel is too short for vector loops.
local LEAST_CHANNELS = 8

---@param node tenon.Node
---@return boolean
local function is_convolution(node) return node.overload.role == "convolution" and node.results[1].dtype == "float32" end

---@param node tenon.Node
---@return boolean
local function is_pointwise(node) return node.overload.traits.elementwise or node.overload.role == "cast" end

--- Returns the set of values that reach, perhaps through pointwise ops, an op of another kind. The other values only
--- become outputs, so they gain nothing from another layout.
---@param nodes tenon.Node[]
---@return table<tenon.Value, boolean>
local function inner_values(nodes)
  local is_inner = {}
  for position = #nodes, 1, -1 do
    local node = nodes[position]
    for _, value in ipairs((not is_pointwise(node) or is_inner[node.results[1]]) and node:inputs() or {}) do
      is_inner[value] = true
    end
  end
  return is_inner
end

---@param value tenon.Value
---@return integer[]
local function channels_last(value)
  local shape, strides, stride = value.shape, { 0, 1 }, math.max(value.shape[2], 1)
  for d = #shape, 3, -1 do
    strides[d], stride = stride, stride * math.max(shape[d], 1)
  end
  strides[1] = stride
  return strides
end

---@param value tenon.Value
---@param strides integer[]
---@return boolean
local function has_strides(value, strides) return strided.same_strides(value.shape, value.meta:stride(), strides) end

--- Returns the strides for the first result of a node that reads a changed value, or nil to keep the recorded ones.
---@param node tenon.Node
---@param arguments tenon.Packed With the changed values.
---@param changed table<tenon.Value, tenon.Value>
---@return integer[]?
local function following_strides(node, arguments, changed)
  local op, result = node.overload, node.results[1]
  if op.structural == "view" then
    local base, view = strided.from_arguments(table.unpack(arguments, 1, 6))
    local actual = strided.compose(base, view, arguments[1].meta:stride())
    return actual and core.dense_like(strided.meta(actual)):stride()
  end
  -- A copy into another order is there for the sake of that order.
  if op.role == "cast" and not has_strides(node.arguments[1], result.meta:stride()) then return nil end
  if is_pointwise(node) or op.role == "concatenation" then
    for _, value in ipairs(node:inputs()) do
      local new = changed[value]
      if new and strided.same_shape(new.shape, result.shape) then return new.meta:stride() end
      if new and op.role == "concatenation" and #new.shape > 2 and has_strides(new, channels_last(new)) then
        return channels_last(result)
      end
    end
    return nil
  end
  if not op.primitive then return nil end
  local metas = tree.map_tensors(op.schema.arguments, arguments, function(value) return value.meta end)
  return core.infer(op.op, table.unpack(metas, 1, metas.n)):stride()
end

--- Whether a node joins images that all have their channels innermost as they were recorded.
---@param node tenon.Node
---@return boolean
local function joins_channels_last(node)
  if node.overload.role ~= "concatenation" or #node.results[1].shape < 4 then return false end
  for _, value in ipairs(node:inputs()) do
    if value.shape[2] < LEAST_CHANNELS or not has_strides(value, channels_last(value)) then return false end
  end
  return true
end

--- Whether a node makes a much larger result of a first argument that has changed, as upsampling does.
---@param node tenon.Node
---@param changed table<tenon.Value, tenon.Value>
---@return boolean
local function enlarges(node, changed)
  local operand = node.overload.primitive and not is_convolution(node) and changed[node.arguments[1]]
  return operand and node.results[1].meta:numel() >= 4 * operand.meta:numel() or false
end

---@param graph tenon.Graph
---@return tenon.Graph
local function choose_layouts(graph)
  local is_inner, changed, nodes = inner_values(graph.nodes), {}, {}
  local function restore(value)
    nodes[#nodes + 1] = graphs.node(core.record_of(prims.convert.default), { changed[value], value.dtype, false }, {})
    nodes[#nodes].results, changed[value] = { value }, nil
  end
  for _, node in ipairs(graph.nodes) do
    if not is_inner[node.results[1]] and enlarges(node, changed) then restore(node.arguments[1]) end
    local reads_changed, result, position = false, node.results[1], #nodes + 1
    local arguments = tree.map_tensors(node.overload.schema.arguments, node.arguments, function(value)
      reads_changed = reads_changed or changed[value] ~= nil
      return changed[value] or value
    end)
    local strides = nil
    if is_convolution(node) and is_inner[result] and result.shape[2] >= LEAST_CHANNELS then
      strides = channels_last(result)
    elseif not reads_changed and is_inner[result] and joins_channels_last(node) then
      strides = channels_last(result)
    elseif reads_changed and not is_convolution(node) and (is_inner[result] or not is_pointwise(node)) then
      strides = following_strides(node, arguments, changed)
    end
    nodes[position] = node:with_arguments(arguments)
    if strides and not has_strides(result, strides) then
      changed[result] = graphs.value(core.meta(result.dtype, result.shape, strides), nodes[position])
      nodes[position].results = { changed[result], table.unpack(node.results, 2, #node.overload.schema.results) }
    end
    nodes[position].keeps_layout = is_convolution(node) or node.overload.role == "concatenation"
  end
  for _, output in ipairs(graph:without_updates().outputs) do
    if changed[output] then restore(output) end
  end
  return graphs.new(graph.inputs, nodes, graph.outputs, graph.updates)
end

---@param graph tenon.Graph
---@return tenon.Graph
return function(graph)
  for _, node in ipairs(graph.nodes) do
    if is_convolution(node) then return choose_layouts(graph) end
  end
  return graph
end
