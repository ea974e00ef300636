-- `tn.optim`: optimisers with PyTorch's options and results, written on the public API.
local adamw = require("tenon.optim.adamw")
local optimisers = require("tenon.optim.optimiser")
local sgd = require("tenon.optim.sgd")
local tn = require("tenon")

local optim = {}

--- Stochastic gradient descent. `optimiser:step(gradients)` updates the parameters in place.
---@param params any A tensor, or tables of them.
---@param options table? `lr`, `momentum`, `dampening`, `weight_decay`, `nesterov` and `maximize`.
---@return tenon.Optimiser
function optim.sgd(params, options) return optimisers.new(sgd, params, options) end

--- Adam with decoupled weight decay, which is plain Adam where `weight_decay` is 0.
---@param params any A tensor, or tables of them.
---@param options table? `lr`, `betas`, `eps`, `weight_decay`, `amsgrad` and `maximize`.
---@return tenon.Optimiser
function optim.adamw(params, options) return optimisers.new(adamw, params, options) end

--- Scales the gradients in place, so that their Euclidean norm is at most `max_norm`. Gives the norm that they had.
---@param gradients any A tensor, or tables of them.
---@param max_norm number|tenon.Tensor
---@return tenon.Tensor
function optim.clip_grad_norm(gradients, max_norm, ...)
  local owner = "tn.optim.clip_grad_norm"
  tn.check(select("#", ...) == 0, "%s takes the gradients and max_norm, and nothing else", owner)
  tn.check(optimisers.is_amount(max_norm), "%s: max_norm must be a number from 0 up, or a 0-d tensor", owner)
  local names, tensors = optimisers.leaves(gradients, owner, "gradients")
  if not names[1] then return tn.zeros({}) end
  local norms = {}
  for i, name in ipairs(names) do
    local is_narrow = tensors[name]:element_size() < 4
    norms[i] = tn.linalg_vector_norm(tensors[name], 2, { dtype = is_narrow and "float32" or nil })
  end
  local norm = tn.linalg_vector_norm(tn.stack(norms))
  local scale, is_scaled = (max_norm / (norm + 1e-6)):clamp_max(1), {}
  for _, name in ipairs(names) do
    if not is_scaled[tensors[name]] then tensors[name]:mul_(scale) end
    is_scaled[tensors[name]] = true
  end
  return norm
end

return optim
