local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local function square(x) return x * x end

-- By the check that must catch it: a body, and options.
local FAULTS = {
  vjp = { square, { vjp = function(cotangent, _, x) return cotangent * x end } },
  jvp = { square, { jvp = function(tangents, _, x) return tangents[1] * x end } },
  ["batch (vmap)"] = { function(x) return x:cumsum(0) end, { batch = function(_, x) return x:cumsum(0) end } },
  meta = { square, { meta = function(x) return x.T end } },
  lower = { square, { lower = function(x) return x * 2 end } },
  mutation = { function(x) return x:add_(1) * 2 end },
  aliasing = { function(x) return x.T end },
  repeatability = { function(x) return x + tn.rand_like(x) end },
  strides = { function(x) return x:as_strided(x.shape, { 4, 1 }) * 1 end },
  jit = { function(x) return x + os.clock() * 0 end },
}

describe("opcheck", function()
  local lib
  before_each(function() lib = tn.Library("spec") end)
  after_each(function() lib:close() end)

  for check, fault in pairs(FAULTS) do
    it("catches a fault of " .. check, function()
      local op = lib:op("faulty(Tensor x) -> Tensor", fault[1], fault[2])
      expect.raises(function() tn.opcheck(op, tn.randn(3, 4)) end, "spec::faulty fails the " .. check .. " check")
    end)
  end

  it("catches hand-written variants that disagree", function()
    local op = lib:op("square(Tensor x) -> Tensor", square)
    lib:op("square_(Tensor(a!) x) -> Tensor(a!)", function(x) return x:mul_(2) end)
    expect.raises(function() tn.opcheck(op, tn.randn(3)) end, "in-place variant")
    lib:op("square.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", function(x, out) return out:copy_(x) end)
    expect.raises(function() tn.opcheck(op, tn.randn(3)) end, "out variant")
  end)

  it("passes right ops, and leaves out what the options say", function()
    tn.opcheck(
      lib:op("square(Tensor x) -> Tensor", square, { vjp = function(g, _, x) return 2 * g * x end }),
      tn.randn(3)
    )
    tn.opcheck(lib:op("noisy(Tensor x) -> Tensor", FAULTS.repeatability[1], { nondeterministic = true }), tn.randn(3))
    tn.opcheck(lib:op("snap(Tensor x) -> Tensor", tn.round, { vjp = function(g) return g end, check_grad = false }))
    assert.same({ "spec::noisy", "spec::snap", "spec::square" }, tn.op_names("spec"))
  end)
end)

describe("tenon --check", function()
  it("checks every op that a file defines, and fails if one is wrong", function()
    local folder <close> = program.folder()
    local right = [[local lib = tn.Library("mine")
      lib:op("twice(Tensor x, int k) -> Tensor", function(x, k) return x * k end)
    ]]
    assert.same({ "1 passed, 0 failed\n", 0 }, { program.run({ "--check", folder:write("right.lua", right) }) })
    local wrong = right
      .. [[lib:op("bad(Tensor x) -> Tensor", tn.sin, {
      vjp = function(g) return g end, examples = function() return { { tn.ones(2) } } end })]]
    local output, status = program.run({ "--check", folder:write("wrong.lua", wrong) })
    assert.matches("^FAIL mine::bad fails the vjp check.*\n1 passed, 1 failed\n$", output)
    assert.equal(1, status)
    assert.matches("defines no ops", (program.run({ "--check", folder:write("none.lua", "") })))
  end)

  it("passes every bundled library", function()
    local output, status = program.run({ "--check", "aten", "tenon", "ops/et_vk.lua" })
    assert.equal(0, status, output)
    tn.opcheck("prims")
  end)
end)
