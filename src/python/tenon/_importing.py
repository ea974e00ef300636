"""Tensors from other libraries' arrays.

Where the memory cannot be shared, the tensor is a read-only copy, so a write that would miss the original is refused.
"""

import array as arrays
import functools
import math
import numbers
import operator
import os
from collections.abc import Callable
from typing import Any

from tenon import _native, _streams, _versions, dtypes
from tenon._tensor import CPU, DEVICE_TYPES, Tensor

_Importer = Callable[[Any, bool], Tensor]  # takes the array, and whether it may be copied

_CPU_MEMORY = (CPU[0], 3, 11)  # with the pinned memory of CUDA and ROCm
_CUDA_MEMORY = (DEVICE_TYPES["cuda"], 13)  # with its managed memory
_DEVICES = {7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI"}
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}  # DLPack's, by NumPy's letters
_FOUR_BIT = {"int4": "int8", "uint4": "uint8"}


def _need_copy(may_copy: bool, reason: str) -> None:
    if not may_copy:
        raise BufferError(f"{reason}, so it must be copied, but copy=False")


def _off_cpu(device: str, advice: str) -> BufferError:
    return BufferError(f"Tenon cannot take an array on {device}; copy it to the CPU first, {advice}")


def _from_tenon(tensor: Tensor, may_copy: bool) -> Tensor:
    return tensor._share(False)


def _from_capsule(capsule: object, may_copy: bool) -> Tensor:
    """The legacy form cannot say that memory is read-only, so it is taken to be."""
    return _native.from_capsule(capsule, False, may_copy)


def _capsule_of(array: Any, may_copy: bool) -> object:
    device, index = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else CPU
    if device not in (*_CPU_MEMORY, *_CUDA_MEMORY, DEVICE_TYPES["opencl"]):
        name = _DEVICES.get(device, f"DLPack type {device}")
        raise _off_cpu(f"{name} device {index}", "as with x.cpu() or x.get()")
    options = {"stream": _streams.OWN} if device in _CUDA_MEMORY else {}
    try:
        return array.__dlpack__(max_version=(1, 1), copy=None if may_copy else False, **options)
    except TypeError:
        return array.__dlpack__(**options)


def _from_protocol(array: Any, may_copy: bool) -> Tensor:
    """The protocol does not tell of the producer's stream, so a call that uses its memory waits for the device."""
    tensor = _from_capsule(_capsule_of(array, may_copy), may_copy)
    if tensor.device != "cpu":
        _streams.lead_after_call(tensor.device, _streams.ANY)
    return tensor


def _from_cupy(array: Any, may_copy: bool) -> Tensor:
    import cupy

    with array.device:
        stream = cupy.cuda.get_current_stream()
        # A stream of CuPy's may be destroyed before its memory goes back, but for the default one.
        number, capsule = stream.ptr or _streams.OWN, _capsule_of(array, may_copy)
    tensor = _native.from_capsule(capsule, True, may_copy, number if number == _streams.OWN else _streams.ANY)
    _streams.lead_after_call(tensor.device, number, stream)
    return tensor


def _from_cuda_array_interface(array: Any, may_copy: bool) -> Tensor:
    interface = array.__cuda_array_interface__
    shape, (order, kind), size = interface["shape"], interface["typestr"][:2], int(interface["typestr"][2:])
    if interface.get("mask") is not None:
        raise TypeError("a masked array would lose its mask")
    if kind not in _TYPE_CODES or size > 16 or (order == ">" and size > 1):
        raise BufferError(f"no dtype matches the array's type '{interface['typestr']}'")
    strides = interface.get("strides") or [size * math.prod(shape[d + 1 :]) for d in range(len(shape))]
    if any(stride % size for stride in strides):
        raise BufferError("the array's strides are not whole elements")
    dims = [arrays.array("q", numbers).tobytes() for numbers in (shape, [stride // size for stride in strides])]
    address, is_read_only = interface["data"]
    tensor = _native.from_cuda_array(array, address, is_read_only, _TYPE_CODES[kind], 8 * size, *dims)
    stream = interface.get("stream") or _streams.ANY
    _native.follow_stream(tensor.device, stream)
    _streams.lead_after_call(tensor.device, stream, array)
    return tensor


def _from_buffer(buffer: Any, may_copy: bool) -> Tensor:
    return _native.from_buffer(buffer)


def _from_numpy(array: Any, may_copy: bool) -> Tensor:
    """The buffer protocol is the quicker way, and unlike DLPack it marks read-only arrays in every NumPy."""
    try:
        return _native.from_buffer(array)
    except (BufferError, ValueError):
        if array.dtype.name in _FOUR_BIT:
            _need_copy(may_copy, "4-bit data is widened")
            return _native.from_buffer(array.astype(_FOUR_BIT[array.dtype.name]))._share(True)
    name = dtypes.name_of(array.dtype)
    if array.dtype.isnative and not any(stride % array.itemsize for stride in array.strides):
        return _native.from_buffer(array.view(f"V{array.itemsize}"), name)
    _need_copy(may_copy, "the array's bytes are swapped, or its strides are not whole elements")
    copied = array.astype(array.dtype.newbyteorder("="), order="C")
    return _native.from_buffer(copied.view(f"V{array.itemsize}"), name)._share(True)


def _from_masked(array: Any, may_copy: bool) -> Tensor:
    raise TypeError("a masked array would lose its mask; pass x.filled(value) or x.data")


def _from_scipy(array: Any, may_copy: bool) -> Tensor:
    _need_copy(may_copy, "the array is sparse")
    return _from_numpy(array.toarray(), True)._share(True)


torch_dtype_name = functools.cache(dtypes.name_of)


def _from_torch(tensor: Any, may_copy: bool) -> Tensor:
    import torch

    if not (tensor.is_cpu or tensor.is_cuda):
        raise _off_cpu(f"the device '{tensor.device}'", "with x.cpu()")
    torch_dtype_name(tensor.dtype)  # some that Tenon lacks are exported as if they were 8-bit integers
    if tensor.is_nested:
        raise BufferError("a nested tensor has no one shape; pad it, or pass x.unbind()")
    # As in PyTorch itself, a tensor that autograd tracks is written only under no_grad.
    is_writable = not (tensor.requires_grad and torch.is_grad_enabled())
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        _need_copy(may_copy, "the tensor is sparse, or a lazily conjugated or negated view")
        tensor, is_writable = tensor.detach().to_dense().resolve_conj().resolve_neg(), False
    try:
        capsule = torch.utils.dlpack.to_dlpack(tensor)
    except RuntimeError as error:
        raise BufferError(
            "the tensor has no memory of its own, as under torch.func; there, use tenon.torch.register(op)"
        ) from error
    imported = _native.from_capsule(capsule, is_writable, may_copy, _streams.join_torch(tensor))
    if is_writable:
        _versions.watch_import(imported, tensor)
    return imported


def _from_jax(array: Any, may_copy: bool) -> Tensor:
    import numpy

    devices = array.devices()
    for device in devices:
        if device.platform != "cpu" and (len(devices) > 1 or array.dtype.name in _FOUR_BIT):
            raise _off_cpu(f"the device '{device}'", "with jax.device_get(x)")
    if len(devices) > 1:
        _need_copy(may_copy, "the array is spread over several devices")
    elif array.dtype.name not in _FOUR_BIT:
        dtypes.name_of(array.dtype)
        return _from_capsule(_capsule_of(array, True), may_copy)._share(True)
    return _from_numpy(numpy.asarray(array), may_copy)._share(True)


def _from_jax_tracer(array: Any, may_copy: bool) -> Tensor:
    raise BufferError("an array that JAX is tracing has no elements; under its transforms, use tenon.jax.wrap(op)")


def _from_jax_sparse(array: Any, may_copy: bool) -> Tensor:
    _need_copy(may_copy, "the array is sparse")
    return _from_jax(array.todense(), True)


def _from_tensorflow(tensor: Any, may_copy: bool) -> Tensor:
    import numpy
    import tensorflow as tf

    if isinstance(tensor, tf.SparseTensor | tf.IndexedSlices):
        _need_copy(may_copy, "the tensor is sparse")
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.to_dense(tf.sparse.reorder(tensor))
    tensor = tf.convert_to_tensor(tensor)
    if tf.is_symbolic_tensor(tensor):
        raise BufferError("a tensor of a tf.function has no elements yet; call Tenon inside tf.py_function")
    if tf.DeviceSpec.from_string(tensor.backing_device).device_type != "CPU":
        raise _off_cpu(f"the device '{tensor.backing_device}'", "with x.numpy()")
    if tensor.dtype.name in _FOUR_BIT or dtypes.name_of(tensor.dtype).startswith("float8"):
        _need_copy(may_copy, f"TensorFlow's DLPack has no {tensor.dtype.name}")
        return _from_numpy(numpy.asarray(tensor.numpy()), True)._share(True)
    return _from_capsule(tf.experimental.dlpack.to_dlpack(tensor), may_copy)


# By a base class's package and name, so that no framework has to be imported to recognise its arrays.
_IMPORTERS: dict[tuple[str, str], _Importer] = {
    ("tenon", "Tensor"): _from_tenon,
    ("builtins", "PyCapsule"): _from_capsule,
    ("numpy", "ndarray"): _from_numpy,
    ("numpy", "MaskedArray"): _from_masked,
    ("cupy", "ndarray"): _from_cupy,
    ("scipy", "_spbase"): _from_scipy,
    ("torch", "Tensor"): _from_torch,
    ("jaxlib", "ArrayImpl"): _from_jax,
    ("jax", "Tracer"): _from_jax_tracer,
    ("jax", "JAXSparse"): _from_jax_sparse,
    ("tensorflow", "Tensor"): _from_tensorflow,
    ("tensorflow", "Variable"): _from_tensorflow,
    ("tensorflow", "SparseTensor"): _from_tensorflow,
    ("tensorflow", "IndexedSlices"): _from_tensorflow,
}


@functools.lru_cache(maxsize=256)
def _importer_for(kind: type) -> _Importer | None:
    for base in kind.__mro__:
        if importer := _IMPORTERS.get((base.__module__.partition(".")[0], base.__name__)):
            return importer
    return _from_protocol if hasattr(kind, "__dlpack__") else None


def _importer_of(value: Any) -> _Importer | None:
    """The CUDA array interface may be an attribute of the instance alone."""
    kind: type = type(value)
    return _importer_for(kind) or (_from_cuda_array_interface if hasattr(value, "__cuda_array_interface__") else None)


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True


def from_dlpack(array: object, /, *, copy: bool | None = None) -> Tensor:
    """Makes a tensor of anything with `__dlpack__`, `__cuda_array_interface__` or the buffer protocol.

    A DLPack capsule will do too, and is consumed. The tensor shares the memory if it can, and otherwise is a read-only
    copy. `copy=False` raises BufferError instead of copying, and `copy=True` always gives a writable copy.
    """
    importer = _importer_of(array) or (_from_buffer if _has_buffer(array) else None)
    if importer is None:
        raise TypeError(f"a {type(array).__name__} has neither __dlpack__ nor the buffer protocol")
    tensor = importer(array, copy is None or copy)
    return tensor.copy() if copy else tensor


def name_of_option(value: Any) -> str | None:
    """Tenon's name for one of PyTorch's devices, layouts and memory formats."""
    if type(value).__module__ != "torch" or type(value).__name__ not in ("device", "layout", "memory_format"):
        return None
    if getattr(value, "type", None) == "cuda":
        import torch

        return f"cuda:{torch.cuda.current_device() if value.index is None else value.index}"
    return str(getattr(value, "type", value)).removeprefix("torch.")


def _generator_from_torch(generator: Any) -> _native.Generator:
    """It advances PyTorch's generator, and repeats when that does."""
    import torch

    return _native.Generator(int(torch.empty((), dtype=torch.int64).random_(generator=generator)))


def adapt(value: Any) -> object:
    """Turns an argument that is not one of Python's own types into one that is, or into a tensor."""
    if importer := _importer_of(value):
        return importer(value, True)
    if dtypes._is_instance(value, "numpy", "generic"):
        if value.dtype.name not in _FOUR_BIT:
            dtypes.name_of(value.dtype)
        return value.item()
    if dtypes._foreign_name(value):
        return dtypes.name_of(value)
    if name := name_of_option(value):
        return name
    if dtypes._is_instance(value, "torch", "Generator"):
        return _generator_from_torch(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(type(value), "_as_lua_object"):
        return value._as_lua_object()
    if _has_buffer(value):
        return _native.from_buffer(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(type(value), "__index__"):
        return operator.index(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"cannot pass a {type(value).__name__} to Lua; pass arrays, numbers, strings, lists and dicts")
