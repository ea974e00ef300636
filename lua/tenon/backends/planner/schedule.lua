-- The planner's output. A schedule is plain data, a list of steps over buffer views, and is not tied to a device.
local fusion = require("tenon.backends.planner.fusion")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

---@class tenon.Step
---@field kind "program"|"primitive"|"engine"
---@field reads tenon.BufferView[]
---@field writes tenon.BufferView[] A step may also read what it writes.
---@field group? tenon.Group For a program.
---@field node? tenon.Node For a primitive, or for an engine op, whose record's `step` planned it.
---@field arguments? any[] For a primitive, with buffer views for its tensors.
---@field fused? tenon.Node[] For control flow that has become one kernel: the nodes of its body.
---@field schedules? tenon.Schedule[] For control flow.
---@field [string] any

---@class tenon.Schedule
---@field steps tenon.Step[]
---@field inputs tenon.Tensor[] Meta tensors.
---@field constants tenon.Tensor[]
---@field outputs tenon.Tensor[] Meta tensors.
---@field temporaries tenon.Buffer[] Those that lie in the arena, in the order of their first writes.
---@field arena_bytes integer
---@field constant_of table<tenon.Buffer, integer>
---@field folding? tenon.Folding It computes the last inputs from the others.
---@field folded? tenon.Tensor[] Its results, if they can never change.

local schedules = {}

local ALIGNMENT = require("tenon.core").limits.cache_line

--- Returns the step for a finished fusion group. A reduction with nothing fused to it runs best as its own primitive.
---@param group tenon.Group
---@return tenon.Step
function schedules.step_for(group)
  local reads, writes = table.move(group.loaded, 1, #group.loaded, 1, {}), {}
  for i, store in ipairs(group.stores) do
    writes[i] = store.view
  end
  local member = #group.members == 1 and #writes == 1 and group.members[1]
  if member and fusion.is_reduction(member.node) then
    local node, operand = member.node, member.node.arguments[1]
    local source = group.loads[member.sources[operand]]
    if strided.same_shape(source.shape, operand.shape) then
      local arguments = { source, node.arguments[2], node.arguments[3] }
      return { kind = "primitive", node = node, arguments = arguments, reads = reads, writes = writes }
    end
  end
  return { kind = "program", group = group, reads = reads, writes = writes }
end

--- Takes `bytes` from the lowest gap that has room. The last gap has no end.
---@param gaps { start: integer, stop: number }[] In order, with none touching the next.
---@param bytes integer
---@return integer start
local function take(gaps, bytes)
  local i = 1
  while gaps[i].start + bytes > gaps[i].stop do
    i = i + 1
  end
  local start = gaps[i].start
  gaps[i].start = start + bytes
  if gaps[i].start == gaps[i].stop then table.remove(gaps, i) end
  return start
end

---@param gaps { start: integer, stop: number }[]
---@param start integer
---@param stop integer
local function give_back(gaps, start, stop)
  local low, high = 1, #gaps
  while low < high do
    local middle = (low + high) // 2
    if gaps[middle].start < start then
      low = middle + 1
    else
      high = middle
    end
  end
  if gaps[low].start ~= stop then table.insert(gaps, low, { start = start, stop = stop }) end
  gaps[low].start = start
  if low > 1 and gaps[low - 1].stop == start then gaps[low - 1].stop = table.remove(gaps, low).stop end
end

---@param buffer tenon.Buffer
---@return integer
local function padded_size(buffer) return (buffer.bytes + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT end

--- Gives each temporary the lowest offset that is free from its first write to its last use.
---@param schedule tenon.Schedule
local function lay_out_arena(schedule)
  local last_use, dying, gaps = {}, {}, { { start = 0, stop = math.huge } }
  for position, step in ipairs(schedule.steps) do
    for _, views in ipairs({ step.reads, step.writes }) do
      for _, view in ipairs(views) do
        last_use[view.buffer] = position
      end
    end
  end
  for position, step in ipairs(schedule.steps) do
    for _, view in ipairs(step.writes) do
      local buffer = view.buffer
      if buffer.bytes and not (buffer.output or buffer.is_in or buffer.start) then
        buffer.start = buffer.bytes > 0 and take(gaps, padded_size(buffer)) or 0
        schedule.arena_bytes = math.max(schedule.arena_bytes, buffer.start + buffer.bytes)
        table.insert(schedule.temporaries, buffer)
        dying[last_use[buffer]] = dying[last_use[buffer]] or {}
        table.insert(dying[last_use[buffer]], buffer)
      end
    end
    for _, buffer in ipairs(dying[position] or {}) do
      if buffer.bytes > 0 then give_back(gaps, buffer.start, buffer.start + padded_size(buffer)) end
    end
  end
end

---@param steps tenon.Step[]
---@param inputs tenon.Tensor[]
---@param outputs tenon.Tensor[]
---@return tenon.Schedule
function schedules.new(steps, inputs, outputs)
  local constants, constant_of = {}, {}
  for _, step in ipairs(steps) do
    for _, view in ipairs(step.reads) do
      local buffer = view.buffer
      if buffer.constant and not constant_of[buffer] then
        constants[#constants + 1], constant_of[buffer] = buffer.constant, #constants + 1
      end
    end
  end
  local schedule = { steps = steps, inputs = inputs, outputs = outputs, constants = constants }
  schedule.constant_of, schedule.temporaries, schedule.arena_bytes = constant_of, {}, 0
  lay_out_arena(schedule)
  return schedule
end

--- Returns the number of a view's buffer, and the view's offset in bytes from that buffer's first element. Buffer 0 is
--- the arena. The inputs follow, then the constants, and then the outputs.
---@param schedule tenon.Schedule
---@param view tenon.BufferView
---@return integer number
---@return integer offset
function schedules.locate(schedule, view)
  local buffer = view.buffer.is_in or view.buffer
  local number = buffer.output and #schedule.inputs + #schedule.constants + buffer.output
    or buffer.constant and #schedule.inputs + schedule.constant_of[buffer]
  return number or buffer.input or 0, view.offset + (buffer.start or 0)
end

---@class tenon.StepDescription What a profile and the prompt show for a step.
---@field name string
---@field folded? string
---@field labels tenon.Labels[] Of each op in the step.
---@field bytes integer
---@field depth integer How many steps hold it.
---@field holds_steps boolean

--- Describes every step. The steps of nested schedules follow the step that holds them.
---@param schedule tenon.Schedule
---@param descriptions tenon.StepDescription[]? A list to append to.
---@param depth integer?
---@return tenon.StepDescription[]
function schedules.describe(schedule, descriptions, depth)
  descriptions, depth = descriptions or {}, depth or 0
  for _, step in ipairs(schedule.steps) do
    local nodes = step.node and { step.node } or tree.map(step.group.members, function(member) return member.node end)
    local bytes = 0
    for _, views in ipairs({ step.reads, step.writes }) do
      for _, view in ipairs(views) do
        bytes = bytes + strided.bytes(view)
      end
    end
    local names = tree.map(nodes, function(node) return #nodes > 1 and node.op:match("[^:]*$") or node.op end)
    descriptions[#descriptions + 1] = {
      name = #nodes > 1 and ("fused(%s)"):format(table.concat(names, ", ")) or names[1] or "copy",
      folded = step.node and step.node.folded,
      labels = tree.map(step.fused or nodes, function(node) return node.metadata end),
      bytes = bytes,
      depth = depth,
      holds_steps = step.schedules ~= nil,
    }
    for _, nested in ipairs(step.schedules or {}) do
      schedules.describe(nested, descriptions, depth + 1)
    end
  end
  return descriptions
end

return schedules
