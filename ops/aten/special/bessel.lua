-- Bessel functions of the orders 0 and 1, and Airy's. Near 0 each is a fit, once its logarithm and its pole are taken
-- out. Far from 0 it is its asymptotic form, corrected by fits in the reciprocal.
local bundled = require("tenon.registry.bundled")
local fits = require("ops.lib.special.fits")
local samples = require("ops.lib.samples")
local scalars = require("ops.lib.special.scalars")

local aten = bundled.aten

local NAN, INFINITY = 0 / 0, math.huge
local FAR, K_FAR = 8, 2

--- Defines an op whose examples start at `low`. PyTorch calls the argument of a few `x`.
local function define(name, f, low, doc, argument)
  aten:op(("%s(Tensor %s) -> Tensor"):format(name, argument or "self"), scalars.unary(f), {
    promote_int = true,
    doc = doc,
    examples = function() return { { samples.between(low, 10, 2, 4) } } end,
  })
end

--- `P cos(x) - Q sin(x)` and `P sin(x) + Q cos(x)`. Callers shift the phase by adding these, since `x - pi / 4` rounds.
local function waves(p_fit, q_fit, x)
  local reciprocal = 1 / x
  local square, sine, cosine = reciprocal * reciprocal, math.sin(x), math.cos(x)
  local p, q = p_fit(square), q_fit(square) * reciprocal
  return p * cosine - q * sine, p * sine + q * cosine
end

local ROOT_PI = math.sqrt(math.pi)

--- The functions of one order, by PyTorch's letters for them.
local function family(order)
  local function near(letter) return fits[letter .. order .. "_near"] end
  local function far(letter) return fits[letter .. order .. "_far"] end
  local j_near, y_near, i_near, k_near = near("j"), near("y"), near("i"), near("k")
  local p_far, q_far, i_far, k_far = far("p"), far("q"), far("i"), far("k")
  local is_odd, functions = order == 1, {}

  local function regular(fit, x) return fit(x * x) * (is_odd and x or 1.0) end
  local function singular(fit, x) return fit(x * x) / (is_odd and x or 1.0) end
  local function with_parity(value, x) return is_odd and x < 0 and -value or value end

  local function far_j_and_y(x)
    if x == INFINITY then return 0.0, 0.0 end
    local first, second = waves(p_far, q_far, x)
    local root = ROOT_PI * math.sqrt(x)
    local sum, difference = (second + first) / root, (second - first) / root
    return is_odd and difference or sum, is_odd and -sum or difference
  end

  function functions.j(x)
    if math.abs(x) <= FAR then return regular(j_near, x) end
    return with_parity((far_j_and_y(math.abs(x))), x)
  end

  function functions.y(x)
    if x <= 0 then return x == 0 and -INFINITY or NAN end
    if x > FAR then return (select(2, far_j_and_y(x))) end
    return 2 / math.pi * math.log(x) * regular(j_near, x) + singular(y_near, x)
  end

  local function far_scaled_i(x) return with_parity(i_far(1 / math.abs(x)) / math.sqrt(math.abs(x)), x) end

  function functions.i(x)
    if math.abs(x) <= FAR then return regular(i_near, x) end
    if math.abs(x) == INFINITY then return with_parity(INFINITY, x) end
    local root = math.exp(math.abs(x) / 2) -- the whole exponential overflows before the result does
    return far_scaled_i(x) * root * root
  end

  function functions.scaled_i(x)
    return math.abs(x) <= FAR and regular(i_near, x) * math.exp(-math.abs(x)) or far_scaled_i(x)
  end

  local function near_k(x)
    if x <= 0 then return x == 0 and INFINITY or NAN end
    return singular(k_near, x) + (math.log(x) - math.log(2)) * regular(i_near, x) * (is_odd and 1 or -1)
  end

  local function far_scaled_k(x) return k_far(1 / x) / math.sqrt(x) end

  function functions.k(x) return x <= K_FAR and near_k(x) or far_scaled_k(x) * math.exp(-x) end
  function functions.scaled_k(x) return x <= K_FAR and near_k(x) * math.exp(x) or far_scaled_k(x) end

  return functions
end

for order = 0, 1 do
  local functions, of_order = family(order), (" of order %d."):format(order)
  local first_modified = "The modified Bessel function of the first kind," .. of_order
  define("special_bessel_j" .. order, functions.j, -10, "The Bessel function of the first kind," .. of_order)
  define("special_bessel_y" .. order, functions.y, 0.2, "The Bessel function of the second kind," .. of_order)
  define("special_modified_bessel_i" .. order, functions.i, -10, first_modified)
  define("special_i" .. order, functions.i, -10, first_modified)
  define(("special_i%de"):format(order), functions.scaled_i, -10, ("`special_i%d * exp(-abs(self))`."):format(order))
  define(
    "special_modified_bessel_k" .. order,
    functions.k,
    0.2,
    "The modified Bessel function of the second kind," .. of_order
  )
  define(
    "special_scaled_modified_bessel_k" .. order,
    functions.scaled_k,
    0.2,
    ("`special_modified_bessel_k%d * exp(x)`."):format(order),
    "x"
  )
end

aten:op("i0(Tensor self) -> Tensor", function(x) return x:special_i0() end, {
  doc = "The same as `special_i0`.",
  examples = samples.unary,
})

define("special_spherical_bessel_j0", function(x)
  if math.abs(x) > 0.25 then return math.abs(x) < INFINITY and math.sin(x) / x or 0.0 end
  local series = 1.0
  for n = 12, 2, -2 do
    series = 1 - x * x * series * (1 / (n * (n + 1)))
  end
  return series
end, -10, "`sin(x) / x`, and 1 at 0.", "x")

define("special_airy_ai", function(x)
  if x >= -6 and x <= 2 then return fits.airy_near(x) end
  local root = math.sqrt(math.abs(x))
  local phase = math.abs(x) * root * (2 / 3)
  if x > 0 then return fits.airy_decay(1 / phase) * math.exp(-phase) / math.sqrt(root) end
  if phase == INFINITY then return 0.0 end
  local first, second = waves(fits.airy_p, fits.airy_q, phase)
  return (first + second) / math.sqrt(root)
end, -10, "Airy's function Ai.", "x")
