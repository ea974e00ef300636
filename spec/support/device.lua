-- The device that the tests in spec/devices run on, and comparisons with the CPU.
local expect = require("spec.support.expect")
local internal = require("spec.support.internal")
local tn = require("tenon")

local device = { name = tn.empty({ 0 }, { device = os.getenv("TENON_DEVICE") or "opencl" }).device }

-- With no GPU, NVRTC can still show that each kernel is valid CUDA.
if os.getenv("TENON_CHECK_CUDA") == "1" then
  internal("tenon.backends.device.grids").on_compile = function(grid)
    internal("tenon.core").check_device_source("cuda", internal("tenon.compiler.targets.device")(grid, "cuda").text)
  end
end

--- Gives copies of the tensors among the arguments on the device, and the others as they are.
function device.move(...)
  local values = table.pack(...)
  for i = 1, values.n do
    if tn.is_tensor(values[i]) then values[i] = values[i]:to(device.name) end
  end
  return table.unpack(values, 1, values.n)
end

--- `f` gives on the device what it gives on the CPU: floats within the tolerance, and the rest exactly.
function device.agrees(tolerance, f, ...)
  local got, wanted = { f(device.move(...)) }, { f(...) }
  assert(#got == #wanted and #got > 0, "the number of results differs")
  for i, x in ipairs(got) do
    assert(x.device == device.name, ("result %d is on %s"):format(i, x.device))
    assert(x.dtype == wanted[i].dtype, ("result %d is %s"):format(i, x.dtype))
    expect.shape(x, wanted[i].shape)
    expect.close(x, wanted[i], (x:is_floating_point() or x:is_complex()) and tolerance or 0)
  end
end

return device
