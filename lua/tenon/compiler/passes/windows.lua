-- Finds which elements an iteration of a loop may touch, of the tensors from outside the loop that the loop writes.
-- Iterations keep clear of each other if all the accesses to such a tensor stay within a window of one dim, which moves
-- with the loop's index by at least its width.
local affine = require("tenon.compiler.passes.affine")
local ir = require("tenon.compiler.ir")

---@class tenon.Window
---@field tensor tenon.ir.Variable?
---@field dim integer From 0.
---@field lowest tenon.Affine Its first index.
---@field width integer

--- A write that other iterations may touch, and the access that does so, if it is another.
---@alias tenon.Clash { tensor: tenon.ir.Variable, write: tenon.ir.Statement, other: tenon.ir.Statement? }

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
    if form and not affine.is_same(form, prefix[dim]) then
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
    local op = statement.op
    if op ~= "load" and op ~= "store" and op ~= "accumulate" then return end
    local tensor = statement[1] --[[@as tenon.ir.Variable]]
    for root, prefix in pairs(views_of(tensor)) do
      local indices = table.move(prefix, 1, #prefix, 1, {})
      for dim = 1, tensor.ndim do
        indices[#prefix + dim] = form_of(statement[dim + 1]) or false
      end
      accesses[root] = accesses[root] or {}
      table.insert(accesses[root], { statement = statement, indices = indices })
      if op ~= "load" and not is_written[root] then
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
---@return tenon.Window?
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
  return { dim = dim - 1, lowest = lowest, width = highest.offset - lowest.offset + 1 }
end

--- Gives the windows whose indices may be negative. Those count from the end, so they may still meet others.
---@param loop tenon.ir.Statement
---@param assignments table<tenon.ir.Variable, tenon.ir.Statement[]> Those in the loop's body.
---@return tenon.Window[] wrapping
---@return tenon.Clash? clash The first write that has no window.
return function(loop, assignments)
  local accesses, writes = find_accesses(loop, assignments)
  local wrapping = {}
  for _, write in ipairs(writes) do
    local window, culprit
    for dim = 1, write.root.ndim do
      local found, other = window_of(accesses[write.root], write.statement, dim)
      window, culprit = window or found, culprit or other
    end
    if not window then return {}, { tensor = write.root, write = write.statement, other = culprit } end
    local lowest = window.lowest
    window.tensor = write.root
    if lowest.scale < 0 or lowest.offset < 0 or next(lowest.terms) then wrapping[#wrapping + 1] = window end
  end
  return wrapping
end
