-- Stochastic gradient descent, with momentum if that is asked for.
local tn = require("tenon")

---@type tenon.OptimiserMethod
return {
  name = "tn.optim.sgd",
  defaults = { lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false, maximize = false },

  check = function(options)
    local has_momentum = options.momentum > 0 and options.dampening == 0
    tn.check(has_momentum or not options.nesterov, "tn.optim.sgd: nesterov needs a momentum, and no dampening")
  end,

  buffers = function(options) return options.momentum > 0 and { "momentum_buffer" } or {} end,

  factors = function(options, rate, step)
    return {
      rate = rate,
      momentum = options.momentum,
      -- The first gradient is not dampened.
      share = options.dampening > 0 and 1 - options.dampening * step:gt(1):double() or nil,
      weight_decay = options.weight_decay,
      nesterov = options.nesterov,
      maximize = options.maximize,
    }
  end,

  update = function(parameter, gradient, buffers, factors)
    local change, velocity = factors.maximize and -gradient or gradient, buffers.momentum_buffer
    if factors.weight_decay > 0 then change = change + parameter * factors.weight_decay end
    if velocity then
      velocity:mul_(factors.momentum):add_(factors.share and change * factors.share or change)
      change = factors.nesterov and change + velocity * factors.momentum or velocity
    end
    parameter:sub_(change * factors.rate)
  end,
}
