"""Values between PyTorch and Tenon, for kernels, which run below autograd."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import tenon
from tenon import _native, _streams, dtypes
from tenon._importing import name_of_option, torch_dtype_name
from tenon._recipes import TensorType, leaves, map_leaves

_OPTIONS = (torch.layout, torch.memory_format, torch.device)
_INDUCTOR_ALIGNMENT = 16


def share(tensor: torch.Tensor, is_writable: bool = False) -> tenon.Tensor:
    """The tensor's memory as it lies, whatever autograd tracks, and without any lazy conjugation or negation."""
    torch_dtype_name(tensor.dtype)  # some that Tenon lacks are exported as if they were others
    return _native.from_capsule(torch.utils.dlpack.to_dlpack(tensor), is_writable, False, _streams.join_torch(tensor))


def constant(value: Any) -> Any:
    """Tenon's form of an argument that is not a tensor. Reading a symbol makes a compiler guard on its value."""
    if isinstance(value, torch.dtype):
        return torch_dtype_name(value)
    if isinstance(value, _OPTIONS):
        return name_of_option(value)
    if isinstance(value, torch.SymInt):
        return int(value)
    if isinstance(value, torch.SymFloat):
        return float(value)
    return bool(value) if isinstance(value, torch.SymBool) else value


def for_tenon(args: Sequence[Any], kwargs: dict[str, Any], tensors: Sequence[tenon.Tensor]) -> Any:
    """A call's args and kwargs, with these tensors in place of its own."""
    rest = iter(tensors)
    return map_leaves(lambda value: next(rest) if isinstance(value, torch.Tensor) else constant(value), (args, kwargs))


def types_of(tensors: Sequence[torch.Tensor]) -> list[TensorType]:
    return [(tuple(map(int, tensor.shape)), torch_dtype_name(tensor.dtype)) for tensor in tensors]


def row_major(results: Any) -> Any:
    """PyTorch's tensors for Tenon's, laid out as `empty_results` promises."""

    def convert(value: Any) -> Any:
        if not isinstance(value, tenon.Tensor):
            return value
        if value.size == 0:
            return empty_results(value, torch.device(value.device))
        is_usable = value.is_contiguous and value.address % _INDUCTOR_ALIGNMENT == 0
        return value.torch(copy=None if is_usable else True)

    return map_leaves(convert, results)


def empty_results(results: Any, device: torch.device) -> Any:
    def convert(value: Any) -> Any:
        if not isinstance(value, tenon.Tensor):
            return value
        return torch.empty(value.shape, dtype=dtypes.to_torch(value.dtype), device=device)

    return map_leaves(convert, results)


def full_name(schema: Any) -> str:
    return f"{schema.name}.{schema.overload_name or 'default'}"


def named_arguments(schema: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Each parameter that was given, with its value, in the order of `args` and then `kwargs`."""
    parameters = {parameter.name: parameter for parameter in schema.arguments}
    yield from zip(parameters.values(), args, strict=False)
    yield from ((parameters[name], value) for name, value in kwargs.items())


def is_written(parameter: Any) -> bool:
    return parameter.alias_info is not None and parameter.alias_info.is_write


def positions_where(test: Callable[[Any], bool], schema: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[int]:
    """Which of a call's tensors are given for parameters that pass the test."""
    flags = [
        test(parameter)
        for parameter, value in named_arguments(schema, args, kwargs)
        for _ in leaves(value, torch.Tensor)
    ]
    return [position for position, flag in enumerate(flags) if flag]


def is_statistic(parameter: Any) -> bool:
    """Batch norm and its kin update their running statistics without saying so."""
    return bool(parameter.name.startswith("running_"))


written_positions = functools.partial(positions_where, is_written)


def with_own_targets(schema: Any, results: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The results, with the caller's own tensor wherever the schema says that an argument is returned."""
    targets = {
        frozenset(parameter.alias_info.before_set): value
        for parameter, value in named_arguments(schema, args, kwargs)
        if is_written(parameter)
    }
    return [
        targets[frozenset(declared.alias_info.before_set)] if is_written(declared) else result
        for declared, result in zip(schema.returns, results, strict=True)
    ]


def as_list(schema: Any, returned: Any) -> list[Any]:
    """One item for each result in the schema."""
    count = len(schema.returns)
    return [returned] if count == 1 else list(returned) if count else []
