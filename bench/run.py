"""Measures Tenon beside its peers. A run of every group also rewrites the manual's tables and chart."""

import argparse
import multiprocessing
import os
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import exported
import fused
import loops
import models
import report
import single_ops
import torch
import training
from harness import Row
from sweep import sweep

GROUPS = {
    group.__name__: group
    for group in (
        single_ops.overheads,
        single_ops.eager,
        fused.fused,
        fused.scalar_scan,
        loops.loops,
        single_ops.casts,
        single_ops.matmul,
        single_ops.batched_matmul,
        single_ops.int4,
        single_ops.layers,
        exported.exported,
        training.training,
        models.resnet,
        models.llama,
    )
}

THREAD_SETTINGS = ("TENON_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

# The peers get what Tenon gives itself: freed buffers are kept for reuse, and large ones lie in huge pages.
ALLOCATOR_SETTINGS = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=1073741824"


def rows_of(build: Path, words: list[str]) -> Iterator[Row]:
    if words[:1] == ["sweep"]:
        yield from sweep(build, words[1:])
    else:
        for word in words or GROUPS:
            yield from GROUPS[word](build)


def measure(build: Path, words: list[str]) -> list[Row]:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    rows = []
    for row in rows_of(build, words):
        print(report.line(row), flush=True)
        rows.append(row)
    return rows


def measure_on(processors: list[int], build: Path, words: list[str]) -> list[Row]:
    """In a fresh process: the peers read their settings as they load, and JAX counts the processors it may use."""
    os.sched_setaffinity(0, processors)
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, str(len(processors))))
    os.environ.update(
        JAX_PLATFORMS="cpu", GLIBC_TUNABLES=ALLOCATOR_SETTINGS, TENON_CACHE_DIR=str(build / "kernel-cache")
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, build, words).result()


def describe_setting(build: Path) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    info = subprocess.check_output([build / "tenon", "-e", "print(tn.info().isa, tn.info().blas)"], text=True).split()
    names = ("PyTorch", "NumPy", "JAX", "Numba", "ONNX Runtime", "OpenVINO")
    peers = ", ".join(f"{name} {version(name.replace('PyT', 't').replace(' ', '').lower())}" for name in names)
    return (
        f"One run on {processor[1] if processor else 'one machine'} ({info[0]}), with {peers} and {info[1]} {info[2]}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"some of {', '.join(GROUPS)}; or 'sweep' and any ops or forms")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    if options.groups[:1] != ["sweep"] and (unknown := [word for word in options.groups if word not in GROUPS]):
        parser.error(f"no group is named {unknown[0]}; there are {', '.join(GROUPS)} and sweep")
    processors = sorted(os.sched_getaffinity(0))
    if max(options.threads) > len(processors):
        parser.error(f"there are only {len(processors)} processors")
    runs = {}
    for threads in options.threads:
        print(f"\n{report.threads_text(threads):<56}  ratio  {'target':<12} Tenon, and the peer", flush=True)
        runs[threads] = measure_on(processors[:threads], options.build, options.groups)
    if not options.groups and options.threads == parser.get_default("threads"):
        report.write_manual(Path("docs"), runs, describe_setting(options.build))
        print("\nwrote docs/performance.md, docs/performance-rows.md and docs/performance.svg")


if __name__ == "__main__":
    main()
