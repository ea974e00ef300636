"""Every family of ops beside PyTorch, at a realistic size and at ten times that, for time and for peak memory."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from contestants import Function, Tenon
from harness import Row, race, summary

randn = torch.randn


def indices(stop: int, *shape: int) -> torch.Tensor:
    return torch.randint(0, stop, shape)


def matrix(k: int) -> torch.Tensor:
    return randn(256 * k, 1024)


def images(k: int) -> torch.Tensor:
    return randn(k, 32, 56, 56)


def definite(k: int) -> torch.Tensor:
    a = randn(8 * k, 64, 64)
    return a @ a.mT + 64 * torch.eye(64)


# By op: its arguments for a job k times the realistic one.
CASES: dict[str, Callable[[int], list[Any]]] = {
    "sin": lambda k: [matrix(k)],
    "pow": lambda k: [matrix(k).abs(), matrix(k).clamp(0, 2)],
    "erfinv": lambda k: [matrix(k).tanh() * 0.99],
    "lgamma": lambda k: [matrix(k).abs() + 0.1],
    "remainder": lambda k: [matrix(k), 0.37],
    "softplus": lambda k: [matrix(k)],
    "where": lambda k: [matrix(k) > 0, matrix(k), matrix(k)],
    "isclose": lambda k: [matrix(k).round(), matrix(k).round()],
    "bitwise_xor": lambda k: [indices(99, 256 * k, 1024), indices(99, 1024)],
    "var": lambda k: [matrix(k), [0]],
    "logsumexp": lambda k: [matrix(k), [1]],
    "linalg_vector_norm": lambda k: [matrix(k)],
    "argmax": lambda k: [matrix(k), 1],
    "any": lambda k: [matrix(k) > 3, 1],
    "cumsum": lambda k: [matrix(k), 1],
    "cat": lambda k: [[matrix(k), matrix(k)], 1],
    "flip": lambda k: [matrix(k), [1]],
    "repeat": lambda k: [matrix(k), [2, 2]],
    "roll": lambda k: [matrix(k), [5], [1]],
    "tril": lambda k: [randn(k, 512, 512)],
    "embedding": lambda k: [randn(8000, 256), indices(8000, 1024 * k)],
    "gather": lambda k: [matrix(k), 1, indices(1024, 256 * k, 1024)],
    "index": lambda k: [matrix(k), [indices(256 * k, 100000 * k), indices(1024, 100000 * k)]],
    "scatter_add": lambda k: [matrix(k), 1, indices(1024, 256 * k, 1024), matrix(k)],
    "index_add": lambda k: [matrix(k), 0, indices(256 * k, 256 * k), matrix(k)],
    "masked_select": lambda k: [matrix(k), matrix(k) > 0],
    "nonzero": lambda k: [matrix(k) > 1],
    "bincount": lambda k: [indices(1000, 262144 * k)],
    "sort": lambda k: [randn(262144 * k)],
    "topk": lambda k: [randn(8 * k, 32000), 40],
    "median": lambda k: [matrix(k), 1],
    "searchsorted": lambda k: [randn(10000).sort()[0], randn(100000 * k)],
    "_unique2": lambda k: [indices(5000, 262144 * k)],
    "linspace": lambda k: [0, 1, 262144 * k],
    "full": lambda k: [[256 * k, 1024], 2.5],
    "randn": lambda k: [[256 * k, 1024]],
    "randperm": lambda k: [100000 * k],
    "dropout": lambda k: [matrix(k), 0.1, True],
    "multinomial": lambda k: [randn(8 * k, 32000).softmax(1), 1],
    "conv1d": lambda k: [randn(k, 64, 2000), randn(64, 64, 5)],
    "conv2d": lambda k: [images(k), randn(64, 32, 3, 3), None, [1, 1], [1, 1]],
    "conv2d, depthwise": lambda k: [images(k), randn(32, 1, 3, 3), None, [1, 1], [1, 1], [1, 1], 32],
    "conv3d": lambda k: [randn(k, 16, 16, 24, 24), randn(16, 16, 3, 3, 3)],
    "conv_transpose2d": lambda k: [images(k), randn(32, 16, 4, 4), None, [2, 2], [1, 1]],
    "convolution_backward": lambda k: [
        *(images(k), images(k), randn(32, 32, 3, 3), [32], [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True] * 3)
    ],
    "max_pool2d": lambda k: [images(k), [3, 3], [2, 2], [1, 1]],
    "avg_pool2d": lambda k: [images(k), [2, 2]],
    "adaptive_avg_pool2d": lambda k: [images(k), [5, 5]],
    "constant_pad_nd": lambda k: [images(k), [2, 2, 2, 2]],
    "reflection_pad2d": lambda k: [images(k), [2, 2, 2, 2]],
    "col2im": lambda k: [randn(k, 288, 2916), [56, 56], [3, 3], [1, 1], [0, 0], [1, 1]],
    "upsample_bilinear2d": lambda k: [images(k), [112, 112], False, None],
    "upsample_nearest2d": lambda k: [images(k), [112, 112], None],
    "grid_sampler_2d": lambda k: [images(k), randn(k, 56, 56, 2).tanh(), 0, 0, False],
    "log_softmax": lambda k: [images(k), 1],
    "group_norm": lambda k: [images(k), 8, randn(32), randn(32)],
    "batch_norm": lambda k: [images(2 * k), randn(32), randn(32), None, None, True, 0.1, 1e-5, False],
    "scaled_dot_product_attention": lambda k: [randn(1, 4, round(512 * k**0.5), 64) for _ in range(3)],
    "cross_entropy_loss": lambda k: [matrix(k), indices(1024, 256 * k)],
    "mse_loss": lambda k: [matrix(k), matrix(k)],
    "binary_cross_entropy_with_logits": lambda k: [matrix(k), matrix(k).sigmoid()],
    "linear": lambda k: [randn(64 * k, 768), randn(768, 768), randn(768)],
    "einsum": lambda k: ["bij,bkj->bik", [randn(8 * k, 128, 64), randn(8 * k, 128, 64)]],
    "_cdist_forward": lambda k: [randn(200 * k, 64), randn(500, 64), 1.0, None],
    "fft_rfft": lambda k: [matrix(k)],
    "fft_fft, prime length": lambda k: [randn(10007 if k == 1 else 100003, dtype=torch.complex64)],
    "fft_fft2": lambda k: [randn(k, 256, 256, dtype=torch.complex64)],
    "linalg_solve": lambda k: [definite(k), randn(8 * k, 64, 8)],
    "linalg_cholesky": lambda k: [definite(k)],
    "linalg_eigvalsh": lambda k: [definite(k)],
    "linalg_svdvals": lambda k: [definite(k)],
}

RANDOM = {"randn", "randperm", "dropout", "multinomial"}


def lua_text(value: Any, inputs: dict[str, torch.Tensor]) -> str:
    """Tensors are added to `inputs`, and stand by name."""
    if isinstance(value, torch.Tensor):
        inputs[f"t{len(inputs)}"] = value
        return f"t{len(inputs) - 1}"
    if isinstance(value, list):
        return "{" + ", ".join(lua_text(item, inputs) for item in value) + "}"
    return "tn.none" if value is None else str(value).lower() if isinstance(value, bool) else repr(value)


def sweep(build: Path, names: list[str]) -> Iterator[Row]:
    rows = []
    for name in names or CASES:
        op = name.split(",")[0]
        for scale in (1, 10):
            arguments, inputs = CASES[name](scale), dict[str, torch.Tensor]()
            expression = f"tn['{op}']({lua_text(arguments, inputs)[1:-1]})"
            contestants = {
                "PyTorch": Function(getattr(torch.ops.aten, op), *arguments),
                "Tenon": Tenon(build, inputs, expression),
            }
            if op == "sort":  # PyTorch's default leaves the order of ties open
                contestants["PyTorch"] = Function(partial(torch.sort, stable=True), *arguments)
            result = race(f"{name}, x{scale}", contestants, None if op in RANDOM else 2e-4, rounds=3)
            rows.append(result.row(target=1 / 3))
            yield rows[-1]
    yield summary("All of those", "PyTorch", rows, None)
