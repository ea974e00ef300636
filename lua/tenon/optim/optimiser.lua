-- What all optimisers share: their options, their state, and matching gradients to parameters.
local tn = require("tenon")

local check = tn.check

local optimisers = {}

---@class tenon.Optimiser
---@field params any
---@field options table
---@field state table
---@field step fun(self: tenon.Optimiser, gradients: any)

---@class tenon.OptimiserMethod
---@field name string
---@field defaults table Has every option.
---@field check fun(options: table) Raises for options that do not go together.
---@field buffers fun(options: table): string[] The tensors that it keeps for each parameter.
---@field factors fun(options: table, rate: tenon.Tensor, step: tenon.Tensor): table What all updates of one step share.
---@field update fun(parameter: tenon.Tensor, gradient: tenon.Tensor, buffers: table, factors: table)

-- An optimiser has no metatable, so `tn.jit` checks all its fields as it would those of a script's own table.
local FIELDS = { params = true, options = true, state = true, step = true }

--- Whether a value can be a rate or a norm.
---@param value any
---@return boolean
function optimisers.is_amount(value)
  if tn.is_tensor(value) then return value.ndim == 0 end
  return type(value) == "number" and value >= 0
end

---@param by_name table<string, any>
---@return string[]
local function sorted_names(by_name)
  local names = {}
  for name in pairs(by_name) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

--- Gives the names of a tree's tensors in order, and the tensors by name.
---@param tree any
---@param owner string
---@param what string
---@return string[]
---@return table<string, tenon.Tensor>
function optimisers.leaves(tree, owner, what)
  check(
    type(tree) == "table" or tn.is_tensor(tree),
    "%s: the %s must be tensors in a table, not %s",
    owner,
    what,
    type(tree)
  )
  local tensors = tn.tree.flatten(tn.is_tensor(tree) and { tree } or tree)
  return sorted_names(tensors), tensors
end

---@param method tenon.OptimiserMethod
---@param given any
---@return table options With the defaults filled in.
local function checked_options(method, given)
  check(type(given) == "table", "%s: the options must be a table, not %s", method.name, type(given))
  local options = {}
  for name, value in pairs(given) do
    local default = method.defaults[name]
    if default == nil then
      local known = table.concat(sorted_names(method.defaults), ", ")
      check(false, "%s: unknown option '%s'; the options are %s", method.name, tostring(name), known)
    end
    local is_rate = name == "lr" and tn.is_tensor(value)
    check(is_rate or type(value) == type(default), "%s: the option '%s' must be a %s", method.name, name, type(default))
    if is_rate or type(value) == "number" then
      check(
        optimisers.is_amount(value),
        "%s: the option '%s' must be one number from 0 up, not %s",
        method.name,
        name,
        value
      )
    end
    options[name] = value
  end
  for name, default in pairs(method.defaults) do
    if options[name] == nil then options[name] = default end
    if type(default) == "table" then options[name] = { table.unpack(options[name]) } end
  end
  method.check(options)
  return options
end

--- A tensor that is in the tree twice is one parameter, under the first of its names.
---@param method tenon.OptimiserMethod
---@param params any
---@return { name: string, names: string[], tensor: tenon.Tensor }[]
---@return table<string, tenon.Tensor> by_name
local function parameters_in(method, params)
  local names, tensors = optimisers.leaves(params, method.name, "parameters")
  check(names[1], "%s: there is no tensor among the parameters", method.name)
  local parameters, by_tensor = {}, {}
  for _, name in ipairs(names) do
    local tensor = tensors[name]
    local is_inexact = tensor:is_floating_point() or tensor:is_complex()
    check(is_inexact, "%s: the parameter '%s' is %s, but must be a float", method.name, name, tensor.dtype)
    check(not tensor:is_read_only(), "%s: the parameter '%s' is read-only; train a clone of it", method.name, name)
    if not by_tensor[tensor] then
      by_tensor[tensor] = { name = name, names = {}, tensor = tensor }
      parameters[#parameters + 1] = by_tensor[tensor]
    end
    table.insert(by_tensor[tensor].names, name)
  end
  return parameters, tensors
end

---@param method tenon.OptimiserMethod
---@param tensor tenon.Tensor?
---@param parameter tenon.Tensor
---@param what string
---@param name string
---@return tenon.Tensor
local function check_like(method, tensor, parameter, what, name)
  if not tensor then return check(nil, "%s: the parameter '%s' has no %s", method.name, name, what) end
  local shape, wanted = tensor.shape, parameter.shape
  local fits = #shape == #wanted and tensor.dtype == parameter.dtype and tensor.device == parameter.device
  for dim, size in ipairs(shape) do
    fits = fits and size == wanted[dim]
  end
  if fits then return tensor end
  local format = "%s: the parameter '%s' is %s %s on %s, but its %s is %s %s on %s"
  return check(
    nil,
    format,
    method.name,
    name,
    parameter.dtype,
    wanted,
    parameter.device,
    what,
    tensor.dtype,
    shape,
    tensor.device
  )
end

--- Checks everything before any parameter changes, and gives the arguments for each one's update.
---@param method tenon.OptimiserMethod
---@param self tenon.Optimiser
---@param options table
---@param gradient_tree any
---@return { parameter: tenon.Tensor, gradient: tenon.Tensor, buffers: table }[]
local function gather(method, self, options, gradient_tree)
  local parameters, by_name = parameters_in(method, self.params)
  local gradient_names, gradients = optimisers.leaves(gradient_tree, method.name, "gradients")
  for _, name in ipairs(gradient_names) do
    check(by_name[name], "%s: there is a gradient for '%s', but no such parameter", method.name, name)
  end
  local _, kept = optimisers.leaves(self.state, method.name, "state")
  check(kept.step and kept.step.ndim == 0, "%s: the state has no 0-d tensor 'step'", method.name)
  local updates, buffer_names = {}, method.buffers(options)
  for i, parameter in ipairs(parameters) do
    local tensor, total, buffers = parameter.tensor, nil, {}
    for _, name in ipairs(parameter.names) do
      local gradient = check_like(method, gradients[name], tensor, "gradient", name)
      total = total and total + gradient or gradient
    end
    for _, buffer in ipairs(buffer_names) do
      buffers[buffer] = check_like(method, kept[buffer .. "." .. parameter.name], tensor, buffer, parameter.name)
    end
    updates[i] = { parameter = tensor, gradient = total, buffers = buffers }
  end
  return updates
end

---@param method tenon.OptimiserMethod
---@param params any
---@param given table?
---@return tenon.Optimiser
function optimisers.new(method, params, given)
  local options, state = checked_options(method, given == nil and {} or given), {}
  for _, parameter in ipairs((parameters_in(method, params))) do
    for _, buffer in ipairs(method.buffers(options)) do
      state[buffer .. "." .. parameter.name] = parameter.tensor:zeros_like()
    end
  end
  state.step = tn.tensor(0)
  local update = tn.jit(method.update)

  local function step(self, gradients)
    check(type(self) == "table" and self.step == step, "step is called with a colon, as in optimiser:step(gradients)")
    for field in pairs(self) do
      check(
        FIELDS[field],
        "%s: an optimiser has no field '%s'; its options are in optimiser.options",
        method.name,
        field
      )
    end
    local current = checked_options(method, self.options)
    local updates = gather(method, self, current, gradients)
    -- As a tensor, a rate that follows a schedule compiles nothing again.
    local factors = method.factors(current, tn.tensor(current.lr, { dtype = "float64" }), self.state.step:add_(1))
    for _, item in ipairs(updates) do
      update(item.parameter, item.gradient, item.buffers, factors)
    end
  end
  return { params = params, options = options, state = tn.tree.unflatten(state), step = step }
end

return optimisers
