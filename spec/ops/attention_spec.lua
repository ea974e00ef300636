local expect = require("spec.support.expect")
local tn = require("tenon")

local attention = tn.scaled_dot_product_attention

local function random(...) return tn.randn({ ... }, { dtype = "float64" }) end

local function plain(query, key, value, bias)
  local scores = query:double():matmul(key:double().mT) / math.sqrt(query:size(-1))
  return (scores + (bias or 0)):softmax(-1):matmul(value:double())
end

local function bias_of(mask) return tn.where(mask, 0.0, -math.huge) end
local function causal_bias(queries, keys) return bias_of(tn.arange(keys):le(tn.arange(queries):unsqueeze(1))) end

local function near(got, wanted, tolerance)
  expect.shape(got, wanted.shape)
  expect.close((got:double() - wanted):abs():amax(), 0, tolerance or 1e-12)
end

describe("scaled_dot_product_attention", function()
  before_each(function() tn.manual_seed(1) end)

  for dtype, tolerance in pairs({ float64 = 1e-12, float32 = 5e-6, bfloat16 = 2 ^ -6 }) do
    it("agrees with the plain formula over several blocks in " .. dtype, function()
      for _, queries in ipairs({ 1, 5, 601 }) do
        local q = random(queries, 2, 20):to(dtype):transpose(0, 1)
        local k, v = random(2, 700, 20):to(dtype), random(1, 19, 700):to(dtype).mT
        local bias, mask = random(700, queries):to(dtype).T, random(2, 1, 700):gt(0)
        near(attention(q, k, v), plain(q, k, v), tolerance)
        near(attention(q, k, v, bias), plain(q, k, v, bias), tolerance)
        near(attention(q, k, v, mask), plain(q, k, v, bias_of(mask)), tolerance)
        near(attention(q, k, v, { is_causal = true }), plain(q, k, v, causal_bias(queries, 700)), tolerance)
      end
    end)
  end

  for dtype, tolerance in pairs({ float32 = 5e-6, float16 = 2 ^ -9, bfloat16 = 2 ^ -6 }) do
    it("agrees with it for a few queries and the usual sizes of heads in " .. dtype, function()
      for queries = 1, 18 do
        local keys = queries % 2 == 0 and 510 + queries or queries
        local q, mask = random(2, queries, 64):to(dtype), random(queries, keys):gt(0)
        local k, v = random(keys, 2, 64):to(dtype):transpose(0, 1), random(2, keys, 100):to(dtype)["..., 3:99"]
        mask[":, 0"] = true
        near(attention(q, k, v, mask), plain(q, k, v, bias_of(mask)), tolerance)
        near(attention(q, k, v, { is_causal = true }), plain(q, k, v, causal_bias(queries, keys)), tolerance)
      end
    end)
  end

  it("gives zeros to a query that sees no key, and goes on past a block that is all hidden", function()
    local q, k, v = random(2, 4), random(600, 4), random(600, 3)
    local mask = tn.stack({ tn.arange(600):lt(0), tn.arange(600):ge(550) })
    local got = attention(q, k, v, mask)
    expect.equal(got[0], { 0, 0, 0 })
    near(got[1], plain(q, k, v, bias_of(mask))[1])
    expect.equal(attention(q, k[":0"], v[":0"]), tn.zeros(2, 3))
  end)

  it(
    "treats each of many float32 queries by its own mask, however large or invalid the scores of the others",
    function()
      local q, k, v = random(83, 8):float(), random(300, 8):float(), random(300, 5):float()
      local index = tn.arange(300)
      local mask = index:lt(tn.arange(83):unsqueeze(1) * 3)
      mask[1], q[2], q[3][0] = index:ge(290), k[1] * 1000, 0 / 0
      local got, wanted = attention(q, k, v, mask), plain(q, k, v, bias_of(mask))
      expect.equal(got[0], tn.zeros(5))
      assert.is_true(got[3]:isnan():all():item())
      near(got["1:3"], wanted["1:3"], 5e-6)
      near(got["4:"], wanted["4:"], 5e-6)
      expect.equal(attention(q["4:"], k[":0"], v[":0"]), tn.zeros(79, 5))
    end
  )

  it("survives large scores and spreads NaN", function()
    local q = tn.tensor({ { 1000.0 }, { 0 / 0 } })
    local k, v = tn.tensor({ { 1.0 }, { 2.0 } }), tn.tensor({ { 5.0 }, { 7.0 } })
    expect.equal(attention(q, k, v), { 7, 0 / 0 })
  end)

  it("shares each key head among a group of query heads", function()
    local q, k, v, bias = random(2, 6, 3, 4), random(2, 2, 5, 4), random(2, 2, 5, 4), random(6, 3, 5)
    local function spread(x) return x:index_select(1, tn.arange(6) // (6 // x:size(1))) end
    near(attention(q, k, v, bias, { enable_gqa = true }), plain(q, spread(k), spread(v), bias))
    v = random(2, 3, 5, 4)
    near(attention(q, k, v, { enable_gqa = true }), plain(q, spread(k), spread(v)))
  end)

  it("takes lone queries that share their keys together", function()
    local q, k, v = random(2, 6, 1, 20), random(2, 2, 530, 20), random(2, 2, 530, 24)
    local function spread(x) return x:repeat_interleave(3, 1) end
    local mask, grouped = random(6, 1, 530):gt(0), { enable_gqa = true }
    near(attention(q, k, v, mask, grouped), plain(q, spread(k), spread(v), bias_of(mask)))
    near(attention(q, k, v, nil, 0, true, grouped), spread(v)[":, :, :1"])
    near(attention(q, k[0][0], v[0][0]), plain(q, k[0][0], v[0][0]))
    near(attention(q, k[0][0]:expand(6, 530, 20), spread(v)), plain(q, k[0][0], spread(v)))
    near(attention(q[0], k[":, :1"]:expand(2, 6, 530, 20), v[0][0]), plain(q[0], k[":, :1"], v[0][0]))
  end)

  it("stops at the last key that a mask shows, wherever that is", function()
    local q, k, v = random(3, 4), random(150, 4), random(150, 5)
    for last = 0, 149 do
      local mask = tn.arange(150):le(tn.tensor({ { last // 2 }, { last }, { 0 } }))
      near(attention(q, k, v, mask), plain(q, k, v, bias_of(mask)))
      near(attention(q, k, v, mask[1]), plain(q, k, v, bias_of(mask[1])))
    end
  end)

  it("joins the parts of a long cache, whatever each holds and however many threads there are", function()
    local q, k, v = random(5, 32):float(), random(5000, 32):float(), random(5000, 32):float()
    local index = tn.arange(5000)
    local mask = tn.stack({ index:ge(0), index:ge(4990), index:lt(3), index:lt(0), index:ge(0) })
    q[0], q[4][0] = k[2500] * 100, 0 / 0
    local got = attention(q, k, v, mask)
    near(got[":3"], plain(q, k, v, bias_of(mask))[":3"], 5e-6)
    expect.equal(got["3:"], tn.tensor({ { 0 }, { 0 / 0 } }):expand(2, 32))
    local threads = tn.get_num_threads()
    finally(function() tn.set_num_threads(threads) end)
    tn.set_num_threads(threads % 2 + 1)
    expect.equal(attention(q, k, v, mask), got)
  end)

  it("drops weights and scales up the rest", function()
    local q, k, identity = random(50, 4), random(40, 4), tn.eye(40):double()
    local weights, dropped = plain(q, k, identity), attention(q, k, identity, { dropout_p = 0.25 })
    near(dropped, tn.where(dropped:eq(0), 0, weights / 0.75))
    expect.close(dropped:eq(0):double():mean(), 0.25, 0.04)
  end)

  it("never holds all the scores, nor does its gradient", function()
    local x = tn.randn(4096, 8)
    local before = tn.memory()
    tn.grad(function(y) return attention(y, y, y, { is_causal = true }):sum() end)(x)
    assert.is_true(tn.memory().peak <= math.max(before.peak, before.live + 4096 * 4096 * 3))
  end)

  it("has the derivatives of the plain formula over several blocks", function()
    local primals = { random(2, 420, 3), random(1, 700, 3), random(2, 700, 2), random(2, 1, 700) }
    local cotangent, tangents = random(2, 420, 2), {}
    for i, x in ipairs(primals) do
      tangents[i] = x:randn_like()
    end
    for _, is_causal in ipairs({ false, true }) do
      local function derivatives(f)
        local _, pullback = tn.vjp(f, table.unpack(primals))
        return { select(2, tn.jvp(f, primals, tangents)), pullback(cotangent) }
      end
      local got = derivatives(function(q, k, v, bias) return attention(q, k, v, bias, 0, is_causal) end)
      local wanted = derivatives(
        function(q, k, v, bias) return plain(q, k, v, is_causal and bias + causal_bias(420, 700) or bias) end
      )
      for i = 1, 5 do
        near(got[i], wanted[i])
      end
    end
  end)

  it("says what is wrong", function()
    local x = tn.ones(4, 3, 2)
    expect.raises(function() return attention(x, x.mT, x) end, "[..., S, E]")
    expect.raises(function() return attention(x, x.mT, x, { dropout_p = 0.5 }) end, "[..., S, E]")
    expect.raises(function() return attention(x, x:double(), x) end, "one float dtype")
    expect.raises(function() return attention(x, x, x, tn.ones(2, 2)) end, "mask of [2, 2]")
    expect.raises(function() return attention(x, x, x, tn.ones(3, 3):long()) end, "bool or float")
    expect.raises(function() return attention(x, x[":2"], x[":2"]) end, "do not broadcast")
    expect.raises(function() return attention(x, x[":3"], x[":3"], { enable_gqa = true }) end, "must divide")
    expect.raises(function() return attention(x, x, x, { dropout_p = 2 }) end, "from 0 to 1")
  end)
end)
