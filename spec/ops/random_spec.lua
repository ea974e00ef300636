-- Seeds are fixed, and the statistical bounds are about 5 standard deviations wide.
local expect = require("spec.support.expect")
local threads = require("spec.support.threads")
local tn = require("tenon")

local COUNT = 200000

local function expect_near(value, wanted, deviation)
  assert(math.abs(value - wanted) < 5 * deviation, ("%g is too far from %g"):format(value, wanted))
end

--- Pearson's test that integers from 0 have the given probabilities.
local function expect_frequencies(values, probabilities)
  local expected = probabilities:double() * values:numel()
  local counts = values:flatten():long():bincount({ minlength = #probabilities })
  local freedom = #probabilities - 1
  assert.is_true(((counts - expected):square() / expected):sum():item() < freedom + 5 * math.sqrt(2 * freedom))
end

local function expect_even(values, kinds) expect_frequencies(values, tn.full({ kinds }, 1 / kinds)) end

local function expect_uniform(values) expect_even((values:double() * 64):floor(), 64) end

local function expect_normal(values, mean, std)
  local standard = (values:double() - mean) / std
  expect_uniform((1 + (standard / math.sqrt(2)):erf()) / 2)
  expect_near(standard:square():mean():item(), 1, math.sqrt(2 / values:numel()))
end

local DRAWS = {
  rand = function(generator) return tn.rand({ 20001 }, { generator = generator }) end,
  randn = function(generator) return tn.randn({ 20001 }, { generator = generator, dtype = "bfloat16" }) end,
  randint = function(generator) return tn.randint(3 << 61, { 20001 }, { generator = generator }) end,
  randperm = function(generator) return tn.randperm(100, { generator = generator }) end,
  normal = function(generator) return tn.normal(tn.ones(99), tn.ones(99), { generator = generator }) end,
  uniform_ = function(generator) return tn.empty(99):uniform_(2, 3, { generator = generator }) end,
  bernoulli = function(generator) return tn.full({ 99 }, 0.5):bernoulli({ generator = generator }) end,
  multinomial = function(generator) return tn.ones(300, 99):multinomial(7, { generator = generator }) end,
}

describe("generators", function()
  it("give the published answer of Philox4x32-10 for a zero key and counter", function()
    local words = tn.tensor({ 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8 })
    expect.equal(tn.rand({ 4 }, { generator = tn.Generator(0) }), (words >> 8) / (1 << 24))
  end)

  it("give the same bits on every instruction set", function()
    local function checksum(dtype)
      return tn.randn({ 5000 }, { generator = tn.Generator(7), dtype = dtype }):view("int32"):sum():item()
    end
    assert.same({ -61540474503, -229041390174 }, { checksum("float32"), checksum("float64") })
  end)

  for name, draw in pairs(DRAWS) do
    it("replay " .. name .. " from a saved state, on any number of threads", function()
      local generator = tn.Generator(3)
      local first, state = draw(generator), generator:get_state()
      local second = draw(generator)
      assert.is_true(first:tobytes() ~= second:tobytes())
      expect.equal(threads.agreed(function() return draw(tn.Generator():set_state(state)) end), second)
    end)
  end

  it("follow manual_seed, and leave each other alone", function()
    tn.manual_seed(5)
    local own = tn.rand({ 9 }, { generator = tn.Generator(5) })
    expect.equal(tn.rand(9), own)
  end)

  it("are not advanced by meta tensors", function()
    local state = tn.default_generator:get_state()
    local x = tn.rand({ 2, 3 }, { device = "meta" })
    for _, drawn in ipairs({ x, x:randn_like(), x:bernoulli(), x:dropout(0.5, true), x:multinomial(3) }) do
      assert.equal("meta", drawn.device)
      expect.shape(drawn, { 2, 3 })
    end
    assert.same(state, tn.default_generator:get_state())
  end)

  it("have no correlation between neighbouring elements, draws or seeds", function()
    local generator = tn.Generator(1)
    local function draw(from) return tn.randn({ COUNT }, { generator = from }) end
    local x = draw(generator)
    for _, other in ipairs({ x:roll(1), x:roll(1024), draw(generator), draw(tn.Generator(2)) }) do
      expect_near((x * other):mean():item(), 0, COUNT ^ -0.5)
      expect_near((x * other):square():mean():item(), 1, math.sqrt(8 / COUNT))
    end
  end)
end)

describe("distributions:", function()
  before_each(function() tn.manual_seed(1) end)

  for _, dtype in ipairs({ "float32", "float64" }) do
    it("rand and uniform_ are uniform in " .. dtype, function()
      expect_uniform(tn.rand({ COUNT }, { dtype = dtype }))
      expect_uniform((tn.empty({ COUNT }, { dtype = dtype }):uniform_(-3, 5):double() + 3) / 8)
    end)

    it("randn and normal_ are normal in " .. dtype, function()
      expect_normal(tn.randn({ COUNT }, { dtype = dtype }), 0, 1)
      expect_normal(tn.empty({ COUNT }, { dtype = dtype }):normal_(3, 0.5), 3, 0.5)
    end)
  end

  it("randn is the Box-Muller transform of the bits that rand uses, to full precision", function()
    local function draw(op) return op({ 1000, 2 }, { dtype = "float64", generator = tn.Generator(4) }) end
    local uniform, normal = draw(tn.rand), draw(tn.randn):abs()
    local radius, angle = (-2 * (uniform[":, 0"] + 2 ^ -53):log()):sqrt(), (uniform[":, 1"] - 0.5) * (math.pi / 2)
    expect.close(normal:amax(1), radius * angle:cos(), 2e-15)
    expect.close(normal:amin(1), radius * angle:sin():abs(), 2e-15)
  end)

  it("uniform values stay below their bound after rounding", function()
    for _, dtype in ipairs({ "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz" }) do
      for _, range in ipairs({ { 0, 1 }, { -1, 0 }, { -4, -2 } }) do
        local x = tn.empty({ 50000 }, { dtype = dtype }):uniform_(table.unpack(range)):float()
        assert.is_true(x:amin():item() >= range[1] and x:amax():item() < range[2])
      end
    end
    expect.equal(tn.empty(99):uniform_(1, 1 + 2 ^ -23), tn.ones(99))
    expect.equal(tn.empty(2):uniform_(3, 3), { 3, 3 })
  end)

  it("complex values have independent parts", function()
    local z = tn.randn({ COUNT }, { dtype = "complex64" })
    expect_normal(z:view_as_real(), 0, math.sqrt(0.5))
    expect_near(z:normal_(2, 1):imag():mean():item(), 0, COUNT ^ -0.5)
    expect_uniform(z:rand_like():view_as_real())
  end)

  it("normal takes numbers and tensors, which broadcast", function()
    local mean, std = tn.arange(COUNT):double(), tn.tensor({ { 1.0 }, { 4.0 } })
    expect_normal(tn.normal(mean, 2) - mean, 0, 2)
    expect_normal(tn.normal(5, std:expand(2, COUNT))[1], 5, 4)
    expect_normal((tn.normal(mean, std) - mean) / std, 0, 1)
    expect_normal(tn.normal(-1, 3, { COUNT }), -1, 3)
  end)

  it("randint is unbiased, even where many words must be rejected", function()
    expect_even(tn.randint(-3, 4, { COUNT }) + 3, 7)
    expect_even(tn.empty({ COUNT }, { dtype = "float16" }):randint_like(5), 5)
    expect_even(tn.randint(2, { COUNT }, { dtype = "bool" }), 2)
    -- Without rejection, a third of these values would be twice as likely as the rest.
    expect_even(tn.randint(-(3 << 61), 3 << 61, { COUNT }) % 3, 3)
  end)

  it("randperm gives every order equally often", function()
    expect.equal(tn.randperm(1000, { dtype = "int16" }):sort(), tn.arange(1000), "int16")
    local ranks = {}
    for i = 1, 3000 do
      local order = tn.randperm(3)
      ranks[i] = 2 * order:get(0) + (order:get(1) < order:get(2) and 0 or 1)
    end
    expect_even(tn.tensor(ranks), 6)
  end)

  it("bernoulli follows its probabilities, exactly at 0 and 1", function()
    local means = tn.tensor({ 0, 0.25, 1 }):expand(COUNT, 3):bernoulli():mean(0):totable()
    assert.same({ 0, 1 }, { means[1], means[3] })
    expect_near(means[2], 0.25, 0.5 / math.sqrt(COUNT))
    expect_even(tn.empty({ COUNT }, { dtype = "uint8" }):bernoulli_(), 2)
    expect_frequencies(tn.empty(COUNT):bernoulli_(0.1), tn.tensor({ 0.9, 0.1 }))
    expect.equal(tn.empty(2, 2):bernoulli_(tn.tensor({ 0.0, 1.0 })), { 0, 1, 0, 1 })
  end)

  it("multinomial follows weights of any scale", function()
    local weights = tn.arange(1, 12):double()
    for _, scale in ipairs({ 1, 1e-300, 1e307 }) do
      expect_frequencies((weights * scale):multinomial(50000, true), weights / 66)
    end
    expect.equal(tn.eye(5):half():multinomial(3, true), tn.arange(5):unsqueeze(1):expand(5, 3))
  end)

  it("multinomial without replacement draws from what is left", function()
    local draws = tn.tensor({ 0.5, 0.3, 0.2, 0 }):expand(50000, 4):multinomial(3)
    expect.equal(draws:sort(), tn.arange(3):expand(50000, 3))
    expect_frequencies(draws[":, 0"], tn.tensor({ 0.5, 0.3, 0.2 }))
    expect_frequencies(draws[":, 1"][draws[":, 0"]:eq(0)] - 1, tn.tensor({ 0.6, 0.4 }))
  end)

  it("dropout zeroes and rescales only in training", function()
    local x = tn.full({ COUNT }, 3.0)
    local dropped = x:dropout(0.25, true)
    expect.close(dropped:unique(), { 0, 4 })
    expect_frequencies(dropped:ne(0), tn.tensor({ 0.25, 0.75 }))
    expect.equal(x:dropout(0.25, false), x)
    expect.equal(x:dropout(1, true), x:zeros_like())
  end)

  it("dropout takes torch.nn.functional's arguments too, and drops whole channels", function()
    local x = tn.ones(20, 30, 2, 2)
    expect.equal(x:dropout():unique(), { 0, 2 })
    expect.equal(x:dropout(0.75, { training = false }), x)
    for _, dropped in ipairs({ x:flatten(2):dropout1d(), x:dropout2d(), x:flatten(0, 1):unsqueeze(1):dropout3d() }) do
      expect.equal(dropped:view(600, 4):sum(1):unique(), { 0, 8 })
    end
    expect.raises(function() x:dropout1d() end, "2 or 3 dims")
  end)

  it("gumbel_softmax chooses as the softmax would, with the soft choice's gradient", function()
    local chances = tn.tensor({ 0.5, 0.3, 0.2, 0 })
    local hard = chances:log():expand(50000, 4):gumbel_softmax(0.5, true)
    expect.equal(hard:unique(), { 0, 1 })
    expect_frequencies(hard:argmax(1), chances:slice(0, 0, 3))
    local gradient = tn.grad(function(logits, is_hard) return logits:gumbel_softmax(2, is_hard)[0] end)
    tn.manual_seed(1)
    local of_soft = gradient(chances, false)
    tn.manual_seed(1)
    expect.close(gradient(chances, true), of_soft)
  end)

  it("dropout's gradient has the mask of its result, and each example of a batch its own", function()
    local dropped, pullback = tn.vjp(tn.vmap(function(x) return x:dropout(0.5, true) end), tn.ones(2, 99))
    expect.equal(pullback(tn.ones(2, 99)), dropped)
    assert.is_true(dropped[0]:ne(dropped[1]):any():item())
  end)

  it("bad parameters are refused", function()
    local x = tn.tensor({ 0.5, 0, 1.5 })
    expect.raises(function() tn.rand({ 2 }, { dtype = "int32" }) end, "int32", "randint")
    expect.raises(function() tn.randn(1 << 40, 1 << 40) end, "too")
    expect.raises(function() x:uniform(2, 1) end, "at most")
    expect.raises(function() x:uniform(-3e38, 3e38) end, "too wide")
    expect.raises(function() tn.normal(x, -1) end, "std must be at least 0")
    expect.raises(function() tn.normal(x, -x) end, "standard deviations", "-1.5")
    expect.raises(function() tn.randint(3, 3, { 2 }) end, "less than")
    expect.raises(function() tn.randint(257, { 2 }, { dtype = "uint8" }) end, "uint8", "256")
    expect.raises(function() tn.randperm(2050, { dtype = "float16" }) end, "float16", "2049")
    expect.raises(function() tn.randperm(-1) end, "negative")
    expect.raises(function() x:bernoulli() end, "from 0 to 1", "1.5")
    expect.raises(function() x:dropout(0 / 0, true) end, "from 0 to 1")
    expect.raises(function() x:multinomial(4) end, "4 of 3", "without replacement")
    expect.raises(function() x:multinomial(3) end, "only 2")
    expect.raises(function() tn.stack({ x, x * 0 }):multinomial(1) end, "row 1", "all 0")
    for _, bad in ipairs({ -1, math.huge, 0 / 0 }) do
      expect.raises(function() tn.tensor({ 0.5, bad }):multinomial(1) end, "finite and at least 0", "index 1")
    end
  end)
end)
