-- What holds with no device. The tests in spec/devices need one.
local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

describe("a device", function()
  it("that is absent is an error that says what was looked for", function()
    expect.raises(function() tn.ones({ 1 }, { device = "cuda:99" }) end, "no device 'cuda:99'")
    expect.raises(function() tn.ones(1):to("opencl:99") end, "no device 'opencl:99'")
    expect.raises(function() tn.ones({ 1 }, { device = "tpu" }) end, "'cuda'", "'tpu'")
    expect.raises(function() tn.ones(1):to("flaot32") end, "did you mean 'float32'")
  end)

  it("costs a program that uses none no driver", function()
    local script = "tn.jit(tn.exp)(tn.ones(3)) io.write(io.open('/proc/self/maps'):read('a'))"
    local libraries = program.run({ "-e", script })
    assert.matches("libm", libraries)
    assert.is_nil(libraries:match("libcuda") or libraries:match("libOpenCL"))
  end)
end)
