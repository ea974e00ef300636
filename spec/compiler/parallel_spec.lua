local internal = require("spec.support.internal")
local kernels = require("spec.support.kernels")
local threads = require("spec.support.threads")
local tn = require("tenon")

local function kernel_of(body)
  local source = "local tn = require('tenon') local function put(row, v) row:set(-1, v) end "
  return assert(load(source .. "return function(x, y, n, k) " .. body .. " end"))()
end

local function arguments(n, k)
  return function() return tn.arange(3000):reshape(1000, 3):double(), tn.arange(3000):double(), n, k end
end

describe("a parallel loop", function()
  for _, body in ipairs({
    "y:set(i, y:get(i) + x:get(-i, 0))",
    "local j = i + 1 y:set(j, y:get(i + 1) * 2)",
    "y:set(i - 1, y:get(i - 1) * 2 + i)",
    "y:set(i + k, y:get(k + i) * 2 + i)",
    "y:set(#y - 1 - i, y:get(#y - i - 1) * 2 + i)",
    "y:set(2 * i, y:get(2 * i + 1)) y:set(i * 2 + 1, i)",
    "put(x[i], x:get(i, 0) + x[i][1]:get())",
    "local row = k > 0 and x[i] or x[i + 0] row:set(0, row:get(1))",
    "local function pick(v) if v > 9 then return i + 1, v end return 1 + i, 0 end y:set(pick(y:get(i + 1)))",
    "for j in tn.parallel(3) do x:set(i, j, i * j) end",
    "local s = tn.scratch('int64', 2) s:set(i % 2, i) y:set(i, s:get(0))",
    "local v if i % 2 == 0 then goto continue end v = i y:set(i, v) ::continue::",
  }) do
    it("gives the serial result for " .. body, function()
      local f = kernel_of("for i in tn.parallel(n) do " .. body .. " end")
      assert.matches("parallel", tn.kernel(f):ir(arguments(1, 1)()))
      threads.with(2, function()
        for _, n in ipairs({ -1, 0, 1, 999.0, 1500, 3001, 5000 }) do
          kernels.agree(f, arguments(n, 5))
          kernels.agree(f, arguments(n, -2500))
        end
      end)
    end)
  end

  it("may have a constant count of one iteration or none", function()
    for count = -1, 2 do
      kernels.agree(kernel_of(("for i in tn.parallel(%d) do y:set(i, 7) end"):format(count)), arguments(1, 1))
    end
  end)

  it("is told from an ordinary loop that could not be one", function()
    local function holds(body)
      local f = tn.kernel(kernel_of("local v = 0 for i = 0, n do " .. body .. " end x:set(0, 0, v)")).plain
      local program = internal("tenon.compiler.frontend").specialise(f, arguments(1, 1)())
      for _, statement in ipairs(program.body) do
        if statement.op == "for" then
          return internal("tenon.compiler.passes.independence").holds(program, statement)
        end
      end
    end
    assert.is_true(holds("local w = i > 2 and 1 or 0.5 y:set(i, w)"))
    for _, body in ipairs({
      "v = v + i",
      "y:set(0, i)",
      "y:set(i - 1, i)",
      "if y:get(i) > 1 then break end y:set(i, 1)",
    }) do
      assert.is_false(holds(body), body)
    end
  end)
end)

describe("the scratch that a kernel keeps for its next call", function()
  it("counts as cached, and not as live", function()
    local y = tn.zeros(1)
    local use_scratch = tn.kernel(function(n) y:set(0, tn.scratch("float32", n):get(-1)) end)
    use_scratch(1)
    collectgarbage()
    collectgarbage()
    local live = tn.memory().live
    use_scratch(15 << 20)
    assert.equal(live, tn.memory().live)
    assert.is_true(tn.memory().cached >= 60 << 20)
  end)
end)
