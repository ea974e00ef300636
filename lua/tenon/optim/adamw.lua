-- Adam with decoupled weight decay (Loshchilov and Hutter, 2019).
local tn = require("tenon")

--- The parts of a complex number are separate parameters.
---@param x tenon.Tensor
---@return tenon.Tensor
local function as_real(x) return x:is_complex() and tn.view_as_real(x) or x end

---@param beta any
---@return boolean
local function is_beta(beta) return type(beta) == "number" and beta >= 0 and beta < 1 end

---@type tenon.OptimiserMethod
return {
  name = "tn.optim.adamw",
  defaults = { lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 1e-2, amsgrad = false, maximize = false },

  check = function(options)
    local betas = options.betas
    local is_valid = #betas == 2 and is_beta(betas[1]) and is_beta(betas[2])
    tn.check(is_valid, "tn.optim.adamw: betas must be two numbers from 0 up to but not including 1, not %s", betas)
  end,

  buffers = function(options) return { "exp_avg", "exp_avg_sq", options.amsgrad and "max_exp_avg_sq" or nil } end,

  factors = function(options, rate, step)
    local beta1, beta2, count = options.betas[1], options.betas[2], step:double()
    return {
      beta1 = beta1,
      beta2 = beta2,
      eps = options.eps,
      maximize = options.maximize,
      shrinkage = 1 - rate * options.weight_decay,
      -- Both averages start at 0, which these two correct for.
      step_size = rate / (1 - beta1 ^ count),
      root_correction = (1 - beta2 ^ count):rsqrt(),
    }
  end,

  update = function(parameter, gradient, buffers, factors)
    local slope, mean, square = as_real(gradient), as_real(buffers.exp_avg), as_real(buffers.exp_avg_sq)
    if factors.maximize then slope = -slope end
    mean:add_((slope - mean) * (1 - factors.beta1))
    square:mul_(factors.beta2):add_(slope * (1 - factors.beta2) * slope)
    if buffers.max_exp_avg_sq then
      local largest = as_real(buffers.max_exp_avg_sq)
      square = largest:copy_(largest:maximum(square))
    end
    local spread = square:sqrt() * factors.root_correction + factors.eps
    as_real(parameter):mul_(factors.shrinkage):sub_(mean / spread * factors.step_size)
  end,
}
