"""Times Tenon and its peers in turns, on the same inputs, after checking that they give the same."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Timer = Callable[[int], float]  # from a number of calls to the seconds that they took

ROUNDS = 7
TURN_SECONDS = 0.02
# Long enough for the last contestant's idle threads to stop spinning.
PAUSE_SECONDS = 0.012


class Process:
    """A program that answers each line with a line."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, *words: object) -> str:
        assert self.process.stdin and self.process.stdout
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.process.args!r} stopped")
        return answer

    def __del__(self) -> None:
        self.process.communicate()


class Tenon:
    """One Lua expression, in a process of its own."""

    def __init__(self, build: Path, inputs: dict[str, torch.Tensor], expression: str, setup: str = "") -> None:
        self.worker = Process([build / "tenon", "bench/worker.lua"])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tensors.safetensors"
            save_file({name: x.contiguous().clone() for name, x in inputs.items()}, path)
            self.worker.ask("prepare", path, setup, expression)
            self.peak_bytes = int(self.worker.ask("result", path))
            self.result = load_file(path)["result"].clone()

    def check(self, name: str, wanted: Any, tolerance: float) -> None:
        """The largest difference must be within `tolerance` of the largest value."""
        wanted = torch.as_tensor(wanted[0] if isinstance(wanted, tuple | list) else wanted)
        wide = torch.complex128 if wanted.is_complex() else torch.float64
        if self.result.shape != wanted.shape or self.result.dtype != wanted.dtype:
            raise AssertionError(f"{name}: Tenon's result has another shape or dtype than the peer's")
        error = (self.result.to(wide) - wanted.to(wide)).abs().max() / wanted.to(wide).abs().max()
        if not error <= tolerance:
            raise AssertionError(f"{name}: Tenon's result differs from the peer's by {error:.2g}")

    def __call__(self, calls: int) -> float:
        return float(self.worker.ask("time", calls))


def timer_of(f: Callable[..., Any], *arguments: Any) -> Timer:
    def timer(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            f(*arguments)
        return time.perf_counter() - start

    return timer


def calls_per_turn(timer: Timer) -> int:
    timer(1)
    calls = 1
    while (seconds := timer(calls)) < TURN_SECONDS / 4:
        calls *= 4
    return max(1, round(calls * TURN_SECONDS / seconds))


def race(timers: dict[str, Timer], rounds: int = ROUNDS) -> dict[str, float]:
    """Gives each contestant's median seconds for one call."""
    calls = {name: calls_per_turn(timer) for name, timer in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(PAUSE_SECONDS)
            samples[name].append(timer(calls[name]) / calls[name])
    return {name: statistics.median(times) for name, times in samples.items()}


def duration(seconds: float) -> str:
    scale, unit = (1e9, "ns") if seconds < 1e-6 else (1e6, "us") if seconds < 1e-3 else (1e3, "ms")
    value = seconds * scale
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
