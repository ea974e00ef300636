-- Records the functions that are given to a control-flow construct as graphs. The tensors that they capture become
-- further operands of the construct's op.
local aliasing = require("tenon.transforms.aliasing")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local graphs = require("tenon.graph")
local stack = require("tenon.dispatch.stack")
local steady = require("tenon.transforms.state.steady")
local tree = require("tenon.util.tree")

local subgraphs = {}

local ADVICE = "return the new value, in the carry if this is a loop, or write to a tensor in place"

---@class tenon.CapturedSubgraphs Functions that were recorded on the same operands, and the tensors that they capture.
---@field name string
---@field recorders tenon.Recorder[]
---@field operand_count integer
---@field read tenon.Tensor[] What they capture and only read.
---@field written tenon.Tensor[] What they capture and write to, and what shares memory with that.
---@field is_target table<tenon.Tensor, boolean> Those that they write to.
---@field keeps_rules boolean
local Captured = {}
Captured.__index = Captured

--- Whether an op that is called now will be differentiated or batched before it is finally recorded or run.
---@param interpreter tenon.Interpreter?
---@return boolean
local function will_be_transformed(interpreter)
  if not interpreter then return false end
  if interpreter.records then return interpreter.keeps_rules == true end
  return interpreter.differentiates or interpreter.batches or will_be_transformed(interpreter.parent)
end

--- A write changes every captured tensor that overlaps its target, so each function must return new values for all.
function Captured:carry_aliases()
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

--- Records functions that each take a list of tensors like `examples`, and return a list of tensors.
---@param name string
---@param functions (fun(operands: tenon.Tensor[]): tenon.Tensor[])[]
---@param examples tenon.Tensor[]
---@param carry_count integer? How many of the operands are a loop's carry. By default, all.
---@return tenon.CapturedSubgraphs
function subgraphs.record(name, functions, examples, carry_count)
  local captured = { name = name, operand_count = #examples, read = {}, written = {}, is_target = {} }
  captured.keeps_rules = will_be_transformed(stack.current())
  captured.recorders = tree.map(functions, function(f)
    local operands = tree.map(examples, function(x) return core.dense_like(x) end)
    local function call(...)
      local given = { ... }
      for i = 1, carry_count or #given do
        core.trace_of(given[i]).base.is_private = true
      end
      return table.unpack(f(given))
    end
    local settings = { name = name, keeps_rules = captured.keeps_rules, advice = ADVICE }
    return steady.record(settings, call, table.pack(table.unpack(operands)))
  end)
  -- The operands are the functions' own to change.
  local seen = {}
  for _, recorder in ipairs(captured.recorders) do
    for i = 1, #examples do
      seen[recorder.sources[i]] = true
    end
  end
  for _, recorder in ipairs(captured.recorders) do
    for _, effect in ipairs(recorder.outcome.effects) do
      if effect.replaces then errors.raise("inside %s, a tensor cannot be resized or replaced", name) end
      if not seen[effect.external] then
        captured.written[#captured.written + 1], seen[effect.external] = effect.external, true
        captured.is_target[effect.external] = true
      end
    end
  end
  for _, recorder in ipairs(captured.recorders) do
    for i = #examples + 1, #recorder.sources do
      local source = recorder.sources[i]
      if not seen[source] then
        captured.read[#captured.read + 1], seen[source] = source, true
      end
    end
  end
  setmetatable(captured, Captured):carry_aliases()
  return captured
end

--- Returns the graph of one function. It takes the written tensors, its operands, and then the tensors that are only
--- read. It returns the new values of the written tensors, and then the function's results.
---@param index integer
---@param only_results boolean? Leaves out the written tensors' values.
---@return tenon.Graph
function Captured:graph(index, only_results)
  local recorder, input_of, final_of = self.recorders[index], {}, {}
  for i, source in ipairs(recorder.sources) do
    input_of[source] = recorder.inputs[i]
  end
  for _, base in ipairs(recorder.externals) do
    final_of[base.external] = base.traced
  end
  local function input_for(source) return input_of[source] or graphs.value(recorder:layout_for(source)) end
  local written, operands = tree.map(self.written, input_for), table.move(recorder.inputs, 1, self.operand_count, 1, {})
  local finals = only_results and {} or tree.map(self.written, function(source) return final_of[source] end)
  local inputs = tree.join(written, operands, tree.map(self.read, input_for))
  local graph = graphs.new(inputs, recorder.nodes, tree.join(finals, recorder.outcome.traced_values))
  graph.keeps_rules = self.keeps_rules
  return graph
end

--- Takes the results of the construct's op. Writes the first to the captured tensors, and returns the others.
---@param results tenon.Tensor[]
---@return tenon.Tensor[]
function Captured:finish(results)
  local interpreter = stack.current()
  for i, target in ipairs(self.written) do
    if self.is_target[target] and interpreter then
      interpreter:write(target, results[i])
    elseif self.is_target[target] then
      core.assign(target, results[i])
    end
  end
  return table.move(results, #self.written + 1, #results, 1, {})
end

--- Returns dense meta tensors with the shapes and dtypes of a graph's outputs.
---@param graph tenon.Graph
---@return tenon.Tensor[]
function subgraphs.output_metas(graph)
  return tree.map(graph.outputs, function(value) return core.dense_like(value.meta) end)
end

--- Returns a graph as a function from a list to a list.
---@param graph tenon.Graph
---@return fun(inputs: tenon.Tensor[]): tenon.Tensor[]
function subgraphs.as_function(graph)
  return function(inputs) return graph:run(inputs) end
end

--- Derivative rules run a subgraph again, so it must give the same results every time.
---@param name string
---@param ... tenon.Graph
function subgraphs.check_repeatable(name, ...)
  for _, graph in ipairs({ ... }) do
    if graph:any("has_effect") then
      errors.raise("cannot differentiate a recorded %s that draws random numbers; draw them before it", name)
    end
  end
end

return subgraphs
