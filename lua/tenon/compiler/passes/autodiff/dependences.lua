-- What is known of a body in SSA form: where its statements stand, and which elements they may touch.
local ir = require("tenon.compiler.ir")
local lowering = require("tenon.compiler.passes.autodiff.lowering")

local dependences = {}

---@class tenon.ir.Dependences
---@field origins table<tenon.ir.Variable, tenon.ir.Variables>
---@field definitions table<tenon.ir.Operand, tenon.ir.Statement> A counter's is its loop.
---@field homes table<tenon.ir.Operand, tenon.ir.Statement[]> The body that defines each variable but the parameters.
---@field parents table<table, tenon.ir.Statement> The statement around each statement and body.
---@field firsts table<tenon.ir.Statement, integer> Positions in the text.
---@field lasts table<tenon.ir.Statement, integer> That of the last statement inside, or its own.
---@field accesses table<tenon.ir.Variable, tenon.ir.Statement[]> The loads and writes of each origin, in order.
---@field writes table<tenon.ir.Variable, tenon.ir.Statement[]> Likewise, without the loads.
---@field partitions table<tenon.ir.Statement, table<tenon.ir.Variable, boolean>> The answers of `is_partitioned`.
local Dependences = {}
Dependences.__index = Dependences

local ACCESSES = { load = true, store = true, accumulate = true }

--- Comparing accesses takes quadratic time, so an origin with more of them is not examined.
local MOST_COMPARED = 16

---@param parameters tenon.ir.Variable[]
---@param program_body tenon.ir.Statement[]
---@return tenon.ir.Dependences
function dependences.new(parameters, program_body)
  local self = { definitions = {}, homes = {}, parents = {}, firsts = {}, lasts = {}, accesses = {}, writes = {} }
  self.origins = ir.origins({ name = "", parameters = parameters, body = lowering.expand(program_body) })
  self.partitions = {}
  local position = 0
  local function visit(body, parent)
    self.parents[body] = parent
    for _, statement in ipairs(body) do
      position = position + 1
      self.parents[statement], self.firsts[statement] = parent, position
      if statement.result and not statement.is_update then
        self.definitions[statement.result], self.homes[statement.result] = statement, statement.body or body
      end
      for origin in pairs(ACCESSES[statement.op] and self.origins[statement[1]] or {}) do
        self.accesses[origin], self.writes[origin] = self.accesses[origin] or {}, self.writes[origin] or {}
        table.insert(self.accesses[origin], statement)
        if statement.op ~= "load" then table.insert(self.writes[origin], statement) end
      end
      if statement.body then visit(statement.body, statement) end
      if statement.otherwise then visit(statement.otherwise, statement) end
      self.lasts[statement] = position
    end
  end
  visit(program_body, nil)
  return setmetatable(self, Dependences)
end

--- Whether a statement is `outer` or lies inside it. Nil stands for the whole program.
---@param outer tenon.ir.Statement?
---@param statement tenon.ir.Statement
---@return boolean
function Dependences:contains(outer, statement)
  local position = self.firsts[statement]
  return not outer or (position >= self.firsts[outer] and position <= self.lasts[outer])
end

---@param outer tenon.ir.Statement
---@param operand tenon.ir.Operand?
---@return boolean
function Dependences:defines(outer, operand)
  local definition = self.definitions[operand]
  return definition ~= nil and self:contains(outer, definition)
end

--- Whether one of some statements, which are in order, lies inside `outer` and after a position.
---@param statements tenon.ir.Statement[]?
---@param position integer
---@param outer tenon.ir.Statement? It begins no later than the position.
---@return boolean
function Dependences:any_after(statements, position, outer)
  if not statements then return false end
  local low, high = 1, #statements + 1
  while low < high do
    local middle = (low + high) // 2
    if self.firsts[statements[middle]] > position then
      high = middle
    else
      low = middle + 1
    end
  end
  return statements[low] ~= nil and self:contains(outer, statements[low])
end

--- Whether two tensor variables may show the same origin.
---@param a tenon.ir.Operand
---@param b tenon.ir.Operand
---@return boolean
function Dependences:may_alias(a, b)
  for origin in pairs(self.origins[a]) do
    if self.origins[b][origin] then return true end
  end
  return false
end

---@param tensor tenon.ir.Operand
---@param origins tenon.ir.Variables
---@return boolean
function Dependences:shows_only(tensor, origins)
  for origin in pairs(self.origins[tensor]) do
    if not origins[origin] then return false end
  end
  return true
end

--- The loops around a statement, from the inside out, up to but without `outer`.
---@param statement tenon.ir.Statement
---@param outer tenon.ir.Statement?
---@return tenon.ir.Statement[]
function Dependences:loops_around(statement, outer)
  local loops, parent = {}, self.parents[statement]
  while parent and parent ~= outer do
    if parent.op ~= "if" then loops[#loops + 1] = parent end
    parent = self.parents[parent]
  end
  return loops
end

--- Follows an access through the views that `outer` takes, and gives the tensor that they start from and its indices.
---@param access tenon.ir.Statement
---@param outer tenon.ir.Statement?
---@return tenon.ir.Variable
---@return tenon.ir.Operand[]
function Dependences:address(access, outer)
  local tensor = access[1] --[[@as tenon.ir.Variable]]
  local indices = { table.unpack(access, 2, 1 + tensor.ndim) }
  local view = self.definitions[tensor]
  while view and (view.op == "row" or view.op == "move") and self:contains(outer, view) do
    if view.op == "row" then table.insert(indices, 1, view[2]) end
    tensor = view[1] --[[@as tenon.ir.Variable]]
    view = self.definitions[tensor]
  end
  return tensor, indices
end

--- Writes an index as a loop's counter, running up or down, plus a constant, if it is one.
---@param index tenon.ir.Operand
---@param loop tenon.ir.Statement
---@return tenon.ir.Variable? counter
---@return integer? offset
function Dependences:as_counter(index, loop)
  if index == loop.result then return loop.result, 0 end
  local definition = self.definitions[index]
  if not definition or (definition.op ~= "add" and definition.op ~= "sub") then return nil end
  local x, y, is_sum = definition[1], definition[2], definition.op == "add"
  local last = not is_sum and y == loop.result and self.definitions[x]
  if last and last.op == "sub" and last[1] == loop[1] and last[2] == 1 then return definition.result, 0 end
  if is_sum and math.type(x) then
    x, y = y, x
  end
  if not math.type(y) then return nil end
  local counter, offset = self:as_counter(x, loop)
  return counter, offset and (is_sum and offset + y or offset - y)
end

--- Whether no two iterations of a loop touch the same element of an origin.
---@param loop tenon.ir.Statement
---@param origin tenon.ir.Variable
---@return boolean
function Dependences:is_partitioned(loop, origin)
  local known = self.partitions[loop] or {}
  if known[origin] == nil then known[origin] = self:defines(loop, origin) or self:finds_partition(loop, origin) end
  self.partitions[loop] = known
  return known[origin]
end

--- Looks for a dim whose index is the same function of the counter at every access.
---@param loop tenon.ir.Statement
---@param origin tenon.ir.Variable
---@return boolean
function Dependences:finds_partition(loop, origin)
  local viewed, dims = nil, {}
  for _, access in ipairs(self.accesses[origin] or {}) do
    if self:contains(loop, access) then
      local tensor, indices = self:address(access, loop)
      if self:defines(loop, tensor) or (viewed and tensor ~= viewed) then return false end
      for dim, index in ipairs(indices) do
        local counter, offset = self:as_counter(index, loop)
        local before = dims[dim]
        local agrees = not viewed or (before and before.counter == counter and before.offset == offset)
        -- A negative index counts from the end, where another iteration may be.
        dims[dim] = counter and offset >= 0 and agrees and { counter = counter, offset = offset } or nil
      end
      viewed = tensor
    end
  end
  return not viewed or next(dims) ~= nil
end

--- Whether two accesses start from one tensor, and have different constant indices in some dim.
---@param a tenon.ir.Statement
---@param b tenon.ir.Statement
---@return boolean
function Dependences:are_apart(a, b)
  local tensor, indices = self:address(a)
  local other, others = self:address(b)
  for dim, index in ipairs(tensor == other and indices or {}) do
    if math.type(index) and math.type(others[dim]) and index ~= others[dim] and (index < 0) == (others[dim] < 0) then
      return true
    end
  end
  return false
end

--- Whether no element of an origin is touched twice.
---@param origin tenon.ir.Variable
---@return boolean
function Dependences:is_touched_once(origin)
  local accesses = self.accesses[origin] or {}
  if #accesses > MOST_COMPARED then return false end
  for i, access in ipairs(accesses) do
    for _, loop in ipairs(self:loops_around(access)) do
      if not self:is_partitioned(loop, origin) then return false end
    end
    for k = 1, i - 1 do
      if not self:are_apart(accesses[k], access) then return false end
    end
  end
  return true
end

local STEPS = { add = true, sub = true, mul = true, neg = true }

--- Whether an index moves with a loop's counter: by sums and products, or through anything if `is_loose`.
---@param index tenon.ir.Operand
---@param loop tenon.ir.Statement
---@param is_loose boolean
---@param seen tenon.ir.Variables
---@return boolean
function Dependences:moves_with(index, loop, is_loose, seen)
  if seen[index] or not self:defines(loop, index) then return false end
  local definition = self.definitions[index]
  seen[index] = true
  if definition == loop then return true end
  for _, operand in ipairs((STEPS[definition.op] or is_loose and definition.op == "load") and definition or {}) do
    if self:moves_with(operand, loop, is_loose, seen) then return true end
  end
  return false
end

--- Guesses whether an access comes back to the same elements again and again, as to a filter's weights.
---@param access tenon.ir.Statement
---@return boolean
function Dependences:revisits(access)
  local _, indices = self:address(access)
  for depth, loop in ipairs(self:loops_around(access)) do
    local moves = false
    for _, index in ipairs(indices) do
      moves = moves or self:moves_with(index, loop, depth > 1, {})
    end
    if not moves then return true end
  end
  return false
end

return dependences
