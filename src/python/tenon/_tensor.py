"""tenon.Tensor."""

from __future__ import annotations

import sys
from typing import Any

from tenon import _exporting, _native

CPU = (1, 0)  # as a DLPack device
DEVICE_TYPES = {"cuda": 2, "opencl": 4}


def _lua(expression: str) -> _native.Object:
    from tenon._vm import utility_function  # which imports this module

    return utility_function(expression)


def _unsigned(values: Any) -> Any:
    return [_unsigned(value) for value in values] if isinstance(values, list) else values % 2**64


def _restore_tensor(elements: bytes, dtype: str, shape: tuple[int, ...], device: str = "cpu") -> Tensor:
    """Pickles name this function."""
    view: Tensor = _lua("function(x, dtype, shape) return x:view(dtype):reshape(shape) end")(elements, dtype, shape)
    return view.copy().to(device)


class Tensor(_native.TensorBase):
    """Memory with a shape and a dtype. It belongs to no VM, and may be given to any.

    Each way out shares the memory where the framework allows that, and otherwise copies. `copy=False` raises
    BufferError instead of copying, and `copy=True` always copies.
    """

    __module__ = "tenon"
    __slots__ = ("_lent",)
    _lent: dict[int, Tensor]

    def copy(self) -> Tensor:
        """Makes a writable row-major copy, on the same device."""
        if self.device in ("cpu", "meta"):
            return self._copy_to_cpu()
        copy: Tensor = _lua("function(x) return x:clone({ memory_format = 'contiguous_format' }) end")(self)
        return copy

    def cpu(self) -> Tensor:
        """Gives the tensor itself if it is on the CPU, and otherwise a copy that is."""
        return self if self.device == "cpu" else self._copy_to_cpu()

    def to(self, device: str) -> Tensor:
        """Gives the tensor on a device, such as "cuda" or "opencl:1". It is copied only if it is elsewhere."""
        moved: Tensor = self if device == self.device else _lua("tn.to.device")(self, device)
        return moved

    def numpy(self, *, copy: bool | None = None) -> Any:
        """Gives a NumPy array. bfloat16 and float8 need the package ml_dtypes."""
        return _exporting.to_numpy(self, copy)

    def torch(self, *, copy: bool | None = None) -> Any:
        """Gives a PyTorch tensor."""
        return _exporting.to_torch(self, copy)

    def jax(self, *, copy: bool | None = None) -> Any:
        """Gives a JAX array."""
        return _exporting.to_jax(self, copy)

    def tensorflow(self, *, copy: bool | None = None) -> Any:
        """Gives a TensorFlow tensor."""
        return _exporting.to_tensorflow(self, copy)

    def tolist(self) -> Any:
        """Gives the elements as nested lists, or a number if it is 0-d. This needs no framework."""
        values = _lua("function(x) local _ <close> = x return x:totable() end")(self)
        return _unsigned(values) if self.dtype == "uint64" else values

    def item(self) -> Any:
        """Gives the only element, as a number."""
        if self.size != 1:
            raise ValueError(f"only a tensor of one element is a number, and this has the shape {self.shape}")
        value = self.tolist()
        while isinstance(value, list):
            value = value[0]
        return value

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        is_versioned = max_version is not None and max_version[0] >= 1
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            return _exporting.to_capsule(self, is_versioned, copy, stream, sys._getframe().f_back)
        if tuple(dl_device) != CPU:
            raise BufferError(f"a tensor can be exported only to its own device or the CPU, {CPU}, not to {dl_device}")
        if copy is False:
            raise BufferError(f"the tensor is on {self.device}, so it must be copied to the CPU, but copy=False")
        return self.cpu()._to_capsule(is_versioned, True)

    def __dlpack_device__(self) -> tuple[int, int]:
        driver, _, ordinal = self.device.partition(":")
        return (DEVICE_TYPES[driver], int(ordinal)) if ordinal else CPU

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return _exporting.to_cuda_array_interface(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.numpy(copy=copy)
        if dtype is None or array.dtype == dtype:
            return array
        if copy is False:
            raise ValueError(f"a tensor of {self.dtype} must be copied to become {dtype}, but copy=False")
        return array.astype(dtype)

    def __jax_array__(self) -> Any:
        return self.jax()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device in ("cpu", "meta"):
            return _restore_tensor, (_exporting.to_bytes(self), self.dtype, self.shape)
        return _restore_tensor, (_exporting.to_bytes(self.cpu()), self.dtype, self.shape, self.device)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __repr__(self) -> str:
        notes = f", device='{self.device}'" * (self.device != "cpu") + ", read-only" * self.is_read_only
        return f"<tenon.Tensor of {self.dtype}, shape={self.shape}{notes}>"
