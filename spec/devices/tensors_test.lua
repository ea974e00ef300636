-- Tensors on a device: making, moving, reading and sharing them.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local DEVICE = device.name
local ON_DEVICE = { device = DEVICE }

describe("a tensor on a device", function()
  before_each(function() tn.manual_seed(0) end)

  it("is on a device that is listed", function()
    assert.matches("^cpu .*" .. DEVICE, table.concat(tn.devices(), " "))
    assert.equal(DEVICE, tn.ones(2):to(DEVICE:match("%a+")).device)
  end)

  it("goes there and back with every bit, in each dtype", function()
    for _, dtype in ipairs({ "bool", "uint8", "int64", "float8_e4m3fn", "bfloat16", "float32", "complex128" }) do
      local x = (tn.randn({ 3, 5 }) * 4):to(dtype)
      local back = x.T:to(DEVICE):to("cpu")
      assert.same({ x.T:tobytes(), dtype, "cpu" }, { back:tobytes(), back.dtype, back.device })
    end
  end)

  it("is made by factories", function()
    expect.equal(tn.full({ 2 }, 7, ON_DEVICE), { 7, 7 })
    expect.equal(tn.arange(1, 7, 2, ON_DEVICE), { 1, 3, 5 })
    local x = tn.tensor({ 1.5, 2 }, ON_DEVICE)
    assert.same({ DEVICE, DEVICE }, { x:zeros_like().device, x:new_ones({ 1 }).device })
  end)

  it("is read, written, printed and saved as one on the CPU is", function()
    local x = tn.arange(6.0):view(2, 3):to(DEVICE)
    x:set(1, -1, 9)
    x[0] = -1
    assert.same({ { -1, -1, -1 }, { 3, 4, 9 } }, x:totable())
    assert.equal(4, x:get(1, 1))
    assert.matches(DEVICE, tostring(x), 1, true)
    local folder <close> = program.folder()
    for _, name in ipairs({ "x.safetensors", "x.npz" }) do
      tn.save(folder.path .. "/" .. name, { x = x.T })
      expect.equal(tn.load(folder.path .. "/" .. name).x, x.T)
    end
  end)

  it("meets a 0-d tensor of the CPU, and no other", function()
    local x = tn.ones({ 2 }, ON_DEVICE)
    expect.equal(x * tn.tensor(3.0), { 3, 3 })
    expect.raises(function() return x + tn.ones(2) end, DEVICE, "cpu", ":to(device)")
    expect.raises(function() return tn.jit(tn.add)(x, tn.ones(2)) end, DEVICE, "cpu")
    expect.raises(function() return tn.cat({ x, tn.ones(2) }) end, DEVICE, "cpu")
    expect.raises(function() return tn.neg(x, { out = tn.ones(2) }) end, DEVICE, "cpu")
  end)

  it("names the op and the device where there is no form", function()
    expect.raises(function() return tn.ones({ 2 }, { dtype = "complex64" }):to(DEVICE):tan() end, "tan", DEVICE)
  end)

  it("runs the composite body of a primitive that has no form", function()
    local image, grid = tn.arange(4.0):view(1, 1, 2, 2), tn.tensor({ { { { 0, 0 }, { 1, -1.0 } } } })
    local sampled = image:to(DEVICE):grid_sample(grid:to(DEVICE), { align_corners = true })
    assert.equal(DEVICE, sampled.device)
    expect.equal(sampled:flatten(), { 1.5, 1 })
  end)

  it("is shared by DLPack, views included", function()
    local x = tn.arange(6.0):to(DEVICE)
    local y = tn.from_dlpack(tn.to_dlpack(x["2:"]))
    y:set(0, -1)
    assert.equal(DEVICE, y.device)
    expect.equal(x, { 0, 1, -1, 3, 4, 5 })
    x:free()
    expect.equal(y, { -1, 3, 4, 5 })
  end)

  it("is computed on right at the sizes where groups of threads share a row", function()
    local x, y = tn.randn({ 37, 1031 }), tn.randn({ 1031 })
    device.agrees(1e-6, function(a, b) return a * b, a.T + 1 end, x, y)
    device.agrees(1e-4, function(a) return a:sum(), a:sum(0), a:sum(1), a:amax(1), a:softmax(1) end, x)
  end)

  it("is multiplied by the device's BLAS", function()
    device.agrees(1e-4, function(a, b) return tn.matmul(a, b.T) end, tn.randn({ 3, 40, 70 }), tn.randn({ 50, 70 }))
  end)
end)
