-- The regularised incomplete gamma functions, and Hurwitz's zeta function.
local bundled = require("tenon.registry.bundled")
local fits = require("ops.lib.special.fits")
local normal = require("ops.lib.special.normal")
local samples = require("ops.lib.samples")
local scalars = require("ops.lib.special.scalars")

local aten = bundled.aten

local NAN, INFINITY, EPSILON = 0 / 0, math.huge, 2 ^ -53
local STIRLING_FROM, TEMME_FROM = 8, 500
local NEAR = 0.375 -- how far `x / a` may be from 1 in the fits

--- `m - log(1 + m)`, where `m` is `x / a - 1`.
local function deviance(a, x)
  local m = (x - a) / a
  return math.abs(m) < NEAR and m * m * fits.deviance(m) or m - math.log(x / a)
end

--- `x ^ a * exp(-x) / a!`. For a large `a` the logarithms of its factors would cancel.
local function poisson_term(a, x)
  if a >= STIRLING_FROM then
    return math.exp(-a * deviance(a, x) - fits.stirling(1 / (a * a)) / a) / math.sqrt(2 * math.pi * a)
  end
  local whole = math.floor(a) | 0
  local part, product = a - whole, 1.0
  for k = 1, whole do
    product = product * (part + k)
  end
  return math.exp(a * math.log(x) - x - part * fits.log_factorial(part)) / product
end

--- The lower function over `poisson_term`, for an `x` below about `a`.
local function lower_series(a, x)
  local term, sum, divisor = 1.0, 1.0, a
  repeat
    divisor = divisor + 1
    term = term * (x / divisor)
    sum = sum + term
  until term <= EPSILON * sum
  return sum
end

--- The upper function over `poisson_term`, for an `x` above `a` and 1: Legendre's continued fraction, summed as a series.
local function upper_fraction(a, x)
  local denominator = x + 1 - a
  local ratio, n = 1 / denominator, 0.0
  local term, sum = ratio, ratio
  repeat
    n, denominator = n + 1, denominator + 2
    local shrunk = n * (n - a) * ratio
    ratio = 1 / (denominator - shrunk)
    -- At a whole `a` the fraction ends, but its derivative by `a` goes on.
    term = term * shrunk * ratio
    sum = sum + term
  until math.abs(term) <= EPSILON * sum and (term ~= 0 or n > 100)
  return a * sum
end

--- The upper function for `a` and `x` up to about 1, where 1 less the lower one would cancel.
local function small_upper(a, x)
  local term, sum = 1.0, 0.0
  for n = 1, 22 do
    term = term * (-x / n)
    sum = sum + term / (a + n)
  end
  local exponent = a * (math.log(x) - fits.log_factorial(a))
  return -scalars.expm1(exponent) - math.exp(exponent) * a * sum
end

--- The function that is the smaller, by Temme's expansion. Near a large `a`, the sums above would take long.
local function uniform_tail(a, x)
  local m = (x - a) / a
  local series = fits.temme3(m) + fits.temme4(m) / a
  series = fits.temme0(m) + (fits.temme1(m) + (fits.temme2(m) + series / a) / a) / a
  local sign = m < 0 and -1.0 or 1.0
  local distance = sign * m * math.sqrt(a * fits.deviance(m))
  return math.exp(-distance * distance)
    * (normal.scaled_tail(distance) / 2 + sign * series / math.sqrt(2 * math.pi * a))
end

--- The lower or the upper function. Each case finds the one that it can without cancelling, and the two add up to 1.
local function incomplete_gamma(a, x, wants_upper)
  if a < 0 or x < 0 or (a == x and (a == 0 or a == INFINITY)) then return NAN end
  local value, is_upper = 0.0, x >= a
  if x == 0 or a == 0 or x == INFINITY or a == INFINITY then return is_upper == wants_upper and 0.0 or 1.0 end
  if a > TEMME_FROM and math.abs(x - a) / a < NEAR then
    value = uniform_tail(a, x)
  elseif wants_upper and a < 1 and x < 1.5 then
    value, is_upper = small_upper(a, x), true
  else
    is_upper = x > a + 1.5 or (a < 1 and x >= 1.5)
    local factor = poisson_term(a, x)
    if factor > 0 then value = factor * (is_upper and upper_fraction(a, x) or lower_series(a, x)) end
  end
  return is_upper == wants_upper and value or 1 - value
end

local function shapes_and_limits() return { { samples.between(0.3, 12, 2, 3), samples.between(0.3, 9, 3) } } end

for _, side in ipairs({
  { "igamma", "special_gammainc", false, "The chance that a gamma variable of shape `self` is below `other`." },
  { "igammac", "special_gammaincc", true, "`1 - igamma(self, other)`, accurate where that is small." },
}) do
  local name, other_name, is_upper, doc = table.unpack(side)
  local body = scalars.binary(function(a, x) return incomplete_gamma(a, x, is_upper) end)
  aten:op(name .. "(Tensor self, Tensor other) -> Tensor", body, { doc = doc, examples = shapes_and_limits })
  aten:op(other_name .. "(Tensor self, Tensor other) -> Tensor", body, {
    doc = "The same as `" .. name .. "`.",
    examples = shapes_and_limits,
  })
end

--- Zeta for a positive `q`: the first terms one by one, and the rest by the formula of Euler and Maclaurin.
local function positive_zeta(s, q)
  local sum, term = 0.0, q ^ -s
  while q < s + 9 do
    if term <= EPSILON * sum or term == INFINITY then return sum + term end
    sum, q = sum + term, q + 1
    term = q ^ -s
  end
  local factor, correction, shrink = s / q, 0.5, 1 / q / q
  for k = 1, #fits.bernoulli do
    correction = correction + factor * fits.bernoulli[k]
    factor = factor * (s + 2 * k - 1) * (s + 2 * k) * shrink
  end
  return sum + q ^ (1 - s) / (s - 1) + (term > 0 and term * correction or 0.0)
end

local function zeta(s, q)
  if s <= 1 then return s == 1 and INFINITY or NAN end
  if q > 0 then return positive_zeta(s, q) end
  local part = q % 1
  if part == 0 then return INFINITY end
  if s % 1 ~= 0 or part ~= part then return NAN end
  -- The negative terms mirror a finite stretch of positive ones.
  local mirrored = positive_zeta(s, 1 - part) - positive_zeta(s, 1 - q)
  return positive_zeta(s, part) + (s % 2 == 0 and mirrored or -mirrored)
end

aten:op("special_zeta(Tensor self, Tensor other) -> Tensor", scalars.binary(zeta), {
  doc = "Hurwitz's zeta function: the sum of `(other + k) ^ -self` for all `k` from 0.",
  examples = function() return { { samples.between(1.5, 6, 2, 3), samples.positive(3) } } end,
})
aten:op("special_zeta.other_scalar(Tensor self, Scalar other) -> Tensor", nil, {
  same_as = "default",
  examples = function() return { { samples.between(1.5, 6, 3), 1 } } end,
})
aten:op("special_zeta.self_scalar(Scalar self, Tensor other) -> Tensor", nil, {
  same_as = "default",
  examples = function() return { { 3, samples.positive(3) } } end,
  inplace = false,
})
