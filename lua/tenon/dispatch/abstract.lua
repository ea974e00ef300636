-- An op's results from tensors without elements. Call it with no interpreter on top.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local tree = require("tenon.util.tree")

--- An op that only writes to its arguments gives those, so it needs no rule.
---@param op tenon.Overload
---@param arguments any[]
---@return any[]?
local function written_results(op, arguments)
  local results = {}
  for r, result in ipairs(op.schema.results) do
    for i, argument in ipairs(op.schema.arguments) do
      if result.written and argument.alias == result.alias then results[r] = arguments[i] end
    end
    if not results[r] then return nil end
  end
  return results
end

---@param op tenon.Overload
---@param arguments any[] With meta tensors.
---@return any ...
return function(op, arguments)
  local schema = op.schema
  if op.primitive and not op.rules.meta then return core.infer(op.op, table.unpack(arguments, 1, #schema.arguments)) end
  local rule = op.rules.meta or op.rules.lower or op.composite
  local results = rule and { rule(table.unpack(arguments, 1, #schema.arguments)) } or written_results(op, arguments)
  if not results then
    errors.raise("the shape of %s's result is not known without values: give the op a `meta` rule", op.name)
  end
  -- A rule sees only that its arguments are meta tensors, so its results are taken to be on their device.
  local beside
  tree.select_tensors(schema.arguments, arguments, function(argument)
    if core.is_tensor(argument) and core.device_of(argument) ~= "cpu" then beside = argument end
  end)
  results = tree.map_tensors(schema.results, results --[[@as table]], function(result)
    if not core.is_tensor(result) then errors.raise("the meta rule of %s gave %s", op.name, core.describe(result)) end
    if beside and core.device_of(result) == "cpu" then return core.meta_like(result, beside) end
    return result.device == "meta" and result or core.meta_like(result)
  end)
  return table.unpack(results, 1, results.n)
end
