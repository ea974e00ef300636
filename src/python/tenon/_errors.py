"""What a script tells its host: errors, warnings and printed lines."""

import re
import sys
import warnings

from tenon import _native


class LuaError(RuntimeError):
    """A script or an op failed. `traceback` has the script's frames, one to a line."""

    __module__ = "tenon"

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        frames = "".join(f"\n  {frame}" for frame in self.traceback.splitlines())
        return f"{self.message}\nLua traceback:{frames}" if frames else self.message


class OutOfMemoryError(LuaError, MemoryError):
    """The VM's memory limit was reached, or the system has no more."""

    __module__ = "tenon"


class TimeLimitError(LuaError, TimeoutError):
    """The VM's time limit was reached."""

    __module__ = "tenon"


class CancelledError(LuaError):
    """The call was stopped by `vm.cancel()`."""

    __module__ = "tenon"


class LuaWarning(UserWarning):
    """A warning from a script or from the engine."""

    __module__ = "tenon"


_BY_STATUS: dict[int, type[LuaError]] = {
    _native.NO_MEMORY: OutOfMemoryError,
    _native.TIMED_OUT: TimeLimitError,
    _native.CANCELLED: CancelledError,
}

OWN_CHUNK = "(tenon)"  # the name of this package's Lua code, whose lines mean nothing to a user
_OWN_PLACE = re.compile(rf"\A{re.escape(OWN_CHUNK)}:\d+: ")


def _readable(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def make_error(status: int, message: bytes, traceback: bytes) -> LuaError:
    frames = [frame for frame in _readable(traceback).splitlines(keepends=True) if not _OWN_PLACE.match(frame)]
    return _BY_STATUS.get(status, LuaError)(_OWN_PLACE.sub("", _readable(message)), "".join(frames))


def print_line(text: bytes) -> None:
    print(_readable(text))


def warn(text: bytes) -> None:
    """Lays the warning at the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tenon."):
        level, frame = level + 1, frame.f_back
    warnings.warn(_readable(text), LuaWarning, stacklevel=level)
