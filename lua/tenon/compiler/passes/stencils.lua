-- The gradient of a stencil adds to neighbouring elements of one row, so its iterations overlap and cannot be vectorised.
-- This pass leaves one such sum in the loop. The terms of the others wait in scratch, and later loops add them.
-- That changes the order of the sums, which `accumulate` allows. Different parameters must not overlap.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

--- Below this count, scratch and more loops cost more than vectors save.
local SHORTEST_LOOP = 24

--- A value that depends on no element: `key` names it apart from `offset`, and it changes by `step` in each iteration.
---@alias tenon.ir.IndexForm { key: string, offset: integer, step: integer, root: tenon.ir.Variable? }

---@alias tenon.ir.FormOf fun(operand: tenon.ir.Operand): tenon.ir.IndexForm|false

---@param statement tenon.ir.Statement
---@param form_of tenon.ir.FormOf
---@return tenon.ir.IndexForm|false
local function form_of_result(statement, form_of)
  local op, forms, names = statement.op, {}, { statement.op, statement.name or statement.dim }
  if not (op == "row" or ir.is_pure(statement)) or statement.result.type:find("float") then return false end
  for k, operand in ipairs(statement) do
    forms[k] = form_of(operand)
    if not forms[k] or (forms[k].step ~= 0 and op ~= "add" and op ~= "sub" and op ~= "move") then return false end
    names[#names + 1] = forms[k].key .. "+" .. forms[k].offset
  end
  local a, b, sign = forms[1], forms[2], op == "sub" and -1 or 1
  if op == "move" then return a end
  if op ~= "add" and op ~= "sub" then
    return { key = ("(%s)"):format(table.concat(names, " ")), offset = 0, step = 0, root = a.root }
  end
  local key = b.key == "" and a.key or ("(%s %s %s)"):format(a.key, op, b.key)
  return { key = key, offset = a.offset + sign * b.offset, step = a.step + sign * b.step }
end

--- Gives nil for a loop that could not be vectorised anyway: one with control flow, a stack, or a recurrence.
---@param loop tenon.ir.Statement
---@return tenon.ir.FormOf?
local function find_forms(loop)
  ---@type table<tenon.ir.Operand, tenon.ir.IndexForm|false>
  local forms = { [loop.result] = { key = "counter", offset = 0, step = 1 } }
  local assigned = ir.assigned_in(loop.body)
  local function form_of(operand)
    if math.type(operand) == "integer" then return { key = "", offset = operand, step = 0 } end
    if assigned[operand] or forms[operand] then return forms[operand] or false end
    return { key = tostring(operand), offset = 0, step = 0, root = operand }
  end
  for _, statement in ipairs(loop.body) do
    local op, result = statement.op, statement.result
    if statement.body or op == "break" or op == "push" or op == "pop" or op == "scratch" then return nil end
    for _, operand in ipairs(statement) do
      if assigned[operand] and forms[operand] == nil and not (op == "add" and operand == result) then return nil end
    end
    if result and forms[result] ~= nil then return nil end
    if result then forms[result] = form_of_result(statement, form_of) end
  end
  return form_of
end

--- Sorts the sums that must wait into rounds, none of which has two for one row.
---@param loop tenon.ir.Statement
---@param form_of tenon.ir.FormOf
---@return tenon.ir.Statement[][]
local function find_rounds(loop, form_of)
  local rounds, round_of, offsets_in = {}, {}, {}
  for _, sum in ipairs(loop.body) do
    local last = sum.op == "accumulate" and #sum > 2 and form_of(sum[#sum - 1])
    local row = last and math.abs(last.step) == 1 and last.key
    for k = 1, row and #sum - 2 or 0 do
      local form = form_of(sum[k])
      row = row and form and form.step == 0 and ("%s %s+%d"):format(row, form.key, form.offset)
    end
    if last and row then
      local place = row .. " " .. last.offset
      if not round_of[place] then
        round_of[place], offsets_in[row] = offsets_in[row] or 0, (offsets_in[row] or 0) + 1
      end
      local round = round_of[place]
      if round > 0 then
        rounds[round] = rounds[round] or {}
        table.insert(rounds[round], sum)
      end
    end
  end
  return rounds
end

--- Lists the pairs of tensor variables that must show different origins for the sums to wait. Gives nil if none can.
---@param loop tenon.ir.Statement
---@param waits table<tenon.ir.Statement, true>
---@param form_of tenon.ir.FormOf
---@param origins table<tenon.ir.Variable, tenon.ir.Variables>
---@return tenon.ir.Variable[][]?
local function find_clashes(loop, waits, form_of, origins)
  local clashes = {}
  for _, sum in ipairs(loop.body) do
    for _, access in ipairs(waits[sum] and loop.body or {}) do
      local may_alias = false
      for origin in pairs((access.op == "load" or access.op == "store") and origins[access[1]] or {}) do
        may_alias = may_alias or origins[sum[1]][origin]
      end
      if may_alias then
        local root, other = form_of(sum[1]).root, (form_of(access[1]) or {}).root
        if not other or other == root then return nil end
        clashes[#clashes + 1] = { root, other }
      end
    end
  end
  return clashes
end

---@param b tenon.ir.Builder
---@param loop tenon.ir.Statement
---@param rounds tenon.ir.Statement[][]
---@param waits table<tenon.ir.Statement, true>
---@param form_of tenon.ir.FormOf
local function emit_split(b, loop, rounds, waits, form_of)
  local terms, last, model = {}, b:op("sub", loop[1], 1), rounds[1][1]
  for _, sum in ipairs(loop.body) do
    if waits[sum] then terms[sum[#sum]] = terms[sum[#sum]] or b:scratch("float64", { loop[1] }) end
  end
  --- The copies share the loop's variables. Scratch is walked in the direction of the rows, as vectors need.
  local function repeat_loop(fill)
    b:count(loop[1], function(counter)
      b:assign(loop.result, "move", counter)
      fill(form_of(model[#model - 1]).step < 0 and b:op("sub", last, counter) or counter)
    end)
  end
  repeat_loop(function(place)
    for _, statement in ipairs(loop.body) do
      local term = statement[#statement]
      b:emit(waits[statement] and { op = "store", terms[term], place, term } or ir.copy({ statement })[1])
    end
  end)
  for _, round in ipairs(rounds) do
    repeat_loop(function(place)
      for _, statement in ipairs(loop.body) do
        if statement.result and form_of(statement.result) then b:emit(ir.copy({ statement })[1]) end
      end
      for _, sum in ipairs(round) do
        local copy = ir.copy({ sum })[1]
        copy[#copy] = b:load("float64", terms[sum[#sum]], { place })
        b:emit(copy)
      end
    end)
  end
end

--- Emits a loop, which is split if it is a stencil's. `tags` makes a variable for each tensor variable that it is asked for.
---@param b tenon.ir.Builder
---@param loop tenon.ir.Statement
---@param origins table<tenon.ir.Variable, tenon.ir.Variables>
---@param tags table<tenon.ir.Variable, tenon.ir.Variable>
local function emit_loop(b, loop, origins, tags)
  local form_of, waits = not loop.parallel and find_forms(loop), {}
  local rounds = form_of and find_rounds(loop, form_of) or {}
  for _, round in ipairs(rounds) do
    for _, sum in ipairs(round) do
      waits[sum] = true
    end
  end
  local clashes = form_of and rounds[1] and find_clashes(loop, waits, form_of, origins)
  if not (form_of and clashes) then return b:emit(loop) end
  local is_split = b:op("le", SHORTEST_LOOP, loop[1])
  for _, clash in ipairs(clashes) do
    is_split = b:op("and", is_split, b:op("ne", tags[clash[1]], tags[clash[2]]))
  end
  b:branch(is_split, function() emit_split(b, loop, rounds, waits, form_of) end, function()
    b:count(loop[1], function(counter)
      b:assign(loop.result, "move", counter)
      table.move(loop.body, 1, #loop.body, #b.body + 1, b.body)
    end)
  end)
end

--- Changes a program in place.
---@param program tenon.ir.Program
---@return tenon.ir.Program
return function(program)
  local origins = ir.origins(program)
  local tags = setmetatable({}, {
    __index = function(known, tensor) return rawset(known, tensor, ir.variable("int64", "origin"))[tensor] end,
  })
  local function rewrite(body, visit)
    local b = builder.new()
    for _, statement in ipairs(body) do
      b.where, statement.body = statement.where, statement.body and rewrite(statement.body, visit)
      statement.otherwise = statement.otherwise and rewrite(statement.otherwise, visit)
      visit(b, statement)
    end
    return b.body
  end
  program.body = rewrite(program.body, function(b, statement)
    if statement.op == "for" then return emit_loop(b, statement, origins, tags) end
    b:emit(statement)
  end)
  if not next(tags) then return program end

  -- A tag holds the number of the origin that its tensor variable shows.
  local start, count = builder.new(), #program.parameters
  for i, parameter in ipairs(program.parameters) do
    if parameter.type == "tensor" then start:assign(tags[parameter], "move", i) end
  end
  local body = rewrite(program.body, function(b, statement)
    local result = b:emit(statement).result
    if not (result and result.type == "tensor") then return end
    count = count + 1
    b:assign(tags[result], "move", statement.op == "scratch" and count or tags[statement[1]])
  end)
  program.body = table.move(body, 1, #body, #start.body + 1, start.body)
  return program
end
