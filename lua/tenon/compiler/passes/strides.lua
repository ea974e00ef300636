-- Specialises a program on which of its tensors have the stride 1 in their last dim.
local ir = require("tenon.compiler.ir")

---@param program tenon.ir.Program
---@param has_unit_stride table<integer, boolean> By the position of each parameter.
---@return tenon.ir.Program
return function(program, has_unit_stride)
  local special, is_strided = ir.copy_program(program), {}
  for i, parameter in ipairs(special.parameters) do
    is_strided[parameter] = not has_unit_stride[i]
  end
  for variable, origins in pairs(ir.origins(special)) do
    variable.has_unit_stride = variable.ndim > 0
    for origin in pairs(origins) do
      if is_strided[origin] then variable.has_unit_stride = false end
    end
  end
  return special
end
