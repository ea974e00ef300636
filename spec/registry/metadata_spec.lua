local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local function labels_by_op(f, ...)
  local labels = {}
  for _, node in ipairs(tn.graph(f, ...).nodes) do
    labels[node.op:match("[^:]*$")] = node.metadata
  end
  return labels
end

describe("metadata", function()
  it("attaches by scope, by function and by value, the innermost winning", function()
    local inner = tn.with_metadata({ stage = "Inner" }, tn.sin)
    assert.same(
      { sin = { stage = "inner", fast = "true" }, exp = { stage = "outer", fast = "true", id = "7" }, tanh = {} },
      labels_by_op(function(x)
        do
          local _ <close> = tn.metadata({ stage = "outer", fast = true })
          x = tn.tag({ inner.default(x):exp() }, { stage = "late", id = 7 })[1]
        end
        return x:tanh()
      end, tn.ones(2))
    )
  end)

  it("labels an object's methods and forwards its fields", function()
    local layer = { scale = 2 }
    function layer:forward(x) return x * self.scale end
    local labelled = tn.with_metadata({ layer = 1 }, layer)
    labelled.scale = 3
    assert.equal(3, layer.scale)
    assert.same({ mul = { layer = "1" } }, labels_by_op(function(x) return labelled:forward(x) end, tn.ones(1)))
  end)

  it("passes through grad and vmap, and labels the backward ops", function()
    local labels = labels_by_op(
      tn.vmap(tn.value_and_grad(function(x)
        local _ <close> = tn.metadata({ part = "wave" })
        return tn.tag(x:sin(), { id = 1 })
      end)),
      tn.ones(2)
    )
    assert.same({ { part = "wave", id = "1" }, { part = "wave" } }, { labels.sin, labels.cos })
  end)

  it("belongs to its coroutine and survives errors", function()
    local paused = coroutine.wrap(function()
      local _ <close> = tn.metadata({ where = "coroutine" })
      coroutine.yield()
      return labels_by_op(tn.neg, tn.ones(1))
    end)
    paused()
    assert.is_false(pcall(tn.with_metadata({ where = "failed" }, error)))
    assert.same({ neg = {} }, labels_by_op(tn.neg, tn.ones(1)))
    assert.same({ neg = { where = "coroutine" } }, paused())
    expect.raises(function() tn.metadata({ bad = {} }) end, "'bad' is a table")
  end)

  it("keeps apart equal ops with different labels", function()
    local first, second = tn.with_metadata({ id = 1 }, tn.sin), tn.with_metadata({ id = 2 }, tn.sin)
    local nodes = tn.graph(function(x) return first(x) + second(x) end, tn.ones(2)).nodes
    assert.same({ { id = "1" }, { id = "2" } }, { nodes[1].metadata, nodes[2].metadata })
  end)
end)

describe("profiles", function()
  local compiled = tn.jit(function(x)
    local _ <close> = tn.metadata({ stage = "compiled" })
    return x:sin() * 2
  end)
  local function work(x)
    local _ <close> = tn.metadata({ stage = "eager" })
    return compiled(x + x + 1):sum():item()
  end

  it("count time, calls and bytes by op and by label", function()
    local profile, result = tn.profile(work, tn.zeros(1000))
    assert.near(2000 * math.sin(1), result, 1e-2)
    assert.same({ 2, 20000 }, { profile.ops["aten::add"].calls, profile.ops["aten::add"].bytes })
    assert.same({ 1, 8000 }, { profile.ops["fused(sin, mul)"].calls, profile.labels["stage=compiled"].bytes })
    assert.equal(3, profile.labels["stage=eager"].calls)
    assert.is_true(profile.ops["aten::add"].seconds > 0 and profile.ops["aten::add"].seconds < profile.seconds)
    assert.matches("op +calls +ms +%% +MB\n.*aten::sum +1 .*stage=eager +3 ", tostring(profile))
  end)

  it("save a Chrome trace in which labels stay text", function()
    local folder <close> = program.folder()
    tn.profile(tn.with_metadata({ note = '"}]\n' }, tn.neg), tn.ones(1)):save(folder.path .. "/trace.json")
    local event = require("dkjson").decode(folder:read("trace.json")).traceEvents[1]
    assert.same({ "aten::neg", "X", '"}]\n', "number" }, { event.name, event.ph, event.args.note, type(event.dur) })
  end)

  it("count the nodes that a compiled function runs one by one", function()
    local f = tn.jit(tn.with_metadata({ stage = "wave" }, tn.sin), { backend = "reference" })
    local profile = tn.profile(f, tn.ones(2))
    assert.equal(1, profile.ops["aten::sin"].calls)
    assert.equal(1, profile.labels["stage=wave"].calls)
  end)
end)
