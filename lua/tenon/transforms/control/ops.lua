-- Control flow as ops over graphs, on flat lists of tensors. Each rule applies its transform to the graphs' replays,
-- and builds the same construct again from that.
local batching = require("tenon.transforms.vmap")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local forward = require("tenon.transforms.autodiff.forward")
local reverse = require("tenon.transforms.autodiff.reverse")
local rules = require("tenon.transforms.autodiff.rules")
local stack = require("tenon.dispatch.stack")
local subgraphs = require("tenon.transforms.control.subgraphs")
local tn = require("tenon")
local tree = require("tenon.util.tree")

local cut, join, map, unpack = subgraphs.cut, subgraphs.join, tree.map, table.unpack

local control_ops = {}

---@param graph tenon.Graph
---@param inputs tenon.Tensor[]
---@return tenon.Tensor[]
local function replay(graph, inputs) return { graph:replay(unpack(inputs)) } end

--- One for each template: the change that is given, or else zeros.
---@param changes table<integer, tenon.Tensor>?
---@param templates tenon.Tensor[]
---@return tenon.Tensor[]
local function filled(changes, templates)
  return map(templates, function(template, i) return changes and changes[i] or template:zeros_like() end)
end

---@param graph tenon.Graph
---@param inputs tenon.Tensor[]
---@param tangents table<integer, tenon.Tensor>
---@return tenon.Tensor[] outputs
---@return tenon.Tensor[] tangents
local function push_forward(graph, inputs, tangents)
  return forward.jvp(function(list) return replay(graph, list) end, { inputs }, { tangents })
end

---@param graph tenon.Graph
---@param inputs tenon.Tensor[]
---@param cotangents table<integer, tenon.Tensor>
---@return tenon.Tensor[]
local function pull_back(graph, inputs, cotangents)
  local tape = reverse.record("tn.grad", inputs, function(...) return graph:replay(...) end)
  return filled(tape:pull_back(cotangents, true), inputs)
end

---@param size integer
---@param graph tenon.Graph
---@param inputs tenon.Tensor[]
---@param flags table<integer, boolean>
---@return tenon.Tensor[]
local function run_batch(size, graph, inputs, flags)
  return batching.map(size, function(list) return replay(graph, list) end, { inputs, n = 1 }, { flags })
end

--- The first `count` operands as whole batches, and flags for all to match.
---@param batched table
---@param operands tenon.Tensor[]
---@param count integer
---@return tenon.Tensor[]
---@return table<integer, boolean>
local function batch_carry(batched, operands, count)
  local flags = table.move(batched[1] or {}, 1, #operands, 1, {})
  local carry = map(
    table.move(operands, 1, count, 1, {}),
    function(x, i) return flags[i] and x or x:expand({ batched.size, unpack(x.shape) }) end
  )
  for i = 1, count do
    flags[i] = true
  end
  return carry, flags
end

--- `mask` is 0-d, or has the batch as its one dim.
---@param mask tenon.Tensor
---@param if_true tenon.Tensor[]
---@param if_false tenon.Tensor[]
---@return tenon.Tensor[]
local function choose(mask, if_true, if_false)
  return map(if_true, function(x, i)
    local shaped = mask
    while shaped.ndim > 0 and shaped.ndim < x.ndim do
      shaped = shaped:unsqueeze(-1)
    end
    return tn.where(shaped, x, if_false[i])
  end)
end

--- Runs a branch on a whole batch. Batched inputs get no gradient, not even NaN, from examples that did not choose it.
---@param graph tenon.Graph
---@param is_chosen tenon.Tensor
---@param inputs tenon.Tensor[]
---@param flags table<integer, boolean>
---@return tenon.Tensor[]
local function run_branch(graph, is_chosen, inputs, flags)
  local guards = stack.any(stack.current(), "differentiates")
  local guarded = map(inputs, function(x, i)
    if not (guards and flags[i] and rules.is_differentiable(x)) then return x end
    return choose(is_chosen, { x }, { x:detach() })[1]
  end)
  return run_batch(#is_chosen, graph, guarded, flags)
end

---@param closure tenon.Closure
local function check_repeatable(closure)
  if closure.uses_generator then
    errors.raise("cannot differentiate a recorded %s that draws random numbers; draw them before it", closure.name)
  end
end

--- The branches take nothing, and give flat lists of like tensors.
---@param predicate tenon.Tensor 0-d and bool.
---@param if_true function
---@param if_false function
---@return tenon.Tensor[]
function control_ops.cond(predicate, if_true, if_false)
  local closure = subgraphs.record("tn.cond", { if_true, if_false }, {})
  local branches, parts = { closure:graph(1), closure:graph(2) }, {}
  local function on_each_branch(operands, f)
    local inputs = { unpack(operands, 2) }
    return control_ops.cond(
      operands[1],
      function() return f(branches[1], inputs) end,
      function() return f(branches[2], inputs) end
    )
  end
  local function after_predicate(list, operands) return table.move(list or {}, 2, #operands, 1, {}) end
  parts.subgraphs = branches
  function parts.runner(first, second)
    return function(operands) return { (operands[1]:item() and first or second)(unpack(operands, 2)) } end
  end
  function parts.rebuild(operands) return on_each_branch(operands, replay) end
  parts.rules = {
    meta = function() return subgraphs.metas(branches[1].outputs) end,
    jvp = function(tangents, _, operands)
      check_repeatable(closure)
      local changes = after_predicate(tangents[1], operands)
      return on_each_branch(
        operands,
        function(graph, inputs) return (select(2, push_forward(graph, inputs, changes))) end
      )
    end,
    vjp = function(cotangents, _, operands)
      check_repeatable(closure)
      return join(
        { false },
        on_each_branch(operands, function(graph, inputs) return pull_back(graph, inputs, cotangents) end)
      )
    end,
    batch = function(batched, operands)
      local flags = after_predicate(batched[1], operands)
      local function run(graph, inputs) return run_batch(batched.size, graph, inputs, flags) end
      if not (batched[1] and batched[1][1]) then return on_each_branch(operands, run) end
      local mask, inputs = operands[1], { unpack(operands, 2) }
      local first = run_branch(branches[1], mask, inputs, flags)
      return choose(mask, first, run_branch(branches[2], mask:logical_not(), inputs, flags))
    end,
  }
  return closure:call(parts, join({ predicate }, closure.written, closure.read))
end

--- Both functions take the carry's tensors. `body` gives a flat list like them, and `test` a 0-d bool.
---@param test function
---@param body function
---@param init tenon.Tensor[]
---@return tenon.Tensor[]
function control_ops.while_loop(test, body, init)
  local closure = subgraphs.record("tn.while_loop", { test, body }, init)
  if closure.recorders[1].outcome.effects[1] then errors.raise("the test of tn.while_loop cannot write to a tensor") end
  local tester, stepper, parts = closure:graph(1), closure:graph(2), {}
  local count = #closure.written + #init
  local function goes_on(inputs) return replay(tester, inputs)[#tester.outputs] end
  parts.subgraphs = { tester, stepper }
  function parts.runner(run_test, run_body)
    return function(operands)
      local inputs = join(operands)
      while select(-1, run_test(unpack(inputs))):item() do
        table.move({ run_body(unpack(inputs)) }, 1, count, 1, inputs)
      end
      return (cut(inputs, #inputs, count))
    end
  end
  function parts.rebuild(operands)
    local carry, constants = cut(operands, #operands, count)
    local function step(...) return replay(stepper, join({ ... }, constants)) end
    return control_ops.while_loop(function(...) return goes_on(join({ ... }, constants)) end, step, carry)
  end
  parts.rules = {
    meta = function() return subgraphs.metas(stepper.outputs) end,
    vjp = function()
      errors.raise(
        "reverse mode cannot go through a recorded tn.while_loop, whose length is unknown; use tn.scan or tn.fori_loop"
      )
    end,
    jvp = function(tangents, _, operands)
      check_repeatable(closure)
      local carry, constants = cut(operands, #operands, count)
      local carry_changes, constant_changes = cut(filled(tangents[1], operands), #operands, count)
      local function step(...)
        local values, changes = cut({ ... }, 2 * count, count)
        return join(push_forward(stepper, join(values, constants), join(changes, constant_changes)))
      end
      local function test_values(...) return goes_on(join(cut({ ... }, count, count), constants)) end
      return (select(2, cut(control_ops.while_loop(test_values, step, join(carry, carry_changes)), 2 * count, count)))
    end,
    -- The loop goes on until every example is done, and those that are keep their values.
    batch = function(batched, operands)
      local carry, flags = batch_carry(batched, operands, count)
      local _, constants = cut(operands, #operands, count)
      local function run(graph, ...) return run_batch(batched.size, graph, join({ ... }, constants), flags) end
      local function mask(...) return run(tester, ...)[#tester.outputs] end
      local function step(...) return choose(mask(...), run(stepper, ...), { ... }) end
      return control_ops.while_loop(function(...) return mask(...):any() end, step, carry)
    end,
  }
  return closure:call(parts, join(closure.written, init, closure.read))
end

---@class tenon.Scan
---@field graph tenon.Graph From the carry, one step of each sequence, and the constants, to the carry and the results.
---@field carry_count integer
---@field sequence_count integer
---@field length integer
---@field is_reversed boolean?
local Scan = {}
Scan.__index = Scan

--- Cuts a list with an item for each operand into those of the carry, the sequences and the constants.
---@param list any[]
---@return any[] ...
function Scan:parts(list) return cut(list, #self.graph.inputs, self.carry_count, self.sequence_count) end

--- Cuts a list with an item for each result into those of the carry and the stacked results.
---@param list any[]
---@return any[] ...
function Scan:results(list) return cut(list, #self.graph.outputs, self.carry_count) end

--- Another scan of the same length, whose step takes and gives lists.
---@param step fun(carry: tenon.Tensor[], items: tenon.Tensor[]): tenon.Tensor[], tenon.Tensor[]
---@param init tenon.Tensor[]
---@param sequences tenon.Tensor[]
---@param is_reversed boolean?
---@return tenon.Tensor[] carry
---@return tenon.Tensor[] stacked
function Scan:again(step, init, sequences, is_reversed)
  local function body(...) return join(step(cut({ ... }, select("#", ...), #init))) end
  local results = control_ops.scan(body, init, sequences, self.length, is_reversed)
  return cut(results, #results, #init)
end

---@param run_body function
---@param operands tenon.Tensor[]
---@return tenon.Tensor[]
function Scan:run(run_body, operands)
  local carry, sequences, constants = self:parts(operands)
  local stacked = map(
    select(2, self:results(self.graph.outputs)),
    function(value) return tn.empty({ self.length, unpack(value.shape) }, { dtype = value.dtype }) end
  )
  for step = 0, self.length - 1 do
    local i = self.is_reversed and self.length - 1 - step or step
    local results
    carry, results =
      self:results({ run_body(unpack(join(carry, map(sequences, function(x) return x[i] end), constants))) })
    for k, result in ipairs(results) do
      stacked[k][i]:copy_(result)
    end
  end
  return join(carry, stacked)
end

function Scan:jvp(tangents, operands)
  local carry, sequences, constants = self:parts(operands)
  local carry_changes, sequence_changes, constant_changes = self:parts(filled(tangents, operands))
  local last, stacked = self:again(function(pairs_of_carry, pairs_of_items)
    local values, changes = cut(pairs_of_carry, 2 * #carry, #carry)
    local items, item_changes = cut(pairs_of_items, 2 * #sequences, #sequences)
    local outputs, moved =
      push_forward(self.graph, join(values, items, constants), join(changes, item_changes, constant_changes))
    local carry_moved, results_moved = self:results(moved)
    return join(self:results(outputs), carry_moved), results_moved
  end, join(carry, carry_changes), join(sequences, sequence_changes), self.is_reversed)
  return join(select(2, cut(last, #last, #carry)), stacked)
end

--- One scan keeps every step's carry, and another goes back through them, working each step out again.
function Scan:vjp(cotangents, results, operands)
  local carry, sequences, constants = self:parts(operands)
  local carry_changes, result_changes = self:results(filled(cotangents, results))
  local _, history = self:again(
    function(values, items) return (self:results(replay(self.graph, join(values, items, constants)))), values end,
    carry,
    sequences,
    self.is_reversed
  )
  local totals = map(constants, function(x) return rules.is_differentiable(x) and x:zeros_like() or tn.zeros({}) end)
  local last, sequence_gradients = self:again(function(running, items)
    local changes, so_far = cut(running, #running, #carry)
    local inputs, arriving = cut(items, #items, #carry + #sequences)
    local for_carry, for_items, for_constants =
      self:parts(pull_back(self.graph, join(inputs, constants), join(changes, arriving)))
    local sums = map(
      so_far,
      function(total, i) return rules.is_differentiable(constants[i]) and total + for_constants[i] or total end
    )
    return join(for_carry, sums), for_items
  end, join(carry_changes, totals), join(history, sequences, result_changes), not self.is_reversed)
  local carry_gradients, constant_gradients = cut(last, #last, #carry)
  return join(carry_gradients, sequence_gradients, constant_gradients)
end

function Scan:batch(batched, operands)
  local carry, flags = batch_carry(batched, operands, self.carry_count)
  local _, sequences, constants = self:parts(operands)
  local function steps_first(x, i) return flags[self.carry_count + i] and x:transpose(0, 1) or x end
  local last, stacked = self:again(
    function(values, items)
      return self:results(run_batch(batched.size, self.graph, join(values, items, constants), flags))
    end,
    carry,
    map(sequences, steps_first),
    self.is_reversed
  )
  return join(last, map(stacked, function(x) return x:transpose(0, 1) end))
end

--- `body` takes the carry's tensors and one step of each sequence, and gives a flat list: the carry, then any results.
--- Gives the last carry, then each result stacked.
---@param body function
---@param init tenon.Tensor[]
---@param sequences tenon.Tensor[]
---@param length integer
---@param is_reversed boolean?
---@return tenon.Tensor[]
function control_ops.scan(body, init, sequences, length, is_reversed)
  local items = map(sequences, function(x) return core.meta(x.dtype, { unpack(x.shape, 2) }) end)
  local closure = subgraphs.record("tn.scan", { body }, join(init, items))
  for _, effect in ipairs(closure.recorders[1].outcome.effects) do
    for i = #init + 1, #init + #items do
      if effect.base.initial == closure.recorders[1].inputs[i] then
        errors.raise("a recorded loop cannot write to what it runs over")
      end
    end
  end
  local scan = setmetatable({ graph = closure:graph(1), length = length, is_reversed = is_reversed }, Scan)
  scan.carry_count, scan.sequence_count = #closure.written + #init, #sequences
  local parts = { subgraphs = { scan.graph } }
  function parts.runner(run_body)
    return function(operands) return scan:run(run_body, operands) end
  end
  function parts.rebuild(operands)
    local carry, inputs, constants = scan:parts(operands)
    local function step(values, given) return scan:results(replay(scan.graph, join(values, given, constants))) end
    return join(scan:again(step, carry, inputs, is_reversed))
  end
  parts.rules = {
    meta = function()
      local carry, results = scan:results(subgraphs.metas(scan.graph.outputs))
      return join(carry, map(results, function(x) return core.meta(x.dtype, { length, unpack(x.shape) }) end))
    end,
    jvp = function(tangents, _, operands) return scan:jvp(tangents[1], operands) end,
    vjp = function(...) return scan:vjp(...) end,
    batch = function(...) return scan:batch(...) end,
  }
  -- The derivative rules work each step out again, which would draw other numbers. Unrolled, nothing is repeated.
  if closure.uses_generator and stack.any(stack.current(), "differentiates") then parts.is_unrolled = true end
  return closure:call(parts, join(closure.written, init, sequences, closure.read))
end

return control_ops
