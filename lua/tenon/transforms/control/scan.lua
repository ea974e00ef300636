-- The op that a recorded `tn.scan`, `tn.foreach_loop` or `tn.fori_loop` is. Its graph takes the carry, one row of each
-- sequence and the constants, and returns the next carry and one row of each result. Each rule transforms the graph,
-- and records a new scan from that.
local aliasing = require("tenon.transforms.aliasing")
local core = require("tenon.core")
local derivatives = require("tenon.transforms.control.scan_derivatives")
local engine_op = require("tenon.dispatch.engine_op")
local errors = require("tenon.util.errors")
local graphs = require("tenon.graph")
local masking = require("tenon.transforms.control.masking")
local namespaces = require("tenon.registry.namespaces")
local stack = require("tenon.dispatch.stack")
local subgraphs = require("tenon.transforms.control.subgraphs")
local tree = require("tenon.util.tree")

local aten, parameter = namespaces.table("aten"), engine_op.parameter
local cut, join, map = tree.cut, tree.join, tree.map

---@alias tenon.ScanStep fun(carry: tenon.Tensor[], rows: tenon.Tensor[]): tenon.Tensor[], tenon.Tensor[]

local op ---@type tenon.Overload

local function run(carry, sequences, constants, graph, length, is_reversed, observer)
  local stacked = map(
    select(2, cut(graph.outputs, #graph.outputs, #carry)),
    function(value) return aten.empty({ length, table.unpack(value.shape) }, graphs.options_like(value)) end
  )
  for step = 0, length - 1 do
    local i = is_reversed and length - 1 - step or step
    local inputs = join(carry, map(sequences, function(x) return aten.select(x, 0, i) end), constants)
    local rows
    carry, rows = cut(graph:run(inputs, observer), #graph.outputs, #carry)
    for k, row in ipairs(rows) do
      aten.copy_(aten.select(stacked[k], 0, i), row)
    end
  end
  return join(carry, stacked)
end

---@param tensor tenon.Tensor
---@param others tenon.Tensor[]
---@return boolean
local function overlaps_any(tensor, others)
  for _, other in ipairs(others) do
    if aliasing.may_overlap(tensor, other) or aliasing.may_overlap_unseen(tensor, other) then return true end
  end
  return false
end

---@param step tenon.ScanStep
---@param init tenon.Tensor[]
---@param sequences tenon.Tensor[]
---@return tenon.CapturedSubgraphs
local function record(step, init, sequences)
  local rows = map(
    sequences,
    function(x) return core.meta_like(core.meta(x.dtype, { table.unpack(x.shape, 2) }), x) end
  )
  local function body(operands) return join(step(cut(operands, #operands, #init))) end
  local captured = subgraphs.record("tn.scan", { body }, join(init, rows), #init)
  local recorder, is_row = captured.recorders[1], {}
  for i = #init + 1, #init + #rows do
    is_row[recorder.inputs[i]] = true
  end
  for _, effect in ipairs(recorder.outcome.effects) do
    if
      is_row[effect.base.initial] or captured.is_target[effect.external] and overlaps_any(effect.external, sequences)
    then
      errors.raise("a recorded loop cannot write to what it runs over; run over a clone, or index it in tn.fori_loop")
    end
  end
  return captured
end

---@param captured tenon.CapturedSubgraphs
---@param init tenon.Tensor[]
---@param sequences tenon.Tensor[]
---@param length integer
---@param is_reversed boolean
---@return tenon.Tensor[] carry
---@return tenon.Tensor[] stacked
local function call(captured, init, sequences, length, is_reversed)
  local graph = captured:graph(1)
  local arguments = { join(captured.written, init), sequences, captured.read, graph, length, is_reversed }
  -- The derivative rules run each step again, which would draw other numbers. Unrolled, nothing is repeated.
  local is_unrolled = graph:any("has_effect") and stack.any(stack.current(), "differentiates")
  local results = captured:finish(is_unrolled and run(table.unpack(arguments)) or stack.call(op, arguments))
  return cut(results, #results, #init)
end

--- Records a scan, and returns its last carry and its stacked results.
---@param step tenon.ScanStep
---@param init tenon.Tensor[]
---@param sequences tenon.Tensor[]
---@param length integer
---@param is_reversed boolean
---@return tenon.Tensor[] carry
---@return tenon.Tensor[] stacked
---@return tenon.CapturedSubgraphs
local function scan(step, init, sequences, length, is_reversed)
  local captured = record(step, init, sequences)
  local carry, stacked = call(captured, init, sequences, length, is_reversed)
  return carry, stacked, captured
end

local LOOP = { record = record, call = call }

op = engine_op.new({
  name = "tenon::scan",
  arguments = {
    parameter("tensor[]", "carry"),
    parameter("tensor[]", "sequences"),
    parameter("tensor[]", "constants"),
    parameter("graph", "body"),
    parameter("int", "length"),
    parameter("bool", "reverse"),
  },
  results = { parameter("tensor[]") },
  body = run,
  composite = function(carry, sequences, constants, graph, length, is_reversed)
    local function step(values, rows) return cut(graph:run(join(values, rows, constants)), #graph.outputs, #carry) end
    local last, stacked = scan(step, carry, sequences, length, is_reversed)
    return join(last, stacked)
  end,
  rules = {
    meta = function(carry, _, _, graph, length)
      local last, rows = cut(subgraphs.output_metas(graph), #graph.outputs, #carry)
      return join(
        last,
        map(rows, function(x) return core.meta_like(core.meta(x.dtype, { length, table.unpack(x.shape) }), x) end)
      )
    end,
    pull_back = function(...) return derivatives.pull_back(LOOP, ...) end,
    jvp = function(...) return derivatives.jvp(LOOP, ...) end,
    batch = function(batched, carry, sequences, constants, graph, length, is_reversed)
      local values, flags = masking.batch_carry(batched, { carry, sequences, constants })
      local function step(now, rows)
        return cut(masking.run(batched.size, graph, join(now, rows, constants), flags), #graph.outputs, #carry)
      end
      local function steps_first(x, i) return flags[#carry + i] and x:transpose(0, 1) or x end
      local last, stacked = scan(step, values, map(sequences, steps_first), length, is_reversed)
      return join(last, map(stacked, function(x) return x:transpose(0, 1) end))
    end,
  },
  step = require("tenon.backends.planner.control").scan,
})

return scan
