-- A script for a VM with limits. It uses lazily loaded families, a library, each transform, labels and a coroutine, and
-- raises unless each gives what it should, so a second run shows what an interrupted one left broken.
local tn = require("tenon")

local function same(tensor, text) assert(table.concat(tensor:totable(), " ") == text, tostring(tensor)) end

local x = tn.tensor({ 1.0, 2.0, 3.0 })
if _G.lib then _G.lib:close() end
_G.lib = tn.Library("work")
_G.lib:op("cube(Tensor x) -> Tensor", function(y) return y * y * y end, { fuse = true })
local cube = tn.ops.work.cube
same(cube(x), "1.0 8.0 27.0")

local slope = tn.grad(function(y) return cube(y):sum() end)
same(tn.jit(tn.vmap(slope))(x), "3.0 12.0 27.0")
same(x:flip(0):sort():cumsum(0), "1.0 3.0 6.0")
same(coroutine.wrap(function() return tn.eye(3):matmul(x)["1:"] end)(), "2.0 3.0")

local function labels() return tn.graph(tn.sin, x).nodes[1].metadata end
do
  local _ <close> = tn.metadata({ stage = "one" })
  assert(labels().stage == "one")
end
assert(next(labels()) == nil, "a scope was left open")

local branch = tn.jit(function(y) return tn.cond(y:sum():gt(0), tn.neg, tn.exp, y) end)
local profile, negated = tn.profile(tn.with_metadata({ part = "sign" }, branch), x)
same(negated, "-1.0 -2.0 -3.0")
assert(profile.labels["part=sign"] and not next(tn.profile(tn.neg, x).labels))
same(select(2, tn.jvp(cube, { x }, { x })), "3.0 24.0 81.0")

if _G.override then _G.override:close() end
same(x:abs(), "1.0 2.0 3.0")
_G.override = tn.Library("aten", "IMPL")
_G.override:impl("abs", function(y) return y + 1 end)
same(x:abs(), "2.0 3.0 4.0")
