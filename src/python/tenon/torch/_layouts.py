"""Gives results the strides that PyTorch's own would have, because a model's later `view` calls count on those."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

import tenon
from tenon import dtypes
from tenon._recipes import leaves, replace_leaves
from tenon.torch import _values

Strides = tuple[int, ...]


class _Layout(NamedTuple):
    shape: torch.Size
    strides: Strides
    dtype: torch.dtype


def _signature(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _Layout(value.shape, value.stride(), value.dtype)
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return None if isinstance(value, torch.Generator) else value


def _stand_in(signature: Any) -> Any:
    if isinstance(signature, _Layout):
        return torch.empty_strided(signature.shape, signature.strides, dtype=signature.dtype, device="meta")
    if isinstance(signature, tuple):
        return [_stand_in(item) for item in signature]
    return torch.device("meta") if isinstance(signature, torch.device) else signature


@functools.lru_cache(maxsize=4096)
def _layouts(op: Any, args: tuple[Any, ...], kwargs: tuple[tuple[str, Any], ...]) -> list[_Layout]:
    """What PyTorch's meta kernel says, or nothing if it cannot tell, as where a shape depends on values."""
    try:
        results = op(*_stand_in(args), **{name: _stand_in(value) for name, value in kwargs})
    except Exception:  # meta kernels refuse with every kind of exception
        return []
    return [_signature(result) for result in leaves(results, torch.Tensor)]


def _laid_out(vm: tenon.VM, result: tenon.Tensor, layout: _Layout | None) -> torch.Tensor:
    if layout is None or layout.shape != result.shape or 0 in layout.strides:
        row_major: torch.Tensor = _values.row_major(result)
        return row_major
    pairs = zip(result.strides, layout.strides, layout.shape, strict=True)
    if result.size > 0 and not result.is_read_only and all(own == wanted or size == 1 for own, wanted, size in pairs):
        tensor: torch.Tensor = result.torch()
        return tensor if tensor.stride() == layout.strides else tensor.as_strided_(layout.shape, layout.strides)
    tensor = torch.empty_strided(layout.shape, layout.strides, dtype=dtypes.to_torch(result.dtype))
    vm._function("tn.copy_")(_values.share(tensor, True), result)
    return tensor


def like_pytorch(vm: tenon.VM, op: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Any) -> Any:
    """Turns the Tenon tensors among an op's results into PyTorch's."""
    own = leaves(results, tenon.Tensor)
    if not own:
        return results
    layouts: Sequence[_Layout | None] = []
    is_plain = (
        torch.Tag.pointwise in op.tags and not kwargs and all(x.is_contiguous() for x in leaves(args, torch.Tensor))
    )
    if not is_plain and any(result.ndim > 1 for result in own):
        layouts = _layouts(op, _signature(args), _signature(tuple(kwargs.items())))
    if len(layouts) != len(own):
        layouts = [None] * len(own)
    return replace_leaves(results, tenon.Tensor, (_laid_out(vm, *pair) for pair in zip(own, layouts, strict=True)))
