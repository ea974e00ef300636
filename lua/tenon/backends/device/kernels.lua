-- Runs a program of the kernel IR on a device: it interprets the host's part, which launches the rest.
local core = require("tenon.core")
local folding = require("tenon.compiler.ir.folding")
local grids = require("tenon.backends.device.grids")
local namespaces = require("tenon.registry.namespaces")
local split = require("tenon.compiler.passes.grids")

local aten, prims = namespaces.table("aten"), namespaces.table(namespaces.INTERNAL)

local kernels = {}

local ZEROS = { bool = false, int64 = 0, float64 = 0.0 }

---@param x number
---@return integer
local function saturated(x)
  if x ~= x then return 0 end
  return math.tointeger(x < 0 and math.ceil(x) or math.floor(x)) or x < 0 and math.mininteger or math.maxinteger
end

--- The IR's arithmetic is Lua's own. These are the ops that the compiler does not fold.
---@type table<string, function>
local ARITHMETIC = setmetatable({
  move = function(a) return a end,
  select = function(condition, a, b)
    if condition then return a end
    return b
  end,
  mul_or_zero = function(a, b) return (a == 0 or b == 0) and 0.0 or a * b end,
  log2 = function(a) return math.log(a, 2) end,
  log10 = function(a) return math.log(a, 10) end,
  atan2 = math.atan,
}, { __index = folding.EVALUATE })
for name in ("exp log sin cos tan asin acos sinh cosh tanh"):gmatch("%S+") do
  ARITHMETIC[name] = math[name]
end

--- The variables' values, and the `device`. A constant is its own value.
---@alias tenon.HostFrame table

---@param frame tenon.HostFrame
---@param operand tenon.ir.Operand?
---@return any
local function value_of(frame, operand)
  if type(operand) ~= "table" then return operand end
  local value = frame[operand]
  if value ~= nil then return value end
  if operand.type ~= "tensor" then return ZEROS[operand.type] end
  -- A launch may name a tensor variable that only some paths assign, and that it reads only on those.
  local shape = {}
  for d = 1, operand.ndim do
    shape[d] = 0
  end
  return prims.empty(shape, operand.dtype, frame.device)
end

---@param frame tenon.HostFrame
---@param statement tenon.ir.Statement
---@param first integer
---@return table packed
local function values_of(frame, statement, first)
  local values = { n = #statement - first + 1 }
  for i = first, #statement do
    values[i - first + 1] = value_of(frame, statement[i])
  end
  return values
end

--- Each gives its statement's result.
---@type table<string, fun(frame: tenon.HostFrame, statement: tenon.ir.Statement, a: any, b: any): any>
local ACTIONS = {}

function ACTIONS.convert(_, statement, a)
  local target = statement.result.type
  if type(a) == "boolean" then a = a and 1 or 0 end
  if target == "bool" then return a ~= 0 end
  if target == "float64" then return a * 1.0 end
  return math.type(a) == "integer" and a or saturated(a)
end

function ACTIONS.size(_, statement, x) return x:size(statement.dim) end
function ACTIONS.load(_, _, cell) return cell:item() end
function ACTIONS.stack() return {} end
function ACTIONS.push(_, _, stack, value) stack[#stack + 1] = value end

function ACTIONS.pop(_, statement, stack)
  if #stack == 0 then grids.raise(statement, "empty") end
  return table.remove(stack)
end

function ACTIONS.row(_, statement, x, index)
  if index < -#x or index >= #x then grids.raise(statement, "index", index, #x, 0) end
  return aten.select(x, 0, index)
end

function ACTIONS.scratch(frame, statement)
  local sizes = { table.unpack(values_of(frame, statement, 1)) }
  for _, size in ipairs(sizes) do
    if size < 0 then grids.raise(statement, "size", size) end
  end
  return prims.full(sizes, statement.result.dtype, frame.device, 0)
end

function ACTIONS.fail(frame, statement)
  grids.raise(statement, "fail", table.unpack(values_of(frame, statement, 1), 1, #statement))
end

function ACTIONS.launch(frame, statement, count)
  local must_be_serial = statement.serial and count <= 0
  for _, pair in ipairs(statement.apart or {}) do
    must_be_serial = must_be_serial or core.may_overlap(value_of(frame, pair[1]), value_of(frame, pair[2]))
  end
  local launch = must_be_serial and statement.serial or statement
  grids.launch(launch.grid, frame.device, value_of(frame, launch[1]), values_of(frame, launch, 2), launch.threads)
end

local run_body

--- Gives the statement that a `break` inside it is leaving, if that lies further out.
---@param frame tenon.HostFrame
---@param statement tenon.ir.Statement
---@return tenon.ir.Statement?
local function run_compound(frame, statement)
  local op, operand, left = statement.op, value_of(frame, statement[1]), nil
  if op == "if" then return run_body(frame, operand and statement.body or statement.otherwise) end
  for i = 0, op == "for" and math.max(operand, 0) - 1 or op == "loop" and math.maxinteger or 0 do
    if op == "for" then frame[statement.result] = i end
    core.check_stop()
    left = run_body(frame, statement.body)
    if left then break end
  end
  return left ~= statement and left or nil
end

---@param frame tenon.HostFrame
---@param body tenon.ir.Statement[]
---@return tenon.ir.Statement? left
function run_body(frame, body)
  for _, statement in ipairs(body) do
    if statement.body or statement.target then
      local left = statement.target or run_compound(frame, statement)
      if left then return left end
    else
      local a, b, compute = value_of(frame, statement[1]), value_of(frame, statement[2]), ARITHMETIC[statement.op]
      local result
      if not compute then
        result = ACTIONS[statement.op](frame, statement, a, b)
      elseif #statement == 1 then
        result = compute(a)
      elseif #statement == 2 then
        result = compute(a, b)
      else
        result = compute(a, b, value_of(frame, statement[3]))
      end
      if statement.result then frame[statement.result] = result end
    end
  end
end

---@type table<boolean, table<tenon.ir.Program, tenon.ir.Program>>
local host_parts = { [true] = setmetatable({}, { __mode = "k" }), [false] = setmetatable({}, { __mode = "k" }) }

---@param program tenon.ir.Program
---@param device string
---@param arguments any[] One for each parameter. The tensors are on the device.
---@param waits boolean False for the engine's own kernels where they cannot fail, which are then only queued.
function kernels.run(program, device, arguments, waits)
  local host = host_parts[waits][program] or split(program, waits)
  host_parts[waits][program] = host
  local frame = { device = device }
  for position, parameter in ipairs(host.parameters) do
    frame[parameter] = arguments[position]
  end
  run_body(frame, host.body)
end

return kernels
