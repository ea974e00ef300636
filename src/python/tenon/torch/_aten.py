"""What the dispatch mode needs to know of PyTorch's ops: which compute nothing, and which are made of others."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey

from tenon.torch import _pullbacks, _values
from tenon.torch._splits import SPLITS

# Beside the views, these only allocate, change a tensor's header, or read one element.
_COMPUTE_NOTHING = {
    "_assert_async",
    "_efficientzerotensor",
    "_has_same_storage_numel",
    "_local_scalar_dense",
    "_unsafe_view",
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "is_same_size",
    "is_set_to",
    "new_empty",
    "new_empty_strided",
    "set_",
    "unsafe_split",
    "unsafe_split_with_sizes",
}
# Their kernels only call other ops: a prim's calls one, and that of a `_foreach` op one for each tensor.
_CALL_OTHERS = ("prims::", "aten::_foreach_", "aten::_pack_padded_sequence", "torch_nn::")
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


def find(name: str, overload: str) -> Any:
    """The overload of an aten op, or None."""
    return getattr(getattr(torch.ops.aten, name, None), overload or "default", None)


def _has_kernel(op: Any, key: DispatchKey) -> bool:
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


@functools.cache
def is_composite(op: Any) -> bool:
    """Whether PyTorch itself runs it as calls of other ops, on every device."""
    return _has_kernel(op, DispatchKey.CompositeImplicitAutograd) and not _has_kernel(op, DispatchKey.CPU)


@functools.cache
def computes_nothing(op: Any) -> bool:
    if op.namespace != "aten":
        return op.namespace in ("prim", "profiler")
    is_header_only = op.is_view or torch.Tag.inplace_view in op.tags or op._opname in _COMPUTE_NOTHING
    return is_header_only and not is_composite(op)


@functools.cache
def is_out(op: Any) -> bool:
    return any(parameter.is_out for parameter in op._schema.arguments)


def _may_change(parameter: Any) -> bool:
    return _values.is_written(parameter) or _values.is_statistic(parameter)


@functools.cache
def _changes_any(op: Any) -> bool:
    return any(map(_may_change, op._schema.arguments))


def writable_positions(op: Any, args: Any, kwargs: dict[str, Any]) -> list[int]:
    """Which of a call's tensors the op may write to."""
    return _values.positions_where(_may_change, op._schema, args, kwargs) if _changes_any(op) else []


def _parameters(op: Any) -> list[tuple[str, str]]:
    return [
        (parameter.name, str(parameter.type))
        for parameter in op._schema.arguments
        if not (parameter.is_out or (parameter.kwarg_only and parameter.name in _FACTORY_OPTIONS))
    ]


@functools.cache
def functional_form(op: Any) -> Any:
    """For an out or in-place op, the one that gives fresh results from the same arguments. Otherwise None."""
    if op.namespace != "aten" or not op._schema.is_mutable:
        return None
    packet = getattr(torch.ops.aten, op._opname if is_out(op) else op._opname.removesuffix("_"), None)
    for overload in packet.overloads() if packet else []:
        other = getattr(packet, overload)
        is_fresh = not any(map(_values.is_written, other._schema.arguments))
        if is_fresh and _parameters(other) == _parameters(op) and len(other._schema.returns) == len(op._schema.returns):
            return other
    return None


@functools.cache
def decomposition(op: Any) -> Callable[..., Any] | None:
    """A function that computes the op by calling other ops, and touches no element itself."""
    from torch._decomp import decomposition_table

    if op.name().startswith(_CALL_OTHERS):
        key = DispatchKey.CompositeExplicitAutograd
        return functools.partial(op._op_dk, key) if _has_kernel(op, key) else None
    return decomposition_table.get(op) or SPLITS.get(op) or _derived_backward(op)


def _derived_backward(op: Any) -> Callable[..., Any] | None:
    if op.namespace != "aten" or not op._opname.endswith("_backward"):
        return None
    name = op._opname.removesuffix("_backward")
    forward = find(name + "_forward", op._overloadname) or find(name, op._overloadname)
    split = forward and decomposition(forward)
    return _pullbacks.backward_split(op, forward, split) if split else None
