"""Splits of ops that ordinary programs call, and that neither Tenon nor PyTorch's decompositions have."""

import math
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten


def _integer_count(dtype: torch.dtype) -> int:
    """How many integers from 0 the dtype holds without a gap, as far as `randint` can count."""
    if dtype.is_floating_point:
        return 2 ** (1 - int(math.log2(torch.finfo(dtype).eps))) + 1
    return 2 if dtype == torch.bool else min(torch.iinfo(dtype).max + 1, torch.iinfo(torch.int64).max)


def _random(x: torch.Tensor, low: int = 0, high: int | None = None, *, generator: Any = None) -> torch.Tensor:
    high = _integer_count(x.dtype) if high is None else high
    return torch.randint(low, high, x.shape, generator=generator, dtype=x.dtype)


def _weight_norm_backward(
    cotangent: torch.Tensor, direction: torch.Tensor, length: torch.Tensor, norm: torch.Tensor, dim: int
) -> tuple[torch.Tensor, torch.Tensor]:
    along = (cotangent * direction).sum_to_size(norm.shape) / norm
    return (length / norm * (cotangent - direction * along / norm)).to(direction.dtype), along.to(length.dtype)


SPLITS: dict[Any, Callable[..., Any]] = {
    aten._is_all_true.default: torch.all,  # torch.distributions checks its arguments so
    aten._is_any_true.default: torch.any,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.random.default: _random,  # a DataLoader seeds itself so
    aten.random.to: lambda x, high, **options: _random(x, 0, high, **options),
    getattr(aten.random, "from"): _random,
}
