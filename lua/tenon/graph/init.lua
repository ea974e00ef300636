-- A graph is a recorded computation: pure ops in an order in which they can run. This module builds, runs and prints
-- graphs. Control flow is a node whose arguments include further graphs. A graph never changes once it is made.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local metadata = require("tenon.dispatch.metadata")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")
local strided = require("tenon.tensor.strided")

---@class tenon.Value
---@field shape integer[]
---@field dtype string
---@field constant? tenon.Tensor
---@field number? any For a constant that is a Lua number.
---@field is_frozen? boolean For an input that was recorded on a tensor which can never change.
---@field node? tenon.Node
---@field meta tenon.Tensor
---@field id integer

---@class tenon.Node
---@field op string
---@field arguments any[] In schema order, with values for tensors.
---@field results any[]
---@field metadata tenon.Labels
---@field overload tenon.Overload
---@field has_effect? boolean It must run even if nothing uses its results.
---@field may_have_effect? boolean It runs a script's own code, so it is neither dropped nor merged with another.
---@field has_constants? boolean Some results are not tensors, and the graph has assumed their values.
---@field folded? string The ops that a backend has folded into it as its epilogue.
---@field keeps_layout? boolean Its result is to be laid out as its value says, and not as its primitive would choose.
local Node = { __name = "tenon.Node" }
Node.__index = Node

---@alias tenon.Update { input: tenon.Value, value: tenon.Value }

---@class tenon.Graph
---@field inputs tenon.Value[]
---@field nodes tenon.Node[]
---@field outputs tenon.Value[]
---@field updates tenon.Update[] What is written to inputs once the outputs are made.
---@field keeps_rules? boolean It was recorded to be differentiated or batched, so its ops with rules are whole.
---@field package dying? tenon.Value[][] For each node, the values that nothing needs after it.
local Graph = { __name = "tenon.Graph" }
Graph.__index = Graph

local Value = { __name = "tenon.Value" }

local graphs = {}

local counter = { values = 0 }

---@param meta tenon.Tensor
---@param node tenon.Node?
---@return tenon.Value
function graphs.value(meta, node)
  counter.values = counter.values + 1
  return setmetatable({ id = counter.values, meta = meta, shape = meta.shape, dtype = meta.dtype, node = node }, Value)
end

--- The options with which a factory makes a tensor of a value's dtype, on its device.
---@param value tenon.Value
---@return table
function graphs.options_like(value) return { dtype = value.dtype, device = core.device_of(value.meta) } end

--- Returns the constant for a Lua number or boolean.
---@param number number|boolean
---@return tenon.Value
function graphs.number(number)
  local constant = core.weak(number)
  local value = graphs.value(core.meta_like(constant))
  value.constant, value.number = constant, number
  return value
end

---@param overload tenon.Overload
---@param arguments any[]
---@param labels tenon.Labels
---@return tenon.Node
function graphs.node(overload, arguments, labels)
  return setmetatable({ op = overload.name, overload = overload, arguments = arguments, metadata = labels }, Node)
end

--- Gives `tensor` if it is what `value` declares, and else blames `giver`.
---@param tensor any
---@param value tenon.Value
---@param giver string
---@return tenon.Tensor
function graphs.check_result(tensor, value, giver)
  if core.is_tensor(tensor) and tensor.dtype == value.dtype and strided.same_shape(tensor.shape, value.shape) then
    return tensor
  end
  return errors.check(nil, "%s gave %s where the graph has %s", giver, core.describe(tensor), core.describe(value.meta))
end

---@param parameters tenon.Parameter[]
---@param items any[]
---@return tenon.Value[]
local function values_among(parameters, items)
  local values = {}
  tree.select_tensors(parameters, items, function(value) values[#values + 1] = value end)
  return values
end

--- The values among its arguments.
---@return tenon.Value[]
function Node:inputs() return values_among(self.overload.schema.arguments, self.arguments) end

--- The values among its results.
---@return tenon.Value[]
function Node:outputs() return values_among(self.overload.schema.results, self.results) end

--- The graphs among an op's arguments.
---@param op tenon.Overload
---@param arguments any[]
---@return tenon.Graph[]
function graphs.subgraphs(op, arguments)
  return tree.map(op.subgraph_positions or {}, function(position) return arguments[position] end)
end

--- Whether some node of the graphs among an op's arguments has a field, such as `has_effect`.
---@param op tenon.Overload
---@param arguments any[]
---@param field string
---@return boolean
function graphs.any_nested(op, arguments, field)
  if not op.subgraph_positions then return false end
  for _, graph in ipairs(graphs.subgraphs(op, arguments)) do
    if graph:any(field) then return true end
  end
  return false
end

---@param field string
---@return boolean
function Graph:any(field)
  for _, node in ipairs(self.nodes) do
    if node[field] then return true end
  end
  return false
end

---@return tenon.Graph[]
function Node:subgraphs() return graphs.subgraphs(self.overload, self.arguments) end

---@return boolean
function Graph:has_subgraphs()
  for _, node in ipairs(self.nodes) do
    if node.overload.subgraph_positions then return true end
  end
  return false
end

--- Returns a node with other arguments, and the same results.
---@param arguments any[]
---@return tenon.Node
function Node:with_arguments(arguments)
  local node = setmetatable({}, Node)
  for key, value in pairs(self) do
    node[key] = value
  end
  node.arguments = arguments
  return node
end

--- Returns a node with the same operands and results, and other graphs among its arguments.
---@param subgraphs tenon.Graph[]
---@return tenon.Node
function Node:with_subgraphs(subgraphs)
  if not subgraphs[1] then return self end
  local node = self:with_arguments(table.move(self.arguments, 1, #self.overload.schema.arguments, 1, {}))
  for i, position in ipairs(self.overload.subgraph_positions) do
    node.arguments[position] = subgraphs[i]
  end
  return node
end

---@param results any[]
function Node:check_constants(results)
  local function text(item) return type(item) == "table" and errors.list(item) or tostring(item) end
  for i, parameter in ipairs(self.overload.schema.results) do
    if parameter.kind ~= "tensor" and results[i] ~= self.results[i] and text(results[i]) ~= text(self.results[i]) then
      errors.raise(
        "%s gave %s, but the graph was recorded with the %s of its meta rule; only a tensor may depend on values",
        self.op,
        text(results[i]),
        text(self.results[i])
      )
    end
  end
end

--- Runs the node on the tensors in `tensors`, and adds its results there.
---@param tensors table<tenon.Value, tenon.Tensor>
---@param observer tenon.Observer?
function Node:run(tensors, observer)
  local op, schema = self.overload, self.overload.schema
  local _ <close> = next(self.metadata) and metadata.use(metadata.merge(metadata.current(), self.metadata))
  local arguments = tree.map_tensors(
    schema.arguments,
    self.arguments,
    function(value) return tensors[value] or value.constant end
  )
  local results
  if observer and (op.subgraph_positions or op.is_partition) then
    -- The ops inside it are the ones to time, so its body hands the observer on.
    arguments[arguments.n + 1] = observer
    results = { op.body(table.unpack(arguments, 1, arguments.n + 1)) }
  else
    results = { (observer or stack.call)(op, arguments) }
  end
  if self.has_constants then self:check_constants(results) end
  local giver = op.is_partition and "the backend" or self.op
  tree.select_tensors(
    schema.results,
    self.results,
    function(value, result) tensors[value] = graphs.check_result(result, value, giver) end,
    results
  )
end

--- Makes a graph of the nodes that its outputs and updates need.
---@param inputs tenon.Value[]
---@param nodes tenon.Node[]
---@param outputs tenon.Value[]
---@param updates table[]?
---@return tenon.Graph
function graphs.new(inputs, nodes, outputs, updates)
  local is_needed, is_kept, kept = {}, {}, {}
  for _, value in ipairs(outputs) do
    is_needed[value] = true
  end
  for _, update in ipairs(updates or {}) do
    is_needed[update.value] = true
  end
  for i = #nodes, 1, -1 do
    local node = nodes[i]
    is_kept[i] = node.has_effect or node.may_have_effect or node.has_constants or is_needed[node.results[1]]
    for _, value in ipairs(not is_kept[i] and node:outputs() or {}) do
      is_kept[i] = is_kept[i] or is_needed[value]
    end
    for _, value in ipairs(is_kept[i] and node:inputs() or {}) do
      is_needed[value] = true
    end
  end
  for i, node in ipairs(nodes) do
    if is_kept[i] then kept[#kept + 1] = node end
  end
  return setmetatable({ inputs = inputs, nodes = kept, outputs = outputs, updates = updates or {} }, Graph)
end

--- The same graph with the values of its updates as its last outputs instead.
---@return tenon.Graph
function Graph:without_updates()
  local outputs = table.move(self.outputs, 1, #self.outputs, 1, {})
  for _, update in ipairs(self.updates) do
    outputs[#outputs + 1] = update.value
  end
  return setmetatable({ inputs = self.inputs, nodes = self.nodes, outputs = outputs, updates = {} }, Graph)
end

--- The tensors that it and its subgraphs hold.
---@param found tenon.Tensor[]?
---@return tenon.Tensor[]
function Graph:constants(found)
  found = found or {}
  for value in pairs(self:last_uses()) do
    found[#found + 1] = value.constant
  end
  for _, node in ipairs(self.nodes) do
    for _, subgraph in ipairs(node:subgraphs()) do
      subgraph:constants(found)
    end
  end
  return found
end

--- For each value, the position of the last node that reads it. Those that outlast the nodes have infinity.
---@return table<tenon.Value, number>
function Graph:last_uses()
  local last = {}
  for position, node in ipairs(self.nodes) do
    for _, value in ipairs(node:inputs()) do
      last[value] = position
    end
  end
  for _, value in ipairs(self:without_updates().outputs) do
    last[value] = math.huge
  end
  return last
end

---@param graph tenon.Graph
---@return tenon.Value[][]
local function dying_values(graph)
  local dying = tree.map(graph.nodes, function() return {} end)
  for value, position in pairs(graph:last_uses()) do
    if dying[position] then table.insert(dying[position], value) end
  end
  return dying
end

--- The one interpreter of graphs. It runs the nodes one by one, under the current transform if there is one, and
--- returns the outputs. It does not carry out the updates.
---@param inputs tenon.Tensor[]
---@param observer tenon.Observer?
---@return tenon.Tensor[]
function Graph:run(inputs, observer)
  local tensors, dying = {}, self.dying or dying_values(self)
  self.dying = dying
  for i, input in ipairs(self.inputs) do
    tensors[input] = inputs[i]
  end
  for position, node in ipairs(self.nodes) do
    node:run(tensors, observer)
    for _, value in ipairs(dying[position]) do
      tensors[value] = nil
    end
  end
  return tree.map(self.outputs, function(value) return tensors[value] or value.constant end)
end

--- `run`, with the tensors as separate arguments and results.
---@param ... tenon.Tensor
---@return tenon.Tensor ...
function Graph:replay(...) return table.unpack(self:run({ ... }, stack.observer())) end

---@param item any
---@param names table<tenon.Value, string>
---@return string
local function item_text(item, names)
  if getmetatable(item) == Value then
    if names[item] then return names[item] end
    return item.number ~= nil and tostring(item.number) or ("constant %s%s"):format(item.dtype, errors.list(item.shape))
  end
  if type(item) == "table" then
    return errors.list(tree.map(item, function(part) return item_text(part, names) end))
  end
  return item == nil and "None" or tostring(item)
end

---@param lines string[]
---@param indent string
---@param names table
function Graph:write_lines(lines, indent, names)
  local function declared(value)
    names.count = names.count + 1
    names[value] = "%" .. names.count - 1
    return ("%s: %s%s"):format(names[value], value.dtype, errors.list(value.shape))
  end
  local function used(value) return item_text(value, names) end
  lines[#lines + 1] = ("%sgraph(%s)"):format(indent, table.concat(tree.map(self.inputs, declared), ", "))
  for _, node in ipairs(self.nodes) do
    local arguments = {}
    for i, parameter in ipairs(node.overload.schema.arguments) do
      local name = node.overload.subgraph_positions and parameter.kind ~= "tensor" and parameter.name .. "=" or ""
      local is_shown = parameter.kind ~= "graph" and parameter.kind ~= "object"
      arguments[#arguments + 1] = is_shown and name .. used(node.arguments[i]) or nil
    end
    local results = table.concat(tree.map(node:outputs(), declared), ", ")
    local labels = next(node.metadata) and "  -- " .. metadata.text(node.metadata) or ""
    lines[#lines + 1] = ("%s  %s = %s(%s)%s"):format(indent, results, node.op, table.concat(arguments, ", "), labels)
    for _, subgraph in ipairs(node:subgraphs()) do
      subgraph:write_lines(lines, indent .. "    ", names)
    end
  end
  for _, update in ipairs(self.updates) do
    lines[#lines + 1] = ("%s  %s <- %s"):format(indent, used(update.input), used(update.value))
  end
  lines[#lines + 1] = ("%s  return %s"):format(indent, table.concat(tree.map(self.outputs, used), ", "))
end

function Graph:__tostring()
  local lines = {}
  self:write_lines(lines, "", { count = 0 })
  return table.concat(lines, "\n")
end

---@param value any
---@return boolean
function graphs.is_graph(value) return getmetatable(value) == Graph end

return graphs
