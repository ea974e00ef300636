local expect = require("spec.support.expect")
local tn = require("tenon")

local function grid() return tn.arange(6):reshape(2, 3) end

describe("making tensors", function()
  it("takes the dtype from the Lua values", function()
    expect.equal(tn.tensor({ 1, 2 }), { 1, 2 }, "int64")
    expect.equal(tn.tensor({ 1, 2.5 }), { 1, 2.5 }, "float32")
    expect.equal(tn.tensor({ true, false }), { true, false }, "bool")
    expect.equal(tn.tensor({ 1, tn.cnumber(2, 3) }), { 1, 0, 2, 3 }, "complex64")
    expect.equal(tn.tensor({ 1 }, { dtype = "half" }), 1, "float16")
    expect.shape(tn.tensor({ {}, {} }), { 2, 0 })
    assert.equal("float64", tn.double)
  end)

  it("refuses what is not a regular nest of numbers", function()
    local cyclic, wide = {}, { 0 }
    cyclic[1] = cyclic
    for _ = 1, 15 do
      wide = { wide, wide, wide, wide, wide, wide, wide, wide }
    end
    expect.raises(function() tn.tensor({ { 1, 2 }, { 3 } }) end, "ragged")
    expect.raises(function() tn.tensor({ 1, { 2 } }) end, "ragged")
    expect.raises(function() tn.tensor({ "1" }) end, "the string '1'")
    expect.raises(function() tn.tensor({ grid() }) end, "tn.stack")
    expect.raises(function() tn.tensor(cyclic) end, "16 deep")
    expect.raises(function() tn.tensor(wide) end, "too large")
    expect.raises(function() tn.tensor({ 300 }, { dtype = "int8" }) end, "300", "int8")
    expect.raises(function() tn.tensor(1, { dtype = "float31" }) end, "float31")
    expect.raises(function() tn.tensor(1, { dtyp = "int8" }) end, "did you mean 'dtype'")
    expect.raises(function() tn.frombytes("abc", "int16", { 2 }) end, "4 bytes, not 3")
  end)

  it("checks sizes for sign, number and overflow", function()
    expect.raises(function() tn.zeros(2, -1) end, "negative")
    expect.raises(function() tn.zeros(1 << 40, 1 << 40) end, "overflows")
    expect.raises(function() tn.zeros(1 << 50) end, "out of memory")
    expect.raises(function() tn.ones(1):expand(1 << 40, 1 << 40) end, "overflows")
    expect.raises(function() tn.ones(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1):unsqueeze(0) end, "16 dims")
    expect.raises(function() tn.ones(4):as_strided({ 3 }, { 2 }) end, "out of bounds")
    expect.raises(function() tn.ones(4):as_strided({ 2 }, { -1 }) end, "out of bounds")
    expect.raises(function() tn.ones(4):as_strided({ 3 }, { math.maxinteger }) end, "overflows")
  end)
end)

describe("reading tensors", function()
  it("gives geometry and elements", function()
    local x = grid()
    assert.same(
      { { 2, 3 }, 2, 2, 3, 3, 6, "cpu" },
      { x.shape, x.ndim, #x, x:size(-1), x:stride(0), x:numel(), x.device }
    )
    assert.same({ { 0, 3 }, { 1, 4 }, { 2, 5 } }, x.T:totable())
    assert.equal(string.pack("<i8i8", 1, 4), x[":, 1"]:tobytes())
    assert.equal(7, tn.tensor(7):totable())
    for i, column in x:iter(1) do
      expect.equal(column, { i, i + 3 })
    end
    assert.equal(-1, tn.frombytes(("\255"):rep(8), "uint64", {}):item())
  end)

  it("gets and sets without allocating", function()
    local x = grid():float()
    collectgarbage("stop")
    local before = collectgarbage("count")
    for i = 1, 1000 do
      x:set(1, -1, x:get(1, 2) + i % 2)
    end
    local garbage = collectgarbage("count") - before
    collectgarbage("restart")
    assert.equal(0, garbage)
    assert.equal(505, x:get(1, 2))
  end)

  it("explains Lua's traps and its own ranges", function()
    local x = grid()
    expect.raises(function() return x:get(2, 0) end, "index 2", "-2 to 1", "starts at 0", "tensors_spec.lua")
    expect.raises(function() return x < x end, "x:lt(y)")
    expect.raises(function() return x.size(0) end, "colon")
    expect.raises(function() return x:trnspose(0, 1) end, "did you mean 'transpose'")
    expect.raises(function() return x:item() end, "[2, 3]")
    expect.raises(function() x.label = 1 end, "label")
    expect.raises(function() return tn.empty(2, { device = "meta" }):totable() end, "meta")
    assert.is_false(x == x:clone())
  end)
end)

describe("views", function()
  it("share elements with their base, however small", function()
    for _, size in ipairs({ 2, 100 }) do
      local x = tn.zeros(size)
      local last = x[-1]
      x:add_(1)
      last:mul_(5)
      assert.equal(5, x:get(-1))
      x:free()
      assert.equal(5, last:item())
    end
  end)

  it("reshape without a copy exactly where strides allow", function()
    local x = tn.arange(24):reshape(2, 3, 4)
    expect.equal(x[":, :, ::2"]:view(6, 2), x[":, :, ::2"]:clone():view(6, 2))
    expect.equal(x:transpose(1, 2):view(2, 2, 2, 3), x:transpose(1, 2):contiguous():view(2, 2, 2, 3))
    expect.raises(function() x:transpose(1, 2):view(24) end, "use reshape")
    x:transpose(1, 2):reshape(24):zero_()
    assert.equal(276, x:sum():item())
  end)

  it("may be unaligned", function()
    local bytes = tn.frombytes("\0" .. string.pack("<ff", 1.5, -2):rep(300), "uint8")
    local x = bytes["1:"]:view("float32")
    expect.equal((x * 2):sum(), -300)
    expect.equal(x:add_(1)[":2"], { 2.5, -1 })
  end)

  it("of a frozen tensor are read-only", function()
    local x = grid()
    local frozen = x:frozen()
    x:zero_()
    expect.equal(frozen, { 0, 1, 2, 3, 4, 5 })
    expect.raises(function() frozen[0]:add_(1) end, "read-only")
    expect.raises(function() frozen:set(0, 0, 1) end, "read-only")
    expect.equal(frozen:clone():add_(1)[0], { 1, 2, 3 })
  end)
end)

describe("printing", function()
  it("aligns columns and uses no more digits than needed", function()
    assert.equal("tensor([[0, 1, 2],\n        [3, 4, 5]])", tostring(grid()))
    assert.equal("tensor([ 1.50, -2.25,   nan,   inf])", tostring(tn.tensor({ 1.5, -2.25, 0 / 0, math.huge })))
    assert.equal("tensor([1., 2.], dtype=float16)", tostring(tn.tensor({ 1, 2 }):half()))
    assert.equal("tensor([1.0000e-06, 1.0000e+00])", tostring(tn.tensor({ 1e-6, 1 })))
    assert.equal("tensor(1.-2.i, dtype=complex64)", tostring(tn.tensor(tn.cnumber(1, -2))))
    assert.equal("tensor(18446744073709551615, dtype=uint64)", tostring(tn.tensor(-1):to("uint64")))
    assert.equal("tensor([], shape=[0, 3], dtype=float32)", tostring(tn.zeros(0, 3)))
    assert.equal("tensor(..., shape=[2], dtype=float32, device=meta)", tostring(tn.zeros(2, { device = "meta" })))
  end)

  it("summarises large tensors, however many dims they have", function()
    assert.equal("tensor([   0,    1,    2, ..., 1998, 1999, 2000], shape=[2001])", tostring(tn.arange(2001)))
    assert.is_true(#tostring(tn.ones(1):expand(8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8)) < 2000)
  end)
end)
