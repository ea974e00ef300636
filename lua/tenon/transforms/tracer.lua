-- What every transform shares: it makes views and mutation functional, so that an interpreter sees only pure ops.
--
-- Inside a transform each tensor is a tracer. Its trace names a base, which holds the current value, and the window
-- through which it shows that. Reading a view applies `prims::window`; writing to one applies `prims::put` and gives
-- the base a new value. A tensor from outside gets a base on first use, and its final value when the transform ends.
--
-- A value is a box, which only the interpreter understands. It derives from Level and adds:
--   lift(tensor)           the box for a constant from its parent's level
--   model(box)             a tensor with the shape, dtype and layout to show
--   apply(op, arguments)   the results of a pure op, as boxes from boxes
--   sees_through(op)       whether to run an op's composite body instead
--   lower(box, reader)     the parent's tensor with the box's values, or an error
local aliasing = require("tenon.transforms.aliasing")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local mutation = require("tenon.transforms.mutation")
local namespaces = require("tenon.registry.namespaces")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")
local windows = require("tenon.tensor.strided")

local prims = namespaces.table(namespaces.INTERNAL)

---@class tenon.Base
---@field box table
---@field initial table Its first box.
---@field model tenon.Tensor
---@field layout? tenon.Window Of the model, once a view has needed it.
---@field external? tenon.Tensor The tensor from outside that it stands for.
---@field is_written? boolean
---@field refresh? function Brings its box up to date, if it is an op's view of another tensor.

---@class tenon.Trace
---@field level tenon.Level
---@field base tenon.Base
---@field window? tenon.Window
---@field box? table What the window showed when the base's value was `seen`.
---@field seen? table

---@class tenon.Effect What a transformed function did to a tensor from outside.
---@field external tenon.Tensor
---@field base tenon.Base
---@field box table
---@field replaces? boolean It rebinds the tensor, instead of writing to it.

---@class tenon.Level: tenon.Interpreter
---@field name string The transform's, for errors.
---@field adopted table<tenon.Tensor, tenon.Tensor>
---@field externals tenon.Base[]
---@field arguments table<tenon.Tensor, tenon.Base>
---@field replaced tenon.Tensor[]
local Level = { traces = true }

--- Tensors that `tn.tensor` made inside a transform. Nothing can change them, since programs hold only their tracers.
local literals = setmetatable({}, { __mode = "k" })

---@param tensor tenon.Tensor
---@return boolean
function Level.is_literal(tensor) return literals[tensor] or (core.is_weak(tensor) and not core.trace_of(tensor)) end

--- Gives the class of an interpreter.
---@return table
function Level.subclass()
  local class = { __close = stack.resume }
  class.__index = class
  return setmetatable(class, { __index = Level })
end

---@param fields table
---@return any
function Level:new(fields)
  fields.parent, fields.adopted, fields.externals, fields.arguments, fields.replaced = stack.current(), {}, {}, {}, {}
  return setmetatable(fields, self)
end

--- A tracer with a base of its own.
---@param box table
---@param is_read_only boolean?
---@return tenon.Tensor
---@return tenon.Base
function Level:wrap(box, is_read_only)
  local model = self:model(box)
  if core.overlaps_itself(model) then
    model, is_read_only = core.dense_like(model), true
  end
  local base = { box = box, initial = box, model = model }
  return core.tracer(model, { level = self, base = base }, is_read_only), base
end

--- Raises unless a tensor from outside is an ordinary one, or a tracer of a transform around this one.
---@param tensor tenon.Tensor
function Level:check_visible(tensor)
  local trace, owner = core.trace_of(tensor), self.parent
  while trace and owner and owner ~= trace.level do
    owner = owner.parent
  end
  if trace and not owner then core.raise_escaped() end
end

--- The tracer that stands for a tensor from outside.
---@param external tenon.Tensor
---@param box table
---@return tenon.Tensor
---@return tenon.Base
function Level:stand_in(external, box)
  self:check_visible(external)
  local tracer, base = self:wrap(box, external:is_read_only() or core.overlaps_itself(external))
  base.external = external
  self.externals[#self.externals + 1] = base
  aliasing.catch_up(self, base)
  return tracer, base
end

--- The same, for an argument of the transformed function.
---@param external tenon.Tensor
---@param box table
---@return tenon.Tensor
function Level:argument(external, box)
  local tracer, base = self:stand_in(external, box)
  self.arguments[tracer] = base
  return tracer
end

---@param tensor tenon.Tensor
---@return tenon.Tensor tracer
---@return tenon.Trace
function Level:own(tensor)
  local trace = core.trace_of(tensor)
  if trace and trace.level == self then return tensor, trace end
  local tracer = self.adopted[tensor]
  if not tracer then
    tracer = Level.is_literal(tensor) and self:wrap(self:lift(tensor)) or self:stand_in(tensor, self:lift(tensor))
    self.adopted[tensor] = tracer
  end
  return tracer, core.trace_of(tracer)
end

---@param base tenon.Base
---@return tenon.Window
function Level.layout(base)
  base.layout = base.layout or windows.whole(base.model)
  return base.layout
end

---@param box table
---@param base tenon.Window
---@param window tenon.Window
---@return table box
function Level:read_window(box, base, window)
  return (self:apply(core.record_of(prims.window.default), { box, windows.arguments(base, window) }))
end

---@param box table
---@param source table
---@param base tenon.Window
---@param window tenon.Window
---@return table box
function Level:write_window(box, source, base, window)
  local inverse = windows.inverse(base, window)
  if inverse then return self:read_window(source, window, inverse) end
  return (self:apply(core.record_of(prims.put.default), { box, source, windows.arguments(base, window) }))
end

--- A tensor's current value.
---@param tensor tenon.Tensor
---@return table box
function Level:unwrap(tensor)
  if core.is_weak(tensor) and Level.is_literal(tensor) then return self:lift(tensor) end
  local _, trace = self:own(tensor)
  local base = trace.base
  if base.refresh then base.refresh() end
  if not trace.window then return base.box end
  if trace.seen ~= base.box then
    trace.box, trace.seen = self:read_window(base.box, Level.layout(base), trace.window), base.box
  end
  return trace.box
end

---@param op tenon.Overload
---@param arguments any[]
---@return tenon.Tensor
function Level:view(op, arguments)
  local source, trace = self:own(arguments[1])
  local base = trace.base
  local view = core.infer(op.op, source, table.unpack(arguments, 2, #op.schema.arguments))
  local window = windows.whole(view)
  local offset, low, high = core.locate(view)
  local base_offset, base_low, base_high = core.locate(base.model)
  window.offset = high > 0 and offset - base_offset or 0
  if high > 0 and (window.offset + low < base_low or window.offset + high > base_high) then
    errors.raise("inside %s, a view cannot reach beyond the tensor that it is taken from", self.name)
  end
  self.reads_offsets = self.reads_offsets or op.definition.options.reads_offset
  local is_whole = windows.same(window, Level.layout(base))
  return core.tracer(view, { level = self, base = base, window = not is_whole and window or nil })
end

--- Runs an op's body. As eagerly, a result that should be fresh but shows an argument becomes a copy.
---@param op tenon.Overload
---@param body function
---@param arguments any[]
---@return any ...
function Level:inline(op, body, arguments)
  local schema = op.schema
  stack.depend_on_rule(op, body)
  local results = table.pack(body(table.unpack(arguments, 1, #schema.arguments)))
  for i, parameter in ipairs(schema.results) do
    local base = not parameter.alias and core.is_tensor(results[i]) and select(2, self:own(results[i])).base
    local function shares_base(x) return not Level.is_literal(x) and select(2, self:own(x)).base == base end
    if base and next(tree.select_tensors(schema.arguments, arguments, shares_base)) then
      results[i] = prims.convert(results[i], results[i].dtype, true)
    end
  end
  return table.unpack(results, 1, results.n)
end

--- Makes a view that an op with rules gave, as `detach` does, show later writes to the op's first argument.
---@param view tenon.Tensor
---@param source tenon.Tensor
---@param op tenon.Overload
---@param boxes any[] The op's arguments.
function Level:follow(view, source, op, boxes)
  -- A tracer of its own, since the program may free or rebind the source.
  local base, watched = core.trace_of(view).base, core.tracer(self:own(source))
  function base.refresh()
    local box = self:unwrap(watched)
    if box == boxes[1] then return end
    boxes = table.move(boxes, 2, #op.schema.arguments, 2, { box })
    base.box = self:apply(op, boxes)
  end
end

---@param op tenon.Overload
---@param arguments any[]
---@return any ...
function Level:call(op, arguments)
  if op.traits.view then return self:view(op, arguments) end
  local schema = op.schema
  local body = op.composite and (op.is_forwarding or schema.mutates or self:sees_through(op)) and op.composite
  if self.lowers and op.rules.lower then body = op.rules.lower end
  if body then return self:inline(op, body, arguments) end
  if schema.mutates then return mutation.call_functionally(op, arguments) end
  local boxes = tree.map_tensors(schema.arguments, arguments, function(tensor) return self:unwrap(tensor) end)
  -- A result that should be a view is not one here, so a write to it must not pass in silence.
  local is_alias = schema.results[1] and schema.results[1].alias ~= nil and not op.structural
  local results = tree.map_tensors(
    schema.results,
    { self:apply(op, boxes) },
    function(box) return (self:wrap(box, is_alias)) end
  )
  local is_of_first = is_alias and core.is_tensor(arguments[1]) and schema.arguments[1].alias == schema.results[1].alias
  if is_of_first and core.is_tensor(results[1]) then self:follow(results[1], arguments[1], op, boxes) end
  return table.unpack(results, 1, results.n)
end

---@param target tenon.Tensor
---@param result tenon.Tensor
function Level:write(target, result)
  if result.dtype ~= target.dtype then result = prims.convert(result, target.dtype, true) end
  local _, trace = self:own(target)
  local base, box = trace.base, self:unwrap(result)
  base.box = trace.window and self:write_window(base.box, box, Level.layout(base), trace.window) or box
  if base.external then
    base.is_written = true
    aliasing.spread(self, base)
  end
end

---@param target tenon.Tensor
---@param source tenon.Tensor
function Level:assign(target, source)
  local is_same_shape = windows.same_shape(source.shape, target.shape)
  local converted = prims.convert(source, target.dtype, true)
  self:write(target, is_same_shape and converted or prims.convert(converted:expand(target.shape), target.dtype, true))
end

---@param target tenon.Tensor
---@param result tenon.Tensor
function Level:replace(target, result)
  if not rawequal(self:own(target), target) then
    errors.raise("inside %s, a captured tensor cannot be resized or replaced; pass it as an argument", self.name)
  end
  if self.arguments[target] then self.replaced[#self.replaced + 1] = target end
  core.rebind(target, (self:own(result)))
end

---@param tensor tenon.Tensor
---@param reader string
---@return tenon.Tensor
function Level:read(tensor, reader)
  local lowered = self:lower(self:unwrap(tensor), reader)
  local _ <close> = stack.descend(self)
  return self.parent and self.parent:read(lowered, reader) or lowered
end

---@param tensor tenon.Tensor
---@return tenon.Tensor
function Level:literal(tensor)
  literals[tensor] = true
  return (self:wrap(self:lift(tensor)))
end

---@param tensor tenon.Tensor
---@param labels tenon.Labels
function Level:tag(tensor, labels)
  local box = self:unwrap(tensor)
  local _ <close> = stack.descend(self)
  if self.parent then self.parent:tag(box.value, labels) end
end

--- Notes that the results depend on a function's upvalues, for any `tn.jit` underneath.
---@param f any
function Level:depend_on(f)
  if self.parent then self.parent:depend_on(f) end
end

---@param compilation tenon.Compilation
---@param ... any
---@return any ...
function Level:call_compiled(compilation, ...)
  if not compilation.is_local then self:depend_on(compilation.f) end
  return compilation.f(...)
end

---@return tenon.Effect[]
function Level:effects()
  local effects = {}
  for _, base in ipairs(self.externals) do
    if base.is_written then effects[#effects + 1] = { external = base.external, base = base, box = base.box } end
  end
  for _, tracer in ipairs(self.replaced) do
    local base = self.arguments[tracer]
    effects[#effects + 1] = { external = base.external, base = base, box = self:unwrap(tracer), replaces = true }
  end
  return effects
end

---@class tenon.Outcome
---@field boxes table[] Of the tensors among the results.
---@field tracers tenon.Tensor[]
---@field structure tenon.Structure Of the packed results.
---@field effects tenon.Effect[]

--- Calls `f` under this interpreter.
---@param f function
---@param arguments table Packed.
---@return tenon.Outcome
function Level:run(f, arguments)
  return stack.run(self, function()
    local leaves, structure = tree.flatten(table.pack(f(table.unpack(arguments, 1, arguments.n))))
    local tracers = tree.map(
      leaves,
      function(leaf) return (self:own(core.is_weak(leaf) and core.hooks.materialize(leaf) or leaf)) end
    )
    local boxes = tree.map(tracers, function(tracer) return self:unwrap(tracer) end)
    return { boxes = boxes, tracers = tracers, structure = structure, effects = self:effects() }
  end)
end

--- Carries out an effect, under the parent.
---@param external tenon.Tensor
---@param value tenon.Tensor
---@param replaces boolean?
function Level.carry_out(external, value, replaces)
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
---@param results tenon.Tensor[] The parent's tensors for the outcome's boxes.
---@param value_of fun(box: table, base: tenon.Base): tenon.Tensor
---@return any ...
function Level:conclude(outcome, results, value_of)
  local values = tree.map(outcome.effects, function(effect) return value_of(effect.box, effect.base) end)
  for i, result in ipairs(results) do
    local trace = core.trace_of(outcome.tracers[i])
    local external = not trace.window and trace.base.is_written and trace.base.external
    if external and not self.batches and windows.same_shape(external.shape, result.shape) then
      results[i] = external
    elseif Level.is_literal(result) then
      results[i] = result:clone()
    end
  end
  for i, effect in ipairs(outcome.effects) do
    Level.carry_out(effect.external, values[i], effect.replaces)
  end
  return tree.unpack(outcome.structure, results)
end

return Level
