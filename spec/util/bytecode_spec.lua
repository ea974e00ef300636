local internal = require("spec.support.internal")
local bytecode, core = internal("tenon.util.bytecode"), internal("tenon.core")

local function find(prototype, op)
  for position, instruction in ipairs(prototype.code) do
    if instruction.op == op then return instruction, position end
  end
  error("there is no " .. op)
end

describe("the bytecode reader", function()
  local SOURCE = [[
    local gain = 2.5
    return function(x, ...)
      local total = -7
      for i = 1, x do
        total = total + i * gain - 3
      end]] .. ("\n"):rep(300) .. [[
      return total + 0x123456789, x["]] .. ("long"):rep(40) .. [["], function() return total, gain end
    end]]
  local f = load(SOURCE, "@sample.lua")()

  it("decodes operands, jumps, constants and upvalues", function()
    local prototype = bytecode.read(f)
    assert.same({ 1, true, 1 }, { prototype.parameter_count, prototype.is_vararg, prototype.upvalue_count })
    assert.equal(-7, find(prototype, "LOADI").b)
    assert.equal(-3, find(prototype, "ADDI").c)
    local prepare, first = find(prototype, "FORPREP")
    local again, last = find(prototype, "FORLOOP")
    assert.same({ last + 1, first + 1 }, { prepare.target, again.target })
    assert.same({ [0] = 0x123456789, ("long"):rep(40) }, prototype.constants)
    assert.equal(2.5, core.upvalue(f, 1))
    assert.same(
      { [0] = { is_register = true, index = 1, name = "total" }, { is_register = false, index = 0, name = "gain" } },
      prototype.prototypes[0].upvalues
    )
  end)

  it("gives lines and the names of locals", function()
    local prototype = bytecode.read(f)
    local _, inside = find(prototype, "MUL")
    assert.equal("sample.lua:5", bytecode.where(prototype, inside))
    assert.equal("sample.lua:306", bytecode.where(prototype, select(2, find(prototype, "CLOSURE"))))
    assert.equal("total", bytecode.local_name(prototype, 1, inside))
    assert.equal("i", bytecode.local_name(prototype, 5, inside))
    assert.is_nil(bytecode.local_name(prototype, 1, 1))
  end)

  it("reads a stripped function, and gives nil for a C function", function()
    local prototype = bytecode.read(load(string.dump(f, true)))
    assert.equal(#bytecode.read(f).code, #prototype.code)
    assert.equal("?:?", bytecode.where(prototype, 3))
    assert.is_nil(bytecode.read(print))
  end)
end)
