-- `error`, `assert` and `tn.check`. Their messages are made when the kernel fails, from a format and plain operands.
local ir = require("tenon.compiler.ir")
local numbers = require("tenon.compiler.frontend.numbers")
local values = require("tenon.compiler.frontend.values")

local failures = {}

local MAX_OPERANDS = 16
local SAMPLES = { bool = true, int64 = 1, float64 = 1.0 }
local escape = values.escape

--- A value of one kind, in a message: a Lua constant, a variable, or a shape with its `sizes`.
---@alias tenon.Piece { constant: any, variable: tenon.ir.Variable?, sizes: tenon.ir.Operand[]? }

---@param operand tenon.ir.Operand
---@return tenon.Piece
local function piece_of(operand) return ir.is_variable(operand) and { variable = operand } or { constant = operand } end

--- The forms that a value may take, each with its condition.
---@param t tenon.Translator
---@param value tenon.LuaValue
---@return { condition: tenon.ir.Operand, piece: tenon.Piece }[]
local function forms_of(t, value)
  local b, forms = t.b, {}
  local function add(condition, piece) forms[#forms + 1] = condition and { condition = condition, piece = piece } or nil end
  if value.is_tensor or (value.is_object and not value.object.sizes) then
    values.refuse(b, "a kernel's messages can show numbers, booleans, strings and shapes; show an element, x:get(i)")
  end
  add(value.is_nil, {})
  add(value.is_boolean, piece_of(value.truth))
  add(value.is_integer, piece_of(value.integer))
  add(value.is_float, piece_of(value.real or value.number))
  add(value.is_object, value.is_object and { sizes = value.object.sizes })
  if value.is_string and ir.is_variable(value.text) then
    for number, text in ipairs(t.strings) do
      add(b:fold("and", value.is_string, b:op("eq", value.text, number)), { constant = text })
    end
  else
    add(value.is_string, { constant = t.strings[value.text] })
  end
  return forms
end

--- Calls `finish` with a piece for each value, in a branch for each combination of their forms.
---@param t tenon.Translator
---@param given tenon.LuaValue[]
---@param pieces tenon.Piece[]
---@param finish fun(pieces: tenon.Piece[])
local function for_each_form(t, given, pieces, finish)
  if #pieces == #given then return finish(pieces) end
  t:spend(16)
  local forms = forms_of(t, given[#pieces + 1])
  for i, form in ipairs(forms) do
    pieces[#pieces + 1] = form.piece
    if i < #forms then
      t.b:branch(form.condition, function() for_each_form(t, given, pieces, finish) end)
    else
      for_each_form(t, given, pieces, finish)
    end
    pieces[#pieces] = nil
  end
end

--- The format that shows a piece as `tostring` would. Its variables are added to `operands`.
---@param piece tenon.Piece
---@param operands tenon.ir.Operand[]
---@return string
local function plain_format(piece, operands)
  if piece.sizes then
    table.move(piece.sizes, 1, #piece.sizes, #operands + 1, operands)
    return "[" .. ("%d, "):rep(#piece.sizes):sub(1, -3) .. "]"
  end
  operands[#operands + 1] = piece.variable
  return piece.variable and "%s" or escape(tostring(piece.constant))
end

---@param b tenon.ir.Builder
---@param condition tenon.ir.Operand
---@param format string
---@param operands tenon.ir.Operand[]
local function fail_if(b, condition, format, operands)
  if #operands > MAX_OPERANDS then
    values.refuse(b, "a kernel's message can show %d numbers; show fewer", MAX_OPERANDS)
  end
  b:fail_if(condition, format, table.unpack(operands))
end

--- Fails as `tn.check` does: with the formatted message, or with the values in a list where they do not suit the format.
---@param b tenon.ir.Builder
---@param pieces tenon.Piece[] The format, and its values.
local function fail_formatted(b, pieces)
  local listed, formats, samples = {}, {}, {}
  local head = next(pieces[1]) == nil and "a check failed" or plain_format(pieces[1], listed)
  for i = 2, #pieces do
    local piece = pieces[i]
    formats[i - 1], samples[i - 1] = plain_format(piece, listed), piece.sizes and "[]" or piece.constant
    if piece.variable then samples[i - 1] = SAMPLES[piece.variable.type] end
  end
  local format, count = pieces[1].constant, #pieces - 1
  local as_list = count == 0 and head or ("%s [%s]"):format(head, table.concat(formats, ", "))
  if count == 0 or type(format) ~= "string" or not pcall(string.format, format, table.unpack(samples, 1, count)) then
    return fail_if(b, true, as_list, listed)
  end
  local operands, used = {}, 1
  format = format:gsub("%%[^%a%%]*.", function(conversion)
    if conversion == "%%" then return nil end
    used = used + 1
    local piece, letter = pieces[used], conversion:sub(-1)
    local operand = piece.variable ---@type any
    if piece.sizes then return plain_format(piece, operands) end
    if not operand or letter == "p" then return escape(conversion:format(piece.constant)) end
    if letter:find("[cdiouxX]") and operand.type == "float64" then
      local integer, is_whole = numbers.truncate(b, operand)
      fail_if(b, b:op("not", is_whole), as_list, listed)
      operand = integer
    end
    operands[#operands + 1] = letter:find("[aAeEfFgG]") and b:convert("float64", operand) or operand
    return nil
  end)
  fail_if(b, true, format, operands)
end

---@param t tenon.Translator
---@param message tenon.LuaValue
local function fail_plainly(t, message)
  for_each_form(t, { message }, {}, function(pieces)
    local operands = {}
    fail_if(t.b, true, plain_format(pieces[1], operands), operands)
  end)
end

--- Emits `fail()` for where a value is nil or false, and gives the value that is left.
---@param t tenon.Translator
---@param value tenon.LuaValue
---@param fail function
---@return tenon.LuaValue
local function unless(t, value, fail)
  local truth = values.truth(t.b, value)
  if truth == false then fail() end
  if ir.is_variable(truth) then t.b:branch(truth, nil, fail) end
  return values.assume(value, true)
end

---@param t tenon.Translator
---@param message tenon.LuaValue?
---@param level tenon.LuaValue?
function failures.error(t, message, level)
  local b, frame = t.b, t.frame
  local levels, where = level and math.type(level.integer) and level.integer or 1, b.where
  while levels > 1 and frame and frame.caller do
    b.where, frame, levels = frame.called_at, frame.caller, levels - 1
  end
  local first = #b.body + 1
  fail_plainly(t, message or values.NIL)
  if levels <= 0 then
    ir.walk(table.move(b.body, first, #b.body, 1, {}), function(statement) statement.where = nil end)
  end
  b.where = where
end

---@param t tenon.Translator
---@param condition tenon.LuaValue?
---@param ... tenon.LuaValue
---@return tenon.LuaValue ...
function failures.assert(t, condition, ...)
  local message = ... or t:constant("assertion failed!")
  return unless(t, condition or values.NIL, function() fail_plainly(t, message) end), ...
end

---@param t tenon.Translator
---@param condition tenon.LuaValue?
---@param format tenon.LuaValue?
---@param ... tenon.LuaValue
---@return tenon.LuaValue
function failures.check(t, condition, format, ...)
  local given = { format or values.NIL, ... }
  return unless(t, condition or values.NIL, function()
    for_each_form(t, given, {}, function(pieces) fail_formatted(t.b, pieces) end)
  end)
end

return failures
