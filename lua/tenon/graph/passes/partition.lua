-- Partitions a graph: each run of nodes that a backend can compile is replaced by one node that calls the compiled
-- function. The other nodes stay, and their subgraphs are partitioned in the same way.
local engine_op = require("tenon.dispatch.engine_op")
local graphs = require("tenon.graph")
local tree = require("tenon.util.tree")

local parameter = engine_op.parameter

local call = engine_op.new({
  name = "tenon::call",
  arguments = { parameter("tensor[]", "inputs"), parameter("object", "compiled") },
  results = { parameter("tensor[]") },
  body = function(inputs, compiled) return { compiled(table.unpack(inputs)) } end,
})
call.is_partition = true

local NO_LABELS = {}

--- Returns a node that calls the compiled form of the nodes from `first` to `last`.
---@param graph tenon.Graph
---@param first integer
---@param last integer
---@param last_uses table<tenon.Value, number>
---@param compile fun(graph: tenon.Graph): function
---@return tenon.Node
local function call_node(graph, first, last, last_uses, compile)
  local nodes, inputs, outputs, is_known = table.move(graph.nodes, first, last, 1, {}), {}, {}, {}
  for _, node in ipairs(nodes) do
    for _, value in ipairs(node:inputs()) do
      if not is_known[value] and not value.constant then inputs[#inputs + 1] = value end
      is_known[value] = true
    end
    for _, value in ipairs(node:outputs()) do
      if (last_uses[value] or 0) > last then outputs[#outputs + 1] = value end
      is_known[value] = true
    end
  end
  local run = graphs.new(inputs, nodes, outputs)
  local node = graphs.node(call, { inputs, compile(run) }, NO_LABELS)
  node.results, node.has_effect = { outputs }, run:any("has_effect")
  return node
end

---@param graph tenon.Graph With no updates.
---@param can_compile fun(node: tenon.Node): any A run also ends where this gives another true value.
---@param compile fun(graph: tenon.Graph): function From a graph of such nodes to a function of its inputs.
---@return tenon.Graph
local function partition(graph, can_compile, compile)
  local nodes, last_uses, first = {}, graph:last_uses(), 1
  local run_kind = nil
  for position = 1, #graph.nodes + 1 do
    local node = graph.nodes[position]
    local kind = node and can_compile(node)
    if kind ~= run_kind or not kind then
      if position > first then nodes[#nodes + 1] = call_node(graph, first, position - 1, last_uses, compile) end
      first, run_kind = kind and position or position + 1, kind
    end
    if not kind then
      nodes[#nodes + 1] = node
        and node:with_subgraphs(
          tree.map(node:subgraphs(), function(inner) return partition(inner, can_compile, compile) end)
        )
    end
  end
  return graphs.new(graph.inputs, nodes, graph.outputs)
end

return partition
