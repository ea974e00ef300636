-- A Lua value while a kernel is translated: the kinds that it may have at run time, and the operands that hold it.
--
-- Each kind has a flag, which is absent or false where the value cannot be of that kind, true where it must be, and
-- otherwise a variable. Most values have one kind, and are one plain variable. The operands of the others are all
-- emitted, and those that nothing reads are removed later. That is how `local total = 0` followed by float sums loses
-- its flags: a float sum reads only `number`. Values never change once they are made.

---@class tenon.LuaValue: tenon.Range
---@field is_nil tenon.ir.Operand?
---@field is_boolean tenon.ir.Operand?
---@field is_integer tenon.ir.Operand?
---@field is_float tenon.ir.Operand?
---@field is_string tenon.ir.Operand?
---@field is_tensor tenon.ir.Operand?
---@field is_object tenon.ir.Operand?
---@field truth tenon.ir.Operand The boolean.
---@field integer tenon.ir.Operand The integer, which lies from `low` to `high`.
---@field number tenon.ir.Operand The float, or the integer as a float. Only a value that may be a float has it.
---@field real tenon.ir.Operand? The float, where that is cheaper than `number`.
---@field is_exact boolean? Whether a double holds the integer exactly, whatever its range says.
---@field is_huge boolean? Whether the float is NaN or beyond the integers, as one from `math.floor` is.
---@field least number? Bounds on the number, unless it is NaN, as `math.min` and `math.max` give them.
---@field most number?
---@field unrounded tenon.LuaValue? The number that this one was rounded from.
---@field text tenon.ir.Operand The string's place among the kernel's strings.
---@field tensor tenon.ir.Variable
---@field dtype string? What `x.dtype` gives, where that is not the tensor's.
---@field object table A function, a table or a shape, which is known at compile time.
---@field conflict string? Why the value cannot be used. Holding it does no harm.
---@field name string? For errors.
---@field original tenon.LuaValue? The value that this one is, with fewer kinds.

--- Arguments or results.
---@class tenon.LuaValues
---@field [integer] tenon.LuaValue
---@field missing tenon.LuaValue? If some paths have fewer, how many nils at the end only stand in for values.

local values = {}

local LEAST, MOST = math.mininteger, math.maxinteger

values.KINDS = { "is_nil", "is_boolean", "is_integer", "is_float", "is_string", "is_tensor", "is_object" }

local KINDS = values.KINDS
local KIND_NAMES = { "nil", "a boolean", "a number", "a number", "a string", "a tensor", "a table or a function" }

---@param fields table
---@return tenon.LuaValue
function values.new(fields) return fields end

values.NIL = values.new({ is_nil = true })

--- Stops the translation, for something that kernels do not have.
---@param b tenon.ir.Builder
---@param format string
---@param ... any
function values.refuse(b, format, ...) error(b.where .. ": " .. format:format(...), 0) end

---@param truth tenon.ir.Operand
---@return tenon.LuaValue
function values.boolean(truth) return values.new({ is_boolean = true, truth = truth }) end

---@param operand tenon.ir.Operand
---@param low integer?
---@param high integer?
---@return tenon.LuaValue
function values.integer(operand, low, high)
  if math.type(operand) then
    ---@cast operand integer
    low, high = operand, operand
  end
  low, high = low or LEAST, high or MOST
  return values.new({ is_integer = true, integer = low == high and low or operand, low = low, high = high })
end

---@param operand tenon.ir.Operand
---@return tenon.LuaValue
function values.float(operand) return values.new({ is_float = true, number = operand }) end

---@param number number
---@return tenon.LuaValue
function values.number(number) return math.type(number) == "integer" and values.integer(number) or values.float(number) end

---@param variable tenon.ir.Variable
---@return tenon.LuaValue
function values.tensor(variable) return values.new({ is_tensor = true, tensor = variable }) end

---@param object table
---@return tenon.LuaValue
function values.object(object) return values.new({ is_object = true, object = object }) end

--- A value that is nil where the condition fails.
---@param b tenon.ir.Builder
---@param condition tenon.ir.Operand
---@param value tenon.LuaValue
---@return tenon.LuaValue
function values.or_nil(b, condition, value)
  if condition == false then return values.NIL end
  local result = values.copy(value)
  for _, kind in ipairs(KINDS) do
    result[kind] = value[kind] and b:fold("and", condition, value[kind])
  end
  result.is_nil = b:fold("not", condition)
  return result
end

---@param value tenon.LuaValue
---@return tenon.LuaValue
function values.copy(value)
  local copy = {}
  for key, field in pairs(value) do
    copy[key] = field
  end
  return copy
end

---@param value tenon.LuaValue
---@param kinds table<string, any>
---@return boolean
local function is_surely_of(value, kinds)
  for kind, is_allowed in next, kinds do
    if value[kind] == true then return is_allowed and true end
  end
  return false
end

--- The same value, where it is known to have one of the kinds in a set. Nil if it cannot have any.
---@param value tenon.LuaValue
---@param kinds table<string, any>
---@return tenon.LuaValue?
function values.narrow(value, kinds)
  if is_surely_of(value, kinds) then return value end
  local narrowed, count, last = value, 0, nil
  for i = 1, #KINDS do
    local kind = KINDS[i]
    if value[kind] and kinds[kind] then
      count, last = count + 1, kind
    elseif value[kind] then
      narrowed = narrowed == value and values.copy(value) or narrowed
      narrowed[kind], narrowed.original = nil, value.original or value
    end
  end
  if last and count == 1 and narrowed ~= value then narrowed[last] = true end
  return count > 0 and narrowed or nil
end

--- Emits a failure for each kind of the value that is not in the set, and gives the value that is left, if any.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@param kinds table<string, any>
---@param need string Such as "arithmetic needs a number".
---@return tenon.LuaValue?
function values.expect(b, value, kinds, need)
  if is_surely_of(value, kinds) then return value end
  for i = 1, #KINDS do
    local flag = value[KINDS[i]]
    if flag and not kinds[KINDS[i]] then
      local name = value.name and (" ('%s')"):format(value.name) or ""
      b:fail_if(flag, values.escape(("%s, not %s%s"):format(need, KIND_NAMES[i], name)))
    end
  end
  return values.narrow(value, kinds)
end

--- The format that gives a text as it is.
---@param text string
---@return string
function values.escape(text) return (text:gsub("%%", "%%%%")) end

--- Whether the value is neither nil nor false.
---@param b tenon.ir.Builder
---@param value tenon.LuaValue
---@return tenon.ir.Operand
function values.truth(b, value)
  if value.is_boolean == true then return value.truth end
  local is_false = value.is_boolean and b:fold("and", value.is_boolean, b:fold("not", value.truth)) or false
  return b:fold("not", b:fold("or", value.is_nil or false, is_false))
end

local NOT_NIL, FALSY = {}, { is_nil = true, is_boolean = true }
for i = 2, #KINDS do
  NOT_NIL[KINDS[i]] = true
end

---@param value tenon.LuaValue
---@return tenon.LuaValue
function values.assume_not_nil(value) return values.narrow(value, NOT_NIL) or value end

--- The same value, on a path where it is known to count as true, or as false.
---@param value tenon.LuaValue
---@param truth boolean
---@return tenon.LuaValue
function values.assume(value, truth)
  local kinds = values.copy(truth and NOT_NIL or FALSY)
  kinds.is_boolean = value.truth ~= not truth
  local narrowed = values.copy(values.narrow(value, kinds) or value)
  narrowed.truth, narrowed.original = truth, value.original or value
  return narrowed
end

return values
