"""Counts our writes in the versions of PyTorch's tensors, by which autograd notices that a saved one has changed."""

from __future__ import annotations

import itertools
import sys
import weakref
from typing import TYPE_CHECKING, Any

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


def watch_export(tensor: Tensor, exported: Any) -> None:
    """Views share their version with their base, and keep it alive."""
    _watch(tensor, exported, next(_fresh_keys))


def count_write(key: int) -> None:
    for reference in list(_sharers.get(key, {}).values()):
        if (sharer := reference()) is not None:
            sys.modules["torch"].autograd.graph.increment_version(sharer)
