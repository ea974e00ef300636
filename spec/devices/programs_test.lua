-- Exported programs on a device give PyTorch's answers.
local device = require("spec.support.device")
local expect = require("spec.support.expect")
local exported = require("spec.support.exported")

describe("an exported program on a device", function()
  for _, name in ipairs({ "resnet", "encoder" }) do
    it("runs the " .. name, function()
      local program, arguments, wanted = exported.load(name), exported.answer(name)
      for _, tensors in ipairs({ program.weights, arguments }) do
        for key, tensor in pairs(tensors) do
          tensors[key] = tensor:to(device.name)
        end
      end
      for _ = 1, 2 do
        local got = program(arguments)
        assert.equal(device.name, got.device)
        expect.close(got, wanted, 1e-4)
      end
    end)
  end
end)
