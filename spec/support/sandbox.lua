-- Opens VMs with limits, and checks that one still works.

-- The C module calls the public API, so the library's symbols must be global. Lua opens each spelling of a path once.
assert(package.loadlib(assert(package.searchpath("tenon", package.cpath)):gsub("[^/]*$", "./%0", 1), "*"))

local sandbox = { open = require("limited_vm") }

--- Uses lazily loaded families, a library, each transform and a coroutine, and raises unless each gives what it should.
sandbox.WORK = [[
  local x = tn.tensor({ 1.0, 2.0, 3.0 })
  local function same(tensor, text) assert(table.concat(tensor:totable(), " ") == text, tostring(tensor)) end
  if lib then lib:close() end
  lib = tn.Library("work")
  lib:op("cube(Tensor x) -> Tensor", function(y) return y * y * y end, { fuse = true })
  local cube = tn.ops.work.cube
  same(cube(x), "1.0 8.0 27.0")
  local slope = tn.grad(function(y) return cube(y):sum() end)
  same(tn.jit(tn.vmap(slope))(x), "3.0 12.0 27.0")
  same(x:flip(0):sort():cumsum(0), "1.0 3.0 6.0")
  same(coroutine.wrap(function() return tn.eye(3):matmul(x)["1:"] end)(), "2.0 3.0")
  do
    local _ <close> = tn.metadata({ stage = "one" })
    assert(tn.graph(tn.sin, x).nodes[1].metadata.stage == "one")
  end
  assert(next(tn.graph(tn.sin, x).nodes[1].metadata) == nil)
]]

--- Runs a script that must succeed, and gives the string that it returns.
function sandbox.succeeds(vm, source)
  local status, text = vm:run(source)
  if status ~= "ok" then error(("%s: %s"):format(status, text), 2) end
  return text
end

return sandbox
