-- Checks that the CPU targets do what the interpreter of the kernel IR does.
local internal = require("spec.support.internal")
local interpret = require("spec.support.ir_interpreter")
local cpu, printer = internal("tenon.compiler.targets.cpu"), internal("tenon.compiler.ir.printer")

--- All NaNs count as one value.
local function difference(got, want)
  if got:tobytes() == want:tobytes() then return nil end
  got, want = got:reshape(-1):totable(), want:reshape(-1):totable()
  for i, wanted in ipairs(want) do
    if ("%q"):format(got[i]) ~= ("%q"):format(wanted) then
      return ("element %d is %q, not %q"):format(i - 1, got[i], wanted)
    end
  end
end

local function outcome(run, make)
  local arguments, results = make()
  return select(2, pcall(run, table.unpack(arguments))), results or arguments
end

--- `make()` gives a list of fresh arguments, and perhaps a table of the tensors to compare in their place. What is
--- written before an error has to agree too. Gives the error's message, if there was one, and the interpreter's results.
---@param targets string[]?
return function(program, make, targets)
  local wanted_message, wanted = outcome(function(...) interpret(program, ...) end, make)
  for _, target in ipairs(targets or { "portable", "machine" }) do
    local message, got = outcome(cpu.compile(program, target), make)
    local fault = message ~= wanted_message and ("the error is %q, not %q"):format(message, wanted_message)
    for key, tensor in pairs(wanted) do
      local found = type(tensor) == "userdata" and difference(got[key], tensor)
      fault = fault or found and ("in %s, %s"):format(key, found)
    end
    if fault then error(("the %s target differs: %s\n%s"):format(target, fault, printer.format(program)), 2) end
  end
  return wanted_message, wanted
end
