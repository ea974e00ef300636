-- Complex tensors on a device, against the CPU.
local device = require("spec.support.device")
local tn = require("tenon")

local function random(shape, dtype) return tn.randn(shape, { dtype = dtype or "complex64" }) end

describe("complex tensors on a device", function()
  before_each(function() tn.manual_seed(0) end)

  it("have arithmetic, with real tensors and with numbers", function()
    local function f(a, b, real)
      local mixed = (a * b:conj() - a / b + real) * tn.tensor(2.0):complex(tn.tensor(-1.0))
      return tn.where(real:gt(0), -mixed, mixed:reciprocal()), a:exp():abs(), a:eq(b), a:ne(b), a:bool()
    end
    for _, dtype in ipairs({ "complex64", "complex128" }) do
      local a, b = random({ 3, 5 }, dtype), random({ 5, 3 }, dtype).T
      a[0], a[1][0] = b[0], 0
      device.agrees(1e-5, tn.jit(f), a, b, tn.randn({ 5 }))
    end
  end)

  it("divide and exponentiate where the plain formulas overflow", function()
    local large = tn.complex(tn.tensor({ 3e30, 1e-30, 1 }), tn.tensor({ 4e30, 2e-30, 0 }))
    device.agrees(1e-6, function(x) return x / x:conj() end, large)
    local exponents = tn.complex(tn.tensor({ 89.0 }), tn.tensor({ 0.8 }))
    device.agrees(1e-5, function(x) return tn.view_as_real(x:exp()) * 1e-38 end, exponents)
  end)

  it("are written in place, in rows that a group shares", function()
    device.agrees(1e-6, function(x, y) return x:clone():mul_(y) end, random({ 40, 1000 }), random({ 1000 }))
  end)

  it("have sums and products of matrices", function()
    local centre = tn.jit(function(x) return x - x:sum({ -1 }, true) end)
    local function f(a, b) return a:sum({ 0 }), a:cumsum(-1), centre(a), a:matmul(b) end
    device.agrees(1e-5, f, random({ 4, 50 }), random({ 50, 3 }))
  end)

  it("give a spectrogram and its gradient", function()
    local function power(x) return x:stft(16, { window = tn.hann_window(16, { device = x.device }) }):abs():sum() end
    device.agrees(1e-4, tn.grad(power), tn.randn({ 64 }))
  end)
end)
