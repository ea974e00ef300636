-- `tn.opcheck`: tests an op's variants and rules against its own eager results.
local checks = require("tenon.opcheck.checks")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")
local samples = require("ops.lib.samples")
local stack = require("tenon.dispatch.stack")
local Subject = require("tenon.opcheck.subject")

--- Finds the overload that a call would run, and its arguments in schema order, by stopping the call at dispatch.
---@param op function
---@param ... any
---@return tenon.Overload
---@return any[]
local function resolve(op, ...)
  local found = {}
  local spy = { __close = stack.resume }
  function spy.call(_, overload, arguments)
    -- Before an op with a primitive, the binding may convert numbers to tensors.
    if overload.name == namespaces.INTERNAL .. "::convert" and core.record_of(op).name ~= overload.name then
      return stack.run(nil, stack.call, overload, arguments)
    end
    found.overload, found.arguments = overload, arguments
    error(found)
  end
  local _, problem = pcall(stack.run, spy, op, ...)
  if problem ~= found then error(problem, 0) end
  return found.overload, found.arguments
end

---@param op function
---@param ... any
local function check_call(op, ...)
  local overload, arguments = resolve(op, ...)
  local subject = Subject.new(overload, arguments)
  for _, check in ipairs(checks) do
    local succeeded, problem = pcall(check.run, subject)
    if not succeeded then
      local name = overload.schema.overload == "default" and overload.name
        or overload.name .. "." .. overload.schema.overload
      errors.raise("opcheck: %s fails the %s check: %s", name, check.name, tostring(problem):gsub("^[^\n]-:%d+: ", ""))
    end
  end
end

---@type table<string, any>
local GUESSES = { int = 1, float = 0.5, scalar = 1.5, bool = false, dtype = "float64" }

--- Arguments that many ops take, for one that has no examples: a 3 by 3 matrix for each tensor.
---@param schema tenon.Schema
---@return tenon.Packed
local function guessed_example(schema)
  local arguments, keywords = { n = schema.positional_count + 1 }, {}
  for i, parameter in ipairs(schema.arguments) do
    local guess = GUESSES[parameter.kind]
    if parameter.kind == "tensor" then guess = samples.positive(3, 3) end
    if parameter.default ~= nil or (parameter.optional and parameter.kind ~= "tensor") then
      guess = parameter.default == nil and core.none or parameter.default
    elseif parameter.list and not parameter.size then
      guess = { guess }
    end
    if i <= schema.positional_count then
      arguments[i] = guess
    else
      keywords[parameter.name] = guess
    end
  end
  arguments[arguments.n] = keywords
  if not next(keywords) then arguments.n = arguments.n - 1 end
  return arguments
end

---@param overload tenon.Overload
local function check_examples(overload)
  samples.restart()
  local examples = overload.definition.options.examples
  local calls = examples and examples() or { guessed_example(overload.schema) }
  if type(calls) ~= "table" or type(calls[1]) ~= "table" then
    errors.raise("opcheck: the examples of %s must be a list of argument lists", overload.name)
  end
  for _, call in ipairs(calls) do
    local succeeded, problem = pcall(check_call, overload.op, table.unpack(call, 1, call.n or #call))
    if not succeeded then
      error(examples and problem or problem .. " (it has no `examples`, so its arguments were guessed)", 0)
    end
  end
end

--- Checks every op of a namespace, and raises with all the failures.
---@param namespace string
local function check_namespace(namespace)
  local failures = {}
  for name in pairs(namespaces.names(namespace)) do
    for _, overload in ipairs(registry.packet(namespace .. "::" .. name).overloads) do
      local succeeded, problem = pcall(overload.definition and check_examples or type, overload)
      failures[#failures + 1] = not succeeded and problem or nil
    end
  end
  table.sort(failures)
  if failures[1] then error(table.concat(failures, "\n"), 0) end
end

--- Checks an op on the given arguments, or with none on its `examples`. Raises naming the op and the wrong rule.
---@param op function|string An op, or its name.
---@param ... any
return function(op, ...)
  if core.is_traced() then errors.raise("tn.opcheck cannot run inside a transform") end
  if op == namespaces.INTERNAL then return check_namespace(namespaces.INTERNAL) end
  local record = core.record_of(type(op) == "string" and namespaces.find_op(op) or op)
  if not record then errors.raise("tn.opcheck needs an op or its name, not %s", core.describe(op)) end
  if select("#", ...) > 0 then return check_call(record.op, ...) end
  for _, overload in ipairs(record.overloads or { record }) do
    if overload.definition or overload == record or overload.written then check_examples(overload.base or overload) end
  end
end
