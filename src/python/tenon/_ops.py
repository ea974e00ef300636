"""vm.ops, and the ops in it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from tenon import _native
from tenon._errors import LuaError
from tenon._importing import from_dlpack
from tenon._tensor import Tensor

if TYPE_CHECKING:
    from tenon._vm import VM

# Calls an op. Gives its results, and for each that is one of its arguments, that result's keys and the argument's.
_TRACE_RESULTS = """function(op, ...)
  local arguments, results, pairings = { ... }, table.pack(op(...)), {}
  local function walk(values, keys, visit)
    for key, value in pairs(values) do
      local path = table.move(keys, 1, #keys, 1, {})
      path[#path + 1] = math.type(key) and key - 1 or key
      if type(value) == "userdata" then visit(value, path) end
      if type(value) == "table" and not getmetatable(value) then walk(value, path, visit) end
    end
  end
  local paths = {}
  walk(arguments, {}, function(value, path) paths[value] = path end)
  walk(results, {}, function(value, path) pairings[#pairings + 1] = paths[value] and { path, paths[value] } end)
  return pairings, table.unpack(results, 1, results.n)
end"""


def _follow(values: Any, keys: list[int | str]) -> Any:
    for key in keys:
        values = values[key]
    return values


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return (tensor.dtype, tensor.shape, tensor.size and (tensor.address, tensor.strides))


def _deliver(name: str, target: Any, result: Tensor) -> None:
    """Sees that the caller's array is what the op has left. An op may resize or replace its target, not only fill it."""
    if isinstance(target, Tensor):
        target._swap(result)
        return
    before = from_dlpack(target)
    if _layout(before) != _layout(result):
        raise LuaError(
            f"{name} would change the shape, strides or memory of its target, which only a tenon.Tensor allows; "
            f"pass one, or an array of shape {result.shape}, or use the op that gives a fresh result"
        )
    torch = sys.modules.get("torch")
    if torch and isinstance(target, torch.Tensor) and not target.is_inference():
        torch.autograd.graph.increment_version(target)


class Op:
    """An op of a VM, or one of its overloads, which are its attributes. It follows overrides and reloads."""

    __module__ = "tenon"

    def __init__(self, vm: VM, name: str) -> None:
        self.vm = vm
        self.name = name
        """As in "aten::add" or "aten::add.out"."""
        self.__name__ = name.partition("::")[2]
        self._function = vm.find(name)
        # `name_` and `name.out` write. So does an op such as grid_priors_out, which its schema marks.
        self._writes = name.partition(".")[0].endswith("_") or "!" in vm._function("tostring")(self._function)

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
        if not (self._writes or "out" in kwargs):
            return self._function(*args, **kwargs)
        returned = self.vm._function(_TRACE_RESULTS)(self._function, *args, **kwargs)
        pairings, *results = returned if isinstance(returned, tuple) else (returned,)
        for (*list_keys, key), argument_keys in pairings:
            holder, target = _follow(results, list_keys), _follow((*args, kwargs), argument_keys)
            if isinstance(holder[key], Tensor) and not isinstance(target, int | float | complex):
                _deliver(self.name, target, holder[key])
                holder[key] = target
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def __getattr__(self, overload: str) -> Op:
        return _find_op(self, self.vm, f"{self.name}.{overload}", overload)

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
