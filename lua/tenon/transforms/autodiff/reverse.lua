-- Reverse mode: `grad`, `value_and_grad` and `vjp`. Ops run under the parent at once and go on a tape, which is then
-- walked backwards, under the parent too, so that the gradient is an ordinary computation to any transform around it.
local constructors = require("tenon.tensor.constructors")
local copies = require("tenon.transforms.copies")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local Tracing = require("tenon.transforms.tracer")
local metadata = require("tenon.dispatch.metadata")
local Numbers = require("tenon.transforms.numbers")
local recomputing = require("tenon.transforms.autodiff.recomputing")
local rules = require("tenon.transforms.autodiff.rules")
local stack = require("tenon.dispatch.stack")
local Totals = require("tenon.transforms.autodiff.totals")
local tree = require("tenon.util.tree")
local views = require("tenon.transforms.views")

local reverse = {}

--- Its traced values have the parent's `value`, `is_tracked` if that depends on an input, and `is_outside` if it is a
--- tensor from outside or a view of one, which another coroutine can write to.
---@class tenon.Tape: tenon.TracingInterpreter
---@field entries table[]
---@field inputs table[]
---@field outcome tenon.Outcome
---@field takes_snapshots? boolean The tape is used later, by when tensors from outside may have changed.
local Tape = Tracing.subclass()
Tape.differentiates = true

local TracedValue = {}

local function value_of(traced) return traced.value end
local function is_tracked(traced) return traced.is_tracked end
local function version_of(traced) return traced.is_outside and core.version_of(traced.value) end

function Tape:lift(tensor)
  local can_change = not (tensor:is_read_only() or Tracing.is_literal(tensor))
  if can_change and self.takes_snapshots then
    return setmetatable({ value = stack.run(self.parent, function() return tensor:clone() end) }, TracedValue)
  end
  return setmetatable({ value = tensor, is_outside = can_change or nil }, TracedValue)
end

function Tape.abstract(_, traced) return traced.value end

--- A tape that is used later needs its values to stay as they are.
function Tape:is_constant(traced) return not (traced.is_tracked or self.takes_snapshots) end

--- An op that can recompute is taped whole, unless a transform around this one fuses it or needs its steps.
function Tape:sees_through(op) return not (rules.has_derivative(op) or not self.parent and recomputing.suits(op)) end

function Tape:lower(traced, reader)
  if traced.is_tracked then rules.check_reader(reader, self.name) end
  return traced.value
end

--- The steps of an op might have kept nothing from outside, so its recomputation must not depend on that either.
local function lasting_value_of(traced)
  return traced.is_outside and not traced.is_tracked and traced.value:clone() or traced.value
end

function Tape:apply(op, traced_values)
  local schema = op.schema
  local _ <close> = stack.descend(self)
  local arguments = tree.map_tensors(schema.arguments, traced_values, value_of)
  local wanted = tree.select_tensors(schema.arguments, traced_values, is_tracked)
  local results, is_taped = { stack.call(op, arguments) }, false
  local is_outside = schema.results[1] and schema.results[1].alias and traced_values[1].is_outside
  local outputs = tree.map_tensors(schema.results, results, function(result)
    local tracked = next(wanted) ~= nil and not op.stops_gradient and rules.is_differentiable(result)
    is_taped = is_taped or tracked
    return setmetatable({ value = result, is_tracked = tracked, is_outside = is_outside }, TracedValue)
  end)
  if is_taped then
    local entry = {
      op = op,
      traced_values = traced_values,
      arguments = arguments,
      wanted = wanted,
      results = results,
      outputs = outputs,
    }
    if op.recomputes and not rules.has_derivative(op) then
      entry.body, entry.arguments = op.composite, tree.map_tensors(schema.arguments, traced_values, lasting_value_of)
    end
    entry.versions = tree.select_tensors(schema.arguments, traced_values, version_of)
    entry.labels, self.entries[#self.entries + 1] = metadata.current(), entry
  end
  return table.unpack(outputs, 1, outputs.n)
end

---@param op tenon.Overload
local function raise_overwritten(op)
  errors.raise(
    "the gradient of %s needs a tensor that another coroutine has since written to; use a clone of it",
    op.name
  )
end

--- An argument that has been overwritten goes to the rule as a meta tensor, so that a gradient that needs it is one too.
---@param entry table
---@param cotangents table<integer, any>
---@return table<integer, any>
local function gradients_of(entry, cotangents)
  local op, arguments, is_stale = entry.op, entry.arguments, false
  local function note_change(traced, version)
    if not version or version == version_of(traced) then return nil end
    if traced.is_tracked then raise_overwritten(op) end
    is_stale = true
    return true
  end
  local stale = next(entry.versions)
    and tree.select_tensors(op.schema.arguments, entry.traced_values, note_change, entry.versions)
  if entry.body then return recomputing.gradients(entry, cotangents[1], reverse.pull_back) end
  if not is_stale then return rules.vjp(op, cotangents, entry.results, arguments, entry.wanted, reverse.transpose) end
  local function shape_if(x, is_changed) return is_changed and core.meta_like(x) or x end
  arguments = tree.map_tensors(op.schema.arguments, arguments, shape_if, stale)
  local gradients = rules.vjp(op, cotangents, entry.results, arguments, entry.wanted, reverse.transpose)
  local function is_lost(_, gradient) return gradient and gradient.device == "meta" end
  if next(tree.select_tensors(op.schema.arguments, entry.arguments, is_lost, gradients)) then raise_overwritten(op) end
  return gradients
end

--- Gives the inputs' gradients, with holes where there are none.
---@param cotangents table<integer, tenon.Tensor> By tensor among the results, with holes.
---@param is_last_use boolean? Lets go of the tape on the way.
---@return table<integer, tenon.Tensor>
function Tape:pull_back(cotangents, is_last_use)
  local totals = Totals.new()
  local function add(traced, gradient) totals:add(traced, gradient) end
  local function take(traced) return totals:take(traced) end
  local function apply_rule(entry, arriving)
    -- A rule may pass its cotangent on to several operands.
    for _, cotangent in pairs(next(totals.is_owned) and arriving or {}) do
      for _, total in pairs(type(cotangent) == "table" and cotangent or { cotangent }) do
        totals.is_owned[total] = nil
      end
    end
    tree.select_tensors(entry.op.schema.arguments, entry.traced_values, add, gradients_of(entry, arriving))
  end
  for i, traced in ipairs(self.outcome.traced_values) do
    add(traced, cotangents[i])
  end
  for position = #self.entries, 1, -1 do
    local entry = self.entries[position]
    local arriving = tree.select_tensors(entry.op.schema.results, entry.outputs, take)
    if next(arriving) then
      local _ <close> = metadata.use(entry.labels)
      if entry.op.structural and views.is_large(entry.arguments[1]) then
        totals:add_view(entry, arriving[1], function() apply_rule(entry, arriving) end)
      else
        apply_rule(entry, arriving)
      end
    end
    if is_last_use then self.entries[position] = nil end
  end
  local gradients = {}
  for i, traced in ipairs(self.inputs) do
    gradients[i] = totals:take(traced)
  end
  return gradients
end

--- Gives a gradient of its own for every input that can have one.
---@param cotangents table<integer, tenon.Tensor>
---@param is_last_use boolean?
---@return table<integer, tenon.Tensor>
function Tape:gradients(cotangents, is_last_use)
  local gradients = self:pull_back(cotangents, is_last_use)
  constructors.separate(gradients, cotangents)
  for i, traced in ipairs(self.inputs) do
    gradients[i] = gradients[i] or traced.is_tracked and traced.value:zeros_like() or nil
  end
  return gradients
end

--- Carries out the function's effects, and gives its results.
---@return any ...
function Tape:finish()
  local results = tree.map(
    self.outcome.traced_values,
    function(traced) return self.takes_snapshots and traced.value:clone() or traced.value end
  )
  return self:conclude(self.outcome, results, value_of)
end

--- Runs `f` on the given tensors, and tracks those that can have a gradient.
---@param name string
---@param inputs tenon.Tensor[]
---@param f function
---@param takes_snapshots boolean?
---@param wanted table<integer, boolean>? The inputs to track. By default, all.
---@return tenon.Tape
function reverse.record(name, inputs, f, takes_snapshots, wanted)
  local tape = Tape:new({ name = name, entries = {}, inputs = {}, takes_snapshots = takes_snapshots })
  local tracers = { n = #inputs }
  for i, input in ipairs(inputs) do
    tape.inputs[i] = tape:lift(input)
    tape.inputs[i].is_tracked = rules.is_differentiable(input) and (not wanted or wanted[i] == true)
    tracers[i] = tape:argument(input, tape.inputs[i])
  end
  tape.outcome = tape:run(f, tracers)
  return tape
end

--- Applies the transpose of `linear`, which maps things like `domain` to things like `changes`.
---@param linear fun(zeros: table): table
---@param domain table Tensors, and lists of them, with holes.
---@param changes table
---@return table
function reverse.transpose(linear, domain, changes)
  local templates, structure = tree.flatten(domain)
  local zeros = tree.map(templates, function(template) return template:zeros_like() end)
  local tape = reverse.record(
    "a derived rule",
    zeros,
    function(...) return linear(tree.unflatten(structure, { ... })) end
  )
  return tree.unflatten(structure, tape:pull_back(tree.align(tape.outcome.structure, { changes })))
end

--- Returns the gradients of the inputs that are `wanted`, with holes where no cotangent reaches one.
---@param f fun(inputs: tenon.Tensor[]): tenon.Tensor[]
---@param inputs tenon.Tensor[]
---@param wanted table<integer, boolean>? By default, all.
---@param cotangents table<integer, tenon.Tensor> By result, with holes.
---@return table<integer, tenon.Tensor>
function reverse.pull_back(f, inputs, wanted, cotangents)
  local tape = reverse.record("tn.grad", inputs, function(...) return table.unpack(f({ ... })) end, false, wanted)
  return tape:pull_back(cotangents, true)
end

---@param name string
---@param f function
---@param positions integer[]
---@param ... any
---@return tenon.Tape tape
---@return any[] gradients By position in `positions`.
function reverse.differentiate(name, f, positions, ...)
  local arguments, numbers, is_widened = table.pack(...), {}, false
  local chosen = tree.map(positions, function(position)
    local argument = arguments[position]
    if type(argument) == "number" then
      numbers[#numbers + 1] = position
      return constructors.tensor(argument, { dtype = "float64" })
    end
    if type(argument) ~= "table" and not core.is_tensor(argument) then
      errors.raise("%s needs tensors in argument %d, not %s", name, position, core.describe(argument))
    end
    return argument
  end)
  local inputs, structure = tree.flatten(chosen)
  for _, input in ipairs(inputs) do
    if not rules.is_differentiable(input) then
      errors.raise("%s needs float or complex tensors to differentiate by, not %s", name, core.describe(input))
    end
  end
  local tape = reverse.record(name, inputs, function(...)
    local given, checked = copies.make(name, structure, { ... })
    for k, argument in ipairs(given) do
      arguments[positions[k]] = argument
    end
    local results
    is_widened, results = Numbers.call_with(f, arguments, numbers)
    local value = results[1]
    if not (core.is_tensor(value) and value:numel() == 1 and value:is_floating_point()) then
      errors.raise(
        "%s needs a function that gives one real float, not %s; sum it, or use tn.vjp",
        name,
        core.describe(value)
      )
    end
    return checked(table.unpack(results, 1, results.n))
  end)
  local seed = tape.outcome.traced_values[1].value:ones_like()
  local gradients = tree.unflatten(structure, tape:gradients({ seed }, true), true)
  for k, position in ipairs(numbers[1] and not is_widened and positions or {}) do
    if type((select(position, ...))) == "number" then gradients[k] = gradients[k]:to(core.get_default_dtype()) end
  end
  return tape, gradients
end

---@param name string
---@param f any
---@param options table?
---@return integer[]
local function positions_for(name, f, options)
  errors.check_callable(f, name)
  local wrt, seen = errors.options(options, { wrt = "number|table" }, name).wrt or 1, {}
  for key in pairs(type(wrt) == "table" and wrt or {}) do
    if math.type(key) ~= "integer" then
      errors.raise("%s: wrt takes a list of positions, but has the key '%s'", name, key)
    end
  end
  return tree.map(type(wrt) == "table" and wrt or { wrt }, function(position)
    if math.type(position) ~= "integer" or position < 1 or seen[position] then
      errors.raise(
        "%s: wrt takes distinct positions of arguments, which count from 1, not %s",
        name,
        core.describe(position)
      )
    end
    seen[position] = true
    return position
  end)
end

--- The gradients, then the further results of the function; with `with_value`, its first result before them.
---@param name string
---@param f function
---@param positions integer[]
---@param with_value boolean
---@param ... any
---@return any ...
function reverse.evaluate(name, f, positions, with_value, ...)
  local tape, gradients = reverse.differentiate(name, f, positions, ...)
  local results = table.pack(tape:finish())
  local all = table.move(gradients, 1, #positions, 2, { results[1] })
  table.move(results, 2, results.n, #positions + 2, all)
  return table.unpack(all, with_value and 1 or 2, #positions + results.n)
end

--- Gives a function for the gradient of `f`, with one result for each position in `wrt`.
---@param f function
---@param options { wrt: integer|integer[] }?
---@return function
function reverse.grad(f, options)
  local positions = positions_for("tn.grad", f, options)
  return function(...) return reverse.evaluate("tn.grad", f, positions, false, ...) end
end

--- Like `grad`, but the value of `f` comes first.
---@param f function
---@param options { wrt: integer|integer[] }?
---@return function
function reverse.value_and_grad(f, options)
  local positions = positions_for("tn.value_and_grad", f, options)
  return function(...) return reverse.evaluate("tn.value_and_grad", f, positions, true, ...) end
end

--- Gives the results of `f(...)`, then a function from their cotangents to a gradient for each argument.
---@param f function
---@param ... any
---@return any ...
function reverse.vjp(f, ...)
  errors.check_callable(f, "tn.vjp")
  local count = select("#", ...)
  local inputs, structure = tree.flatten(table.pack(...))
  local tape = reverse.record("tn.vjp", inputs, function(...)
    local given, checked = copies.make("tn.vjp", structure, { ... })
    return checked(f(table.unpack(given, 1, count)))
  end, true)
  local results = table.pack(tape:finish())
  results[results.n + 1] = function(...)
    local cotangents = tree.align(tape.outcome.structure, { ... }, "the cotangents")
    for i, traced in ipairs(tape.outcome.traced_values) do
      cotangents[i] = rules.check_change(cotangents[i], traced.value, "cotangent")
    end
    return table.unpack(tree.unflatten(structure, tape:gradients(cotangents), true), 1, count)
  end
  return table.unpack(results, 1, results.n + 1)
end

return reverse
