local expect = require("spec.support.expect")
local tn = require("tenon")

local HUGE = math.maxinteger

describe("padding", function()
  local x = tn.arange(4):view(1, 4)

  it("fills the margins in each mode", function()
    expect.equal(x:pad({ 2, 1 }, "constant", 9), { 9, 9, 0, 1, 2, 3, 9 }, "int64")
    expect.equal(x:pad({ 2, 1 }, "reflect"), { 2, 1, 0, 1, 2, 3, 2 })
    expect.equal(x:pad({ 2, 1 }, "replicate"), { 0, 0, 0, 1, 2, 3, 3 })
    expect.equal(x:pad({ 2, 1 }, "circular"), { 2, 3, 0, 1, 2, 3, 0 })
  end)

  it("crops after reflecting, but before wrapping", function()
    expect.equal(x:pad({ 3, -2 }, "reflect"), { 3, 2, 1, 0, 1 })
    expect.equal(x:pad({ 1, -2 }, "circular"), { 1, 0, 1 })
    expect.equal(x:pad({ -4, 1 }), { 0 })
  end)

  it("gives a copy even where there is nothing to add", function()
    x:pad({ 0, -1 }):zero_()
    x:pad({}):zero_()
    expect.equal(x, { 0, 1, 2, 3 })
  end)

  it("pads many rows of any element size as indexing does", function()
    local SOURCES = {
      reflect = function(i, size) return size - 1 - (size - 1 - i:abs()):abs() end,
      replicate = function(i, size) return i:clamp(0, size - 1) end,
      circular = function(i, size) return i % size end,
    }
    for mode, source in pairs(SOURCES) do
      for _, dtype in ipairs({ "uint8", "int16", "float32", "float64" }) do
        local volume, pads = tn.randint(200, { 3, 5, 40, 67 }):to(dtype), { 3, 0, 2, 5, 1, 2 }
        local wanted = volume
        for i = 1, 3 do
          local size = volume:size(-i)
          wanted = wanted:index_select(-i, source(tn.arange(-pads[2 * i - 1], size + pads[2 * i]), size))
        end
        expect.equal(volume:pad(pads, mode), wanted, dtype)
      end
    end
  end)

  it("keeps channels last", function()
    local image = tn.arange(24):view(1, 3, 4, 2):movedim(-1, 1)
    local padded = image:reflection_pad2d(2)
    assert.is_true(padded:movedim(1, -1):is_contiguous())
    expect.equal(padded, image:contiguous():reflection_pad2d(2))
  end)

  it("refuses pads that do not fit", function()
    expect.raises(function() x:pad({ 1 }) end, "pairs")
    expect.raises(function() x:pad({ 0, 0, 0, 0, 0, 0 }) end, "more dims")
    expect.raises(function() x:pad({ -3, -2 }) end, "crop more")
    expect.raises(function() x:pad({ math.mininteger, math.mininteger }) end, "crop more")
    expect.raises(function() x:pad({ HUGE, HUGE }) end, "too large")
    expect.raises(function() x:pad({ 4, 0 }, "reflect") end, "too large to reflect")
    expect.raises(function() x:pad({ 5, 0 }, "circular") end, "wrap around")
    expect.raises(function() x:pad({ 1, 1 }, "edge") end, "'replicate'")
    expect.raises(function() tn.zeros(1, 0):replication_pad1d(1) end, "nothing to pad with")
  end)
end)

describe("rearranging", function()
  it("takes triangles at any diagonal, whatever the dropped elements are", function()
    local x = tn.tensor({ { 1, 0 / 0, math.huge }, { 4, 5, math.huge } })
    expect.equal(x:tril(), { 1, 0, 0, 4, 5, 0 })
    expect.equal(x:tril(HUGE), x)
    expect.equal(x:triu(HUGE), x:zeros_like())
    expect.equal(x:clone():triu_(math.mininteger), x)
  end)

  it("repeats a tensor of many dims", function()
    local x = tn.arange(2):view(2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)
    expect.equal(x:tile(3), { 0, 0, 0, 1, 1, 1 })
    expect.shape(x:rep(1, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0), { 1, 4, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0 })
  end)

  it("answers at once for extreme shifts and orders", function()
    expect.equal(tn.arange(3):roll(math.mininteger), { 2, 0, 1 })
    expect.shape(tn.arange(3):diff(HUGE), { 0 })
    expect.shape(tn.zeros(0, 1 << 40):diff(1 << 39), { 0, 1 << 39 })
  end)

  it("makes grids that do not share their vectors' elements", function()
    local x = tn.arange(2)
    local grids = tn.meshgrid({ x, tn.arange(3) }, { indexing = "xy" })
    x:zero_()
    expect.equal(grids[1], { 0, 1, 0, 1, 0, 1 })
    expect.equal(grids[2], { 0, 0, 1, 1, 2, 2 })
  end)

  it("hits both ends of a linspace exactly", function()
    local x = tn.linspace(0.1, 0.7, 10007, { dtype = "float64" })
    expect.equal(x["::10006"], { 0.1, 0.7 })
    expect.close(x:diff() * 10006, tn.full({ 10006 }, 0.6, { dtype = "float64" }), 1e-10)
  end)

  it("undoes pixel_shuffle", function()
    local x = tn.arange(2 * 18 * 2 * 5):view(2, 18, 2, 5)
    expect.equal(x:pixel_shuffle(3):pixel_unshuffle(3), x)
  end)

  it("counts each pixel once for each patch that holds it", function()
    local x = tn.arange(2 * 7 * 9.0):view(2, 7, 9)
    -- Patches that are apart, that outnumber their elements, and that are fewer than those.
    for _, geometry in ipairs({ { 2, 1, 1, 3 }, { 2, 2, 1, 1 }, { 6, 1, 0, 1 } }) do
      local function round_trip(y) return y:im2col(table.unpack(geometry)):col2im({ 7, 9 }, table.unpack(geometry)) end
      local counts = round_trip(x:ones_like())
      expect.equal(round_trip(x), x * counts)
      expect.equal(round_trip(x:long()), (x * counts):long())
      expect.equal(counts:sum(), x:ones_like():im2col(table.unpack(geometry)):sum())
    end
  end)

  it("refuses shapes that do not fit", function()
    local x = tn.zeros(3, 4, 4)
    expect.raises(function() x:rep(2) end, "use tile")
    expect.raises(function() x:tile(-1) end, "negative")
    expect.raises(function() x:tile(HUGE) end, "too large")
    expect.raises(function() x:roll({ 1, 2 }, { 0 }) end, "one shift")
    expect.raises(function() x:diag_embed(math.mininteger) end, "too large")
    expect.raises(function() x:pixel_shuffle(2) end, "3 channels")
    expect.raises(function() x:im2col(5, 1, 0, 1) end, "spans 5")
    expect.raises(function() x:col2im(4, 2, 1, 0, 1) end, "3 by 3 patches")
    expect.raises(function() tn.meshgrid({ tn.zeros(2), tn.arange(2) }) end, "share a dtype")
    expect.raises(function() tn.linspace(0, 1, -1) end, "negative")
  end)
end)
