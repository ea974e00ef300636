-- Keeps the bounds checks that a derivative would lose. It may run in the program's place, so it must fail where that does.
--
-- An access hands its `checks` on to its copies, and to the access of its shadow at the same indices. Nearly always one
-- of those is left in the derivative. For the others, the derivative is made again with the checks written out.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

local OUT_OF_RANGE = "index %%d is out of range for dim %d of size %%d"

---@param statement tenon.ir.Statement
---@return integer
local function count_indices(statement)
  local op = statement.op
  if op == "row" then return 1 end
  return (op == "load" or op == "store" or op == "accumulate") and not statement.cannot_fail and statement[1].ndim or 0
end

---@param b tenon.ir.Builder
---@param access tenon.ir.Statement
local function write_check(b, access)
  local tensor = access[1] --[[@as tenon.ir.Variable]]
  b.where = access.where
  for dim = 0, count_indices(access) - 1 do
    local index, size = access[2 + dim], b:size(tensor, dim)
    local is_outside = b:op("or", b:op("lt", index, b:op("neg", size)), b:op("le", size, index))
    b:fail_if(is_outside, OUT_OF_RANGE:format(dim), index, size)
  end
end

--- Numbers the accesses from `count` on, writes out the checks of those that `is_written`, and gives the new count.
---@param body tenon.ir.Statement[]
---@param is_written table<integer, true>
---@param count integer
---@return integer
local function number_accesses(body, is_written, count)
  local b = builder.new()
  for _, statement in ipairs(body) do
    if count_indices(statement) > 0 then
      count = count + 1
      statement.checks = { count }
      if is_written[count] then write_check(b, statement) end
    end
    if statement.body then count = number_accesses(statement.body, is_written, count) end
    if statement.otherwise then count = number_accesses(statement.otherwise, is_written, count) end
    b.body[#b.body + 1] = statement
  end
  table.move(b.body, 1, #b.body, 1, body)
  return count
end

--- Gives what `derive` gives. That must call `track` on the body that it starts from, before it removes anything.
---@generic T
---@param derive fun(track: fun(body: tenon.ir.Statement[])): tenon.ir.Program, T
---@return tenon.ir.Program
---@return T
return function(derive)
  local is_written, count = {}, 0
  while true do
    local derived, result = derive(function(body) count = number_accesses(body, is_written, 0) end)
    local is_kept, is_complete = {}, true
    ir.walk(derived.body, function(statement)
      for _, number in ipairs(statement.checks or {}) do
        is_kept[number] = true
      end
    end)
    for number = 1, count do
      if not (is_kept[number] or is_written[number]) then
        is_written[number], is_complete = true, false
      end
    end
    if is_complete then return derived, result end
  end
end
