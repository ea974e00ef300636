"""An op travels as its name, the chunks that defined its VM's ops, and the Lua state that those ops read."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
import re
import threading
from importlib import resources
from typing import TYPE_CHECKING, Any

from tenon._errors import LuaError

if TYPE_CHECKING:
    from tenon._ops import Op
    from tenon._vm import VM

Step = tuple[str, bytes, bytes]  # "run", "load" or "unload", the chunk's name, and its source
Options = tuple[tuple[str, Any], ...]

_LIBRARY = re.compile(rb"""Library\s*\(?\s*["'](\w+)""")
_WORD = re.compile(rb"\w+")


def _without_reloads(history: list[Step]) -> tuple[Step, ...]:
    """Leaves out each version of a file that the very next step replaced."""
    pairs = itertools.pairwise([*history, ("", b"", b"")])
    return tuple(step for step, following in pairs if not (step[0] == "load" and step[:2] == following[:2]))


def _with_state(vm: VM, job: str, namespaces: list[str], history: tuple[Step, ...], *rest: object) -> Any:
    source = resources.files("tenon").joinpath("state.lua").read_text()
    words = {word.decode(): True for step in history for word in _WORD.findall(step[2])}
    return vm._function(f"(function() {source} end)()")(job, namespaces, words, *rest)


def describe(vm: VM, name: str) -> tuple[str, Options, tuple[Step, ...], bytes]:
    """Gives the arguments of `restore`."""
    history, state = _without_reloads(vm._history), None
    libraries = {namespace.decode() for step in history for namespace in _LIBRARY.findall(step[2])}
    namespaces = sorted({"aten", name.partition("::")[0], *libraries})
    if history and not dict(vm._options)["sandbox"]:
        state = _with_state(vm, "capture", namespaces, history)
    elif history and vm._chunks_run > len(vm._history):
        raise pickle.PicklingError(
            f"cannot pickle {name}: its VM has run chunks that define no op, and a sandbox hides what they changed; "
            "set what the op needs in the chunk that defines it"
        )
    dtype = vm._function("tn.get_default_dtype")()
    return name, vm._options, history, pickle.dumps((dtype, namespaces, state))


@functools.cache
def _replay_lock(process: int) -> threading.Lock:
    return threading.Lock()


@functools.lru_cache(maxsize=16)
def _replay(process: int, options: Options, history: tuple[Step, ...], settings: bytes | None) -> VM:
    from tenon._vm import VM  # which imports this module

    vm = VM(**dict(options))
    for step in history:
        vm._execute(step)
    if settings is None:
        return vm
    dtype, namespaces, state = pickle.loads(settings)
    vm._function("tn.set_default_dtype")(dtype)
    try:
        if state:
            _with_state(vm, "restore", namespaces, history, state)
    except LuaError as error:
        raise pickle.UnpicklingError(error.message) from None
    return vm


def restore(name: str, options: Options, history: tuple[Step, ...], settings: bytes | None) -> Op:
    """A process replays each history once, and does not take over its parent's VMs."""
    with _replay_lock(os.getpid()):
        vm = _replay(os.getpid(), options, history, settings)
        if vm._is_closed or vm._chunks_run > len(history):  # by the user of an op that was restored earlier
            _replay.cache_clear()
            vm = _replay(os.getpid(), options, history, settings)
        return vm.op(name)
