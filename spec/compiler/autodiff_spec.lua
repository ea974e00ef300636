-- What the reverse pass leaves out, records and keeps parallel. The specs of the transforms check its values.
local internal = require("spec.support.internal")
local tn = require("tenon")

local frontend = internal("tenon.compiler.frontend")
local ir = internal("tenon.compiler.ir")
local reverse = internal("tenon.compiler.passes.autodiff.reverse")

local MATRIX, ROW = tn.zeros(2, 2), tn.zeros(2)

--- Differentiates the last tensor by the given ones. Gives the program, and its statements by op with their loops.
local function derive(f, inputs, ...)
  local program, found, loops = frontend.specialise(f, ...), {}, {}
  local derived = reverse(program, inputs, { select("#", ...) })
  ir.walk(derived.body, function(statement, parent)
    local around = loops[parent] or {}
    loops[statement] = statement.op == "for" and { statement, table.unpack(around) } or around
    found[statement.op] = found[statement.op] or {}
    table.insert(found[statement.op], { statement = statement, loops = around })
  end)
  return derived, found
end

describe("the reverse pass", function()
  it("runs nothing forwards for a linear loop, and does not write the cotangent", function()
    local derived, found = derive(function(x, y)
      local total = 0
      for i = 0, #x - 1 do
        total = 0.5 * total + x:get(i)
        y:set(i, total)
      end
    end, { 1 }, ROW, ROW)
    assert.equal(1, #found["for"])
    assert.is_nil(found.stack)
    local read, written = ir.accesses(derived)
    assert.same({ [derived.parameters[4]] = true }, read)
    assert.same({ [derived.parameters[3]] = true }, written)
  end)

  local function recurrence(x, w, y)
    for row in tn.parallel(#x) do
      local state = 0
      for i = 0, x:size(1) - 1 do
        state = state * w:get(i) + x:get(row, i) * x:get(row, i)
        y:set(row, i, state)
      end
    end
  end

  it("records only the carried value, on a stack of the parallel iteration's own", function()
    local _, found = derive(recurrence, { 1, 2 }, MATRIX, ROW, MATRIX)
    assert.equal(1, #found.push)
    assert.is_true(found.stack[1].loops[1].parallel)
  end)

  it("says that iterations share sums only where they do", function()
    assert.is_true(select(2, derive(recurrence, { 2 }, MATRIX, ROW, MATRIX))["for"][1].statement.shares_sums)
    local loop = select(2, derive(recurrence, { 1 }, MATRIX, ROW, MATRIX))["for"][1].statement
    assert.same({ true }, { loop.parallel, loop.shares_sums })
  end)

  it("keeps the parallel loops of a nonlinear time step parallel", function()
    local _, found = derive(function(now, after)
      for _ = 1, #now do
        for i in tn.parallel(#now - 1) do
          after:set(i, now:get(i) * now:get(i - 1))
        end
        now, after = after, now
      end
    end, { 1 }, ROW, ROW)
    local inner = 0
    for _, loop in ipairs(found["for"]) do
      inner = inner + #loop.loops
      assert.equal(#loop.loops == 1, loop.statement.parallel == true)
    end
    assert.equal(2, inner)
  end)

  it("records which operand of an extreme won, in a byte", function()
    local _, found = derive(function(y)
      for _ = 1, #y do
        for i = 0, #y - 1 do
          y:set(i, math.min(y:get(i), y:get(i - 1) + 1))
        end
      end
    end, { 1 }, ROW)
    assert.is_nil(found.push)
    assert.same({ 1, "bool" }, { #found.scratch, found.scratch[1].statement.result.dtype })
  end)

  it("records a state that is read many times once for each write", function()
    local _, found = derive(function(w, y)
      for _ = 1, 9 do
        for i = 0, #y - 1 do
          local sum = 0
          for j = 0, #y - 1 do
            sum = sum + w:get(i, j) * y:get(j)
          end
          y:set(i, sum)
        end
      end
    end, { 1 }, MATRIX, ROW)
    assert.equal(1, #found.push)
    assert.equal(2, #found.push[1].loops)
  end)
end)
