-- Indexing, scans and sorting on a device, against the CPU, at sizes that take several launches.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local tn = require("tenon")

local agrees, move = device.agrees, device.move

--- Whole numbers with many ties, both zeros, infinities and NaN.
local function awkward(...)
  local x = tn.randint(-40, 40, { ... }):float()
  for value, replacement in pairs({ [1] = -0.0, [2] = math.huge, [3] = -math.huge }) do
    x:masked_fill_(x:eq(value), replacement)
  end
  return x:masked_fill_(tn.rand(...):lt(0.0005), 0 / 0)
end

describe("indexing on a device", function()
  before_each(function() tn.manual_seed(0) end)

  it("gathers by several indices, negative ones too, from any strides", function()
    local x = tn.randn(5, 37, 6):flip({ 1 }):transpose(0, 1)
    agrees(0, function(a, i, j) return a[{ i, ":", j }] end, x, tn.randint(-37, 37, { 9, 1 }), tn.randint(-6, 6, { 4 }))
  end)

  it("lets the last of repeated writes win", function()
    local function put(x, index, rows) return x:index_copy(0, index, rows) end
    agrees(0, put, tn.randn(50, 7), tn.randint(0, 40, { 3000 }), tn.randn(3000, 7))
    agrees(
      0,
      function(x, i, v) return x:scatter(0, i, v) end,
      tn.randn(9, 7),
      tn.randint(0, 9, { 30, 5 }),
      tn.randn(30, 5)
    )
  end)

  it("combines repeated writes, with and without what was there", function()
    local index, values = tn.randint(0, 40, { 300, 3 }), tn.rand(300, 3) + 0.5
    for reduction, include_self in pairs({ sum = false, prod = true, amax = false }) do
      agrees(
        1e-5,
        function(x, i, v) return x:scatter_reduce(0, i, v, reduction, { include_self = include_self }) end,
        tn.randn(50, 3),
        index,
        values
      )
    end
    for _, reduction in ipairs({ "sum", "amin" }) do
      agrees(
        0,
        function(x, i, v) return x:scatter_reduce(0, i, v, reduction) end,
        tn.randint(-9, 9, { 50, 3 }),
        index,
        (index - 20) << 40
      )
    end
  end)

  it("raises the CPU's error for an index out of range, and writes nothing", function()
    local x, index = move(tn.zeros(4, 3), tn.tensor({ 1, 4, -9 }))
    expect.raises(function() return x:index_select(0, index) end, "index 4", "size 4")
    expect.raises(function() return x[":, :0"]:index_select(0, index) end, "index 4")
    expect.raises(function() return x:index_add_(0, index, x[":3"] + 1) end, "index 4")
    expect.raises(function() return x:index_fill_(0, index, 1) end, "index 4")
    expect.equal(x, tn.zeros(4, 3))
    expect.raises(function() return index:one_hot(3) end, "must be at most 2, not 4")
    expect.raises(function() return index:repeat_interleave(index, { output_size = 5 }) end, "-9")
    expect.raises(function() return index:repeat_interleave(index:abs(), { output_size = 15 }) end, "add up")
  end)

  it("lists what is not zero, repeats and pads", function()
    agrees(0, function(x) return x:nonzero(), x:zeros_like():nonzero() end, tn.rand(7, 50, 9):gt(0.8))
    agrees(0, function(counts) return counts:repeat_interleave() end, tn.randint(0, 4, { 500 }))
    for _, mode in ipairs({ "reflect", "replicate", "circular" }) do
      agrees(0, function(x) return x:pad({ 4, 2, 0, 3 }, mode) end, tn.randn(2, 4, 5))
    end
  end)

  it("sums bags of rows", function()
    local function bags(rows, indices, offsets) return (tn.ops.aten.embedding_bag(rows, indices, offsets)) end
    agrees(1e-5, bags, tn.randn(20, 5), tn.randint(0, 20, { 60 }), tn.tensor({ 0, 7, 7, 30 }))
  end)
end)

describe("a scan on a device", function()
  it("sums in chunks, and multiplies in order", function()
    tn.manual_seed(0)
    agrees(1e-6, function(x) return x:cumsum(1) end, tn.rand(2, 5000, 3))
    agrees(0, function(x) return x:cumsum(0) end, tn.randint(-1 << 62, 1 << 62, { 2049 }))
    agrees(0, function(x) return x:cumprod(0) end, tn.cat({ tn.zeros(1), tn.full({ 99 }, 1e30) }))
    agrees(1e-5, tn.grad(function(x) return x:cumprod(1):sum() end), tn.rand(3, 70) + 0.5)
  end)
end)

describe("ordering on a device", function()
  before_each(function() tn.manual_seed(0) end)

  it("sorts stably, with NaN largest", function()
    for _, length in ipairs({ 1, 8, 9, 100, 3001 }) do
      local function sort(x) return x:argsort(1), x:argsort(1, true), select(2, x:topk(length // 2, 1)) end
      agrees(0, sort, awkward(2, length, 3))
    end
    agrees(0, function(x) return x:argsort(), x:view("uint64"):argsort() end, tn.randint(-1 << 62, 1 << 62, { 300 }))
  end)

  it("finds the first extreme", function()
    agrees(0, function(x) return x:argmax(1), x:argmin(1), x:argmax(0), x:argmin() end, awkward(6, 1500))
  end)

  it("searches from either side", function()
    local function search(sorted, x) return tn.searchsorted(sorted, x), tn.searchsorted(sorted, x, { right = true }) end
    agrees(0, search, (awkward(3, 2000):sort(1)), awkward(3, 2000))
  end)
end)
