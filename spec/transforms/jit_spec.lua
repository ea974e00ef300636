local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local T, counted = tn.tensor, require("spec.support.counted")

--- The steps that a compiled call runs.
local function steps_of(f, ...)
  local compiled, names = tn.jit(f), {}
  expect.close(compiled(...), (f(...)), 1e-5)
  for i, event in ipairs(tn.profile(compiled, ...).events) do
    names[i] = event.name:gsub("^fused.*", "fused")
  end
  return table.concat(names, " ")
end

--- Buffers and kilobytes of Lua garbage that calls make once they are warm.
local function allocated_by(f)
  f()
  collectgarbage("stop")
  local buffers = tn.memory().allocations
  local kilobytes = collectgarbage("count")
  for _ = 1, 50 do
    f()
  end
  kilobytes = collectgarbage("count") - kilobytes
  collectgarbage("restart")
  return { tn.memory().allocations - buffers, math.floor(kilobytes) }
end

describe("graphs", function()
  it("lose dead and repeated nodes, and print", function()
    local graph = tn.graph(function(x)
      x:cos()
      return x:sin() * x:sin() + 1
    end, tn.ones(2))
    local text = [[
graph(%0: float32[2])
  %1: float32[2] = aten::sin(%0)
  %2: float32[2] = aten::mul(%1, %1)
  %3: float32[2] = aten::add(%2, 1, 1)
  return %3]]
    assert.equal(text, tostring(graph))
    assert.equal("aten::sin", graph.nodes[1].op)
  end)
end)

describe("jit", function()
  it("traces again exactly when something it assumed has changed", function()
    local k, bias, held = 3, tn.zeros(2), { scale = tn.ones(2) }
    local function helper(x) return x * k end
    local f, compilations = counted(function(p) return (helper(p.x) + bias) * held.scale * (p.n or 1) end)
    local function call(p, wanted, count)
      expect.equal(f(p), wanted)
      assert.equal(count, compilations())
    end
    call({ x = T({ 1.0, 2.0 }) }, { 3, 6 }, 1)
    bias:add_(1)
    held.scale:mul_(2)
    call({ x = T({ 2.0, 3.0 }) }, { 14, 20 }, 1)
    bias = tn.zeros(2)
    call({ x = T({ 1.0, 2.0 }) }, { 6, 12 }, 1)
    k = 1
    call({ x = T({ 1.0, 2.0 }) }, { 2, 4 }, 2)
    call({ x = T({ 1.0, 0.0, 2.0 })["::2"] }, { 2, 4 }, 3)
    call({ x = T({ 1, 2 }) }, { 2, 4 }, 4)
    call({ x = T({ 1, 2 }), n = 2 }, { 4, 8 }, 5)
    call({ x = T({ 1, 2 }), n = 2.0 }, { 4, 8 }, 6)
    local _ <close> = tn.metadata({ stage = "other" })
    call({ x = T({ 1.0, 2.0 }) }, { 2, 4 }, 7)
  end)

  it("follows overrides, the default dtype, and the upvalues of op bodies", function()
    local lib, k = tn.Library("spec"), 2
    lib:op("scaled(Tensor x) -> Tensor", function(x) return x * k end)
    local f, x = tn.jit(function(t) return tn.ops.spec.scaled(t) / 1 end), T({ 1 })
    expect.equal(f(x), 2)
    k = 3
    expect.equal(f(x), 3, "float32")
    tn.set_default_dtype("float64")
    local wide = f(x)
    tn.set_default_dtype("float32")
    expect.equal(wide, 3, "float64")
    local patch = tn.Library("spec", "IMPL")
    patch:impl("scaled", tn.neg)
    expect.equal(f(x), -1)
    patch:close()
    lib:close()
  end)

  it("tells aliased arguments from separate ones, and keeps results that are its arguments", function()
    local f = tn.jit(function(a, b) return a:add_(1), b * 1, a[0] end)
    local x = tn.zeros(2)
    expect.equal(select(2, f(tn.zeros(2), x)), { 0, 0 })
    local same, after, view = f(x, x)
    assert.equal(x, same)
    expect.equal(after, { 1, 1 })
    view:zero_()
    expect.equal(x, { 0, 1 })
  end)

  it("gives fresh results, also of constants, and can resize an argument", function()
    local f = tn.jit(function(x, out)
      tn.add(x, 1, { out = out })
      return T({ 1, 2 }):add_(1), T({ 5 }), x:clone(), x:clone()
    end)
    for _ = 1, 2 do
      local x, out = tn.zeros(1), tn.empty(0)
      local results = { f(x, out) }
      expect.equal(tn.cat({ out, table.unpack(results) }), { 1, 2, 3, 5, 0, 0 })
      results[2]:zero_()
      results[3]:fill_(9)
      expect.equal(tn.cat({ x, results[4] }), { 0, 0 })
    end
  end)

  it("draws the numbers that eager would, and checks indices and divisors at every call", function()
    local function noise() return tn.rand(3) + tn.rand(3) end
    local compiled = tn.jit(noise)
    tn.manual_seed(1)
    local wanted = tn.cat({ noise(), noise() })
    tn.manual_seed(1)
    expect.equal(tn.cat({ compiled(), compiled() }), wanted)
    local f = tn.jit(function(x, i) return x[i] // i end)
    expect.equal(f(T({ 4, 6 }), T({ 1 })), 6)
    expect.raises(function() f(T({ 4, 6 }), T({ 2 })) end, "index 2")
    expect.raises(function() f(T({ 4, 6 }), T({ 0 })) end, "division by zero")
  end)

  it("gives meta results for a captured meta tensor", function()
    local shaped = tn.empty(3, { device = "meta" })
    assert.equal("meta", tn.jit(function(x) return x + shaped end)(tn.ones(1)).device)
  end)

  it("warns once when it keeps recompiling", function()
    local output =
      program.run({ "-e", "local f = tn.jit(tn.mul) for i = 1, 200 do assert(f(tn.ones(1), i):item() == i) end" })
    assert.matches("^warning: [^\n]*0%-d tensors\n$", output)
  end)

  it("takes tables nested to any depth, and tables that contain themselves", function()
    local nested = { tn.ones(1), 2, "three", tn.neg }
    for _ = 2, 300 do
      nested = { nested }
    end
    local depth_of = tn.jit(function(list)
      local depth = 0
      while type(list) == "table" do
        list, depth = list[1], depth + 1
      end
      return list * depth
    end)
    assert.equal(300, depth_of(nested):item())
    local cyclic = { x = T(2.0) }
    cyclic.again = cyclic
    expect.equal(tn.jit(function(t) return t.again.again.x * 2 end)(cyclic), 4)
  end)

  it("seeds at each call, in order with its draws", function()
    local function draw()
      local before = tn.rand(3)
      tn.manual_seed(7)
      return tn.stack({ before, tn.rand(3), tn.rand({ 3 }, { generator = tn.Generator(8) }) })
    end
    local compiled = tn.jit(draw)
    for seed = 1, 3 do
      tn.manual_seed(seed)
      local wanted = draw()
      tn.manual_seed(seed)
      expect.equal(compiled(), wanted)
    end
    local generator = tn.Generator(1)
    expect.raises(tn.jit(function() return generator:get_state() end), "get_state")
  end)

  it("follows the upvalues of rules and of callable tables", function()
    local lib, k = tn.Library("following"), 2
    finally(function() lib:close() end)
    local op = lib:op("same(Tensor x) -> Tensor", function(x) return x end, { vjp = function(c) return c * k end })
    local slope = tn.jit(tn.grad(op))
    local scale = tn.jit(setmetatable({}, { __call = function(_, x) return x * k end }))
    for value = 2, 3 do
      k = value
      expect.equal(slope(T(1.0)), value)
      expect.equal(scale(T(1.0)), value)
    end
  end)

  it("tells a rebound upvalue from a field that held the same tensor", function()
    local now = T(1.0)
    local model = { state = { first = now } }
    local f = tn.jit(function() return now + model.state.first * 10 end)
    expect.equal(f(), 11)
    now = T(2.0)
    expect.equal(f(), 12)
  end)

  it("keeps its entries when the function compiles another", function()
    local f, compilations = counted(function(x)
      return tn.jit(function(y) return y * x end)(x)
    end)
    for i = 1, 6 do
      f(tn.ones(i % 2 + 1))
    end
    assert.equal(2, compilations())
  end)

  it("refuses a number result that its meta rule did not foresee", function()
    local lib = tn.Library("foreseeing")
    finally(function() lib:close() end)
    local total = lib:op("total(Tensor x) -> float", function(x) return x:sum():item() end, {
      key = "CPU",
      meta = function() return 2.0 end,
    })
    local f = tn.jit(function(x) return x * total(x) end)
    expect.equal(f(tn.ones(2)), { 2, 2 })
    expect.raises(function() f(tn.zeros(2)) end, "total", "meta rule")
  end)

  it("runs a CPU body that overrides a bundled op, taking shapes from what it shadows", function()
    local lib = tn.Library("aten", "IMPL")
    finally(function() lib:close() end)
    lib:impl("cos", function(x) return tn.full_like(x, x:get(0)) end, "CPU")
    expect.equal(tn.jit(function(x) return x:cos() + 1 end)(T({ 2.0, 5.0 })), { 3, 3 })
  end)

  it("does not keep the tensors that it was compiled on", function()
    local f = tn.jit(function(x) return tn.cond(x[0]:gt(0), tn.sin, tn.cos, x) end)
    local given = setmetatable({}, { __mode = "v" })
    local function call()
      local x = tn.ones(4)
      given[1] = x
      f(x)
    end
    call()
    collectgarbage()
    collectgarbage()
    assert.is_nil(given[1])
    expect.close(f(tn.zeros(4)), { 1, 1, 1, 1 })
  end)
end)

describe("fusion", function()
  local x, w = tn.randn(40, 64), tn.randn(64)

  it("makes one pass of RMSNorm, softmax and rotary embedding", function()
    assert.equal("fused", steps_of(function(t) return t * ((t * t):mean(-1, true) + 1e-6):rsqrt() * w end, x))
    assert.equal(
      "fused",
      steps_of(function(t)
        local e = (t - t:amax(-1, true)):exp()
        return e / e:sum(-1, true)
      end, x)
    )
    assert.equal(
      "fused",
      steps_of(function(t, cos, sin)
        local even, odd = t["..., ::2"], t["..., 1::2"]
        return tn.stack({ even * cos - odd * sin, even * sin + odd * cos }, -1):flatten(-2)
      end, x, w[":32"], w["32:"])
    )
  end)

  it("folds bias and activation into matmul and convolution", function()
    assert.equal("prims::matmul", steps_of(function(t) return (t:matmul(x.T) + w[":40"]):relu() end, x))
    local image, filters = tn.randn(1, 3, 8, 8), tn.randn(3, 3, 3, 3)
    assert.equal(
      "prims::convolution",
      steps_of(function(t) return (t:conv2d(filters, w[":3"], 1, 1) + t):clamp(0, 6) end, image)
    )
  end)

  it("gives the very bits that eager does for elementwise chains", function()
    local function chain(t) return ((t * 0.3 + w):tanh() * t - t:half():exp() * 1.7):sin() end
    for _, backend in ipairs({ "cpu", "native" }) do
      assert.equal(chain(x):tobytes(), tn.jit(chain, { backend = backend })(x):tobytes())
    end
  end)

  it("splits what is too large for one kernel", function()
    local parts = x:unbind()
    assert.matches(
      "^fused .*fused$",
      steps_of(function(list)
        local total = 0
        for i = 1, 200 do
          total = total * 0.5 + list[i % #list + 1] * (i / 100)
        end
        return total
      end, parts)
    )
  end)

  it("allocates nothing once warm, with out or in place", function()
    local lib = tn.Library("spec")
    local layer = lib:op(
      "layer(Tensor x, Tensor w) -> Tensor",
      function(t, m) return (t:sin():matmul(m):softmax(-1)) end,
      { fuse = true }
    )
    local matrix, out, layer_out = tn.randn(64, 64), tn.empty(64, 40).T, layer.out
    assert.same({ 0, 0 }, allocated_by(function() layer_out(x, matrix, out) end))
    expect.close(out, x:sin():matmul(matrix):softmax(-1))
    local cache, total = tn.zeros(1000, 64), tn.zeros(64)
    local update = tn.jit(function(row, place)
      cache[3] = row * 2
      cache:index_copy_(0, place, row:unsqueeze(0))
      cache["500:"]:index_copy_(0, place, row:unsqueeze(0))
      total:add_(row)
    end)
    local place = T({ 7 })
    assert.same({ 0, 0 }, allocated_by(function() update(w, place) end))
    for _, event in ipairs(tn.profile(update, w, place).events) do
      assert.are_not.equal("copy", event.name)
    end
    expect.close(cache:sum(0), w * 4)
    lib:close()
  end)
end)

describe("a long compiled function", function()
  it("runs plainly at a new shape until that recurs", function()
    local function long(given)
      local x = given.x
      for _ = 1, 60 do
        x = x * 0.5 + 1
      end
      return x
    end
    local compiled, buffers = tn.jit(long), {}
    for i, length in ipairs({ 100, 100, 200, 100, 200, 200, 200 }) do
      local x, before = tn.ones(length), tn.memory().allocations
      local y = compiled({ x = x })
      buffers[i] = tn.memory().allocations - before > 100 and "many" or "few"
      expect.equal(y, long({ x = x }))
    end
    assert.equal("few few many few many few few", table.concat(buffers, " "))
  end)
end)

describe("backends", function()
  it("can be registered, and get the straight runs with captured tensors as inputs", function()
    local runs, scale = {}, T(3.0)
    tn.register_backend("counting", {
      compile = function(_, graph)
        runs[#runs + 1] = #graph.nodes .. "/" .. #graph.inputs
        return tn.backend("cpu", { device = "cpu" }):compile(graph)
      end,
    })
    local previous = tn.set_default_backend("counting")
    local y = tn.jit(function(t) return tn.cond((t * scale):gt(0), tn.neg, tn.sin, t) + 1 end)(T(2.0))
    tn.set_default_backend(previous)
    expect.equal(y, -1)
    assert.same({ "2/2", "1/1", "1/1", "1/1" }, runs)
    expect.raises(function() tn.backend("nativ") end, "did you mean 'native'")
    expect.raises(function() tn.backend("cpu", { device = "cuda:99" }) end, "no device 'cuda:99'")
    expect.raises(function() tn.backend("cpu"):compile(tn.graph(tn.sin, y))(tn.ones(2)) end, "[2]")
  end)

  it("convert typed values both ways", function()
    local types, backend = tn.types, tn.backend("reference")
    local choice = types.union({ some = types.array("int8", { -1, 2 }), nothing = types.none })
    local tuple = types.tuple(types.scalar("float64"), choice, types.dtype, types.random_state, types.dead)
    local value =
      backend:to_value({ 0.1, { tag = "some", value = { { 1, 2 } } }, "half", tn.Generator(7), "unused" }, tuple)
    expect.equal(value[1], 0.1, "float64")
    local back = backend:from_value(value, tuple)
    assert.same(
      { 0.1, { tag = "some", value = { { 1, 2 } } }, "float16", { 7, 0 } },
      { back[1], back[2], back[3], back[4]:get_state(), back[5] }
    )
    expect.raises(function() backend:to_value({ tag = "some", value = { 1 } }, choice) end, "int8[-1, 2]")
    expect.raises(function() backend:to_value({ tag = "other" }, choice) end, "nothing(none) | some(")
  end)
end)

describe("the native backend", function()
  local code = [[
    local _ <close> = tn.metadata({ note = "*/ secret_label" })
    print(tn.jit(function(x) return (x * 12345.5):exp() + x end, { backend = "native" })(tn.zeros(2)))]]
  local RESULT = "tensor([1., 1.])\n"

  it("shares a private cache between processes, and mends a damaged entry #unemulated", function()
    local folder <close> = program.folder()
    local prefix = ("TENON_CACHE_DIR=%s/cache"):format(folder.path)
    local command = ("%s %s -e %s"):format(prefix, program.path, program.quote(code))
    assert.equal(RESULT:rep(3), (program.shell(("%s & %s & %s; wait"):format(command, command, command))))
    assert.matches(
      "^drwx%-%-%-%-%-%-\n%x+%.so\n$",
      (program.shell(("cd %s/cache; stat -c %%A .; ls"):format(folder.path)))
    )
    assert.equal(RESULT, (program.run({ "-e", code, prefix = prefix .. " TENON_CC=cc PATH=/nowhere" })))
    program.shell(("for f in %s/cache/*; do echo damaged > $f; done"):format(folder.path))
    assert.equal(RESULT, (program.shell(command)))
    assert.matches("only you can write", (program.shell(("chmod 777 %s/cache; %s"):format(folder.path, command))))
  end)

  it("runs the compiler without a shell, on a source with nothing of the user's #unemulated", function()
    local folder <close> = program.folder()
    local compiler = folder:write(
      "my cc;",
      ('#!/bin/sh\nfor a; do case $a in *.c) cp "$a" %s/seen;; esac; done; echo broken; exit 1'):format(folder.path)
    )
    program.shell("chmod +x " .. program.quote(compiler))
    local prefix = ("TENON_CACHE_DIR=%s/cache TENON_CC="):format(folder.path)
    assert.matches("failed: broken", (program.run({ "-e", code, prefix = prefix .. program.quote(compiler) })))
    local source = folder:read("seen")
    assert.same({ true }, { source:find("function0") ~= nil, source:find("secret_label") or source:find("12345") })
    assert.matches(
      "needs a C compiler.*use the cpu backend",
      (program.run({ "-e", code, prefix = prefix .. "no-such-cc" }))
    )
  end)
end)
