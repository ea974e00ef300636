-- `vmap`: a function of one example, run on a whole batch at once.
local copies = require("tenon.transforms.copies")
local core = require("tenon.core")
local engine_op = require("tenon.dispatch.engine_op")
local errors = require("tenon.util.errors")
local Tracing = require("tenon.transforms.tracer")
local graphs = require("tenon.graph")
local namespaces = require("tenon.registry.namespaces")
local purity = require("tenon.transforms.purity")
local reverse = require("tenon.transforms.autodiff.reverse")
local rules = require("tenon.transforms.autodiff.rules")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local aten = namespaces.table("aten")

local batching = {}

--- Its traced values have the parent's `value`, whose dim 0 is the batch if `is_batched`.
---@class tenon.Batch: tenon.TracingInterpreter
---@field size integer
local Batch = Tracing.subclass()
Batch.batches = true

local TracedValue = {}

local function new_traced(value, is_batched)
  return setmetatable({ value = value, is_batched = is_batched }, TracedValue)
end
local function value_of(traced) return traced.value end
local function is_batched(traced) return traced.is_batched end

function Batch.lift(_, tensor) return new_traced(tensor) end
function Batch.is_constant(_, traced) return not traced.is_batched end
function Batch.abstract(_, traced) return traced.is_batched and core.dense_like(traced.value, 1) or traced.value end

function Batch.lower(_, traced, reader)
  if not traced.is_batched then return traced.value end
  errors.raise(
    "%s needs one value, but inside tn.vmap this tensor is a whole batch; branch with tn.cond or tn.where",
    reader
  )
end

--- An op with derivative rules must stay whole for a transform underneath that differentiates.
function Batch:sees_through(op)
  return not op.rules.batch and not (rules.has_derivative(op) and stack.any(self.parent, "differentiates"))
end

--- A traced value's value with the batch as its dim 0, repeated there if need be.
---@param traced table
---@return tenon.Tensor
function Batch:broadcast(traced)
  return traced.is_batched and traced.value or traced.value:expand({ self.size, table.unpack(traced.value.shape) })
end

--- Runs `f` on a batch. `flags` has the structure of `arguments`, with true where a tensor is batched. All the tensors
--- among the results are.
---@param size integer
---@param f function
---@param arguments table Packed.
---@param flags table
---@return any ...
function batching.map(size, f, arguments, flags)
  local interpreter = Batch:new({ name = "tn.vmap", size = size })
  local inputs, structure = tree.flatten(arguments)
  flags = tree.align(structure, flags)
  local tracers = tree.map(
    inputs,
    function(input, i) return flags[i] and interpreter:argument(input, new_traced(input, true)) or input end
  )
  local outcome = interpreter:run(f, tree.unflatten(structure, tracers))
  return tree.unpack(
    outcome.structure,
    tree.map(outcome.traced_values, function(traced) return interpreter:broadcast(traced) end)
  )
end

--- Returns the op on a batch as an op of its own, whose derivative rules are the batched forms of the op's.
---@param op tenon.Overload
---@param batched table
---@param size integer
---@return tenon.Overload
local function batched_op(op, batched, size)
  local schema = op.schema
  local function body(...)
    if op.rules.batch and next(batched) then return op.rules.batch(batched, ...) end
    return batching.map(size, op.composite, table.pack(...), batched)
  end
  local function pull(cotangents, results, arguments, wanted)
    return rules.vjp(op, cotangents, results, arguments, wanted, reverse.transpose)
  end
  local function push(tangents, results, arguments)
    return rules.jvp(op, tangents, results, arguments, reverse.transpose)
  end
  local derived = {}
  -- The gradient of an argument without a batch has one more dim, which is summed like any broadcast one.
  function derived.pull_back(...) return batching.map(size, pull, table.pack(...), { true, true, batched }) end
  function derived.jvp(tangents, results, ...)
    local all = #schema.results == 1 and { results } or results
    local changes = batching.map(size, push, { tangents, all, { ... }, n = 3 }, { batched, true, batched })
    return table.unpack(changes, 1, #schema.results)
  end
  return engine_op.new({
    name = op.name,
    arguments = schema.arguments,
    results = schema.results,
    body = body,
    composite = body,
    rules = derived,
  })
end

---@param op tenon.Overload
---@param arguments any[]
---@param batched table
---@return any ...
function Batch:loop(op, arguments, batched)
  local schema, runs = op.schema, {}
  for i = 1, math.max(self.size, 1) do
    local example = tree.map_tensors(schema.arguments, arguments, function(value, flag)
      if not flag then return value end
      -- An empty batch has no example to take the results' shapes from.
      return self.size > 0 and value:select(0, i - 1) or value:new_zeros({ table.unpack(value.shape, 2) })
    end, batched)
    runs[i] = { stack.call(op, example) }
  end
  local function stacked(pick) return aten.stack(tree.map(runs, pick)):slice(0, 0, self.size) end
  local results = {}
  for r, result in ipairs(schema.results) do
    if result.kind ~= "tensor" then
      results[r] = runs[1][r]
      for _, run in ipairs(runs) do
        if run[r] ~= results[r] then errors.raise("tn.vmap cannot batch %s: a result is not a tensor", op.name) end
      end
    elseif result.list then
      results[r] = tree.map(runs[1][r], function(_, k)
        return stacked(function(run) return run[r][k] end)
      end)
    else
      results[r] = runs[1][r] and stacked(function(run) return run[r] end)
    end
  end
  return table.unpack(results, 1, #schema.results)
end

function Batch:apply(op, traced_values)
  local schema = op.schema
  local _ <close> = stack.descend(self)
  local arguments = tree.map_tensors(schema.arguments, traced_values, value_of)
  local batched = tree.select_tensors(schema.arguments, traced_values, is_batched) ---@type table
  -- Each example draws random numbers of its own, as in a loop.
  local has_nested_effect = graphs.any_nested(op, arguments, "has_effect")
    or graphs.any_nested(op, arguments, "may_have_effect")
  local uses_generator = op.traits.uses_generator or has_nested_effect or (op.is_nondeterministic and not op.primitive)
  local varies = next(batched) ~= nil or uses_generator
  local results ---@type any[]
  if not varies then
    local once = purity.is_unknown(op) and purity.checked(op, "tn.vmap calls it once for the whole batch") or op
    results = { stack.call(once, arguments) }
  elseif op.traits.value_dependent then
    errors.raise("tn.vmap cannot batch %s, whose result's shape depends on values; use tn.where and a mask", op.name)
  elseif op.rules.batch and (next(batched) or has_nested_effect) then
    -- A script's batch rule need not call the op again, and the op's derivative rules would then be lost.
    if not op.is_bundled and rules.has_derivative(op) and stack.any(self.parent, "differentiates") then
      results = { stack.call(batched_op(op, batched, self.size), arguments) }
    else
      batched.size = not op.op and self.size or nil
      results = { op.rules.batch(batched, table.unpack(arguments, 1, #schema.arguments)) }
    end
  elseif op.composite then
    results = { stack.call(batched_op(op, batched, self.size), arguments) }
  else
    results = { self:loop(op, arguments, batched) }
  end
  local outputs = tree.map_tensors(schema.results, results, function(result)
    if varies and not (core.is_tensor(result) and result.ndim > 0 and #result == self.size) then
      errors.raise("the batch rule of %s gave %s for a batch of %d", op.name, core.describe(result), self.size)
    end
    return new_traced(result, varies)
  end)
  return table.unpack(outputs, 1, outputs.n)
end

--- The dim that a spec gives for a tensor, or nil if it is not to be batched.
---@param dim any
---@param ndim integer
---@param what string
---@return integer?
local function checked_dim(dim, ndim, what)
  if not dim or dim == core.none then return nil end
  if math.type(dim) ~= "integer" or dim < -ndim or dim >= ndim then
    errors.raise("tn.vmap: %s has %s for a tensor of %d dims (counting starts at 0)", what, core.describe(dim), ndim)
  end
  return dim
end

--- Raises if a table of dims has an entry for which `value` has nothing. A misspelt key would leave a tensor unmapped.
---@param dims any
---@param value any
---@param path string
local function check_keys(dims, value, path)
  for key, entry in pairs(type(dims) == "table" and type(value) == "table" and dims or {}) do
    local inner = ("%s[%s]"):format(path, key)
    if value[key] == nil and entry and entry ~= core.none and (type(key) == "string" or path ~= "in_dims") then
      errors.raise("tn.vmap: there is nothing for %s to apply to", inner)
    end
    check_keys(entry, value[key], inner)
  end
end

---@param f function
---@param in_dims any
---@param out_dims any
---@param ... any
---@return any ...
function batching.evaluate(f, in_dims, out_dims, ...)
  local arguments, mapped = table.pack(...), {}
  for i = 1, arguments.n do
    local spec = in_dims
    if type(in_dims) == "table" then spec = in_dims[i] end
    if spec and spec ~= core.none then mapped[i] = arguments[i] end
  end
  local inputs, structure = tree.flatten(mapped)
  check_keys(in_dims, arguments, "in_dims")
  local dims, interpreter = tree.align(structure, in_dims), Batch:new({ name = "tn.vmap" })
  local tracers = tree.map(inputs, function(input, i)
    local dim = checked_dim(dims[i], input.ndim, "in_dims")
    if not dim then return input end
    if interpreter.size and input:size(dim) ~= interpreter.size then
      errors.raise(
        "tn.vmap: the batch has %d examples in one argument and %d in another",
        interpreter.size,
        input:size(dim)
      )
    end
    local batch = dim == 0 and input or input:movedim(dim, 0)
    interpreter.size = #batch
    return interpreter:argument(batch, new_traced(batch, true))
  end)
  if not interpreter.size then errors.raise("tn.vmap needs at least one tensor to map over") end
  local given, checked = copies.make("tn.vmap", structure, tracers)
  for i, argument in pairs(given) do
    arguments[i] = argument
  end

  local outcome = interpreter:run(function(...) return checked(f(...)) end, arguments)
  local returned = tree.unflatten(outcome.structure, outcome.tracers)
  local is_single = #returned == 1
  local describes_first = is_single
    and type(out_dims) == "table"
    and (#out_dims ~= 1 or type(next(out_dims)) == "string")
  out_dims = describes_first and { out_dims } or out_dims
  check_keys(out_dims, returned, "out_dims")
  local places = tree.align(outcome.structure, out_dims)
  local results = tree.map(outcome.traced_values, function(traced, i)
    local dim = checked_dim(places[i], traced.value.ndim + (traced.is_batched and 0 or 1), "out_dims")
    if not dim and traced.is_batched then
      errors.raise("tn.vmap: out_dims has no dim for a result that varies over the batch")
    end
    if not dim then return traced.value end
    local batch = traced.is_batched and traced.value or interpreter:broadcast(traced):clone()
    return dim == 0 and batch or batch:movedim(0, dim)
  end)
  return interpreter:conclude(outcome, results, function(traced, base)
    if base.abstract.ndim < base.external.ndim then return interpreter:broadcast(traced) end
    if not traced.is_batched then return traced.value end
    errors.raise("tn.vmap cannot write a whole batch to one tensor from outside it; return the value instead")
  end)
end

--- Gives a function that maps `f` over a dim of its arguments. `in_dims` and `out_dims` are a dim for all tensors, or a
--- list with an entry for each argument or result: a dim, `tn.none` or false for no batch, or a table of those.
---@param f function
---@param options { in_dims: any, out_dims: any }?
---@return function
function batching.vmap(f, options)
  errors.check_callable(f, "tn.vmap")
  options = errors.options(options, { in_dims = "number|table", out_dims = "number|table" }, "tn.vmap")
  -- They are copied, since tn.jit would not see a later change to them.
  local leaves, structure = tree.flatten(table.pack(options.in_dims or 0, options.out_dims or 0))
  local in_dims, out_dims = tree.unpack(structure, leaves)
  return function(...) return batching.evaluate(f, in_dims, out_dims, ...) end
end

return batching
