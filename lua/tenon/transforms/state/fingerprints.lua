-- Tells whether two recordings of one function compute the same, where the first has filled a cache that the second
-- reads. Each value gets a number for how it is computed, so values that are computed alike get the same.
local graphs = require("tenon.graph")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local fingerprints = {}

---@class tenon.Numbering
---@field count integer
---@field by_meaning table<any, integer> By a text, or by the tensor that is an input.
---@field by_value table<tenon.Value, integer>
---@field is_cached table<integer, boolean>
local Numbering = {}
Numbering.__index = Numbering

---@param meaning any
---@return integer
function Numbering:number(meaning)
  if not self.by_meaning[meaning] then
    self.count = self.count + 1
    self.by_meaning[meaning] = self.count
  end
  return self.by_meaning[meaning]
end

---@param value tenon.Value
---@return string
function Numbering:value_text(value)
  if not self.by_value[value] then
    local constant = assert(value.constant)
    self.by_value[value] = self:number("constant " .. stack.run(nil, constant.tobytes, constant))
  end
  return ("%d:%s[%s]"):format(self.by_value[value], value.dtype, table.concat(value.shape, ","))
end

---@param item any
---@return string
function Numbering:text(item)
  if graphs.is_graph(item) then
    for i, input in ipairs(item.inputs) do
      self.by_value[input] = self:number("parameter " .. i)
    end
    return self:add_nodes(item.nodes) .. self:text(item.outputs)
  end
  if type(item) ~= "table" then return type(item) == "number" and ("%q"):format(item) or tostring(item) end
  if item.meta then return self:value_text(item) end
  return "[" .. table.concat(tree.map(item, function(part) return self:text(part) end), ",") .. "]"
end

--- Numbers the nodes' results, and gives a text for their effects.
---@param nodes tenon.Node[]
---@param cached table<tenon.Value, boolean>?
---@return string
function Numbering:add_nodes(nodes, cached)
  local effects = {}
  for _, node in ipairs(nodes) do
    local parts = { node.op, node.has_effect and #effects or "" }
    for i, parameter in ipairs(node.overload.schema.arguments) do
      parts[#parts + 1] = parameter.kind ~= "object" and self:text(node.arguments[i]) or nil
    end
    local text = table.concat(parts, " ")
    effects[#effects + 1] = node.has_effect and text or nil
    -- A view of a cached view is taken from the base in one recording, and from the cached view in the other.
    local viewed = node.overload.structural == "view" and self.by_value[node.arguments[1]]
    for i, value in ipairs(node:outputs()) do
      local is_of_cached = viewed and (self.is_cached[viewed] or (cached and cached[value]))
      self.by_value[value] = is_of_cached and viewed or self:number(i .. " " .. text)
      if cached and cached[value] then self.is_cached[self.by_value[value]] = true end
    end
  end
  return table.concat(effects, ";")
end

--- Gives a text for all that a recording returns and writes.
---@param recorder tenon.Recorder
---@param operand_count integer
---@param cached table<tenon.Value, boolean>?
---@return string
function Numbering:add_recording(recorder, operand_count, cached)
  for i, input in ipairs(recorder.inputs) do
    self.by_value[input] = self:number(i <= operand_count and "operand " .. i or recorder.sources[i])
  end
  local effects = self:add_nodes(recorder.nodes, cached)
  local writes = tree.map(
    recorder.outcome.effects,
    function(write) return self:text({ write.base.initial, write.traced }) end
  )
  table.sort(writes)
  return effects .. self:text(recorder.outcome.traced_values) .. table.concat(writes)
end

---@param first tenon.SteadyRecording
---@param second tenon.Recorder
---@param tensors tenon.Tensor[] What the second read from the cache, for each value that the first stored.
---@param operand_count integer
---@return boolean
function fingerprints.agree(first, second, tensors, operand_count)
  local numbering = setmetatable({ count = 0, by_meaning = {}, by_value = {}, is_cached = {} }, Numbering)
  local cached = {}
  for _, value in ipairs(first.values) do
    cached[value] = true
  end
  local text = numbering:add_recording(first.recorder, operand_count, cached)
  for i, value in ipairs(first.values) do
    numbering:value_text(value)
    numbering.by_meaning[tensors[i]] = numbering.by_value[value]
  end
  return text == numbering:add_recording(second, operand_count)
end

return fingerprints
