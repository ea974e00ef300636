local expect = require("spec.support.expect")
local programs = require("spec.support.programs")
local tn = require("tenon")

-- TENON_SPEC_ROUNDS=20 searches twenty times as far.
local ROUNDS = tonumber(os.getenv("TENON_SPEC_ROUNDS") or "1")

local SMALL = { { 4, 4 }, { 3, 5 }, { 2, 3, 4 }, { 2, 2, 2, 3 }, { 7 }, { 1, 6 } }
-- Past one tile, and past the size at which work is shared between threads.
local LARGE = { { 17, 300 }, { 130, 130 }, { 3, 9000 }, { 2, 70, 257 }, { 5000, 3 } }

local function agree(got, wanted, tolerance)
  for i, x in ipairs(wanted) do
    assert.equal(x.dtype, got[i].dtype)
    expect.shape(got[i], x.shape)
    local a, b = got[i]:double(), x:double()
    local is_near = (a - b):abs():le(tolerance * (1 + b:abs():amax())) | a:eq(b) | (a:ne(a) & b:ne(b))
    if not is_near:all():item() then expect.close(a, b, tolerance) end
  end
end

local function for_programs(count, options, check)
  for seed = 1, count * ROUNDS do
    local run, inputs, text = programs.random(seed, options)
    local is_right, problem = pcall(check, run, inputs)
    if not is_right then error(("%s\n%s"):format(problem, text), 0) end
  end
end

local function matches_eager(backend)
  return function(run, inputs)
    local changed = programs.copies_of(inputs)
    local wanted, compiled = run(changed), tn.jit(run, { backend = backend })
    for _ = 1, 2 do
      local given = programs.copies_of(inputs)
      agree(compiled(given), wanted, 2e-5)
      agree(given, changed, 2e-5)
    end
  end
end

local function total(results)
  local sum = 0
  for i, x in ipairs(results) do
    sum = sum + (x * i):sin():sum()
  end
  return sum
end

describe("random programs", function()
  for backend, counts in pairs({ reference = { 60, 5 }, cpu = { 300, 40 }, native = { 8, 6 } }) do
    it("give eager's results and writes on the " .. backend .. " backend", function()
      for_programs(counts[1], { shapes = SMALL, length = 14 }, matches_eager(backend))
      for_programs(counts[2], { shapes = LARGE, length = 10 }, matches_eager(backend))
    end)
  end

  it("give under vmap what a loop does", function()
    for_programs(100, { shapes = SMALL, length = 10 }, function(run, inputs)
      local examples, batch = {}, {}
      for k = 1, 3 do
        examples[k] = { inputs[1] * k, inputs[2] - k, inputs[3] / k }
      end
      for i = 1, #inputs do
        batch[i] = tn.stack({ examples[1][i], examples[2][i], examples[3][i] })
      end
      local results = tn.vmap(run)(batch)
      for k, example in ipairs(examples) do
        local i = k - 1
        local function kth(list) return { list[1][i], list[2][i], list[3][i], list[4] and list[4][i] } end
        agree(kth(results), run(example), 2e-5)
        agree(kth(batch), example, 2e-5)
      end
    end)
  end)

  it("have gradients that match finite differences, in both modes and compiled", function()
    for_programs(60, { shapes = SMALL, length = 10, is_smooth = true }, function(run, inputs)
      local function loss(given) return total(run(programs.copies_of(given))) end
      local gradients, directions, ahead, behind, slope = tn.grad(loss)(inputs), {}, {}, {}, 0
      for i, x in ipairs(inputs) do
        directions[i] = x:randn_like()
        ahead[i], behind[i] = x + 1e-7 * directions[i], x - 1e-7 * directions[i]
        slope = slope + (gradients[i] * directions[i]):sum()
      end
      agree({ slope }, { (loss(ahead) - loss(behind)) / 2e-7 }, 1e-5)
      agree({ (select(2, tn.jvp(loss, { inputs }, { directions }))) }, { slope }, 1e-9)
      agree(tn.jit(tn.grad(loss))(inputs), gradients, 1e-9)
    end)
  end)
end)
