-- Computes the constant part of a graph for a plan. The binding asks for that again whenever the plan is given other
-- tensors than those that it was last computed from.
local core = require("tenon.core")
local graphs = require("tenon.graph")
local namespaces = require("tenon.registry.namespaces")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

local aten, prims = namespaces.table("aten"), namespaces.table(namespaces.INTERNAL)

---@class tenon.Folding
---@field part tenon.Graph
---@field positions integer[] Of the part's inputs among the plan's.
---@field compile fun(graph: tenon.Graph): function
---@field runs integer
---@field plan? function The part, compiled.
local Folding = {}
Folding.__index = Folding

-- The part is interpreted at first, since most run once. It is compiled if its inputs keep changing.
local INTERPRETED_RUNS = 2

-- A result of this size may be a rearranged weight, which the plans for all shapes of a function should share.
local SHARED_ELEMENTS = 1 << 12

---@type table<string, tenon.Tensor> By how they were computed.
local shared = setmetatable({}, { __mode = "v" })

---@param part tenon.Graph
---@param inputs tenon.Value[] The plan's.
---@param compile fun(graph: tenon.Graph): function
---@return tenon.Folding
function Folding.new(part, inputs, compile)
  local position_of = {}
  for position, input in ipairs(inputs) do
    position_of[input] = position
  end
  local positions = tree.map(part.inputs, function(input) return position_of[input] end)
  return setmetatable({ part = part, positions = positions, compile = compile, runs = 0 }, Folding)
end

--- Returns a text that says how a value is computed from which tensors, or nil if one of those may change.
---@param part tenon.Graph
---@param value tenon.Value
---@param sources tenon.Tensor[]
---@return string?
local function recipe_of(part, value, sources)
  local names, lines = {}, {}
  for i, input in ipairs(part.inputs) do
    if not core.is_frozen(sources[i]) then return nil end
    names[input] = "#" .. core.identity(sources[i])
  end
  local function text(item)
    if names[item] then return names[item] end
    if type(item) == "table" and item.constant then
      return item.number ~= nil and text(item.number) or "#" .. core.identity(item.constant)
    end
    if type(item) == "table" then return "[" .. table.concat(tree.map(item, text), ",") .. "]" end
    if core.is_cnumber(item) then return ("%q+%qi"):format(item.re, item.im) end
    return type(item) == "number" and ("%q"):format(item) or tostring(item)
  end
  for position, node in ipairs(graphs.new(part.inputs, part.nodes, { value }).nodes) do
    lines[#lines + 1] = ("%p"):format(node.overload)
    for i = 1, #node.overload.schema.arguments do
      lines[#lines + 1] = text(node.arguments[i])
    end
    for i, result in ipairs(node:outputs()) do
      names[result] = ("%%%d.%d"):format(position, i)
    end
  end
  return ("%s %s %s %s"):format(table.concat(lines, " "), names[value], value.dtype, text(value.meta:stride()))
end

---@param tensor tenon.Tensor
---@param value tenon.Value
---@return tenon.Tensor
local function frozen_like(tensor, value)
  local strides = value.meta:stride()
  if not strided.same_strides(value.shape, tensor:stride(), strides) then
    tensor = core.assign(aten.empty_strided(value.shape, strides, { dtype = value.dtype }), tensor)
  end
  return prims.freeze(tensor)
end

---@param sources tenon.Tensor[]
---@return tenon.Tensor[]
function Folding:interpret(sources)
  local part, results, recipes, missing, places = self.part, {}, {}, {}, {}
  for i, value in ipairs(part.outputs) do
    recipes[i] = value.meta:numel() >= SHARED_ELEMENTS and recipe_of(part, value, sources)
    results[i] = shared[recipes[i]] or false
    if not results[i] then
      missing[#missing + 1], places[#missing + 1] = value, i
    end
  end
  for k, tensor in ipairs(graphs.new(part.inputs, part.nodes, missing):run(sources)) do
    local i = places[k]
    results[i] = frozen_like(tensor, missing[k])
    if recipes[i] then shared[recipes[i]] = results[i] end
  end
  return results
end

--- Returns the part's results, frozen, for the plan's inputs.
---@param inputs tenon.Tensor[]
---@return tenon.Tensor[]
function Folding:compute(inputs)
  local sources = tree.map(self.positions, function(position) return inputs[position] end)
  self.runs = self.runs + 1
  if self.runs <= INTERPRETED_RUNS then return self:interpret(sources) end
  self.plan = self.plan or self.compile(self.part)
  local results = { self.plan(table.unpack(sources)) }
  return tree.map(results, function(tensor, i) return frozen_like(tensor, self.part.outputs[i]) end)
end

function core.hooks.fold(folding, ...) return table.unpack(folding:compute({ ... })) end

return Folding
