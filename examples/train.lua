-- Trains a small network to tell two spirals apart. The loss, its gradients and the optimiser's step compile into one
-- function that updates the parameters in place. Halfway, it saves a checkpoint, and a new trainer resumes from that.
local tn = require("tenon")

local POINTS, HIDDEN, STEPS = 512, 32, 500

tn.manual_seed(1)
local labels = tn.arange(POINTS) % 2
local radius = tn.rand(POINTS) * 0.9 + 0.1
local angle = radius * 7 + labels * math.pi + tn.randn(POINTS) * 0.1
local points = tn.stack({ radius * angle:cos(), radius * angle:sin() }, 1)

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

local train_step = tn.jit(function(optimiser)
  local loss, gradients = loss_and_gradients(optimiser.params)
  tn.optim.clip_grad_norm(gradients, 1)
  optimiser:step(gradients)
  return loss
end)

--- Trains from the step that the optimiser has reached up to `last`.
---@param optimiser tenon.Optimiser
---@param last integer
local function train(optimiser, last)
  for step = optimiser.state.step:item() + 1, last do
    local loss = train_step(optimiser)
    if step == 1 or step % 100 == 0 then print(("step %3d  loss %.4f"):format(step, loss:item())) end
  end
end

---@param path string
local function train_first_half(path)
  local network = {}
  for i, size in ipairs({ { 2, HIDDEN }, { HIDDEN, HIDDEN }, { HIDDEN, 2 } }) do
    network[i] = { weight = tn.randn(size) * math.sqrt(2 / size[1]), bias = tn.zeros(size[2]) }
  end
  local optimiser = tn.optim.adamw(network, { lr = 0.01 })
  train(optimiser, STEPS // 2)
  tn.save(path, { network = network, optimiser = optimiser.state })
end

---@param path string
---@return table[] network
local function resume(path)
  local saved = tn.tree.unflatten(tn.load(path))
  local optimiser = tn.optim.adamw(saved.network, { lr = 0.01 })
  optimiser.state = saved.optimiser
  print(("resuming after step %d"):format(optimiser.state.step:item()))
  train(optimiser, STEPS)
  return saved.network
end

local stem, start = os.tmpname(), tn.clock()
local checkpoint = stem .. ".safetensors"
train_first_half(checkpoint)
local network = resume(checkpoint)
os.remove(checkpoint)
os.remove(stem)

local accuracy = predict(network, points):argmax(1):eq(labels):float():mean():item()
print(("accuracy: %.0f%% after %d steps in %.2f s"):format(100 * accuracy, STEPS, tn.clock() - start))
