-- Shows that the iterations of each parallel loop are independent, or refuses the loop.
--
-- No local may be carried. Each tensor from outside the loop that it writes must have a dim in which all its accesses
-- stay within a window that moves with the index, clear of the other iterations' windows. A negative index counts from
-- the end, so two windows could still meet. Where that may happen, the loop gets a serial copy for such calls.
local affine = require("tenon.compiler.passes.affine")
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

local CARRIES = "%s: the parallel loop at %s assigns %s, which another iteration or the code after the loop reads; "
  .. "use a numeric for, or write each iteration's result to its own element"
local SHARES = "%s: another iteration of the parallel loop at %s may touch what this writes to %s%s; "
  .. "use a numeric for, or give every access the loop's index in the same dim"

---@param variable { name: string? }
---@param fallback string
---@return string
local function quoted(variable, fallback) return variable.name and "'" .. variable.name .. "'" or fallback end

--- The index of each dim that rows have taken off a tensor, or false where that is not one affine form.
---@alias tenon.Prefix (tenon.Affine|false)[]

--- Adds one more way in which a variable comes to show a tensor, and says whether that changed anything.
---@param views table<tenon.ir.Variable, tenon.Prefix>
---@param root tenon.ir.Variable
---@param prefix tenon.Prefix
---@return boolean
local function add_view(views, root, prefix)
  local known, has_changed = views[root], not views[root]
  views[root] = known or prefix
  for dim, form in ipairs(known or {}) do
    local other = prefix[dim]
    if form and not (other and other.offset == form.offset and affine.is_parallel(form, other)) then
      known[dim], has_changed = false, true
    end
  end
  return has_changed
end

--- For each tensor variable that the loop assigns, the tensors from outside the loop that it may show.
---@param loop tenon.ir.Statement
---@param assignments table<tenon.ir.Variable, tenon.ir.Statement[]>
---@param form_of fun(operand: tenon.ir.Operand): tenon.Affine?
---@return fun(variable: tenon.ir.Variable): table<tenon.ir.Variable, tenon.Prefix>
local function find_views(loop, assignments, form_of)
  local views, readers, pending = {}, {}, {}
  local function views_of(variable)
    views[variable] = views[variable]
      or (assignments[variable] or variable.is_placeholder) and {}
      or { [variable] = {} }
    return views[variable]
  end
  ir.walk(loop.body, function(statement)
    if statement.op ~= "scratch" and statement.result and statement.result.type == "tensor" then
      readers[statement[1]] = readers[statement[1]] or {}
      table.insert(readers[statement[1]], statement)
      pending[#pending + 1] = statement
    end
  end)
  for _, statement in ipairs(pending) do
    local has_changed = false
    for root, prefix in pairs(views_of(statement[1])) do
      local longer = table.move(prefix, 1, #prefix, 1, {})
      if statement.op == "row" then longer[#longer + 1] = form_of(statement[2]) or false end
      has_changed = add_view(views_of(statement.result), root, longer) or has_changed
    end
    local next_ones = has_changed and readers[statement.result] or {}
    table.move(next_ones, 1, #next_ones, #pending + 1, pending)
  end
  return views_of
end

--- The accesses to each tensor from outside the loop, and those tensors that are written, in order.
---@param loop tenon.ir.Statement
---@param assignments table<tenon.ir.Variable, tenon.ir.Statement[]>
---@return table<tenon.ir.Variable, { statement: tenon.ir.Statement, indices: tenon.Prefix }[]>
---@return { root: tenon.ir.Variable, statement: tenon.ir.Statement }[]
local function find_accesses(loop, assignments)
  local form_of = affine.finder(loop, assignments)
  local views_of, accesses, writes, is_written = find_views(loop, assignments, form_of), {}, {}, {}
  ir.walk(loop.body, function(statement)
    if statement.op ~= "load" and statement.op ~= "store" then return end
    for root, prefix in pairs(views_of(statement[1])) do
      local indices = table.move(prefix, 1, #prefix, 1, {})
      for dim = 1, statement[1].ndim do
        indices[#prefix + dim] = form_of(statement[dim + 1]) or false
      end
      accesses[root] = accesses[root] or {}
      table.insert(accesses[root], { statement = statement, indices = indices })
      if statement.op == "store" and not is_written[root] then
        is_written[root], writes[#writes + 1] = true, { root = root, statement = statement }
      end
    end
  end)
  return accesses, writes
end

--- The window of a dim, as its lowest index and its width. Without one, it gives the access that breaks the pattern.
---@param accesses { statement: tenon.ir.Statement, indices: tenon.Prefix }[]
---@param write tenon.ir.Statement
---@param dim integer From 1.
---@return { lowest: tenon.Affine, width: integer }?
---@return tenon.ir.Statement?
local function window_of(accesses, write, dim)
  local lowest, highest
  for _, access in ipairs(accesses) do
    if access.statement == write then lowest = access.indices[dim] end
  end
  if not lowest or lowest.scale == 0 then return nil, nil end
  highest = lowest
  for _, access in ipairs(accesses) do
    local form = access.indices[dim]
    if not (form and affine.is_parallel(form, lowest)) then return nil, access.statement end
    lowest, highest = form.offset < lowest.offset and form or lowest, form.offset > highest.offset and form or highest
    if not math.ult(highest.offset - lowest.offset, math.abs(form.scale)) then return nil, access.statement end
  end
  return { lowest = lowest, width = highest.offset - lowest.offset + 1 }
end

--- Checks a loop. Gives the windows that may wrap around, each with its tensor and its dim.
---@param loop tenon.ir.Statement
---@return table[]
local function check(loop)
  local assignments, wrapping = {}, {}
  ir.walk(loop.body, function(statement)
    local result = statement.result
    if not result then return end
    local carried = loop.carried[result]
    if carried then error(CARRIES:format(carried.where, loop.where, quoted(carried, "a local")), 0) end
    assignments[result] = assignments[result] or {}
    table.insert(assignments[result], statement)
  end)
  local accesses, writes = find_accesses(loop, assignments)
  for _, write in ipairs(writes) do
    local window, culprit
    for dim = 1, write.root.ndim do
      local found, other = window_of(accesses[write.root], write.statement, dim)
      window, culprit = window or found, culprit or other
      if found == window and found then
        found.tensor, found.dim = write.root, dim - 1
      end
    end
    if not window then
      local other = culprit and (", as the access at %s may"):format(culprit.where) or ""
      error(SHARES:format(write.statement.where, loop.where, quoted(write.root, "a tensor"), other), 0)
    end
    local lowest = window.lowest
    if lowest.scale < 0 or lowest.offset < 0 or next(lowest.terms) then wrapping[#wrapping + 1] = window end
  end
  return wrapping
end

--- A loop that is parallel only if all the windows of each tensor together are no longer than its dim.
---@param b tenon.ir.Builder
---@param loop tenon.ir.Statement
---@param serial tenon.ir.Statement
---@param windows table[]
local function emit_guarded(b, loop, serial, windows)
  local fits = true ---@type tenon.ir.Operand
  b.where = loop.where
  for _, window in ipairs(windows) do
    local room = b:fold("sub", b:size(window.tensor, window.dim), window.width)
    local most = b:fold("add", b:fold("floor_div", room, math.abs(window.lowest.scale)), 1)
    fits = b:fold("and", fits, b:fold("le", loop[1], most))
  end
  b:emit({ op = "if", body = { loop }, otherwise = { serial }, fits })
end

--- A copy of a loop with variables of its own, in which nothing is parallel.
---@param loop tenon.ir.Statement
---@return tenon.ir.Statement
local function serial_copy(loop)
  local renamed = {}
  ir.walk({ loop }, function(statement)
    if statement.result then renamed[statement.result] = ir.like(statement.result) end
  end)
  local copy = ir.copy({ loop }, renamed)
  ir.walk(copy, function(statement)
    statement.parallel, statement.carried = nil, nil
  end)
  return copy[1]
end

---@param body tenon.ir.Statement[]
---@return tenon.ir.Statement[]
local function check_body(body)
  local b = builder.new()
  for _, statement in ipairs(body) do
    local windows = statement.parallel and check(statement)
    local serial = windows and #windows > 0 and serial_copy(statement)
    statement.carried = nil
    statement.body = statement.body and check_body(statement.body)
    statement.otherwise = statement.otherwise and check_body(statement.otherwise)
    if serial then
      emit_guarded(b, statement, serial, windows)
    else
      b.body[#b.body + 1] = statement
    end
  end
  return b.body
end

---@param program tenon.ir.Program
return function(program) program.body = check_body(program.body) end
