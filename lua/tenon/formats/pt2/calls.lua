-- The nodes that call an op of the registry, and what the op's schema says of the memory that they share and write.
local core = require("tenon.core")
local namespaces = require("tenon.registry.namespaces")
local operands = require("tenon.formats.pt2.operands")
local schema = require("tenon.formats.pt2.schema")
local schemas = require("tenon.registry.schema")

local calls = {}

local aten = namespaces.table("aten")

local NONE = { constant = core.none }

-- These give another result, or none, if the dims of their first argument lie in another order in memory.
local DEPENDS_ON_LAYOUT = {
  ["aten::view"] = true,
  ["aten::view_as"] = true,
  ["aten::view_as_complex"] = true,
  ["aten::as_strided"] = true,
  ["aten::as_strided_"] = true,
  ["aten::as_strided_copy"] = true,
  ["aten::as_strided_scatter"] = true,
  ["aten::sym_stride"] = true,
}

-- An in-place overload in Tenon has the name of the one that it comes from, which in PyTorch these do not.
local RENAMED = {
  ["aten::floor_divide_.Tensor"] = "aten::floor_divide_.default",
  ["aten::pow_.Scalar"] = "aten::pow_.Tensor_Scalar",
  ["aten::pow_.Tensor"] = "aten::pow_.Tensor_Tensor",
  ["aten::transpose_.default"] = "aten::transpose_.int",
}

--- Gives the registry's name for a target such as "torch.ops.aten.add.Tensor", and the overload if it has that.
---@param target string
---@return string name
---@return tenon.Overload?
function calls.find(target)
  local namespace, name, overload = target:match("^torch%.ops%.([%w_]+)%.([%w_]+)%.([%w_]+)$")
  if not namespace then return (target:gsub("^torch%.ops%.", "")) end
  local qualified = ("%s::%s.%s"):format(namespace, name, overload)
  local op = namespaces.find_op(qualified) or RENAMED[qualified] and namespaces.find_op(RENAMED[qualified])
  return qualified:gsub("%.default$", ""), op and core.record_of(op)
end

---@param default any
---@return tenon.pt2.Operand
local function default_operand(default)
  if type(default) ~= "table" then return { constant = default } end
  local items = {}
  for i, item in ipairs(default) do
    items[i] = { constant = item }
  end
  return { items = items }
end

--- Gives an operand for each argument in the schema. A positional input may have another name there than in PyTorch.
---@param op tenon.Overload
---@param node table
---@param scope tenon.pt2.Scope
---@return tenon.pt2.Operand[]
local function arguments_of(op, node, scope)
  local parameters, arguments = op.schema.arguments, {}
  for i, input in ipairs(node.inputs) do
    local position = schemas.position(op.schema, input.name) or (input.kind == 1 and parameters[i] and i)
    if not position or arguments[position] then
      scope.fail("it gives %s the argument '%s', which does not fit %s", op.name, input.name, schemas.format(op.schema))
    end
    ---@cast position integer
    arguments[position] = scope:operand(input.arg)
  end
  for i, parameter in ipairs(parameters) do
    if not arguments[i] and parameter.default == nil then
      scope.fail("it does not give %s the argument '%s'", op.name, parameter.name)
    end
    arguments[i] = arguments[i] or default_operand(parameter.default)
  end
  return arguments
end

--- Batch and instance norm update their running statistics while training, though their schemas do not say so.
---@param op tenon.Overload
---@param arguments tenon.pt2.Operand[]
---@return boolean
local function updates_statistics(op, arguments)
  local flag = schemas.position(op.schema, "training") or schemas.position(op.schema, "use_input_stats")
  return flag ~= nil and arguments[flag].constant ~= false
end

---@param op tenon.Overload
---@param arguments tenon.pt2.Operand[]
---@param results tenon.pt2.Operand[]
local function note_memory(op, arguments, results)
  local bases, is_training = {}, updates_statistics(op, arguments)
  for i, parameter in ipairs(op.schema.arguments) do
    for _, value in ipairs(operands.values({ arguments[i] })) do
      if parameter.written or (is_training and parameter.name:find("^running_")) then value.base.is_written = true end
      if i == 1 and DEPENDS_ON_LAYOUT[op.name] then value.base.needs_layout = true end
      if parameter.alias then bases[parameter.alias] = value.base end
    end
  end
  for i, parameter in ipairs(op.schema.results) do
    for _, value in ipairs(operands.values({ results[i] })) do
      value.base = bases[parameter.alias] or value
    end
  end
end

---@param value tenon.pt2.Value?
---@return string?
local function float_dtype(value)
  local dtype = value and value.meta and schema.DTYPES[value.meta.dtype]
  return dtype and core.dtypes[dtype].kind == "float" and dtype or nil
end

--- The graph of an autocast region holds no casts, but it has the dtype that each op gave. Autocast has cast the float
--- arguments to that dtype wherever promotion would give another. Norms take wider weights as they are.
---@param op tenon.Overload
---@param arguments tenon.pt2.Operand[]
---@param results tenon.pt2.Operand[]
---@return string?
local function autocast_dtype(op, arguments, results)
  local dtype, promoted = float_dtype(operands.values(results)[1]), nil
  local chosen = arguments[schemas.position(op.schema, "dtype")] or NONE
  if not dtype or op.schema.mutates or op.schema.results[1].alias or chosen.constant ~= core.none then return nil end
  for _, value in ipairs(operands.values(op.name:find("_norm") and { arguments[1] } or arguments)) do
    local own = value.meta and value.meta.sizes[1] and float_dtype(value)
    if own then promoted = core.promote_types(promoted or own, own) end
  end
  return promoted and promoted ~= dtype and dtype or nil
end

---@param value any
---@param dtype string
---@return any
local function cast(value, dtype)
  if type(value) == "table" then
    for i, item in ipairs(value) do
      value[i] = cast(item, dtype)
    end
  end
  return core.is_tensor(value) and value:is_floating_point() and aten.to(value, dtype) or value
end

---@param op tenon.Overload
---@param node table
---@param scope tenon.pt2.Scope
---@return tenon.pt2.Step
function calls.step(op, node, scope)
  local arguments = arguments_of(op, node, scope)
  if #node.outputs ~= #op.schema.results then
    scope.fail("it takes %d results from %s", #node.outputs, schemas.format(op.schema))
  end
  local results = scope:define_all(node.outputs)
  note_memory(op, arguments, results)
  local descriptor, count, dtype = op.op, #arguments, scope.autocasts and autocast_dtype(op, arguments, results)
  local function run(values)
    return { core.invoke(descriptor, table.unpack(dtype and cast(values, dtype) or values, 1, count)) }
  end
  return { arguments = arguments, results = results, run = run }
end

return calls
