-- A script's op with a CPU body is opaque, and may draw random numbers without saying so. Where a transform relies on
-- one call standing for several, the op is replaced by a version that checks that it did not.
local abstract = require("tenon.dispatch.abstract")
local core = require("tenon.core")
local engine_op = require("tenon.dispatch.engine_op")
local errors = require("tenon.util.errors")
local stack = require("tenon.dispatch.stack")

local purity = {}

--- Whether an op runs a script's own code on real tensors, and is not declared to be nondeterministic.
---@param op tenon.Overload
---@return boolean
function purity.is_unknown(op) return not (op.is_bundled or op.primitive or op.composite or op.is_nondeterministic) end

---@return integer
local function draws() return core.default_generator:get_state()[2] end

--- Returns an op that is the same, but raises if it uses the default generator.
---@param op tenon.Overload
---@param reason string Why that would be wrong.
---@return tenon.Overload
function purity.checked(op, reason)
  if op.is_checked then return op end
  local rules = { vjp = op.rules.vjp, jvp = op.rules.jvp, batch = op.rules.batch }
  function rules.meta(...) return abstract(op, { ... }) end
  local function body(...)
    local before = draws()
    local results = table.pack(stack.call(op, { ... }))
    if draws() ~= before then
      errors.raise("%s draws random numbers, but %s; give it the option nondeterministic = true", op.name, reason)
    end
    return table.unpack(results, 1, results.n)
  end
  local schema = op.schema
  local checked = engine_op.new({
    name = op.name,
    arguments = schema.arguments,
    results = schema.results,
    body = body,
    rules = rules,
  })
  checked.is_bundled, checked.is_checked = false, true
  return checked
end

return purity
