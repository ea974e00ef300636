-- Folds what follows a matrix product or a convolution into it. Such an op's `epilogue` option names its arguments for
-- a tensor to add, for bounds to clamp to, and for any step that comes `last`. An op that clamps has the option
-- `bounds`, which gives its own.
local core = require("tenon.core")
local schemas = require("tenon.registry.schema")
local strided = require("tenon.tensor.strided")

---@param node tenon.Node
---@return table
local function options_of(node) return node.overload.definition and node.overload.definition.options or {} end

--- The arguments that `user` would add to those of the op that made `operand`, by their part in the epilogue.
---@param user tenon.Node
---@param operand tenon.Value
---@return table<string, any>?
local function contribution(user, operand)
  local arguments = user.arguments
  if user.overload.role == "addition" then
    local other = arguments[1] == operand and arguments[2] or arguments[1]
    return arguments[3] == 1 and not core.is_weak(other.meta) and other.dtype == operand.dtype and { addend = other }
      or nil
  end
  local bounds = options_of(user).bounds
  if not bounds or arguments[1] ~= operand then return nil end
  local given, parts = { bounds(table.unpack(arguments, 1, #user.overload.schema.arguments)) }, {}
  for i, part in ipairs({ "low", "high" }) do
    parts[part] = type(given[i]) == "table" and given[i].number or given[i]
    if given[i] ~= nil and type(parts[part]) ~= "number" then return nil end
  end
  return parts
end

--- Gives a node that does the work of both, or nil.
---@param producer tenon.Node
---@param user tenon.Node
---@param operand tenon.Value
---@return tenon.Node?
local function fold(producer, user, operand)
  local names, result = options_of(producer).epilogue, user.results[1]
  -- A narrower float would be rounded between the two.
  if not names or (operand.dtype ~= "float32" and operand.dtype ~= "float64") then return nil end
  local parts = contribution(user, operand)
  if not parts or result.dtype ~= operand.dtype or not strided.same_shape(result.shape, operand.shape) then
    return nil
  end
  local schema = producer.overload.schema
  local arguments = table.move(producer.arguments, 1, #schema.arguments, 1, {})
  local function place(part) return schemas.position(schema, names[part]) end
  if names.last and arguments[place("last")] then return nil end
  if arguments[place("low")] or arguments[place("high")] or (parts.addend and arguments[place("addend")]) then
    return nil
  end
  for part, value in pairs(parts) do
    arguments[place(part)] = value
  end
  local node = producer:with_arguments(arguments)
  node.results = user.results
  node.folded = (producer.folded and producer.folded .. ", " or "") .. user.op:match("[^:]*$")
  return node
end

--- Gives the graph's nodes with the foldings made. The graph is not changed, so a value's `node` may be out of date.
---@param graph tenon.Graph
---@return tenon.Node[]
return function(graph)
  local readers, nodes, position_of = {}, {}, {}
  for _, value in ipairs(graph:without_updates().outputs) do
    readers[value] = math.huge
  end
  for _, node in ipairs(graph.nodes) do
    for _, value in ipairs(node:inputs()) do
      readers[value] = (readers[value] or 0) + 1
    end
  end
  for position, node in ipairs(graph.nodes) do
    nodes[position] = node
    for _, operand in ipairs(node.overload.traits.elementwise and node:inputs() or {}) do
      local folded = readers[operand] == 1 and position_of[operand] and fold(nodes[position_of[operand]], node, operand)
      if folded then
        nodes[position], nodes[position_of[operand]] = folded, false
        break
      end
    end
    if options_of(nodes[position]).epilogue then position_of[node.results[1]] = position end
  end
  local kept = {}
  for position = 1, #graph.nodes do
    kept[#kept + 1] = nodes[position] or nil
  end
  return kept
end
