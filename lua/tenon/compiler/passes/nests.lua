-- Collapses a nest of parallel loops into one, so that a device gets a thread for each innermost iteration. The statements
-- before an inner loop are then run again by each of its iterations.
local builder = require("tenon.compiler.ir.builder")
local grid_loops = require("tenon.compiler.ir.loops")
local ir = require("tenon.compiler.ir")
local regions = require("tenon.compiler.ir.regions")

local nests = {}

---@class tenon.Nest
---@field index tenon.ir.Variable
---@field count tenon.ir.Operand It is 0 where any of the loops is empty, or where their product is too large.
---@field body tenon.ir.Statement[]

local REPEATABLE = { load = true, row = true, fail = true, ["if"] = true }
local LARGEST_COUNT = 2.0 ^ 62

--- Whether the statements before the last of `body` can run many times, at once, and beside the last.
---@param body tenon.ir.Statement[]
---@param is_unchanged fun(tensor: tenon.ir.Variable): boolean
---@return boolean
local function has_repeatable_start(body, is_unchanged)
  local is_repeatable = true
  ir.walk(table.move(body, 1, #body - 1, 1, {}), function(statement)
    if not (ir.is_pure(statement) or REPEATABLE[statement.op]) then is_repeatable = false end
    if
      statement.op == "load" and not is_unchanged(statement[1] --[[@as tenon.ir.Variable]])
    then
      is_repeatable = false
    end
  end)
  return is_repeatable
end

--- Computes on the host whatever the start of `body` computes from values that are the same in every iteration.
---@param host tenon.ir.Builder
---@param body tenon.ir.Statement[]
---@param known table<tenon.ir.Variable, tenon.ir.Operand|false> The host's value of each variable that the nest assigns.
local function compute_on_host(host, body, known)
  for position = 1, #body - 1 do
    local statement = body[position]
    local copy = ir.is_pure(statement) and statement.op ~= "elementwise" and ir.copy({ statement })[1]
    for i, operand in ipairs(statement) do
      if copy and known[operand] == false then copy = false end
      if copy and known[operand] then copy[i] = known[operand] end
    end
    for variable in pairs(ir.assigned_in({ statement })) do
      known[variable] = false
    end
    if copy then
      copy.result = ir.like(statement.result)
      known[statement.result] = host:emit(copy).result
    end
  end
end

--- Whether a loop writes a tensor that another of its variables may show too, which only an earlier statement can tell.
---@param loop tenon.ir.Statement
---@param origins table<tenon.ir.Variable, table<tenon.ir.Variable, true>>
---@return boolean
local function has_aliases(loop, origins)
  local inside = { name = "nest", parameters = regions.exposed_reads(loop.body, {}), body = loop.body }
  for _, pair in ipairs(regions.tensors_to_keep_apart(inside)) do
    for origin in pairs(origins[pair[1]]) do
      if origins[pair[2]][origin] then return true end
    end
  end
  return false
end

---@param host tenon.ir.Builder
---@param counts tenon.ir.Operand[]
---@return tenon.ir.Operand
local function total_of(host, counts)
  local total, estimate = 1, 1.0 ---@type tenon.ir.Operand, tenon.ir.Operand
  for _, count in ipairs(counts) do
    count = host:op("max", count, 0)
    total, estimate = host:op("mul", total, count), host:op("mul", estimate, host:convert("float64", count))
  end
  return host:op("select", host:op("lt", estimate, LARGEST_COUNT), total, 0)
end

--- Emits on the host what the counts need.
---@param host tenon.ir.Builder
---@param loop tenon.ir.Statement
---@return tenon.Nest
function nests.collapse(host, loop)
  local known = {}
  for variable in pairs(ir.assigned_in({ loop })) do
    known[variable] = false
  end
  local inside = { name = "nest", parameters = regions.exposed_reads(loop.body, {}), body = loop.body }
  local origins, _, is_written = ir.origins(inside), ir.accesses(inside)
  local function is_unchanged(tensor)
    for origin in pairs(origins[tensor]) do
      if is_written[origin] then return false end
    end
    return true
  end

  local loops, counts = { loop }, { loop[1] }
  while true do
    local body = assert(loops[#loops].body)
    local inner = body[#body]
    if not (inner and inner.parallel and not inner.reduces and has_repeatable_start(body, is_unchanged)) then break end
    if has_aliases(inner, origins) then break end
    compute_on_host(host, body, known)
    if known[inner[1]] == false then break end
    loops[#loops + 1], counts[#counts + 1] = inner, known[inner[1]] or inner[1]
    known[inner.result] = false
  end
  if #loops == 1 then return { index = loop.result, count = loop[1], body = loop.body } end

  local index, b, indices = ir.variable("int64"), builder.new(), {}
  local rest = index
  for level = #loops, 2, -1 do
    rest, indices[level] = grid_loops.divide(b, rest, counts[level])
  end
  indices[1] = rest
  for level, current in ipairs(loops) do
    b:assign(current.result, "move", indices[level])
    table.move(current.body, 1, #current.body - (level < #loops and 1 or 0), #b.body + 1, b.body)
  end
  return { index = index, count = total_of(host, counts), body = b.body }
end

return nests
