-- What exported programs mean. exported_files_spec.lua has the files themselves, and what may be wrong with them.
local expect = require("spec.support.expect")
local exported = require("spec.support.exported")
local tn = require("tenon")

local function vector(...) return tn.tensor({ ... }, { dtype = "float32" }) end

describe("an exported network", function()
  for _, name in ipairs({ "perceptron", "resnet", "encoder", "recurrent", "decomposed" }) do
    it("gives PyTorch's result for the " .. name .. " sample, compiled or not", function()
      local program, arguments, result = exported.load(name), exported.answer(name)
      expect.close(program(arguments), result, 2e-5)
      expect.close(program(arguments), result, 2e-5)
      expect.close(tn.vjp(function() return program(arguments) end), result, 2e-5)
    end)
  end

  it("takes other sizes along its dynamic dims", function()
    local program, arguments, result = exported.load("encoder"), exported.answer("encoder")
    for row, length in pairs({ [0] = 11, 4, 9 }) do
      local unpadded = ("%d:%d, :%d"):format(row, row + 1, length)
      local hidden = program(arguments.input_ids[unpadded], { attention_mask = arguments.attention_mask[unpadded] })
      expect.close(hidden, result[unpadded], 2e-5)
    end
  end)

  it("prints its signature", function()
    local text = "program(input_ids: int64[?, ?], {attention_mask: int64[?, ?]}) -> float32[?, ?, 16]"
    assert.equal(text, tostring(exported.load("encoder")))
  end)
end)

describe("a program's arguments", function()
  local program = exported.load("containers")
  local pair, span = { vector(5, 0, 1), vector(1, 2, 1) }, { low = vector(0, 0, 0), high = vector(3, 3, 3) }
  local batch = { image = vector(1, 1, 1), extra = { gain = vector(1, 2, 3) } }

  it("and results are nested as the module's were", function()
    local total, bias, named, doubled, half = program(pair, batch, nil, 2, { span = span, count = 5 })
    expect.equal(total, { 3, 0, 1, 3, 0 })
    expect.equal(named.parts[1], { 1, 4, 3 })
    expect.equal(named.span[2], span.high)
    assert.equal(tn.none, named.parts[2])
    assert.same({ nil, 10, 0.5 }, { bias, doubled, half })
  end)

  it("may each come by position or by name", function()
    local listed = { span.low, span.high }
    expect.equal(program(pair, batch, tn.none, 2, listed, 2), { 3, 0 })
    expect.equal(program({ pair = pair, batch = batch, repeats = 2, span = span, count = 2 }), { 3, 0 })
    expect.equal(program(pair, { batch = batch, repeats = 2, span = span, count = 3 }), { 3, 0, 1 })
  end)

  it("are named when they are missing, extra or of the wrong kind", function()
    local function refuses(changes, ...)
      local arguments = { pair = pair, batch = batch, repeats = 2, span = span, count = 2 }
      for name, value in pairs(changes) do
        arguments[name] = value ~= tn.none and value or nil
      end
      expect.raises(function() program(arguments) end, ...)
    end
    refuses({ count = tn.none }, "'count' is missing")
    refuses({ pair = { pair[1] } }, "'pair[2]' is missing")
    refuses({ pair = pair[1] }, "'pair' must be a table of 2 items")
    refuses({ pair = { pair[1], 1 } }, "'pair[2]' must be a tensor of 1 dims")
    refuses({ batch = { image = batch.image, extra = { gain = batch.image, bias = 1 } } }, "'batch.extra.bias' was not")
    refuses({ counts = 1 }, "no argument 'counts'; did you mean 'count'?")
    refuses({ count = 2.5 }, "'count' must be an integer")
    refuses({ repeats = 3 }, "'repeats' must be 2, as in the export")
    refuses({ bias = pair[1] }, "'bias' must be nil, as in the export")
    expect.raises(function() program(pair, { pair = pair }) end, "'pair' is given twice")
    expect.raises(function() program(pair, batch, nil, 2, span, 2, 7) end, "takes 6 arguments, not 7")
  end)
end)

describe("an export's constraints", function()
  local program = exported.load("constrained")
  local function call(pairs, gains, rows, frames) return program(tn.ones(pairs), tn.ones(gains), tn.ones(rows, frames)) end

  it("let through the sizes that keep to them", function()
    local products, sums = call(16, 9, 2, 9)
    expect.shape(products, { 8, 2 })
    expect.close(sums[1], tn.arange(1, 10) / 16)
    expect.shape(call(6, 4, 2, 6), { 3, 2 })
  end)

  it("name the input and the dim that break them, even after a good call", function()
    call(8, 5, 2, 6)
    expect.raises(function() call(8, 5, 3, 6) end, "dim 0 of the input 'frames' is 3, but the export needs 2")
    expect.raises(function() call(7, 5, 2, 6) end, "dim 0 of the input 'pairs' is 7", "2 * n + 0")
    expect.raises(
      function() call(8, 2, 2, 6) end,
      "'gains' is 2, but the export needs 5, since dim 0 of the input 'pairs'"
    )
    expect.raises(function() call(4, 3, 2, 6) end, "dim 0 of the input 'pairs' is 4", "at least")
    expect.raises(function() call(18, 10, 2, 6) end, "dim 0 of the input 'pairs' is 18", "at most")
    expect.raises(function() call(8, 5, 2, 7) end, "dim 1 of the input 'frames' is 7", "% 3) == 0")
  end)

  it("are read as Python reads them", function()
    local parse = require("spec.support.internal")("tenon.formats.pt2.expressions")
    for text, value in pairs({
      ["-7 // 2 + 2 * 3"] = 2,
      ["-7 % 3"] = 2,
      ["-2 ** 2 ** 3"] = -256,
      ["7 / 2"] = 3.5,
      ["1 << 3 | 1"] = 9,
      ["not 1 > 2 and (0 or 3 >= 3)"] = true,
      ["0 and 1 // 0"] = false,
      ["1 if 2 != 2 else torch.sym_max(3, math.ceil(4.5))"] = 5,
      ["round(2.5) + math.trunc(-1.5)"] = 1,
      ["Add(Mul(Integer(2), Symbol('s4', positive=True)), FloorDiv(s4, 2), Integer(-1))"] = 11,
    }) do
      local result = parse(text, error).evaluate({ s4 = 5 })
      assert.same({ value, math.type(value) }, { result, math.type(result) }, text)
    end
  end)
end)

describe("a program's state", function()
  for _, name in ipairs({ "stateful", "stateful_decomposed" }) do
    it("changes as the module's did in the " .. name .. " sample, and its literals do not", function()
      local program = exported.load(name)
      for _, level in ipairs({ 1.5, 1.75, 1.875 }) do
        local x = tn.ones(3)
        local scaled, total = program(x)
        expect.equal(scaled, { 4, 6, 8 })
        expect.equal(total, tn.full({ 3 }, level + 1))
        expect.equal(x, { 1, -1, -1 })
        expect.equal(program.weights.levels[0], tn.full({ 3 }, level))
      end
      assert.is_true(program.weights.gain:is_read_only())
      expect.equal(exported.load(name).weights.levels, tn.ones(2, 3))
    end)
  end

  it("is read afresh when a weight is replaced, under tn.jit too", function()
    local program, x = exported.load("perceptron"), tn.randn(2, 3)
    local compiled = tn.jit(function(v) return program(v) end)
    local before, batched = program(x), tn.jit(tn.vmap(program))
    expect.close(compiled(x), before)
    expect.close(batched(x:unsqueeze(0))[0], before)
    program.weights["2.bias"] = (program.weights["2.bias"] + 1):frozen()
    expect.close(program(x), before + 1)
    expect.close(compiled(x), before + 1)
    expect.close(batched(x:unsqueeze(0))[0], before + 1)
    program.weights["2.bias"] = nil
    expect.raises(function() program(x) end, "the weight '2.bias' is not a tensor")
  end)

  it("keeps the strides of its weights, and gives its views the strides that they need", function()
    local program, x = exported.load("layouts"), tn.arange(6.0):view(3, 2).T
    assert.same({ 4 }, program.weights.column:stride())
    for _, input in ipairs({ x, x:contiguous() }) do
      local shifted, flat, strided, nothing = program(input)
      expect.equal(shifted, { { 2, 6, 18 }, { 4, 12, 20 } })
      expect.equal(flat, tn.arange(6))
      expect.equal(strided, { 0, 3 })
      expect.shape(nothing, { 0, 2 })
    end
  end)
end)

describe("a program's graphs within graphs", function()
  it("branch, map and scan", function()
    local program = exported.load("control")
    for _, sign in ipairs({ 1, -1, 1 }) do
      local x = sign * tn.arange(6.0):view(3, 2)
      local chosen, doubled, total, running = program(x)
      expect.close(chosen, sign > 0 and 2 * x or x:cos())
      expect.equal(doubled, 2 * x)
      expect.equal(total, x:sum(0))
      expect.equal(running, x:cumsum(0) - x)
    end
  end)

  it("loop while a condition holds", function()
    local count, halved = exported.load("halving")(vector(12, 2))
    expect.equal(count, 4)
    expect.equal(halved, { 0.75, 0.125 })
  end)

  it("stop gradients under no_grad, and cast under autocast", function()
    local program, x = exported.load("regions"), vector(1, -2, 4):view(1, 3)
    expect.close(tn.grad(program)(x), x / 8)
    local _, narrow, masked = program(x)
    local weight, bias = program.weights["layer.weight"], program.weights["layer.bias"]
    expect.equal(narrow, tn.linear(x:bfloat16(), weight:bfloat16(), bias:bfloat16()), "bfloat16")
    expect.equal(masked, { 1, -math.huge, 4 })
  end)
end)

describe("a program whose sizes depend on values", function()
  it("runs, and keeps its assertions", function()
    local program = exported.load("value_dependent")
    expect.equal(program(vector(1, -2, 3, 0), tn.tensor(2)), { 1, 3, 1, 3 })
    expect.equal(program(vector(0, 0, 0, 5), tn.tensor(3)), { 5, 5, 5 })
    expect.raises(function() program(tn.ones(4), tn.tensor(0)) end, "assertion failed")
    expect.raises(function() program(tn.ones(4) / 0, tn.tensor(1)) end, "the samples must be finite")
  end)
end)

describe("a program's ops", function()
  it("are all named if they are missing, and may be written in Lua", function()
    expect.raises(function() exported.load("custom_ops") end, "not defined: studio::ripple, studio::soft_clip")
    local library = tn.Library("studio")
    finally(function() library:close() end)
    for _, name in ipairs({ "soft_clip", "ripple" }) do
      local schema = name .. "(Tensor x, float drive=2., *, bool invert=False) -> Tensor"
      library:op(schema, function(x, drive, invert) return x * (invert and -drive or drive) end)
    end
    local program = exported.load("custom_ops")
    expect.equal(program(vector(2, 4)), { -3, -6 })
    expect.equal(program(vector(2, -4)), { 6, -12 })
  end)

  it("follow an override, even one that cannot be compiled", function()
    local program, x = exported.load("perceptron"), tn.randn(4, 3)
    local weights, before = program.weights, program(x)
    local hidden = tn.linear(x, weights["0.weight"], weights["0.bias"])
    for _, activation in ipairs({ tn.sin, function(v) return v * v:sum():item() end }) do
      local patch = tn.Library("aten", "IMPL")
      patch:impl("relu", activation)
      local _, patched = pcall(program, x)
      patch:close()
      expect.close(patched, tn.linear(activation(hidden), weights["2.weight"], weights["2.bias"]), 1e-5)
      expect.equal(program(x), before)
    end
  end)

  it("go through transforms, and make an op", function()
    local program, batch = exported.load("perceptron"), tn.randn(5, 4, 3)
    local weights = program.weights
    local function by_hand(x)
      return tn.linear(
        tn.linear(x, weights["0.weight"], weights["0.bias"]):relu(),
        weights["2.weight"],
        weights["2.bias"]
      )
    end
    local function slopes(f)
      return tn.jit(tn.vmap(tn.grad(function(x) return f(x):square():sum() end)))(batch)
    end
    expect.close(slopes(program), slopes(by_hand), 1e-5)
    expect.shape(tn.eval_shape(program, batch[0]), { 4, 2 })

    local library = tn.Library("networks")
    finally(function() library:close() end)
    library:op("classify(Tensor x) -> Tensor", program)
    expect.close(tn.ops.networks.classify(batch[0]), by_hand(batch[0]), 1e-5)
  end)
end)
