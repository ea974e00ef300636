-- Batching: the program becomes the body of a parallel loop over the examples.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

--- Gives a program whose batched parameters have the batch as one more dim, in front. All the tensors that it writes
--- must be among them, and all must have the same size there.
---@param program tenon.ir.Program
---@param batched integer[] Positions of tensors, and at least one.
---@return tenon.ir.Program
return function(program, batched)
  local example = ir.copy_program(program)
  local parameters, assigned, b = {}, ir.assigned_in(example.body), builder.new()
  for i, parameter in ipairs(example.parameters) do
    parameters[i] = assigned[parameter] and ir.like(parameter) or parameter
  end
  for _, i in ipairs(batched) do
    local parameter = example.parameters[i]
    parameters[i] = ir.tensor(parameter.dtype, parameter.ndim + 1, parameter.has_unit_stride, parameter.name)
  end
  local loop = b:count(b:size(parameters[batched[1]], 0), function(index)
    for i, parameter in ipairs(example.parameters) do
      if parameters[i].ndim ~= parameter.ndim then
        b:assign(parameter, "row", parameters[i], index)
      elseif parameters[i] ~= parameter then
        b:assign(parameter, "move", parameters[i])
      end
    end
    table.move(example.body, 1, #example.body, #b.body + 1, b.body)
  end)
  loop.parallel = true
  return { name = "vmap of " .. program.name, parameters = parameters, body = b.body }
end
