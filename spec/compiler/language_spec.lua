-- What kernels may contain. The interpreter gives the right answers, and some are also written out.
local expect = require("spec.support.expect")
local kernels = require("spec.support.kernels")
local tn = require("tenon")

local NAN, HUGE, MOST, LEAST = 0 / 0, math.huge, math.maxinteger, math.mininteger
local EDGES =
  { 0, 1, -1, 7, -7, MOST, LEAST, (1 << 53) + 1, 0.0, -0.0, 0.5, -2.5, 2.0 ^ 53, 2.0 ^ 63, -2.0 ^ 63, HUGE, -HUGE, NAN }

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end
local function zeros(dtype, ...) return tn.zeros({ ... }, { dtype = dtype }) end

--- Compares a function of an output and other arguments with the interpreter, and gives the output and any error.
local function output(f, size, ...)
  local given = table.pack(...)
  local arguments, failure = kernels.agree(
    f,
    function() return zeros("float64", size), table.unpack(given, 1, given.n) end
  )
  return arguments[1], failure
end

--- A function that records an expression of `a` and `b` whole: as a float, as an integer, and by its type.
local function recording(expression, prelude)
  local source = [[return function(y, n, a, b, x, k, picks_a, picks_b) %s
    local v = %s
    y:set(0, v or false) n:set(0, v or false) y:set(1, v == nil and 2 or math.type(v) == "integer") end]]
  return assert(load(source:format(prelude or "", expression)))()
end

describe("a kernel's numbers", function()
  local EITHER = "a, b = picks_a and a or x, picks_b and b or k"

  local function try_edges(expression, seconds)
    local plain, mixed = recording(expression), recording(expression, EITHER)
    for _, a in ipairs(EDGES) do
      for _, b in ipairs(seconds) do
        local function outputs() return zeros("float64", 2), zeros("int64", 1) end
        local function other(v) return math.type(v) == "float" and 3 or 3.5 end
        kernels.agree(plain, function()
          local y, n = outputs()
          return y, n, a, b
        end)
        kernels.agree(mixed, function()
          local y, n = outputs()
          return y, n, a, b, other(a), other(b), true, true
        end)
      end
    end
  end

  for operator in ("+ - * / // % ^ & | ~ << >> < <= == ~= > >="):gmatch("%S+") do
    it("give what Lua's " .. operator .. " gives", function() try_edges("a " .. operator .. " b", EDGES) end)
  end

  for name in ("min max fmod ult"):gmatch("%S+") do
    it("give what math." .. name .. " gives", function() try_edges("math." .. name .. "(a, b)", EDGES) end)
  end

  it("give what the unary operators and roundings give", function()
    for expression in
      ([[-a ~a a^2 a<<3 a>>-70 1<<a a*0 a-0 math.abs(a) math.floor(a) math.ceil(a) math.floor(a)+1 math.floor(a)-1 math.floor(a)+1023 math.floor(a)+1024
        a-math.floor(a) math.ceil(a)-a a*a math.tointeger(a) math.modf(a) select(2,math.modf(a)) math.sqrt(a) math.deg(a) math.rad(a) math.max(0,a)*-1
        math.floor(math.min(math.max(a,-3),5)) math.ceil(math.max(-3,math.min(a,5.5)))-1]]):gmatch("%S+")
    do
      try_edges(expression, { 1 })
    end
  end)

  it("are within 1 ULP for the other functions of math", function()
    for call in
      ([[exp(a) log(a) log(a, 2) log(a, 10) log(a, b) log(a, picks_a and 2) log(a, picks_b or nil) sin(a) cos(a)
        tan(a) asin(a) acos(a) atan(a) atan(a, -b) tanh(a) sinh(a) cosh(a) log10(a)]]):gmatch("%w+%b()")
    do
      if math[call:match("%w+")] then
        local f = recording("math." .. call)
        for i = 1, 40 do
          local got, wanted = zeros("float64", 2), zeros("float64", 2)
          tn.kernel(f)(got, zeros("int64", 1), i / 41, 3, 0, 0, true, false)
          f(wanted, zeros("int64", 1), i / 41, 3, 0, 0, true, false)
          assert.is_true(math.abs(got:get(0) - wanted:get(0)) <= math.abs(wanted:get(0)) * 2 ^ -52, call)
        end
      end
    end
  end)

  it("run a numeric for as Lua does, to the ends of the integers", function()
    local function walk(y, from, to, step)
      for v = from, to, step do
        y:set(0, y:get(0) + 1)
        y:set(1, v)
        y:set(2, math.type(v) == "integer" and v % 1000 or -1)
        if y:get(0) == 5 then break end
      end
    end
    local function either(y, from, to, step) walk(y, math.floor(from), math.floor(to), step) end
    for _, from in ipairs(EDGES) do
      for _, to in ipairs(EDGES) do
        for _, step in ipairs({ 1, -1, 3, MOST, LEAST, 0, -0.25, NAN }) do
          output(walk, 3, from, to, step)
          output(either, 3, from, to, step)
        end
      end
    end
  end)
end)

describe("a kernel's tensors", function()
  it("convert and refuse values as set does, in every real dtype", function()
    local function copy(y, wide, v, other, picks)
      y:set(0, v)
      y:set(1, picks and v or other)
      y:set(2, picks and 0 or other)
      wide:set(y:get(0))
    end
    for dtype in
      ([[bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
        float8_e4m3fn float8_e5m2]]):gmatch("%S+")
    do
      for _, v in ipairs({
        true,
        127,
        128,
        -128,
        -129,
        255,
        256,
        -255,
        -256,
        65536,
        -(1 << 31) - 1,
        (1 << 60) + (1 << 36) + 1,
        table.unpack(EDGES),
      }) do
        kernels.agree(
          copy,
          function() return zeros(dtype, 3), zeros("float64"), v, math.type(v) == "float" and 1 or 1.5, true end
        )
      end
    end
    expect.raises(
      function() tn.kernel(copy)(zeros("int8", 3), zeros("float64"), 300, 0.5, true) end,
      "300 does not fit int8"
    )
  end)

  it("have sizes, shapes, rows and a dtype", function()
    local function describe(y, x, d)
      local shape = x.shape
      for i = 0, #shape + 1 do
        y:set(i, shape[i] or -1)
      end
      y:set(5, x:size(d) + 10 * x:size()[1] + 100 * x:numel() + 10000 * x[1][-1]:dim())
      y:set(6, x.dtype == "int64" and #x[0] + x[1][2][3]:item() + x.ndim or 0)
    end
    local x = tn.arange(24):reshape(2, 3, 4)
    expect.equal(output(describe, 7, x, -1), { -1, 2, 3, 4, -1, 12424, 29 })
    for _, d in ipairs({ 1, -3, 2.0, 3, -4, 0.5 }) do
      output(describe, 7, x, d)
    end
  end)

  it("may be numbers that an op was given, and their methods may be captured", function()
    local get = tn.ones(1).get
    local scale = tn.kernel(function(y, factor)
      local rows, columns = table.unpack(y.shape)
      y:set(rows - 1, columns - 1, factor.dtype == "float32" and get(factor) or 0)
    end)
    local lib = tn.Library("language")
    finally(function() lib:close() end)
    lib:op("scaled(Tensor factor) -> Tensor", function(factor)
      local y = zeros("float64", 1, 2)
      scale(y, factor)
      return y
    end)
    expect.equal(tn.ops.language.scaled(0.1), { 0, 0.1 })
  end)

  it("may be swapped, chosen between, and missing at first", function()
    local function differences(y, a, b, picks)
      local previous
      for i = 0, #a - 1 do
        local row = (picks and a or b)[i]
        y:set(i, row:get(0) - (previous and previous:get(1) or 0))
        previous, a, b = row, b, a
      end
    end
    local a, b = doubles({ { 1, 2 }, { 3, 4 }, { 5, 6 } }), doubles({ { 10, 20, 30 }, { 40, 50, 60 } }).T
    expect.equal(output(differences, 3, a, b, true), { 1, 18, -45 })
    expect.equal(output(differences, 3, a, b, false), { 10, -37, 26 })
  end)

  it("include scratch, which is zeroed each time", function()
    local function buffer(x, n) return (tn.scratch(x.dtype, 2, n)) end
    local function count(y, n)
      for i = 0, #y - 1 do
        local counts = buffer(y, n)
        counts:set(1, -1, counts:get(1, -1) + i)
        y:set(i, counts[1]:get(n - 1))
      end
    end
    expect.equal(output(count, 3, 4), { 0, 1, 2 })
    for _, n in ipairs({ 0, -1, 2.0, 2.5, 1 << 50 }) do
      output(count, 3, n)
    end
  end)

  it("must be writable where the kernel writes them", function()
    local copy = tn.kernel(function(x, y) y:set(0, x:get(0)) end)
    copy(tn.ones(2):frozen(), tn.ones(2))
    copy(tn.ones(1):expand(2), tn.ones(2))
    expect.raises(function() copy(tn.ones(2), tn.ones(2):frozen()) end, "read-only")
    expect.raises(function() copy(tn.ones(2), tn.ones(1):expand(2)) end, "overlaps itself")
  end)
end)

describe("a kernel's control flow", function()
  it("takes a goto into the middle of a loop", function()
    local rotated = load([[local y, n = ...
      local i, total = 0, 0
      if n > 2 then goto test end
      ::body::
      total = total + 0.5
      if i == 4 then goto other end
      ::test::
      i = i + 1
      ::other::
      y:set(i, total)
      if total < 3 and i < n then goto body end
    ]])
    expect.equal(output(rotated, 6, 2), { 0, 0.5, 1, 0, 0, 0 })
    expect.equal(output(rotated, 6, 9), { 0, 0, 0.5, 1, 3, 0 })
  end)

  it("returns from inside loops, in helpers and in the kernel", function()
    local function find(x, wanted)
      for i = 0, #x - 1 do
        for j = 0, #x[i] - 1 do
          if x:get(i, j) == wanted then return i, j end
        end
      end
    end
    local function locate(y, x, wanted)
      local i, j = find(x, wanted)
      if not i then return end
      y:set(0, i)
      y:set(1, j)
    end
    local x = doubles({ { 1, 2, 3 }, { 4, 5, 6 } })
    expect.equal(output(locate, 2, x, 6), { 1, 2 })
    expect.equal(output(locate, 2, x, 7), { 0, 0 })
  end)

  it("passes on as many results as the path taken gives", function()
    local function some(n)
      if n == 0 then return end
      if n == 1 then return 7 end
      return 2, 9.5
    end
    local function more(n)
      if n < 3 then return 1, some(n) end
      return select(2, some(n))
    end
    local function count(y, n)
      y:set(0, select("#", more(n)))
      y:set(1, math.max(more(n)))
      y:set(2, some(n))
    end
    expect.equal(output(count, 3, 1), { 2, 7, 7 })
    for n = 0, 3 do
      output(count, 3, n)
      output(function(y, m) y:set(select("#", more(m)), math.max(more(m))) end, 4, n)
    end
  end)

  it("calls closures, varargs functions, methods and other kernels", function()
    local model = setmetatable({ gain = 3 }, { __index = { apply = function(self, v) return self.gain * v end } })
    local double = tn.kernel(function(y, i) y:set(i, y:get(i) * 2) end)
    local function largest(...) return math.max(...) + select("#", ...) + select(-1, ...) end
    local function twice(f, v) return f(f(v)) end
    local function run(y, n)
      local count = 0
      local function append(v)
        y:set(count, v)
        count = count + 1
      end
      for i = 1, n do
        append(twice(function(v) return model:apply(v) + i end, largest(i, 2, 0.5)))
      end
      double(y, count - 1)
    end
    expect.equal(output(run, 3, 3), { 53.5, 57.5, 141 })
  end)

  it("fails on a wrong type only where the interpreter would", function()
    local function add(y, uses_bias, bias, scale)
      if uses_bias then y:set(0, bias:get(0) * (scale or 2)) end
      if y.ndim == 2 then y:set(0, 0, 1) end
    end
    assert.is_nil(select(2, output(add, 1, false)))
    expect.equal(output(add, 1, true, tn.ones(1), false), { 2 })
    assert.is_string(select(2, output(add, 1, true, tn.ones(1), true)))
    expect.raises(function() tn.kernel(add)(tn.ones(1), true) end, "language_spec.lua:", "not nil ('bias')")
  end)

  it("works without debug information, and with many registers", function()
    local names = {}
    for i = 1, 150 do
      names[i] = "v" .. i
    end
    local list, rotated = table.concat(names, ", "), table.concat(names, ", ", 140) .. ", v139"
    local source = "return function(y) local %s = 1 v139 = 0.5 for _ = 1, 3 do %s = %s end y:set(0, v148) end"
    local f = load(source:format(list, table.concat(names, ", ", 139), rotated))()
    expect.equal(output(load(string.dump(f, true)), 1), { 0.5 })
  end)
end)

describe("what a kernel captures", function()
  it("is read afresh, and compiles again only for another type", function()
    local state = { mode = "sum", offsets = doubles({ 1, 2 }), deep = { gain = 2 } }
    local function scale(v) return v * state.deep.gain end
    local function apply(y)
      local total = state.offsets:get(0) + state.offsets:get(1)
      y:set(0, (state.finish or scale)(state.mode == "sum" and total or total / 2))
    end
    local function gives(wanted) expect.equal(output(apply, 1), { wanted }) end
    local specialise = require("spec.support.internal")("tenon.compiler.frontend").specialise
    gives(6)
    local program = specialise(apply, zeros("float64", 1))
    state.deep, state.offsets = { gain = 5 }, doubles({ 3, 4, 5 })
    gives(35)
    assert.equal(program, (specialise(apply, zeros("float64", 1))))
    state.deep.gain, state.mode = 0.5, "mean"
    gives(1.75)
    state.finish = math.floor
    gives(3)
    state.finish = math.ceil
    gives(4)
    for factor = 1, 2 do
      state.finish = function(v) return v * factor end
      gives(3.5 * factor)
    end
  end)

  it("may be a list with any index", function()
    local taps
    local function read(y)
      for i = -1, #y - 2 do
        y:set(
          i + 1,
          taps[i] == nil and -1 or taps[i] == true and 9 or math.type(taps[i]) == "integer" and taps[i] % 10 or taps[i]
        )
      end
    end
    for _, case in ipairs({
      { { 0.5, 1.5 }, { -1, -1, 0.5, 1.5, -1 } },
      { { 1, 2, 3 }, { -1, -1, 1, 2, 3 } },
      { { [0] = MOST, 0.25, name = "taps" }, { -1, 7, 0.25, -1, -1 } },
      { { 1, 0.25 }, { -1, -1, 1, 0.25, -1 } },
      { { true, false }, { -1, -1, 9, 0, -1 } },
      { {}, { -1, -1, -1, -1, -1 } },
    }) do
      taps = case[1]
      expect.equal(output(read, 5), case[2])
    end
  end)

  it("is not kept alive", function()
    local held = { tensor = tn.ones(3) }
    local seen = setmetatable({ held.tensor }, { __mode = "v" })
    local kernel = tn.kernel(function(y) y:set(0, held.tensor:get(0)) end)
    kernel(tn.ones(1))
    held.tensor = tn.ones(3)
    collectgarbage()
    collectgarbage()
    assert.is_nil(seen[1])
  end)
end)

describe("a kernel's errors", function()
  it("have the interpreter's messages", function()
    local lua_assert = load("return assert")() -- busted has put its own in this file
    local function positive(v)
      if v <= 0 then error("it must be 100% positive", 2) end
    end
    local function validate(y, case, v)
      local mixed = case > 4 and v or 2
      if case == 1 then positive(-v) end
      lua_assert(case ~= 2, v > 1 and "large" or "small")
      if case == 3 then error("bare", 0) end
      tn.check(case ~= 4, "%s of %s has %5.2f%%, %s and %x", y.dtype, y.shape, mixed, v > 1, case)
      tn.check(case ~= 5, "%s or %d", mixed, mixed)
      tn.check(case ~= 6)
      y:set(#y - 1, case // (case - 7) + case % (case - 8))
    end
    for case = 1, 8 do
      for _, v in ipairs({ 0.5, 3.0, 3 }) do
        local _, wanted = pcall(validate, tn.ones(2), case, v)
        assert.equal(wanted, select(2, pcall(tn.kernel(validate), tn.ones(2), case, v)))
      end
    end
  end)
end)

describe("a kernel in a sandbox", function()
  local sandbox = require("spec.support.sandbox")

  it("compiles, though scripts there cannot dump functions", function()
    local source = [[
      local gain, y = 3, tn.zeros(2)
      tn.kernel(function() for i in tn.parallel(2) do y:set(i, math.max(i, 0.5) * gain) end end)()
      return tostring(y)]]
    assert.equal("tensor([1.5, 3.0])", sandbox.succeeds(sandbox.open(true), source))
  end)
end)

describe("a kernel's IR", function()
  local function text_of(f, ...) return tn.kernel(f):ir(...) end

  it("has no flags for a local that starts as 0 and then holds floats", function()
    local text = text_of(function(x, y)
      local total, level = 0, 0
      for i = 0, #x - 1 do
        level = level * level + math.max(0, x:get(i)) ^ 2
        total = total + level
      end
      y:set(total)
    end, tn.ones(3), tn.ones({}))
    assert.matches("for i < ", text)
    for _, unwanted in ipairs({ "bool", "select", "pow", "convert", "if" }) do
      assert.not_matches(unwanted, text:gsub("%-%-[^\n]*", ""))
    end
  end)

  it("has a path with no flags for an index from math.floor", function()
    local text = text_of(function(x, y)
      for i = 0, #x - 1 do
        y:set(math.floor(x:get(i)) % #y, 1)
      end
    end, tn.ones(3), tn.ones(3))
    assert.not_matches("float64", text:match("\n    if (.-)\n    else"))
  end)

  it("keeps a counted loop where its bounds come from math.floor", function()
    local text = text_of(function(y, a)
      for i = math.floor(a), math.ceil(a * 2) do
        y:set(i, 1)
      end
    end, tn.ones(3), 0.5)
    assert.matches("for %S+ < ", text)
  end)
end)
