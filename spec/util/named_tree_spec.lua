local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local T = tn.tensor

local function model() return { weight = T({ 1, 2 }), heads = { { bias = T(3) }, { bias = T(4) } }, name = "small" } end

local function as_lists(flat)
  return tn.tree.map(function(x) return x:totable() end, flat)
end

describe("tn.tree.map", function()
  it("maps over one tree or several, and keeps other values and metatables", function()
    local Class, config = {}, setmetatable({ depth = 2 }, {})
    local first = setmetatable({ inner = model(), config = config }, Class)
    local sums = tn.tree.map(tn.add, first, { inner = { weight = 10, heads = model().heads } })
    assert.same({ weight = { 11, 12 }, heads = { { bias = 6 }, { bias = 8 } }, name = "small" }, as_lists(sums.inner))
    assert.is_true(getmetatable(sums) == Class and sums.config == config)
    expect.equal(first.inner.weight, { 1, 2 })
    expect.equal(tn.tree.map(tn.neg, T(1)), -1)
  end)

  it("visits the keys in sorted order", function()
    local seen = {}
    tn.tree.map(function(x) seen[#seen + 1] = x:item() end, { b = T(4), a = T(3), [10] = T(2), [9] = T(1) })
    assert.same({ 1, 2, 3, 4 }, seen)
  end)

  it("names what either tree lacks", function()
    local short = model()
    short.heads[2] = nil
    expect.raises(function() tn.tree.map(tn.add, model(), short) end, "tree 2", "heads.2.bias")
    expect.raises(function() tn.tree.map(tn.add, short, model()) end, "tree 1", "heads.2")
    expect.raises(function() tn.tree.map(tn.add, model(), T(1)) end, "tree 2", "table")
  end)
end)

describe("dotted names", function()
  local FLAT = { weight = { 1, 2 }, ["heads.1.bias"] = 3, ["heads.2.bias"] = 4 }

  it("name each tensor, and give the tables again", function()
    local flat = tn.tree.flatten(model())
    assert.same(FLAT, as_lists(flat))
    assert.same({ weight = { 1, 2 }, heads = { { bias = 3 }, { bias = 4 } } }, as_lists(tn.tree.unflatten(flat)))
    assert.same({ a = { [0] = 1, ["01"] = 2, [""] = 3 } }, tn.tree.unflatten({ ["a.0"] = 1, ["a.01"] = 2, ["a."] = 3 }))
  end)

  it("are refused where they would lose a tensor", function()
    local cyclic = {}
    cyclic.again = cyclic
    expect.raises(function() tn.tree.flatten(cyclic) end, "contain themselves")
    expect.raises(function() tn.tree.flatten({ a = { b = T(1) }, ["a.b"] = T(2) }) end, "two tensors", "a.b")
    expect.raises(function() tn.tree.flatten({ [true] = T(1) }) end, "cannot name")
    expect.raises(function() tn.tree.unflatten({ a = T(1), ["a.b"] = T(2) }) end, "a.b", "value of its own")
  end)

  it("are what tn.save gives nested tables", function()
    local folder <close> = program.folder()
    local nested = model()
    for _, ending in ipairs({ ".safetensors", ".npz", ".safetensors.index.json" }) do
      local path = folder:write("model" .. ending, "")
      os.remove(path)
      nested.name = "small"
      expect.raises(function() tn.save(path, { inner = nested }) end, "'inner.name'", "not a tensor")
      nested.name = nil
      tn.save(path, nested)
      assert.same(FLAT, as_lists((tn.load(path))))
    end
  end)
end)
