"""The things that can be timed: a Lua expression, a Python function, a program, and the machine's own limits."""

import ctypes
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file


def resident_bytes(process: int, field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    assert found
    return int(found[1]) * 1024


def rise_in_memory(process: int, work: Callable[[], object]) -> int:
    Path(f"/proc/{process}/clear_refs").write_text("5")
    before = resident_bytes(process, "VmRSS")
    work()
    return max(resident_bytes(process, "VmHWM") - before, 0)


class Contestant:
    def time(self, calls: int) -> float:
        """The seconds that so many calls take."""
        raise NotImplementedError

    def results(self) -> list[torch.Tensor]:
        raise NotImplementedError

    def peak_bytes(self) -> int | None:
        """How far a call raises resident memory."""
        return None

    def check(self, name: str, wanted: list[torch.Tensor], tolerance: float) -> None:
        """In each result, the largest difference must be within `tolerance` of the largest value, or 0 for integers."""
        for given, right in zip(self.results(), wanted, strict=True):
            if given.shape != right.shape or given.dtype != right.dtype:
                raise AssertionError(f"{name}: a result has another shape or dtype than the peer's")
            is_exact = not (right.is_floating_point() or right.is_complex())
            wide = torch.complex128 if right.is_complex() else torch.float64
            error = (given.to(wide) - right.to(wide)).abs().max() if right.numel() else 0
            if error and (is_exact or not error <= tolerance * right.to(wide).abs().max()):
                raise AssertionError(f"{name}: a result differs from the peer's by {error:.2g}")


class Function(Contestant):
    def __init__(self, f: Callable[..., Any], *arguments: Any) -> None:
        self.f, self.arguments = f, arguments

    def time(self, calls: int) -> float:
        f, arguments = self.f, self.arguments
        start = time.perf_counter()
        for _ in range(calls):
            f(*arguments)
        return time.perf_counter() - start

    def results(self) -> list[torch.Tensor]:
        given = self.f(*self.arguments)
        listed = given if isinstance(given, tuple | list) else [given]
        return [x if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x)) for x in listed]

    def peak_bytes(self) -> int | None:
        ctypes.CDLL(None).malloc_trim(0)
        return rise_in_memory(os.getpid(), lambda: self.time(1))


class Command(Contestant):
    """A whole run of a program, which prints one number."""

    def __init__(self, words: Sequence[str | Path]) -> None:
        # Python starts soonest if it may cache its bytecode, and NumPy if it has no threads to start.
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
        self.run = partial(subprocess.check_output, words, env=settings)

    def time(self, calls: int) -> float:
        return Function(self.run).time(calls)

    def results(self) -> list[torch.Tensor]:
        return [torch.tensor(float(self.run()))]


class Program(Contestant):
    """A process that answers each line with a line, and "time N" with the seconds that N calls took."""

    def __init__(self, words: Sequence[object], pause: float = 0) -> None:
        self.pause = pause
        self.process = subprocess.Popen(list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, *words: object) -> str:
        assert self.process.stdin and self.process.stdout
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.process.args!r} stopped")
        return answer

    def time(self, calls: int) -> float:
        seconds = float(self.ask("time", calls))
        time.sleep(self.pause)
        return seconds

    def __del__(self) -> None:
        self.process.communicate()


class Tenon(Program):
    """One Lua expression, in a process of its own."""

    def __init__(
        self, build: Path, inputs: dict[str, torch.Tensor], expression: str, setup: str = "", device: str = "cpu"
    ) -> None:
        super().__init__([build / "tenon", "bench/worker.lua"])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tensors.safetensors"
            save_file({name: x.contiguous().clone() for name, x in inputs.items()}, path)
            self.ask("prepare", path, setup, expression, device)
        self.first_call_bytes: int | None = None
        if device == "cpu":
            self.setup_peak_bytes = resident_bytes(self.process.pid, "VmHWM")  # the next line resets it
            self.first_call_bytes = rise_in_memory(self.process.pid, self.first_call)

    def first_call(self) -> None:
        start = time.perf_counter()
        self.ask("call")
        self.first_call_seconds = time.perf_counter() - start

    def results(self) -> list[torch.Tensor]:
        """Those of a warm call, as the timed ones are. A first call may take another path."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "results.safetensors"
            self.ask("call")
            self.ask("save", path)
            return [x.clone() for _, x in sorted(load_file(path).items())]

    def peak_bytes(self) -> int | None:
        return self.first_call_bytes


class Floor(Program):
    """The least that some work can take: a loop that only moves as many bytes, or only does as many operations."""

    def __init__(self, build: Path, limit: str, *amounts: int) -> None:
        super().__init__([build / "bench/floor", torch.get_num_threads(), limit, *amounts])
        self.limit = limit


def memory_floor(build: Path, read: Iterable[torch.Tensor], written: Iterable[torch.Tensor]) -> Floor:
    return Floor(build, "bandwidth", sum(x.nbytes for x in read), sum(x.nbytes for x in written))


def arithmetic_floor(build: Path, operations: int) -> Floor:
    return Floor(build, "FLOPs", operations)
