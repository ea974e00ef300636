-- Writes random kernels as Lua source, with each statement on a line of its own. They mix integers and floats at the
-- edges of their ranges, and record what their locals hold as they go. All of them end, and some with an error.
local random_kernels = {}

local random = math.random

local SMALL = { "0", "0", "1", "1", "2", "3", "-1", "-2", "7", "0.0", "-0.0", "0.5", "-1.5", "2.0", "3.25" }
local EXTREME = {
  "math.maxinteger",
  "math.mininteger",
  "9007199254740993",
  "-9007199254740993",
  "9007199254740992.0",
  "4611686018427387904",
  "9223372036854775808.0",
  "-9223372036854775808.0",
  "1e300",
  "math.huge",
  "(0/0)",
  "255",
  "16777217",
}

local function pick(list) return list[random(#list)] end

--- Calls one of the functions in a list of weights and functions.
local function choose(choices, ...)
  local total = 0
  for i = 1, #choices, 2 do
    total = total + choices[i]
  end
  local drawn = random(total)
  for i = 1, #choices, 2 do
    drawn = drawn - choices[i]
    if drawn <= 0 then return choices[i + 1](...) end
  end
end

--- A scope has the names of the `numbers` and the `anys` that can be assigned, the `readable` numbers, and `helpers`.
local function nested(scope, changes)
  local inner = setmetatable(changes or {}, { __index = scope })
  for _, list in ipairs({ "numbers", "readable", "anys", "helpers" }) do
    inner[list] = { table.unpack(scope[list]) }
  end
  inner.depth = scope.depth + 1
  return inner
end

local number, condition

local function index(scope, depth)
  return pick({ tostring(random(-8, 7)), ("(math.tointeger(%s // 1.0) or 0) %% 8"):format(number(scope, depth)) })
end

local function integer(scope, depth) return ("(math.tointeger(%s) or %d)"):format(number(scope, depth), random(-3, 70)) end

local function divisor(scope, depth)
  local name = pick(scope.readable)
  return pick({
    "3",
    "-4",
    "0.75",
    "-1",
    "8",
    ("(%s == 0 and 5 or %s)"):format(name, name),
    random(30) == 1 and number(scope, depth) or "2",
  })
end

--- An expression from a template, whose `$n` stands for a number, `$c` for a condition, and so on.
local function fill(template, scope, depth)
  local makers = { n = number, c = condition, i = integer, x = index, d = divisor }
  makers.a = function() return pick(scope.anys) end
  makers.v = function() return pick(scope.numbers) end
  makers.h = function() return pick(scope.helpers) end
  makers.s = function() return pick(SMALL) end
  return (template:gsub("%$(%a)", function(letter) return makers[letter](scope, depth - 1) end))
end

local function lines_of(text)
  local list = {}
  for line in text:gmatch("%S[^\n]*") do
    list[#list + 1] = line
  end
  return list
end

local NUMBERS = lines_of([[
  ($n + $n)
  ($n + $n)
  ($n - $n)
  ($n + 1)
  ($n - 3)
  ($n * $n)
  ($n * $s)
  ($n / $n)
  ($n // $d)
  ($n % $d)
  math.fmod($n, $d)
  (- $n)
  (($n) ^ 2)
  math.abs($n)
  math.sqrt($n)
  math.floor($n)
  math.ceil($n)
  (c - math.floor(c))
  (a * a)
  (math.modf($n))
  select(2, math.modf($n))
  math.min($n, $n)
  math.max($n, $n)
  math.max(0, $n)
  math.min(math.max($n, $s), #floats - 1)
  math.min($n, $n, $n)
  ($c and $n or $n)
  ($c and $s or $s)
  (math.type($a) and $s or $n)
  ($i & $i)
  ($i | 6)
  ($i ~ $i)
  (~ $i)
  ($i << $i)
  ($i >> 3)
  (($i & 15) << 2)
  floats:get($x)
  longs:get($x)
  bytes:get($x)
  grid[$x]:get($x)
  (taps[$n] or 9)
  (grid.shape[$n] or -1)
  ($h($n, $n))
  math.max($n, outer($n, $n))
  settings.gain
]])

local CONDITIONS = lines_of([[
  ($n < $n)
  ($n <= $n)
  ($n == $n)
  ($n ~= $n)
  ($n > $s)
  ($n >= 2)
  ($c and $c)
  ($c or $c)
  (not $c)
  $a
  ($a == $a)
  ($a ~= nil)
  ($a == $n)
  flag
  (math.type($n) == "float")
  math.ult($i, $i)
]])

function number(scope, depth)
  if depth > 0 and random(5) > 1 then return fill(pick(NUMBERS), scope, depth) end
  return random(3) > 1 and pick(scope.readable) or pick(random(4) > 1 and SMALL or EXTREME)
end

function condition(scope, depth)
  return depth > 0 and fill(pick(CONDITIONS), scope, depth) or ("(%s < %s)"):format(number(scope, 0), number(scope, 0))
end

local block

local function fresh(scope, prefix)
  scope.names.count = scope.names.count + 1
  return prefix .. scope.names.count
end

local function add(scope, template) table.insert(scope.lines, fill(template, scope, 3)) end

local function spend(scope) add(scope, "if spend(fuel) then " .. scope.leave .. " end") end

--- The body of a loop, which may be left with `break` or `goto`.
local function loop_body(scope, variable)
  local inner = nested(scope, { label = fresh(scope, "continue"), is_in_loop = true })
  inner.readable[#inner.readable + 1] = variable
  spend(inner)
  block(inner, "do", "end")
  add(inner, "::" .. inner.label .. "::")
end

--- Labels and jumps between them in any direction, which make loops with several entries.
local function tangle(scope)
  local labels = { fresh(scope, "label"), fresh(scope, "label"), fresh(scope, "label") }
  add(scope, "do")
  for _, label in ipairs(labels) do
    add(scope, "if $c then goto " .. pick(labels) .. " end")
    add(scope, "::" .. label .. "::")
    spend(scope)
    block(nested(scope, { label = pick(labels) }), "do", "end")
  end
  add(scope, "if $c then goto " .. pick(labels) .. " end")
  add(scope, "end")
end

local function helper(scope)
  local name, first, second = fresh(scope, "helper"), fresh(scope, "p"), fresh(scope, "q")
  local inner = nested(scope, { leave = "return 0, 0", is_in_loop = false, label = false, depth = 2 })
  inner.depth = math.max(inner.depth, 2)
  for _, list in ipairs({ inner.numbers, inner.readable }) do
    table.move({ first, second }, 1, 2, #list + 1, list)
  end
  add(scope, ("local function %s(%s, %s)"):format(name, first, second))
  add(inner, "if $c then return $n, $n end")
  block(inner, "do", "end")
  add(inner, "return $n, $n")
  add(scope, "end")
  table.insert(scope.helpers, name)
end

local function simple(template)
  return function(scope) add(scope, template) end
end

local function declare(scope)
  local name = fresh(scope, "v")
  add(scope, "local " .. name .. pick({ " = $n", " = $s", " = 0" }))
  table.insert(scope.numbers, name)
  table.insert(scope.readable, name)
end

local function jump(scope)
  local way =
    pick({ scope.is_in_loop and "break" or scope.leave, scope.label and "goto " .. scope.label or scope.leave })
  if way ~= "return" or random(8) == 1 then add(scope, "if $c then " .. way .. " end") end
end

local function choice(scope)
  block(nested(scope), "if $c then", "")
  if random(3) == 1 then block(nested(scope), "elseif $c then", "") end
  if random(2) == 1 then block(nested(scope), "else", "") end
  add(scope, "end")
end

local RANGES =
  { "0, 3", "1, #bytes", "3, -2, -2", "0, 1, 0.25", "$n, $n", "$s, $n, $d", "math.floor($n), 4", "$n, $n, $d" }

local function numeric_for(scope)
  local variable = fresh(scope, "i")
  add(scope, ("for %s = %s do"):format(variable, pick(RANGES)))
  loop_body(scope, variable)
  add(scope, "end")
end

local function open_loop(scope)
  local first, last =
    table.unpack(pick({ { "while $c do", "end" }, { "repeat", "until $c" }, { "while true do", "end" } }))
  add(scope, first)
  loop_body(scope)
  add(scope, last)
end

--- A loop with no exits, as the targets vectorise and the threads share.
local function plain_loop(scope)
  local variable, inner = fresh(scope, "i"), nested(scope)
  inner.helpers = { "outer" }
  table.insert(inner.readable, variable)
  add(scope, pick({ "for %s in tn.parallel(8) do", "for %s = 0, 7 do" }):format(variable))
  add(inner, ("work:set(%s, floats:get(%s - 1) * $n)"):format(variable, variable))
  add(scope, "end")
end

local function scratch(scope)
  local name, dtype = fresh(scope, "s"), pick({ "float64", "float32", "float16", "int64", "bool", "uint8", "int32" })
  add(scope, ("local %s = tn.scratch(%q, 8)"):format(name, dtype))
  add(scope, name .. (dtype:find("int[38]") and ":set($x, $n % 200)" or ":set($x, $n)"))
  add(scope, "record(log, " .. name .. ":get($x))")
end

-- stylua: ignore
local SIMPLE = {
  6, simple("$v = $n"),
  2, simple("$v, $v = $v, $n"),
  1, simple("$v, $a = $h($n, $n)"),
  2, function(scope) add(scope, (("@ = @ " .. pick({ "+", "*", "-" }) .. " $n"):gsub("@", pick(scope.numbers)))) end,
  2, function(scope) add(scope, pick({ "$a = $c", "$a = $c and $n", "$a = nil", "$a = $a or $n", "$a = math.tointeger($n)" })) end,
  5, simple("record(log, $n)"),
  2, simple("record(log, $v)"),
  1, simple("record(log, $a)"),
  1, simple("work:set($x, $n)"),
  1, simple("work, spare = spare, work"),
  3, declare,
  2, jump,
  1, scratch,
  1, function(scope)
    if random(4) > 1 then return end
    add(scope, pick({ "$v = $a + 1", "$v = floats:get($n)", "bytes:set(0, $n)", "$v = $n | 0", "assert($c, 'stopped')" }))
  end,
}

-- stylua: ignore
local COMPOUND = { 3, choice, 3, numeric_for, 2, open_loop, 1, tangle, 1, plain_loop, 1, helper }

function block(scope, first, last)
  add(getmetatable(scope).__index, first)
  for _ = 1, random(scope.depth == 1 and 6 or 1, scope.depth == 1 and 10 or 3) do
    choose(scope.depth < 4 and random(scope.depth + 2) == 1 and COMPOUND or SIMPLE, scope)
  end
  add(scope, "record(log, " .. scope.numbers[#scope.numbers] .. ")")
  add(scope, last)
end

local PRELUDE = [[
local tn = require("tenon")
local taps, settings = { 2, 0.5, -3, 0 }, { gain = 1.5 }
local function outer(a, b) if a < b then return b end return a - b, a end
local function spend(fuel) fuel:set(fuel:get() - 1) return fuel:get() < 0 end
return function(floats, longs, bytes, grid, work, spare, log, exact, fuel, flag, m, r)
local function record(rows, value)
  local at = exact:get(-1) % (#rows - 1)
  exact:set(-1, exact:get(-1) + 1)
  rows:set(at, 0, value == nil and 3 or math.type(value) == "integer" and 1 or math.type(value) and 2 or 0)
  rows:set(at, 1, value or false)
  exact:set(at, value or false)
end
local a, b, c, u, w = 0, m, r, nil, flag]]

--- The source of a chunk that gives a kernel's function, drawn from `math.random`.
function random_kernels.source()
  local scope = { lines = { PRELUDE }, names = { count = 0 }, depth = 0, leave = "return", helpers = { "outer" } }
  scope.numbers, scope.readable, scope.anys = { "a", "b", "c" }, { "a", "b", "c" }, { "u", "w" }
  block(nested(scope), "do", "end")
  add(scope, "record(log, a) record(log, b) record(log, c) record(log, u) record(log, w) end")
  return table.concat(scope.lines, "\n")
end

--- Gives a function that makes the same fresh arguments for such a kernel each time.
function random_kernels.arguments()
  local tn = require("tenon")
  local floats, longs, bytes = {}, {}, {}
  local function value() return load("return " .. pick(random(4) > 1 and SMALL or EXTREME))() end
  for i = 1, 8 do
    floats[i], longs[i], bytes[i] = value() + 0.0, math.tointeger(value()) or random(0), random(-128, 127)
  end
  local flag, m, r = random(2) == 1, pick(longs), pick(floats)
  return function()
    local x = tn.tensor(floats, { dtype = "float64" })
    local function zeros(dtype, ...) return tn.zeros({ ... }, { dtype = dtype }) end
    return x,
      tn.tensor(longs),
      tn.tensor(bytes, { dtype = "int8" }),
      (x:float() + x:unsqueeze(1):float()).T,
      zeros("float64", 8),
      zeros("float64", 8),
      zeros("float64", 256, 2),
      zeros("int64", 256),
      tn.tensor(40),
      flag,
      m,
      r
  end
end

return random_kernels
