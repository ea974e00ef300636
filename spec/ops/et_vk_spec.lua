local expect = require("spec.support.expect")
local tn = require("tenon")

local et_vk = tn.ops.et_vk

describe("et_vk", function()
  before_each(function() tn.manual_seed(2) end)

  it("prepacks a copy that cannot change", function()
    local x = tn.tensor({ 1.0, 2.0 })
    local packed = et_vk.prepack(x)
    x:zero_()
    expect.equal(packed, { 1, 2 })
    expect.raises(function() packed:zero_() end, "read-only")
  end)

  describe("conv_with_clamp", function()
    local function run(x, w, b, transposed, ...)
      return et_vk.conv_with_clamp(x, w, b, { 2, 1 }, { 1, 1 }, { 1, 1 }, transposed, { 0, 0 }, 1, ...)
    end
    local function plain(x, w, b, transposed)
      return (transposed and tn.conv_transpose2d or tn.conv2d)(x, w, b, { 2, 1 }, 1)
    end

    it("clamps by whichever bounds are given", function()
      for _, dtype in ipairs({ "float32", "float64", "bfloat16", "int8" }) do
        local w, b = (tn.randn(20, 20, 1, 3) * 5):to(dtype), (tn.randn(20) * 5):to(dtype)
        for batch, transposed in ipairs({ false, true }) do
          local x = (tn.randn(batch, 20, 9, 8) * 5):to(dtype)
          local y = plain(x, w, b, transposed)
          expect.equal(run(x, w, b, transposed, -3, 50), y:clamp(-3, 50), dtype)
          expect.equal(run(x, w, b, transposed, 0, nil), y:relu())
          expect.equal(run(x, w, b, transposed, nil, 6), y:clamp_max(6))
          expect.equal(run(x, w, b, transposed, 7, 2), y:clamp(7, 2))
          expect.equal(run(x, w, b, transposed, nil, nil), y)
        end
      end
    end)

    it("keeps NaN, in the input or in a bound", function()
      local x, w = tn.randn(1, 1, 5, 4), tn.randn(16, 1, 2, 2)
      x:set(0, 0, 2, 2, 0 / 0)
      expect.equal(run(x, w, nil, false, 0, 1), plain(x, w, nil, false):clamp(0, 1))
      assert.is_true(run(x, w, nil, false, 0 / 0, 1):isnan():all():item())
    end)

    it("fills a target", function()
      local x, w, out = tn.randn(1, 2, 5, 4), tn.randn(3, 2, 3, 3), tn.empty(0)
      assert.equal(out, run(x, w, nil, false, 0, 1, { out = out }))
      expect.equal(out, plain(x, w, nil, false):clamp(0, 1))
    end)
  end)

  it("makes grid priors row by row", function()
    local x, wanted = tn.zeros(5, 2, 3), { { 4, 4 }, { 12, 4 }, { 20, 4 }, { 4, 12 }, { 12, 12 }, { 20, 12 } }
    expect.equal(et_vk.grid_priors(x, 8, 0.5), wanted, "float32")
    local out = tn.zeros(2, 6).T
    assert.equal(out, et_vk.grid_priors_out(x, 8, 0.5, { out = out }))
    expect.equal(out, wanted)
    expect.shape(et_vk.grid_priors(tn.zeros(0, 3), 8, 0.5), { 0, 2 })
    expect.raises(function() et_vk.grid_priors(tn.zeros(3), 8, 0.5) end, "a height and a width")
  end)

  it("multiplies by 4-bit weights as by their float values", function()
    local nibbles, scales_and_zeros, x = tn.randint(0, 16, { 5, 64 }), tn.randn(2, 5, 2), tn.randn(2, 3, 64)
    local packed = (nibbles[":, 0::2"] * 16 + nibbles[":, 1::2"]):to("uint8")
    local scales, zeros = table.unpack(scales_and_zeros:transpose(0, 1):split(1, 2))
    local weight = ((nibbles:view(5, 2, 32) - 8) * scales + zeros):reshape(5, 64)
    expect.close(et_vk.linear_weight_int4(x, et_vk.prepack(packed), 32, scales_and_zeros, 8), x:matmul(weight.T), 1e-4)
  end)

  describe("apply_rotary_emb", function()
    it("multiplies pairs as complex numbers", function()
      local function rotated(x, angles)
        local turned = x:float():unflatten(3, { -1, 2 }):view_as_complex() * angles:cos():complex(angles:sin())
        return turned:view_as_real():flatten(3):type_as(x)
      end
      local xq, xk, angles = tn.randn(2, 3, 4, 6), tn.randn(2, 3, 2, 6):half(), tn.randn(3, 3)
      local q, k = et_vk.apply_rotary_emb(xq, xk, angles:cos(), angles:sin())
      expect.close(q, rotated(xq, angles:unsqueeze(1)))
      expect.close(k, rotated(xk, angles:unsqueeze(1)), 1e-3)
      assert.equal("float16", k.dtype)
      angles = tn.randn(3, 4, 3)
      expect.close(et_vk.apply_rotary_emb(xq, xq, angles:cos(), angles:sin()), rotated(xq, angles))
    end)

    it("refuses other shapes", function()
      local x, factors = tn.zeros(1, 3, 2, 4), tn.zeros(3, 2)
      expect.raises(function() et_vk.apply_rotary_emb(x, x[0], factors, factors) end, "xk is [3, 2, 4]")
      expect.raises(function() et_vk.apply_rotary_emb(x["..., 1:"], x, factors, factors) end, "must be even")
      expect.raises(function() et_vk.apply_rotary_emb(x, x, factors, factors.T) end, "[3, 2] or [3, 2, 2]")
    end)
  end)
end)
