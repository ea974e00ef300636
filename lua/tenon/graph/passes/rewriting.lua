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

--- Returns the arguments of the node that makes a value, if it has that role and nothing outside the pattern reads
--- the value. Otherwise it returns an empty list.
---@param value tenon.Value?
---@param role tenon.Role
---@param readers integer? 1 by default.
---@return any[]
function Rewriting:made_by(value, role, readers)
  local node = self.maker[value]
  return node and node.overload.role == role and self.readers[value] == (readers or 1) and node.arguments or {}
end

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

--- Calls `rewrite` on each node that has a role and a result of one of some dtypes, and returns the new graph.
---@param graph tenon.Graph
---@param role tenon.Role
---@param dtypes table<string, boolean>
---@param rewrite fun(rewriting: tenon.Rewriting, node: tenon.Node)
---@return tenon.Graph
function Rewriting.for_each(graph, role, dtypes, rewrite)
  local rewriting = nil
  for _, node in ipairs(graph.nodes) do
    if node.overload.role == role and dtypes[node.results[1].dtype] then
      rewriting = rewriting or Rewriting.new(graph)
      rewrite(rewriting, node)
    end
  end
  return rewriting and rewriting:finish() or graph
end

return Rewriting
