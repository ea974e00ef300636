local expect = require("spec.support.expect")
local tn = require("tenon")

local function random(...) return tn.randn({ ... }, { dtype = "float64" }) end

local function plain(x1, x2, p)
  local sizes = (x1:double():unsqueeze(-2) - x2:double():unsqueeze(-3)):abs()
  if p == 0 then return sizes:ne(0):double():sum(-1) end
  return p == math.huge and sizes:amax(-1) or (sizes ^ p):sum(-1) ^ (1 / p)
end

local function near(got, wanted, tolerance)
  expect.shape(got, wanted.shape)
  expect.close(((got:double() - wanted) / (wanted:abs() + 1)):abs():amax(), 0, tolerance)
end

describe("distances", function()
  before_each(function() tn.manual_seed(2) end)

  for dtype, tolerance in pairs({ float64 = 1e-13, float32 = 2e-6, float16 = 2 ^ -11 }) do
    it("agree with their definition in " .. dtype, function()
      for _, size in ipairs({ { 101, 270, 3 }, { 7, 19, 300 }, { 40, 2, 5 } }) do
        local x1, x2 = random(2, size[1], size[3]):to(dtype), random(size[3], size[2]):to(dtype).T
        for _, p in ipairs({ 0, 1, 1.5, 2, math.huge }) do
          near(tn._cdist_forward(x1, x2, p, nil), plain(x1, x2, p), tolerance)
        end
      end
    end)
  end

  it("list each pair of rows once", function()
    local x = random(300, 3)
    local is_later = tn.arange(300):gt(tn.arange(300):unsqueeze(1))
    near(tn._pdist_forward(x), plain(x, x, 2)[is_later], 1e-14)
    expect.shape(tn._pdist_forward(x[":1"]), { 0 })
    expect.equal(tn._pdist_forward(x[":3, :0"]), { 0, 0, 0 })
  end)

  it("keep the digits of near points, and NaN", function()
    local x = tn.full({ 40, 2 }, 4096.0)
    expect.equal(tn._cdist_forward(x, x + tn.tensor({ 3, 4 }) / 64, 2, 1), tn.full({ 40, 40 }, 5 / 64))
    for _, p in ipairs({ 1, 2, 3, math.huge }) do
      expect.equal(tn._pdist_forward(tn.tensor({ { 0 / 0, 1 }, { 0, 5 }, { 0, 5 } }), p), { 0 / 0, 0 / 0, 0 })
    end
  end)

  it("have the derivatives of their definition over several blocks", function()
    local primals, tangents = { random(2, 70, 40), random(60, 40) }, { random(2, 70, 40), random(60, 40) }
    local cotangent = random(2, 70, 60)
    for _, p in ipairs({ 1, 2, 3, math.huge }) do
      local function derivatives(distance)
        local function f(x1, x2) return distance(x1, x2, p, nil) end
        local _, pullback = tn.vjp(f, table.unpack(primals))
        return { select(2, tn.jvp(f, primals, tangents)), pullback(cotangent) }
      end
      local got, wanted = derivatives(tn._cdist_forward), derivatives(plain)
      for i = 1, 3 do
        near(got[i], wanted[i], 1e-12)
      end
    end
  end)

  it("have no gradient between points that coincide", function()
    for _, p in ipairs({ 0.5, 1, 2, 3 }) do
      expect.equal(tn.grad(function(x) return tn._pdist_forward(x, p):sum() end)(tn.ones(2, 2)), { 0, 0, 0, 0 })
    end
  end)

  it("say what is wrong", function()
    local x = tn.ones(3, 2)
    expect.raises(function() return tn._cdist_forward(x, x.T, 2, nil) end, "[3, 2] and [2, 3]")
    expect.raises(function() return tn._cdist_forward(x, x, -1, nil) end, "negative")
    expect.raises(function() return tn._cdist_forward(x, x, 2, 3) end, "compute_mode")
    expect.raises(function() return tn._pdist_forward(x:long()) end, "floats")
    expect.raises(function() return tn._pdist_forward(x[0]) end, "[N, D]")
    expect.raises(function() return tn._pdist_forward(x[":1"]:expand(1 << 40, 2)) end, "too many pairs")
  end)
end)
