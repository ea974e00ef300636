-- Makes structured statements of forward jumps.
--
-- A jump is an edge: an empty body that is left open until the jump's target is reached. If it is the only edge there,
-- the code goes on inside it, which is how branches nest. Otherwise a block is put around the statements that hold the
-- edges, and each edge breaks out of it. No body ever runs off its end, until the pass `control` tidies up.
local values = require("tenon.compiler.frontend.values")

---@class tenon.Edge
---@field body tenon.ir.Statement[]
---@field state table<integer, tenon.LuaValue> What the slots hold.
---@field where string
---@field loop tenon.ir.Statement? The outermost loop that it leaves.
---@field results tenon.LuaValues? For a return.

---@class tenon.Structurer
---@field b tenon.ir.Builder
---@field parents table<table, table> The statement that each body belongs to, and the body that each statement is in.
local Structure = {}
Structure.__index = Structure

local MAX_DEPTH = 200

--- Emits a statement that has bodies.
---@param statement tenon.ir.Statement
---@return tenon.ir.Statement
function Structure:emit(statement)
  local parents = self.parents
  parents[statement], parents[statement.body] = self.b.body, statement
  if statement.otherwise then parents[statement.otherwise] = statement end
  return self.b:emit(statement)
end

--- Ends the current body with an edge that is always taken.
---@return tenon.ir.Statement[]
function Structure:jump() return self:emit({ op = "block", body = {} }).body end

--- Ends the current body with an edge for each outcome of a condition.
---@param condition tenon.ir.Operand
---@return tenon.ir.Statement[] taken
---@return tenon.ir.Statement[] not_taken
function Structure:branch(condition)
  local statement = self:emit({ op = "if", body = {}, otherwise = {}, condition })
  return statement.body, statement.otherwise
end

--- Finds the innermost body that holds all the edges, and the first of its statements that holds one.
---@param edges tenon.Edge[]
---@return tenon.ir.Statement[]
---@return integer
function Structure:enclosing(edges)
  local parents, path, heights, branches = self.parents, {}, {}, {}
  local node = edges[1].loop or edges[1].body
  while node do
    path[#path + 1] = node
    heights[node], node = #path, parents[node]
  end
  if #path > 2 * MAX_DEPTH then
    values.refuse(self.b, "a kernel's branches and loops may nest %d deep; split it into several", MAX_DEPTH)
  end
  local top = 1
  for i = 2, #edges do
    node = edges[i].loop or edges[i].body
    local has_climbed = false
    while not heights[node] do
      heights[node], node, has_climbed = 0, parents[node], true
    end
    if has_climbed then branches[node] = (branches[node] or 0) + 1 end
    top = math.max(top, heights[node])
  end
  local body = path[top].op and path[top + 1] or path[top]
  local left, first = 1 + (branches[body] or 0), #body + 1
  while left > 0 do
    first = first - 1
    if heights[body[first]] then left = left - 1 end
  end
  return body, first
end

--- The body in which to go on after a single edge. It is the enclosing one where that has no other way on, so that a
--- long run of calls or checks does not nest.
---@param edge tenon.Edge
---@return tenon.ir.Statement[]
function Structure:continuation(edge)
  local statement = self.parents[edge.body]
  local outer, other = self.parents[statement], statement.body == edge.body and statement.otherwise or statement.body
  if outer[#outer] ~= statement or (statement.otherwise and not self.b.failed[other]) then return edge.body end
  if not statement.otherwise then outer[#outer] = nil end
  return outer
end

--- Makes the builder go on where the edges meet.
---@param edges tenon.Edge[]
function Structure:join(edges)
  local b = self.b
  if #edges == 1 and not edges[1].loop then
    b.body = self:continuation(edges[1])
    return
  end
  local body, first = self:enclosing(edges)
  local inner = table.move(body, first, #body, 1, {})
  for i = #body, first, -1 do
    self.parents[body[i]], body[i] = body[i].body and inner, nil
  end
  b.body, b.failed[body] = body, nil
  local block = self:emit({ op = "block", body = inner })
  for _, edge in ipairs(edges) do
    table.insert(edge.body, { op = "break", target = block, where = edge.where })
  end
end

---@param b tenon.ir.Builder
---@return tenon.Structurer
return function(b) return setmetatable({ b = b, parents = {} }, Structure) end
