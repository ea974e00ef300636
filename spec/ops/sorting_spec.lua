-- Sorting, selection, searching, positions of extremes and running totals.
local expect = require("spec.support.expect")
local threads = require("spec.support.threads")
local tn = require("tenon")

local NAN, INFINITY = 0 / 0, math.huge

--- The order that a stable sort gives a vector, by Lua's own sort.
local function plain_order(x, descending)
  local values, order = x:totable(), {}
  for i = 1, #values do
    order[i] = i - 1
  end
  local function below(a, b) return a < b or (b ~= b and a == a) end
  table.sort(order, function(i, j)
    local a, b = values[i + 1], values[j + 1]
    if descending then
      a, b = b, a
    end
    return below(a, b) or (not below(b, a) and i < j)
  end)
  return tn.tensor(order)
end

local function with_specials(x)
  local specials = tn.tensor({ NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-44, -1e-44 }):to(x.dtype)
  return tn.where(tn.rand(x.shape):lt(0.1), specials[tn.randint(0, 8, x.shape)], x)
end

--- Vectors whose keys are spread in ways that take different paths.
local function vectors(length)
  return {
    with_specials(tn.randn(length)),
    with_specials((tn.randn(length):double() * 100):exp()),
    with_specials(tn.randn(length):to("bfloat16")),
    tn.randint(-3, 4, { length }):to("int8"),
    tn.randint(-1, 2, { length }) << tn.randint(0, 64, { length }),
    tn.arange(length):int() // 3,
  }
end

describe("sort", function()
  before_each(function() tn.manual_seed(1) end)

  it("is stable, with NaN as the largest value", function()
    for _, length in ipairs({ 20, 90, 2000 }) do
      for _, x in ipairs(vectors(length)) do
        for _, descending in ipairs({ false, true }) do
          local values, order = x:sort(0, descending)
          expect.equal(order, plain_order(x, descending))
          expect.equal(values, x[order])
        end
      end
    end
  end)

  it("shares one long lane, or many short ones, among threads", function()
    for _, shape in ipairs({ { 1, 60000, 1 }, { 30, 50, 40 } }) do
      local x = tn.randint(0, 5000, shape)
      local values, order = threads.agreed(function() return x:sort(1) end)
      expect.equal((values * 60000 + order):diff(1, 1):gt(0):all(), true)
    end
  end)

  it("orders uint64 and bool by value", function()
    expect.equal(tn.tensor({ -1, 1, 0 }):to("uint64"):argsort(), { 2, 1, 0 })
    expect.equal(tn.frombytes("\2\0\1", "bool", { 3 }):argsort(), { 1, 0, 2 })
  end)

  it("refuses complex numbers", function()
    expect.raises(function() tn.ones(2):to("complex64"):sort() end, "complex numbers have no order")
  end)
end)

describe("selection", function()
  before_each(function() tn.manual_seed(2) end)

  it("gives the start of the sorted order", function()
    for _, x in ipairs(vectors(3000)) do
      for _, largest in ipairs({ false, true }) do
        local order = x:argsort(0, largest)
        for _, k in ipairs({ 0, 1, 7, 400, 3000 }) do
          expect.equal(select(2, x:topk(k, 0, largest)), order:slice(0, 0, k))
        end
      end
    end
  end)

  it("gives the lower median, or the first NaN", function()
    local x = tn.randint(0, 300, { 1000, 3 }):float()
    expect.equal(select(2, x:median(0)), x:argsort(0)[499])
    x[{ { 40, 900 }, 1 }] = NAN
    expect.equal(select(2, x:median(0))[1], 40)
    expect.equal(x:median(), NAN)
  end)

  it("refuses more than there is", function()
    expect.raises(function() tn.ones(3):topk(4) end, "k must be from 0 to", "not 4")
    expect.raises(function() tn.ones(3):topk(math.mininteger) end, "k must be from 0 to")
    expect.raises(function() tn.ones(0, 2):median(0) end, "no median")
  end)
end)

describe("argmax and argmin", function()
  it("find the first extreme, or the first NaN, along any dim", function()
    tn.manual_seed(3)
    for _, shape in ipairs({ { 9000, 7 }, { 40, 1300 } }) do
      local x = tn.where(tn.rand(shape):lt(0.0005), NAN, tn.randint(0, 200, shape):float())
      for dim = 0, 1 do
        local positions = tn.arange(shape[dim + 1]):unsqueeze(1 - dim)
        for find, reduce in pairs({ argmax = "amax", argmin = "amin" }) do
          local wanted = tn.where(x:eq(x[reduce](x, dim, true)) | x:isnan(), positions, 1 << 40):amin(dim)
          expect.equal(threads.agreed(function() return x[find](x, dim) end), wanted)
        end
      end
    end
  end)

  it("take a number after max as a dim", function()
    local values, positions = tn.tensor({ { 1, 5 }, { 3, 2 } }):max(0)
    expect.equal(values, { 3, 5 })
    expect.equal(positions, { 1, 0 })
  end)

  it("refuse an empty dim", function()
    expect.raises(function() tn.ones(2, 0):argmax(1) end, "dim 1 of [2, 0] is empty")
  end)
end)

describe("searchsorted", function()
  it("counts the elements before each value", function()
    tn.manual_seed(4)
    for _, length in ipairs({ 0, 1, 2, 37 }) do
      local sorted, values = tn.randint(0, 20, { 3, length }):sort(), tn.randint(-1, 22, { 3, 1500 })
      local all, each = sorted:unsqueeze(1), values:unsqueeze(2)
      expect.equal(threads.agreed(function() return sorted:searchsorted(values) end), all:lt(each):sum(2))
      expect.equal(sorted:searchsorted(values, { side = "right" }), all:le(each):sum(2))
    end
  end)

  it("puts NaN last, and compares integers by their true values", function()
    local sorted = tn.tensor({ 1, INFINITY, NAN })
    expect.equal(sorted:searchsorted(sorted), { 0, 1, 2 })
    expect.equal(sorted:searchsorted(sorted, { right = true }), { 1, 2, 3 })
    expect.equal(tn.tensor({ 1, 200 }, { dtype = "uint8" }):searchsorted(300), 2)
  end)

  it("refuses sequences that do not line up with the values", function()
    expect.raises(function() tn.ones(2, 3):searchsorted(tn.ones(3, 3)) end, "leading dims must agree")
  end)
end)

describe("running totals", function()
  it("match a step at a time, along any dim", function()
    tn.manual_seed(5)
    local x = tn.randint(-2, 3, { 3, 20, 1100 })
    for scan, step in pairs({ cumsum = tn.add, cumprod = tn.mul }) do
      local wanted = x:clone()
      for i = 1, 19 do
        wanted[{ ":", i }] = step(wanted[{ ":", i - 1 }], x[{ ":", i }])
      end
      expect.equal(threads.agreed(function() return x[scan](x, 1) end), wanted)
      expect.equal(x[scan](x:transpose(1, 2):to("int8"), 2), wanted:transpose(1, 2), "int64")
    end
  end)

  it("stay accurate on long lanes of float32 and narrower", function()
    local exact = tn.tensor(0.1):item() * 2 ^ 20
    expect.close(tn.full({ 1 << 20 }, 0.1):cumsum(0)[-1], exact, 1e-7)
    expect.close(tn.full({ 1 << 20, 2 }, 0.1):cumsum(0)[-1], { exact, exact }, 1e-7)
    expect.equal(tn.ones({ 4096 }, { dtype = "bfloat16" }):cumsum(0)[-1], 4096, "bfloat16")
  end)
end)
