"""Maps a Lua op over a Dask array, on a cluster of two processes. The workers get the op's source with the op."""

from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import tenon


def apply(gate: np.ndarray, up: np.ndarray, op: tenon.Op) -> np.ndarray:
    return op(gate, up).numpy()


def main() -> None:
    vm = tenon.VM(threads=1)  # the workers' VMs get the same settings
    vm.load(Path(__file__).with_name("activations.lua"))

    gate, up = da.random.default_rng(0).normal(size=(2, 2000, 2000), chunks=(2, 500, 500))
    result = da.map_blocks(apply, gate, up, op=vm.ops.mine.swiglu, dtype=gate.dtype)
    error = abs(result - gate / (1 + np.exp(-gate)) * up).max()

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # where its health checks listen, dashboard or not
    )
    with cluster, Client(cluster) as client:
        print(f"{result.npartitions} blocks on {len(client.nthreads())} workers")
        print(f"largest difference from NumPy: {error.compute():.1e}")


if __name__ == "__main__":
    main()
