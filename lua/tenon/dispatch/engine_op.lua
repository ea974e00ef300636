-- Ops that the engine declares for its own use, such as control flow. They have no descriptor and are not in the
-- registry, so scripts can neither call nor override them. Interpreters see the same record as for any other op, and
-- `stack.call` calls them.
local engine_op = {}

---@class tenon.EngineOpFields
---@field name string
---@field arguments tenon.Parameter[] Besides a schema's kinds there are "graph", and "object" for any other value.
---@field results tenon.Parameter[]
---@field body function What an eager call runs.
---@field composite? function The same in terms of other ops.
---@field rules? tenon.Rules
---@field step? tenon.StepKind How a plan runs it without Lua.
---@field is_nondeterministic? boolean

--- Returns a parameter. `kind` may end in "[]" for a list.
---@param kind string
---@param name string?
---@return tenon.Parameter
function engine_op.parameter(kind, name)
  local item = kind:match("^(.*)%[%]$")
  return { kind = item or kind, list = item ~= nil, name = name or "", text = kind }
end

---@param fields tenon.EngineOpFields
---@return tenon.Overload
function engine_op.new(fields)
  local subgraph_positions
  for i, parameter in ipairs(fields.arguments) do
    if parameter.kind == "graph" then
      subgraph_positions = subgraph_positions or {}
      table.insert(subgraph_positions, i)
    end
  end
  return {
    name = fields.name,
    schema = { arguments = fields.arguments, results = fields.results },
    body = fields.body,
    composite = fields.composite,
    rules = fields.rules or {},
    step = fields.step,
    subgraph_positions = subgraph_positions,
    is_nondeterministic = fields.is_nondeterministic,
    traits = {},
    is_bundled = true,
  }
end

return engine_op
