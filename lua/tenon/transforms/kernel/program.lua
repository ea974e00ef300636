-- What the transforms keep about a program of the kernel IR: its signature, and all that has been derived from it.
local ir = require("tenon.compiler.ir")

local programs = {}

--- An op takes a program's tensors and its scalars as two lists. An "index" below counts in the first of those.
---@class tenon.KernelProgram
---@field ir tenon.ir.Program
---@field positions integer[] Of each tensor among the parameters.
---@field written integer[] The indices of the tensors that it may write.
---@field is_written table<integer, true>
---@field is_accessed table<integer, true> It needs no more of the others than their shapes.
---@field derived table<string, any>
local Program = {}
Program.__index = Program

function Program:__tostring() return self.ir.name end

---@type table<tenon.ir.Program, tenon.KernelProgram>
local known = setmetatable({}, { __mode = "k" })

---@param source tenon.ir.Program
---@return tenon.KernelProgram
function programs.of(source)
  if known[source] then return known[source] end
  local read, written = ir.accesses(source)
  local program = { ir = source, positions = {}, written = {}, is_written = {}, is_accessed = {}, derived = {} }
  for position, parameter in ipairs(source.parameters) do
    if parameter.type == "tensor" then
      local index = #program.positions + 1
      program.positions[index], program.is_accessed[index] = position, read[parameter] or written[parameter]
      program.is_written[index], program.written[#program.written + 1] =
        written[parameter], written[parameter] and index
    end
  end
  known[source] = setmetatable(program, Program)
  return program
end

--- Gives what `make(ir)` gave the first time that it was asked for under this key.
---@generic T
---@param key string
---@param make fun(source: tenon.ir.Program): T
---@return T
function Program:derive(key, make)
  self.derived[key] = self.derived[key] or make(self.ir)
  return self.derived[key]
end

--- The positions of the tensors whose indices are keys of a table, in order.
---@param chosen table<integer, any>
---@return integer[]
function Program:positions_of(chosen)
  local positions = {}
  for index, position in ipairs(self.positions) do
    if chosen[index] then positions[#positions + 1] = position end
  end
  return positions
end

--- Parts a value for each parameter into the tensors and the scalars.
---@param arguments any[]
---@return tenon.Tensor[] tensors
---@return (number|boolean)[] scalars
function Program:split(arguments)
  local tensors, scalars = {}, {}
  for position, parameter in ipairs(self.ir.parameters) do
    table.insert(parameter.type == "tensor" and tensors or scalars, arguments[position])
  end
  return tensors, scalars
end

--- The reverse of `split`.
---@param tensors any[]
---@param scalars (number|boolean)[]
---@return any[]
function Program:join(tensors, scalars)
  local arguments, index = {}, 0
  for position, parameter in ipairs(self.ir.parameters) do
    if parameter.type == "tensor" then
      index = index + 1
      arguments[position] = tensors[index]
    else
      arguments[position] = scalars[position - index]
    end
  end
  return arguments
end

return programs
