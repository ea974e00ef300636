-- Rewrites a program whose tensors overlap as one whose tensors do not, so that it can be a pure function of them.
-- Overlap makes parallel loops serial, so these passes do too.
local builder = require("tenon.compiler.ir.builder")
local ir = require("tenon.compiler.ir")

local aliases = {}

---@param program tenon.ir.Program
---@return tenon.ir.Program
local function serial_copy(program)
  local copy = ir.copy_program(program)
  for variable in pairs(ir.origins(copy)) do
    variable.has_unit_stride = false
  end
  ir.walk(copy.body, function(statement)
    statement.parallel, statement.shares_sums, statement.reduces = nil, nil, nil
  end)
  return copy
end

--- Gives a program that ignores some of its parameters, and takes each of those to be the same tensor as another.
---@param program tenon.ir.Program
---@param originals table<integer, integer> For the position of each, that of the other.
---@return tenon.ir.Program
function aliases.merge(program, originals)
  local merged, b = serial_copy(program), builder.new()
  for i, parameter in ipairs(merged.parameters) do
    if originals[i] then
      merged.parameters[i] = ir.like(parameter)
      b:assign(parameter, "move", merged.parameters[originals[i]])
    end
  end
  merged.body = table.move(merged.body, 1, #merged.body, #b.body + 1, b.body)
  return merged
end

--- Widens a set of parameters by those that a variable may show in their place. Gives nil if that may be scratch.
---@param program tenon.ir.Program
---@param positions table<integer, true>
---@return table<integer, true>?
function aliases.with_alternatives(program, positions)
  local position_of, origins, has_grown = {}, ir.origins(program), true
  for i, parameter in ipairs(program.parameters) do
    position_of[parameter] = i
  end
  while has_grown do
    has_grown = false
    for _, shown in pairs(origins) do
      local is_involved = false
      for origin in pairs(shown) do
        is_involved = is_involved or positions[position_of[origin] or false]
      end
      for origin in pairs(is_involved and shown or {}) do
        if not position_of[origin] then return nil end
        has_grown, positions[position_of[origin]] = has_grown or not positions[position_of[origin]], true
      end
    end
  end
  return positions
end

--- Gives a program with one more parameter: a flat buffer that holds the elements of some tensors of one dtype. In the
--- place of each of those it takes an `int64` tensor of the same shape, which says where each element is in the buffer.
---@param program tenon.ir.Program
---@param positions table<integer, true> As `with_alternatives` gives them.
---@return tenon.ir.Program
function aliases.flatten(program, positions)
  local flat, is_moved = serial_copy(program), {}
  local buffer = ir.tensor(flat.parameters[next(positions)].dtype, 1, false, "buffer")
  for i in pairs(positions) do
    is_moved[flat.parameters[i]] = true
  end
  for variable, origins in pairs(ir.origins(flat)) do
    if is_moved[next(origins) or false] then
      is_moved[variable], variable.dtype = true, "int64"
    end
  end
  local function rewrite(body)
    local b = builder.new()
    for _, statement in ipairs(body) do
      local op, tensor = statement.op, statement[1]
      if statement.body then statement.body = rewrite(statement.body) end
      if statement.otherwise then statement.otherwise = rewrite(statement.otherwise) end
      b.where = statement.where
      if is_moved[tensor] and (op == "load" or op == "store" or op == "accumulate") then
        local place = b:load("int64", tensor, { table.unpack(statement, 2, 1 + tensor.ndim) })
        statement = { op = op, result = statement.result, buffer, place, statement[2 + tensor.ndim] }
      end
      b:emit(statement)
    end
    return b.body
  end
  flat.body = rewrite(flat.body)
  table.insert(flat.parameters, buffer)
  return flat
end

return aliases
