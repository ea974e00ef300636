-- Backends, and what they share: a graph is split at control flow and at ops whose body is Lua, and a backend compiles
-- the straight runs between.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local graphs = require("tenon.graph")
local journal = require("tenon.util.journal")
local tree = require("tenon.util.tree")

---@class tenon.Backend
---@field compile fun(self, graph: tenon.Graph): function From the graph's inputs to its outputs.
---@field to_value fun(self, value: any, type: table): any
---@field from_value fun(self, value: any, type: table): any
---@field name? string
---@field device? string

local backends = {}

--- The bundled backends compile a run with `plan(graph)`. What that gives takes inputs laid out exactly as the graph
--- declares, gives fresh outputs, and carries out the graph's updates itself.
local BUNDLED = {
  reference = false,
  cpu = function(graph) return require("tenon.backends.planner")(graph) end,
  native = function(graph) return require("tenon.backends.native")(graph) end,
}

---@type table<string, tenon.Backend>
local registered = {}
local planners = {}
local settings = { default = "cpu" }

---@param name string
---@return tenon.Backend
local function new_bundled(name)
  ---@type table<string, any>
  local backend = { name = name, device = "cpu" }
  planners[backend] = BUNDLED[name] or nil
  function backend.compile(_, graph) return backends.compile_checked(backend, graph) end
  for _, method in ipairs({ "to_value", "from_value" }) do
    backend[method] = function(first, ...)
      local convert = require("tenon.backends.types")[method]
      if first == backend then return convert(...) end
      return convert(first, ...)
    end
  end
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
  if device and device ~= (backend.device or "cpu") then
    errors.raise("the backend '%s' runs on the device '%s', not '%s'", name, backend.device or "cpu", device)
  end
  return backend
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

---@param node tenon.Node
---@return boolean
local function is_straight(node) return node.overload.primitive ~= nil or node.overload.structural ~= nil end

--- Lets a plan take inputs of any strides.
---@param plan function
---@param inputs tenon.Value[]
---@return function
local function with_any_strides(plan, inputs)
  local strided = require("tenon.tensor.strided")
  local declared = tree.map(inputs, function(input) return input.meta:stride() end)
  return function(...)
    local tensors = { ... }
    for i, input in ipairs(inputs) do
      if not strided.same_strides(input.shape, tensors[i]:stride(), declared[i]) then
        tensors[i] = require("tenon").empty_strided(input.shape, declared[i], { dtype = input.dtype }):copy_(tensors[i])
      end
    end
    return plan(table.unpack(tensors))
  end
end

---@param backend tenon.Backend
---@param graph tenon.Graph A straight run, with no updates.
---@return function
local function compile_run(backend, graph)
  if planners[backend] then return with_any_strides(planners[backend](graph), graph.inputs) end
  if backend == registered.reference then
    return function(...) return graph:replay(...) end
  end
  local run = backend:compile(graph)
  if not errors.is_callable(run) then
    errors.raise("a backend's compile gave %s, not a function", core.describe(run))
  end
  return run
end

--- Gives a step for the nodes from `first` to `last`: a function that adds their results to the tensors by value.
---@param backend tenon.Backend
---@param graph tenon.Graph
---@param first integer
---@param last integer
---@param last_uses table<tenon.Value, number>
---@return fun(tensors: table)
local function straight_step(backend, graph, first, last, last_uses)
  local nodes, inputs, outputs, is_known = table.move(graph.nodes, first, last, 1, {}), {}, {}, {}
  for _, node in ipairs(nodes) do
    for _, value in ipairs(node:inputs()) do
      if not is_known[value] and not value.constant then inputs[#inputs + 1] = value end
      is_known[value] = true
    end
    for _, value in ipairs(node:outputs()) do
      if (last_uses[value] or 0) > last then outputs[#outputs + 1] = value end
      is_known[value] = true
    end
  end
  local run = compile_run(backend, graphs.new(inputs, nodes, outputs))
  return function(tensors)
    local results = { run(table.unpack(tree.map(inputs, function(value) return tensors[value] end))) }
    for i, value in ipairs(outputs) do
      tensors[value] = graphs.check_result(results[i], value, "the backend")
    end
    for _, value in ipairs(inputs) do
      if last_uses[value] <= last then tensors[value] = nil end
    end
  end
end

--- Its outputs may be its inputs, or share memory with them.
---@param backend tenon.Backend
---@param graph tenon.Graph With no updates.
---@return function
local function compile_in_steps(backend, graph)
  local steps, last_uses, first = {}, graph:last_uses(), 1
  for position = 1, #graph.nodes + 1 do
    local node = graph.nodes[position]
    if not (node and is_straight(node)) then
      if position > first then steps[#steps + 1] = straight_step(backend, graph, first, position - 1, last_uses) end
      first = position + 1
      local op, compiled = node and node.overload, nil
      if op and op.subgraphs then
        local bodies = tree.map(op.subgraphs, function(subgraph) return compile_in_steps(backend, subgraph) end)
        compiled = { schema = op.schema, run = op.runner(table.unpack(bodies)) }
      end
      steps[#steps + 1] = node and function(tensors) node:run(tensors, compiled) end
    end
  end
  return function(...)
    local tensors = {}
    for i, tensor in ipairs({ ... }) do
      tensors[graph.inputs[i]] = tensor
    end
    for _, step in ipairs(steps) do
      step(tensors)
    end
    return table.unpack(tree.map(graph.outputs, function(value) return tensors[value] or value.constant end))
  end
end

--- Gives a function from the graph's inputs to fresh outputs, which also carries out the graph's updates.
---@param backend tenon.Backend? The default for nil.
---@param graph tenon.Graph
---@param is_exact boolean The inputs will be laid out as declared, and those that are updated overlap no other.
---@return function
function backends.compile(backend, graph, is_exact)
  backend = backend or backends.find(settings.default)
  local is_one_run = is_exact and planners[backend] ~= nil
  for _, node in ipairs(graph.nodes) do
    is_one_run = is_one_run and is_straight(node)
  end
  if is_one_run then return planners[backend](graph) end

  local pure, position_of = graph:without_updates(), {}
  local run, constants = compile_in_steps(backend, pure), graph:constants()
  for i, input in ipairs(graph.inputs) do
    position_of[input] = i
  end
  return function(...)
    local tensors, results = { ... }, { run(...) }
    require("tenon.transforms.autodiff.reverse").separate(
      results,
      table.move(constants, 1, #constants, #tensors + 1, { ... })
    )
    for k, update in ipairs(graph.updates) do
      core.assign(tensors[position_of[update.input]], results[#graph.outputs + k])
    end
    return table.unpack(results, 1, #graph.outputs)
  end
end

--- Gives one plan for an exact graph, or else nil and the node that would need Lua in order to run.
---@param graph tenon.Graph
---@return userdata?
---@return tenon.Node?
function backends.whole_plan(graph)
  for _, node in ipairs(graph.nodes) do
    if not is_straight(node) then return nil, node end
  end
  return (planners[backends.find(settings.default)] or BUNDLED.cpu)(graph)
end

--- `compile` as users call it on a bundled backend.
---@param backend tenon.Backend
---@param graph any
---@return function
function backends.compile_checked(backend, graph)
  if not graphs.is_graph(graph) then
    errors.raise("compile needs a graph from tn.graph, not %s", core.describe(graph))
  end
  local stack = require("tenon.dispatch.stack")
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
