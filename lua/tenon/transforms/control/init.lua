-- Control flow that every transform can follow. Where the values are known, each construct is the plain Lua one.
local carries = require("tenon.transforms.control.carry")
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local control = {}

local aten = namespaces.table("aten")

local function aliases() return require("tenon.transforms.control.aliases") end

---@return boolean
local function is_recording() return stack.any(stack.current(), "records") end

--- Tells a branch or a body that is being recorded which tables it gets from outside, so that it sees writes to them.
---@param ... any
local function share(...)
  if is_recording() then require("tenon.transforms.state").share(...) end
end

local function invoke(f, ...) return f(...) end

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
  local function results_of(branch)
    share(operands)
    return table.pack(branch(table.unpack(operands, 1, operands.n)))
  end
  local results, captured = require("tenon.transforms.control.cond")(as_mask(predicate, "tn.cond"), function()
    templates, structure = tree.flatten(results_of(if_true))
    return templates
  end, function()
    local results = results_of(if_false)
    tree.check_constants(structure, results, "the branches of tn.cond")
    return tree.align_like(structure, templates, results, "what the second branch of tn.cond gave")
  end)
  aliases().link_branches(captured, results)
  return tree.unpack(structure, results)
end

--- Runs `carry = body(carry)` while `test(carry)` holds, and gives the last carry.
---@param test fun(carry: any): boolean|tenon.Tensor
---@param body fun(carry: any): any
---@param init any
---@return any
function control.while_loop(test, body, init, ...)
  errors.check_callable(test, "tn.while_loop")
  errors.check_callable(body, "tn.while_loop")
  errors.check_no_options("tn.while_loop", ...)
  if not is_recording() then
    local carry, call = carries.first(init, true)
    local decision = decide((call or invoke)(test, carry), "tn.while_loop")
    while decision do
      init = carries.with_tensors((call or invoke)(body, carry), carry)
      carry, call = init, nil
      decision = decide(test(carry), "tn.while_loop")
    end
    if decision == false then
      return (call or invoke)(function() return carry end)
    end
  end
  local templates, structure = carries.recorded(init, function(carry)
    share(init)
    test(carry)
    return body(carry)
  end, "tn.while_loop")
  local function flat_test(carry)
    share(init)
    return as_mask(test(tree.unflatten(structure, carry)), "tn.while_loop")
  end
  local function flat_body(carry)
    share(init)
    return carries.next(structure, templates, body(tree.unflatten(structure, carry)), "tn.while_loop")
  end
  local last, captured = require("tenon.transforms.control.while_loop")(flat_test, flat_body, templates)
  aliases().link_carry(captured, last, {})
  return tree.unflatten(structure, last)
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

--- A result of the first step that was made from a number in the carry becomes like the same result of the second.
---@param result tenon.Tensor
---@param template any
---@return tenon.Tensor
local function like_later(result, template)
  if
    result.ndim > 0
    or not core.is_tensor(template)
    or core.promote_types(result.dtype, template.dtype) ~= template.dtype
  then
    return result
  end
  return aten.expand(aten.to(result, template.dtype), template.shape)
end

---@param f function
---@param init any
---@param xs any
---@param length integer
---@param is_reversed boolean
---@return any carry
---@return any stacked
local function plain_scan(f, init, xs, length, is_reversed)
  local sequences, item_structure = tree.flatten(xs)
  local carry, call = carries.first(init, true)
  local steps, first, structure = {}, {}, {}
  for step = 1, length do
    local i = is_reversed and length + 1 - step or step
    local items = tree.unflatten(item_structure, tree.map(sequences, function(x) return x[i - 1] end))
    local following, result = (step == 1 and call or invoke)(f, carry, items)
    following, result = carries.with_tensors(following, carry), carries.with_tensors(result)
    if step == 1 then
      first, structure = tree.flatten(result)
      steps[i] = first
      if call then
        local before, carry_structure = tree.flatten(carry)
        local after, successor = tree.align(carry_structure, following), {}
        for k, leaf in ipairs(before) do
          successor[leaf] = after[k]
        end
        steps[i] = tree.map(first, function(leaf) return like_later(leaf, successor[leaf]) end)
      end
    elseif first[1] then
      if step == 2 and call then
        local later = tree.align(structure, result)
        table.move(tree.map(first, function(leaf, k) return like_later(leaf, later[k]) end), 1, #first, 1, first)
      end
      steps[i] = tree.align_like(structure, first, result, "a result of the body of tn.scan")
    end
    -- The body may go on to change in place what it has just returned.
    steps[i] = steps[i] and tree.map(steps[i], function(x) return aten.clone(x) end)
    first, carry = step == 1 and steps[i] or first, following
  end
  local stacked = tree.map(first, function(_, k)
    return aten.stack(tree.map(steps, function(results) return results[k] end))
  end)
  return carry, tree.unflatten(structure, stacked)
end

---@param name string
---@param f function
---@param init any
---@param xs any
---@param length integer?
---@param is_reversed boolean
---@return any carry
---@return any stacked
local function scan(name, f, init, xs, length, is_reversed)
  local sequences, item_structure = tree.flatten(xs)
  length = length or common_length(sequences, name)
  if length > 0 and not is_recording() then return plain_scan(f, init, xs, length, is_reversed) end
  local templates, structure = carries.recorded(init, function(carry)
    share(init, xs)
    local items = tree.map(sequences, function(x) return x:new_zeros({ table.unpack(x.shape, 2) }) end)
    return f(carry, tree.unflatten(item_structure, items))
  end, name)
  local result_structure
  local last, stacked, captured = require("tenon.transforms.control.scan")(function(values, rows)
    share(init, xs)
    local carry, result = f(tree.unflatten(structure, values), tree.unflatten(item_structure, rows))
    local leaves
    leaves, result_structure = tree.flatten(carries.with_tensors(result))
    return carries.next(structure, templates, carry, name), leaves
  end, templates, sequences, length, is_reversed)
  if length == 0 then
    last = tree.map(last, function(x) return aten.clone(x) end)
  else
    aliases().link_carry(captured, last, sequences)
  end
  return tree.unflatten(structure, last), tree.unflatten(result_structure, stacked)
end

--- Runs `carry, y = f(carry, x)` for each `x` along dim 0 of `xs`. Returns the last carry, and the `y`s stacked. In
--- reverse, it starts from the last `x`, and each `y` still takes the place of its `x`.
---@param f fun(carry: any, x: any): any, any
---@param init any
---@param xs any A tensor, or tables of them.
---@param options { reverse: boolean? }?
---@return any carry
---@return any ys
function control.scan(f, init, xs, options)
  errors.check_callable(f, "tn.scan")
  return scan("tn.scan", f, init, xs, nil, errors.options(options, { reverse = "boolean" }, "tn.scan").reverse == true)
end

--- A fold: runs `carry = f(carry, x)` for each `x` along dim 0 of `xs`, and gives the last carry.
---@param xs any
---@param f fun(carry: any, x: any): any
---@param init any
---@return any
function control.foreach_loop(xs, f, init, ...)
  errors.check_no_options("tn.foreach_loop", ...)
  errors.check_callable(f, "tn.foreach_loop")
  return (scan("tn.foreach_loop", function(carry, x) return (f(carry, x)) end, init, xs, nil, false))
end

--- Runs `carry = body(i, carry)` for each `i` from `first` up to but not including `stop`, as a 0-d int64 tensor.
---@param first integer|tenon.Tensor
---@param stop integer|tenon.Tensor
---@param body fun(i: tenon.Tensor, carry: any): any
---@param init any
---@return any
function control.fori_loop(first, stop, body, init, ...)
  errors.check_no_options("tn.fori_loop", ...)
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
  return scan("tn.fori_loop", step, state, nil, rounds, false).carry
end

return control
