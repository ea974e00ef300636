-- Control flow that every transform can follow. Where the values are known, each construct is the plain Lua one.
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local control = {}

local aten = namespaces.table("aten")

---@return boolean
local function is_recording() return stack.any(stack.current(), "records") end

--- Gives a predicate as a 0-d bool tensor.
---@param predicate any
---@param name string
---@return tenon.Tensor
local function as_mask(predicate, name)
  if type(predicate) == "boolean" then return constructors.tensor(predicate) end
  if not (core.is_tensor(predicate) and predicate:numel() == 1) then
    errors.raise("%s needs a boolean or a tensor of one element to decide by, not %s", name, core.describe(predicate))
  end
  return predicate:reshape({}):to("bool")
end

--- Gives nil where a transform keeps the value from being known.
---@param predicate any
---@param name string
---@return boolean?
local function decide(predicate, name)
  if type(predicate) == "boolean" then return predicate end
  local mask = as_mask(predicate, name)
  if not core.is_traced() and mask.device ~= "meta" then return mask:item() end
  local is_known, value = pcall(mask.item, mask)
  if is_known then return value end
end

--- Turns the numbers in a carry into tensors, which is what a recorded loop can change.
---@param value any
---@param convert fun(number: number|boolean, template: any): tenon.Tensor
---@param template any What stands in the same place elsewhere.
---@param depth integer?
---@return any
local function with_tensors(value, convert, template, depth)
  if type(value) == "number" or type(value) == "boolean" then return convert(value, template) end
  if type(value) ~= "table" or getmetatable(value) then return value end
  if not depth then tree.flatten(value) end -- refuses tables that contain themselves
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = with_tensors(item, convert, type(template) == "table" and template[key] or nil, 1)
  end
  return copy
end

local function tensor_from(number, template)
  if core.is_tensor(template) then return aten.full(template.shape, number, { dtype = template.dtype }) end
  return constructors.tensor(number)
end

--- The first carry of a plain loop. Its tensors are copies, so that the body may change them in place.
---@param init any
---@return any
local function first_carry(init)
  local leaves, structure = tree.flatten(with_tensors(init, tensor_from))
  return tree.unflatten(structure, tree.map(leaves, function(leaf) return leaf:clone() end))
end

--- The first carry of a recorded loop, taken apart. A number in it takes the shape and dtype that one step gives it.
---@param init any
---@param step fun(carry: any): any
---@return tenon.Tensor[]
---@return tenon.Structure
local function recorded_carry(init, step)
  local has_numbers = false
  local carry = with_tensors(init, function(number)
    has_numbers = true
    return constructors.tensor(number)
  end)
  if has_numbers then
    carry = with_tensors(init, tensor_from, (require("tenon.transforms.recording").eval_shape(step, carry)))
  end
  return tree.flatten(carry)
end

---@param structure tenon.Structure
---@param templates tenon.Tensor[]
---@param carry any
---@param name string
---@return tenon.Tensor[]
local function next_carry(structure, templates, carry, name)
  local converted = with_tensors(carry, tensor_from, tree.unflatten(structure, templates))
  return tree.align_like(structure, templates, converted, ("the carry that the body of %s gave"):format(name))
end

--- Calls `if_true(...)` or `if_false(...)`. Recorded, both must give tensors of the same shapes and dtypes.
---@param predicate boolean|tenon.Tensor
---@param if_true function
---@param if_false function
---@param ... any
---@return any ...
function control.cond(predicate, if_true, if_false, ...)
  errors.check_callable(if_true, "tn.cond")
  errors.check_callable(if_false, "tn.cond")
  local decision = decide(predicate, "tn.cond")
  if decision ~= nil then return (decision and if_true or if_false)(...) end
  local operands = table.pack(...)
  local templates, structure ---@type tenon.Tensor[], tenon.Structure
  local function results_of(branch) return table.pack(branch(table.unpack(operands, 1, operands.n))) end
  local results = require("tenon.transforms.control.cond")(as_mask(predicate, "tn.cond"), function()
    templates, structure = tree.flatten(results_of(if_true))
    return templates
  end, function()
    local results = results_of(if_false)
    tree.check_constants(structure, results, "the branches of tn.cond")
    return tree.align_like(structure, templates, results, "what the second branch of tn.cond gave")
  end)
  return tree.unpack(structure, results)
end

--- Runs `carry = body(carry)` while `test(carry)` holds, and gives the last carry.
---@param test fun(carry: any): boolean|tenon.Tensor
---@param body fun(carry: any): any
---@param init any
---@return any
function control.while_loop(test, body, init)
  errors.check_callable(test, "tn.while_loop")
  errors.check_callable(body, "tn.while_loop")
  if not is_recording() then
    init = first_carry(init)
    local decision = decide(test(init), "tn.while_loop")
    while decision do
      init = with_tensors(body(init), tensor_from)
      decision = decide(test(init), "tn.while_loop")
    end
    if decision == false then return init end
  end
  local templates, structure = recorded_carry(init, body)
  local function flat_test(carry) return as_mask(test(tree.unflatten(structure, carry)), "tn.while_loop") end
  local function flat_body(carry)
    return next_carry(structure, templates, body(tree.unflatten(structure, carry)), "tn.while_loop")
  end
  return tree.unflatten(structure, (require("tenon.transforms.control.while_loop")(flat_test, flat_body, templates)))
end

---@param sequences tenon.Tensor[]
---@param name string
---@return integer
local function common_length(sequences, name)
  for _, sequence in ipairs(sequences) do
    if sequence.ndim == 0 or #sequence ~= #sequences[1] then
      errors.raise("%s runs over dim 0, which must have one size in all, but not in %s", name, core.describe(sequence))
    end
  end
  return #errors.check(sequences[1], "%s needs at least one tensor to run over", name)
end

---@param f function
---@param init any
---@param xs any
---@param length integer
---@return any carry
---@return any stacked
local function plain_scan(f, init, xs, length)
  local sequences, item_structure = tree.flatten(xs)
  local carry, steps = first_carry(init), {}
  local structure ---@type tenon.Structure
  for i = 1, length do
    local result
    carry, result = f(carry, tree.unflatten(item_structure, tree.map(sequences, function(x) return x[i - 1] end)))
    carry, result = with_tensors(carry, tensor_from), with_tensors(result, tensor_from)
    if i == 1 then
      steps[1], structure = tree.flatten(result)
    else
      steps[i] = steps[1][1] and tree.align_like(structure, steps[1], result, "a result of the body of tn.scan") or nil
    end
    -- The body may go on to change in place what it has just given.
    steps[i] = steps[i] and tree.map(steps[i], function(x) return x:clone() end)
  end
  return carry,
    tree.unflatten(
      structure,
      tree.map(steps[1], function(_, k)
        return aten.stack(tree.map(steps, function(step) return step[k] end))
      end)
    )
end

---@param name string
---@param f function
---@param init any
---@param xs any
---@param length integer?
---@return any carry
---@return any stacked
local function scan(name, f, init, xs, length)
  local sequences, item_structure = tree.flatten(xs)
  length = length or common_length(sequences, name)
  if length > 0 and not is_recording() then return plain_scan(f, init, xs, length) end
  local templates, structure = recorded_carry(init, function(carry)
    local items = tree.map(sequences, function(x) return x:new_zeros({ table.unpack(x.shape, 2) }) end)
    return f(carry, tree.unflatten(item_structure, items))
  end)
  local result_structure
  local last, stacked = require("tenon.transforms.control.scan")(function(values, rows)
    local carry, result = f(tree.unflatten(structure, values), tree.unflatten(item_structure, rows))
    local leaves
    leaves, result_structure = tree.flatten(with_tensors(result, tensor_from))
    return next_carry(structure, templates, carry, name), leaves
  end, templates, sequences, length, false)
  return tree.unflatten(structure, last), tree.unflatten(result_structure, stacked)
end

--- Runs `carry, y = f(carry, x)` for each `x` along dim 0 of `xs`. Gives the last carry, and the `y`s stacked.
---@param f fun(carry: any, x: any): any, any
---@param init any
---@param xs any A tensor, or tables of them.
---@return any carry
---@return any ys
function control.scan(f, init, xs)
  errors.check_callable(f, "tn.scan")
  return scan("tn.scan", f, init, xs)
end

--- A fold: runs `carry = f(carry, x)` for each `x` along dim 0 of `xs`, and gives the last carry.
---@param xs any
---@param f fun(carry: any, x: any): any
---@param init any
---@return any
function control.foreach_loop(xs, f, init)
  errors.check_callable(f, "tn.foreach_loop")
  return (scan("tn.foreach_loop", function(carry, x) return (f(carry, x)) end, init, xs))
end

--- Runs `carry = body(i, carry)` for each `i` from `first` up to but not including `stop`, as a 0-d int64 tensor.
---@param first integer|tenon.Tensor
---@param stop integer|tenon.Tensor
---@param body fun(i: tenon.Tensor, carry: any): any
---@param init any
---@return any
function control.fori_loop(first, stop, body, init)
  errors.check_callable(body, "tn.fori_loop")
  for _, bound in pairs({ first or false, stop or false }) do
    local is_tensor = core.is_tensor(bound) and bound.ndim == 0 and core.dtypes[bound.dtype].kind == "integer"
    if not (is_tensor or math.type(bound) == "integer") then
      errors.raise(
        "tn.fori_loop needs integers or 0-d integer tensors as its bounds, not %s",
        core.describe(bound or nil)
      )
    end
  end
  local state = { i = constructors.tensor(first, { dtype = "int64" }), carry = init }
  local function step(now) return { i = now.i + 1, carry = (body(now.i, now.carry)) } end
  if core.is_tensor(first) or core.is_tensor(stop) then
    return control.while_loop(function(now) return now.i:lt(stop) end, step, state).carry
  end
  ---@cast first integer
  ---@cast stop integer
  local rounds = stop > first and stop - first or 0
  if rounds < 0 then errors.raise("tn.fori_loop cannot count the 2^63 or more rounds from %d to %d", first, stop) end
  return scan("tn.fori_loop", step, state, nil, rounds).carry
end

return control
