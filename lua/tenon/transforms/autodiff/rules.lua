-- Calls an op's derivative rules. It fits what they give to the tensors that it belongs to, and derives a missing rule
-- from the other: each is linear, and the other's transpose.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local tree = require("tenon.util.tree")

local rules = {}

---@param tensor tenon.Tensor
---@return boolean
function rules.is_differentiable(tensor)
  local kind = core.dtypes[tensor.dtype].kind
  return kind == "float" or kind == "complex"
end

--- Raises unless `reader` only stores a tensor. A number that is read from one carries no derivative.
---@param reader string
---@param transform string
function rules.check_reader(reader, transform)
  if reader == "save" then return end
  errors.raise(
    "%s would drop the derivative of a tensor that %s is differentiating; call detach() first if that is meant, or "
      .. "write the loop over elements with tn.kernel",
    reader,
    transform
  )
end

--- Sums `change` over the dims along which `template` was broadcast, and repeats it along those that it lacks.
---@param change tenon.Tensor
---@param template tenon.Tensor
---@param may_sum boolean
---@return tenon.Tensor?
local function fit_shape(change, template, may_sum)
  local shape, given = template.shape, change.shape
  local added, summed, is_same = #given - #shape, {}, #given == #shape
  for d, size in ipairs(given) do
    local wanted = shape[d - added] or 1
    is_same = is_same and size == wanted
    if size ~= wanted and size ~= 1 then
      if wanted ~= 1 or not may_sum then return nil end
      summed[#summed + 1] = d - 1
    end
  end
  if is_same then return change end
  if #summed > 0 then change = change:sum(summed, true) end
  if added > 0 then change = change:reshape(table.move(change.shape, added + 1, #given, 1, {})) end
  return change:expand(shape)
end

--- The devices differ where a 0-d tensor of the CPU has met another device's.
---@param change tenon.Tensor
---@param template tenon.Tensor
---@return tenon.Tensor
local function convert_like(change, template)
  local device = core.device_of(template)
  if core.device_of(change) == device then return change:to(template.dtype) end
  return change:to(device, template.dtype)
end

---@param op tenon.Overload
---@param rule "vjp"|"jvp"
---@param change any
---@param template tenon.Tensor
---@return tenon.Tensor?
local function fit(op, rule, change, template)
  if type(change) == "function" then change = change() end
  if change == nil or change == core.none or not rules.is_differentiable(template) then return nil end
  local fitted = core.is_tensor(change) and fit_shape(change, template, rule == "vjp")
  if not fitted then
    errors.raise("the %s rule of %s gave %s for %s", rule, op.name, core.describe(change), core.describe(template))
  end
  ---@cast fitted tenon.Tensor
  if fitted:is_complex() and not template:is_complex() then fitted = fitted:real() end
  return convert_like(fitted, template)
end

--- Checks a tangent or a cotangent that a user gave for `template`. Nil stands for zeros.
---@param change any
---@param template tenon.Tensor
---@param what string
---@return tenon.Tensor?
function rules.check_change(change, template, what)
  if change == nil or change == core.none or not rules.is_differentiable(template) then return nil end
  if type(change) == "number" and template:numel() == 1 then return template:full_like(change) end
  if not core.is_tensor(change) or errors.list(change.shape) ~= errors.list(template.shape) then
    errors.raise("the %s for %s must have its shape, but is %s", what, core.describe(template), core.describe(change))
  end
  return change:to(template.dtype)
end

--- Applies the transpose of a linear function. Reverse mode provides it.
---@alias tenon.Transposer fun(linear: (fun(zeros: table): table), domain: table, changes: table): table

---@param op tenon.Overload
---@return boolean
function rules.has_derivative(op) return (op.rules.vjp or op.rules.jvp or op.rules.pull_back) ~= nil end

---@param op tenon.Overload
---@param rule string
local function raise_missing(op, rule)
  errors.raise("%s has no `%s` rule; give it one, or stop the gradient with detach", op.name, rule)
end

---@param tensor tenon.Tensor
---@return tenon.Tensor?
local function if_differentiable(tensor) return rules.is_differentiable(tensor) and tensor or nil end

--- Returns a gradient for each argument in `wanted`, which has true, or a list with trues, where one is wanted. An
--- engine op's `pull_back` rule takes the same four lists as this function, and returns the gradients in one.
---@param op tenon.Overload
---@param cotangents table<integer, any> By result, with holes.
---@param results any[]
---@param arguments any[]
---@param wanted table<integer, any>
---@param transpose tenon.Transposer
---@return table<integer, any>
function rules.vjp(op, cotangents, results, arguments, wanted, transpose)
  local schema = op.schema
  local function where_wanted(tensor, is_wanted) return is_wanted and tensor end
  if op.rules.pull_back then
    return tree.select_tensors(
      schema.arguments,
      arguments,
      function(argument, gradient) return fit(op, "vjp", gradient or nil, argument) end,
      op.rules.pull_back(cotangents, results, arguments, wanted)
    )
  end
  if not op.rules.vjp then
    if not op.rules.jvp then raise_missing(op, "vjp") end
    local domain = tree.select_tensors(schema.arguments, arguments, where_wanted, wanted)
    local function push(tangents) return rules.jvp(op, tangents, results, arguments, transpose) end
    return transpose(push, domain, cotangents)
  end
  ---@type table
  local filled = tree.select_tensors(
    schema.results,
    results,
    function(result, cotangent) return cotangent or (rules.is_differentiable(result) and result:zeros_like()) end,
    cotangents
  )
  local is_single = #schema.results == 1
  filled.unused = tree.map(schema.results, function(_, i) return cotangents[i] == nil end)
  -- A constructor would make its table first, which would then be old, and keep the gradients from a young collection.
  local given = table.pack(
    op.rules.vjp(
      is_single and filled[1] or filled,
      is_single and results[1] or results,
      table.unpack(arguments, 1, #schema.arguments)
    )
  )
  for i in pairs(wanted) do
    if schema.arguments[i].list and type(given[i]) == "function" then given[i] = given[i]() end
  end
  local templates = tree.select_tensors(schema.arguments, arguments, where_wanted, wanted)
  local gradients = {}
  for i, template in pairs(templates) do
    if not schema.arguments[i].list then
      gradients[i] = fit(op, "vjp", given[i], template)
    elseif given[i] then
      gradients[i] = {}
      for k, item in pairs(template) do
        gradients[i][k] = fit(op, "vjp", given[i][k], item)
      end
    end
  end
  return gradients
end

--- Gives the results' tangents, with holes.
---@param op tenon.Overload
---@param tangents table<integer, any> By argument, with holes.
---@param results any[]
---@param arguments any[]
---@param transpose tenon.Transposer
---@return table<integer, any>
function rules.jvp(op, tangents, results, arguments, transpose)
  local schema = op.schema
  if not op.rules.jvp then
    if not rules.has_derivative(op) then raise_missing(op, "jvp") end
    local wanted = tree.select_tensors(
      schema.arguments,
      arguments,
      function(_, tangent) return tangent ~= nil end,
      tangents
    )
    local domain = tree.select_tensors(schema.results, results, if_differentiable)
    return transpose(
      function(cotangents) return rules.vjp(op, cotangents, results, arguments, wanted, transpose) end,
      domain,
      tangents
    )
  end
  local is_single = #schema.results == 1
  local given =
    { op.rules.jvp(tangents, is_single and results[1] or results, table.unpack(arguments, 1, #schema.arguments)) }
  -- Several tangents may come as one list.
  if not is_single and #given == 1 and type(given[1]) == "table" and not schema.results[1].list then
    given = given[1]
  end
  return tree.select_tensors(
    schema.results,
    results,
    function(result, tangent) return fit(op, "jvp", tangent, result) end,
    given
  )
end

return rules
