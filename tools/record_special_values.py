"""Records mpmath's values of the special functions, for spec/ops/special_spec.lua to compare with.

A line holds a function's name, its arguments, its value, and the size that an error is measured against. That is the
value's own, plus how far the value moves when an argument moves by its own size, which no method can do better than.
"""

import argparse
import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mpmath as mp

Draw = Callable[[random.Random], tuple[float, ...]]


def between(low: float, high: float) -> Draw:
    return lambda generator: (generator.uniform(low, high),)


def powers(low: float, high: float, sign: int = 1) -> Draw:
    """Spread evenly over the powers of 10."""
    return lambda generator: (sign * 10 ** generator.uniform(low, high),)


def both(first: Draw, second: Draw) -> Draw:
    return lambda generator: first(generator) + second(generator)


def near_mean(low: float, high: float, spread: float) -> Draw:
    def draw(generator: random.Random) -> tuple[float, ...]:
        (shape,) = powers(low, high)(generator)
        return shape, abs(shape + generator.uniform(-spread, spread) * shape**0.5)

    return draw


def ndtri(p: Any) -> Any:
    if p > 0.5:
        return -ndtri(1 - p)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(2 * p)))


def erfcx(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x) if x < 100 else mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)


def lower_gamma(a: Any, x: Any) -> Any:
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a: Any, x: Any) -> Any:
    with mp.workdps(350):
        return 1 - lower_gamma(a, x)


def zeta(s: Any, q: Any) -> Any:
    with mp.workdps(40 + int(abs(s * mp.log10(q)))):  # its error is absolute
        return mp.zeta(s, q)


def bessel_functions(n: int) -> dict[str, tuple[Callable[..., Any], list[Draw]]]:
    positive = [between(0, 2), between(2, 8), between(8, 40), powers(-300, 0), powers(1, 2.8)]
    real = [*positive, between(-30, 0)]
    return {
        f"special_bessel_j{n}": (lambda x: mp.besselj(n, x), [*real, powers(3, 12)]),
        f"special_bessel_y{n}": (lambda x: mp.bessely(n, x), [*positive, powers(3, 12)]),
        f"special_i{n}": (lambda x: mp.besseli(n, x), [*real, between(709, 713)]),
        f"special_i{n}e": (lambda x: mp.besseli(n, x) / mp.exp(abs(x)), [*real, powers(3, 20)]),
        f"special_modified_bessel_k{n}": (lambda x: mp.besselk(n, x), positive),
        f"special_scaled_modified_bessel_k{n}": (lambda x: mp.besselk(n, x) * mp.exp(x), [*positive, powers(3, 20)]),
    }


GAMMA_DRAWS = [
    both(powers(-12, 0), powers(-12, 0.5)),
    both(between(0, 3), between(0, 6)),
    both(between(0, 30), between(0, 60)),
    both(powers(-3, 2), powers(-2, 2.7)),
    near_mean(1, 2.7, 12),
    near_mean(2.7, 5, 20),
    near_mean(2.7, 5, 1),
]

FUNCTIONS = {
    **bessel_functions(0),
    **bessel_functions(1),
    "special_airy_ai": (mp.airyai, [between(-6, 2), between(-30, -6), between(2, 10), powers(1, 2), powers(1, 6, -1)]),
    "special_spherical_bessel_j0": (mp.sinc, [between(-0.3, 0.3), between(-9, 9), powers(1, 12)]),
    "special_erfcx": (erfcx, [between(-2, 2), between(2, 30), between(-26, -2), powers(1, 100), powers(-20, 0)]),
    "special_log_ndtr": (
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        [between(-3, 3), between(3, 37), between(-40, -3), powers(1, 8, -1)],
    ),
    "special_ndtri": (ndtri, [between(0, 1), between(0.49, 0.51), between(0.9, 1), powers(-20, -1), powers(-320, -20)]),
    "igamma": (lower_gamma, GAMMA_DRAWS),
    "igammac": (upper_gamma, GAMMA_DRAWS),
    "special_zeta": (
        zeta,
        [
            both(between(1, 8), between(0, 12)),
            both(between(1, 60), powers(-2, 3)),
            both(between(1, 1.01), powers(0, 9)),
        ],
    ),
}


def lines(count: int, seed: int) -> Iterator[str]:
    step = mp.mpf(2) ** -50
    for name, (function, draws) in FUNCTIONS.items():
        generator = random.Random(f"{seed} {name}")
        for draw, _ in itertools.product(draws, range(count)):
            arguments = [mp.mpf(x) for x in draw(generator)]
            value = function(*arguments)
            moved = [[x * (1 + step) if i == j else x for j, x in enumerate(arguments)] for i in range(len(arguments))]
            size = abs(value) + mp.fsum(abs(function(*nearby) - value) / step for nearby in moved)
            numbers = " ".join(repr(float(x)) for x in [*arguments, value])
            yield f"{name} {numbers} {float(min(size, 1e308)):.2e}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the file to write")
    parser.add_argument("--count", type=int, default=4, help="how many arguments to draw from each range")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    mp.mp.dps = 40
    heading = f"# Values of mpmath {mp.__version__}, written by tools/record_special_values.py.\n"
    options.path.write_text(heading + "".join(lines(options.count, options.seed)))


if __name__ == "__main__":
    main()
