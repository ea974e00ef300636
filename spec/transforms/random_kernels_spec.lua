-- Derivatives and batches of random kernels, against their plain functions.
local expect = require("spec.support.expect")
local smooth_kernels = require("spec.support.smooth_kernels")
local tn = require("tenon")

local SEEDS = tonumber(os.getenv("TENON_KERNEL_SEEDS")) or 24
local STEP = 1e-6

--- Makes a function of x, w, y and z that gives the final y and z, stacked.
local function functional(kernel)
  return function(x, w, y, z)
    y, z = y:clone(), z:clone()
    kernel(x, w, y, z, 0.6)
    return tn.stack({ y, z })
  end
end

local function randn(...) return tn.randn({ ... }, { dtype = "float64" }) end
local function random_arguments() return { randn(3, 3), randn(3), randn(3, 3), randn(3, 3) } end

--- Chooses the arguments to differentiate by, since the program that is derived depends on that.
local function random_directions()
  local directions, wrt = random_arguments(), {}
  for i = 1, 4 do
    if math.random(4) > 1 or (i == 4 and not wrt[1]) then
      wrt[#wrt + 1] = i
    else
      directions[i] = tn.none
    end
  end
  return directions, wrt
end

local function central_difference(f, arguments, directions)
  local function moved(step)
    local nearby = {}
    for i, argument in ipairs(arguments) do
      nearby[i] = directions[i] == tn.none and argument or argument + step * directions[i]
    end
    return f(table.unpack(nearby))
  end
  return (moved(STEP) - moved(-STEP)) / (2 * STEP)
end

--- Gives the function that multiplies the gradient of `f` by the directions.
local function slope_of(f, directions, wrt)
  return function(...)
    local gradients, slope = { tn.grad(f, { wrt = wrt })(...) }, 0
    for k, i in ipairs(wrt) do
      slope = slope + (gradients[k] * directions[i]):sum()
    end
    return slope
  end
end

local function for_each_kernel(count, check)
  for seed = 1, count do
    local plain, source = smooth_kernels.random(seed)
    tn.manual_seed(seed)
    local is_right, problem = pcall(check, functional(tn.kernel(plain)), functional(plain), seed)
    if not is_right then error(("seed %d: %s\n%s"):format(seed, problem, source), 0) end
  end
end

describe("a random kernel", function()
  it("has the first derivatives of its plain function, in both modes", function()
    for_each_kernel(SEEDS, function(f, plain)
      local arguments, weights, directions, wrt = random_arguments(), randn(2, 3, 3), random_directions()
      local wanted = central_difference(plain, arguments, directions)
      local _, tangent = tn.jvp(f, arguments, directions)
      expect.close(tangent, wanted, 1e-6)
      local slope = slope_of(function(...) return (f(...) * weights):sum() end, directions, wrt)
      expect.close(slope(table.unpack(arguments)), (tangent * weights):sum(), 1e-11)
    end)
  end)

  it("has second derivatives in each order of the modes", function()
    for_each_kernel(SEEDS // 2, function(f, _, seed)
      local arguments, weights, directions, wrt = random_arguments(), randn(2, 3, 3), random_directions()
      local function loss(...) return (f(...):sin() * weights):sum() end
      local first = seed % 3 == 0 and function(...) return select(2, tn.jvp(loss, { ... }, directions)) end
        or slope_of(loss, directions, wrt)
      local others, by = random_directions()
      local _, curvature = tn.jvp(first, arguments, others)
      expect.close(curvature, central_difference(first, arguments, others), 1e-5)
      expect.close(slope_of(first, others, by)(table.unpack(arguments)), curvature, 1e-10)
    end)
  end)

  it("maps as a loop does, with its gradient and compiled", function()
    for_each_kernel(SEEDS // 2, function(f, _, seed)
      local function both(...)
        local gradient = tn.grad(function(...) return f(...):square():sum() end, { wrt = 2 })(...)
        return tn.cat({ f(...):flatten(), gradient })
      end
      local examples, batch, in_dims = { random_arguments(), random_arguments() }, {}, {}
      for i = 1, 4 do
        in_dims[i] = (i == seed % 4 + 1 or math.random(2) == 1) and math.random(-1, 0) or tn.none
        if in_dims[i] == tn.none then examples[2][i] = examples[1][i] end
        batch[i] = in_dims[i] == tn.none and examples[1][i] or tn.stack({ examples[1][i], examples[2][i] }, in_dims[i])
      end
      local mapped = tn.vmap(both, { in_dims = in_dims })
      local wanted = tn.stack({ both(table.unpack(examples[1])), both(table.unpack(examples[2])) })
      expect.close((seed % 2 == 0 and tn.jit(mapped) or mapped)(table.unpack(batch)), wanted, 1e-12)
    end)
  end)
end)
