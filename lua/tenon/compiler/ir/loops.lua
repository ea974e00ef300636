-- Pieces of the grids that the engine builds: loops that a group shares, and the totals of a reduction.
local ir = require("tenon.compiler.ir")

local loops = {}

local LOWEST = { bool = false, int32 = -(1 << 31), int64 = math.mininteger, uint64 = 0 }
local HIGHEST = { bool = true, int32 = (1 << 31) - 1, int64 = math.maxinteger, uint64 = -1 }

--- A new variable that holds the identity of the elementwise op "add", "mul", "maximum" or "minimum".
---@param b tenon.ir.Builder
---@param op string
---@param type string
---@return tenon.ir.Variable
function loops.identity(b, op, type)
  local identity = op == "mul" and 1 or 0 ---@type number|boolean|nil
  if op == "maximum" then identity = LOWEST[type] end
  if op == "minimum" then identity = HIGHEST[type] end
  if identity == nil then identity = op == "maximum" and -math.huge or math.huge end
  return b:assign(ir.variable(type), "convert", identity)
end

---@param b tenon.ir.Builder
---@param op string
---@param total tenon.ir.Variable
---@param value tenon.ir.Operand
function loops.combine(b, op, total, value) b:emit({ op = "elementwise", name = op, result = total, total, value }) end

--- The quotient and the remainder of a number that is not negative by a positive one.
---@param b tenon.ir.Builder
---@param number tenon.ir.Operand
---@param divisor tenon.ir.Operand
---@return tenon.ir.Variable
---@return tenon.ir.Variable
function loops.divide(b, number, divisor)
  local quotient = b:define("int64", { op = "elementwise", name = "trunc_divide", number, divisor })
  return quotient, b:op("sub", number, b:op("mul", quotient, divisor))
end

--- A parallel loop over `length` positions from `first`. Each iteration calls `load` for `unroll` positions, and then
--- `use` with what that gave for each, so that several loads are in flight at once.
---@param b tenon.ir.Builder
---@param first tenon.ir.Operand
---@param length tenon.ir.Operand At least 1.
---@param unroll integer
---@param load fun(position: tenon.ir.Operand): any
---@param use fun(position: tenon.ir.Operand, loaded: any)
---@return tenon.ir.Statement
function loops.unrolled(b, first, length, unroll, load, use)
  local last = b:op("add", first, b:op("sub", length, 1))
  local steps = loops.divide(b, b:op("add", length, unroll - 1), unroll)
  local loop = b:count(steps, function(step)
    local positions, loaded = { b:op("add", first, step) }, {}
    for k = 2, unroll do
      positions[k] = b:op("add", positions[k - 1], steps)
    end
    for k, position in ipairs(positions) do
      loaded[k] = load(k == 1 and position or b:op("min", position, last))
    end
    use(positions[1], loaded[1])
    for k = 2, unroll do
      b:branch(b:op("le", positions[k], last), function() use(positions[k], loaded[k]) end)
    end
  end)
  loop.parallel = true
  return loop
end

return loops
