-- Assembles a schedule into a plan, which the C executor runs.
local core = require("tenon.core")
local schedules = require("tenon.backends.planner.schedule")
local tree = require("tenon.util.tree")

---@class tenon.Assembler What a step kind needs in order to add its step to a plan.
---@field meta_of fun(view: tenon.BufferView): tenon.Tensor The meta tensor by which the binding knows a view.
---@field nested fun(schedule: tenon.Schedule): userdata A plan for a step to hold.
---@field anchors table<any, boolean> Its keys live as long as the outermost plan.
---@field kernel_target tenon.KernelTarget?

---@param step tenon.Step
---@param plan userdata
---@param assembler tenon.Assembler
local function add_primitive(step, plan, assembler)
  local op = step.node.overload
  local arguments = tree.map_tensors(op.schema.arguments, step.arguments, assembler.meta_of)
  for i = 1, arguments.n do
    if core.is_generator(arguments[i]) then assembler.anchors[arguments[i]] = true end
  end
  core.add_primitive(op.op, plan, tree.map(step.writes, assembler.meta_of), table.unpack(arguments, 1, arguments.n))
end

--- The last inputs are the results of constant folding. The plan holds those itself, as its first constants.
---@param schedule tenon.Schedule
---@param description table
local function hold_folded_inputs(schedule, description)
  local given, folded = tree.cut(schedule.inputs, #schedule.inputs, #schedule.inputs - #schedule.folding.part.outputs)
  description.inputs, description.constants = given, tree.join(schedule.folded or folded, schedule.constants)
  if schedule.folded then return end
  description.folding, description.folded_count = schedule.folding, #folded
  description.folded_from = setmetatable(tree.map(given, function() return false end), { __mode = "v" })
  for _, position in ipairs(schedule.folding.positions) do
    description.folded_from[position] = true
  end
end

---@param schedule tenon.Schedule
---@param description table What the plan keeps. It has the `anchors` already.
---@param kernel_target tenon.KernelTarget?
---@param is_packed boolean Whether its tile programs will be compiled to packed loops.
---@return userdata plan
local function assemble(schedule, description, kernel_target, is_packed)
  local buffer_of = {}
  description.inputs, description.constants, description.outputs = schedule.inputs, schedule.constants, schedule.outputs
  if schedule.folding then hold_folded_inputs(schedule, description) end
  description.arena_bytes, description.buffer_of = schedule.arena_bytes, buffer_of
  local plan, assembler = core.new_plan(description), { anchors = description.anchors, kernel_target = kernel_target }
  function assembler.meta_of(view)
    local number, offset = schedules.locate(schedule, view)
    local meta = core.meta(view.dtype, view.shape, view.strides, offset, view.is_weak)
    buffer_of[meta] = number
    return meta
  end
  function assembler.nested(inner) return assemble(inner, { anchors = description.anchors }, kernel_target, is_packed) end
  for _, step in ipairs(schedule.steps) do
    if step.kind == "program" then
      local group = step.group --[[@as tenon.Group]]
      if is_packed then group = group:with_rows() end
      group:emit(plan, assembler.meta_of)
    elseif step.kind == "primitive" then
      add_primitive(step, plan, assembler)
    else
      step.node.overload.step.assemble(step, plan, assembler)
    end
  end
  description.buffer_of, description.inputs, description.outputs = nil, nil, nil
  return plan
end

--- For each target, the segments of the tile programs that living plans have.
local known_segments = { machine = setmetatable({}, { __mode = "v" }), native = setmetatable({}, { __mode = "v" }) }

---@param plan userdata
---@param anchors table<any, boolean>
---@param target tenon.KernelTarget
local function compile_segments(plan, anchors, target)
  local function compile(program) return require("tenon.backends.segments")(program, target) end
  core.compile_segments(plan, anchors, known_segments[target], compile)
end

---@param schedule tenon.Schedule
---@param kernel_target tenon.KernelTarget?
---@param device string? The CPU by default.
---@return userdata plan
return function(schedule, kernel_target, device)
  local description = { anchors = {}, steps = schedules.describe(schedule), device = device }
  local is_packed = not device and core.has_packed_loops(kernel_target or "machine")
  local plan = assemble(schedule, description, kernel_target, is_packed)
  if is_packed then compile_segments(plan, description.anchors, kernel_target or "machine") end
  return plan
end
