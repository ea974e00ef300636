-- Kernels in which a group of threads shares each row, and reduces it. They are written with the IR's builder, since a
-- Lua kernel has only the serial loop's order of sums.
local builder = require("tenon.compiler.ir.builder")
local core = require("tenon.core")
local grids = require("tenon.backends.device.grids")
local ir = require("tenon.compiler.ir")
local loops = require("tenon.compiler.ir.loops")

local rows = {}

local WARP, LARGEST_GROUP, ELEMENTS_PER_THREAD = 32, 256, 4

---@class tenon.DeviceRow
---@field b tenon.ir.Builder
---@field length tenon.ir.Variable That of the first argument's rows.
---@field index tenon.ir.Operand In the dim before the last.
local Row = {}
Row.__index = Row

--- A column goes to the same thread in every loop, so a later loop may overwrite what an earlier one read there.
---@param visit fun(column: tenon.ir.Variable)
---@return tenon.ir.Statement
function Row:each(visit)
  local loop = self.b:count(self.length, visit)
  loop.parallel = true
  return loop
end

--- Combines a term for each column with an elementwise op. Every thread gets the total.
---@param op string
---@param type string
---@param term_at fun(column: tenon.ir.Variable): tenon.ir.Operand
---@return tenon.ir.Variable
function Row:reduce(op, type, term_at)
  local total = loops.identity(self.b, op, type)
  local loop = self:each(function(column) loops.combine(self.b, op, total, term_at(column)) end)
  loop.reduces = { { variable = total, op = op } }
  return total
end

--- Has one thread write the only element of a row.
---@param target tenon.ir.Variable
---@param value tenon.ir.Operand
function Row:store_once(target, value)
  self.b:count(1, function() self.b:store(target, { 0 }, value) end).parallel = true
end

--- Applies an op of src/kernels/elementwise.def.
---@param name string
---@param ... tenon.ir.Operand
---@return tenon.ir.Variable
function Row:apply(name, ...) return self.b:define(ir.type_of((...)), { op = "elementwise", name = name, ... }) end

---@param build fun(row: tenon.DeviceRow, ...: any)
---@param given table Packed.
---@return tenon.ir.Grid
local function new_grid(build, given)
  local b, index, parameters, operands = builder.new(), ir.variable("int64"), {}, {}
  for i = 1, given.n do
    local value = given[i]
    operands[i] = core.is_tensor(value) and ir.tensor(value.dtype, value.ndim, value:stride(-1) == 1)
      or math.type(value) and ir.variable(ir.type_of(value))
      or value
    if type(operands[i]) == "table" then parameters[#parameters + 1] = operands[i] end
  end
  local ndim, indices = given[1].ndim, { index }
  for d = ndim - 1, 2, -1 do
    indices[1], indices[d] = loops.divide(b, indices[1], b:size(operands[1], d - 1))
  end
  for i = 1, given.n do
    for d = 1, core.is_tensor(given[i]) and ndim - 1 or 0 do
      operands[i] = b:row(operands[i], indices[d])
    end
  end
  local row = setmetatable({ b = b, length = b:size(operands[1], 0), index = indices[ndim - 1] }, Row)
  build(row, table.unpack(operands, 1, given.n))
  return { name = "rows", parameters = parameters, index = index, body = b.body, is_grouped = true, is_in_range = true }
end

--- Gives a function that launches a group for each row. Its tensors have at least two dims, and differ only in the
--- size of the last. `build` gets a row of each, a variable for each number, and booleans and nil as they are.
---@param build fun(row: tenon.DeviceRow, ...: any)
---@return fun(first: tenon.Tensor, ...: any)
function rows.kernel(build)
  local known = {} ---@type table<string, tenon.ir.Grid>
  return function(first, ...)
    local given, key, arguments = table.pack(first, ...), { tostring(first.ndim) }, {}
    for i = 1, given.n do
      local value = given[i]
      local is_tensor = core.is_tensor(value)
      key[i + 1] = is_tensor and value.dtype .. tostring(value:stride(-1) == 1) or math.type(value) or tostring(value)
      if is_tensor or math.type(value) then arguments[#arguments + 1] = value end
    end
    local name, count, threads = table.concat(key, " "), 1, WARP
    known[name] = known[name] or new_grid(build, given)
    for d = 0, first.ndim - 2 do
      count = count * first:size(d)
    end
    while threads < LARGEST_GROUP and threads * ELEMENTS_PER_THREAD < first:size(-1) do
      threads = 2 * threads
    end
    grids.launch(known[name], first.device, count, table.pack(table.unpack(arguments)), threads)
  end
end

return rows
