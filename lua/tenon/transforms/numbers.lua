-- Lua numbers that must become tensors, as in a loop's first carry or an argument to differentiate by.
--
-- Such a number becomes a tensor of the default dtype, but it must keep all its bits beside float64 tensors, as a plain
-- number would. So the function runs under an interpreter that remembers how to compute each of these tensors, and what
-- is computed from them alone, in float64. An op that also has a float64 argument gets that version instead.
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local Forwarding = require("tenon.transforms.forwarding")
local namespaces = require("tenon.registry.namespaces")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local aten = namespaces.table("aten")

local IS_WIDE = { float64 = true, complex128 = true }

---@class tenon.Numbers: tenon.ForwardingInterpreter
---@field recipes table<tenon.Tensor, fun(): tenon.Tensor> Each computes a tensor again, with floats as float64.
---@field is_widened? boolean Some op has needed a float64 version.
local Numbers = Forwarding.subclass()

--- Returns an interpreter to put on top of the current one.
---@return tenon.Numbers
function Numbers.new()
  return setmetatable({ parent = stack.current(), recipes = setmetatable({}, { __mode = "k" }) }, Numbers)
end

--- Makes the tensor for a number or a boolean.
---@param number number|boolean
---@return tenon.Tensor
function Numbers:tensor(number)
  local tensor, options = constructors.tensor(number), math.type(number) == "float" and { dtype = "float64" } or nil
  self.recipes[tensor] = function() return constructors.tensor(number, options) end
  return tensor
end

--- Makes the tensor that stands for a float64 one, which holds a number.
---@param wide tenon.Tensor
---@return tenon.Tensor
function Numbers:narrow(wide)
  local tensor = aten.to(wide, core.get_default_dtype(), { copy = true })
  self.recipes[tensor] = function() return wide end
  return tensor
end

--- Returns the float64 version of a float tensor that has one, and any other tensor as it is.
---@param tensor tenon.Tensor
---@return tenon.Tensor
function Numbers:widen(tensor)
  if not (self.recipes[tensor] and tensor:is_floating_point()) then return tensor end
  self.is_widened = true
  return aten.clone(self.recipes[tensor]())
end

--- Returns the recipe for the result of an op whose tensors are all numbers.
---@param op tenon.Overload
---@param arguments any[]
---@param is_float boolean Whether the result is.
---@return fun(): tenon.Tensor
function Numbers:recipe_for(op, arguments, is_float)
  local parameters, result = op.schema.arguments, nil
  local recipes = tree.map_tensors(parameters, arguments, function(x) return self.recipes[x] or x end)
  local function operand(recipe)
    if core.is_tensor(recipe) then return recipe end
    return is_float and aten.to(recipe(), "float64") or recipe()
  end
  return function()
    result = result or stack.call(op, tree.map_tensors(parameters, recipes, operand))
    return result
  end
end

function Numbers:call(op, arguments)
  local _ <close> = stack.descend(self)
  local schema, has_number, is_wide, is_of_numbers = op.schema, false, false, op.op and op.is_bundled
  tree.select_tensors(schema.arguments, arguments, function(x)
    has_number = has_number or self.recipes[x] ~= nil
    if not (self.recipes[x] or core.is_weak(x)) then
      is_wide, is_of_numbers = is_wide or IS_WIDE[x.dtype], false
    end
  end)
  if not has_number then return stack.call(op, arguments) end
  for i, parameter in ipairs(schema.arguments) do
    if parameter.kind == "dtype" and arguments[i] then
      is_wide, is_of_numbers = is_wide or IS_WIDE[arguments[i]], false
    end
  end
  if is_wide and not (schema.mutates or op.traits.view) then
    return stack.call(op, tree.map_tensors(schema.arguments, arguments, function(x) return self:widen(x) end))
  end
  local results = table.pack(stack.call(op, arguments))
  local result = results[1]
  if schema.mutates or (schema.results[1] and schema.results[1].alias and not self.recipes[result]) then
    -- The tensor has changed, or may do so through a view.
    tree.select_tensors(schema.arguments, arguments, function(x) self.recipes[x] = nil end)
  elseif is_of_numbers and results.n == 1 and core.is_tensor(result) and not op.is_nondeterministic then
    self.recipes[result] = self.recipes[result] or self:recipe_for(op, arguments, result:is_floating_point())
  end
  return table.unpack(results, 1, results.n)
end

function Numbers:assign(target, source)
  local widened = IS_WIDE[target.dtype] and stack.run(self.parent, self.widen, self, source)
  self.recipes[target] = nil
  Forwarding.assign(self, target, widened or source)
end

function Numbers:write(target, result)
  self.recipes[target] = result.dtype == target.dtype and self.recipes[result] or nil
  Forwarding.write(self, target, result)
end

function Numbers:replace(target, result)
  self.recipes[target] = nil
  Forwarding.replace(self, target, result)
end

--- A compiled function runs as it would without this interpreter, unless it is given a number beside float64 tensors.
function Numbers:call_compiled(compilation, ...)
  local _ <close> = stack.descend(self)
  local arguments, is_wide = table.pack(...), false
  for i = 1, arguments.n do
    is_wide = is_wide or core.is_tensor(arguments[i]) and IS_WIDE[arguments[i].dtype] and not self.recipes[arguments[i]]
  end
  for i = 1, is_wide and arguments.n or 0 do
    if core.is_tensor(arguments[i]) then arguments[i] = self:widen(arguments[i]) end
  end
  return compilation.compiled(table.unpack(arguments, 1, arguments.n))
end

--- Calls `f` under this interpreter. If any op has needed float64, the numbers among the results become float64 too.
---@param f function
---@param ... any
---@return any ...
function Numbers:run(f, ...)
  local results = table.pack(stack.run(self, f, ...))
  if not self.is_widened then return table.unpack(results, 1, results.n) end
  local leaves, structure = tree.flatten(results)
  return tree.unpack(structure, tree.map(leaves, function(leaf) return self:widen(leaf) end))
end

--- Calls `f` on packed arguments, of which those at `positions` are float64 tensors that stand for numbers.
---@param f function
---@param arguments table
---@param positions integer[]
---@return boolean is_widened Whether any op needed them as float64.
---@return table results Packed.
function Numbers.call_with(f, arguments, positions)
  if not positions[1] then return false, table.pack(f(table.unpack(arguments, 1, arguments.n))) end
  local numbers = Numbers.new()
  for _, position in ipairs(positions) do
    arguments[position] = numbers:narrow(arguments[position])
  end
  local results = table.pack(numbers:run(f, table.unpack(arguments, 1, arguments.n)))
  return numbers.is_widened == true, results
end

return Numbers
