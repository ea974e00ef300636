-- The passes that choose layouts and merge batch norm.
local expect = require("spec.support.expect")
local steps = require("spec.support.steps")
local tn = require("tenon")

local CHANNELS = 16

local function new_norm() return { tn.randn(CHANNELS), tn.randn(CHANNELS), tn.randn(CHANNELS), tn.rand(CHANNELS) + 0.5 } end

local function normalize(x, norm) return x:batch_norm(norm[1], norm[2], norm[3], norm[4], false, 0.1, 1e-5, false) end

local function new_weight(inputs, size) return tn.randn(CHANNELS, inputs, size, size) / (size * math.sqrt(inputs)) end

--- Each keeps the shape of an image. Together they read and write it in every way that a layout could matter to.
local function new_layers()
  local w, narrow, wide, norm, per_channel =
    new_weight(CHANNELS, 3), new_weight(1, 3), new_weight(2 * CHANNELS, 1), new_norm(), tn.randn(CHANNELS, 1, 1)
  return {
    function(x) return x:conv2d(w, nil, 1, 1) end,
    function(x) return normalize(x:conv2d(w, norm[1], 1, 1), norm):relu_() end,
    function(x) return x:conv2d(narrow, nil, 1, 1, 1, CHANNELS) * per_channel - per_channel + x end,
    function(x) return (per_channel - x:conv2d(w, nil, 1, 1) + per_channel):hardswish() end,
    function(x) return tn.cat({ x, x:sin() }, 1):conv2d(wide) end,
    function(x) return x:conv_transpose2d(w, nil, 1, 1) end,
    function(x) return x:flatten(2):conv1d(w:select(3, 0), nil, 1, 1):reshape(x.shape) end,
    function(x) return x:max_pool2d(3, 1, 1) end,
    function(x) return x * x:mean({ 2, 3 }, true):sigmoid() end,
    function(x) return x:permute(0, 2, 3, 1):contiguous():layer_norm({ CHANNELS }):permute(0, 3, 1, 2) end,
    function(x) return x:group_norm(4):softmax(1) end,
    function(x) return x:reshape(#x, -1):roll(5, 1):reshape(x.shape) end,
    function(x) return x:double():contiguous():float() end,
    function(x)
      x = x:clone()
      x:narrow(1, 2, 3):mul_(2)
      return x
    end,
    function(x)
      return tn.fori_loop(
        0,
        2,
        function(_, y) return normalize(y:conv2d(w, nil, 1, 1), norm):tanh() end,
        x:contiguous()
      )
    end,
  }
end

describe("a network of convolutions", function()
  it("gives the plain values and layouts, whatever lies between them", function()
    tn.manual_seed(3)
    local layers = new_layers()
    for _ = 1, 40 do
      local choices, x = tn.randint(#layers, { 6 }):totable(), tn.randn(2, CHANNELS, 5, 6)
      local function f(image, state)
        local results = {}
        for i, choice in ipairs(choices) do
          image = layers[i % 3 == 1 and choice % 5 + 1 or choice + 1](image)
          results[#results + 1] = choice % 4 == 0 and image or nil
        end
        state:add_(image)
        return image, table.unpack(results)
      end
      local state, plain_state = x:ones_like(), x:ones_like()
      local got, wanted = { tn.jit(f)(x, state) }, { f(x, plain_state) }
      for i, tensor in ipairs(wanted) do
        expect.close(got[i], tensor, 2e-4)
        assert.same(tensor:stride(), got[i]:stride())
      end
      expect.close(state, plain_state, 2e-4)
    end
  end)

  it("goes to and from channels-last with no copy", function()
    local first, second = new_weight(3, 2), new_weight(CHANNELS, 1)
    local compiled = tn.jit(
      function(x) return x:conv2d(first):permute(0, 2, 3, 1):contiguous():matmul(second:squeeze()) end
    )
    assert.equal("convolution matmul", steps(compiled, tn.randn(1, 3, 8, 8)))
  end)

  it("joins images that are channels-last already", function()
    local w, x = new_weight(2 * CHANNELS, 1), tn.randn(1, 6, 6, CHANNELS):permute(0, 3, 1, 2)
    local function f(t) return tn.cat({ t:sin(), t:cos() }, 1):conv2d(w) end
    expect.close(tn.jit(f)(x), f(x), 1e-5)
  end)

  it("returns to the program's layout before it enlarges an output", function()
    local w, x = new_weight(3, 1), tn.randn(1, 3, 4, 5)
    local function f(t)
      local small = t:conv2d(w)
      return small:upsample_nearest2d({ 12, 15 }), small:max_pool2d(2), small:upsample_bilinear2d({ 32, 9 }, false)
    end
    local compiled = tn.jit(f)
    assert.matches("resample_linear$", steps(compiled, x))
    for i, got in ipairs({ compiled(x) }) do
      local wanted = select(i, f(x))
      expect.close(got, wanted, 1e-6)
      assert.same(wanted:stride(), got:stride())
    end
  end)

  it("merges batch norm, and still follows weights and statistics that change", function()
    local w, norm, x = new_weight(CHANNELS, 3), new_norm(), tn.randn(1, CHANNELS, 6, 6)
    local function f(t) return (normalize(t:conv2d(w, nil, 1, 1), norm) + t):relu() end
    local compiled = tn.jit(f)
    for _ = 1, 2 do
      expect.equal(compiled(x), f(x))
      w:mul_(2)
      norm[3]:add_(1)
    end
    for i, tensor in ipairs(norm) do
      norm[i] = tensor:frozen()
    end
    assert.equal("convolution", steps(compiled, x))
    expect.equal(compiled(x), f(x))
  end)
end)
