"""vm.ops, and the ops in it."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Any

from tenon import _native
from tenon._errors import LuaError
from tenon._importing import from_dlpack
from tenon._tensor import Tensor

if TYPE_CHECKING:
    from tenon._vm import VM

# Calls an op. A result that is one of its arguments becomes a table, with the keys that lead to that argument.
_CALL_AND_FIND_TARGETS = """(function()
  local type, next, insert = type, next, table.insert
  local function find(values, tensor)
    for key, value in next, values do
      local keys = value == tensor and {} or type(value) == "table" and find(value, tensor)
      if keys then
        insert(keys, 1, type(key) == "number" and key - 1 or key)
        return keys
      end
    end
  end
  local function mark(arguments, results)
    for i, result in next, results do
      local keys = tn.is_tensor(result) and find(arguments, result)
      if keys then results[i] = { tensor = result, keys = keys } end
      if type(result) == "table" and not getmetatable(result) then mark(arguments, result) end
    end
    return results
  end
  return function(op, ...)
    local results = mark({ ... }, table.pack(op(...)))
    return table.unpack(results, 1, results.n)
  end
end)()"""

_NOT_A_PARAMETER = re.compile(r""" ".*?" | '.*?' | \[.*?\] | \*, """, re.VERBOSE)  # but may hold a comma
_PARAMETER = re.compile(r"(?P<type>\w+)\S*\s+(?P<name>\w+)")


def layout_of(tensor: Tensor) -> tuple[object, ...]:
    return (tensor.dtype, tensor.shape, tensor.size and (tensor.address, tensor.strides))


def _settle(op: Op, target: Any, result: Tensor) -> None:
    """Sees that the caller's array is what the op has left. An op may resize or replace a target, not only fill it."""
    if isinstance(target, Tensor):
        target._swap(result)
        return
    if layout_of(from_dlpack(target)) != layout_of(result):
        raise LuaError(
            f"{op.name} would change the shape, strides or memory of its target, which only a tenon.Tensor allows; "
            f"pass one, or an array of shape {result.shape}, or use the op that gives a fresh result"
        )


def _tensor_parameters(schemas: list[str]) -> set[int | str]:
    """The positions and names at which some overload takes a tensor, and each takes a tensor or a Scalar."""
    types: dict[int | str, set[str]] = {}
    for schema in schemas:
        parameters = _NOT_A_PARAMETER.sub("", schema.replace("[]", "s")).partition("(")[2].rpartition("->")[0]
        for position, parameter in enumerate(parameters.split(",")):
            if parts := _PARAMETER.search(parameter):
                for place in (position, parts["name"]):
                    types.setdefault(place, set()).add(parts["type"])
    return {place for place, names in types.items() if "Tensor" in names and names <= {"Tensor", "Scalar"}}


def _with_typed_scalars(
    places: set[int | str], numpy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Makes 0-d arrays of the NumPy scalars that stand for tensors, unless an array of their kind decides the dtype."""
    arrays = [x for x in (*args, *kwargs.values()) if hasattr(x, "dtype") and not isinstance(x, numpy.generic | type)]
    if any("float" in str(array.dtype) or "complex" in str(array.dtype) for array in arrays):
        return args, kwargs

    def typed(place: int | str, value: Any) -> Any:
        is_typed = place in places and isinstance(value, numpy.inexact if arrays else numpy.generic)
        return numpy.asarray(value) if is_typed else value

    return tuple(typed(*item) for item in enumerate(args)), {name: typed(name, x) for name, x in kwargs.items()}


def _with_targets(op: Op, result: Any, arguments: tuple[Any, ...]) -> Any:
    """Puts the caller's own arrays in the places that _CALL_AND_FIND_TARGETS has marked."""
    if isinstance(result, tuple | list):
        return type(result)(_with_targets(op, item, arguments) for item in result)
    if not isinstance(result, dict):
        return result
    target: Any = arguments
    for key in result["keys"]:
        target = target[key]
    _settle(op, target, result["tensor"])
    return target


class Op:
    """An op of a VM, or one of its overloads, which are its attributes. It follows overrides and reloads."""

    __module__ = "tenon"

    def __init__(self, vm: VM, name: str) -> None:
        self.vm = vm
        self.name = name
        """As in "aten::add" or "aten::add.out"."""
        self.__name__ = name.partition("::")[2]
        self._function = vm.find(name)
        self._read_schemas()

    def _read_schemas(self) -> None:
        steps = len(self.vm._history)
        schemas = self.schemas  # a derived in-place op has none
        self._writes = not schemas or any("!" in schema for schema in schemas)
        self._tensor_parameters = _tensor_parameters(schemas)
        self._steps_seen = steps

    @property
    def schemas(self) -> list[str]:
        """Those of the overloads that were defined and not derived, or the one that this names."""
        if "." in self.name:
            return [self.vm._function("tostring")(self._function)]
        return [overload["schema"] for overload in self.vm._function("tn.describe_op")(self._function)["overloads"]]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives tensors, but for an in-place or out form, the caller's own arrays."""
        if "out" in kwargs and kwargs["out"] is None:
            del kwargs["out"]
        if self._steps_seen != len(self.vm._history):  # a reload may have changed what it writes to
            self._read_schemas()
        if numpy := sys.modules.get("numpy"):
            for value in (*args, *kwargs.values()) if kwargs else args:
                if isinstance(value, numpy.generic):
                    args, kwargs = _with_typed_scalars(self._tensor_parameters, numpy, args, kwargs)
                    break
        if not (self._writes or "out" in kwargs):
            return self._function(*args, **kwargs)
        result = self.vm._function(_CALL_AND_FIND_TARGETS)(self._function, *args, **kwargs)
        return _with_targets(self, result, (*args, kwargs))

    def __getattr__(self, overload: str) -> Op:
        _refuse_special(overload)
        return _find_op(self, self.vm, f"{self.name}.{overload}", overload)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.vm._reduce_op(self.name)

    def __copy__(self) -> Op:
        return self

    def __deepcopy__(self, memo: object) -> Op:
        return self

    def __repr__(self) -> str:
        return f"<tenon.Op {self.name}>"

    def _as_lua_object(self) -> _native.Object:
        return self._function


def _find_op(owner: object, vm: VM, name: str, attribute: str) -> Op:
    """Keeps it as the owner's attribute."""
    try:
        op = owner.__dict__[attribute] = Op(vm, name)
    except LuaError as error:
        if type(error) is not LuaError:
            raise
        raise AttributeError(error.message) from None
    return op


def _refuse_special(name: str) -> None:
    if name.startswith("__") and name.endswith("__"):
        raise AttributeError(name)


class Namespace:
    """The ops of one namespace, as attributes."""

    def __init__(self, vm: VM, name: str) -> None:
        self.__vm = vm
        self.__name = name

    def __getattr__(self, name: str) -> Op:
        return _find_op(self, self.__vm, f"{self.__name}::{name}", name)

    def __dir__(self) -> list[str]:
        return [op["name"].partition("::")[2] for op in self.__vm.list_ops(self.__name)]

    def __repr__(self) -> str:
        return f"<tenon ops of {self.__name}>"


class Namespaces:
    """`vm.ops`."""

    def __init__(self, vm: VM) -> None:
        self.__vm = vm

    def __getattr__(self, name: str) -> Namespace:
        _refuse_special(name)
        namespace = self.__dict__[name] = Namespace(self.__vm, name)
        return namespace

    def __dir__(self) -> list[str]:
        return sorted({op["name"].partition("::")[0] for op in self.__vm.list_ops()})
