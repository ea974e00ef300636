"""Where the calls come from: each op's own examples in several dtypes, and PyTorch's OpInfo database."""

import contextlib
import itertools
import json
import math
import random
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode

from answers.calls import Call, find_overload, fresh_copy, is_inexact, stand_in, tensors_in

COMMON_DTYPES = [torch.float64, torch.float32, torch.int64, torch.bfloat16, torch.complex128, torch.uint8, torch.bool]
DTYPES = [*COMMON_DTYPES, torch.float16, torch.int32, torch.complex64, torch.int8]
SPECIAL_VALUES = [math.nan, math.inf, 0.0, -math.inf]


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if isinstance(value, dict) and "bytes" in value:
        storage = torch.tensor(value["bytes"], dtype=torch.uint8)
        return storage.view(getattr(torch, value["dtype"])).view(value["shape"])
    if isinstance(value, dict):
        return complex(value["re"], value["im"])
    return value


def as_argument(value: Any, parameter: Any) -> Any:
    """Turns what Lua gives for a parameter into what PyTorch takes."""
    if isinstance(value, int) and parameter.N:
        return [value] * parameter.N
    is_constant = any(kind in str(parameter.real_type) for kind in ("ScalarType", "MemoryFormat", "Layout"))
    return getattr(torch, value) if is_constant and isinstance(value, str) else from_json(value)


def example_call(name: str, arguments: list[Any]) -> Call:
    last = arguments[-1] if arguments else None
    keywords = last if isinstance(last, dict) and not {"bytes", "re"} & set(last) else {}
    parameters = {parameter.name: parameter for parameter in find_overload(name)._schema.arguments}
    positional = arguments[:-1] if keywords else arguments
    return Call(
        name,
        list(map(as_argument, positional, parameters.values())),
        {key: as_argument(keywords[key], parameters[key]) for key in sorted(keywords)},
    )


def read_examples(tenon: Path) -> dict[str, list[Call]]:
    """The examples of each deterministic aten overload, by its name."""
    listing = subprocess.check_output([tenon, Path(__file__).with_name("examples.lua")], text=True)
    entries = list(map(json.loads, listing.splitlines()))
    examples = {entry["name"]: entry["examples"] for entry in entries}
    for entry in entries:
        if not find_overload(entry["name"]) and "_." not in entry["name"]:
            stand_in(entry["name"], entry["schema"])
    known = sorted(filter(find_overload, examples))
    # Every op has an in-place form in Tenon, and opcheck compares that with the op itself.
    if unknown := [name for name in sorted(examples) if name not in known and "_." not in name]:
        raise SystemExit(f"PyTorch has no such overloads: {', '.join(unknown)}")
    return {name: [example_call(name, arguments) for arguments in examples[name]] for name in known}


def converted(call: Call, dtype: torch.dtype) -> Call:
    """Gives the call with `dtype` for the tensors that share the first one's."""

    def convert(x: Tensor) -> Tensor:
        if x.dtype != call.tensors[0].dtype or x.is_complex():
            return x
        if dtype.is_complex:
            return torch.complex(x.double(), x.double().flatten().roll(1).view(x.shape) / 2).to(dtype)
        if dtype.is_floating_point or not is_inexact(x):
            return x.to(dtype)
        return x > 0 if dtype == torch.bool else (4 * (x if dtype.is_signed else x.abs())).round().to(dtype)

    return call.mapped(convert)


def with_special_values(call: Call) -> Call:
    call = converted(call, torch.float32).mapped(fresh_copy)
    elements = call.tensors[0].view(-1)
    elements[: len(SPECIAL_VALUES)] = torch.tensor(SPECIAL_VALUES)[: len(elements)]
    return call


def variations(example: Call) -> Iterator[Call]:
    yield example
    if example.tensors:
        yield from (converted(example, dtype) for dtype in DTYPES)
        if torch.Tag.pointwise in find_overload(example.name).tags and example.tensors[0].is_floating_point():
            yield with_special_values(example)
    elif any(parameter.name == "dtype" for parameter in find_overload(example.name)._schema.arguments):
        yield from (Call(example.name, example.args, example.keywords | {"dtype": dtype}) for dtype in DTYPES)


def element_count(value: Any) -> int:
    return sum(x.numel() for x in tensors_in(value))


class Listener(TorchDispatchMode):
    """Notes the calls of the wanted overloads, with those that composite ops make in their turn."""

    def __init__(self, wanted: set[str], max_elements: int) -> None:
        super().__init__()
        self.wanted, self.max_elements = wanted, max_elements
        self.calls: list[Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(func.__name__, list(args), kwargs or {})
        is_dense = all(x.layout == torch.strided and x.device.type == "cpu" and x.dtype in DTYPES for x in call.tensors)
        if call.name in self.wanted and is_dense and element_count(call.tensors) <= self.max_elements:
            self.calls.append(call.mapped(fresh_copy))
        with self:
            result = func.decompose(*args, **call.keywords)
        return func(*args, **call.keywords) if result is NotImplemented else result


def listen_to(info: Any, dtype: torch.dtype, count: int, listener: Listener) -> None:
    has_backward_ops = dtype == torch.float64 and info.supports_autograd and info.name.startswith("nn.functional.")
    samples = info.sample_inputs("cpu", dtype, requires_grad=has_backward_ops, set_seed=False)
    small = [
        x
        for x in itertools.islice(samples, 20 * count)
        if element_count([x.input, x.args, x.kwargs]) <= listener.max_elements
    ]
    for sample in random.sample(small, min(count, len(small))):
        arguments = [sample.input, *sample.args]
        with contextlib.suppress(RuntimeError, TypeError):
            with torch.inference_mode(), listener:  # outside inference mode, composite ops are taken apart unheard
                info.op(*arguments, **sample.kwargs)
            if has_backward_ops:
                results = [x for x in tensors_in(info.op(*arguments, **sample.kwargs)) if x.requires_grad]
                cotangents = [torch.randn_like(x) for x in results]
                with listener:
                    torch.autograd.backward(results, cotangents)


def opinfo_calls(wanted: set[str], seed: int, max_elements: int, samples_per_dtype: int) -> list[Call]:
    """The calls that PyTorch's own test inputs lead to, for the ops that Tenon has."""
    op_names = {name.split(".")[0] for name in wanted}
    listener = Listener(wanted, max_elements)
    for info in op_db:
        is_relevant = info.name.startswith("nn.functional.") or {info.name.replace(".", "_"), info.aten_name} & op_names
        for dtype in DTYPES if is_relevant else []:
            if info.supports_dtype(dtype, "cpu"):
                # A seed for each op keeps its cases the same when other ops are added.
                own_seed = zlib.crc32(f"{seed} {info.full_name} {dtype}".encode())
                torch.manual_seed(own_seed)
                random.seed(own_seed)
                listen_to(info, dtype, samples_per_dtype, listener)
    return listener.calls
