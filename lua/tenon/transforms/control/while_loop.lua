-- The op that a recorded `tn.while_loop` is. Each rule transforms the two graphs, and records a new loop from them.
local engine_op = require("tenon.dispatch.engine_op")
local errors = require("tenon.util.errors")
local forward = require("tenon.transforms.autodiff.forward")
local masking = require("tenon.transforms.control.masking")
local rules = require("tenon.transforms.autodiff.rules")
local stack = require("tenon.dispatch.stack")
local subgraphs = require("tenon.transforms.control.subgraphs")
local tree = require("tenon.util.tree")

local cut, join, map, parameter = tree.cut, tree.join, tree.map, engine_op.parameter

local op ---@type tenon.Overload

--- Records a loop, and returns its last carry.
---@param test fun(carry: tenon.Tensor[]): tenon.Tensor Returns a 0-d bool.
---@param body fun(carry: tenon.Tensor[]): tenon.Tensor[]
---@param init tenon.Tensor[]
---@return tenon.Tensor[]
---@return tenon.CapturedSubgraphs
local function while_loop(test, body, init)
  local captured = subgraphs.record("tn.while_loop", { function(carry) return { test(carry) } end, body }, init)
  if captured.recorders[1].outcome.effects[1] then
    errors.raise("the test of tn.while_loop cannot write to a tensor")
  end
  local arguments = { join(captured.written, init), captured.read, captured:graph(1, true), captured:graph(2) }
  return captured:finish(stack.call(op, arguments)), captured
end

local function jvp(tangents, _, carry, constants, test, body)
  subgraphs.check_repeatable("tn.while_loop", test, body)
  local count, step = #carry, subgraphs.as_function(body)
  local function filled(changes)
    return map(carry, function(x, i) return changes[i] or x:zeros_like() end)
  end
  local function advance(state)
    local values, changes = cut(state, 2 * count, count)
    local given = map(changes, function(change, i) return rules.is_differentiable(values[i]) and change or nil end)
    local outputs, moved =
      forward.push(step, join(values, constants), table.move(tangents[2] or {}, 1, #constants, count + 1, given))
    return join(outputs, filled(moved))
  end
  local function goes_on(state) return test:run(join(cut(state, count, count), constants))[1] end
  return (select(2, cut(while_loop(goes_on, advance, join(carry, filled(tangents[1] or {}))), 2 * count, count)))
end

--- The inner loop runs until some example is done. The outer loop then keeps the results, and gives the examples that
--- are done the inputs of one that is not, so no example takes a step that it would not take alone.
local function batch(batched, carry, constants, test, body)
  local values, flags = masking.batch_carry(batched, { carry, constants })
  local count = #carry
  local function run(graph, inputs) return masking.run(batched.size, graph, inputs, flags) end
  local function mask_of(state) return state[count + 1] end
  local function until_one_is_done(state)
    local mask, before = mask_of(state), cut(state, count, count)
    local given, shared = cut(masking.substitute(mask, join(before, constants), flags), #flags, count)
    local after = while_loop(function(inner) return mask_of(inner):all() end, function(inner)
      local stepped = run(body, join(cut(inner, count, count), shared))
      return join(stepped, run(test, join(stepped, shared)))
    end, join(given, { mask:ones_like() }))
    local kept = map(before, function(x, i) return masking.choose(mask, after[i], x) end)
    return join(kept, { mask:logical_and(mask_of(after)) })
  end
  local first = join(values, run(test, join(values, constants)))
  return (cut(while_loop(function(state) return mask_of(state):any() end, until_one_is_done, first), count, count))
end

op = engine_op.new({
  name = "tenon::while_loop",
  arguments = {
    parameter("tensor[]", "carry"),
    parameter("tensor[]", "constants"),
    parameter("graph", "test"),
    parameter("graph", "body"),
  },
  results = { parameter("tensor[]") },
  body = function(carry, constants, test, body, observer)
    while test:run(join(carry, constants), observer)[1]:item() do
      carry = body:run(join(carry, constants), observer)
    end
    return carry
  end,
  composite = function(carry, constants, test, body)
    local function goes_on(values) return test:run(join(values, constants))[1] end
    return (while_loop(goes_on, function(values) return body:run(join(values, constants)) end, carry))
  end,
  rules = {
    meta = function(_, _, _, body) return subgraphs.output_metas(body) end,
    pull_back = function()
      errors.raise(
        "reverse mode cannot go through a recorded tn.while_loop, whose length is unknown; use tn.scan or tn.fori_loop"
      )
    end,
    jvp = jvp,
    batch = batch,
  },
  step = require("tenon.backends.planner.control").while_loop,
})

return while_loop
