-- The registry of backends, and what they share. A bundled backend compiles a whole graph to one plan, control flow
-- included, unless an op needs Lua in order to run. The graph is then partitioned, and the interpreter runs the rest. A
-- script's backend is only given the runs of nodes between control flow and such ops.
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local graphs = require("tenon.graph")
local journal = require("tenon.util.journal")
local namespaces = require("tenon.registry.namespaces")
local placing = require("tenon.backends.device.placing")
local stack = require("tenon.dispatch.stack")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

---@class tenon.Backend
---@field compile fun(self, graph: tenon.Graph): function From the graph's inputs to its outputs.
---@field to_value fun(self, value: any, type: table): any
---@field from_value fun(self, value: any, type: table): any
---@field name? string
---@field device? string

local backends = {}

local aten = namespaces.table("aten")

---@param graph tenon.Graph
---@return tenon.Schedule
local function schedule_of(graph) return require("tenon.backends.planner")(graph) end

--- Returns a graph's schedule for the CPU, after the passes that optimise it.
---@param graph tenon.Graph
---@param inputs (tenon.Tensor[]|false)? The only inputs that its plan will get, if those are known. False folds nothing.
---@return tenon.Schedule
local function optimised_schedule(graph, inputs)
  local optimised, constant_part = require("tenon.graph.passes")(graph, inputs ~= false)
  local schedule = schedule_of(optimised)
  if not constant_part then return schedule end
  local function compile(part) return require("tenon.backends.assembly")(optimised_schedule(part, false)) end
  schedule.folding = require("tenon.backends.folding").new(constant_part, graph.inputs, compile)
  if inputs or not constant_part.inputs[1] then schedule.folded = schedule.folding:compute(inputs or {}) end
  return schedule
end

--- Each makes a plan for the CPU from a graph. A plan takes inputs that are laid out exactly as the graph declares,
--- returns fresh outputs, and carries out the graph's updates itself.
local BUNDLED = {
  reference = false,
  cpu = function(graph, inputs) return require("tenon.backends.assembly")(optimised_schedule(graph, inputs)) end,
  native = function(graph, inputs)
    require("tenon.compiler.targets.toolchain").cache_folder() -- so that it is refused whatever the graph holds
    return require("tenon.backends.assembly")(optimised_schedule(graph, inputs), "native")
  end,
}

---@type table<string, tenon.Backend>
local registered = {}
local planners, on_devices = {}, {}
local settings = { default = "cpu" }

---@param value any
---@param device string?
---@return any
local function on_device(value, device)
  if not device then return value end
  local leaves, structure = tree.flatten({ value })
  return tree.unflatten(structure, tree.map(leaves, function(leaf) return aten.to.device(leaf, device) end))[1]
end

--- The device that a backend was asked for. Any other bundled one runs a graph wherever its tensors are.
---@type table<tenon.Backend, string>
local required_devices = {}

---@param name string
---@param device string?
---@return tenon.Backend
local function new_bundled(name, device)
  ---@type table<string, any>
  local backend = { name = name, device = device or "cpu" }
  required_devices[backend] = device
  planners[backend] = BUNDLED[name] or nil
  function backend.compile(_, graph) return backends.compile_checked(backend, graph) end
  for _, method in ipairs({ "to_value", "from_value" }) do
    backend[method] = function(first, ...)
      local convert = require("tenon.backends.types")[method]
      if first == backend then return convert(...) end
      return convert(first, ...)
    end
  end
  local to_value = backend.to_value
  function backend.to_value(...) return on_device(to_value(...), device) end
  return backend
end

for name in pairs(BUNDLED) do
  registered[name] = new_bundled(name)
end

---@param backend string|tenon.Backend
---@return tenon.Backend
function backends.find(backend)
  if type(backend) == "table" and errors.is_callable(backend.compile) then return backend end
  return registered[backend]
    or errors.check(nil, "there is no backend '%s'%s", tostring(backend), errors.suggestion(backend, registered))
end

--- A backend by name; with none, the default.
---@param name string?
---@param options { device: string }?
---@return tenon.Backend
function backends.backend(name, options)
  local backend = backends.find(name or settings.default)
  local device = errors.options(options, { device = "string" }, "tn.backend").device
  if not device or device == (backend.device or "cpu") then return backend end
  if backend ~= registered[backend.name] or BUNDLED[backend.name] == nil then
    errors.raise("the backend '%s' runs on the device '%s', not '%s'", name, backend.device or "cpu", device)
  end
  device = core.open_device(device)
  local key = backend.name .. " " .. device
  on_devices[key] = on_devices[key] or new_bundled(backend.name, device)
  return on_devices[key]
end

--- Gives the name of the one that was the default.
---@param name string
---@return string
function backends.set_default_backend(name)
  backends.find(name)
  local previous = settings.default
  journal.set(settings, "default", name)
  core.invalidate_compiled()
  return previous
end

---@param name string
---@param backend tenon.Backend
function backends.register_backend(name, backend)
  if type(name) ~= "string" or type(backend) ~= "table" or not errors.is_callable(backend.compile) then
    errors.raise("register_backend needs a name, and a table with a `compile` method")
  end
  if BUNDLED[name] ~= nil then errors.raise("the backend '%s' is bundled, and cannot be replaced", name) end
  journal.set(registered, name, backend)
  core.invalidate_compiled()
end

local is_straight = placing.is_straight

--- Returns the first node that would need Lua in order to run, looking into subgraphs, or nil if a plan can run all.
---@param nodes tenon.Node[]
---@return tenon.Node?
local function first_needing_lua(nodes)
  for _, node in ipairs(nodes) do
    if not (is_straight(node) or node.overload.step) then return node end
    for _, subgraph in ipairs(node.overload.subgraph_positions and node:subgraphs() or {}) do
      local found = first_needing_lua(subgraph.nodes)
      if found then return found end
    end
  end
end

---@param node tenon.Node
---@return boolean
local function can_plan(node) return not first_needing_lua({ node }) end

--- Returns one plan for a whole graph, or nil if some of it needs Lua or another device.
---@param backend tenon.Backend
---@param graph tenon.Graph
---@return function|userdata|nil
local function plan_for(backend, graph)
  if not planners[backend] then return nil end
  if not placing.uses_device(graph) then
    return not first_needing_lua(graph.nodes) and planners[backend](graph) or nil
  end
  local device = placing.sole_device(graph)
  return device and require("tenon.backends.assembly")(schedule_of(graph), nil, device)
end

---@param backend tenon.Backend
---@param graph tenon.Graph
local function check_device(backend, graph)
  local required = required_devices[backend]
  for _, input in ipairs(required and graph.inputs or {}) do
    local device = core.device_of(input.meta)
    if device ~= required and (device ~= "cpu" or #input.shape > 0) then
      errors.raise("the backend runs on %s, but an input is on %s; move it with :to(device)", required, device)
    end
  end
end

--- Lets a plan take inputs of any strides.
---@param plan function
---@param inputs tenon.Value[]
---@return function
local function with_any_strides(plan, inputs)
  local declared = tree.map(inputs, function(input) return input.meta:stride() end)
  return function(...)
    local tensors = { ... }
    for i, input in ipairs(inputs) do
      if not strided.same_strides(input.shape, tensors[i]:stride(), declared[i]) then
        tensors[i] = aten
          .empty_strided(input.shape, declared[i], { dtype = input.dtype, device = tensors[i].device })
          :copy_(tensors[i])
      end
    end
    return plan(table.unpack(tensors))
  end
end

---@param backend tenon.Backend
---@param graph tenon.Graph With no updates.
---@return function
local function compile_run(backend, graph)
  if planners[backend] then
    return with_any_strides(plan_for(backend, graph) --[[@as function]], graph.inputs)
  end
  local run = backend:compile(graph)
  if not errors.is_callable(run) then
    errors.raise("a backend's compile gave %s, not a function", core.describe(run))
  end
  return run
end

--- Gives a function from the graph's inputs to fresh outputs, which also carries out the graph's updates.
---@param backend tenon.Backend? The default for nil.
---@param graph tenon.Graph
---@param is_exact boolean The inputs will be laid out as declared, and those that are updated overlap no other.
---@return function|userdata
function backends.compile(backend, graph, is_exact)
  backend = backend or backends.find(settings.default)
  check_device(backend, graph)
  local plan = is_exact and plan_for(backend, graph)
  if plan then return plan end

  local pure, constants, position_of = graph:without_updates(), graph:constants(), {}
  if planners[backend] or backend ~= registered.reference and not required_devices[backend] then
    local function compile(run) return compile_run(backend, run) end
    local can_compile = placing.uses_device(graph) and placing.device_of_straight
      or planners[backend] and can_plan
      or is_straight
    pure = require("tenon.graph.passes.partition")(pure, can_compile, compile)
  end
  for i, input in ipairs(graph.inputs) do
    position_of[input] = i
  end
  return function(...)
    local tensors = { ... }
    local results = pure:run(tensors, stack.observer())
    constructors.separate(results, tree.join(tensors, constants))
    for k, update in ipairs(graph.updates) do
      core.assign(tensors[position_of[update.input]], results[#graph.outputs + k])
    end
    return table.unpack(results, 1, #graph.outputs)
  end
end

--- Returns one plan for a graph whose inputs are exact, or else nil and a node that would need Lua in order to run.
---@param graph tenon.Graph
---@param inputs tenon.Tensor[]|false Those that constants are to be folded from, once and for all.
---@return userdata?
---@return tenon.Node?
function backends.whole_plan(graph, inputs)
  if placing.uses_device(graph) then errors.raise("a prepared call runs on the CPU, but this one uses a device") end
  local node = first_needing_lua(graph.nodes)
  if node then return nil, node end
  return (planners[backends.find(settings.default)] or BUNDLED.cpu)(graph, inputs)
end

--- Returns the schedules that the `cpu` backend would run a graph with: one, unless an op needs Lua.
---@param graph tenon.Graph
---@return tenon.Schedule[]
function backends.schedules(graph)
  if not first_needing_lua(graph.nodes) then return { optimised_schedule(graph) } end
  local schedules = {}
  require("tenon.graph.passes.partition")(graph:without_updates(), can_plan, function(run)
    schedules[#schedules + 1] = optimised_schedule(run)
    return error
  end)
  return schedules
end

--- `compile` as users call it on a bundled backend.
---@param backend tenon.Backend
---@param graph any
---@return function
function backends.compile_checked(backend, graph)
  if not graphs.is_graph(graph) then
    errors.raise("compile needs a graph from tn.graph, not %s", core.describe(graph))
  end
  local run = stack.run(nil, backends.compile, backend, graph, false)
  return function(...)
    if select("#", ...) ~= #graph.inputs then
      errors.raise("the graph takes %d inputs, not %d", #graph.inputs, select("#", ...))
    end
    for i, input in ipairs(graph.inputs) do
      graphs.check_result((select(i, ...)), input, "the caller")
    end
    return stack.run(nil, run, ...)
  end
end

return backends
