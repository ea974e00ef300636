-- The paths that only large or specially laid out operands reach, each against a plain way to the same bytes.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function same_bytes(got, wanted)
  assert.same(wanted.shape, got.shape)
  assert(got:tobytes() == wanted:tobytes(), "the bytes differ")
end

--- Calls `f` on parts of its arguments' first dim, which are too small for the paths under test, and joins the results.
local function in_parts(length, f, ...)
  local arguments, parts, size = { ... }, {}, (...):size(0)
  for first = 0, size - 1, length do
    local own = {}
    for i, x in ipairs(arguments) do
      own[i] = x:size(0) == size and x:slice(0, first, first + length) or x
    end
    parts[#parts + 1] = f(table.unpack(own))
  end
  return parts
end

local function check_parts(whole, parts)
  local first = 0
  for _, part in ipairs(parts) do
    same_bytes(whole:narrow(0, first, part:size(0)), part)
    first = first + part:size(0)
  end
  assert.equal(whole:size(0), first)
end

describe("casts in batches", function()
  local SHORT_OF_A_BATCH = 31
  local FLOAT8 = { "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz" }

  local function check_cast(x, dtype)
    check_parts(x:to(dtype), in_parts(SHORT_OF_A_BATCH, function(part) return part:to(dtype) end, x))
  end

  it("narrow as single elements do, at and beside every tie", function()
    local ties = (tn.arange(1 << 13) << 19):unsqueeze(1) + tn.tensor({ -1, 0, 1, 0x8000, 0x18000 })
    local x = ties:flatten():int():view("float32")
    tn.manual_seed(1)
    for _, dtype in ipairs({ "float16", "bfloat16", table.unpack(FLOAT8) }) do
      check_cast(x, dtype)
      check_cast(x[tn.randint(#x, { 3000 })], dtype)
    end
  end)

  it("widen every pattern as single elements do", function()
    for _, dtype in ipairs(FLOAT8) do
      check_cast(tn.arange(300):to("uint8"):view(dtype), "float32")
    end
  end)
end)

describe("transposing", function()
  it("puts every element in its place, for all sizes of element and of block", function()
    tn.manual_seed(2)
    local SIDES = { 2, 3, 4, 5, 8, 16, 17, 33, 70, 300 }
    for _, dtype in ipairs({ "uint8", "int16", "float32", "float64", "complex128" }) do
      for _, rows in ipairs(SIDES) do
        for _, columns in ipairs(SIDES) do
          local x = tn.randint(256, { rows, columns }):to(dtype)
          local places = tn.arange(columns):unsqueeze(1) + tn.arange(rows) * columns
          same_bytes(x.T:contiguous(), x:flatten()[places])
          same_bytes(x.T + x:new_zeros({ columns, rows }), x:flatten()[places])
          local framed = x:new_zeros({ columns + 2, rows + 2 })
          framed["1:-1, 1:-1"] = x.T
          same_bytes(framed, x:flatten()[places]:constant_pad_nd({ 1, 1, 1, 1 }))
        end
      end
    end
  end)
end)

local function rotate(x, cos, sin)
  local even, odd = x["..., ::2"], x["..., 1::2"]
  return tn.stack({ even * cos - odd * sin, even * sin + odd * cos }, -1):flatten(-2)
end

for _, backend in ipairs({ "cpu", "native" }) do
  describe("fused by " .. backend, function()
    local threads = tn.get_num_threads()
    setup(function() tn.set_num_threads(3) end)
    teardown(function() tn.set_num_threads(threads) end)

    it("pairs give the bits that single ops do", function()
      tn.manual_seed(3)
      local fused = tn.jit(rotate, { backend = backend })
      for _, count in ipairs({ 3, 40, 700 }) do
        for _, spare in ipairs({ 0, 3 }) do
          local x = tn.randn(9, 5, 2 * count + spare):narrow(2, spare, 2 * count)
          local cos, sin = tn.randn(9, 1, count), tn.randn(9, 1, count)
          same_bytes(fused(x, cos, sin), rotate(x, cos, sin))
        end
      end
    end)

    it("operands beyond the cache give the bits that small ones do", function()
      tn.manual_seed(4)
      local x, weight = tn.rand(4100, 1030), tn.rand(1030)
      for _, f in ipairs({
        function(t, w) return t * w * 3 + t - 1 end,
        function(t) return t * (1 + (0.8 * (t + 0.04 * t * t * t)):tanh()) end,
        function(t, w) return t * (t * t):amax(-1, true):rsqrt() * w end,
        function(t) return tn.where(t:gt(0.5), (t - t:amax(-1, true)):exp(), t:double()) end,
        function(t, w) return rotate(t, w[":515"], w["515:"]) end,
      }) do
        check_parts(tn.jit(f, { backend = backend })(x, weight), in_parts(1025, f, x, weight))
      end
    end)
  end)
end

describe("variance that fusion cannot take by rows", function()
  it("agrees with the formula in float64, far from zero and in any layout", function()
    tn.manual_seed(6)
    local dense = tn.randn(70, 45, 37)
    for _, x in ipairs({ dense + 1e4, (dense + 1e4):permute(2, 0, 1), dense:double()[":, ::-2"], dense:half() }) do
      for _, dims in ipairs({ { 0 }, { 1 }, { 0, 2 }, { 0, 1 }, { 0, 1, 2 } }) do
        local mean = x:double():mean(dims, true)
        local wanted = (x:double() - mean):square():mean(dims, true)
        local got, got_mean = x:var_mean(dims, false, true)
        local tolerance = x.dtype == "float16" and 1e-3 or 1e-6
        expect.close(got, wanted:to(x.dtype), tolerance)
        expect.close(got_mean, mean:to(x.dtype), tolerance)
      end
    end
  end)
end)

describe("padding with edges", function()
  local SOURCES = {
    reflect = function(places, size) return size - 1 - (size - 1 - places:abs()):abs() end,
    replicate = function(places, size) return places:clamp(0, size - 1) end,
    circular = function(places, size) return places % size end,
  }

  it("takes the elements that an index along each dim would, in short rows and in long ones", function()
    tn.manual_seed(7)
    local images = tn.randint(100, { 9, 5, 40, 50 })
    local channels_last = images:float():contiguous({ memory_format = "channels_last" })
    local long = tn.rand(1, 1, 4, 1 << 18)
    for _, x in ipairs({ images, images:float(), images:half(), images:to("uint8")[":, ::2"], channels_last, long }) do
      for mode, source in pairs(SOURCES) do
        local function places(dim, before, after) return source(tn.arange(-before, x:size(dim) + after), x:size(dim)) end
        local padded = x:pad({ 2, 5, 3, 1 }, mode)
        same_bytes(padded, x:index_select(-1, places(-1, 2, 5)):index_select(-2, places(-2, 3, 1)))
        assert.equal(x == channels_last, padded:stride(1) == 1)
      end
    end
  end)
end)

describe("single ops beyond the cache", function()
  it("give the bits that small ones do", function()
    tn.manual_seed(5)
    local x = tn.rand(4100, 1030)
    for _, f in ipairs({
      tn.clone,
      tn.neg,
      function(t) return t:double() end,
      function(t) return t:double():exp():float() end,
    }) do
      check_parts(f(x), in_parts(500, f, x))
    end
    check_parts(x.T:contiguous(), in_parts(100, tn.clone, x.T))
  end)

  it("write nothing beside a target that starts and ends within cache lines", function()
    local framed = tn.zeros(8200, 1037)
    framed[":, 3:-5"]:fill_(1)
    assert.equal(8200 * 1029, framed:count_nonzero():item())
    assert.equal(8200 * 1029, framed[":, 3:-5"]:count_nonzero():item())
  end)
end)
