local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local lib, ops
before_each(function()
  lib = tn.Library("spec")
  ops = tn.ops.spec
end)
after_each(function() lib:close() end)

local function define_blend(options)
  return lib:op(
    "blend(Tensor a, Tensor b, float weight=0.25) -> Tensor",
    function(a, b, weight) return a + (b - a) * weight end,
    options
  )
end

describe("schemas", function()
  it("fill in every kind of default", function()
    local seen
    lib:op(
      [[spec::all(int a=-3, float b=1, Scalar c=1e-2, bool d=True, str e="x,\")", int[2] f=5, float[] g=[1, 2.5],
        ScalarType? h=4, Tensor? i=None, *, int reduction=Mean, MemoryFormat m=contiguous_format, int end=7) -> ()]],
      function(...) seen = table.pack(...) end
    )
    ops.all({ stop = 9 })
    assert.same(
      { -3, 1.0, 0.01, true, 'x,")', { 5, 5 }, { 1, 2.5 }, "int64", nil, 1, "contiguous_format", 9, n = 12 },
      seen
    )
    seen[6][1] = 0
    ops.all()
    assert.same({ 5, 5 }, seen[6])
    assert.equal("float", math.type(seen[2]))
  end)

  it("say what is wrong and where", function()
    for schema, cause in pairs({
      ["f(Tensr x) -> Tensor"] = "unknown type 'Tensr' (did you mean 'Tensor'?), at column 3",
      ["f(Tensor x, int x) -> Tensor"] = "two arguments are named 'x'",
      ["f(int n=1.5) -> Tensor"] = "1.5 is not a default for int",
      ["f(Tensor x)"] = "'->' is needed",
      ["f(str s='a) -> ()"] = "does not end",
      ["f() -> () ()"] = "text after",
      ["other::f() -> ()"] = "namespace 'other'",
    }) do
      expect.raises(function() lib:define(schema) end, cause)
    end
    assert.is_nil(tn.find_op("spec::f"))
  end)

  it("raise only errors of their own when mangled", function()
    math.randomseed(4)
    local text =
      "f.g(Tensor(a!) x, Tensor?[] y, SymInt[2] s=[1, 2], *, str m='a', Scalar? k=None) -> (Tensor(a!) r, int)"
    for _ = 1, 1500 do
      local at, other = math.random(#text), math.random(#text)
      local trial = tn.Library("mangled")
      local _, problem =
        pcall(trial.define, trial, text:sub(1, at) .. text:sub(other, other + 2) .. text:sub(at + math.random(3)))
      assert.is_nil(tostring(problem):find("tenon:lua"), problem)
      trial:close()
    end
  end)
end)

describe("calls", function()
  it("pick the first exact overload, and else the first that takes a number for a tensor", function()
    lib:op("pick.tensor(Tensor x, Tensor y) -> str", function() return "tensor" end)
    lib:op("pick.dim(Tensor x, int y) -> str", function() return "dim" end)
    lib:op("pick.dims(Tensor x, int[] y, bool keep=False) -> str", function() return "dims" end)
    local x = tn.ones(1)
    assert.same(
      { "tensor", "dim", "tensor", "dims" },
      { ops.pick(x, x), ops.pick(x, 0), ops.pick(x, 0.5), ops.pick(x, {}) }
    )
    assert.equal("tensor", ops.pick.tensor(x, 0))
    assert.equal(ops.pick.dim, tn.find_op("spec::pick.dim"))
    expect.raises(function() ops.pick(x, "a") end, "spec::pick.dim(Tensor x, int y) -> str", "none of its overloads")
    expect.raises(function() return ops.pick.dimm end, "tensor, dim, dims")
  end)

  it("spread and repeat int lists, and alias reserved words", function()
    expect.shape(tn.zeros(2, 3, { dtype = "int8" }):reshape(3, -1), { 3, 2 })
    expect.shape(tn.zeros({}), {})
    expect.shape(tn.zeros(4 / 2), { 2 })
    expect.equal(tn.arange({ stop = 2 }):rep(2), { 0, 1, 0, 1 })
  end)

  it("name the op, the argument, the value, the schema and the line", function()
    define_blend()
    local a = tn.ones(2)
    local line = debug.getinfo(1, "l").currentline + 1
    local message = expect.raises(function() ops.blend(a, a, "half") end, "'float weight=0.25'", "the string 'half'")
    assert.matches(
      "^spec/registry/registry_spec.lua:" .. line .. ": spec::blend: .*schema: spec::blend%(Tensor a",
      message
    )
    expect.raises(function() ops.blend(a) end, "'Tensor b' is missing")
    expect.raises(function() ops.blend(a, a, 0.5, { weight = 1 }) end, "given twice")
    expect.raises(function() ops.blend(a, a, { wieght = 1 }) end, "unknown keyword 'wieght'")
    expect.raises(function() ops.blend(a, a, 0.5, a) end, "too many")
    expect.raises(function() tn.cat({ a, 2 }) end, "item 2")
    expect.raises(function() return ops.blnd end, "did you mean 'blend'")
    expect.raises(function() a:matmul(tn.ones(3)) end, "registry_spec.lua", "aten::matmul: ")
  end)

  it("check what a body gives", function()
    lib:op("liar(Tensor x) -> (Tensor, int)", function(x) return x + 1, "text" end)
    lib:op("same(Tensor x) -> Tensor", function(x) return x[":"] end)
    lib:op("picky(Tensor x) -> ()", function(x) tn.check(x.ndim == 2, "%s is no matrix", x.shape) end)
    lib:define("hollow() -> ()")
    local x = tn.ones(2)
    expect.raises(function() ops.liar(x) end, "spec::liar", "result 2 must be int")
    expect.raises(function() ops.picky(x) end, "spec::picky: [2] is no matrix")
    expect.raises(function() ops.hollow() end, "no impl")
    ops.same(x):zero_()
    expect.equal(x, { 1, 1 })
  end)

  it("turn runaway recursion and yields into errors", function()
    lib:op("forever(Tensor x) -> Tensor", function(x) return ops.forever(x) end)
    lib:op("pause(Tensor x) -> Tensor", function(x) return coroutine.yield(x) end)
    expect.raises(function() ops.forever(tn.ones(1)) end, "stack overflow")
    expect.raises(coroutine.wrap(function() ops.pause(tn.ones(1)) end), "cannot yield across an op body")
  end)
end)

describe("derived variants", function()
  for _, fuse in ipairs({ false, true }) do
    it("fill their target through its strides" .. (fuse and ", fused" or ""), function()
      define_blend({ fuse = fuse })
      local a, b, out = tn.tensor({ 0.0, 4.0 }), tn.tensor({ 4.0, 0.0 }), tn.zeros(2, 2)
      local column = out[":, 1"]
      assert.equal(column, ops.blend(a, b, { out = column }))
      ops.blend.out(a, b, 0.5, out[":, 0"])
      expect.equal(out, { 2, 1, 2, 3 })
      expect.equal(ops.blend.default(a, b, { out = tn.empty(0, { dtype = "float64" }) }), { 1, 3 }, "float64")
      assert.equal(a, ops.blend_(a, a["::-1"]))
      expect.equal(a, { 1, 3 })
    end)

    it("change nothing when they refuse" .. (fuse and ", fused" or ""), function()
      define_blend({ fuse = fuse })
      local a, whole, long = tn.ones(2), tn.tensor({ 1, 2 }), tn.zeros(3)
      expect.raises(function() ops.blend_(whole, a) end, "float32", "int64")
      expect.raises(function() ops.blend(a, a, { out = long }) end, "[2]", "[3]")
      expect.raises(function() ops.blend(a, a, { out = long[":1"]:expand(2) }) end, "overlaps itself")
      expect.raises(function() ops.blend(a, a, { out = a:frozen() }) end, "read-only")
      expect.raises(function() ops.blend_(1, a) end, "a number")
      expect.equal(tn.cat({ whole, long }), { 1, 2, 0, 0, 0 })
    end)
  end

  it("read overlapping inputs first, at any size", function()
    for _, size in ipairs({ 2, 300 }) do
      local x = tn.randn(size, size)
      local wanted = x + x.T
      expect.equal(x:add_(x.T), wanted)
    end
  end)

  it("take a list for several results, and write all or none", function()
    lib:op("both(Tensor x) -> (Tensor low, Tensor high)", function(x) return x - 1, x + 1 end)
    lib:op("many(Tensor x) -> Tensor[]", function(x) return { x - 1, x + 1 } end)
    local x, outs = tn.ones(1), tn.zeros(2, 1)
    expect.raises(function() ops.both(x + 1, { out = { outs[0], tn.zeros(2) } }) end, "shape")
    expect.raises(function() ops.both(x, { out = { outs[0], outs[0] } }) end, "overlap each other")
    expect.equal(outs, { 0, 0 })
    ops.both(x, { low = outs[1], high = outs[0] })
    expect.equal(outs, { 2, 0 })
    ops.many(x, { out = outs:unbind() })
    expect.equal(outs, { 0, 2 })
  end)

  it("follow the inplace and out options, and yield to hand-written ones", function()
    lib:op(
      "into(Tensor x, Tensor total) -> Tensor",
      function(x, total) return total + x end,
      { inplace = "total", out = "to" }
    )
    lib:op(
      "append(Tensor x, Tensor row) -> Tensor",
      function(...) return tn.cat({ ... }) end,
      { inplace = { replace = true } }
    )
    lib:op("plain(Tensor x) -> Tensor", tn.neg, { inplace = false, out = false })
    local x, total = tn.ones(2), tn.ones(2)
    expect.equal(ops.into_(x, total), { 2, 2 })
    expect.equal(ops.into.to(x, total, tn.empty(2)), { 3, 3 })
    ops.append_(x, total)
    expect.equal(x, { 1, 1, 2, 2 })
    assert.same({}, { tn.find_op("spec::plain_"), tn.find_op("spec::plain.out") })
    lib:op("plain_(Tensor(a!) x) -> Tensor(a!)", function(t) return t:fill_(7) end)
    lib:op(
      "append.out(Tensor x, Tensor row, *, Tensor(a!) out) -> Tensor(a!)",
      function(_, _, out) return out:fill_(8) end
    )
    expect.equal(ops.plain_(total), { 7, 7 })
    expect.equal(ops.append(x, x, { out = total }), { 8, 8 })
    expect.raises(function() lib:op("bad(Tensor x) -> Tensor", tn.neg, { inplace = "y" }) end, "'y'")
    expect.raises(function() lib:op("bad(Tensor x) -> Tensor", tn.neg, { fused = true }) end, "did you mean 'fuse'")
  end)
end)

describe("options", function()
  it("promote integers, fill in the dtype, and pass the environment", function()
    lib:op("seen(Tensor x, Tensor y) -> str", function(x, y) return x.dtype .. y.dtype end, { promote_int = { "y" } })
    lib:op("made(*, ScalarType? dtype=None) -> str", function(dtype) return dtype end, { default_dtype = true })
    lib:op("aware() -> str", function(env) return env.default_dtype .. env.metadata.stage end, { needs_env = true })
    local _ <close> = tn.metadata({ stage = "A" })
    tn.set_default_dtype("float64")
    local got = { ops.seen(tn.arange(1), tn.arange(1)), ops.made(), ops.made({ dtype = "int" }), ops.aware() }
    tn.set_default_dtype("float32")
    assert.same({ "int64float64", "float64", "int32", "float64a" }, got)
  end)
end)

describe("libraries", function()
  it("shadow an impl for held references, operators and variants, until closed", function()
    local add, x = tn.add, tn.ones(1)
    local patch, original = tn.Library("aten", "IMPL"), nil
    original = patch:impl("add.Tensor", function(a, b, alpha) return original(a, b, alpha) * 10 end)
    local got = { add(x, x):item(), (x + 2):item(), x:clone():add_(x):item(), tn.jit(add)(x, x):item() }
    patch:close()
    assert.same({ 20, 30, 20, 20 }, got)
    expect.equal(x + x, 2)
    expect.equal(original(x, x, { alpha = 2 }), 3)
  end)

  it("take back their ops, and let them be defined anew", function()
    local blend = define_blend()
    local in_place = ops.blend_
    expect.raises(define_blend, "already defined")
    lib:close()
    expect.raises(function() in_place(1, 2) end, "closed")
    expect.raises(define_blend, "closed")
    assert.is_nil(tn.find_op("spec::blend"))
    lib = tn.Library("spec", "DEF")
    lib:op("blend(Tensor a) -> Tensor", tn.neg)
    expect.equal(blend(1), -1)
    expect.raises(function() tn.Library("spec", "DEF") end, "FRAGMENT")
    expect.raises(function() tn.Library("spec", "IMPL"):define("f() -> ()") end, "IMPL")
  end)

  it("warn of an impl given twice, and register plain functions", function()
    local output = program.run({
      "-e",
      [[local lib = tn.Library("twice")
        lib:op("f() -> int", function() return 1 end)
        lib:impl("f", function() return 2 end)
        tn.register_function("doubled", function(x) return x * 2 end)
        print(tn.doubled(tn.ones(1)):doubled():item() * tn.ops.twice.f())]],
    })
    assert.matches("^warning: .*twice::f.*replaces it\n8.0\n$", output)
  end)
end)
