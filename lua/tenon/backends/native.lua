-- The `native` backend: the `cpu` backend's plan, with its tile programs and kernels compiled by the system's C compiler.
local assemble = require("tenon.backends.assembly")
local codegen = require("tenon.backends.codegen")
local core = require("tenon.core")
local toolchain = require("tenon.compiler.targets.toolchain")

---@param schedule tenon.Schedule
---@return userdata plan
return function(schedule)
  local plan = assemble(schedule, "native")
  local source, privates = codegen.source(core.programs_of(plan))
  if source then toolchain.load(source, function(path) return core.load_generated(plan, path, privates) end) end
  return plan
end
