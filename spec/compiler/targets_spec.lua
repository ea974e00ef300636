-- The portable VM and the machine code, against the interpreter of the kernel IR.
local agree = require("spec.support.ir_agreement")
local internal = require("spec.support.internal")
local random_ir = require("spec.support.random_ir")
local tn = require("tenon")
local builder, ir = internal("tenon.compiler.ir.builder"), internal("tenon.compiler.ir")
local core, cpu = internal("tenon.core"), internal("tenon.compiler.targets.cpu")

local SEEDS = tonumber(os.getenv("TENON_KERNEL_SEEDS")) or 300
local REAL_DTYPES = [[bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
  float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz]]
local SCALAR_TYPES = { "bool", "int32", "int64", "uint64", "float32", "float64" }
local most, least, inf = math.maxinteger, math.mininteger, math.huge
local FLOATS =
  { 0.0, -0.0, 1, -1, 2.5, -2.7, 300.5, 1 + 2 ^ -11 + 2 ^ -40, 1e-40, 2 ^ 31, 2 ^ 63, -2 ^ 63, 1e30, inf, -inf, 0 / 0 }
local INTEGERS =
  { 0, 1, -1, 2, -2, 7, -7, 63, 64, -64, 300, 1 << 31, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1, most, least }

local function samples(dtype)
  local is_float = dtype:find("float")
  return tn.tensor(is_float and FLOATS or INTEGERS, { dtype = is_float and "float64" or "int64" }):to(dtype)
end

--- The program `fill(b, i, ...)` for each `i` below its first parameter's size. The parameters are like the tensors.
local function loop_over(tensors, fill)
  local b, parameters = builder.new(), {}
  for i, tensor in ipairs(tensors) do
    parameters[i] = ir.tensor(tensor.dtype, tensor.ndim, tensor:stride(-1) == 1)
  end
  b.where = "loop.lua:1"
  b:count(b:size(parameters[1], 0), function(i) fill(b, i, table.unpack(parameters)) end)
  return { name = "loop", parameters = parameters, body = b.body }
end

local function agree_on_loop(make, fill) return agree(loop_over(make(), fill), make) end

describe("a CPU target", function()
  it("is machine code where the processor has AVX2 or NEON, unless it is asked to be portable", function()
    local program = { name = "nothing", parameters = {}, body = {} }
    assert.equal("portable", cpu.compile(program, "portable"):target())
    assert.equal(tn.info().isa == "baseline" and "portable" or "machine", cpu.compile(program, "machine"):target())
  end)

  it("agrees with the interpreter on random programs", function()
    local threads, failures = tn.get_num_threads(), 0
    finally(function() tn.set_num_threads(threads) end)
    tn.set_num_threads(1)
    for seed = 1, SEEDS do
      math.randomseed(seed)
      if agree(random_ir(math.random)) then failures = failures + 1 end
    end
    assert.is_true(failures > SEEDS / 20 and failures < SEEDS / 2, "too many or too few of the programs raise")
  end)

  it("agrees with the interpreter as C too", function()
    local threads = tn.get_num_threads()
    finally(function() tn.set_num_threads(threads) end)
    tn.set_num_threads(1)
    for seed = 1, SEEDS // 100 do
      math.randomseed(seed)
      local program, make = random_ir(math.random)
      agree(program, make, { "native" })
    end
  end)

  it("writes no text of a program into its C, and the same C each time", function()
    local function source(text)
      local failure = { op = "fail", format = text, where = text }
      local encoded =
        internal("tenon.compiler.targets.encoding").encode({ name = text, parameters = {}, body = { failure } })
      local kernel = core.compile_kernel(encoded, "native")
      assert.error_matches(kernel, "has no code yet")
      return core.kernel_source(kernel)
    end
    assert.equal(source("plain"), source('*/ "); system("'))
  end)

  it("loads and stores every real dtype as every type, aligned or not", function()
    for dtype in REAL_DTYPES:gmatch("%S+") do
      for _, type in ipairs(SCALAR_TYPES) do
        agree_on_loop(function()
          local size = samples(dtype):element_size()
          local unaligned = tn.zeros(#FLOATS * size + 1, { dtype = "uint8" })["1:"]:view(dtype)
          return { samples(type), unaligned, samples(dtype), samples(type) }
        end, function(b, i, values, stored, elements, loaded)
          b:store(stored, { i }, b:load(type, values, { i }))
          b:store(loaded, { i }, b:load(type, elements, { i }))
        end)
      end
    end
  end)

  it("divides and shifts integers by constants and by variables", function()
    for _, op in ipairs({ "floor_div", "mod", "fmod", "mul", "shift_left", "shift_right" }) do
      agree_on_loop(
        function() return { samples("int64"), tn.zeros({ 2 * #INTEGERS, #INTEGERS }, { dtype = "int64" }) } end,
        function(b, i, x, y)
          for j, constant in ipairs(INTEGERS) do
            b:store(y, { 2 * j - 2, i }, b:op(op, b:load("int64", x, { i }), constant))
            b:store(y, { 2 * j - 1, i }, b:op(op, b:load("int64", x, { i }), b:load("int64", x, { j - 1 })))
          end
        end
      )
    end
  end)

  it("gives the bits of each elementwise op", function()
    local checked = 0
    for name, op in pairs(core.elementwise_ops()) do
      for _, type in ipairs({ "float32", "float64", "int32" }) do
        local inputs = {}
        for k = 1, op.inputs do
          inputs[k] = samples(type):roll(3 * k - 3)
          if op.promotion == "divide" and k == 2 then inputs[k] = inputs[k]:masked_fill(inputs[k]:eq(0), 3) end
        end
        local is_public, want = pcall(function() return tn[name](table.unpack(inputs)) end)
        local result_type = op.promotion == "compare" and "bool" or type
        if is_public and op.loops[type] and want.dtype == result_type and name ~= "pow" then
          local program = loop_over({ want, table.unpack(inputs) }, function(b, i, y, ...)
            local statement = { op = "elementwise", name = name }
            for k, x in ipairs({ ... }) do
              statement[k] = b:load(type, x, { i })
            end
            b:store(y, { i }, b:define(result_type, statement))
          end)
          for _, target in ipairs({ "portable", "machine" }) do
            local got = want:zeros_like()
            cpu.compile(program, target)(got, table.unpack(inputs))
            for i = 0, #want - 1 do
              assert.equal(("%q"):format(want:get(i)), ("%q"):format(got:get(i)), ("%s of %s"):format(name, type))
            end
          end
          checked = checked + 1
        end
      end
    end
    assert.is_true(checked > 100)
  end)

  it("formats a failure as Lua does", function()
    local cases = {
      { "%d, %5.2f%%, %-6s|%s %s %s", 42, 2.5, true, 7, 1.0, 1e100 },
      { "%x %#o %c %+.3d %d", -1, 8, 65, 5, 3.0 },
      { "%g %.3e %a %q %q %q %q", 3, 1234.5, 0.1, 0.1, least, -inf, false },
      { "100%%" },
    }
    for _, case in ipairs(cases) do
      local failure = { op = "fail", format = case[1], where = "%s.lua:7", table.unpack(case, 2) }
      local message = agree({ name = "fails", parameters = {}, body = { failure } }, function() return {} end)
      assert.equal("%s.lua:7: " .. case[1]:format(table.unpack(case, 2)), message)
    end
    local program = { name = "fails", parameters = {}, body = { { op = "fail", format = "%d", 0.5 } } }
    assert.error_matches(cpu.compile(program), "no integer representation")
    program.body[1] = { op = "fail", format = ("%99.99f"):rep(2) .. ("x"):rep(1000), 1e308, 1e308 }
    assert.error_matches(cpu.compile(program), "^1000000000000000010979")
  end)

  it("keeps more values than it has registers, across calls and services", function()
    agree_on_loop(
      function() return { tn.arange(9):double(), tn.zeros({ 9, 80 }, { dtype = "float64" }) } end,
      function(b, i, x, y)
        local floats, integers = { b:load("float64", x, { i }) }, { i }
        for k = 2, 40 do
          floats[k], integers[k] = b:op("add", floats[k - 1], k / 7), b:op("xor", b:op("mul", integers[k - 1], 3), k)
        end
        local scale = b:op("exp", b:load("float64", b:scratch("float64", { 1 }), { 0 }))
        for k = 1, 40 do
          b:store(y, { i, k - 1 }, b:op("mul", floats[k], scale))
          b:store(y, { i, k + 39 }, b:op("shift_right", integers[k], i))
        end
      end
    )
  end)

  it("grows a stack, and refuses to pop too much", function()
    local message = agree_on_loop(function() return { tn.zeros(2, { dtype = "float64" }) } end, function(b, i, y)
      local stack, total = b:define("stack", { op = "stack" }), ir.variable("float64")
      b:count(1500, function(j)
        b:emit({ op = "push", stack, j })
        b:emit({ op = "push", stack, b:op("div", 1.0, b:convert("float64", b:op("add", j, 1))) })
      end)
      b:count(b:op("add", 1500, i), function()
        local fraction, whole = b:define("float64", { op = "pop", stack }), b:define("int64", { op = "pop", stack })
        b:assign(total, "add", total, b:op("mul", fraction, b:convert("float64", whole)))
      end)
      b:store(y, { i }, total)
    end)
    assert.equal("loop.lua:1: cannot pop from an empty stack", message)
  end)
end)

describe("a vectorised loop", function()
  local function ramp(count, dtype) return (tn.arange(count):double() * 0.7):sin():mul(100):to(dtype or "float32") end

  it("sees each write of an earlier iteration, at any distance and in both directions", function()
    for distance = -6, 6 do
      for _, is_descending in ipairs({ false, true }) do
        agree_on_loop(function()
          local storage = ramp(50)
          return { storage:narrow(0, 8, 31), storage:narrow(0, 8 + distance, 31) }
        end, function(b, i, x, y)
          local at = is_descending and b:op("sub", 30, i) or i
          b:store(y, { at }, b:op("add", b:load("float64", x, { at }), 0.1))
          b:store(y, { at }, b:op("mul", b:load("float64", x, { at }), 0.5), "accumulate")
        end)
      end
    end
  end)

  it("sees the overlap of elements of different sizes", function()
    for offset = 0, 40, 5 do
      agree_on_loop(function()
        local storage = ramp(80, "int32")
        return { storage:narrow(0, offset, 19), storage:view("int64"):narrow(0, 3, 19) }
      end, function(b, i, x, y) b:store(y, { i }, b:op("add", b:load("int64", x, { i }), 1)) end)
    end
  end)

  it("stops at the iteration that fails, having written those before it", function()
    for bad = 0, 12 do
      local message = agree_on_loop(
        function() return { tn.arange(13), tn.zeros(13), tn.zeros(13) } end,
        function(b, i, x, y, z)
          local value = b:load("int64", x, { i })
          b:store(y, { i }, 1.0, "accumulate")
          b:fail_if(b:op("eq", value, bad), "met %d", value)
          b:store(z, { i }, value)
        end
      )
      assert.equal("loop.lua:1: met " .. bad, message)
    end
  end)

  it("keeps the order of a sum of floats, and reduces integers", function()
    for count = 0, 13 do
      local x, y = ir.tensor("float32", 1, true), ir.tensor("float64", 1, true)
      local b, sum, totals = builder.new(), ir.variable("float64"), {}
      b:count(count, function(i)
        local value = b:load("float64", x, { i })
        b:assign(sum, "add", sum, b:op("div", b:op("sqrt", b:op("abs", value)), 3.0))
        for k, op in ipairs({ "add", "min", "max", "xor", "or" }) do
          totals[k] = ir.variable("int64")
          b:assign(totals[k], op, totals[k], b:convert("int64", value))
        end
      end)
      for k, total in ipairs({ sum, table.unpack(totals) }) do
        b:store(y, { k - 1 }, total)
      end
      agree(
        { name = "sums", parameters = { x, y }, body = b.body },
        function() return { ramp(13), ramp(6, "float64") } end
      )
    end
  end)
end)

describe("a hoisted bounds check", function()
  it("fails where the plain one does, for steps that wrap around too", function()
    for _, start in ipairs({ 0, 1, -1, -9, 8, 9, most, least }) do
      for _, step in ipairs({ 0, 1, -1, 2, -2, 1 << 23, 1 << 61, 1 << 62, least, 0x2492492492492493 }) do
        agree_on_loop(
          function() return { tn.zeros(8), tn.arange(9), tn.tensor({ start, step }) } end,
          function(b, i, y, x, numbers)
            local base, stride = b:load("int64", numbers, { 0 }), b:load("int64", numbers, { 1 })
            b:count(
              b:op("add", i, 2),
              function(j)
                b:store(y, { i }, b:load("float64", x, { b:op("add", base, b:op("mul", j, stride)) }), "accumulate")
              end
            )
          end
        )
      end
    end
  end)
end)
