-- The control flow of a function's bytecode: its loops, the jumps into their middles, and its live registers.
--
-- A loop is the run of instructions from the target of a backward jump to the jump, widened until loops nest. A `goto`
-- may enter one in the middle, which structured code cannot. Such a jump goes to the loop's start instead, with its
-- target in a spare register, and the start passes it on.

---@class tenon.Flow
---@field loop_ends table<integer, integer> The last position of the loop that starts at each position, but for `for` loops.
---@field detours table<integer, integer> For a jump into the middle of loops, the start of the outermost.
---@field entries table<integer, { target: integer, next: integer }[]> For a loop's start, where it passes each such jump on to.
---@field is_entry table<integer, true> The targets of such jumps.
---@field spare integer? The register that holds the target, in a function that has such jumps.
---@field declarations table<integer, { register: integer, name: string }[]> The locals whose scope starts at each position.
---@field live table<integer, integer>[] For each 64 registers and each position, the bits of those that are live there.
local Flow = {}
Flow.__index = Flow

--- For each instruction, the registers that it reads (in capitals) and writes. Those with ranges are in `ranges_of`.
local OPERANDS = {}
for operands, names in pairs({
  a = "LOADI LOADF LOADK LOADKX LOADFALSE LFALSESKIP LOADTRUE GETUPVAL GETTABUP NEWTABLE CLOSURE",
  aB = "MOVE GETI GETFIELD ADDI ADDK SUBK MULK MODK POWK DIVK IDIVK BANDK BORK BXORK SHRI SHLI UNM BNOT NOT LEN SELF",
  aBC = "GETTABLE ADD SUB MUL MOD POW DIV IDIV BAND BOR BXOR SHL SHR",
  A = "SETUPVAL EQK EQI LTI LEI GTI GEI TEST RETURN1",
  AB = "EQ LT LE",
  B = "TESTSET",
}) do
  local found = { a = operands:find("a"), A = operands:find("A"), B = operands:find("B"), C = operands:find("C") }
  for name in names:gmatch("%S+") do
    OPERANDS[name] = found
  end
end

local SKIPS = { LFALSESKIP = true }
for name in ("EQ LT LE EQK EQI LTI LEI GTI GEI TEST TESTSET"):gmatch("%S+") do
  SKIPS[name] = true
end
local STOPS = { JMP = true, RETURN = true, RETURN0 = true, RETURN1 = true, TFORPREP = true, LFALSESKIP = true }

--- The first and last registers of the range that an instruction reads, and of the range that it writes.
---@param code tenon.Instruction[]
---@param position integer
---@return integer, integer, integer, integer
local function ranges_of(code, position)
  local instruction = code[position]
  local op, a, b, c = instruction.op, instruction.a, instruction.b, instruction.c
  -- An open list of values ends with the results of the instruction before.
  if op == "CALL" or op == "TAILCALL" then return a, b == 0 and code[position - 1].a - 1 or a + b - 1, a, a + c - 2 end
  if op == "RETURN" then return a, b == 0 and code[position - 1].a - 1 or a + b - 2, 0, -1 end
  if op == "VARARG" then return 0, -1, a, a + c - 2 end
  if op == "LOADNIL" then return 0, -1, a, a + b end
  if op == "SELF" then return 0, -1, a + 1, a + 1 end
  if op == "FORPREP" or op == "TFORPREP" then return a, a + 2, a + 3, a + 3 end
  if op == "FORLOOP" then return 0, -1, a + 3, a + 3 end
  if op == "TFORCALL" then return 0, -1, a + 4, a + 3 + c end
  return 0, -1, 0, -1
end

---@param first integer
---@param last integer
---@return integer
local function bits(first, last) return last < first and 0 or -1 << math.max(first, 0) & ~(-1 << math.max(last + 1, 0)) end

--- Finds where each of the 64 registers from `base` is live.
---@param prototype tenon.Prototype
---@param sources table<integer, integer[]> For each position, those that jump to it, negated if they do so before they run.
---@param base integer
---@return table<integer, integer>
local function find_live(prototype, sources, base)
  local code, live, kept, pending, captured = prototype.code, {}, {}, {}, 0
  for position, instruction in ipairs(code) do
    local first_read, last_read, first_written, last_written = ranges_of(code, position)
    local read, written = bits(first_read - base, last_read - base), bits(first_written - base, last_written - base)
    local operands = OPERANDS[instruction.op]
    if operands then
      if operands.a then written = written | 1 << instruction.a - base end
      if operands.A then read = read | 1 << instruction.a - base end
      if operands.B then read = read | 1 << instruction.b - base end
      if operands.C then read = read | 1 << instruction.c - base end
    end
    live[position], kept[position], pending[position] = read, ~written, position
  end
  local count = #pending
  local function reach(position, after)
    local through = position < 0 and after or after & kept[position]
    position = math.abs(position)
    local grown = live[position] | through
    if grown ~= live[position] then
      count = count + 1
      live[position], pending[count] = grown, position
    end
  end
  while count > 0 do
    local position = pending[count]
    count = count - 1
    if sources[position] then
      for _, source in ipairs(sources[position]) do
        reach(source, live[position])
      end
    end
    if position > 1 and not STOPS[code[position - 1].op] then reach(position - 1, live[position]) end
  end
  -- A closure may read the registers that it captures whenever it is called.
  for _, inner in pairs(prototype.prototypes) do
    for _, upvalue in pairs(inner.upvalues) do
      if upvalue.is_register then captured = captured | 1 << upvalue.index - base end
    end
  end
  live[0] = captured
  return live
end

--- Finds the loops that jumps make, and for each position the innermost of them that holds it.
---@param code tenon.Instruction[]
---@return table<integer, integer> ends
---@return table<integer, { first: integer, last: integer, outer: table? }> innermost
local function find_loops(code)
  local last_jumps, for_ends = {}, {}
  for position, instruction in ipairs(code) do
    local op, target = instruction.op, instruction.target or 0
    if op == "JMP" and target <= position then last_jumps[target] = position end
    if op == "FORLOOP" or op == "TFORLOOP" then for_ends[target - 1] = position end
  end
  -- Going backward, a loop takes in all those that start inside it. `later` holds the outermost ones so far.
  local ends, later = {}, {}
  for first = #code, 1, -1 do
    local last = math.max(last_jumps[first] or 0, for_ends[first] or 0)
    while #later > 0 and later[#later].first <= last do
      last = math.max(last, table.remove(later).last)
    end
    if last > 0 then later[#later + 1] = { first = first, last = last } end
    ends[first] = last_jumps[first] and last
  end
  local innermost, loop = {}, nil
  for position = 1, #code do
    while loop and loop.last < position do
      loop = loop.outer
    end
    if ends[position] then loop = { first = position, last = ends[position], outer = loop } end
    innermost[position] = loop
  end
  return ends, innermost
end

--- Sends a jump by way of the start of each loop that it enters in the middle.
---@param source integer
---@param target integer
---@param loop table? The innermost loop that holds the target.
function Flow:route(source, target, loop)
  local stop = target
  while loop and (source < loop.first or source > loop.last) do
    if loop.first < target then
      self.entries[loop.first] = self.entries[loop.first] or {}
      table.insert(self.entries[loop.first], { target = target, next = stop })
      self.detours[source], self.is_entry[target], stop = loop.first, true, loop.first
    end
    loop = loop.outer
  end
end

---@param prototype tenon.Prototype
---@return table<integer, { register: integer, name: string }[]>
local function find_declarations(prototype)
  local declarations, active = {}, {}
  for _, variable in ipairs(prototype.locals) do
    while #active > 0 and active[#active].last < variable.first do
      active[#active] = nil
    end
    declarations[variable.first] = declarations[variable.first] or {}
    if not variable.name:find("^%(") then
      table.insert(declarations[variable.first], { register = #active, name = variable.name })
    end
    active[#active + 1] = variable
  end
  return declarations
end

---@param register integer
---@param position integer
---@return boolean
function Flow:is_live(register, position)
  local live = self.live[register // 64 + 1]
  return register == self.spare or (live[position] | live[0]) >> register % 64 & 1 == 1
end

---@type table<tenon.Prototype, tenon.Flow>
local flows = setmetatable({}, { __mode = "k" })

---@param prototype tenon.Prototype
---@return tenon.Flow
return function(prototype)
  if flows[prototype] then return flows[prototype] end
  local code, sources = prototype.code, {}
  local ends, innermost = find_loops(code)
  local flow = setmetatable({ loop_ends = ends, detours = {}, entries = {}, is_entry = {}, live = {} }, Flow)
  local function link(source, target)
    sources[target] = sources[target] or {}
    table.insert(sources[target], source)
  end
  for position, instruction in ipairs(code) do
    if instruction.op == "JMP" then flow:route(position, instruction.target, innermost[instruction.target]) end
    if instruction.target then link(position, flow.detours[position] or instruction.target) end
    if SKIPS[instruction.op] then link(position, position + 2) end
  end
  -- What is live at an entry must last through the loop's start, whatever the instruction there writes.
  for first, entries in pairs(flow.entries) do
    for _, entry in ipairs(entries) do
      link(-first, entry.next)
    end
  end
  flow.spare = next(flow.detours) and prototype.register_count
  flow.declarations = find_declarations(prototype)
  for base = 0, prototype.register_count, 64 do
    flow.live[#flow.live + 1] = find_live(prototype, sources, base)
  end
  flows[prototype] = flow
  return flow
end
