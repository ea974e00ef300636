-- Runs a program of the kernel IR as docs/kernel-ir.md describes it, in the plainest way, to judge the targets by.
local tn = require("tenon")

local INTEGER_BITS = { int8 = 8, int16 = 16, int32 = 32, int64 = 64, uint8 = 8, uint16 = 16, uint32 = 32, uint64 = 64 }
local ZEROS = { bool = false, float32 = 0.0, float64 = 0.0 }

--- Converts through a tensor, so that it is the cast itself.
local function cast(value, from, to)
  if from == to then return value end
  local holder = tn.empty({}, { dtype = from })
  holder:set(value)
  return holder:to(to):get()
end

local function wrap(value, type)
  if type == "float32" then return cast(value, "float64", type) end
  return type == "int32" and (value + (1 << 31) & 0xFFFFFFFF) - (1 << 31) or value
end

local function less(a, b, type)
  if type == "bool" then return b and not a end
  if type == "uint64" then return math.ult(a, b) end
  return a < b
end

local function unsigned_quotient(a, b)
  if b < 0 then return math.ult(a, b) and 0 or 1 end
  local quotient = (a >> 1) // b << 1
  return math.ult(a - quotient * b, b) and quotient or quotient + 1
end

local function division(signed, is_quotient)
  return function(a, b, type)
    if INTEGER_BITS[type] and b == 0 then return 0 end
    if type ~= "uint64" then return signed(a, b, type) end
    return is_quotient and unsigned_quotient(a, b) or a - unsigned_quotient(a, b) * b
  end
end

local function bitwise(on_integers, on_bools)
  return function(a, b, type) return (type == "bool" and on_bools or on_integers)(a, b) end
end

local ARITHMETIC = {
  add = function(a, b) return a + b end,
  sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end,
  mul_or_zero = function(a, b) return (a == 0 or b == 0) and 0.0 or a * b end,
  div = function(a, b) return a / b end,
  pow = function(a, b) return a ^ b end,
  neg = function(a) return -a end,
  abs = function(a, _, type) return type == "uint64" and a or math.abs(a) end,
  floor_div = division(function(a, b, type) return type == "float32" and wrap(a / b, type) // 1 or a // b end, true),
  mod = division(function(a, b) return a % b end),
  fmod = division(math.fmod),
  min = function(a, b, type) return less(b, a, type) and b or a end,
  max = function(a, b, type) return less(a, b, type) and b or a end,
  ["and"] = bitwise(function(a, b) return a & b end, function(a, b) return a and b end),
  ["or"] = bitwise(function(a, b) return a | b end, function(a, b) return a or b end),
  xor = bitwise(function(a, b) return a ~ b end, function(a, b) return a ~= b end),
  ["not"] = bitwise(function(a) return ~a end, function(a) return not a end),
  shift_left = function(a, b) return a << b end,
  shift_right = function(a, b) return a >> b end,
  floor = function(a) return a // 1 end,
  ceil = function(a) return -(-a // 1) end,
  log2 = function(a) return math.log(a, 2) end,
  log10 = function(a) return math.log(a, 10) end,
  atan2 = function(a, b) return math.atan(a, b) end,
}
for name in ("sqrt exp log sin cos tan asin acos"):gmatch("%S+") do
  ARITHMETIC[name] = function(a) return math[name](a) end
end

local COMPARISONS = {
  eq = function(a, b) return a == b end,
  ne = function(a, b) return a ~= b end,
  lt = less,
  le = function(a, b, type) return a == b or less(a, b, type) end,
}

local function type_of(operand)
  return type(operand) == "table" and operand.type
    or ({ integer = "int64", float = "float64" })[math.type(operand)]
    or "bool"
end

local function fail(statement, message) error((statement.where and statement.where .. ": " or "") .. message, 0) end

--- Calls a method of a tensor, with the statement's place in its error.
local function checked(statement, method, ...)
  local succeeded, result = pcall(method, ...)
  if not succeeded then fail(statement, result:match("index .*") or result) end
  return result
end

local function store(statement, x, values, value, type)
  local count = #statement
  values[count] = cast(value, type, x.dtype)
  checked(statement, x.set, x, table.unpack(values, 2, count))
end

local function load(statement, x, values, type)
  return cast(checked(statement, x.get, x, table.unpack(values, 2, 1 + x.ndim)), x.dtype, type)
end

--- Each takes the statement, its operands' values, and the first two of those.
local SIMPLE = {
  move = function(_, _, a) return a end,
  select = function(_, values, condition) return values[condition and 2 or 3] end,
  convert = function(statement, _, a)
    local through = statement.dtype or statement.result.type
    return cast(cast(a, type_of(statement[1]), through), through, statement.result.type)
  end,
  elementwise = function(statement, values)
    local tensors = {}
    for k, operand in ipairs(statement) do
      tensors[k] = tn.tensor(values[k], { dtype = type_of(operand) })
    end
    return tn[statement.name](table.unpack(tensors)):get()
  end,
  size = function(statement, _, x) return x:size(statement.dim) end,
  row = function(statement, _, x, i) return checked(statement, x.select, x, 0, i) end,
  load = function(statement, values, x) return load(statement, x, values, statement.result.type) end,
  store = function(statement, values, x)
    store(statement, x, values, values[#statement], type_of(statement[#statement]))
  end,
  accumulate = function(statement, values, x)
    store(statement, x, values, load(statement, x, values, "float64") + values[#statement], "float64")
  end,
  scratch = function(statement, sizes) return tn.zeros(sizes, { dtype = statement.result.dtype }) end,
  stack = function() return {} end,
  push = function(_, _, stack, value) stack[#stack + 1] = value end,
  pop = function(statement, _, stack)
    if #stack == 0 then fail(statement, "cannot pop from an empty stack") end
    return table.remove(stack)
  end,
  fail = function(statement, values) fail(statement, statement.format:format(table.unpack(values, 1, #statement))) end,
}

local run_body

--- Gives the statement that a `break` is leaving, if that lies further out.
local function run_loop(statement, count, state)
  local i = 0
  while i < count do
    local own = statement.parallel and setmetatable({}, { __index = state }) or state
    if statement.result then own[statement.result] = i end
    local left = run_body(statement.body, own)
    if left then return left ~= statement and left or nil end
    for _, reduction in ipairs(statement.reduces or {}) do
      state[reduction.variable] = own[reduction.variable]
    end
    i = i + 1
  end
end

local function value_of(operand, state)
  if type(operand) ~= "table" then return operand end
  if state[operand] ~= nil then return state[operand] end
  if ZEROS[operand.type] == nil then return 0 end
  return ZEROS[operand.type]
end

function run_body(body, state)
  for _, statement in ipairs(body) do
    local op, values, left, result = statement.op, {}, nil, nil
    for i, operand in ipairs(statement) do
      values[i] = value_of(operand, state)
    end
    if op == "if" then
      left = run_body(values[1] and statement.body or statement.otherwise, state)
    elseif statement.body then
      left = run_loop(statement, op == "block" and 1 or values[1] or math.huge, state)
    elseif op == "break" then
      left = statement.target
    elseif SIMPLE[op] then
      result = SIMPLE[op](statement, values, values[1], values[2])
    else
      local type = type_of(statement[1])
      result = (COMPARISONS[op] or ARITHMETIC[op])(values[1], values[2], type)
      if not COMPARISONS[op] then result = wrap(result, type) end
    end
    if left then return left end
    if result ~= nil then state[statement.result] = result end
  end
end

return function(program, ...)
  local state = {}
  for i, parameter in ipairs(program.parameters) do
    state[parameter] = wrap(select(i, ...), parameter.type)
  end
  run_body(program.body, state)
end
