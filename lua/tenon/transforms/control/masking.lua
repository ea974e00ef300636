-- What the batching rules of control flow share. Where the examples of a batch disagree on a predicate, a subgraph runs
-- on the whole batch, and a mask with the batch as its one dim says whose results count.
local batching = require("tenon.transforms.vmap")
local core = require("tenon.core")
local namespaces = require("tenon.registry.namespaces")
local tree = require("tenon.util.tree")

local aten = namespaces.table("aten")

local masking = {}

--- Runs a graph on a batch. Every result has the batch as its dim 0.
---@param size integer
---@param graph tenon.Graph
---@param inputs tenon.Tensor[]
---@param flags table<integer, boolean> Which inputs have the batch as their dim 0.
---@return tenon.Tensor[]
function masking.run(size, graph, inputs, flags)
  return batching.map(size, function(list) return graph:run(list) end, { inputs, n = 1 }, { flags })
end

--- Returns a loop's carry as whole batches, and flags for the carry and the operands that follow it.
---@param batched table What the loop's batching rule was given.
---@param lists tenon.Tensor[][] The loop's lists of operands, with the carry first.
---@return tenon.Tensor[] carry
---@return table<integer, boolean> flags
function masking.batch_carry(batched, lists)
  local flags = {}
  for i, list in ipairs(lists) do
    for k = 1, #list do
      flags[#flags + 1] = i == 1 or (batched[i] or {})[k] == true
    end
  end
  local function as_batch(x, k) return (batched[1] or {})[k] and x or x:expand({ batched.size, table.unpack(x.shape) }) end
  return tree.map(lists[1], as_batch), flags
end

--- Takes each example from the first tensor where the mask holds, and from the second elsewhere.
---@param mask tenon.Tensor
---@param if_true tenon.Tensor
---@param if_false tenon.Tensor
---@return tenon.Tensor
function masking.choose(mask, if_true, if_false)
  while mask.ndim < if_true.ndim do
    mask = mask:unsqueeze(-1)
  end
  return aten.where(mask, if_true, if_false)
end

--- Gives the examples that the mask leaves out the inputs of one that it takes. A subgraph then only meets values that
--- the plain function would give it, so they cannot make it raise or hang. The copies carry no gradient.
---@param mask tenon.Tensor
---@param inputs tenon.Tensor[]
---@param flags table<integer, boolean>
---@return tenon.Tensor[]
function masking.substitute(mask, inputs, flags)
  if #mask == 0 then return inputs end
  local donor = mask:to("uint8"):argmax():unsqueeze(0)
  return tree.map(
    inputs,
    function(x, i) return flags[i] and masking.choose(mask, x, x:detach():index_select(0, donor)) or x end
  )
end

--- Whether a graph finishes without an error whatever its inputs hold. It errs on the side of no.
---@param graph tenon.Graph
---@return boolean
function masking.is_total(graph)
  for _, node in ipairs(graph.nodes) do
    local op = node.overload
    if not (op.structural or op.role or op.traits.elementwise) then return false end
    if op.role == "division" and core.dtypes[node.results[1].dtype].kind == "integer" then return false end
  end
  return true
end

return masking
