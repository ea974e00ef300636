-- Makes a compiled function's entry for one call: records it, turns what it read into guards, and has a backend compile
-- the graph. The recording's changes to Lua state are undone, and the entry then makes them, as it does at later calls.
local building = require("tenon.transforms.jit.building")
local core = require("tenon.core")
local Footprint = require("tenon.transforms.state.footprint")
local namespaces = require("tenon.registry.namespaces")
local recording = require("tenon.transforms.recording")
local stack = require("tenon.dispatch.stack")
local state = require("tenon.transforms.state")
local Template = require("tenon.transforms.state.template")
local Tracing = require("tenon.transforms.tracer")

local aten = namespaces.table("aten")

---@class tenon.JitRecorder: tenon.Recorder
---@field originals table<tenon.Tensor, tenon.Tensor> What each outside tensor showed before the function rebound it.
---@field template? tenon.Template Nil in a finalizer or a hook, where the function cannot be observed.
---@field first_write number How many nodes there were when it first changed Lua state.
---@field reads_text? boolean It has made a string of a tensor, without the elements.

--- The function holds outside tensors themselves, and not tracers, so that they keep their identity. One that it
--- resizes must show its new shape, so it stands empty until the recording ends.
---@param recorder tenon.JitRecorder
---@param target tenon.Tensor
---@param result tenon.Tensor
local function replace(recorder, target, result)
  if core.trace_of(target) then return Tracing.replace(recorder, target, result) end
  local tracer, trace = recorder:own(target)
  if not recorder.originals[target] then
    local original = core.tensor(false)
    core.rebind(original, target)
    recorder.originals[target], recorder.arguments[tracer], trace.base.external = original, trace.base, original
  end
  Tracing.replace(recorder, tracer, result)
  local options = { dtype = tracer.dtype, device = target.device }
  core.rebind(target, stack.run(nil, aten.empty_strided, tracer.shape, tracer:stride(), options))
end

local Rebinding = {}

---@param originals table<tenon.Tensor, tenon.Tensor>
function Rebinding.__close(originals)
  for target, original in next, originals do
    core.rebind(target, original)
  end
end

--- A weak tensor from outside would be taken for a constant, so such an argument is given as a tracer.
---@param recorder tenon.JitRecorder
---@param arguments tenon.Packed
---@return tenon.Packed
local function introduce(recorder, arguments)
  local given = { n = arguments.n }
  for i = 1, arguments.n do
    local argument = arguments[i]
    if core.is_tensor(argument) and core.is_weak(argument) then
      argument = recorder:argument(argument, recorder:input(argument))
    elseif core.is_tensor(argument) then
      recorder:own(argument)
    end
    given[i] = argument
  end
  return given
end

---@param f any
---@param arguments tenon.Packed
---@return tenon.Footprint
---@return tenon.JitRecorder
local function record(f, arguments)
  local recorder ---@type any
  local function start()
    recorder = { name = "tn.jit", has_exact_inputs = true, replace = replace, originals = setmetatable({}, Rebinding) }
    recorder.can_run_plainly = true
    return Footprint.new(recorder.name, arguments, function() return #recorder.nodes end)
  end
  local kept = state.attempt(start, function(footprint)
    local _ <close> = recorder.originals
    return recording.record(recorder, function()
      local results = state.observe(footprint, f, introduce(recorder, arguments))
      if not results then return end
      local changes, first_write = footprint:changes()
      recorder.template, recorder.first_write = Template.new(footprint, results, changes), first_write
      if recorder.template.is_repeatable then return building.leaves(recorder, recorder.template.tensors) end
    end, { n = 0 })
  end)
  return kept, recorder
end

--- Tells why no entry can do what the function does, if that is so.
---@param footprint tenon.Footprint
---@param recorder tenon.JitRecorder
---@return string?
local function obstacle(footprint, recorder)
  if footprint.protects_ops or footprint.has_caught then
    return "it uses tensors inside pcall, which could catch an error that depends on their values"
  end
  if recorder.reads_text then return "it makes a string of a tensor; give the tensor itself to print" end
  if not recorder.template.is_repeatable then return "it returns or stores a function or an object that it makes" end
  for _, source in ipairs(recorder.sources) do
    if source.device == "meta" then return "it uses a meta tensor" end
  end
  for position = math.min(recorder.first_write, #recorder.nodes) + 1, #recorder.nodes do
    local op = building.script_op_in(recorder.nodes[position])
    if op then return ("it changes Lua state before it calls %s, whose body could read that"):format(op) end
  end
  return nil
end

--- Gives an entry that runs the function plainly, which saves recording it again only to find the same obstacle.
---@param compilation tenon.Compilation
---@param reason string
---@param inputs integer[] Gets the slots of the arguments.
---@param argument_count integer
---@return function
local function plain_entry(compilation, reason, inputs, argument_count)
  for slot = 1, argument_count do
    inputs[slot] = slot
  end
  return function(...)
    compilation.cache:count_plain_call(reason)
    return compilation.f(...)
  end
end

---@param slots any[]
---@param count integer
---@return string
local function shapes_among(slots, count)
  local texts = {}
  for slot = 1, count do
    texts[#texts + 1] = core.is_tensor(slots[slot]) and core.describe(slots[slot]) or nil
  end
  return table.concat(texts)
end

-- Compiling a node takes about as long as a plain op takes to move this many bytes more than a fused one.
local BYTES_PER_NODE, MANY_NODES = 1 << 21, 100

--- Whether a plain call would lose much less time than compiling takes. A plain loop may lose any amount.
---@param nodes tenon.Node[]
---@return boolean
local function is_slow_to_compile(nodes)
  if #nodes < MANY_NODES then return false end
  local bytes = 0
  for _, node in ipairs(nodes) do
    if node.overload.subgraph_positions then return false end
    local result = node.overload.traits.elementwise and node.results[1].meta
    bytes = bytes + (result and result:numel() * result:element_size() or 0)
  end
  return bytes < #nodes * BYTES_PER_NODE
end

--- Compiles the function for these arguments, and calls it.
---@param compilation tenon.Compilation
---@param ... any
---@return any ...
return function(compilation, ...)
  local cache, arguments = compilation.cache, table.pack(...)
  local footprint, recorder = record(compilation.f, arguments)
  state.undo(footprint)
  if not recorder.template then return compilation.f(...) end

  local reason = obstacle(footprint, recorder)
  local inputs, anchors = {}, {}
  for i, source in ipairs(reason and {} or recorder.sources) do
    anchors[#anchors + 1] = not footprint.slots[source] and source or nil -- only the engine holds it
    inputs[i] = footprint.slots[source] or footprint:root(source)
  end
  local guards = cache:guards_for(footprint, {
    argument_count = arguments.n,
    with_overlaps = recorder.outcome.effects[1] ~= nil,
    with_layouts = recorder.reads_offsets or footprint.reads_layouts or false,
    with_threads = footprint.reads_threads or false,
  })
  local key = core.cache_key(guards.compiled, ...)
  if not key then return compilation.f(...) end -- a finalizer has changed what it read

  compilation.is_slow_to_compile = compilation.is_slow_to_compile
    or not compilation.backend and is_slow_to_compile(recorder.nodes)
  local run = reason and plain_entry(compilation, reason, inputs, arguments.n)
    or building.build(recorder, compilation.backend, inputs, guards.compiled, arguments.n)
  local item = { hash = key.hash, argument_hash = key.argument_hash, guards = guards, anchors = anchors }
  item.shapes, item.cost = shapes_among(key.slots, arguments.n + #footprint.guards), #recorder.nodes
  cache:add(item, core.new_entry(key.bytes, run, inputs))
  local values = {}
  for i, slot in ipairs(inputs) do
    values[i] = key.slots[slot]
  end
  return run(table.unpack(values, 1, #inputs))
end
