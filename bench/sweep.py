"""Every family of ops beside PyTorch, at a realistic size and at ten times that, for time and for peak memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from contestants import Function, Tenon
from harness import Row, race, summary
from sweep_cases import CASES, DIFFERENTIATED, FORMS, LUA_CASES, UNCOMPARED
from torch.utils._pytree import tree_map_only

TARGET, LUA_TARGET = 0.8, 0.5


@dataclass
class Call:
    """The same work for PyTorch and in Lua."""

    peer: Function
    inputs: dict[str, torch.Tensor]
    expression: str
    setup: str


class LuaWriter:
    """Writes values as Lua. Tensors stand by name, and get their strides back in `setup`."""

    def __init__(self) -> None:
        self.inputs, self.setup = dict[str, torch.Tensor](), ""

    def tensor(self, x: torch.Tensor) -> str:
        name = f"t{len(self.inputs)}"
        self.inputs[name] = x
        if not x.is_contiguous():
            span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
            self.inputs[name] = x.as_strided([span], [1])
            self.setup += f"{name} = {name}:as_strided({self.text(list(x.shape))}, {self.text(list(x.stride()))}); "
        return name

    def text(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self.tensor(value)
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {self.text(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "{" + ", ".join(map(self.text, value)) + "}"
        return "tn.none" if value is None else str(value).lower() if isinstance(value, bool) else repr(value)


def forward(op: str, arguments: list[Any]) -> Call:
    lua = LuaWriter()
    expression = f"tn['{op}']({lua.text(arguments)[1:-1]})"
    keywords = arguments.pop() if isinstance(arguments[-1], dict) else {}
    # PyTorch's default leaves the order of ties open.
    f = partial(torch.sort, stable=True) if op == "sort" else partial(getattr(torch.ops.aten, op), **keywords)
    return Call(Function(f, *arguments), lua.inputs, expression, lua.setup)


def backward(op: str, arguments: list[Any]) -> Call:
    """The backward pass alone, after one forward pass."""
    call = forward(op, arguments)
    x = arguments[0].detach().requires_grad_()
    with torch.enable_grad():
        result = call.peer.f(x, *arguments[1:])
    cotangent = torch.randn(result.shape)
    peer = Function(partial(torch.autograd.grad, retain_graph=True), result, x, cotangent)
    setup = f"{call.setup}local _, pullback = tn.vjp(function(t0) return {call.expression} end, t0)"
    return Call(peer, call.inputs | {"cotangent": cotangent}, "pullback(cotangent)", setup)


def calls() -> dict[str, Callable[[int], Call]]:
    """By row: its call at a scale."""
    cases = CASES | LUA_CASES

    def make(name: str, direction: Callable[[str, list[Any]], Call], change: Any, scale: int) -> Call:
        arguments = tree_map_only(torch.Tensor, lambda x: change(x) if x.is_floating_point() else x, cases[name](scale))
        return direction(name.split(",")[0], arguments)

    rows = {name: partial(make, name, forward, torch.detach) for name in cases}
    for form, (change, names) in FORMS.items():
        rows |= {f"{name}, {form}": partial(make, name, forward, change) for name in names}
    return {**rows, **{f"{name}, backward": partial(make, name, backward, torch.detach) for name in DIFFERENTIATED}}


def check(name: str, tenon: Tenon, wanted: list[torch.Tensor]) -> None:
    tenon.check(name, wanted, 2e-2 if wanted[0].dtype in (torch.float16, torch.bfloat16) else 2e-4)


def sweep(build: Path, words: list[str]) -> Iterator[Row]:
    """A word picks the rows of an op, such as `gather`, or of a form, such as `backward`."""
    measured = []
    for name, make in calls().items():
        if words and not set(words) & set(name.split(", ")):
            continue
        for scale in (1, 10):
            call = make(scale)
            tenon = Tenon(build, call.inputs, call.expression, call.setup)
            if name not in UNCOMPARED:
                check(name, tenon, call.peer.results())
            result = race(f"{name}, x{scale}", {"PyTorch": call.peer, "Tenon": tenon}, None, rounds=3)
            measured.append(result.row(target=LUA_TARGET if name in LUA_CASES else TARGET))
            yield measured[-1]
    if not measured:
        raise SystemExit(f"the sweep has no op or form named {words[0]}")
    yield summary("All of those", "PyTorch", measured, None)
