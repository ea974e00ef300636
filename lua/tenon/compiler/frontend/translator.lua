-- Runs a function's bytecode on values that are known only by their kinds, and emits what it would do.
--
-- The registers of the kernel and of the helpers that are being inlined lie in one array of slots, as on Lua's stack.
-- Instructions are visited in order. A forward jump is an edge that waits for its target, with a copy of the slots.
local builder = require("tenon.compiler.ir.builder")
local bytecode = require("tenon.util.bytecode")
local ir = require("tenon.compiler.ir")
local new_structure = require("tenon.compiler.frontend.structure")
local phis = require("tenon.compiler.frontend.phis")
local values = require("tenon.compiler.frontend.values")

--- A call that is being inlined.
---@class tenon.Frame
---@field callee table The function, as an object.
---@field prototype tenon.Prototype
---@field flow tenon.Flow
---@field base integer The slot of its first register.
---@field top integer Its last slot, which is for the spare register of its flow.
---@field varargs tenon.LuaValues
---@field site table What the loops of this call have learnt, and the sites of the calls in it. It outlasts the frame.
---@field caller tenon.Frame?
---@field called_at string
---@field depth integer

---@class tenon.Translator
---@field b tenon.ir.Builder
---@field structure tenon.Structurer
---@field captures tenon.Captures
---@field instructions table<string, fun(t: tenon.Translator, instruction: tenon.Instruction, position: integer): integer?>
---@field repeat_from fun(t: tenon.Translator, first: integer): integer Translates a loop that jumps make.
---@field frame tenon.Frame
---@field position integer
---@field state table<integer, tenon.LuaValue>? The slots, or nil where the code cannot be reached.
---@field pending table<integer|string, tenon.Edge[]> The edges by their targets. That of a backward jump is negated.
---@field open { first: integer, list: tenon.LuaValues } The results of the last call that gave all its results.
---@field assigned_at table<integer, string> The place of each slot's latest assignment.
---@field strings table<string|integer, string|integer> Each string's number, and each number's string.
---@field prologue tenon.ir.Builder
---@field steps integer
local Translator = {}
Translator.__index = Translator

--- Helpers count once for each call, and a loop's body once more whenever a local that it carries gains a type.
local MAX_STEPS = 100000

---@param steps integer
function Translator:spend(steps)
  self.steps = self.steps + steps
  if self.steps > MAX_STEPS then
    local text =
      "the kernel is too large: with its helpers inlined it takes over %d instructions; split it into several"
    values.refuse(self.b, text, MAX_STEPS)
  end
end

--- Gives a value that is about to be used.
---@param value tenon.LuaValue
---@param name string?
---@return tenon.LuaValue
function Translator:usable(value, name)
  if value.conflict then
    values.refuse(self.b, "%s %s", name and "'" .. name .. "'" or "a value here", value.conflict)
  end
  return value
end

--- What a register holds, to be passed on.
---@param register integer
---@return tenon.LuaValue
function Translator:peek(register) return self.state[self.frame.base + register] or values.NIL end

--- What a register holds, to be used.
---@param register integer
---@return tenon.LuaValue
function Translator:get(register)
  local value = self.state[self.frame.base + register] or values.NIL
  if not value.conflict then return value end
  return self:usable(value, bytecode.local_name(self.frame.prototype, register, self.position))
end

---@param register integer
---@param value tenon.LuaValue?
function Translator:set(register, value)
  local slot = self.frame.base + register
  self.state[slot], self.assigned_at[slot] = value, self.b.where
end

---@param constant string|number|boolean|nil
---@return tenon.LuaValue
function Translator:constant(constant)
  local kind, strings = type(constant), self.strings
  if kind == "number" then return values.number(constant) end
  if kind == "boolean" then return values.boolean(constant) end
  if kind == "nil" then return values.NIL end
  if not strings[constant] then
    strings[#strings + 1] = constant
    strings[constant] = #strings
  end
  return values.new({ is_string = true, text = strings[constant] })
end

--- The string that a value is, if it is always the same one.
---@param value tenon.LuaValue
---@return string?
function Translator:text_of(value)
  return value.is_string == true and self.strings[value.text] --[[@as string]] or nil
end

--- An empty tensor, for a variable to show while its local holds no tensor.
---@param like tenon.ir.Variable
---@return tenon.ir.Variable
function Translator:placeholder(like)
  local sizes = {}
  for dim = 1, like.ndim do
    sizes[dim] = 0
  end
  local placeholder = self.prologue:scratch(like.dtype, sizes)
  placeholder.is_placeholder = true
  return placeholder
end

---@return table<integer, tenon.LuaValue>
function Translator:copy_state()
  self:spend(self.frame.top // 64)
  return { table.unpack(self.state, 1, self.frame.top) }
end

---@param target integer|string
---@param body tenon.ir.Statement[]
---@param state table<integer, tenon.LuaValue>
function Translator:add_edge(target, body, state)
  local edges = self.pending[target] or {}
  edges[#edges + 1] = { body = body, state = state, where = self.b.where }
  self.pending[target] = edges
end

--- Ends the current path with an edge.
---@param target integer|string
function Translator:jump(target)
  self:add_edge(target, self.structure:jump(), self.state)
  self.state = nil
end

--- Ends the current path with an edge for each outcome of a condition, and gives their slots.
---@param condition tenon.ir.Operand
---@param target integer|string
---@param other_target integer|string
---@return table<integer, tenon.LuaValue> if_true
---@return table<integer, tenon.LuaValue> if_false
function Translator:branch(condition, target, other_target)
  local body, otherwise = self.structure:branch(condition)
  local state, other_state = self:copy_state(), assert(self.state)
  self:add_edge(target, body, state)
  self:add_edge(other_target, otherwise, other_state)
  self.state = nil
  return state, other_state
end

--- Whether anything may read a slot after a position of the current function. Nil stands for its return.
---@param slot integer
---@param position integer?
---@return boolean
function Translator:is_live(slot, position)
  local register = slot - self.frame.base
  return register < 0 or not position or self.frame.flow:is_live(register, position)
end

---@param slot integer
---@param position integer?
---@return string?
function Translator:name_of(slot, position)
  local register = slot - self.frame.base
  return position and register >= 0 and bytecode.local_name(self.frame.prototype, register, position) or nil
end

--- What a slot holds after edges meet. It holds nothing if it holds nothing on one of them.
---@param edges tenon.Edge[]
---@param slot integer
---@param position integer?
---@return tenon.LuaValue?
function Translator:merge(edges, slot, position)
  local first = edges[1].state[slot]
  local original, is_same, is_alike = first.original or first, true, true
  for i = 2, #edges do
    local value = edges[i].state[slot]
    if not value then return nil end
    is_same, is_alike = is_same and value == first, is_alike and (value.original or value) == original
  end
  if is_alike then return is_same and first or original end
  if not self:is_live(slot, position) then return nil end
  self:spend(#edges)
  return phis.merge(self, edges, slot, self:name_of(slot, position))
end

--- Goes on from where the edges for a target meet, with the current path if there is one.
---@param target integer|string
---@param position integer? The target's position.
---@param top integer? The last slot to keep, if it is not the frame's.
function Translator:arrive(target, position, top)
  local edges = self.pending[target]
  if not edges then return end
  if self.state then self:jump(target) end
  self.pending[target] = nil
  local state = edges[1].state
  if #edges > 1 then
    state = {}
    for slot = 1, top or self.frame.top do
      state[slot] = edges[1].state[slot] and self:merge(edges, slot, position)
    end
  end
  self.structure:join(edges)
  self.state = state
end

--- Names the variables of the locals that come into scope, for the printed IR.
---@param declarations { register: integer, name: string }[]
function Translator:declare(declarations)
  for _, declaration in ipairs(declarations) do
    local value = self:peek(declaration.register)
    local variable = value.number or value.integer or value.tensor or value.truth
    if ir.is_variable(variable) then variable.name = variable.name or declaration.name end
  end
end

--- Translates the instructions from one position to another.
---@param first integer
---@param last integer
---@param is_loop boolean? Whether they are the body of a loop that starts at `first`.
function Translator:run(first, last, is_loop)
  local b, prototype, flow, position = self.b, self.frame.prototype, self.frame.flow, first
  local line = nil
  while position <= last do
    local instruction, following = prototype.code[position], nil
    if instruction.line ~= line or not line then
      line, b.where = instruction.line, bytecode.where(prototype, position)
    end
    self.position = position
    self:spend(1)
    self:arrive(position, position)
    if self.state then
      if flow.declarations[position] then self:declare(flow.declarations[position]) end
      if flow.is_entry[position] and not (is_loop and position == first) then self:leave_detour(position) end
      if flow.loop_ends[position] and not (is_loop and position == first) then
        following = self:repeat_from(position)
      else
        following = self.instructions[instruction.op](self, instruction, position)
      end
      if b.failed[b.body] then self.state = nil end
    end
    if following then line = nil end
    position = following or position + 1
  end
end

--- Clears the spare register, if it names this position as the target of a jump into a loop.
---@param position integer
function Translator:leave_detour(position)
  local b, spare = self.b, assert(self.frame.flow.spare)
  local target = self:get(spare).integer
  self:set(spare, values.integer(b:fold("select", b:fold("eq", target, position), 0, target)))
end

---@param captures tenon.Captures
---@param instructions table<string, function>
---@param repeat_from function
---@return tenon.Translator
return function(captures, instructions, repeat_from)
  local b = builder.new()
  return setmetatable({
    b = b,
    structure = new_structure(b),
    prologue = builder.new(),
    captures = captures,
    instructions = instructions,
    repeat_from = repeat_from,
    state = {},
    pending = {},
    assigned_at = {},
    strings = {},
    steps = 0,
  }, Translator)
end
