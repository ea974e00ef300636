-- An encoded program of the kernel IR. The verifier must refuse it, or else it must compile and keep to its tensors.
local internal = require("spec.support.internal")
local support = require("spec.fuzz.support")
local threads = require("spec.support.threads")
local tn = require("tenon")
local builder, ir = internal("tenon.compiler.ir.builder"), internal("tenon.compiler.ir")
local core, encoding = internal("tenon.core"), internal("tenon.compiler.targets.encoding")

local NUMBERS, DTYPES = core.kernel_numbers(), {}
for name, number in pairs(NUMBERS.dtypes) do
  DTYPES[number] = name
end
local HEADER_BYTES, VARIABLE_BYTES, MOST_PARAMETERS = 24, 16, 16
local SHAPES, MARGIN = { [0] = {}, { 9 }, { 3, 9 }, { 2, 3, 5 } }, 64

--- A tensor in the middle of a buffer whose margins hold `filler`, and that buffer.
local function surrounded(dtype, ndim, filler)
  local shape, count = SHAPES[ndim] or { 1, table.unpack(SHAPES[3]) }, 1
  for d = #shape + 1, ndim do
    shape[d] = 1
  end
  for _, size in ipairs(shape) do
    count = count * size
  end
  local buffer = tn.full({ count + 2 * MARGIN }, filler, { dtype = dtype })
  return buffer:narrow(0, MARGIN, count):copy_(tn.arange(count)):view(shape), buffer
end

--- Gives all that a run shows of itself, or nil if it was stopped. What surrounds its tensors must make no difference.
local function observe(input, target, filler)
  local arguments, buffers = {}, {}
  for i = 1, string.unpack("=i4", input) do
    local kind, dtype, ndim = string.unpack("BBB", input, 1 + HEADER_BYTES + (i - 1) * VARIABLE_BYTES)
    if kind == NUMBERS.tensor then
      arguments[i], buffers[i] = surrounded(DTYPES[dtype], ndim, filler)
    else
      arguments[i] = DTYPES[dtype] == "bool" or 7
    end
  end
  local has_ended, _, message = support.within_limits(core.compile_kernel(input, target), table.unpack(arguments))
  local seen = { message or "" }
  for i = 1, #arguments do
    if buffers[i] then
      local margin = tn.full({ MARGIN }, filler, { dtype = buffers[i].dtype }):tobytes()
      local bytes = buffers[i]:tobytes()
      assert(bytes:sub(1, #margin) == margin and bytes:sub(-#margin) == margin, "it wrote outside a tensor")
      seen[#seen + 1] = arguments[i]:tobytes()
    end
  end
  return has_ended and table.concat(seen) or nil
end

local function run(input)
  if not support.try(input, core.verify_kernel, input) or string.unpack("=i4", input) > MOST_PARAMETERS then return end
  for _, target in ipairs({ "portable", "machine" }) do
    -- On several threads, what a loop that fails or races has written differs from run to run.
    threads.with(2, function() observe(input, target, 0) end)
    threads.with(1, function()
      local first = observe(input, target, 0)
      local second = first and observe(input, target, 100)
      assert(not second or first == second, "it read outside a tensor")
    end)
  end
end

local x, y, n = ir.tensor("float32", 2, true), ir.tensor("float64", 1, true), ir.variable("int64")

local function stencil(b)
  b:count(b:size(x, 0), function(row, statement)
    statement.parallel = true
    b:count(n, function(i)
      local sum = b:op("add", b:load("float64", y, { b:op("add", i, 1) }), b:load("float64", y, { b:op("sub", n, i) }))
      b:store(x, { row, i }, b:op("mul", sum, 0.5))
    end)
  end)
end

local function swapped_scratch(b)
  local above, row = b:scratch("float64", { n }), b:scratch("float64", { 8 })
  b:count(3, function(turn)
    b:count(n, function(i) b:store(row, { i }, b:load("float64", above, { b:op("sub", i, turn) }), "accumulate") end)
    local held = b:assign(ir.like(row), "move", row)
    b:assign(row, "move", above)
    b:assign(above, "move", held)
  end)
  b:store(y, { -1 }, b:load("int32", row, { 0 }))
end

local function stacked(b)
  local stack = b:define("stack", { op = "stack" })
  b:count(n, function(i)
    b:emit({ op = "push", stack, b:load("float64", y, { i }) })
    b:emit({ op = "push", stack, i })
  end)
  b:count(
    n,
    function() b:store(y, { b:define("int64", { op = "pop", stack }) }, b:define("float64", { op = "pop", stack })) end
  )
end

local function searching(b)
  local at, row = b:op("move", 0), b:row(x, -2)
  b:enclose("loop", function(loop)
    b:enclose("block", function(block)
      b:branch(b:op("lt", n, at), function() b:leave(loop) end)
      b:branch(
        b:op("eq", b:op("mod", at, 3), 0),
        function() b:leave(block) end,
        function() b:store(row, { at }, at) end
      )
      b:fail_if(b:op("le", 20.0, b:load("float64", row, { at })), "%5d of %s is %q", at, true, 0.5)
    end)
    b:assign(at, "add", at, 1)
  end)
end

local function reducing(b)
  local total = b:op("move", 0)
  local loop = b:count(b:size(y, 0), function(i)
    local bent = b:define("float32", { op = "elementwise", name = "tanh", b:load("float32", x, { 1, i }) })
    local index = b:op("floor_div", b:op("shift_left", b:convert("int64", bent), i), n)
    b:assign(total, "add", total, b:load("int64", y, { b:op("select", b:op("lt", index, 9), index, 0) }))
  end)
  loop.parallel, loop.reduces = true, { { variable = total, op = "add" } }
  b:store(y, { 0 }, total)
end

local function packed(b)
  local from, to, total = b:row(x, 0), b:row(x, 2), b:convert("float32", n)
  local loop = b:count(n, function(i)
    local value = b:define("float32", { op = "convert", dtype = "bfloat16", b:load("float32", from, { i }) })
    b:store(to, { i }, b:define("float32", { op = "elementwise", name = "exp", value }))
    b:emit({ op = "elementwise", name = "add", result = total, total, value })
  end)
  loop.parallel, loop.packed, loop.reduces = true, true, { { variable = total, op = "add" } }
  b:store(y, { 0 }, total)
end

local seeds = {}
for i, fill in ipairs({ stencil, swapped_scratch, stacked, searching, reducing, packed }) do
  local b = builder.new()
  b.where = "seed:1"
  fill(b)
  seeds[i] = encoding.encode({ name = "seed", parameters = { x, y, n }, body = b.body })
end

local words = { string.pack("=i4", -1), string.pack("=i4", 0x7FFFFFFF), "%s", "%99d" }
for _, value in ipairs({ -1, 1 << 24, 1 << 38, 1 << 61, math.maxinteger, math.mininteger }) do
  words[#words + 1] = string.pack("=i8", value)
end

return { run = run, seeds = seeds, words = words }
