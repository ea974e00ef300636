-- Trains a small network to tell two spirals apart. The loss, its gradients and the optimiser's step, which is a custom
-- op, compile into one function that updates the parameters in place.
local tn = require("tenon")
local lib = tn.Library("optimisers")

lib:op(
  "adam(Tensor(a!) weight, Tensor gradient, Tensor(b!) mean, Tensor(c!) variance, Tensor step, float rate) -> ()",
  function(weight, gradient, mean, variance, step, rate)
    local beta1, beta2 = 0.9, 0.999
    mean:lerp_(gradient, 1 - beta1)
    variance:lerp_(gradient * gradient, 1 - beta2)
    local spread = (variance / (1 - beta2 ^ step)):sqrt() + 1e-8
    weight:sub_(rate / (1 - beta1 ^ step) * mean / spread)
  end,
  { fuse = true }
)

local POINTS, HIDDEN, STEPS = 512, 32, 500

tn.manual_seed(1)
local labels = tn.arange(POINTS) % 2
local radius = tn.rand(POINTS) * 0.9 + 0.1
local angle = radius * 7 + labels * math.pi + tn.randn(POINTS) * 0.1
local points = tn.stack({ radius * angle:cos(), radius * angle:sin() }, 1)

local layers = {}
for i, size in ipairs({ { 2, HIDDEN }, { HIDDEN, HIDDEN }, { HIDDEN, 2 } }) do
  layers[i] = { weight = tn.randn(size) * math.sqrt(2 / size[1]), bias = tn.zeros(size[2]) }
end

---@param network table[]
---@param x tenon.Tensor
---@return tenon.Tensor
local function predict(network, x)
  for i, layer in ipairs(network) do
    x = x:matmul(layer.weight) + layer.bias
    if i < #network then x = x:relu() end
  end
  return x
end

local loss_and_gradients = tn.value_and_grad(
  function(network) return predict(network, points):cross_entropy_loss(labels) end
)

-- The step count is a tensor, since a Lua number that changed would make the function compile again.
local step, moments = tn.zeros({}), {}
for _, layer in ipairs(layers) do
  for _, parameter in pairs(layer) do
    moments[parameter] = { mean = parameter:zeros_like(), variance = parameter:zeros_like() }
  end
end

local train = tn.jit(function()
  local loss, gradients = loss_and_gradients(layers)
  step:add_(1)
  for i, layer in ipairs(layers) do
    for name, parameter in pairs(layer) do
      local kept = moments[parameter]
      tn.ops.optimisers.adam(parameter, gradients[i][name], kept.mean, kept.variance, step, 0.01)
    end
  end
  return loss
end)

local start = tn.clock()
for i = 1, STEPS do
  local loss = train()
  if i == 1 or i % 100 == 0 then print(("step %3d  loss %.4f"):format(i, loss:item())) end
end
local accuracy = predict(layers, points):argmax(1):eq(labels):float():mean():item()
print(("accuracy: %.0f%% after %d steps in %.2f s"):format(100 * accuracy, STEPS, tn.clock() - start))
