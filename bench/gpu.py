"""Fused ops and loop ops on a GPU, beside the best of PyTorch's eager code, its own op and torch.compile."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fused
import report
import torch
import torch.nn.functional as F
from contestants import Contestant, Function, Tenon
from harness import Row, race, summary

SIZES = {"1M": (1024, 1024), "64M": (16384, 4096)}


class OnGpu(Function):
    def time(self, calls: int) -> float:
        return super().time(calls) + Function(torch.cuda.synchronize).time(1)

    def results(self) -> list[torch.Tensor]:
        return [x.cpu() for x in super().results()]

    def peak_bytes(self) -> None:
        return None


def against_pytorch(
    build: Path, title: str, op: str, inputs: dict[str, torch.Tensor], peers: dict[str, Callable[..., Any]]
) -> Row:
    tensors = [x.cuda() for x in inputs.values()]
    contestants: dict[str, Contestant] = {name: OnGpu(f, *tensors) for name, f in peers.items()}
    setup = f"dofile('bench/loops.lua') local op = tn.ops.{op}"
    contestants["Tenon"] = Tenon(build, inputs, f"op({', '.join(inputs)})", setup, device="cuda")
    return race(title, contestants, 1e-4, rounds=5).row(target=1.0)


def eager_and_compiled(f: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {fused.EAGER: f, "torch.compile": torch.compile(f, dynamic=False)}


def fused_ops(build: Path) -> Iterator[Row]:
    for size, shape in SIZES.items():
        rows = []
        for name, inputs in fused.fused_inputs(*shape).items():
            peers = eager_and_compiled(fused.fused_ops(torch, torch.sigmoid)[name])
            if name in fused.PYTORCH_FUSED:
                peers["PyTorch's op"] = fused.PYTORCH_FUSED[name]
            rows.append(against_pytorch(build, f"{name}, {size}", f"bench.{name}", inputs, peers))
            yield rows[-1]
        yield summary(f"Six fused ops, {size}", "the best", rows, 1.0)


def fir(x: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    return F.conv1d(x[:, None], taps[None, None])[:, 0]


def compressor(x: torch.Tensor) -> torch.Tensor:
    level, columns = torch.zeros_like(x[:, 0]), []
    for column in x.unbind(1):
        size = column.abs()
        level = level + torch.where(size > level, 0.3, 0.01) * (size - level)
        columns.append(column / (1 + level))
    return torch.stack(columns, 1)


def gravity(places: torch.Tensor, masses: torch.Tensor) -> torch.Tensor:
    apart = places[None] - places[:, None]
    square = (apart * apart).sum(-1, keepdim=True) + 0.01
    return (masses[:, None] / (square * square.sqrt()) * apart).sum(1)


def life(cells: torch.Tensor) -> torch.Tensor:
    across = cells[:, :-2] + cells[:, 1:-1] + cells[:, 2:]
    here = cells[1:-1, 1:-1]
    around = across[:-2] + across[1:-1] + across[2:] - here
    return F.pad(((around | here) == 3).to(cells.dtype), (1, 1, 1, 1))


def march_rays(densities: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
    before = torch.exp(densities - densities.cumsum(1))
    return torch.where(before >= 1e-4, before * (1 - torch.exp(-densities)) * colours, 0).sum(1)


def loop_ops(build: Path) -> Iterator[Row]:
    """PyTorch has no loops of its own, so each of its ops is written with whole tensors, as its users would."""
    cases: dict[Callable[..., torch.Tensor], list[torch.Tensor]] = {
        fir: [torch.randn(64, 1 << 17), torch.randn(32)],
        compressor: [torch.randn(1 << 16, 48)],
        gravity: [torch.randn(16384, 3), torch.rand(16384)],
        life: [torch.randint(2, (8192, 8192), dtype=torch.uint8)],
        march_rays: [torch.rand(1 << 18, 128) / 4, torch.rand(1 << 18, 128)],
    }
    rows = []
    for peer, tensors in cases.items():
        inputs = {f"x{i}": x for i, x in enumerate(tensors)}
        rows.append(against_pytorch(build, peer.__name__, f"loops.{peer.__name__}", inputs, eager_and_compiled(peer)))
        yield rows[-1]
    yield summary("Five loop ops", "the best", rows, 1.0)


def main() -> None:
    groups = {"fused": fused_ops, "loops": loop_ops}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"some of {', '.join(groups)}")
    parser.add_argument("--build", type=Path, default=Path("build"))
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, with PyTorch {torch.__version__}")
    for group in options.groups or groups:
        for row in groups[group](options.build):
            print(report.line(row), flush=True)


if __name__ == "__main__":
    main()
