-- A loop's carry: tensors in nested tables, where the program may also put numbers and booleans.
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local namespaces = require("tenon.registry.namespaces")
local tree = require("tenon.util.tree")

local aten = namespaces.table("aten")

local carries = {}

local KIND_ORDER = { bool = 1, integer = 2, float = 3, complex = 4 }

---@param value any
---@param convert fun(number: number|boolean, template: any): tenon.Tensor?
---@param template any What stands in the same place in another carry.
---@return any
local function convert_numbers(value, convert, template)
  if type(value) == "number" or type(value) == "boolean" then return convert(value, template) end
  if type(value) ~= "table" or getmetatable(value) then return value end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = convert_numbers(item, convert, type(template) == "table" and template[key] or nil)
  end
  return copy
end

--- A number takes the shape and dtype of the template, unless that dtype is of a kind that cannot hold it.
---@param number number|boolean
---@param template any
---@return tenon.Tensor
local function tensor_from(number, template)
  local kind = math.type(number) or "bool"
  if not core.is_tensor(template) or KIND_ORDER[core.dtypes[template.dtype].kind] < KIND_ORDER[kind] then
    return constructors.tensor(number)
  end
  return aten.full(template.shape, number, { dtype = template.dtype, device = core.device_of(template) })
end

--- Turns the numbers in a value into tensors, which are what a recorded loop can change.
---@param value any
---@param template any? Another carry, whose tensors the numbers become like.
---@return any
function carries.with_tensors(value, template)
  if type(value) == "table" then tree.flatten(value) end -- refuses tables that contain themselves
  return convert_numbers(value, tensor_from, template)
end

--- Returns a loop's first carry, and a function to call its first step with. If there were numbers in `init`, they
--- keep all their bits in that step.
---@param init any
---@param copies boolean Whether to copy the tensors, so that the body may change them in place.
---@return any carry
---@return (fun(f: function, ...): ...)? call Nil if there were no numbers.
function carries.first(init, copies)
  local leaves, structure = tree.flatten(init)
  local carry, numbers =
    copies and tree.unflatten(structure, tree.map(leaves, function(x) return aten.clone(x) end)) or init, nil
  carry = convert_numbers(carry, function(number)
    numbers = numbers or require("tenon.transforms.numbers").new()
    return numbers:tensor(number)
  end)
  return carry, numbers and function(f, ...) return numbers:run(f, ...) end
end

--- Returns the first carry of a recorded loop, taken apart. A number in it takes the shape and dtype that one step
--- gives it.
---@param init any
---@param step fun(carry: any): any
---@param name string
---@return tenon.Tensor[]
---@return tenon.Structure
function carries.recorded(init, step, name)
  local has_numbers = false
  tree.flatten(init)
  convert_numbers(init, function() has_numbers = true end)
  if not has_numbers then return tree.flatten(init) end
  local function first_step()
    local carry, call = carries.first(init, false)
    return carries.with_tensors((assert(call)(step, carry)), carry)
  end
  local eval_shape = require("tenon.transforms.recording").eval_shape
  local template = require("tenon.transforms.state.steady").try_out(name, eval_shape, first_step)
  return tree.flatten(convert_numbers(init, tensor_from, template))
end

--- Returns the tensors of what a recorded loop's body returned, which must be like those of the first carry.
---@param structure tenon.Structure
---@param templates tenon.Tensor[]
---@param carry any
---@param name string
---@return tenon.Tensor[]
function carries.next(structure, templates, carry, name)
  local converted = carries.with_tensors(carry, tree.unflatten(structure, templates))
  tree.check_constants(structure, converted, ("the first carry and the body of %s"):format(name))
  return tree.align_like(structure, templates, converted, ("the carry that the body of %s gave"):format(name))
end

return carries
