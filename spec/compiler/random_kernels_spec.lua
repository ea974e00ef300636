-- Every target for the CPU gives the interpreter's bits, on seeded random kernels. TENON_KERNEL_SEEDS asks for more.
local kernels = require("spec.support.kernels")
local random_kernels = require("spec.support.random_kernels")

local SEEDS, CALLS = tonumber(os.getenv("TENON_KERNEL_SEEDS")) or 100, 3
local NATIVE_EVERY = 50 -- each takes a run of the C compiler

describe("a random kernel", function()
  it("gives what the interpreter gives", function()
    local failures = 0
    for seed = 1, SEEDS do
      math.randomseed(seed)
      local source = random_kernels.source()
      local f = assert(load(source, "=random"))()
      local targets = { "portable", "machine", seed % NATIVE_EVERY == 0 and "native" or nil }
      for _ = 1, CALLS do
        local agrees, fault, failure = pcall(kernels.agree, f, random_kernels.arguments(), targets)
        if not agrees then error(("seed %d, %s\n%s"):format(seed, fault, source)) end
        failures = failures + (failure and 1 or 0)
      end
    end
    -- Kernels that all failed early, or never did, would show little.
    assert.is_true(failures > 0 and failures < SEEDS * CALLS / 3, failures .. " calls failed")
  end)
end)
