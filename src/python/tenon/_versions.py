"""What a write of ours means to the frameworks that share the memory.

It counts in a PyTorch tensor's version, by which autograd notices that a value it saved has changed. JAX and TensorFlow
take their arrays to be constant, so there it is an error.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from typing import TYPE_CHECKING, Any

from tenon import _streams

if TYPE_CHECKING:
    from tenon._tensor import Tensor

_sharers: dict[int, dict[int, weakref.ref[Any]]] = {}  # by a buffer's key, and then by their ids
_fresh_keys = itertools.count(1, 2)  # odd, unlike any id


def _watch(tensor: Tensor, sharer: Any, key: int) -> None:
    key, identity = tensor._watch(key), id(sharer)
    if not key or identity in _sharers.get(key, ()):
        return

    def forget(_: object, sharers: dict[int, Any] = _sharers) -> None:
        sharers.get(key, {}).pop(identity, None)
        if not sharers.get(key):
            sharers.pop(key, None)

    reference = weakref.ref(sharer, forget)
    _sharers.setdefault(key, {})[identity] = reference


def watch_import(tensor: Tensor, source: Any) -> None:
    """The tensor keeps its source alive, so the source's id can be the key, however often it is imported."""
    _watch(tensor, source, id(source))


def watch_export(tensor: Tensor, exported: Any, is_shared: bool) -> Any:
    """Gives `exported`. PyTorch's views share their version with their base, and keep it alive."""
    if is_shared and not tensor.is_read_only:
        _watch(tensor, exported, next(_fresh_keys))
    return exported


def count_writes(keys: bytes) -> None:
    torch = sys.modules.get("torch")
    references = [reference for key in memoryview(keys).cast("P") for reference in list(_sharers.get(key, {}).values())]
    sharers = [sharer for reference in references if (sharer := reference()) is not None]
    constants = [sharer for sharer in sharers if not (torch and isinstance(sharer, torch.Tensor))]
    if torch:
        tensors = [sharer for sharer in sharers if isinstance(sharer, torch.Tensor)]
        torch.autograd.graph.increment_version(tensors)
        for tensor in tensors:
            _streams.join_torch(tensor)
    _streams.lead_waiting()
    if constants:
        raise BufferError(
            "the call has written to memory that an array of JAX or TensorFlow shares, and so has spoiled that array; "
            "export it with copy=True, or let go of it first"
        )
