"""Dtypes, between Tenon's names and each framework's objects. Every function here takes any of those."""

import importlib
import sys
from typing import Any

from tenon import _native

__all__ = ["NAMES", "name_of", "to_jax", "to_numpy", "to_tensorflow", "to_torch"]

NAMES: tuple[str, ...] = tuple(_native.DTYPE_SIZES)

_ALIASES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32", "long": "int64"}
_PYTHON_TYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def _is_instance(value: object, module: str, class_name: str) -> bool:
    """A framework that has not been imported has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def _foreign_name(value: Any) -> str | None:
    """What a framework calls this dtype, or None if it is not one."""
    if _is_instance(value, "torch", "dtype"):
        return str(value).removeprefix("torch.")
    if _is_instance(value, "numpy", "dtype") or _is_instance(value, "tensorflow", "DType"):
        return str(value.name)
    if not isinstance(value, type):
        return None
    if value in _PYTHON_TYPES:
        return _PYTHON_TYPES[value]
    numpy = sys.modules.get("numpy")
    # JAX's scalar types carry their dtype.
    if numpy and (issubclass(value, numpy.generic) or isinstance(getattr(value, "dtype", None), numpy.dtype)):
        return str(numpy.dtype(value).name)
    return None


def name_of(dtype: object) -> str:
    """Gives Tenon's name for a dtype. Raises TypeError if it has no such dtype."""
    name = _ALIASES.get(dtype, dtype) if isinstance(dtype, str) else _foreign_name(dtype)
    if name is None:
        raise TypeError(f"{dtype!r} is not a dtype")
    if name not in _native.DTYPE_SIZES:
        raise TypeError(f"Tenon has no dtype that matches {name}; convert to one of {', '.join(NAMES)}")
    return name


def _find(module: str, name: str, framework: str) -> Any:
    dtype = getattr(importlib.import_module(module), name, None)
    if dtype is None:
        raise TypeError(f"{framework} has no dtype that matches {name}; convert the tensor first")
    return dtype


def _needs_ml_dtypes(name: str) -> bool:
    return name.startswith(("bfloat", "float8"))


def to_numpy(dtype: object) -> Any:
    """Gives a `numpy.dtype`. Those of bfloat16 and float8 come from the package ml_dtypes."""
    import numpy

    name = name_of(dtype)
    if not _needs_ml_dtypes(name):
        return numpy.dtype(name)
    try:
        return numpy.dtype(_find("ml_dtypes", name, "ml_dtypes"))
    except ImportError as error:
        raise TypeError(f"NumPy has no {name} of its own; install ml_dtypes, or convert the tensor first") from error


def to_torch(dtype: object) -> Any:
    """Gives a `torch.dtype`."""
    return _find("torch", name_of(dtype), "PyTorch")


def to_jax(dtype: object) -> Any:
    """Gives the dtype of a JAX array. Raises TypeError for one that JAX would narrow in its 32-bit mode."""
    import jax

    wanted = to_numpy(dtype)
    narrowed = jax.dtypes.canonicalize_dtype(wanted)
    if narrowed != wanted:
        raise TypeError(f"JAX would narrow {wanted} to {narrowed}; turn on jax_enable_x64, or convert the tensor first")
    return wanted


def to_tensorflow(dtype: object) -> Any:
    """Gives a `tf.DType`."""
    import tensorflow

    name = name_of(dtype)
    try:
        return tensorflow.as_dtype(name)
    except TypeError:
        raise TypeError(f"TensorFlow has no dtype that matches {name}; convert the tensor first") from None
