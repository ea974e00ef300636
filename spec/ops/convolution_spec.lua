local expect = require("spec.support.expect")
local steps = require("spec.support.steps")
local tn = require("tenon")

--- `value`, once for each spatial dim of a shape.
local function each(shape, value)
  local values = {}
  for i = 1, #shape - 2 do
    values[i] = value
  end
  return values
end

--- Fills in the defaults of a case: `x` and `w` are shapes.
local function case(fields)
  for name, default in pairs({ stride = 1, padding = 0, dilation = 1, output_padding = 0 }) do
    if type(fields[name]) ~= "table" then fields[name] = each(fields.x, fields[name] or default) end
  end
  fields.groups, fields.transposed = fields.groups or 1, fields.transposed or false
  return fields
end

local function convolve(c, x, w, b, keywords)
  local geometry = { c.stride, c.padding, c.dilation, c.transposed, c.output_padding, c.groups, keywords }
  return tn.convolution(x, w, b, table.unpack(geometry))
end

local function backward(c, grad, x, w, mask)
  local geometry = { c.stride, c.padding, c.dilation, c.transposed, c.output_padding, c.groups, mask }
  return tn.convolution_backward(grad, x, w, nil, table.unpack(geometry))
end

--- Small whole numbers, so that every order of summing gives the same bits.
local function whole(shape, dtype) return tn.randint(-3, 4, shape):to(dtype or "float32") end

local function channels_last(x) return x:movedim(1, -1):contiguous():movedim(-1, 1) end

--- The definition, one tap at a time, in float64.
local function reference(c, x, w, b)
  x, w = x:double(), w:double()
  local dims, image_shape, positions, taps = x.ndim - 2, { #x, w:size(1) * c.groups }, {}, 1
  for d = 1, dims do
    local span, size = (c.w[d + 2] - 1) * c.dilation[d] + 1, c.x[d + 2]
    positions[d] = c.transposed and size or (size + 2 * c.padding[d] - span) // c.stride[d] + 1
    local spread = (size - 1) * c.stride[d] + span + c.output_padding[d]
    image_shape[d + 2] = c.transposed and spread or size + 2 * c.padding[d]
    taps = taps * c.w[d + 2]
  end
  local padded = tn.zeros(image_shape, { dtype = "float64" })
  local inner = padded
  for d = 1, dims do
    inner = inner:slice(d + 1, c.padding[d], image_shape[d + 2] - c.padding[d])
  end
  if not c.transposed then inner:copy_(x) end
  local y = c.transposed and inner or tn.zeros({ #x, #w, table.unpack(positions) }, { dtype = "float64" })
  local function by_group(image) return image:flatten(2):unflatten(1, { c.groups, -1 }) end
  for tap = 0, taps - 1 do
    local window, rest = padded, tap
    for d = dims, 1, -1 do
      local start = rest % c.w[d + 2] * c.dilation[d]
      window = window:slice(d + 1, start, start + (positions[d] - 1) * c.stride[d] + 1, c.stride[d])
      rest = rest // c.w[d + 2]
    end
    local matrices = w:flatten(2):select(2, tap):unflatten(0, { c.groups, -1 })
    if c.transposed then
      window:add_(matrices.mT:matmul(by_group(x)):reshape(window.shape))
    else
      y:add_(matrices:matmul(by_group(window)):reshape(y.shape))
    end
  end
  return b and y + b:double():view({ -1, table.unpack(each(c.x, 1)) }) or y
end

local function arguments_for(c, dtype)
  return whole(c.x, dtype), whole(c.w, dtype), whole({ c.transposed and c.w[2] * c.groups or c.w[1] }, dtype)
end

local function largest_difference(a, b) return (a:double() - b:double()):abs():amax():item() end

local CASES = {
  ["a 7x7 stem in many boxes"] = case({ x = { 1, 3, 70, 66 }, w = { 20, 3, 7, 7 }, stride = 2, padding = 3 }),
  ["runs longer than the cache holds"] = case({ x = { 2, 300, 5, 4 }, w = { 24, 300, 2, 3 }, padding = 1 }),
  ["several panels and blocks"] = case({ x = { 3, 150, 12, 9 }, w = { 140, 75, 3, 4 }, groups = 2, padding = 1 }),
  ["one tap with a stride"] = case({ x = { 3, 17, 9, 10 }, w = { 32, 17, 1, 1 }, stride = { 2, 3 } }),
  ["many small images"] = case({ x = { 150, 4, 3, 3 }, w = { 5, 4, 2, 2 } }),
  ["more outputs than a block"] = case({ x = { 1, 2, 9 }, w = { 300, 2, 2 } }),
  ["groups with dilation"] = case({ x = { 2, 6, 11, 12 }, w = { 21, 2, 3, 2 }, groups = 3, dilation = 2, padding = 2 }),
  ["depthwise"] = case({ x = { 2, 37, 35, 33 }, w = { 37, 1, 3, 3 }, groups = 37, padding = 1 }),
  ["depthwise with a stride"] = case({ x = { 1, 160, 20, 21 }, w = { 160, 1, 5, 3 }, groups = 160, stride = 2 }),
  ["panels of every width"] = case({ x = { 1, 530, 3, 5 }, w = { 105, 530, 1, 1 } }),
  ["depthwise 5x5"] = case({ x = { 1, 20, 9, 14 }, w = { 20, 1, 5, 5 }, groups = 20, padding = 2 }),
  ["depthwise 5x5 with a stride"] = case({ x = { 1, 20, 6, 31 }, w = { 20, 1, 5, 5 }, groups = 20, stride = 2 }),
  ["depthwise in wide rows"] = case({ x = { 2, 20, 5, 83 }, w = { 20, 1, 3, 3 }, groups = 20, padding = 1, stride = 2 }),
  ["depthwise 7x7"] = case({ x = { 1, 33, 7, 8 }, w = { 33, 1, 7, 7 }, groups = 33, padding = 3 }),
  ["depthwise in half panels"] = case({ x = { 2, 24, 17, 19 }, w = { 24, 1, 3, 3 }, groups = 24, padding = 1 }),
  ["depthwise in long rows"] = case({ x = { 1, 64, 1001 }, w = { 64, 1, 7 }, groups = 64, stride = 2, padding = 12 }),
  ["depthwise in several bands"] = case({
    x = { 2, 3, 83, 300 },
    w = { 3, 1, 4, 3 },
    stride = { 2, 1 },
    dilation = { 1, 3 },
    padding = { 40, 5 },
    groups = 3,
  }),
  ["depthwise in three dims"] = case({
    x = { 2, 16, 4, 5, 13 },
    w = { 16, 1, 2, 3, 4 },
    stride = { 2, 1, 3 },
    dilation = { 1, 2, 5 },
    padding = { 1, 2, 17 },
    groups = 16,
  }),
  ["one channel"] = case({ x = { 2, 1, 40, 150 }, w = { 1, 1, 3, 4 }, padding = 2, dilation = { 1, 2 } }),
  ["a long kernel"] = case({ x = { 1, 2, 1500 }, w = { 3, 2, 301 }, padding = 7 }),
  ["three dims"] = case({ x = { 2, 5, 9, 10, 11 }, w = { 18, 5, 2, 3, 2 }, padding = 1, stride = { 1, 2, 1 } }),
  ["windows wholly in the padding"] = case({ x = { 1, 2, 2, 2 }, w = { 3, 2, 2, 2 }, padding = 30 }),
  ["a transposition"] = case({ x = { 2, 8, 19, 18 }, w = { 8, 17, 4, 3 }, stride = 2, padding = 1, transposed = true }),
  ["a transposition with gaps"] = case({
    x = { 1, 4, 5, 6 },
    w = { 4, 3, 2, 5 },
    stride = { 5, 6 },
    dilation = { 1, 4 },
    output_padding = { 4, 2 },
    padding = { 0, 3 },
    groups = 2,
    transposed = true,
  }),
  ["few outputs of one tap"] = case({ x = { 3, 20, 4, 30, 10 }, w = { 2, 20, 1, 1, 1 } }),
  ["few pixels"] = case({ x = { 2, 70, 3, 3 }, w = { 270, 70, 3, 2 } }),
  ["a transposition to few channels"] = case({ x = { 2, 9, 300 }, w = { 9, 2, 300 }, stride = 7, transposed = true }),
  ["a depthwise transposition"] = case({
    x = { 1, 18, 3, 4, 5 },
    w = { 18, 1, 3, 3, 3 },
    stride = 2,
    groups = 18,
    transposed = true,
  }),
}

describe("convolution", function()
  local threads = tn.get_num_threads()
  before_each(function()
    tn.manual_seed(1)
    tn.set_num_threads(3)
  end)
  after_each(function() tn.set_num_threads(threads) end)

  for name, c in pairs(CASES) do
    it("matches its definition for " .. name, function()
      local x, w, b = arguments_for(c)
      local wanted = reference(c, x, w, b)
      expect.equal(convolve(c, x, w, b), wanted:float(), "float32")
      expect.equal(convolve(c, channels_last(x), w:frozen(), b), wanted:float())
      for _, dtype in ipairs({ "float64", "float16", "int8", "complex64" }) do
        expect.equal(convolve(c, x:to(dtype), w:to(dtype), b:to(dtype)), wanted:long():to(dtype), dtype)
      end
    end)

    it("has gradients that are its adjoints for " .. name, function()
      local x, w, b = arguments_for(c)
      local grad = whole(convolve(c, x, w, b).shape)
      local of_x, of_w, of_b = backward(c, grad, x, w, { true, true, true })
      local other_x, other_w, other_b = arguments_for(c)
      local function dot(u, v) return (u:double() * v):sum():item() end
      assert.equal(dot(grad, convolve(c, other_x, w)), dot(of_x, other_x))
      assert.equal(dot(grad, convolve(c, x, other_w)), dot(of_w, other_w))
      assert.equal(dot(grad, convolve(c, x, w * 0, other_b)), dot(of_b, other_b))
    end)

    it("takes in a sum and a clamp when compiled, for " .. name, function()
      local function block(x, w, b, residual) return (convolve(c, x, w, b) + residual):clamp(-5, 9) end
      local compiled = tn.jit(block)
      for _, dtype in ipairs({ "float32", "float64" }) do
        local x, w, b = arguments_for(c, dtype)
        local residual = whole(convolve(c, x, w).shape, dtype)
        expect.equal(compiled(x, w, b, residual), block(x, w, b, residual))
        expect.equal(compiled(channels_last(x), w, b, channels_last(residual)), block(x, w, b, residual))
        expect.equal(compiled(x, w, b, residual[0][0]), block(x, w, b, residual[0][0]))
      end
    end)
  end

  it("takes in batch norm and a gated activation when compiled, in every method", function()
    for _, c in pairs(CASES) do
      local x, w = tn.randn(c.x), tn.randn(c.w):frozen()
      local s = (tn.rand(convolve(c, x, w):size(1)) + 0.5):frozen()
      for _, activation in ipairs({ tn.hardswish, tn.silu, tn.gelu }) do
        local function block(t) return activation(convolve(c, t, w):batch_norm(s, s, s, s, false, 0.1, 1e-5, false)) end
        local compiled = tn.jit(block)
        assert.equal("convolution", steps(compiled, x))
        for _, image in ipairs({ channels_last(x), x }) do
          expect.equal(compiled(image), block(image))
        end
      end
    end
  end)

  it("gives the same bits on any number of threads", function()
    local c = case({ x = { 2, 32, 30, 30 }, w = { 32, 32, 3, 3 }, padding = 1 })
    local x, w = tn.randn(c.x), tn.randn(c.w)
    local function results()
      local _, of_w = backward(c, x, x, w, { false, true, false })
      return { convolve(c, x, w), convolve(c, x, w:frozen()), convolve(c, x:double(), w:double()), of_w }
    end
    local threaded = results()
    tn.set_num_threads(1)
    for i, alone in ipairs(results()) do
      expect.equal(threaded[i], alone)
    end
  end)

  it("keeps a channels-last order", function()
    local x, w = whole({ 2, 3, 5, 6 }), whole({ 4, 3, 2, 2 })
    assert.is_true(tn.conv2d(x, w):is_contiguous())
    assert.is_true(tn.conv2d(channels_last(x), w):movedim(1, -1):is_contiguous())
    assert.is_true(tn.conv2d(x, channels_last(w)):movedim(1, -1):is_contiguous())
  end)

  it("reads and writes tensors of any strides", function()
    local c = case({ x = { 2, 16, 6, 7 }, w = { 16, 16, 2, 2 }, padding = 1 })
    for _, dtype in ipairs({ "float32", "float64" }) do
      local x, w = whole({ 2, 32, 7, 6 }, dtype)[":, ::-2"].mT, whole({ 16, 1, 2, 2 }, dtype):expand(c.w)
      local b, out = whole({ 48 }, dtype)["::3"], tn.zeros({ 2, 16, 7, 16 }, { dtype = dtype })
      convolve(c, x, w, b, { out = out["..., ::-2"] })
      expect.equal(out["..., ::-2"], reference(c, x, w, b):to(dtype))
      assert.equal(0, out["..., ::2"]:abs():sum():item())
    end
  end)

  it("gives a depthwise result the same bits in either order, from any strides and with non-finite numbers", function()
    for width = 1, 21 do
      local c = case({ x = { 2, 40, 9, width }, w = { 40, 1, 3, 3 }, groups = 40, padding = 1, stride = width % 2 + 1 })
      local x = channels_last(tn.randn(2, 48, 9, 2 * width))[":, 3:43, ::-1, ::-2"]
      local w, b = tn.randn(c.w), tn.randn(80)["::2"]
      x:set(1, 7, 2, 0, 0 / 0)
      w:set(9, 0, 0, 0, math.huge)
      expect.equal(convolve(c, x, w, b), convolve(c, x:contiguous(), w, b))
      expect.equal(convolve(c, x, w.mT, b), convolve(c, x:contiguous(), w.mT:contiguous(), b))
    end
  end)

  it("keeps a channels-last order through the layers of a network", function()
    local x, w, depthwise = channels_last(whole({ 2, 16, 9, 9 })), whole({ 16, 16, 1, 1 }), whole({ 16, 1, 3, 3 })
    local b, variance = whole({ 16 }), tn.ones(16)
    local layers = {
      pointwise = function(y) return tn.conv2d(y, w, b) end,
      depthwise = function(y) return tn.conv2d(y, depthwise, b, 2, 1, 1, 16) end,
      bias = function(y) return y + b:view(16, 1, 1) end,
      norm = function(y) return tn.batch_norm(y, b, b, b, variance, false, 0.1, 1e-5, false) end,
      relu = function(y) return y:relu() end,
      relu6 = function(y) return y:hardtanh(0, 6) end,
      residual = function(y) return (tn.conv2d(y, w, b) + y):relu() end,
      gate = function(y) return y:mean({ 2, 3 }, true):sigmoid() * y end,
      max_pool = function(y) return tn.max_pool2d(y, 3, 2, 1) end,
      average_pool = function(y) return tn.avg_pool2d(y, 2) end,
      adaptive_pool = function(y) return tn.adaptive_avg_pool2d(y, { 4, 4 }) end,
    }
    for name, layer in pairs(layers) do
      assert.is_true(layer(x):movedim(1, -1):is_contiguous(), name)
      assert.is_true(tn.jit(layer)(x):movedim(1, -1):is_contiguous(), name .. ", compiled")
    end
  end)

  it("allocates only the result of a warm depthwise call", function()
    local c = case({ x = { 1, 32, 20, 20 }, w = { 32, 1, 3, 3 }, groups = 32, padding = 1 })
    local x, w, b = arguments_for(c)
    x = channels_last(x)
    convolve(c, x, w, b)
    local before = tn.memory().allocations
    convolve(c, x, w, b)
    assert.equal(before + 1, tn.memory().allocations)
  end)

  it("takes empty batches and channels", function()
    expect.shape(tn.conv2d(tn.zeros(0, 2, 5, 5), tn.zeros(3, 2, 2, 2)), { 0, 3, 4, 4 })
    expect.equal(tn.conv1d(tn.zeros(1, 0, 3), tn.zeros(2, 0, 2), tn.tensor({ 1.0, 2.0 })), { 1, 1, 2, 2 })
    expect.equal(tn.conv_transpose1d(tn.zeros(1, 0, 2), tn.zeros(0, 1, 2), tn.ones(1)), { 1, 1, 1 })
  end)

  it("needs no memory for vast padding, strides or dilation", function()
    local x, w, vast = tn.tensor({ { { 1.0, 2.0 } } }), tn.tensor({ { { 3.0, 5.0, 7.0 } } }), 1 << 50
    expect.equal(tn.conv1d(x, w, nil, 1, vast, vast), { 5, 10 })
    expect.equal(tn.conv1d(x, w, nil, vast, vast + 1), { 0, 19, 0 })
    expect.equal(tn.conv_transpose1d(x, w, nil, 1, vast, 0, 1, vast), { 5, 10 })
  end)

  it('pads the far end more where "same" is uneven', function()
    local x, w = tn.tensor({ { 1, 2, 3 } }), tn.tensor({ { { 1, 10 } } })
    expect.equal(tn.conv1d(x, w, { padding = "same" }), { 21, 32, 3 })
  end)

  it("keeps the sum over a large batch accurate", function()
    local x, w = tn.full({ 1 }, 0.1):expand(64, 1, 1 << 16), tn.ones(1, 1, 1)
    local _, of_w = backward(case({ x = x.shape }), x, x, w, { false, true, false })
    expect.close(of_w, { 0.01 * (1 << 22) }, 1e-5)
    local length = (1 << 16) - 1
    local grad = tn.full({ 1 }, 0.1):expand(9, 8, length)
    _, of_w = backward(case({ x = x.shape }), grad, x[":9"], tn.ones(8, 1, 2), { false, true, false })
    expect.close(of_w, tn.full({ 8, 1, 2 }, 0.01 * 9 * length), 1e-5)
  end)

  describe("under transforms", function()
    local SMALL_CASES = {
      case({ x = { 2, 4, 6, 5 }, w = { 6, 2, 2, 3 }, stride = 2, padding = 1, groups = 2 }),
      case({ x = { 2, 4, 5 }, w = { 4, 3, 3 }, dilation = 3, output_padding = 2, groups = 2, transposed = true }),
    }

    it("batches any of its arguments, and their gradients", function()
      for _, c in ipairs(SMALL_CASES) do
        local function forward(...) return convolve(c, ...) end
        local gradients = tn.grad(function(...) return forward(...):square():sum() end, { wrt = { 1, 2, 3 } })
        local function everything(...) return { forward(...), gradients(...) } end
        for mask = 1, 7 do
          local first, second, batch, in_dims = { arguments_for(c, "float64") }, { arguments_for(c, "float64") }, {}, {}
          for i = 1, 3 do
            in_dims[i] = mask >> (i - 1) & 1 == 1 and 0 or tn.none
            if in_dims[i] == tn.none then second[i] = first[i] end
            batch[i] = in_dims[i] == 0 and tn.stack({ first[i], second[i] }) or first[i]
          end
          local got = tn.vmap(everything, { in_dims = in_dims })(table.unpack(batch))
          first, second = everything(table.unpack(first)), everything(table.unpack(second))
          for i = 1, 4 do
            expect.equal(got[i], tn.stack({ first[i], second[i] }))
          end
        end
      end
    end)

    it("is differentiable to any order", function()
      for _, c in ipairs(SMALL_CASES) do
        local x, w, b = arguments_for(c, "float64")
        local function penalty(input, weight)
          local function loss(u, v) return convolve(c, u, v, b):sin():sum() end
          local of_input, of_weight = tn.grad(loss, { wrt = { 1, 2 } })(input, weight)
          return of_input:square():sum() + of_weight:square():sum()
        end
        local dx, dw = arguments_for(c, "float64")
        local function along(t) return penalty(x + t * dx, w + t * dw) end
        local zero, step = tn.zeros({}, { dtype = "float64" }), 1e-6
        for _, f in ipairs({ along, tn.grad(along) }) do
          local slope = (f(zero + step) - f(zero - step)) / (2 * step)
          expect.close(tn.grad(f)(zero), slope, 1e-5)
          expect.close(select(2, tn.jvp(f, { zero }, { zero + 1 })), slope, 1e-5)
        end
      end
    end)
  end)

  describe("on frozen 3x3 weights", function()
    local WINOGRAD_CASES = {
      case({ x = { 1, 24, 30, 45 }, w = { 40, 24, 3, 3 }, padding = 1 }),
      case({ x = { 1, 260, 14, 13 }, w = { 80, 260, 3, 3 }, padding = 1 }),
      case({ x = { 9, 34, 8, 7 }, w = { 38, 17, 3, 3 }, groups = 2 }),
      case({ x = { 1, 16, 3, 9, 9 }, w = { 16, 16, 1, 3, 3 }, padding = 2 }),
      case({ x = { 1, 16, 12, 13 }, w = { 16, 20, 3, 3 }, transposed = true }),
    }

    it("is close to its definition", function()
      for _, c in ipairs(WINOGRAD_CASES) do
        local x, w, b = tn.randn(c.x), tn.randn(c.w), select(3, arguments_for(c))
        local wanted, frozen = reference(c, x, w, b), w:frozen()
        for _, input in ipairs({ x, channels_last(x) }) do
          assert.is_true(largest_difference(convolve(c, input, frozen, b), wanted) < 2e-5 * wanted:abs():amax():item())
        end
      end
    end)

    it("takes in a sum and a ReLU when compiled", function()
      for _, c in ipairs(WINOGRAD_CASES) do
        local x, w = channels_last(tn.randn(c.x)), tn.randn(c.w):frozen()
        local function block(residual) return (convolve(c, x, w) + residual):relu() end
        local residual = convolve(c, x, w):sin()
        expect.equal(tn.jit(block)(residual), block(residual))
      end
    end)

    it("packs them once, and each view apart", function()
      local x, w = tn.randn(1, 16, 16, 16), tn.randn(32, 16, 3, 3):frozen()
      local out = tn.conv2d(x, w)
      local before = tn.memory().allocations
      expect.equal(tn.conv2d(x, w), out)
      assert.equal(before + 1, tn.memory().allocations)
      expect.equal(tn.conv2d(x, w[":16"]), out[":, :16"])
      expect.equal(tn.conv2d(x, w["16:"]), out[":, 16:"])
    end)

    it("keeps non-finite inputs to the outputs that they reach", function()
      for _, size in ipairs({ 7, 20 }) do
        for _, value in ipairs({ 0 / 0, math.huge }) do
          local x, w = whole({ 1, 16, size, size }), tn.ones(16, 16, 3, 3)
          x:set(0, 5, 3, 4, value)
          local y = tn.conv2d(x, w:frozen(), nil, 1, 1)
          expect.equal(y, tn.conv2d(x, w, nil, 1, 1))
          assert.equal(16 * (size * size - 9), y:isfinite():sum():item())
        end
      end
    end)
  end)

  it("refuses arguments that do not fit", function()
    local x, w = tn.zeros(1, 4, 5, 5), tn.zeros(6, 4, 3, 3)
    local function refuses(text, op, ...)
      local arguments = table.pack(...)
      expect.raises(function() op(table.unpack(arguments, 1, arguments.n)) end, text)
    end
    refuses("has 3 channels", tn.conv2d, x[":, :3"], w)
    refuses("needs 4 dims", tn.conv2d, x, w[0])
    refuses("needs 3 dims, or 4 with a batch", tn.conv2d, x[0][0], w)
    refuses("the weight is float64", tn.conv2d, x, w:double())
    refuses("bool tensors", tn.conv2d, x:to("bool"), w:to("bool"))
    refuses("must be [6]", tn.conv2d, x, w, tn.zeros(4))
    refuses("stride must be at least 1", tn.conv2d, x, w, nil, 0)
    refuses("padding must be at least 0", tn.conv2d, x, w, nil, 1, -1)
    refuses("each of the 2 spatial dims", tn.conv2d, x, w, nil, { 1, 1, 1 })
    refuses("the kernel spans 7", tn.conv2d, x, w, { dilation = 3 })
    refuses("too large", tn.conv2d, x, w, { dilation = math.maxinteger })
    refuses("too large", tn.conv2d, x, w, { padding = 1 << 58 })
    refuses("do not split into 4 groups", tn.conv2d, x, w, { groups = 4 })
    refuses("groups must be at least 1", tn.conv2d, x, w, { groups = 0 })
    refuses("is empty", tn.conv2d, x["..., :0"], w)
    refuses("needs a stride of 1", tn.conv2d, x, w, nil, 2, "same")
    refuses('not "full"', tn.conv2d, x, w, nil, 1, "full")
    refuses("output_padding is 2", tn.conv_transpose2d, x, w:transpose(0, 1), nil, 2, 0, 2)
    refuses("leaves no output", tn.conv_transpose2d, x, w:transpose(0, 1), nil, 1, 4)
    refuses("the output is [1, 6, 3, 3]", backward, case({ x = x.shape }), x, x, w, { true, true, true })
  end)
end)
