-- Activity analysis: finds the floats, tensors and stacks that lie on a path from the inputs of a derivative to its
-- outputs. Only those get tangents or adjoints.
local ir = require("tenon.compiler.ir")
local partials = require("tenon.compiler.passes.autodiff.partials")

local activity = {}

---@alias tenon.ir.Shadows table<tenon.ir.Operand, tenon.ir.Variable> The variables for the derivatives of others.

--- Whether an operand can carry a derivative.
---@param operand tenon.ir.Operand?
---@return boolean
local function is_smooth(operand)
  if type(operand) ~= "table" then return false end
  return operand.type == "stack" or (operand.dtype or operand.type):find("^b?float") ~= nil
end

---@param edges table<tenon.ir.Variable, tenon.ir.Variable[]>
---@param starts tenon.ir.Variable[]
---@return tenon.ir.Variables
local function reachable(edges, starts)
  local reached, pending = {}, table.move(starts, 1, #starts, 1, {})
  while #pending > 0 do
    local variable = table.remove(pending)
    if not reached[variable] then
      reached[variable] = true
      local next_ones = edges[variable] or {}
      table.move(next_ones, 1, #next_ones, #pending + 1, pending)
    end
  end
  return reached
end

--- A tensor variable and all that it may show are active together, so that one variable can show all their shadows.
---@param body tenon.ir.Statement[]
---@param inputs tenon.ir.Variable[]
---@param outputs tenon.ir.Variable[]
---@return tenon.ir.Variables
function activity.find(body, inputs, outputs)
  local successors, predecessors = {}, {}
  local function flows(from, to)
    if not (is_smooth(from) and is_smooth(to)) then return end
    successors[from], predecessors[to] = successors[from] or {}, predecessors[to] or {}
    table.insert(successors[from], to)
    table.insert(predecessors[to], from)
  end
  ir.walk(body, function(statement)
    local op, result = statement.op, statement.result
    if op == "store" or op == "accumulate" or op == "push" then
      flows(statement[#statement], statement[1])
    elseif op == "load" or op == "pop" then
      flows(statement[1], result)
    elseif result and result.type == "tensor" then
      for _, shown in ipairs(statement) do
        flows(shown, result)
        flows(result, shown)
      end
    elseif is_smooth(result) and op ~= "stack" then
      for k in pairs(partials.of(statement)) do
        flows(statement[k], result)
      end
    end
  end)
  local active, useful = reachable(successors, inputs), reachable(predecessors, outputs)
  for variable in pairs(active) do
    active[variable] = is_smooth(variable) and useful[variable] or nil
  end
  return active
end

---@param program tenon.ir.Program
---@param positions integer[]
---@return tenon.ir.Variable[]
function activity.parameters_at(program, positions)
  local parameters = {}
  for i, position in ipairs(positions) do
    parameters[i] = program.parameters[position]
  end
  return parameters
end

--- A new variable for the derivative of another.
---@param variable tenon.ir.Variable
---@return tenon.ir.Variable
function activity.new_shadow(variable)
  local shadow = ir.like(variable, variable.name and "d_" .. variable.name)
  shadow.is_slot = nil
  return shadow
end

--- Appends the shadows of a program's parameters to them, and gives the positions of those that have one.
---@param program tenon.ir.Program
---@param shadows tenon.ir.Shadows
---@return integer[]
function activity.add_shadows(program, shadows)
  local parameters, shadowed = program.parameters, {}
  for i = 1, #parameters do
    if shadows[parameters[i]] then
      shadowed[#shadowed + 1], parameters[#parameters + 1] = i, shadows[parameters[i]]
    end
  end
  return shadowed
end

---@param variables tenon.ir.Variable[]
---@param shadows tenon.ir.Shadows
---@return tenon.ir.Variable[]
function activity.shadows_of(variables, shadows)
  local list = {}
  for _, variable in ipairs(variables) do
    list[#list + 1] = shadows[variable]
  end
  return list
end

return activity
