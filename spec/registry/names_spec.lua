local expect = require("spec.support.expect")
local tn = require("tenon")

describe("PyTorch's other names", function()
  it("are the ops themselves, with their variants and overloads", function()
    assert.equal(tn.mul, tn.multiply)
    assert.equal(tn.clamp_, tn.ones(1).clip_)
    assert.equal(tn.div.Tensor_mode, tn.find_op("aten::divide.Tensor_mode"))
    assert.same({ "divide", "true_divide" }, tn.describe_op(tn.div).aliases)
    for _, name in ipairs(tn.op_names("aten")) do
      for _, alias in ipairs(tn.describe_op(name).aliases) do
        assert.equal(tn.find_op(name), tn[alias], alias)
      end
    end
  end)

  it("give a loss its reduction", function()
    local x = tn.tensor({ 1.0, 3.0 })
    expect.equal(x:mse_loss(x:zeros_like(), { reduction = "sum" }), 10)
    expect.equal(x:huber_loss(x:zeros_like(), "none", 2), { 0.5, 4 })
    expect.raises(function() x:l1_loss(x, "avg") end, "'none', 'mean' or 'sum', not 'avg'")
  end)
end)

describe("an unknown name", function()
  it("suggests the nearest op, alias, or op of one of PyTorch's modules", function()
    expect.raises(function() return tn.interpolat end, "did you mean 'interpolate'")
    expect.raises(function() return tn.concatinate end, "did you mean 'concatenate'")
    expect.raises(function() return tn.svd end, "did you mean 'linalg_svd'")
    expect.raises(function() return tn.ones(2).rfft end, "did you mean 'fft_rfft'")
    expect.raises(function() return tn.ops.aten.erfcx end, "did you mean 'special_erfcx'")
  end)

  it("tells how to name the functions of a module", function()
    expect.raises(function() return tn.linalg.solve end, "torch.linalg.NAME is tn.linalg_NAME")
    expect.raises(function() return tn.nn.functional end, "torch.nn.functional.NAME is tn.NAME")
  end)
end)
