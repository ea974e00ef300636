"""Prints Tenon's speed as ratios: the peer's time over Tenon's, so higher is better."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

THREAD_SETTINGS = ("TENON_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def measure(build: Path, words: list[str]) -> None:
    import torch
    from rows import GROUPS
    from sweep import sweep

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    is_sweep = words[:1] == ["sweep"]
    if unknown := [word for word in words if word not in GROUPS and not is_sweep]:
        sys.exit(f"no group is named {unknown[0]}; there are {', '.join(GROUPS)} and sweep")
    for lines in [sweep(build, words[1:])] if is_sweep else [GROUPS[word](build) for word in words or GROUPS]:
        for line in lines:
            verdict = (
                "" if line.target is None else f"{line.target:.2g} {'met' if line.ratio >= line.target else 'MISSED'}"
            )
            print(f"{line.name:<56} {line.ratio:6.2f}  {verdict:<12} {line.detail}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="groups of rows, all by default; or 'sweep' and any ops")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--pinned", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.pinned:
        measure(options.build, options.groups)
        return
    # The peers read their thread counts as they load, and JAX goes by the processors that it may use.
    processors = sorted(os.sched_getaffinity(0))
    for threads in options.threads:
        print(
            f"\n{f'{threads} thread' + 's' * (threads > 1):<56}  ratio  {'target':<12} Tenon's time, and the peer's",
            flush=True,
        )
        os.sched_setaffinity(0, processors[:threads])
        environment = os.environ | dict.fromkeys(THREAD_SETTINGS, str(threads)) | {"JAX_PLATFORMS": "cpu"}
        environment["TENON_CACHE_DIR"] = str(options.build / "kernel-cache")
        command = [sys.executable, __file__, "--pinned", "--build", str(options.build), *options.groups]
        subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
