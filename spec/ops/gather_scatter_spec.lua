local expect = require("spec.support.expect")
local threads = require("spec.support.threads")
local tn = require("tenon")

local function whole(shape, dtype) return tn.randint(0, 7, shape):to(dtype or "float32") end

local function transposed(x) return x:transpose(0, -1):contiguous():transpose(0, -1) end
local function reversed(x) return x:flip({ -1 }):slice(-1, nil, nil, -1) end

--- For each position along `dim`, where the index equals it: a formulation with no indexing in it.
local function fold_positions(size, index, start, f)
  for position = 0, size - 1 do
    start = f(start, index:eq(position), position)
  end
  return start
end

describe("gathers", function()
  before_each(function() tn.manual_seed(1) end)

  it("match a choice by masks, in every layout and element size", function()
    for _, dtype in ipairs({ "uint8", "bfloat16", "float32", "int64", "complex128" }) do
      for _, case in ipairs({ { { 5, 700 }, 0, { 90, 700 } }, { { 20000, 5 }, 1, { 20000, 3 } } }) do
        local x, dim = whole(case[1], dtype), case[2]
        local index = tn.randint(0, 5, case[3])
        local wanted = fold_positions(
          5,
          index,
          index:to(dtype),
          function(so_far, is_picked, position) return tn.where(is_picked, x:narrow(dim, position, 1), so_far) end
        )
        expect.equal(threads.agreed(function() return x:gather(dim, index) end), wanted)
        expect.equal(transposed(x):gather(dim, reversed(index - 5)), wanted)
        expect.equal(reversed(x):gather(dim, index:int(), { out = transposed(wanted:zeros_like()) }), wanted)
      end
    end
  end)

  it("copy whole rows", function()
    for _, width in ipairs({ 1, 3, 130 }) do
      local table_of_rows, index = tn.arange(50 * width):view(50, width), tn.randint(0, 50, { 600 })
      local wanted = index:unsqueeze(1) * width + tn.arange(width)
      expect.equal(threads.agreed(function() return table_of_rows:index_select(0, index) end), wanted)
      expect.equal(transposed(table_of_rows):embedding(index:view(20, 30)), wanted:view(20, 30, width))
    end
  end)

  it("work on 16 dims", function()
    local x = tn.arange(4):view(2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2)
    expect.equal(x:gather(0, x % 2):flatten(), { 0, 3, 0, 3 })
  end)

  it("name the first bad index, before writing anything", function()
    local x, index, out = tn.ones(3), tn.zeros({ 100000 }, { dtype = "int64" }), tn.zeros(100000)
    index:set(70000, -4)
    index:set(99999, math.mininteger)
    expect.raises(function() x:gather(0, index, { out = out }) end, "index -4", "from -3 to 2", "counting starts at 0")
    expect.equal(out:sum(), 0)
    expect.raises(function() x:index_select(0, tn.zeros(1)) end, "int64 or int32, not float32")
    expect.raises(function() tn.ones(2, 2):gather(1, index["0:3"]:view(3, 1)) end, "only in dim 1")
  end)
end)

describe("scatters", function()
  before_each(function() tn.manual_seed(2) end)

  it("match reductions over masks", function()
    local x, source, index = whole({ 5, 700 }) - 3, whole({ 60, 700 }) - 3, tn.randint(0, 5, { 60, 700 })
    local reductions = {
      sum = function(row, is_picked) return row + tn.where(is_picked, source, 0):sum(0) end,
      amax = function(row, is_picked) return row:maximum(tn.where(is_picked, source, -9):amax(0)) end,
      amin = function(row, is_picked) return row:minimum(tn.where(is_picked, source, 9):amin(0)) end,
    }
    for name, reduce in pairs(reductions) do
      local wanted = fold_positions(5, index, x:clone(), function(rows, is_picked, position)
        rows[position] = reduce(rows[position], is_picked)
        return rows
      end)
      expect.equal(threads.agreed(function() return x:scatter_reduce(0, index, source, name) end), wanted)
      expect.equal(transposed(x):scatter_reduce_(0, reversed(index), transposed(source), name), wanted)
      expect.equal(x.T:half():scatter_reduce(1, index.T, source.T:half(), name).T, wanted:half())
    end
  end)

  it("meet repeated indices in order, whatever the thread count", function()
    local index, rows = tn.randint(0, 4, { 300 }), tn.randn(300, 260)
    local sums, lasts = tn.zeros(4, 260), tn.zeros(4, 260)
    for i = 0, 299 do
      sums[index:get(i)]:add_(rows[i])
      lasts[index:get(i)] = rows[i]
    end
    expect.equal(threads.agreed(function() return tn.zeros(4, 260):index_add(0, index, rows) end), sums)
    expect.equal(threads.agreed(function() return tn.zeros(4, 260):index_copy(0, index, rows) end), lasts)
  end)

  it("share many rows among threads, in a target of any strides", function()
    local index, rows = tn.randint(-90, 90, { 400 }), tn.randn(400, 260)
    local sums = tn.zeros(90, 260)
    for i = 0, 399 do
      sums[index:get(i)]:add_(rows[i])
    end
    for _, slice in ipairs({ ":90, :260", "::-2, 260:", "90:, ::2" }) do
      local function add() return tn.zeros(180, 520)[slice]:index_put_({ index }, rows, true) end
      expect.equal(threads.agreed(add), sums)
    end
  end)

  it("round narrow floats once, in small updates of large tensors too", function()
    for _, row_count in ipairs({ 3, 20000 }) do
      local x, index = tn.ones({ row_count, 3 }, { dtype = "bfloat16" }), tn.arange(1022) % 2 * 2
      local ones = x:new_ones({ 1022, 3 })
      expect.equal(x:index_add(0, index, ones)["0:3"], { { 512, 512, 512 }, { 1, 1, 1 }, { 512, 512, 512 } })
      x:scatter_reduce_(0, tn.stack({ index, index * 0, index // 2 }, 1), ones, "sum", { include_self = false })
      expect.equal(x["0:3"], { { 512, 1024, 512 }, { 1, 1, 512 }, { 512, 1, 1 } })
      expect.equal(x["3:"]:eq(1):all(), true)
    end
  end)

  it("keep NaN in extremes", function()
    local x, index = tn.tensor({ 0 / 0, 0, 0 }), tn.tensor({ 0, 1, 1, 2 })
    expect.equal(x:scatter_reduce(0, index, tn.tensor({ 1, 0 / 0, 1, 1 }), "amax"), { 0 / 0, 0 / 0, 1 })
  end)

  it("hold no second copy of a tensor that they change in place", function()
    local cache, index = tn.zeros({ 8, 4096, 16 }, { dtype = "float16" }), tn.tensor({ 5 })
    local update = cache:new_ones({ 8, 1, 16 })
    collectgarbage()
    local before = tn.memory().live
    cache:index_copy_(1, index, update):index_add_(1, index, update)
    cache:scatter_add_(1, index:expand(8, 1, 16), update):index_fill_(1, index + 1, 1)
    cache:index_put_({ tn.none, index }, update, true)
    assert.is_true(tn.memory().live - before < cache:numel() / 4)
    expect.equal(cache["0, 4:8, 0"], { 0, 4, 1, 0 })
  end)

  it("refuse what does not fit, and leave the target alone", function()
    local x, index = tn.zeros(2, 2), tn.tensor({ 0, 2 })
    expect.raises(function() x:index_fill_(1, index, 1) end, "index 2 is out of range for dim 1")
    expect.raises(function() x:index_add_(0, index, tn.ones(2)) end, "the source must have the shape [2, 2]")
    expect.raises(function() x:index_copy_(0, index, x:double()) end, "cannot put float64 values")
    expect.raises(function() x:scatter_reduce_(0, x:long(), x, "median") end, "not 'median'")
    expect.raises(function() x:masked_scatter_(x:eq(0), tn.ones(3)) end, "at most 3")
    expect.raises(function() x:to("complex64"):scatter_reduce(0, x:long(), 1, "amax") end, "not defined for complex64")
    expect.equal(x, tn.zeros(2, 2))
  end)
end)

describe("nonzero", function()
  it("finds sparse and dense elements across rows", function()
    tn.manual_seed(3)
    for _, share in ipairs({ 0.002, 0.6 }) do
      local mask, wanted = tn.rand(7, 101, 5):lt(share), {}
      for i, is_set in ipairs(expect.flat(mask)) do
        if is_set then wanted[#wanted + 1] = { (i - 1) // 505, (i - 1) // 5 % 101, (i - 1) % 5 } end
      end
      expect.equal(transposed(mask):nonzero(), wanted)
      expect.equal(tn.stack(tn.where(mask), 1), wanted)
    end
  end)

  it("cuts or pads its rows to a static size, under vmap too", function()
    local mask = tn.rand(7, 301, 5):lt(0.3)
    local all = mask:nonzero()
    for _, size in ipairs({ 0, 9, #all, #all + 4 }) do
      local function first(x) return x:nonzero_static({ size = size, fill_value = -7 }) end
      local wanted = all:pad({ 0, 0, 0, size - #all }, "constant", -7)
      expect.equal(first(transposed(mask)), wanted)
      expect.equal(tn.vmap(first)(mask:unsqueeze(0))[0], wanted)
    end
  end)

  it("counts NaN, and any byte but 0 in a bool", function()
    expect.equal(tn.tensor({ 0, 0 / 0, -0.0 }):nonzero(), { 1 })
    expect.equal(tn.frombytes("\2\0\128", "bool", { 3 }):nonzero(), { 0, 2 })
  end)
end)

describe("embedding_bag", function()
  before_each(function() tn.manual_seed(4) end)

  local function pooled(weight, indices, offsets, pool)
    local bags = {}
    for i = 1, #offsets - 1 do
      local rows = weight:embedding(indices:slice(0, offsets[i], offsets[i + 1]))
      bags[i] = #rows > 0 and pool(rows, 0) or rows:sum(0)
    end
    return tn.stack(bags)
  end

  it("matches a lookup and a reduction, for every strip of columns", function()
    local indices, offsets = tn.randint(-40, 40, { 700 }), { 0, 1, 1, 90, 400, 699 }
    for _, weight in ipairs({ whole({ 40, 107 }), whole({ 40, 55 }, "float64"), transposed(whole({ 40, 600 }, "half")) }) do
      for mode, pool in pairs({ [0] = tn.sum, tn.mean, tn.amax }) do
        local got = threads.agreed(
          function()
            return weight:embedding_bag(indices, tn.tensor(offsets), { mode = mode, include_last_offset = true })
          end
        )
        expect.equal(got, pooled(weight, indices, offsets, pool))
      end
    end
  end)

  it("scales rows, skips padding, and tells where each maximum is", function()
    local weight, indices, offsets =
      tn.tensor({ { 1.0, 9 }, { 5, 2 }, { 7, 7 } }), tn.tensor({ 0, 2, 1, 2 }), tn.tensor({ 0, 3 })
    local scales = tn.tensor({ 2.0, 0, 1, -1 })
    expect.equal(weight:embedding_bag(indices, offsets, { per_sample_weights = scales }), { { 7, 20 }, { -7, -7 } })
    local largest, bags, sizes, rows = weight:embedding_bag(indices, offsets, false, 2, false, nil, false, 2)
    expect.equal(largest, { { 5, 9 }, { 0, 0 } })
    expect.equal(bags, { 0, 0, 0, 1 })
    expect.equal(sizes, { 2, 0 })
    expect.equal(rows, { { 1, 0 }, { 0, 0 } })
  end)

  it("refuses bad indices and offsets", function()
    local function bag(indices, offsets)
      return function() tn.ones(3, 2):embedding_bag(tn.tensor(indices), tn.tensor(offsets)) end
    end
    expect.raises(bag({ 0, 3 }, { 0 }), "index 3 is out of range")
    expect.raises(bag({ 0, 1 }, { 1 }), "the first offset must be 0, not 1")
    expect.raises(bag({ 0, 1 }, { 0, 3 }), "an offset must be at most 2, not 3")
    expect.raises(bag({ 0, 1 }, { 0, 2, 1 }), "the step between two offsets must be at least 0")
  end)
end)

describe("counting", function()
  it(
    "repeats runs of any length",
    function()
      expect.equal(tn.tensor({ 0, 9, 1, 0, 5 }):repeat_interleave(), { 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 4, 4, 4, 4, 4 })
    end
  )

  it("finds distinct values, with each NaN apart", function()
    local values, inverse, counts = tn.tensor({ { 2, 0 / 0, -0.0 }, { 0, 2, 0 / 0 } }):unique(true, true, true)
    expect.equal(values, { 0, 2, 0 / 0, 0 / 0 })
    expect.equal(inverse, { { 1, 2, 0 }, { 0, 1, 3 } })
    expect.equal(counts, { 2, 2, 1, 1 })
  end)

  it("orders distinct slices by their first difference", function()
    tn.manual_seed(5)
    local rows, place_values = tn.randint(0, 3, { 200, 5 }), tn.tensor({ 81, 27, 9, 3, 1 })
    local columns, inverse, counts = rows.T:unique({ return_inverse = true, return_counts = true, dim = 1 })
    local numbers, wanted_inverse, wanted_counts = (rows * place_values):sum(1):unique(true, true, true)
    expect.equal((columns.T * place_values):sum(1), numbers)
    expect.equal(inverse, wanted_inverse)
    expect.equal(counts, wanted_counts)
  end)

  it("sums float32 weights without stalling", function()
    local weights = tn.cat({ tn.tensor({ 2.0 ^ 24 }), tn.ones(100) })
    expect.equal(weights:long():zero_():bincount(weights), { 2 ^ 24 + 100 }, "float32")
  end)

  it("refuses counts that are negative, too large or inconsistent", function()
    expect.raises(function() tn.tensor({ 1, -1 }):bincount() end, "at least 0, not -1")
    expect.raises(function() tn.tensor({ math.maxinteger }):bincount() end, "at most")
    expect.raises(function() tn.tensor({ 3 }):one_hot(3) end, "a class must be at most 2, not 3")
    expect.raises(function() tn.tensor({ 2, -1 }):repeat_interleave() end, "at least 0, not -1")
    expect.raises(function() tn.full({ 4 }, 1 << 62):repeat_interleave() end, "at most")
    expect.raises(function() tn.tensor({ 2, 1 }):repeat_interleave({ output_size = 4 }) end, "do not add up")
  end)
end)
