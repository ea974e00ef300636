-- Appends statements of the kernel IR to a body, and works out the types of their results.
--
--   local b = builder.new()
--   b:count(b:size(x, 0), function(i) b:store(y, { i }, b:op("mul", b:load("float64", x, { i }), 2.0)) end)
--   local program = { name = "double", parameters = { x, y }, body = b.body }
local folding = require("tenon.compiler.ir.folding")
local ir = require("tenon.compiler.ir")

local builder = {}

---@class tenon.ir.Builder
---@field body tenon.ir.Statement[] Where the next statement goes.
---@field failed table<tenon.ir.Statement[], true> The bodies in which `fail_if` has put a failure that is certain.
---@field where string? The file and line that new statements get.
local Builder = {}
Builder.__index = Builder

local COMPARISONS = { eq = true, ne = true, lt = true, le = true }

---@param body tenon.ir.Statement[]? A body to append to.
---@return tenon.ir.Builder
function builder.new(body) return setmetatable({ body = body or {}, failed = {} }, Builder) end

--- Appends a statement, and gives it.
---@param statement tenon.ir.Statement
---@return tenon.ir.Statement
function Builder:emit(statement)
  statement.where = statement.where or self.where
  self.body[#self.body + 1] = statement
  return statement
end

--- Appends a statement whose result is a new variable, and gives the variable.
---@param type string
---@param statement tenon.ir.Statement
---@return tenon.ir.Variable
function Builder:define(type, statement)
  statement.result = { type = type }
  return self:emit(statement).result
end

--- Applies an arithmetic op. The result is a bool for a comparison, and otherwise has the last operand's type.
---@param op string
---@param ... tenon.ir.Operand
---@return tenon.ir.Variable
function Builder:op(op, ...)
  local statement = { op = op, ... }
  return self:define(COMPARISONS[op] and "bool" or ir.type_of(statement[#statement]), statement)
end

--- As `op`, but emits nothing where the result is a constant or one of the operands.
---@param op string
---@param ... tenon.ir.Operand
---@return tenon.ir.Operand
function Builder:fold(op, ...)
  local folded = folding.fold(op, ...)
  if folded == nil then return self:op(op, ...) end
  return folded
end

--- Assigns an existing variable: `b:assign(v, "add", v, 1)`, or `b:assign(v, "move", 0)`.
---@param variable tenon.ir.Variable
---@param op string
---@param ... tenon.ir.Operand
---@return tenon.ir.Variable
function Builder:assign(variable, op, ...) return self:emit({ op = op, result = variable, ... }).result end

--- Gives the operand itself if it has the type already.
---@param type string
---@param operand tenon.ir.Operand
---@return tenon.ir.Operand
function Builder:convert(type, operand)
  if ir.type_of(operand) == type then return operand end
  return folding.convert(type, operand) or self:define(type, { op = "convert", operand })
end

---@param x tenon.ir.Variable
---@param dim integer From 0.
---@return tenon.ir.Variable
function Builder:size(x, dim) return self:define("int64", { op = "size", dim = dim, x }) end

---@param x tenon.ir.Variable
---@param index tenon.ir.Operand
---@return tenon.ir.Variable
function Builder:row(x, index)
  return self:assign(ir.tensor(x.dtype, x.ndim - 1, x.ndim > 1 and x.has_unit_stride, x.name), "row", x, index)
end

---@param type string
---@param x tenon.ir.Variable
---@param indices tenon.ir.Operand[]
---@return tenon.ir.Variable
function Builder:load(type, x, indices) return self:define(type, { op = "load", x, table.unpack(indices) }) end

---@param x tenon.ir.Variable
---@param indices tenon.ir.Operand[]
---@param value tenon.ir.Operand
---@param op "store"|"accumulate"|nil
---@return tenon.ir.Statement
function Builder:store(x, indices, value, op)
  local statement = { op = op or "store", x, table.unpack(indices) }
  statement[#statement + 1] = value
  return self:emit(statement)
end

---@param dtype string
---@param sizes tenon.ir.Operand[]
---@return tenon.ir.Variable
function Builder:scratch(dtype, sizes)
  return self:assign(ir.tensor(dtype, #sizes, #sizes > 0), "scratch", table.unpack(sizes))
end

--- Calls `fill(...)` with new statements going to `body`.
---@param body tenon.ir.Statement[]
---@param fill function?
---@param ... any
function Builder:inside(body, fill, ...)
  if not fill then return end
  local outer = self.body
  self.body = body
  fill(...)
  self.body = outer
end

--- An `if`, whose bodies the two functions fill.
---@param condition tenon.ir.Operand
---@param fill function?
---@param fill_otherwise function?
---@return tenon.ir.Statement
function Builder:branch(condition, fill, fill_otherwise)
  local statement = self:emit({ op = "if", body = {}, otherwise = {}, condition })
  self:inside(statement.body, fill)
  self:inside(statement.otherwise, fill_otherwise)
  return statement
end

--- A `for`, whose body `fill(index, statement)` fills.
---@param count tenon.ir.Operand
---@param fill fun(index: tenon.ir.Variable, statement: tenon.ir.Statement)
---@return tenon.ir.Statement
function Builder:count(count, fill)
  local statement = self:emit({ op = "for", result = ir.variable("int64", "i"), body = {}, count })
  self:inside(statement.body, fill, statement.result, statement)
  return statement
end

--- A `loop` or a `block`, whose body `fill(statement)` fills.
---@param op "loop"|"block"
---@param fill fun(statement: tenon.ir.Statement)
---@return tenon.ir.Statement
function Builder:enclose(op, fill)
  local statement = self:emit({ op = op, body = {} })
  self:inside(statement.body, fill, statement)
  return statement
end

---@param target tenon.ir.Statement
function Builder:leave(target) self:emit({ op = "break", target = target }) end

--- Fails with a formatted message if the condition holds.
---@param condition tenon.ir.Operand
---@param format string
---@param ... tenon.ir.Operand
function Builder:fail_if(condition, format, ...)
  if condition == false then return end
  if condition == true then self.failed[self.body] = true end
  local failure = { op = "fail", format = format, where = self.where, ... }
  self:emit(condition == true and failure or { op = "if", body = { failure }, otherwise = {}, condition })
end

return builder
