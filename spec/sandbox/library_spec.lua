-- The sandbox's own library functions, against Lua's. Each script runs in both, and gives a line for each call.
local sandbox = require("spec.support.sandbox")

local PRELUDE = [[
  local tn = require("tenon")
  local lines = {}
  local function show(...)
    local values = table.pack(...)
    for i = 1, values.n do
      values[i] = type(values[i]) == "table" and "table" or ("%q"):format(tostring(values[i]):gsub("script:%d+: ", ""))
    end
    return table.concat(values, " "):gsub("\n", "n")
  end
  local function note(what, f) lines[#lines + 1] = what .. " -> " .. show(pcall(f)) end
  local function pick(list) return list[math.random(#list)] end
  local function joined(parts, most)
    local text = ""
    for _ = 1, math.random(0, most) do text = text .. pick(parts) end
    return text
  end
  math.randomseed(20)
]]

local function agrees(script)
  local source = PRELUDE .. script .. "\nreturn table.concat(lines, '\\n')"
  local vm <close> = sandbox.open(true)
  local next_line = sandbox.succeeds(vm, source):gmatch("[^\n]+")
  for line in assert(load(source, "=script"))():gmatch("[^\n]+") do
    local own = next_line()
    -- Lua 5.4.4 blames the wrong argument of table.remove.
    line = line:gsub("#1( to '[^']*' %(position)", "#2%1")
    if own ~= line then error(("Lua:     %s\nsandbox: %s"):format(line, own)) end
  end
  assert.is_nil(next_line())
end

describe("the sandbox's library", function()
  it(
    "matches random patterns, malformed ones too, as Lua does",
    function()
      agrees([==[
      local ITEMS = {
        "a", "a", "b", ".", ".", "*", "*", "+", "-", "?", "(", ")", "()", "(.)", "(a*)", "(.-)", "^", "$", "%", "%a",
        "%d", "%S", "%W", "%z", "%.", "%1", "%2", "%0", "%b()", "%baa", "%b", "%f[%w]", "%f[^a]", "%f", "[", "]", "[^",
        "[ab]", "[^b]", "[a-c]", "[%d-]", "[]]", "[a-%]]", "\0", "\200", " ", "1",
      }
      local LETTERS = { "a", "a", "a", "b", "b", "c", "1", " ", "(", ")", "]", "-", "^", ".", "%", "\0", "\200" }
      local REPLACEMENTS = {
        "", "x", "%0", "<%1>", "%2%%", "%", "%x", 7, { a = "A", b = false, [1] = 2, c = {} },
        function(...) return select("#", ...) .. tostring((...)) end, function() end,
      }
      local STARTS = { 1, 1, 1, 0, 2, 5, 11, -1, -3, -20, math.mininteger, math.maxinteger }
      for _ = 1, 8000 do
        local text, pattern, start, with = joined(LETTERS, 10), joined(ITEMS, 5), pick(STARTS), pick(REPLACEMENTS)
        local what = show(text, pattern, start)
        note("find " .. what, function() return text:find(pattern, start) end)
        note("plain " .. what, function() return text:find(pattern:sub(1, 1), start, true) end)
        note("match " .. what, function() return text:match(pattern, start) end)
        note("gsub " .. what, function() return text:gsub(pattern, with, start ~= 1 and start or nil) end)
        note("gmatch " .. what, function()
          local found = {}
          for a, b in text:gmatch(pattern, start) do found[#found + 1] = show(a, b) end
          return table.concat(found, ",")
        end)
      end
    ]==])
    end
  )

  it(
    "has Lua's classes, bounds on patterns and argument errors",
    function()
      agrees([[
      local bytes = ""
      for byte = 0, 255 do bytes = bytes .. string.char(byte) end
      for name in bytes:gmatch(".") do note("class", function() return bytes:gsub("[%" .. name .. "]", "") end) end
      for _, item in ipairs({ "a?", "a*b", "a-b", "a?ab", "(a)b", "()" }) do
        for _, count in ipairs({ 32, 33, 199, 200, 201, 400 }) do
          local text = (item == "a?" and "a" or "ab"):rep(count)
          note(item .. count, function() return text:find(item:rep(count)) end)
        end
      end
      for at = 16380, 16392 do
        note("far", function() return (("a"):rep(at) .. "abcd" .. ("a"):rep(at)):find("abcd", 1, true) end)
      end
      for _, name in ipairs({ "find", "match", "gmatch", "gsub", "rep" }) do
        for _, arguments in ipairs({ {}, { "a" }, { {}, "a" }, { "a", "a", true }, { "", 0.5, {} } }) do
          note(name, function() return type(string[name](table.unpack(arguments))) end)
        end
      end
      note("numbers", function() return string.gsub(1231, 1, 9) end)
      for _, pattern in ipairs({ "absent", "a" }) do
        note("no copy", function() return ("%p"):format((bytes:gsub(pattern, {}))) == ("%p"):format(bytes) end)
      end
    ]])
    end
  )

  it(
    "moves, joins and sorts tables as Lua does, metamethod by metamethod",
    function()
      agrees([[
      local PLACES = { -1, 0, 1, 1, 2, 2, 3, 4, 5, 6, "2", 1.5 }
      for _ = 1, 4000 do
        local items, log = {}, {}
        for i = 1, math.random(0, 5) do items[i] = math.random(9) end
        local list = math.random(2) == 1 and items or setmetatable({}, {
          __len = function() return #items end,
          __index = function(_, i) log[#log + 1] = "r" .. i return items[i] end,
          __newindex = function(_, i, value) log[#log + 1] = "w" .. i items[i] = value end,
        })
        local a, b, c = pick(PLACES), pick(PLACES), pick(PLACES)
        local call = pick({
          { "move", a, b, c }, { "move", a, b, c, {} }, { "insert", a }, { "insert", a, b }, { "insert", a, b, c },
          { "remove" }, { "remove", a }, { "concat" }, { "concat", ",", a, b }, { "unpack" }, { "unpack", a, b },
          { "sort" }, { "sort", function(x, y) return x > y end }, { "sort", a },
          { "move", 0, math.maxinteger, 0 }, { "move", 1, 3, math.maxinteger }, { "unpack", 1, math.maxinteger },
        })
        note(call[1] .. show(a, b, c), function() return table[call[1] ](list, table.unpack(call, 2)) end)
        note(table.concat(log), function() return table.unpack(items, -1, 12) end)
      end
      for _, name in ipairs({ "move", "insert", "remove", "concat", "sort", "unpack" }) do
        for _, value in ipairs({ "text", 1, tn.add, tn.none }) do
          for _, arguments in ipairs({ {}, { 1 }, { 1, 1 }, { 1, 1, 1 }, { 1, 1, 1, {} } }) do
            note(name, function() return table[name](value, table.unpack(arguments)) end)
          end
        end
      end
    ]])
    end
  )

  it(
    "treats lengths and places at the ends of the integers as Lua does",
    function()
      agrees([[
      local ENDS = { math.mininteger, math.mininteger + 1, -2, -1, 0, 1, 2, math.maxinteger - 1, math.maxinteger }
      for _, length in ipairs(ENDS) do
        local log
        local function touch(_, place)
          log[#log + 1] = place
          if #log == 6 then error("and so on") end
        end
        local list = setmetatable({}, { __len = function() return length end, __index = touch, __newindex = touch })
        local function try(name, ...)
          local arguments = { ... }
          log = {}
          note(name .. show(length, ...), function() return table[name](list, table.unpack(arguments)) end)
          note("touched", function() return table.unpack(log) end)
        end
        for _, place in ipairs(ENDS) do
          try("insert", place, 0)
          try("remove", place)
          try("unpack", place)
          for _, to in ipairs(ENDS) do try("move", place, length, to) end
        end
      end
    ]])
    end
  )

  it(
    "runs xpcall, coroutines and load as Lua does",
    function()
      agrees([[
      note("results", function() return xpcall(select, error, 2, "a", "b", nil) end)
      note("handled", function() return xpcall(error, function(e) return e .. "!", 2 end, "x") end)
      note("no handler", function() return xpcall(error) end)
      note("yields", function()
        local step = coroutine.wrap(function(a)
          return xpcall(function() error(coroutine.yield(a + 1, nil)) end, function(e) return e[1] end)
        end)
        return select("#", step(1)), step({ 5 })
      end)
      note("closes", function()
        local closed
        local co = coroutine.create(function()
          local _ <close> = setmetatable({}, { __close = function() closed = true end })
          coroutine.yield()
        end)
        return coroutine.resume(co), coroutine.close(co), closed, coroutine.status(co)
      end)
      note("fails", function() return coroutine.resume(coroutine.create(error), 7) end)
      for _, body in ipairs({ error, coroutine.yield, select, function(...) error({ ... }) end }) do
        local step = coroutine.wrap(body)
        for _ = 1, 3 do note("wrapped", function() return { step(1, "a", nil) } and step("b") end) end
      end
      note("placed", function() return select(2, pcall(function() coroutine.wrap(error)("x") end)):find("%d: x") end)
      for _, name in ipairs({ "create", "wrap", "resume", "close" }) do note(name, function() coroutine[name](1) end) end
      note("arguments", function() return load({}, {}, {}) end)
      note("running", function() return coroutine.close(coroutine.running()) end)
      note("long", function() return load("return 0" .. (" + 1"):rep(500))() end)
      note("reader", function() return load(("return 1 + 2"):gmatch("."))() end)
      note("bad reader", function() return load(function() return {} end) end)
      note("environment", function() return load("return x", "chunk", "t", { x = 4 })() end)
      note("syntax", function() return load("x =", "@file.lua") end)
    ]])
    end
  )
end)
