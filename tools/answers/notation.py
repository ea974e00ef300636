"""Writes a case as one line of Lua. Numbers are decimal, with few digits in arguments, to keep it short and legible."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from answers.calls import Answer, Call, is_inexact

ARGUMENT_DIGITS = 3
RESULT_DIGITS = {torch.bfloat16: 4, torch.float16: 5, torch.float32: 7, torch.float64: 12}


def real_values(x: Tensor) -> list[Any]:
    """The elements in row-major order, two for each complex one."""
    x = x.detach().resolve_conj().resolve_neg()
    return (torch.view_as_real(x) if x.is_complex() else x).flatten().tolist()


def shortened(x: Tensor) -> Tensor:
    """The tensor that `x` reads back as, once it is written as an argument."""
    if not is_inexact(x):
        return x
    values = torch.tensor([float(f"{value:.{ARGUMENT_DIGITS}g}") for value in real_values(x)], dtype=torch.float64)
    return (torch.view_as_complex(values.view(-1, 2)) if x.is_complex() else values).view(x.shape).to(x.dtype)


def bare_name(value: object) -> str:
    return str(value).removeprefix("torch.")


def number_text(value: float, digits: int | None = None) -> str:
    if isinstance(value, int):
        return f"{value % 2**64:#x}" if abs(value) >= 2**63 else str(value).lower()
    if digits is None or not math.isfinite(value) or (value == 0 and math.copysign(1, value) < 0):
        return repr(value)
    return f"{value:.{digits}g}"


def tensor_text(x: Tensor, digits: int) -> str:
    shape = ",".join(str(size) for size in x.shape)
    return f"{bare_name(x.dtype)}({{{shape}}},{{{','.join(number_text(value, digits) for value in real_values(x))}}})"


def argument_text(x: Tensor) -> str:
    return tensor_text(x, ARGUMENT_DIGITS)


def result_text(x: Tensor) -> str:
    return tensor_text(x, RESULT_DIGITS.get(x.dtype.to_real() if x.is_complex() else x.dtype, 7))


def text(value: Any, of_tensor: Callable[[Tensor], str]) -> str:
    if value is None:
        return "none"
    if isinstance(value, Tensor):
        return of_tensor(value)
    if isinstance(value, list | tuple):
        return "{" + ",".join(text(item, of_tensor) for item in value) + "}"
    if isinstance(value, dict):
        keys = [key if isinstance(key, str) else f"[{key}]" for key in value]
        return (
            "{"
            + ",".join(f"{key}={text(item, of_tensor)}" for key, item in zip(keys, value.values(), strict=True))
            + "}"
        )
    if isinstance(value, complex):
        return f"cnumber({value.real!r},{value.imag!r})"
    if isinstance(value, int | float):
        return number_text(value)
    return f'"{bare_name(value)}"'


def case_line(call: Call, answer: Answer) -> str:
    fields = {
        "keywords": call.keywords and text(call.keywords, argument_text),
        "results": text(answer.results, result_text),
        "changed": answer.changed and text(answer.changed, result_text),
        "gradients": answer.gradients and text(answer.gradients, result_text),
        "differentiated": answer.differentiated not in ([], [1]) and text(answer.differentiated, result_text),
    }
    rest = "".join(f",{key}={value}" for key, value in fields.items() if value)
    return f"{call.name} args={text(call.args, argument_text)}{rest}\n"
