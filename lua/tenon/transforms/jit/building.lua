-- Builds what a cache entry runs: the compiled graph, and then whatever else the function did, in Lua.
local backends = require("tenon.backends")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local objects = require("tenon.transforms.state.objects")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")
local views = require("tenon.transforms.views")

local building = {}

local aten, prims = namespaces.table("aten"), namespaces.table(namespaces.INTERNAL)

---@class tenon.TensorSource Where a call finds a tensor that the function returned or stored.
---@field input? integer
---@field output? integer
---@field layout? tenon.StridedView What the output's layout must be, for views to be taken of it.
---@field view? tenon.StridedView

--- Gives the name of an op whose body, a script's own, the node will run at each call.
---@param node tenon.Node
---@return string?
function building.script_op_in(node)
  for _, subgraph in ipairs(node:subgraphs()) do
    for _, inner in ipairs(subgraph.nodes) do
      local name = building.script_op_in(inner)
      if name then return name end
    end
  end
  return not (node.overload.is_bundled or node.overload.primitive) and node.op or nil
end

--- Gives the tensors that the recording is to end with. Where several are views of one base, that follows them, so that
--- they can share its memory as they do in the plain function.
---@param recorder tenon.Recorder
---@param tensors tenon.Tensor[]
---@return tenon.Tensor[]
function building.leaves(recorder, tensors)
  local leaves, uses = tree.join(tensors), {}
  for i = 1, #tensors do
    local base = select(2, recorder:own(leaves[i])).base
    uses[base] = (uses[base] or 0) + 1
    if uses[base] == 2 and not (base.external or base.refresh or core.is_weak(leaves[i])) then
      leaves[#leaves + 1] = core.tracer(base.abstract, { interpreter = recorder, base = base })
    end
  end
  return leaves
end

--- A tensor that is an input, or a view of one, stays so.
---@param tracer tenon.Tensor
---@param position_of table<tenon.Value, integer> Of each input.
---@return tenon.TensorSource?
local function source_among_inputs(tracer, position_of)
  local trace = core.trace_of(tracer)
  local base = trace.base
  if not (base.external and strided.same(strided.whole(base.external), views.layout(base))) then return nil end
  return { input = position_of[base.initial], view = trace.view or views.layout(base) }
end

---@param recorder tenon.Recorder
---@param count integer Of the leaves that are results, and not the shared bases after them.
---@param position_of table<tenon.Value, integer> Of each input.
---@return tenon.TensorSource[]
---@return tenon.Value[] outputs
local function find_sources(recorder, count, position_of)
  local tracers, values = recorder.outcome.tracers, recorder.outcome.traced_values
  local sources, outputs, output_of = {}, {}, {}
  for i = count + 1, #tracers do
    outputs[#outputs + 1] = values[i]
    output_of[core.trace_of(tracers[i]).base] = #outputs
  end
  for i = 1, count do
    local trace = core.trace_of(tracers[i])
    local base = trace.base
    local shown = source_among_inputs(tracers[i], position_of)
    if shown then
      sources[i] = shown
    elseif output_of[base] then
      sources[i] = { output = output_of[base], layout = views.layout(base), view = trace.view or views.layout(base) }
    else
      outputs[#outputs + 1] = values[i]
      sources[i] = { output = #outputs }
    end
  end
  return sources, outputs
end

---@param source tenon.TensorSource
---@param inputs tenon.Tensor[]
---@param outputs tenon.Tensor[]
---@return tenon.Tensor
local function take(source, inputs, outputs)
  local tensor, layout, view = outputs[source.output] or inputs[source.input], source.layout, source.view
  if layout and not strided.same(strided.whole(tensor), layout) then
    local options = { dtype = tensor.dtype, device = tensor.device }
    tensor = core.assign(aten.empty_strided(layout.shape, layout.strides, options), tensor)
    outputs[source.output] = tensor
  end
  return view and prims.restride(tensor, view.shape, view.strides, view.offset, view.dtype) or tensor
end

---@param guards userdata
---@param inputs any[]
---@param first integer Where the function's arguments are among the inputs.
---@param last integer
---@return tenon.CacheKey?
local function key_now(guards, inputs, first, last) return core.cache_key(guards, table.unpack(inputs, first, last)) end

---@param before tenon.CacheKey?
---@param after tenon.CacheKey?
---@return boolean
local function is_unchanged(before, after)
  if not (before and after) or before.bytes ~= after.bytes then return false end
  for slot, value in next, before.slots do
    if not objects.is_same(value, after.slots[slot]) then return false end
  end
  return true
end

--- Gives a function of the values of the slots in `inputs`. Those begin with the graph's, and this adds any others.
---@param recorder tenon.JitRecorder
---@param backend tenon.Backend?
---@param inputs integer[]
---@param guards userdata
---@param argument_count integer
---@return function|userdata
function building.build(recorder, backend, inputs, guards, argument_count)
  local template, tensor_count, position_of = assert(recorder.template), #inputs, {}
  for i, input in ipairs(recorder.inputs) do
    position_of[input] = i
  end
  local sources, outputs = find_sources(recorder, #template.tensors, position_of)
  local replaced, output_count, is_flat = {}, #outputs, template.is_flat
  for k, tracer in ipairs(recorder.replaced) do
    replaced[k] = position_of[recorder.arguments[tracer].initial]
    sources[#sources + 1] = source_among_inputs(tracer, position_of) or { output = output_count + k }
  end
  for _, source in ipairs(sources) do
    is_flat = is_flat and not source.view
  end
  local graph, script_op = recorder:graph(nil, outputs), nil
  for _, node in ipairs(graph.nodes) do
    script_op = script_op or building.script_op_in(node)
  end
  local run = backends.compile(backend, graph, not recorder.has_aliases)
  recorder:release()
  template:release()
  if is_flat and not replaced[1] and not script_op then return run end

  table.move(template.slots, 1, #template.slots, tensor_count + 1, inputs)
  local first_argument = #inputs + 1
  for slot = 1, script_op and argument_count or 0 do
    inputs[#inputs + 1] = slot
  end
  local last_argument = #inputs
  return function(...)
    local given, version = { ... }, core.registry_version()
    local before = script_op and key_now(guards, given, first_argument, last_argument)
    local made = { run(table.unpack(given, 1, tensor_count)) }
    local is_checked = script_op and version == core.registry_version()
    if is_checked and not is_unchanged(before, key_now(guards, given, first_argument, last_argument)) then
      errors.raise(
        "inside tn.jit, the body of an op such as %s changed a variable that the function reads, which the function "
          .. "would not see; keep that value in a tensor",
        script_op
      )
    end
    local tensors = {}
    for i, source in ipairs(sources) do
      tensors[i] = take(source, given, made)
    end
    for k, position in ipairs(replaced) do
      core.rebind(given[position], tensors[#sources - #replaced + k])
    end
    return template:apply(given, tensor_count, tensors)
  end
end

return building
