-- The passes that make a graph quicker on the CPU. Each returns a graph with the same inputs and outputs.
local choose_layouts = require("tenon.graph.passes.layouts")
local fuse_attention = require("tenon.graph.passes.attention")
local graphs = require("tenon.graph")
local merge_batch_norm = require("tenon.graph.passes.batch_norm")
local merge_gates = require("tenon.graph.passes.gates")
local split_constants = require("tenon.graph.passes.constants")
local tree = require("tenon.util.tree")

--- Returns the optimised graph. With `folds`, its constant part may be split off, and is then the second result.
---@param graph tenon.Graph
---@param folds boolean
---@return tenon.Graph
---@return tenon.Graph?
local function optimise(graph, folds)
  local constant_part = nil
  if graph:has_subgraphs() then
    local function optimise_inner(inner) return (optimise(inner, false)) end
    local function with_inner(node) return node:with_subgraphs(tree.map(node:subgraphs(), optimise_inner)) end
    graph = graphs.new(graph.inputs, tree.map(graph.nodes, with_inner), graph.outputs, graph.updates)
  end
  graph = merge_gates(merge_batch_norm(fuse_attention(graph)))
  if folds then
    graph, constant_part = split_constants(graph)
  end
  return choose_layouts(graph), constant_part
end

return optimise
