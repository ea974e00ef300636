-- Seeded calls with wrong and extreme arguments. Each must give results or raise an error, and must do so quickly.
-- As a script it goes on for longer: tenon spec/support/misuse.lua CALLS SEED [TARGET...]
local sample_calls = require("spec.support.sample_calls")
local tn = require("tenon")

local misuse = {}

local function pick(list) return list[math.random(#list)] end

local function chance(probability) return math.random() < probability end

-- Sizes are either small or more than any machine has, so that no call is merely slow.
local INTEGERS = { 0, 1, 2, 3, 5, 16, 17, -1, -2, -3, -17, 1 << 44, -(1 << 44), 1 << 58, 1 << 62 }
table.move({ math.maxinteger, math.maxinteger - 1, math.mininteger }, 1, 3, #INTEGERS + 1, INTEGERS)
local FLOATS = { 0.0, -0.0, 0.5, -1.0, 2.0, 1e-300, 1e300, -1e300, 2.0 ^ 63, math.huge, -math.huge, 0 / 0 }
local STRINGS = { "", "\0", "%s%n", "meta", "none", "sum", "same", "::0", "...,...", "ij,jk", ("x"):rep(5000) }
local DTYPES = { "bool", "int8", "uint8", "int32", "int64", "uint64", "float8_e4m3fn", "float16", "bfloat16" }
table.move({ "float32", "float64", "complex64", "complex128" }, 1, 4, #DTYPES + 1, DTYPES)

local function repeated(item, count)
  local list = {}
  for i = 1, count do
    list[i] = item
  end
  return list
end

local function with_size(shape, size)
  if #shape > 0 then shape[math.random(#shape)] = size end
  return shape
end

local function unaligned(x)
  local bytes = tn.frombytes("\0" .. x:tobytes(), "uint8")
  return bytes["1:"]:view(x.dtype):view(x.shape)
end

local function freed(x)
  x = x:clone()
  x:free()
  return x
end

local TENSOR_CHANGES = {
  freed,
  unaligned,
  function(x) return x:to(pick(DTYPES)) end,
  function(x) return x:to(pick(DTYPES)) end,
  function(x) return x:frozen() end,
  function(x) return x:empty_like({ device = "meta" }) end,
  function(x) return tn.empty(with_size(x.shape, 1 << 44), { dtype = x.dtype, device = "meta" }) end,
  function(x) return x:new_zeros(with_size(x.shape, 0)) end,
  function(x) return x:new_zeros(with_size(with_size(x.shape, 1 << 44), 0)) end,
  function(x) return x:new_zeros({ 0, table.unpack(with_size(x.shape, 1 << 44)) }) end,
  function(x) return x:new_zeros({ 1 << 44, table.unpack(with_size(x.shape, 0)) }) end,
  function(x) return x:new_ones(with_size(x.shape, pick({ 1, 2, 7, 33 }))) end,
  function(x) return x:new_ones({}) end,
  function(x) return x:new_ones({}):expand(x.shape) end,
  function(x) return x:new_ones(repeated(1, 16)) end,
  function(x) return x:view(table.move(x.shape, 1, x.ndim, 17 - x.ndim, repeated(1, 16))) end,
  function(x) return x["..., ::-1"] end,
  function(x) return x.T end,
  function(x) return x[0] end,
  function(x) return x:unsqueeze(0) end,
  function(x) return x:full_like(pick(INTEGERS)) end,
  function(x) return x:full_like(pick(FLOATS)) end,
}

local function odd_tensor(model)
  local is_made, tensor = pcall(pick(TENSOR_CHANGES), model or tn.rand(pick({ { 3 }, { 2, 3 }, { 1, 2, 4, 4 } })))
  return is_made and tensor or tn.empty(0)
end

local function cyclic()
  local list = {}
  list[1], list.self = list, chance(0.5) and list or nil
  return list
end

local function deeply_nested()
  local list, key = { 1 }, pick({ 1, 1, "next" })
  for _ = 1, pick({ 17, 300, 20000 }) do
    list = { [key] = list }
  end
  return list
end

local RAISING = {}
for event in ("index newindex len pairs call tostring eq lt le concat add mul close"):gmatch("%S+") do
  RAISING["__" .. event] = function() error("a metamethod raised") end
end

local function raising() return setmetatable(pick({ {}, { 1, 2 }, { odd_tensor() }, { dtype = "int8" } }), RAISING) end

local ANYTHING = {
  odd_tensor,
  odd_tensor,
  odd_tensor,
  cyclic,
  deeply_nested,
  raising,
  function() return { raising() } end,
  function() return nil end,
  function() return tn.none end,
  function() return chance(0.5) end,
  function() return pick(INTEGERS) end,
  function() return pick(INTEGERS) end,
  function() return pick(FLOATS) end,
  function() return pick(STRINGS) end,
  function() return pick(DTYPES) end,
  function() return {} end,
  function() return repeated(pick(INTEGERS), pick({ 1, 2, 3, 17, 300 })) end,
  function() return { odd_tensor(), odd_tensor() } end,
  function() return { out = odd_tensor() } end,
  function() return tn.cnumber(pick(FLOATS), pick(FLOATS)) end,
  function() return tn.Generator(1) end,
  function() return tn.sin end,
  function() return cyclic end,
  function() return io.stdin end,
  function() return coroutine.create(cyclic) end,
}

local function anything() return (pick(ANYTHING)()) end

--- Mostly keeps the type, so that the value gets past the schema and into the op.
local function spoiled(value)
  if chance(0.08) then return anything() end
  if tn.is_tensor(value) then return odd_tensor(value) end
  if math.type(value) == "integer" then return pick(INTEGERS) end
  if type(value) == "number" then return pick(chance(0.7) and FLOATS or INTEGERS) end
  if type(value) == "boolean" then return not value end
  if type(value) ~= "table" or getmetatable(value) or chance(0.05) then return anything() end
  local copy, keys = {}, {}
  for key, item in pairs(value) do
    copy[key], keys[#keys + 1] = item, key
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  if #keys == 0 or (#copy > 0 and chance(0.3)) then
    return repeated(spoiled(copy[1] or 1), math.random(0, #copy + 1))
  end
  local key = pick(keys)
  copy[key] = spoiled(copy[key])
  return copy
end

local BY_KIND = { int = INTEGERS, float = FLOATS, scalar = FLOATS, bool = { true, false }, dtype = DTYPES }

local function spoiled_parameter(parameter, given)
  if given ~= nil and given ~= tn.none then return spoiled(given) end
  local item = parameter.kind == "tensor" and odd_tensor() or pick(BY_KIND[parameter.kind] or STRINGS)
  return parameter.list and repeated(item, math.random(0, 3)) or item
end

--- An overload's example with a few arguments spoiled.
local function spoiled_example(overload)
  local schema, examples = overload.schema, (overload.base or overload).definition.options.examples
  local example = examples and pick(examples()) or {}
  local count = example.n or #example
  local last = example[count]
  local keywords = type(last) == "table" and type(next(last)) == "string" and last or {}
  local arguments = table.move(example, 1, keywords == last and count - 1 or count, 1, {})
  for i, parameter in ipairs(schema.arguments) do
    if arguments[i] ~= nil and not (i == schema.spread and count > i) then keywords[parameter.name] = arguments[i] end
    if i == schema.spread and type(arguments[i]) == "number" then
      keywords[parameter.name] = { table.unpack(arguments, i) }
    end
  end
  local common_change, seed = chance(0.25), math.random(1 << 30)
  for _, parameter in ipairs(common_change and schema.arguments or {}) do
    math.randomseed(seed)
    if tn.is_tensor(keywords[parameter.name]) then keywords[parameter.name] = odd_tensor(keywords[parameter.name]) end
  end
  for _ = 1, #schema.arguments > 0 and math.random(common_change and 0 or 1, 2) or 0 do
    local parameter = pick(schema.arguments)
    keywords[parameter.name] = spoiled_parameter(parameter, keywords[parameter.name])
  end
  for i = #schema.arguments - schema.target_count + 1, #schema.arguments do
    keywords[schema.arguments[i].name] = keywords[schema.arguments[i].name] or tn.empty(0, { dtype = "float64" })
  end
  return { keywords, n = 1 }
end

local function any_arguments(first)
  local arguments = { first, n = math.random(first and 1 or 0, 4) }
  for i = first and 2 or 1, arguments.n do
    arguments[i] = anything()
  end
  return arguments
end

local function spoiled_sample(f, ...)
  local arguments = table.pack(...)
  local first = math.random(arguments.n)
  for i = first, math.min(first + math.random(0, 1), arguments.n) do
    arguments[i] = spoiled(arguments[i])
  end
  return f, arguments
end

-- The rest are in sample_calls.lua.
local FUNCTIONS = [[
  Generator backend check clock cnumber cond eval_shape find_op from_dlpack frombytes get_default_dtype get_num_threads
  grad graph info is_tensor jit jvp load manual_seed memory op_names promote_types result_type save tag tensor to_dlpack
  value_and_grad vjp vmap with_metadata
]]
local METHODS = [[
  bfloat16 bool byte cdouble cfloat char dim double element_size float free frozen get half int is_complex is_contiguous
  is_deleted is_floating_point is_read_only item iter long numel set short size storage_offset stride tobytes totable
]]
local OPERATORS = {
  ["[]"] = function(x, key) return x[key] end,
  ["[]="] = function(x, key, value) x[key] = value end,
  ["[{}]"] = function(x, ...) return x[{ ... }] end,
  ["[{}]="] = function(x, value, ...) x[{ ... }] = value end,
  ["#"] = function(x) return #x end,
  ["+"] = function(x, y) return y + x end,
  ["<<"] = function(x, y) return x << y end,
  ["-x"] = function(x) return -x end,
  ["^"] = function(x, y) return x ^ y end,
  ["<"] = function(x, y) return x < y end,
  tostring = tostring,
}

--- The names of all that can be called: ops, functions, methods and operators.
function misuse.targets()
  local targets = tn.op_names()
  for name in FUNCTIONS:gmatch("%S+") do
    targets[#targets + 1] = "tn." .. name
  end
  for name in METHODS:gmatch("%S+") do
    targets[#targets + 1] = "x:" .. name
  end
  for name in pairs(OPERATORS) do
    targets[#targets + 1] = name
  end
  for name in pairs(sample_calls) do
    targets[#targets + 1] = name
  end
  table.sort(targets)
  return targets
end

local TRANSFORMS = {
  function(f, x) return tn.jit(f)(x) end,
  function(f, x) return tn.vmap(f)(x:unsqueeze(0)) end,
  function(f, x) return tn.jvp(f, { x }, { x }) end,
  function(f, x)
    local result, pullback = tn.vjp(f, x)
    return pullback(result)
  end,
}

--- Makes the call under a transform of its first argument.
local function transformed(overload)
  local transform, first = pick(TRANSFORMS), overload.schema.arguments[1]
  return function(keywords)
    return transform(function(x)
      local own = {}
      for name, value in pairs(keywords) do
        own[name] = name == first.name and x or value
      end
      return (overload.op(own))
    end, keywords[first.name])
  end
end

local function draw_call(target)
  if target:find("^tn%.") then return tn[target:sub(4)], any_arguments() end
  if target:find("^x:") then return tn.ones(1)[target:sub(3)], any_arguments(chance(0.8) and odd_tensor() or nil) end
  if sample_calls[target] then return spoiled_sample(sample_calls[target]()) end
  if OPERATORS[target] then return OPERATORS[target], any_arguments(odd_tensor()) end
  local op = chance(0.2) and tn.find_op(target .. "_") or tn.find_op(target)
  if chance(0.1) then return op, any_arguments(odd_tensor()) end
  -- The public API does not show an op's examples, but the registry's record does.
  local overload = pick(debug.getuservalue(op, 1).overloads)
  return chance(0.15) and transformed(overload) or overload.op, spoiled_example(overload)
end

local function describe(value, depth)
  if tn.is_tensor(value) then
    if value:is_deleted() then return "freed" end
    local shape, strides = table.concat(value.shape, ","), table.concat(value:stride(), ",")
    return ("%s %s[%s; %s]"):format(value.device, value.dtype, shape, strides)
  end
  if getmetatable(value) == RAISING then return "raising" end
  if type(value) ~= "table" or depth == 3 then return (tostring(value):sub(1, 30):gsub("%c", "?")) end
  local items = {}
  for key, item in pairs(value) do
    if #items < 12 then items[#items + 1] = key .. "=" .. describe(item, depth + 1) end
  end
  return "{" .. table.concat(items, ", ") .. "}"
end

--- Makes one call, after telling `announce` what it is. Gives its description and the error, if that comes from a slip
--- in the engine's Lua code rather than from a check.
function misuse.call(target, seed, announce)
  math.randomseed(seed, string.unpack("<i8", (target:reverse() .. ("\0"):rep(8))))
  tn.manual_seed(seed)
  local f, arguments = draw_call(target)
  local description = ("%s, seed %d: %s"):format(target, seed, describe(arguments, 0))
  if announce then announce(description) end
  local succeeded, result = pcall(f, table.unpack(arguments, 1, arguments.n))
  if succeeded and target:find("^tn%.") and type(result) == "function" then
    succeeded, result = pcall(result, anything(), anything())
  end
  if not succeeded and tostring(result):find("^tenon:") then return description .. "\n  " .. result end
end

if ... == "spec.support.misuse" then return misuse end

warn("@off")
io.stdout:setvbuf("line")
local calls, first_seed = tonumber(arg[1]), tonumber(arg[2])
for _, target in ipairs(arg[3] and { table.unpack(arg, 3) } or misuse.targets()) do
  for seed = first_seed, first_seed + calls - 1 do
    local slip = misuse.call(target, seed, print)
    if slip then print("slip in " .. slip) end
  end
end
