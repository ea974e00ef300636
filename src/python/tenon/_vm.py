"""tenon.VM."""

from __future__ import annotations

import functools
import os
from typing import Any, Self

from tenon import _native
from tenon._ops import Namespaces


def _encode(source: str) -> bytes:
    return source.encode(errors="surrogateescape")


class VM:
    """A Lua state, with Tenon as the global `tn`. Threads may share one, and then take turns.

    `memory_limit` is in bytes, over Lua and tensors together, and `time_limit` in seconds for each call. `threads` is
    how many its kernels use. A `sandbox` has no files, processes, debug library, plug-ins or native backend.
    """

    __module__ = "tenon"

    def __init__(
        self,
        *,
        sandbox: bool = False,
        memory_limit: int | None = None,
        time_limit: float | None = None,
        threads: int | None = None,
    ) -> None:
        for name, value in {"memory_limit": memory_limit, "time_limit": time_limit, "threads": threads}.items():
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, or None, not {value}")
        self._state = _native.State(sandbox, memory_limit or 0, time_limit or 0, threads or 0)
        self._functions: dict[str, _native.Object] = {}
        self.ops = Namespaces(self)
        """The ops, as in `vm.ops.aten.add`."""

    def run(self, source: str, *, name: str = "(python)") -> Any:
        """Runs a chunk, and gives None, the value that it returns, or a tuple of several. `name` stands in errors."""
        return self._state.run(os.fsencode(name), _encode(source))

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Runs a file as an op library. Loading it again replaces its ops, all or none."""
        name = os.path.realpath(path)
        with open(name, "rb") as file:
            return self._state.load(os.fsencode(name), file.read())

    def find(self, name: str) -> _native.Object:
        """Gives the function that the globals lead to, as by "step" or "tn.grad"."""
        return self._state.find(name)

    def list_ops(self, namespace: str | None = None) -> list[dict[str, Any]]:
        """Gives the `name`, the `schemas` and any `doc` of each op."""
        return self._state.list_ops(namespace)

    def collect(self) -> None:
        """Lets go now of the arrays that scripts can no longer reach."""
        self._state.collect()

    def memory_used(self) -> int:
        """Gives the bytes that count against the memory limit."""
        return self._state.memory_used()

    def cancel(self) -> None:
        """Makes the call that is running, if there is one, raise CancelledError. For use by another thread."""
        self._state.cancel()

    def close(self) -> None:
        """Waits for any call that is running, and frees the state. Tensors that came from it stay good."""
        self._state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _function(self, expression: str) -> _native.Object:
        """Evaluates a Lua expression once."""
        if expression not in self._functions:
            self._functions[expression] = self._state.run(b"tenon", _encode(f"return {expression}"))
        return self._functions[expression]


@functools.cache
def _utility_vm(process: int) -> VM:
    return VM(threads=1)


def utility_function(expression: str) -> _native.Object:
    """Gives a Lua function for work on a tensor, which has no VM of its own."""
    return _utility_vm(os.getpid())._function(expression)
