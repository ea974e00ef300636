"""The cost of a call, and single ops."""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from contestants import Command, Contestant, Function, Program, Tenon, arithmetic_floor, memory_floor
from harness import SIZES, Row, race, summary


class Addition(Function):
    """`a + b` in the timing loop itself, since a function around it would cost as much again."""

    def time(self, calls: int) -> float:
        a, b = self.arguments
        start = time.perf_counter()
        for _ in range(calls):
            a + b
        return time.perf_counter() - start


def guards(build: Path, x: torch.Tensor) -> Row:
    """The target lets the checks of 200 fields add 5 microseconds to a warm compiled call."""
    setup = """local config = {} for i = 1, 200 do config["field" .. i] = 0.5 end
        local function total() local sum = 0 for i = 1, 200 do sum = sum + config["field" .. i] end return sum end
        local reading = tn.jit(function(v) return v * total() end)
        local fixed = tn.jit(function(v) return v * 100.0 end)""".replace("\n", " ")
    peer = "one that checks none"
    contestants = {
        peer: Tenon(build, {"x": x}, "fixed(x)", setup),
        "Tenon": Tenon(build, {"x": x}, "reading(x)", setup),
    }
    outcome = race("A compiled call that checks 200 fields", contestants, 0)
    seconds = outcome.timings[peer].seconds
    return outcome.row(target=round(seconds / (seconds + 5e-6), 3))


def overheads(build: Path) -> Iterator[Row]:
    x = torch.randn(4)
    small: dict[str, Contestant] = {
        "NumPy": Addition(np.add, x.numpy(), x.numpy().copy()),
        "Tenon": Tenon(build, {"a": x, "b": x}, "a + b"),
    }
    yield race("`a + b` on 4 floats", small, 0).headline(2.5)

    library = torch.library.Library("bench", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda t: t + t, "CompositeExplicitAutograd")
    scripted: dict[str, Contestant] = {
        "torch.library": Function(torch.ops.bench.twice.default, x),
        "Tenon": Tenon(build, {"x": x}, "twice(x)", "local twice = tn.ops.bench.twice"),
    }
    yield race("Calling a script-defined op", scripted, 0).headline(8)

    yield guards(build, x)

    starts: dict[str, Contestant] = {
        "NumPy": Command([sys.executable, "-c", "import numpy; print((numpy.ones(4) + 1)[0])"]),
        "Tenon": Command([build / "tenon", "-e", "print((tn.ones(4) + 1):get(0))"]),
    }
    yield race("Start, one op, exit", starts, 0).headline(20)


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


def eager(build: Path) -> Iterator[Row]:
    rows = []
    for size, shape in SIZES.items():
        inputs = {"x": torch.randn(shape) + 0.5, "y": torch.randn(shape), "w": torch.randn(shape[1])}
        for expression, f in EAGER.items():
            peer = Function(f, *inputs.values())
            read = [inputs["x"], inputs["y"]] if expression in ("x + y", "x:gt(y)") else [inputs["x"]]
            floor = memory_floor(build, read, peer.results()) if size == "4M" else None
            result = race(
                f"`{expression}`, {size}", {"PyTorch": peer, "Tenon": Tenon(build, inputs, expression)}, 1e-5, floor
            )
            rows.append(result.row(target=0.8))
            yield rows[-1]
    yield summary(f"{len(EAGER)} eager ops, both sizes", "PyTorch", rows, 1.1)
    yield Row("The slowest of those", "PyTorch", min(row.ratio for row in rows), 0.8, is_headline=True)


def casts(build: Path) -> Iterator[Row]:
    x = torch.randn(SIZES["4M"])
    for name, target in {"float16": 1, "bfloat16": 1, "float8_e4m3fn": 3, "float8_e5m2": 3}.items():
        for source, dtype in ((x, name), (x.to(getattr(torch, name)), "float32")):
            peer = Function(source.to, getattr(torch, dtype))
            contestants = {"PyTorch": peer, "Tenon": Tenon(build, {"x": source}, f"x:to('{dtype}')")}
            title = f"Cast {'to' if source is x else 'from'} `{name}`, 4M"
            yield race(title, contestants, 0, memory_floor(build, [source], peer.results())).headline(target)


def matmul(build: Path) -> Iterator[Row]:
    size = 2048
    a, b = torch.randn(size, size), torch.randn(size, size)
    title, wanted = f"Matmul, {size} by {size}", [a @ b]
    own = {
        name: Tenon(build, {"a": a, "b": b}, "a:matmul(b)", setup)
        for name, setup in {"plain": "", "frozen": "b = b:frozen()"}.items()
    }
    for tenon in own.values():
        tenon.check(title, wanted, 1e-5)
    # OpenBLAS picks an older kernel for a processor that is newer than itself.
    kernel = ["env", "OPENBLAS_CORETYPE=SkylakeX"] if torch.backends.cpu.get_cpu_capability() == "AVX512" else []
    direct = Program([*kernel, build / "bench/sgemm", size], pause=0.15)  # its idle threads spin for this long
    result = race(title, {"OpenBLAS": direct, **own}, None, arithmetic_floor(build, 2 * size**3))
    yield result.headline(1, own="plain", peers=["OpenBLAS"])
    yield result.headline(1.05, "The same with a frozen right side", "frozen", ["OpenBLAS"])


def batched_matmul(build: Path) -> Iterator[Row]:
    count, rows = 1024, []
    for size in (4, 5, 8, 12, 16, 17, 23, 31, 32):
        p, q = torch.randn(count, size, size), torch.randn(count, size, size)
        contestants = {
            "NumPy": Function(np.matmul, p.numpy(), q.numpy()),
            "Tenon": Tenon(build, {"p": p, "q": q}, "p:matmul(q)"),
        }
        floor = memory_floor(build, [p, q], [p])
        rows.append(race(f"{count:,} matmuls of {size} by {size}", contestants, 1e-5, floor).row(target=3))
        yield rows[-1]
    yield summary(f"{count:,} matmuls of 4 by 4 to 32 by 32", "NumPy", rows, 3)


def int4(build: Path) -> Iterator[Row]:
    size, group = 4096, 32
    levels = torch.randint(0, 16, (size, size), dtype=torch.int32)
    x, scales = torch.randn(1, size).bfloat16(), (torch.rand(size // group, size, 2) * 0.02).bfloat16()
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(levels, 8)
    inputs = {"x": x, "w": (levels[:, ::2] << 4 | levels[:, 1::2]).to(torch.uint8), "scales": scales}
    setup = "local et_vk = tn.ops.et_vk; w, scales = et_vk.prepack(w), et_vk.prepack(scales)"
    contestants = {
        "PyTorch": Function(torch.ops.aten._weight_int4pack_mm_for_cpu, x, packed, group, scales),
        "exact": Tenon(build, inputs, f"et_vk.linear_weight_int4(x, w, {group}, scales, 8)", setup),
        "int8": Tenon(
            build, inputs, f"tn.ops.tenon.int4_matmul(x, w, {group}, scales, {{ activation_dtype = 'int8' }})", setup
        ),
    }
    result = race(f"int4 matrix-vector, {size} by {size}", contestants, 2e-2, memory_floor(build, inputs.values(), []))
    yield result.headline(2.5, own="exact", peers=["PyTorch"])
    yield result.headline(name="The same with int8 activations", own="int8", peers=["PyTorch"])


def layers(build: Path) -> Iterator[Row]:
    def against(title: str, inputs: dict[str, Any], expression: str, setup: str, peer: Function, **how: Any) -> Row:
        contestants = {"PyTorch": peer, "Tenon": Tenon(build, inputs, expression, setup)}
        return race(title, contestants, **how).headline(1)

    x, w = torch.randn(1, 4096).bfloat16(), torch.randn(4096, 4096).bfloat16()
    title, floor = "`bfloat16` matrix-vector, 4096 by 4096", memory_floor(build, [w], [])
    yield against(title, {"x": x, "w": w}, "x:linear(w)", "", Function(F.linear, x, w), tolerance=1e-2, floor=floor)

    x, w = torch.randn(1, 56, 56, 144), torch.randn(144, 1, 3, 3)
    peer = Function(F.conv2d, x.permute(0, 3, 1, 2), w.to(memory_format=torch.channels_last), None, 1, 1, 1, 144)
    title, setup = "Depthwise 3 by 3 on 144 by 56 by 56", "x, w = x:permute(0, 3, 1, 2), w:frozen()"
    yield against(title, {"x": x, "w": w}, "x:conv2d(w, nil, 1, 1, 1, 144)", setup, peer, tolerance=1e-5)

    heads, length, width = 8, 1024, 64
    inputs = {name: torch.randn(1, heads, length, width) for name in "qkv"}
    peer = Function(F.scaled_dot_product_attention, *inputs.values())
    title, floor = (
        f"Attention, {heads} heads of {length} tokens",
        arithmetic_floor(build, 4 * heads * length**2 * width),
    )
    yield against(title, inputs, "tn.scaled_dot_product_attention(q, k, v)", "", peer, tolerance=1e-5, floor=floor)
