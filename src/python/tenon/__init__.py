"""Tenon's Lua ops from Python, on the arrays of NumPy, PyTorch, JAX and TensorFlow."""

import atexit
import importlib
import threading
from types import ModuleType

from tenon import _errors, _importing, _native, _versions, dtypes
from tenon._errors import CancelledError, LuaError, LuaWarning, OutOfMemoryError, TimeLimitError
from tenon._importing import from_dlpack
from tenon._native import Generator, Object
from tenon._ops import Op
from tenon._tensor import Tensor
from tenon._vm import VM

__all__ = [
    "VM",
    "CancelledError",
    "Generator",
    "LuaError",
    "LuaWarning",
    "Object",
    "Op",
    "OutOfMemoryError",
    "Tensor",
    "TimeLimitError",
    "dtypes",
    "from_dlpack",
]
__version__ = _native.VERSION

_native.configure(
    Tensor,
    _importing.adapt,
    _errors.make_error,
    _errors.print_line,
    _errors.warn,
    _versions.count_writes,
    threading.main_thread().ident,
)
atexit.register(_native.abandon_loans)


def __getattr__(name: str) -> ModuleType:
    """Imports `tenon.torch` and `tenon.jax`, and so their frameworks, only when they are first used."""
    if name in ("torch", "jax"):
        return importlib.import_module(f"tenon.{name}")
    raise AttributeError(f"module 'tenon' has no attribute '{name}'")
