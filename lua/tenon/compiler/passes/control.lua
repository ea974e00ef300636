-- Tidies control flow: it drops unreachable statements, breaks that go where the code would go anyway, and blocks that
-- nothing leaves. What follows a branch that cannot go on is moved out of the other branch.

--- The place just after a `block`, a `for` or a `loop`, which a `break` of it reaches.
---@alias tenon.Exit tenon.ir.Statement

--- Goes through a body backward, and sends each `break` the shortest way.
---@param body tenon.ir.Statement[]
---@param following tenon.Exit? The place that running off the body's end reaches, if a `break` could reach it too.
---@param same_as table<tenon.Exit, tenon.Exit> For a block, a place further out that its end leads straight to.
---@param nearest table<tenon.Exit, tenon.Exit> For a place, the innermost loop around here whose end leads straight to it.
local function shorten(body, following, same_as, nearest)
  for i = #body, 1, -1 do
    local statement = body[i]
    local op = statement.op
    if op == "break" then
      local place = same_as[statement.target] or statement.target
      statement.target = place ~= following and (nearest[place] or place) or nil
      following = place
    elseif op == "if" then
      shorten(statement.body, following, same_as, nearest)
      shorten(statement.otherwise, following, same_as, nearest)
      following = nil
    elseif op == "block" then
      same_as[statement] = following
      shorten(statement.body, following or statement, same_as, nearest)
      following = nil
    elseif statement.body then
      local place = following or statement
      local outer = nearest[place]
      same_as[statement], nearest[place] = following, not statement.parallel and statement or nil
      shorten(statement.body, nil, same_as, nearest)
      nearest[place], following = outer, nil
    else
      following = nil
    end
  end
end

--- Appends the statements of a body that can be reached, and says whether the code can run off its end.
---@param body tenon.ir.Statement[]
---@param kept tenon.ir.Statement[]
---@param is_left table<tenon.ir.Statement, true> The targets of the breaks so far.
---@return boolean
local function flatten(body, kept, is_left)
  for _, statement in ipairs(body) do
    local op = statement.op
    local goes_on
    if op == "break" then
      kept[#kept + 1], goes_on = statement.target and statement, not statement.target
      if statement.target then is_left[statement.target] = true end
    elseif op == "if" then
      local taken, other = {}, {}
      local taken_goes_on, other_goes_on =
        flatten(statement.body, taken, is_left), flatten(statement.otherwise, other, is_left)
      local moved = not taken_goes_on and other or not other_goes_on and taken or {}
      statement.body, statement.otherwise = moved == taken and {} or taken, moved == other and {} or other
      if #taken + #other > 0 then kept[#kept + 1] = statement end
      table.move(moved, 1, #moved, #kept + 1, kept)
      goes_on = taken_goes_on or other_goes_on
    elseif statement.body then
      local inner = {}
      local runs_off = flatten(statement.body, inner, is_left)
      statement.body = inner
      if op == "block" and not is_left[statement] then
        table.move(inner, 1, #inner, #kept + 1, kept)
      else
        kept[#kept + 1] = statement
      end
      goes_on = is_left[statement] or op == "for" or (op == "block" and runs_off)
    else
      kept[#kept + 1], goes_on = statement, op ~= "fail"
    end
    if not goes_on then return false end
  end
  return true
end

---@param program tenon.ir.Program
return function(program)
  local body = {}
  shorten(program.body, nil, {}, {})
  flatten(program.body, body, {})
  program.body = body
end
