-- Opens VMs with limits, and checks that one still works.

-- The C module calls the public API, so the library's symbols must be global. Lua opens each spelling of a path once.
assert(package.loadlib(assert(package.searchpath("tenon", package.cpath)):gsub("[^/]*$", "./%0", 1), "*"))

local sandbox = { open = require("limited_vm") }

do
  local file <close> = assert(io.open("spec/support/varied_work.lua"))
  sandbox.WORK = file:read("a")
end

--- Runs a script that must succeed, and gives the string that it returns.
function sandbox.succeeds(vm, source)
  local status, text = vm:run(source)
  if status ~= "ok" then error(("%s: %s"):format(status, text), 2) end
  return text
end

return sandbox
