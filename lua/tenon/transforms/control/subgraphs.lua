-- Turns the functions given to a control-flow construct into graphs, and those into one op. Tensors that the functions
-- capture become its last operands.
local aliasing = require("tenon.transforms.aliasing")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local graphs = require("tenon.graph")
local recording = require("tenon.transforms.recording")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local subgraphs = {}

local TENSOR_LIST = { { kind = "tensor", list = true } }

---@class tenon.Closure Functions recorded on the same operands.
---@field name string
---@field recorders tenon.Recorder[]
---@field operand_count integer
---@field read tenon.Tensor[] What they capture and only read.
---@field written tenon.Tensor[] What they capture and write to, and what shares memory with that.
---@field is_target table<tenon.Tensor, boolean> Those that they write to.
---@field keeps_rules boolean
---@field uses_generator boolean Running them again would not give the same.
local Closure = {}
Closure.__index = Closure

--- Whether an op that is called now will be differentiated or batched before it is finally recorded or run.
---@param interpreter tenon.Interpreter?
---@return boolean
local function will_be_transformed(interpreter)
  if not interpreter then return false end
  if interpreter.records then return interpreter.keeps_rules == true end
  return interpreter.differentiates or interpreter.batches or will_be_transformed(interpreter.parent)
end

--- A write changes every captured tensor that overlaps its target, so each function must give new values for them all.
function Closure:carry_aliases()
  local targets, read = table.move(self.written, 1, #self.written, 1, {}), {}
  for _, source in ipairs(self.read) do
    local list = read
    for _, target in ipairs(targets) do
      if aliasing.may_overlap(source, target) then list = self.written end
    end
    list[#list + 1] = source
  end
  self.read = read
  for _, recorder in ipairs(self.recorders) do
    stack.run(recorder, function()
      for _, source in ipairs(self.written) do
        recorder:own(source)
      end
    end)
  end
end

--- Each function gets tensors like `examples`, and gives a flat list of tensors.
---@param name string
---@param functions function[]
---@param examples tenon.Tensor[]
---@return tenon.Closure
function subgraphs.record(name, functions, examples)
  local closure = setmetatable(
    { name = name, operand_count = #examples, read = {}, written = {}, is_target = {}, uses_generator = false },
    Closure
  )
  closure.keeps_rules = will_be_transformed(stack.current())
  closure.recorders = tree.map(functions, function(f)
    local arguments = table.pack(table.unpack(tree.map(examples, function(x) return core.dense_like(x) end)))
    local recorder = recording.record({ name = name, keeps_rules = closure.keeps_rules }, f, arguments)
    for _, node in ipairs(recorder.nodes) do
      closure.uses_generator = closure.uses_generator or node.has_effect == true
    end
    return recorder
  end)
  -- The operands are the functions' own to change.
  local seen = {}
  for _, recorder in ipairs(closure.recorders) do
    for i = 1, #examples do
      seen[recorder.sources[i]] = true
    end
  end
  for _, recorder in ipairs(closure.recorders) do
    for _, effect in ipairs(recorder.outcome.effects) do
      if effect.replaces then errors.raise("inside %s, a tensor cannot be resized or replaced", name) end
      if not seen[effect.external] then
        closure.written[#closure.written + 1], seen[effect.external] = effect.external, true
        closure.is_target[effect.external] = true
      end
    end
  end
  for _, recorder in ipairs(closure.recorders) do
    for i = #examples + 1, #recorder.sources do
      local source = recorder.sources[i]
      if not seen[source] then
        closure.read[#closure.read + 1], seen[source] = source, true
      end
    end
  end
  closure:carry_aliases()
  return closure
end

---@generic T
---@param ... T[]
---@return T[]
function subgraphs.join(...)
  local joined = {}
  for _, list in ipairs({ ... }) do
    table.move(list, 1, #list, #joined + 1, joined)
  end
  return joined
end

--- Cuts a list into pieces of the given lengths, and what is left.
---@generic T
---@param list T[]
---@param total integer Its length, since it may have holes.
---@param ... integer
---@return T[] ...
function subgraphs.cut(list, total, ...)
  local pieces, taken = {}, 0
  for i, length in ipairs({ ... }) do
    pieces[i], taken = table.move(list, taken + 1, taken + length, 1, {}), taken + length
  end
  pieces[#pieces + 1] = table.move(list, taken + 1, total, 1, {})
  return table.unpack(pieces)
end

--- The graph of one function. It takes the written tensors, its operands, then the read ones, and gives the written
--- tensors' new values, then its results.
---@param index integer
---@return tenon.Graph
function Closure:graph(index)
  local recorder, input_of, final_of = self.recorders[index], {}, {}
  for i, source in ipairs(recorder.sources) do
    input_of[source] = recorder.inputs[i]
  end
  for _, base in ipairs(recorder.externals) do
    final_of[base.external] = base.traced
  end
  local function input_for(source) return input_of[source] or graphs.value(core.dense_like(source)) end
  local written, operands = tree.map(self.written, input_for), table.move(recorder.inputs, 1, self.operand_count, 1, {})
  local finals = tree.map(self.written, function(source) return final_of[source] end)
  local inputs = subgraphs.join(written, operands, tree.map(self.read, input_for))
  return graphs.new(inputs, recorder.nodes, subgraphs.join(finals, recorder.outcome.traced_values))
end

---@class tenon.ControlParts
---@field subgraphs tenon.Graph[]
---@field runner function
---@field rules tenon.Rules
---@field rebuild function Records the same construct again, under the current interpreter.
---@field is_unrolled? boolean

--- Calls an op made of the graphs, carries out its writes, and gives its other results.
---@param parts tenon.ControlParts
---@param operands tenon.Tensor[] What the op takes.
---@return tenon.Tensor[]
function Closure:call(parts, operands)
  local replays = tree.map(parts.subgraphs, function(graph)
    return function(...) return graph:replay(...) end
  end)
  local op = {
    name = "tenon::" .. self.name:sub(#"tn." + 1),
    schema = { arguments = TENSOR_LIST, results = TENSOR_LIST },
    traits = {},
    rules = parts.rules,
    subgraphs = parts.subgraphs,
    runner = parts.runner,
    run = parts.runner(table.unpack(replays)),
    composite = self.keeps_rules and parts.rebuild or nil,
    keeps_rules = self.keeps_rules,
    uses_generator = self.uses_generator,
    is_bundled = true,
  }
  local results = parts.is_unrolled and op.run(operands) or stack.call(op, { operands })
  for i, target in ipairs(self.written) do
    if self.is_target[target] then core.assign(target, results[i]) end
  end
  return table.move(results, #self.written + 1, #results, 1, {})
end

---@param values tenon.Value[]
---@return tenon.Tensor[]
function subgraphs.metas(values)
  return tree.map(values, function(value) return core.dense_like(value.meta) end)
end

return subgraphs
