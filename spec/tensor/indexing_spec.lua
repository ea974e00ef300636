-- `x[key]` and `x[key] = value`. The expected shapes and values are NumPy's.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function counting(...) return tn.arange(tn.empty(...):numel()):view(...) end

describe("x[key]", function()
  it("gives views for integers and slices", function()
    local x = counting(2, 3, 4)
    expect.equal(x[{ 1, -1 }], { 20, 21, 22, 23 })
    expect.equal(x["-1, 1:, ::-2"], { { 19, 17 }, { 23, 21 } })
    expect.equal(x["..., 5:-9:-3"][0], { { 3, 0 }, { 7, 4 }, { 11, 8 } })
    expect.shape(x["None, ..., None, 9:"], { 1, 2, 3, 1, 0 })
    x["1, ::2"]:fill_(-1)
    expect.equal(x["1, :, 0"], { -1, 16, -1 })
  end)

  it("gives copies for index tensors, which broadcast and may be negative", function()
    local x = counting(3, 4)
    local corners = x[{ { { 0 }, { -1 } }, { 0, -1 } }]
    expect.equal(corners, { { 0, 3 }, { 8, 11 } })
    corners:zero_()
    expect.equal(x, counting(3, 4))
    expect.shape(x[{ {} }], { 0, 4 })
  end)

  it("takes positions of any integer dtype", function()
    for _, dtype in ipairs({ "int8", "int16", "int32", "uint8", "uint32", "uint64" }) do
      expect.equal((counting(3) * 10)[tn.tensor({ 2, 0, 1 }, { dtype = dtype })], { 20, 0, 10 })
    end
  end)

  it("keeps the picked dims in place only if all that pick stand side by side", function()
    local x, i = counting(2, 3, 4, 5), tn.zeros({ 7 }, { dtype = "int64" })
    expect.shape(x[{ ":", i, i }], { 2, 7, 5 })
    expect.shape(x[{ ":", 1, i }], { 2, 7, 5 })
    expect.shape(x[{ ":", i, ":", i }], { 7, 2, 4 })
    expect.shape(x[{ 1, ":", i }], { 7, 3, 5 })
    expect.shape(x[{ ":", i, tn.none, i }], { 7, 2, 1, 5 })
    expect.shape(x[{ 1, ":", tn.ones(4):bool() }], { 4, 3, 5 })
    expect.shape(x[{ ":, :", i, "...", i }], { 7, 2, 3 })
    expect.equal(counting(2, 2, 3)[{ 1, ":", { 2, 0 } }], { { 8, 11 }, { 6, 9 } })
  end)

  it("takes masks over any run of dims", function()
    local x = counting(2, 2, 3)
    expect.equal(x[(x % 5):eq(0)], { 0, 5, 10 })
    expect.equal(x[{ "...", { true, false, true } }], x["..., ::2"])
    expect.equal(x[tn.eye(2):bool()], { { 0, 1, 2 }, { 9, 10, 11 } })
    expect.equal(x[{ tn.eye(2):bool(), { 2, 1 } }], { 2, 10 })
    expect.shape(x[true], { 1, 2, 2, 3 })
    expect.shape(x[{ ":", false }], { 2, 0, 2, 3 })
  end)

  it("explains a bad key", function()
    local x = counting(2, 3)
    expect.raises(function() return x[{ ":", { 0, 3 } }] end, "index 3", "dim 1 of size 3", "counting starts at 0")
    expect.raises(function() return x[{ 0, 0, 0 }] end, "too many indices")
    expect.raises(function() return x["..., ..."] end, "only one ...")
    expect.raises(function() return x["1:a"] end, "'a' is not an integer")
    expect.raises(function() return x[0.5] end, "an index must be an integer")
    expect.raises(function() return x[tn.zeros(2)] end, "not float32")
    expect.raises(function() return x[tn.ones(3):bool()] end, "the mask [3] does not match")
    expect.raises(function() return x[{ { 0, 1 }, { 0, 1, 2 } }] end, "cannot broadcast [2] with [3]")
  end)
end)

describe("x[key] = value", function()
  it("broadcasts and converts numbers, lists and tensors", function()
    local x = tn.zeros({ 2, 3 }, { dtype = "int32" })
    x[0] = 7
    x[":, 1"] = { 1, 2 }
    x[{ 1, { 2, 0 } }] = tn.tensor({ { 4.5, 5.5 } })
    expect.equal(x, { { 7, 1, 7 }, { 5, 2, 4 } }, "int32")
  end)

  it("writes through a mask", function()
    local x = counting(2, 3)
    x[x:gt(3)] = 0
    expect.equal(x, { { 0, 1, 2 }, { 3, 0, 0 } })
    x[x:eq(0)] = { 7, 8, 9 }
    expect.equal(x, { { 7, 1, 2 }, { 3, 8, 9 } })
    x[{ { false, true } }] = { 4, 5, 6 }
    x[{ 0, { true, false, true } }] = -1
    expect.equal(x, { { -1, 1, -1 }, { 4, 5, 6 } })
  end)

  it("lays the values out as reading would", function()
    local x = tn.zeros(2, 2, 3)
    x[{ 1, ":", { 2, 0 } }] = { { 1, 2 }, { 3, 4 } }
    expect.equal(x[1], { { 3, 0, 1 }, { 4, 0, 2 } })
  end)

  it("keeps the last value for a repeated index", function()
    local x = tn.zeros(2)
    x[tn.tensor({ { 0, 1 }, { 1, 0 } }).T] = tn.tensor({ { 1, 2 }, { 3, 4 } })
    expect.equal(x, { 4, 3 })
  end)

  it("reads values and indices that overlap the target first", function()
    local x = tn.tensor({ 1, 2, 3, 0 })
    x[x] = x["::-1"]
    expect.equal(x, { 1, 0, 3, 2 })
  end)

  it("leaves the target alone when it refuses", function()
    local x = counting(4):to("uint8")
    expect.raises(function() x[{ { 0, 4 } }] = 9 end, "index 4 is out of range")
    expect.raises(function() x[{ { 0, 1 } }] = { 1, 2, 3 } end, "cannot broadcast [3] to [2]")
    expect.raises(function() x[x:gt(1)] = 300 end, "300 does not fit uint8")
    expect.raises(function() x:frozen()[{ { 0 } }] = 1 end, "read-only")
    expect.equal(x, { 0, 1, 2, 3 })
  end)
end)
