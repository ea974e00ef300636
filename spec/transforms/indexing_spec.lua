-- What finite differences at ordinary points cannot tell about the indexing and ordering ops: ties, zeros, repeated
-- indices, gradients that are altered on purpose, batches of indices, and what can be recorded.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function double(values) return tn.tensor(values, { dtype = "float64" }) end

local function gradient_of_sum(f, x)
  return tn.grad(function(y) return f(y):sum() end)(x)
end

local function hessian_of_sum(f, x)
  return tn.vmap(function(direction)
    return gradient_of_sum(function(y) return gradient_of_sum(f, y) * direction end, x)
  end)(tn.eye(#x):double())
end

describe("gradients", function()
  it("go to the index along a dim, and are shared among ties without one", function()
    local x = double({ 3, 1, 3, 3 })
    expect.equal(gradient_of_sum(function(y) return y:max(0) end, x), { 1, 0, 0, 0 })
    expect.close(gradient_of_sum(tn.max, x), { 1 / 3, 0, 1 / 3, 1 / 3 })
    expect.close(gradient_of_sum(tn.median, x), { 1 / 3, 0, 1 / 3, 1 / 3 })
  end)

  it("go only to the value that stays at a repeated index", function()
    local function put(values) return double({ 0, 0 }):index_put({ tn.tensor({ 1, 0, 1 }) }, values) end
    expect.equal(gradient_of_sum(put, double({ 1, 2, 3 })), { 0, 1, 1 })
  end)

  it("of products are right at zeros, to second order", function()
    local function scattered(x) return double({ 1 }):scatter_reduce(0, tn.tensor({ 0, 0, 0 }), x, "prod") end
    for _, product in ipairs({ tn.prod, scattered, function(x) return x:cumprod(0)[-1] end }) do
      expect.equal(gradient_of_sum(product, double({ 2, 0, 3 })), { 0, 6, 0 })
      expect.equal(hessian_of_sum(product, double({ 2, 0, 3 })), { { 0, 3, 0 }, { 3, 0, 2 }, { 0, 2, 0 } })
      expect.equal(hessian_of_sum(product, double({ 0, 5, 0 })), { { 0, 0, 5 }, { 0, 0, 0 }, { 5, 0, 0 } })
    end
  end)

  it("of embeddings skip the padding row and scale by frequency, inside vmap too", function()
    local weight, indices = tn.ones(3, 1):double(), tn.tensor({ 0, 2, 2, 1, 1, -2 })
    expect.equal(gradient_of_sum(function(w) return w:embedding(indices, 1):mul_(2) end, weight), { 2, 0, 4 })
    expect.equal(gradient_of_sum(function(w) return w:embedding(indices, 0, true) end, weight), { 0, 1, 1 })
    expect.equal(
      gradient_of_sum(function(w) return w:embedding_bag(indices, indices["0:1"], true) end, weight),
      { 1, 1, 1 }
    )
    local function by_halves(w)
      return tn.vmap(function(half) return w:embedding(half, 2) end)(indices:view(2, 3))
    end
    expect.equal(gradient_of_sum(by_halves, weight), { 1, 3, 0 })
  end)
end)

describe("vmap", function()
  it("takes a batch of indices alone", function()
    tn.manual_seed(1)
    local x, batch = tn.randn(4, 3), tn.randint(0, 4, { 5, 4 })
    for _, f in ipairs({
      function(i) return x[i] end,
      function(i) return x:index_add(0, i, x) end,
      function(i) return x:searchsorted(i:view(4, 1)) end,
      function(i) return i:one_hot(4) end,
      function(i) return (x:embedding_bag(i, i["0:2"]:sort() * tn.arange(2), false, 2)) end,
      function(i) return x:repeat_interleave(i:argsort(), 0, { output_size = 6 }) end,
    }) do
      local results = tn.vmap(f)(batch)
      for k = 0, #batch - 1 do
        expect.equal(results[k], f(batch[k]))
      end
    end
  end)
end)

describe("jit", function()
  it("records assigning a number through a mask", function()
    local x = tn.tensor({ { -1, 2 }, { 3, -4 } })
    tn.jit(function(y)
      y[y:lt(0)] = 0
      y[{ 1, y[1]:gt(0) }] = 9
    end)(x)
    expect.equal(x, { { 0, 2 }, { 9, 0 } })
  end)

  it("checks indices on every call", function()
    local encode = tn.jit(function(classes) return classes:one_hot(2) end)
    expect.equal(encode(tn.tensor({ 1 })), { 0, 1 })
    expect.raises(function() encode(tn.tensor({ -1 })) end, "a class must be at least 0")
  end)

  it("explains that reading through a mask has no fixed shape", function()
    expect.raises(function()
      tn.jit(function(x) return x[x:gt(0)] end)(tn.ones(2))
    end, "depends on values")
  end)
end)
