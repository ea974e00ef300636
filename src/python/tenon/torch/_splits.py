"""Splits of ops that ordinary programs call, and that neither Tenon nor PyTorch's decompositions have."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tenon.torch._pullbacks import pull_back
from tenon.torch._values import named_arguments

aten = torch.ops.aten


def _integer_count(dtype: torch.dtype) -> int:
    """How many integers from 0 the dtype holds without a gap, as far as `randint` can count."""
    if dtype.is_floating_point:
        return 2 ** (1 - int(math.log2(torch.finfo(dtype).eps))) + 1
    return 2 if dtype == torch.bool else min(torch.iinfo(dtype).max + 1, torch.iinfo(torch.int64).max)


def _random(x: torch.Tensor, low: int = 0, high: int | None = None, *, generator: Any = None) -> torch.Tensor:
    high = _integer_count(x.dtype) if high is None else high
    return torch.randint(low, high, x.shape, generator=generator, dtype=x.dtype)


def _weight_norm_backward(
    cotangent: torch.Tensor, direction: torch.Tensor, length: torch.Tensor, norm: torch.Tensor, dim: int
) -> tuple[torch.Tensor, torch.Tensor]:
    along = (cotangent * direction).sum_to_size(norm.shape) / norm
    return (length / norm * (cotangent - direction * along / norm)).to(direction.dtype), along.to(length.dtype)


def _adaptive_max_backward(dims: int, cotangent: torch.Tensor, x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    flat = x.new_zeros(x.shape).flatten(-dims)
    return flat.scatter_add(-1, indices.flatten(-dims), cotangent.flatten(-dims)).view(x.shape)


def _lstm_layer(*tensors: torch.Tensor, reverse: bool, has_biases: bool) -> tuple[torch.Tensor, ...]:
    """One layer in one direction, with time as dim 0. The last result stands for oneDNN's workspace."""
    x, input_weight, hidden_weight, input_bias, hidden_bias, hidden, cell = tensors
    biases = (input_bias, hidden_bias) if has_biases else ()
    order, outputs = -1 if reverse else 1, []
    for step in x.unbind()[::order]:
        hidden, cell = torch.lstm_cell(step, (hidden, cell), input_weight, hidden_weight, *biases)
        outputs.append(hidden)
    return torch.stack(outputs[::order]), hidden, cell, x.new_empty(0, dtype=torch.uint8)


def _bound_lstm_layer(op: Any, args: Sequence[Any]) -> Callable[..., Any]:
    values = {parameter.name: value for parameter, value in named_arguments(op._schema, args, {})}
    return functools.partial(_lstm_layer, reverse=values["reverse"], has_biases=values["has_biases"])


def _fused_lstm(*args: Any) -> Any:
    return _bound_lstm_layer(aten.mkldnn_rnn_layer.default, args)(*args[:7])


def _fused_lstm_backward(*args: Any) -> Any:
    """After the forward op's seven tensors come its three results, and then their cotangents."""
    return pull_back(_bound_lstm_layer(aten.mkldnn_rnn_layer_backward.default, args), args[:7], args[10:13])


SPLITS: dict[Any, Callable[..., Any]] = {
    aten._is_all_true.default: torch.all,  # torch.distributions checks its arguments so
    aten._is_any_true.default: torch.any,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.adaptive_max_pool2d_backward.default: functools.partial(_adaptive_max_backward, 2),
    aten.adaptive_max_pool3d_backward.default: functools.partial(_adaptive_max_backward, 3),
    aten.mkldnn_rnn_layer.default: _fused_lstm,
    aten.mkldnn_rnn_layer_backward.default: _fused_lstm_backward,
    aten.random.default: _random,  # a DataLoader seeds itself so
    aten.random.to: lambda x, high, **options: _random(x, 0, high, **options),
    getattr(aten.random, "from"): _random,
}
