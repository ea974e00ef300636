-- One call of an op, as a pure function of its tensors that the checks can run in many ways and compare.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local stack = require("tenon.dispatch.stack")
local tn = require("tenon")
local tree = require("tenon.util.tree")

---@class tenon.Subject
---@field op tenon.Overload
---@field options table
---@field arguments any[]
---@field tensors tenon.Tensor[] Among the arguments, but for numbers.
---@field expected tenon.Tensor[] What an eager call gives, once the first check has run.
local Subject = {}
Subject.__index = Subject

local TOLERANCES = { float64 = 1e-9, float32 = 1e-4, float16 = 1e-2, bfloat16 = 6e-2 }

---@param op tenon.Overload
---@param arguments any[]
---@return tenon.Subject
function Subject.new(op, arguments)
  local tensors = {}
  tree.select_tensors(
    op.schema.arguments,
    arguments,
    function(x) tensors[#tensors + 1] = not core.is_weak(x) and x or nil end
  )
  return setmetatable({ op = op, options = op.definition.options, arguments = arguments, tensors = tensors }, Subject)
end

--- The arguments with other tensors in them. Those that the op writes to are copies.
---@param tensors tenon.Tensor[]
---@return tenon.Packed
function Subject:arguments_with(tensors)
  local parameters, taken = self.op.schema.arguments, 0
  local arguments = tree.map_tensors(parameters, self.arguments, function(x)
    if core.is_weak(x) then return x end
    taken = taken + 1
    return tensors[taken]
  end)
  for i, parameter in ipairs(parameters) do
    if parameter.written then arguments[i] = tree.each(arguments[i], tn.clone) end
  end
  return arguments
end

--- The tensors among the results, then the arguments that the op wrote to.
---@param arguments any[]
---@param results any[]
---@return tenon.Tensor[]
function Subject:outputs(arguments, results)
  local schema, outputs = self.op.schema, {}
  local function add(x) outputs[#outputs + 1] = x end
  tree.select_tensors(schema.results, results, add)
  for i, parameter in ipairs(schema.arguments) do
    if parameter.written then tree.each(arguments[i], add) end
  end
  return outputs
end

---@param tensors tenon.Tensor[]
---@param body function? To run in place of the op.
---@return tenon.Tensor[]
function Subject:run(tensors, body)
  local arguments = self:arguments_with(tensors)
  return self:outputs(
    arguments,
    body and { body(table.unpack(arguments, 1, arguments.n)) } or { stack.call(self.op, arguments) }
  )
end

---@param got tenon.Tensor
---@param wanted tenon.Tensor
---@param tolerance number
---@return string?
local function first_difference(got, wanted, tolerance)
  local is_inexact = got:is_floating_point() or got:is_complex()
  local wide = got:is_complex() and "complex128" or "float64"
  local a, b = got:to(is_inexact and wide or got.dtype):flatten(), wanted:to(is_inexact and wide or got.dtype):flatten()
  local agrees = a:eq(b)
  if is_inexact and #b > 0 then
    local size = tn.where(b:abs():lt(math.huge), b:abs(), 0)
    agrees = agrees | (a:ne(a) & b:ne(b)) | (a - b):abs():le(tolerance * (size + size:mean() + 1e-3))
  end
  local place = agrees:tobytes():find("\0", 1, true)
  return place and ("element %d is %s, not %s"):format(place - 1, a:get(place - 1), b:get(place - 1))
end

--- Raises unless two lists of tensors have the same shapes and dtypes and, where that can be asked, values.
---@param got tenon.Tensor[]
---@param wanted tenon.Tensor[]
---@param tolerance number? By default, what the dtype allows.
function Subject:compare(got, wanted, tolerance)
  if #got ~= #wanted then errors.raise("there are %d results, not %d", #got, #wanted) end
  for i, x in ipairs(got) do
    if core.describe(x) ~= core.describe(wanted[i]) then
      errors.raise("result %d is %s, not %s", i, core.describe(x), core.describe(wanted[i]))
    end
    local has_values = x.device ~= "meta" and not self.options.nondeterministic
    local difference = has_values
      and first_difference(x, wanted[i], tolerance or TOLERANCES[core.dtypes[x.dtype].real] or 0.3)
    if difference then errors.raise("in result %d, %s", i, difference) end
  end
end

return Subject
