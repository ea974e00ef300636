require("tenon")
-- The program exports the C API itself. The module's is private until it is loaded again, by a path that is new to Lua.
if not pcall(require, "stopper") then
  local path = package.searchpath("tenon", package.cpath):gsub("tenon%.so$", "./%0")
  assert(package.loadlib(path, "*"))
end
local lists = require("spec.support.lists")
local stopper = require("stopper")
local work = require("spec.support.long_work")

local PRELUDE = [[
  warn("@off") -- a function that is stopped as it compiles must compile again
  work = dofile("spec/support/long_work.lua")
  function go() return (call[1](table.unpack(call, 2, call.n))) end
  function live()
    collectgarbage()
    collectgarbage()
    return tostring(tn.memory().live)
  end
]]

local function succeed(vm, source, time_limit)
  local status, text = vm:run(source, time_limit)
  assert.equal("ok", status, text)
  return text
end

local function open(threads)
  local vm = stopper.open(threads)
  succeed(vm, PRELUDE)
  return vm
end

local function prepare(vm, kind, name, size)
  succeed(vm, ("tn.manual_seed(1) call = table.pack(work.%s.%s(%s))"):format(kind, name, size or ""))
end

for _, threads in ipairs({ 1, 3 }) do
  describe(("on %d threads, work that would hardly end"):format(threads), function()
    for _, name in ipairs(lists.sorted_keys(work.endless)) do
      it("is stopped in " .. name, function()
        local vm <close> = open(threads)
        prepare(vm, "endless", name)
        assert.equal("cancelled", vm:cancel("go()", 0.02))
        local live = succeed(vm, "return live()")
        local status, message = vm:run("go()", 0.02)
        assert.equal("timed out", status, message)
        assert.matches("the time limit was reached", message, 1, true)
        assert.equal(live, succeed(vm, "return live()"))
        assert.equal("4999950000", succeed(vm, "return tostring(tn.arange(100000):sum():item())"))
      end)
    end
  end)

  describe(("on %d threads, work that is stopped ever later"):format(threads), function()
    local SIZE, DRAW = 1 << 18, "tn.manual_seed(2) result = go()"
    for _, name in ipairs(lists.sorted_keys(work.finite)) do
      it("comes out right in the end in " .. name, function()
        local vm <close> = open(threads)
        prepare(vm, "finite", name, SIZE)
        succeed(vm, DRAW .. " wanted, result = result:tobytes(), nil")
        local live = succeed(vm, "return live()")
        prepare(vm, "finite", name, SIZE) -- afresh, so that frozen weights are yet to be packed
        local limit, status, message = 1e-6, "timed out", nil
        while status == "timed out" do
          status, message = vm:run(DRAW, limit)
          limit = limit * 1.5
        end
        assert.equal("ok", status, message)
        succeed(vm, "assert(result:tobytes() == wanted, 'the result differs') result = nil")
        assert.equal(live, succeed(vm, "return live()"))
      end)
    end
  end)
end

describe("one call of LAPACK", function()
  it("is refused if it cannot end before the time limit", function()
    local vm <close> = open(1)
    succeed(vm, "matrix = tn.ones({}, { dtype = 'complex64' }):expand(6000, 6000)")
    local start = os.time()
    assert.equal("timed out", vm:run("tn.linalg_svd(matrix)", 20))
    assert.is_true(os.time() - start < 20)
  end)

  it("runs if it can", function()
    local vm <close> = open(1)
    assert.equal("1.0", succeed(vm, "return tostring(tn.linalg_svdvals(tn.eye(100)):amax():item())", 60))
  end)
end)
