"""A call of an op, or a derivative or a batch of one, as a function from a list of tensors to a list of tensors.

The derivative or batch of a recipe is another recipe, so one primitive in a framework serves every order of nesting. A
recipe is plain text, which a compiled graph can hold. recipes.lua carries it out.
"""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any, NamedTuple

from tenon import VM, LuaError, Tensor

TensorType = tuple[tuple[int, ...], str]

_CONTAINERS = (list, tuple, dict)


@functools.cache
def _interpreter() -> str:
    return f"(function() {resources.files('tenon').joinpath('recipes.lua').read_text()} end)()"


def map_leaves(f: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, _CONTAINERS):
        return f(value)
    if isinstance(value, dict):
        return {key: map_leaves(f, item) for key, item in value.items()}
    items = [map_leaves(f, item) for item in value]
    return items if isinstance(value, list) else tuple(items)


def leaves(value: Any, kind: Any) -> list[Any]:
    """Those of that kind, in the order in which `map_leaves` meets them."""
    if not isinstance(value, _CONTAINERS):
        return [value] if isinstance(value, kind) else []
    found = []
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, _CONTAINERS):
            found += leaves(item, kind)
        elif isinstance(item, kind):
            found.append(item)
    return found


def replace_leaves(value: Any, kind: Any, replacements: Iterable[Any]) -> Any:
    rest = iter(replacements)
    return map_leaves(lambda leaf: next(rest) if isinstance(leaf, kind) else leaf, value)


def as_returned(results: Sequence[Any]) -> Any:
    """Nothing is None, and several results are a tuple."""
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _encode(value: Any) -> Any:
    if isinstance(value, complex):
        return {"#complex": [value.real, value.imag]}
    raise TypeError(f"a {type(value).__name__} cannot be an argument of an op that a framework traces")


def _decode(fields: dict[str, Any]) -> Any:
    return complex(*fields["#complex"]) if "#complex" in fields else fields


class Recipe(NamedTuple):
    vm: VM
    text: str

    @classmethod
    def of_call(cls, vm: VM, op: str, args: Any, kwargs: Any, kind: Any, written: Sequence[int] = ()) -> "Recipe":
        """Its inputs are the leaves of that kind. For those `written` to, it gives new values after the results."""
        arguments = [*args, kwargs] if kwargs else [*args]
        markers = ({"#": i} for i in range(len(leaves(arguments, kind))))
        fields = {"op": op, "arguments": replace_leaves(arguments, kind, markers), "written": written, "steps": []}
        return cls(vm, json.dumps(fields, default=_encode))

    def __repr__(self) -> str:
        fields = self.fields
        return " ".join([*(step["kind"] for step in reversed(fields["steps"])), fields["op"]])

    @property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(self.text, object_hook=_decode)
        return fields

    def with_steps(self, steps: list[dict[str, Any]]) -> "Recipe":
        return Recipe(self.vm, json.dumps(self.fields | {"steps": steps}, default=_encode))

    def derivative(self, kind: str, inputs: int, wrt: Sequence[int], of: Sequence[int]) -> "Recipe":
        """After the inputs, a "vjp" takes cotangents for the outputs `of` and gives gradients for the inputs `wrt`.

        A "jvp" takes tangents for those inputs, and gives tangents for those outputs.
        """
        return self.with_steps([*self.fields["steps"], {"kind": kind, "inputs": inputs, "wrt": wrt, "of": of}])

    def batched(self, dims: Sequence[int | None]) -> "Recipe":
        """Every output has the batch as its dim 0."""
        return self.with_steps([*self.fields["steps"], {"kind": "vmap", "dims": dims}])

    def run(self, tensors: Sequence[Any], may_be_random: bool = False) -> list[Tensor]:
        results: list[Tensor]
        results, is_random = self._interpret("run", tensors)
        if is_random and not may_be_random:
            raise self._randomness_error()
        return results

    def infer(self, types: Sequence[TensorType]) -> list[Tensor]:
        results: list[Tensor] = self._interpret("infer", types)
        return results

    def infer_results(self, types: Sequence[TensorType]) -> list[Any]:
        """The op's own results, before any step, with tensors that have no elements."""
        results: list[Any] = self._interpret("infer_results", types)
        if others := leaves(results, int | float | complex | str):
            raise LuaError(f"{self.fields['op']} gives a {type(others[0]).__name__}, but only tensors can be traced")
        return results

    def refuse_randomness(self, types: Sequence[TensorType]) -> None:
        """A compiler may merge two calls that have the same arguments, or make one twice."""
        if self._interpret("is_random", types):
            raise self._randomness_error()

    def _randomness_error(self) -> LuaError:
        return LuaError(
            f"{self.fields['op']} draws random numbers, which the framework's transforms cannot follow or repeat; "
            "draw them outside, and pass them to the op as a tensor"
        )

    def _interpret(self, job: str, inputs: Sequence[Any]) -> Any:
        return self.vm._function(_interpreter())(job, self.fields, inputs)
