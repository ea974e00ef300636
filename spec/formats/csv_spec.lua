local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local NAN = 0 / 0

describe("CSV files", function()
  local folder
  setup(function() folder = program.folder() end)
  teardown(function() folder:__close() end)

  local function load(text, options) return tn.load(folder:write("x.csv", text), options) end
  local function matrix(rows) return tn.tensor(rows, { dtype = "float64" }) end

  it("give the same table however they are spelled", function()
    local wanted = matrix({ { 1.5, -2 }, { 3, 4000 } })
    for _, text in ipairs({
      "a,é b\n1.5,-2\n3,4e3\n",
      "\xEF\xBB\xBFa;é b\r\n1,5;-2\r\n3;4000\r\n;\r\n",
      "a\té b\r1.5\t-2\r3\t4000",
      "a | \xE9 b\n1.5 | \u{2212}2\n+3. | 4E+03\n\26",
      '# note\n\n a   "é b"\n 1.5  -2\n\n 3\t4000 \n',
      '"a","é b",\n"1,5","-2",\n"3","4000",\n',
      'a "é b"\n1,5 -2\n3,0 4000,0\n',
      "a,\té b\n1.5,\t-2\n3,\t4000\n",
      "sep=;\na;é b\n1.5;-2\n3;4000\n",
      "\xFF\xFE" .. ("a\t\xE9 b\r\n1.5\t-2\r\n3\t4000\r\n"):gsub(".", "%0\0"),
      "\xFE\xFF" .. ("a,\xE9 b\n1.5,-2\n3,4000\n"):gsub(".", "\0%0"),
    }) do
      local loaded, metadata = load(text)
      expect.equal(loaded, wanted, "float64")
      assert.same({ columns = { "a", "é b" } }, metadata)
    end
    assert.equal(1, select("#", load("1,2\n")))
  end)

  it("may have missing values, infinities and truth values", function()
    expect.equal(load("1,,NaN\n#N/A,-inf,TRUE\n"), { 1, NAN, NAN, NAN, -math.huge, 1 })
    expect.equal(load("1,\n2,3\n", { dtype = "int8", missing = -1 }), { 1, -1, 2, 3 }, "int8")
  end)

  it("that are ambiguous or wrong get the line and the cause, and an option settles it", function()
    for _, case in ipairs({
      { "1,5\n2,05\n", "line 2: '2,05' may be one number", { decimal = "," }, { 1.5, 2.05 } },
      { "1,5\n2,05\n", "separator", { separator = "," }, { 1, 5, 2, 5 } },
      { "price\n1,5\n", "decimal commas", { decimal = "," }, { 1.5 } },
      { "1;2\n1,234;5\n", "line 2, cell 1: '1,234' may hold", { decimal = "." }, { 1, 2, 1234, 5 } },
      { "1.234;5\n", "fraction or thousands", { decimal = "," }, { 1234, 5 } },
      { "1.234;0,5\n", "has a point but line 1, cell 2", { decimal = "," }, { 1234, 0.5 } },
      { '"1,234.5",2\n', "separates thousands", { decimal = "." }, { 1234.5, 2 } },
      { "Results\na,b\n1,2\n", "skip_lines", { skip_lines = 1 }, { 1, 2 } },
      { "id,2024\n1,2\n", "line 1 has numbers, and also 'id'", { header = true }, { 1, 2 } },
      { ",0,1\n0,1.5,2\n1,3,4\n", "line 1 may number the columns", { header = true }, { 0, 1.5, 2, 1, 3, 4 } },
      { "\t7\n1\t2\n", "as pandas does", { header = false }, { NAN, 7, 1, 2 } },
      { "a,b,c\n1,x,3\n", "line 2, cell 2: 'x' is not a number", { columns = { "c", 0 } }, { 3, 1 } },
      { "1,2\n,\n3,4\n", "line 2 has only empty cells", { empty_rows = "keep" }, { 1, 2, NAN, NAN, 3, 4 } },
      { "1,2\n,\n3,4\n", "empty_rows", { empty_rows = "skip" }, { 1, 2, 3, 4 } },
      { "9007199254740993\n", "would be rounded", { dtype = "int64" }, { 9007199254740993 } },
      { '"a\nb",c\n1,2\n\n3\n', "line 5 has 1 cell, but the table has 2" },
      { "1,2\n3,4,5\n", "line 2 has 3 cells" },
      { "1,2\n#DIV/0!,4\n", "'#DIV/0!' is not a number" },
      { "# nothing\n", "empty" },
    }) do
      expect.raises(function() load(case[1]) end, "x.csv", case[2])
      if case[3] then expect.equal(load(case[1], case[3]), case[4]) end
    end
    expect.raises(function() load("256\n", { dtype = "uint8" }) end, "does not fit in uint8")
    expect.raises(function() load("1.5\n", { dtype = "int32" }) end, "not a whole number")
    expect.raises(function() load("1,\n", { dtype = "int32", columns = { 1 } }) end, "missing")
    expect.raises(function() load("width,b\n1,2\n", { columns = { "widht" } }) end, "did you mean 'width'")
  end)

  it("may have their names in a comment, as NumPy writes them, and lose no row to it", function()
    for _, text in ipairs({ "# note\n# x,y\n1,2\n3,4\n", "#x y\n 1 2\n 3 4\n" }) do
      local loaded, metadata = load(text, { header = true })
      expect.equal(loaded, { 1, 2, 3, 4 })
      assert.same({ columns = { "x", "y" } }, metadata)
      expect.equal(load(text, { columns = { "y" } }), { 2, 4 })
      assert.equal(1, select("#", load(text)))
    end
    assert.same({ "2024", "2025" }, select(2, load("# sales\n2024,2025\n3,4\n", { header = true })).columns)
  end)

  it("round each number as the C library does", function()
    math.randomseed(1)
    local lines = { "9007199254740993.0", "1e23", "2.2250738585072011e-308", "5e-324", "1e999", "0." .. ("3"):rep(90) }
    for i = #lines + 1, 30000 do
      lines[i] = ("%d.0e%d"):format(math.random(0, math.maxinteger) >> math.random(0, 20), math.random(-30, 30))
    end
    local loaded = load(table.concat(lines, "\n"))
    for i, line in ipairs(lines) do
      if loaded:get(i - 1, 0) ~= tonumber(line) then error(line) end
    end
  end)

  it("give back exactly what was saved", function()
    local bits = tn.randint(0, 256, { 500, 16 }):byte()
    for _, dtype in ipairs({ "float64", "float32", "float16", "bfloat16", "int64", "uint64", "int8" }) do
      for name, decimal in pairs({ ["x.csv"] = ",", ["x.tsv"] = ".", ["x.txt"] = "." }) do
        tn.save(folder.path .. "/" .. name, bits:view(dtype), { decimal = decimal })
        expect.equal(tn.load(folder.path .. "/" .. name, { dtype = dtype }), bits:view(dtype), dtype)
      end
    end
    tn.save(folder.path .. "/x.csv", tn.tensor({ { 0.1, -0.0 } }), { metadata = { columns = { "a", 'b, "c"' } } })
    assert.equal('a,"b, ""c"""\n0.1,-0\n', folder:read("x.csv"))
    assert.same({ "a", 'b, "c"' }, select(2, tn.load(folder.path .. "/x.csv")).columns)
  end)
end)
