-- Carries out the recipes of _recipes.py. Each is a function from a list of tensors to a list of tensors.
local tn = require("tenon")

local recipes = {}

---@param list any[]
---@param f fun(item: any): any
---@return any[]
local function map(list, f)
  local mapped = {}
  for i, item in ipairs(list) do
    mapped[i] = f(item)
  end
  return mapped
end

--- The items at `positions`, which count from 0.
local function pick(list, positions)
  return map(positions, function(position) return list[position + 1] end)
end

local function slice(list, first, last) return table.move(list, first, last, 1, {}) end

--- Puts the tensors in place of their markers.
local function filled(value, tensors)
  if type(value) ~= "table" or value == tn.none then return value end
  if value["#"] then return tensors[value["#"] + 1] end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = filled(item, tensors)
  end
  return copy
end

local function tensors_in(value, found)
  if tn.is_tensor(value) then found[#found + 1] = value end
  for _, item in ipairs(type(value) == "table" and value ~= tn.none and value or {}) do
    tensors_in(item, found)
  end
  return found
end

--- The op's results as a list, and then the new values of what it writes to. The tensors themselves stay as they are.
local function call(recipe, tensors)
  local op = tn.find_op(recipe.op) or error(("the op %s no longer exists"):format(recipe.op), 0)
  tensors = slice(tensors, 1, #tensors)
  for _, position in ipairs(recipe.written) do
    tensors[position + 1] = tensors[position + 1]:clone()
  end
  local returned, results = table.pack(op(table.unpack(filled(recipe.arguments, tensors)))), {}
  for i = 1, returned.n do
    results[i] = returned[i] == nil and tn.none or returned[i]
  end
  return table.move(pick(tensors, recipe.written), 1, #recipe.written, #results + 1, results)
end

--- `f` as a function from its inputs `step.wrt` to its outputs `step.of`, and the values of those inputs.
local function restricted(f, step, tensors)
  local function of_chosen(chosen)
    local inputs = slice(tensors, 1, step.inputs)
    for i, position in ipairs(step.wrt) do
      inputs[position + 1] = chosen[i]
    end
    return pick(f(inputs), step.of)
  end
  return of_chosen, pick(tensors, step.wrt)
end

local STEPS = {}

function STEPS.vjp(f, step, tensors)
  local _, pull_back = tn.vjp(restricted(f, step, tensors))
  return (pull_back(slice(tensors, step.inputs + 1, #tensors)))
end

function STEPS.jvp(f, step, tensors)
  local of_chosen, chosen = restricted(f, step, tensors)
  local _, tangents = tn.jvp(of_chosen, { chosen }, { slice(tensors, step.inputs + 1, #tensors) })
  return tangents
end

function STEPS.vmap(f, step, tensors) return tn.vmap(f, { in_dims = { step.dims } })(tensors) end

local function function_of(recipe)
  local f = function(tensors) return tensors_in(call(recipe, tensors), {}) end
  for _, step in ipairs(recipe.steps) do
    local inner = f
    f = function(tensors) return STEPS[step.kind](inner, step, tensors) end
  end
  return f
end

local function meta_tensors(types)
  return map(types, function(of) return tn.empty(of[1], { dtype = of[2], device = "meta" }) end)
end

local function draws() return tn.default_generator:get_state()[2] end

--- The recipe's tensors, and whether it drew random numbers.
function recipes.run(recipe, tensors)
  local before = draws()
  local results = function_of(recipe)(tensors)
  return results, draws() ~= before
end

--- The recipe's tensors without elements, from a list of `{shape, dtype}`.
function recipes.infer(recipe, types) return tn.eval_shape(function_of(recipe), meta_tensors(types)) end

--- Likewise what the op itself gives, with its lists and numbers.
function recipes.infer_results(recipe, types)
  return tn.eval_shape(function(tensors) return call(recipe, tensors) end, meta_tensors(types))
end

--- Whether a run would draw random numbers.
function recipes.is_random(recipe, types)
  for _, node in ipairs(tn.graph(function_of(recipe), meta_tensors(types)).nodes) do
    if node.op == "prims::next_key" then return true end
  end
  return false
end

return function(job, ...) return recipes[job](...) end
