-- Constant folding: splits off the part of a graph that depends only on literals and on frozen inputs. What that part
-- computes is kept for as long as the plan is given the same frozen tensors.
local core = require("tenon.core")
local graphs = require("tenon.graph")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

-- A value is kept only if it is no larger than this, or than the frozen tensors that it comes from.
local SMALL_BYTES = 256 << 10

---@class tenon.Constancy What is known of a value that never changes.
---@field frozen_bytes integer How much of it comes from frozen inputs.
---@field is_uniform boolean Its elements are all alike, so a fused pass gets them for nothing.

---@param value tenon.Value
---@return integer
local function bytes_of(value) return value.meta:numel() * core.dtypes[value.dtype].size end

--- Returns what is known of a node's results if they never change and are small enough to keep.
---@param node tenon.Node
---@param known table<tenon.Value, tenon.Constancy>
---@return tenon.Constancy?
local function constancy_of(node, known)
  local op, inputs = node.overload, node:inputs()
  if node.has_effect or not (op.structural or op.primitive and op.is_bundled) then return nil end
  local frozen_bytes, is_uniform = 0, op.role == "fill" or inputs[1] ~= nil
  for _, value in ipairs(inputs) do
    local operand = known[value] or value.constant and { frozen_bytes = 0, is_uniform = value.meta:numel() <= 1 }
    if not operand then return nil end
    frozen_bytes, is_uniform = frozen_bytes + operand.frozen_bytes, is_uniform and operand.is_uniform
  end
  local bytes, is_free = 0, op.structural == "view" or op.role == "fill"
  for _, value in ipairs(node:outputs()) do
    bytes = bytes + bytes_of(value)
    local is_dense = strided.same_strides(value.shape, value.meta:stride(), core.dense_like(value.meta):stride())
    if not (is_free or is_dense) then return nil end
  end
  if not is_free and bytes > math.max(frozen_bytes, SMALL_BYTES) then return nil end
  is_uniform = is_uniform and (is_free or op.role == "cast" or op.traits.elementwise == true)
  return { frozen_bytes = math.min(bytes, frozen_bytes), is_uniform = is_uniform }
end

--- Returns the graph without its constant part, whose results become further inputs after its own. The second result
--- is that part, as a graph from the frozen inputs that it reads to those results, or nil if there is none.
---@param graph tenon.Graph
---@return tenon.Graph
---@return tenon.Graph?
return function(graph)
  local known, constant_nodes, other_nodes, is_folded = {}, {}, {}, {}
  for _, input in ipairs(graph.inputs) do
    known[input] = input.is_frozen and { frozen_bytes = bytes_of(input), is_uniform = false } or nil
  end
  for _, node in ipairs(graph.nodes) do
    local constancy = constancy_of(node, known)
    -- Views and factories cost less than reading their results would, so the main graph keeps them too.
    local saves_work = constancy
      and not constancy.is_uniform
      and node.overload.structural ~= "view"
      and node:inputs()[1]
    for _, value in ipairs(constancy and node:outputs() or {}) do
      known[value], is_folded[value] = constancy, saves_work and true or nil
    end
    constant_nodes[#constant_nodes + 1] = constancy and node
    other_nodes[#other_nodes + 1] = not saves_work and node or nil
  end
  if not next(is_folded) then return graph, nil end

  local main = graphs.new(graph.inputs, other_nodes, graph.outputs, graph.updates)
  local is_read, results = main:last_uses(), {}
  for _, node in ipairs(constant_nodes) do
    for _, value in ipairs(node:outputs()) do
      results[#results + 1] = is_folded[value] and is_read[value] and value or nil
    end
  end
  local part, sources = graphs.new({}, constant_nodes, results), {}
  local is_source = part:last_uses()
  for _, input in ipairs(graph.inputs) do
    sources[#sources + 1] = is_source[input] and input or nil
  end
  return graphs.new(tree.join(graph.inputs, results), main.nodes, graph.outputs, graph.updates),
    graphs.new(sources, part.nodes, results)
end
