-- Running extremes, statistics of order and histograms, with NaN, infinities and ties.
local expect = require("spec.support.expect")
local tn = require("tenon")

local NAN, INF = 0 / 0, math.huge

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

describe("a running statistic", function()
  it("keeps NaN, and orders every integer dtype", function()
    local values, indices = tn.tensor({ 1, 3, 3, NAN, 5 }):cummax(0)
    expect.equal(values, { 1, 3, 3, NAN, NAN })
    expect.equal(indices, { 0, 1, 2, 3, 3 })
    expect.equal(select(2, tn.tensor({ 1, -1, 2 }):view("uint64"):cummax(0)), { 0, 1, 1 })
    expect.equal(tn.tensor({ (1 << 62) + 1, 1 << 62 }):cummax(0), { (1 << 62) + 1, (1 << 62) + 1 })
  end)

  it("sums exponentials without overflow or loss, and shares a gradient between equals", function()
    expect.close(
      doubles({ -INF, -INF, 1000, 1000, INF, INF }):logcumsumexp(0),
      { -INF, -INF, 1000, 1000 + math.log(2), INF, INF }
    )
    expect.close(doubles({ 0, -50 }):logcumsumexp(0)[1] / math.exp(-50), 1, 1e-14)
    expect.close(tn.grad(function(x) return x:logcumsumexp(0)[-1] end)(doubles({ -INF, 2, 2 })), { 0, 0.5, 0.5 })
  end)

  it("refuses segments that do not fit", function()
    expect.raises(function() tn.ones(4):segment_reduce("sum", { lengths = tn.tensor({ 1, 2 }) }) end, "add up to 3")
    expect.raises(function() tn.ones(4):segment_reduce("sum", { offsets = tn.tensor({ 0, 9 }) }) end, "from 0 to 9")
  end)
end)

describe("a statistic that passes over NaN", function()
  it("is that of the other elements, which may be infinite", function()
    tn.manual_seed(4)
    local x = doubles({ NAN, NAN, -INF, INF, 1, 2 })[tn.randint(6, { 200, 5 })]
    local medians, places = x:nanmedian(1)
    expect.equal(x:gather(1, places:unsqueeze(1)):flatten(), medians)
    local lower = x:nanquantile(0.5, 1, { interpolation = "lower" })
    for i, row in x:iter() do
      expect.equal(medians[i], row[row:eq(row)]:median())
    end
    expect.equal(lower, medians)
    expect.equal(x:quantile(0.5, 1, { interpolation = "lower" }), (x:median(1)))
    expect.raises(function() x:quantile(1.5) end, "q must be from 0 to 1, not 1.5")
  end)
end)

describe("a histogram", function()
  it("puts each value on the right side of the edges that it gives", function()
    local _, edges = tn.zeros(1):histogram(997, { range = { -0.3, 1.1 } })
    local wanted = tn.ones(997):index_fill(0, tn.tensor({ 996 }), 2)
    expect.equal(edges:histogram(997, { range = { -0.3, 1.1 } }), wanted)
    expect.equal(edges:histogram(edges), wanted)
  end)

  it("leaves out NaN, widens an empty range, and refuses an infinite one", function()
    expect.equal(tn.tensor({ 0, NAN, 1, 2, 3 }):histc(2, 0, 2), { 1, 2 })
    expect.equal(select(2, tn.ones(3):histogram(2)), { 0.5, 1, 1.5 })
    expect.raises(function() tn.tensor({ 0, INF }):histc() end, "not finite")
  end)

  it("is compiled, even where it finds its own range", function()
    local x = tn.tensor({ 0.0, 1, 1, 4 })
    local compiled = tn.jit(function(y) return y:histc(4) end)
    expect.equal(compiled(x), { 1, 2, 0, 1 })
    expect.equal(compiled(-3 * x), { 1, 0, 0, 3 })
  end)
end)
