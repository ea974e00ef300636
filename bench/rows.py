"""The rows that have speed targets. Each function measures one group of them."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from harness import Process, Tenon, Timer, duration, race, timer_of

SIZES = {"64K": (64, 1024), "4M": (4096, 1024)}


@dataclass
class Line:
    """A ratio is the peer's time over Tenon's. A line without times sums up those before it."""

    name: str
    ratio: float
    target: float | None = None
    detail: str = ""


def compared(name: str, times: dict[str, float], peer: str, target: float | None = None, own: str = "Tenon") -> Line:
    return Line(name, times[peer] / times[own], target, f"{duration(times[own])}, {peer} {duration(times[peer])}")


def against(
    name: str, tenon: Tenon, peer: str, f: Callable[[], Any], target: float | None, tolerance: float = 1e-5
) -> Line:
    tenon.check(name, f(), tolerance)
    return compared(name, race({"Tenon": tenon, peer: timer_of(f)}), peer, target)


def summary(name: str, lines: list[Line], target: float | None) -> Line:
    return Line(f"{name}, geometric mean", statistics.geometric_mean(line.ratio for line in lines), target)


def overheads(build: Path) -> Iterator[Line]:
    x = torch.randn(4)
    a, b = x.numpy(), x.numpy().copy()

    def numpy_additions(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            a + b
        return time.perf_counter() - start

    small = Tenon(build, {"a": x, "b": x}, "a + b")
    small.check("a + b", a + b, 0)
    yield compared("a + b on 4 floats", race({"Tenon": small, "NumPy": numpy_additions}), "NumPy", 2.5)

    library = torch.library.Library("bench", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda t: t + t, "CompositeExplicitAutograd")
    scripted = Tenon(build, {"x": x}, "twice(x)", "local twice = tn.ops.bench.twice")
    scripted.check("twice", torch.ops.bench.twice(x), 0)
    times = race({"Tenon": scripted, "torch.library": timer_of(torch.ops.bench.twice.default, x)})
    yield compared("calling a script-defined op", times, "torch.library", 8)

    starts = {
        "Tenon": timer_of(subprocess.check_call, [build / "tenon", "-e", "local x = tn.ones(4) + 1"]),
        "NumPy": timer_of(subprocess.check_call, [sys.executable, "-c", "import numpy; x = numpy.ones(4) + 1"]),
    }
    yield compared("start, one op, exit", race(starts), "NumPy", 20)

    ten_ops = "tn.jit(function(t) return (((t * 2 + 1):tanh() * t - t:exp()):relu() / 3 + t):sum() end)(x)"
    seconds = race({"Tenon": Tenon(build, {"x": x}, ten_ops)})["Tenon"]
    yield Line("compiling ten ops, against 1 ms", 1e-3 / seconds, 1, duration(seconds))


EAGER: dict[str, Callable[..., torch.Tensor]] = {
    "x + y": lambda x, y, w: x + y,
    "x * 2.5": lambda x, y, w: x * 2.5,
    "x * w": lambda x, y, w: x * w,
    "x:gt(y)": lambda x, y, w: x > y,
    "x:exp()": lambda x, y, w: x.exp(),
    "x:tanh()": lambda x, y, w: x.tanh(),
    "x:gelu()": lambda x, y, w: F.gelu(x),
    "x:sum()": lambda x, y, w: x.sum(),
    "x:sum(0)": lambda x, y, w: x.sum(0),
    "x:amax(1)": lambda x, y, w: x.amax(1),
    "x:softmax(1)": lambda x, y, w: x.softmax(1),
    "x:layer_norm({ 1024 }, w, w)": lambda x, y, w: F.layer_norm(x, (1024,), w, w),
    "x:rms_norm({ 1024 }, w)": lambda x, y, w: F.rms_norm(x, (1024,), w),
    "x:clone()": lambda x, y, w: x.clone(),
    "x.T:contiguous()": lambda x, y, w: x.T.contiguous(),
}


def eager(build: Path) -> Iterator[Line]:
    lines = []
    for size, shape in SIZES.items():
        inputs = {"x": torch.randn(shape) + 0.5, "y": torch.randn(shape), "w": torch.randn(shape[1])}
        for expression, f in EAGER.items():
            tenon = Tenon(build, inputs, expression)
            tenon.check(expression, f(*inputs.values()), 1e-5)
            times = race({"Tenon": tenon, "PyTorch": timer_of(f, *inputs.values())})
            lines.append(compared(f"{expression}, {size}", times, "PyTorch", 0.7))
            yield lines[-1]
    yield summary("eager", lines, 1.1)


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


PYTORCH_FUSED: dict[str, Callable[..., torch.Tensor]] = {
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "rms_norm": lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
    "softmax": lambda x: x.softmax(-1),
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


def fused_contestants(build: Path, name: str, inputs: dict[str, torch.Tensor]) -> dict[str, Timer]:
    import jax

    plain, tensors = fused_ops(torch, torch.sigmoid)[name], list(inputs.values())
    timers: dict[str, Timer] = {}
    for backend in ("cpu", "native"):
        setup = f"tn.set_default_backend('{backend}') local op = tn.ops.bench.{name}"
        timers[backend] = tenon = Tenon(build, inputs, f"op({', '.join(inputs)})", setup)
        tenon.check(name, plain(*tensors), 1e-5)
    jitted = jax.jit(fused_ops(jax.numpy, jax.nn.sigmoid)[name])
    timers["eager PyTorch"] = timer_of(plain, *tensors)
    timers["torch.compile"] = timer_of(torch.compile(plain, dynamic=False), *tensors)
    timers["jax.jit"] = timer_of(
        lambda *arrays: jax.block_until_ready(jitted(*arrays)), *[jax.numpy.array(x) for x in tensors]
    )
    if name in PYTORCH_FUSED:
        timers["PyTorch's op"] = timer_of(PYTORCH_FUSED[name], *tensors)
    return timers


def fused(build: Path) -> Iterator[Line]:
    over_eager = []
    for size, shape in SIZES.items():
        over_best: dict[str, list[Line]] = {"cpu": [], "native": []}
        for name, inputs in fused_inputs(*shape).items():
            times = race(fused_contestants(build, name, inputs))
            best = min(times.keys() - {"cpu", "native", "eager PyTorch"}, key=times.__getitem__)
            over_eager.append(compared(f"{name}, {size}, cpu", times, "eager PyTorch", own="cpu"))
            yield over_eager[-1]
            for backend, lines in over_best.items():
                lines.append(compared(f"{name}, {size}, {backend}", times, best, own=backend))
                yield lines[-1]
        yield summary(f"fused, {size}, cpu over the best peer", over_best["cpu"], 1.0 if size == "64K" else None)
        yield summary(f"fused, {size}, native over the best peer", over_best["native"], 1.4 if size == "64K" else 1.1)
    yield summary("fused, cpu over eager PyTorch", over_eager, 2.5)


def matmul(build: Path) -> Iterator[Line]:
    size = 2048
    a, b, direct = torch.randn(size, size), torch.randn(size, size), Process([build / "bench/sgemm"])
    large = Tenon(build, {"a": a, "b": b}, "a:matmul(b)")
    large.check("matmul", a @ b, 1e-5)

    def openblas(calls: int) -> float:
        seconds = float(direct.ask(size, calls))
        time.sleep(0.15)  # its idle threads spin for this long
        return seconds

    yield compared(f"matmul, {size} x {size}", race({"Tenon": large, "OpenBLAS": openblas}), "OpenBLAS", 0.95)
    p, q = torch.randn(1024, 16, 16), torch.randn(1024, 16, 16)
    batched = Tenon(build, {"p": p, "q": q}, "p:matmul(q)")
    yield against("1024 matmuls of 16 x 16", batched, "NumPy", lambda: np.matmul(p.numpy(), q.numpy()), 3)


def casts(build: Path) -> Iterator[Line]:
    x = torch.randn(SIZES["4M"])
    for name, target in {"float16": 1, "bfloat16": 1, "float8_e4m3fn": 3, "float8_e5m2": 3}.items():
        for source, dtype in ((x, name), (x.to(getattr(torch, name)), "float32")):
            tenon = Tenon(build, {"x": source}, f"x:to('{dtype}')")
            tenon.check(name, source.to(getattr(torch, dtype)), 0)
            times = race({"Tenon": tenon, "PyTorch": timer_of(source.to, getattr(torch, dtype))})
            yield compared(f"cast {'to' if source is x else 'from'} {name}, 4M", times, "PyTorch", target)


def int4(build: Path) -> Iterator[Line]:
    size, group = 4096, 32
    levels = torch.randint(0, 16, (size, size), dtype=torch.int32)
    x, scales = torch.randn(1, size).bfloat16(), (torch.rand(size // group, size, 2) * 0.02).bfloat16()
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(levels, 8)
    inputs = {"x": x, "w": (levels[:, ::2] << 4 | levels[:, 1::2]).to(torch.uint8), "scales": scales}
    setup = "local et_vk = tn.ops.et_vk; w, scales = et_vk.prepack(w), et_vk.prepack(scales)"
    tenon = Tenon(build, inputs, f"et_vk.linear_weight_int4(x, w, {group}, scales, 8)", setup)
    peer = torch.ops.aten._weight_int4pack_mm_for_cpu
    yield against(
        "int4 matrix-vector, 4096 x 4096", tenon, "PyTorch", lambda: peer(x, packed, group, scales), 2.5, 2e-2
    )


def resnet(build: Path) -> Iterator[Line]:
    import timm
    from safetensors.torch import load_file
    from torch.fx.experimental.optimization import fuse

    folder = build / "resnet18"
    model = timm.create_model("resnet18").eval()
    model.load_state_dict(load_file(folder / "model.safetensors"))
    x = torch.randn(1, 3, 224, 224)
    tenon = Tenon(
        build, {"x": x}, "forward(x)", f"local forward = dofile('examples/resnet/model.lua').load('{folder}')"
    )
    tenon.check("ResNet-18", model(x), 1e-3)
    # PyTorch gets batch norm folded too, and the better of its two memory formats.
    timers: dict[str, Timer] = {"Tenon": tenon}
    for name, order in {"PyTorch": torch.contiguous_format, "PyTorch, channels last": torch.channels_last}.items():
        timers[name] = timer_of(fuse(model).to(memory_format=order), x.contiguous(memory_format=order))
    times = race(timers)
    yield compared("ResNet-18, batch 1", times, min(times.keys() - {"Tenon"}, key=times.__getitem__), 1.3)


GROUPS = {group.__name__: group for group in (overheads, eager, fused, matmul, casts, int4, resnet)}
