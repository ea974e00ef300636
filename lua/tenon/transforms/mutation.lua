-- An op that writes to its arguments with a CPU body, made pure: it runs on copies, and gives them as more results.
local abstract = require("tenon.dispatch.abstract")
local core = require("tenon.core")
local engine_op = require("tenon.dispatch.engine_op")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local mutation = {}

---@param op tenon.Overload
---@return tenon.Overload pure
---@return integer[] written The positions of the arguments that follow its own results.
local function purified(op)
  local schema, written, results = op.schema, {}, {}
  for i, result in ipairs(schema.results) do
    results[i] = result.written and { kind = "any" } or result
  end
  for i, argument in ipairs(schema.arguments) do
    if argument.written then
      written[#written + 1], results[#results + 1] = i, { kind = "tensor", list = argument.list }
    end
  end
  local function with_copies(f)
    return function(...)
      local arguments = { ... }
      for _, i in ipairs(written) do
        arguments[i] = tree.each(arguments[i], function(tensor) return tensor:clone() end)
      end
      local values = { f(arguments) }
      for i, result in ipairs(schema.results) do
        if result.written then values[i] = false end
      end
      for k, i in ipairs(written) do
        values[#schema.results + k] = arguments[i]
      end
      return table.unpack(values, 1, #results)
    end
  end
  local pure = engine_op.new({
    name = op.name,
    arguments = schema.arguments,
    results = results,
    body = with_copies(function(arguments) return stack.call(op, arguments) end),
    rules = { meta = with_copies(function(arguments) return abstract(op, arguments) end) },
    is_nondeterministic = op.is_nondeterministic,
  })
  pure.is_bundled = op.is_bundled
  return pure, written
end

--- Calls the op under the current interpreter, and writes the copies back.
---@param op tenon.Overload
---@param arguments any[]
---@return any ...
function mutation.call_functionally(op, arguments)
  local pure, written = purified(op)
  local results, count = { stack.call(pure, arguments) }, #op.schema.results
  for k, i in ipairs(written) do
    tree.each(arguments[i], core.assign, results[count + k])
    for r, result in ipairs(op.schema.results) do
      if result.written and result.alias == op.schema.arguments[i].alias then results[r] = arguments[i] end
    end
  end
  return table.unpack(results, 1, count)
end

return mutation
