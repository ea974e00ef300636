-- Statistics, and what is built on them: softmax, the normalisations and the losses.
local expect = require("spec.support.expect")
local tn = require("tenon")

local INF, NAN, T = math.huge, 0 / 0, tn.tensor

--- Short rows, long ones, and enough of each to be shared among threads.
local SHAPES = { { 700, 5 }, { 40, 1001 }, { 2, 20001 } }

local function standardized(x, dims, eps)
  local deviations = x:double() - x:double():mean(dims, true)
  return deviations / ((deviations * deviations):mean(dims, true) + eps):sqrt()
end

local function expect_near(got, wanted, tolerance)
  expect.shape(got, wanted.shape)
  local worst = ((got - wanted):abs() / wanted:abs():clamp_min(1)):amax():item()
  assert(worst <= tolerance, ("the error reaches %s"):format(worst))
end

describe("softmax", function()
  it("follows its formula along each dim", function()
    tn.manual_seed(1)
    for _, shape in ipairs(SHAPES) do
      for dim = 0, 1 do
        local x = tn.randn(shape) * 3
        local total = x:double():exp():sum(dim, true)
        expect_near(x:softmax(dim):log(), x - total:log(), 2e-6)
        expect_near(x:log_softmax(dim), x - total:log(), 2e-6)
        expect_near(x:logsumexp(dim, true), total:log(), 2e-6)
      end
    end
  end)

  it("takes large, infinite and no elements", function()
    local x = T({ { -INF, 3 }, { 900, 900 }, { -INF, -INF } })
    expect.equal(x:softmax(1), { 0, 1, 0.5, 0.5, NAN, NAN })
    expect.close(x:logsumexp(1), { 3, 900 + math.log(2), -INF })
    expect.shape(tn.zeros(2, 0):softmax(1), { 2, 0 })
    expect.equal(tn.zeros(2, 0):logsumexp(1), { -INF, -INF })
    expect.raises(function() return x:softmax(2) end, "dim 2 is out of range")
  end)

  it("gives a masked element no gradient", function()
    local gradient = tn.grad(function(x) return x:softmax(0)[1] end)(T({ -INF, 0, 0 }))
    expect.equal(gradient, { 0, 0.25, -0.25 })
  end)
end)

describe("variance", function()
  it("does not cancel far from 0, along any dims", function()
    tn.manual_seed(2)
    local x = tn.randn(30, 7, 501) * 0.25 + 1e6
    for _, dims in ipairs({ { 0 }, { 2 }, { 0, 2 }, { 0, 1, 2 } }) do
      expect_near(x:var(dims) * 16, (x:double() - 1e6):var(dims) * 16, 2e-6)
    end
    expect.equal(tn.full({ 1001 }, 10000.1):std(), 0)
  end)

  it("reduces a dim when given a number, and corrects as asked", function()
    local x = T({ { 1.0, 2.0 }, { 3.0, 6.0 } })
    expect.equal(x:var(0), { 2, 8 })
    expect.equal(x:var(false), 3.5)
    expect.equal(x:var(0, { correction = 2 }), { INF, INF })
    local deviation, mean = x:std_mean(1, false)
    expect.equal(deviation, { 0.5, 1.5 })
    expect.equal(mean, { 1.5, 4.5 })
    expect.raises(function() return x:long():var() end, "needs a float or complex tensor")
  end)
end)

describe("a norm", function()
  it("takes every order", function()
    local x = T({ 3.0, 0.0, -4.0 })
    for order, wanted in pairs({ [2] = 5, [1] = 7, [0] = 2, [3] = 91 ^ (1 / 3), [-1] = 0, [INF] = 4, [-INF] = 0 }) do
      expect.close(x:linalg_vector_norm(order), wanted)
    end
    expect.raises(function() return tn.zeros(0):linalg_vector_norm(INF) end, "needs at least one element")
  end)

  it("sums a whole tensor, whether or not its size has divisors", function()
    tn.manual_seed(7)
    for _, shape in ipairs({ { 300, 7, 11 }, { 20011 } }) do
      local x = tn.randn(shape)
      expect.close(x:linalg_vector_norm(), x:double():square():sum():sqrt())
      expect.close(x:linalg_vector_norm(1, { keepdim = true }), x:double():abs():sum(nil, true))
    end
  end)

  it(
    "does not overflow 16-bit floats on the way",
    function() expect.equal(T({ 3000, 4000 }):half():linalg_vector_norm(), 5000, "float16") end
  )

  it("has a gradient of 0 at 0, as the standard deviation has", function()
    for _, order in ipairs({ 2, 1, 0.5, 3 }) do
      expect.equal(tn.grad(function(x) return x:linalg_vector_norm(order) end)(tn.zeros(2)), { 0, 0 })
    end
    expect.equal(tn.grad(function(x) return x:std() end)(tn.ones(2)), { 0, 0 })
  end)
end)

describe("normalisation", function()
  it("by layer and by root mean square follows the formulas", function()
    tn.manual_seed(3)
    for _, shape in ipairs(SHAPES) do
      local x, weight, bias = tn.randn(shape) + 1e4, tn.randn(shape[2]), tn.randn(shape[2])
      expect_near(x:layer_norm({ shape[2] }, weight, bias), standardized(x, 1, 1e-5) * weight + bias, 3e-6)
      local root_mean_square = (x:double():square():mean(1, true) + 0.5):sqrt()
      expect_near(x:rms_norm({ shape[2] }, weight, 0.5), x / root_mean_square * weight, 2e-6)
    end
  end)

  it("by layer takes any strides, constant rows and empty ones", function()
    tn.manual_seed(8)
    local x = tn.randn(70, 90)
    expect.equal(x.T:layer_norm({ 70 }, nil, x[0]["69::-1"]), x.T:contiguous():layer_norm({ 70 }) + x[0]["69::-1"])
    expect.equal(tn.full({ 1001 }, 10000.1):layer_norm({ 1001 }), tn.zeros(1001))
    expect.shape(tn.zeros(3, 0):layer_norm({ 0 }), { 3, 0 })
  end)

  it("of 16-bit floats, and its gradients, round those of float32 once", function()
    tn.manual_seed(9)
    for _, dtype in ipairs({ "float16", "bfloat16" }) do
      for _, shape in ipairs({ { 700, 5 }, { 40, 1001 }, { 2, 40001 } }) do
        local x, change, length = tn.randn(shape):to(dtype), tn.randn(shape):to(dtype), shape[2]
        local weight, bias = tn.randn(length), tn.randn(length)
        local function normed(y, w, b) return y:layer_norm({ length }, w, b) end
        local got, got_pullback = tn.vjp(normed, x.T:contiguous().T, weight, bias)
        local wanted, pullback = tn.vjp(normed, x:float(), weight, bias)
        expect.equal(got, wanted:to(dtype), dtype)
        expect.equal(x:rms_norm({ length }), x:float():rms_norm({ length }):to(dtype), dtype)
        local got_gradients = { got_pullback(change) }
        for i, gradient in ipairs({ pullback(change:float()) }) do
          expect_near(got_gradients[i]:float(), gradient, i == 1 and 2 ^ -8 or 1e-5)
        end
      end
    end
  end)

  it("by group follows the formula in either memory order", function()
    tn.manual_seed(4)
    local x, weight = tn.randn(3, 6, 31, 33), tn.randn(6)
    local wanted = standardized(x:reshape(3, 2, -1), 2, 1e-5):reshape(x.shape) * weight:reshape(6, 1, 1)
    expect_near(x:group_norm(2, weight), wanted, 2e-6)
    expect_near(x:contiguous({ memory_format = "channels_last" }):group_norm(2, weight), wanted, 2e-6)
  end)

  it("has backward ops that agree with the gradients of the formulas", function()
    tn.manual_seed(5)
    local x, weight, bias, all =
      tn.randn(50, 6, 6):double(), tn.randn(6):double(), tn.randn(6):double(), { true, true, true }
    local cotangent = x:cos()
    local function compare(plain, forward, backward)
      local _, mean, rstd = forward(x, weight, bias)
      local _, pullback = tn.vjp(plain, x, weight, bias)
      local got = { backward(mean, rstd) }
      for i, wanted in ipairs({ pullback(cotangent) }) do
        expect_near(got[i], wanted, 1e-12)
      end
    end
    local function by_layer(input, w, b) return standardized(input, 2, 1e-5) * w + b end
    local function by_group(input, w, b)
      return standardized(input:reshape(50, 2, -1), 2, 1e-5):reshape(x.shape) * w:unsqueeze(1) + b:unsqueeze(1)
    end
    compare(
      by_layer,
      function(input, w, b) return input:native_layer_norm({ 6 }, w, b, 1e-5) end,
      function(mean, rstd) return cotangent:native_layer_norm_backward(x, { 6 }, mean, rstd, weight, bias, all) end
    )
    compare(
      by_group,
      function(input, w, b) return input:native_group_norm(w, b, 50, 6, 6, 2, 1e-5) end,
      function(mean, rstd) return cotangent:native_group_norm_backward(x, mean, rstd, weight, 50, 6, 6, 2, all) end
    )
  end)

  it("by batch updates the running statistics in training, and uses them otherwise", function()
    tn.manual_seed(6)
    local x, mean, variance = tn.randn(8, 3, 2000) * 2 + 5, tn.zeros(3), tn.ones(3)
    expect_near(x:batch_norm(nil, nil, mean, variance, true, 0.25, 1e-5, false), standardized(x, { 0, 2 }, 1e-5), 2e-6)
    expect.close(mean, x:mean({ 0, 2 }) / 4)
    expect.close(variance, 0.75 + x:var({ 0, 2 }) / 4)
    local wanted = (x - mean:reshape(3, 1)) / (variance:reshape(3, 1) + 0.5):sqrt()
    expect_near(x:batch_norm(nil, nil, mean:frozen(), variance:frozen(), false, 0.25, 0.5, false), wanted, 2e-6)
  end)

  it("by batch updates them under tn.grad and tn.jit too", function()
    local x, mean, variance = T({ { 1.0 }, { 3.0 } }), tn.zeros(1), tn.zeros(1)
    local function step(input) return input:batch_norm(nil, nil, mean, variance, true, 0.5, 0, false):sum() end
    expect.close(tn.grad(step)(x), { 0, 0 })
    expect.equal(tn.cat({ mean, variance }), { 1, 1 })
    tn.jit(step)(x)
    expect.equal(tn.cat({ mean, variance }), { 1.5, 1.5 })
  end)

  it("names the argument that does not fit", function()
    local x, two = tn.ones(1, 4), tn.ones(2)
    expect.raises(function() return x:layer_norm({ 2 }) end, "must end in normalized_shape")
    expect.raises(function() return x:layer_norm({ 4 }, two) end, "weight must have the shape [4], not [2]")
    expect.raises(function() return x:group_norm(0) end, "4 channels cannot be split into 0 groups")
    expect.raises(function() return x:native_group_norm(nil, nil, 1 << 62, 4, 4, 1, 0) end, "does not fit")
    expect.raises(function() return x:batch_norm(nil, nil, nil, nil, false, 0, 0, false) end, "give running_mean")
    expect.raises(function() return x:batch_norm(nil, nil, two, two, true, 0, 0, false) end, "running_mean must have")
    expect.raises(function() return x:batch_norm(nil, nil, x[0], x[0], true, 0, 0, false) end, "more than one value")
  end)
end)

describe("a loss", function()
  local scores = T({ { 1.0, 2.0, 4.0 }, { 0.0, -1.0, 3.0 } })

  it("is the same for classes as for their probabilities", function()
    local classes, weight = T({ 2, 0 }), T({ 0.5, 1, 2 })
    local chances = tn.eye(3)[classes]
    for _, smoothing in ipairs({ 0, 0.3 }) do
      local options = { reduction = 0, label_smoothing = smoothing }
      expect.close(
        scores:cross_entropy_loss(classes, weight, options),
        scores:cross_entropy_loss(chances, weight, options)
      )
    end
  end)

  it("leaves out ignored samples, even infinite ones, and weighs the rest", function()
    local log_chances = T({ { -1.0, -2.0 }, { -INF, -INF }, { -3.0, -5.0 } })
    local classes = T({ 0, -100, 1 })
    expect.equal(log_chances:nll_loss(classes), 3)
    expect.equal(log_chances:nll_loss(classes, T({ 3.0, 1.0 })), 2)
    expect.equal(tn.grad(function(x) return x:nll_loss(classes) end)(log_chances), { -0.5, 0, 0, 0, 0, -0.5 })
  end)

  it("refuses classes that are out of range, negative ones too", function()
    expect.raises(function() return scores:cross_entropy_loss(T({ 0, 3 })) end, "a class", "3")
    expect.raises(function() return scores:cross_entropy_loss(T({ 0, -1 })) end, "a class", "-1")
    expect.raises(function() return scores:nll_loss(T({ 0 })) end, "target must have the shape [2]")
    expect.raises(function() return scores:mse_loss(scores, 3) end, "reduction must be")
  end)

  it("has the gradients of its steps when its backward pass is fused, for any of its arguments", function()
    tn.manual_seed(2)
    for _, name in ipairs({ "mse_loss", "huber_loss", "binary_cross_entropy_with_logits" }) do
      for _, shape in ipairs({ { 3, 4 }, { 1050, 1001 } }) do
        local x, target = tn.randn(shape), tn.rand(shape)
        local function loss(a, b) return tn[name](a, b, 0):sin():sum() + tn[name](b, b) end
        for _, wrt in ipairs({ { 1 }, { 2 }, { 1, 2 } }) do
          local gradient = tn.grad(loss, { wrt = wrt })
          local got = { gradient(x, target) }
          for i, wanted in ipairs({ tn.vmap(gradient)(x:unsqueeze(0), target:unsqueeze(0)) }) do
            expect_near(got[i], wanted[0], 1e-6)
          end
        end
      end
    end
  end)

  it("makes only its gradient in a warm backward pass", function()
    local target = tn.randn(1050, 1001)
    local value, pullback = tn.vjp(function(x) return x:mse_loss(target) end, target * 3)
    pullback(value)
    local before = tn.memory().allocations
    local gradient = pullback(value)
    assert.equal(before + 1, tn.memory().allocations)
    expect_near(gradient, target * 4 * value / target:numel(), 1e-6)
  end)

  it("from logits is finite far out, and smooth at 0", function()
    local logits, truth = T({ -200.0, 0.0, 200.0 }), tn.ones(3)
    expect.close(logits:binary_cross_entropy_with_logits(truth, { reduction = 0 }), { 200, math.log(2), 0 })
    local gradient = tn.grad(function(x) return x:binary_cross_entropy_with_logits(truth, { reduction = 2 }) end)
    expect.close(gradient(logits), { -1, -0.5, 0 })
  end)

  it(
    "sums 16-bit floats without overflow",
    function() expect.equal(tn.full({ 1000 }, 100):half():mse_loss(tn.zeros(1000):half()), 10000, "float16") end
  )
end)
