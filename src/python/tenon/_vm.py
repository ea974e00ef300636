"""tenon.VM."""

from __future__ import annotations

import functools
import math
import os
import re
import sys
import weakref
from typing import Any, NoReturn, Self

from tenon import _native, _pickling
from tenon._errors import OWN_CHUNK
from tenon._ops import Namespaces, Op
from tenon._pickling import Options, Step


def _encode(source: str) -> bytes:
    return source.encode(errors="surrogateescape")


def _read_source(path: str) -> bytes:
    """Like Lua itself, this skips a byte order mark and a first line that starts with #."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot load {path}: it is not a regular file")
    with open(path, "rb") as file:
        return re.sub(rb"\A(\xef\xbb\xbf)?(#.*)?", b"", file.read())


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
        memory_limit: float | None = None,
        time_limit: float | None = None,
        threads: int | None = None,
    ) -> None:
        limits = {"memory_limit": memory_limit, "time_limit": time_limit, "threads": threads}
        for name, value in limits.items():
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, or None, not {value}")
            if value is not None and name != "time_limit" and value > sys.maxsize:
                raise OverflowError(f"{name} must be below 2**{sys.maxsize.bit_length()}, or None")
        self._state = _native.State(sandbox, math.ceil(memory_limit or 0), time_limit or 0, threads or 0)
        self._options = (("sandbox", sandbox), *limits.items())
        self._is_closed = False
        self._history: list[Step] = []
        self._chunks_run = 0  # by the user, of which those that bear on the ops are the history
        self._listeners: weakref.WeakSet[Any] = weakref.WeakSet()  # told when the ops have changed
        self._functions: dict[str, _native.Object] = {}
        self.ops = Namespaces(self)
        """The ops, as in `vm.ops.aten.add`."""

    def run(self, source: str, *, name: str = "(python)") -> Any:
        """Runs a chunk, and gives None, the value that it returns, or a tuple of several. `name` stands in errors."""
        return self._execute(("run", os.fsencode(name), _encode(source)))

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Runs a file as an op library. Loading it again replaces its ops, all or none."""
        name = os.path.realpath(path)
        return self._execute(("load", os.fsencode(name), _read_source(name)))

    def unload(self, path: str | os.PathLike[str]) -> None:
        """Takes back the ops of a file that was loaded."""
        self._execute(("unload", os.fsencode(os.path.realpath(path)), b""))

    def load_program(self, path: str | os.PathLike[str], **options: Any) -> _native.Object:
        """Gives the program that `torch.export.save` wrote, to call as its module was. The options are `tn.load`'s."""
        program = self.find("tn.load")(os.fspath(path), **options)
        if not isinstance(program, _native.Object):
            raise ValueError(f"{os.fspath(path)} holds tensors, not an exported program")
        return program

    def op(self, name: str) -> Op:
        """Gives the op of a name such as "aten::add" or "aten::add.out"."""
        if "::" not in name:
            raise ValueError(f"an op's name starts with its namespace, as in 'aten::add', unlike '{name}'")
        return Op(self, name)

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
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a VM cannot be pickled or copied, but its ops can")

    def _execute(self, step: Step) -> Any:
        if b"\0" in step[2]:
            raise ValueError("Lua source must be text, and this has a zero byte")
        self._chunks_run += step[1] != OWN_CHUNK.encode()
        steps = len(self._history)
        result = self._state.execute(step, self._history)
        for listener in list(self._listeners) if len(self._history) > steps else ():
            listener.follow_reload()
        return result

    def _function(self, expression: str) -> _native.Object:
        """Evaluates a Lua expression once."""
        if expression not in self._functions:
            self._functions[expression] = self.run(f"return {expression}", name=OWN_CHUNK)
        return self._functions[expression]

    def _reduce_op(self, name: str) -> tuple[object, ...]:
        return _restore_op, _pickling.describe(self, name)


def _restore_op(name: str, options: Options, history: tuple[Step, ...], settings: bytes | None = None) -> Op:
    """Pickles name this function."""
    return _pickling.restore(name, options, history, settings)


@functools.cache
def _utility_vm(process: int) -> VM:
    return VM(threads=1)


def utility_function(expression: str) -> _native.Object:
    """Gives a Lua function for work on a tensor, which has no VM of its own."""
    return _utility_vm(os.getpid())._function(expression)
