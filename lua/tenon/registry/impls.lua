-- Works out what runs for an op, from its definition and the impls that libraries have stacked on it.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local schemas = require("tenon.registry.schema")

---@class tenon.Impl
---@field library tenon.Library
---@field key string
---@field body? function
---@field primitive? string The name of a native primitive, or of a host's kernel.

---@class tenon.Rules
---@field meta? function
---@field vjp? function
---@field pull_back? function An engine op's `vjp`, as `rules.vjp` in transforms/autodiff describes it.
---@field jvp? function
---@field batch? function
---@field lower? function

--- What a bundled primitive computes, where the graph passes or the planner have a better way than to call it.
---@alias tenon.Role
---| "addition"
---| "subtraction"
---| "multiplication"
---| "true_division"
---| "division" # One that fails on an integer zero.
---| "reciprocal"
---| "exponential"
---| "selection"
---| "gate" # A function that a convolution can multiply its results by.
---| "cast"
---| "concatenation"
---| "fill"
---| "reduction"
---| "product"
---| "convolution"

---@class tenon.Behaviour
---@field primitive? string
---@field traits table<string, boolean> The primitive's.
---@field body? function What an eager call runs, where there is no primitive.
---@field composite? function The op in terms of other ops, for transforms to see through.
---@field rules tenon.Rules
---@field role? tenon.Role
---@field has_dynamic_view? boolean
---@field stops_gradient? boolean
---@field structural? "view"|"scatter"
---@field is_nondeterministic? boolean
---@field fuse? boolean
---@field recomputes? boolean
---@field is_forwarding? boolean It only calls another overload.
---@field is_bundled boolean
---@field is_override boolean Another library's impl shadows the op's own.
---@field reads_elements boolean The body is not made of ops, so it runs on real tensors only.

local impls = {}

---@param schema tenon.Schema
---@param option boolean|string[]|nil
---@return integer[]
local function promoted_positions(schema, option)
  local positions = {}
  for i, argument in ipairs(option == true and schema.arguments or {}) do
    if argument.kind == "tensor" then return { i } end
  end
  for i, name in ipairs(type(option) == "table" and option or {}) do
    positions[i] = schemas.position(schema, name)
    if not positions[i] or schema.arguments[positions[i]].kind ~= "tensor" then
      errors.raise("%s: promote_int names '%s', which is not a tensor argument", schema.name, name)
    end
  end
  return positions
end

---@param value any A tensor, a list of them, or None.
---@return any
local function promoted(value)
  if type(value) == "table" then
    local list = {}
    for i, item in ipairs(value) do
      list[i] = promoted(item)
    end
    return list
  end
  local kind = core.is_tensor(value) and core.dtypes[value.dtype].kind
  return (kind == "integer" or kind == "bool") and value:to(core.get_default_dtype()) or value
end

--- Gives a function that wraps a body or a rule so that it gets the op's arguments as the options ask. Those start
--- after `skipped` others. Raises if the options do not suit the schema.
---@param schema tenon.Schema
---@param options table
---@return fun(f: function?, skipped: integer, with_env: boolean?): function?
function impls.adapter(schema, options)
  local promotions, count = promoted_positions(schema, options.promote_int), #schema.arguments
  local dtype_at = options.default_dtype and schemas.position(schema, "dtype")
  if options.default_dtype and not dtype_at then
    errors.raise("%s: default_dtype needs an argument named 'dtype'", schema.name)
  end
  return function(f, skipped, with_env)
    with_env = with_env and options.needs_env
    if not f or (#promotions == 0 and not dtype_at and not with_env) then return f end
    return function(...)
      local arguments = { ... }
      for _, position in ipairs(promotions) do
        arguments[skipped + position] = promoted(arguments[skipped + position])
      end
      if dtype_at then arguments[skipped + dtype_at] = arguments[skipped + dtype_at] or core.get_default_dtype() end
      if not with_env then return f(table.unpack(arguments, 1, skipped + count)) end
      arguments[skipped + count + 1] = {
        default_dtype = core.get_default_dtype(),
        generator = core.default_generator,
        metadata = require("tenon.dispatch.metadata").current(),
      }
      return f(table.unpack(arguments, 1, skipped + count + 1))
    end
  end
end

--- The newest library with a body wins, and within it a CPU body beats a composite one.
---@param stack tenon.Impl[]
---@return tenon.Impl? chosen
---@return tenon.Impl? composite
---@return tenon.Impl? meta
local function choose(stack)
  local chosen, composite, meta
  for _, impl in ipairs(stack) do
    if impl.key == "Meta" then
      meta = impl
    else
      if chosen and chosen.library ~= impl.library then
        chosen, composite = nil, nil
      end
      if impl.key ~= "CPU" then composite = impl end
      if impl.key == "CPU" or not chosen or chosen.key ~= "CPU" then chosen = impl end
    end
  end
  return chosen, composite, meta
end

---@param definition tenon.Definition
---@param stack tenon.Impl[]
---@return tenon.Behaviour
function impls.resolve(definition, stack)
  local chosen, composite, meta = choose(stack)
  local options, adapt = definition.options, impls.adapter(definition.schema, definition.options)
  local is_override = chosen ~= nil and chosen ~= stack[1] and chosen.library ~= definition.library
  -- An override written with ops speaks for itself. Any other is taken to compute what the op's rules describe.
  local rules = is_override and composite and {} or options
  local primitive = chosen and chosen.primitive
  local is_host_kernel = primitive and chosen and not chosen.library.is_bundled
  return {
    primitive = primitive,
    traits = primitive and core.primitive_traits(primitive) or {},
    body = adapt(chosen and chosen.body, 0, true),
    composite = adapt(composite and composite.body or rules.composite, 0, true),
    role = primitive and not is_host_kernel and options.role or nil,
    has_dynamic_view = not is_override and options.dynamic_view ~= nil,
    stops_gradient = rules.stops_gradient,
    structural = options.structural,
    is_nondeterministic = options.nondeterministic,
    fuse = options.fuse and chosen ~= nil and chosen == composite,
    recomputes = options.recompute and chosen ~= nil and chosen.library.is_bundled,
    is_bundled = chosen ~= nil and chosen.library.is_bundled,
    is_override = is_override,
    rules = {
      meta = adapt(not is_host_kernel and (meta and meta.body or rules.meta) or nil, 0, true),
      lower = adapt(not (is_override or is_host_kernel) and rules.lower or nil, 0, true),
      vjp = adapt(rules.vjp, 2),
      jvp = adapt(rules.jvp, 2),
      batch = adapt(rules.batch, 1),
    },
    reads_elements = chosen == nil or chosen.key == "CPU",
  }
end

return impls
