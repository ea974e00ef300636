-- `tn.kernel`, and what `tn.parallel` and `tn.scratch` do when the interpreter runs them.
local aten = require("tenon.registry.namespaces").table("aten")
local bytecode = require("tenon.util.bytecode")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local frontend = require("tenon.compiler.frontend")

local kernels = {}

---@param count integer
---@param i integer
---@return integer?
local function next_index(count, i) return i + 1 < count and i + 1 or nil end

---@param value any
---@param need string
---@return integer
local function check_integer(value, need)
  return math.type(value) and math.tointeger(value) or errors.raise("%s, not %s", need, core.describe(value)) --[[@as integer]]
end

--- For `for i in tn.parallel(count)`, with `i` from 0.
---@param count integer
---@return fun(count: integer, i: integer): integer?
---@return integer
---@return integer
function kernels.parallel(count) return next_index, check_integer(count, "tn.parallel needs an integer"), -1 end

--- A zeroed tensor.
---@param dtype string
---@param ... integer
---@return tenon.Tensor
function kernels.scratch(dtype, ...)
  local sizes = table.pack(...)
  for i = 1, sizes.n do
    sizes[i] = check_integer(sizes[i], "a size must be an integer")
    if sizes[i] < 0 or sizes[i] > core.max_kernel_size then
      errors.raise("tn.scratch needs sizes from 0 to 2^48, not %d", sizes[i])
    end
  end
  return aten.zeros({ table.unpack(sizes, 1, sizes.n) }, { dtype = core.dtype(dtype) })
end

frontend.declare(kernels.parallel, kernels.scratch)

---@class tenon.Kernel
---@field plain function
local Kernel = { __name = "tenon.Kernel" }
Kernel.__index = Kernel

--- The text of the program that a call with these arguments would run.
---@param ... any
---@return string
function Kernel:ir(...)
  if getmetatable(self) ~= Kernel then errors.raise("ir is called with a colon, as in k:ir(x, y)") end
  return require("tenon.compiler.ir.printer").format((frontend.specialise(self.plain, ...)))
end

--- Whether a program can simply run: no transform follows it, and its tensors are on the CPU.
---@param program tenon.ir.Program
---@param arguments any[]
---@return boolean
local function is_plain_call(program, arguments)
  if core.is_traced() then return false end
  local parameters = program.parameters
  for i = 1, #parameters do
    if parameters[i].dtype and arguments[i].device ~= "cpu" then return false end
  end
  return true
end

---@type table<tenon.ir.Program, function>
local compiled = setmetatable({}, { __mode = "k" })

---@param ... any
function Kernel:__call(...)
  local program, arguments = frontend.specialise(self.plain, ...)
  if not is_plain_call(program, arguments) then return require("tenon.transforms.kernel.call")(program, arguments) end
  compiled[program] = compiled[program] or require("tenon.compiler.targets.cpu").compile(program)
  compiled[program](table.unpack(arguments, 1, #program.parameters))
end

---@param f function
---@return tenon.Kernel
function kernels.kernel(f)
  if type(f) ~= "function" or not bytecode.read(f) then
    errors.raise("tn.kernel needs a function that is written in Lua, not %s", core.describe(f))
  end
  return setmetatable({ plain = f }, Kernel)
end

return kernels
