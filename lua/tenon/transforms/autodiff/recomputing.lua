-- The backward pass of a bundled op with `recompute = true`. It differentiates the op's body again inside a compiled
-- function, where the steps fuse and those of the forward pass that no gradient needs are dropped.
local registry = require("tenon.registry")
local tree = require("tenon.util.tree")

local recomputing = {}

-- A backward pass takes about twice as long to compile as its op.
local WORTH = { elements = 1 << 20 }

--- By the body of an op: its compiled backward pass.
local passes = setmetatable({}, { __mode = "k" })

--- An override could make a body random, or have it read tensors that are no arguments.
---@param op tenon.Overload
---@return boolean
function recomputing.suits(op) return op.recomputes == true and not registry.has_overrides() end

--- Gives a function of a cotangent, a bit for each position that is wanted, and the body's arguments. That returns the
--- gradients in those positions.
---@param body function
---@param pull_back function
---@return function
local function new_pass(body, pull_back)
  local function pass(cotangent, wanted, ...)
    local arguments, positions = table.pack(...), {}
    for position = 1, arguments.n do
      positions[#positions + 1] = wanted >> position & 1 == 1 and position or nil
    end
    local function run(inputs)
      for i, position in ipairs(positions) do
        arguments[position] = inputs[i]
      end
      return { body(table.unpack(arguments, 1, arguments.n)) }
    end
    local inputs = tree.map(positions, function(position) return arguments[position] end)
    local found, gradients = pull_back(run, inputs, nil, { cotangent }), {}
    for i, position in ipairs(positions) do
      gradients[position] = found[i]
    end
    return table.unpack(gradients, 1, arguments.n)
  end
  return registry.fuse(pass, true, WORTH)
end

---@param entry table Of a tape, with the op's `body`.
---@param cotangent tenon.Tensor
---@param pull_back function Reverse mode's.
---@return table<integer, any>
function recomputing.gradients(entry, cotangent, pull_back)
  local wanted, count = 0, #entry.op.schema.arguments
  for position in pairs(entry.wanted) do
    wanted = wanted | 1 << position
  end
  passes[entry.body] = passes[entry.body] or new_pass(entry.body, pull_back)
  return table.pack(passes[entry.body](cotangent, wanted, table.unpack(entry.arguments, 1, count)))
end

return recomputing
