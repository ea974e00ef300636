"""Ops written in a few lines of Lua, beside the same code in PyTorch and JAX, eager and compiled."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from contestants import Contestant, Function, Tenon, memory_floor
from harness import SIZES, Row, race, summary

BACKENDS = ("cpu", "native")
EAGER = "eager PyTorch"
TARGETS = {("64K", "cpu"): 1.5, ("4M", "cpu"): 1.2, ("64K", "native"): 1.4, ("4M", "native"): 1.1}


def fused_ops(xp: Any, sigmoid: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """The code of bench/ops.lua, for torch or jax.numpy."""

    def adam(p: Any, g: Any, m: Any, v: Any) -> Any:
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        return p - 0.01 * m / (xp.sqrt(v) + 1e-8), m, v

    def softmax(x: Any) -> Any:
        e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
        return e / xp.sum(e, axis=-1, keepdims=True)

    def rotary(x: Any, cos: Any, sin: Any) -> Any:
        even, odd = x[..., ::2], x[..., 1::2]
        return xp.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)

    return {
        "swiglu": lambda gate, up: gate * sigmoid(gate) * up,
        "gelu": lambda x: 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x))),
        "adam": adam,
        "rms_norm": lambda x, weight: x * (xp.mean(x * x, axis=-1, keepdims=True) + 1e-6) ** -0.5 * weight,
        "softmax": softmax,
        "rotary": rotary,
    }


def rotary_by_complex(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2)


PYTORCH_FUSED: dict[str, Callable[..., torch.Tensor]] = {
    "swiglu": lambda gate, up: F.silu(gate).mul_(up),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "rms_norm": lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
    "softmax": lambda x: x.softmax(-1),
    "rotary": rotary_by_complex,
}


def fused_inputs(rows: int, columns: int) -> dict[str, dict[str, torch.Tensor]]:
    x, y, angles = torch.randn(rows, columns), torch.randn(rows, columns), torch.randn(rows, 1, 64)
    return {
        "swiglu": {"gate": x, "up": y},
        "gelu": {"x": x},
        "adam": {"p": x, "g": y, "m": y * 0.5, "v": x * x + 0.1},
        "rms_norm": {"x": x, "weight": y[0]},
        "softmax": {"x": x},
        "rotary": {"x": x.reshape(rows, -1, 128), "cos": angles.cos(), "sin": angles.sin()},
    }


def waiting_for(jitted: Callable[..., Any]) -> Callable[..., Any]:
    """One result tells that all are ready, and asking it is quicker than `jax.block_until_ready`."""

    def call(*arguments: Any) -> Any:
        results = jitted(*arguments)
        (results[0] if isinstance(results, tuple) else results).block_until_ready()
        return results

    return call


def contestants_for(build: Path, name: str, inputs: dict[str, torch.Tensor]) -> dict[str, Contestant]:
    import jax

    # Handing a call to another thread only costs time when the caller waits for it.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    plain, tensors = fused_ops(torch, torch.sigmoid)[name], list(inputs.values())
    jitted = jax.jit(fused_ops(jax.numpy, jax.nn.sigmoid)[name])
    contestants: dict[str, Contestant] = {
        EAGER: Function(plain, *tensors),
        "torch.compile": Function(torch.compile(plain, dynamic=False), *tensors),
        "jax.jit": Function(waiting_for(jitted), *[jax.numpy.array(x) for x in tensors]),
    }
    if name in PYTORCH_FUSED:
        contestants["PyTorch's op"] = Function(PYTORCH_FUSED[name], *tensors)
    for backend in BACKENDS:
        setup = f"tn.set_default_backend('{backend}') local op = tn.ops.bench.{name}"
        contestants[backend] = Tenon(build, inputs, f"op({', '.join(inputs)})", setup)
    return contestants


def fused(build: Path) -> Iterator[Row]:
    over_eager = []
    for size, shape in SIZES.items():
        over_best: dict[str, list[Row]] = {backend: [] for backend in BACKENDS}
        for name, inputs in fused_inputs(*shape).items():
            contestants = contestants_for(build, name, inputs)
            floor = memory_floor(build, inputs.values(), contestants[EAGER].results()) if size == "4M" else None
            result = race(name, contestants, 1e-5, floor)
            over_eager.append(result.row(f"{name}, {size}, `cpu`", own="cpu", peers=[EAGER]))
            yield over_eager[-1]
            peers = [peer for peer in contestants if peer not in BACKENDS]
            for backend, rows in over_best.items():
                rows.append(result.row(f"{name}, {size}, `{backend}`", own=backend, peers=peers))
                yield rows[-1]
        for backend, rows in over_best.items():
            yield summary(f"Six fused ops, {size}, `{backend}`", "the best", rows, TARGETS.get((size, backend)))
    yield summary("Six fused ops, both sizes, `cpu`", EAGER, over_eager, 2.5)


def scalar_scan(build: Path) -> Iterator[Row]:
    import jax

    def smooth(level: Any, sample: Any) -> Any:
        return (level * 0.9 + sample * 0.1,) * 2

    x = torch.randn(1 << 16)
    jitted = jax.jit(lambda samples: jax.lax.scan(smooth, 0.0, samples)[1])
    setup = """local function smooth(level, sample) level = level * 0.9 + sample * 0.1 return level, level end
        local f = tn.jit(function(samples) return select(2, tn.scan(smooth, tn.tensor(0.0), samples)) end)"""
    contestants: dict[str, Contestant] = {
        "jax.jit": Function(waiting_for(jitted), jax.numpy.array(x)),
        "Tenon": Tenon(build, {"x": x}, "f(x)", setup.replace("\n", " ")),
    }
    yield race("A compiled scan over scalars", contestants, 1e-5).row(target=0.3)
