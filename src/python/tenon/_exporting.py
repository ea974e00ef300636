"""What each library can take without a copy, and the way in."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from tenon import _native, _versions, dtypes

if TYPE_CHECKING:
    from tenon._tensor import Tensor

Obstacle = Callable[["Tensor"], "str | None"]  # says why a library cannot share a tensor

_VECTOR_ALIGNMENT = 64


def _is_dense(tensor: Tensor) -> bool:
    """Whether some order of its dims is row-major."""
    expected = 1
    for stride, size in sorted(zip(tensor.strides, tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def no_obstacle(tensor: Tensor) -> str | None:
    return None


def _torch_obstacle(tensor: Tensor) -> str | None:
    if tensor.is_read_only:
        return "PyTorch would write to read-only memory"
    if any(stride < 0 for stride in tensor.strides):
        return "PyTorch has no negative strides"
    if tensor.address % _native.DTYPE_SIZES[tensor.dtype]:
        return "PyTorch needs its elements aligned"
    return None


def _jax_obstacle(tensor: Tensor) -> str | None:
    if not _is_dense(tensor):
        return "JAX has no gaps, repeats or negative strides"
    if tensor.address % _VECTOR_ALIGNMENT:
        return f"JAX needs memory aligned to {_VECTOR_ALIGNMENT} bytes"
    return None


def _tensorflow_obstacle(tensor: Tensor) -> str | None:
    if not tensor.is_contiguous:
        return "TensorFlow needs row-major memory without gaps"
    if tensor.address % _VECTOR_ALIGNMENT:  # it would take the tensor, and abort at the first op
        return f"TensorFlow needs memory aligned to {_VECTOR_ALIGNMENT} bytes"
    return None


def _legacy_obstacle(tensor: Tensor) -> str | None:
    """A consumer that is not known may be an old PyTorch."""
    if tensor.is_read_only:
        return "legacy DLPack cannot mark memory as read-only"
    if any(stride < 0 for stride in tensor.strides):
        return "a consumer of legacy DLPack may not survive negative strides"
    return None


def _check_has_elements(tensor: Tensor) -> None:
    if tensor.device == "meta":
        raise BufferError("a meta tensor has no elements")


def prepare(tensor: Tensor, find_obstacle: Obstacle, copy: bool | None) -> Tensor:
    """Gives the tensor itself if it is to be shared, and otherwise a copy."""
    _check_has_elements(tensor)
    obstacle = find_obstacle(tensor)
    if obstacle and tensor.size > 0 and copy is not None and not copy:
        raise BufferError(f"{obstacle}, so the tensor must be copied, but copy=False")
    return tensor.copy() if obstacle or copy else tensor


def _immutable_capsule(tensor: Tensor, find_obstacle: Obstacle, copy: bool | None) -> object:
    """JAX and TensorFlow take only the legacy form, and never write to what they are given."""
    return prepare(tensor, find_obstacle, copy)._unprotected()._to_capsule(False, False)


def _jax_capsule(tensor: Tensor, copy: bool | None) -> object:
    dtypes.to_jax(tensor.dtype)
    return _immutable_capsule(tensor, _jax_obstacle, copy)


def to_capsule(tensor: Tensor, is_versioned: bool, copy: bool | None, caller: FrameType | None) -> object:
    """Serves `__dlpack__`.

    The protocol does not say who is asking, and some consumers abort, write to read-only memory or narrow when given
    what they cannot take. So the calling module stands for the consumer.
    """
    consumer = caller.f_globals.get("__name__", "").partition(".")[0] if caller else ""
    if consumer == "jax":
        try:
            return _jax_capsule(tensor, copy)
        except TypeError as error:
            raise BufferError(*error.args) from None
    find_obstacle = _torch_obstacle if consumer == "torch" else no_obstacle if is_versioned else _legacy_obstacle
    exported = prepare(tensor, find_obstacle, copy)
    return exported._to_capsule(is_versioned, exported is not tensor)


def to_bytes(tensor: Tensor) -> bytes:
    import ctypes

    dense = prepare(tensor, no_obstacle, not tensor.is_contiguous)._share(False)
    return bytes((ctypes.c_char * (dense.size * _native.DTYPE_SIZES[dense.dtype])).from_address(dense.address))


class _ArrayInterface:
    """Unlike DLPack, this carries every dtype and the read-only flag to every NumPy."""

    def __init__(self, tensor: Tensor, dtype: Any) -> None:
        self.tensor = tensor._share(False)  # which no op can rebind
        self.__array_interface__ = {
            "version": 3,
            "data": (self.tensor.address, self.tensor.is_read_only),
            "typestr": f"|V{dtype.itemsize}",
            "shape": self.tensor.shape,
            "strides": tuple(stride * dtype.itemsize for stride in self.tensor.strides),
        }


def to_numpy(tensor: Tensor, copy: bool | None) -> Any:
    import numpy

    dtype = dtypes.to_numpy(tensor.dtype)
    tensor = prepare(tensor, no_obstacle, copy)
    if tensor.size == 0:
        return numpy.empty(tensor.shape, dtype)
    return numpy.asarray(_ArrayInterface(tensor, dtype)).view(dtype)


def to_torch(tensor: Tensor, copy: bool | None) -> Any:
    import torch

    dtypes.to_torch(tensor.dtype)
    shared = prepare(tensor, _torch_obstacle, copy)
    return _versions.watch_export(tensor, torch.from_dlpack(shared._to_capsule(False, False)), shared is tensor)


def to_jax(tensor: Tensor, copy: bool | None) -> Any:
    import jax

    dtypes.to_jax(tensor.dtype)
    shared = prepare(tensor, _jax_obstacle, copy)
    return _versions.watch_export(tensor, jax.dlpack.from_dlpack(shared), shared is tensor)


def to_tensorflow(tensor: Tensor, copy: bool | None) -> Any:
    import tensorflow as tf

    dtype = dtypes.to_tensorflow(tensor.dtype)
    if tensor.dtype.startswith("float8"):
        copied = prepare(tensor, lambda _: "TensorFlow's DLPack has no float8", copy)
        return tf.constant(copied.numpy(), dtype)
    shared = prepare(tensor, _tensorflow_obstacle, copy)
    exported = tf.experimental.dlpack.from_dlpack(_immutable_capsule(shared, no_obstacle, None))
    return _versions.watch_export(tensor, exported, shared is tensor)
