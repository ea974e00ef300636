local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local MEGABYTE = 1 << 20

describe("memory", function()
  it("is let go at once by free and by <close>", function()
    collectgarbage()
    local before = tn.memory().live
    local kept
    do
      local x <close> = tn.empty(MEGABYTE)
      kept = x
      assert.equal(before + 4 * MEGABYTE, tn.memory().live)
    end
    assert.equal(before, tn.memory().live)
    assert.is_true(
      kept:is_deleted() and tn.memory().cached >= 4 * MEGABYTE and tn.memory().peak >= before + 4 * MEGABYTE
    )
    for _, use in ipairs({ tn.neg, tn.to_dlpack, function(x) return x.shape end }) do
      expect.raises(function() use(kept) end, "deleted")
    end
    expect.raises(function() tn.cat({ tn.ones(1), kept }) end, "deleted")
    assert.equal("tensor(<deleted>)", tostring(kept))
  end)

  for _, mode in ipairs({ "generational", "incremental" }) do
    it("stays bounded without calls to the " .. mode .. " collector, beside a large Lua heap", function()
      local output, status = program.run({
        "-e",
        ([[
          collectgarbage(%q)
          for _, tables in ipairs({ 0, 100000 }) do
            local ballast, x, most = {}, tn.ones(1 << 18), 0
            for i = 1, tables do ballast[i] = { i } end
            collectgarbage()
            for i = 1, 400 do
              x, ballast[i] = x * 1 + 1, {}
              most = math.max(most, tn.memory().live)
            end
            assert(most < 20e6 + 4096 * collectgarbage("count"), most)
          end]]):format(mode),
      })
      assert.same({ "", 0 }, { output, status })
    end)
  end

  it("reuses a large result that was dropped in old age, beside much larger weights", function()
    local output, status = program.run({
      "-e",
      [[
        local weights, count = tn.empty(64 << 20), 4 << 20
        local function age() for _ = 1, 4 do collectgarbage("step") end end
        for _ = 1, 6 do
          local _ = tn.empty(count)
          age()
        end
        assert(tn.memory().peak < 4 * (#weights + 2.5 * count), tn.memory().peak)]],
    })
    assert.same({ "", 0 }, { output, status })
  end)

  it("does not grow while large gradients are made and dropped", function()
    local output, status = program.run({
      "-e",
      [[
        local x = tn.randn(2560, 1024)
        local _, pullback = tn.vjp(function(y) return y:cumsum(1) end, x)
        collectgarbage()
        local held = tn.memory().live
        for _ = 1, 12 do
          pullback(x)
          assert(tn.memory().live - held < 3.5 * 4 * x:numel(), tn.memory().live - held)
        end]],
    })
    assert.same({ "", 0 }, { output, status })
  end)

  it("survives finalizers that free or resize tensors in the middle of an op", function()
    local victims, outcomes = {}, {}
    local trap = {
      __gc = function()
        outcomes[select(2, pcall(tn.add, tn.ones(3), 1, { out = victims.empty }))] = true
        victims.large:free()
      end,
    }
    for _ = 1, 300 do
      victims.empty, victims.large = tn.empty(0), tn.ones(100000)
      setmetatable({}, trap)
      local succeeded, result = pcall(function() return tn.cat({ victims.large, victims.large * 2 })["::2"]:sum() end)
      assert.is_true(succeeded and result:item() == 150000 or result:find("deleted") ~= nil)
    end
    collectgarbage()
    assert.matches("inside a finalizer", (next(outcomes)))
  end)
end)
