-- Layers that are kernels, and short-time transforms.
local expect = require("spec.support.expect")
local tn = require("tenon")

local function random(...) return tn.randn({ ... }, { dtype = "float64" }) end

describe("ctc_loss", function()
  before_each(function() tn.manual_seed(5) end)

  --- Sums over every path of 3 classes that collapses to the text.
  local function by_paths(log_probs, text)
    local total = 0
    for path = 0, 3 ^ #log_probs - 1 do
      local classes, chance = "", 0
      for step = 0, #log_probs - 1 do
        local class = math.tointeger(path // 3 ^ step % 3)
        classes, chance = classes .. class, chance + log_probs:get(step, class)
      end
      if classes:gsub("1+", "1"):gsub("2+", "2"):gsub("0", "") == text then total = total + math.exp(chance) end
    end
    return -math.log(total)
  end

  it("sums over all alignments, and is infinite where there is none", function()
    local x, texts = random(5, 4, 3):log_softmax(2), { "112", "21", "", "2222" }
    local losses = x:ctc_loss(tn.tensor({ 1, 1, 2, 2, 1, 2, 2, 2, 2 }), { 5, 4, 5, 5 }, { 3, 2, 0, 4 }, 0, "none")
    for i, steps in ipairs({ 5, 4, 5, 5 }) do
      expect.close(losses[i - 1], by_paths(x:select(1, i - 1):slice(0, 0, steps), texts[i]), 1e-12)
    end
  end)

  it("has PyTorch's gradient after a log_softmax, and none for an impossible sample that it zeroes", function()
    local logits, targets = random(6, 2, 3), tn.tensor({ { 1, 2, 0 }, { 1, 1, 1 } })
    local function loss(x) return x:log_softmax(2):ctc_loss(targets, { 5, 4 }, { 2, 3 }, 0, "sum", true) end
    local x = logits:log_softmax(2)
    local values, history = x:_ctc_loss(targets, { 5, 4 }, { 2, 3 })
    local wanted = tn._ctc_loss_backward(values:ones_like(), x, targets, { 5, 4 }, { 2, 3 }, values, history, 0, true)
    expect.close(tn.grad(loss)(logits), wanted, 1e-12)
    expect.equal(wanted:select(1, 1):abs():sum(), 0)
  end)

  it("refuses lengths and labels that do not fit", function()
    local x, targets = random(4, 1, 3), tn.tensor({ 1, 3 })
    expect.raises(
      function() x:ctc_loss(targets, { 5 }, { 1 }) end,
      "layers_spec.lua",
      "aten::ctc_loss: an input length must be from 0 to 4, not 5"
    )
    expect.raises(function() x:ctc_loss(targets, { 4 }, { 3 }) end, "do not hold a length of 3")
    expect.raises(function() x:ctc_loss(targets, { 4 }, { 2 }) end, "the label 3")
  end)
end)

describe("kl_div", function()
  it("gives the mean divergence of a batch", function()
    local guess, target = tn.full({ 3, 4 }, 0.25):log(), tn.eye(3, 4)
    expect.close(tn.kl_div(guess, target, { reduction = "batchmean" }), tn.tensor(math.log(4)))
    expect.raises(function() tn.mse_loss(guess, target, { reduction = "batchmean" }) end, "not 'batchmean'")
  end)
end)

describe("resizing and pooling", function()
  before_each(function() tn.manual_seed(5) end)

  it("keeps a flat image flat in every mode, at any ratio", function()
    local flat = tn.full({ 1, 2, 37, 50 }, 3.0)
    for _, size in ipairs({ { 5, 111 }, { 1, 7 } }) do
      for mode, antialias in pairs({
        bilinear = true,
        bicubic = true,
        lanczos = true,
        area = false,
        ["inter-area"] = false,
      }) do
        expect.close(
          flat:interpolate({ size = size, mode = mode, antialias = antialias }),
          tn.full({ 1, 2, size[1], size[2] }, 3.0)
        )
      end
    end
  end)

  it("averages whole areas, and antialiases only when it shrinks", function()
    local x = random(2, 3, 12, 20)
    expect.close(x:interpolate({ size = { 4, 5 }, mode = "inter-area" }), x:avg_pool2d({ 3, 4 }), 1e-14)
    local options = { scale_factor = 2.5, mode = "bilinear" }
    local plain = x:interpolate(options)
    options.antialias = true
    expect.close(x:interpolate(options), plain, 1e-14)
  end)

  it("names what is wrong with a call of interpolate", function()
    local x = tn.ones(1, 1, 4)
    expect.raises(function() x:interpolate(2, { mode = "linaer" }) end, "did you mean 'linear'")
    expect.raises(function() x:interpolate(2, { mode = "bilinear" }) end, "needs 4 dims")
    expect.raises(function() x:interpolate(2, { align_corners = true }) end, "has no align_corners")
    expect.raises(function() x:interpolate() end, "exactly one")
  end)

  it("samples a volume of one layer as it does an image, wherever the points are", function()
    local x, grid = random(2, 3, 5, 8), 2 * random(2, 9, 11, 2)
    grid[0][0][":3, 0"] = tn.tensor({ 1e30, math.huge, 0 / 0 })
    local points = grid:constant_pad_nd({ 0, 1 }):unsqueeze(1)
    for mode = 0, 11 do
      local options = { mode % 2, mode // 2 % 3, mode >= 6 }
      local volume = x:unsqueeze(2):grid_sampler(points, table.unpack(options)):squeeze(2)
      local image = x:grid_sampler(grid, table.unpack(options))
      expect.close(volume[":, :, 1:"], image[":, :, 1:"], 1e-13)
      expect.equal(volume:isnan(), image:isnan())
    end
  end)

  it("takes the maxima of even windows as max_pool2d does, NaN included", function()
    local x = tn.randn(3, 12, 20)
    x:set(1, 5, 5, 0 / 0)
    local values, indices = x:adaptive_max_pool2d({ 4, 5 })
    local wanted, wanted_indices = x:max_pool2d_with_indices({ 3, 4 })
    expect.equal(values, wanted)
    expect.equal(indices, wanted_indices)
  end)

  it("draws the slopes of rrelu within their bounds, and reports them", function()
    local x, noise = tn.randn(500), tn.empty(500)
    expect.equal(x:rrelu_with_noise(noise, 0.1, 0.3, true), x * noise)
    local slopes = noise[x:lt(0)]
    assert.is_true(slopes:amin():item() >= 0.1 and slopes:amax():item() <= 0.3 and slopes:std():item() > 0.05)
    expect.equal(noise[x:gt(0)]:ne(1):sum(), 0)
    expect.close(x:rrelu(0.1, 0.3), x:leaky_relu(0.2))
  end)
end)

describe("istft", function()
  it("undoes stft", function()
    local window = tn.hann_window(400, { dtype = "float64" })
    local x = random(2, 3001)
    expect.close(x:stft(512, 160, 400, window):istft(512, 160, 400, window, { length = 3001 }), x, 1e-12)
    local z = x[0]:complex(x[1])
    local spectra = z:stft(64, { normalized = true })
    expect.close(spectra:istft(64, { normalized = true, length = 3001, return_complex = true }), z, 1e-12)
  end)

  it("refuses windows that leave a gap", function()
    local window = tn.hann_window(8)
    expect.raises(function() tn.ones(32):stft(8, 8, 8, window):istft(8, 8, 8, window) end, "no window covers sample 4")
  end)
end)
