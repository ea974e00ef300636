-- A VM's limits reach a device.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local sandbox = require("spec.support.sandbox")
local tn = require("tenon")

local PROLOGUE = ("local ON_DEVICE = { device = %q } "):format(device.name)
local STILL_WORKS = PROLOGUE .. "return tostring(tn.ones({ 3 }, ON_DEVICE):sum():item())"

describe("a VM that uses a device", function()
  it("counts the device's memory against its limit", function()
    local vm <close> = sandbox.open(false)
    assert.equal("no memory", (vm:run(PROLOGUE .. "tn.empty({ 1 << 24 }, ON_DEVICE)", 0, 32 << 20)))
    local in_turn = PROLOGUE .. "for i = 1, 50 do tn.empty({ (1 << 20) + 4096 * i }, ON_DEVICE) end"
    assert.equal("ok", (vm:run(in_turn, 0, 32 << 20)))
  end)

  it("can catch running out of it", function()
    expect.raises(function() tn.empty({ 1 << 40 }, { device = device.name }) end, "out of memory", device.name)
    expect.equal(tn.ones({ 2 }, { device = device.name }), { 1, 1 })
  end)

  it("stops a kernel that never ends", function()
    local vm <close> = sandbox.open(false)
    sandbox.succeeds(vm, PROLOGUE .. [[
      x = tn.zeros({ 1000 }, ON_DEVICE)
      spin = tn.kernel(function(y)
        for i in tn.parallel(#y) do
          while y:get(i) > 0 do end
          y:set(i, 1)
        end
      end)
      spin(x)
    ]])
    assert.equal("timed out", (vm:run("spin(x)", 0.2)))
    assert.equal("3.0", sandbox.succeeds(vm, STILL_WORKS))
  end)

  it("is not a sandbox", function()
    local vm <close> = sandbox.open(true)
    local status, message = vm:run(STILL_WORKS)
    assert.equal("error", status)
    assert.matches("sandbox", message)
  end)
end)
