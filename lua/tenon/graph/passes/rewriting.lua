-- What the passes that replace patterns of nodes share: who makes and who reads each value, and new nodes.
local core = require("tenon.core")
local graphs = require("tenon.graph")
local namespaces = require("tenon.registry.namespaces")
local strided = require("tenon.tensor.strided")

local prims = namespaces.table(namespaces.INTERNAL)

---@class tenon.Rewriting
---@field graph tenon.Graph
---@field maker table<tenon.Value, tenon.Node>
---@field readers table<tenon.Value, number> How many reads there are. An output has infinity.
---@field last_reader table<tenon.Value, tenon.Node>
---@field added tenon.Node[] Those that `add` has made since the last `replace`.
---@field replacements table<tenon.Node, tenon.Node[]>
local Rewriting = {}
Rewriting.__index = Rewriting

---@param graph tenon.Graph
---@return tenon.Rewriting
function Rewriting.new(graph)
  local maker, readers, last_reader = {}, {}, {}
  for _, value in ipairs(graph:without_updates().outputs) do
    readers[value] = math.huge
  end
  for _, node in ipairs(graph.nodes) do
    for _, value in ipairs(node:inputs()) do
      readers[value], last_reader[value] = (readers[value] or 0) + 1, node
    end
    for _, value in ipairs(node:outputs()) do
      maker[value] = node
    end
  end
  local fields = { graph = graph, maker = maker, readers = readers, last_reader = last_reader }
  fields.added, fields.replacements = {}, {}
  return setmetatable(fields, Rewriting)
end

---@param value tenon.Value
---@return tenon.Node?
function Rewriting:sole_reader(value) return self.readers[value] == 1 and self.last_reader[value] or nil end

--- Makes a node for the next replacement, and returns its result, which is like `meta`.
---@param op tenon.Overload
---@param arguments any[]
---@param meta tenon.Tensor
---@return tenon.Value
function Rewriting:add(op, arguments, meta)
  local node = graphs.node(op, arguments, {})
  node.results = { graphs.value(meta, node) }
  self.added[#self.added + 1] = node
  return node.results[1]
end

--- Adds a view of a value. The strides count as those of `base.meta` do.
---@param base tenon.Value
---@param shape integer[]
---@param strides integer[]
---@return tenon.Value
function Rewriting:add_view(base, shape, strides)
  local view = { shape = shape, strides = strides, offset = 0, dtype = base.dtype }
  local arguments = { base, strided.arguments(strided.whole(base.meta), view) }
  return self:add(core.record_of(prims.as_strided.default), arguments, core.dense_like(strided.meta(view)))
end

--- Puts the nodes that have been added, and then `node`, in the place of `old`, whose results `node` takes over.
---@param old tenon.Node
---@param node tenon.Node
function Rewriting:replace(old, node)
  node.results, self.added[#self.added + 1] = old.results, node
  self.replacements[old], self.added = self.added, {}
end

--- Returns the new graph, without the nodes that nothing needs any more.
---@return tenon.Graph
function Rewriting:finish()
  if not next(self.replacements) then return self.graph end
  local graph, nodes = self.graph, {}
  for _, node in ipairs(graph.nodes) do
    local list = self.replacements[node] or { node }
    table.move(list, 1, #list, #nodes + 1, nodes)
  end
  return graphs.new(graph.inputs, nodes, graph.outputs, graph.updates)
end

return Rewriting
