-- The op that a recorded `tn.cond` is. Each rule transforms the two graphs, and records a new `cond` from the results.
local engine_op = require("tenon.dispatch.engine_op")
local forward = require("tenon.transforms.autodiff.forward")
local graphs = require("tenon.graph")
local masking = require("tenon.transforms.control.masking")
local namespaces = require("tenon.registry.namespaces")
local reverse = require("tenon.transforms.autodiff.reverse")
local rules = require("tenon.transforms.autodiff.rules")
local stack = require("tenon.dispatch.stack")
local subgraphs = require("tenon.transforms.control.subgraphs")
local tree = require("tenon.util.tree")

local aten, map, parameter = namespaces.table("aten"), tree.map, engine_op.parameter

local op ---@type tenon.Overload

--- Records a `cond`, and returns its results. The branches take nothing, and return lists of like tensors.
---@param predicate tenon.Tensor 0-d and bool.
---@param if_true fun(): tenon.Tensor[]
---@param if_false fun(): tenon.Tensor[]
---@return tenon.Tensor[]
---@return tenon.CapturedSubgraphs
local function cond(predicate, if_true, if_false)
  local captured = subgraphs.record("tn.cond", { if_true, if_false }, {})
  local operands = tree.join(captured.written, captured.read)
  return captured:finish(stack.call(op, { predicate, operands, captured:graph(1), captured:graph(2) })), captured
end

--- A `cond` whose branches are `f` applied to each of two graphs.
---@param predicate tenon.Tensor
---@param first tenon.Graph
---@param second tenon.Graph
---@param f fun(graph: tenon.Graph): tenon.Tensor[]
---@return tenon.Tensor[]
local function on_each_branch(predicate, first, second, f)
  return (cond(predicate, function() return f(first) end, function() return f(second) end))
end

--- The same for a derivative, where `f` leaves holes. A hole stays one if both branches have it, and is else zeros.
---@param predicate tenon.Tensor
---@param first tenon.Graph
---@param second tenon.Graph
---@param templates tenon.Tensor[] What the changes belong to.
---@param f fun(graph: tenon.Graph): table<integer, tenon.Tensor>
---@return table<integer, tenon.Tensor>
local function changes_of_branches(predicate, first, second, templates, f)
  subgraphs.check_repeatable("tn.cond", first, second)
  local is_given = {}
  local results = on_each_branch(predicate, first, second, function(graph)
    local changes = f(graph)
    return map(templates, function(template, i)
      is_given[i] = is_given[i] or changes[i] ~= nil
      return changes[i] or aten.zeros_like(template)
    end)
  end)
  return map(results, function(result, i) return is_given[i] and result or nil end)
end

local function pull_back(cotangents, _, arguments, wanted)
  local predicate, operands, first, second = table.unpack(arguments, 1, 4)
  local positions = {}
  for i = 1, #operands do
    positions[#positions + 1] = wanted[2][i] and i or nil
  end
  local function pick(list)
    return map(positions, function(position) return list[position] end)
  end
  local picked = changes_of_branches(
    predicate,
    first,
    second,
    pick(operands),
    function(graph) return pick(reverse.pull_back(subgraphs.as_function(graph), operands, wanted[2], cotangents[1])) end
  )
  local gradients = {}
  for i, position in ipairs(positions) do
    gradients[position] = picked[i]
  end
  return { nil, gradients }
end

local function jvp(tangents, results, predicate, operands, first, second)
  return changes_of_branches(
    predicate,
    first,
    second,
    results,
    function(graph) return (select(2, forward.push(subgraphs.as_function(graph), operands, tangents[2]))) end
  )
end

--- Runs a branch on a whole batch. Only the results of the examples in `mask` mean anything, and the other examples can
--- cause no error, no endless loop and no NaN in a gradient.
---@param graph tenon.Graph
---@param mask tenon.Tensor
---@param operands tenon.Tensor[]
---@param flags table<integer, boolean>
---@return tenon.Tensor[]
local function run_branch(graph, mask, operands, flags)
  local differentiates, shares_floats = stack.any(stack.current(), "differentiates"), false
  for i, operand in ipairs(operands) do
    shares_floats = shares_floats or (not flags[i] and rules.is_differentiable(operand))
  end
  if masking.is_total(graph) and not (differentiates and shares_floats) then
    local function guarded(x, i)
      return differentiates and flags[i] and rules.is_differentiable(x) and masking.choose(mask, x, x:detach()) or x
    end
    return masking.run(#mask, graph, map(operands, guarded), flags)
  end

  local is_taken = mask:any()
  local function run() return masking.run(#mask, graph, masking.substitute(mask, operands, flags), flags) end
  local function skip()
    return map(
      graph.outputs,
      function(value) return aten.zeros({ #mask, table.unpack(value.shape) }, graphs.options_like(value)) end
    )
  end
  if differentiates and graph:any("has_effect") then
    -- A `cond` that draws random numbers has no derivative, so the branch runs even if no example takes it.
    operands = map(
      operands,
      function(x, i) return not flags[i] and rules.is_differentiable(x) and aten.where(is_taken, x, x:detach()) or x end
    )
    return run()
  end
  if
    not stack.any(stack.current(), "records")
    and not stack.any(stack.current(), "batches")
    and mask.device ~= "meta"
  then
    return (is_taken:item() and run or skip)()
  end
  return (cond(is_taken, run, skip))
end

local function batch(batched, predicate, operands, first, second)
  local flags = batched[2] or {}
  if not batched[1] then
    return on_each_branch(
      predicate,
      first,
      second,
      function(graph) return masking.run(batched.size, graph, operands, flags) end
    )
  end
  local if_true = run_branch(first, predicate, operands, flags)
  local if_false = run_branch(second, predicate:logical_not(), operands, flags)
  return map(if_true, function(x, i) return masking.choose(predicate, x, if_false[i]) end)
end

op = engine_op.new({
  name = "tenon::cond",
  arguments = {
    parameter("tensor", "predicate"),
    parameter("tensor[]", "operands"),
    parameter("graph", "if_true"),
    parameter("graph", "if_false"),
  },
  results = { parameter("tensor[]") },
  body = function(predicate, operands, first, second, observer)
    return (predicate:item() and first or second):run(operands, observer)
  end,
  composite = function(predicate, operands, first, second)
    return on_each_branch(predicate, first, second, function(graph) return graph:run(operands) end)
  end,
  rules = {
    meta = function(_, _, first) return subgraphs.output_metas(first) end,
    pull_back = pull_back,
    jvp = jvp,
    batch = batch,
  },
  step = require("tenon.backends.planner.control").cond,
})

return cond
