"""Checks that contestants give the same results, times them in turns, and makes rows of the outcome."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from contestants import Contestant, Floor

SIZES = {"64K": (64, 1024), "4M": (4096, 1024)}
ROUNDS = 11
TURN_SECONDS = 0.02
# Long enough for the last contestant's idle threads to stop spinning.
PAUSE_SECONDS = 0.012


@dataclass
class Timing:
    seconds: float  # the median, for one call
    spread: float  # half the distance between the quartiles, over the median
    peak_bytes: int | None


@dataclass
class Row:
    """A ratio is the peer's time over Tenon's. A row without timings sums up others."""

    name: str
    peer: str
    ratio: float
    target: float | None = None
    own_timing: Timing | None = None
    peer_timing: Timing | None = None
    limit: str | None = None
    share_of_limit: float | None = None
    is_headline: bool = False

    @property
    def is_missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


@dataclass
class Outcome:
    name: str
    timings: dict[str, Timing]
    limit: str | None

    def row(self, name: str = "", target: float | None = None, own: str = "Tenon", peers: Sequence[str] = ()) -> Row:
        """Sets Tenon against the fastest of the peers, which are all the others by default."""
        others = peers or [other for other in self.timings if other not in (own, self.limit)]
        peer = min(others, key=lambda other: self.timings[other].seconds)
        mine, theirs = self.timings[own], self.timings[peer]
        share = self.timings[self.limit].seconds / mine.seconds if self.limit else None
        return Row(name or self.name, peer, theirs.seconds / mine.seconds, target, mine, theirs, self.limit, share)

    def headline(
        self, target: float | None = None, name: str = "", own: str = "Tenon", peers: Sequence[str] = ()
    ) -> Row:
        return replace(self.row(name, target, own, peers), is_headline=True)


def calls_per_turn(contestant: Contestant, seconds_per_turn: float) -> int:
    contestant.time(1)
    calls = 1
    while (seconds := contestant.time(calls)) < seconds_per_turn / 4:
        calls *= 4
    return max(1, round(calls * seconds_per_turn / seconds))


def race(
    name: str,
    contestants: Mapping[str, Contestant],
    tolerance: float | None,
    floor: Floor | None = None,
    rounds: int = ROUNDS,
    seconds_per_turn: float = TURN_SECONDS,
) -> Outcome:
    """Each is checked against the first, unless there is no tolerance because the caller has checked them."""
    if tolerance is not None:
        reference, *others = contestants.values()
        wanted = reference.results()
        for contestant in others:
            contestant.check(name, wanted, tolerance)
    field = {**contestants, floor.limit: floor} if floor else contestants
    calls = {entrant: calls_per_turn(contestant, seconds_per_turn) for entrant, contestant in field.items()}
    samples: dict[str, list[float]] = {entrant: [] for entrant in field}
    for _ in range(rounds):
        for entrant, contestant in field.items():
            time.sleep(PAUSE_SECONDS)
            samples[entrant].append(contestant.time(calls[entrant]) / calls[entrant])
    timings = {}
    for entrant, times in samples.items():
        low, median, high = statistics.quantiles(times, method="inclusive")
        timings[entrant] = Timing(median, (high - low) / 2 / median, field[entrant].peak_bytes())
    return Outcome(name, timings, floor.limit if floor else None)


def summary(name: str, peer: str, rows: Sequence[Row], target: float | None) -> Row:
    ratio = statistics.geometric_mean(row.ratio for row in rows)
    return Row(f"{name}, geometric mean", peer, ratio, target, is_headline=True)
