-- Turns an exported graph into a body: a plain function that calls the registry's ops, one for each node.
local calls = require("tenon.formats.pt2.calls")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local higher_order = require("tenon.formats.pt2.higher_order")
local namespaces = require("tenon.registry.namespaces")
local numbers = require("tenon.formats.pt2.numbers")
local operands = require("tenon.formats.pt2.operands")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

---@class tenon.pt2.Step
---@field arguments tenon.pt2.Operand[]
---@field results tenon.pt2.Operand[]
---@field run fun(values: any[], device: string): any[]
---@field last_uses? tenon.pt2.Value[] What no later step needs.

---@class tenon.pt2.Body
---@field inputs tenon.pt2.Operand[]
---@field steps tenon.pt2.Step[]
---@field outputs tenon.pt2.Operand[]
local Body = {}
Body.__index = Body

---@class tenon.pt2.Scope The translation of one graph. It shares its last three fields with its subgraphs.
---@field graph table
---@field named table<string, tenon.pt2.Value>
---@field autocasts? boolean
---@field all tenon.pt2.Value[]
---@field missing table<string, boolean> The ops that the registry lacks.
---@field fail tenon.Fail
local Scope = {}
Scope.__index = Scope

local translation = {}

local aten = namespaces.table("aten")

--- Gives `x` with its dims in that order in memory, which is `x` itself unless Tenon's ops or the caller chose another.
---@param x tenon.Tensor
---@param order integer[]
---@return tenon.Tensor
local function in_order(x, order)
  local strides, shape, stride, back = x:stride(), x.shape, 1, {}
  local is_ordered = true
  for i = #order, 1, -1 do
    local dim = order[i] + 1
    is_ordered = is_ordered and (shape[dim] == 1 or strides[dim] == stride)
    stride, back[dim] = stride * shape[dim], i - 1
  end
  return is_ordered and x or aten.permute(aten.contiguous(aten.permute(x, order)), back)
end

---@param targets tenon.pt2.Operand[]
---@param results any[]
---@param frame tenon.pt2.Frame
local function store(targets, results, frame)
  for i = 1, #targets do
    local target = targets[i]
    local value, result = target.value, results[i]
    if value then
      if result == nil or core.is_tensor(result) ~= (value.meta ~= nil) then
        errors.raise("the program has %s where the export had another kind of value", core.describe(result))
      end
      frame[value] = value.order and result.ndim == #value.order and in_order(result, value.order) or result
    elseif target.items then
      if type(result) ~= "table" or #result ~= #target.items then
        errors.raise("an op of the program does not give the %d tensors that it did in the export", #target.items)
      end
      store(target.items, result, frame)
    end
  end
end

---@param inputs any[]
---@param device string
---@return any[]
function Body:run(inputs, device)
  local frame = { device = device }
  store(self.inputs, inputs, frame)
  for _, step in ipairs(self.steps) do
    store(step.results, step.run(operands.get_all(step.arguments, frame), device), frame)
    local last_uses = step.last_uses --[[@as tenon.pt2.Value[] ]]
    for i = 1, #last_uses do
      frame[last_uses[i]] = nil
    end
  end
  return operands.get_all(self.outputs, frame)
end

---@param argument table
---@return tenon.pt2.Operand
function Scope:operand(argument)
  local function find(name) return self.named[name] or self.fail("its graph uses '%s' before defining it", name) end
  return operands.read(argument, find, self.fail)
end

--- Makes the values that a node gives, or that a graph takes.
---@param arguments table[]
---@return tenon.pt2.Operand[]
function Scope:define_all(arguments)
  local function define(name, is_tensor)
    local value = {}
    if is_tensor then
      value.meta = self.graph.tensor_values[name] or self.fail("its graph does not describe the tensor '%s'", name)
    else
      value.integer = self.graph.sym_int_values[name]
    end
    value.base, self.named[name], self.all[#self.all + 1] = value, value, value
    return value
  end
  return tree.map(arguments, function(argument) return operands.read(argument, define, self.fail) end)
end

--- Notes an op that is missing, and goes on, so that one error can name them all.
---@param name string
---@param node table
function Scope:pass_over(name, node)
  self.missing[name] = true
  for _, input in ipairs(node.inputs) do
    if input.arg.as_graph then self:subgraph(input.arg.as_graph.graph, {}) end
  end
  self:define_all(node.outputs)
end

---@param node table
---@return tenon.pt2.Step?
function Scope:step(node)
  local name, op = calls.find(node.target)
  if op then return calls.step(op, node, self) end
  local construct = higher_order[name:match("^higher_order%.(.*)$")]
  if construct then return construct(node, self) end
  local f = numbers.find(node.target)
  if not f then return self:pass_over(name, node) end
  local arguments = tree.map(node.inputs, function(input) return self:operand(input.arg) end)
  local function run(values) return { f(values) } end
  return { arguments = arguments, results = self:define_all(node.outputs), run = run }
end

--- Lets a body that runs op by op drop each tensor as soon as it can.
---@param body tenon.pt2.Body
local function note_last_uses(body)
  local is_needed = {}
  for _, value in ipairs(operands.values(body.outputs)) do
    is_needed[value] = true
  end
  for i = #body.steps, 1, -1 do
    local step = body.steps[i]
    step.last_uses = {}
    for _, value in ipairs(operands.values(step.arguments, operands.values(step.results))) do
      if not is_needed[value] then table.insert(step.last_uses, value) end
      is_needed[value] = true
    end
  end
end

---@param arguments tenon.pt2.Operand[] What its inputs stand for, in the graph around it.
---@return tenon.pt2.Body
function Scope:body(arguments)
  local body = setmetatable({ inputs = self:define_all(self.graph.inputs), steps = {} }, Body)
  for i, argument in ipairs(arguments) do
    if argument.value and body.inputs[i].value then body.inputs[i].value.base = argument.value.base end
  end
  for _, node in ipairs(self.graph.nodes) do
    body.steps[#body.steps + 1] = self:step(node)
  end
  body.outputs = tree.map(self.graph.outputs, function(output) return self:operand(output) end)
  note_last_uses(body)
  return body
end

---@param graph table
---@param arguments tenon.pt2.Operand[]
---@param autocasts boolean? By default, as this graph does.
---@return tenon.pt2.Body
function Scope:subgraph(graph, arguments, autocasts)
  if autocasts == nil then autocasts = self.autocasts end
  local inner = { graph = graph, named = {}, autocasts = autocasts, all = self.all, missing = self.missing }
  inner.fail = self.fail
  return setmetatable(inner, Scope):body(arguments)
end

---@param size table? A SymInt.
---@return integer? Its value in the export's example.
local function example_of(size)
  if size and size.as_expr then size = size.as_expr.hint end
  return size and size.as_int
end

--- The order of a tensor's dims in memory as it was exported, if it had no gaps and no overlaps then.
---@param meta table
---@return integer[]?
local function dense_order(meta)
  local sizes, strides = {}, {}
  for d = 1, #meta.sizes do
    sizes[d], strides[d] = example_of(meta.sizes[d]), example_of(meta.strides[d])
    if not (sizes[d] and strides[d]) then return nil end
  end
  local order, stride = strided.dim_order(strides), 1
  for i = #order, 1, -1 do
    local d = order[i] + 1
    if sizes[d] > 1 and strides[d] ~= stride then return nil end
    stride = stride * sizes[d]
  end
  return order
end

---@param graph table
---@param fail tenon.Fail
---@return tenon.pt2.Body
---@return string[]? missing The ops that the registry lacks, if it lacks any. The body cannot run then.
function translation.translate(graph, fail)
  local scope = setmetatable({ graph = graph, named = {}, all = {}, missing = {}, fail = fail }, Scope)
  local body, missing = scope:body({}), {}
  for name in pairs(scope.missing) do
    missing[#missing + 1] = name
  end
  table.sort(missing)
  if missing[1] then return body, missing end

  -- An export drops the copies that its own layouts made needless, so its views hold only for those layouts.
  for _, value in ipairs(scope.all) do
    value.order = value.needs_layout and value.meta and dense_order(value.meta) or nil
  end
  for _, value in ipairs(operands.values(body.inputs)) do
    if value.is_written then value.order = nil end -- a copy would take the writes
  end
  return body
end

return translation
