-- Gives loops a fast path for the flags that nearly always hold, such as that `math.floor` gave an integer. Where such
-- a flag is first read, the rest of the body is put in a branch that knows it to be true, and a copy handles the other
-- case. Only the fast path is split again, and only within a budget, so the program at most triples.
local ir = require("tenon.compiler.ir")

local MAX_COPIED = 200

--- Counts how often a body mentions each variable, and gives its number of statements, and whether one is parallel.
---@param body tenon.ir.Statement[]
---@param mentions table<tenon.ir.Variable, integer>
---@return integer
---@return boolean
local function survey(body, mentions)
  local count, has_parallel = 0, false
  ir.walk(body, function(statement)
    count, has_parallel = count + 1, has_parallel or statement.parallel or false
    for i = 0, #statement do
      local variable = i == 0 and statement.result or statement[i]
      if type(variable) == "table" then mentions[variable] = (mentions[variable] or 0) + 1 end
    end
  end)
  return count, has_parallel
end

---@class tenon.FastPaths
---@field mentions table<tenon.ir.Variable, integer> In the whole program.
---@field budget integer How many more statements may be copied.
---@field has_split boolean?
local Pass = {}
Pass.__index = Pass

--- Moves a body's statements from `first` on into a branch on the flags. Gives the fast path, unless it is too large.
---@param body tenon.ir.Statement[]
---@param first integer
---@param flags tenon.ir.Variable[]
---@return tenon.ir.Statement[]?
function Pass:split(body, first, flags)
  if #body - first >= MAX_COPIED then return nil end
  local rest, inside, own, known = table.move(body, first, #body, 1, {}), {}, {}, {}
  local count, has_parallel = survey(rest, inside)
  if has_parallel or count > math.min(MAX_COPIED, self.budget) then return nil end
  self.budget, self.has_split = self.budget - count, true
  for variable in pairs(ir.assigned_in(rest)) do
    own[variable] = inside[variable] == self.mentions[variable] and ir.like(variable) or nil
  end
  local slow, where, condition = ir.copy(rest, own), rest[1].where, flags[1]
  survey(slow, self.mentions)
  for i = #body, first, -1 do
    body[i] = nil
  end
  for i, flag in ipairs(flags) do
    known[flag] = true
    if i > 1 then
      body[#body + 1] = { op = "and", result = ir.variable("bool"), where = where, condition, flag }
      condition = body[#body].result
    end
  end
  body[#body + 1] = { op = "if", body = ir.copy(rest, known), otherwise = slow, where = where, condition }
  return body[#body].body
end

--- Whether a statement, or one inside it, reads a flag of the set.
---@param statement tenon.ir.Statement
---@param is_flag table<tenon.ir.Variable, true>
---@return boolean
local function reads_any(statement, is_flag)
  local is_found = false
  ir.walk({ statement }, function(inner)
    for i = 1, #inner do
      is_found = is_found or is_flag[inner[i]] or false
    end
  end)
  return is_found
end

---@param body tenon.ir.Statement[]
---@param is_in_loop boolean
function Pass:visit(body, is_in_loop)
  local flags, is_flag = {}, {}
  for i, statement in ipairs(body) do
    if #flags > 0 and reads_any(statement, is_flag) then
      local fast = self:split(body, i, flags)
      if fast then return self:visit(fast, true) end
      flags, is_flag = {}, {}
    end
    local result = statement.result
    if is_in_loop and result and result.is_likely then
      flags[#flags + 1], is_flag[result] = result, true
    end
    if statement.body then self:visit(statement.body, is_in_loop or statement.op == "for" or statement.op == "loop") end
    if statement.otherwise then self:visit(statement.otherwise, is_in_loop) end
  end
end

--- Says whether it changed the program, which then needs cleaning up.
---@param program tenon.ir.Program
---@return boolean
return function(program)
  local pass = setmetatable({ mentions = {} }, Pass)
  pass.budget = 2 * survey(program.body, pass.mentions)
  pass:visit(program.body, false)
  return pass.has_split or false
end
