"""What each library can take without a copy, and the way in."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from tenon import _native, _streams, _versions, dtypes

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


def _check_device(tensor: Tensor, library: str, drivers: tuple[str, ...] = ()) -> None:
    if not tensor.device.startswith(("cpu", "meta", *drivers)):
        raise BufferError(f"{library} cannot take a tensor on {tensor.device}; copy it first, with x.cpu()")


def _checked_stream(tensor: Tensor, stream: int | None) -> int:
    """In the protocol, None is CUDA's legacy default stream, and 0 could mean either default one."""
    if not tensor.device.startswith("cuda"):
        if stream is not None:
            raise ValueError(f"a tensor on '{tensor.device}' has no streams, so `stream` must be None")
        return _streams.ANY
    if stream == 0:
        raise ValueError("the stream 0 is ambiguous; pass 1 for the legacy default stream, or 2 for the thread's")
    return _streams.OWN if stream is None else stream


def prepare(tensor: Tensor, find_obstacle: Obstacle, copy: bool | None) -> Tensor:
    """Gives the tensor itself if it is to be shared, and otherwise a copy."""
    _check_has_elements(tensor)
    obstacle = find_obstacle(tensor)
    if obstacle and tensor.size > 0 and copy is not None and not copy:
        raise BufferError(f"{obstacle}, so the tensor must be copied, but copy=False")
    return tensor.copy() if obstacle or copy else tensor


def _immutable_capsule(tensor: Tensor, find_obstacle: Obstacle, copy: bool | None, stream: int) -> object:
    """JAX and TensorFlow take only the legacy form, and never write to what they are given."""
    return prepare(tensor, find_obstacle, copy)._unprotected()._to_capsule(False, False, stream)


def _jax_capsule(tensor: Tensor, copy: bool | None, stream: int) -> object:
    dtypes.to_jax(tensor.dtype)
    return _immutable_capsule(tensor, _jax_obstacle, copy, stream)


def to_capsule(
    tensor: Tensor, is_versioned: bool, copy: bool | None, stream: int | None, caller: FrameType | None
) -> object:
    """Serves `__dlpack__`.

    The protocol does not say who is asking, and some consumers abort, write to read-only memory or narrow when given
    what they cannot take. So the calling module stands for the consumer.
    """
    consumer = caller.f_globals.get("__name__", "").partition(".")[0] if caller else ""
    stream = _checked_stream(tensor, stream)
    if consumer == "jax":
        try:
            return _jax_capsule(tensor, copy, stream)
        except TypeError as error:
            raise BufferError(*error.args) from None
    find_obstacle = _torch_obstacle if consumer == "torch" else no_obstacle if is_versioned else _legacy_obstacle
    exported = prepare(tensor, find_obstacle, copy)
    return exported._to_capsule(is_versioned, exported is not tensor, stream)


def to_cuda_array_interface(tensor: Tensor) -> dict[str, Any]:
    """Consumers look for it with hasattr, so what it cannot describe is an AttributeError."""
    kind, size = tensor.dtype[0], _native.DTYPE_SIZES[tensor.dtype]
    if not tensor.device.startswith("cuda") or tensor.dtype.startswith(("bfloat", "float8")):
        raise AttributeError(f"a tensor of {tensor.dtype} on '{tensor.device}' has no __cuda_array_interface__")
    # The consumer keeps only this object alive, and an op could rebind it, so each export is kept with it.
    tensor._lent = getattr(tensor, "_lent", {}) | {tensor.address: tensor._share(False)}
    # Some consumers ignore `stream`, so the export also waits. It marks the memory as in use on other streams too.
    tensor._to_capsule(True, False, _streams.ANY)
    return {
        "version": 3,
        "data": (tensor.address if tensor.size else 0, tensor.is_read_only),
        "typestr": f"{'<' if size > 1 else '|'}{kind}{size}",
        "shape": tensor.shape,
        "strides": None if tensor.is_contiguous else tuple(stride * size for stride in tensor.strides),
        "stream": _streams.OWN,
    }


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

    _check_device(tensor, "NumPy")
    dtype = dtypes.to_numpy(tensor.dtype)
    tensor = prepare(tensor, no_obstacle, copy)
    if tensor.size == 0:
        return numpy.empty(tensor.shape, dtype)
    return numpy.asarray(_ArrayInterface(tensor, dtype)).view(dtype)


def to_torch(tensor: Tensor, copy: bool | None) -> Any:
    import torch

    dtypes.to_torch(tensor.dtype)
    stream = _streams.ANY
    if tensor.device != "cpu" and tensor.device != "meta":
        _check_device(tensor, "PyTorch", ("cuda",))
        torch.cuda.init()
        stream = _streams.of_torch(tensor.__dlpack_device__()[1])
    shared = prepare(tensor, _torch_obstacle, copy)
    exported = torch.from_dlpack(shared._to_capsule(False, False, stream))
    return _versions.watch_export(tensor, exported, shared is tensor)


def to_jax(tensor: Tensor, copy: bool | None) -> Any:
    import jax

    _check_device(tensor, "JAX", ("cuda",))
    dtypes.to_jax(tensor.dtype)
    shared = prepare(tensor, _jax_obstacle, copy)
    return _versions.watch_export(tensor, jax.dlpack.from_dlpack(shared), shared is tensor)


def to_tensorflow(tensor: Tensor, copy: bool | None) -> Any:
    import tensorflow as tf

    _check_device(tensor, "TensorFlow")
    dtype = dtypes.to_tensorflow(tensor.dtype)
    if tensor.dtype.startswith("float8"):
        copied = prepare(tensor, lambda _: "TensorFlow's DLPack has no float8", copy)
        return tf.constant(copied.numpy(), dtype)
    shared = prepare(tensor, _tensorflow_obstacle, copy)
    exported = tf.experimental.dlpack.from_dlpack(_immutable_capsule(shared, no_obstacle, None, _streams.ANY))
    return _versions.watch_export(tensor, exported, shared is tensor)
