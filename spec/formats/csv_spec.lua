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

  it("do not take a row of totals for data unasked", function()
    local text, values = "name,x\na,1\nb,2\n,\nTotal:,3\n,\n\n", { "x" }
    expect.raises(function() load(text, { columns = values }) end, "'Total:', may be totals or data")
    assert.same({ { 1 }, { 2 } }, load(text, { columns = values, skip_footer = 1 }):totable())
    assert.same({ { 1 }, { 2 }, { 3 } }, load(text, { columns = values, skip_footer = 0 }):totable())
    assert.same({ { 1 }, { 2 } }, load("name,x\ntotal,1\ntotal,2\n", { columns = values }):totable())
    assert.same({ { 1, 2 } }, load("a,b\n1,2\n\nSource: ONS\nTable 4\n", { skip_footer = 2 }):totable())
    expect.raises(function() load("a,b\n1,2\n", { skip_footer = 2 }) end, "no more than the 2 lines")
    expect.raises(function() load("a,b\n1,2\n", { skip_footer = -1 }) end, "must be a count")
  end)

  it("pass over a year as a title, and know the missing values of old programs", function()
    for _, text in ipairs({ "2024\na,b\n1,?\n3,4\n", "2024,\na,b\n1,-1.#IND\n3,4\n" }) do
      assert.same({ { 1, 0 }, { 3, 4 } }, load(text, { missing = 0 }):totable())
    end
    assert.same({ { 2024, 0 }, { 3, 4 } }, load("2024,\n3,4\n", { missing = 0 }):totable())
  end)

  it("give the same table however they are spelled #unemulated", function()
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
      { "1.5;0,5\n", "a point in line 1, cell 1: '1.5' but a comma in line 1, cell 2" },
      { "12 000\n3 450\n", "thousands", { separator = ";" }, { 12000, 3450 } },
      { "12 000\n3 450\n", "one number or several", { separator = " " }, { 12, 0, 3, 450 } },
      { "a,b\ns,m\n1,2\n", "skip_lines", { skip_lines = 1 }, { 1, 2 } },
      { "id,400\n1,2\n", "line 1, 'id,400', may be a header or data", { header = true }, { 1, 2 } },
      { "land,2020,2021\nChad,1,2\n", "may be a header", { columns = { "2021" } }, { 2 } },
      { "1,2\n#old,3\n", "may start a row or a comment", { comments = true }, { 1, 2 } },
      { "1,2\n#SPILL!,4\n", "'#SPILL!' is not a number", { columns = { 1 } }, { 2, 4 } },
      { ",0,1\n0,1.5,2\n1,3,4\n", "may be a header", { header = true }, { 0, 1.5, 2, 1, 3, 4 } },
      { "\t7\n1\t2\n", "may be a header", { header = false }, { NAN, 7, 1, 2 } },
      { "a,b,c\n1,x,3\n", "line 2, cell 2: 'x' is not a number", { columns = { "c", 0 } }, { 3, 1 } },
      { "9007199254740993,0.5\n", "would be rounded", { dtype = "float64" }, { 2.0 ^ 53, 0.5 } },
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

  --- Each case is a text, its rows, its names joined by "|", and the columns to ask for.
  local function loads(cases)
    for _, case in ipairs(cases) do
      local loaded, metadata = load(case[1], { columns = case[4] })
      assert.same({ #case[2], #case[2][1] }, loaded.shape, case[1])
      expect.equal(loaded, matrix(case[2]))
      assert.equal(case[3], metadata and table.concat(metadata.columns, "|") or false, case[1])
    end
  end

  it("tell rows that start with # from comments", function()
    loads({
      { "tag,n\n#1,2\nweb,3\n# note,4\n#later, maybe\n#2,NA\n", { { 2 }, { 3 }, { NAN } }, "n", { "n" } },
      { "#ff0000;255\n#00ff00;0\n", { { 255 }, { 0 } }, false, { 1 } },
      { "#,n\n1,2\n", { { 1, 2 } }, "#|n" },
      { "#1,2\nx,y\n1,2\n#3,4\n#at 10,20,30\n5,6\n", { { 1, 2 }, { 5, 6 } }, "x|y" },
      { "#run 14\n1 2\n#3 4\n", { { 2 } }, false, { 1 } },
      { "#####\n1\n#TODO\n#N/A\n", { { 1 }, { NAN } }, false },
    })
    local orders = "order,n\n1001,2\n#1002,3\n"
    expect.raises(function() load(orders, { columns = { "n" } }) end, "line 3", "comments = true")
    expect.equal(load(orders, { columns = { "n" }, comments = false }), { 2, 3 })
    expect.equal(load(orders, { columns = { "n" }, comments = true }), { 2 })
  end)

  it("may have titles, but lose no row of data to one", function()
    loads({
      { "Rain by month\nmonth,mm\n1,2\n", { { 1, 2 } }, "month|mm" },
      { "Rain, in mm\n\nmonth,mm\n1,2\n", { { 1, 2 } }, "month|mm" },
      { "Rain;;\nYear;2024;\n;;\na;b;c\n1;2,5;3\n", { { 1, 2.5, 3 } }, "a|b|c" },
      { "Station,12\nProbe,3\nRate,50\nt,x,y\n1,2,3\n", { { 1, 2, 3 } }, "t|x|y" },
      { "Rain by month\nmonth mm\n1 2.5\n", { { 1, 2.5 } }, "month|mm" },
      { "Survey 2024\nx, y\n1, 2\n3, 4\n", { { 1, 2 }, { 3, 4 } }, "x|y" },
      { "Results\n1.5,2.5\n", { { 1.5, 2.5 } }, false },
      { "Results\n\nx\n1\n", { { 1 } }, "x" },
      { "ann,31,\nbob,45,6\n", { { 31, NAN }, { 45, 6 } }, false, { 1, 2 } },
    })
    for _, text in ipairs({ "1\n2,3,4\n5,6,7\n", "1;2\n3,4\n5,6\n", "a,b\n1,2,3\n", "x\noops\n1\n", "l,2\n3,4\n" }) do
      expect.raises(function() load(text) end, "line ")
    end
  end)

  it(
    "are cut at the separator that gives numbers, whatever their text holds",
    function()
      loads({
        { "film,kinds,stars\nUp,Family|Comedy,8\n", { { 8 } }, "stars", { "stars" } },
        { "id;tags\n1;a,2,3,4\n", { { 1 } }, "id", { "id" } },
        { "1,2,dry; calm\n", { { 1, 2 } }, false, { 0, 1 } },
        { "Lee,K 1 2\n", { { 1, 2 } }, false, { 1, 2 } },
        { "1\t2 500\n", { { 1, 2500 } }, false },
        { "12 345\n6 7\n", { { 12, 345 }, { 6, 7 } }, false },
        { "<DATE>,<OPEN>\n1,2\n", { { 1, 2 } }, "<DATE>|<OPEN>" },
      })
    end
  )

  it("may separate thousands, once any number shows the decimal mark", function()
    loads({
      { '"12,000","1,234.5"\n', { { 12000, 1234.5 } }, false },
      { '"675,647","8,336,817","12,34,567"\n', { { 675647, 8336817, 1234567 } }, false },
      { "1.234;5,678\n-1.234,5;0\n", { { 1234, 5.678 }, { -1234.5, 0 } }, false },
      { "12 000;1\u{A0}250,5;3\u{202F}000;4'000\n", { { 12000, 1250.5, 3000, 4000 } }, false },
      { "total,id\n12 500,1\n", { { 12500, 1 } }, "total|id" },
      { "total\n950\n12 500\n", { { 950 }, { 12500 } }, "total" },
    })
    for _, cell in ipairs({ "1,23,4", "1.234.5", "1 23", "1234 567", "1,234,567,8", "1 234'567", "0.123.456" }) do
      expect.raises(function() load("a;b\n1;" .. cell) end, "'" .. cell .. "' is not a number")
    end
  end)

  it("may have years or quoted numbers for names, and are asked for them in any case", function()
    loads({
      { "id,2020,2021\n1,2,3\n", { { 1, 2, 3 } }, "id|2020|2021" },
      { ",2020\n0,2\n", { { 0, 2 } }, "|2020" },
      { '"0.5","0.9"\n1,2\n', { { 1, 2 } }, "0.5|0.9" },
      { '"1","2"\n"3","4"\n', { { 1, 2 }, { 3, 4 } }, false },
      { '"1,5",2\n3,4\n', { { 1.5, 2 }, { 3, 4 } }, false },
      { "2020,2021\n1,2\n", { { 2 } }, "2021", { "2021" } },
      { "ann,1990\nbob,2001\n", { { 1990 }, { 2001 } }, false, { 1 } },
      { "Na\n1\n", { { 1 } }, "Na" },
      { "t,T,Open\n1,2,3\n", { { 2, 3 } }, "T|Open", { "T", "OPEN" } },
    })
    expect.raises(function() load("Temp,TEMP\n1,2\n", { columns = { "temp" } }) end, "several columns")
  end)

  it("skip rows of separators alone, but not a missing value in a single column", function()
    loads({
      { "a,b\n,\n1,na\n,\nNull,<NA>\n,\n", { { 1, NAN }, { NAN, NAN } }, "a|b" },
      { 'x\n""\n1\n\n""\n', { { NAN }, { 1 }, { NAN } }, "x" },
    })
    expect.equal(load("1,2\n,\n3,4\n", { empty_rows = "keep" }), { 1, 2, NAN, NAN, 3, 4 })
    expect.equal(load("1,nan\n", { dtype = "int8", missing = -1 }), { 1, -1 })
  end)

  it("give integers that float64 would round as integers", function()
    expect.equal(load("9007199254740993,-1\n"), { 9007199254740993, -1 }, "int64")
    assert.equal("uint64", load("18446744073709551615\n").dtype)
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
    tn.save(
      folder.path .. "/x.csv",
      tn.tensor({ { 0.1, -0.0 } }, { dtype = "float64" }),
      { metadata = { columns = { "a", 'b, "c"' } } }
    )
    assert.equal('a,"b, ""c"""\n0.1,-0.0\n', folder:read("x.csv"))
    assert.same({ "a", 'b, "c"' }, select(2, tn.load(folder.path .. "/x.csv")).columns)
  end)
end)
