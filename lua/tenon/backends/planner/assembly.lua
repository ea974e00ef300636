-- Lays the planner's temporaries out in one arena, and hands its steps to the binding.
local core = require("tenon.core")
local fusion = require("tenon.backends.planner.fusion")
local tree = require("tenon.util.tree")
local strided = require("tenon.tensor.strided")

local assembly = {}

--- Told of each plan that is made, with its `steps` and `arena_bytes`.
---@type fun(description: table)?
assembly.on_plan = nil

local ALIGNMENT = 64

---@param step table A group or a primitive step.
---@return tenon.BufferView[] reads
---@return tenon.BufferView[] writes
function assembly.operands_of(step)
  local reads = {}
  if step.node then
    tree.select_tensors(
      step.node.overload.schema.arguments,
      step.arguments,
      function(view) reads[#reads + 1] = view end
    )
    return reads, step.results
  end
  for _, view in pairs(step.loads) do
    reads[#reads + 1] = view
  end
  return reads, tree.map(step.stores, function(store) return store.view end)
end

---@param buffer tenon.Buffer
---@return boolean
local function is_in_arena(buffer) return buffer.bytes ~= nil and not buffer.output and not buffer.is_in end

--- Gives each temporary the lowest offset that is free from its first write to its last use. Gives the arena's size.
---@param steps table[]
---@return integer
local function lay_out_arena(steps)
  local last_use, written, live, size = {}, {}, {}, 0
  for position, step in ipairs(steps) do
    local reads, writes = assembly.operands_of(step)
    written[position] = writes
    for _, view in ipairs(table.move(writes, 1, #writes, #reads + 1, reads)) do
      last_use[view.buffer] = position
    end
  end
  for position, writes in ipairs(written) do
    for i = #live, 1, -1 do
      if last_use[live[i]] < position then table.remove(live, i) end
    end
    for _, view in ipairs(writes) do
      local buffer = view.buffer
      if is_in_arena(buffer) and not buffer.start then
        local start, i = 0, 1
        while live[i] and start + buffer.bytes > live[i].start do
          start, i = (live[i].start + live[i].bytes + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT, i + 1
        end
        buffer.start, size = start, math.max(size, start + buffer.bytes)
        table.insert(live, i, buffer)
      end
    end
  end
  return size
end

--- A reduction with nothing fused to it runs best as its own primitive.
---@param step table
---@return table
local function simplified(step)
  local member = not step.node and #step.members == 1 and step.members[1]
  if not (member and fusion.is_reduction(member.node)) then return step end
  local node, operand = member.node, member.node.arguments[1]
  local source = step.loads[member.sources[operand]]
  if not strided.same_shape(source.shape, operand.shape) then return step end
  return {
    node = node,
    arguments = { source, node.arguments[2], node.arguments[3] },
    results = { step.stores[1].view },
  }
end

--- What a profile shows for a step.
---@param step table
---@return table
local function describe(step)
  local nodes = step.node and { step.node } or tree.map(step.members, function(member) return member.node end)
  local reads, writes = assembly.operands_of(step)
  local bytes = 0
  for _, view in ipairs(table.move(writes, 1, #writes, #reads + 1, reads)) do
    bytes = bytes + strided.bytes(view)
  end
  local names = tree.map(nodes, function(node) return #nodes > 1 and node.op:match("[^:]*$") or node.op end)
  local name = #nodes > 1 and ("fused(%s)"):format(table.concat(names, ", ")) or names[1] or "copy"
  local labels = tree.map(nodes, function(node) return node.metadata end)
  return { name = name, folded = step.node and step.node.folded, labels = labels, bytes = bytes }
end

---@param planned table[]
---@param inputs tenon.Tensor[]
---@param outputs tenon.Tensor[]
---@return userdata
function assembly.plan(planned, inputs, outputs)
  local steps, constants, constant_of = {}, {}, {}
  for _, step in ipairs(planned) do
    if step.node or #step.stores > 0 then steps[#steps + 1] = simplified(step) end
    for _, view in ipairs((assembly.operands_of(step))) do
      local buffer = view.buffer
      if buffer.constant and not constant_of[buffer] then
        constants[#constants + 1], constant_of[buffer] = buffer.constant, #constants + 1
      end
    end
  end
  local description = { inputs = inputs, constants = constants, outputs = outputs, arena_bytes = lay_out_arena(steps) }
  description.buffer_of, description.steps, description.generators = {}, tree.map(steps, describe), {}
  local plan = core.new_plan(description)

  local function meta_of(view)
    local buffer = view.buffer.is_in or view.buffer
    local meta = core.meta(view.dtype, view.shape, view.strides, view.offset + (buffer.start or 0), view.is_weak)
    local number = buffer.output and #inputs + #constants + buffer.output
      or buffer.constant and #inputs + constant_of[buffer]
    description.buffer_of[meta] = number or buffer.input or 0
    return meta
  end
  for _, step in ipairs(steps) do
    if step.node then
      local op = step.node.overload
      local arguments = tree.map_tensors(op.schema.arguments, step.arguments, meta_of)
      for i = 1, arguments.n do
        if core.is_generator(arguments[i]) then description.generators[arguments[i]] = true end
      end
      core.add_primitive(op.op, plan, tree.map(step.results, meta_of), table.unpack(arguments, 1, arguments.n))
    else
      step:emit(plan, meta_of)
    end
  end
  description.buffer_of, description.inputs, description.outputs = nil, nil, nil
  if assembly.on_plan then assembly.on_plan(description) end
  return plan
end

return assembly
