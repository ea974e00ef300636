-- Seeded random kernels that are smooth almost everywhere, with every construct that a derivative has to go through.
-- Each is `function(x, w, y, z, rate)`. It reads the matrix `x` and the row `w`, and updates the matrices `y` and `z`.
local tn = require("tenon")

local smooth_kernels = {}

local function pick(list) return list[math.random(#list)] end

-- Each keeps values small, and has no pole nearby.
local FORMS = {
  "(A + B) * 0.5",
  "(A - B) * rate",
  "math.sin(A * B)",
  "math.cos(A) * B",
  "A / (2 + math.sin(B))",
  "math.sqrt(1 + A ^ 2)",
  "math.exp(-math.abs(A))",
  "math.log(2 + math.cos(A), 2)",
  "math.min(A, B)",
  "math.max(A, 0.125)",
  "math.atan(A, 2 + math.sin(B))",
  "(1.5 + math.sin(A)) ^ math.cos(B)",
  "(A + 0.123) % 0.77",
  "(A > 0.1 and math.sqrt(V ^ 2 + 1) or B)",
  "math.asin(math.sin(A) / 2) * math.floor(B + 0.377)",
}

-- A scope has the lists `floats`, `indices`, `readable` and `writable`, of what may be used. The last two hold rows.
local function inner(scope)
  local copy = { depth = scope.depth + 1, names = scope.names, is_parallel = scope.is_parallel }
  for _, key in ipairs({ "floats", "assignable", "indices", "readable", "writable", "jumps" }) do
    copy[key] = table.move(scope[key], 1, #scope[key], 1, {})
  end
  return copy
end

local function new_name(scope, prefix, ...)
  scope.names.count = scope.names.count + 1
  local name = prefix .. scope.names.count
  for _, list in ipairs({ ... }) do
    table.insert(scope[list], name)
  end
  return name
end

local function index(scope) return pick(scope.indices) .. pick({ "", "", "", " - 1" }) end

local function expression(scope, depth)
  if depth == 0 or math.random(4) == 1 then
    if math.random(5) <= 2 then return pick(scope.floats) end
    return ("%s:get(%s)"):format(pick(scope.readable), index(scope))
  end
  local form = pick(FORMS):gsub("V", pick(scope.floats))
  return (form:gsub("[AB]", function() return "(" .. expression(scope, depth - 1) .. ")" end))
end

local function condition(scope)
  if math.random(4) == 1 then return pick(scope.indices) .. " == 1" end
  return ("%s > %.3f"):format(expression(scope, 1), math.random() - 0.3)
end

local statements

local SIMPLE = {
  function(scope)
    local value = math.random(4) == 1 and "0" or expression(scope, 2)
    return ("local %s = %s"):format(new_name(scope, "v", "floats", "assignable"), value)
  end,
  function(scope) return ("%s = %s"):format(pick(scope.assignable), expression(scope, 2)) end,
  function(scope)
    local sum = pick(scope.assignable)
    return ("%s = %s + 0.3 * %s"):format(sum, sum, expression(scope, 1))
  end,
  function(scope) return ("%s:set(%s, %s)"):format(pick(scope.writable), index(scope), expression(scope, 2)) end,
  function(scope)
    local row, at = pick(scope.writable), index(scope)
    return ("%s:set(%s, %s:get(%s) * %s)"):format(row, at, row, at, expression(scope, 1))
  end,
  function(scope) return ("local %s = tn.scratch('float64', 3)"):format(new_name(scope, "s", "readable", "writable")) end,
  function(scope)
    if not scope.jumps[1] then return "" end
    return ("if %s then %s end"):format(condition(scope), pick(scope.jumps))
  end,
  function(scope)
    if scope.is_parallel then return "" end
    return pick({ "p, q = q, p", "y, z = z, y", ("p = %s[%s]"):format(pick({ "y", "z" }), index(scope)) })
  end,
}

local function loop_body(scope, body)
  local label = new_name(scope, "next")
  for i = #body.jumps, 1, -1 do
    if body.jumps[i] == "break" then table.remove(body.jumps, i) end
  end
  table.insert(body.jumps, "goto " .. label)
  if not body.is_parallel or scope.is_parallel then table.insert(body.jumps, "break") end
  return ("do\n%s\nend\n::%s::"):format(statements(body, 3), label)
end

local COMPOUND = {
  function(scope)
    local first, second = statements(inner(scope), 2), statements(inner(scope), math.random(0, 2))
    return ("if %s then\n%s\nelse\n%s\nend"):format(condition(scope), first, second)
  end,
  function(scope)
    local body = inner(scope)
    local range = pick({ "0, #w - 1", "0, #w - 1", "#w - 1, 0, -1", "1, " .. pick(scope.indices) })
    return ("for %s = %s do\n%s\nend"):format(new_name(body, "i", "indices"), range, loop_body(scope, body))
  end,
  function(scope)
    local body = inner(scope)
    local n = new_name(body, "n", "indices")
    local head = ("local %s = -1\nwhile %s < 2 and %s do\n%s = %s + 1"):format(n, n, condition(scope), n, n)
    return ("%s\n%s\nend"):format(head, loop_body(scope, body))
  end,
  function(scope)
    if scope.is_parallel then return statements(scope, 1) end
    local body = inner(scope)
    local row, target = new_name(body, "r", "indices"), pick({ "u", "t" })
    local own = ("%s[%s]"):format(target, row)
    body.is_parallel, body.jumps, body.writable, body.assignable = true, {}, { own }, {}
    body.readable = { "w", "x[0]", ("x[%s]"):format(row), own, (target == "u" and "t" or "u") .. "[1]" }
    local head = ("for %s in tn.parallel(#x) do\nlocal %s = 0"):format(row, new_name(body, "v", "floats", "assignable"))
    local last = ("%s:set(1, %s)"):format(own, expression(body, 2))
    return ("%s\ndo\n%s\nend\n%s\nend"):format(head, loop_body(scope, body), last)
  end,
}

function statements(scope, count)
  local lines = {}
  for i = 1, count do
    lines[i] = pick(scope.depth < 3 and math.random(5) <= 2 and COMPOUND or SIMPLE)(scope)
  end
  return table.concat(lines, "\n")
end

local TEMPLATE = [[
local tn = ...
return function(x, w, y, z, rate)
local u, t, p, q, a, b = y, z, y[0], z[1], 0, w:get(0)
%s
%s
end]]

--- Gives the plain function for a seed, and its source. Its tensors must have 3 elements along each dim.
function smooth_kernels.random(seed)
  math.randomseed(seed)
  local scope = { depth = 0, names = { count = 0 }, indices = { "0", "2" }, jumps = {} }
  scope.floats, scope.assignable = { "a", "b" }, { "a", "b" }
  scope.readable, scope.writable = { "w", "x[0]", "x[2]" }, { "y[1]", "z[0]", "p", "q" }
  if math.random(3) > 1 then table.move(scope.writable, 1, 4, 4, scope.readable) end
  local body = statements(scope, 5)
  local ending = math.random(2) == 1 and ("y:set(2, 2, a + b * %s)"):format(pick(scope.floats)) or ""
  local source = TEMPLATE:format(body, ending .. "\n" .. COMPOUND[math.random(#COMPOUND)](scope))
  return assert(load(source, "=seed " .. seed))(tn), source
end

return smooth_kernels
