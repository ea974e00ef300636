"""Backward ops that nobody has written, as the derivatives of their forward ops' splits."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tenon._recipes import leaves
from tenon.torch import _keys, _values


def _plain_saving() -> contextlib.AbstractContextManager[Any]:
    """Keeps saved tensors from the program's hooks, by which a checkpoint would run the program again."""
    if not torch._C._autograd._saved_tensors_hooks_is_enabled():  # as under torch.func
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)


def pull_back(split: Callable[..., Any], inputs: Sequence[torch.Tensor], cotangents: Sequence[Any]) -> Any:
    """Each input's gradient, from the cotangents of the split's first results, or NotImplemented if it gives that."""
    with _keys.turned_on(_keys.AUTOGRAD), torch.inference_mode(False), torch.enable_grad(), _plain_saving():
        tracked = [(x.clone() if x.is_inference() else x).detach().requires_grad_() for x in inputs]
        returned = split(*tracked)
        if returned is NotImplemented:
            return NotImplemented
        pairs = zip(leaves(returned, torch.Tensor), cotangents, strict=False)
        results, given = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
        return torch.autograd.grad(results, tracked, given, materialize_grads=True)


def backward_split(backward: Any, forward: Any, split: Callable[..., Any]) -> Callable[..., Any] | None:
    """A split of `backward`, if that takes a cotangent and the arguments of `forward` by the same names.

    An op that is linear in `self` may take only its size.
    """
    given = [parameter.name for parameter in backward._schema.arguments]
    first, *rest = (parameter.name for parameter in forward._schema.arguments)
    has_arguments = (first in given or "input_size" in given) and set(rest) <= set(given)
    if not (given[0].startswith("grad") and has_arguments and len(backward._schema.returns) == 1):
        return None

    def compute(cotangent: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        values = {parameter.name: parameter.default_value for parameter in backward._schema.arguments}
        for parameter, value in _values.named_arguments(backward._schema, (cotangent, *args), kwargs):
            values[parameter.name] = value
        x = values[first] if first in values else cotangent.new_zeros(values["input_size"])
        if torch.Tag.pointwise in forward.tags:  # its backward op broadcasts, which vmap counts on
            x, cotangent = torch.ops.aten.broadcast_tensors([x, cotangent])
        others = [values[name] for name in rest]
        gradients = pull_back(lambda x: split(x, *others), [x], [cotangent])
        return gradients if gradients is NotImplemented else gradients[0]

    return compute
