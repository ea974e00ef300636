local expect = require("spec.support.expect")
local internal = require("spec.support.internal")
local tn = require("tenon")
local builder, ir = internal("tenon.compiler.ir.builder"), internal("tenon.compiler.ir")
local core, cpu = internal("tenon.core"), internal("tenon.compiler.targets.cpu")
local encoding = internal("tenon.compiler.targets.encoding")

local x, strided, n = ir.tensor("float32", 2, true), ir.tensor("float32", 2, false), ir.variable("int64")

local function program_of(fill)
  local b = builder.new()
  b.where = "bad.lua:4"
  fill(b)
  return { name = "bad", parameters = { x, strided, n }, body = b.body }
end

local function refuses(words, fill)
  expect.raises(function() cpu.verify(program_of(fill)) end, words)
  expect.raises(function() cpu.compile(program_of(fill)) end, words)
end

local function new_stack(b) return b:define("stack", { op = "stack" }) end

describe("the verifier", function()
  it("names the statement and its place", function()
    refuses(
      "statement 2 of bad ('add' at bad.lua:4) has operands or a result of the wrong type",
      function(b) b:op("add", b:size(x, 0), 1.0) end
    )
  end)

  it("refuses operands and results of the wrong type", function()
    local int, float, stack = ir.variable("int64"), ir.variable("float64"), ir.variable("stack")
    for _, statement in ipairs({
      { op = "move", result = int, x },
      { op = "move", result = ir.like(x), n },
      { op = "move", result = ir.like(x), strided },
      { op = "move", result = ir.tensor("float64", 2), x },
      { op = "move", result = ir.tensor("float32", 3), x },
      { op = "move", result = stack, stack },
      { op = "select", result = ir.like(x), true, x, x },
      { op = "select", result = int, 1, 2, 3 },
      { op = "convert", result = int, x },
      { op = "convert", result = float, dtype = "int8", 1.0 },
      { op = "add", result = ir.variable("bool"), true, true },
      { op = "div", result = int, 1, 2 },
      { op = "and", result = float, 1.0, 2.0 },
      { op = "lt", result = ir.variable("bool"), x, x },
      { op = "elementwise", name = "tanh", result = int, 1 },
      { op = "elementwise", name = "tanh", result = float, 1.0, 2.0 },
      { op = "elementwise", name = "make_complex", result = float, 1.0, 2.0 },
      { op = "size", result = int, dim = 2, x },
      { op = "size", result = int, dim = -1, x },
      { op = "row", result = ir.like(x), x, 0 },
      { op = "row", result = ir.tensor("float32", 1, true), strided, 0 },
      { op = "load", result = float, x, 0 },
      { op = "load", result = float, x, 0, 0.0 },
      { op = "load", result = float, n },
      { op = "load", result = float },
      { op = "store", x, 0, 0 },
      { op = "store", x, 0, 0, x },
      { op = "accumulate", x, 0, 0, 1 },
      { op = "scratch", result = ir.like(x), 3 },
      { op = "push", n, 1 },
      { op = "pop", result = ir.like(x), stack },
      { op = "if", body = {}, otherwise = {}, 1 },
      { op = "for", result = float, body = {}, 3 },
      { op = "fail", format = "", x },
    }) do
      refuses("wrong type", function(b) b:emit(statement) end)
    end
    refuses("no valid type", function(b) b:scratch("complex64", { 1 }) end)
    refuses("no valid type", function(b) b:assign(ir.tensor("float32", 17), "move", x) end)
    refuses("no valid type", function(b) b:define("int8", { op = "convert", 1 }) end)
  end)

  it("refuses a broken structure", function()
    refuses("there is no op 'jump'", function(b) b:emit({ op = "jump" }) end)
    refuses("wrong number of operands", function(b) b:op("neg", 1, 2) end)
    refuses("needs a variable for its result", function(b) b:emit({ op = "neg", 1 }) end)
    refuses("needs a variable for its result", function(b) b:emit({ op = "neg", result = 2, 1 }) end)
    refuses("can have no result", function(b) b:emit({ op = "block", result = n, body = {} }) end)
    refuses(
      "body that does not fit",
      function(b) b:define("int64", { op = "neg", body = { { op = "block", body = {} } }, 1 }) end
    )
    refuses("no enclosing loop or block", function(b)
      b:leave(b:enclose("block", function() end))
    end)
    refuses("cannot be parallel", function(b) b:emit({ op = "loop", parallel = true, body = {} }) end)
    refuses("is packed, but not parallel", function(b)
      b:count(n, function(_, loop) loop.packed = true end)
    end)
    refuses("assigns the index", function(b)
      b:count(n, function(i) b:assign(i, "add", i, 1) end)
    end)
    refuses("leaves a parallel loop", function(b)
      b:count(n, function(_, loop)
        loop.parallel = true
        b:leave(loop)
      end)
    end)
  end)

  it("refuses a format that could read what is not there", function()
    for _, format in ipairs({ "%d %d", "%n", "%*d", "%1$d", "%100d", "%ld", "%p", "%" }) do
      refuses("format that does not fit", function(b) b:emit({ op = "fail", format = format, 1 }) end)
    end
  end)

  it("refuses a scratch tensor or a stack that may be used after its body", function()
    local kept, words = ir.tensor("int64", 1), "outside the body that made it"
    local function keep(b) b:assign(kept, "move", b:row(b:scratch("int64", { 2, 2 }), 0)) end
    refuses(words, function(b)
      b:branch(true, function() keep(b) end)
      b:size(kept, 0)
    end)
    refuses(words, function(b)
      b:count(n, function()
        b:load("int64", kept, { 0 })
        keep(b)
      end)
    end)
    refuses(words, function(b)
      b:enclose("loop", function(loop)
        keep(b)
        b:leave(loop)
      end)
      b:load("int64", kept, { 0 })
    end)
    refuses(words, function(b) b:emit({ op = "push", ir.variable("stack"), 1 }) end)
    refuses(words, function(b)
      local stack = new_stack(b)
      b:count(n, function(i, loop)
        loop.parallel = true
        b:emit({ op = "push", stack, i })
      end)
    end)
    cpu.verify(program_of(function(b)
      b:count(n, function() keep(b) end)
      keep(b)
      b:load("int64", kept, { 0 })
    end))
  end)

  it("takes the deepest nesting that it allows, and refuses more at once", function()
    local function nested(depth)
      return function(b)
        local function deeper(left)
          if left == 0 then return b:store(x, { 0, 0 }, 1.0, "accumulate") end
          b:count(n, function() deeper(left - 1) end)
        end
        deeper(depth)
      end
    end
    local y = tn.zeros(1, 1)
    cpu.compile(program_of(nested(200)))(y, y, 1)
    expect.equal(y, { { 1 } })
    refuses("too deeply nested", nested(201))
  end)

  it("refuses too many statements or parameters", function()
    local function header(parameters, statements)
      return string.pack("=i4i4i4i4i4i4z", parameters, parameters, statements, 0, 1, 0, "")
    end
    expect.raises(function() core.verify_kernel(header(0, 1 << 20)) end, "too large")
    expect.raises(function() core.verify_kernel(header(2000, 0)) end, "may take and capture 1024")
  end)

  it("refuses an encoding that is cut short anywhere", function()
    local encoded = encoding.encode(program_of(function(b) b:store(x, { n, 0 }, 1) end))
    core.verify_kernel(encoded)
    for length = 0, #encoded - 1 do
      expect.raises(function() core.verify_kernel(encoded:sub(1, length)) end, "invalid kernel IR")
    end
  end)
end)

describe("a compiled program", function()
  it("knows which parameters it may write, through views and moves", function()
    local kernel = cpu.compile(program_of(function(b)
      local view = b:assign(ir.like(strided), "move", x)
      b:store(b:row(view, 0), { 0 }, b:load("float64", strided, { 0, 0 }))
    end))
    assert.same({ true, false, false }, { kernel:writes(1), kernel:writes(2), kernel:writes(3) })
    expect.raises(function() kernel(tn.ones(2, 2):frozen(), tn.ones(2, 2), 0) end, "read-only")
  end)

  it("refuses arguments that are not what it was compiled for", function()
    local kernel, good = cpu.compile(program_of(function() end)), tn.ones(2, 2)
    expect.raises(function() kernel(good, good) end, "takes 3 arguments")
    expect.raises(function() kernel(good, good, 1.0) end, "must be int64")
    expect.raises(function() kernel(good:double(), good, 1) end, "2-d tensor of float32")
    expect.raises(function() kernel(good[0], good, 1) end, "2-d tensor of float32")
    expect.raises(function() kernel(good.T, good, 1) end, "stride 1")
    expect.raises(function() kernel(tn.empty({ 2, 2 }, { device = "meta" }), good, 1) end, "no elements")
  end)

  it("finds no elements in a tensor variable that is not assigned", function()
    for _, target in ipairs({ "portable", "machine" }) do
      local kernel = cpu.compile(
        program_of(function(b)
          b:store(ir.tensor("int64", 0), {}, n)
          b:load("int64", ir.tensor("int64", 1), { 0 })
        end),
        target
      )
      expect.raises(
        function() kernel(tn.ones(1, 1), tn.ones(1, 1), 1) end,
        "bad.lua:4: index 0 is out of range: dim 0 is empty"
      )
    end
  end)
end)
