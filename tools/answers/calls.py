"""A call of an aten overload, and PyTorch's answer to it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

# Each vector of these factorisations is fixed only up to its sign or phase, so magnitudes are recorded.
UP_TO_SIGN = {"linalg_eig", "linalg_eigh", "linalg_qr", "linalg_svd"}


def map_tensors(value: Any, f: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return f(value)
    if isinstance(value, list | tuple):
        return [map_tensors(item, f) for item in value]
    if isinstance(value, dict):
        return {key: map_tensors(item, f) for key, item in value.items()}
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(value, found.append)
    return found


def is_inexact(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def fresh_copy(x: Tensor) -> Tensor:
    return torch.empty(x.shape, dtype=x.dtype).copy_(x.detach())


@torch.library.custom_op("stand_in::unique", mutates_args=())
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """torch.unique, which is no aten op. As in Tenon, the results that are not asked for are empty."""
    values, inverse, counts = torch.unique(x, True, True, True, dim)
    nothing = torch.empty(0, dtype=torch.int64)
    return values, inverse if return_inverse else nothing, counts if return_counts else nothing.clone()


class PythonFunction:
    """A function of torch.nn.functional or torch that is no aten overload, behind Tenon's schema for it."""

    tags = ()

    def __init__(self, function: Callable[..., Any], schema: str) -> None:
        self.function, self._schema = function, torch._C.parse_schema(schema)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Python has deprecated parameters among the later ones, so only the required tensors go by position."""
        count = sum(str(parameter.type) == "Tensor" for parameter in self._schema.arguments)
        names = [parameter.name for parameter in self._schema.arguments[count:]]
        return self.function(*args[:count], **dict(zip(names, args[count:], strict=False)), **keywords)


PYTHON_FUNCTIONS: dict[str, PythonFunction] = {}


def stand_in(name: str, schema: str) -> None:
    """Makes `find_overload` give the Python function of that name, if there is one."""
    packet = name.split(".")[0]
    if function := getattr(torch.nn.functional, packet, None) or getattr(torch, packet, None):
        PYTHON_FUNCTIONS[name] = PythonFunction(function, schema)


def find_overload(name: str) -> Any:
    """Gives PyTorch's op for a name such as "add.Tensor", or None."""
    packet, overload = name.split(".")
    library = torch.ops.stand_in if packet == "unique" else torch.ops.aten
    return getattr(getattr(library, packet, None), overload, None) or PYTHON_FUNCTIONS.get(name)


@dataclass(frozen=True)
class Call:
    name: str
    args: list[Any]
    keywords: dict[str, Any]

    @property
    def op_name(self) -> str:
        return self.name.split(".")[0]

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in([self.args, self.keywords])

    def mapped(self, f: Callable[[Tensor], Any]) -> "Call":
        return replace(self, args=map_tensors(self.args, f), keywords=map_tensors(self.keywords, f))

    def argument(self, name: str) -> Any:
        """The value of a parameter, given or default. None if the schema has no such parameter."""
        for position, parameter in enumerate(find_overload(self.name)._schema.arguments):
            if parameter.name == name:
                return (
                    self.args[position]
                    if position < len(self.args)
                    else self.keywords.get(name, parameter.default_value)
                )
        return None

    def run(self) -> list[Any]:
        """Gives the list of results. It may change the arguments."""
        result = find_overload(self.name)(*self.args, **self.keywords)
        results = list(result) if isinstance(result, tuple) else [result]
        if self.op_name in ("embedding_bag", "_embedding_bag", "_ctc_loss"):  # the rest are notes, which vary
            return results[:1]
        return map_tensors(results, torch.abs) if self.op_name in UP_TO_SIGN else results


@dataclass
class Answer:
    results: list[Any]
    # The rest are by position among the tensors of the arguments or the results, counted from 1.
    changed: dict[int, Tensor] = field(default_factory=dict)
    gradients: dict[int, Tensor] = field(default_factory=dict)
    differentiated: list[int] = field(default_factory=list)


def weighted_sum(result: Tensor, position: int) -> Tensor:
    """A result's share of the scalar whose gradient is recorded. spec/ops/answers_spec.lua has the same formula."""
    values = (torch.view_as_real(result.resolve_conj()) if result.is_complex() else result).flatten()
    return (values * ((7 * torch.arange(len(values)) + 3 * position) % 11 - 4.5)).sum()


def add_gradient(call: Call, position: int, answer: Answer) -> None:
    call = call.mapped(fresh_copy)
    argument = call.tensors[position - 1].requires_grad_()
    try:
        results = {i: x for i, x in enumerate(tensors_in(call.run()), 1) if x.requires_grad}
        if not results or answer.differentiated not in ([], list(results)):
            return
        total = torch.stack([weighted_sum(x, i).double() for i, x in results.items()]).sum()
        (gradient,) = torch.autograd.grad(total, argument)
    except RuntimeError:  # PyTorch has no derivative for this argument
        return
    if gradient.isfinite().all() and all(x.dtype in (torch.float64, torch.complex128) for x in results.values()):
        answer.gradients[position], answer.differentiated = fresh_copy(gradient), list(results)


def answer_to(call: Call, with_gradients: bool) -> Answer | None:
    """Gives None if PyTorch refuses the call."""
    scratch = call.mapped(fresh_copy)
    try:
        answer = Answer(scratch.run())
    except (RuntimeError, IndexError, TypeError, ValueError):
        return None
    for position, (before, after) in enumerate(zip(call.tensors, scratch.tensors, strict=True), 1):
        if not ((before == after) | (before.isnan() & after.isnan())).all():
            answer.changed[position] = after
    is_finite = all(x.isfinite().all() for x in call.tensors + tensors_in(answer.results))
    for position, x in enumerate(call.tensors, 1):
        if with_gradients and is_finite and x.dtype in (torch.float64, torch.complex128) and x.numel() > 0:
            add_gradient(call, position, answer)
    return answer
