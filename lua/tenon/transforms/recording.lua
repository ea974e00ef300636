-- The interpreter that records a graph: `tn.graph`, `tn.eval_shape`, and the first step of `tn.jit` and control flow.
local abstract = require("tenon.dispatch.abstract")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local graphs = require("tenon.graph")
local Tracing = require("tenon.transforms.tracer")
local metadata = require("tenon.dispatch.metadata")
local purity = require("tenon.transforms.purity")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local recording = {}

---@class tenon.Recorder: tenon.TracingInterpreter Its traced values are the graph's values.
---@field nodes tenon.Node[]
---@field known table<string, any> Nodes and constants by what they compute, so that each is recorded once.
---@field inputs tenon.Value[] The arguments' and then the captured tensors'.
---@field sources tenon.Tensor[] The tensor that each input was made from.
---@field keeps_rules? boolean The graph will be differentiated or batched, so ops with rules stay whole.
---@field has_exact_inputs? boolean The graph will only be given tensors with the strides that it was recorded on.
---@field trusts_meta? boolean Only shapes are wanted.
---@field outcome tenon.Outcome
local Recorder = Tracing.subclass()
Recorder.records = true

local function meta_of(value) return value.meta end

---@param item any
---@return string
local function key_of(item)
  if type(item) == "table" then
    return item.id and "%" .. item.id or "[" .. table.concat(tree.map(item, key_of), ",") .. "]"
  end
  if core.is_cnumber(item) then return ("%q+%qi"):format(item.re, item.im) end
  if type(item) == "string" or type(item) == "number" then return ("%q"):format(item) end
  return tostring(item)
end

--- Returns the layout that an input is declared with. Other tensors can be copied to it only if it has no overlaps.
---@param tensor tenon.Tensor
---@return tenon.Tensor
function Recorder:layout_for(tensor)
  local is_usable = self.has_exact_inputs or not core.overlaps_itself(tensor)
  return is_usable and core.meta_like(tensor) or core.dense_like(tensor)
end

---@param tensor tenon.Tensor
---@return tenon.Value
function Recorder:input(tensor)
  local value = graphs.value(self:layout_for(tensor))
  value.is_frozen = core.is_frozen(tensor) or nil
  self.inputs[#self.inputs + 1], self.sources[#self.sources + 1] = value, tensor
  return value
end

function Recorder:lift(tensor)
  if not Tracing.is_literal(tensor) then return self:input(tensor) end
  local number = nil
  if core.is_weak(tensor) then number = stack.run(nil, tensor.item, tensor) end
  local key = number == nil and tensor or key_of(number)
  if not self.known[key] then
    self.known[key] = graphs.value(core.meta_like(tensor))
    self.known[key].constant, self.known[key].number = tensor, number
  end
  return self.known[key]
end

function Recorder.abstract(_, value) return value.meta end

function Recorder:lower(value, reader)
  if value.constant then return value.constant end
  errors.raise("%s needs a value, but %s is recording; branch with tn.cond or tn.where", reader, self.name)
end

function Recorder:sees_through(op, arguments)
  local rules = op.rules
  if op.subgraph_positions then return arguments[op.subgraph_positions[1]].keeps_rules and not self.keeps_rules end
  if op.primitive or (self.trusts_meta and rules.meta) then return false end
  if self.keeps_rules then return not (rules.vjp or rules.pull_back or rules.jvp or rules.batch) end
  return true
end

function Recorder:apply(op, arguments)
  local schema = op.schema
  local is_opaque = not (op.primitive or op.structural or op.composite)
  local has_effect = op.traits.uses_generator
    or graphs.any_nested(op, arguments, "has_effect")
    or (is_opaque and (op.is_nondeterministic or #schema.results == 0))
  local may_have_effect = purity.is_unknown(op) or graphs.any_nested(op, arguments, "may_have_effect")
  if self.keeps_rules and purity.is_unknown(op) and stack.any(self.parent, "differentiates") then
    op = purity.checked(op, ("the derivative of a recorded %s runs it again"):format(self.name))
  end
  local labels = metadata.current()
  local parts = { tostring(op) }
  for i, parameter in ipairs(schema.arguments) do
    local is_object = parameter.kind == "graph" or parameter.kind == "object"
    parts[i + 1] = is_object and type(arguments[i]) == "table" and ("%p"):format(arguments[i]) or key_of(arguments[i])
  end
  parts[#parts + 1] = next(labels) and metadata.text(labels, "%q=%q")
  local key = table.concat(parts, " ")
  local node = not (has_effect or may_have_effect or op.is_nondeterministic) and self.known[key] or nil
  if not node then
    local metas = tree.map_tensors(schema.arguments, arguments, meta_of)
    local results = op.primitive and { abstract(op, metas) } or { stack.run(nil, abstract, op, metas) }
    node = graphs.node(op, arguments, labels)
    node.results = tree.map_tensors(schema.results, results, function(meta) return graphs.value(meta, node) end)
    -- A step with no results can still raise.
    node.has_effect, node.may_have_effect = has_effect, may_have_effect or (op.step and not node:outputs()[1])
    for _, result in ipairs(is_opaque and schema.results or {}) do
      node.has_constants = node.has_constants or (result.kind ~= "tensor" and result.kind ~= "any")
    end
    self.nodes[#self.nodes + 1], self.known[key] = node, node
  end
  return table.unpack(node.results, 1, #schema.results)
end

function Recorder:tag(tensor, labels)
  local node = self:unwrap(tensor).node
  -- A view is made of its base's value, so the op that made that gets the labels too.
  while node do
    node.metadata = metadata.merge(labels, node.metadata)
    node = node.overload.structural == "view" and node.arguments[1].node or nil
  end
end

--- The graph of what the function gave and wrote. Tensors that it rebound come after its results among the outputs.
---@param inputs tenon.Value[]? To use in place of the recorder's own, which are among them.
---@param outputs tenon.Value[]? To use in place of the results.
---@return tenon.Graph
function Recorder:graph(inputs, outputs)
  outputs = outputs or table.move(self.outcome.traced_values, 1, #self.outcome.traced_values, 1, {})
  local updates = {}
  for _, effect in ipairs(self.outcome.effects) do
    if effect.replaces then
      outputs[#outputs + 1] = effect.traced
    else
      updates[#updates + 1] = { input = effect.base.initial, value = effect.traced }
    end
  end
  return graphs.new(inputs or self.inputs, self.nodes, outputs, updates)
end

--- Lets go of the tensors that it was recorded on.
function Recorder:release()
  for _, base in ipairs(self.externals) do
    base.external = nil
  end
  self.sources, self.adopted, self.outcome.effects, self.clusters_in = {}, {}, {}, nil
end

--- Records `f` on a packed list of arguments. `settings` has the recorder's `name` and any of its options.
---@param settings table
---@param f function
---@param arguments table
---@return tenon.Recorder
function recording.record(settings, f, arguments)
  errors.check_callable(f, settings.name)
  settings.nodes, settings.known, settings.inputs, settings.sources = {}, {}, {}, {}
  settings.lowers = not (settings.keeps_rules or settings.trusts_meta)
  local recorder = Recorder:new(settings)
  local leaves, structure = tree.flatten(arguments)
  local tracers = tree.map(leaves, function(leaf) return recorder:argument(leaf, recorder:input(leaf)) end)
  recorder.outcome = recorder:run(f, tree.unflatten(structure, tracers))
  return recorder
end

--- The graph of `f(...)`. Its inputs are the tensors among the arguments, and then those that `f` captures.
---@param f function
---@param ... any
---@return tenon.Graph
function recording.graph(f, ...) return recording.record({ name = "tn.graph" }, f, table.pack(...)):graph() end

--- The results of `f(...)` as meta tensors, with nothing computed.
---@param f function
---@param ... any
---@return any ...
function recording.eval_shape(f, ...)
  local outcome = recording.record({ name = "tn.eval_shape", trusts_meta = true }, f, table.pack(...)).outcome
  return tree.unpack(outcome.structure, tree.map(outcome.tracers, function(x) return core.meta_like(x) end))
end

return recording
