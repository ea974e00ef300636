-- The type checker knows the binding only by types/, so those files must list what C really has.
local core = require("spec.support.internal")("tenon.core")
local program = require("spec.support.program")

local function fields_of(class)
  local names, current = {}, nil
  for line in program.shell("cat types/core.lua types/core/*.lua"):gmatch("[^\n]+") do
    current = line:gsub("%(exact%) ", ""):match("^%-%-%-@class ([%w_.]+)") or current
    local name = current == class and line:match("^%-%-%-@field ([%w_]+)")
    if name then names[name] = true end
  end
  return names
end

local function names_in(fields)
  local names = {}
  for name in pairs(fields) do
    names[name] = true
  end
  return names
end

describe("the binding's types", function()
  it("declare every field of tenon.core, and no other", function()
    assert.same(names_in(core), fields_of("tenon.core"))
    assert.same(names_in(core.limits), fields_of("tenon.Limits"))
    assert.same(names_in(core.enums), fields_of("tenon.Enums"))
  end)

  it("declare the hooks that C calls", function()
    local hooks = {}
    for name in program.shell("cat src/bind/hooks.def"):gmatch("\nHOOK%([%u_]+, ([%l_]+)%)") do
      hooks[name] = true
    end
    assert.same(hooks, fields_of("tenon.Hooks"))
  end)
end)
