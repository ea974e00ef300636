local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

describe("wrong and extreme arguments", function()
  it("never crash, hang or slip in any op, function or method", function()
    local output, status = program.run({ prefix = "timeout 300", "spec/support/misuse.lua", "12", "1" })
    assert.is_nil(output:match("slip in [^\n]*\n[^\n]*"))
    assert.equal(0, status, output:sub(-2000))
    assert.matches("aten::convolution, seed 12", output, 1, true)
  end)

  it("leave no buffer behind", function()
    local misuse = require("spec.support.misuse")
    local function live_after_calls()
      for _, target in ipairs({ "aten::cat", "aten::sort", "aten::matmul", "tn.tensor", "tn.to_dlpack", "[]=" }) do
        for seed = 1, 100 do
          misuse.call(target, seed)
        end
      end
      collectgarbage()
      collectgarbage()
      return tn.memory().live
    end
    local warm = live_after_calls()
    assert.is_true(live_after_calls() <= warm)
  end)

  it("are refused at the caller's line, in the caller's terms", function()
    local x, here = tn.ones(2), "robustness_spec.lua"
    expect.raises(function() x:get("0") end, here, "an index must be an integer, not the string '0'")
    expect.raises(function() x:iter(0.5) end, here, "a dim must be an integer")
    expect.raises(function() x.element_size() end, here, "colon")
    expect.raises(function() tn.manual_seed("x") end, here, "a seed must be an integer")
    expect.raises(function() tn.frombytes(3, "int8") end, here, "needs a string")
    expect.raises(function() tn.to_dlpack(3) end, here, "to_dlpack needs a tensor")
    expect.raises(function() tn.check(false, "%d rows", "no") end, here, "%d rows [no]")
    expect.raises(function() tn.fori_loop(-2, math.maxinteger, error, x) end, here, "2^63 or more rounds")
    expect.raises(function() pairs(x) end, here, "x:iter")
    expect.raises(function() return x[{ row = 1 }] end, here, "must be a list")
    expect.raises(function() return x + { other = 1 } end, here, "tn.tensor")
    expect.raises(function() return tn.ops.aten.sinn end, "did you mean 'sin'")
  end)
end)

describe("a script", function()
  local lib
  before_each(function() lib = tn.Library("rough") end)
  after_each(function() lib:close() end)

  it("may redefine an op from inside its body", function()
    local op = lib:op("f(Tensor x) -> Tensor", function(x)
      lib:close()
      lib = tn.Library("rough")
      lib:define("f(Tensor a, Tensor[] b, Tensor[] c, Tensor d) -> Tensor")
      return x + 1
    end)
    expect.raises(function() op(tn.ones(1)) end, "redefined while it ran")
  end)

  it("may override a kernel from a finalizer, in the middle of a call", function()
    local output, status = program.run({
      "-e",
      [[local library, rounds = nil, 0
        local ones, long_list = tn.ones(1), tn.ones(1000):long():totable() -- gathering the list allocates
        local function arm()
          setmetatable({}, { __gc = function()
            library = library or tn.Library("aten", "IMPL")
            library:impl("expand", function(x) return x end)
          end })
        end
        warn("@off")
        collectgarbage("generational", 1)
        while rounds < 100 do
          arm()
          while not library do pcall(tn.expand, ones, long_list) end
          library:close()
          library, rounds = nil, rounds + 1
        end
        print(tn.expand(1, { 2 }):numel())]],
    })
    assert.same({ "2\n", 0 }, { output, status })
  end)

  it("cannot change the ops by assigning to them, or by replacing a method that their bodies use", function()
    expect.raises(function() tn.ops.aten.select = print end, "tn.Library")
    local x = tn.ones(2, 3)
    local reshape = tn.register_function("reshape", function() return "mine" end)
    local mine, succeeded, flat = x:reshape(6), pcall(tn.flatten, x)
    tn.register_function("reshape", reshape)
    assert.same({ "mine", true }, { mine, succeeded })
    expect.shape(flat, { 6 })
    expect.shape(x:reshape(6), { 6 })
  end)

  it("gets results of the types and the freshness that the schema promises", function()
    local twice = lib:op("twice(Tensor x) -> (Tensor, Tensor)", function(x)
      local y = x + 1
      return y, y[":"]
    end)
    local first, second = twice(tn.zeros(2))
    first:zero_()
    expect.equal(second, { 1, 1 })
    local whole, real, absent = lib:op("kinds() -> (int, float, Tensor?)", function() return 1.0, 1, tn.none end)()
    assert.same({ "integer", "float" }, { math.type(whole), math.type(real) })
    assert.is_nil(absent)
  end)
end)
