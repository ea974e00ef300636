-- A recorded computation: pure ops in an order in which they can run.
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
---@field has_constants? boolean Some results are not tensors, and the graph has assumed their values.
---@field folded? string The ops that a backend has folded into it as its epilogue.
local Node = { __name = "tenon.Node" }
Node.__index = Node

---@class tenon.Graph
---@field inputs tenon.Value[]
---@field nodes tenon.Node[]
---@field outputs tenon.Value[]
---@field updates { input: tenon.Value, value: tenon.Value }[] What is written to inputs once the outputs are made.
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

--- While a compiled function is profiled, `call` runs the nodes that no plan has.
---@type { call?: fun(op: tenon.Overload, arguments: any[]): ... }
graphs.observer = {}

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

--- Runs the node on the tensors in `tensors`, by value, and adds its results there.
---@param tensors table<tenon.Value, tenon.Tensor>
---@param overload tenon.Overload? To run in place of its own.
function Node:run(tensors, overload)
  local schema = self.overload.schema
  local _ <close> = next(self.metadata) and metadata.use(metadata.merge(metadata.current(), self.metadata))
  local arguments = tree.map_tensors(
    schema.arguments,
    self.arguments,
    function(value) return tensors[value] or value.constant end
  )
  local call = not (self.overload.subgraphs or core.is_traced()) and graphs.observer.call or stack.call
  local results = { call(overload or self.overload, arguments) }
  if self.has_constants then self:check_constants(results) end
  tree.select_tensors(
    schema.results,
    self.results,
    function(value, result) tensors[value] = graphs.check_result(result, value, self.op) end,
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
  local is_needed, kept = {}, {}
  for _, value in ipairs(outputs) do
    is_needed[value.node or value] = true
  end
  for _, update in ipairs(updates or {}) do
    is_needed[update.value.node or update.value] = true
  end
  for i = #nodes, 1, -1 do
    local node = nodes[i]
    is_needed[node] = is_needed[node] or node.has_effect or node.has_constants
    for _, value in ipairs(is_needed[node] and node:inputs() or {}) do
      is_needed[value.node or value] = true
    end
  end
  for _, node in ipairs(nodes) do
    if is_needed[node] then kept[#kept + 1] = node end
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
    for _, subgraph in ipairs(node.overload.subgraphs or {}) do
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

--- Runs the nodes one by one, under the current interpreter if there is one, and gives the outputs.
---@param ... tenon.Tensor
---@return tenon.Tensor ...
function Graph:replay(...)
  local tensors, last = {}, self:last_uses()
  for i, tensor in ipairs({ ... }) do
    tensors[self.inputs[i]] = tensor
  end
  for position, node in ipairs(self.nodes) do
    node:run(tensors)
    for _, value in ipairs(node:inputs()) do
      if last[value] == position then tensors[value] = nil end
    end
  end
  return table.unpack(tree.map(self.outputs, function(value) return tensors[value] or value.constant end))
end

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
    for i = 1, #node.overload.schema.arguments do
      arguments[i] = used(node.arguments[i])
    end
    local results = table.concat(tree.map(node:outputs(), declared), ", ")
    local labels = next(node.metadata) and "  -- " .. metadata.text(node.metadata) or ""
    lines[#lines + 1] = ("%s  %s = %s(%s)%s"):format(indent, results, node.op, table.concat(arguments, ", "), labels)
    for _, subgraph in ipairs(node.overload.subgraphs or {}) do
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
