-- The step kinds of `cond`, `while_loop` and `scan`. Each subgraph gets a schedule of its own, which has no outputs and
-- writes its results to inputs instead. A loop's carry is therefore updated in place wherever a compiled function's
-- argument would be. src/exec/control.h describes the steps.
local buffers = require("tenon.backends.planner.buffers")
local core = require("tenon.core")
local graphs = require("tenon.graph")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

local join, map = tree.join, tree.map

local kinds = {}

--- Returns a new input for a subgraph, which is laid out like one row of `view` if `is_row`, and else like the view.
---@param view tenon.BufferView
---@param is_row boolean?
---@return tenon.Value
local function input_like(view, is_row)
  local first = is_row and 2 or 1
  local shape, strides = { table.unpack(view.shape, first) }, { table.unpack(view.strides, first) }
  return graphs.value(core.meta(view.dtype, shape, strides))
end

--- Returns a meta tensor whose rows lie one after another, each laid out like `row`, which has no gaps.
---@param length integer
---@param row tenon.Tensor
---@return tenon.Tensor
local function stacked_like(length, row)
  return core.meta(row.dtype, { length, table.unpack(row.shape) }, { row:numel(), table.unpack(row:stride()) })
end

---@param planner tenon.Planner
---@param graph tenon.Graph
---@param inputs tenon.Value[] The graph's own and others, in the order of the step's views.
---@param targets tenon.Value[] The input that each of the graph's outputs is written to.
---@return tenon.Schedule
local function schedule_of(planner, graph, inputs, targets)
  local updates = map(targets, function(target, i) return { input = target, value = graph.outputs[i] } end)
  return planner.schedule(graphs.new(inputs, graph.nodes, {}, updates))
end

--- Completes a step. Its arena goes before the other views, and its schedules' constants go after them.
---@param construct string
---@param writes tenon.BufferView[]
---@param reads tenon.BufferView[]
---@param schedules tenon.Schedule[]
---@param fields table
---@return table
local function new_step(construct, writes, reads, schedules, fields)
  local arena_bytes = 0
  fields.shared_count = #writes + #reads
  for _, schedule in ipairs(schedules) do
    arena_bytes = math.max(arena_bytes, schedule.arena_bytes)
    for _, constant in ipairs(schedule.constants) do
      reads[#reads + 1] = buffers.given(constant, { constant = constant })
    end
  end
  table.insert(writes, 1, buffers.temporary(core.meta("uint8", { arena_bytes })))
  return { construct = construct, writes = writes, reads = reads, schedules = schedules, fields = fields }
end

---@param step tenon.Step
---@param plan userdata
---@param assembler tenon.Assembler
local function assemble(step, plan, assembler)
  local views, nested = map(join(step.writes, step.reads), assembler.meta_of), map(step.schedules, assembler.nested)
  core.add_control(plan, step.construct, views, #step.writes, step.fields, table.unpack(nested))
end

---@param node tenon.Node
---@return table<integer, integer>
local function overwrites_carry(node)
  return map(node.arguments[1], function(_, i) return i end)
end

--- The views of the operands that a subgraph only reads, laid out as its inputs from `first` on.
---@param planner tenon.Planner
---@param values tenon.Value[]
---@param graph tenon.Graph
---@param first integer
---@return tenon.BufferView[]
local function operand_views(planner, values, graph, first)
  return map(values, function(value, i) return planner:operand(value, graph.inputs[first + i - 1].meta) end)
end

--- The position of the input that a subgraph's output is, or is an update of.
---@param graph tenon.Graph
---@param value tenon.Value
---@return integer?
local function updated_input(graph, value)
  while value.node and (value.node.overload.structural == "scatter" or value.node.overload.traits.updates_first) do
    value = value.node.arguments[1]
  end
  for i, input in ipairs(graph.inputs) do
    if input == value then return i end
  end
end

--- For each result of a `cond` that both branches make from the same operand by updates, the operand's position.
---@param node tenon.Node
---@return table<integer, integer>
local function updated_operands(node)
  local first, second, operand_of, is_taken = node.arguments[3], node.arguments[4], {}, {}
  for i, output in ipairs(first.outputs) do
    local k = updated_input(first, output)
    local is_shared = k and k == updated_input(second, second.outputs[i])
    if k and is_shared and not is_taken[k] and not core.is_weak(first.inputs[k].meta) then
      operand_of[i], is_taken[k] = k, true
    end
  end
  return operand_of
end

kinds.cond = { assemble = assemble, is_branch = true }

function kinds.cond.overwrites(node)
  local positions = {}
  for i, k in pairs(updated_operands(node)) do
    positions[i] = k + 1
  end
  return positions
end

function kinds.cond.plan(planner, node)
  local predicate, operands, first, second = table.unpack(node.arguments, 1, 4)
  local operand_of, is_written, reads, read_positions = updated_operands(node), {}, { planner:view_of(predicate) }, {}
  for _, k in pairs(operand_of) do
    is_written[k] = true
  end
  for k, operand in ipairs(operands) do
    if not is_written[k] then
      reads[#reads + 1], read_positions[#read_positions + 1] = planner:operand(operand, first.inputs[k].meta), k
    end
  end
  local writes = map(
    node.results[1],
    function(result, i) return planner:result(result, (first.inputs[operand_of[i]] or result).meta) end
  )
  local schedules = map({ first, second }, function(graph)
    local targets = map(writes, function(view, i) return graph.inputs[operand_of[i]] or input_like(view) end)
    local inputs = map(read_positions, function(k) return graph.inputs[k] end)
    return schedule_of(planner, graph, join(targets, { input_like(reads[1]) }, inputs), targets)
  end)
  return new_step("cond", writes, reads, schedules, { predicate = #writes + 1 })
end

kinds.while_loop = { assemble = assemble, overwrites = overwrites_carry }

function kinds.while_loop.plan(planner, node)
  local carry, constants, test, body = table.unpack(node.arguments, 1, 4)
  local reads = operand_views(planner, constants, body, #carry + 1)
  local writes = map(node.results[1], function(result, i) return planner:result(result, body.inputs[i].meta) end)
  table.insert(writes, 1, buffers.temporary(core.meta("bool", {})))
  local predicate = input_like(writes[1])
  local schedules = {
    schedule_of(planner, test, join({ predicate }, test.inputs), { predicate }),
    schedule_of(planner, body, join({ predicate }, body.inputs), (tree.cut(body.inputs, #carry, #carry))),
  }
  return new_step("while_loop", writes, reads, schedules, { predicate = 1 })
end

kinds.scan = { overwrites = overwrites_carry }

-- A shorter scan runs in less time than a kernel takes to compile.
local LEAST_KERNEL_LENGTH = 64

--- Compiled kernels by target and encoding. The length is an argument, so scans of all lengths share one.
---@type table<string, tenon.CompiledKernel>
local kernels = setmetatable({}, { __mode = "v" })

function kinds.scan.assemble(step, plan, assembler)
  if not step.program then return assemble(step, plan, assembler) end
  local cpu = require("tenon.compiler.targets.cpu")
  local target = assembler.kernel_target or cpu.default_target
  local key = target .. require("tenon.compiler.targets.encoding").encode(step.program)
  local kernel = kernels[key] or cpu.compile(step.program, target)
  kernels[key], assembler.anchors[kernel] = kernel, true
  core.add_kernel(plan, kernel, map(join(step.writes, step.reads), assembler.meta_of), { step.length })
end

--- Returns a sequence's memory if its rows have the strides of `row`, and else a copy whose rows have.
---@param planner tenon.Planner
---@param sequence tenon.Value
---@param row tenon.Value
---@return tenon.BufferView
local function sequence_view(planner, sequence, row)
  local view = planner:view_of(sequence)
  if strided.same_strides(row.shape, { table.unpack(view.strides, 2) }, row.meta:stride()) then return view end
  return planner:copy_of(sequence, stacked_like(view.shape[1], row.meta))
end

function kinds.scan.plan(planner, node)
  local carry, sequences, constants, body, length, is_reversed = table.unpack(node.arguments, 1, 6)
  local program = length >= LEAST_KERNEL_LENGTH and require("tenon.backends.planner.scalar_loops")(node)
  if program then
    local reads = map(join(sequences, constants), function(value) return planner:view_of(value) end)
    local writes = map(node.results[1], function(result) return planner:result(result, result.meta) end)
    return { program = program, length = length, reads = reads, writes = writes, fused = body.nodes }
  end
  local reads = join(
    map(sequences, function(sequence, i) return sequence_view(planner, sequence, body.inputs[#carry + i]) end),
    operand_views(planner, constants, body, #carry + #sequences + 1)
  )
  local writes = map(
    node.results[1],
    function(result, i) return planner:result(result, (i <= #carry and body.inputs[i] or result).meta) end
  )
  local targets = map(writes, function(view, i) return i <= #carry and body.inputs[i] or input_like(view, true) end)
  local inputs = join(targets, (select(2, tree.cut(body.inputs, #body.inputs, #carry))))
  return new_step("scan", writes, reads, { schedule_of(planner, body, inputs, targets) }, {
    first_sequence = #carry + 1,
    sequence_count = #writes - #carry + #sequences,
    length = length,
    is_reversed = is_reversed,
  })
end

return kinds
