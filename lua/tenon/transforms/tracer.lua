-- The base class of the tracing interpreters. It makes views and mutation functional, so that a subclass sees only
-- pure ops.
--
-- Inside a transform, each tensor is a tracer. Its trace names a base, which holds the current value, and the strided
-- view that the tracer shows of it. Reading a view applies `prims::as_strided`. Writing to one applies
-- `prims::as_strided_scatter`, which gives the base a new value. A tensor from outside gets a base on first use, and
-- is assigned the base's final value when the transform ends.
--
-- Each subclass has its own kind of traced value, and defines:
--   lift(tensor)            the traced value for a tensor of the parent interpreter
--   abstract(traced)        a tensor with its shape, dtype and layout
--   apply(op, arguments)    the results of a pure op, from traced values to traced values
--   sees_through(op, ...)   whether to run the op's composite body instead
--   lower(traced, reader)   the parent's tensor with the same elements, or an error
local aliasing = require("tenon.transforms.aliasing")
local constants = require("tenon.transforms.constants")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local mutation = require("tenon.transforms.mutation")
local namespaces = require("tenon.registry.namespaces")
local sharing = require("tenon.transforms.sharing")
local stack = require("tenon.dispatch.stack")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")
local views = require("tenon.transforms.views")

local prims = namespaces.table(namespaces.INTERNAL)

---@class tenon.Base
---@field traced table
---@field initial table Its first traced value.
---@field abstract tenon.Tensor
---@field layout? tenon.StridedView Of the abstract value, once a view has needed it.
---@field external? tenon.Tensor The tensor from outside that it stands for.
---@field is_written? boolean
---@field cluster? tenon.Cluster
---@field refresh? function Brings its traced value up to date, if it is an op's view of another tensor.
---@field write_back? function Passes a write on to that other tensor.
---@field owned? table Its traced value, while nothing else refers to that.
---@field origins? tenon.Link[] The bases whose memory it may show.
---@field sharers? tenon.Link[] The bases that may show its memory.
---@field is_private? boolean It is part of a loop's carry, so no write to it is seen outside.
---@field is_stale? boolean A tensor that may share its memory has been written.

---@class tenon.Trace
---@field interpreter tenon.TracingInterpreter
---@field base tenon.Base
---@field view? tenon.StridedView
---@field traced? table What the view showed when the base's value was `seen`.
---@field seen? table

---@class tenon.Effect What a transformed function did to a tensor from outside.
---@field external tenon.Tensor
---@field base tenon.Base
---@field traced table
---@field replaces? boolean It rebinds the tensor, instead of writing to it.

---@class tenon.TracingInterpreter: tenon.Interpreter
---@field name string The transform's, for errors.
---@field adopted table<tenon.Tensor, tenon.Tensor>
---@field externals tenon.Base[]
---@field arguments table<tenon.Tensor, tenon.Base>
---@field replaced tenon.Tensor[]
---@field is_constant? fun(self, traced: table): boolean Whether a traced value is no more than the parent's `value`.
---@field constants? table<tenon.Tensor, boolean> The tracers that were so when they were made.
local Tracing = { traces = true }

--- Tensors that `tn.tensor` made inside a transform. Nothing can change them, since programs hold only their tracers.
local literals = setmetatable({}, { __mode = "k" })

---@param tensor tenon.Tensor
---@return boolean
function Tracing.is_literal(tensor) return literals[tensor] or (core.is_weak(tensor) and not core.trace_of(tensor)) end

--- Gives the class of an interpreter.
---@return table
function Tracing.subclass()
  local class = { __close = stack.resume }
  class.__index = class
  return setmetatable(class, { __index = Tracing })
end

---@param fields table
---@return any
function Tracing:new(fields)
  fields.parent, fields.adopted, fields.externals, fields.arguments, fields.replaced = stack.current(), {}, {}, {}, {}
  return setmetatable(fields, self)
end

--- A tracer with a base of its own.
---@param traced table
---@param is_read_only boolean?
---@return tenon.Tensor
---@return tenon.Base
function Tracing:wrap(traced, is_read_only)
  local abstract = self:abstract(traced)
  if core.overlaps_itself(abstract) then
    abstract, is_read_only = core.dense_like(abstract), true
  end
  local base = { traced = traced, initial = traced, abstract = abstract }
  local tracer = core.tracer(abstract, { interpreter = self, base = base }, is_read_only)
  constants.note(self, tracer, base)
  return tracer, base
end

--- Raises unless a tensor from outside is an ordinary one, or a tracer of a transform around this one.
---@param tensor tenon.Tensor
function Tracing:check_visible(tensor)
  local trace, owner = core.trace_of(tensor), self.parent
  while trace and owner and owner ~= trace.interpreter do
    owner = owner.parent
  end
  if trace and not owner then core.raise_escaped() end
end

--- The tracer that stands for a tensor from outside.
---@param external tenon.Tensor
---@param traced table
---@return tenon.Tensor
---@return tenon.Base
function Tracing:stand_in(external, traced)
  self:check_visible(external)
  local tracer, base = self:wrap(traced, external:is_read_only() or core.overlaps_itself(external))
  base.external = external
  self.externals[#self.externals + 1] = base
  aliasing.catch_up(self, base)
  return tracer, base
end

--- The same, for an argument of the transformed function.
---@param external tenon.Tensor
---@param traced table
---@return tenon.Tensor
function Tracing:argument(external, traced)
  local tracer, base = self:stand_in(external, traced)
  self.arguments[tracer] = base
  return tracer
end

---@param tensor tenon.Tensor
---@return tenon.Tensor tracer
---@return tenon.Trace
function Tracing:own(tensor)
  local trace = core.trace_of(tensor)
  if trace and trace.interpreter == self then return tensor, trace end
  local tracer = self.adopted[tensor]
  if not tracer then
    tracer = Tracing.is_literal(tensor) and self:wrap(self:lift(tensor)) or self:stand_in(tensor, self:lift(tensor))
    self.adopted[tensor] = tracer
  end
  return tracer, core.trace_of(tracer)
end

--- A tensor's current value.
---@param tensor tenon.Tensor
---@return table traced
function Tracing:unwrap(tensor)
  if core.is_weak(tensor) and Tracing.is_literal(tensor) then return self:lift(tensor) end
  return views.current(self, (select(2, self:own(tensor))))
end

---@param op tenon.Overload
---@param arguments any[]
---@return tenon.Tensor
function Tracing:view(op, arguments)
  local source, trace = self:own(arguments[1])
  local base = trace.base
  local meta = core.infer(op.op, source, table.unpack(arguments, 2, #op.schema.arguments))
  local view = strided.whole(meta)
  local offset, low, high = core.locate(meta)
  local base_offset, base_low, base_high = core.locate(base.abstract)
  view.offset = high > 0 and offset - base_offset or 0
  if high > 0 and (view.offset + low < base_low or view.offset + high > base_high) then
    errors.raise("inside %s, a view cannot reach beyond the tensor that it is taken from", self.name)
  end
  self.reads_offsets = self.reads_offsets or op.definition.options.reads_offset
  local is_whole = strided.same(view, views.layout(base))
  local tracer = core.tracer(meta, { interpreter = self, base = base, view = not is_whole and view or nil })
  constants.note(self, tracer, base)
  return tracer
end

--- Runs an op's body. As eagerly, a result that should be fresh but shows an argument becomes a copy.
---@param op tenon.Overload
---@param body function
---@param arguments any[]
---@return any ...
function Tracing:inline(op, body, arguments)
  local schema = op.schema
  local results = table.pack(body(table.unpack(arguments, 1, #schema.arguments)))
  for i, parameter in ipairs(schema.results) do
    local base = not parameter.alias and core.is_tensor(results[i]) and select(2, self:own(results[i])).base
    local function shares_base(x) return not Tracing.is_literal(x) and select(2, self:own(x)).base == base end
    if base and next(tree.select_tensors(schema.arguments, arguments, shares_base)) then
      results[i] = prims.convert(results[i], results[i].dtype, true)
    end
  end
  return table.unpack(results, 1, results.n)
end

---@param op tenon.Overload
---@param arguments any[]
---@return any ...
function Tracing:call(op, arguments)
  if op.traits.view then return self:view(op, arguments) end
  local dynamic = op.has_dynamic_view and views.dynamic(self, op, arguments)
  if dynamic then return dynamic end
  local schema = op.schema
  local body = op.composite
    and (op.is_forwarding or schema.mutates or self:sees_through(op, arguments))
    and op.composite
  if self.lowers and op.rules.lower then body = op.rules.lower end
  if body then return self:inline(op, body, arguments) end
  if schema.mutates then return mutation.call_functionally(op, arguments) end
  local traced_values = tree.map_tensors(schema.arguments, arguments, function(tensor) return self:unwrap(tensor) end)
  -- A result that should be a view is not one here, so a write to it must not pass in silence.
  local is_alias = schema.results[1] and schema.results[1].alias ~= nil and not op.structural
  local results = tree.map_tensors(
    schema.results,
    { self:apply(op, traced_values) },
    function(traced) return (self:wrap(traced, is_alias)) end
  )
  local is_of_first = is_alias and core.is_tensor(arguments[1]) and schema.arguments[1].alias == schema.results[1].alias
  if is_of_first and core.is_tensor(results[1]) then views.follow(self, results[1], arguments[1], op, traced_values) end
  return table.unpack(results, 1, results.n)
end

---@param target tenon.Tensor
---@param result tenon.Tensor
function Tracing:write(target, result)
  if result.dtype ~= target.dtype then result = prims.convert(result, target.dtype, true) end
  local _, trace = self:own(target)
  local base, traced = trace.base, self:unwrap(result)
  if base.origins or base.sharers then sharing.note_write(trace) end
  views.assign(self, trace, traced)
  if base.external then
    base.is_written = true
    aliasing.propagate_write(self, base)
  end
end

--- A copy of `source` with its dims in the memory order of `target`.
---@param source tenon.Tensor
---@param target tenon.Tensor
---@return tenon.Tensor
local function ordered_like(source, target)
  local order, inverse = strided.dim_order(target:stride()), {}
  for place, d in ipairs(order) do
    inverse[d + 1] = place - 1
  end
  return prims.convert(source:permute(order), target.dtype, false):permute(inverse)
end

---@param target tenon.Tensor
---@param source tenon.Tensor
function Tracing:assign(target, source)
  local is_same_shape = strided.same_shape(source.shape, target.shape)
  local converted = prims.convert(source, target.dtype, true)
  if converted.device ~= target.device then converted = prims.transfer(converted, target.device) end
  if not is_same_shape then converted = prims.convert(converted:expand(target.shape), target.dtype, true) end
  -- A copy that fills a whole base takes its place, so it must lie as that does.
  local base = select(2, self:own(target)).base
  local takes_place = not base.external and target:numel() == base.abstract:numel()
  if takes_place and not strided.same_strides(target.shape, target:stride(), converted:stride()) then
    converted = ordered_like(converted, target)
  end
  self:write(target, converted)
end

---@param target tenon.Tensor
---@param result tenon.Tensor
function Tracing:replace(target, result)
  if not rawequal(self:own(target), target) then
    errors.raise("inside %s, a captured tensor cannot be resized or replaced; pass it as an argument", self.name)
  end
  if self.arguments[target] then self.replaced[#self.replaced + 1] = target end
  core.rebind(target, (self:own(result)))
end

---@param tensor tenon.Tensor
---@param reader string
---@return tenon.Tensor
function Tracing:read(tensor, reader)
  local lowered = self:lower(self:unwrap(tensor), reader)
  local _ <close> = stack.descend(self)
  return self.parent and self.parent:read(lowered, reader) or lowered
end

---@param tensor tenon.Tensor
---@return tenon.Tensor
function Tracing:literal(tensor)
  literals[tensor] = true
  return (self:wrap(self:lift(tensor)))
end

---@param tensor tenon.Tensor
---@param labels tenon.Labels
function Tracing:tag(tensor, labels)
  local traced = self:unwrap(tensor)
  local _ <close> = stack.descend(self)
  if self.parent then self.parent:tag(traced.value, labels) end
end

---@param compilation tenon.Compilation
---@param ... any
---@return any ...
function Tracing.call_compiled(_, compilation, ...) return compilation.f(...) end

---@return tenon.Effect[]
function Tracing:effects()
  local effects = {}
  for _, base in ipairs(self.externals) do
    if base.is_written then effects[#effects + 1] = { external = base.external, base = base, traced = base.traced } end
  end
  for _, tracer in ipairs(self.replaced) do
    local base = self.arguments[tracer]
    effects[#effects + 1] = { external = base.external, base = base, traced = self:unwrap(tracer), replaces = true }
  end
  return effects
end

---@class tenon.Outcome
---@field traced_values table[] Of the tensors among the results.
---@field tracers tenon.Tensor[]
---@field structure tenon.Structure Of the packed results.
---@field effects tenon.Effect[]
---@field constants table<tenon.Tensor, tenon.Trace>

--- Calls `f` under this interpreter.
---@param f function
---@param arguments table Packed.
---@return tenon.Outcome
function Tracing:run(f, arguments)
  return stack.run(self, function()
    local leaves, structure = tree.flatten(table.pack(f(table.unpack(arguments, 1, arguments.n))))
    local tracers = tree.map(
      leaves,
      function(leaf) return (self:own(core.is_weak(leaf) and core.hooks.materialize(leaf) or leaf)) end
    )
    local traced_values = tree.map(tracers, function(tracer) return self:unwrap(tracer) end)
    local outcome = { traced_values = traced_values, tracers = tracers, structure = structure }
    outcome.effects, outcome.constants = self:effects(), constants.collect(self)
    return outcome
  end)
end

--- Carries out an effect, under the parent.
---@param external tenon.Tensor
---@param value tenon.Tensor
---@param replaces boolean?
function Tracing.carry_out(external, value, replaces)
  local parent = stack.current()
  if not replaces then
    core.assign(external, value)
  elseif parent then
    parent:replace(external, value)
  else
    core.rebind(external, value)
  end
end

--- Carries out a function's effects, under the parent, and gives its results. One that is a tensor from outside, as
--- from an in-place op, is that very tensor.
---@param outcome tenon.Outcome
---@param results tenon.Tensor[] The parent's tensors for the outcome's traced values.
---@param value_of fun(traced: table, base: tenon.Base): tenon.Tensor
---@return any ...
function Tracing:conclude(outcome, results, value_of)
  local values = tree.map(outcome.effects, function(effect) return value_of(effect.traced, effect.base) end)
  for i, result in ipairs(results) do
    local trace = core.trace_of(outcome.tracers[i])
    local external = not trace.view and trace.base.is_written and trace.base.external
    if external and not self.batches and strided.same_shape(external.shape, result.shape) then
      results[i] = external
    elseif Tracing.is_literal(result) then
      results[i] = result:clone()
    end
  end
  for i, effect in ipairs(outcome.effects) do
    Tracing.carry_out(effect.external, values[i], effect.replaces)
  end
  constants.release(outcome.constants, Tracing.is_literal)
  return tree.unpack(outcome.structure, results)
end

return Tracing
