-- A short seeded run of each fuzz target. `make fuzz` runs them at length, guided by coverage.
local support = require("spec.fuzz.support")

local RUNS = 2000

describe("the fuzz target", function()
  for _, name in ipairs({ "schemas", "slices", "headers", "csv", "kernels", "verifier", "programs", "exported" }) do
    it(name .. " survives its seeds and changes to them", function()
      local target = require("spec.fuzz." .. name)
      local run = support.runner(target)
      math.randomseed(7)
      for i = 1, target.short_runs or RUNS do
        local input = target.seeds[i] or support.mutant(target)
        local survived, fault = pcall(run, input)
        if not survived then error(("%s\nfor the input %q"):format(fault, input)) end
      end
    end)
  end

  it("tells an accidental error from a deliberate one", function()
    assert.error_matches(function() support.try("", string.rep) end, "accidental")
  end)
end)
