-- What kernels may not contain. Each is refused at the first call, with its line, before anything is written.
local expect = require("spec.support.expect")
local tn = require("tenon")

local PRELUDE = [[
local tn = require("tenon") local calls, rows, holes = 0, { { 1 }, { 2 } }, { 1, nil, 3 }
local function endless(n) return n > 0 and endless(n - 1) end
return function(x, y, n, missing) y:set(0, 1)
]]

local function kernel_of(body) return tn.kernel(assert(load(PRELUDE .. body .. "\nend", "=user.lua"))()) end

--- The body's first line is line 4.
local function refuses(body, line, ...)
  local y = tn.zeros(4)
  expect.raises(function() kernel_of(body)(tn.ones(4, 4), y, 2) end, "user.lua:" .. line .. ":", ...)
  expect.equal(y, { 0, 0, 0, 0 })
end

describe("a kernel refuses", function()
  for body, words in pairs({
    ["local pair = {}"] = "tn.scratch",
    ["if n > 100 then error('at ' .. n) end"] = "tn.check",
    ["error(('at %d'):format(n))"] = "tn.check",
    ["if #x < 0 then print(n) end"] = "'print'",
    ["y:set(table.unpack(holes))"] = "just a shape",
    ["calls = calls + 1"] = "upvalue 'calls'",
    ["total = 1"] = "global",
    ["rows.first = 1"] = "field",
    ["y[0] = 1"] = "x:set",
    ["y:set(0, x[0][0] + 1)"] = "x:get",
    ["y:set(0, x:sum())"] = "'sum'",
    ["y:set(0, x:gte(0, 0))"] = "did you mean 'get'",
    ["local row = x[':, 0']"] = "outside the kernel",
    ["y:set(0, math.random())"] = "'math.random'",
    ["print(n)"] = "'print'",
    ["local z = tn.zeros(3)"] = "'tn.zeros'",
    ["local z = tn.tensor(3)"] = "'tn.tensor'",
    ["for _, v in ipairs(rows) do end"] = "numeric for",
    ["for k in next, rows do end"] = "numeric for",
    ["y:set(0, rows[n][1])"] = "pass a tensor",
    ["y:set(0, holes[n])"] = "pass a tensor",
    ["y:set(0, x == y)"] = "compare",
    ["y:set(0, '1' + n)"] = "string",
    ["local z = n > 1 and x or y; z:set(0, 1)"] = "'z' may hold tensors of different dtypes or ranks",
    ["local f = n > 1 and math.min or math.max; y:set(0, f(1, 2))"] = "several functions",
    ["local f do local v = n f = function() return v end end y:set(0, f())"] = "outlives",
    ["y:set(0, select(n, 1, 2))"] = "constant",
    ["local s <close> = nil"] = "<close>",
    ["local s = tn.scratch('complex64', 2)"] = "real dtype",
    ["local s = tn.scratch(n > 1 and 'int8' or 'bool', 2)"] = "the same on every path",
    ["local s = y if n > 1 then s = tn.scratch(y.dtype, 2) end s:set(0, 1)"] = "end of its block",
    ["local s for i = 1, n do local t = tn.scratch('bool') if s then s:set(1) end s = t end"] = "end of its block",
    ["return n"] = "returns nothing",
  }) do
    it(body, function() refuses(body, 4, words) end)
  end

  it("recursion, at the helper's line", function() refuses("endless(n)", 2, "recursion") end)

  it("nothing in a branch that a nil argument rules out", function()
    local y = tn.zeros(1)
    kernel_of("if missing then print({}) end")(y, y, 1)
    expect.equal(y, { 1 })
  end)

  it("arguments and functions that it cannot take", function()
    local kernel = kernel_of("")
    expect.raises(function() kernel("text") end, "refusals_spec.lua", "argument 1 is the string 'text'")
    expect.raises(function() kernel(1, {}) end, "argument 2 is a table")
    expect.raises(function() kernel(tn.zeros({ 1 }, { dtype = "complex64" })) end, "'x' is complex64", "view_as_real")
    expect.raises(function() kernel(tn.ones(1):expand(1 << 49)) end, "sizes up to 2^48")
    expect.raises(function() kernel.ir(tn.ones(1)) end, "colon")
    expect.raises(function() tn.kernel(math.floor) end, "written in Lua")
    expect.raises(function() tn.kernel() end, "not nil")
  end)

  it("helpers that multiply or nest past the limits", function()
    local function chain(count, body)
      local source = "local function f0(v) return v + 1 end\n"
      for i = 1, count do
        source = source .. ("local function f%d(v) return %s end\n"):format(i, body:gsub("f", "f" .. i - 1))
      end
      return tn.kernel(load(source .. "return function(y) y:set(0, f" .. count .. "(y:get(0))) end")())
    end
    expect.raises(function() chain(30, "f(f(v))")(tn.ones(1)) end, "too large", "100000")
    expect.raises(function() chain(40, "f(v)")(tn.ones(1)) end, "32 deep")
  end)
end)

describe("a parallel loop is refused", function()
  local function loop(body) return "local kept = 0\nfor i in tn.parallel(n) do\n" .. body .. "\nend y:set(1, kept)" end

  for body, words in pairs({
    ["kept = kept + x:get(i, 0)"] = "assigns 'kept'",
    ["if i == 1 then kept = i end"] = "assigns 'kept'",
    ["(function() kept = i end)()"] = "assigns 'kept'",
    ["if i == 1 then break end"] = "leaves",
    ["if i == 1 then return end"] = "leaves",
    ["y:set(0, i)"] = "writes to 'y'",
    ["y:set(i // 2, i)"] = "writes to 'y'",
    ["y:set(i, y:get(i + 1))"] = "through the access at user.lua:6",
    ["y:set(2 * i, y:get(2 * i + 2))"] = "writes to 'y'",
    ["y:set(i + n, y:get(i))"] = "writes to 'y'",
    ["local j = i if n > 1 then j = i + 1 end y:set(j, 1)"] = "writes to 'y'",
    ["local j = i for _ = 1, n do y:set(j, 1) j = j + 1 end"] = "writes to 'y'",
    ["x:set(i, 0, x:get(0, i))"] = "writes to 'x'",
    ["for j = 0, 1 do y:set(i + j, 1) end"] = "writes to 'y'",
    ["local row = x[i] if n > 1 then row = x[0] end row:set(0, 1)"] = "writes to 'x'",
    ["local row = x[i] for j = 0, 1 do row:set(0, 1) row = x[j] end"] = "writes to 'x'",
  }) do
    it("for " .. body, function() refuses(loop(body), 6, "parallel loop at user.lua:5", words) end)
  end

  it(
    "for scratch that its iterations share",
    function()
      refuses("local s = tn.scratch('bool', 1)\nfor i in tn.parallel(n) do s:set(0, true) end", 5, "writes to 's'")
    end
  )
end)
