-- Evenly spaced values between two ends.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local placement = require("ops.lib.placement")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten, prims = bundled.aten, bundled.prims
local check = support.check

--- Each half counts from its own end, so both ends are exact.
local function spaced(start, stop, steps, dtype, device)
  local step, lower = (stop + 0.0 - start) / math.max(steps - 1, 1), steps == 1 and 1 or steps // 2
  local from_start = prims.iota({ lower }, dtype, device, start, step)
  local from_stop = prims.iota({ steps - lower }, dtype, device, stop, -step)
  return prims.cat({ from_start, from_stop:slice(0, nil, nil, -1) }, 0)
end

local function parts(number)
  if core.is_cnumber(number) then return number.re, number.im end
  return number == true and 1 or number or 0, 0
end

local function number_of(value)
  if not core.is_tensor(value) then return value end
  check(value.ndim == 0, "each end must be a number or 0-d, not %s", value.shape)
  return value:item()
end

local function linspace(start, stop, steps, dtype, layout, device)
  check(steps >= 0, "steps cannot be negative, and is %d", steps)
  start, stop = number_of(start), number_of(stop)
  local natural = core.result_type(start, stop, 0.0)
  dtype, device = dtype or natural, placement.device(layout, device)
  local kind, first, first_imaginary = support.kind(dtype), parts(start)
  local last, last_imaginary = parts(stop)
  if kind == "complex" then
    local real = dtype == "complex64" and "float32" or "float64"
    local imaginary = spaced(first_imaginary, last_imaginary, steps, real, device)
    return spaced(first, last, steps, real, device):complex(imaginary)
  end
  check(support.kind(natural) ~= "complex", "complex ends need a complex dtype, not %s", dtype)
  check(kind ~= "bool", "the dtype cannot be bool")
  if kind == "integer" then
    first, last = math.modf(first), (math.modf(last))
  end
  return spaced(first, last, steps, dtype, device)
end

local function overload(name, start_type, end_type, options)
  local schema = "linspace%s(%s start, %s end, int steps, *, %s) -> Tensor"
  function options.examples()
    return { { start_type == "Tensor" and samples.real() or -1, end_type == "Tensor" and samples.real() or 2.5, 5 } }
  end
  aten:op(schema:format(name, start_type, end_type, placement.OPTIONS), linspace, options)
end

overload("", "Scalar", "Scalar", { doc = "`steps` evenly spaced numbers from `start` to `end`, both included." })
for _, types in ipairs({ { "Tensor", "Tensor" }, { "Tensor", "Scalar" }, { "Scalar", "Tensor" } }) do
  -- As in PyTorch, an end that is a tensor is read as a number.
  local options = { value_dependent = true, check_grad = false, inplace = false }
  overload("." .. table.concat(types, "_"), types[1], types[2], options)
end
