-- Compares kernels with the interpreter.
local expect = require("spec.support.expect")
local internal = require("spec.support.internal")
local tn = require("tenon")

local kernels = {}

local compiled = setmetatable({}, { __mode = "k" })

--- Runs a function as a kernel on one of the CPU's targets.
function kernels.run(target, f, ...)
  local program, arguments = internal("tenon.compiler.frontend").specialise(tn.kernel(f).plain, ...)
  compiled[program] = compiled[program] or {}
  compiled[program][target] = compiled[program][target]
    or internal("tenon.compiler.targets.cpu").compile(program, target)
  compiled[program][target](table.unpack(arguments, 1, #program.parameters))
end

--- Two tensors hold the same values. All NaNs count as one, but 0 and -0 differ.
function kernels.check_identical(got, wanted, place)
  if got:tobytes() == wanted:tobytes() then return end
  local wanted_values = expect.flat(wanted)
  for i, a in ipairs(expect.flat(got)) do
    local b = wanted_values[i]
    local is_same = a == b and (a ~= 0 or 1 / a == 1 / b) or (a ~= a and b ~= b)
    if not is_same then error(("%s: value %d is %q, not %q"):format(place, i - 1, a, b), 0) end
  end
end

--- Lua 5.4.4 gives an earlier line than the right one for a division by zero, so there the words are compared.
local function place_of(message)
  return message:match("attempt to divide by zero") or message:match("'n%%0'") or message:match("^.-:%d+:")
end

--- Runs `f` in the interpreter and on each target, with fresh arguments from `make`. They must all leave the same
--- tensors, or all fail at the same line. Gives the interpreter's arguments, and its error if it had one.
function kernels.agree(f, make, targets)
  local wanted = table.pack(make())
  local is_done, failure = pcall(f, table.unpack(wanted, 1, wanted.n))
  for _, target in ipairs(targets or { "portable", "machine" }) do
    local got = table.pack(make())
    local has_run, message = pcall(kernels.run, target, f, table.unpack(got, 1, got.n))
    if has_run ~= is_done or not has_run and place_of(message) ~= place_of(failure) then
      error(("%s: %s\nthe interpreter: %s"):format(target, message or "no error", failure or "no error"), 0)
    end
    for i = 1, is_done and got.n or 0 do
      if tn.is_tensor(got[i]) then kernels.check_identical(got[i], wanted[i], ("%s, argument %d"):format(target, i)) end
    end
  end
  return wanted, not is_done and failure or nil
end

return kernels
