local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local function text(draw, data, options)
  options = options or {}
  options.print = false
  return draw(data, options)
end

local function lines_of(drawing)
  local lines = {}
  for line in (drawing .. "\n"):gmatch("(.-)\n") do
    lines[#lines + 1] = line
  end
  return lines
end

describe("tn.show", function()
  it("shades a matrix by its range, and marks what is not finite", function()
    local drawing = text(tn.show, tn.tensor({ { -2, 2 }, { 0, 0 / 0 } }))
    assert.same({
      "    ████",
      "    ████",
      "▒▒▒▒!!!!",
      "▒▒▒▒!!!!",
      "float32 [2, 2]  -2 [ ░▒▓█] 2  ! 1 not finite",
    }, lines_of(drawing))
  end)

  it("draws an image's own colours, with its channels first or last", function()
    local image = tn.zeros(6, 6, 3, { dtype = "uint8" })
    image[":3, :, 0"], image["3:, :, 2"] = 255, 255
    local lines = lines_of(text(tn.show, image, { color = true }))
    assert.is_truthy(lines[1]:find("38;5;196m") or lines[1]:find("38;2;255;0;0m"))
    assert.is_truthy(lines[12]:find("48;5;21m") or lines[12]:find("48;2;0;0;255m"))
    assert.equal(lines[1], lines_of(text(tn.show, image:permute(2, 0, 1)["None"] / 255, { color = true }))[1])
  end)

  it("averages a large matrix down to the room that it has", function()
    local lines = lines_of(text(tn.show, tn.arange(1000.0):expand(500, 1000), { width = 20 }))
    assert.equal("    ░░░░▒▒▒▒▓▓▓▓████", lines[1])
    assert.equal(6, #lines)
  end)

  it("says what it cannot draw", function()
    expect.raises(function() tn.show(tn.ones(5, 5, 5)) end, "show a slice")
    expect.raises(function() tn.show(tn.ones(0, 5)) end, "empty")
    expect.raises(function() tn.show("x") end, "needs a tensor")
    expect.raises(function() tn.show(tn.ones(1), { widht = 3 }) end, "unknown option 'widht'")
    expect.raises(function() tn.show(tn.ones(1), { width = 1e9 }) end, "whole number")
    expect.raises(function() tn.show(tn.ones(1), { low = 2, high = 1 }) end, "in order")
  end)
end)

describe("tn.plot", function()
  it(
    "joins points, and leaves a gap at one that is not finite",
    function()
      assert.same({
        "1 ┤            ⠈⠉⠉⠉⠉",
        "  │",
        "  │",
        "0 ┤⣀⣀⣀⣀⡀",
        "  └─────────────────",
        "   0               4",
      }, lines_of(text(tn.plot, { 0, 0, 0 / 0, 1, 1 }, { width = 20, height = 4 })))
    end
  )

  it("tells series apart without colour, and takes x values", function()
    local x = tn.tensor({ 10, 30 })
    local lines = lines_of(tn.plot(x, tn.tensor({ { 1, 0 }, { 1, 0 } }), { labels = { "a", "b" }, print = false }))
    assert.matches("^ *1 ┤%*+$", lines[1])
    assert.matches("^ *0 ┤%++$", lines[#lines - 3])
    assert.matches("^ *10 +30$", lines[#lines - 1])
    assert.matches("** a   ++ b", lines[#lines], 1, true)
  end)

  it("shows one spike in a long series", function()
    local y = tn.zeros(200000)
    y[123456] = 1
    assert.matches("^ *1 ┤ +%S+$", lines_of(text(tn.plot, y))[1])
  end)

  it("says what it cannot draw", function()
    expect.raises(function() tn.plot(tn.ones(2, 100)) end, "up to 6 vectors")
    expect.raises(function() tn.plot(tn.ones(2), tn.ones(3)) end, "vector of 3 values")
  end)
end)

describe("tn.hist", function()
  it(
    "counts into even bins, the last of them closed",
    function()
      assert.same({
        "[0, 1) ┤██████████ 1",
        "[1, 2] ┤████████████████████ 2",
        "1 outside the range",
        "1 not finite",
      }, lines_of(text(tn.hist, { 0, 1, 2, 5, 1 / 0 }, { bins = 2, high = 2, width = 30 })))
    end
  )

  it("gives whole numbers bins of a whole width", function()
    assert.matches("^1 ┤%S+ 2\n2 ┤ 0\n3 ┤%S+ 1$", text(tn.hist, tn.tensor({ 1, 1, 3 })))
    assert.matches("[128, 255]", text(tn.hist, tn.arange(256), { bins = 2 }), 1, true)
  end)
end)

describe("drawing", function()
  it("copes with every dtype and with extreme values", function()
    local cases = { { 0, 0 }, { 0 / 0, 1 / 0 }, { -1.7e308, 1.7e308 }, { 5e-324, 1e-323 }, { 1e16, 1e16 + 2 }, { 3 } }
    for _, values in ipairs(cases) do
      for _, dtype in ipairs({ "bool", "uint8", "int64", "uint64", "float8_e5m2", "half", "double", "complex64" }) do
        local x = tn.tensor(values, { dtype = "double" }):to(dtype)
        for _, draw in ipairs({ tn.show, tn.plot, tn.hist }) do
          for _, line in ipairs(lines_of(text(draw, x, { width = 90 }))) do
            assert.is_true(utf8.len(line) <= 90 and not line:find("nan"), line)
          end
        end
      end
    end
  end)

  it(
    "prints, and uses no colour off a terminal",
    function()
      assert.equal(
        "t\n7 ┤" .. ("█"):rep(15) .. " 1\n",
        (program.run({ "-e", "tn.hist({7}, {width=20, title='t'})" }))
      )
    end
  )
end)
