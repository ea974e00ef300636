-- Forward derivatives. Each active variable gets a tangent, which is computed beside it, so the control flow is kept.
local activity = require("tenon.compiler.passes.autodiff.activity")
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")
local keep_checks = require("tenon.compiler.passes.autodiff.checks")
local partials = require("tenon.compiler.passes.autodiff.partials")
local slicing = require("tenon.compiler.passes.autodiff.slicing")

--- The ops that do to a tensor's or a stack's shadow what they do to it.
local MIRRORED = { row = true, scratch = true, stack = true }

---@param b tenon.ir.Builder
---@param statement tenon.ir.Statement
---@param tangents tenon.ir.Shadows
local function differentiate_arithmetic(b, statement, tangents)
  local variable = statement.result --[[@as tenon.ir.Variable]]
  local rules = partials.of(statement)
  if statement.op == "add" then -- A sum goes straight to its variable, as a loop that reduces it requires.
    b:assign(tangents[variable], "add", tangents[statement[1]] or -0.0, tangents[statement[2]] or -0.0)
    b:emit(statement)
    return
  end
  -- The partials need both the result and the operands, one of which the variable may be.
  local result, total = b:define(variable.type, statement), nil
  for k, operand in ipairs(statement) do
    if rules[k] and tangents[operand] then
      local term = rules[k](b, tangents[operand], result, table.unpack(statement))
      total = total and b:op("add", total, term) or term
    end
  end
  b:assign(tangents[variable], "move", total or 0.0)
  b:assign(variable, "move", result)
end

---@param b tenon.ir.Builder
---@param statement tenon.ir.Statement
---@param tangents tenon.ir.Shadows
local function differentiate_access(b, statement, tangents)
  local op, result, last = statement.op, statement.result, statement[#statement]
  local twin = { op = op, result = tangents[result], tangents[statement[1]], table.unpack(statement, 2) }
  twin.checks = statement.checks
  b:emit(statement)
  if op == "push" or op == "pop" then
    -- Every float on an active stack has a tangent, so that pushes and pops stay in step.
    if not twin[1] or ir.type_of(result or last) ~= "float64" then twin = nil end
    if twin and op == "pop" then twin.result = twin.result or ir.variable("float64") end
  elseif not twin[1] or (op == "load" and not twin.result) or (op == "accumulate" and not tangents[last]) then
    twin = nil
  end
  if twin and not result then twin[#twin] = tangents[last] or 0.0 end
  if twin then
    b:emit(twin)
  elseif tangents[result] then
    b:assign(tangents[result], "move", 0.0)
  end
end

--- Adds the tangents to a body, in place.
---@param body tenon.ir.Statement[]
---@param tangents tenon.ir.Shadows
---@return tenon.ir.Statement[]
local function differentiate(body, tangents)
  local b = builder.new()
  for _, statement in ipairs(body) do
    local op, tangent = statement.op, tangents[statement.result]
    b.where = statement.where
    if statement.body then
      statement.body = differentiate(statement.body, tangents)
      statement.otherwise = statement.otherwise and differentiate(statement.otherwise, tangents)
      for k = 1, #(statement.reduces or {}) do
        local sum = tangents[statement.reduces[k].variable]
        if sum then table.insert(statement.reduces, { variable = sum, op = "add" }) end
      end
      b:emit(statement)
    elseif op == "load" or op == "store" or op == "accumulate" or op == "push" or op == "pop" then
      differentiate_access(b, statement, tangents)
    elseif not tangent then
      b:emit(statement)
    elseif MIRRORED[op] or tangent.type == "tensor" then
      local first = tangents[statement[1]] or statement[1]
      b:emit({ op = op, result = tangent, checks = statement.checks, first, table.unpack(statement, 2) })
      b:emit(statement)
    else
      differentiate_arithmetic(b, statement, tangents)
    end
  end
  return b.body
end

--- Gives a program that takes the same parameters and then the tangents of some, and the positions of those. It leaves
--- in the outputs' tangents how their final elements change. What it leaves in the other tensors is unspecified.
---@param program tenon.ir.Program
---@param inputs integer[] The positions of the tensors whose tangents may not be zero.
---@param outputs integer[] The positions of the tensors whose tangents are wanted.
---@return tenon.ir.Program
---@return integer[] shadowed
return function(program, inputs, outputs)
  return keep_checks(function(track)
    local derived, tangents = ir.copy_program(program), {}
    local sinks = activity.parameters_at(derived, outputs)
    track(derived.body)
    for variable in pairs(activity.find(derived.body, activity.parameters_at(derived, inputs), sinks)) do
      tangents[variable] = activity.new_shadow(variable)
    end
    local shadowed, results = activity.add_shadows(derived, tangents), activity.shadows_of(sinks, tangents)
    derived.name, derived.body = "jvp of " .. program.name, differentiate(derived.body, tangents)
    slicing.prune(derived.body, slicing.slice({ derived.body }, ir.origins(derived), { tensors = results }))
    return derived, shadowed
  end)
end
