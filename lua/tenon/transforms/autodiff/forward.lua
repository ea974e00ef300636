-- Forward mode: each value carries its tangent along.
local constructors = require("tenon.tensor.constructors")
local copies = require("tenon.transforms.copies")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local Tracing = require("tenon.transforms.tracer")
local Numbers = require("tenon.transforms.numbers")
local reverse = require("tenon.transforms.autodiff.reverse")
local rules = require("tenon.transforms.autodiff.rules")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local forward = {}

--- Its traced values have the parent's `value`, and a `tangent` unless that is zero.
---@class tenon.Forward: tenon.TracingInterpreter
local Forward = Tracing.subclass()
Forward.differentiates = true

local TracedValue = {}

local function new_traced(value, tangent) return setmetatable({ value = value, tangent = tangent }, TracedValue) end
local function value_of(traced) return traced.value end
local function tangent_of(traced) return traced.tangent end

function Forward.lift(_, tensor) return new_traced(tensor) end
function Forward.abstract(_, traced) return traced.value end
function Forward.is_constant(_, traced) return not traced.tangent end
function Forward.sees_through(_, op) return not rules.has_derivative(op) end

function Forward:lower(traced, reader)
  if traced.tangent then rules.check_reader(reader, self.name) end
  return traced.value
end

function Forward:apply(op, traced_values)
  local schema = op.schema
  local _ <close> = stack.descend(self)
  local arguments = tree.map_tensors(schema.arguments, traced_values, value_of)
  local tangents = tree.select_tensors(schema.arguments, traced_values, tangent_of)
  local results = { stack.call(op, arguments) }
  local moves = next(tangents) and next(tree.select_tensors(schema.results, results, rules.is_differentiable))
  local outputs = tree.map_tensors(
    schema.results,
    results,
    new_traced,
    moves and rules.jvp(op, tangents, results, arguments, reverse.transpose)
  )
  return table.unpack(outputs, 1, outputs.n)
end

--- Returns the results of `f`, and their tangents, with holes where those are zero.
---@param f fun(inputs: tenon.Tensor[]): tenon.Tensor[]
---@param inputs tenon.Tensor[]
---@param tangents table<integer, tenon.Tensor> With holes.
---@return tenon.Tensor[]
---@return table<integer, tenon.Tensor>
function forward.push(f, inputs, tangents)
  local interpreter = Forward:new({ name = "tn.jvp" })
  local tracers = tree.map(inputs, function(x, i) return interpreter:argument(x, new_traced(x, tangents[i])) end)
  local outputs = interpreter:run(function() return table.unpack(f(tracers)) end, { n = 0 }).traced_values
  return tree.map(outputs, value_of), tree.map(outputs, tangent_of)
end

--- Gives the results of `f(primals...)`, then how each changes along `tangents`.
---@param f function
---@param primals table A list, which may be packed.
---@param tangents any[]
---@return any ...
function forward.jvp(f, primals, tangents, ...)
  errors.check_no_options("tn.jvp", ...)
  errors.check_callable(f, "tn.jvp")
  if type(primals) ~= "table" or type(tangents) ~= "table" then
    errors.raise("tn.jvp needs a list of arguments and a list of their tangents, as in tn.jvp(f, {x}, {v})")
  end
  local arguments, numbers = table.pack(table.unpack(primals, 1, primals.n or #primals)), {}
  for i = 1, arguments.n do
    local moves = tangents[i] and tangents[i] ~= 0 and tangents[i] ~= core.none
    if moves and type(arguments[i]) == "number" then
      arguments[i], numbers[#numbers + 1] = constructors.tensor(arguments[i], { dtype = "float64" }), i
    end
  end
  local inputs, structure = tree.flatten(arguments)
  local given = tree.align(structure, tangents, "the tangents")
  local interpreter = Forward:new({ name = "tn.jvp" })
  local tracers = tree.map(
    inputs,
    function(input, i)
      return interpreter:argument(input, new_traced(input, rules.check_change(given[i], input, "tangent")))
    end
  )
  local copied, checked = copies.make("tn.jvp", structure, tracers)
  local outcome = interpreter:run(function(...)
    local _, results = Numbers.call_with(f, table.pack(...), numbers)
    return checked(table.unpack(results, 1, results.n))
  end, copied)
  local changes = tree.map(
    outcome.traced_values,
    function(traced) return traced.tangent or traced.value:zeros_like() end
  )
  local others = tree.flatten(tangents)
  constructors.separate(changes, others)
  local results = table.pack(interpreter:conclude(outcome, tree.map(outcome.traced_values, value_of), value_of))
  table.move(tree.unflatten(outcome.structure, changes, true), 1, results.n, results.n + 1, results)
  return table.unpack(results, 1, 2 * results.n)
end

return forward
