-- The kernel IR's types, conversions and arithmetic, as C expressions that both dialects take.
local core = require("tenon.core")

local scalars = {}

--- How each dtype's elements are stored. The six that are types of the IR hold variables too.
scalars.C_TYPES = {
  bool = "uint8_t",
  int8 = "int8_t",
  int16 = "int16_t",
  int32 = "int32_t",
  int64 = "int64_t",
  uint8 = "uint8_t",
  uint16 = "uint16_t",
  uint32 = "uint32_t",
  uint64 = "uint64_t",
  float8_e4m3fn = "uint8_t",
  float8_e5m2 = "uint8_t",
  float8_e4m3fnuz = "uint8_t",
  float8_e5m2fnuz = "uint8_t",
  float16 = "uint16_t",
  bfloat16 = "uint16_t",
  float32 = "float",
  float64 = "double",
}
local C_TYPES = scalars.C_TYPES

local function is_float(dtype) return core.dtypes[dtype].kind == "float" end
local function is_narrow_float(dtype) return is_float(dtype) and core.dtypes[dtype].size < 4 end

---@param value number|boolean
---@return string
function scalars.literal(value)
  if type(value) == "boolean" then return value and "1" or "0" end
  if math.type(value) == "integer" then return ("(int64_t)0x%Xul"):format(value) end
  if value ~= value then return "(double)NAN" end
  if math.abs(value) == math.huge then return value > 0 and "(double)INFINITY" or "(-(double)INFINITY)" end
  return ("(%a)"):format(value)
end

--- A scalar as one int64, which is how arguments, stacks and reports hold it.
---@param text string
---@param type string
---@return string
function scalars.to_word(text, type) return (is_float(type) and "tn_word_of((double)%s)" or "(int64_t)%s"):format(text) end

---@param text string
---@param type string
---@return string
function scalars.from_word(text, type)
  return (is_float(type) and "(%s)tn_double_of(%s)" or "(%s)%s"):format(C_TYPES[type], text)
end

---@param dtype string An integer one.
---@return string smallest
---@return string largest
local function range_of(dtype)
  local bits, cast = 8 * core.dtypes[dtype].size, "(" .. C_TYPES[dtype] .. ")"
  if dtype:find("^u") then return cast .. "0", cast .. "-1" end
  return cast .. scalars.literal(-1 << bits - 1), cast .. scalars.literal(~(-1 << bits - 1))
end

local TO_ODD = { int64 = "tn_round_signed_to_odd(%s)", uint64 = "tn_round_unsigned_to_odd(%s)", float32 = "%s" }

--- Converts a variable of a type to an element of a dtype, as a cast does.
---@param text string
---@param type string
---@param dtype string
---@return string
function scalars.encode(text, type, dtype)
  if type == dtype then return text end
  if dtype == "bool" then return ("(%s != 0)"):format(text) end
  if is_narrow_float(dtype) then
    local single = (TO_ODD[type] or "tn_round_to_odd((double)%s)"):format(text)
    if core.dtypes[dtype].size == 2 then return ("tn_to_%s(%s)"):format(dtype, single) end
    return ("(uint8_t)tn_narrow(%s, TN_FORMAT_%s)"):format(single, dtype:match("_(.*)"):upper())
  end
  if is_float(dtype) or not is_float(type) then return ("(%s)%s"):format(C_TYPES[dtype], text) end
  return ("TN_SATURATED(%s, %s, %s, %s, %s)"):format(text, C_TYPES[type], C_TYPES[dtype], range_of(dtype))
end

--- Gives an element of a dtype in that dtype's compute type.
---@param text string
---@param dtype string
---@return string
function scalars.decode(text, dtype)
  if dtype == "bool" then return ("(%s != 0)"):format(text) end
  if not is_narrow_float(dtype) then return text end
  if core.dtypes[dtype].size == 2 then return ("tn_from_%s(%s)"):format(dtype, text) end
  return ("tn_widen(%s, TN_FORMAT_%s)"):format(text, dtype:match("_(.*)"):upper())
end

-- In these, $1 to $3 are the operands. Integers wrap, which C promises only of unsigned ones.
local COMMON = {
  move = "$1",
  select = "$1 ? $2 : $3",
  min = "$2 < $1 ? $2 : $1",
  max = "$1 < $2 ? $2 : $1",
  eq = "$1 == $2",
  ne = "$1 != $2",
  lt = "$1 < $2",
  le = "$1 <= $2",
  ["and"] = "$1 & $2",
  ["or"] = "$1 | $2",
  xor = "$1 ^ $2",
}
local BY_KIND = {
  bool = { ["not"] = "!$1" },
  integer = {
    add = "(uint64_t)$1 + (uint64_t)$2",
    sub = "(uint64_t)$1 - (uint64_t)$2",
    mul = "(uint64_t)$1 * (uint64_t)$2",
    neg = "-(uint64_t)$1",
    abs = "$1 < 0 ? -(uint64_t)$1 : $1",
    floor_div = "$2 == 0 ? 0 : tn_floored_int64($1, $2)",
    mod = "$2 == 0 ? 0 : tn_remainder_int64($1, $2)",
    fmod = "$2 == 0 ? 0 : tn_fmod_int64($1, $2)",
    ["not"] = "~$1",
    shift_left = "tn_lua_shift($1, $2)",
    shift_right = "tn_lua_shift($1, -(uint64_t)$2)",
  },
  float = {
    add = "$1 + $2",
    sub = "$1 - $2",
    mul = "$1 * $2",
    mul_or_zero = "$1 == 0 || $2 == 0 ? 0 : $1 * $2",
    div = "$1 / $2",
    neg = "-$1",
    abs = "fabs($1)",
    pow = "$2 == 2 ? $1 * $1 : pow($1, $2)",
    floor_div = "floor($1 / $2)",
    mod = "tn_float_remainder($1, $2)",
    fmod = "tn_float_fmod($1, $2)",
    atan2 = "atan2($1, $2)",
  },
}
for name in ("floor ceil sqrt exp log log2 log10 sin cos tan asin acos sinh cosh tanh"):gmatch("%S+") do
  BY_KIND.float[name] = name .. "($1)"
end

---@param op string
---@param type string Of the last operand.
---@param operands string[]
---@return string
function scalars.arithmetic(op, type, operands)
  local pattern = assert(BY_KIND[core.dtypes[type].kind][op] or COMMON[op], op)
  return (pattern:gsub("%$(%d)", function(place) return operands[tonumber(place)] end))
end

local ELEMENTWISE_OPS = core.elementwise_ops()

--- A block that assigns `result` an op of src/kernels/elementwise.def, from the expression that the CPU's loop has.
---@param name string
---@param result string
---@param operands string[]
---@param types string[]
---@return string
function scalars.elementwise(name, result, operands, types)
  local inputs = {}
  for i, operand in ipairs(operands) do
    inputs[i] = ("%s %s = %s;"):format(C_TYPES[types[i]], ("abcd"):sub(i, i), operand)
  end
  local compute = types[#types]
  local expression = ELEMENTWISE_OPS[name].loops[compute].expression
  return ("{ typedef %s T; %s %s = %s; }"):format(C_TYPES[compute], table.concat(inputs, " "), result, expression)
end

return scalars
