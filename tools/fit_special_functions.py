"""Writes the polynomials that Tenon's special functions evaluate, from mpmath's values of those functions.

Each smooth part of a function is interpolated at Chebyshev nodes, on each piece of an interval, and is cut to the
lowest degree that leaves out less than a rounding error of float64.
"""

import argparse
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

Real = Any  # mpmath has no type hints

NODES = 40
NEGLIGIBLE = 2.0**-55
SERIES_LENGTH = 120
TEMME_TERMS = 5


class Fit(NamedTuple):
    meaning: str
    function: Callable[[Real], Real]
    bounds: list[float]  # of its pieces
    is_rising: bool = (
        False  # it starts at 0 and its series is positive, so plain powers keep the digits of small values
    )


def chebyshev_terms(function: Callable[[Real], Real], low: Real, high: Real) -> list[Real]:
    angles = [mp.pi * (node + 0.5) / NODES for node in range(NODES)]
    values = [function(low + (high - low) * (mp.cos(angle) + 1) / 2) for angle in angles]
    terms = [2 * mp.fdot(values, [mp.cos(degree * angle) for angle in angles]) / NODES for degree in range(NODES)]
    return [terms[0] / 2, *terms[1:]]


def needed_count(terms: list[Real], size: Real) -> int:
    count = 1 + max(degree for degree, term in enumerate(terms) if abs(term) > NEGLIGIBLE * size)
    if count > NODES - 6:
        raise SystemExit("a fit converges too slowly; give it more pieces")
    return count + count % 2  # they are evaluated in pairs


def as_powers(terms: list[Real], scale: int, shift: int) -> list[Real]:
    """The sum of the terms at `scale * u + shift`, in powers of u from the highest down."""
    powers, before, current = [mp.mpf(0)] * len(terms), [shift, scale], [1]
    for term in terms:
        for power, factor in enumerate(current):
            powers[power] += term * factor
        parts = itertools.zip_longest([0, *current], current, before, fillvalue=0)
        before, current = current, [2 * (scale * raised + shift * own) - old for raised, own, old in parts]
    return powers[::-1]


def lua_piece(fit: Fit, low: float, high: float) -> list[str]:
    """The odd and the even powers are summed apart, so that neither waits for the other."""
    terms = chebyshev_terms(fit.function, mp.mpf(low), mp.mpf(high))
    count = needed_count(terms, fit.function(mp.mpf(1e-30)) if fit.is_rising else max(map(abs, terms)))
    numbers = [repr(float(power)) for power in as_powers(terms[:count], *((2, -1) if fit.is_rising else (1, 0)))]
    variable = f"x * {1 / high!r}" if fit.is_rising else f"(x - {(low + high) / 2!r}) * {2 / (high - low)!r}"
    steps = [f"odd, even = odd * w + {numbers[i]}, even * w + {numbers[i + 1]}" for i in range(2, count, 2)]
    lines = [f"local u = {variable}", f"local w, odd, even = u * u, {numbers[0]}, {numbers[1]}", *steps]
    return [line.replace("+ -", "- ").replace("- -", "+ ") for line in [*lines, "return odd * u + even"]]


def lua_function(name: str, fit: Fit) -> str:
    lines = [f"--- {fit.meaning}, from {fit.bounds[0]:g} to {fit.bounds[-1]:g}", f"function fits.{name}(x)"]
    for low, high in itertools.pairwise(fit.bounds[:-1]):
        lines += [f"  if x < {high!r} then", *(f"    {line}" for line in lua_piece(fit, low, high)), "  end"]
    return "\n".join([*lines, *(f"  {line}" for line in lua_piece(fit, *fit.bounds[-2:])), "end"])


def bessel_fits(order: int) -> dict[str, Fit]:
    def near(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
        return lambda square: function(mp.sqrt(square))

    def hankel(x: Real) -> Real:
        return mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj(mp.pi * (2 * order + 1) / 4 - x)

    def y_rest(x: Real) -> Real:
        return (mp.bessely(order, x) - 2 / mp.pi * mp.log(x) * mp.besselj(order, x)) * x**order

    def k_rest(x: Real) -> Real:
        return (mp.besselk(order, x) + (-1) ** order * mp.log(x / 2) * mp.besseli(order, x)) * x**order

    over, times, sign = (" / x", " x", "-") if order else ("", "", "+")
    j, y, i, k = (f"{letter}{order}(x)" for letter in "JYIK")
    fits = {
        "j_near": Fit(f"{j}{over}, by x^2", near(lambda x: mp.besselj(order, x) / x**order), [0, 64]),
        "y_near": Fit(f"({y} - 2 / pi log(x) {j}){times}, by x^2", near(y_rest), [0, 16, 64]),
        "p_far": Fit("Hankel's P, by 1 / x^2", near(lambda r: hankel(1 / r).real), [0, 1 / 64]),
        "q_far": Fit("Hankel's Q times x, by 1 / x^2", near(lambda r: hankel(1 / r).imag / r), [0, 1 / 64]),
        "i_near": Fit(f"{i}{over}, by x^2", near(lambda x: mp.besseli(order, x) / x**order), [0, 64], True),
        "i_far": Fit(
            f"{i} exp(-x) sqrt(x), by 1 / x",
            lambda r: mp.besseli(order, 1 / r) / mp.exp(1 / r) / mp.sqrt(r),
            [0, 1 / 8],
        ),
        "k_near": Fit(f"({k} {sign} log(x / 2) {i}){times}, by x^2", near(k_rest), [0, 4]),
        "k_far": Fit(
            f"{k} exp(x) sqrt(x), by 1 / x", lambda r: mp.besselk(order, 1 / r) * mp.exp(1 / r) / mp.sqrt(r), [0, 1 / 2]
        ),
    }
    return {name.replace("_", f"{order}_"): fit for name, fit in fits.items()}


def airy_fits() -> dict[str, Fit]:
    def position(phase: Real) -> Real:
        return mp.cbrt(1.5 * phase) ** 2

    def decay(r: Real) -> Real:
        return mp.airyai(position(1 / r)) * mp.exp(1 / r) * mp.root(position(1 / r), 4)

    def wave(square: Real) -> Real:
        phase = 1 / mp.sqrt(square)
        x = position(phase)
        return mp.mpc(mp.airyai(-x), -mp.airybi(-x)) * mp.root(x, 4) * mp.expj(-phase)

    return {
        "airy_near": Fit("Ai(x)", mp.airyai, [-6, -3, 0, 2]),
        "airy_decay": Fit("Ai(x) exp(z) x^(1/4), by 1 / z, where z is 2/3 x^(3/2)", decay, [0, 0.5625]),
        # The sum and the difference of the two parts are even and odd in z.
        "airy_p": Fit(
            "The even part of the wave of Ai(-x), by 1 / z^2", lambda s: (wave(s) * (1 + 1j)).real / 2, [0, 1 / 96]
        ),
        "airy_q": Fit("Its odd part times z", lambda s: (wave(s) * (1 + 1j)).imag / 2 / mp.sqrt(s), [0, 1 / 96]),
    }


def normal_fits() -> dict[str, Fit]:
    def scaled_erfc(t: Real) -> Real:
        x = 4 / t - 4
        return mp.erfc(x) * mp.exp(x * x) * (x + 0.5)

    def centre(square: Real) -> Real:
        return mp.sqrt(2 / square) * mp.erfinv(2 * mp.sqrt(square))

    def tail(root: Real) -> Real:
        return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) + root**4, mp.sqrt(2) * root**2) / root**2

    return {
        "erfcx": Fit("erfcx(x) (x + 1/2), by 4 / (x + 4)", scaled_erfc, [0, 1]),
        "ndtri_centre": Fit("ndtri(1/2 + q) / q, by q^2", centre, [0, 0.125, 0.1875]),
        "ndtri_tail": Fit("-ndtri(p) / r, by sqrt(r), where r is sqrt(-log(p))", tail, [1.25, 1.75, 2.75, 5.25]),
    }


def temme_series() -> list[list[Real]]:
    """The terms of Temme's uniform expansion of the incomplete gamma function, as power series in m = x / a - 1."""
    # The first is 1 / m - 1 / eta, where eta^2 / 2 = m - log(1 + m).
    ratio = [2 * mp.mpf(-1) ** n / (n + 2) for n in range(SERIES_LENGTH)]
    inverse_root = [mp.mpf(1)]
    for n in range(1, SERIES_LENGTH):
        inverse_root.append(mp.fsum((k / 2 - n) * ratio[k] * inverse_root[n - k] for k in range(1, n + 1)) / n)
    series = [[-term for term in inverse_root[1:]]]
    # Each next one is (1 + m) / m times the derivative of the last, less its pole.
    while len(series) < TEMME_TERMS:
        last = series[-1]
        series.append([(n + 2) * last[n + 2] + (n + 1) * last[n + 1] for n in range(len(last) - 2)])
    return series


def gamma_fits() -> dict[str, Fit]:
    def stirling(square: Real) -> Real:
        a = 1 / mp.sqrt(square)
        return (mp.loggamma(a + 1) - (a + 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2) * a

    def sum_of(series: list[Real]) -> Callable[[Real], Real]:
        return lambda m: mp.fsum(term * m**n for n, term in enumerate(series))

    return {
        "log_factorial": Fit("log(a!) / a", lambda a: mp.loggamma(1 + a) / a, [0, 1]),
        "stirling": Fit("What Stirling's formula leaves out of log(a!), times a, by 1 / a^2", stirling, [0, 1 / 64]),
        "deviance": Fit("(m - log(1 + m)) / m^2", lambda m: (m - mp.log1p(m)) / m**2, [-0.375, 0.375]),
        **{
            f"temme{k}": Fit(f"Term {k} of Temme's expansion, by x / a - 1", sum_of(series), [-0.375, 0.375])
            for k, series in enumerate(temme_series())
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the Lua module to write")
    path = parser.parse_args().path
    mp.mp.dps = 40
    fits = bessel_fits(0) | bessel_fits(1) | airy_fits() | normal_fits() | gamma_fits()
    bernoulli = "\n".join(f"  {float(mp.bernoulli(n) / mp.factorial(n))!r}," for n in range(2, 26, 2))
    parts = [
        "-- Written by tools/fit_special_functions.py; do not edit. Each function is a piecewise polynomial.\n"
        "-- stylua: ignore start\nlocal fits = {}",
        *(lua_function(name, fit) for name, fit in fits.items()),
        f"-- The Bernoulli numbers B(n) / n! for n = 2, 4, 6 and so on\nfits.bernoulli = {{\n{bernoulli}\n}}",
        "return fits\n",
    ]
    path.write_text("\n\n".join(parts))


if __name__ == "__main__":
    main()
