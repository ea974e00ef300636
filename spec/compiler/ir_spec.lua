local internal = require("spec.support.internal")
local builder = internal("tenon.compiler.ir.builder")
local ir = internal("tenon.compiler.ir")
local printer = internal("tenon.compiler.ir.printer")

--- Doubles the first row of `x` into `y`, up to its first negative element.
local function sample()
  local x, y, b = ir.tensor("float32", 2, true, "x"), ir.tensor("float64", 1, false, "y"), builder.new()
  b.where = "model.lua:3"
  local row = b:row(x, 0)
  b:count(b:size(row, 0), function(i, loop)
    local value = b:load("float64", row, { i })
    b:branch(b:op("lt", value, 0.0), function() b:leave(loop) end)
    b:store(y, { i }, b:op("mul", value, 2.0))
  end)
  return { name = "double", parameters = { x, y }, body = b.body }
end

describe("the kernel IR", function()
  it("prints", function()
    local lines = {
      "kernel double(x: float32[:, ::1], y: float64[:])",
      "  x.2: float32[::1] = row x, 0  -- model.lua:3",
      "  %1: int64 = size x.2, dim=0",
      "  @for: for i < %1",
      "    %2: float64 = load x.2, i",
      "    %3: bool = lt %2, 0.0",
      "    if %3",
      "      break @for",
      "    end",
      "    %4: float64 = mul %2, 2.0",
      "    store y, i, %4",
      "  end",
      "end",
    }
    assert.equal(table.concat(lines, "\n"), printer.format(sample()))
  end)

  it("copies a program whole, with breaks that leave the copy's loops", function()
    local program = sample()
    local copy, renamed = ir.copy_program(program)
    assert.equal(printer.format(program), printer.format(copy))
    assert.equal(copy.body[3], copy.body[3].body[3].body[1].target)
    assert.equal(renamed[program.parameters[1]], copy.body[1][1])
    assert.not_equal(program.body[1].result, copy.body[1].result)
  end)

  it("follows views to the tensors that are read and written", function()
    local program = sample()
    local read, written = ir.accesses(program)
    assert.same({ { [program.parameters[1]] = true }, { [program.parameters[2]] = true } }, { read, written })
  end)
end)
