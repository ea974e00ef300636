-- A tile program's instructions as statements of the kernel IR, for the CPU and for devices alike.
local core = require("tenon.core")

local instructions = {}

---@class tenon.TileInstruction The list has the registers that it reads.
---@field opcode "load"|"constant"|"literal"|"map"|"cast"|"reduce"|"broadcast"|"unused"
---@field width "uniform"|"row"|"element"
---@field dtype string
---@field last_use integer The last instruction that reads it, or more if it is an output.
---@field op string? The elementwise op that a map does, or that a reduction combines with.
---@field input integer? Of a load.
---@field value number? Of a literal, which only the programs of devices have.
---@field rounds_to_odd boolean? Of a cast.
---@field [integer] integer

---@class tenon.Listing A tile program. It has its instructions by register, from 0.
---@field count integer
---@field by_rows boolean
---@field outputs integer[]
---@field [integer] tenon.TileInstruction

--- The type of the variables that hold a dtype's values.
---@param dtype string
---@return string
function instructions.type_of(dtype) return core.dtypes[dtype].compute end

--- Gives the value of a map, a cast or a broadcast.
---@param b tenon.ir.Builder
---@param instruction tenon.TileInstruction
---@param inputs tenon.ir.Operand[] It becomes the statement.
---@return tenon.ir.Operand
function instructions.compute(b, instruction, inputs)
  -- The step that rounds to odd is a part of the IR's conversion to a narrow float.
  if instruction.opcode == "broadcast" or instruction.rounds_to_odd then return inputs[1] end
  local statement = inputs --[[@as tenon.ir.Statement]]
  if instruction.opcode == "cast" then
    statement.op, statement.dtype = "convert", instruction.dtype
  else
    statement.op, statement.name = "elementwise", instruction.op
  end
  return b:define(instructions.type_of(instruction.dtype), statement)
end

return instructions
