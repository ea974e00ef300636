-- The .pt2 format: a program that `torch.export.save` wrote. It loads as a compiled function of the registry's ops.
local Archive = require("tenon.formats.pt2.archive")
local Constraints = require("tenon.formats.pt2.constraints")
local Signature = require("tenon.formats.pt2.signature")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local files = require("tenon.util.files")
local jit = require("tenon.transforms.jit")
local namespaces = require("tenon.registry.namespaces")
local observed_call = require("tenon.dispatch.observed_call")
local schema = require("tenon.formats.pt2.schema")
local stack = require("tenon.dispatch.stack")
local translation = require("tenon.formats.pt2.translation")
local tree = require("tenon.util.tree")
local weights = require("tenon.formats.pt2.weights")

---@class tenon.pt2.Wiring What the graph's inputs and outputs stand for.
---@field names table<integer, string> The weight that each input is, if it is one.
---@field leaves table<integer, integer> Or else its place among the leaves of the arguments.
---@field constants table<string, boolean> The weights that are neither parameters nor buffers.
---@field updates table<integer, integer> The input that an output is the new value of, if it is not a result.

local pt2 = { name = "an exported program" }

local aten = namespaces.table("aten")

local PROGRAM = "models/model.json"

-- The field that has the name, for each kind of input and output that has one.
local WEIGHTS = { parameter = "parameter_name", buffer = "buffer_name", tensor_constant = "tensor_constant_name" }
local UPDATES = { parameter_mutation = "parameter_name", buffer_mutation = "buffer_name" }

---@param archive tenon.pt2.Archive
---@return table
local function read_program(archive)
  local fail = archive.input.fail
  if not archive.members[PROGRAM] then
    fail("the archive has no '%s': save it with torch.export.save, and not as an AOTInductor package", PROGRAM)
  end
  local program = archive:document(PROGRAM, schema.VERSIONED)
  local version = program.schema_version
  if version.major ~= schema.VERSION then
    fail("its schema has the version %d.%d, and Tenon reads version %d", version.major, version.minor, schema.VERSION)
  end
  schema.check(program, schema.PROGRAM, ("'%s'"):format(PROGRAM), fail)
  return program
end

---@param module table
---@param body tenon.pt2.Body
---@param fail tenon.Fail
---@return tenon.pt2.Wiring
local function read_wiring(module, body, fail)
  local specs, wiring = module.signature, { names = {}, leaves = {}, constants = {}, updates = {} }
  if #specs.input_specs ~= #body.inputs or #specs.output_specs ~= #body.outputs then
    fail("its signature does not match the inputs and outputs of its graph")
  end
  local weight_named, input_named, leaf_count = {}, {}, 0
  for i, spec in ipairs(specs.input_specs) do
    local kind, fields = next(spec) ---@cast fields table
    local tensor = module.graph.inputs[i].as_tensor
    if WEIGHTS[kind] and tensor then
      local name = fields[WEIGHTS[kind]]
      wiring.names[i], wiring.constants[name], weight_named[name] = name, kind == "tensor_constant", i
    elseif (kind == "user_input" or kind == "constant_input") and not body.inputs[i].items then
      leaf_count = leaf_count + 1
      wiring.leaves[i] = leaf_count
      if tensor then input_named[tensor.name] = i end
    else
      fail("it has an input of the kind %s, which Tenon does not support", kind)
    end
  end
  for i, spec in ipairs(specs.output_specs) do
    local kind, fields = next(spec) ---@cast fields table
    if UPDATES[kind] or kind == "user_input_mutation" then
      local target = UPDATES[kind] and weight_named[fields[UPDATES[kind]]] or input_named[fields.user_input_name]
      wiring.updates[i] = target or fail("it changes a tensor that is not among its inputs")
      local value = body.inputs[target].value --[[@as tenon.pt2.Value]]
      value.is_written = true
    elseif kind ~= "user_output" and kind ~= "loss_output" then
      fail("it has an output of the kind %s, which Tenon does not support", kind)
    end
  end
  return wiring
end

--- The items of a list whose places `by_place` has, or those that it lacks.
---@generic T
---@param list T[]
---@param by_place table<integer, any>
---@param is_wanted boolean
---@return T[]
local function those(list, by_place, is_wanted)
  local chosen = {}
  for i = 1, #list do
    if (by_place[i] ~= nil) == is_wanted then table.insert(chosen, list[i]) end
  end
  return chosen
end

--- Such as "float32[1, ?, 384]".
---@param operand tenon.pt2.Operand
---@return string
local function describe(operand)
  local value = operand.value
  if not value then return operand.constant == core.none and "nil" or files.printable(tostring(operand.constant)) end
  if not value.meta then return value.integer and "integer" or "number" end
  local sizes = tree.map(value.meta.sizes, function(size) return size.as_int or "?" end)
  return (schema.DTYPES[value.meta.dtype] or "tensor") .. errors.list(sizes)
end

--- The program as a plain function, from its weights and the leaves of its arguments to the leaves of its results.
---@param body tenon.pt2.Body
---@param wiring tenon.pt2.Wiring
---@param constraints tenon.pt2.Constraints
---@return fun(named: table<string, tenon.Tensor>, constants: table<string, tenon.Tensor>, leaves: any[]): any[]
local function plain_function(body, wiring, constraints)
  return function(named, constants, leaves)
    constraints:check(leaves)
    local inputs, device = {}, nil
    for i = 1, #body.inputs do
      local name = wiring.names[i]
      if name then
        inputs[i] = constants[name] or named[name]
        if not core.is_tensor(inputs[i]) then errors.raise("the weight '%s' is not a tensor", files.printable(name)) end
      else
        inputs[i] = leaves[wiring.leaves[i]]
      end
      if core.is_tensor(inputs[i]) and not constants[name] then device = inputs[i].device end
    end
    local outputs = body:run(inputs, device or "cpu")
    for i = 1, #outputs do
      if wiring.updates[i] then aten.copy_(inputs[wiring.updates[i]], outputs[i]) end
    end
    return those(outputs, wiring.updates, false)
  end
end

--- Compiles `f`, unless it turns out to need the values of tensors, as `nonzero` does. It runs op by op then, until
--- the registry changes.
---@param f function
---@return function
local function compiled_if_possible(f)
  local compiled, refused_at = jit.jit(f), nil
  return function(...)
    if stack.any(stack.current(), "traces") or refused_at == namespaces.changes then return f(...) end
    local succeeded, result = core.protect(compiled, ...)
    if succeeded then return result end
    if type(result) ~= "string" or not result:find(" is recording", 1, true) then error(result, 0) end
    refused_at = namespaces.changes
    return f(...)
  end
end

---@param archive tenon.pt2.Archive
---@param body tenon.pt2.Body
---@param wiring tenon.pt2.Wiring
---@return table<string, tenon.Tensor> named The parameters and buffers.
---@return table<string, tenon.Tensor> constants
local function read_weights(archive, body, wiring)
  local names, is_written, named, constants = {}, {}, {}, {}
  for i, input in ipairs(body.inputs) do
    local name = wiring.names[i]
    names[#names + 1] = name
    if name and input.value.is_written then is_written[name] = true end
  end
  for name, tensor in pairs(weights.read(archive, weights.find(archive, names), is_written)) do
    local home = wiring.constants[name] and constants or named
    home[name] = tensor
  end
  return named, constants
end

---@param input tenon.Input
---@return table program
function pt2.read(input)
  local archive, fail = Archive.open(input), input.fail
  local document = read_program(archive)
  local module = document.graph_module
  local body, missing = translation.translate(module.graph, fail)
  if missing then -- `fail` would cut a long list short.
    local names = table.concat(tree.map(missing, files.printable), ", ")
    errors.raise("cannot load %s: it needs ops that are not defined: %s", files.printable(input.path), names)
  end

  local wiring, signature = read_wiring(module, body, fail), Signature.read(module, fail)
  local arguments, results = those(body.inputs, wiring.leaves, true), those(body.outputs, wiring.updates, false)
  if #arguments ~= #signature.inputs or #results ~= #signature.outputs then
    fail("the arguments and results that it declares do not match its graph")
  end
  local run = compiled_if_possible(plain_function(body, wiring, Constraints.read(document, signature, arguments, fail)))
  local text = signature:format(tree.map(arguments, describe), tree.map(results, describe))
  local named, constants = read_weights(archive, body, wiring)

  return setmetatable({ weights = named }, {
    __name = "tenon.Program",
    __has_public_fields = true,
    __tostring = function() return text end,
    __call = observed_call(function(program, ...)
      if type(program.weights) ~= "table" then errors.raise("the program's weights are not a table") end
      return signature:unflatten(run(program.weights, constants, signature:flatten(...)))
    end),
  })
end

return pt2
