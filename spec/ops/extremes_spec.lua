-- Values and derivatives far from 1: where a plain formula would overflow, underflow or cancel.
local expect = require("spec.support.expect")
local tn = require("tenon")

local INF, T = math.huge, tn.tensor

local function doubles(values) return T(values, { dtype = "float64" }) end

local function derivative(f)
  return tn.grad(function(x) return f(x):sum() end)
end

--- Each value is close to the wanted one in proportion, so that 0 does not pass for a tiny number.
local function expect_relative(got, wanted, tolerance)
  got, wanted = expect.flat(got), expect.flat(wanted)
  assert.are.equal(#wanted, #got)
  for i, b in ipairs(wanted) do
    local is_near = got[i] == b or math.abs(got[i] - b) <= (tolerance or 1e-5) * math.abs(b) and math.abs(b) < INF
    if not is_near then error(("value %d is %s, not %s"):format(i - 1, got[i], b), 2) end
  end
end

describe("a mean", function()
  it("is right where its sum overflows, plain, compiled and batched", function()
    for dtype, huge in pairs({ bfloat16 = 2.0 ^ 127, float32 = 2.0 ^ 127, float64 = 2.0 ^ 1023 }) do
      local x = T({ { huge, huge, -huge, huge }, { huge, huge, -INF, 0 }, { 1, 2, 3, 6 } }, { dtype = dtype })
      local function of_rows(rows) return rows:mean(1) end
      local function of_columns(rows) return rows.T:contiguous():mean(0) end
      for _, f in ipairs({ of_rows, of_columns, tn.jit(of_rows), tn.jit(of_columns), tn.vmap(tn.mean) }) do
        expect.equal(f(x), { huge / 2, -INF, 3 }, dtype)
      end
    end
  end)
end)

describe("a class that is nearly certain", function()
  it("keeps the digits of its small loss and gradient", function()
    local tail, scores = 1.3887944e-11, T({ { 25.0, 0.0 } })
    expect_relative(scores:log_softmax(1), { -tail, -25 })
    expect_relative((scores - 25):logsumexp(1), { tail })
    expect_relative(T({ 1.0, 1.0, -INF }):log_softmax(0), { -math.log(2), -math.log(2), -INF })
    local function loss(x) return tn.cross_entropy_loss(x, T({ 0 })) end
    expect_relative(loss(scores), { tail })
    expect_relative(derivative(loss)(scores), { -tail, tail })
  end)
end)

describe("scaling the input by a power of 2", function()
  local function norm(order)
    return function(x) return x:linalg_vector_norm(order, 1) end
  end
  local function distances(order)
    return function(x) return tn._cdist_forward(x, x:flip({ 1 }), order, nil) end
  end
  local function training(x) return tn.batch_norm(x, nil, nil, nil, nil, true, 0.1, 0, false) end

  -- Each function, and the power of the scale that its result takes.
  for name, case in pairs({
    ["the mean of rows"] = { function(x) return x:mean(1) end, 1 },
    ["std of all"] = { tn.std, 1 },
    ["std of rows"] = { function(x) return x:std(1) end, 1 },
    ["std of columns"] = { function(x) return x:std(0) end, 1 },
    ["the mean beside std"] = { function(x) return (select(2, x:std_mean(1))) end, 1 },
    ["std of complex numbers"] = { function(x) return x:complex(x:flip({ 0 })):std(1) end, 1 },
    ["the 2-norm"] = { norm(2), 1 },
    ["the 3-norm"] = { norm(3), 1 },
    ["the norm of order -2"] = { norm(-2), 1 },
    ["the norm of complex numbers"] = { function(x) return x:complex(x):linalg_vector_norm() end, 1 },
    ["Euclidean distances"] = { distances(2), 1 },
    ["distances of order 3"] = { distances(3), 1 },
    ["distances of pairs"] = { tn._pdist_forward, 1 },
    cosine_similarity = { function(x) return tn.cosine_similarity(x, x:flip({ 0 }), 1, 0) end, 0 },
    layer_norm = { function(x) return x:layer_norm({ 40 }, nil, nil, 0) end, 0 },
    group_norm = { function(x) return x:view(4, 4, 10):group_norm(2, nil, nil, 0) end, 0 },
    rms_norm = { function(x) return x:rms_norm({ 40 }, nil, 0) end, 0 },
    batch_norm = { training, 0 },
  }) do
    it("scales " .. name .. ", and its gradient, plain, compiled and batched", function()
      local f, power = table.unpack(case)
      local slope, batched = derivative(function(x) return f(x):flatten():cumsum(0) end), tn.vmap(f)
      for dtype, exponent in pairs({ float32 = 100, float64 = 900 }) do
        local x = (tn.arange(160, { dtype = dtype }) ^ 2):sin():view(4, 40) + 1.5
        for _, scale in ipairs({ 2.0 ^ exponent, 2.0 ^ -exponent }) do
          expect.close(f(x * scale) / scale ^ power, f(x), 2e-5)
          expect.close(tn.jit(f)(x * scale) / scale ^ power, f(x), 2e-5)
          expect.close(batched((x * scale):unsqueeze(0))[0] / scale ^ power, f(x), 2e-5)
          expect.close(slope(x * scale) / scale ^ (power - 1), slope(x), 2e-3)
        end
      end
    end)
  end
end)

describe("statistics", function()
  it("hold where only the sums overflow", function()
    expect_relative(T({ 1.5e19, -1.5e19, 1.5e19, -1.5e19 }):var(), { 3e38 })
    expect_relative({ T({ 3e38, 3e38, 3e38 }):var_mean() }, { 0, 3e38 })
    expect_relative(T({ 3e38, -3e38, 0 }):layer_norm({ 3 }), { 1.5 ^ 0.5, -(1.5 ^ 0.5), 0 })
  end)

  it("mend only the slices that need it, whatever the strides and the dtype", function()
    local rows = T({ { 3.0, 4.0 }, { 3e30, 4e30 }, { 0, 0 }, { 3e-30, 4e-30 }, { INF, 1 } })
    expect_relative(rows:linalg_vector_norm(2, 1), { 5, 5e30, 0, 5e-30, INF })
    expect_relative(rows.T:contiguous():linalg_vector_norm(2, 0), { 5, 5e30, 0, 5e-30, INF })
    expect_relative(rows:bfloat16():linalg_vector_norm(2, 1), { 5, 5e30, 0, 5e-30, INF }, 1e-2)
    expect.equal(T({ 3e30, 0 / 0 }):linalg_vector_norm(), 0 / 0)
    expect.equal(T({ 3e30, INF }):std(), 0 / 0)
  end)

  it("take a norm of a high order", function()
    expect_relative(T({ 300.0, 20.0 }):linalg_vector_norm(400), { 300 })
    expect_relative(T({ 0.01, 0.002 }):linalg_vector_norm(400), { 0.01 })
  end)
end)

describe("in the tails", function()
  local function bell(x) return math.exp(-math.abs(x)) / (1 + math.exp(-math.abs(x))) ^ 2 end

  it("sigmoid and tanh keep their slopes, to the third order", function()
    local x = T({ -25.0, 25.0 })
    expect_relative(derivative(tn.sigmoid)(x), { bell(25), bell(25) })
    expect_relative(select(2, tn.jvp(tn.tanh, { x }, { tn.ones(2) })), { 4 * bell(50), 4 * bell(50) })
    expect_relative(derivative(derivative(tn.sigmoid))(x), { bell(25), -bell(25) })
    expect_relative(derivative(derivative(derivative(tn.tanh)))(T({ 0.0, 25.0 })), { -2, 16 * bell(50) })
  end)

  local points = T({ -3e38, -1e25, -100, -25, -12, -1e-10, 1e-10, 1e-4, 0.9999999, 1.0000001, 12, 25, 100, 1e25, 3e38 })
  local functions = {
    approximate_gelu = function(x) return x:gelu({ approximate = "tanh" }) end,
    unbounded_softplus = function(x) return x:softplus(1, 1000) end,
    clamped_logit = function(x) return x:logit(0.01) end,
    atan2 = function(x) return x:atan2(x:ones_like()) end,
    hypot = function(x) return x:hypot(x:ones_like()) end,
    logaddexp = function(x) return x:logaddexp(x:zeros_like()) end,
    round = function(x) return x:round({ decimals = 3 }) end,
  }
  for name in ("acos acosh asin asinh atan atanh elu gelu log_sigmoid mish sigmoid silu softplus tanh"):gmatch("%S+") do
    functions[name] = tn[name]
  end
  for name, f in pairs(functions) do
    it(name .. " and two of its derivatives agree with float64", function()
      local x = points[f(points):isfinite()]
      for _, g in ipairs({ f, derivative(f), derivative(derivative(f)) }) do
        assert.is_true(g(x):double():allclose(g(x:double()), 1e-3, 1e-37))
      end
    end)
  end

  it("atan2 and hypot have slopes at tiny, huge and infinite points, and at the origin", function()
    local y, x = T({ 3e-25, 3e25, 1, INF, 0 }), T({ 4e-25, 4e25, INF, 1, 0 })
    expect_relative(derivative(function(t) return t:atan2(x) end)(y), { 1.6e24, 1.6e-26, 0, 0, 0 })
    expect_relative(derivative(function(t) return t:hypot(x) end)(y), { 0.6, 0.6, 0, 1, 0 })
  end)

  it(
    "logit keeps its digits near even odds",
    function() expect_relative(T({ 0.5 + 2 ^ -24, 0.5 - 3 * 2 ^ -25 }):logit(), { 2 ^ -22, -3 * 2 ^ -23 }) end
  )

  it("binary cross entropy keeps its digits, and takes infinite logits", function()
    local function loss(x) return tn.binary_cross_entropy_with_logits(x, T({ 1.0, 0.0 }), { reduction = 0 }) end
    local tail = bell(25)
    expect_relative(loss(T({ 25.0, -25.0 })), { tail, tail })
    expect_relative(derivative(loss)(T({ 25.0, -25.0 })), { -tail, tail })
    expect_relative(derivative(derivative(loss))(T({ -25.0, 25.0 })), { tail, tail })
    expect.equal(tn.cat({ loss(T({ INF, -INF })), loss(T({ -INF, INF })) }), { 0, 0, INF, INF })
    expect.equal(derivative(loss)(T({ -INF, INF })), { -1, 1 })
  end)
end)

describe("a masked score", function()
  it("adds nothing to a loss that gives it no weight", function()
    local scores, weights = T({ { -INF, 1, 1 }, { -INF, 1, 1 } }), T({ 0.0, 1.0, 1.0 })
    local function soft(x) return tn.cross_entropy_loss(x, T({ { 0, 0.25, 0.75 }, { 0, 1, 0 } })) end
    expect.close(soft(scores), math.log(2))
    expect.close(derivative(soft)(scores), { 0, 0.125, -0.125, 0, -0.25, 0.25 })
    expect.close(tn.cross_entropy_loss(scores, T({ 0, 1 }), weights), math.log(2))
    expect.close(tn.cross_entropy_loss(scores, T({ 1, 1 }), weights, 1, -100, 0.3), 0.9 * math.log(2))
  end)

  it("puts no NaN in the gradient of logsumexp, and nor does a huge one", function()
    local slope = derivative(function(x) return x:logsumexp(1):logsumexp(0) end)
    expect.close(slope(T({ { -INF, -INF }, { 1, 1 } })), { 0, 0, 0.5, 0.5 })
    expect.close(slope(T({ { 3e30, 3e30 } })), { 0.5, 0.5 })
    expect.close(slope(T({ { INF, 1 } })), { 1, 0 })
  end)
end)

describe("a number beside float64 tensors", function()
  it("keeps its digits as a weight, a mean or a cotangent", function()
    local x = doubles({ 0.5, -2 })
    for _, f in ipairs({
      function(k) return tn.binary_cross_entropy_with_logits(x, x:sigmoid(), k, k) end,
      function(k) return tn.normal(k, x:abs(), { generator = tn.Generator(1) }) end,
      function(k) return tn.threshold_backward(k, x, 0) end,
      function(k) return tn.silu_backward(x, k) end,
      function(k) return tn._softmax_backward_data(k, x, 0, "float64") end,
    }) do
      expect.equal(f(0.1), f(doubles(0.1)))
    end
  end)
end)

describe("an int4 product", function()
  local x = (tn.arange(256):float():sin() * 1e4 + 3e4):expand(3, 256):clone()
  x[":, 0"] = 0.3

  -- Every weight is 0, but for a 1 in the first column.
  for code, zero in pairs({ [8] = 0, [3] = 5 }) do
    it(("is as exact for one row as for many, where the code %d stands for 0"):format(code), function()
      local codes, pairs = tn.full({ 40, 128 }, code * 0x11, { dtype = "uint8" }), T({ 1.0, zero }):expand(8, 40, 2)
      codes[":, 0"] = code * 0x11 + 0x10
      for rows = 1, 3 do
        expect.close(tn.ops.tenon.int4_matmul(x:narrow(0, 0, rows), codes, 32, pairs), tn.full({ rows, 40 }, 0.3))
      end
    end)
  end

  it("gives an infinity of the right sign, and does not overflow early", function()
    local codes, pairs = tn.full({ 1, 16 }, 0x77, { dtype = "uint8" }), T({ { { 1.0, 0.0 } } })
    for _, first in ipairs({ INF, 2 ^ 127 }) do
      expect.equal(tn.ops.tenon.int4_matmul(tn.cat({ T({ first }), tn.zeros(31) }), codes, 32, pairs), -first)
    end
  end)
end)
