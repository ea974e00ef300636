-- Lowers a scan whose body works on a few scalars to one program of the kernel IR. Such a body would spend nearly all
-- its time between the steps of a plan. Each op keeps the loop and the conversions that a tile program would give it,
-- so the results have the same bits.
local builders = require("tenon.compiler.ir.builder")
local core = require("tenon.core")
local ir = require("tenon.compiler.ir")
local stack = require("tenon.dispatch.stack")
local strided = require("tenon.tensor.strided")
local tree = require("tenon.util.tree")

local map = tree.map

-- The most elements that a value may have, and that a tensor may have which the body only takes views of.
local MAX_ELEMENTS, MAX_VIEWED = 8, 64
local IS_TYPE = { bool = true, int64 = true, float32 = true, float64 = true }
local ELEMENTWISE = core.elementwise_ops()

--- Every index of a shape, in row-major order.
---@param shape integer[]
---@return integer[][]
local function indices_of(shape)
  local indices = { {} }
  for _, size in ipairs(shape) do
    local longer = {}
    for _, index in ipairs(indices) do
      for i = 0, size - 1 do
        longer[#longer + 1] = tree.join(index, { i })
      end
    end
    indices = longer
  end
  return indices
end

--- Where each element of a view lies, in elements from its base's first.
---@param view { shape: integer[], strides: integer[], offset: integer, dtype: string }
---@return integer[]
local function offsets_of(view)
  return map(indices_of(view.shape), function(index)
    local offset = view.offset // core.dtypes[view.dtype].size
    for d, i in ipairs(index) do
      offset = offset + i * view.strides[d]
    end
    return offset
  end)
end

--- For each element of a view, its position among its base's elements. Nil if some element is not one of those.
---@param base tenon.StridedView
---@param view tenon.StridedView
---@return integer[]?
local function positions_in(base, view)
  local position_at, offsets = {}, offsets_of(view)
  for position, offset in ipairs(offsets_of(base)) do
    position_at[offset] = position
  end
  local positions = map(offsets, function(offset) return position_at[offset] or false end)
  for _, position in ipairs(positions) do
    if not position then return nil end
  end
  return view.dtype == base.dtype and positions or nil
end

--- The dtype in which an elementwise node's loop runs, or nil if the node cannot be lowered.
---@param node tenon.Node
---@return string?
local function compute_dtype(node)
  local op, dtype = ELEMENTWISE[node.overload.primitive], node.results[1].dtype
  for i = 1, #node.overload.schema.arguments do
    if core.is_cnumber(node.arguments[i]) then return nil end
  end
  if op.promotion == "compare" then
    local a, b = node.arguments[1], node.arguments[2]
    local has_float_tensor, has_float = false, false
    for _, operand in ipairs({ a, b }) do
      local is_float = core.dtypes[operand.dtype].kind == "float"
      has_float, has_float_tensor =
        has_float or is_float, has_float_tensor or (is_float and not core.is_weak(operand.meta))
    end
    -- An integer against a float number has rules of its own.
    dtype = not has_float and "int64" or has_float_tensor and core.result_type(a.meta, b.meta) or ""
  elseif op.promotion == "divide" and dtype == "int64" and (node.arguments[2].number or 0) == 0 then
    return nil
  end
  return IS_TYPE[dtype] and core.dtypes[dtype].compute == dtype and op.loops[dtype] and dtype or nil
end

---@param value tenon.Value
---@param limit integer
---@return boolean
local function is_small(value, limit)
  local count = value.meta:numel()
  return IS_TYPE[value.dtype] and count > 0 and count <= limit
end

--- Whether every node of a graph can be lowered.
---@param graph tenon.Graph
---@return boolean
local function can_lower(graph)
  for _, node in ipairs(graph.nodes) do
    local op = node.overload
    for _, value in ipairs(node:inputs()) do
      if not is_small(value, op.structural == "view" and MAX_VIEWED or MAX_ELEMENTS) then return false end
    end
    for _, value in ipairs(node:outputs()) do
      if not is_small(value, MAX_ELEMENTS) then return false end
    end
    local is_supported = op.role == "cast" or op.role == "fill" or (op.traits.elementwise and compute_dtype(node))
    if op.structural then
      local first = op.structural == "view" and 2 or 3
      local base, view = strided.from_arguments(node.arguments[1], table.unpack(node.arguments, first, first + 4))
      is_supported = positions_in(base, view) ~= nil
    elseif op.role == "concatenation" then
      is_supported = #node.results[1].shape == 1
    elseif op.step and op.step.is_branch then
      is_supported = can_lower(node.arguments[3]) and can_lower(node.arguments[4])
    end
    if not is_supported then return false end
  end
  return true
end

---@class tenon.ScalarLowering
---@field b tenon.ir.Builder
---@field elements table<tenon.Value, tenon.ir.Operand[]> In row-major order.
local Lowering = {}
Lowering.__index = Lowering

---@param tensor tenon.Tensor
---@return (number|boolean)[]
local function numbers_in(tensor)
  return stack.run(nil, function()
    return map(indices_of(tensor.shape), function(index) return tensor:get(table.unpack(index)) end)
  end)
end

--- Returns a value's elements, converted to `dtype` and broadcast to `shape`.
---@param value tenon.Value
---@param dtype string
---@param shape integer[]?
---@return tenon.ir.Operand[]
function Lowering:read(value, dtype, shape)
  local function convert(element) return self.b:convert(dtype, element) end
  local elements = map(self.elements[value] or numbers_in(value.constant), convert)
  if not shape then return elements end
  local added, strides, stride = #shape - #value.shape, {}, 1
  for d = #shape, 1, -1 do
    local size = value.shape[d - added] or 1
    strides[d], stride = size > 1 and stride or 0, stride * size
  end
  local offsets = offsets_of({ shape = shape, strides = strides, offset = 0, dtype = dtype })
  return map(offsets, function(offset) return elements[offset + 1] end)
end

---@param node tenon.Node
---@return tenon.ir.Operand[]
function Lowering:elementwise(node)
  local b, op, result = self.b, ELEMENTWISE[node.overload.primitive], node.results[1]
  local dtype, columns, elements = assert(compute_dtype(node)), {}, {}
  for i = 1, op.inputs do
    local argument, type_here = node.arguments[i], i == 1 and op.promotion == "select" and "bool" or dtype
    -- An argument that the schema calls a number is one in the node too.
    columns[i] = type(argument) == "table" and self:read(argument, type_here, result.shape)
      or map(indices_of(result.shape), function() return b:convert(type_here, argument) end)
  end
  local scale = node.arguments[op.inputs + 1]
  for k = 1, result.meta:numel() do
    local statement = { op = "elementwise", name = op.name }
    for i, column in ipairs(columns) do
      statement[i] = column[k]
    end
    if scale ~= nil and scale ~= 1 and scale ~= true then
      statement[2] = b:define(dtype, { op = "elementwise", name = "mul", statement[2], b:convert(dtype, scale) })
    end
    elements[k] = b:convert(result.dtype, b:define(op.promotion == "compare" and "bool" or dtype, statement))
  end
  return elements
end

---@param node tenon.Node
function Lowering:branch(node)
  local b, predicate, operands = self.b, node.arguments[1], node.arguments[2]
  local given, results = map(operands, function(value) return self:read(value, value.dtype) end), node.results[1]
  for _, result in ipairs(results) do
    self.elements[result] = map(indices_of(result.shape), function() return ir.variable(result.dtype) end)
  end
  local function filler(graph)
    return function()
      for i, elements in ipairs(self:graph(graph, given)) do
        for k, variable in ipairs(self.elements[results[i]]) do
          b:assign(variable --[[@as tenon.ir.Variable]], "move", elements[k])
        end
      end
    end
  end
  b:branch(self:read(predicate, "bool")[1], filler(node.arguments[3]), filler(node.arguments[4]))
end

---@param node tenon.Node
---@return tenon.ir.Operand[]
function Lowering:node(node)
  local op, arguments, result = node.overload, node.arguments, node.results[1]
  if op.traits.elementwise then return self:elementwise(node) end
  if op.role == "cast" then return self:read(arguments[1], result.dtype) end
  if op.role == "concatenation" then
    return tree.join(table.unpack(map(arguments[1], function(part) return self:read(part, result.dtype) end)))
  end
  local elements = {}
  if op.role == "fill" then
    for k = 1, result.meta:numel() do
      elements[k] = self.b:convert(result.dtype, arguments[4])
    end
    return elements
  end
  local first, base = op.structural == "view" and 2 or 3, self:read(arguments[1], result.dtype)
  local positions = positions_in(strided.from_arguments(arguments[1], table.unpack(arguments, first, first + 4)))
  local source = op.structural == "scatter" and self:read(arguments[2], result.dtype)
  for k, position in ipairs(assert(positions)) do
    if source then
      base[position] = source[k]
    else
      elements[k] = base[position]
    end
  end
  return source and base or elements
end

--- Lowers a graph on the elements of its inputs, and returns those of its outputs.
---@param graph tenon.Graph
---@param inputs tenon.ir.Operand[][]
---@return tenon.ir.Operand[][]
function Lowering:graph(graph, inputs)
  for i, input in ipairs(graph.inputs) do
    self.elements[input] = inputs[i]
  end
  for _, node in ipairs(graph.nodes) do
    if node.overload.step then
      self:branch(node)
    else
      self.elements[node.results[1]] = self:node(node)
    end
  end
  return map(graph.outputs, function(value) return self:read(value, value.dtype) end)
end

--- Returns the program for a scan, or nil if its body is not one of scalars. The parameters are the carry, which it
--- updates, the stacked results, the sequences, the constants, and the length.
---@param node tenon.Node
---@return tenon.ir.Program?
return function(node)
  local carry, sequences, _, body, _, is_reversed = table.unpack(node.arguments, 1, 6)
  for i, value in ipairs(tree.join(body.outputs, body.inputs)) do
    if not is_small(value, i <= #body.outputs + #carry and MAX_ELEMENTS or MAX_VIEWED) then return nil end
  end
  if not can_lower(body) then return nil end

  local b, length = builders.new(), ir.variable("int64", "length")
  local function tensor_for(value) return ir.tensor(core.stored_dtype(value.meta), #value.shape) end
  local results, operands = map(node.results[1], tensor_for), map(tree.join(sequences, node.arguments[3]), tensor_for)
  local function load(tensor, value, prefix)
    return map(
      indices_of(value.shape),
      function(index) return b:load(tensor.dtype, tensor, tree.join(prefix, index)) end
    )
  end
  local function store(tensor, value, prefix, elements)
    for k, index in ipairs(indices_of(value.shape)) do
      b:store(tensor, tree.join(prefix, index), elements[k])
    end
  end
  local inputs = {}
  for i, value in ipairs(body.inputs) do
    local is_row = i > #carry and i <= #carry + #sequences
    inputs[i] = not is_row and load(i <= #carry and results[i] or operands[i - #carry], value, {})
  end
  b:count(length, function(step)
    local row = { is_reversed and b:op("sub", b:op("sub", length, 1), step) or step }
    for i = 1, #sequences do
      inputs[#carry + i] = load(operands[i], body.inputs[#carry + i], row)
    end
    local outputs = setmetatable({ b = b, elements = {} }, Lowering):graph(body, inputs)
    for i = #carry + 1, #outputs do
      store(results[i], body.outputs[i], row, outputs[i])
    end
    -- The new carry may be the old one in another order, so all of it is read before any is assigned.
    local moves = {}
    for i = 1, #carry do
      for k, variable in ipairs(inputs[i]) do
        moves[#moves + 1] = { variable, b:op("move", outputs[i][k]) }
      end
    end
    for _, move in ipairs(moves) do
      b:assign(move[1], "move", move[2])
    end
  end)
  for i = 1, #carry do
    store(results[i], body.inputs[i], {}, inputs[i])
  end
  return { name = "scan", parameters = tree.join(results, operands, { length }), body = b.body }
end
