-- Reads the bytecode of a Lua 5.4 function. It is there for every function, where the source text is not.
-- Lua's lopcodes.h says what each instruction does, and ldump.c gives the format.
local core = require("tenon.core")

local byte, unpack = string.byte, string.unpack

--- Registers, constants, upvalues and prototypes count from 0, as in lopcodes.h. An immediate operand is signed already.
---@class tenon.Instruction
---@field op string The name without `OP_`, such as "GETFIELD".
---@field a integer
---@field b integer Also Bx, sBx, sB and Ax.
---@field c integer Also sC.
---@field k boolean
---@field target integer? For a jump or a loop instruction, the position that it jumps to.
---@field line integer? Nil in a stripped chunk.

---@class tenon.Prototype
---@field source string The chunk's name, as errors give it.
---@field first_line integer
---@field parameter_count integer
---@field is_vararg boolean
---@field register_count integer
---@field code tenon.Instruction[] Positions count from 1.
---@field constants table<integer, any> From 0.
---@field upvalues table<integer, { is_register: boolean, index: integer, name: string? }> From 0. Each is a register or an upvalue of the enclosing function.
---@field upvalue_count integer
---@field prototypes table<integer, tenon.Prototype> From 0.
---@field locals { name: string, first: integer, last: integer }[] With the positions at which each is in scope.

local bytecode = {}

--- The opcodes in order. A suffix says how the operands differ from plain A, B and C.
local OPCODES = [[
  MOVE LOADI:sBx LOADF:sBx LOADK:Bx LOADKX LOADFALSE LFALSESKIP LOADTRUE LOADNIL GETUPVAL SETUPVAL
  GETTABUP GETTABLE GETI GETFIELD SETTABUP SETTABLE SETI SETFIELD NEWTABLE SELF
  ADDI:sC ADDK SUBK MULK MODK POWK DIVK IDIVK BANDK BORK BXORK SHRI:sC SHLI:sC
  ADD SUB MUL MOD POW DIV IDIV BAND BOR BXOR SHL SHR MMBIN MMBINI:sB MMBINK UNM BNOT NOT LEN CONCAT CLOSE TBC
  JMP:sJ EQ LT LE EQK EQI:sB LTI:sB LEI:sB GTI:sB GEI:sB TEST TESTSET CALL TAILCALL RETURN RETURN0 RETURN1
  FORLOOP:back FORPREP:past TFORPREP:ahead TFORCALL TFORLOOP:back SETLIST CLOSURE:Bx VARARG VARARGPREP EXTRAARG:Ax
]]

local NAMES, FORMS = {}, {}
for name, form in OPCODES:gmatch("(%u[%u%d]*):?(%a*)") do
  NAMES[#NAMES + 1], FORMS[#FORMS + 1] = name, form
end

local HEADER_BYTES = 32 -- with the count of upvalues that follows it
local ABSOLUTE_LINE = -128
local BOOLEAN_TAGS = { [1] = false, [17] = true }
local INTEGER_TAG, FLOAT_TAG, SHORT_STRING_TAG, LONG_STRING_TAG = 3, 19, 4, 20

---@param word integer
---@param position integer
---@return tenon.Instruction
local function decode(word, position)
  local opcode = (word & 0x7F) + 1
  local form, b, c, bx = FORMS[opcode], word >> 16 & 0xFF, word >> 24, word >> 15
  local target
  if form == "sB" then
    b = b - 127
  elseif form == "sC" then
    c = c - 127
  elseif form == "Bx" then
    b = bx
  elseif form == "sBx" then
    b = bx - 0xFFFF
  elseif form == "Ax" then
    b = word >> 7
  elseif form == "sJ" then
    target = position + 1 + (word >> 7) - 0xFFFFFF
  elseif form == "back" then
    target = position + 1 - bx
  elseif form == "ahead" then
    target = position + 1 + bx
  elseif form == "past" then
    target = position + 2 + bx
  end
  return { op = NAMES[opcode], a = word >> 7 & 0xFF, b = b, c = c, k = bx & 1 == 1, target = target, line = nil }
end

--- For code that meets an instruction as it runs. The names count from 1, and the opcodes from 0.
bytecode.decode, bytecode.OPCODES = decode, NAMES

---@class tenon.DumpReader
---@field bytes string
---@field at integer
local Reader = {}
Reader.__index = Reader

---@param format string
---@return any
function Reader:value(format)
  local value
  value, self.at = unpack(format, self.bytes, self.at)
  return value
end

--- A count is written seven bits at a time, highest first, and its last byte has the top bit set.
---@return integer
function Reader:count()
  local count = 0
  repeat
    local part = byte(self.bytes, self.at)
    count, self.at = count << 7 | part & 0x7F, self.at + 1
  until part >= 0x80
  return count
end

---@return string?
function Reader:string()
  local length = self:count() - 1
  if length < 0 then return nil end
  self.at = self.at + length
  return self.bytes:sub(self.at - length, self.at - 1)
end

---@return any
function Reader:constant()
  local tag = self:value("B")
  if tag == INTEGER_TAG then return self:value("j") end
  if tag == FLOAT_TAG then return self:value("n") end
  if tag == SHORT_STRING_TAG or tag == LONG_STRING_TAG then return self:string() end
  return BOOLEAN_TAGS[tag]
end

--- Each instruction has its line as a difference from the one before, or else in a list that follows.
---@param prototype tenon.Prototype
function Reader:lines(prototype)
  local count = self:count()
  local differences = self.at
  self.at = self.at + count
  self:count()
  local line = prototype.first_line
  for position = 1, count do
    local difference = unpack("b", self.bytes, differences + position - 1)
    if difference == ABSOLUTE_LINE then
      self:count()
      line = self:count()
    else
      line = line + difference
    end
    prototype.code[position].line = line
  end
end

---@param source string
---@return tenon.Prototype
function Reader:prototype(source)
  local prototype = { source = source, code = {}, constants = {}, upvalues = {}, prototypes = {}, locals = {} }
  self:string()
  prototype.first_line = self:count()
  self:count()
  prototype.parameter_count = self:value("B")
  prototype.is_vararg = self:value("B") ~= 0
  prototype.register_count = self:value("B")
  for position = 1, self:count() do
    prototype.code[position] = decode(self:value("I4"), position)
  end
  for i = 0, self:count() - 1 do
    prototype.constants[i] = self:constant()
  end
  prototype.upvalue_count = self:count()
  for i = 0, prototype.upvalue_count - 1 do
    local is_register, index = byte(self.bytes, self.at, self.at + 1)
    prototype.upvalues[i], self.at = { is_register = is_register ~= 0, index = index }, self.at + 3
  end
  for i = 0, self:count() - 1 do
    prototype.prototypes[i] = self:prototype(source)
  end
  self:lines(prototype)
  for i = 1, self:count() do
    local name = self:string()
    local first = self:count() + 1
    prototype.locals[i] = { name = name, first = first, last = self:count() }
  end
  for i = 0, self:count() - 1 do
    prototype.upvalues[i].name = self:string()
  end
  return prototype
end

---@type table<function, tenon.Prototype>
local by_function = setmetatable({}, { __mode = "k" })
---@type table<string, tenon.Prototype>
local by_dump = setmetatable({}, { __mode = "v" })

--- The prototype of a Lua function, or nil for a C function. Closures of one prototype share the result, so leave it
--- unchanged. The value of the prototype's upvalue `i` is `core.upvalue(f, i + 1)`.
---@param f function
---@return tenon.Prototype?
function bytecode.read(f)
  if by_function[f] then return by_function[f] end
  local bytes, source = core.dump_function(f)
  if not bytes then return nil end
  local prototype = by_dump[bytes] or setmetatable({ bytes = bytes, at = HEADER_BYTES + 1 }, Reader):prototype(source)
  by_function[f], by_dump[bytes] = prototype, prototype
  return prototype
end

--- The name of the local that a register holds at a position, if it holds one and the chunk has names.
---@param prototype tenon.Prototype
---@param register integer
---@param position integer
---@return string?
function bytecode.local_name(prototype, register, position)
  for _, variable in ipairs(prototype.locals) do
    if variable.first > position then break end
    if position <= variable.last then
      if register == 0 then return variable.name end
      register = register - 1
    end
  end
  return nil
end

--- The file and line of an instruction, as an error would start with them.
---@param prototype tenon.Prototype
---@param position integer
---@return string
function bytecode.where(prototype, position) return prototype.source .. ":" .. (prototype.code[position].line or "?") end

return bytecode
