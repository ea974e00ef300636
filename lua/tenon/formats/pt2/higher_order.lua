-- The nodes that take graphs: control flow, and regions that were exported under `no_grad` or `autocast`.
local control = require("tenon.transforms.control")
local core = require("tenon.core")
local namespaces = require("tenon.registry.namespaces")
local tree = require("tenon.util.tree")

--- For each name in `torch.ops.higher_order`, what makes the step for one of its nodes.
---@type table<string, fun(node: table, scope: tenon.pt2.Scope): tenon.pt2.Step>
local higher_order = {}

local aten = namespaces.table("aten")

---@param node table
---@param position integer
---@param scope tenon.pt2.Scope
---@return table
local function argument_at(node, position, scope)
  return (node.inputs[position] or scope.fail("%s lacks its argument %d", node.target, position)).arg
end

--- The operands from `first` to `last`, or to the end, with lists opened.
---@param node table
---@param scope tenon.pt2.Scope
---@param first integer
---@param last integer?
---@return tenon.pt2.Operand[]
local function operands_at(node, scope, first, last)
  local list = {}
  for position = first, last or #node.inputs do
    local operand = scope:operand(argument_at(node, position, scope))
    local items = operand.items or { operand }
    table.move(items, 1, #items, #list + 1, list)
  end
  return list
end

--- The node's results, with lists opened.
---@param node table
---@param scope tenon.pt2.Scope
---@return tenon.pt2.Operand[]
local function results_of(node, scope)
  local list = {}
  for _, result in ipairs(scope:define_all(node.outputs)) do
    local items = result.items or { result }
    table.move(items, 1, #items, #list + 1, list)
  end
  return list
end

--- Translates the graph at a position, which is to be run on values like `arguments`.
---@param node table
---@param position integer
---@param scope tenon.pt2.Scope
---@param arguments tenon.pt2.Operand[]
---@param autocasts boolean?
---@return tenon.pt2.Body
local function body_at(node, position, scope, arguments, autocasts)
  local argument = argument_at(node, position, scope).as_graph or scope.fail("%s lacks a graph", node.target)
  if #argument.graph.inputs ~= #arguments then
    scope.fail("%s gives %d operands to a graph of %d inputs", node.target, #arguments, #argument.graph.inputs)
  end
  return scope:subgraph(argument.graph, arguments, autocasts)
end

--- A region is a graph that runs once, so its results may be views of its operands.
---@param node table
---@param scope tenon.pt2.Scope
---@param position integer Of the graph.
---@param first integer The position of the first operand.
---@param autocasts boolean?
---@return tenon.pt2.Step
local function region(node, scope, position, first, autocasts)
  local arguments = operands_at(node, scope, first)
  local body, results = body_at(node, position, scope, arguments, autocasts), results_of(node, scope)
  for i, result in ipairs(results) do
    local output = body.outputs[i]
    if result.value and output and output.value then result.value.base = output.value.base end
  end
  return { arguments = arguments, results = results, run = function(...) return body:run(...) end }
end

function higher_order.wrap_with_set_grad_enabled(node, scope)
  local step = region(node, scope, 2, 3)
  if argument_at(node, 1, scope).as_bool then return step end
  local run = step.run
  local function detached(value) return core.is_tensor(value) and aten.detach(value) or value end
  function step.run(values, device) return tree.map(run(values, device), detached) end
  return step
end

function higher_order.wrap_with_autocast(node, scope)
  return region(node, scope, 5, 6, argument_at(node, 3, scope).as_bool == true)
end

function higher_order.invoke_subgraph(node, scope) return region(node, scope, 1, 3) end

function higher_order.cond(node, scope)
  local predicate, arguments = scope:operand(argument_at(node, 1, scope)), operands_at(node, scope, 4)
  local if_true, if_false = body_at(node, 2, scope, arguments), body_at(node, 3, scope, arguments)
  local function run(values, device)
    local decision = table.remove(values)
    return control.cond(
      decision,
      function() return if_true:run(values, device) end,
      function() return if_false:run(values, device) end
    )
  end
  return { arguments = tree.join(arguments, { predicate }), results = results_of(node, scope), run = run }
end

function higher_order.while_loop(node, scope)
  local count, arguments = #operands_at(node, scope, 3, 3), operands_at(node, scope, 3)
  local test, body = body_at(node, 1, scope, arguments), body_at(node, 2, scope, arguments)
  local function run(values, device)
    local first, shared = tree.cut(values, #arguments, count)
    return control.while_loop(
      function(carry) return test:run(tree.join(carry, shared), device)[1] end,
      function(carry) return body:run(tree.join(carry, shared), device) end,
      first
    )
  end
  return { arguments = arguments, results = results_of(node, scope), run = run }
end

--- A scan over the rows of the list at `position`, with a carry of `carry_count` tensors from the list before it.
---@param node table
---@param scope tenon.pt2.Scope
---@param carry_count integer
---@param position integer
---@return tenon.pt2.Step
local function scan(node, scope, carry_count, position)
  local sequence_count, arguments = #operands_at(node, scope, position, position), operands_at(node, scope, 2)
  local body = body_at(node, 1, scope, arguments)
  local function run(values, device)
    local first, sequences, shared = tree.cut(values, #arguments, carry_count, sequence_count)
    local function step(carry, rows)
      return tree.cut(body:run(tree.join(carry, rows, shared), device), #body.outputs, carry_count)
    end
    return tree.join(control.scan(step, first, sequences))
  end
  return { arguments = arguments, results = results_of(node, scope), run = run }
end

function higher_order.scan(node, scope) return scan(node, scope, #operands_at(node, scope, 2, 2), 3) end

function higher_order.map_impl(node, scope) return scan(node, scope, 0, 2) end

return higher_order
