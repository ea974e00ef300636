-- Declares an elementwise primitive. Its Jacobian is diagonal, so one function for each argument gives both `vjp` and
-- `jvp`, and all such ops share one batch rule.
local core = require("tenon.core")
local support = require("ops.lib.support")

local conj = support.conj

---@alias tenon.Derivative fun(change: tenon.Tensor, result: tenon.Tensor, ...): tenon.Tensor

---@param derivatives table<integer, tenon.Derivative>
---@return function
local function vjp_from(derivatives)
  return function(cotangent, ...)
    local values, gradients = table.pack(...), {}
    for i, derivative in pairs(derivatives) do
      gradients[i] = function() return conj(derivative(conj(cotangent), table.unpack(values, 1, values.n))) end
    end
    return table.unpack(gradients, 1, values.n - 1)
  end
end

---@param derivatives table<integer, tenon.Derivative>
---@return function
local function jvp_from(derivatives)
  return function(tangents, ...)
    local total
    for i = 1, select("#", ...) - 1 do
      local term = tangents[i] and derivatives[i] and derivatives[i](tangents[i], ...)
      total = term and total and total + term or term or total
    end
    return total
  end
end

--- A batch of 0-d tensors has a dim, which would raise its rank in promotion, so it is promoted beforehand.
---@param batched boolean[]
---@param arguments table
---@param first integer The first argument that takes part in promotion.
local function promote_batched_scalars(batched, arguments, first)
  local stand_ins, scalars = {}, {}
  for i = first, arguments.n do
    local x = arguments[i]
    local is_scalar = batched[i] and x.ndim == 1
    if is_scalar then scalars[#scalars + 1] = i end
    if core.is_tensor(x) then stand_ins[#stand_ins + 1] = is_scalar and core.meta(x.dtype, {}) or x end
  end
  local common = scalars[1] and core.result_type(table.unpack(stand_ins))
  for _, i in ipairs(scalars) do
    arguments[i] = arguments[i]:to(common)
  end
end

local traits = nil

---@param primitive string
---@return string
local function promotion_of(primitive)
  traits = traits or core.elementwise_ops()
  return traits[primitive].promotion
end

---@param op function
---@param primitive string
---@param batched boolean[]
---@param ... any
---@return tenon.Tensor
local function run_batch(op, primitive, batched, ...)
  local arguments, ndim = table.pack(...), 0
  local promotion = promotion_of(primitive)
  local is_comparison = promotion == "compare"
  local compares_integers = is_comparison and not (support.is_inexact(arguments[1]) or support.is_inexact(arguments[2]))
  if not compares_integers then promote_batched_scalars(batched, arguments, promotion == "select" and 2 or 1) end
  for i = 1, arguments.n do
    if core.is_tensor(arguments[i]) then ndim = math.max(ndim, arguments[i].ndim + (batched[i] and 0 or 1)) end
  end
  for i = 1, arguments.n do
    while batched[i] and arguments[i].ndim < ndim do
      arguments[i] = arguments[i]:unsqueeze(1)
    end
  end
  return core.invoke(op, table.unpack(arguments, 1, arguments.n))
end

--- Defines an op whose primitive is in src/kernels/elementwise.def. `options[i]` is the derivative for argument i:
--- `function(change, result, ...)` gives how the result changes when that argument changes by `change`. An argument
--- without one has no gradient. An op that is not holomorphic gives its own `vjp` and `jvp` instead.
---@param library tenon.BundledLibrary
---@param schema string
---@param primitive string
---@param options table
return function(library, schema, primitive, options)
  if not options.vjp then
    local derivatives = { options[1], options[2], options[3] }
    options.stops_gradient = next(derivatives) == nil
    options.vjp, options.jvp = vjp_from(derivatives), jvp_from(derivatives)
  end
  function options.batch(...)
    local name, overload = schema:match("^([%w_]+)%.?([%w_]*)")
    return run_batch(library[name][overload == "" and "default" or overload], primitive, ...)
  end
  library:op(schema, primitive, options)
end
