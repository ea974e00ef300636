-- What each of Lua's instructions reads and writes, for those that can touch a table or an upvalue.
local access = require("tenon.transforms.state.access")
local bytecode = require("tenon.util.bytecode")
local core = require("tenon.core")

local index, assign, metamethod = access.index, access.assign, access.metamethod

--- Runs before an instruction of `f`. `a`, `b` and `c` are the registers that its operands name.
---@alias tenon.InstructionModel fun(footprint: tenon.Footprint, f: function, at: tenon.Instruction, a, b, c)

---@type table<string, tenon.InstructionModel>
local always = {}

--- These matter only where A or B holds a table.
---@type table<string, tenon.InstructionModel>
local on_tables = {}

---@param f function
---@param number integer
---@return any
local function constant(f, number) return assert(bytecode.read(f)).constants[number] end

function always.GETUPVAL(footprint, f, at) footprint:read_upvalue(f, at.b + 1) end
function always.GETTABUP(footprint, f, at) index(footprint, footprint:read_upvalue(f, at.b + 1), constant(f, at.c)) end
function always.GETTABLE(footprint, _, _, _, b, c) index(footprint, b, c) end
function always.GETI(footprint, _, at, _, b) index(footprint, b, at.c) end
function always.GETFIELD(footprint, f, at, _, b) index(footprint, b, constant(f, at.c)) end
function always.SELF(footprint, f, at, _, b, c) index(footprint, b, at.k and constant(f, at.c) or c) end

-- Of the value that is stored, it matters only whether it is a table, which a constant never is.
function always.SETUPVAL(footprint, f, at, a) footprint:write_upvalue(f, at.b + 1, a) end
function always.SETTABLE(footprint, _, at, a, b, c) assign(footprint, a, b, not at.k and c) end
function always.SETI(footprint, _, at, a, _, c) assign(footprint, a, at.b, not at.k and c) end
function always.SETFIELD(footprint, f, at, a, _, c) assign(footprint, a, constant(f, at.b), not at.k and c) end

function always.SETTABUP(footprint, f, at, _, _, c)
  assign(footprint, footprint:read_upvalue(f, at.a + 1), constant(f, at.b), not at.k and c)
end

--- It reads nothing, but the closure that it makes must be known as new.
function always.CLOSURE() end

---@param footprint tenon.Footprint
---@param event string
---@param a any
---@param b any
local function look_up(footprint, event, a, b)
  if type(a) == "table" then metamethod(footprint, a, event) end
  if type(b) == "table" then metamethod(footprint, b, event) end
end

function always.CONCAT(footprint, _, at)
  for register = at.a, at.a + at.b - 1 do
    look_up(footprint, "__concat", core.register(register))
  end
end

function on_tables.LEN(footprint, _, _, _, b)
  if type(b) == "table" and metamethod(footprint, b, "__len") == nil then footprint:read_length(b) end
end

-- An arithmetic instruction that finds no numbers goes on to one whose operand C names the event, as ltm.h counts them.
local FIRST_OPERATOR = 6
local OPERATORS = { "add", "sub", "mul", "mod", "pow", "div", "idiv", "band", "bor", "bxor", "shl", "shr" }

---@param at tenon.Instruction
---@return string
local function operator(at) return "__" .. OPERATORS[at.c - FIRST_OPERATOR + 1] end

function on_tables.MMBIN(footprint, _, at, a, b) look_up(footprint, operator(at), a, b) end
function on_tables.MMBINI(footprint, _, at, a) look_up(footprint, operator(at), a) end
function on_tables.UNM(footprint, _, _, _, b) look_up(footprint, "__unm", b) end
function on_tables.BNOT(footprint, _, _, _, b) look_up(footprint, "__bnot", b) end
function on_tables.EQ(footprint, _, _, a, b) look_up(footprint, "__eq", a, b) end
function on_tables.TBC(footprint, _, _, a) look_up(footprint, "__close", a) end
function on_tables.CALL(footprint, _, _, a) access.call(footprint, a) end

--- `<=` may fall back on `__lt`.
function on_tables.LT(footprint, _, _, a, b)
  look_up(footprint, "__lt", a, b)
  look_up(footprint, "__le", a, b)
end

function on_tables.LTI(footprint, f, at, a) on_tables.LT(footprint, f, at, a) end

on_tables.MMBINK, on_tables.LE = on_tables.MMBINI, on_tables.LT
on_tables.LEI, on_tables.GTI, on_tables.GEI = on_tables.LTI, on_tables.LTI, on_tables.LTI
on_tables.TAILCALL, on_tables.TFORPREP, on_tables.TFORCALL = on_tables.CALL, on_tables.CALL, on_tables.CALL

local models, letters = {}, {}
for i, name in ipairs(bytecode.OPCODES) do
  models[name], letters[i] = always[name] or on_tables[name], always[name] and "a" or on_tables[name] and "t" or "-"
end

return { models = models, letters = table.concat(letters) }
