-- Index strings. What one selects must be elements of the tensor, each once, and assigning must change just those.
local support = require("spec.fuzz.support")
local tn = require("tenon")

local numbered = tn.arange(1, 61):reshape(3, 4, 5)

local function run(input)
  local is_valid, selected = support.try(input, function() return numbered[input] end)
  if not is_valid or input:find("^[%a_][%w_]*$") and input ~= "None" then return end -- A name is a field or a method.
  local target = numbered:clone()
  target[input] = 0
  assert(target:eq(0):sum():item() == selected:numel(), "assigning changed another number of elements")
  assert((numbered - target):sum():item() == selected:sum():item(), "assigning changed other elements")
end

return {
  run = run,
  seeds = { "1:3, ..., ::-1", "0", "None, -1, 2:", ":, :, 4:0:-2", "...,None,", " -3 : +2 : 1 " },
  words = { "...", "None", ":", "::", ",", "-", " ", "0", "9223372036854775807", "-9223372036854775808", "1e3", "0x1" },
}
