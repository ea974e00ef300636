"""Ops whose bodies are kernels, beside the same loops in Numba. Numba's are serial, so they race on one thread only."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from contestants import Contestant, Function, Tenon
from harness import Row, Timing, race, summary

DIFFERENTIABLE = ("fir", "compressor", "tridiagonal", "gravity", "march_rays")
PORTABLE = "require('spec.support.internal')('tenon.compiler.targets.cpu').default_target = 'portable'"
FORMS = {"`cpu`": "", "`native`": "op = tn.jit(op, { backend = 'native' })", "portable": PORTABLE}
TARGETS = {"`cpu`": 0.8, "`native`": 1.0, "portable": 0.12}


def loop_inputs() -> dict[str, list[torch.Tensor]]:
    return {
        "fir": [torch.randn(4, 8192), torch.randn(32)],
        "compressor": [torch.randn(8, 32768)],
        "tridiagonal": [torch.rand(128, 1024) + 2, torch.rand(128, 1024), torch.randn(128, 1024)],
        "gravity": [torch.randn(512, 3), torch.rand(512)],
        "viterbi": [torch.randn(512, 48), torch.randn(48, 48)],
        "shortest_paths": [torch.rand(128, 128)],
        "histogram": [torch.randn(1 << 19)],
        "median_filter": [torch.randn(1 << 14)],
        "components": [torch.randint(1 << 16, (1 << 16, 2))],
        "life": [torch.randint(2, (1024, 1024), dtype=torch.uint8)],
        "crc32": [torch.randint(256, (32, 4096), dtype=torch.uint8)],
        "march_rays": [torch.rand(2048, 128) / 4, torch.rand(2048, 128)],
    }


def tenon_op(build: Path, name: str, inputs: list[torch.Tensor], change: str) -> Tenon:
    named = {f"x{i}": x for i, x in enumerate(inputs)}
    setup = f"dofile('bench/loops.lua') local op = tn.ops.loops.{name} {change}"
    return Tenon(build, named, f"op({', '.join(named)})", setup)


def first_call(name: str, twin: Function, own: Tenon) -> Row:
    start = time.perf_counter()
    twin.time(1)
    theirs, ours = Timing(time.perf_counter() - start, 0, None), Timing(own.first_call_seconds, 0, None)
    return Row(f"{name}, first call", "Numba", theirs.seconds / ours.seconds, None, ours, theirs)


def gradient(build: Path, name: str, inputs: list[torch.Tensor], forward: Tenon) -> Row:
    places = ", ".join(str(i + 1) for i in range(len(inputs)))
    change = f"local f = op op = tn.jit(tn.grad(function(...) return f(...):sum() end, {{ wrt = {{ {places} }} }}))"
    contestants = {"Tenon": tenon_op(build, name, inputs, change), "its forward call": forward}
    return race(f"{name}, gradient", contestants, None).row(target=0.2)


def loops(build: Path) -> Iterator[Row]:
    if torch.get_num_threads() > 1:
        return
    import numba
    import numba_loops

    numba.njit(lambda n: n + 1)(1)  # so that Numba's own start is not counted as a first call
    rows: dict[str, list[Row]] = {form: [] for form in FORMS}
    first_calls = []
    for name, inputs in loop_inputs().items():
        twin = Function(getattr(numba_loops, name), *[x.numpy() for x in inputs])
        forms = {form: tenon_op(build, name, inputs, change) for form, change in FORMS.items()}
        first_calls.append(first_call(name, twin, forms["`cpu`"]))
        contestants: dict[str, Contestant] = {"Numba": twin, **forms}
        outcome = race(name, contestants, 1e-6)
        for form in FORMS:
            rows[form].append(outcome.row(f"{name}, {form}", own=form, peers=["Numba"]))
            yield replace(rows[form][-1], target=0.4 if form == "`cpu`" else None)
        yield first_calls[-1]
        if name in DIFFERENTIABLE:
            yield gradient(build, name, inputs, forms["`cpu`"])
    for form in FORMS:
        yield summary(f"Twelve loop ops, {form}", "Numba", rows[form], TARGETS[form])
    yield summary("A kernel's first call", "Numba", first_calls, 20)
