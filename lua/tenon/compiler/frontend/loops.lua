-- Translates loops. It first takes a loop to change no local. Each time that the body shows otherwise, the local gets a
-- phi, or a wider one, and the body is translated again. What it learns is kept, so nested loops do not multiply the work.
local ir = require("tenon.compiler.ir")
local numbers = require("tenon.compiler.frontend.numbers")
local phis = require("tenon.compiler.frontend.phis")
local trip_count = require("tenon.compiler.frontend.trip_count")
local values = require("tenon.compiler.frontend.values")

local loops = {}

local ZERO = values.integer(0)

--- What `tn.parallel` gives as its iterator.
loops.PARALLEL = values.object({ kind = "iterator" })

--- The same for the engine's own kernels, where their author and not the compiler knows that iterations keep apart.
loops.DISJOINT = values.object({ kind = "iterator" })

---@param site table
---@param key any
---@return table
local function child(site, key)
  site[key] = site[key] or {}
  return site[key]
end

--- Widens an outline for what an iteration leaves. A range that grows is taken to go on growing, but one that goes with
--- a float gets a second chance, since small integers need no flag there.
---@param outline tenon.Outline
---@param value tenon.LuaValue
---@return boolean has_changed
local function widen(outline, value)
  local has_changed, has_grown = phis.include(outline, value)
  if has_grown and (outline.has_grown or not outline.is_float) then
    phis.include(outline, values.integer({ type = "int64" }))
  end
  outline.has_grown = outline.has_grown or has_grown
  return has_changed
end

--- Gives the slots that the loop is known to change their phis, and assigns those.
---@param t tenon.Translator
---@param outlines table<integer, tenon.Outline>
---@param position integer
---@return { phi: tenon.LuaValue, value: tenon.LuaValue, slot: integer }[]
local function enter(t, outlines, position)
  local carried = {}
  for slot = 1, t.frame.top do
    local value = t.state[slot]
    if value and outlines[slot] then
      phis.include(outlines[slot], value)
      t.state[slot] = phis.new(outlines[slot], t:name_of(slot, position))
      carried[#carried + 1] = { phi = t.state[slot], value = value, slot = slot }
    end
  end
  t:spend(#carried)
  phis.assign(t, carried)
  return carried
end

--- Compares the slots at the end of an iteration with those at its start, and says whether the phis hold them all.
---@param t tenon.Translator
---@param outlines table<integer, tenon.Outline>
---@param start table<integer, tenon.LuaValue>
---@param position integer
---@return boolean
local function is_stable(t, outlines, start, position)
  local has_changed = false
  for slot = 1, t.frame.top do
    local before, after = start[slot], t.state[slot]
    if before and after and (before.original or before) ~= (after.original or after) and t:is_live(slot, position) then
      if not outlines[slot] then
        outlines[slot], has_changed = {}, true
        phis.include(outlines[slot], before)
      end
      has_changed = widen(outlines[slot], after) or has_changed
    end
  end
  return not has_changed
end

--- Translates a loop until its phis are wide enough. It leaves the slots as they are at the start of an iteration.
---@param t tenon.Translator
---@param key integer|string Tells the loop from the function's others.
---@param position integer Where an iteration ends. The slots that are live there are the ones that may be carried.
---@param statement tenon.ir.Statement The loop, without its body.
---@param translate_body function
---@param finish function? Emits what follows the phis' assignments.
---@return { phi: tenon.LuaValue, slot: integer }[] carried
---@return table<integer|string, tenon.Edge[]> exits
local function translate(t, key, position, statement, translate_body, finish)
  local b, outlines, outer_pending = t.b, child(t.frame.site, key), t.pending
  local body, length, where, entry = b.body, #b.body, b.where, t.state
  local carried, start, iteration
  repeat
    for i = #body, length + 1, -1 do
      body[i] = nil
    end
    b.body, b.where, t.state, t.pending, statement.body = body, where, entry, {}, {}
    t.state = t:copy_state()
    carried = enter(t, outlines, position)
    start = t:copy_state()
    b.body = t.structure:emit(statement).body
    iteration = t.structure:emit({ op = "block", body = {} })
    b.body = iteration.body
    translate_body()
  until not t.state or is_stable(t, outlines, start, position)
  if t.state then
    for _, assignment in ipairs(carried) do
      assignment.value = t:is_live(assignment.slot, position) and t.state[assignment.slot] or assignment.phi
    end
    phis.assign(t, carried)
    if finish then finish() end
    b:leave(iteration)
  end
  local exits = t.pending
  for target, edges in pairs(exits) do
    t:spend(#edges)
    for _, edge in ipairs(edges) do
      edge.loop = statement
    end
    local known = child(outer_pending, target)
    table.move(edges, 1, #edges, #known + 1, known)
  end
  b.body, b.where, t.state, t.pending = body, where, start, outer_pending
  return carried, exits
end

--- Translates the loop that backward jumps to a position make, and gives the position after it.
---@param t tenon.Translator
---@param first integer
---@return integer
function loops.repeat_from(t, first)
  local flow = t.frame.flow
  local last = flow.loop_ends[first]
  translate(t, "loop" .. first, first, { op = "loop" }, function()
    for _, entry in ipairs(flow.entries[first] or {}) do
      t:branch(t.b:op("eq", t:get(flow.spare).integer, entry.target), entry.next, first)
      t:arrive(first, first)
    end
    t:run(first, last, true)
    if t.state then t:jump(last + 1) end
    t:arrive(-first, first)
  end)
  t.state = nil
  return last + 1
end

--- Gives a function that translates the body of a `for`, whose variable is in `register`.
---@param t tenon.Translator
---@param first integer
---@param last integer The instruction that ends an iteration.
---@param register integer
---@param variable fun(): tenon.LuaValue
---@return function
local function for_body(t, first, last, register, variable)
  return function()
    t:set(register, variable())
    t:run(first, last - 1)
    t:arrive(last, last)
  end
end

---@param t tenon.Translator
---@param instruction tenon.Instruction
---@param position integer
---@param from tenon.LuaValue
---@param limit tenon.LuaValue
---@param step tenon.LuaValue
local function integer_for(t, instruction, position, from, limit, step)
  local b, last = t.b, instruction.target - 1
  local count, low, high = trip_count(b, from, limit, step)
  local statement = { op = "for", result = ir.variable("int64"), count }
  local function variable()
    -- Even a sum with 0 is emitted, since code after a `break` may read it.
    return values.integer(b:op("add", from.integer, b:fold("mul", statement.result, step.integer)), low, high)
  end
  translate(t, "for" .. position, last, statement, for_body(t, position + 1, last, instruction.a + 3, variable))
end

--- Lua adds the step to a float each time round, and enters the loop unless the limit is already passed.
---@param t tenon.Translator
---@param instruction tenon.Instruction
---@param position integer
---@param from tenon.ir.Operand
---@param limit tenon.ir.Operand
---@param step tenon.ir.Operand
local function float_for(t, instruction, position, from, limit, step)
  local b, last, statement = t.b, instruction.target - 1, { op = "loop" }
  local is_rising, current = b:fold("lt", 0.0, step), b:op("move", from)
  local is_done = b:op("move", b:fold("select", is_rising, b:fold("lt", limit, from), b:fold("lt", from, limit)))
  local function variable()
    b:branch(is_done, function() b:leave(statement) end)
    return values.float(b:op("move", current))
  end
  local function advance()
    b:assign(current, "add", current, step)
    b:assign(is_done, "not", b:fold("select", is_rising, b:op("le", current, limit), b:op("le", limit, current)))
  end
  translate(
    t,
    "for" .. position,
    last,
    statement,
    for_body(t, position + 1, last, instruction.a + 3, variable),
    advance
  )
end

--- A numeric `for` counts in integers if its start and its step are integers. Where only the run can tell, as after
--- `math.floor`, both loops are emitted, so that the usual one is still a counted loop.
---@param t tenon.Translator
---@param instruction tenon.Instruction
---@param position integer
---@return integer
function loops.numeric(t, instruction, position)
  local b, a, frame, after = t.b, instruction.a, t.frame, assert(instruction.target)
  local limit = numbers.expect(b, t:get(a + 1), "'for' needs a number as its limit")
  local step = numbers.expect(b, t:get(a + 2), "'for' needs a number as its step")
  local from = numbers.expect(b, t:get(a), "'for' needs a number as its initial value")
  b:fail_if(numbers.compare(b, "eq", step, ZERO), "'for' step is zero")
  if b.failed[b.body] then return after end
  local is_integer = b:fold("and", from.is_integer or false, step.is_integer or false)
  local is_either, site = ir.is_variable(is_integer), frame.site
  if is_either then t:branch(is_integer, "integer", "float") end
  if is_integer then
    t:arrive("integer")
    integer_for(t, instruction, position, numbers.integer_case(from), limit, numbers.integer_case(step))
  end
  if is_either then
    t:jump(after)
    t:arrive("float")
    frame.site = child(site, "float" .. position)
  end
  if is_integer ~= true then
    float_for(
      t,
      instruction,
      position,
      numbers.as_float(b, from),
      numbers.as_float(b, limit),
      numbers.as_float(b, step)
    )
  end
  frame.site = site
  return after
end

--- `for i in tn.parallel(n)`. The pass `independence` later checks what it carries and what it writes.
---@param t tenon.Translator
---@param instruction tenon.Instruction
---@param position integer
---@return integer
function loops.parallel(t, instruction, position)
  local b, a, last = t.b, instruction.a, assert(instruction.target)
  local count, start = t:get(a + 1), t:get(a + 2)
  local iterator = t:get(a).is_object == true and t:get(a).object
  local is_disjoint = iterator == loops.DISJOINT.object or nil
  local is_parallel = is_disjoint or iterator == loops.PARALLEL.object
  if not (is_parallel and count.is_integer == true and start.is_integer == true and start.integer == -1) then
    values.refuse(b, "the only iterator of kernels is tn.parallel; use a numeric for")
  end
  local statement = { op = "for", parallel = true, result = ir.variable("int64"), count.integer }
  statement.is_disjoint = is_disjoint
  local function variable()
    for register = a + 5, a + 3 + t.frame.prototype.code[last].c do
      t:set(register, values.NIL)
    end
    return values.integer(statement.result, 0, math.max(count.high, 1) - 1)
  end
  local carried, exits =
    translate(t, "for" .. position, last, statement, for_body(t, position + 1, last, a + 4, variable))
  local exit
  for _, edges in pairs(exits) do
    exit = exit and exit < edges[1].where and exit or edges[1].where
  end
  if exit then
    local text =
      "%s: this leaves the parallel loop at %s, whose iterations must all run; use a numeric for, or skip the rest with a goto"
    error(text:format(exit, b.where), 0)
  end
  statement.carried = {}
  for _, assignment in ipairs(carried) do
    for _, held in ipairs(phis.variables(assignment.phi)) do
      statement.carried[held] = { name = assignment.phi.name, where = t.assigned_at[assignment.slot] }
    end
  end
  return last + 2
end

return loops
