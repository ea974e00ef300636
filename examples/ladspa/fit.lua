-- Finds the coefficients of an unknown filter from what it did to noise, by gradient descent through the plug-in's loop.
local tn = require("tenon")

dofile((arg[0]:gsub("fit%.lua$", "filter.lua")))
local effect = tn.ops.effect

local STEPS, RATE, MOMENTUM = 1500, 0.02, 0.95

---@param x tenon.Tensor
---@param coefficients tenon.Tensor
---@return tenon.Tensor
local function filtered(x, coefficients) return effect.biquad(x, coefficients, coefficients:new_zeros({ 2 })) end

tn.manual_seed(1)
local unknown = effect.low_pass(tn.tensor(6000.0), tn.tensor(1.2), 48000)
local noise = tn.randn(4096)
local heard = filtered(noise, unknown)

local loss_and_gradient = tn.value_and_grad(function(guess) return filtered(noise, guess):mse_loss(heard) end)
local guess, velocity = unknown:zeros_like(), unknown:zeros_like()

local descend = tn.jit(function()
  local loss, gradient = loss_and_gradient(guess)
  velocity:mul_(MOMENTUM):add_(gradient)
  guess:sub_(RATE * velocity)
  return loss
end)

local start = tn.clock()
for step = 1, STEPS do
  local loss = descend()
  if step == 1 or step % 300 == 0 then print(("step %4d  loss %.2e"):format(step, loss:item())) end
end
local row = ("%8.4f"):rep(5)
print("unknown:" .. row:format(table.unpack(unknown:totable())))
print("fitted: " .. row:format(table.unpack(guess:totable())))
print(("%d steps took %.2f s"):format(STEPS, tn.clock() - start))
