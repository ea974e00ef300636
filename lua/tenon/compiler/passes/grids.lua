-- Splits a program between the host and a device. Each outermost parallel loop becomes a launch, and so does each run of
-- other statements that touch elements, as a single thread. The host keeps the arithmetic and the loops around them.
--
-- A `launch` statement has the count as its first operand and the arguments of its `grid` as the rest.
local builder = require("tenon.compiler.ir.builder")
local independence = require("tenon.compiler.passes.independence")
local ir = require("tenon.compiler.ir")
local nests = require("tenon.compiler.passes.nests")
local regions = require("tenon.compiler.ir.regions")

---@class tenon.Splitter
---@field program tenon.ir.Program
---@field b tenon.ir.Builder
---@field reads table<tenon.ir.Variable, integer> How often the whole program reads each.
---@field loop_depth integer Of the host's loops around the statement at hand.
---@field can_stop boolean
local Splitter = {}
Splitter.__index = Splitter

local ON_DEVICE = { load = true, store = true, accumulate = true, elementwise = true }

local function is_parallel(statement) return statement.parallel end
local function needs_device(statement) return ON_DEVICE[statement.op] end

--- The variables that a body assigns, and whose values may be read after it.
---@param body tenon.ir.Statement[]
---@param is_exposed table<tenon.ir.Variable, true>
---@return tenon.ir.Variable[]
function Splitter:live_out(body, is_exposed)
  local own_reads, is_listed, live = regions.count_reads(body), {}, {}
  ir.walk(body, function(statement)
    local variable = statement.result
    if not variable or is_listed[variable] then return end
    local is_carried = self.loop_depth > 0 and is_exposed[variable]
    if is_carried or (self.reads[variable] or 0) > (own_reads[variable] or 0) then
      live[#live + 1], is_listed[variable] = variable, true
    end
  end)
  return live
end

--- A grid whose parameters are the variables that `body` reads before it assigns them.
---@param body tenon.ir.Statement[]
---@param index tenon.ir.Variable
---@return tenon.ir.Grid
function Splitter:grid(body, index)
  local parameters = regions.exposed_reads(body, { [index] = true })
  return { name = self.program.name, parameters = parameters, index = index, body = body, can_stop = self.can_stop }
end

--- Emits a launch, and gives it.
---@param grid tenon.ir.Grid
---@param count tenon.ir.Operand
---@param threads integer?
---@return tenon.ir.Statement
function Splitter:launch(grid, count, threads)
  return self.b:emit({ op = "launch", grid = grid, threads = threads, count, table.unpack(grid.parameters) })
end

--- Gives a tensor with an element for each of some variables, through which a launch hands their values to the host.
---@param variables tenon.ir.Variable[]
---@return table<tenon.ir.Variable, tenon.ir.Variable>
function Splitter:cells_for(variables)
  local cells = {}
  for _, variable in ipairs(variables) do
    cells[variable] = self.b:scratch(variable.type, {})
  end
  return cells
end

--- Launches statements as one thread. Gives false if they change anything that only the host can hold.
---@param body tenon.ir.Statement[]
---@return boolean
function Splitter:try_serial(body)
  local exposed, is_exposed = regions.exposed_reads(body, {})
  local live = self:live_out(body, is_exposed)
  for _, variable in ipairs(live) do
    if variable.type == "tensor" or variable.type == "stack" then return false end
  end
  for _, variable in ipairs(exposed) do
    if variable.type == "stack" then return false end
  end
  if regions.breaks_out(body) then return false end
  local cells, inside = self:cells_for(live), builder.new(ir.copy(body))
  for _, variable in ipairs(live) do
    inside:store(cells[variable], {}, variable)
  end
  self:launch(self:grid(inside.body, ir.variable("int64")), 1)
  for _, variable in ipairs(live) do
    self.b:assign(variable, "load", cells[variable])
  end
  return true
end

--- Gives a copy of a parallel loop's body in which sums that iterations may share are atomic. Each iteration adds its
--- own part of a reduction to a cell.
---@param loop tenon.ir.Statement
---@param cells table<tenon.ir.Variable, tenon.ir.Variable>
---@return tenon.ir.Statement[]
local function with_atomic_sums(loop, cells)
  local inside, shares_sums = builder.new(), regions.any({ loop }, function(inner) return inner.shares_sums end)
  for _, reduction in ipairs(loop.reduces or {}) do
    assert(reduction.op == "add" and reduction.variable.type == "float64", "a grid can only sum floats")
    inside:assign(reduction.variable, "move", 0.0)
  end
  for _, statement in ipairs(ir.copy(loop.body)) do
    inside:emit(statement)
  end
  ir.walk(
    inside.body,
    function(statement) statement.is_shared = statement.op == "accumulate" and shares_sums or nil end
  )
  for _, reduction in ipairs(loop.reduces or {}) do
    inside:store(cells[reduction.variable], {}, reduction.variable, "accumulate").is_shared = true
  end
  return inside.body
end

--- Launches a parallel loop. Gives false if its iterations share a stack.
---@param loop tenon.ir.Statement
---@return boolean
function Splitter:try_parallel(loop)
  for _, variable in ipairs((regions.exposed_reads(loop.body, {}))) do
    if variable.type == "stack" then return false end
  end
  local b, totals = self.b, {}
  for i, reduction in ipairs(loop.reduces or {}) do
    totals[i] = reduction.variable
  end
  local cells = self:cells_for(totals)
  local body = with_atomic_sums(loop, cells)
  local plain = self:grid(body, loop.result)
  local nest = nests.collapse(b, { op = "for", result = loop.result, body = body, loop[1] })
  local launch = self:launch(self:grid(nest.body, nest.index), nest.count)
  -- Where tensors overlap, one thread runs the loop as it was written. So it does where an inner loop is empty.
  launch.serial = { op = "launch", grid = plain, threads = 1, loop[1], table.unpack(plain.parameters) }
  launch.apart = regions.tensors_to_keep_apart(plain)
  for _, total in ipairs(totals) do
    b:assign(total, "add", total, b:load("float64", cells[total], {}))
  end
  return true
end

--- Has the host run a statement, and launch what is inside it.
---@param statement tenon.ir.Statement
function Splitter:keep_on_host(statement)
  self.b:emit(statement)
  if not statement.body then return end
  local repeats = (statement.op == "for" or statement.op == "loop") and 1 or 0
  self.loop_depth = self.loop_depth + repeats
  for _, field in ipairs({ "body", "otherwise" }) do
    local whole = statement[field]
    statement[field] = whole and {}
    if whole then self.b:inside(statement[field], self.split, self, whole) end
  end
  self.loop_depth = self.loop_depth - repeats
end

--- Splits statements that hold no parallel loop.
---@param run tenon.ir.Statement[]
function Splitter:split_serial(run)
  if not regions.any(run, needs_device) then
    for _, statement in ipairs(run) do
      self.b:emit(statement)
    end
  elseif not self:try_serial(run) then
    for _, statement in ipairs(run) do
      if not (regions.any({ statement }, needs_device) and self:try_serial({ statement })) then
        self:keep_on_host(statement)
      end
    end
  end
end

--- Whether a stack is used in a loop that the device would run.
---@param stack tenon.ir.Variable
---@param rest tenon.ir.Statement[]
---@return boolean
local function is_used_on_device(stack, rest)
  return regions.any(rest, function(statement)
    local is_loop = statement.op == "for" or statement.op == "loop"
    if not is_loop or (not statement.parallel and regions.any(statement.body, is_parallel)) then return false end
    return regions.any(statement.body, function(inner) return inner[1] == stack end)
  end)
end

---@param body tenon.ir.Statement[]
function Splitter:split(body)
  local run = {}
  for position, statement in ipairs(body) do
    local rest = statement.op == "stack" and table.move(body, position, #body, 1, {})
    if rest and is_used_on_device(statement.result, rest) then
      return self:split_serial(table.move(rest, 1, #rest, #run + 1, run))
    end
    if regions.any({ statement }, is_parallel) then
      self:split_serial(run)
      run = {}
      if not (statement.parallel and self:try_parallel(statement)) then self:keep_on_host(statement) end
    else
      run[#run + 1] = statement
    end
  end
  self:split_serial(run)
end

local function keeps_loop_serial(statement) return statement.parallel or statement.op == "push" or statement.op == "pop" end

--- A thread of a device is slow, so a numeric `for` becomes parallel too where that is sure to change nothing. One in a
--- serial loop does not, since it would be launched again and again, however short it is.
---@param program tenon.ir.Program
---@param body tenon.ir.Statement[]
local function mark_independent_loops(program, body)
  for _, statement in ipairs(body) do
    if statement.op == "for" and not statement.parallel and not regions.any(statement.body, keeps_loop_serial) then
      local _, is_exposed = regions.exposed_reads(statement.body, { [statement.result] = true })
      local carries = regions.any(statement.body, function(inner) return is_exposed[inner.result] end)
      statement.parallel = not carries and independence.holds(program, statement) or nil
    end
    if statement.parallel or statement.op == "if" or statement.op == "block" then
      mark_independent_loops(program, statement.body)
      mark_independent_loops(program, statement.otherwise or {})
    end
  end
end

---@param program tenon.ir.Program
---@param can_stop boolean Whether the host waits for each launch, to raise its errors and to be able to stop it.
---@return tenon.ir.Program host
return function(program, can_stop)
  program = ir.copy_program(program)
  mark_independent_loops(program, program.body)
  local fields = { b = builder.new(), loop_depth = 0, can_stop = can_stop }
  local splitter = setmetatable(fields, Splitter)
  splitter.program, splitter.reads = program, regions.count_reads(program.body)
  splitter:split(program.body)
  return { name = program.name, parameters = program.parameters, body = splitter.b.body }
end
