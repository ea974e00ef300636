-- Reverse derivatives. The derivative runs what it needs of the program forwards, and then the adjoints backwards.
local activity = require("tenon.compiler.passes.autodiff.activity")
local adjoint = require("tenon.compiler.passes.autodiff.adjoint")
local dependences = require("tenon.compiler.passes.autodiff.dependences")
local ir = require("tenon.compiler.ir")
local keep_checks = require("tenon.compiler.passes.autodiff.checks")
local lowering = require("tenon.compiler.passes.autodiff.lowering")
local slicing = require("tenon.compiler.passes.autodiff.slicing")
local ssa = require("tenon.compiler.passes.autodiff.ssa")
local taping = require("tenon.compiler.passes.autodiff.taping")
local undoing = require("tenon.compiler.passes.autodiff.undoing")

---@class tenon.ir.Reversal
---@field active tenon.ir.Variables
---@field shadows tenon.ir.Shadows Of the active tensors and stacks.
---@field is_read_once tenon.ir.Variables The origins whose adjoints nothing reads after a store's has, and so need no clearing.
---@field is_written_once tenon.ir.Variables The origins whose adjoints are still zero when a load's adds to them.
---@field undone tenon.ir.Variables The origins whose writes the reverse sweep undoes.
---@field overwritten_loads tenon.ir.Statement[] Those that the reverse sweep needs, and cannot run again.

--- Finds the origins whose adjoints are summed in doubles. The others get few terms for each element, and keep their
--- dtype, which saves a conversion.
---@param facts tenon.ir.Dependences
---@return tenon.ir.Variables
local function find_wide(facts)
  local wide = {}
  for origin, accesses in pairs(facts.accesses) do
    wide[origin] = facts.homes[origin] ~= nil or nil
    for _, access in ipairs(accesses) do
      if access.op == "load" and (origin.dtype ~= "float32" or facts:revisits(access)) then wide[origin] = true end
    end
  end
  -- All that one variable may show must have one dtype.
  local has_spread = true
  while has_spread do
    has_spread = false
    for variable, origins in pairs(facts.origins) do
      for origin in pairs(origins) do
        if wide[origin] ~= wide[variable] then
          wide[origin], wide[variable], has_spread = true, true, true
        end
      end
    end
  end
  return wide
end

---@param facts tenon.ir.Dependences
---@param origins tenon.ir.Variable[]
---@param exceptions tenon.ir.Variable[]
---@return tenon.ir.Variables
local function touched_once(facts, origins, exceptions)
  local found = {}
  for _, origin in ipairs(origins) do
    found[origin] = facts:is_touched_once(origin) or nil
  end
  for _, origin in ipairs(exceptions) do
    found[origin] = nil
  end
  return found
end

--- Gives the program's body in SSA form, with only what the outputs depend on.
---@param program tenon.ir.Program
---@param sinks tenon.ir.Variable[]
---@param track fun(body: tenon.ir.Statement[])
---@return tenon.ir.Statement[]
local function normalise(program, sinks, track)
  local body, trips = ssa(program), {}
  track(body)
  ir.walk(body, function(statement) trips[#trips + 1] = statement.trips end)
  local origins = dependences.new(program.parameters, body).origins
  slicing.prune(body, slicing.slice({ body }, origins, { tensors = sinks, values = trips }))
  return body
end

---@param body tenon.ir.Statement[]
---@param facts tenon.ir.Dependences
---@param sources tenon.ir.Variable[]
---@param sinks tenon.ir.Variable[]
---@return tenon.ir.Reversal
local function plan_reversal(body, facts, sources, sinks)
  local active, wide, shadows = activity.find(body, sources, sinks), find_wide(facts), {}
  for variable in pairs(active) do
    if variable.type == "tensor" or variable.type == "stack" then
      shadows[variable] = activity.new_shadow(variable)
      if wide[variable] then shadows[variable].dtype = "float64" end
    end
  end
  local plan = { active = active, shadows = shadows, undone = {}, overwritten_loads = {} }
  plan.is_read_once, plan.is_written_once = touched_once(facts, sinks, sources), touched_once(facts, sources, sinks)
  return plan
end

---@param program tenon.ir.Program
---@param inputs integer[]
---@param outputs integer[]
---@param track fun(body: tenon.ir.Statement[])
---@return tenon.ir.Program
---@return integer[] shadowed
local function derive(program, inputs, outputs, track)
  local derived = ir.copy_program(program)
  local sources, sinks = activity.parameters_at(derived, inputs), activity.parameters_at(derived, outputs)
  local body = normalise(derived, sinks, track)
  local facts = dependences.new(derived.parameters, body)
  local plan = plan_reversal(body, facts, sources, sinks)
  local sweeps = taping(body, adjoint(body, facts, plan), facts, plan)
  plan.undone = undoing.choose(facts, plan.overwritten_loads)
  if next(plan.undone) then
    undoing.save_replaced(body, facts, plan.undone)
    facts = dependences.new(derived.parameters, body)
    sweeps = taping(body, adjoint(body, facts, plan), facts, plan)
  end

  local shadowed, gradients = activity.add_shadows(derived, plan.shadows), activity.shadows_of(sources, plan.shadows)
  sweeps = lowering.rename(sweeps)
  derived.name, derived.body = "vjp of " .. program.name, lowering.expand(sweeps)
  slicing.prune(sweeps, slicing.slice({ sweeps }, ir.origins(derived), { tensors = gradients }))
  derived.body = lowering.expand(sweeps)
  return derived, shadowed
end

--- Gives a program that takes the same parameters and then the adjoints of some, and the positions of those. An adjoint
--- comes in as the cotangent of its tensor's final elements, and an input's goes out as the gradient by its first
--- ones. What the program leaves in the other tensors is unspecified. Written tensors must overlap no others.
---@param program tenon.ir.Program
---@param inputs integer[] The positions of the tensors whose gradients are wanted.
---@param outputs integer[] The positions of the tensors whose cotangents are given. Those of the others must be zero.
---@return tenon.ir.Program
---@return integer[] shadowed
return function(program, inputs, outputs)
  return keep_checks(function(track) return derive(program, inputs, outputs, track) end)
end
