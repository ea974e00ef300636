local expect = require("spec.support.expect")
local tn = require("tenon")

--- Small whole numbers in no pattern that a wrong index would keep. Their products and sums are exact.
local function numbers(dtype, ...)
  local count = 1
  for _, size in ipairs({ ... }) do
    count = count * size
  end
  local i = tn.arange(count) + count
  local values = ((i * i * 7919 + i * 31) % 1009 % 7 - 3):view({ ... }):to(dtype)
  return values:is_complex() and values + values:flip({ -1 }) * tn.cnumber(0, 1) or values
end

--- The product by its definition, rounded once.
local function plain(a, b, addend)
  local wide = a:is_complex() and "complex128" or a:is_floating_point() and "float64" or "int64"
  local product = (a:to(wide):unsqueeze(-1) * b:to(wide):unsqueeze(-3)):sum(-2)
  return (addend and product + addend:to(wide) or product):to(a.dtype)
end

local function same(got, wanted)
  expect.shape(got, wanted.shape)
  assert.equal(wanted.dtype, got.dtype)
  assert.equal(0, got:ne(wanted):sum():item())
end

local function unaligned(x)
  local bytes = tn.frombytes("\0" .. x:tobytes(), "uint8", { x:numel() * x:element_size() + 1 })
  return bytes:slice(0, 1):view(x.dtype):view(x.shape)
end

--- The same values in other places.
local LAYOUTS = {
  function(x) return x end,
  function(x) return x.mT:contiguous().mT end,
  function(x) return tn.stack({ x, x }, -1):select(-1, 1) end,
  function(x) return x:flip({ -1, -2 })["..., ::-1, ::-1"] end,
  unaligned,
}

local function with_threads(count, f)
  local before = tn.get_num_threads()
  tn.set_num_threads(count)
  local result = f()
  tn.set_num_threads(before)
  return result
end

describe("matmul", function()
  -- Rows, depth and columns that reach each loop and its ragged edges.
  local SIZES = {
    { 1, 1, 1 },
    { 3, 5, 2 },
    { 12, 7, 24 },
    { 17, 9, 35 },
    { 1, 601, 1 },
    { 1, 601, 23 },
    { 23, 601, 1 },
    { 2, 139, 75 },
    { 7, 300, 21 },
    { 200, 20, 5 },
    { 35, 270, 37 },
    { 13, 40, 300 },
    { 13, 4, 300 },
  }

  for _, dtype in ipairs({ "float32", "float64", "bfloat16", "float16", "complex64", "int8", "int64" }) do
    it("follows its definition for " .. dtype .. " in any layout", function()
      for _, size in ipairs(SIZES) do
        local a, b = numbers(dtype, size[1], size[2]), numbers(dtype, size[2], size[3])
        local addend = numbers(dtype, size[1], size[3])
        local wanted = plain(a, b, addend)
        for i, left in ipairs(LAYOUTS) do
          for _, right in ipairs(LAYOUTS) do
            same(tn.addmm(left(addend), left(a), right(b)), wanted)
          end
          same(tn.mm(a, LAYOUTS[i % 2 + 1](b), { out = left(wanted:zeros_like()) }), plain(a, b))
        end
      end
    end)
  end

  it("is right for every height and width of a block, whether the right side is frozen or not", function()
    local a, b, addend = numbers("float32", 50, 270), numbers("float32", 270, 290), numbers("float32", 50, 290)
    local wanted = plain(a, b, addend)
    for _, right in ipairs({ b, b:frozen(), b.T:contiguous():frozen().T }) do
      for _, columns in ipairs({ 290, 16, 17, 32, 47, 49, 64, 80 }) do
        for _, rows in ipairs({ 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 50 }) do -- a lone row goes each way in turn
          local function corner(x) return x:narrow(0, 0, rows):narrow(1, 0, columns) end
          same(tn.addmm(corner(addend), a:narrow(0, 0, rows), right:narrow(1, 0, columns)), corner(wanted))
        end
      end
    end
  end)

  it("is right for batches of small matrices of every depth and width", function()
    for size = 1, 33 do
      for _, columns in ipairs({ size, 34 - size }) do
        for _, dtype in ipairs({ "float32", "int32" }) do
          local a, b = numbers(dtype, 3, size + 1, size), numbers(dtype, 3, size, columns)
          same(a:bmm(b), plain(a, b))
        end
      end
    end
  end)

  it("packs a frozen right side once, for any left side, and keeps a bounded number of its views", function()
    local b = numbers("float32", 300, 200):frozen()
    local function growth(f)
      collectgarbage()
      local before = tn.memory().live
      f()
      collectgarbage()
      return (tn.memory().live - before) / (4 * b:numel())
    end
    local function multiply_all()
      for _, layout in ipairs(LAYOUTS) do
        local a = numbers("float32", 2, 9, 300)
        same(layout(a):matmul(b), plain(a, b))
      end
    end
    assert.is_true(growth(multiply_all) >= 1)
    assert.is_true(growth(multiply_all) < 0.1)
    assert.is_true(growth(function()
      for start = 1, 20 do
        local a, part = numbers("float32", 1, 250), b:narrow(0, start, 250)
        same(a:mm(part), plain(a, part))
      end
    end) <= 2)
  end)

  it("broadcasts batch dims, whether or not they fold into rows", function()
    local a, b = numbers("float32", 3, 4, 5, 6), numbers("float32", 3, 4, 6, 7)
    local shuffled = a:transpose(0, 1):contiguous():transpose(0, 1)
    for _, left in ipairs({ a, a[0], a[0][0], a[":, :1"], shuffled, a["..., :1, :"] }) do
      for _, right in ipairs({ b, b[0], b[0][0], b[":, :1"], b["..., :1"], b[0][0]:expand(4, 6, 7) }) do
        same(left:matmul(right), plain(left, right))
      end
    end
  end)

  it("shares many small matrices, and tiles of large ones, among threads", function()
    for _, size in ipairs({ { 700, 8, 8, 8 }, { 1, 600, 9, 590 }, { 2, 1, 40, 9000 }, { 1, 130, 130, 150 } }) do
      local a, b = numbers("float32", size[1], size[2], size[3]), numbers("float32", size[1], size[3], size[4])
      local wanted = plain(a, b)
      same(with_threads(3, function() return a:bmm(b) end), wanted)
      same(with_threads(3, function() return a:half():bmm(b:half()) end), wanted:half())
    end
  end)

  it("is right at sizes that go to OpenBLAS in tiles", function()
    local a, b, addend = numbers("float32", 700, 520), numbers("float32", 520, 790), numbers("float32", 790)
    local wanted = tn.addmm(addend:int(), a:int(), b:int())
    for i, layout in ipairs(LAYOUTS) do
      local dtype = ({ "float32", "float64", "float32", "bfloat16", "float32" })[i]
      same(tn.addmm(addend:to(dtype), layout(a:to(dtype)), layout(b:to(dtype))), wanted:to(dtype))
    end
  end)

  it("is right where the rows of the left side are a power of two apart", function()
    local a, b = numbers("float32", 70, 2048), numbers("float32", 2048, 260)
    same(a:mm(b:frozen()), a:int():mm(b:int()):float())
  end)

  it("gives the same bits with any number of threads", function()
    local sizes = { { 301, 530, 275 }, { 130, 300, 140 }, { 1, 1100, 1003 }, { 7, 500, 1003 }, { 2, 40000, 3 } }
    for _, dtype in ipairs({ "float32", "float64", "complex64" }) do
      for _, size in ipairs(sizes) do
        local a, b = numbers(dtype, size[1], size[2]) / 7, numbers(dtype, size[2], size[3]) / 3
        for _, right in ipairs({ b, LAYOUTS[2](b), b:frozen() }) do
          local alone = with_threads(1, function() return a:mm(right) end)
          same(with_threads(5, function() return a:mm(right) end), alone)
        end
      end
    end
  end)

  it("keeps long sums accurate", function()
    local count = 3000001
    local tenths = tn.full({ count }, 0.1)
    local wanted = count * tenths:get(0) ^ 2
    expect.close(tenths:dot(tenths), wanted, 1e-6)
    expect.close(tenths:expand(2, count):mm(tenths:expand(2, count).T), { wanted, wanted, wanted, wanted }, 2e-6)
    expect.close(tenths:cfloat():dot(tenths:cfloat()):real(), wanted, 1e-5)
  end)

  it("adds to a long product before rounding it", function()
    local a, b, addend = numbers("bfloat16", 2, 2, 20011), numbers("bfloat16", 2, 20011, 3), numbers("bfloat16", 3)
    same(tn.baddbmm(addend, a, b), plain(a, b, addend))
  end)

  it("clamps as it goes when compiled, keeping NaN", function()
    local function layer(x, weight, bias) return (x:mm(weight) + bias):clamp(-3, 5) end
    for _, depth in ipairs({ 9, 17000 }) do
      local x, weight, bias = numbers("float32", 3, depth), numbers("float32", depth, 20), numbers("float32", 20)
      bias:set(4, 0 / 0)
      expect.equal(tn.jit(layer)(x, weight, bias), layer(x, weight, bias))
    end
  end)

  it("takes empty operands", function()
    expect.equal(tn.addmm(tn.ones(2, 1), tn.empty(2, 0), tn.empty(0, 2)), { { 1, 1 }, { 1, 1 } })
    expect.equal(tn.empty(0):dot(tn.empty(0)), 0)
    expect.shape(tn.empty(0, 2, 3):matmul(tn.empty(3, 4)), { 0, 2, 4 })
  end)

  it("wraps integers, and takes any true pair of bools", function()
    expect.equal(tn.full({ 2 }, 200, { dtype = "uint8" }):dot(tn.ones({ 2 }, { dtype = "uint8" })), 144)
    expect.equal(tn.tensor({ { true, true }, { true, false } }):mv(tn.tensor({ false, true })), { true, false })
  end)

  it("spreads NaN, even through a zero", function()
    local a = tn.zeros(40, 200)
    for _, rows in ipairs({ 1, 5, 40 }) do
      local product = a:slice(0, 0, rows):mm(tn.full({ 200, 40 }, 0 / 0))
      assert.equal(0, product:eq(product):sum():item())
    end
  end)

  it("says what is wrong", function()
    local ones = tn.ones
    expect.raises(function() return ones(2, 3):matmul(ones(4, 5)) end, "[2, 3] by [4, 5]", "inner sizes 3 and 4")
    expect.raises(function() return ones(3):matmul(ones(4)) end, "[3] by [4]")
    expect.raises(function() return ones(2, 3, 3):matmul(ones(4, 3, 3)) end, "do not broadcast")
    expect.raises(function() return ones(2, 2):mm(ones(2, 2):double()) end, "float32 by float64")
    expect.raises(function() return ones(2):mm(ones(2, 2)) end, "self must have 2 dims")
    expect.raises(function() return ones(1, 2, 2):bmm(ones(2, 2, 2)) end, "batch sizes 1 and 2")
    expect.raises(function() return ones(2):matmul(2) end, "at least 1 dim")
    expect.raises(function() return tn.addmm(ones(3), ones(2, 2), ones(2, 2)) end, "[3]")
    expect.raises(function() return tn.linear(ones(2, 3), ones(3, 2)) end, "[out, in]")
  end)
end)

describe("products with factors", function()
  local nan = tn.full({ 2, 2 }, 0 / 0)

  it("do not read a term whose factor is 0", function()
    expect.equal(tn.addmm(nan, tn.ones(2, 3), tn.ones(3, 2), { beta = 0, alpha = 2 }), { 6, 6, 6, 6 })
    expect.equal(tn.addmm(tn.ones(2), nan, nan, { beta = 3, alpha = 0 }), { 3, 3, 3, 3 })
    expect.equal(tn.addmv(nan[0], tn.ones(2, 3), tn.ones(3), { beta = 0 }), { 3, 3 })
  end)

  it("round 16-bit floats once", function()
    local large = tn.full({ 1, 1 }, 300, { dtype = "float16" })
    expect.equal(tn.addmm(large, large, large, { beta = 0, alpha = 0.125 }), { 11248 }, "float16")
  end)
end)

describe("vdot", function()
  it("conjugates its first argument", function()
    local z = tn.tensor({ tn.cnumber(3, 4) })
    expect.equal(z:vdot(z), { 25, 0 })
  end)
end)
