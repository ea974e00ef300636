local expect = require("spec.support.expect")
local tn = require("tenon")

--- Whole numbers, so that every order of summing gives the same, in a random memory layout.
local function scrambled(shape, dtype)
  local order, sizes, back, steps = {}, {}, {}, {}
  for d = 1, #shape do
    table.insert(order, math.random(d), d)
  end
  for place, d in ipairs(order) do
    steps[place] = ({ 1, 1, 1, 2, -1 })[math.random(5)]
    sizes[place], back[d] = shape[d] * math.abs(steps[place]), place - 1
  end
  local x = tn.randint(0, 8, sizes):to(dtype)
  for place, step in ipairs(steps) do
    x = x:slice(place - 1, nil, nil, step)
  end
  return x:permute(back)
end

--- Calls `visit` with some indices of a shape, the corners among them.
local function sample_indices(shape, visit)
  for round = 1, 40 do
    local index = {}
    for d, size in ipairs(shape) do
      index[d] = round <= 12 and (size - 1) * math.random(0, 1) or math.random(size) - 1
    end
    visit(index)
  end
end

local function at(x, index)
  local own = {}
  for d, size in ipairs(x.shape) do
    own[d] = size == 1 and 0 or index[d]
  end
  return x:get(table.unpack(own))
end

local SHAPES = { { 5 }, { 70001 }, { 3, 2 }, { 131, 259 }, { 9000, 3 }, { 2, 20000 }, { 33, 17, 65 }, { 300, 2, 2, 3 } }
local DTYPES = { "float32", "float32", "float64", "float16", "int16", "uint8" }

describe("kernels on any layout", function()
  local threads = tn.get_num_threads()
  setup(function() tn.set_num_threads(3) end)
  teardown(function() tn.set_num_threads(threads) end)

  it("compute each element as Lua would", function()
    math.randomseed(2)
    tn.manual_seed(2)
    for round = 1, 150 do
      local shape, broadcast = SHAPES[round % #SHAPES + 1], {}
      for d, size in ipairs(shape) do
        broadcast[d] = math.random(3) == 1 and 1 or size
      end
      local a, b = scrambled(shape, DTYPES[math.random(#DTYPES)]), scrambled(broadcast, DTYPES[math.random(#DTYPES)])
      local fresh, filled = a:add(b, { alpha = 3 }), tn.add(a, b, { alpha = 3, out = scrambled(shape, "float64") })
      assert.is_true(fresh:double():equal(filled))
      sample_indices(shape, function(index) assert.equal(at(a, index) + 3 * at(b, index), at(fresh, index)) end)
    end
  end)

  it("reduce any dims as Lua would", function()
    math.randomseed(3)
    tn.manual_seed(3)
    for round = 1, 150 do
      local shape, dims = SHAPES[round % #SHAPES + 1], {}
      for d = 0, #shape - 1 do
        dims[#dims + 1] = (math.random(2) == 1 or (d == #shape - 1 and #dims == 0)) and d or nil
      end
      local x = scrambled(shape, DTYPES[math.random(#DTYPES)])
      local sums, largest = x:sum(dims, true, { dtype = "float32" }), (x * x):amax(dims, true)
      local index, part = {}, x
      for d, size in ipairs(sums.shape) do
        index[d] = math.random(size) - 1
        part = size > 1 and part:narrow(d - 1, index[d], 1) or part
      end
      local total, most = 0, 0
      for _, value in ipairs(part:flatten():totable()) do
        total, most = total + value, math.max(most, value * value)
      end
      assert.same({ total, most }, { at(sums, index), at(largest, index) })
      assert.equal(x:long():sum():item(), sums:double():sum():item())
    end
  end)

  it("take each element of a row once, at the lengths where the way of reading it changes", function()
    tn.manual_seed(4)
    for _, dtype in ipairs({ "int32", "int64", "float32", "float64" }) do
      for _, length in ipairs({ 7, 33, 1025, 2047, 2048, 2063, 4095, 4096, 4131, 16384, 16383, 21007 }) do
        local x, total = tn.randint(1, 100, { length }, { dtype = dtype }), 0
        for _, value in ipairs(x:totable()) do
          total = total + value
        end
        assert.equal(total, x:sum({ dtype = dtype }):item())
        x:set(length - 1, 100)
        x:set(length // 2, 0)
        assert.same({ 0, 100 }, { x:amin():item(), x:amax():item() })
      end
    end
  end)

  it("give a row the same sum among others as alone", function()
    tn.manual_seed(5)
    for _, length in ipairs({ 3, 8, 45, 1024, 1500, 3000 }) do
      local x = tn.randn(5, length)
      local sums = x:sum(1)
      for row = 0, 4 do
        assert.equal(x[row]:sum():item(), sums:get(row))
      end
    end
  end)

  it("give sums that do not depend on the thread count", function()
    local x = tn.randn(700, 900)
    local function sums() return x:sum():tobytes() .. x:sum(0):tobytes() .. x:sum(1):tobytes() end
    local threaded = sums()
    tn.set_num_threads(1)
    assert.equal(threaded, sums())
  end)

  it("keep long sums accurate along every axis, and keep NaN", function()
    expect.close(tn.full({ 3000000, 2 }, 0.7):sum(0), { 2100000, 2100000 })
    expect.close(tn.full({ 2, 3000000 }, 0.7):mean(1), { 0.7, 0.7 })
    expect.close(tn.full({ 200000, 20 }, 0.7):sum(0)[":2"], { 140000, 140000 })
    expect.equal(tn.ones(70000, { dtype = "bfloat16" }):mean(), 1)
    for _, place in ipairs({ 0, 9, 4999 }) do
      local x = tn.zeros(5000)
      x:set(place, 0 / 0)
      expect.equal(tn.stack({ x:amax(), x:amin() }), { 0 / 0, 0 / 0 })
    end
  end)

  it("keep a channels-last order", function()
    local x = tn.ones(2, 3, 4, 5):contiguous({ memory_format = "channels_last" })
    assert.same({ 60, 1, 15, 3 }, (x * 2 + tn.ones(3, 1, 1)):stride())
  end)
end)
