-- Makes a compiled function's entry for one signature: records it, works out what it depends on, and has a backend
-- compile the graph.
local backends = require("tenon.backends")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local graphs = require("tenon.graph")
local views = require("tenon.transforms.views")
local namespaces = require("tenon.registry.namespaces")
local recording = require("tenon.transforms.recording")
local tree = require("tenon.util.tree")
local strided = require("tenon.tensor.strided")

local prims = namespaces.table(namespaces.INTERNAL)

-- A network has many shapes, so those are suspect only once they overflow the cache.
local SUSPECT_FOR_ONE_SHAPE, SUSPECT_IN_ALL = 8, 65
local MAX_FIELDS_SEARCHED = 4096

---@param compilation tenon.Compilation
---@param tensors tenon.Tensor[]
local function count_compile(compilation, tensors)
  local counts = compilation.counts
  if not counts then return end
  local shapes = table.concat(tree.map(tensors, core.describe))
  counts.all, counts[shapes] = counts.all + 1, (counts[shapes] or 0) + 1
  if counts.all < SUSPECT_IN_ALL and counts[shapes] < SUSPECT_FOR_ONE_SHAPE then return end
  compilation.counts = nil
  errors.warn(
    "this function keeps recompiling (%d times). Each new shape, and each new number among its arguments and "
      .. "upvalues, compiles it again: numbers that keep changing belong in 0-d tensors",
    counts.all
  )
end

---@param signature table
---@return table<tenon.Tensor, boolean>
local function captured_in(signature)
  local captured = {}
  for i, tensor in ipairs(signature.tensors) do
    captured[tensor] = captured[tensor] or signature.captured[i]
  end
  return captured
end

--- The tensors in captured tables and the tables in those, nearest first, as far as a short search finds them.
---@param captured any[]
---@return table<tenon.Tensor, boolean>
local function tensors_in_tables(captured)
  local found, is_queued, queue, budget = {}, {}, { captured }, MAX_FIELDS_SEARCHED
  for _, fields in ipairs(queue) do
    for _, field in next, fields do
      budget = budget - 1
      if budget < 0 then return found end
      if type(field) == "userdata" then found[field] = true end
      if type(field) == "table" and not is_queued[field] then
        queue[#queue + 1], is_queued[field] = field, true
      end
    end
  end
  return found
end

--- What the trace used that the signature does not follow yet: op bodies, and tensors reached through tables.
---@param compilation tenon.Compilation
---@param recorder tenon.Recorder
---@param signature table
---@param argument_count integer
---@return any[]
local function new_roots(compilation, recorder, signature, argument_count)
  local known, roots = captured_in(signature), {}
  -- An upvalue's tensor may have been reached through a table too, and then rebinding the upvalue tells them apart.
  for tensor in pairs(#recorder.sources > argument_count and tensors_in_tables(signature.anchors) or {}) do
    known[tensor] = nil
  end
  for _, root in ipairs(compilation.roots) do
    known[root] = true
  end
  for dependency in pairs(recorder.dependencies) do
    if not known[dependency] then roots[#roots + 1] = dependency end
  end
  for i = argument_count + 1, #recorder.sources do
    if not known[recorder.sources[i]] then roots[#roots + 1] = recorder.sources[i] end
  end
  return roots
end

--- The graph's inputs in the order of the signature's tensors, some of which the trace may not have used.
---@param recorder tenon.Recorder
---@param signature table
---@param argument_count integer
---@return tenon.Value[]
local function inputs_for(recorder, signature, argument_count)
  local captured, taken = {}, 0
  for i = argument_count + 1, #recorder.sources do
    captured[recorder.sources[i]] = recorder.inputs[i]
  end
  return tree.map(signature.tensors, function(tensor, i)
    if signature.captured[i] then return captured[tensor] or graphs.value(core.meta_like(tensor)) end
    taken = taken + 1
    return recorder.inputs[taken]
  end)
end

--- Gives what to call with the tensors for `inputs`. A result that is an input, or a view of one, stays so.
---@param compilation tenon.Compilation
---@param recorder tenon.Recorder
---@param inputs tenon.Value[]
---@return function
local function build(compilation, recorder, inputs)
  local outcome, position_of = recorder.outcome, {}
  for i, input in ipairs(inputs) do
    position_of[input] = i
  end
  local outputs, sources = {}, {}
  for i, tracer in ipairs(outcome.tracers) do
    local trace = core.trace_of(tracer)
    local base = trace.base
    if base.external and strided.same(strided.whole(base.external), views.layout(base)) then
      sources[i] = { input = position_of[base.initial], view = trace.view }
    else
      outputs[#outputs + 1] = outcome.traced_values[i]
      sources[i] = { output = #outputs }
    end
  end
  local replaced, output_count = {}, #outputs
  for _, effect in ipairs(outcome.effects) do
    if effect.replaces then replaced[#replaced + 1] = position_of[effect.base.initial] end
  end
  local run = backends.compile(compilation.backend, recorder:graph(inputs, outputs), not recorder.has_aliases)

  local structure, results = outcome.structure, tree.unflatten(outcome.structure, outcome.tracers)
  local is_flat = #replaced == 0 and output_count == results.n and #sources == results.n
  for i = 1, results.n do
    is_flat = is_flat and rawequal(results[i], outcome.tracers[i])
  end
  if is_flat then return run end
  return function(...)
    local tensors, made = { ... }, { run(...) }
    local leaves = tree.map(sources, function(source)
      local tensor, view = made[source.output] or tensors[source.input], source.view
      return view and prims.restride(tensor, view.shape, view.strides, view.offset, view.dtype) or tensor
    end)
    for k, position in ipairs(replaced) do
      core.rebind(tensors[position], made[output_count + k])
    end
    return tree.unpack(structure, leaves)
  end
end

--- Compiles the function for these arguments, and calls it.
---@param compilation tenon.Compilation
---@param ... any
---@return any ...
return function(compilation, ...)
  local compiled, arguments = compilation.compiled, table.pack(...)
  local before = core.cache_key(compiled, ...)
  local recorder = recording.record({ name = "tn.jit", has_exact_inputs = true }, compilation.f, arguments)
  count_compile(compilation, before.tensors)
  for _, source in ipairs(recorder.sources) do
    if source.device == "meta" then return compilation.f(...) end -- it captures one, so there is nothing to compute
  end
  local argument_count = #tree.flatten(arguments)

  -- A function that changes its own upvalues has no signature for what it has just done, so it is not kept.
  local is_steady = core.cache_key(compiled, ...).bytes == before.bytes
  if not is_steady then return build(compilation, recorder, recorder.inputs)(table.unpack(recorder.sources)) end

  local roots = new_roots(compilation, recorder, before, argument_count)
  table.move(roots, 1, #roots, #compilation.roots + 1, compilation.roots)
  core.widen_cache_key(compiled, #recorder.outcome.effects > 0, recorder.reads_offsets)
  local signature = core.cache_key(compiled, ...)
  local run = build(compilation, recorder, inputs_for(recorder, signature, argument_count))
  recorder:release()
  core.add_entry(compiled, signature.bytes, run, signature.anchors, signature.hash)
  return run(table.unpack(signature.tensors))
end
