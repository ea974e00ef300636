-- What each of Lua's instructions does in a kernel. One that does not go on to the next gives the position to go on from.
local calls = require("tenon.compiler.frontend.calls")
local indexing = require("tenon.compiler.frontend.indexing")
local loops = require("tenon.compiler.frontend.loops")
local numbers = require("tenon.compiler.frontend.numbers")
local operators = require("tenon.compiler.frontend.operators")
local values = require("tenon.compiler.frontend.values")

---@type table<string, fun(t: tenon.Translator, i: tenon.Instruction, position: integer): integer?>
local I = {}

local NIL = values.NIL

---@param t tenon.Translator
---@param index integer
---@return tenon.LuaValue
local function constant(t, index) return t:constant(t.frame.prototype.constants[index]) end

-- Moves and constants

function I.MOVE(t, i) t:set(i.a, t:peek(i.b)) end
function I.LOADI(t, i) t:set(i.a, values.integer(i.b)) end
function I.LOADF(t, i) t:set(i.a, values.float(i.b + 0.0)) end
function I.LOADK(t, i) t:set(i.a, constant(t, i.b)) end
function I.LOADKX(t, i, position) t:set(i.a, constant(t, t.frame.prototype.code[position + 1].b)) end
function I.LOADFALSE(t, i) t:set(i.a, values.boolean(false)) end
function I.LOADTRUE(t, i) t:set(i.a, values.boolean(true)) end

function I.LFALSESKIP(t, i, position)
  t:set(i.a, values.boolean(false))
  t:jump(position + 2)
end

function I.LOADNIL(t, i)
  for register = i.a, i.a + i.b do
    t:set(register, NIL)
  end
end

for name in ("MMBIN MMBINI MMBINK VARARGPREP EXTRAARG"):gmatch("%S+") do
  I[name] = function() end
end

-- Upvalues and tables

--- Where a function's upvalue is: in a slot, or in a function from outside the kernel.
---@param callee table
---@param index integer
---@return { slot: integer?, owner: table?, index: integer? }
local function cell_of(callee, index) return callee.cells and callee.cells[index] or { owner = callee, index = index } end

---@param t tenon.Translator
---@param index integer
---@return tenon.LuaValue
local function upvalue(t, index)
  local cell = cell_of(t.frame.callee, index)
  return cell.slot and (t.state[cell.slot] or NIL) or t.captures:upvalue(t, cell.owner, cell.index)
end

function I.GETUPVAL(t, i) t:set(i.a, upvalue(t, i.b)) end

function I.SETUPVAL(t, i)
  local slot = cell_of(t.frame.callee, i.b).slot
  if not slot then
    local name = t.frame.prototype.upvalues[i.b].name or "?"
    values.refuse(t.b, "a kernel cannot assign the upvalue '%s'; use a local, or keep the value in a tensor", name)
  end
  t:set(slot - t.frame.base, t:peek(i.a))
end

function I.CLOSURE(t, i)
  local frame = t.frame
  local prototype = frame.prototype.prototypes[i.b]
  local closure = { prototype = prototype, cells = {}, last_slot = 0 }
  for index, source in pairs(prototype.upvalues) do
    local cell = source.is_register and { slot = frame.base + source.index } or cell_of(frame.callee, source.index)
    closure.cells[index], closure.last_slot = cell, math.max(closure.last_slot, cell.slot or 0)
  end
  closure.identity = closure
  t:set(i.a, values.object(closure))
end

function I.CLOSE(t, i) calls.close(t, t.frame.base + i.a, {}) end

function I.GETTABUP(t, i) t:set(i.a, indexing.index(t, t:usable(upvalue(t, i.b)), constant(t, i.c))) end
function I.GETTABLE(t, i) t:set(i.a, indexing.index(t, t:get(i.b), t:get(i.c))) end
function I.GETI(t, i) t:set(i.a, indexing.index(t, t:get(i.b), values.integer(i.c))) end
function I.GETFIELD(t, i) t:set(i.a, indexing.index(t, t:get(i.b), constant(t, i.c))) end
function I.LEN(t, i) t:set(i.a, indexing.length(t, t:get(i.b))) end

function I.SELF(t, i)
  local self = t:get(i.b)
  local method = indexing.index(t, self, i.k and constant(t, i.c) or t:get(i.c))
  t:set(i.a + 1, values.assume(self, true))
  t:set(i.a, method)
end

local ASSIGNS_FIELD =
  "a kernel cannot assign a field or an index of a table or a tensor; write elements with x:set(i, value)"

for name, refusal in pairs({
  NEWTABLE = "a kernel cannot make a table; use locals, or tn.scratch",
  CONCAT = "a kernel cannot make a string; give tn.check a format and its values",
  SETTABUP = "a kernel cannot assign a global or a field of a table; use a local, or keep the value in a tensor",
  SETTABLE = ASSIGNS_FIELD,
  SETI = ASSIGNS_FIELD,
  SETFIELD = ASSIGNS_FIELD,
  TBC = "a kernel cannot have a <close> variable; scratch is released at the end of its block anyway",
}) do
  I[name] = function(t) values.refuse(t.b, "%s", refusal) end
end

-- Operators

for name, apply in pairs(operators.BINARY) do
  I[name] = function(t, i) t:set(i.a, apply(t.b, t:get(i.b), t:get(i.c))) end
  I[name .. "K"] = function(t, i) t:set(i.a, apply(t.b, t:get(i.b), constant(t, i.c))) end
  I[name .. "I"] = function(t, i) t:set(i.a, apply(t.b, t:get(i.b), values.integer(i.c))) end
end

function I.SHLI(t, i) t:set(i.a, operators.BINARY.SHL(t.b, values.integer(i.c), t:get(i.b))) end
function I.BNOT(t, i) t:set(i.a, operators.bitwise(t.b, "not", t:get(i.b))) end
function I.UNM(t, i) t:set(i.a, numbers.unary(t.b, "neg", operators.operand(t.b, t:get(i.b)))) end
function I.NOT(t, i) t:set(i.a, values.boolean(t.b:fold("not", values.truth(t.b, t:get(i.b))))) end

-- Jumps

--- The key of the edge that the JMP at a position makes, and the target that the spare register must then hold, if any.
---@param t tenon.Translator
---@param position integer
---@return integer
---@return tenon.LuaValue?
local function destination(t, position)
  local target, detour = assert(t.frame.prototype.code[position].target), t.frame.flow.detours[position]
  local first = detour or target
  return first <= position and -first or first, detour and values.integer(target)
end

function I.JMP(t, _, position)
  local target, spare = destination(t, position)
  if spare then t:set(assert(t.frame.flow.spare), spare) end
  t:jump(target)
end

--- Takes the JMP that follows a test if the condition is the instruction's `k`, and otherwise skips it.
---@param t tenon.Translator
---@param i tenon.Instruction
---@param position integer
---@param condition tenon.ir.Operand
---@param learn fun(state: table<integer, tenon.LuaValue>, outcome: boolean)? Notes what an outcome shows about the slots.
---@return integer?
local function test(t, i, position, condition, learn)
  local code, state = t.frame.prototype.code, assert(t.state)
  if type(condition) == "boolean" then
    if learn then learn(state, condition) end
    return condition ~= i.k and position + 2 or nil
  end
  -- A comparison whose result is kept jumps to one of two loads. It needs no branch.
  local skip = code[position + 2]
  if
    skip.op == "LFALSESKIP"
    and code[position + 1].target == position + 3
    and not t.pending[position + 2]
    and not t.pending[position + 3]
  then
    t:set(skip.a, values.boolean(i.k and condition or t.b:op("not", condition)))
    return position + 4
  end
  local target, spare = destination(t, position + 1)
  local if_true, if_false = t:branch(condition, i.k and target or position + 2, i.k and position + 2 or target)
  if spare then (i.k and if_true or if_false)[t.frame.base + t.frame.flow.spare] = spare end
  if learn then
    learn(if_true, true)
    learn(if_false, false)
  end
  return position + 2
end

function I.TEST(t, i, position)
  local value, slot = t:get(i.a), t.frame.base + i.a
  local function learn(state, outcome) state[slot] = values.assume(value, outcome) end
  return test(t, i, position, values.truth(t.b, value), learn)
end

function I.TESTSET(t, i, position)
  local value, base = t:get(i.b), t.frame.base
  return test(t, i, position, values.truth(t.b, value), function(state, outcome)
    state[base + i.b] = values.assume(value, outcome)
    if outcome == i.k then
      state[base + i.a], t.assigned_at[base + i.a] = state[base + i.b], t.b.where
    end
  end)
end

function I.EQ(t, i, position) return test(t, i, position, operators.equal(t.b, t:get(i.a), t:get(i.b))) end

function I.EQK(t, i, position)
  local value, other, slot = t:get(i.a), constant(t, i.b), t.frame.base + i.a
  return test(t, i, position, operators.equal(t.b, value, other), function(state, is_equal)
    if is_equal == not other.is_nil then state[slot] = values.assume_not_nil(value) end
  end)
end

function I.EQI(t, i, position) return test(t, i, position, operators.equal(t.b, t:get(i.a), values.integer(i.b))) end

for name, op in pairs({ LT = "lt", LE = "le" }) do
  local order = operators.order
  I[name] = function(t, i, position) return test(t, i, position, order(t.b, op, t:get(i.a), t:get(i.b))) end
  I[name .. "I"] = function(t, i, position) return test(t, i, position, order(t.b, op, t:get(i.a), values.integer(i.b))) end
  I[name:gsub("L", "G") .. "I"] = function(t, i, position)
    return test(t, i, position, order(t.b, op, values.integer(i.b), t:get(i.a)))
  end
end

I.FORPREP, I.TFORPREP = loops.numeric, loops.parallel

-- Calls

--- The values in the registers from `first` on. Without a count, they end with the last call's results.
---@param t tenon.Translator
---@param first integer
---@param count integer -1 for none.
---@return tenon.LuaValues
local function take(t, first, count)
  local list = {}
  for register = first, count < 0 and t.open.first - 1 or first + count - 1 do
    list[#list + 1] = t:peek(register)
  end
  if count >= 0 then return list end
  list.missing = t.open.list.missing
  return table.move(t.open.list, 1, #t.open.list, #list + 1, list)
end

--- Puts values in the registers from `first` on. Without a count, it keeps them all for the next instruction.
---@param t tenon.Translator
---@param first integer
---@param count integer -1 for none.
---@param list tenon.LuaValues
local function give(t, first, count, list)
  t.open = { first = first, list = list }
  for n = 1, t.state and count or 0 do
    t:set(first + n - 1, list[n] or NIL)
  end
end

function I.CALL(t, i) give(t, i.a, i.c - 1, calls.call(t, t:get(i.a), take(t, i.a + 1, i.b - 1))) end
function I.TAILCALL(t, i) give(t, i.a, -1, calls.call(t, t:get(i.a), take(t, i.a + 1, i.b - 1))) end
function I.VARARG(t, i) give(t, i.a, i.c - 1, t.frame.varargs) end
function I.RETURN(t, i) calls.leave(t, take(t, i.a, i.b - 1)) end
function I.RETURN0(t) calls.leave(t, {}) end
function I.RETURN1(t, i) calls.leave(t, { t:peek(i.a) }) end

return I
