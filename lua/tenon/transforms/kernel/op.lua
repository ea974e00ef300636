-- A kernel as a pure op: it takes a program, its tensors and its scalars, and gives the final elements of the tensors that
-- the program writes. Each rule derives another program and calls this op on that, so transforms nest to any depth.
local core = require("tenon.core")
local engine_op = require("tenon.dispatch.engine_op")
local errors = require("tenon.util.errors")
local programs = require("tenon.transforms.kernel.program")
local running = require("tenon.transforms.kernel.running")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

local parameter = engine_op.parameter

local op ---@type tenon.Overload

--- Gives the final elements of the written tensors, by index.
---@param program tenon.KernelProgram
---@param tensors tenon.Tensor[]
---@param scalars (number|boolean)[]
---@return table<integer, tenon.Tensor>
local function apply(program, tensors, scalars)
  local results, finals = stack.call(op, { program, tensors, scalars }), {}
  for k, index in ipairs(program.written) do
    finals[index] = results[k]
  end
  return finals
end

---@class tenon.KernelDerivative
---@field program tenon.KernelProgram
---@field shadowed integer[] For each tensor that it adds, the index of the one whose derivative that is.

---@param program tenon.KernelProgram
---@param mode "forward"|"reverse"
---@param inputs table<integer, any> By index.
---@param outputs table<integer, any>
---@return tenon.KernelDerivative
local function derivative(program, mode, inputs, outputs)
  local sources, sinks = program:positions_of(inputs), program:positions_of(outputs)
  return program:derive(("%s %s to %s"):format(mode, errors.list(sources), errors.list(sinks)), function(source)
    local derived, positions = require("tenon.compiler.passes.autodiff." .. mode)(source, sources, sinks)
    local index_of = {}
    for index, position in ipairs(program.positions) do
      index_of[position] = index
    end
    return { program = programs.of(derived), shadowed = tree.map(positions, function(at) return index_of[at] end) }
  end)
end

--- Runs a derivative, and gives what it leaves in the shadow of each tensor, by index.
---@param derived tenon.KernelDerivative
---@param tensors tenon.Tensor[]
---@param scalars (number|boolean)[]
---@param seeds table<integer, tenon.Tensor> What the shadows start as, where that is not zero.
---@return table<integer, tenon.Tensor>
local function propagate(derived, tensors, scalars, seeds)
  if not derived.shadowed[1] then return {} end
  local program, operands, changes = derived.program, {}, {}
  for index, tensor in ipairs(tensors) do
    -- With a stand-in, nothing is computed or kept for the sake of its shape.
    operands[index] = program.is_accessed[index] and tensor or tensor:new_zeros({}):expand(tensor.shape)
  end
  for k, index in ipairs(derived.shadowed) do
    local dtype, tensor = program.ir.parameters[program.positions[#tensors + k]].dtype, tensors[index]
    local stored = program.is_written[#tensors + k] and {} or tensor.shape -- the op copies what it writes
    operands[#tensors + k] = seeds[index] and seeds[index]:to(dtype)
      or tensor:new_zeros(stored, { dtype = dtype }):expand(tensor.shape)
  end
  local finals = apply(program, operands, scalars)
  for k, index in ipairs(derived.shadowed) do
    changes[index] = finals[#tensors + k] or operands[#tensors + k]
  end
  return changes
end

local rules = {}

function rules.meta(program, tensors)
  return tree.map(program.written, function(index) return core.dense_like(tensors[index]) end)
end

function rules.jvp(tangents, _, program, tensors, scalars)
  local derived = derivative(program, "forward", tangents[2], program.is_written)
  local changes, results = propagate(derived, tensors, scalars, tangents[2]), {}
  for k, index in ipairs(program.written) do
    results[k] = changes[index]
  end
  return results
end

function rules.pull_back(cotangents, _, arguments, wanted)
  local program, tensors, scalars = table.unpack(arguments, 1, 3)
  local seeds, gradients = {}, {}
  for k, cotangent in pairs(cotangents[1]) do
    seeds[program.written[k]] = cotangent
  end
  for index, change in pairs(propagate(derivative(program, "reverse", wanted[2], seeds), tensors, scalars, seeds)) do
    gradients[index] = wanted[2][index] and change:to(tensors[index].dtype) or nil
  end
  return { [2] = gradients }
end

function rules.batch(batched, program, tensors, scalars)
  local is_batched, operands = {}, {}
  for index, tensor in ipairs(tensors) do
    is_batched[index] = batched[2][index] or program.is_written[index]
    local needs_batch = is_batched[index] and not batched[2][index]
    operands[index] = needs_batch and tensor:expand({ batched.size, table.unpack(tensor.shape) }) or tensor
  end
  local positions = program:positions_of(is_batched)
  local mapped = program:derive(
    "batch " .. errors.list(positions),
    function(source) return programs.of(require("tenon.compiler.passes.batching")(source, positions)) end
  )
  return stack.call(op, { mapped, operands, scalars })
end

op = engine_op.new({
  name = "tenon::kernel",
  arguments = { parameter("object", "program"), parameter("tensor[]", "tensors"), parameter("scalar[]", "scalars") },
  results = { parameter("tensor[]") },
  rules = rules,
  step = require("tenon.transforms.kernel.step"),
  body = function(program, tensors, scalars)
    for _, tensor in ipairs(tensors) do
      if tensor.device == "meta" then return rules.meta(program, tensors) end
    end
    local operands = tree.map(tensors, function(x, index) return program.is_written[index] and x:clone() or x end)
    running.run(program, operands, scalars)
    return tree.map(program.written, function(index) return operands[index] end)
  end,
})

return apply
