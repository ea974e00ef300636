-- Checks an op's derivatives against central differences, in float64, along a few directions for each argument.
local errors = require("tenon.util.errors")
local rules = require("tenon.transforms.autodiff.rules")
local samples = require("ops.lib.samples")
local tn = require("tenon")
local tree = require("tenon.util.tree")

local gradients = {}

local DIRECTIONS = 2

-- The step and the tolerance, for an op that works in float64 and for one that works in float32 whatever it is given.
local FINE, COARSE = { step = 1e-6, tolerance = 1e-4 }, { step = 4e-3, tolerance = 2e-2 }

---@param x tenon.Tensor
---@return tenon.Tensor
local function widened(x)
  if not rules.is_differentiable(x) then return x end
  return x:to(x:is_complex() and "complex128" or "float64")
end

---@param x tenon.Tensor
---@return tenon.Tensor
local function direction_for(x)
  local shape = { x:numel() }
  local values = x:is_complex() and samples.complex(table.unpack(shape)) or samples.real(table.unpack(shape))
  return values:reshape(x.shape):to(x.dtype)
end

---@param a tenon.Tensor
---@param b tenon.Tensor
---@return number sum
---@return number magnitude Of its terms.
local function inner_product(a, b)
  local terms = (widened(a):conj_physical() * widened(b)):real()
  return terms:sum():item(), terms:abs():sum():item()
end

--- Calls `compare(f, x, direction, differences, precision)` for each argument that has a gradient, where `f` gives the
--- results that have one. Those that are not finite count as 0.
---@param subject tenon.Subject
---@param compare function
local function for_each_direction(subject, compare)
  local op = subject.op
  local has_rules = op.composite or op.rules.vjp or op.rules.jvp
  if not has_rules or subject.options.check_grad == false or subject.options.nondeterministic then return end
  local tensors = tree.map(subject.tensors, widened)
  local takes_float64, outputs = pcall(subject.run, subject, tensors)
  local precision = FINE
  if not takes_float64 then
    tensors, outputs, precision = subject.tensors, subject.expected, COARSE
  end
  local masks = {}
  for i, output in ipairs(outputs) do
    masks[i] = rules.is_differentiable(output) and output:abs():lt(math.huge)
    if masks[i] and output.dtype ~= widened(output).dtype then precision = COARSE end
  end
  for position, x in ipairs(tensors) do
    local function f(moved)
      local changed, results = table.move(tensors, 1, #tensors, 1, {}), {}
      changed[position] = moved
      for i, output in ipairs(subject:run(changed)) do
        results[#results + 1] = masks[i] and tn.where(masks[i], output, 0) or nil
      end
      return results
    end
    for _ = 1, rules.is_differentiable(x) and DIRECTIONS or 0 do
      local direction = direction_for(x)
      local ahead, behind = f(x + direction * precision.step), f(x - direction * precision.step)
      local differences = tree.map(ahead, function(y, i) return (y - behind[i]) / (2 * precision.step) end)
      local problem = compare(f, x, direction, differences, precision.tolerance)
      if problem then errors.raise("for tensor argument %d, %s", position, problem) end
    end
  end
end

---@param subject tenon.Subject
function gradients.check_vjp(subject)
  -- A vjp that is derived from the jvp rule is right if that is, and the blame belongs there.
  if subject.op.rules.jvp and not subject.op.rules.vjp then return end
  for_each_direction(subject, function(f, x, direction, differences, tolerance)
    local cotangents, wanted, scale = tree.map(differences, direction_for), 0, 1e-3
    for i, cotangent in ipairs(cotangents) do
      local sum, magnitude = inner_product(cotangent, differences[i])
      wanted, scale = wanted + sum, scale + magnitude
    end
    local got = inner_product(select(2, tn.vjp(f, x))(cotangents), direction)
    local agrees = math.abs(got - wanted) <= tolerance * scale
    return not agrees and ("the gradient gives a slope of %.6g, but finite differences give %.6g"):format(got, wanted)
  end)
end

---@param subject tenon.Subject
function gradients.check_jvp(subject)
  for_each_direction(subject, function(f, x, direction, differences, tolerance)
    local agrees, problem =
      pcall(subject.compare, subject, select(2, tn.jvp(f, { x }, { direction })), differences, tolerance)
    return not agrees and "against finite differences: " .. tostring(problem):gsub("^[^\n]-:%d+: ", "")
  end)
end

return gradients
