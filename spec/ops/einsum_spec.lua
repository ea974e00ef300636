local expect = require("spec.support.expect")
local tn = require("tenon")

local einsum = tn.einsum

local function random(...) return tn.randn({ ... }, { dtype = "float64" }) end
local function near(got, wanted) expect.close(got, wanted, 1e-12) end

describe("einsum", function()
  before_each(function() tn.manual_seed(3) end)

  it("sorts an implicit output, capitals first, behind the ellipsis", function()
    local x, y = random(2, 3, 4), random(4, 5)
    near(einsum("baZ", { x }), x:permute({ 2, 1, 0 }))
    near(einsum("b...a", { x }), x:permute({ 1, 2, 0 }))
    near(einsum("...j, jk", { x, y }), x:matmul(y))
  end)

  it("takes diagonals of repeated letters", function()
    local x = random(3, 2, 3, 3)
    near(einsum("ijii->ji", { x }), x:diagonal(0, 0, 2):diagonal(0, 1, 2))
    near(einsum("ii", { x[0][0] }), x[0][0]:diagonal():sum())
  end)

  it("broadcasts dims of size 1, and sums an ellipsis that the output lacks", function()
    local x, y = random(2, 1, 3, 4), random(5, 1, 6)
    near(einsum("...ij,...jk->...ik", { x, y }), x:matmul(y:expand(5, 4, 6)))
    near(einsum("...j->j", { x }), x:sum({ 0, 1, 2 }))
    near(einsum(",i->i", { x:sum(), y[0][0] }), x:sum() * y[0][0])
  end)

  it("keeps a letter until its last operand, in any order of products", function()
    local x, y, z = random(2, 3), random(3, 4), random(3, 5)
    local wanted = (x:view(2, 3, 1, 1) * y:view(3, 4, 1) * z:view(3, 1, 5)):sum({ 1, 2 }).T
    near(einsum("ai,ib,ic->ca", { x, y, z }), wanted)
    near(einsum("ai,ib,ic->ca", { x, y, z }, { path = { 2, 0, 0, 1 } }), wanted)
  end)

  it("finds an order that stays small", function()
    local column = tn.ones(1 << 20, 2)
    expect.equal(einsum("ia,ja,j->i", { column, column, column[":, 0"] })[":2"], { 1 << 21, 1 << 21 })
  end)

  it("gives a result of its own, and zeros for an empty sum", function()
    local x = tn.ones(2, 2)
    einsum("ij->ji", { x }):zero_()
    expect.equal(x, { 1, 1, 1, 1 })
    expect.equal(einsum("ij,jk", { x[":, :0"], x[":0"] }), { 0, 0, 0, 0 })
  end)

  it("widens integers only in the sum of a lone operand", function()
    local x = tn.ones(1, 2):int()
    expect.equal(einsum("ij->j", { x }), { 1, 1 }, "int64")
    expect.equal(einsum("ij->ji", { x }), { 1, 1 }, "int32")
    expect.equal(einsum("ij,kl->k", { x, x }), { 4 }, "int32")
  end)

  it("says what is wrong", function()
    local x = tn.ones(2, 3)
    for equation, fact in pairs({
      ["ij,jk"] = "for 2 tensor(s), but 1",
      ["i"] = "do not fit",
      ["i1"] = "letters",
      ["...i..."] = "at most one",
      ["ii"] = "sizes 2 and 3",
      ["ij->k"] = "in no input",
      ["ij->ii"] = "repeated",
    }) do
      expect.raises(function() return einsum(equation, { x }) end, fact)
    end
    expect.raises(function() return einsum("ij,jk", { x, x }) end, "'j' has the sizes 3 and 2")
    expect.raises(function() return einsum("ij,ij", { x, x }, { path = { 0, 2 } }) end, "not two of 2")
  end)
end)
