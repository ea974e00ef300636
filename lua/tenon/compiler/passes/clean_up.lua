-- Makes a program smaller and plainer, in place, and keeps every bit of what it computes. No statement comes to run
-- where it did not, so the derivatives of the result are still those of the path taken. The targets do the rest, such
-- as moving invariant code out of loops.
local remove_dead_code = require("tenon.compiler.passes.dead_code")
local simplify = require("tenon.compiler.passes.simplify")
local tidy_control = require("tenon.compiler.passes.control")

---@param program tenon.ir.Program
---@return tenon.ir.Program
return function(program)
  tidy_control(program)
  simplify(program)
  remove_dead_code(program)
  tidy_control(program)
  return program
end
