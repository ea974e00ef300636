-- The classical orthogonal polynomials, each by its recurrence from the degrees 0 and 1.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")
local scalars = require("ops.lib.special.scalars")
local support = require("ops.lib.support")

local aten, check = bundled.aten, support.check

local HIGHEST_DEGREE = 1 << 20

--- `first(x)` is the polynomial of degree 1. `step(x, k, current, before)` gives that of degree `k + 1`.
local function define(name, doc, first, step, is_shifted)
  local body = scalars.binary(function(x, degree)
    check(degree <= HIGHEST_DEGREE, "the degree must be at most %d, not %s", HIGHEST_DEGREE, degree)
    if degree < 1 then return degree > -1 and 1.0 or 0.0 end
    if is_shifted then x = 2 * x - 1 end
    local before, current = 1.0, first(x)
    for k = 1, (math.floor(degree) | 0) - 1 do
      before, current = current, step(x, k, current, before)
    end
    return current
  end)
  aten:op(("special_%s(Tensor x, Tensor n) -> Tensor"):format(name), body, {
    doc = doc .. " The degree `n` is truncated, and gives 0 if it is negative.",
    examples = function() return { { samples.real(2, 3), samples.integers(7, 3) } } end,
  })
  aten:op(("special_%s.n_scalar(Tensor x, Scalar n) -> Tensor"):format(name), nil, {
    same_as = "default",
    examples = samples.call(samples.real, { 3 }, 4),
  })
end

local function chebyshev_step(x, _, current, before) return 2 * x * current - before end

for letter, kind in pairs({
  t = { "first", function(x) return x end },
  u = { "second", function(x) return 2 * x end },
  v = { "third", function(x) return 2 * x - 1 end },
  w = { "fourth", function(x) return 2 * x + 1 end },
}) do
  local name, doc = "chebyshev_polynomial_" .. letter, ("Chebyshev's polynomial of the %s kind"):format(kind[1])
  define(name, doc .. ".", kind[2], chebyshev_step, false)
  define("shifted_" .. name, doc .. ", at `2 * x - 1`.", kind[2], chebyshev_step, true)
end

define(
  "hermite_polynomial_h",
  "The physicists' Hermite polynomial.",
  function(x) return 2 * x end,
  function(x, k, current, before) return 2 * (x * current - k * before) end
)

define(
  "hermite_polynomial_he",
  "The probabilists' Hermite polynomial.",
  function(x) return x end,
  function(x, k, current, before) return x * current - k * before end
)

define(
  "laguerre_polynomial_l",
  "Laguerre's polynomial.",
  function(x) return 1 - x end,
  function(x, k, current, before) return ((2 * k + 1 - x) * current - k * before) / (k + 1) end
)

define(
  "legendre_polynomial_p",
  "Legendre's polynomial.",
  function(x) return x end,
  function(x, k, current, before) return ((2 * k + 1) * x * current - k * before) * (1 / (k + 1)) end
)
